"""Cross-tabulations of two sets of codes, and products with them in CSR format."""

import numpy as np

from causalreg.kernels.dispatch import kernel
from causalreg.kernels.vectors import (
    LANE_COUNT,
    Array,
    fill_vector,
    load_vector,
    multiply_add,
    multiply_vectors,
    store_vector,
)


def _add_to_cells_in_loops(first: Array, second: Array, weights: Array, table: Array) -> None:
    for row in range(len(first)):
        column = np.uintp(second[row] if len(second) else 0)
        table[np.uintp(first[row]), column] += weights[row] if len(weights) else 1.0


@kernel(compiled=_add_to_cells_in_loops)
def add_to_cells(first: Array, second: Array, weights: Array, table: Array) -> None:
    """Add each row's weight to ``table[first, second]``. An empty `second` is 0 and `weights` 1."""
    keys = first * table.shape[1] + second if len(second) else first
    table += np.bincount(keys, weights if len(weights) else None, table.size).reshape(table.shape)


def _index_cells_in_loops(
    first: Array, second: Array, order: Array, second_count: int, outputs: tuple[Array, ...]
) -> int:
    cell_codes, indices, pointers = outputs
    latest_cells = np.full(second_count, -1)
    cell_count = row_start = 0
    level = -1
    for position in range(len(first)):
        row = order[position] if len(order) else position
        while level < first[row]:
            level += 1
            pointers[level] = row_start = cell_count
        column = np.uintp(second[row])
        if latest_cells[column] < row_start:
            latest_cells[column] = cell_count
            indices[cell_count] = column
            cell_count += 1
        cell_codes[row] = latest_cells[column]
    for remaining in range(level + 1, len(pointers)):
        pointers[remaining] = cell_count
    return cell_count


@kernel(compiled=_index_cells_in_loops)
def index_cells(
    first: Array, second: Array, order: Array, second_count: int, outputs: tuple[Array, ...]
) -> int:
    """Index the distinct pairs of codes by increasing `first`, and return their count.

    `order` sorts `first`, or is empty if it is sorted. `outputs` receives each row's number, and
    the `indices` and `indptr` of a CSR array. The compiled loop leaves `indices` unsorted.
    """
    cell_codes, indices, pointers = outputs
    cells, cell_codes[:] = np.unique(first * second_count + second, return_inverse=True)
    indices[: len(cells)] = cells % second_count
    pointers[:] = np.searchsorted(cells, np.arange(len(pointers)) * second_count)
    return len(cells)


@kernel
def add_normal_product(
    pointers: Array, indices: Array, values: Array, scales: Array, vectors: Array, product: Array
) -> None:
    """Add C' diag(`scales`) C @ `vectors` to `product`, for some rows of a CSR array C.

    Both arrays have `LANE_COUNT` columns. Use it only compiled: it has no NumPy form.
    """
    for row in range(len(scales)):
        total = fill_vector(0.0)
        for entry in range(np.uintp(pointers[row]), np.uintp(pointers[row + 1])):
            vector = load_vector(vectors, np.intp(indices[entry]) * LANE_COUNT)
            total = multiply_add(fill_vector(values[entry]), vector, total)
        total = multiply_vectors(total, fill_vector(scales[row]))
        for entry in range(np.uintp(pointers[row]), np.uintp(pointers[row + 1])):
            offset = np.intp(indices[entry]) * LANE_COUNT
            vector = multiply_add(fill_vector(values[entry]), total, load_vector(product, offset))
            store_vector(product, offset, vector)
