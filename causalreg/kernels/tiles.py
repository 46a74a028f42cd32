"""Running a compiled kernel over the rows of a matrix that exists only as separate arrays.

The matrix is described by a list of `Operand`s. It is assembled `TILE_ROWS` rows at a time, in a
transposed tile that fits the L1 cache, and the last tile is padded with zeros.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from causalreg.kernels.dispatch import Function, kernel
from causalreg.kernels.vectors import (
    LANE_COUNT,
    Array,
    fill_vector,
    read_memory,
    store_vector,
    stream_vector,
)

TILE_ROWS = 256  # a multiple of 4 * LANE_COUNT

APPEND, MULTIPLY, SUBTRACT, WHITEN, LOAD_SCALE, SUBTRACT_SCALED = range(6)

_DTYPE_CODES = {
    np.dtype(name): code
    for code, name in enumerate(["float64", "int64", "float32", "int32", "int16", "int8", "uint8"])
}
_DTYPE_CODES[np.dtype(bool)] = _DTYPE_CODES[np.dtype("uint8")]


@dataclass(frozen=True, eq=False)
class Operand:
    """One step in assembling a matrix.

    Attributes
    ----------
    values : ndarray or float
        One value for each row, or a constant.
    operation : int
        `APPEND` starts a column. `MULTIPLY` and `SUBTRACT` update the latest column. `WHITEN`
        multiplies all columns so far by the square root of the values. `SUBTRACT_SCALED`
        subtracts the values times those of the `LOAD_SCALE` just before it. Both subtractions
        need a `lookup`.
    lookup : ndarray, optional
        If given, `values` are non-negative codes and the operand is ``lookup[values]``.
    """

    values: Array | float
    operation: int = APPEND
    lookup: Array | None = None


@dataclass(frozen=True, eq=False)
class TileSource:
    """The addresses of operands, in `table`, and the `arrays` that keep those addresses valid.

    numba would compile a tuple of arrays again for each length and each mix of dtypes.
    """

    table: Array
    arrays: list[Array]
    width: int

    @classmethod
    def from_operands(cls, operands: Sequence[Operand], row_count: int) -> TileSource:
        """Describe `operands`. Only an array of an unusual dtype or alignment is copied."""
        entries = []
        arrays = []
        for operand in operands:
            values = np.asarray(operand.values)
            if values.dtype not in _DTYPE_CODES or not values.flags.aligned:
                values = values.astype(float)
            if operand.operation in (SUBTRACT, SUBTRACT_SCALED):
                values = np.require(values, np.int64, ["C", "A"])
            assert values.shape in ((), (row_count,))
            arrays.append(values)
            lookup_location = (0, 0)
            if operand.lookup is not None:
                arrays.append(np.require(operand.lookup, float, "A"))
                lookup_location = _locate_array(arrays[-1])
            dtype_code = _DTYPE_CODES[values.dtype]
            entries.append(
                (operand.operation, dtype_code, *_locate_array(values), *lookup_location)
            )
        width = sum(operand.operation == APPEND for operand in operands)
        return cls(np.array(entries, np.intp).reshape(-1, 6), arrays, width)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A TileSource holds memory addresses, so it cannot be pickled or copied.")

    def run(self, function: Function, rows: slice, *arguments: Any) -> None:
        """Call the compiled kernel ``function(tile, *arguments)`` on each tile of `rows`."""
        from causalreg.kernels.compiler import compile_kernel

        run_tiles = compile_kernel(_run_tiles, function)
        run_tiles(self.table, self.width, rows.start, rows.stop, arguments)


def _locate_array(array: Array) -> tuple[int, int]:
    """Return the address of a vector or a scalar, and its stride in elements."""
    return array.ctypes.data, array.strides[0] // array.itemsize if array.ndim else 0


callback: Function  # `compile_kernel` binds it


@kernel
def _run_tiles(table: Array, width: int, start: int, stop: int, arguments: tuple[Any, ...]) -> None:
    tile = allocate_aligned(width, TILE_ROWS)
    scratch = allocate_aligned(1, TILE_ROWS)[0]
    for first_row in range(start, stop, TILE_ROWS):
        _load_tile(table, first_row, min(TILE_ROWS, stop - first_row), tile, scratch)
        callback(tile, *arguments)  # noqa: F821


@kernel
def allocate_aligned(row_count: int, column_count: int) -> Array:
    """Return an uninitialized float64 matrix that starts at a multiple of the vector size."""
    size = row_count * column_count
    buffer = np.empty(size + LANE_COUNT)
    start = -np.intp(buffer.ctypes.data // 8) % LANE_COUNT
    return buffer[start : start + size].reshape(row_count, column_count)


@kernel
def _load_tile(table: Array, start: int, count: int, tile: Array, scratch: Array) -> None:
    column = -1
    for entry in table:
        operation = entry[0]
        if operation == APPEND:
            column += 1
        values = tile[column] if operation == APPEND else scratch
        if operation in (SUBTRACT, SUBTRACT_SCALED):
            _subtract_lookup(entry, start, count, tile[column], scratch)
            continue
        _read_operand(entry, start, count, values)
        if operation == MULTIPLY:
            for row in range(count):
                tile[column, row] *= values[row]
        elif operation == WHITEN:
            for row in range(count):
                values[row] = np.sqrt(values[row])
            for index in range(column + 1):
                for row in range(count):
                    tile[index, row] *= values[row]
    for index in range(len(tile)):
        for row in range(count, TILE_ROWS):
            tile[index, row] = 0.0


@kernel
def _subtract_lookup(entry: Array, start: int, count: int, values: Array, scales: Array) -> None:
    codes_address, lookup_address, stride = entry[2] + 8 * start, entry[4], entry[5]
    if entry[0] == SUBTRACT:
        for row in range(count):
            index = read_memory(codes_address, row, np.int64) * stride
            values[row] -= read_memory(lookup_address, index, np.float64)
    else:
        for row in range(count):
            index = read_memory(codes_address, row, np.int64) * stride
            values[row] -= read_memory(lookup_address, index, np.float64) * scales[row]


@kernel
def _read_operand(entry: Array, start: int, count: int, values: Array) -> None:
    dtype_code, address, stride = entry[1], entry[2], entry[3]
    if dtype_code == 0 and stride == 0:
        constant = fill_vector(read_memory(address, 0, np.float64))
        for row in range(0, TILE_ROWS, LANE_COUNT):
            store_vector(values, row, constant)
    elif dtype_code == 0 and stride == 1 and count == TILE_ROWS:
        for row in range(0, TILE_ROWS, LANE_COUNT):
            store_vector(values, row, stream_vector(address + 8 * (start + row), 8 * TILE_ROWS))
    elif dtype_code == 1:
        for row in range(count):
            values[row] = read_memory(address, (start + row) * stride, np.int64)
    else:
        for row in range(count):
            values[row] = _read_value(address, (start + row) * stride, dtype_code)
    lookup_address, lookup_stride = entry[4], entry[5]
    if lookup_address:
        for row in range(count):
            index = int(values[row]) * lookup_stride
            values[row] = read_memory(lookup_address, index, np.float64)


@kernel
def _read_value(address: int, index: int, dtype_code: int) -> np.float64:
    if dtype_code == 0:
        return np.float64(read_memory(address, index, np.float64))
    if dtype_code == 2:
        return np.float64(read_memory(address, index, np.float32))
    if dtype_code == 3:
        return np.float64(read_memory(address, index, np.int32))
    if dtype_code == 4:
        return np.float64(read_memory(address, index, np.int16))
    if dtype_code == 5:
        return np.float64(read_memory(address, index, np.int8))
    return np.float64(read_memory(address, index, np.uint8))
