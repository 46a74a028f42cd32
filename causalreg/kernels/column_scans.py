"""Single passes over raw columns: checksums, and counts of integer codes."""

from collections.abc import Sequence

import numpy as np

from causalreg.kernels.dispatch import kernel, select_kernel
from causalreg.kernels.threads import map_in_threads, split_range
from causalreg.kernels.vectors import Array, read_memory

SCAN_BLOCK_ROWS = 2048  # of a row-major table, a block of every column stays in the L2 cache

_MIN_TASK_CELLS = 1 << 20
_EXPONENT_MASK = 0x7FF << 52


def scan_columns(columns: Sequence[Array], block_step: int = 1) -> tuple[Array, Array]:
    """Read every `block_step`-th block of aligned 8-byte `columns` of equal length.

    Returns
    -------
    checksums : ndarray of shape (columns, blocks)
        They depend on the bits, so they are also defined for NaN.
    is_finite : ndarray of shape (columns,)
        Whether the bits that were read, taken as float64, are all finite.
    """
    row_count = len(columns[0])
    table = np.array([(column.ctypes.data, column.strides[0] // 8) for column in columns], np.intp)
    starts = np.arange(0, row_count, SCAN_BLOCK_ROWS * block_step)
    results = np.empty((len(columns), len(starts), 2), np.uint64)
    scan_blocks = select_kernel(_scan_blocks, row_count)
    # Columns of a row-major table share cache lines, so they are read together.
    is_interleaved = bool((table[:, 1] != 1).any())
    min_block_count = _MIN_TASK_CELLS // (SCAN_BLOCK_ROWS * len(columns))
    map_in_threads(
        lambda task: scan_blocks(
            table, row_count, starts, task.start, task.stop, is_interleaved, results
        ),
        split_range(len(starts), min_block_count),
    )
    return results[:, :, 0].copy(), ~results[:, :, 1].any(axis=1)


@kernel
def _scan_blocks(
    table: Array,
    row_count: int,
    starts: Array,
    first_block: int,
    stop_block: int,
    is_interleaved: bool,
    results: Array,
) -> None:
    block_count = stop_block - first_block
    for index in range(block_count * len(table)):
        if is_interleaved:
            block, column = divmod(index, len(table))
        else:
            column, block = divmod(index, block_count)
        block += first_block
        stride = table[column, 1]
        address = table[column, 0] + 8 * stride * starts[block]
        checksum = np.uint64(0)
        carries = np.uint64(0)
        for row in range(min(SCAN_BLOCK_ROWS, row_count - starts[block])):
            bits = read_memory(address, row * stride, np.uint64)
            # The weights detect a permutation; the shift, an even number of sign changes.
            folded = np.uint32(bits ^ (bits >> np.uint64(32)))
            checksum += bits + np.uint64(folded) * np.uint64(np.uint32(2 * row + 2))
            # Only the exponent of NaN and infinity carries into the highest bit.
            carries |= (bits & np.uint64(_EXPONENT_MASK)) + np.uint64(1 << 52)
        results[column, block, 0] = checksum
        results[column, block, 1] = carries >> np.uint64(63)


def count_codes(codes: Array, count: int) -> Array:
    """Return the number of rows with each code in [0, `count`). The code -1 is not counted."""
    sizes = np.zeros(count + 1, np.intp)
    select_kernel(_add_counts, len(codes))(make_read_only(codes, np.intp), sizes)
    return sizes[1:]


@kernel
def _add_counts(codes: Array, sizes: Array) -> None:
    for row in range(len(codes)):
        sizes[np.uintp(codes[row] + 1)] += 1


def make_read_only(values: Array, dtype: type) -> Array:
    """Return a contiguous read-only view or copy, so that a kernel has only one signature."""
    view: Array = np.require(values, dtype, ["C", "A"]).view(np.ndarray)
    view.flags.writeable = False
    return view
