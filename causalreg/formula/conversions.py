"""R's type conversions: `as.numeric`, `as.integer`, `as.logical`, `as.character`, `as.Date`."""

import datetime
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.formula.bases import Basis
from causalreg.formula.contrasts import format_levels
from causalreg.formula.factors import FactorOptions, convert_to_factor, get_options, recode_levels
from causalreg.formula.operators import (
    count_days,
    expand_to_rows,
    make_logical,
    map_levels,
    to_float,
)
from causalreg.inputs import Array, Groups, factorize

_ISO_DATE = r"\s*\d{4}[-/]\d{1,2}[-/]\d{1,2}(?:[ T].*)?"
_CONVERTED = FactorOptions(is_converted=True)
_LOGICAL_STRINGS = {
    **dict.fromkeys(["T", "TRUE", "True", "true"], 1.0),
    **dict.fromkeys(["F", "FALSE", "False", "false"], 0.0),
}


def convert_to_numeric(x: Any, *, state: dict[str, Any]) -> Any:
    """Implement ``as.numeric``: parse text, count days, or number the levels of a factor from 1.

    For a factor, `state` stores the fitted levels.
    """
    if isinstance(x, Basis) and len(x.columns) == 1:
        return x.columns[0]
    if isinstance(x, str):
        return convert_to_numeric(_wrap_string(x), state={})[0]
    if isinstance(x, np.datetime64 | datetime.date):
        return count_days(pd.DatetimeIndex([x]))[0]
    if "levels" in state or (isinstance(x, Groups) and x.kind == "levels"):
        factor = convert_to_factor(x)
        if not state and (error := get_options(factor).error):
            raise CausalregError(error)
        factor = recode_levels(factorize(factor), state.setdefault("levels", factor.levels))
        return expand_to_rows(factor, np.arange(factor.count) + 1)
    if not isinstance(x, Groups):
        return to_float(x)
    if x.kind == "date":
        return expand_to_rows(x, count_days(x.levels))
    if x.count and x.levels.str.fullmatch(_ISO_DATE).mean() > 0.5:
        return expand_to_rows(x, count_days(_parse_dates(x.levels, "ISO8601")))
    parsed = pd.to_numeric(x.levels, errors="coerce")
    if pd.isna(parsed).any():
        raise CausalregError(
            f"these values are not numbers: {format_values(x.levels[pd.isna(parsed)])}. "
            "Correct them, or make them missing."
        )
    return expand_to_rows(x, parsed)


