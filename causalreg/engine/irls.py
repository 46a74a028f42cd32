"""Maximum likelihood by iteratively reweighted least squares (IRLS), which is Newton's method.

Convergence is measured by the largest change in any row's linear predictor η, never by the
deviance. Under separation the deviance converges while η diverges in the separated rows, and
Newton's step converges to the separating direction. A small step proves that the maximum exists.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from causalreg._utils.limits import MAX_CACHED_CELLS
from causalreg.engine.fit import Fit
from causalreg.engine.fixed_effects.crosstab import sum_level_weights
from causalreg.engine.likelihood import Likelihood
from causalreg.inputs import Array
from causalreg.inputs.slopes import has_slope
from causalreg.kernels import map_in_threads, split_range
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.linalg.tiled_products import multiply_columns

__all__ = ["MAX_ITERATIONS", "Divergence", "Likelihood", "LikelihoodFit", "maximize_likelihood"]

MAX_ITERATIONS = 100
_LARGE_ROW_COUNT = 200_000
_SUBSAMPLE_ROW_COUNT = 40_000
# The last step bounds the relative error of the weights, and its square that of the coefficients.
_STEP_TOLERANCE = 1e-8
_LARGE_STEP_TOLERANCE = 1e-6
_SUBSAMPLE_STEP_TOLERANCE = 0.02
_STAGNATION_TOLERANCE = 1e-5  # a step below this that stops shrinking is rounding error
_MIN_UNSAFE_STEP = 0.01  # a shorter one neither overshoots nor diverges
_MAX_HALVINGS = 60
# A separating step moves no row against its outcome by more than this share of its largest move.
_MAX_VIOLATION = 1e-6
_MIN_SEPARATING_STEPS = 3
_MIN_DIVERGING_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class LikelihoodFit:
    """A maximum of the likelihood.

    Attributes
    ----------
    fit : Fit
        The working regression at the maximum, weighted by the expected information.
    eta : ndarray
        Each row's linear predictor, with the offset and the absorbed effects.
    """

    fit: Fit
    eta: Array
    iteration_count: int


@dataclass(frozen=True, eq=False)
class Divergence:
    """The rows and regressors that Newton's method still moved when it stopped.

    Attributes
    ----------
    is_separation : bool
        Whether the likelihood rises without limit along the step, so that it has no maximum.
    row_mask : ndarray of bool
    column_indices : ndarray of int
        Empty if only absorbed effects moved.
    coef : ndarray
        The last coefficients. Under separation they fit the other rows.
    """

    is_separation: bool
    row_mask: Array
    column_indices: Array
    coef: Array


def maximize_likelihood(
    likelihood: Likelihood, tolerance: float | None = None
) -> LikelihoodFit | Divergence:
    """Run Newton's method with step halving, for at most `MAX_ITERATIONS` iterations."""
    family = likelihood.family
    is_large = len(likelihood.problem.y) >= _LARGE_ROW_COUNT
    if tolerance is None:
        tolerance = _LARGE_STEP_TOLERANCE if is_large else _STEP_TOLERANCE
    start = _estimate_start(likelihood) if is_large else None
    if start is None:
        start = family.compute_start(likelihood.problem.y, likelihood.offset)
    fit = likelihood.solve_working_regression(start, None)
    eta, coef, rank = likelihood.compute_linear_predictor(fit), fit.coef, fit.rank
    step, coef_step = np.subtract(eta, start, out=start), coef
    step_sizes, violations = [np.inf], [np.inf]
    for count in range(2, MAX_ITERATIONS + 1):
        fit = likelihood.solve_working_regression(eta, fit)
        if fit.rank < rank:  # the rows that identify a coefficient have lost their weight
            break
        target = likelihood.compute_linear_predictor(fit)
        step, coef_step = target - eta, fit.coef - coef
        step_sizes.append(_measure_step(eta, step))
        if step_sizes[-1] < tolerance or (
            step_sizes[-2] / 2 < step_sizes[-1] < _STAGNATION_TOLERANCE
        ):
            if not family.is_canonical:
                fit = likelihood.solve_working_regression(target, fit, True)
            return LikelihoodFit(fit, target, count)
        if step_sizes[-1] < _MIN_UNSAFE_STEP / (1 + max(eta.max(), -eta.min())):
            eta, coef, violations = target, fit.coef, [np.inf]
            continue
        violations.append(_compute_violation(likelihood, step))
        if _has_separating_steps(violations):
            break
        length = _find_step_length(likelihood, eta, step)
        eta, coef = eta + length * step, coef + length * coef_step
    threshold = _MIN_DIVERGING_SHARE * np.abs(step).max()
    column_steps = _compute_column_magnitudes(likelihood.problem.x) * np.abs(coef_step)
    return Divergence(
        is_separation=violations[-1] < _MAX_VIOLATION,
        row_mask=np.abs(step) > threshold,
        column_indices=np.flatnonzero(column_steps > threshold),
        coef=coef,
    )


