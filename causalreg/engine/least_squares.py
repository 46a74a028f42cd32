"""The least-squares solver: from a `Problem` to a `Fit`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from causalreg.engine.factorization import factorize_problem
from causalreg.engine.fit import Fit
from causalreg.engine.passes import reduce_blocks
from causalreg.engine.problem import Problem
from causalreg.inputs import Array
from causalreg.linalg.block_matrix import Rows
from causalreg.linalg.qr import ROUNDING_TOLERANCE, compute_r_factor, reveal_rank_in_order
from causalreg.linalg.refinement import add_double_double, compute_gradient
from causalreg.linalg.scale import check_column_norms


def solve_least_squares(problem: Problem) -> Fit:
    """Fit a problem with one outcome. A column collinear with earlier ones is dropped."""
    return solve_from_r_factor(problem, factorize_problem(problem))


def solve_each_outcome(problem: Problem, r_factor: Array | None = None) -> list[Fit]:
    """Fit each of `problem.outcomes`, from one factorization, which `r_factor` can supply."""
    upper = factorize_problem(problem) if r_factor is None else r_factor
    return [
        solve_from_r_factor(
            problem.select_outcome(index),
            compute_r_factor(upper[:, [*range(problem.width), problem.width + index]]),
        )
        for index in range(problem.outcome_count)
    ]


def solve_from_r_factor(problem: Problem, r_factor: Array) -> Fit:
    """Fit a problem with one outcome, given the R factor of its whitened [x, y]."""
    width = problem.width
    upper = np.zeros((width + 1, width + 1))
    upper[: len(r_factor)] = r_factor
    norms = np.sqrt(np.einsum("ij,ij->j", upper, upper))
    check_column_norms(norms, is_nonzero=upper.any(axis=0))
    error_norms = ROUNDING_TOLERANCE * norms
    if problem.rounding_error_norms is not None:
        error_norms += problem.rounding_error_norms
    factorization = reveal_rank_in_order(upper, error_norms, problem.elimination_order)
    rank = len(factorization.kept)
    outcome = factorization.rotated[:, -1]
    r_inverse = np.zeros((width, rank))
    r_inverse[factorization.kept] = factorization.inverse
    coef = r_inverse @ outcome[:rank]
    ssr = float(outcome[rank:] @ outcome[rank:])
    condition = float((norms[:-1] @ np.abs(r_inverse)).max(initial=1))
    # Refinement costs many passes, so a large fit gets it only if it could lose half its digits.
    if condition > (1e3 if problem.nobs * width <= 200_000 else 1e7):
        coef, ssr = _refine_coefficients(problem, coef, r_inverse, condition)
    return Fit(
        problem=problem,
        coef=coef,
        kept=factorization.kept,
        r_inverse=r_inverse,
        r_factor=factorization.rotated[:rank, :-1],
        ssr=round_to_zero(ssr, error_norms[-1] + np.abs(coef) @ error_norms[:-1]),
        tss=round_to_zero(outcome @ outcome, error_norms[-1]),
        ssr_first_column=round_to_zero(outcome[1:] @ outcome[1:], error_norms[-1]),
        rounding_error_norms=error_norms[:-1],
        condition=condition,
    )


def round_to_zero(sum_of_squares: float | Array, error_norm: float | Array) -> float:
    """Return `sum_of_squares`, or 0.0 if rounding error bounded by `error_norm` explains it."""
    return 0.0 if sum_of_squares <= (0.1 * error_norm) ** 2 else float(sum_of_squares)


def _refine_coefficients(
    problem: Problem, coef: Array, r_inverse: Array, condition: float
) -> tuple[Array, float]:
    """Return the refined `coef` and SSR. A step multiplies the error by `condition` * epsilon."""
    for _ in range(1 if condition < 1e7 else 3):
        sums = problem.map_reduce(partial(_sum_gradients, coef), add_double_double).sum(axis=0)
        step = r_inverse.T @ sums[:-1]
        coef = coef + r_inverse @ step
    return coef, sums[-1] - step @ step


def _sum_gradients(coef: Array, problem: Problem) -> Array:
    return reduce_blocks(problem, partial(_sum_block_gradients, coef, problem), add_double_double)


def _sum_block_gradients(coef: Array, problem: Problem, blocks: Sequence[Rows]) -> Array:
    total = np.zeros((2, problem.width + 1))
    for rows in blocks:
        column_indices, values = problem.build_block(rows)
        if column_indices is None:
            column_indices = np.arange(problem.width)
        gradient = np.zeros_like(total)
        gradient[:, [*column_indices, -1]] = compute_gradient(values, coef[column_indices])
        total = add_double_double(total, gradient)
    return total
