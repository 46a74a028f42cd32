"""Products and sums over a transposed block, (columns, rows), that formulas are built from.

Each has a NumPy body and a compiled loop. The loops require C-contiguous float64 tiles whose
number of rows is a multiple of 4 * `LANE_COUNT`, as `tiles` provides, unless stated otherwise.
"""

import numpy as np

from causalreg.kernels.dispatch import kernel
from causalreg.kernels.tiles import TILE_ROWS, TileSource, allocate_aligned
from causalreg.kernels.vectors import (
    LANE_COUNT,
    Array,
    Vector,
    fill_vector,
    load_transposed,
    load_vector,
    multiply_add,
    multiply_vectors,
    store_vector,
    stream_vector,
    sum_lanes,
)

type FourVectors = tuple[Vector, Vector, Vector, Vector]

_PREFETCH_ROWS = 24
_MIN_SYMMETRIC_PRODUCT_WIDTH = 64  # below this, BLAS is slower on a @ a.T than on a @ b.T


@kernel
def _multiply_add_four(left: Vector, right: FourVectors, sums: FourVectors) -> FourVectors:
    return (
        multiply_add(left, right[0], sums[0]),
        multiply_add(left, right[1], sums[1]),
        multiply_add(left, right[2], sums[2]),
        multiply_add(left, right[3], sums[3]),
    )


def _multiply_in_loops(matrix: Array, values: Array) -> Array:
    """Keep two rows by four vectors of the product in registers."""
    height, row_count = len(matrix), values.shape[1]
    product = allocate_aligned(height, row_count)
    zero = fill_vector(0.0)
    for first in range(0, height, 2):
        second = min(first + 1, height - 1)
        start, stop = matrix.shape[1], 0
        for index in range(matrix.shape[1]):  # most matrices here are triangular
            if matrix[first, index] != 0 or matrix[second, index] != 0:
                start = min(start, index)
                stop = index + 1
        for row in range(0, row_count, 4 * LANE_COUNT):
            first_sums = second_sums = (zero, zero, zero, zero)
            for index in range(start, stop):
                offset = index * row_count + row
                right = (
                    load_vector(values, offset),
                    load_vector(values, offset + LANE_COUNT),
                    load_vector(values, offset + 2 * LANE_COUNT),
                    load_vector(values, offset + 3 * LANE_COUNT),
                )
                left = fill_vector(matrix[first, index])
                first_sums = _multiply_add_four(left, right, first_sums)
                left = fill_vector(matrix[second, index])
                second_sums = _multiply_add_four(left, right, second_sums)
            for index in range(4):
                offset = row + index * LANE_COUNT
                store_vector(product, first * row_count + offset, first_sums[index])
                store_vector(product, second * row_count + offset, second_sums[index])
    return product


@kernel(compiled=_multiply_in_loops)
def multiply(matrix: Array, values: Array) -> Array:
    """Return matrix @ values."""
    return np.asarray(np.matmul(matrix, values))


