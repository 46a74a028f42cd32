"""A negative power of symmetric matrices, applied to vectors from matrix products alone."""

from collections.abc import Callable

import numpy as np

from causalreg._utils.limits import MAX_CACHED_CELLS
from causalreg.inputs import Array
from causalreg.linalg.matrix_power import compute_eigenvalue_power

_TOLERANCE = 1e-10
_MIN_ITERATIONS = 25  # before a matrix is built; ordinary data needs about 10
_MAX_ITERATIONS = 300
_MAX_EXPLICIT_HEIGHT = 500


def apply_power(
    multiply: Callable[[Array], Array], vectors: Array, power: float, null_tolerance: float
) -> tuple[Array, Array]:
    """Return (I + B)^power @ vectors, and the projection of `vectors` on the null space of I + B.

    `vectors` is (matrices, rows, columns), and `multiply` applies each B to such an array.
    Eigenvalues under `null_tolerance` count as 0, and so does their power. The iteration stops
    at a relative error near 1e-10. Extreme weights slow it down: small matrices are then built
    and decomposed, and large ones get 300 iterations.
    """
    norms = np.sqrt(_compute_inner_products(vectors, vectors))
    basis = [vectors * _invert_positive_values(norms)[:, None]]
    diagonal: list[Array] = []
    off_diagonal: list[Array] = []
    next_check = 1
    _, height, width = vectors.shape
    is_small = height <= _MAX_EXPLICIT_HEIGHT and len(vectors) * height**2 <= MAX_CACHED_CELLS // 4
    for iteration in range(1, _MAX_ITERATIONS + 1):
        if is_small and iteration > max(_MIN_ITERATIONS, height // (4 * width)):
            return _apply_explicit_power(multiply, vectors, power, null_tolerance)
        product = multiply(basis[-1])
        if off_diagonal:
            product -= off_diagonal[-1][:, None] * basis[-2]
        diagonal.append(_compute_inner_products(product, basis[-1]))
        product -= diagonal[-1][:, None] * basis[-1]
        length = np.sqrt(_compute_inner_products(product, product))
        length[length < _TOLERANCE] = 0  # this Krylov space is complete
        if iteration == next_check:  # a check costs an eigendecomposition, so they thin out
            next_check = min(iteration + 1 + iteration // 5, _MAX_ITERATIONS)
            coefficients = _solve_tridiagonal(diagonal, off_diagonal, power, null_tolerance)
            if np.abs(coefficients[..., -1] * length).max(initial=0) < _TOLERANCE:
                break
        off_diagonal.append(length)
        basis.append(product * _invert_positive_values(length)[:, None])
    result = np.zeros((2, *vectors.shape))
    for coefficient, vector in zip(np.moveaxis(coefficients, -1, 0) * norms, basis):
        result += coefficient[:, :, None] * vector
    return result[0], result[1]


def _apply_explicit_power(
    multiply: Callable[[Array], Array], vectors: Array, power: float, null_tolerance: float
) -> tuple[Array, Array]:
    """Return the result of `apply_power`, from products with the columns of the identity."""
    count, height, width = vectors.shape
    identity = np.tile(np.eye(height), (count, 1, 1))
    chunks = np.array_split(identity, max(height // (4 * width), 1), axis=2)
    matrices = np.concatenate([multiply(np.ascontiguousarray(chunk)) for chunk in chunks], axis=2)
    values, eigenvectors = np.linalg.eigh(identity + matrices)
    coordinates = eigenvectors.mT @ vectors
    powers, is_null = compute_eigenvalue_power(values, power, null_tolerance)
    return (
        eigenvectors @ (powers[..., None] * coordinates),
        eigenvectors @ (is_null[..., None] * coordinates),
    )


def _solve_tridiagonal(
    diagonal: list[Array], off_diagonal: list[Array], power: float, null_tolerance: float
) -> Array:
    """Return the first columns of the power of each Lanczos matrix and of its null projector."""
    indices = np.arange(len(diagonal))
    matrix = np.zeros((*diagonal[0].shape, len(indices), len(indices)))
    matrix[..., indices, indices] = 1 + np.stack(diagonal, axis=-1)
    if off_diagonal:
        matrix[..., indices[1:], indices[:-1]] = np.stack(off_diagonal, axis=-1)
    values, vectors = np.linalg.eigh(matrix)
    functions = np.array(compute_eigenvalue_power(values, power, null_tolerance))
    return np.asarray(np.matvec(vectors, functions * vectors[..., 0, :]))


def _compute_inner_products(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("gmc,gmc->gc", left, right))


def _invert_positive_values(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
