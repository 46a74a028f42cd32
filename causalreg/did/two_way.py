"""Estimators built on unit and period effects: imputation, and Sun and Abraham's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_values
from causalreg.did.linearization import Linearization
from causalreg.did.long_differences import LongDifferences
from causalreg.did.panel import Cell, StaggeredPanel
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, Groups
from causalreg.linalg.matrix_power import UNIT_LEVERAGE_TOLERANCE
from causalreg.linalg.qr import compute_r_factor, reveal_rank

_IMBALANCE_TOLERANCE = 1e-7  # in standard deviations of a covariate


class PeriodEffects:
    """The regression on unit and period effects, in the rows where `weights` is positive."""

    def __init__(self, weights: Array) -> None:
        self.weights = weights
        self.is_observed = weights.any(axis=1)
        self._has_rows = weights.any(axis=0)
        compact = weights[np.ix_(self.is_observed, self._has_rows)]
        period_codes, unit_codes = np.nonzero(compact)
        self._periods = Groups(period_codes, pd.RangeIndex(compact.shape[0]), "period")
        units = Groups(unit_codes, pd.RangeIndex(compact.shape[1]), "unit")
        self._projector = FixedEffectProjector([units, self._periods], compact[compact > 0])
        if self._projector.rank < sum(compact.shape) - 1:
            raise CausalregError(
                "Some periods share no unit with the others, so their effects cannot be compared. "
                "Use method='callaway-santanna', or fit each span of periods with subset=."
            )

    def fit_periods(self, values: Array) -> Array:
        """Return the period effects of a (periods, units) array, up to a constant."""
        return self._solve(np.einsum("tn,tn->t", self.weights, _demean_units(values, self.weights)))

    def compute_row_weights(self, contrast: Array) -> Array:
        """Return the weights of the outcomes in `contrast` @ effects. It must sum to 0."""
        effects = np.broadcast_to(self._solve(contrast)[:, None], self.weights.shape)
        return np.asarray(self.weights * _demean_units(effects, self.weights))

    def _solve(self, period_sums: Array) -> Array:
        """Solve the normal equations for a column whose sums within units are 0."""
        factors = self._projector.nonredundant_factors
        effects = np.zeros(len(period_sums))
        if self._periods in factors:
            sums = [np.zeros((1, factor.count)) for factor in factors]
            index = factors.index(self._periods)
            sums[index][0] = period_sums[self.is_observed]
            norm = np.linalg.norm(sums[index] / np.sqrt(self._projector.totals[index]), axis=1)
            effects[self.is_observed] = self._projector.solve_effects(sums, norm)[index][0]
        return effects


class CovariateRegression:
    """The slopes of the covariates, once the estimator's effects are projected out.

    `residualized` holds the covariates and then the outcome, as (periods, units) arrays. Redundant
    columns, such as one level of ``region:C(year)``, are left out if no estimate depends on them.
    """

    def __init__(self, panel: StaggeredPanel, residualized: Array, weights: Array) -> None:
        self._panel = panel
        self.outcomes, self.residuals = panel.outcomes, residualized[-1]
        if not len(panel.covariates):
            return
        columns = (residualized * np.sqrt(weights)).reshape(len(residualized), -1)
        # Covariates are standardized, so the root of the total weight is the scale of each.
        error_norms = np.full(len(columns), 1e-9 * np.sqrt(weights.sum()))
        solution = reveal_rank(compute_r_factor(columns.T), error_norms)
        self._terms = np.array([label.term for label in panel.covariate_labels])
        if len(terms := np.setdiff1d(self._terms, self._terms[solution.kept])):
            raise CausalregError(
                f"The covariates {format_values(terms)} are collinear with the unit and period "
                "effects, or with other covariates. For a covariate that is constant within units, "
                "use method='callaway-santanna', or interact it with the time: x:year."
            )
        inverse = np.zeros((len(panel.covariates), len(solution.kept)))
        inverse[solution.kept] = solution.inverse
        coefficients = inverse @ solution.rotated[: len(solution.kept)]
        slopes = coefficients[:, -1]
        # Each nonzero column is a combination of the covariates that the effects span.
        self._null_directions = np.eye(len(slopes)) - coefficients[:, :-1]
        self._null_directions[:, solution.kept] = 0
        self.outcomes = panel.outcomes - np.tensordot(slopes, panel.covariates, 1)
        self.residuals = residualized[-1] - np.tensordot(slopes, residualized[:-1], 1)
        self._columns = residualized[:-1] * (weights > 0)
        self._weights = weights
        self._inverse_gram = inverse @ inverse.T

    def add_slope_error(self, linearization: Linearization) -> None:
        """Add the row weights and scores by which the estimated slopes enter the estimate."""
        if len(self._panel.covariates):
            imbalance = np.tensordot(self._panel.covariates, linearization.row_weights, 2)
            is_confounded = np.abs(imbalance @ self._null_directions) > _IMBALANCE_TOLERANCE
            if is_confounded.any():
                raise CausalregError(
                    f"The covariates {format_values(np.unique(self._terms[is_confounded]))} are "
                    "collinear with the treatment effects, as when a factor level has no control "
                    "in some period. Pool that level with another, or leave its rows out with "
                    "subset=."
                )
            row_weights = -np.tensordot(self._inverse_gram @ imbalance, self._columns, 1)
            row_weights *= self._weights
            linearization.row_weights += row_weights
            linearization.add_slope_scores(np.einsum("tn,tn->n", row_weights, self.residuals))
            if not linearization.is_asymptotic:
                linearization.slope_variances = self._project_row_weights(linearization.row_weights)

    def _project_row_weights(self, row_weights: Array) -> Array:
        """Return v'Hv for each cluster's `row_weights` v, where H is the slopes' hat matrix."""
        left, right = (
            np.array(
                [self._panel.sum_by_cluster(np.einsum("tn,tn->n", x, v)) for x in self._columns]
            )
            for v in (row_weights, row_weights * self._weights)
        )
        return np.asarray(np.einsum("kg,kg->g", left, self._inverse_gram @ right))


