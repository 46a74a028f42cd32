"""The sums of the scores within clusters, in one pass."""

from collections.abc import Iterator
from functools import partial
from operator import add

import numpy as np

from causalreg.engine import Block, Fit
from causalreg.engine.passes import build_tile_source
from causalreg.inputs import Array, Groups
from causalreg.kernels import kernel
from causalreg.kernels.group_sums import add_tile_by_group, pad_width, sum_tiles_by_group
from causalreg.kernels.primitives import add_by_group, multiply, sum_squares
from causalreg.kernels.tiles import TILE_ROWS
from causalreg.kernels.vectors import LANE_COUNT, load_vector, multiply_vectors, store_vector


def sum_cluster_scores(
    fit: Fit, partitions: list[Groups], with_leverage: bool = False
) -> list[Array]:
    """Add up the scores within each group of each partition, as (groups, rank) arrays.

    `with_leverage` adds a last column: the sum of `Block.within_leverage`.
    """
    starts = np.cumsum([0, *(groups.count for groups in partitions)])
    sums = fit.reduce(partial(_sum_partition, partitions, starts), add)
    return np.split(sums if with_leverage else sums[:, :-1], starts[1:-1])


def _sum_partition(partitions: list[Groups], starts: Array, fit: Fit) -> Array:
    problem, shape = fit.problem, (int(starts[-1]), fit.rank + 1)
    all_codes = [fit.groups(groups).codes for groups in partitions]
    counts = problem.weights if problem.frequency and problem.weights is not None else 1.0
    source = None
    if fit.bread is None and type(fit).block is Fit.block:
        source = build_tile_source(problem, not problem.frequency, [counts, *all_codes])

    def sum_blocks(blocks: Iterator[Block]) -> Array:
        sums = np.zeros(shape)
        for block in blocks:
            leverage = block.apply_frequency_weights(block.within_leverage)
            values = np.vstack([block.scores.T, leverage])
            for start, codes in zip(starts, all_codes):
                add_by_group(values, np.ones(1), codes[block.rows], sums[start:])
        return sums

    if source is None:
        return fit.fold_blocks(sum_blocks, shape[0] * shape[1])
    projection = np.zeros((pad_width(fit.rank + 1), problem.width + 1))
    projection[: fit.rank + 1] = fit.projection_matrix
    row_count = problem.x.row_count
    return sum_tiles_by_group(source, row_count, shape, _add_scores, projection, fit.rank, starts)


@kernel
def _add_scores(tile: Array, sums: Array, projection: Array, rank: int, starts: Array) -> None:
    """Add the scores and leverage of a tile of [x, y, counts, codes of each partition]."""
    width = projection.shape[1]
    projected = multiply(projection, tile[:width])
    leverage = sum_squares(projected[:rank])
    for row in range(0, TILE_ROWS, LANE_COUNT):
        resid = load_vector(projected, rank * TILE_ROWS + row)
        for offset in range(row, rank * TILE_ROWS, TILE_ROWS):
            store_vector(projected, offset, multiply_vectors(load_vector(projected, offset), resid))
        store_vector(projected, rank * TILE_ROWS + row, load_vector(leverage, row))
    for index in range(len(starts) - 1):
        add_tile_by_group(projected, tile[width], tile[width + 1 + index], sums[starts[index] :])