def multiply_tiles(matrix: Array, source: TileSource, rows: slice) -> Array:
    """Return `matrix` times the transposed `rows` of `source`, from a compiled kernel."""
    row_count = rows.stop - rows.start
    product = np.empty((len(matrix), -(-row_count // TILE_ROWS) * TILE_ROWS))
    source.run(_store_product, rows, matrix, product, np.zeros(1, np.intp))
    return np.ascontiguousarray(product[:, :row_count])


@kernel
def _store_product(tile: Array, matrix: Array, result: Array, cursor: Array) -> None:
    product = multiply(matrix, tile)
    for index in range(len(product)):
        offset = index * result.shape[1] + cursor[0]
        for row in range(0, TILE_ROWS, LANE_COUNT):
            store_vector(result, offset + row, load_vector(product, index * TILE_ROWS + row))
    cursor[0] += TILE_ROWS


def _add_gram_in_loops(values: Array, weights: Array, gram: Array) -> None:
    """Keep two by four entries of the lower triangle in registers."""
    width, row_count = values.shape
    last_offset = (width - 1) * row_count
    zero = fill_vector(0.0)
    for first in range(0, width, 2):
        first_offset = first * row_count
        second_offset = min(first_offset + row_count, last_offset)
        for start in range(0, first + 1, 4):
            offset = start * row_count
            first_sums = second_sums = (zero, zero, zero, zero)
            for row in range(0, row_count, LANE_COUNT):
                right = (
                    load_vector(values, offset + row),
                    load_vector(values, min(offset + row_count, last_offset) + row),
                    load_vector(values, min(offset + 2 * row_count, last_offset) + row),
                    load_vector(values, min(offset + 3 * row_count, last_offset) + row),
                )
                weight = load_vector(weights, row)
                left = multiply_vectors(weight, load_vector(values, first_offset + row))
                first_sums = _multiply_add_four(left, right, first_sums)
                left = multiply_vectors(weight, load_vector(values, second_offset + row))
                second_sums = _multiply_add_four(left, right, second_sums)
            for index in range(4):
                _add_symmetric(gram, first, start + index, sum_lanes(first_sums[index]))
                _add_symmetric(gram, first + 1, start + index, sum_lanes(second_sums[index]))


@kernel
def _add_symmetric(matrix: Array, row: int, column: int, value: float) -> None:
    if column <= row < len(matrix):
        matrix[row, column] += value
        matrix[column, row] = matrix[row, column]


@kernel(compiled=_add_gram_in_loops)
def add_gram(values: Array, weights: Array, gram: Array) -> None:
    """Add values @ diag(weights) @ values' to the symmetric `gram`."""
    if len(values) >= _MIN_SYMMETRIC_PRODUCT_WIDTH and np.min(weights) >= 0:
        scaled = values * np.sqrt(weights, dtype=float)
        gram += scaled @ scaled.T
    else:
        gram += (values * weights) @ values.T


def _sum_squares_in_loops(values: Array) -> Array:
    width, row_count = values.shape
    sums = np.empty(row_count)
    for row in range(0, row_count, LANE_COUNT):
        total = fill_vector(0.0)
        for index in range(width):
            vector = load_vector(values, index * row_count + row)
            total = multiply_add(vector, vector, total)
        store_vector(sums, row, total)
    return sums


@kernel(compiled=_sum_squares_in_loops)
def sum_squares(values: Array) -> Array:
    """Return the sum of squares of each row of the data."""
    return np.asarray(np.einsum("kn,kn->n", values, values))


def _add_moments_in_loops(values: Array, weights: Array, order: int, sums: Array) -> None:
    width, row_count = values.shape
    for index in range(width):
        total = fill_vector(0.0)
        for row in range(0, row_count, LANE_COUNT):
            power = load_vector(values, index * row_count + row)
            power = multiply_vectors(power, power)
            if order == 4:
                power = multiply_vectors(power, power)
            total = multiply_add(power, load_vector(weights, row), total)
        sums[index] += sum_lanes(total)


@kernel(compiled=_add_moments_in_loops)
def add_moments(values: Array, weights: Array, order: int, sums: Array) -> None:
    """Add values**order @ weights to `sums`, for an `order` of 2 or 4."""
    powers = values * values
    if order == 4:
        powers *= powers
    sums += powers @ weights


def _add_by_group_in_loops(values: Array, weights: Array, codes: Array, sums: Array) -> None:
    width, row_count = values.shape
    address = np.intp(sums.ctypes.data)
    for start in range(0, row_count, LANE_COUNT):
        for panel in range(0, width, LANE_COUNT):
            vectors = load_transposed(values, panel, start)
            for lane in range(LANE_COUNT):
                row = start + lane
                if row >= row_count:
                    break
                group = int(codes[row])
                offset = group * width + panel
                if offset + LANE_COUNT <= sums.size:  # lanes beyond `width` add 0 to the next group
                    later_group = int(codes[min(row + _PREFETCH_ROWS, row_count - 1)])
                    distance = 8 * (later_group - group) * width
                    previous = stream_vector(address + 8 * offset, distance)
                    weight = fill_vector(weights[row])
                    store_vector(sums, offset, multiply_add(vectors[lane], weight, previous))
                else:
                    for index in range(panel, min(panel + LANE_COUNT, width)):
                        sums[group, index] += values[index, row] * weights[row]


@kernel(compiled=_add_by_group_in_loops)
def add_by_group(values: Array, weights: Array, codes: Array, sums: Array) -> None:
    """Add values * weights to the (groups, columns) `sums`. `codes` can be floats.

    The compiled loop accepts any number of rows. `weights` must be finite.
    """
    codes = codes.astype(np.intp, copy=False)
    for column, column_sums in zip(values * weights, sums.T):
        np.add.at(column_sums, codes, column)
