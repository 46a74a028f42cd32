"""The least-squares gradient in double-double precision, for iterative refinement.

Sums are carried in pairs of doubles, since `longdouble` is plain double on Windows and on
Apple silicon.
"""

import numpy as np

from causalreg.inputs import Array


def compute_gradient(columns: Array, coef: Array) -> Array:
    """Return X'e and then e'e for the residuals at `coef`, as a high row and a low row.

    `columns` is [X, y] transposed. Its last row is overwritten.
    """
    high, low = _sum_pairwise(*_multiply_exactly(columns, np.append(-coef, 1)[:, None]))
    columns[-1] = high
    products, errors = _multiply_exactly(columns, high)
    return np.array(_sum_pairwise(products.T, (errors + columns * low).T))


def add_double_double(first: Array, second: Array) -> Array:
    """Add two (high, low) pairs."""
    high, error = _add_exactly(first[0], second[0])
    return np.array([high, error + first[1] + second[1]])


def _add_exactly(a: Array, b: Array) -> tuple[Array, Array]:
    """Return a + b and its rounding error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _multiply_exactly(a: Array, b: Array) -> tuple[Array, Array]:
    """Return a * b and its rounding error (Dekker)."""
    a_high, a_low = _split_mantissa(a)
    b_high, b_low = _split_mantissa(b)
    product = a * b
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, error


def _split_mantissa(a: Array) -> tuple[Array, Array]:
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def _sum_pairwise(values: Array, errors: Array) -> tuple[Array, Array]:
    """Sum along the first axis, and accumulate the rounding errors."""
    low = errors.sum(axis=0)
    while len(values) > 1:
        half = len(values) // 2
        sums, error = _add_exactly(values[:half], values[half : 2 * half])
        values = np.concatenate([sums, values[2 * half :]])
        low = low + error.sum(axis=0)
    return _add_exactly(values[0], low)
