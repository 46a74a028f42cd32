"""Conversion of Polars and Arrow columns, and of single Series, to their pandas equivalents."""

from collections.abc import Collection
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from causalreg._utils.imports import import_optional_dependency
from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError


def convert_foreign_column(source: Any) -> Any:
    """Convert a Polars Series or an Arrow array to a Series. Return anything else unchanged."""
    if type(source).__module__.startswith("pyarrow") and hasattr(source, "buffers"):
        return _concatenate_arrow_arrays([source])  # narwhals only accepts chunked arrays
    if isinstance(source, pd.Series | np.ndarray):
        return source
    series = nw.from_native(source, series_only=True, pass_through=True)
    return convert_to_pandas(series) if isinstance(series, nw.Series) else source


def convert_to_pandas(series: nw.Series[Any]) -> pd.Series:
    """Convert one Polars or Arrow column. A Polars column does not require PyArrow."""
    if series.implementation.is_pyarrow():
        return convert_arrow_array(series.to_native())
    dtype = series.dtype
    if dtype == nw.Unknown and series.null_count() < len(series):
        raise CausalregError(
            f"{series.name!r} has the unsupported type {series.to_native().dtype}. Convert it to "
            "numbers, dates, text or an Enum."
        )
    if isinstance(dtype, nw.Enum):
        codes = series.to_native().to_physical().cast(int).fill_null(-1).to_numpy()
        return pd.Series(pd.Categorical.from_codes(codes, list(dtype.categories)))
    if dtype == nw.Categorical:
        return convert_to_pandas(series.cast(nw.String)).astype("category")
    if dtype == nw.String and pd.StringDtype().storage == "pyarrow":  # no Python objects
        return pd.Series(pd.array(series.to_arrow(), "str"), copy=False)
    if dtype in (nw.Int128, nw.UInt128) or dtype.is_nested():  # NumPy has no such dtype
        return pd.Series(series.to_list(), dtype=object)
    if dtype.is_integer() and series.null_count():  # float64 would round long ids
        values = series.fill_null(0).to_numpy()
        missing = series.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values, missing))
    result = pd.Series(series.to_native().to_numpy(), copy=False)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:  # to_numpy returns naive UTC
        return result.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return result


def convert_arrow_array(array: Any) -> pd.Series:
    """Convert a `pyarrow.ChunkedArray` of any encoding to a Series without an `ArrowDtype`."""
    pa = import_optional_dependency("pyarrow", "dask")
    if pa.types.is_run_end_encoded(array.type):
        return _decode_runs(array.chunks or [pa.array([], array.type)])
    if pa.types.is_dictionary(array.type):
        return _decode_dictionary(array.chunks or [pa.array([], array.type)])
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    if array.null_count and pa.types.is_integer(array.type):  # float64 would round long ids
        values = array.fill_null(0).to_numpy()
        missing = array.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values, missing))
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return pd.Series(array.to_numpy(), copy=False)
    return array.to_pandas(date_as_object=False).reset_index(drop=True)


def _concatenate_arrow_arrays(arrays: list[Any]) -> pd.Series:
    return convert_arrow_array(import_optional_dependency("pyarrow", "dask").chunked_array(arrays))


def _decode_runs(chunks: list[Any]) -> pd.Series:
    """Expand run-end encoded chunks. PyArrow's own decoder rejects some value types."""
    indices = []
    offset = 0
    for chunk in chunks:
        rows = np.arange(chunk.offset, chunk.offset + len(chunk))
        indices.append(offset + np.searchsorted(chunk.run_ends.to_numpy(), rows, side="right"))
        offset += len(chunk.values)
    values = _concatenate_arrow_arrays([chunk.values for chunk in chunks])
    return pd.Series(values.array.take(np.concatenate(indices)))


def _decode_dictionary(chunks: list[Any]) -> pd.Series:
    """Build a Categorical. Each chunk has its own dictionary, which can hold nulls and repeats."""
    entries = _concatenate_arrow_arrays([chunk.dictionary for chunk in chunks])
    entry_codes, categories = pd.factorize(entries)
    codes = []
    offset = 0
    for chunk in chunks:
        lookup = np.append(entry_codes[offset : offset + len(chunk.dictionary)], -1)
        codes.append(lookup[chunk.indices.cast("int64").fill_null(-1).to_numpy()])
        offset += len(chunk.dictionary)
    ordered = chunks[0].type.ordered
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), categories, ordered))


def convert_series_to_table(data: Any, column_names: Collection[str]) -> Any:
    """Convert a Series to a table that has `column_names`. Return any other `data` unchanged.

    A Series is one column if it has that column's name, and one row if its index holds the names.
    """
    if isinstance(data, pd.Series):
        is_column = set(column_names) <= {str(data.name)}
        if not is_column and set(column_names) <= set(map(str, data.index[:10_000])):
            return pd.DataFrame([data.to_dict()], index=[0 if data.name is None else data.name])
    elif not (hasattr(data, "to_frame") and hasattr(data, "name")):  # Polars or Dask
        return data
    if not set(column_names) <= {str(data.name)}:
        raise CausalregError(
            f"The new data is a Series named {data.name!r}, but the formula reads "
            f"{format_values(column_names)}. Pass a table or a dict with those columns."
        )
    return data.to_frame()
