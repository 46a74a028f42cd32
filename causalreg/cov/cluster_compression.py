"""Clusters reduced to a few rows each, with the same cross-products."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from causalreg._utils.limits import BATCH_CELLS, CACHE_BATCH_CELLS, compute_batch_size
from causalreg.engine import Block, Fit
from causalreg.engine.passes import MAX_COMPILED_WIDTH
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, Groups
from causalreg.kernels import iter_in_threads, select_kernel, should_compile
from causalreg.kernels.group_grams import (
    add_group_grams,
    allocate_group_grams,
    count_packed_cells,
    factorize_group_grams,
)
from causalreg.linalg import qr

_BATCH_ROWS = 8192
_MIN_GRAM_CELLS = 1 << 16  # all clusters' Gram matrices may take this much, however few the rows
_MAX_GRAM_CELLS = 1 << 22
_MAX_GATHERED_CELLS = 50_000_000


def compress_fit_columns(
    fit: Fit, groups: Groups, build_columns: Callable[[Block], Array], subset: Array | None = None
) -> Iterator[tuple[Array, Array]]:
    """Compress some columns of a fit by cluster; see `compress_clusters`."""
    if fit.problem.is_partitioned:
        if groups.count * fit.rank**2 > _MAX_GATHERED_CELLS:
            raise CausalregError(
                f"On Dask, CR2 and CR3 hold a {fit.rank} × {fit.rank} summary of each of the "
                f"{groups.count:,} clusters; the limit is {_MAX_GATHERED_CELLS:,} numbers. Use CR1."
            )
        codes, rows = fit.reduce(
            lambda part: flatten_batches(
                compress_fit_columns(part, part.groups(groups), build_columns)
            ),
            partial(_merge_partition_summaries, groups.count),
        )
        return _recompress_rows(codes, rows, groups.count, subset)

    def build_values(block: Block) -> Array:
        values, counts = build_columns(block), block.counts
        return values if counts is None else values * np.sqrt(counts)

    if subset is None and should_compile(len(groups)):
        width = len(build_values(fit.block(slice(0, 1))))
        max_cells = np.clip(len(groups) * width // 2, _MIN_GRAM_CELLS, _MAX_GRAM_CELLS)
        if width <= MAX_COMPILED_WIDTH and groups.count * width**2 <= max_cells:
            return _compress_by_grams(fit, groups, build_values, width)
    return compress_clusters(groups, lambda rows: build_values(fit.block(rows)), subset)


def _compress_by_grams(
    fit: Fit, groups: Groups, build_values: Callable[[Block], Array], width: int
) -> Iterator[tuple[Array, Array]]:
    """Compress through each cluster's Gram matrix, which needs no sorting of the rows.

    The columns are in the basis of Q, where cross-products lose no accuracy.
    """
    add_grams = select_kernel(add_group_grams, len(groups))

    def sum_grams(blocks: Iterator[Block]) -> Array:
        grams = allocate_group_grams(groups.count, width)
        for block in blocks:
            values = np.ascontiguousarray(build_values(block))
            add_grams(values, np.array(groups.codes[block.rows], np.intp), grams)
        return grams

    grams = fit.fold_blocks(sum_grams, 8 * groups.count * count_packed_cells(width))
    # These batches are small, so that the threads that adjust them stay in cache.
    step = compute_batch_size(width**2, CACHE_BATCH_CELLS)
    for start in range(0, groups.count, step):
        batch = grams[start : start + step]
        factors = np.zeros((len(batch), width, width))
        select_kernel(factorize_group_grams, len(groups))(batch, factors)
        yield np.arange(start, start + len(batch)), factors


def compress_clusters(
    groups: Groups, build_rows: Callable[[Array], Array], subset: Array | None = None
) -> Iterator[tuple[Array, Array]]:
    """Yield batches of cluster codes and their (clusters, rows, columns) values.

    `build_rows` gives the columns at some row indices, transposed. A cluster with more rows than
    columns is replaced by its R factor. `subset` selects clusters by code.
    """
    order, sizes = groups.order, groups.sizes
    starts = np.cumsum(sizes) - sizes
    clusters = np.flatnonzero(sizes) if subset is None else subset
    if not len(clusters):
        return
    width = len(build_rows(order[:1]))
    max_row_count = max(min(_BATCH_ROWS, BATCH_CELLS // width), 2 * width)

    def compress_batch(batch: Array) -> tuple[Array, Array]:
        height = int(sizes[batch[0]])
        compressed = np.zeros((1, 0, width))
        for row_start in range(0, height, max_row_count):
            row_offsets = np.arange(row_start, min(row_start + max_row_count, height))
            is_real = row_offsets < sizes[batch, None]
            values = build_rows(order[starts[batch, None] + row_offsets * is_real].ravel())
            values = values.reshape(width, len(batch), -1)
            rows = (values if is_real.all() else values * is_real).transpose(1, 2, 0)
            if row_start:
                rows = np.concatenate([compressed, rows], axis=1)
            compressed = _compute_r_factors(rows)
        return batch, np.ascontiguousarray(compressed)

    batches = _split_by_size(clusters, sizes, width, max_row_count)
    yield from iter_in_threads(compress_batch, batches, len(groups))


def _split_by_size(
    clusters: Array, sizes: Array, width: int, max_row_count: int
) -> Iterator[Array]:
    """Yield batches of `clusters` of similar size, largest first. Small batches take any size."""
    clusters = clusters[np.argsort(-sizes[clusters], kind="stable")]
    similar_size_ends = np.searchsorted(-sizes[clusters], -0.8 * sizes[clusters], side="right")
    start = 0
    while start < len(clusters):
        height = int(sizes[clusters[start]])
        count = max(similar_size_ends[start] - start, BATCH_CELLS // 64 // width // height)
        stop = start + max(min(count, max_row_count // height), 1)
        yield clusters[start:stop]
        start = stop


def flatten_batches(batches: Iterator[tuple[Array, Array]]) -> tuple[Array, Array]:
    """List compressed rows with their cluster codes: the summary that a partition sends."""
    parts = [(ids.repeat(rows.shape[1]), rows.reshape(-1, rows.shape[2])) for ids, rows in batches]
    return np.concatenate([ids for ids, _ in parts]), np.vstack([rows for _, rows in parts])


def _merge_partition_summaries(count: int, *summaries: tuple[Array, Array]) -> tuple[Array, Array]:
    codes, rows = map(np.concatenate, zip(*summaries))
    return flatten_batches(_recompress_rows(codes, rows, count, None))


def _recompress_rows(
    codes: Array, rows: Array, count: int, subset: Array | None
) -> Iterator[tuple[Array, Array]]:
    return compress_clusters(
        Groups(codes, pd.RangeIndex(count)), lambda indices: rows[indices].T, subset
    )


def _compute_r_factors(rows: Array) -> Array:
    if rows.shape[1] <= rows.shape[2]:
        return rows
    # NumPy's batched routine is the slower one on tall matrices. On large ones SciPy's BLAS would
    # start threads, which then compete with those of NumPy's.
    if 4000 < rows[0].size < 120_000 and rows.shape[2] < 48:
        return np.array([qr.compute_r_factor(cluster) for cluster in rows])
    return np.asarray(np.linalg.qr(rows, mode="r"))
