"""R's functions that build factors: `factor`, `C`, `relevel`, `interaction` and `cut`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.formula.contrasts import (
    R_CONTRASTS,
    ContrastSpec,
    check_reference,
    find_level_indices,
    format_levels,
    resolve_reference,
)
from causalreg.formula.numeric import read_flag
from causalreg.formula.operators import NullableBoolean, expand_to_rows, map_levels, to_float
from causalreg.formula.spec import MAX_COLUMNS
from causalreg.inputs import Array, Groups, factorize, interact_factors
from causalreg.inputs.precision import round_to_column_precision

MISSING_LEVEL = "<NA>"
_MAX_INTERACTION_LEVELS = 100_000  # above this, combinations that no row has are not stored


@dataclass(frozen=True)
class IndicatorOptions:
    """The arguments `ref` and `keep` of ``i()``, as written."""

    references: list[Any] | None
    kept_levels: list[Any] | None


@dataclass(frozen=True)
class FactorOptions:
    """What a formula's calls specified about a factor. It is stored in `Groups.contrast`.

    Attributes
    ----------
    contrast : Contrasts, optional
        None for treatment coding.
    reference : scalar, optional
        The stated reference level, as a value of `Groups.levels`.
    is_ordered : bool
        Whether the levels can be compared with ``<`` and ``>``.
    is_converted : bool
        Whether the values come from ``as.character`` or ``as.Date``, which state their type.
    indicators : IndicatorOptions, optional
        Set if the factor comes from ``i()``.
    error : str, optional
        Why the arguments do not match the levels. It is raised only when the coding is learned,
        because new data or one partition may lack some of the levels.
    """

    contrast: Any = None
    reference: Any = None
    is_ordered: bool = False
    is_converted: bool = False
    error: str | None = None
    indicators: IndicatorOptions | None = None


def get_options(groups: Groups) -> FactorOptions:
    """Return the options of `groups`, or the defaults."""
    options: FactorOptions = groups.contrast or FactorOptions()
    return options


def is_ordered(value: Any) -> bool:
    """Return whether `value` is an ordered factor."""
    return isinstance(value, Groups) and get_options(value).is_ordered


def rank_ordered_operands(operands: list[Any]) -> list[Any]:
    """Replace the operands of a comparison with indices into the levels of an ordered factor."""
    levels = next(operand.levels for operand in operands if is_ordered(operand))
    ranks: list[Any] = []
    for operand in operands:
        is_factor = isinstance(operand, Groups)
        values = (
            operand.levels.tolist() if is_factor else read_constants(operand, "the other operand")
        )
        indices = np.array(find_level_indices(values, levels), float)
        if (indices < 0).any():
            raise CausalregError(
                f"{format_values(values)} must be among the ordered levels "
                f"{format_values(levels, 12)}."
            )
        ranks.append(expand_to_rows(operand, indices) if is_factor else indices.squeeze())
    return ranks


def convert_to_factor(x: Any) -> Groups:
    """Implement ``as.factor``: sort the distinct values of `x`; a factor keeps its levels."""
    if isinstance(x, Groups):
        options = x.contrast and replace(x.contrast, is_converted=False)
        return replace(x.sort_levels(), kind="levels", contrast=options)
    if not isinstance(x, np.ndarray) or x.ndim != 1:
        raise CausalregError("the first argument must be one column. Its name takes no quotes.")
    if isinstance(x, NullableBoolean):
        codes = np.nan_to_num(to_float(x), nan=-1).astype(np.intp)
        return Groups(codes, pd.Index([False, True])).drop_unused_levels()
    return factorize(x)


def build_factor(
    x: Any,
    levels: Any = None,
    labels: Any = None,
    exclude: Any = np.nan,
    ordered: bool | None = None,
    *,
    state: dict[str, Any],
) -> Groups:
    """Implement ``factor``. With `labels` and no `levels`, `state` stores the fitted levels."""
    groups = factorize(convert_to_factor(x))
    options = get_options(groups)
    excluded = [] if exclude is None else read_constants(exclude, "exclude")
    excluded_values = [value for value in excluded if not pd.isna(value)]
    if excluded_values or not excluded:
        keeps_missing = len(excluded_values) == len(excluded) and levels is None
        groups = _exclude_levels(groups, excluded_values, keeps_missing)
    if levels is not None:
        groups = _apply_levels(groups, read_constants(levels, "levels"))
    elif labels is not None:
        groups = recode_levels(factorize(groups), state.setdefault("levels", groups.levels))
    if labels is not None:
        groups = _apply_labels(groups, read_constants(labels, "labels"))
    ordered = options.is_ordered if ordered is None else read_flag(ordered, "ordered")
    reference = options.reference if levels is None and labels is None else None
    contrast = contrasts.PolyContrasts() if ordered else None
    options = FactorOptions(contrast, reference, ordered, error=options.error)
    return replace(groups, contrast=None if options == FactorOptions() else options)


def build_ordered_factor(
    x: Any, levels: Any = None, labels: Any = None, *, state: dict[str, Any]
) -> Groups:
    """Implement ``ordered``, whose default coding is polynomial contrasts."""
    return build_factor(x, levels, labels, ordered=True, state=state)


def recode_levels(groups: Groups, levels: pd.Index) -> Groups:
    """Recode `groups` to the fitted `levels`, keeping missing values. Raise for any other level."""
    new_levels = groups.levels
    if levels.dtype == np.float32 and new_levels.dtype == np.float64:
        new_levels = pd.Index(round_to_column_precision(new_levels, levels))
    indices = levels.get_indexer(new_levels)
    if (indices < 0).any():
        subject = repr(groups.name) if groups.name else "The variable"
        raise CausalregError(
            f"{subject} has unseen levels: {format_values(groups.levels[indices < 0])}. The fit "
            f"knows {format_values(levels)}. Leave those rows out or, if the column has changed "
            "type, convert it back."
        )
    return map_levels(groups, indices, levels)


def set_contrast(
    x: Any,
    contrast: Any = None,
    levels: Any = None,
    *,
    contr: Any = None,
    base: Any = None,
    scores: Any = None,
) -> Groups:
    """Implement ``C``. As in R, `base` and `scores` are passed to a ``contr.*`` function."""
    groups = convert_to_factor(x)
    if levels is not None:
        if not isinstance(levels, list | tuple | np.ndarray | pd.Index):
            raise CausalregError("the third argument, levels, must be a vector such as c(2, 1).")
        groups = _apply_levels(factorize(groups), read_constants(levels, "levels"))
    contrast = contr if contrast is None else contrast
    keywords = {"base": base, "scores": scores}
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if contrast is None and not keywords:
        return groups
    options = FactorOptions(is_ordered=is_ordered(groups), error=get_options(groups).error)
    spec = _read_contrast(contrast, keywords, groups.count)
    if spec.level_count not in (None, groups.count):
        groups = factorize(groups)  # R's factor(x) does not count unused categories
    if spec.level_count not in (None, groups.count):
        error = (
            f"the contrast is for {spec.level_count} levels, but the factor has {groups.count}: "
            f"{format_values(groups.levels, 12)}. Pass that number of levels."
        )
        return replace(groups, contrast=replace(options, error=error))
    options = replace(options, contrast=spec.contrast)
    if spec.reference is not None:
        try:
            index = resolve_reference(spec.reference, groups.levels, spec.integer_rule)
            options = replace(options, reference=groups.levels[index])
        except CausalregError as reference_error:
            options = replace(options, error=str(reference_error))
    return replace(groups, contrast=options)


def relevel_factor(x: Any, ref: Any) -> Groups:
    """Implement ``relevel``: move the level `ref` to the first position."""
    groups = convert_to_factor(x)
    reference = check_reference(ref)
    if is_ordered(groups):
        raise CausalregError("an ordered factor has no reference level. Use factor(), not ordered.")
    try:
        index = resolve_reference(reference, groups.levels, "unambiguous")
    except CausalregError as error:
        return replace(groups, contrast=FactorOptions(error=str(error)))
    options = FactorOptions(reference=groups.levels[index], error=get_options(groups).error)
    order = np.append(index, np.delete(np.arange(groups.count), index))
    return replace(groups.reorder_levels(order), contrast=options)


def interact_levels(parts: Sequence[Any], lex_order: bool = True, drop: bool = False) -> Groups:
    """Combine factors. A row is missing if any of `parts` is.

    With `lex_order` the last factor varies fastest, as in R's ``a:b``; otherwise the first does.
    """
    factors = [convert_to_factor(part) for part in parts]
    if len({len(factor) for factor in factors}) != 1:
        raise CausalregError("the arguments must be one or more columns.")
    errors = [error for factor in factors if (error := get_options(factor).error)]
    options = FactorOptions(error=errors[0]) if errors else None
    if len(factors) == 1:
        return replace(factors[0], contrast=options)
    is_complete = np.all([factor.codes >= 0 for factor in factors], axis=0)
    slowest_first = factors if lex_order else factors[::-1]
    complete = [replace(factor, codes=factor.codes[is_complete]) for factor in slowest_first]
    counts = [factor.count for factor in complete]
    codes = np.full(len(is_complete), -1)
    if drop or not 0 < prod(counts) <= _MAX_INTERACTION_LEVELS:
        cells = interact_factors(complete)
        codes[is_complete], levels = cells.codes, cells.levels
    else:
        codes[is_complete] = np.ravel_multi_index([factor.codes for factor in complete], counts)
        levels = pd.MultiIndex(
            [factor.levels.to_flat_index() for factor in complete],
            np.unravel_index(np.arange(prod(counts)), counts),
            names=[factor.name for factor in complete],
            verify_integrity=False,
        )
    if not lex_order:
        levels = levels.reorder_levels(list(reversed(range(len(factors)))))
    return Groups(codes, levels, ":".join(factor.name for factor in factors), contrast=options)


def build_interaction(
    *parts: Any, drop: bool = False, sep: str | None = None, lex_order: bool = False
) -> Groups:
    """Implement ``interaction``. `sep` joins the components in the level names."""
    groups = interact_levels(parts, read_flag(lex_order, "lex.order"), read_flag(drop, "drop"))
    if sep is None:
        return groups
    names = pd.Index(format_levels(groups.levels, str(sep)))
    if not names.is_unique:
        raise CausalregError(
            f"sep={sep!r} gives different combinations the same name: "
            f"{format_values(names[names.duplicated()])}. Choose another sep."
        )
    return replace(groups, levels=names)


def cut_into_intervals(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
    ordered_result: bool = False,
    *,
    state: dict[str, Any],
) -> Groups | Array:
    """Implement ``cut``. Values outside `breaks` are missing.

    If `breaks` is a number of intervals, `state` stores the fitted breaks.
    """
    values = np.atleast_1d(to_float(x))
    include_lowest, right = read_flag(include_lowest, "include.lowest"), read_flag(right, "right")
    breaks = np.sort(np.array([to_float(item) for item in read_constants(breaks, "breaks")], float))
    if len(breaks) == 1:
        if not state:
            state["breaks"] = _compute_equal_width_breaks(values, breaks[0])
        breaks = state["breaks"]
    if len(breaks) < 2 or np.isnan(breaks).any() or (breaks[1:] == breaks[:-1]).any():
        raise CausalregError(
            f"breaks must be two or more distinct numbers, but it is {format_values(breaks, 12)}. "
            "Quantiles of tied data can repeat: use fewer, or list the breaks."
        )
    edges = round_to_column_precision(breaks, x)
    interval_count = len(breaks) - 1
    codes = np.searchsorted(edges, values, "left" if right else "right") - 1
    codes[codes == interval_count] = -1  # NaN sorts last
    if include_lowest:
        codes[values == edges[0 if right else -1]] = 0 if right else interval_count - 1
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1.0)
    names = _format_intervals(breaks, right, include_lowest, dig_lab)
    groups = Groups(codes, pd.Index(names))
    if labels is not None:
        labels = read_constants(labels, "labels")
        if len(labels) != interval_count:
            raise CausalregError(f"labels has {len(labels)} values for {interval_count} intervals.")
        groups = _apply_labels(groups, labels)
    if read_flag(ordered_result, "ordered_result"):
        return replace(groups, contrast=FactorOptions(contrasts.PolyContrasts(), is_ordered=True))
    return groups


def list_levels(x: Any, *, state: dict[str, Any]) -> list[Any]:
    """Implement ``levels``. `state` stores the fitted levels."""
    if not state:
        state["levels"] = convert_to_factor(x).levels
    return format_levels(state["levels"])


def count_levels(x: Any, *, state: dict[str, Any]) -> int:
    """Implement ``nlevels``."""
    return len(list_levels(x, state=state))


def read_constants(value: Any, name: str) -> list[Any]:
    """Return the argument `name`, one constant or a vector of them, as a list."""
    is_scalar = pd.api.types.is_scalar(value) or (isinstance(value, np.ndarray) and not value.ndim)
    items = [value[()] if isinstance(value, np.ndarray) else value] if is_scalar else value
    is_vector = isinstance(items, list | tuple | range | np.ndarray | pd.Index)
    if not is_vector or not all(map(pd.api.types.is_scalar, items)):
        raise CausalregError(f"{name} must be a vector of constants, such as c(1, 2).")
    items = items.tolist() if isinstance(items, np.ndarray | pd.Index) else items
    # Arithmetic makes -1 a float, which must not name a level -1.0.
    return [int(item) if isinstance(item, float) and item.is_integer() else item for item in items]


def _exclude_levels(groups: Groups, excluded: list[Any], keeps_missing: bool) -> Groups:
    """Make the `excluded` levels missing. If `keeps_missing`, missing input becomes a level."""
    indices = find_level_indices(excluded, groups.levels)
    if keeps_missing and (groups.codes < 0).any():
        codes = np.where(groups.codes < 0, groups.count, groups.codes)
        groups = replace(
            groups, codes=codes, levels=pd.Index([*groups.levels, MISSING_LEVEL], object)
        )
    return groups.reorder_levels(np.setdiff1d(np.arange(groups.count), indices))


def _apply_levels(groups: Groups, levels: list[Any]) -> Groups:
    if len(set(levels)) < len(levels):
        raise CausalregError(f"levels= has duplicates: {format_values(levels, 12)}.")
    indices = np.full(groups.count + 1, -1)  # the last entry takes the levels that no row has
    indices[find_level_indices(levels, groups.levels)] = np.arange(len(levels))
    omitted = groups.levels[indices[:-1] < 0]
    if len(omitted):
        raise CausalregError(
            f"levels= leaves out {format_values(omitted)}. List every level, or drop those "
            "rows with factor(x, exclude=c(NA, ...))."
        )
    error = get_options(groups).error
    groups = replace(groups, contrast=FactorOptions(error=error) if error else None)
    return map_levels(groups, indices[:-1], pd.Index(levels))


def _apply_labels(groups: Groups, labels: list[Any]) -> Groups:
    """Rename the levels. As in R, equal labels merge levels, and a single label is a prefix."""
    if len(labels) == 1 and groups.count > 1:
        labels = [f"{labels[0]}{index + 1}" for index in range(groups.count)]
    if len(labels) != groups.count:
        raise CausalregError(
            f"labels has {len(labels)} values for {groups.count} levels "
            f"({format_values(groups.levels, 12)}). Give one label for each level, or give "
            "levels= too."
        )
    indices, levels = pd.factorize(pd.Index(labels))
    return map_levels(groups, indices, levels)


def _read_contrast(contrast: Any, keywords: dict[str, Any], level_count: int) -> ContrastSpec:
    if contrast is None:
        contrast = "contr.poly" if "scores" in keywords else "contr.treatment"
    if isinstance(contrast, str):
        contrast = R_CONTRASTS.get(contrast) or R_CONTRASTS.get(f"contr.{contrast}")
    if callable(contrast):
        # New data may have a single level, which is not a valid count.
        arguments = [max(level_count, 2)] if contrast in R_CONTRASTS.values() else []
        try:
            contrast = contrast(*arguments, **keywords)
        except TypeError as error:
            raise CausalregError(
                "the second argument must be a coding, such as Treatment('a') or Sum. Only "
                "contr.treatment takes base=, and only contr.poly takes scores=."
            ) from error
        if arguments and level_count < 2:
            return ContrastSpec()
    elif keywords:
        raise CausalregError(f"pass {format_values(keywords)} to the coding, not to C().")
    if isinstance(contrast, contrasts.TreatmentContrasts):
        return ContrastSpec(reference=None if contrast.base is contrasts.UNSET else contrast.base)
    if isinstance(contrast, contrasts.Contrasts):
        return ContrastSpec(contrast)
    if not isinstance(contrast, ContrastSpec):
        raise CausalregError("the second argument is a coding, such as Treatment('a') or Sum.")
    return contrast


def _compute_equal_width_breaks(values: Array, interval_count: float) -> Array:
    """Split the range of `values` evenly, then widen it by 0.1% at each end, as R does."""
    if not 2 <= interval_count <= MAX_COLUMNS:
        raise CausalregError(
            f"breaks must be a vector, or a number of intervals from 2 to {MAX_COLUMNS:,}."
        )
    values = values[~np.isnan(values)]
    if not len(values) or not np.isfinite(values).all():
        raise CausalregError("x has no finite range to divide into intervals. List the breaks.")
    low, high = values.min(), values.max()
    break_count = int(interval_count) + 1
    if low == high:
        margin = (abs(low) or 1) / 1000
        return np.linspace(low - margin, high + margin, break_count)
    breaks = np.linspace(low, high, break_count)
    breaks[[0, -1]] = low - (high - low) / 1000, high + (high - low) / 1000
    return breaks


def _format_intervals(breaks: Array, right: bool, include_lowest: bool, digits: Any) -> list[str]:
    """Name the intervals, with the fewest digits from `digits` up that distinguish `breaks`."""
    if not isinstance(digits, int) or not 1 <= digits <= 17:
        raise CausalregError("dig.lab must be an integer from 1 to 17.")
    for precision in range(digits, 18):
        texts = [f"{value + 0:.{precision}g}".replace("inf", "Inf") for value in breaks]
        if len(set(texts)) == len(texts):
            break
    opening, closing = "(]" if right else "[)"
    names = [f"{opening}{low},{high}{closing}" for low, high in pairwise(texts)]
    if include_lowest:
        index = 0 if right else -1
        names[index] = f"[{names[index][1:-1]}]"
    return names
