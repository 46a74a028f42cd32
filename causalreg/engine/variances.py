"""Estimates of Ω's parameters from fixed residuals, and their derivatives in the residuals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalreg.engine.fit import Fit
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, Groups
from causalreg.linalg.block_matrix import BlockMatrix


def fit_log_linear_variances(auxiliary: Fit, squares: Array, start: Array) -> Array:
    """Maximise the likelihood of variances exp(z'γ) by Harvey's method of scoring.

    `auxiliary` is any unweighted fit on z, whose first column is the constant. Each step
    regresses e² / variance − 1 on z, and is shortened or lengthened by the curvature along it.
    """
    z = auxiliary.problem.x
    r_inverse = auxiliary.r_inverse
    gamma = start.copy()
    ratios = squares * np.exp(-z.dot(gamma))
    gamma[0] += np.log(ratios.mean())
    ratios /= ratios.mean()
    for _ in range(1000):
        score = _multiply_transposed(z, ratios - 1)
        direction = r_inverse @ (r_inverse.T @ score)
        change = z.dot(direction)
        max_change = max(change.max(), -change.min())
        if max_change < max(1e-11, 1e-14 * auxiliary.condition):
            return gamma
        # No variance moves by more than a factor of e, so the quadratic model stays good.
        step_length = min(
            (change @ change) / max((change * ratios) @ change, 1e-300), 1 / max_change
        )
        gamma += step_length * direction
        change *= -step_length
        ratios *= np.exp(change, out=change)
    raise CausalregError(
        "The variance function did not converge: the likelihood may have no maximum, as when a "
        "few rows can be fitted exactly. Use fewer variance terms, or iterate=False."
    )


@dataclass(frozen=True, eq=False)
class LogLinearDerivative:
    """Maps a change in `resid` to the change in the log of the `variances` exp(z'γ).

    γ maximises the likelihood if `is_likelihood`, and otherwise regresses log e² on z. `auxiliary`
    is any unweighted fit on z, and `parameter_count` is that of the main regression.
    """

    auxiliary: Fit
    resid: Array
    variances: Array
    parameter_count: int
    is_likelihood: bool

    def __call__(self, change: Array) -> Array:
        """Differentiate the normal equations of γ."""
        z = self.auxiliary.problem.x
        return z.dot(self._inverse_hessian @ _multiply_transposed(z, self._slopes * change))

    @cached_property
    def _slopes(self) -> Array:
        if self.is_likelihood:
            return np.asarray(2 * self.resid / self.variances)
        return np.asarray(
            2 * compute_damping(self.resid, self.variances, self.parameter_count) / self.resid
        )

    @cached_property
    def _inverse_hessian(self) -> Array:
        r_inverse = self.auxiliary.r_inverse
        if not self.is_likelihood:
            return r_inverse @ r_inverse.T
        ratios = self.resid**2 / self.variances
        hessian = self.auxiliary.sum(lambda block: block.gram(ratios[block.rows]))
        return r_inverse @ np.linalg.solve(hessian, r_inverse.T)


def differentiate_group_variances(
    groups: Groups, resid: Array, variances: Array, change: Array
) -> Array:
    """Return each row's change in the log of its group's variance, for a `change` in `resid`."""
    return np.asarray((2 * groups.sum(resid * change) / (groups.sizes * variances))[groups.codes])


def differentiate_numerically(
    estimate_variances: Callable[[Array], Array], resid: Array, damping: Array, change: Array
) -> Array:
    """Return the change in the log variances for a `change` in `resid`, by central differences."""
    change = damping * change
    largest_ratio = np.max(np.abs(change) / np.where(resid == 0, np.inf, np.abs(resid)))
    step = 1e-4 / largest_ratio if largest_ratio else 1.0
    upper, lower = (estimate_variances(resid + sign * step * change) for sign in (1, -1))
    return np.log(upper / lower) / (2 * step)


def compute_damping(resid: Array, variances: Array, parameter_count: int) -> Array:
    """Return e² / (e² + τ²), where τ² is the sampling variance of a typical fitted value.

    The derivative of log e² is unbounded near e = 0, but only over a range far narrower than the
    residual's own sampling error. This factor smooths it over that error.
    """
    squares = resid**2
    fitted_variances = variances * np.mean(squares / variances) * parameter_count / len(resid)
    return np.asarray(squares / (squares + fitted_variances))


def _multiply_transposed(matrix: BlockMatrix, vector: Array) -> Array:
    product = np.zeros(matrix.width)
    for rows in matrix.split_rows():
        column_indices, values = matrix.build_block(rows)
        product[slice(None) if column_indices is None else column_indices] += values @ vector[rows]
    return product


def fit_variance_ratio(groups: Groups, resid: Array, negative: bool) -> float:
    """Maximise the likelihood of Ω = I + ratio · 11' within groups, over ratio and scale."""
    from scipy.optimize import brentq

    means = groups.sum(resid) / groups.sizes
    deviations = resid - means[groups.codes]
    within = deviations @ deviations
    counts = np.bincount(groups.sizes)
    sizes = np.flatnonzero(counts)
    between = np.bincount(groups.sizes, means**2)[sizes] * sizes
    counts = counts[sizes]

    # The search is over the log of the largest group's largest eigenvalue, which has no bounds.
    def compute_eigenvalues(log_eigenvalue: Array | float) -> Array:
        return np.asarray(1 + np.multiply.outer(np.expm1(log_eigenvalue), sizes / sizes[-1]))

    def compute_slope(log_eigenvalue: float) -> float:
        values = compute_eigenvalues(log_eigenvalue)
        ssr_slope = (between * sizes / values**2).sum() / (within + (between / values).sum())
        return float((counts * sizes / values).sum() - len(resid) * ssr_slope)

    grid = np.arange(-20 if negative else 0, 40, 0.25)
    values = compute_eigenvalues(grid)
    deviance = len(resid) * np.log(within + (between / values).sum(1)) + np.log(values) @ counts
    best_index = int(deviance.argmin())
    if not best_index and not negative and compute_slope(0) >= 0:
        return 0.0
    low, high = grid[max(best_index - 1, 0)], grid[min(best_index + 1, len(grid) - 1)]
    if not compute_slope(low) < 0 < compute_slope(high):
        raise CausalregError(
            f"The correlation within {groups.name!r} runs to its lower limit, where Ω is singular. "
            "Use negative=False."
            if not best_index
            else f"The residuals do not vary within {groups.name!r}, so their correlation is 1. "
            "Keep one row for each group, or use ols with cluster()."
        )
    return float(np.expm1(brentq(compute_slope, low, high, xtol=1e-14)) / sizes[-1])
