"""R's arithmetic, comparisons and three-valued logic on columns."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalreg.exceptions import CausalregError
from causalreg.formula.spec import MAX_COLUMNS
from causalreg.inputs import Array, Groups, to_float_array
from causalreg.inputs.precision import round_to_column_precision


class NullableBoolean(np.ndarray[Any, np.dtype[np.float64]]):
    """Booleans stored as 0, 1 and NaN. The type records that they are not numbers."""


def to_float(value: Any) -> Array:
    """Convert to float64, so that small integers cannot wrap around."""
    if isinstance(value, str) or value is None:
        raise CausalregError(f"{value!r} is not a number. A column's name takes no quotes.")
    if isinstance(value, Groups):
        return to_float_array(value, value.name)
    if isinstance(value, np.datetime64):
        raise CausalregError(f"{value} is a date. Count its days with as.numeric().")
    try:
        return np.asarray(value, float)
    except TypeError, ValueError, OverflowError:
        raise CausalregError(
            f"a number or a numeric column is needed, not this {type(value).__name__}."
        ) from None


def require_equal_lengths(operands: Iterable[Any]) -> None:
    """Refuse vector operands of different lengths, which R would recycle."""
    vector_types = Groups | list | tuple | pd.Series | pd.Index | np.ndarray
    vectors = [x for x in operands if isinstance(x, vector_types)]
    lengths = {len(vector) for vector in vectors if getattr(vector, "ndim", 1) > 0}
    if len(lengths - {1}) > 1:
        raise CausalregError(
            f"its operands have different lengths: {sorted(lengths)}. Use columns and single "
            "values; to test for any of several values, write x %in% c(1, 2)."
        )


def is_missing(value: Any) -> Any:
    """Flag the missing values."""
    return value.codes < 0 if isinstance(value, Groups) else pd.isna(value)


def expand_to_rows(groups: Groups, per_level: Any) -> Array:
    """Spread one number per level over the rows."""
    return np.append(np.asarray(per_level, float), np.nan)[groups.codes]


def to_series(groups: Groups) -> pd.Series:
    """Turn codes back into values."""
    values = pd.Series(pd.Categorical.from_codes(groups.codes, groups.levels.to_flat_index()))
    if groups.kind == "levels":
        return values
    return pd.Series(groups.levels.array.take(groups.codes, allow_fill=True))


def make_logical(result: Any, is_unknown: Any) -> Any:
    """Return `result` as booleans, or as a `NullableBoolean` if any of `is_unknown` is true."""
    if np.any(is_unknown):
        return np.where(is_unknown, np.nan, result).view(NullableBoolean)
    return np.asarray(result, bool)


def is_logical(value: Any) -> bool:
    """Return whether `value` holds booleans, with or without missing values."""
    is_boolean = isinstance(value, bool) or getattr(value, "dtype", None) == np.dtype(bool)
    return is_boolean or isinstance(value, NullableBoolean)


def map_levels(groups: Groups, indices: Any, levels: pd.Index) -> Groups:
    """Map each level of `groups` to `levels[indices]`, keeping missing values."""
    codes = np.append(indices, -1).astype(np.intp)[groups.codes]
    return replace(groups, codes=codes, levels=levels)


def _compare_values(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    is_ordering = compare not in (operator.eq, operator.ne)
    sides = [_read_comparand(left), _read_comparand(right)]
    is_unknown = is_missing(sides[0]) | is_missing(sides[1])
    if np.size(is_unknown) and np.all(is_unknown):
        return make_logical(False, is_unknown)
    factors = [side for side in sides if isinstance(side, Groups)]
    text_flags = {_is_text(side) for side in sides}
    if not any(factor.kind == "date" for factor in factors):
        if len(text_flags) > 1 and any(map(_is_date, sides)):
            raise CausalregError("it compares text with a date. Convert the text with as.Date().")
        if len(text_flags) > 1:
            raise CausalregError("it compares text with a number. Convert one of them.")
        if is_ordering and text_flags == {True}:
            raise CausalregError("text has no order. List the levels: g %in% c('a', 'b').")
    is_per_level = len(factors) == 1 and any(np.isscalar(side) for side in sides)
    for position, side in enumerate(sides):
        if isinstance(side, Groups):
            levels = side.levels.to_flat_index()
            sides[position] = levels if is_per_level else levels[side.codes]
    try:
        result = compare(_localize_date(sides[0], right), _localize_date(sides[1], left))
    except (TypeError, ValueError) as error:  # pandas decides which types are comparable
        raise CausalregError(f"its two sides cannot be compared: {error}.") from error
    return make_logical(expand_to_rows(factors[0], result) if is_per_level else result, is_unknown)


def _read_comparand(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if isinstance(value, np.ndarray) and value.ndim <= 1:
        return np.asarray(value)[()]
    if isinstance(value, Groups) or (value is not None and pd.api.types.is_scalar(value)):
        return value
    return to_float(value)


def _is_date(value: Any) -> bool:
    return isinstance(value, np.datetime64 | pd.Timestamp) or getattr(value, "kind", "") == "date"


def count_days(dates: pd.Index) -> Array:
    """Return the days since 1970-01-01, or the length in days of durations."""
    dates = dates.to_timestamp() if isinstance(dates, pd.PeriodIndex) else dates
    if isinstance(dates, pd.DatetimeIndex):
        dates = (dates if dates.tz is None else dates.tz_convert(None)) - np.datetime64(0, "s")
    return np.asarray(dates / np.timedelta64(1, "D"), float)


def _localize_date(value: Any, other: Any) -> Any:
    """Read a date literal in the time zone of the column `other`, if that has one."""
    zone = getattr(other.levels, "tz", None) if isinstance(other, Groups) else None
    if zone is None or not isinstance(value, np.datetime64):
        return value
    return pd.Timestamp(value).tz_localize(zone, ambiguous=True, nonexistent="shift_forward")


def _is_text(value: Any) -> bool:
    if isinstance(value, Groups):
        return bool(value.levels.inferred_type == "string")
    return isinstance(value, str)


def _apply_connective(dominant_value: bool, left: Any, right: Any) -> Any:
    """Apply ``|`` (`dominant_value` is True) or ``&`` (it is False) in three-valued logic."""
    left, right = to_float(left), to_float(right)
    matches = [np.abs(side) > 0 if dominant_value else side == 0 for side in (left, right)]
    is_dominated = matches[0] | matches[1]
    is_unknown = ~is_dominated & (np.isnan(left) | np.isnan(right))
    return make_logical(is_dominated == dominant_value, is_unknown)


def _is_in(value: Any, options: Any) -> Any:
    """Test membership. As in R the answer is never unknown: NA matches only NA."""
    value = _read_comparand(value)
    if isinstance(options, Groups):
        options = to_series(options).unique()
    if pd.api.types.is_scalar(options) or getattr(options, "ndim", None) == 0:
        options = [options]
    if not pd.api.types.is_list_like(options):
        raise CausalregError("the right side of %in% must list values, as in c(1, 2).")
    options = [_read_comparand(np.nan if option is None else option) for option in options]
    if not all(map(pd.api.types.is_scalar, options)):
        raise CausalregError("the right side of %in% must be a flat list of values.")
    present_options = [option for option in options if not pd.isna(option)]
    missing = is_missing(value)
    if getattr(value, "kind", "") == "date":
        matches = [_compare_values(operator.eq, value, option) == 1 for option in present_options]
        is_member = np.any(matches, axis=0)
    elif not np.all(missing) and any(
        _is_text(option) != _is_text(value) for option in present_options
    ):
        raise CausalregError("it compares text with a number. Convert one of them.")
    elif isinstance(value, Groups):
        is_member = expand_to_rows(value, value.levels.to_flat_index().isin(present_options)) == 1
    else:
        is_member = np.isin(value, present_options)
    return np.asarray(is_member | (missing & (len(present_options) < len(options))), bool)


def _build_dict(*items: Any) -> dict[Any, Any]:
    scalars = [item[()] if isinstance(item, np.ndarray) else item for item in items]
    are_constant = all(pd.api.types.is_scalar(x) or isinstance(x, list) for x in scalars[1::2])
    if not are_constant or not all(map(pd.api.types.is_scalar, scalars[::2])):
        raise CausalregError("the keys of a dict must be single values, and its values constants.")
    return dict(zip(scalars[::2], scalars[1::2]))


def _build_range(left: Any, right: Any) -> Any:
    left, right = _read_comparand(left), _read_comparand(right)
    if any(isinstance(side, Groups | np.ndarray) for side in (left, right)):
        raise CausalregError("':' takes two columns, or two numbers for a range.")
    if not np.isfinite([to_float(left), to_float(right)]).all():
        raise CausalregError("the ends of a range must be finite.")
    left, right = left + 0, right + 0  # NumPy does not subtract booleans
    if abs(right - left) > MAX_COLUMNS:
        raise CausalregError(f"a range has at most {MAX_COLUMNS:,} values. Compare with < or >.")
    step = 1 if right >= left else -1
    return np.arange(left, right + step * 1e-10, step).tolist()


def add(left: Any, right: Any, subtract: bool) -> Any:
    """Add or subtract. The difference of two dates is in days."""
    if subtract and _is_date(left) and _is_date(right):
        left, right = _localize_date(left, right), _localize_date(right, left)
        left, right = (to_series(x) if isinstance(x, Groups) else x for x in (left, right))
        try:
            return np.asarray((left - right) / np.timedelta64(1, "D"), float)
        except TypeError as error:  # a time zone on one side only, or a date and a duration
            raise CausalregError(f"the dates cannot be subtracted: {error}.") from error
    result = to_float(left) - to_float(right) if subtract else to_float(left) + to_float(right)
    for column, literal in ((left, right), (right, left)):
        if getattr(column, "dtype", None) in (np.float32, np.float16) and np.ndim(literal) == 0:
            # x - 0.08 is zero in the rows that store 0.08, so that its sign is right at a cutoff.
            root = round_to_column_precision(literal if subtract else -to_float(literal), column)
            result = np.where(column == root, 0.0, result)
    return result


_COMPARISON_FUNCTIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
OPERATORS: dict[str, Callable[..., Any]] = {
    "()": lambda value: value,
    "neg": lambda value: -value if type(value) is int else -to_float(value),  # shift(-1)
    "*": lambda left, right: to_float(left) * to_float(right),
    "/": lambda left, right: to_float(left) / to_float(right),
    "^": lambda left, right: to_float(left) ** to_float(right)[()],
    "%%": lambda left, right: to_float(left) % to_float(right),
    "%/%": lambda left, right: to_float(left) // to_float(right),
    "!": lambda value: make_logical(to_float(value) == 0, np.isnan(to_float(value))),
    "&": partial(_apply_connective, False),
    "|": partial(_apply_connective, True),
    "%in%": _is_in,
    ":": _build_range,
    "dict": _build_dict,
    "list": lambda *items: list(items),
    **{
        sign: partial(_compare_values, getattr(operator, name))
        for sign, name in _COMPARISON_FUNCTIONS.items()
    },
}
