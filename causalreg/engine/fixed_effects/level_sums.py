"""The first pass of absorbing: weighted sums of each column within the levels of each factor."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add

import numpy as np

from causalreg._utils.progress import track_progress
from causalreg.inputs import Array, Groups
from causalreg.inputs.slopes import SlopeGroups, scale_by_slope
from causalreg.kernels import kernel, should_compile
from causalreg.kernels.group_sums import add_tile_by_group, pad_width, sum_tiles_by_group
from causalreg.kernels.primitives import add_moments
from causalreg.kernels.tiles import Operand, TileSource
from causalreg.linalg.block_matrix import BlockMatrix

_MAX_COMPILED_WIDTH = 256  # above this a tile leaves the cache


@dataclass(frozen=True)
class LevelSums:
    """D'WX for each factor, as (levels, columns) arrays, and the diagonal of X'WX."""

    tables: list[Array]
    squares: Array

    def __add__(self, other: LevelSums) -> LevelSums:
        return LevelSums(list(map(add, self.tables, other.tables)), self.squares + other.squares)


def sum_by_level(
    matrix: BlockMatrix, factors: Sequence[Groups], weights: Array | None
) -> LevelSums:
    """Sum the weighted columns of `matrix` within the levels of each factor, in one pass."""
    starts = np.cumsum([0, *(factor.count for factor in factors)])
    is_narrow = matrix.width <= _MAX_COMPILED_WIDTH and not matrix.is_sparse
    is_compiled = is_narrow and should_compile(matrix.row_count)
    columns = matrix.list_operands() if is_compiled else None
    if columns is None:
        sums = _sum_blocks(matrix, factors, weights, starts)
    else:
        operands = [operand for column in columns for operand in column]
        operands += [Operand(0.0)] * (pad_width(matrix.width) - matrix.width)
        operands.append(Operand(1.0 if weights is None else weights))
        operands += [Operand(factor.codes) for factor in factors]
        slopes = [factor.slope for factor in factors if isinstance(factor, SlopeGroups)]
        source = TileSource.from_operands([*operands, *map(Operand, slopes)], matrix.row_count)
        has_slopes = np.array([isinstance(factor, SlopeGroups) for factor in factors])
        shape = (int(starts[-1]) + 1, matrix.width)
        arguments = (_add_level_sums, starts, has_slopes)
        sums = sum_tiles_by_group(source, matrix.row_count, shape, *arguments)
    *tables, squares = np.split(sums, starts[1:])
    return LevelSums(tables, squares[0])


def _sum_blocks(
    matrix: BlockMatrix, factors: Sequence[Groups], weights: Array | None, starts: Array
) -> Array:
    """Return the sums of each level, and then the squares, as rows. Zero columns are skipped."""
    sums = np.zeros((starts[-1] + 1, matrix.width))
    blocks = list(matrix.split_rows())
    for rows in track_progress(blocks, "Absorbing", len(blocks)):
        column_indices, values = matrix.build_block(rows)
        if column_indices is None:
            column_indices = np.arange(matrix.width)
        weighted = values if weights is None else values * weights[rows]
        sums[-1, column_indices] += np.einsum("kn,kn->k", weighted, values)
        for factor, start in zip(factors, starts):
            codes = factor.codes[rows]
            for index, column in zip(column_indices, scale_by_slope(factor, weighted, rows)):
                np.add.at(sums[start:, index], codes, column)
    return sums


@kernel
def _add_level_sums(tile: Array, sums: Array, starts: Array, has_slopes: Array) -> None:
    """Add a tile of [columns, weights, each factor's codes, slopes], as `_sum_blocks` does."""
    width = sums.shape[1]
    values, weights = tile[:width], tile[width]
    add_moments(values, weights, 2, sums[-1])
    slope_index = width + 1 + len(has_slopes)
    for index in range(len(has_slopes)):
        entries = weights
        if has_slopes[index]:
            entries = tile[slope_index]
            slope_index += 1
            for row in range(len(entries)):
                entries[row] *= weights[row]
        add_tile_by_group(values, entries, tile[width + 1 + index], sums[starts[index] :])
