"""The variance of a weighting estimate, from the influence of every estimated part."""

import numpy as np

from causalreg.engine import Fit
from causalreg.inputs import Array, Groups
from causalreg.weighting.arms import ArmMean, compute_residuals


def estimate_variance(
    treated: ArmMean,
    control: ArmMean,
    propensity_fit: Fit,
    is_target: Array,
    clusters: Groups | None,
    is_jackknife: bool,
) -> float:
    """Return the sandwich of the stacked estimating equations, or their linearised jackknife.

    The jackknife takes each residual from the regression without its row or cluster.
    """
    effects = treated.predictions - control.predictions
    target_count = int(np.count_nonzero(is_target))
    divisors: Array | int = target_count
    if is_jackknife:
        left_out = is_target if clusters is None else clusters.sum(is_target)[clusters.codes]
        divisors = target_count - left_out
    influence = is_target * (effects - (treated.value - control.value)) / divisors
    for sign, arm in ((1, treated), (-1, control)):
        arm_clusters = None if clusters is None else clusters.take_rows(arm.rows)
        residuals = compute_residuals(arm.regression, arm_clusters, is_jackknife)
        influence[arm.rows] += sign * arm.outcome_weights * residuals

    gradient = treated.gradient - control.gradient
    if gradient.any():
        problem, r_inverse = propensity_fit.problem, propensity_fit.r_inverse
        scores = compute_residuals(propensity_fit, clusters, is_jackknife) * problem.weights
        influence += scores * problem.x.dot(r_inverse @ (r_inverse.T @ gradient))
    if clusters is not None:
        influence = clusters.sum(influence)
    factor = 1 - 1 / len(influence) if is_jackknife else 1
    return float(factor * (influence @ influence))


def compute_effective_df(
    treated: ArmMean, control: ArmMean, row_count: int, clusters: Groups | None
) -> float:
    """Return the effective number of rows or clusters, less 1, if errors have equal variances."""
    shares = np.empty(row_count)
    for arm in (treated, control):
        shares[arm.rows] = arm.outcome_weights**2
    if clusters is not None:
        shares = clusters.sum(shares)
    return max(float(shares.sum() ** 2 / (shares @ shares)) - 1, 1.0)
