"""Missing and undefined values inside expressions.

A missing value drops its row. An undefined value, such as ``log(-1)``, is an error. Both are NaN;
an undefined one has its own NaN payload, which survives ``shift``, ``np.where`` and other code
that only moves values between rows.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from causalreg.formula.bases import Basis
from causalreg.formula.operators import NullableBoolean, is_logical, is_missing
from causalreg.inputs import Array, Column, Groups, Values, factorize

_UNDEFINED_BITS = np.uint64(0x7FFD_CA05_0000_0000)
_UNDEFINED = _UNDEFINED_BITS.view(np.float64)
_SIGN_BIT = np.uint64(1 << 63)


def is_column(value: Any, row_count: int) -> bool:
    """Tell whether `value` is a vector, a factor or a basis with `row_count` rows."""
    if isinstance(value, Basis):
        return bool(value.columns.shape[1:] == (row_count,))
    if isinstance(value, Groups):
        return len(value) == row_count
    return isinstance(value, np.ndarray) and value.shape == (row_count,)


def flag_nan(value: Any) -> Any:
    """Flag the rows that are missing or undefined. A scalar gives one flag."""
    if isinstance(value, Basis):
        return np.isnan(value.columns).any(axis=0)
    return is_missing(value) if isinstance(value, Groups | np.ndarray | float) else np.False_


def flag_undefined(value: Any) -> Any:
    """Flag the rows that `mark_undefined` marked. A scalar gives one flag."""
    if isinstance(value, Basis):
        return flag_undefined(value.columns).any(axis=0)
    if not isinstance(value, np.ndarray | np.float64) or value.dtype != np.float64:
        return np.False_
    return np.asarray(value).view(np.uint64) & ~_SIGN_BIT == _UNDEFINED_BITS


def mark_undefined(result: Any, operands: Iterable[Any], has_domain: bool) -> Any:
    """Mark the NaNs of `result` that come from undefined `operands`.

    `has_domain` states that the operation returns NaN outside its domain, as ``log`` does. Then
    every NaN is undefined, except in rows where an operand is missing.
    """
    if not isinstance(result, np.ndarray | np.float64) or result.dtype != np.float64:
        return result
    is_nan = np.isnan(np.asarray(result))
    if result.ndim > 1 or not is_nan.any():
        return result
    any_undefined = any_missing = np.zeros(result.shape, bool)
    for operand in operands:
        if np.shape(nan_flags := flag_nan(operand)) in ((), result.shape):
            undefined_flags = flag_undefined(operand)
            any_undefined = any_undefined | undefined_flags
            any_missing = any_missing | (nan_flags & ~undefined_flags)
    if has_domain:
        marked = np.where(is_nan, np.where(any_missing, np.nan, _UNDEFINED), result)
    else:
        marked = np.where(is_nan & any_undefined, _UNDEFINED, result)
    return marked.view(NullableBoolean) if isinstance(result, NullableBoolean) else marked[()]


def read_rows(column: Column, rows: Array | None) -> Values:
    """Read `rows` of a table column. Ids that float64 would round become a factor, not NaN."""
    values, missing = column.values, column.missing
    if missing is None or isinstance(values, Groups) or values.dtype.kind == "f":
        return column.take_rows(rows)
    is_present = ~missing if rows is None else ~missing[rows]
    if values.dtype == bool and not is_present.all():
        return np.asarray(column.take_rows(rows)).view(NullableBoolean)
    if is_present.all() or np.abs(values.astype(float)).max() < 2**53:
        return column.take_rows(rows)
    observed_values = (values if rows is None else values[rows])[is_present]
    groups: Groups = expand_rows(factorize(observed_values, column.name), is_present)
    return groups


def take_rows(value: Any, rows: Array | None) -> Any:
    """Select `rows` of a column (None for all). Booleans with no unknown left get dtype bool."""
    if isinstance(value, Basis):
        return value if rows is None else replace(value, columns=value.columns[:, rows])
    selected = Column("", value).take_rows(rows)
    if isinstance(selected, NullableBoolean) and not np.isnan(selected).any():
        return np.asarray(selected, bool)
    return selected


def expand_rows(value: Any, is_present: Array) -> Any:
    """Invert `take_rows`: the rows where `is_present` is false become missing."""
    if isinstance(value, Groups):
        codes = np.full(len(is_present), -1)
        codes[is_present] = value.codes
        return replace(value, codes=codes)
    columns = value.columns if isinstance(value, Basis) else value
    expanded = np.full((*columns.shape[:-1], len(is_present)), np.nan)
    expanded[..., is_present] = columns
    if isinstance(value, Basis):
        return replace(value, columns=expanded)
    return expanded.view(NullableBoolean) if is_logical(columns) else expanded


def propagate_missing(result: Any, operands: Iterable[Any], row_count: int) -> Any:
    """Make the column `result` missing, or undefined, in the rows where one of `operands` is."""
    columns = [operand for operand in operands if is_column(operand, row_count)]
    is_nan = np.any([flag_nan(column) for column in columns], axis=0)
    if not is_column(result, row_count) or not is_nan.any():
        return result
    expanded = expand_rows(take_rows(result, np.flatnonzero(~is_nan)), ~is_nan)
    return mark_undefined(expanded, columns, has_domain=False)
