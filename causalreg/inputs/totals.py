"""Detection of a first or last row that holds the column totals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.inputs.groups import Array

_EXACT_TOLERANCE = 1e-6  # relative; covers float32
_ROUNDED_TOLERANCE = 1e-3  # relative; a published total is often the sum of unrounded values
_MIN_TERM_COUNT = 4  # nonzero values in the sum
_MIN_TERM_COUNT_OUTLIER = 8  # for one column to be conclusive
_MIN_TERM_COUNT_ANY_VALUE = 20  # for a sum that is not an outlier to count as a match
_MAX_UNSCREENED_ROWS = 4096


@dataclass(frozen=True)
class ColumnTotals:
    """The sum of a column, its count of nonzero values and its two largest magnitudes."""

    total: float
    nonzero_count: int
    largest: tuple[float, ...]

    @classmethod
    def from_values(cls, values: Array) -> ColumnTotals:
        """Summarize the finite entries of `values`."""
        finite = values[np.isfinite(values)].astype(float, copy=False)
        largest = np.partition(np.append(np.abs(finite), [0, 0]), -2)[-2:]
        return cls(float(finite.sum()), int(np.count_nonzero(finite)), tuple(largest.tolist()))

    def merge(self, other: ColumnTotals) -> ColumnTotals:
        """Combine the summaries of two partitions."""
        largest = tuple(sorted(self.largest + other.largest)[-2:])
        return ColumnTotals(
            self.total + other.total, self.nonzero_count + other.nonzero_count, largest
        )


def check_rows_are_not_totals(columns: Mapping[str, Array], rows: list[int], index: Any) -> None:
    """Raise if one of `rows` is the sum of the other rows. `index` holds the row labels."""
    candidates: dict[int, dict[str, tuple[float, ColumnTotals]]] = {row: {} for row in rows}
    with np.errstate(all="ignore"):
        for name, values in columns.items():
            if len(values) > _MAX_UNSCREENED_ROWS:
                # A total of this many rows is an outlier, so most columns need no full pass.
                bound = 2 * np.fmax.reduce(np.abs(values[1 : -1 : len(values) // 64], dtype=float))
                if all(abs(float(values[row])) <= bound for row in rows):
                    continue
            total = float(values.sum(dtype=float))
            if math.isnan(total):
                total = float(np.nansum(values, dtype=float))
            for row in rows:
                value = float(values[row])
                if _equals_sum_of_others(value, total, _ROUNDED_TOLERANCE):
                    candidates[row][name] = value, ColumnTotals.from_values(values)
    for row, matches in candidates.items():
        if matches:
            check_row_is_not_total(index[row], matches)


def check_row_is_not_total(label: Any, columns: Mapping[str, tuple[float, ColumnTotals]]) -> None:
    """Raise if a row's values equal the sums of the other rows, beyond coincidence.

    `columns` maps a name to the row's value and the column's summary. Small integers often sum to
    one another, so one column suffices only if the value is an outlier or has over five digits.
    """
    matches = {}
    is_conclusive = False
    for name, (value, totals) in columns.items():
        term_count = totals.nonzero_count - 1
        magnitude = abs(value)
        if term_count < _MIN_TERM_COUNT:
            continue
        if not _equals_sum_of_others(value, totals.total, _ROUNDED_TOLERANCE):
            continue
        is_largest = magnitude == totals.largest[1]
        largest_other = totals.largest[0 if is_largest else 1]
        if magnitude == 2 * largest_other:  # in 1, 2, 4, 8, ... each value is almost such a sum
            continue
        is_exact = _equals_sum_of_others(value, totals.total, _EXACT_TOLERANCE)
        has_many_digits = not math.isclose(float(f"{value:.5g}"), value, rel_tol=2e-7)
        is_outlier = magnitude > 3 * largest_other and term_count >= _MIN_TERM_COUNT_OUTLIER
        is_conclusive |= is_exact and (has_many_digits or is_outlier)
        is_unusual = has_many_digits or (
            term_count >= _MIN_TERM_COUNT_ANY_VALUE
            and (magnitude > largest_other or not value.is_integer())
        )
        if magnitude > 2 * largest_other or (is_exact and is_unusual):
            matches[name] = value
    if is_conclusive or len({abs(value) for value in matches.values()}) > 1:
        raise CausalregError(
            f"The row labelled {format_values([label])} is the sum of the other rows in "
            f"{format_values(matches)}, so it is a totals row and not an observation. Remove "
            "it. If it is an observation, move it so that it is neither the first nor the last row."
        )


def _equals_sum_of_others(value: float, total: float, tolerance: float) -> bool:
    return abs(total - 2 * value) < tolerance * abs(value)
