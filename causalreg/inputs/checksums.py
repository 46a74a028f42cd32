"""Checksums that detect writes to a buffer that a fit shares with the user's table."""

import numpy as np

from causalreg.inputs.groups import Array
from causalreg.kernels.column_scans import scan_columns
from causalreg.kernels.dispatch import MIN_COMPILED_ROWS

MAX_COPIED_ROWS = 10_000
"""Columns up to this length are copied. Longer columns are read in place, with a checksum."""

_BLOCK_SIZE = 512
_SAMPLED_BLOCK_COUNT = 8
# Distinct weights detect a permutation. Odd weights are invertible when integers wrap around.
_WEIGHTS = np.arange(1, 2 * _BLOCK_SIZE, 2)


def is_scannable(values: Array) -> bool:
    """Return whether the checksums of `values` come from the compiled `scan_columns`."""
    is_word = values.dtype.itemsize == 8 and values.dtype.isnative and values.flags.aligned
    return is_word and len(values) >= MIN_COMPILED_ROWS


def compute_checksums(values: Array, block_step: int = 1) -> Array:
    """Return a weighted sum of every `block_step`-th block of `values`. The last can be shorter.

    A sum is finite only if its values are, so this pass also replaces `np.isfinite`. It uses
    `einsum` because the rounding of BLAS depends on the thread count.
    """
    if values.dtype.kind == "b":
        values = values.view(np.uint8)
    weights = _WEIGHTS.astype(values.dtype)
    block_count, remainder = divmod(len(values), _BLOCK_SIZE)
    blocks = values[: block_count * _BLOCK_SIZE].reshape(-1, _BLOCK_SIZE)
    checksums = np.empty(block_count // block_step + 1, values.dtype)
    np.einsum("ij,j->i", blocks[::block_step], weights, out=checksums[: len(blocks[::block_step])])
    if block_count % block_step == 0:
        checksums[-1] = np.einsum("j,j->", values[len(values) - remainder :], weights[:remainder])
    return checksums


def find_changed_column(columns: dict[str, tuple[Array, Array]], sampled: bool) -> str | None:
    """Return the name of a column that no longer has its checksums, or None.

    `columns` maps each name to its values and their checksums. If `sampled` is true, only a few
    blocks of each are tested.
    """
    scanned = [name for name, (values, _) in columns.items() if is_scannable(values)]
    if scanned:
        expected = np.array([columns[name][1] for name in scanned])
        step = _choose_block_step(expected.shape[1], sampled)
        actual, _ = scan_columns([columns[name][0] for name in scanned], step)
        is_changed = (actual != expected[:, ::step]).any(axis=1)
        if is_changed.any():
            return scanned[int(is_changed.argmax())]
    for name, (values, checksums) in columns.items():
        step = _choose_block_step(len(checksums), sampled)
        if name not in scanned and (compute_checksums(values, step) != checksums[::step]).any():
            return name
    return None


def _choose_block_step(block_count: int, sampled: bool) -> int:
    return max(block_count // _SAMPLED_BLOCK_COUNT, 1) if sampled else 1