def _estimate_start(likelihood: Likelihood) -> Array | None:
    """Return η from a fit to a subsample, which saves half the iterations; None if that fails."""
    problem, factors = likelihood.problem, likelihood.factors
    rows = _select_subsample(likelihood)
    if any(map(has_slope, factors)) or len(rows) * problem.width > MAX_CACHED_CELLS:
        return None
    if len(rows) < 100 * problem.width + 100 or not np.ptp(problem.y[rows]):
        return None
    result = maximize_likelihood(likelihood.take_rows(rows), _SUBSAMPLE_STEP_TOLERANCE)
    if isinstance(result, Divergence):
        return None
    eta = multiply_columns(problem.x, result.fit.coef)
    if likelihood.offset is not None:
        eta += likelihood.offset
    if factors:
        eta = _fit_log_linear_effects(likelihood, eta)
    # The subsample may lack the rows that determine a coefficient, or have extreme regressors.
    return np.clip(eta, result.eta.min() - 1, result.eta.max() + 1, out=eta)


def _select_subsample(likelihood: Likelihood) -> Array:
    """Return the indices of whole levels of a factor with small levels, or of every kth row."""
    y = likelihood.problem.y
    stride = len(y) // _SUBSAMPLE_ROW_COUNT | 1
    largest = max(likelihood.factors, key=lambda factor: factor.count, default=None)
    if largest is None or 1000 * largest.count < len(y):
        rows = np.arange(0, len(y), stride)
    else:
        rows = np.flatnonzero((np.arange(largest.count) % stride == 0)[largest.codes])
    for factor in likelihood.factors:  # a level of zeros has no finite effect
        codes = factor.codes[rows]
        rows = rows[(np.bincount(codes, y[rows]) > 0)[codes]]
    return rows


def _fit_log_linear_effects(likelihood: Likelihood, eta: Array) -> Array:
    """Add approximate absorbed effects to `eta`, by iterative proportional fitting (log link)."""
    y, weights = likelihood.problem.y, likelihood.problem.weights
    mean = likelihood.family.compute_variance(eta - eta.mean())
    if weights is not None:
        y, mean = y * weights, mean * weights
    factors = sorted(likelihood.factors, key=lambda factor: factor.count)
    totals = map_in_threads(partial(sum_level_weights, weights=y), factors)
    chunks = split_range(len(y))

    def scale_rows(codes: Array, ratios: Array, rows: slice) -> None:
        mean[rows] *= ratios.take(codes[rows])

    def apply_link(rows: slice) -> None:
        values = mean[rows] if weights is None else mean[rows] / weights[rows]
        np.log(np.maximum(values, 1e-300), out=mean[rows])

    for _ in range(1 if len(factors) == 1 else 2):
        for factor, total in zip(factors, totals):
            ratios = total / np.maximum(sum_level_weights(factor, mean), 1e-300)
            map_in_threads(partial(scale_rows, factor.codes, ratios), chunks)
    map_in_threads(apply_link, chunks)
    return mean


def _measure_step(eta: Array, step: Array) -> float:
    """Return the largest change in η, relative to 1 + |η|."""

    def measure_rows(rows: slice) -> float:
        return float(np.max(np.abs(step[rows]) / (1 + np.abs(eta[rows]))))

    return max(map_in_threads(measure_rows, split_range(len(eta))))


def _find_step_length(likelihood: Likelihood, eta: Array, step: Array) -> float:
    """Halve `step` until it raises the likelihood, or is too short for Newton's method to fail."""
    length, largest = 1.0, float(np.abs(step).max())
    if largest > 0.5:
        current = likelihood.compute_log_kernel(eta)
        minimum = current - 1e-12 * abs(current)
        for _ in range(_MAX_HALVINGS):
            if (
                length * largest < 0.5
                or likelihood.compute_log_kernel(eta + length * step) > minimum
            ):
                break
            length /= 2
    return length


def _compute_violation(likelihood: Likelihood, step: Array) -> float:
    """Return the largest move against a row's outcome, relative to the largest move."""
    y = likelihood.problem.y
    max_increase = np.max(step * (y < likelihood.family.max_outcome))
    max_decrease = -np.min(step * (y > 0))
    return float(max(max_increase, max_decrease) / np.abs(step).max())


def _has_separating_steps(violations: list[float]) -> bool:
    """Return whether the last violations are negligible and converge to zero.

    One extreme regressor value also gives negligible violations, but these grow at each step.
    """
    recent = violations[-_MIN_SEPARATING_STEPS - 1 :]
    return len(recent) > _MIN_SEPARATING_STEPS and all(
        current < 1e-13 or current < min(_MAX_VIOLATION, 0.7 * previous)
        for previous, current in pairwise(recent)
    )


def _compute_column_magnitudes(x: BlockMatrix) -> Array:
    return np.max([np.abs(x.to_dense(rows)).max(axis=1) for rows in x.split_rows()], axis=0)
