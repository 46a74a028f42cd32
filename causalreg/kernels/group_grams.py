"""The Gram matrix of each group of unsorted rows, in one pass. These loops only run compiled.

Each group's lower triangle is packed in panels of `LANE_COUNT` columns. A panel is padded to a
multiple of four rows.
"""

import numpy as np

from causalreg.kernels.dispatch import kernel
from causalreg.kernels.tiles import allocate_aligned
from causalreg.kernels.vectors import (
    LANE_COUNT,
    Array,
    fill_vector,
    load_transposed,
    load_vector,
    multiply_add,
    store_vector,
)

_MIN_PIVOT = 1e-15  # as a share of the column's sum of squares; a smaller one is rounding error


def allocate_group_grams(group_count: int, width: int) -> Array:
    """Return packed Gram matrices of zeros, for `width` columns."""
    grams = allocate_aligned(group_count, count_packed_cells(width))
    grams[:] = 0
    return grams


def count_packed_cells(width: int) -> int:
    """Return the size of one packed Gram matrix of `width` columns."""
    return sum((index // LANE_COUNT + 1) * LANE_COUNT for index in range(-(-width // 4) * 4))


@kernel
def add_group_grams(values: Array, codes: Array, grams: Array) -> None:
    """Add the outer product of each column of the (width, rows) `values` to its group's matrix."""
    rows, stops = _sort_rows(values, codes, len(grams))
    width, stride = len(values), rows.shape[1]
    for group in range(len(grams)):
        start, stop = stops[group - 1] if group else 0, stops[group]
        offset = group * grams.shape[1]
        for panel in range(0, width if start < stop else 0, LANE_COUNT):
            for index in range(panel, width, 4):  # four vectors of the matrix stay in registers
                first = load_vector(grams, offset)
                second = load_vector(grams, offset + LANE_COUNT)
                third = load_vector(grams, offset + 2 * LANE_COUNT)
                fourth = load_vector(grams, offset + 3 * LANE_COUNT)
                for row in range(start, stop):
                    right = load_vector(rows, row * stride + panel)
                    cell = row * stride + index
                    first = multiply_add(fill_vector(rows.flat[cell]), right, first)
                    second = multiply_add(fill_vector(rows.flat[cell + 1]), right, second)
                    third = multiply_add(fill_vector(rows.flat[cell + 2]), right, third)
                    fourth = multiply_add(fill_vector(rows.flat[cell + 3]), right, fourth)
                store_vector(grams, offset, first)
                store_vector(grams, offset + LANE_COUNT, second)
                store_vector(grams, offset + 2 * LANE_COUNT, third)
                store_vector(grams, offset + 3 * LANE_COUNT, fourth)
                offset += 4 * LANE_COUNT


@kernel
def _sort_rows(values: Array, codes: Array, group_count: int) -> tuple[Array, Array]:
    """Return the transposed `values`, padded to whole vectors and sorted, and each group's end."""
    width, row_count = values.shape
    positions = np.zeros(group_count + 1, np.intp)
    for code in codes:
        positions[code + 1] += 1
    for group in range(group_count):
        positions[group + 1] += positions[group]
    stride = -(-width // LANE_COUNT) * LANE_COUNT
    rows = allocate_aligned(row_count, stride)
    offsets = np.empty(row_count, np.intp)
    for row in range(row_count):
        offsets[row] = positions[codes[row]] * stride
        positions[codes[row]] += 1
    for start in range(0, row_count, LANE_COUNT):
        for panel in range(0, width, LANE_COUNT):
            vectors = load_transposed(values, panel, start)
            for lane in range(LANE_COUNT):
                if start + lane < row_count:
                    store_vector(rows, offsets[start + lane] + panel, vectors[lane])
    return rows, positions


@kernel
def factorize_group_grams(grams: Array, factors: Array) -> None:
    """Fill the zeroed (groups, width, width) `factors` with rows that have the packed `grams`.

    This is Cholesky's method with pivoting, which is stable for the singular matrices that
    group-level regressors cause.
    """
    width = factors.shape[1]
    remainder = np.empty((width, width))
    scales = np.empty(width)
    for group in range(len(grams)):
        _unpack_gram(grams[group], remainder)
        for index in range(width):
            scales[index] = 1 / max(remainder[index, index], 1e-300)
        for row in factors[group]:
            pivot = 0
            for index in range(width):
                if (
                    remainder[index, index] * scales[index]
                    > remainder[pivot, pivot] * scales[pivot]
                ):
                    pivot = index
            if remainder[pivot, pivot] * scales[pivot] <= _MIN_PIVOT:
                break
            inverse_root = 1 / np.sqrt(remainder[pivot, pivot])
            scales[pivot] = 0
            for index in range(width):
                row[index] = remainder[pivot, index] * inverse_root
            for index in range(width):
                value = row[index]
                for other in range(width):
                    remainder[index, other] -= value * row[other]


@kernel
def _unpack_gram(packed: Array, gram: Array) -> None:
    offset = 0
    for first in range(0, len(gram), LANE_COUNT):
        for index in range(first, len(gram)):
            for other in range(first, min(first + LANE_COUNT, index + 1)):
                gram[index, other] = gram[other, index] = packed[offset + other - first]
            offset += LANE_COUNT
        offset += -len(gram) % 4 * LANE_COUNT
