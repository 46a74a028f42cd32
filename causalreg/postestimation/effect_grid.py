"""The grid of an effect: the values compared, the points of `at` and the groups of `by`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_values, suggest_nearest_name
from causalreg.backends.partitioned_sample import PartitionedSample
from causalreg.exceptions import CausalregError
from causalreg.formula import Design
from causalreg.formula.contrasts import format_levels
from causalreg.formula.dependence import identify_operation
from causalreg.formula.encoding import recode_levels
from causalreg.formula.spec import list_variables
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, ColumnLike, Groups, Values, factorize
from causalreg.inputs.columns import read_column, take_values
from causalreg.inputs.precision import restore_decimals, round_to_column_precision

MAX_EFFECTS = 5000
_FACTOR_CALLS = (
    "C",
    "factor",
    "as.factor",
    "ordered",
    "as.ordered",
    "as.character",
    "relevel",
    "interaction",
)

type GridPoint = dict[str, Any]


def list_regressor_columns(design: Design) -> list[str]:
    """List the columns of the data that the regressors and offsets read."""
    return design.get_source_columns([*list_variables(design.spec.terms), *design.spec.offsets])


def check_effect_count(count: int) -> None:
    """Refuse more effects than a covariance matrix should hold."""
    if count > MAX_EFFECTS:
        raise CausalregError(
            f"That is {count:,} effects, and the limit is {MAX_EFFECTS:,}, as each pair has a "
            "covariance. Use fewer values in at, or fewer groups in by."
        )


def resolve_contrast_levels(
    design: Design, name: str, between: Any
) -> tuple[list[Any], list[str], float | None]:
    """Return the values to compare, baseline first, a label for each comparison, and None.

    For a slope, return no values, one empty label and the range of the column.
    """
    if between is not None:
        if np.ndim(between) != 1 or len(between) != 2:
            raise CausalregError("between takes two values of the variable, as in (0, 1).")
        start, end = between
        return [start, end], [f"{format_value(start)} to {format_value(end)}"], None
    factors = [
        coding
        for node, coding in design.layout.codings.items()
        if coding.levels is not None and name in _list_untransformed_columns(design, node)
    ]
    levels = design.reduce(partial(_find_distinct_values, name, bool(factors)), _merge_levels)
    if isinstance(levels, pd.DatetimeIndex | pd.TimedeltaIndex) and not factors:
        raise CausalregError(f"{name!r} holds dates. Compare two with between=(start, end).")
    is_number = not isinstance(
        design.reduce(partial(_get_empty_column, name), _merge_column_levels), Groups
    )
    if is_number and not factors and len(levels) != 2:
        return [], [""], float(levels.max()) - float(levels.min()) or 1.0
    arms, texts = levels.tolist(), format_levels(levels)
    for coding in factors[:1]:
        if coding.levels is not None and set(coding.levels) == set(arms):
            arms, texts = coding.levels.tolist(), format_levels(coding.levels)
            arms.insert(0, arms.pop(coding.reference))
            texts.insert(0, texts.pop(coding.reference))
    if arms == [0, 1]:
        return arms, [""], None
    return arms, [f"{text} vs {texts[0]}" for text in texts[1:]], None


def _list_untransformed_columns(design: Design, node: Node) -> list[str]:
    """List the columns that an expression takes as they are, or just turns into a factor."""
    if node.function in _FACTOR_CALLS:
        return [name for arg in node.args[1:] for name in _list_untransformed_columns(design, arg)]
    is_column = identify_operation(node, design.builder.scope) == "column"
    return design.get_source_columns([node]) if is_column else []


def _get_empty_column(name: str, part: Design) -> Values:
    """Return a column's type and levels, without its rows."""
    return take_values(part.sample.frame.get_column(name).values, np.arange(0))


def _merge_column_levels(left: Values, right: Values) -> Values:
    if isinstance(left, Groups) and isinstance(right, Groups):
        return replace(left, levels=_merge_levels(left.levels, right.levels))
    return left


def _find_distinct_values(name: str, is_factor: bool, part: Design) -> pd.Index:
    """List a factor's values. Of numbers, give the two ends and one between, if there is any."""
    values = part.sample.frame.get_column(name).take_rows(part.sample.rows)
    if not is_factor and not isinstance(values, Groups):
        low, high = np.nanmin(values), np.nanmax(values)
        is_interior = (values > low) & (values < high)
        values = np.array([low, high, values[is_interior.argmax()] if is_interior.any() else low])
    return factorize(values).sort_levels().levels


def _merge_levels(left: pd.Index, right: pd.Index) -> pd.Index:
    return left if left.equals(right) else left.union(right)