class Imputation:
    """Borusyak, Jaravel and Spiess's estimator: outcomes less those that controls predict.

    Cells before the base period are long differences, since their rows are in the fit.
    """

    has_random_shares = False

    def __init__(self, panel: StaggeredPanel) -> None:
        self.panel = panel
        control_weights = np.zeros(panel.weights.shape)
        for period, weights in enumerate(panel.weights):
            controls = panel.get_controls(period)
            control_weights[period, controls] = weights[controls]
        self._period_effects = PeriodEffects(control_weights)
        self._baseline_weights = panel.weights * self._period_effects.is_observed[:, None]
        for cohort, base_period in enumerate(panel.base_periods):
            self._baseline_weights[base_period + 1 :, panel.get_units(cohort)] = 0
        self._baseline_totals = self._baseline_weights.sum(axis=0)
        self._ratios = _compute_period_ratios(panel, control_weights, slice(None))
        columns = np.array([self._residualize(x) for x in (*panel.covariates, panel.outcomes)])
        self._regression = CovariateRegression(panel, columns, control_weights)
        self._placebos = LongDifferences(
            replace(panel, outcomes=self._regression.outcomes, covariates=panel.covariates[:0])
        )

    def find_cell(self, cohort: int, period: int) -> Cell | None:
        """Return the cell, or None if none of its rows can be imputed."""
        if period <= self.panel.base_periods[cohort]:
            return self._placebos.find_cell(cohort, period)
        if not self._period_effects.is_observed[period]:
            return None
        return Cell(cohort, period).attach_weights(self._get_weights(cohort, period))

    def add_cells(self, cells: Sequence[Cell], linearization: Linearization) -> None:
        """Add the effects, row weights and scores of `cells`."""
        base_periods = self.panel.base_periods
        imputed = [cell for cell in cells if cell.period > base_periods[cell.cohort]]
        placebos = [cell for cell in cells if cell.period < base_periods[cell.cohort]]
        if imputed:
            self._add_imputed_cells(imputed, linearization)
        self._placebos.add_cells(placebos, linearization)
        self._regression.add_slope_error(linearization)

    def _residualize(self, values: Array) -> Array:
        effects = self._period_effects.fit_periods(values)
        return _demean_units(values - effects[:, None], self._baseline_weights)

    def _get_weights(self, cohort: int, period: int) -> Array:
        units = self.panel.get_units(cohort)
        return np.asarray(self.panel.weights[period, units] * (self._baseline_totals[units] > 0))

    def _add_imputed_cells(self, cells: Sequence[Cell], linearization: Linearization) -> None:
        panel, residuals = self.panel, self._regression.residuals
        row_weights = np.zeros(panel.weights.shape)
        for cell in cells:
            units = panel.get_units(cell.cohort)
            weights = self._get_weights(cell.cohort, cell.period)
            effects = residuals[cell.period, units]
            effect = weights @ effects / cell.weight
            linearization.add_cell_effect(cell, effect, weights)
            shares = weights / linearization.total_weight
            row_weights[cell.period, units] = shares
            if linearization.is_asymptotic:  # the paper centres by the squared weights
                effect = weights**2 @ effects / (weights @ weights)
            ratios = panel.compute_variance_ratios(weights, units)
            linearization.add_scores(units, shares * (effects - effect), shares**2, ratios)
        totals = np.maximum(self._baseline_totals, np.finfo(float).tiny)
        row_weights -= self._baseline_weights * (row_weights.sum(axis=0) / totals)
        control_weights = -self._period_effects.compute_row_weights(row_weights.sum(axis=1))
        linearization.row_weights += row_weights
        _add_residual_scores(
            linearization, slice(0, None), control_weights, residuals, self._ratios, sign=-1
        )


