"""Sant'Anna and Zhao's doubly robust effect on the treated, for one cohort-period cell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from causalreg.engine.fixed_effects.schur import compute_pseudoinverse_root
from causalreg.inputs import Array

_MAX_ITERATIONS = 100
_DECREMENT_TOLERANCE = 1e-16
_MIN_CONTROL_PROBABILITY = 1e-7
# Up to this size, covariates often separate a cohort from the controls by chance.
_MAX_SMALL_COHORT_SIZE = 10


class OverlapError(ArithmeticError):
    """The covariates separate some treated units from every control."""


class GroupInfluence(NamedTuple):
    """The part that the treated units, or the controls, have in the estimate.

    Attributes
    ----------
    row_weights : ndarray
        The estimate is the sum of these times the outcomes.
    mean_weights : ndarray
        The weights of the group's mean residual.
    scores, propensity_scores : ndarray
        The influence function's terms from the outcomes, and from estimating the propensity.
    slope_leverages : ndarray, optional
        The leverage in the outcome regression beyond that of its intercept.
    """

    row_weights: Array
    mean_weights: Array
    scores: Array
    propensity_scores: Array
    slope_leverages: Array | None


class DoublyRobustAdjustment:
    """Estimates cells one after another. Each logit starts from the last one with its key."""

    def __init__(self) -> None:
        self._initial_coefficients: dict[int, Array] = {}

    def estimate_effect(
        self,
        covariates: Sequence[Array],
        outcomes: Sequence[Array],
        weights: Sequence[Array],
        key: int,
    ) -> tuple[float, list[GroupInfluence], bool]:
        """Return the effect, each group's influence, and whether the propensity score exists.

        Arguments hold the treated, then the controls. Each of `covariates` is a (columns, units)
        array of standardized values. A small cohort without a propensity score is adjusted by the
        outcome regression alone, if the controls identify its prediction.
        """
        x1, x0 = (np.vstack([np.ones(x.shape[1]), x]) for x in covariates)
        y1, y0 = outcomes
        w1, w0 = weights
        root = _compute_inverse_root(x0, w0)
        basis = root.T @ x0
        coefficients = root @ (basis @ (w0 * y0))
        residuals1, residuals0 = y1 - coefficients @ x1, y0 - coefficients @ x0
        has_propensity = True
        try:
            probabilities1, probabilities0, information_root = self._fit_logit(x1, x0, w1, w0, key)
        except OverlapError:
            joint_rank = _compute_inverse_root(np.hstack([x1, x0]), np.concatenate(weights)).shape[
                1
            ]
            if np.count_nonzero(w1) > _MAX_SMALL_COHORT_SIZE or joint_rank > root.shape[1]:
                raise
            # A constant propensity that is not estimated reduces the estimate to the regression's.
            probabilities1, probabilities0 = np.full(len(w1), 0.5), np.full(len(w0), 0.5)
            information_root, has_propensity = np.zeros((len(x0), 0)), False
        shares1 = w1 / w1.sum()
        shares0 = w0 * probabilities0 / (1 - probabilities0)
        shares0 /= shares0.sum()
        mean1, mean0 = shares1 @ residuals1, shares0 @ residuals0

        imbalance = x1 @ shares1 - x0 @ shares0
        regression_weights = w0 * ((root.T @ imbalance) @ basis)
        weighted_residuals0 = shares0 * (residuals0 - mean0)
        logit_direction = information_root @ (information_root.T @ (x0 @ weighted_residuals0))
        mean_leverages = w0 / w0.sum()
        leverages = w0 * np.einsum("kn,kn->n", basis, basis)
        treated = GroupInfluence(
            row_weights=shares1,
            mean_weights=shares1,
            scores=shares1 * (residuals1 - mean1),
            propensity_scores=-(logit_direction @ x1) * w1 * (1 - probabilities1),
            slope_leverages=None,
        )
        controls = GroupInfluence(
            row_weights=-shares0 - regression_weights,
            mean_weights=shares0,
            scores=-weighted_residuals0 - regression_weights * residuals0,
            propensity_scores=(logit_direction @ x0) * w0 * probabilities0,
            slope_leverages=leverages - mean_leverages,
        )
        return float(mean1 - mean0), [treated, controls], has_propensity

    def _fit_logit(
        self, x1: Array, x0: Array, w1: Array, w0: Array, key: int
    ) -> tuple[Array, Array, Array]:
        """Return both groups' propensities and a root of the inverse information matrix.

        A panel needs one logit per cell, so this is Newton's method on the bare arrays. Controls
        that no treated unit resembles converge to a propensity of 0, which is no error.
        """
        x, weights = np.hstack([x1, x0]), np.concatenate([w1, w0])
        treated_count, treated_sums = len(w1), x1 @ w1
        coefficients = self._initial_coefficients.get(key)
        if coefficients is None:
            coefficients = np.zeros(len(x))
            coefficients[0] = np.log(w1.sum() / w0.sum())
        step, previous_norm = np.zeros(len(x)), np.inf
        for _ in range(_MAX_ITERATIONS):
            with np.errstate(over="ignore"):  # NumPy's exp is several times as fast as expit
                probabilities = 1 / (1 + np.exp(-coefficients @ x))
            weighted = weights * probabilities
            gradient = treated_sums - x @ weighted
            norm = gradient @ gradient
            if norm > previous_norm:  # a short enough Newton step reduces the gradient's norm
                step /= 2
                coefficients = coefficients - step
                continue
            variances = weighted * (1 - probabilities)
            if variances.sum() < _MIN_CONTROL_PROBABILITY**2 * w1.sum():  # all are 0 or 1
                raise OverlapError
            root = _compute_inverse_root(x, variances)
            step, previous_norm = root @ (root.T @ gradient), norm
            if gradient @ step < _DECREMENT_TOLERANCE * w1.sum():
                break
            coefficients = coefficients + step
        else:
            raise OverlapError
        if probabilities[weights > 0].max() > 1 - _MIN_CONTROL_PROBABILITY:
            raise OverlapError
        if np.abs(coefficients).max() < 10:  # a diverging fit would be a poor start
            self._initial_coefficients[key] = coefficients
        probabilities[weights == 0] = 0
        return probabilities[:treated_count], probabilities[treated_count:], root


def _compute_inverse_root(x: Array, weights: Array) -> Array:
    gram = (x * weights) @ x.T
    return compute_pseudoinverse_root(gram, np.full(len(x), gram[0, 0]))
