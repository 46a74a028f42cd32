"""Conversion of a time column to integer periods, and the ordering of rows by time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count, format_values
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike, Groups, Sample, factorize

_DAY = np.timedelta64(1, "D")
_MAX_PERIOD_COUNT = 1 << 40


@dataclass(frozen=True, eq=False)
class TimeIndex:
    """Rows sorted by unit, then by time.

    Attributes
    ----------
    order : ndarray of int, optional
        The rows in that order; None when they are in it already.
    gaps : ndarray of int
        In that order, the periods since the row before; 0 for the first row of a unit.
    units : Groups, optional
        None for a single series.
    period : str
        A description of one period, for summaries.
    """

    order: Array | None
    gaps: Array
    units: Groups | None
    period: str

    def to_time_order(self, values: Array) -> Array:
        """Sort the last axis of `values` by unit and time."""
        return values if self.order is None else values.take(self.order, axis=-1)

    def to_data_order(self, values: Array) -> Array:
        """Invert `to_time_order` for a vector."""
        if self.order is None:
            return values
        result = np.empty_like(values)
        result[self.order] = values
        return result

    @cached_property
    def previous_row_indices(self) -> Array:
        """For each row of the data, the row before it in time; arbitrary for a unit's first."""
        return self.to_data_order(np.roll(self.to_time_order(np.arange(len(self.gaps))), 1))


def build_time_index(sample: Sample, time: ColumnLike, unit: ColumnLike = None) -> TimeIndex:
    """Order the rows. Without `time`, the rows of each unit are consecutive periods."""
    units = None if unit is None else sample.get_groups(unit, "unit")
    if time is None:
        order = None if units is None else units.order
        period = "one row"
        gaps = np.ones(len(sample), np.int64)
    else:
        times = sample.get_groups(time, "time")
        period_index, period = compute_period_index(times)
        order = argsort_panel(times, units)
        sorted_codes = times.codes if order is None else times.codes[order]
        gaps = np.diff(period_index[sorted_codes], prepend=0)
    gaps[0 if units is None else np.cumsum(units.sizes) - units.sizes] = 0
    return TimeIndex(order, gaps, units, period)


def compute_panel_keys(times: Groups, units: Groups | None) -> tuple[Array, int]:
    """Return each row's integer key, ordered by unit and time, and the number of possible keys."""
    if units is None:
        return times.codes, times.count
    return units.codes.astype(np.int64) * times.count + times.codes, units.count * times.count


def argsort_panel(times: Groups, units: Groups | None) -> Array | None:
    """Return the indices that sort rows by unit and time, or None if the rows are sorted.

    A repeated pair of unit and time is an error.
    """
    keys, key_count = compute_panel_keys(times, units)
    if (keys[1:] > keys[:-1]).all():
        return None
    if key_count <= 4 * len(keys):  # a counting sort
        row_by_key = np.full(key_count, -1)
        row_by_key[keys] = np.arange(len(keys))
        if len(order := row_by_key[row_by_key >= 0]) == len(keys):
            return order
    order = np.argsort(keys)
    duplicates = order[1:][np.diff(keys[order]) == 0]
    if not len(duplicates):
        return order
    row_count = format_count(len(duplicates), "row")
    first_time = f"{times.name} {format_values(times.levels[times.codes[duplicates[:1]]])}"
    if units is None:
        raise CausalregError(
            f"{times.name!r} is repeated in {row_count}, such as {first_time}. A series has one "
            "row for each period. For a panel, name the unit with unit=, or write "
            "panel(id, year) in the formula."
        )
    first_unit = f"{units.name} {format_values(units.levels[units.codes[duplicates[:1]]])}"
    raise CausalregError(
        f"A pair of {units.name!r} and {times.name!r} is repeated in {row_count}, such as "
        f"{first_unit} at {first_time}. A panel has one row for each unit and period. Remove or "
        "combine the duplicates."
    )


