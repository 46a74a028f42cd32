"""One arm's mean outcome in the target rows, and each row's influence on it.

Every method is the target rows' mean prediction from a regression in the arm, plus the weighted
sum of that regression's residuals. The regression is on a constant, with the weights, for "ipw";
on the covariates, without the weights, for "aipw"; and on the covariates, with the weights, for
"entropy". The weighted residuals sum to zero except under "aipw".
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from causalreg.cov.cluster_adjustment import compute_leave_one_out
from causalreg.engine import Fit, Problem, solve_least_squares
from causalreg.inputs import Array, Groups
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.weighting.weights import WeightingSample, compute_entropy_weights


@dataclass(frozen=True, eq=False)
class ArmMean:
    """An arm's estimated mean outcome in the target rows.

    Attributes
    ----------
    rows : ndarray of int
        The indices of the arm's rows.
    weights : ndarray
        The weight of each of `rows`. They sum to 1, but under "aipw" only approximately.
    outcome_weights : ndarray
        The derivative of `value` with respect to the outcome in each of `rows`.
    regression : Fit
        The outcome's regression in `rows`.
    predictions : ndarray
        Its prediction in every row of the sample.
    gradient : ndarray
        The derivative of `value` with respect to the coefficients of the propensity score.
    """

    value: float
    rows: Array
    weights: Array
    outcome_weights: Array
    regression: Fit
    predictions: Array
    gradient: Array


def estimate_arm_mean(
    sample: WeightingSample, x: Array, y: Array, log_odds: Array, method: str, is_treated: bool
) -> ArmMean:
    """Estimate the mean of one arm. `x` is the (columns, rows) array of covariates."""
    rows = np.flatnonzero(sample.is_treated == is_treated)
    is_target = sample.is_target
    target_count = np.count_nonzero(is_target)
    arm_x, target_means = x.take(rows, axis=1), x @ is_target / target_count
    problem = Problem(BlockMatrix.from_columns(arm_x, len(rows)), y[rows], sample.covariates.sample)
    arm_name = "treated" if is_treated else "control"

    is_unweighted = is_treated and sample.estimand == "ATT"
    slopes = np.zeros(len(rows))  # of the log weights, with respect to the log odds
    if is_unweighted:
        weights = np.ones(len(rows))
    elif method == "entropy":
        entropy_weights = compute_entropy_weights(problem, target_means)
        if entropy_weights is None:
            raise sample.make_overlap_error(
                f"no positive weights give the {arm_name} rows the target's covariate means"
            )
        weights = entropy_weights
    else:
        weights, slopes = _compute_inverse_probabilities(
            log_odds[rows], is_treated, sample.estimand
        )

    is_augmented = method == "aipw" and not is_unweighted
    weights = weights / (target_count if is_augmented else weights.sum())
    column_count = 1 if method == "ipw" or is_unweighted else len(x)
    regressors = BlockMatrix.from_columns(arm_x[:column_count], len(rows))
    fit = solve_least_squares(
        replace(problem, x=regressors, weights=None if is_augmented else weights)
    )
    if fit.df_resid < 1:
        raise sample.make_overlap_error(
            f"the {len(rows)} {arm_name} rows are too few for {column_count} coefficients"
        )
    predictions = fit.coef @ x[:column_count]
    residuals = y[rows] - predictions[rows]
    outcome_weights = weights
    if is_augmented:
        if not fit.estimable(target_means[:, None])[0]:
            raise sample.make_overlap_error(
                f"the covariates are collinear only in the {arm_name} rows"
            )
        imbalance = target_means - arm_x @ weights
        outcome_weights = weights + fit.r_inverse @ (fit.r_inverse.T @ imbalance) @ arm_x
    value = fit.coef @ target_means[:column_count] + weights @ residuals
    gradient = arm_x @ (weights * slopes * residuals)
    return ArmMean(float(value), rows, weights, outcome_weights, fit, predictions, gradient)


def compute_residuals(fit: Fit, clusters: Groups | None, leaves_out: bool) -> Array:
    """Return the residuals of `fit`; if `leaves_out`, from the fit without each row or cluster.

    `clusters` has one code for each row of `fit`. A row that determines its own fitted value keeps
    the residual 0.
    """
    problem = fit.problem
    residuals: Array = problem.y - problem.x.dot(fit.coef)
    if not leaves_out:
        return residuals
    if clusters is None:
        complement = 1 - fit.per_row(lambda block: block.leverage)
        return residuals / np.where(complement < fit.tolerance, np.inf, complement)
    deltas = compute_leave_one_out(fit, clusters)[0] @ fit.r_inverse.T
    changes = np.einsum("kn,nk->n", problem.x.to_dense(), deltas[clusters.codes])
    return np.asarray(np.add(residuals, changes))


def _compute_inverse_probabilities(
    log_odds: Array, is_treated: bool, estimand: str
) -> tuple[Array, Array]:
    """Return an arm's weights, and the derivatives of their logs with respect to `log_odds`."""
    if estimand == "ATT":
        return np.exp(log_odds), np.ones(len(log_odds))
    sign = -1 if is_treated else 1
    return 1 + np.exp(sign * log_odds), sign * special.expit(sign * log_odds)
