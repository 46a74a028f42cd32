"""An average of cell effects as a weighted sum of outcomes, and its variance and df.

Given the cohorts, each estimator is Σ v·y over rows. A unit's score is Σ v·e over its rows, for
residuals e. The default divides each residual by the root of the share of variance that demeaning
leaves it, as CR2 does, and takes Satterthwaite's df under independent errors of equal variance.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from causalreg.cov.rules import MAX_UNIT_LEVERAGE_SHARE
from causalreg.did.panel import Cell, StaggeredPanel
from causalreg.inputs import Array
from causalreg.linalg.matrix_power import UNIT_LEVERAGE_TOLERANCE

# Leverages are approximate, so a cluster that keeps less of its variance counts as fitted exactly.
_MIN_VARIANCE_RATIO = 0.05


class AverageEffect(NamedTuple):
    """An estimate, its score in each cluster, and its df. Without a variance, `cause` says why."""

    value: float
    scores: Array
    df: float
    cause: str = ""


class Linearization:
    """Accumulates the row weights and the unit scores of the weighted mean of `cells`.

    Attributes
    ----------
    row_weights : ndarray of shape (periods, units)
    scores : ndarray of shape (units,)
    sole_control_weights : dict
        The entries of `row_weights`, by (period, unit), that come from a control group of one
        cluster. No residual shows their error.
    extrapolated_cohorts : set of int
        The cohorts that have a cell with no propensity score.
    slope_variances : ndarray of shape (clusters,), optional
        The part of each cluster's squared row weights that the fit of covariate slopes removes.
    """

    def __init__(self, panel: StaggeredPanel, cells: Sequence[Cell], is_asymptotic: bool) -> None:
        self.panel = panel
        self.is_asymptotic = is_asymptotic
        self.total_weight = sum(cell.weight for cell in cells)
        self.row_weights = np.zeros(panel.outcomes.shape)
        self.scores = np.zeros(panel.outcomes.shape[1])
        self.sole_control_weights: dict[tuple[int, int], float] = {}
        self.extrapolated_cohorts: set[int] = set()
        self.slope_variances: Array | None = None
        self._squares = np.zeros_like(self.scores)
        self._retained_squares = np.zeros_like(self.scores)
        self._cell_effects: list[tuple[Cell, float, Array, bool]] = []

    def add_scores(
        self, units: slice, scores: Array, squares: Array | float, ratios: Array | float
    ) -> None:
        """Add `scores` of `units`, whose squared row weights and variance ratios are given."""
        if self.is_asymptotic:
            self.scores[units] += scores
            return
        # A ratio of 0 comes with a residual of 0, up to rounding.
        self.scores[units] += scores / np.sqrt(np.maximum(ratios, UNIT_LEVERAGE_TOLERANCE))
        self._squares[units] += squares
        self._retained_squares[units] += squares * ratios

    def add_slope_scores(self, scores: Array) -> None:
        """Add the covariate slopes' `scores`, scaled like the scores that they partly cancel."""
        has_ratio = self._retained_squares > _MIN_VARIANCE_RATIO * self._squares
        factors = np.ones(len(scores))
        np.divide(self._squares, self._retained_squares, out=factors, where=has_ratio)
        self.scores += scores * np.sqrt(factors)

    def add_sole_control(self, period: int, units: slice, weights: Array) -> None:
        """Record row weights of a control group that is a single cluster."""
        for index in np.flatnonzero(weights):
            key = (period, units.start + int(index))
            self.sole_control_weights[key] = self.sole_control_weights.get(key, 0) + weights[index]

    def add_cell_effect(self, cell: Cell, effect: float, weights: Array) -> None:
        """Record the `effect` of `cell`, and the `weights` of its cohort's units in it."""
        codes = np.flatnonzero(weights)
        if self.panel.cluster_codes is not None:
            codes = self.panel.cluster_codes[self.panel.get_units(cell.cohort)][codes]
        self._cell_effects.append((cell, effect, weights, bool((codes == codes[0]).all())))

    def summarize(self, has_random_shares: bool) -> AverageEffect:
        """Return the estimate. `has_random_shares` adds the cohort shares' asymptotic variance."""
        panel, total_weight = self.panel, self.total_weight
        value = sum(cell.weight * effect for cell, effect, *_ in self._cell_effects) / total_weight
        shares, deviations = np.zeros((2, len(self.scores)))
        for cell, effect, weights, is_one_cluster in self._cell_effects:
            units = panel.get_units(cell.cohort)
            shares[units] += weights / total_weight
            # A cell of one cluster has no residual of its own, so it is compared with the mean of
            # all cells. That overstates the variance if their effects differ.
            if has_random_shares if self.is_asymptotic else is_one_cluster:
                deviations[units] += weights * ((effect - value) / total_weight)
        shares, deviations = panel.sum_by_cluster(shares), panel.sum_by_cluster(deviations)
        scores = panel.sum_by_cluster(self.scores)
        if np.count_nonzero(shares) == 1:
            return AverageEffect(value, scores * np.nan, np.nan, "treated")
        if self.is_asymptotic:
            return AverageEffect(value, scores + deviations, np.inf)

        variances = panel.sum_by_cluster(np.einsum("tn,tn->n", self.row_weights, self.row_weights))
        squares = np.maximum(panel.sum_by_cluster(self._squares), np.finfo(float).tiny)
        leverages = 1 - panel.sum_by_cluster(self._retained_squares) / squares
        # Each period's weight has a counterpart of the opposite sign in the base periods.
        unobserved = 2 * sum(weight**2 for weight in self.sole_control_weights.values())
        if self.slope_variances is not None:
            scores, leverages, is_fitted_exactly = _correct_for_slopes(
                scores,
                leverages,
                self.slope_variances / np.maximum(variances, np.finfo(float).tiny),
            )
            unobserved += variances[is_fitted_exactly].sum()
        unobserved_share = unobserved / variances.sum()
        if unobserved_share > MAX_UNIT_LEVERAGE_SHARE:
            return AverageEffect(value, scores * np.nan, np.nan, "control")
        pooled = np.flatnonzero(deviations)
        pooled_shares = shares[pooled]
        treated_variance = variances[shares > 0].sum()
        ratios = 1 - 2 * pooled_shares + pooled_shares**2 * treated_variance / variances[pooled]
        scores[pooled] += deviations[pooled] / np.sqrt(ratios)
        leverages[pooled] = 1 - ratios
        df = _compute_satterthwaite_df(variances, leverages)
        return AverageEffect(value, scores / np.sqrt(1 - unobserved_share), df)


