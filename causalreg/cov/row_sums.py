"""The sums over rows from which HC0 to HC3 and their degrees of freedom are computed."""

from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np

from causalreg.cov.row_leverage import RowLeverage
from causalreg.cov.rules import JACKKNIFE_POWER
from causalreg.engine import Fit
from causalreg.engine.passes import RowPass
from causalreg.inputs import Array
from causalreg.kernels import kernel
from causalreg.kernels.primitives import add_gram, add_moments, multiply, sum_squares
from causalreg.kernels.tiles import allocate_aligned

# The power, the unit-leverage tolerance, and the largest squared residual that counts as zero.
type _Parameters = tuple[float, float, float]


@dataclass(frozen=True)
class RowSums:
    """Sums over rows with leverage h and weight w. For each contrast, c is Q @ contrast.

    Attributes
    ----------
    meat : ndarray
        The sum of q q' times the squared adjusted residual.
    projector : ndarray
        The sum of q q' over rows with leverage 1. Without adjustment it is over rows with a zero
        residual, which include those.
    df_denominators : ndarray
        Σ c⁴ / (1 − h), over rows with leverage below 1.
    variance_sums, squared_variance_sums : ndarray
        Σ w c² and Σ w² c⁴. They are computed under weights, and for a joint test.
    """

    meat: Array
    projector: Array
    df_denominators: Array
    variance_sums: Array
    squared_variance_sums: Array


def compute_row_sums(
    fit: Fit,
    power: float = 0.0,
    leverage: RowLeverage | None = None,
    contrasts: Array | None = None,
    is_joint: bool = False,
    weighted: bool = False,
) -> RowSums:
    """Sum over the rows of `fit`, whose residuals are multiplied by (1 − h) ** `power`.

    Without `leverage`, h omits absorbed effects. With `is_joint`, c is one value for each row, the
    norm over all `contrasts`. Without `weighted`, w is 1.
    """
    directions = np.zeros((0, fit.rank)) if contrasts is None else contrasts.T
    zero_threshold = max(1e-14, fit.tolerance**2) * fit.ssr / fit.nobs
    parameters = np.array([power, fit.tolerance, zero_threshold, is_joint, weighted or is_joint])
    grams, totals = fit.reduce(
        partial(_sum_partition, directions, parameters, leverage, weighted),
        lambda left, right: list(map(add, left, right)),
    )
    return RowSums(*grams, *(totals.sum(axis=1, keepdims=True) if is_joint else totals))


def _sum_partition(
    directions: Array, parameters: Array, leverage: RowLeverage | None, weighted: bool, fit: Fit
) -> list[Array]:
    problem = fit.problem
    weights = 1.0 if problem.weights is None else problem.weights
    row_pass = RowPass(
        kernel=_add_row_terms,
        projection=fit.projection_matrix,
        whiten=not problem.frequency,
        row_values=(
            weights if problem.frequency else 1.0,
            weights if weighted else 1.0,
            0.0 if leverage is None else leverage.compute_effect_leverage(fit),
        ),
        gram_shape=(2, fit.rank, fit.rank),
        totals_shape=(3, len(directions)),
        directions=directions,
        parameters=parameters,
    )
    return list(row_pass.run(problem))


@kernel
def compute_inflation(one_minus_leverage: Any, tolerance: float) -> Any:
    """Return 1 / (1 − h), or 0 where 1 − h is below `tolerance`, for a number or an array."""
    is_unit_leverage = one_minus_leverage < tolerance
    return (1.0 - is_unit_leverage) / (one_minus_leverage + is_unit_leverage)


@kernel
def _compute_factors(
    resid: Any, leverage: Any, counts: Any, weights: Any, parameters: _Parameters
) -> tuple[Any, ...]:
    """Return the multiplier of a row in each field of `RowSums`, for numbers or arrays."""
    power, tolerance, zero_threshold = parameters
    squares = resid * resid
    if power == 0:
        adjustment = counts
        is_unit_leverage = squares < zero_threshold
    else:
        inflation = compute_inflation(1 - leverage, tolerance)
        adjustment = counts * inflation
        if power == JACKKNIFE_POWER:
            adjustment = adjustment * inflation
        is_unit_leverage = inflation == 0
    weighted_counts = weights * counts
    return (
        squares * adjustment,
        is_unit_leverage * counts,
        adjustment,
        weighted_counts,
        weighted_counts * weights,
    )


def _map_factors_in_loops(
    resid: Array, leverage: Array, row_values: Array, parameters: _Parameters
) -> Array:
    factors = allocate_aligned(5, len(resid))
    for row in range(len(resid)):
        total_leverage = leverage[row] + row_values[2, row]
        values = _compute_factors(
            resid[row], total_leverage, row_values[0, row], row_values[1, row], parameters
        )
        factors[0, row], factors[1, row], factors[2, row], factors[3, row], factors[4, row] = values
    return factors


@kernel(compiled=_map_factors_in_loops)
def _map_factors(resid: Array, leverage: Array, row_values: Array, parameters: _Parameters) -> Any:
    """Apply `_compute_factors` to each row. numba's array expressions would be much slower."""
    counts, weights, effect_leverage = row_values
    return _compute_factors(resid, leverage + effect_leverage, counts, weights, parameters)


@kernel
def _add_row_terms(
    block: Array,
    projection: Array,
    directions: Array,
    parameters: Array,
    grams: Array,
    totals: Array,
) -> None:
    power, tolerance, zero_threshold = parameters[0], parameters[1], parameters[2]
    is_joint, has_variance_sums = parameters[3], parameters[4]
    projected = multiply(projection, block[:-3])
    q, resid = projected[:-1], projected[-1]
    leverage = sum_squares(q if power else q[:0])
    factors = _map_factors(resid, leverage, block[-3:], (power, tolerance, zero_threshold))
    add_gram(q, factors[0], grams[0])
    if factors[1].any():
        add_gram(q, factors[1], grams[1])
    if len(directions):
        c = multiply(directions, q)
        if is_joint:
            c = np.sqrt(sum_squares(c)).reshape(1, -1)
        add_moments(c, factors[2], 4, totals[0, : len(c)])
        if has_variance_sums:
            add_moments(c, factors[3], 2, totals[1, : len(c)])
            add_moments(c, factors[4], 4, totals[2, : len(c)])