def convert_to_integer(x: Any, *, state: dict[str, Any]) -> Any:
    """Implement ``as.integer``, which truncates toward zero."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "iu" and not state:
        return x  # float64 would merge long ids
    return np.trunc(convert_to_numeric(x, state=state))


def convert_to_logical(x: Any) -> Any:
    """Implement ``as.logical``: nonzero numbers and strings such as "TRUE" and "T" are true."""
    if isinstance(x, str):
        return convert_to_logical(_wrap_string(x))[0]
    if isinstance(x, Groups):
        x = factorize(x)
        levels = x.levels.tolist()
        values = [
            _LOGICAL_STRINGS.get(level) if isinstance(level, str) else level for level in levels
        ]
        invalid = [
            level for level, value in zip(levels, values) if not isinstance(value, int | float)
        ]
        if invalid:
            raise CausalregError(
                f"these values are not TRUE or FALSE: {format_values(invalid)}. Compare with one "
                "level instead, as in I(g == 'yes')."
            )
        x = expand_to_rows(x, values)
    x = to_float(x)
    return make_logical(x != 0, np.isnan(x))


def convert_to_character(x: Any) -> Groups | str:
    """Implement ``as.character``. As a term, the result is a factor with levels in text order."""
    if np.isscalar(x):
        return _format_scalar(x)
    groups = factorize(convert_to_factor(x))
    if groups.levels.dtype.kind in "fb":
        names = [_format_scalar(level) for level in groups.levels.to_numpy()]
    else:
        names = format_levels(groups.levels)
    indices, levels = pd.factorize(pd.Index(names, dtype=str))
    return replace(map_levels(groups, indices, levels), kind="text", contrast=_CONVERTED)


def convert_to_date(x: Any, format: str | None = None, *, origin: Any = None) -> Any:
    """Implement ``as.Date``: parse text, drop the time of day, or add days to `origin`."""
    if format is not None and not isinstance(format, str):
        raise CausalregError("format must be a string, such as '%d/%m/%Y'.")
    if isinstance(x, list):
        return [convert_to_date(item, format, origin=origin) for item in x]
    if np.isscalar(x):
        column = _wrap_string(x) if isinstance(x, str) else np.array([to_float(x)])
        dates = convert_to_date(column, format, origin=origin).levels
        if not len(dates):
            raise CausalregError("the date is missing.")
        return dates[0].to_datetime64()
    groups = factorize(convert_to_factor(x))
    levels = groups.levels
    if isinstance(levels, pd.PeriodIndex):
        dates = levels.to_timestamp()
    elif isinstance(levels, pd.DatetimeIndex):
        dates = levels.tz_localize(None)  # the calendar date in the column's time zone
    elif format is not None:
        dates = _parse_dates(pd.Index(format_levels(levels), dtype=str), format)
    elif levels.dtype.kind in "iuf":
        dates = _add_days(levels.to_numpy(float), origin)
    else:
        dates = _parse_dates(pd.Index(format_levels(levels), dtype=str), "ISO8601", date_only=True)
    indices, levels = pd.factorize(dates.normalize().as_unit("us"), sort=True)
    return replace(map_levels(groups, indices, levels), kind="date", contrast=_CONVERTED)


def count_days_if_converted[T](values: T) -> T | Array:
    """Return the result of ``as.Date`` as days, its unit in R. Return other `values` unchanged."""
    if isinstance(values, Groups) and values.kind == "date" and get_options(values).is_converted:
        return expand_to_rows(values, count_days(values.levels))
    return values


def _wrap_string(text: str) -> Groups:
    return Groups(np.zeros(1, np.intp), pd.Index([text]), kind="text")


def _format_scalar(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).upper()
    if isinstance(value, float | np.floating):
        return f"{float(str(value)):.15g}"  # str gives the shortest decimal of a float32
    return str(value)


def _add_days(days: Array, origin: Any) -> pd.DatetimeIndex:
    if origin is not None and not isinstance(origin, str | np.datetime64):
        raise CausalregError("origin must be one date, such as '1960-01-01'.")
    total = np.floor(days + (0 if origin is None else convert_to_numeric(origin, state={})))
    is_invalid = ~((total >= -719_162) & (total <= 2_932_896))
    if is_invalid.any():
        raise CausalregError(
            f"as days since origin, {format_values(days[is_invalid])} is outside the years "
            "1 to 9999. For numbers such as 20200131, pass format='%Y%m%d'."
        )
    return pd.DatetimeIndex(total.astype(np.int64).astype("datetime64[D]"))


def _parse_dates(texts: pd.Index, date_format: str, date_only: bool = False) -> pd.DatetimeIndex:
    """Parse `texts`. Times with an offset are converted to UTC, unless `date_only` drops them."""
    cleaned = texts.str.strip()
    if date_format == "ISO8601":
        cleaned = cleaned.where(cleaned.str.fullmatch(_ISO_DATE), "")
    if date_only:
        cleaned = cleaned.str.replace(r"[ T].*", "", regex=True)
    try:
        dates = pd.to_datetime(cleaned, format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise CausalregError(f"format={date_format!r} is not valid: {error}") from error
    if dates.isna().any():
        expected = "year-month-day" if date_format == "ISO8601" else repr(date_format)
        raise CausalregError(
            f"these values are not dates in the format {expected}: "
            f"{format_values(texts[dates.isna()])}. Correct them, or state the format, as in "
            "as.Date(x, format='%d/%m/%Y')."
        )
    return dates.tz_localize(None)


def spell_compared_factors(operands: list[Any]) -> list[Any]:
    """Convert a factor to text if the other operand is text, as R does in ``factor(k) == '5'``."""
    spelled = list(operands)
    for index, (operand, other) in enumerate(zip(operands, reversed(operands))):
        values = other if isinstance(other, list) else [other]
        is_factor = isinstance(operand, Groups) and operand.kind == "levels"
        if is_factor and any(isinstance(value, str) for value in values):
            if operand.levels.inferred_type != "string":
                spelled[index] = convert_to_character(operand)
    return spelled
