"""The jump at a cutoff, with Calonico, Cattaneo and Titiunik's bias correction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalreg.discontinuity.jackknife import ClusterLeverage, decompose_by_cluster
from causalreg.discontinuity.local_polynomial import (
    Kernel,
    LocalFit,
    Points,
    compute_square_r_factor,
)
from causalreg.discontinuity.variance import JACKKNIFE, LocalVariance, is_perfect_fit
from causalreg.inputs import Array
from causalreg.linalg.qr import ROUNDING_TOLERANCE, merge_r_factors, reveal_rank


@dataclass(frozen=True)
class LocalMethod:
    """The kernel, polynomial degree and variance estimator of both sides."""

    kernel: Kernel
    degree: int
    variance: LocalVariance


@dataclass(frozen=True, eq=False)
class BoundaryEstimate:
    """One side's value at the cutoff.

    Attributes
    ----------
    main, bias_fit : LocalFit
        The polynomial, and the one of a degree higher that estimates its bias. Both hold the
        rows within the wider of their bandwidths.
    """

    main: LocalFit
    bias_fit: LocalFit

    @classmethod
    def from_points(
        cls, side: Points, bandwidth: float, bias_bandwidth: float, method: LocalMethod
    ) -> BoundaryEstimate:
        """Fit one side."""
        points = side.select_window(max(bandwidth, bias_bandwidth), method.kernel)
        return cls(
            LocalFit.from_points(points, bandwidth, method.kernel, method.degree),
            LocalFit.from_points(points, bias_bandwidth, method.kernel, method.degree + 1),
        )

    def compute_values(self) -> Array:
        """Return each column's limit: a conventional row, and a row with the bias taken out."""
        columns = self.main.points.columns
        conventional = self.main.compute_coefficients(columns)[:, 0]
        return np.array(
            [
                conventional,
                conventional
                - self._bias_constant * self.bias_fit.compute_coefficients(columns)[:, -1],
            ]
        )

    def compute_smoothers(self) -> tuple[Array, Array]:
        """Return each row's weight in the conventional and in the bias-corrected limit."""
        conventional = self.main.compute_row_weights(0)
        return conventional, conventional - self._bias_constant * self.bias_fit.compute_row_weights(
            -1
        )

    def compute_covariance(self, column_weights: Array, variance: LocalVariance) -> Array:
        """Return the covariance of the conventional and bias-corrected limits of a combination."""
        conventional, corrected = self.compute_smoothers()
        errors = variance.estimate_errors(self.main, column_weights)
        bias_fit_errors = (
            errors
            if variance.name == "NN"
            else variance.estimate_errors(self.bias_fit, column_weights)
        )
        terms = (conventional * errors, corrected * bias_fit_errors)
        scores = np.array([variance.compute_scores(self.main.points, row) for row in terms])
        covariance: Array = scores @ scores.T
        return covariance

    def compute_deletion_shifts(
        self, column_weights: Array, main_leverage: ClusterLeverage, bias_leverage: ClusterLeverage
    ) -> Array:
        """Return the decrease in both limits when each cluster is left out, at fixed bandwidths.

        The leverages are those of `main` and `bias_fit`. The result is (2, clusters).
        """
        values = self.main.points.combine_columns(column_weights)
        if is_perfect_fit(self.main, column_weights):
            return np.zeros((2, len(main_leverage.leverages)))
        intercept_shifts = main_leverage.compute_deletion_shifts(values)[:, 0]
        # The bias is the product of two estimates, and each changes without the cluster.
        bias_shifts = main_leverage.compute_deletion_shifts(self.bias_fit.powers[-1])[:, 0]
        curvature = self.bias_fit.compute_coefficients(values)[-1]
        curvature_shifts = bias_leverage.compute_deletion_shifts(values)[:, -1]
        product_shifts = self._bias_constant * curvature_shifts + bias_shifts * (
            curvature - curvature_shifts
        )
        return np.array([intercept_shifts, intercept_shifts - product_shifts])

    @property
    def _bias_constant(self) -> float:
        """The bias of the main intercept for each unit of the other fit's last coefficient."""
        ratio = self.main.bandwidth / self.bias_fit.bandwidth
        return float(self.main.bias_constants[0] * ratio ** len(self.main.powers))


def compute_jump_vcov(
    limits: Sequence[BoundaryEstimate], column_weights: Array, variance: LocalVariance
) -> Array:
    """Return the covariance of the conventional and bias-corrected jumps of a combination."""
    left, right = limits
    if variance.name != JACKKNIFE:
        return left.compute_covariance(column_weights, variance) + right.compute_covariance(
            column_weights, variance
        )
    parts = decompose_by_cluster([left.main, left.bias_fit, right.main, right.bias_fit])
    shifts = right.compute_deletion_shifts(column_weights, *parts[2:])
    shifts -= left.compute_deletion_shifts(column_weights, *parts[:2])
    return shifts @ shifts.T


def compute_jump_df(limits: Sequence[BoundaryEstimate], variance: LocalVariance) -> Array:
    """Return the degrees of freedom of the conventional and of the bias-corrected jump."""
    parts = [limit.main.points for limit in limits]
    by_estimate = zip(*(limit.compute_smoothers() for limit in limits))
    return np.array([variance.compute_df(parts, smoothers) for smoothers in by_estimate])


def compute_covariate_adjustment(
    fits: Sequence[LocalFit], outcome_count: int
) -> tuple[Array, Array]:
    """Return the column weights that partial the covariates out of each outcome.

    The fits share the covariates' slopes, and each has its own polynomial. Also returns the
    indices of the covariates that are not collinear.
    """
    column_count = len(fits[0].points.columns)
    outcome_weights = np.eye(outcome_count, column_count)
    kept = np.arange(0)
    if column_count == outcome_count:
        return outcome_weights, kept
    r_factors = []
    sums_of_squares = np.zeros(column_count)
    for fit in fits:
        columns, weights = fit.points.columns, fit.weights / fit.bandwidth
        r_factors.append(compute_square_r_factor(fit.compute_residuals(columns), weights))
        sums_of_squares += columns**2 @ weights
    stacked = np.vstack(r_factors)
    for outcome, column_weights in enumerate(outcome_weights):
        order = [*range(outcome_count, column_count), outcome]
        factorization = reveal_rank(
            merge_r_factors(stacked[:, order]), ROUNDING_TOLERANCE * np.sqrt(sums_of_squares[order])
        )
        kept = factorization.kept
        column_weights[outcome_count + kept] = (
            -factorization.inverse @ factorization.rotated[: len(kept), -1]
        )
    return outcome_weights, kept


def compute_ratio_gradient(outcome_weights: Array, values: Array) -> Array:
    """Return the column weights of the delta method: the gradient of outcome / treatment."""
    gradient: Array = outcome_weights[0]
    if len(outcome_weights) == 2:
        outcome, treatment = outcome_weights @ values
        gradient = (gradient - outcome / treatment * outcome_weights[1]) / treatment
    return gradient
