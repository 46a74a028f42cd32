"""Comparisons of float32 columns, whose values stand for short decimals such as 0.08."""

from typing import Any

import numpy as np

from causalreg.formula.missing import is_column
from causalreg.inputs import Values
from causalreg.inputs.precision import round_to_column_precision


def restore_short_decimals(value: Any) -> Any:
    """Widen a float32 column to the short decimals that it stores: 0.08, not 0.07999999821.

    The literals inside external code cannot be rounded to float32, so the column adapts instead.
    """
    if not isinstance(value, np.ndarray) or value.dtype != np.float32:
        return value
    exact = restored = value.astype(float)
    with np.errstate(all="ignore"):
        exponents = np.floor(np.log10(np.abs(exact)))
        for digit_count in (7, 6):  # the shorter decimal wins
            scales = 10.0 ** np.clip(digit_count - 1 - exponents, 0, 22)
            decimals = np.round(exact * scales) / scales
            restored = np.where(decimals.astype(np.float32) == value, decimals, restored)
    return restored


def match_float32_values(operands: list[Any]) -> list[Any]:
    """Make a float32 column equal to its own values that passed through external code.

    External code gets 0.08 for float32(0.08), so ``x > lag(x)`` would be true at some ties.
    """
    for side in (0, 1):
        column, other = operands[side], operands[1 - side]
        if not isinstance(column, np.ndarray) or column.dtype != np.float32:
            continue
        if is_column(other, column.size) and getattr(other, "dtype", None) == np.float64:
            other = np.where(other == restore_short_decimals(column), column, other)
            return [other, column] if side else [column, other]
    return operands


def match_literals(column: Any, literals: Any, sources: list[Values]) -> Any:
    """Replace the values of `column` that store one of `literals` with that literal.

    `sources` are the table's columns from which `column` was computed; they set the precision.
    """
    literals = literals if isinstance(literals, list) else [literals]
    literals = [x for x in literals if np.ndim(x) == 0 and np.asarray(x).dtype.kind == "f"]
    if not literals or not isinstance(column, np.ndarray) or column.dtype.kind != "f":
        return column
    for source in sources:
        for literal, stored in zip(literals, round_to_column_precision(literals, source)):
            if stored != literal:
                column = np.where(column == stored, np.float64(literal), column)
    return column
