"""`lag`, `lead` and `diff`: the value in the same unit's row a number of periods away."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.validation import check_integer
from causalreg.exceptions import CausalregError
from causalreg.formula.bases import Basis
from causalreg.formula.missing import expand_rows, is_column, mark_undefined, take_rows
from causalreg.formula.operators import add, to_float
from causalreg.inputs import Array, Frame, Groups, Sample, factorize
from causalreg.inputs.time_index import argsort_panel, compute_panel_keys, compute_period_index

_MAX_SHIFT = 1 << 40


@dataclass(frozen=True, eq=False)
class PanelIndex:
    """The unit and the period of each row of a table that has both.

    Attributes
    ----------
    sample : Sample
        Those rows.
    units : Groups, optional
        None for a single series.
    periods : ndarray of int
        The period number of each level of `times`, in increasing order.
    """

    sample: Sample
    units: Groups | None
    times: Groups
    periods: Array

    @classmethod
    def from_frame(
        cls, frame: Frame, unit: str | None, time: str, fitted_times: pd.Index | None
    ) -> PanelIndex:
        """Index `frame`. For new data, `fitted_times` sets the length of a period."""
        names = [time] if unit is None else [unit, time]
        sample = Sample(frame).drop_missing_rows(map(frame.get_column, names))
        units = None if unit is None else sample.get_groups(unit)
        times = sample.get_groups(time)
        if not len(sample):
            return cls(sample, units, times, np.zeros(0, np.int64))
        periods = _number_periods(times, fitted_times)
        argsort_panel(times, units)  # raises for a repeated pair
        return cls(sample, units, times, periods)

    def find_lagged_rows(self, shift: int) -> Array:
        """Return, for each row of the table, the row `shift` periods earlier, or -1 if none is."""
        lagged_rows = np.full(len(self.sample.frame), -1)
        if not len(self.sample):
            return lagged_rows
        lagged_codes = pd.Index(self.periods).get_indexer(self.periods - shift)[self.times.codes]
        indices = self._find_keys(self._keys - self.times.codes + lagged_codes)
        indices[lagged_codes < 0] = -1
        rows = self.sample.rows
        if rows is None:
            return indices
        lagged_rows[rows] = np.where(indices < 0, -1, rows[indices])
        return lagged_rows

    @cached_property
    def _keys(self) -> Array:
        """A distinct integer for each pair of unit and time."""
        return compute_panel_keys(self.times, self.units)[0]

    def _find_keys(self, keys: Array) -> Array:
        """Return the index of each of `keys` in `_keys`, or -1."""
        cell_count = self.times.count * (1 if self.units is None else self.units.count)
        if cell_count > 4 * len(keys):  # a table of all cells would be mostly empty
            return np.asarray(pd.Index(self._keys).get_indexer(keys))
        indices = np.full(cell_count, -1)
        indices[self._keys] = np.arange(len(keys))
        return indices.take(keys)


def _number_periods(times: Groups, fitted_times: pd.Index | None) -> Array:
    """Return the period of each level. A few new rows alone would not show a period's length."""
    if fitted_times is None or fitted_times.equals(times.levels):
        return compute_period_index(times)[0]
    no_rows = np.zeros(0, np.intp)
    fitted_period = compute_period_index(Groups(no_rows, fitted_times, times.name))[1]
    if _describe_type(fitted_times) != _describe_type(times.levels):
        raise CausalregError(f"the time {times.name!r} has changed type. Convert it back.")
    all_times = fitted_times.union(times.levels)
    periods, period = compute_period_index(Groups(no_rows, all_times, times.name))
    if period != fitted_period:
        raise CausalregError(
            f"one period was {fitted_period} in the fit, but the new values of {times.name!r} "
            f"make it {period}. Use times that are whole periods from the fitted ones."
        )
    return np.asarray(periods[all_times.get_indexer(times.levels)])


def _describe_type(times: pd.Index) -> tuple[str, bool]:
    """Return what two indexes of times must share to be comparable."""
    kind = "number" if times.dtype.kind in "iuf" else times.inferred_type
    return kind, getattr(times, "tz", None) is None


def shift_values(function: str, index: PanelIndex, /, x: Any, k: Any = 1) -> Any:
    """Apply ``lag``, ``lead`` or ``diff`` to `x`, a column of the whole table.

    A vector `k` gives one column for each of its values.
    """
    if not is_column(x, len(index.sample.frame)):
        raise CausalregError("the first argument must be a column. Its name takes no quotes.")
    if isinstance(k, list | tuple | range):
        if not k:
            raise CausalregError("k must have at least one value.")
        shifts = [_check_shift(shift) for shift in k]
        columns = [to_float(shift_values(function, index, x, shift)) for shift in shifts]
        return Basis(np.array(columns), tuple(map(str, shifts)))
    shift = _check_shift(k)
    rows = index.find_lagged_rows(-shift if function == "lead" else shift)
    if function == "diff":
        lagged = _take_or_missing(x, rows)
        return mark_undefined(add(x, lagged, subtract=True), [x, lagged], has_domain=True)
    if isinstance(x, np.ndarray) and x.dtype.kind in "iu" and x.max(initial=0) >= 2**53:
        x = factorize(x)  # float64, which a missing value needs, would merge long ids
    return _take_or_missing(x, rows)


def _check_shift(k: Any) -> int:
    if isinstance(k, np.ndarray) and k.ndim == 0:
        k = k[()]
    if not pd.api.types.is_scalar(k):
        raise CausalregError("k must be a number of periods, or a range such as 1:4.")
    return check_integer(k, "k", minimum=-_MAX_SHIFT, maximum=_MAX_SHIFT)


def _take_or_missing(values: Any, rows: Array) -> Any:
    is_present = rows >= 0
    return expand_rows(take_rows(values, rows[is_present]), is_present)