class SunAbraham:
    """Sun and Abraham's estimator: each cohort's period effects less the untreated group's."""

    has_random_shares = True

    def __init__(self, panel: StaggeredPanel) -> None:
        self.panel = panel
        self._units = [panel.get_units(cohort) for cohort in range(panel.cohort_count + 1)]
        self._period_effects = [PeriodEffects(panel.weights[:, units]) for units in self._units]
        self._ratios = [
            _compute_period_ratios(panel, panel.weights[:, units], units) for units in self._units
        ]
        columns = np.array([self._residualize(x) for x in (*panel.covariates, panel.outcomes)])
        self._regression = CovariateRegression(panel, columns, panel.weights)
        profiles = np.array(self._fit_profiles(self._regression.outcomes))
        self._differences = profiles[:-1] - profiles[-1]

    def find_cell(self, cohort: int, period: int) -> Cell | None:
        """Return the cell, or None if the cohort or the controls lack it or the base period."""
        periods = [period, self.panel.base_periods[cohort]]
        is_observed = (
            self._period_effects[cohort].is_observed & self._period_effects[-1].is_observed
        )
        if periods[0] == periods[1] or not is_observed[periods].all():
            return None
        return Cell(cohort, period).attach_weights(self.panel.weights[period, self._units[cohort]])

    def add_cells(self, cells: Sequence[Cell], linearization: Linearization) -> None:
        """Add the effects, row weights and scores of `cells`."""
        panel = self.panel
        contrasts = np.zeros((len(self._units), len(panel.period_times)))
        for cell in cells:
            periods = [cell.period, panel.base_periods[cell.cohort]]
            effect = self._differences[cell.cohort, periods] @ [1, -1]
            weights = panel.weights[cell.period, self._units[cell.cohort]]
            linearization.add_cell_effect(cell, effect, weights)
            share = cell.weight / linearization.total_weight
            contrasts[cell.cohort, periods] += [share, -share]
        contrasts[-1] = -contrasts.sum(axis=0)
        for group in np.flatnonzero(contrasts.any(axis=1)):
            units = self._units[group]
            row_weights = self._period_effects[group].compute_row_weights(contrasts[group])
            residuals = self._regression.residuals[:, units]
            sign = -1 if group == panel.cohort_count else 1
            _add_residual_scores(
                linearization, units, row_weights, residuals, self._ratios[group], sign
            )
        self._regression.add_slope_error(linearization)

    def _fit_profiles(self, values: Array) -> list[Array]:
        return [
            effects.fit_periods(values[:, units])
            for effects, units in zip(self._period_effects, self._units)
        ]

    def _residualize(self, values: Array) -> Array:
        profiles = zip(self._fit_profiles(values), self._units)
        detrended = np.hstack([values[:, units] - profile[:, None] for profile, units in profiles])
        return _demean_units(detrended, self.panel.weights)


def _demean_units(values: Array, weights: Array) -> Array:
    """Subtract each unit's weighted mean over periods; 0 for a unit without weight."""
    totals = np.maximum(weights.sum(axis=0), np.finfo(float).tiny)
    return np.asarray(values - np.einsum("tn,tn->n", weights, values) / totals)


def _compute_period_ratios(panel: StaggeredPanel, weights: Array, units: slice) -> Array:
    """Return each row's variance ratio in the mean of its period; 1 in an empty period."""
    return np.array(
        [panel.compute_variance_ratios(row, units) if row.any() else row + 1 for row in weights]
    )


def _add_residual_scores(
    linearization: Linearization,
    units: slice,
    row_weights: Array,
    residuals: Array,
    ratios: Array,
    sign: int,
) -> None:
    """Add the part of one two-way fit. `sign` is that of its weights outside the base periods.

    A unit's score is scaled as a whole, which keeps its periods' errors cancelling as they do in
    the estimate. Rows that are a single cluster in their period have no residual to scale.
    """
    linearization.row_weights[:, units] += row_weights
    is_sole = ratios < UNIT_LEVERAGE_TOLERANCE
    target_weights = np.maximum(sign * row_weights, 0)
    if sign < 0:
        for period in np.flatnonzero(is_sole.any(axis=1)):
            sole_weights = -target_weights[period] * is_sole[period]
            linearization.add_sole_control(int(period), units, sole_weights)
    target_weights[is_sole] = 0
    target_weights **= 2
    squares = target_weights.sum(axis=0)
    retained = np.einsum("tn,tn->n", target_weights, ratios)
    unit_ratios = np.divide(retained, squares, out=np.ones(len(squares)), where=squares > 0)
    scores = np.einsum("tn,tn->n", row_weights, residuals)
    linearization.add_scores(units, scores, squares, unit_ratios)
