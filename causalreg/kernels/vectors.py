"""Vectors of `LANE_COUNT` floats and raw memory access, for the loops of primitives.

These definitions state the meaning. `intrinsics` gives numba the machine instructions, which LLVM
splits into whatever registers the processor has. Compiled code checks no bounds.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Offset = int | np.integer[Any]
type Vector = NDArray[np.float64]

LANE_COUNT = 8


def load_vector(array: Array, offset: Offset) -> Vector:
    """Return the vector at the flat `offset` of a C-contiguous float64 `array`."""
    return array.reshape(-1)[offset : offset + LANE_COUNT].copy()


def load_transposed(values: Array, column: int, row: int) -> tuple[Vector, ...]:
    """Return a vector for each of `LANE_COUNT` rows of the (columns, rows) C-contiguous `values`.

    The square starts at `column` and `row`. Entries outside `values` are zero.
    """
    square = values[column : column + LANE_COUNT, row : row + LANE_COUNT]
    return tuple(np.pad(square, [(0, LANE_COUNT - size) for size in square.shape]).T)


def store_vector(array: Array, offset: Offset, vector: Vector) -> None:
    """Write `vector` at the flat `offset` of a C-contiguous float64 `array`."""
    array.reshape(-1)[offset : offset + LANE_COUNT] = vector


def fill_vector(value: float) -> Vector:
    """Return a vector with `value` in every lane."""
    return np.full(LANE_COUNT, value)


def multiply_vectors(left: Vector, right: Vector) -> Vector:
    """Return left * right."""
    return left * right


def multiply_add(left: Vector, right: Vector, addend: Vector) -> Vector:
    """Return left * right + addend."""
    return left * right + addend


def sum_lanes(vector: Vector) -> float:
    """Return the sum of the lanes of `vector`."""
    return float(vector.sum())


def read_memory(address: int, index: int, dtype: Any) -> Any:
    """Return element `index` of the array of `dtype` that starts at `address`."""
    size = np.dtype(dtype).itemsize
    return np.frombuffer(ctypes.string_at(int(address + index * size), size), dtype)[0]


def stream_vector(address: int | np.intp, distance: int) -> Vector:
    """Return the vector at `address`, and prefetch the memory `distance` bytes after it.

    A prefetch never faults, so that memory may lie beyond the array.
    """
    return np.frombuffer(ctypes.string_at(int(address), 8 * LANE_COUNT))
