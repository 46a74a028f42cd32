"""The Anderson–Rubin statistic, minimized over the coefficients that a hypothesis leaves free."""

import numpy as np

from causalreg.inputs import Array
from causalreg.models.weak_instruments.moments import combine_blocks, invert_covariances

_MAX_ITERATIONS = 60
_TOLERANCE = 1e-11


def minimize_wald_statistic(coordinates: Array, blocks: Array, basis: Array) -> Array:
    """Return, for each hypothesis, the smallest Wald statistic over the span of `basis`.

    Parameters
    ----------
    coordinates : ndarray of shape (hypotheses, moments, columns)
    blocks : ndarray of shape (columns, columns, moments, moments)
    basis : ndarray of shape (hypotheses, columns, dimension)
        The weight vectors that satisfy each hypothesis.
    """
    dimension = basis.shape[2]
    if dimension == 1:
        return _evaluate_statistic(coordinates, blocks, basis[:, :, 0])[0]

    # Under homoskedasticity the minimum is the first generalized eigenvector, as in LIML. The
    # objective is not convex otherwise, so the search also starts between the eigenvectors.
    projected = coordinates @ basis
    explained = projected.mT @ projected
    traces = np.einsum("jlii->jl", blocks) / blocks.shape[2]
    values, vectors = np.linalg.eigh(traces)
    traces = (vectors * np.maximum(np.abs(values), 1e-9)) @ vectors.T
    whitening = np.linalg.inv(np.linalg.cholesky(explained + basis.mT @ traces @ basis)).mT
    basis = basis @ whitening @ np.linalg.eigh(whitening.mT @ explained @ whitening)[1]
    axes = np.eye(dimension)
    starts = np.vstack([axes, (axes[0] + axes[1:]) / 2**0.5, (axes[0] - axes[1:]) / 2**0.5])
    minima = _run_newton(
        np.repeat(coordinates, len(starts), axis=0),
        blocks,
        np.repeat(basis, len(starts), axis=0),
        np.tile(starts, (len(basis), 1)),
    )
    return minima.reshape(-1, len(starts)).min(axis=1)


def _evaluate_statistic(coordinates: Array, blocks: Array, weights: Array) -> tuple[Array, Array]:
    """Return the Wald statistics and the inverse covariances of the moments."""
    moments = np.matvec(coordinates, weights)
    precision, is_definite = invert_covariances(combine_blocks(blocks, weights, weights))
    statistics = np.vecdot(moments, np.matvec(precision, moments))
    return np.where(is_definite, statistics, np.inf), precision


def _run_newton(coordinates: Array, blocks: Array, basis: Array, points: Array) -> Array:
    """Minimize on the unit sphere from each row of `points`, within a trust region."""
    statistics, precision = _evaluate_statistic(coordinates, blocks, np.matvec(basis, points))
    radii, active = np.full(len(points), 0.4), np.flatnonzero(np.isfinite(statistics))
    for _ in range(_MAX_ITERATIONS):
        if not len(active):
            break
        steps, decrease = _compute_newton_steps(
            coordinates[active], blocks, basis[active], points[active], precision[active]
        )
        lengths = np.maximum(np.linalg.norm(steps, axis=1), 1e-300)
        trials = points[active] + steps * np.minimum(radii[active] / lengths, 1)[:, None]
        trials /= np.linalg.norm(trials, axis=1, keepdims=True)
        trial_statistics, trial_precision = _evaluate_statistic(
            coordinates[active], blocks, np.matvec(basis[active], trials)
        )
        is_better = trial_statistics < statistics[active]
        improved = active[is_better]
        points[improved] = trials[is_better]
        statistics[improved] = trial_statistics[is_better]
        precision[improved] = trial_precision[is_better]
        radii[active] = np.where(is_better, radii[active], np.minimum(radii[active], lengths) / 4)
        radii[improved] = np.minimum(2 * radii[improved], 0.4)
        active = active[(decrease > _TOLERANCE * (1 + statistics[active])) & (radii[active] > 1e-9)]
    return statistics


def _compute_newton_steps(
    coordinates: Array, blocks: Array, basis: Array, points: Array, precision: Array
) -> tuple[Array, Array]:
    """Return the steps, tangent to the sphere, and the decrease that each predicts."""
    weights = np.matvec(basis, points)
    multipliers = np.matvec(precision, np.matvec(coordinates, weights))
    products = np.tensordot(multipliers, blocks, (1, 3))  # hypothesis, column, column, moment
    derivatives = coordinates - 2 * np.einsum("hjli,hl->hij", products, weights)
    gradient = np.vecmat(multipliers, coordinates + derivatives)
    hessian = 2 * derivatives.mT @ precision @ derivatives
    hessian -= 2 * np.einsum("hjli,hi->hjl", products, multipliers)

    radial = points[:, :, None] * points[:, None, :]
    tangent = basis - basis @ radial
    gradient = np.vecmat(gradient, tangent)
    values, vectors = np.linalg.eigh(tangent.mT @ hessian @ tangent + radial)
    # Absolute eigenvalues make the step a descent direction where the objective is concave.
    steps = -np.matvec(vectors, np.vecmat(gradient, vectors) / np.maximum(np.abs(values), 1e-12))
    return steps, -np.vecdot(gradient, steps)
