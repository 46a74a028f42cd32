"""The boundary between a formula and external code: the caller's functions, pandas and NumPy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalreg.exceptions import CausalregError
from causalreg.formula.bases import Basis
from causalreg.formula.float32 import restore_short_decimals
from causalreg.formula.missing import (
    expand_rows,
    flag_nan,
    is_column,
    mark_undefined,
    propagate_missing,
    take_rows,
)
from causalreg.formula.operators import NullableBoolean, is_logical, to_series
from causalreg.inputs import Groups
from causalreg.inputs.frame import align_to_index

_COMPARING_METHODS = frozenset(
    {"eq", "ne", "lt", "le", "gt", "ge", "between", "isin", "map", "replace", "apply", "pipe"}
)
ACCESSORS = ("dt", "str", "cat")
# These work row by row, but give a missing input an ordinary result, such as False or the last bin.
_UNGUARDED_METHODS = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "between"})
_UNGUARDED_FUNCTIONS = (
    *(np.digitize, np.searchsorted, np.isclose, np.piecewise, np.isposinf, np.isneginf),
    pd.get_dummies,
)
# An argument that states the result for a missing input.
_MISSING_VALUE_KEYWORDS = frozenset({"na", "na_rep", "fill_value", "dummy_na", "equal_nan"})


@dataclass(frozen=True)
class _Accessor:
    """``column.dt``, ``.str`` or ``.cat``. Its results are missing wherever `column` is."""

    pandas_accessor: Any
    column: Any


@contextmanager
def translate_errors(hint: str = "") -> Iterator[None]:
    """Report an exception from external code as a `CausalregError`. Wrap no code of ours."""
    try:
        yield
    except CausalregError, MemoryError:
        raise
    except Exception as error:  # the caller's functions can raise anything
        raise CausalregError(f"{type(error).__name__}: {error}{hint}") from error


def get_attribute(value: Any, name: str, index: pd.Index) -> Any:
    """Evaluate ``value.name``. `index` labels the rows being evaluated."""
    exported = export_value(value, index)
    with translate_errors():
        result = getattr(exported, name)
    if name in ACCESSORS and is_column(value, len(index)):
        return _Accessor(result, value)
    result = import_value(result, index)
    if isinstance(value, _Accessor) and name != "categories":
        return propagate_missing(result, [value.column], len(index))
    return result


def convert_days_to_durations(days: Any) -> Groups:
    """Convert a difference of dates, which is in days, to durations that have ``.dt``."""
    codes, microseconds = pd.factorize(np.round(days * 86_400e6))
    return Groups(codes, pd.to_timedelta(microseconds.astype(np.int64), "us"), kind="date")


def get_item(value: Any, keys: Sequence[Any], index: pd.Index) -> Any:
    """Evaluate ``value[keys]``."""
    keys = [export_value(key, index) if isinstance(key, NullableBoolean) else key for key in keys]
    exported, key = export_value(value, index), keys[0] if len(keys) == 1 else tuple(keys)
    with translate_errors():
        result = exported[key]
    return import_value(result, index)


def call_function(
    function: Callable[..., Any],
    args: Sequence[Any],
    options: Mapping[str, Any],
    index: pd.Index,
    receiver: Any = None,
) -> Any:
    """Call external code on Series. `receiver` is the value whose method `function` is.

    A NaN in the result is missing, unless NumPy signalled an invalid operation during the call.
    """
    if function is np.select and args and isinstance(args[0], list):
        if any(isinstance(condition, NullableBoolean) for condition in args[0]):
            return _select_with_unknown_conditions(args, options, index)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, pd.Series):  # a method of the caller's Series aligns with its arguments
        if (exported_owner := export_value(owner, index)) is not owner:
            function = getattr(exported_owner, function.__name__)
    exported_args = [export_value(restore_short_decimals(value), index) for value in args]
    exported_options = {
        name: export_value(restore_short_decimals(v), index) for name, v in options.items()
    }
    operands = [receiver, *args, *options.values()]
    hint = ""
    if any(np.any(flag_nan(value)) for value in operands if is_column(value, len(index))):
        hint = " (Its input has missing values, since functions see every row of the table.)"
    signals: list[str] = []
    with translate_errors(hint), np.errstate(invalid="call", call=lambda s, _: signals.append(s)):
        result = function(*exported_args, **exported_options)
    result = mark_undefined(import_value(result, index), operands, has_domain=bool(signals))
    if _is_unguarded(function, receiver) and _MISSING_VALUE_KEYWORDS.isdisjoint(options):
        operands[0] = receiver.column if isinstance(receiver, _Accessor) else receiver
        return propagate_missing(result, operands, len(index))
    return result


def _is_unguarded(function: Callable[..., Any], receiver: Any) -> bool:
    """Return whether `function` is row-wise library code that may turn NaN into a value."""
    if isinstance(getattr(function, "__self__", None), pd.Series):
        return function.__name__ in _UNGUARDED_METHODS
    return isinstance(receiver, _Accessor) or any(function is f for f in _UNGUARDED_FUNCTIONS)


def call_method(
    receiver: Any, name: str, args: Sequence[Any], options: Mapping[str, Any], index: pd.Index
) -> Any:
    """Evaluate ``receiver.name(*args, **options)``."""
    if name == "astype" and is_column(receiver, len(index)) and not isinstance(receiver, Basis):
        return _convert_type(receiver, args, options)
    if name == "fillna" and is_logical(receiver):  # pandas refuses 0 and 1 for nullable booleans
        args = [bool(arg) if np.isscalar(arg) and arg in (0, 1) else arg for arg in args]
    exported = export_value(
        restore_short_decimals(receiver) if name in _COMPARING_METHODS else receiver, index
    )
    with translate_errors():
        method = getattr(exported, name)
    is_masking = name in ("where", "mask")  # log(x).where(x > 0) makes undefined values missing
    return call_function(method, args, options, index, None if is_masking else receiver)


def export_value(value: Any, index: pd.Index) -> Any:
    """Copy a column to a Series that pandas aligns correctly with the caller's own Series.

    The Series gets the labels `index`, or row positions if those labels have duplicates.
    """
    if isinstance(value, _Accessor):
        return value.pandas_accessor
    if isinstance(value, list):
        return [export_value(item, index) for item in value]
    if isinstance(value, pd.Series) and not index.is_unique and value.index.equals(index):
        return value.reset_index(drop=True)
    exported = _convert_to_series(value)
    if isinstance(exported, pd.Series) and is_column(value, len(index)) and index.is_unique:
        exported.index = index
    return exported


def _convert_to_series(value: Any) -> Any:
    """Copy a column to a Series, in a dtype that will not overflow."""
    if isinstance(value, Groups):
        return to_series(value)
    if not isinstance(value, np.ndarray) or value.ndim > 1:
        return value
    if value.ndim == 0:
        return value[()]
    if isinstance(value, NullableBoolean):
        flags = np.asarray(value)
        return pd.Series(pd.arrays.BooleanArray(flags == 1, np.isnan(flags)))
    is_id = value.dtype.kind in "iu" and np.abs(value.astype(float)).max(initial=0) >= 2**53
    dtype = float if value.dtype.kind in "iuf" and not is_id else None
    return pd.Series(value, dtype=dtype, copy=True)


def import_value(value: Any, index: pd.Index) -> Any:
    """Read a result of external code. Series and 2-D results become columns."""
    if isinstance(value, pd.DataFrame) or (isinstance(value, np.ndarray) and value.ndim == 2):
        labels = tuple(map(str, getattr(value, "columns", ())))
        with translate_errors():
            return Basis(np.array(np.asarray(value, float).T, order="C"), labels)
    vector_types = pd.Series | pd.api.extensions.ExtensionArray | pd.Index | np.ndarray
    if not isinstance(value, vector_types) or value.shape != (len(index),):
        return value
    if isinstance(value, pd.Series):
        value = _order_by_index(value, index)
    column = align_to_index(value, pd.RangeIndex(len(index)), "result")
    values = column.take_rows(None)
    if is_logical(column.values) and column.missing is not None:
        return np.asarray(values).view(NullableBoolean)
    return values


def _order_by_index(result: pd.Series, index: pd.Index) -> pd.Series:
    """Put `result` in the row order of `index`, and label it by position."""
    positions, labels = pd.RangeIndex(len(index)), result.index
    has_default_index = isinstance(labels, pd.RangeIndex) and labels.equals(positions)
    if has_default_index or labels.equals(index):
        return result.set_axis(positions)
    exported_index = index if index.is_unique else positions
    if labels.is_unique and labels.nlevels == exported_index.nlevels:
        order = labels.get_indexer(exported_index)
        if (order >= 0).all():
            return result.iloc[order].set_axis(positions)
    raise CausalregError(
        "the index of the result does not match its arguments. Return a Series with the "
        "index of the arguments, as groupby().transform() does, or an array."
    )


def _select_with_unknown_conditions(
    args: Sequence[Any], options: Mapping[str, Any], index: pd.Index
) -> Any:
    """Apply ``np.select`` as nested ``ifelse``: an unknown first match gives a missing value."""
    conditions, *remaining_arguments = args
    with translate_errors():
        possible = [np.asarray(condition, float) != 0 for condition in conditions]
        is_known = ~np.isnan(np.select(possible, conditions, 0.0))
    result = call_function(np.select, [possible, *remaining_arguments], options, index)
    expanded = expand_rows(take_rows(result, np.flatnonzero(is_known)), is_known)
    return mark_undefined(expanded, conditions, has_domain=False)


def _convert_type(receiver: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Apply ``astype`` to the rows that have a value, so that the others stay missing."""
    is_present = ~flag_nan(receiver)
    observed_values = take_rows(receiver, np.flatnonzero(is_present))
    series = (
        to_series(observed_values)
        if isinstance(observed_values, Groups)
        else pd.Series(observed_values)
    )
    with translate_errors():
        converted = series.astype(*args, **options)
    result = import_value(converted, series.index)
    if is_present.all():
        return result
    return mark_undefined(expand_rows(result, is_present), [receiver], has_domain=False)
