"""R factors of tall matrices, and rank-revealing least squares on such a factor."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from causalreg.inputs import Array

# A pivot is compared with the rounding error of all the columns that explain it. On that scale
# exact collinearity stays below 1e-15, and NIST's Filip, which must be kept, above 1e-11.
ROUNDING_TOLERANCE = 1e-13


def compute_r_factor(matrix: Array) -> Array:
    """Return the R of the QR factorization. A Fortran-ordered `matrix` is overwritten."""
    size = min(matrix.shape)
    if not size:
        return matrix[:0]
    panel_width = min(size, 4 if size < 16 else 8 if size < 48 else 32)
    packed: Array = lapack.dgeqrt(panel_width, matrix, overwrite_a=True)[0]
    return packed[:size] * _get_upper_mask(size, matrix.shape[1])


@lru_cache(maxsize=16)
def _get_upper_mask(height: int, width: int) -> Array:
    return ~np.tri(height, width, -1, bool)  # np.triu would rebuild this for each block


def merge_r_factors(*r_factors: Array) -> Array:
    """Return the R factor of several sets of rows together."""
    return compute_r_factor(np.vstack(r_factors))


def invert_triangle(upper: Array) -> Array:
    """Invert an upper triangular matrix that has no zero on its diagonal."""
    if not len(upper):
        return np.zeros((0, 0))
    # At these sizes SciPy's BLAS starts its own threads, which then spin and halve NumPy's speed.
    return np.linalg.inv(upper) if 64 <= len(upper) <= 1000 else lapack.dtrtri(upper)[0]


@dataclass(frozen=True)
class RankRevealingQR:
    """The R factor of [x, y], without the collinear columns of x.

    Attributes
    ----------
    kept : ndarray of int
        The indices of the linearly independent columns.
    rotated : ndarray
        All of [x, y] in an orthonormal basis whose first vectors span the kept columns.
    inverse : ndarray
        The inverse of the kept columns' R factor.
    """

    kept: Array
    rotated: Array
    inverse: Array


def reveal_rank_in_order(upper: Array, error_norms: Array, order: Array | None) -> RankRevealingQR:
    """Like `reveal_rank`, but choose the columns to drop by visiting them in `order`.

    An `order` of another length is ignored: an auxiliary regression has replaced the columns.
    """
    result = reveal_rank(upper, error_norms)
    if order is None or len(order) != len(upper) - 1 or len(result.kept) == len(order):
        return result
    permutation = np.append(order, len(order))
    permuted = reveal_rank(compute_r_factor(upper[:, permutation]), error_norms[permutation])
    kept = np.sort(order[permuted.kept])
    # A dropped column may depend on later ones, so factorize again with the kept columns first.
    permutation = np.concatenate([kept, np.setdiff1d(np.arange(len(upper)), kept)])
    rotated = np.empty_like(upper)
    rotated[:, permutation] = compute_r_factor(upper[:, permutation])
    return RankRevealingQR(kept, rotated, invert_triangle(rotated[: len(kept), kept]))


def reveal_rank(upper: Array, error_norms: Array) -> RankRevealingQR:
    """Visit the columns in order, and drop each that is collinear with the earlier ones.

    `upper` is square, with the outcome last. `error_norms` bounds each column's rounding error.
    """
    width = len(upper) - 1
    if (np.abs(upper.diagonal()) > error_norms)[:width].all():
        # Column k of the inverse is (-c, 1) / pivot, with c its regression on the earlier columns.
        with np.errstate(all="ignore"):
            inverse = invert_triangle(upper[:width, :width])
            if (error_norms[:width] @ np.abs(inverse) < 1).all():
                return RankRevealingQR(np.arange(width), upper, inverse)
    rotated = upper.copy()
    inverse = np.zeros((width, width))
    kept: list[int] = []
    for column in range(width):
        rank = len(kept)
        slopes = inverse[:rank, :rank] @ rotated[:rank, column]
        trailing = rotated[rank : column + 1, column:]
        pivot = np.linalg.norm(trailing[:, 0])
        if pivot <= error_norms[column] + np.abs(slopes) @ error_norms[kept]:
            continue
        householder_vector = trailing[:, 0].copy()
        householder_vector[0] += np.copysign(pivot, householder_vector[0])
        scale = 2 / (householder_vector @ householder_vector)
        trailing -= np.outer(householder_vector, scale * (householder_vector @ trailing))
        trailing[1:, 0] = 0
        inverse[: rank + 1, rank] = np.append(-slopes, 1) / trailing[0, 0]
        kept.append(column)
    return RankRevealingQR(np.array(kept, np.intp), rotated, inverse[: len(kept), : len(kept)])
