"""Comparisons between literals and columns that are stored in less than double precision."""

from typing import Any

import numpy as np

from causalreg.inputs.groups import Array


def round_to_column_precision(literals: Any, values: Any) -> Array:
    """Round numeric `literals` to the dtype of the column `values`, and return them as float64.

    float32(0.08) is less than 0.08, so a row stored as 0.08 equals that literal only after this
    rounding. Only float32 and float16 `values` change the literals. A literal outside the range
    of that dtype keeps its value.
    """
    exact = np.asarray(literals, float)
    dtype = getattr(values, "dtype", None)
    if dtype not in (np.float32, np.float16):
        return exact
    with np.errstate(over="ignore", under="ignore"):
        rounded = exact.astype(dtype).astype(float)
    return np.where(np.isinf(rounded) | (rounded == 0), exact, rounded)


def restore_decimals(values: Array) -> Array:
    """Convert `values` to float64, reading a float32 column of short decimals as those decimals.

    float32(0.08) becomes 0.08 if every value is the float32 nearest to a decimal of at most 7
    significant digits. Equal decimal distances are then equal to double precision. Any other
    column is converted exactly.
    """
    exact = np.asarray(values, float)
    if values.dtype != np.float32:
        return exact
    exponents = np.floor(np.log10(np.abs(exact), out=np.zeros_like(exact), where=exact != 0))
    for digit_count in (6, 7):  # with 6 digits or fewer the decimal is unique
        scales = 10.0 ** np.maximum(digit_count - 1 - exponents, 0)
        decimals = np.round(exact * scales) / scales
        if np.array_equal(decimals.astype(np.float32), values):
            return np.asarray(decimals)
    return exact
