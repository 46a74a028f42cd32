"""Powers of symmetric matrices. A negative power is defined as 0 on the null space."""

from typing import NamedTuple

import numpy as np

from causalreg.inputs import Array

# An eigenvalue of a residual-maker below this is 0: a leverage this close to 1 is 1.
UNIT_LEVERAGE_TOLERANCE = 1e-9

_MAX_SERIES_NORM = 0.05  # of B; below it the binomial series is cheaper than an eigendecomposition
_LOG_EPSILON = -37


class MatrixPower(NamedTuple):
    """The powers of a stack of matrices, and their null vectors.

    Attributes
    ----------
    matrices : ndarray
        The (matrices, size, size) powers.
    null_indices : ndarray of int
        The index of the matrix that each row of `null_vectors` belongs to.
    null_vectors : ndarray
        The orthonormal null vectors of all the matrices, as rows.
    """

    matrices: Array
    null_indices: Array
    null_vectors: Array


def compute_eigenvalue_power(
    values: Array, power: float, tolerance: float = UNIT_LEVERAGE_TOLERANCE
) -> tuple[Array, Array]:
    """Return `values` ** `power`, with 0 for values below `tolerance`, and the mask of those."""
    is_null = values < tolerance
    return np.where(is_null, np.inf, values) ** power, is_null


def compute_matrix_power(
    perturbations: Array, power: float, tolerance: float = UNIT_LEVERAGE_TOLERANCE
) -> MatrixPower:
    """Raise I + B to the negative `power`, for each B in the stack `perturbations`."""
    powers = np.empty_like(perturbations)
    norms = np.sqrt(np.einsum("gij,gij->g", perturbations, perturbations))
    is_small = norms < _MAX_SERIES_NORM
    if is_small.any():
        term_count = count_series_terms(norms[is_small].max())
        powers[is_small] = _sum_binomial_series(perturbations[is_small], power, term_count)
    large_indices = np.flatnonzero(~is_small)
    values, vectors = np.linalg.eigh(np.eye(powers.shape[1]) + perturbations[large_indices])
    value_powers, is_null = compute_eigenvalue_power(values, power, tolerance)
    powers[large_indices] = (vectors * value_powers[:, None, :]) @ vectors.mT
    matrix_indices, vector_indices = np.nonzero(is_null)
    null_vectors = vectors[matrix_indices, :, vector_indices]
    return MatrixPower(powers, large_indices[matrix_indices], null_vectors)


def count_series_terms(norm: float) -> int:
    """Return the number of powers of B, of this `norm`, that make a series exact to rounding."""
    return int(np.ceil(_LOG_EPSILON / np.log(max(norm, 1e-17))))


def _sum_binomial_series(perturbations: Array, power: float, term_count: int) -> Array:
    identity = np.eye(perturbations.shape[1])
    total: Array = identity + perturbations * ((power - term_count + 1) / term_count)
    for order in range(term_count - 1, 0, -1):
        total = perturbations @ total
        total *= (power - order + 1) / order
        total += identity
    return total


def compute_positive_power(matrix: Array, power: float = 1) -> Array:
    """Raise a symmetric matrix to `power`, with its negative eigenvalues set to zero."""
    values, vectors = np.linalg.eigh(matrix)
    result: Array = (vectors * np.maximum(values, 0) ** power) @ vectors.T
    return result
