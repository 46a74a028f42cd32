"""Weighted cross-tabulations of two factors: the off-diagonal blocks of D'WD for dummies D."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from causalreg.inputs import Array, Groups
from causalreg.inputs.groups import argsort_codes
from causalreg.inputs.slopes import scale_by_slope
from causalreg.kernels import reduce_in_threads, select_kernel, should_compile, split_range
from causalreg.kernels.column_scans import make_read_only
from causalreg.kernels.crosstabs import add_normal_product, add_to_cells, index_cells
from causalreg.kernels.tiles import allocate_aligned
from causalreg.kernels.vectors import LANE_COUNT

type Crosstab = Any  # an ndarray or a CSR array

_MAX_DENSE_CELLS_PER_ROW = 2


@dataclass(frozen=True, eq=False)
class SparsityPattern:
    """The cells of a cross-tabulation that contain rows. It does not depend on the weights.

    Attributes
    ----------
    cell_codes : ndarray of int, optional
        The index of each row's cell among the stored cells; None if every cell is stored.
    csr_indices : tuple of ndarray
        The `indices`, which can be unsorted, and the `indptr` of a CSR array.
    """

    first: Groups
    second: Groups
    cell_codes: Array | None = None
    csr_indices: tuple[Array, ...] = ()

    def sum_weights(self, weights: Array | None) -> Crosstab:
        """Sum `weights` in each cell, or count the rows if `weights` is None."""
        shape = (self.first.count, self.second.count)
        add_weights = select_kernel(add_to_cells, len(self.first))
        row_weights = make_read_only(np.zeros(0) if weights is None else weights, float)
        if self.cell_codes is None:
            table = np.zeros(shape)
            add_weights(*_get_codes(self.first, self.second), row_weights, table)
            return table
        sums = np.zeros((len(self.csr_indices[0]), 1))
        no_codes = make_read_only(np.zeros(0), np.intp)
        add_weights(make_read_only(self.cell_codes, np.intp), no_codes, row_weights, sums)
        return sparse.csr_array((sums[:, 0], *self.csr_indices), shape)


def sum_level_weights(factor: Groups, weights: Array | None) -> Array:
    """Return ``factor.sum(weights)`` for a vector of `weights`. No code may be missing."""
    is_plain = type(factor) is Groups and factor.count > 1
    if weights is None or not is_plain or not should_compile(len(factor)):
        return factor.sum(weights)
    sums = np.zeros((factor.count, 1))
    codes, no_codes = make_read_only(factor.codes, np.intp), make_read_only(np.zeros(0), np.intp)
    select_kernel(add_to_cells, len(factor))(codes, no_codes, make_read_only(weights, float), sums)
    return sums[:, 0]


def is_dense_smaller(shape: tuple[int, int], row_count: int) -> bool:
    """Return whether a cross-tabulation of `row_count` rows should store every cell."""
    return shape[0] * shape[1] <= _MAX_DENSE_CELLS_PER_ROW * row_count


def find_sparsity_pattern(first: Groups, second: Groups) -> SparsityPattern:
    """Find the pairs of levels of `first` and `second` that occur."""
    row_count = len(first)
    if is_dense_smaller((first.count, second.count), row_count):
        return SparsityPattern(first, second)
    needs_order = should_compile(row_count) and not first.is_sorted
    order = argsort_codes(first.codes, first.count) if needs_order else np.zeros(0, np.intp)
    index_type = _select_index_type(row_count)
    cell_codes = np.empty(row_count, np.intp)
    indices: Array = np.empty(row_count, index_type)
    pointers: Array = np.empty(first.count + 1, index_type)
    cell_count = select_kernel(index_cells, row_count)(
        *_get_codes(first, second), order, second.count, (cell_codes, indices, pointers)
    )
    return SparsityPattern(first, second, cell_codes, (indices[:cell_count], pointers))


def _select_index_type(entry_count: int) -> type:
    return np.int32 if entry_count < 2**31 else np.int64


def _get_codes(first: Groups, second: Groups) -> tuple[Array, Array]:
    return make_read_only(first.codes, np.intp), make_read_only(second.codes, np.intp)


def multiply_normal_matrix(crosstab: Crosstab, scales: Array, vectors: Array) -> Array:
    """Return C' diag(`scales`) C @ `vectors`, for the CSR array C in `crosstab`."""
    if not should_compile(crosstab.nnz):
        return np.asarray(crosstab.T @ (crosstab @ vectors * scales[:, None]))
    add_product = select_kernel(add_normal_product, crosstab.nnz)
    index_type = _select_index_type(crosstab.nnz)
    pointers, indices = crosstab.indptr, crosstab.indices
    pointers, indices = np.asarray(pointers, index_type), np.asarray(indices, index_type)
    min_entry_count = max(1 << 18, 8 * len(vectors))
    chunks = split_range(len(scales), len(scales) * min_entry_count // crosstab.nnz)

    def multiply_rows(lanes: Array, rows: slice) -> Array:
        product = allocate_aligned(len(lanes), LANE_COUNT)
        product[:] = 0
        add_product(pointers[rows.start :], indices, crosstab.data, scales[rows], lanes, product)
        return product

    products = []
    for start in range(0, vectors.shape[1], LANE_COUNT):
        columns = vectors[:, start : start + LANE_COUNT]
        lanes = allocate_aligned(len(vectors), LANE_COUNT)
        lanes[:] = 0
        lanes[:, : columns.shape[1]] = columns
        products.append(reduce_in_threads(partial(multiply_rows, lanes), chunks))
    return np.hstack(products)[:, : vectors.shape[1]]


def build_crosstab(first: Groups, others: Sequence[Groups], weights: Array | None) -> Crosstab:
    """Return the cross-tabulations of `first` with each of `others`, side by side in CSR format."""
    weights = scale_by_slope(first, weights)
    return join_crosstabs(
        [find_sparsity_pattern(first, f).sum_weights(scale_by_slope(f, weights)) for f in others]
    )


def join_crosstabs(crosstabs: Sequence[Crosstab]) -> Crosstab:
    """Concatenate the columns of `crosstabs` in a new CSR array."""
    parts = [sparse.csr_array(crosstab) for crosstab in crosstabs]
    return sparse.hstack(parts, format="csr").sorted_indices()


def stack_crosstabs(crosstabs: Sequence[Crosstab]) -> Crosstab:
    """Concatenate the rows of `crosstabs`, which have the same format."""
    if len(crosstabs) == 1:
        return crosstabs[0]
    return (
        sparse.vstack(crosstabs, "csr") if sparse.issparse(crosstabs[0]) else np.vstack(crosstabs)
    )


def convert_to_dense(crosstab: Crosstab) -> Array:
    """Return `crosstab` as an ndarray."""
    return np.asarray(crosstab.toarray() if sparse.issparse(crosstab) else crosstab)


def scale_rows(crosstab: Crosstab, scales: Array) -> Crosstab:
    """Multiply each row of `crosstab` by its entry of `scales`."""
    if not sparse.issparse(crosstab):
        return crosstab * scales[:, None]
    values = crosstab.data * np.repeat(scales, np.diff(crosstab.indptr))
    return sparse.csr_array((values, crosstab.indices, crosstab.indptr), crosstab.shape)


def count_components(crosstab: Crosstab) -> int:
    """Count the connected components of the graph that joins the rows and columns of `crosstab`."""
    from scipy.sparse.csgraph import connected_components  # slow to import, and rarely needed

    row_count, column_count = crosstab.shape
    sample_size = 3 * column_count + 100  # in well-mixed data these rows connect all columns
    if row_count > 4 * sample_size and count_components(crosstab[:sample_size]) == 1:
        return 1
    crosstab = sparse.csr_array(crosstab)
    # Joining each row's columns to its first column leaves a graph on the columns alone.
    first_columns = np.repeat(crosstab.indices[crosstab.indptr[:-1]], np.diff(crosstab.indptr))
    is_edge = first_columns != crosstab.indices
    edges = (np.ones(is_edge.sum()), (first_columns[is_edge], crosstab.indices[is_edge]))
    graph = sparse.coo_array(edges, (column_count, column_count))
    return int(connected_components(graph, directed=False, return_labels=False))