def resolve_groups(
    design: Design, by: tuple[ColumnLike, ...]
) -> tuple[pd.Index | None, list[GridPoint]]:
    """Return the groups' levels, and each as values of the columns."""
    if not by:
        return None, [{}]
    if isinstance(design.sample, PartitionedSample):
        by = tuple(map(design.sample.include_column, by))
    levels = design.reduce(partial(_find_group_levels, by), _merge_levels)
    check_effect_count(len(levels))
    keys = levels.to_frame(index=False)
    for name in keys.select_dtypes("float32"):  # label the group 0.08, not 0.0799999982119
        keys[name] = restore_decimals(keys[name].to_numpy())
    return levels, [dict(zip(levels.names, level)) for level in keys.to_numpy(object)]


def _find_group_levels(by: tuple[ColumnLike, ...], part: Design) -> pd.Index:
    groups = part.sample.get_groups(
        tuple(part.sample.get_groups(b, "by").sort_levels() for b in by)
    )
    return groups.levels if len(by) > 1 else groups.levels.rename(groups.name)


def resolve_grid_points(design: Design, argument: Any, argument_name: str) -> list[GridPoint]:
    """Read `at` or `versus` as a list of points."""
    if argument is None:
        return [{}]
    if not isinstance(argument, Mapping | pd.DataFrame):
        raise CausalregError(
            f"{argument_name} must be a dict such as {{'x': [0, 1]}}, or a pandas frame."
        )
    valid_names = list_regressor_columns(design) + design.get_source_columns(
        list_variables(design.spec.absorbed)
    )
    for name in argument:
        if name not in valid_names:
            hint = suggest_nearest_name(name, valid_names)
            raise CausalregError(
                f"{argument_name} sets {name!r}, which the regressors do not read. {hint}"
            )
    if isinstance(argument, pd.DataFrame):
        points: list[GridPoint] = argument.to_dict("records")
    else:
        value_lists = [list(v) if pd.api.types.is_list_like(v) else [v] for v in argument.values()]
        check_effect_count(prod(map(len, value_lists)))
        points = [dict(zip(argument, values)) for values in product(*value_lists)]
    if not points or any(np.ndim(value) for point in points for value in point.values()):
        raise CausalregError(
            f"{argument_name} needs one value, or a flat list of them, for each column."
        )
    return points


def cast_like_column(design: Design, name: str, values: list[Any]) -> Values:
    """Convert `values` to the type and levels of the fitted column `name`."""
    fitted = design.reduce(partial(_get_empty_column, name), _merge_column_levels)
    converted = [
        int(v) if isinstance(v, bool | np.bool_) and not isinstance(fitted, Groups) else v
        for v in values
    ]
    column = read_column(pd.Series(converted), name)
    if not column.finite or column.missing is not None:
        raise CausalregError(f"A value given for {name!r} is missing or infinite. Remove it.")
    if isinstance(fitted, Groups) and fitted.kind != "date":
        return replace(
            recode_levels(factorize(column.values, name), fitted.levels), kind=fitted.kind
        )
    if isinstance(fitted, Groups):
        dates = pd.to_datetime(pd.Series(values), errors="coerce")
        if isinstance(column.values, Groups) and column.values.kind == "date":
            return column.values
        if isinstance(column.values, Groups) and dates.notna().all():
            return read_column(dates, name).values
    elif not isinstance(column.values, Groups):
        if fitted.dtype != bool:
            return _match_precision(design, name, column.values, fitted)
        if np.isin(column.values, (0, 1)).all():
            return column.values.astype(bool)
    if isinstance(fitted, Groups):
        type_description = "dates"
    else:
        type_description = "True and False" if fitted.dtype == bool else "numbers"
    raise CausalregError(
        f"{name!r} holds {type_description}, "
        f"so it cannot be set to {format_values(dict.fromkeys(values))}. Give values of that type."
    )


def _match_precision(design: Design, name: str, values: Array, fitted: Array) -> Array:
    """Store `values` as a float32 column does, if an expression could compare them with others."""
    nodes = [*list_variables(design.spec.terms), *design.spec.offsets]
    if fitted.dtype not in (np.float32, np.float16):
        return values
    if name not in design.get_source_columns(node for node in nodes if node.args):
        return values
    rounded = round_to_column_precision(values, fitted)
    with np.errstate(over="ignore"):
        stored = rounded.astype(fitted.dtype)
    return stored if np.array_equal(stored, rounded) else rounded


def format_value(value: Any) -> str:
    """Write a value as the name of an effect shows it."""
    return f"{value:.12g}" if isinstance(value, float | np.floating) else str(value)
