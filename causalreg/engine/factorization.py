"""The first pass: the R factor of a problem's whitened regressors and outcomes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from causalreg.engine.passes import RowPass, reduce_blocks
from causalreg.engine.problem import Problem
from causalreg.inputs import Array
from causalreg.kernels import kernel
from causalreg.kernels.primitives import add_gram, multiply
from causalreg.linalg.block_matrix import Rows
from causalreg.linalg.qr import (
    compute_r_factor,
    invert_triangle,
    merge_r_factors,
)

# Cross-products square the condition number, so they are used only where that is harmless.
_MAX_DIRECT_CONDITION = 8
_MAX_PRECONDITIONED_CONDITION = 1e5


def factorize_problem(problem: Problem) -> Array:
    """Return the R factor of the whitened [x, outcomes], with at most as many rows as columns."""
    return problem.map_reduce(_factorize_partition, merge_r_factors)


def _factorize_partition(problem: Problem) -> Array:
    upper = _factorize_by_cholesky(problem)
    if upper is not None:
        return upper
    return reduce_blocks(problem, partial(_factorize_by_householder, problem), merge_r_factors)


def _factorize_by_cholesky(problem: Problem) -> Array | None:
    """Return R from the cross-products, which is faster; or None if that would lose digits.

    A systematic sample of rows gives an approximate R. Its inverse is a preconditioner that makes
    the columns nearly orthogonal, if they are not so already.
    """
    step = problem.x.row_count // max(1000, 10 * problem.width)
    if step < 16 or problem.x.is_sparse:
        return None
    sample_upper, condition = _factorize_gram(problem, [slice(None, None, step | 1)], None)
    if not condition <= _MAX_PRECONDITIONED_CONDITION:
        return None
    preconditioner = None
    if condition > _MAX_DIRECT_CONDITION:
        preconditioner = invert_triangle(sample_upper).T.copy()
    upper, condition = _factorize_gram(problem, None, preconditioner)
    if not condition <= 2 * _MAX_DIRECT_CONDITION:  # the sample was not representative
        return None
    return upper if preconditioner is None else upper @ sample_upper


def _factorize_gram(
    problem: Problem, blocks: Sequence[Rows] | None, preconditioner: Array | None
) -> tuple[Array, float]:
    """Return the Cholesky factor of the preconditioned Gram matrix, and its condition number.

    The matrix is that of `blocks`, or of all rows if it is None.
    """
    width = problem.width + problem.outcome_count
    row_pass = RowPass(
        kernel=_add_cross_products,
        projection=np.zeros((0, width)) if preconditioner is None else preconditioner,
        whiten=False,
        row_values=(1.0 if problem.weights is None else problem.weights,),
        gram_shape=(1, width, width),
    )
    with np.errstate(all="ignore"):
        (gram,), _ = row_pass.sum_blocks(problem, blocks) if blocks else row_pass.run(problem)
        try:
            upper = np.linalg.cholesky(gram).T
        except np.linalg.LinAlgError:
            return gram, np.inf
        return upper, (np.sqrt(gram.diagonal()) @ np.abs(invert_triangle(upper))).max()


@kernel
def _add_cross_products(
    block: Array,
    preconditioner: Array,
    directions: Array,
    parameters: Array,
    grams: Array,
    totals: Array,
) -> None:
    values = multiply(preconditioner, block[:-1]) if len(preconditioner) else block[:-1]
    add_gram(values, block[-1], grams[0])


def _factorize_by_householder(problem: Problem, blocks: Sequence[Rows]) -> Array:
    width = problem.width + problem.outcome_count
    r_factors = [np.zeros((0, width))]
    height = 0
    for rows in blocks:
        column_indices, values = problem.build_block(rows)
        upper = compute_r_factor(values.T)
        if column_indices is not None:
            padded = np.zeros((len(upper), width))
            padded[:, [*column_indices, *range(problem.width, width)]] = upper
            upper = padded
        r_factors.append(upper)
        height += len(upper)
        if height > max(4 * width, 2048):
            r_factors = [merge_r_factors(*r_factors)]
            height = width
    return merge_r_factors(*r_factors)