class CellEstimator(Protocol):
    """A method's estimates of cell effects."""

    has_random_shares: bool
    """Whether the method's published variance treats the cohort shares as estimated."""

    def find_cell(self, cohort: int, period: int) -> Cell | None:
        """Return the cell, or None if the data do not identify its effect."""

    def add_cells(self, cells: Sequence[Cell], linearization: Linearization) -> None:
        """Add the effects, row weights and scores of `cells`."""


def _correct_for_slopes(
    scores: Array, leverages: Array, slope_leverages: Array
) -> tuple[Array, Array, Array]:
    """Return the scores and leverages with the slopes' part, and flag clusters fitted exactly."""
    ratios = 1 - leverages
    slope_leverages = np.where(ratios < _MIN_VARIANCE_RATIO, 0, np.maximum(slope_leverages, 0))
    is_fitted_exactly = (slope_leverages > 0) & (ratios - slope_leverages < _MIN_VARIANCE_RATIO)
    slope_leverages[is_fitted_exactly] = 0
    factors = 1 - slope_leverages / np.maximum(ratios, _MIN_VARIANCE_RATIO)
    return scores / np.sqrt(factors), leverages + slope_leverages, is_fitted_exactly


def _compute_satterthwaite_df(variances: Array, leverages: Array) -> float:
    """Return the df of a sum of squared scores that have these `variances` and `leverages`.

    Demeaning correlates the scores. For n equal clusters the leverage is 1/n and the df are n − 1.
    """
    total = variances.sum()
    leverages = np.clip(leverages, 0, 1 - UNIT_LEVERAGE_TOLERANCE)
    correlated = np.minimum(variances * leverages / (1 - leverages), total - variances)
    return float(total**2 / (variances @ (variances + correlated)))
