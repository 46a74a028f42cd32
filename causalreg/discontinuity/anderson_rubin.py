"""Anderson–Rubin tests for a fuzzy design whose first stage is weak.

At the true effect β, outcome − β × treatment has no jump. The t test of that jump is valid however
little the treatment jumps, and its confidence set solves a quadratic inequality.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from causalreg.inputs import Array
from causalreg.models.weak_instruments.selection import MIN_EFFECTIVE_F, MIN_RATIO
from causalreg.results import Estimates
from causalreg.results.confidence_sets import ConfidenceSet
from causalreg.results.estimates import compute_critical_value

ANDERSON_RUBIN_NOTE = (
    "The first stage is not strong, so the p-values and intervals come from the Anderson–Rubin "
    "test, which allows for that."
)


@dataclass(frozen=True, eq=False)
class RatioTest:
    """The `InvertedTest` of a ratio of two jumps.

    Attributes
    ----------
    jumps : ndarray
        The jumps in outcome − estimate × treatment, and in the treatment.
    vcov : ndarray
        Their 2 × 2 covariance.
    """

    jumps: Array
    vcov: Array
    df: float

    def compute_pvalue(self, displacement: float) -> float:
        """Return the p-value of the estimate plus `displacement`."""
        weights = np.array([1, -displacement])
        variance = weights @ self.vcov @ weights
        if not variance > 0:
            return np.nan
        return float(2 * special.stdtr(self.df, -abs(weights @ self.jumps) / np.sqrt(variance)))

    def compute_confidence_set(self, alpha: float) -> ConfidenceSet:
        """Return the displacements δ with a δ² − 2 b δ + c < 0."""
        form = (
            np.outer(self.jumps, self.jumps)
            - compute_critical_value(self.df, alpha) ** 2 * self.vcov
        )
        (c, b), (_, a) = form.tolist()
        discriminant = b**2 - a * c
        if discriminant <= 0:
            return [(-np.inf, np.inf)]
        if not a:
            return [(c / (2 * b), np.inf)] if b > 0 else [(-np.inf, c / (2 * b))]
        numerator = b + float(np.copysign(np.sqrt(discriminant), b))  # avoids cancellation
        low, high = sorted((numerator / a, c / numerator))
        return [(low, high)] if a > 0 else [(-np.inf, low), (high, np.inf)]


def build_ratio_tests(
    effect: Estimates,
    stage: Estimates,
    column_jumps: Array,
    outcome_weights: Array,
    compute_vcov: Callable[[Array], Array],
) -> dict[int, RatioTest]:
    """Return a test for each row of `effect`, or none if the first `stage` is strong.

    `outcome_weights` holds the outcome's and the treatment's weights on the columns, and
    `compute_vcov` maps such weights to the covariance of the rows' jumps. The thresholds are those
    of `iv` with one instrument, and apply to the bias-corrected first stage.
    """
    effect_variances, stage_variances = effect.vcov.diagonal(), stage.vcov.diagonal()
    if not (effect_variances > 0).all() or not (stage_variances > 0).all():
        return {}
    first_stage_f = stage.values[-1] ** 2 / stage_variances[-1]
    if first_stage_f >= MIN_RATIO:
        return {}
    # The covariance of the two jumps comes from the variance of their sum, on a common scale.
    ratio, stage_jump = effect.values[0], stage.values[0]
    residual_variances = stage_jump**2 * effect_variances
    scale = np.sqrt(residual_variances[0] / stage_variances[0])
    total = compute_vcov(np.array([1, scale - ratio]) @ outcome_weights).diagonal()
    covariances = (total - residual_variances - scale**2 * stage_variances) / (2 * scale)
    endogeneity = covariances[-1] ** 2 / (residual_variances[-1] * stage_variances[-1])
    if first_stage_f >= max(MIN_EFFECTIVE_F, MIN_RATIO * endogeneity):
        return {}
    jumps, tests = column_jumps @ outcome_weights.T, {}
    for row, (estimate, covariance) in enumerate(zip(effect.values, covariances)):
        vcov = np.array([[residual_variances[row], covariance], [covariance, stage_variances[row]]])
        shift = np.array([[1, ratio - estimate], [0, 1]])
        centred = jumps[row] - [estimate * jumps[row, 1], 0]
        tests[row] = RatioTest(centred, shift @ vcov @ shift.T, float(effect.df[row]))
    return tests
