"""A coefficient and its variance under other assignments, for every constant effect at once.

If the effect is τ in every row, the outcomes less τ times the tested column are the same under
any assignment. So each draw fits two outcomes: y less the estimated effect, and that column.
The statistic for any τ is then a line over the root of a quadratic.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalreg._utils.limits import MAX_ARRAY_CELLS
from causalreg.cov import Kind
from causalreg.cov.rules import BIAS_REDUCTION_POWER
from causalreg.engine import Problem, solve_least_squares
from causalreg.inputs import Array, Groups
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.resampling.assignments.scheme import AssignmentScheme
from causalreg.resampling.refitting.batch import fit_batch
from causalreg.resampling.refitting.compressed import (
    CompressedRegression,
    build_fixed_problem,
    compress_regression,
)
from causalreg.resampling.refitting.counterfactual import Counterfactual
from causalreg.resampling.refitting.refit import estimate_coefficient
from causalreg.resampling.refitting.single_regressor import SingleRegressorBatch


@dataclass(frozen=True, eq=False)
class SharpNull:
    """The hypothesis that the coefficient at `column_index` is the same effect in every row.

    Attributes
    ----------
    arm : int or None
        The arm that is compared with the control; units in other arms stay there. None for a dose.
    kind : Kind or None
        What studentises the estimate, if anything does.
    has_closed_form : bool
        Whether `BatchFit` can compute `kind`. Otherwise every assignment is refitted.
    weight_table : ndarray, optional
        The weight of each block and arm, when weights follow the assignment.
    """

    counterfactual: Counterfactual
    problem: Problem
    column_index: int
    estimate: float
    arm: int | None
    kind: Kind | None
    has_closed_form: bool
    weight_table: Array | None

    @cached_property
    def scheme(self) -> AssignmentScheme:
        """The ways to rearrange the units. With `arm`, 1 stands for it and 0 for the others."""
        treatment = self.counterfactual.treatment
        arms, blocks = treatment.unit_arms, treatment.unit_blocks
        if self.arm is None:
            return AssignmentScheme(arms, blocks)
        return AssignmentScheme(
            (arms == self.arm).astype(int), np.where(self._is_in_other_arm, 0, blocks + 1)
        )

    @property
    def batch_size(self) -> int:
        """How many assignments to hand to `compute_moments` at once."""
        return 1 if self._regression is None else self._regression.batch_size

    def compute_moments(self, assigned: Array) -> Array:
        """Return the two outcomes' estimates, then their variance, covariance and variance.

        There is one column for each row of `assigned`. NaN marks what does not exist.
        """
        if self._regression is None:
            return np.array([self._refit_assignment(row) for row in assigned]).T
        z = assigned if self.arm else self._doses[assigned]
        moments = (
            self._single_regressor_batch.fit_assignments(z)
            if self._single_regressor_batch
            else None
        )
        if moments is None:
            fit = fit_batch(self._regression, z)
            if self.kind is None:
                moments = fit.estimates, np.tile([[1.0, 0], [0, 0]], (len(z), 1, 1))
            else:
                moments = fit.estimates, fit.compute_variance(self.kind)
        estimates, variance = moments
        return np.vstack([estimates.T, variance[:, [0, 0, 1], [0, 1, 1]].T])

    @cached_property
    def _single_regressor_batch(self) -> SingleRegressorBatch | None:
        return (
            SingleRegressorBatch.from_regression(self._regression, self.kind)
            if self._regression
            else None
        )

    @cached_property
    def _is_in_other_arm(self) -> Array:
        arms = self.counterfactual.treatment.unit_arms
        is_in_other_arm: Array = (arms != 0) & (arms != self.arm)
        return is_in_other_arm

    @cached_property
    def _doses(self) -> Array:
        levels = self.counterfactual.treatment.arms.levels.to_numpy(float)
        doses: Array = (levels - levels[0]) / (levels[-1] - levels[0])
        return doses

    def _get_unit_arms(self, assigned: Array) -> Array:
        if self.arm is None:
            return assigned
        observed_arms = self.counterfactual.treatment.unit_arms
        return np.where(self._is_in_other_arm, observed_arms, assigned.astype(int) * self.arm)

    @cached_property
    def _outcomes(self) -> Array:
        design = self.counterfactual.design
        column = design.x.dot(np.eye(1, design.x.width, self.column_index)[0])
        y = design.response
        return np.array([y - self.estimate * column, column])

    @cached_property
    def _regression(self) -> CompressedRegression | None:
        """The regression prepared for batches, unless only refitting will do."""
        counterfactual, problem, kind = self.counterfactual, self.problem, self.kind
        treatment = counterfactual.treatment
        is_clustered = kind is not None and kind.dependence == "cluster"
        clusters = treatment.clusters if kind is None or is_clustered else None
        form = kind.sandwich_form if kind and is_clustered and problem.weighted else None
        keep_weights = form is not None and form.residual_power == BIAS_REDUCTION_POWER
        if not self._can_batch(clusters, keep_weights):
            return None
        unit_count = len(treatment.unit_arms)
        control_columns = counterfactual.build_regressors(
            self._get_unit_arms(np.zeros(unit_count, int))
        ).to_dense()
        last_arms = np.full(unit_count, 1 if self.arm else treatment.arms.count - 1)
        treated_columns = counterfactual.build_regressors(self._get_unit_arms(last_arms)).to_dense()
        is_varying = (treated_columns != control_columns).any(axis=1)
        is_independent = self._find_independent_columns(control_columns, treated_columns)
        varying_indices = [
            *np.setdiff1d(np.flatnonzero(is_varying & is_independent), self.column_index),
            self.column_index,
        ]
        fixed_problem = build_fixed_problem(control_columns[is_independent & ~is_varying], problem)
        columns = (
            control_columns[varying_indices],
            treated_columns[varying_indices] - control_columns[varying_indices],
            self._outcomes,
        )
        return compress_regression(
            fixed_problem,
            *columns,
            clusters=clusters,
            units=treatment.clusters,
            keep_weights=keep_weights,
        )

    def _find_independent_columns(self, control_columns: Array, treated_columns: Array) -> Array:
        """Flag the columns that are not collinear under every assignment."""
        problem, column_count = self.problem, len(control_columns)
        if problem.rounding_error_norms is None or solve_least_squares(problem).rank == len(
            control_columns
        ):
            return np.ones(column_count, bool)
        row_count = 2 * control_columns.shape[1]
        stacked = Problem(
            BlockMatrix.from_columns(np.hstack([control_columns, treated_columns]), row_count),
            np.zeros(row_count),
            problem.sample,
            None if problem.weights is None else np.tile(problem.weights, 2),
            rounding_error_norms=problem.rounding_error_norms,
        )
        return np.isin(np.arange(column_count), solve_least_squares(stacked).kept)

    def _can_batch(self, clusters: Groups | None, keep_weights: bool) -> bool:
        problem = self.problem
        projector = problem.absorbed
        is_nonlinear_dose = self.arm is None and bool(self.counterfactual.derived)
        if (
            is_nonlinear_dose
            or self.counterfactual.depends_on_block_shares
            or self.weight_table is not None
        ):
            return False
        if not self.has_closed_form:
            return False
        width = problem.width
        if projector is not None:
            if not projector.is_expandable(clusters, keep_weights):
                return False
            width += projector.get_basis(clusters, keep_weights).width
        # A batch stores the dense columns under both arms.
        return 2 * width * len(problem.y) <= MAX_ARRAY_CELLS

    def _refit_assignment(self, assigned: Array) -> list[float]:
        counterfactual, arms = self.counterfactual, self._get_unit_arms(assigned)
        projector, weights = self.problem.absorbed, self.problem.weights
        if self.weight_table is not None:
            blocks = counterfactual.treatment.unit_blocks
            weights = counterfactual.expand_to_rows(self.weight_table[blocks, arms])
            projector = projector and type(projector)(projector.factors, weights)
        x = counterfactual.build_regressors(arms)
        outcome, tested_column = self._outcomes
        # The covariance comes from the variance of a sum, whose parts should be of one size.
        column_scale = outcome.std() / tested_column.std() or 1.0
        estimates, variances = [], []
        for y in (outcome, tested_column, outcome + column_scale * tested_column)[
            : 2 if self.kind is None else 3
        ]:
            problem = Problem(x, y, self.problem.sample, weights, False, self.problem.clusters)
            fit = solve_least_squares(
                problem if projector is None else problem.absorb_fixed_effects(projector)
            )
            estimate, variance, _ = estimate_coefficient(fit, self.column_index, self.kind)
            if np.isnan(estimate):
                return [np.nan] * 5
            estimates.append(estimate)
            variances.append(variance)
        if self.kind is None:
            return [*estimates, 1.0, 0.0, 0.0]
        outcome_variance, column_variance, sum_variance = variances
        return [
            *estimates[:2],
            outcome_variance,
            (sum_variance - outcome_variance - column_scale**2 * column_variance)
            / (2 * column_scale),
            column_variance,
        ]