def compute_period_index(times: Groups) -> tuple[Array, str]:
    """Return each level's number of periods since the first, and a description of one period.

    A period is the greatest common divisor of the gaps between levels.
    """
    levels = times.levels
    name = times.name
    if levels.dtype.kind not in "iufmM" and not isinstance(levels, pd.PeriodIndex):
        if levels.inferred_type not in ("date", "datetime"):
            raise CausalregError(
                f"The time {name!r} must hold numbers or dates, but it has the values "
                f"{format_values(levels, 3)}. Convert it with pandas.to_datetime or "
                "pandas.to_numeric."
            )
        levels = pd.to_datetime(levels.tolist())
    if not levels.is_monotonic_increasing:  # a Categorical with a custom order
        raise CausalregError(
            f"The categories of the time {name!r} are not in increasing order. Convert it to "
            "plain numbers or dates."
        )
    if len(levels) == 1:
        return np.zeros(1, np.int64), f"one step of {name}"
    ticks, tick = _convert_to_ticks(levels, name)
    ticks = ticks - ticks[0]
    gaps = np.diff(ticks)
    step = 1 if gaps.min() == 1 else int(np.gcd.reduce(gaps))
    if gaps.min() > 1000 * step or ticks[-1] // step > _MAX_PERIOD_COUNT:
        raise _make_irregular_time_error(name)
    period_index = (ticks // step if step > 1 else ticks).astype(np.int64, copy=False)
    if isinstance(tick, str):
        return period_index, format_count(step, tick)
    return period_index, f"{step * tick:.6g} in {name}" if isinstance(tick, float) else str(
        step * tick
    )


def _convert_to_ticks(levels: pd.Index, name: str) -> tuple[Array, str | float | pd.Timedelta]:
    """Return increasing times as integers, with the name or the size of their unit."""
    if isinstance(levels, pd.PeriodIndex):
        levels = levels.to_timestamp() if levels.freqstr[0] not in "YAQM" else levels
    if isinstance(levels, pd.PeriodIndex):
        return levels.asfreq("M").asi8, "month"
    if isinstance(levels, pd.DatetimeIndex):
        if converted := _convert_calendar_dates(levels.tz_localize(None).to_numpy()):
            return converted
    if isinstance(levels, pd.DatetimeIndex | pd.TimedeltaIndex):
        return levels.asi8, pd.Timedelta(1, levels.unit)
    values = levels.to_numpy()
    if converted := _convert_numeric_dates(values):
        return converted
    if values.dtype.kind in "iu":
        return values.astype(np.uint64 if values.dtype == np.uint64 else np.int64), 1.0
    gaps = np.diff(values.astype(float))
    step = float(gaps[gaps < 1.25 * gaps.min()].mean())  # months as 0.08 and 0.09 are one step
    counts = np.round(gaps / step)
    if np.abs(gaps / step - counts).max() > 0.1 or counts.sum() > 1e4 * len(values):
        raise _make_irregular_time_error(name)
    return np.append(0, np.cumsum(counts)).astype(np.int64), step


def _convert_calendar_dates(timestamps: Array) -> tuple[Array, str] | None:
    """Return dates as counts of months, weekdays or days; None if the step is not one of those."""
    days = timestamps.astype("M8[D]")
    min_gap = np.diff(days).min()
    gaps = np.diff(timestamps)
    if min_gap < _DAY:
        return None
    if not (gaps % gaps.min()).any():  # a fixed step, such as 30 days or 36 hours
        if gaps.min() % _DAY:
            return None
    elif min_gap >= 25 * _DAY:
        months = days.astype("M8[M]").astype(np.int64)
        if np.diff(months).all():
            return months, "month"
    if min_gap == _DAY and len(days) >= 10 and np.is_busday(days).all():
        return np.busday_count(days[0], days), "weekday"
    return days.astype(np.int64), "day"


def _convert_numeric_dates(values: Array) -> tuple[Array, str] | None:
    """Read dates written as numbers: 20014 or 2001.4, 200112 or 2001.12, and 20011231."""
    if values[0] < 1000 or values[-1] >= 3e7 or len(values) < 5:
        return None
    for periods_per_year, base, tick in ((4, 10, "quarter"), (12, 100, "month")):
        codes = values.astype(float) * (base if values.dtype.kind == "f" else 1)
        if 1000 * base <= codes[0] and codes[-1] < 3000 * base:
            year, period = np.divmod(np.round(codes).astype(np.int64), base)
            is_integer = np.abs(codes - np.round(codes)).max() < 0.05
            spans_year = period.min() == 1 and period.max() == periods_per_year
            if is_integer and year[0] < year[-1] and spans_year:
                return year * periods_per_year + period, tick
    if values.dtype.kind in "iu" and values[0] >= 1.7e7 and values[0] // 100 < values[-1] // 100:
        if factorize(values % 100).count <= 31:
            dates = pd.to_datetime(values.astype(str), format="%Y%m%d", errors="coerce")
            return None if dates.hasnans else _convert_calendar_dates(dates.to_numpy())
    return None


def _make_irregular_time_error(name: str) -> CausalregError:
    return CausalregError(
        f"The values of the time {name!r} are not whole periods apart, so a lag has no length. "
        "Round them to a common step, or number the periods 1, 2, 3, ..."
    )
