"""Compiled forms of `BlockMatrix.to_dense` and `BlockMatrix.dot`, for the matrices of a fit.

Compiled code checks no bounds, so a matrix must have no missing factor codes.
"""

from itertools import chain
from typing import Any

import numpy as np

from causalreg.inputs import Array
from causalreg.inputs.memory import check_dense_size
from causalreg.kernels import kernel, map_in_threads, should_compile, split_range
from causalreg.kernels.dispatch import Function
from causalreg.kernels.tiles import TILE_ROWS, TileSource
from causalreg.linalg.block_matrix import BlockMatrix

_MIN_CHUNK_ROWS = 1 << 17
_MAX_PRODUCT_WIDTH = 64  # BLAS is faster for a wider matrix


def build_tiled_source(matrix: BlockMatrix) -> TileSource | None:
    """Describe `matrix` for compiled kernels, or return None if it should be built by block."""
    if not should_compile(matrix.row_count) or matrix.is_sparse:
        return None
    columns = matrix.list_operands()
    return TileSource.from_operands(list(chain(*columns)), matrix.row_count) if columns else None


def store_columns(source: TileSource, row_count: int) -> Array:
    """Return the columns of `source` as a (K, `row_count`) array."""
    return _fill_result(source, (source.width, row_count), _store_tile)


def build_dense_columns(matrix: BlockMatrix) -> Array:
    """Return ``matrix.to_dense()``."""
    source = build_tiled_source(matrix)
    if source is None:
        return matrix.to_dense()
    check_dense_size(matrix.row_count, matrix.width)
    return store_columns(source, matrix.row_count)


def multiply_columns(matrix: BlockMatrix, coefficients: Array) -> Array:
    """Return ``matrix.dot(coefficients)``, for a (K,) or a (K, m) array."""
    source = build_tiled_source(matrix) if matrix.width <= _MAX_PRODUCT_WIDTH else None
    if source is None:
        return matrix.dot(coefficients)
    multipliers = np.array(coefficients.reshape(matrix.width, -1).T, float, order="C")
    shape = (len(multipliers), matrix.row_count)
    result = _fill_result(source, shape, _store_product, multipliers)
    return result[0] if coefficients.ndim == 1 else result


def _fill_result(
    source: TileSource, shape: tuple[int, int], function: Function, *arguments: Any
) -> Array:
    """Run ``function(tile, result, bounds, *arguments)`` on all rows, and return `result`."""
    result = np.empty(shape)

    def fill_rows(rows: slice) -> None:
        source.run(function, rows, result, np.array([rows.start, rows.stop]), *arguments)

    map_in_threads(fill_rows, split_range(shape[1], _MIN_CHUNK_ROWS))
    return result


@kernel
def _store_tile(tile: Array, result: Array, bounds: Array) -> None:
    """Copy `tile` to the columns of `result` from ``bounds[0]``, and advance that bound."""
    count = min(TILE_ROWS, bounds[1] - bounds[0])
    for index in range(len(tile)):
        column = result[index, bounds[0] :]
        for row in range(count):
            column[row] = tile[index, row]
    bounds[0] += count


@kernel
def _store_product(tile: Array, result: Array, bounds: Array, multipliers: Array) -> None:
    """Like `_store_tile`, for ``multipliers @ tile``."""
    count = min(TILE_ROWS, bounds[1] - bounds[0])
    for output in range(len(multipliers)):
        column = result[output, bounds[0] :]
        for row in range(count):
            column[row] = 0.0
        for index in range(len(tile)):
            multiplier, values = multipliers[output, index], tile[index]
            for row in range(count):
                column[row] += multiplier * values[row]
    bounds[0] += count
