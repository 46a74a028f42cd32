"""Group codes of 64-bit keys and of text, in order of first appearance, by a hash table."""

import numpy as np

from causalreg.kernels.column_scans import make_read_only
from causalreg.kernels.dispatch import kernel, select_kernel
from causalreg.kernels.threads import map_in_threads, split_range
from causalreg.kernels.vectors import Array, read_memory

_MULTIPLIER = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio
_INITIAL_TABLE_BITS = 14
_MAX_PACKED_BYTES = 7  # text up to this length is its own key; the last byte holds the length
_MIN_TASK_ROWS = 1 << 17

type TextBuffers = tuple[Array, Array]
"""Arrow's layout of text: the int64 offsets of the rows, and their UTF-8 bytes."""


def factorize_keys(keys: Array) -> tuple[Array, Array]:
    """Return the code of each of the int64 `keys`, and the first row that has each code."""
    insert_keys = select_kernel(_insert_keys, len(keys))
    keys = make_read_only(keys, np.int64)
    codes = np.empty(len(keys), np.intp)
    first_rows = np.empty(0, np.intp)
    row = 0
    bits = _INITIAL_TABLE_BITS
    while row < len(keys):  # the table is a third full: move its keys to a larger one
        table = np.zeros((1 << bits, 2), np.int64)
        count = len(first_rows)
        new_rows = np.empty(len(table) // 3, np.intp)
        earlier_keys = make_read_only(keys[first_rows], np.int64)
        insert_keys(earlier_keys, 0, table, bits, 0, np.empty(count, np.intp), new_rows)
        new_rows[:count] = first_rows
        row, count = insert_keys(keys, row, table, bits, count, codes, new_rows)
        first_rows = new_rows[:count]
        bits = min(bits + 5, max(bits + 1, (3 * len(keys)).bit_length()))
    return codes, first_rows


@kernel
def _insert_keys(
    keys: Array, start: int, table: Array, bits: int, count: int, codes: Array, first_rows: Array
) -> tuple[int, int]:
    """Code rows from `start` until `first_rows` is full. Return the next row and the code count.

    A row of `table` holds a key and its code plus one, or zeros.
    """
    mask = np.uint64(len(table) - 1)
    for row in range(start, len(keys)):
        key = keys[row]
        slot = _mix_bits(np.uint64(key)) * np.uint64(_MULTIPLIER) >> np.uint64(64 - bits)
        while table[slot, 0] != key and table[slot, 1] != 0:
            slot = (slot + np.uint64(1)) & mask
        if table[slot, 1] == 0:
            if count == len(first_rows):
                return row, count
            first_rows[count] = row
            count += 1
            table[slot, 0] = key
            table[slot, 1] = count
        codes[row] = table[slot, 1] - 1
    return len(keys), count


@kernel
def _mix_bits(bits: np.uint64) -> np.uint64:
    product = bits * np.uint64(_MULTIPLIER)
    return product ^ (product >> np.uint64(32))


def compute_text_keys(text: TextBuffers) -> Array:
    """Return an int64 key for each row. Only negative keys are hashes, and can collide."""
    offsets, data = text
    keys = np.empty(len(offsets) - 1, np.uint64)
    write_keys = select_kernel(_write_text_keys, len(keys))
    map_in_threads(
        lambda rows: write_keys(offsets[rows.start :], data.ctypes.data, len(data), keys[rows]),
        split_range(len(keys), _MIN_TASK_ROWS),
    )
    return keys.view(np.int64)


@kernel
def _write_text_keys(offsets: Array, address: int, size: int, keys: Array) -> None:
    for row in range(len(keys)):
        start = offsets[row]
        length = offsets[row + 1] - start
        key = np.uint64(length) << np.uint64(56)
        if length <= _MAX_PACKED_BYTES:
            key |= _read_word(address, size, start, length)
        else:
            for index in range(0, length, 8):
                key = _mix_bits(key ^ _read_word(address, size, start + index, length - index))
            key |= np.uint64(1 << 63)
        keys[row] = key


def has_text_collision(text: TextBuffers, codes: Array, levels: TextBuffers) -> bool:
    """Return whether any row of `text` differs from the row of `levels` that its code names."""
    offsets, data = text
    level_offsets, level_data = levels
    find_difference = select_kernel(_find_text_difference, len(codes))
    locations = (data.ctypes.data, len(data), level_data.ctypes.data, len(level_data))
    differences = map_in_threads(
        lambda rows: find_difference(offsets[rows.start :], codes[rows], level_offsets, locations),
        split_range(len(codes), _MIN_TASK_ROWS),
    )
    return any(differences)


@kernel
def _find_text_difference(
    offsets: Array, codes: Array, level_offsets: Array, locations: tuple[int, int, int, int]
) -> bool:
    address, size, level_address, level_size = locations
    for row in range(len(codes)):
        start = offsets[row]
        length = offsets[row + 1] - start
        level_start = level_offsets[codes[row]]
        if level_offsets[codes[row] + 1] - level_start != length:
            return True
        for index in range(0, length, 8):
            word = _read_word(address, size, start + index, length - index)
            if word != _read_word(level_address, level_size, level_start + index, length - index):
                return True
    return False


@kernel
def _read_word(address: int, size: int, start: int, length: int) -> np.uint64:
    """Return up to 8 of `length` bytes from `start`, in a little-endian buffer of `size` bytes."""
    word = np.uint64(0)
    if start + 8 <= size:
        word = read_memory(address + start, 0, np.uint64)
    else:
        for index in range(size - start):
            byte = np.uint64(read_memory(address, start + index, np.uint8))
            word |= byte << np.uint64(8 * index)
    if length < 8:
        word &= (np.uint64(1) << np.uint64(8 * length)) - np.uint64(1)
    return word
