"""Contrast specifications in a formula, and how each selects a factor's reference level."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.formula.operators import to_float
from causalreg.inputs.precision import round_to_column_precision

CONTROL_LABELS = ("control", "placebo", "untreated")  # names of a treatment's control level

type IntegerRule = Literal["value_then_index", "index", "unambiguous"]


@dataclass(frozen=True)
class ContrastSpec:
    """The result of a call such as ``Treatment('a')`` or ``contr.sum(3)``.

    Attributes
    ----------
    contrast : Contrasts, optional
        None for treatment coding.
    reference : scalar, optional
        The reference level of treatment coding, as written.
    integer_rule : {"value_then_index", "index", "unambiguous"}
        How an integer `reference` is read; see `resolve_reference`.
    level_count : int, optional
        The first argument of R's ``contr.*`` functions.
    """

    contrast: contrasts.Contrasts | None = None
    reference: Any = None
    integer_rule: IntegerRule = "value_then_index"
    level_count: int | None = None


def format_levels(levels: pd.Index, separator: str = ":") -> list[str]:
    """Format levels as strings. `separator` joins the components of an interaction's levels."""
    if isinstance(levels, pd.MultiIndex):
        return [separator.join(map(str, level)) for level in levels]
    if isinstance(levels, pd.DatetimeIndex):
        return list(levels.astype(str))
    return [str(level) for level in levels.tolist()]


def find_level_indices(values: list[Any], levels: pd.Index) -> list[int]:
    """Return the index in `levels` of each literal in `values`, or -1 if no level matches.

    A literal matches a level that has the same value or, as in R, the same string form.
    """
    indices: dict[Any, int] = {}
    spellings = [levels.tolist(), format_levels(levels)]
    if isinstance(levels, pd.MultiIndex):
        spellings.append(format_levels(levels, "."))
    if levels.dtype == bool:
        spellings.append([str(level).upper() for level in levels])
    for spelling in reversed(spellings):
        indices.update(zip(spelling, range(len(levels))))

    def find_index(value: Any) -> int:
        if isinstance(value, float):
            value = float(round_to_column_precision(value, levels))
            value = int(value) if value.is_integer() else value
        return indices.get(value, indices.get(str(value), -1))

    return [find_index(value) for value in values]


def resolve_reference(reference: Any, levels: pd.Index, integer_rule: IntegerRule) -> int:
    """Return the index in `levels` of the level that `reference` selects.

    Under "value_then_index" (patsy), an integer is a value, or else a zero-based index. Under
    "index" (R), it is a one-based index. Under "unambiguous", it is a value or a one-based index,
    and an error if those are different levels.
    """
    (value_index,) = find_level_indices([reference], levels)
    position = -1
    if _is_integer(reference):
        position = int(reference) - (integer_rule != "value_then_index")
        # With numeric levels, an absent negative reference is an event time, not an index.
        if integer_rule == "value_then_index" and position < 0 and levels.dtype.kind not in "if":
            position += len(levels)
        position = position if 0 <= position < len(levels) else -1
        if integer_rule == "index":
            value_index = -1
    if integer_rule == "unambiguous" and -1 != value_index != position != -1:
        by_value, by_index = format_levels(levels[[value_index, position]])
        raise CausalregError(
            f"the reference {reference} is ambiguous: it is the value of level {by_value} and, "
            f"as R reads it, the index of level {by_index}. Write it as a string: {by_value!r} "
            f"for the value, or {by_index!r} for the index."
        )
    if value_index < 0 and position < 0:
        raise CausalregError(
            f"no row has the reference level {format_values([reference])}. "
            f"The levels are {format_values(levels, 12)}."
        )
    return value_index if value_index >= 0 else position


def make_absent_reference_error(label: str, absent: list[Any], levels: pd.Index) -> CausalregError:
    """Return the error for the reference levels in `absent`, which are not among `levels`."""
    return CausalregError(
        f"{label}: no row in use has the reference level {format_values(absent)}. "
        f"Choose one of {format_values(levels, 12)}."
    )


def check_reference(reference: Any) -> Any:
    """Return `reference` if it is None or a scalar that can name a level."""
    if reference is None or (pd.api.types.is_scalar(reference) and not pd.isna(reference)):
        return int(reference) if _is_integer(reference) else reference
    raise CausalregError("the reference must be one level, such as 'a'.")


def _is_integer(value: Any) -> bool:
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    return is_number and float(value).is_integer()


def _read_level_count(n: Any) -> int | None:
    """Read R's argument `n`: the number of levels, or a vector of levels."""
    if isinstance(n, list | tuple):
        return len(n)
    if n is not None and not (_is_integer(n) and n >= 2):
        raise CausalregError("the argument n is the number of levels, an integer of at least 2.")
    return None if n is None else int(n)


def _specify_treatment(reference: Any = None, base: Any = None) -> ContrastSpec:
    return ContrastSpec(reference=check_reference(base if reference is None else reference))


def _specify_r_treatment(n: Any = None, base: Any = None) -> ContrastSpec:
    if isinstance(n, str) and base is None:
        n, base = None, n
    integer_rule: IntegerRule = "unambiguous" if n is None else "index"
    return ContrastSpec(None, check_reference(base), integer_rule, _read_level_count(n))


def _specify_sas(n: Any = None) -> ContrastSpec:
    level_count = _read_level_count(n)
    return ContrastSpec(None, level_count, "index", level_count)


def _specify_r_contrast(contrast: contrasts.Contrasts, n: Any = None) -> ContrastSpec:
    return ContrastSpec(contrast, level_count=_read_level_count(n))


def _specify_polynomial(scores: Any = None) -> ContrastSpec:
    return _specify_r_polynomial(None, scores)


def _specify_r_polynomial(n: Any = None, scores: Any = None) -> ContrastSpec:
    if scores is None and isinstance(n, list) and not any(isinstance(item, str) for item in n):
        scores = n
    level_count = _read_level_count(n)
    if scores is not None:
        scores = np.ravel(to_float(scores)).tolist()
        if len(set(scores)) < len(scores) or level_count not in (None, len(scores)):
            raise CausalregError("scores= needs one distinct number for each level.")
        level_count = len(scores)
    return ContrastSpec(contrasts.PolyContrasts(scores), level_count=level_count)


def _specify_helmert(reverse: bool = True, scale: bool = False) -> ContrastSpec:
    if not isinstance(reverse, bool) or not isinstance(scale, bool):
        raise CausalregError("reverse= and scale= must be TRUE or FALSE.")
    return ContrastSpec(contrasts.HelmertContrasts(reverse, scale))


def _specify_difference(backward: bool = True) -> ContrastSpec:
    if not isinstance(backward, bool):
        raise CausalregError("backward= must be TRUE or FALSE.")
    return ContrastSpec(contrasts.DiffContrasts(backward))


def _specify_sum() -> ContrastSpec:
    return ContrastSpec(contrasts.SumContrasts())


R_CONTRASTS: dict[str, Callable[..., ContrastSpec]] = {
    "contr.treatment": _specify_r_treatment,
    "contr.SAS": _specify_sas,
    "contr.sum": partial(_specify_r_contrast, contrasts.SumContrasts()),
    "contr.helmert": partial(_specify_r_contrast, contrasts.HelmertContrasts()),
    "contr.poly": _specify_r_polynomial,
}
PATSY_CONTRASTS: dict[str, Callable[..., ContrastSpec]] = {
    "Treatment": _specify_treatment,
    "Sum": _specify_sum,
    "Helmert": _specify_helmert,
    "Diff": _specify_difference,
    "Poly": _specify_polynomial,
}
