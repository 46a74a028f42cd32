"""Threaded passes that add the rows of tiles to per-group sums."""

from typing import Any

import numpy as np

from causalreg.kernels.dispatch import Function, kernel
from causalreg.kernels.threads import MIN_CHUNK_ROWS, reduce_in_threads, split_range
from causalreg.kernels.tiles import TileSource, allocate_aligned
from causalreg.kernels.vectors import (
    LANE_COUNT,
    Array,
    fill_vector,
    load_transposed,
    load_vector,
    multiply_add,
    store_vector,
    stream_vector,
)

_MIN_ROWS_PER_GROUP = 4  # in a chunk; each chunk has its own sums, which must be cleared and added


def pad_width(width: int) -> int:
    """Round `width` up to whole vectors. Adding to a row that straddles cache lines is slow."""
    return -(-width // LANE_COUNT) * LANE_COUNT


def allocate_rows(row_count: int, width: int) -> Array:
    """Return an uninitialized, aligned matrix whose rows are padded to whole vectors."""
    return allocate_aligned(row_count, pad_width(width))


def sum_tiles_by_group(
    source: TileSource, row_count: int, shape: tuple[int, int], function: Function, *arguments: Any
) -> Array:
    """Run ``function(tile, sums, *arguments)`` on all rows, and return `sums` in `shape`.

    The kernel receives `sums` with padded rows.
    """

    def sum_chunk(rows: slice) -> Array:
        sums = allocate_rows(*shape)
        sums.fill(0)
        source.run(function, rows, sums, *arguments)
        return sums

    chunks = split_range(row_count, max(MIN_CHUNK_ROWS, _MIN_ROWS_PER_GROUP * shape[0]))
    return reduce_in_threads(sum_chunk, chunks)[:, : shape[1]]


@kernel
def add_tile_by_group(values: Array, weights: Array, codes: Array, sums: Array) -> None:
    """Like `primitives.add_by_group`, for a tile's rows and padded `sums`; compiled only."""
    width, row_count = values.shape
    address = np.intp(sums.ctypes.data)
    for panel in range(0, width, LANE_COUNT):
        for row in range(row_count):  # prefetch, so that the cache misses overlap
            stream_vector(address, 8 * (int(codes[row]) * width + panel))
        previous_offset = -1
        total = fill_vector(0.0)
        for start in range(0, row_count, LANE_COUNT):
            vectors = load_transposed(values, panel, start)
            for lane in range(LANE_COUNT):
                index = np.uintp(start + lane)
                offset = int(codes[index]) * width + panel
                if offset != previous_offset:  # a run of one group stays in a register
                    total = load_vector(sums, offset)
                    previous_offset = offset
                total = multiply_add(vectors[lane], fill_vector(weights[index]), total)
                store_vector(sums, offset, total)
