"""`i()`: one indicator for each level of a variable, without the reference levels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count, format_values
from causalreg._utils.warning import emit_warning
from causalreg.exceptions import CausalregError
from causalreg.formula.contrasts import (
    find_level_indices,
    format_levels,
    make_absent_reference_error,
)
from causalreg.formula.factors import (
    MISSING_LEVEL,
    FactorOptions,
    IndicatorOptions,
    convert_to_factor,
    get_options,
    read_constants,
)
from causalreg.formula.missing import flag_undefined
from causalreg.formula.operators import map_levels
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, Groups


def build_indicators(x: Any, /, *, ref: Any = None, keep: Any = None, bin: Any = None) -> Groups:
    """Implement ``i``. `bin` is applied first, and an NA in `ref` makes missing values a level."""
    groups = convert_to_factor(x)
    references = None if ref is None else read_constants(ref, "ref")
    if groups.levels.dtype.kind == "f" and np.isinf(groups.levels).any():
        # An infinite event time must not rename the level 2 to 2.0.
        groups = replace(groups, levels=pd.Index(read_constants(groups.levels, "x"), object))
    if bin is not None:
        groups = _pool_levels(groups, _read_bins(bin))
    if references is not None and any(map(pd.isna, references)):
        references = [level for level in references if not pd.isna(level)]
        is_missing = (groups.codes < 0) & ~flag_undefined(x)
        if is_missing.any():
            codes = np.where(is_missing, groups.count, groups.codes)
            levels = pd.Index([*_list_levels(groups), MISSING_LEVEL], object)
            groups = replace(groups, codes=codes, levels=levels)
    kept_levels = None if keep is None else read_constants(keep, "keep")
    indicators = IndicatorOptions(references, kept_levels)
    options = FactorOptions(indicators=indicators, error=get_options(groups).error)
    return replace(groups, contrast=options)


def find_omitted_levels(options: IndicatorOptions, groups: Groups) -> tuple[int, ...] | None:
    """Return the indices of the levels that get no column, or None if the call states none."""
    if options.references is None and options.kept_levels is None:
        return None
    references = options.references or []
    indices = find_level_indices(references, groups.levels)
    if absent := [level for level, index in zip(references, indices) if index < 0]:
        raise make_absent_reference_error(groups.name, absent, groups.levels)
    if groups.levels.dtype == object:
        indices += [index for index, level in enumerate(groups.levels) if level == MISSING_LEVEL]
    if options.kept_levels is not None:
        kept_indices = set(find_level_indices(options.kept_levels, groups.levels))
        indices += [index for index in range(groups.count) if index not in kept_indices]
    if len(set(indices)) == groups.count:
        raise CausalregError(
            f"{groups.name}: ref= and keep= leave no indicator. The levels in use are "
            f"{format_values(groups.levels, 12)}."
        )
    return tuple(dict.fromkeys(indices))


def check_missing_event_times(call: Node, event_times: Array, units: Sequence[Groups]) -> None:
    """Report rows that `call` alone would drop, if they may be those of never-treated units.

    `event_times` is the first argument of `call`, in the rows that are otherwise complete, and
    `units` are the groupings of those rows. There are two signs: a negative value, and a group
    whose values are all missing. Both together are an error, and one is a warning.
    """
    is_missing = np.isnan(event_times)
    has_negative_value = bool((event_times < 0).any())
    has_missing_unit = any(
        ((groups.sum(is_missing) == groups.sizes) & (groups.sizes > 1)).any() for groups in units
    )
    if not is_missing.any() or not (has_negative_value or has_missing_unit):
        return
    variable = call.args[1].text
    options = {name: node.text for name, node in call.keyword_arguments.items()}
    options["ref"] = f"c({options.get('ref', '-1')}, NA)"
    remedy = ", ".join([variable, *(f"{name}={text}" for name, text in options.items())])
    message = (
        f"{variable!r} is missing in {format_count(is_missing.sum(), 'row')}, which {call.text} "
        f"would drop. If they are never-treated units, keep them as controls: write i({remedy}). "
        "To drop them, exclude them with subset=."
    )
    if has_negative_value and has_missing_unit:
        raise CausalregError(message)
    emit_warning(message.replace("would drop", "drops"))


def _read_bins(bins: Any) -> dict[Any, list[Any]]:
    """Return the levels that each bin pools, by its name. A vector is one bin."""
    if isinstance(bins, Mapping):
        names = read_constants(list(bins), "the names of bin")
        return {name: read_constants(x, "bin") for name, x in zip(names, bins.values())}
    if pd.api.types.is_scalar(bins) or not (levels := read_constants(bins, "bin")):
        raise CausalregError("bin must map new levels to old ones, as in bin={-4: -9:-4, 4: 4:9}.")
    return {levels[0]: levels}


def _pool_levels(groups: Groups, bins: dict[Any, list[Any]]) -> Groups:
    """Rename the levels in each bin. A bin takes the position of its first level."""
    levels = _list_levels(groups)
    is_numeric = pd.api.types.is_numeric_dtype(groups.levels.infer_objects())
    pooled_values = [value for values in bins.values() for value in dict.fromkeys(values)]
    if len(set(pooled_values)) < len(pooled_values):
        repeated = pd.Index(pooled_values)[pd.Index(pooled_values).duplicated()]
        raise CausalregError(f"bin lists {format_values(repeated)} under several names.")
    error = get_options(groups).error
    for name, values in bins.items():
        indices = [index for index in find_level_indices(values, groups.levels) if index >= 0]
        if not indices:
            error = f"no row has a level of the bin {name!r}: {format_values(values)}."
        if is_numeric and isinstance(name, str) and name.removeprefix("-").isdecimal():
            name = int(name)  # the names of an R list are always text
        for index in indices:
            levels[index] = name
    indices_by_level, pooled_levels = pd.factorize(pd.Index(levels))
    pooled = map_levels(groups, indices_by_level, pooled_levels)
    return replace(pooled, contrast=FactorOptions(error=error))


def _list_levels(groups: Groups) -> list[Any]:
    """List the levels in a form that keeps their names in an index of mixed types."""
    is_formatted = isinstance(groups.levels, pd.DatetimeIndex | pd.MultiIndex)
    return format_levels(groups.levels) if is_formatted else list(groups.levels.tolist())
