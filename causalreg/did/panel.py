"""A staggered panel as (periods, units) arrays, and its cohort-period cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from causalreg.formula.labels import ColumnLabel
from causalreg.inputs import Array


class Cell(NamedTuple):
    """One cohort in one period, with the total weight and the count of its rows in use."""

    cohort: int
    period: int
    weight: float = 0.0
    row_count: int = 0

    def attach_weights(self, weights: Array) -> Cell | None:
        """Return the cell whose cohort's units have these `weights`, or None if all are 0."""
        row_count = int(np.count_nonzero(weights))
        return (
            self._replace(weight=float(weights.sum()), row_count=row_count) if row_count else None
        )


@dataclass(frozen=True, eq=False)
class StaggeredPanel:
    """Units in the order of adoption. The last group is untreated in every period.

    Attributes
    ----------
    outcomes, weights : ndarray of shape (periods, units)
        Both are 0 where a unit is not observed.
    outcome_origin : float
        The constant that was subtracted from `outcomes`.
    covariates : ndarray of shape (columns, periods, units)
    is_uniform : bool
        Whether every entry of `weights` is 1.
    cluster_codes : ndarray of shape (units,), optional
        None if each unit is a cluster.
    cohort_bounds : ndarray of shape (cohorts + 1,)
        The index of the first unit of each cohort, and then of the untreated group.
    adoption_times, period_times : ndarray of int
        The first treated time of each cohort, and the time of each period, in whole periods.
    cohort_labels, period_labels : Index
        The same as values of the time column.
    anticipation : int
        The number of periods before adoption in which the treatment may have an effect.
    uses_future_cohorts : bool
        Whether units are controls until the treatment affects them.
    """

    outcomes: Array
    outcome_origin: float
    weights: Array
    covariates: Array
    covariate_labels: tuple[ColumnLabel, ...]
    is_uniform: bool
    cluster_codes: Array | None
    cohort_bounds: Array
    adoption_times: Array
    period_times: Array
    cohort_labels: pd.Index
    period_labels: pd.Index
    anticipation: int
    uses_future_cohorts: bool

    @property
    def cohort_count(self) -> int:
        """The number of treated cohorts."""
        return len(self.adoption_times)

    @cached_property
    def base_periods(self) -> Array:
        """The index of each cohort's last period that the treatment does not affect."""
        return np.searchsorted(self.period_times, self.adoption_times - self.anticipation) - 1

    def get_units(self, cohort: int) -> slice:
        """Return the units of `cohort`. The index `cohort_count` is the untreated group."""
        if cohort == self.cohort_count:
            return slice(self.cohort_bounds[-1], self.outcomes.shape[1])
        return slice(*self.cohort_bounds[cohort : cohort + 2])

    def get_controls(self, period: int, after_cohort: int = -1) -> slice:
        """Return the controls of `period` that adopt later than `after_cohort`."""
        first_cohort = self.cohort_count
        if self.uses_future_cohorts:
            first_cohort = max(int(np.searchsorted(self.base_periods, period)), after_cohort + 1)
        return slice(self.cohort_bounds[first_cohort], self.outcomes.shape[1])

    def get_event_time(self, cell: Cell) -> int:
        """Return the number of periods from adoption to `cell`."""
        return int(self.period_times[cell.period] - self.adoption_times[cell.cohort])

    def sum_by_cluster(self, values: Array) -> Array:
        """Sum one value per unit within clusters."""
        return values if self.cluster_codes is None else np.bincount(self.cluster_codes, values)

    def compute_variance_ratios(self, weights: Array, units: slice) -> Array:
        """Return the share of variance that each unit's cluster keeps after demeaning.

        The mean is over `units`, with `weights`, and errors are independent with equal variance.
        The ratio is (n − 1)/n for n equal clusters, and 0 for a single cluster.
        """
        shares = weights / weights.sum()
        total_square = shares @ shares
        if self.cluster_codes is None:
            return np.asarray(1 - 2 * shares + total_square)
        codes = self.cluster_codes[units]
        cluster_shares = np.bincount(codes, shares)
        squares = np.maximum(np.bincount(codes, shares**2), np.finfo(float).tiny)
        ratios = 1 - 2 * cluster_shares + cluster_shares**2 * total_square / squares
        return np.asarray(ratios[codes])
