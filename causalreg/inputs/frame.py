"""A snapshot of the user's table, from which columns are read on demand."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count
from causalreg.exceptions import CausalregError
from causalreg.inputs.checksums import find_changed_column, is_scannable
from causalreg.inputs.columns import Column, read_array, read_column, scan_shared_arrays
from causalreg.inputs.conversion import convert_foreign_column, convert_to_pandas
from causalreg.inputs.groups import Array
from causalreg.inputs.headers import HEADER_SEARCH_ROWS, describe_missing_column
from causalreg.inputs.lazy_table import LazyTable
from causalreg.inputs.row_source import ColumnLike, make_in_memory_error
from causalreg.kernels.dispatch import MIN_COMPILED_ROWS

_HAS_COLUMN_ARRAYS = hasattr(pd.DataFrame, "_get_column_array")  # private, so optional


class Frame:
    """A pandas, Polars or PyArrow table as it was when the user passed it, or a lazy table."""

    _lazy_table: LazyTable | None = None

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            data = _from_mapping(data)
        if isinstance(data, pd.DataFrame):
            self.table = data.copy(deep=False)
            self.index = self.table.index
            self._keys = self.table.columns.tolist()
        elif is_dask(data):
            raise make_in_memory_error(None)
        else:
            try:
                table = nw.from_native(data, pass_through=True)
            except nw.exceptions.DuplicateError as error:  # PyArrow allows duplicate names
                raise CausalregError(
                    "The data has duplicate columns. Rename them, and if the file has title rows "
                    f"above its header, read it with skiprows= (skip_rows= in PyArrow). {error}"
                ) from error
            if isinstance(table, nw.LazyFrame):
                self._lazy_table = LazyTable(table)
                self._keys = self._lazy_table.names
            elif isinstance(table, nw.DataFrame):
                self.table = table.clone().to_native()
                self.index = pd.RangeIndex(len(table))
                self._keys = table.columns
            else:
                raise CausalregError(
                    "data must be a pandas, Polars, PyArrow or DuckDB table, not "
                    f"{type(data).__name__}. The formula comes first."
                )
        self.names = [str(key) for key in self._keys]
        self._column_indices: dict[str, int] = {}
        for column_index, name in enumerate(self.names):
            self._column_indices[name] = -1 if name in self._column_indices else column_index
        self._column_cache: dict[str, Column] = {}
        self._is_unpickled = False

    @cached_property
    def table(self) -> Any:
        """All the columns. `__init__` sets it, except for a lazy table."""
        assert self._lazy_table is not None
        return self._lazy_table.collect_columns(self.names).to_native()

    @cached_property
    def index(self) -> pd.Index:
        """The row labels. `__init__` sets them, except for a lazy table."""
        assert self._lazy_table is not None
        return pd.RangeIndex(len(self._lazy_table.collect_columns()))

    def request_columns(self, names: Iterable[str]) -> None:
        """Let a lazy table read `names` in one run. Names that it lacks are ignored."""
        if self._lazy_table is not None:
            self._lazy_table.request_columns(names)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self._column_indices or name in self._column_cache

    def __getstate__(self) -> dict[str, Any]:
        """Keep only the columns that were read: the others can be large or confidential."""
        self.check_unchanged()
        columns = {
            name: replace(column, checksums=None) for name, column in self._column_cache.items()
        }
        state = Frame(pd.DataFrame(index=self.index)).__dict__
        return state | {
            "_column_cache": columns,
            "names": self.get_used_names(),
            "_is_unpickled": True,
        }

    def __deepcopy__(self, memo: dict[int, Any]) -> Frame:
        # The default would call `__getstate__` and lose the unread columns.
        return self

    def check_unchanged(self, sampled: bool = False) -> None:
        """Raise if the user wrote to the buffer of a column that was read without a copy.

        If `sampled` is true, check a few blocks of each column, in constant time.
        """
        shared_columns = {
            name: (column.values, column.checksums)
            for name, column in self._column_cache.items()
            if column.checksums is not None and isinstance(column.values, np.ndarray)
        }
        if (name := find_changed_column(shared_columns, sampled)) is not None:
            raise CausalregError(
                f"The column {name!r} changed after the model was created: the table shares "
                "its memory with an array that was modified in place. Create the model "
                "again, or build the table from a copy of the array."
            )

    def get_used_names(self) -> list[str]:
        """Return the names of the table's columns that were read."""
        return [name for name in self.names if name in self._column_cache]

    def get_numeric_columns(self) -> dict[str, Array]:
        """Return the values of the numeric columns that were read, by name."""
        return {
            name: column.values
            for name, column in self._column_cache.items()
            if isinstance(column.values, np.ndarray) and column.values.dtype.kind != "b"
        }

    def get_series(self, name: str) -> pd.Series:
        """Return a column as pandas holds it."""
        column_index = self._column_indices.get(name)
        if column_index is None:
            if name in self.index.names:
                raise CausalregError(f"{name!r} is in the index. Call data.reset_index() first.")
            raise CausalregError(f"The data has no column {name!r}. {self._get_hint(name)}")
        if column_index < 0:
            raise CausalregError(
                f"The data has duplicate columns called {name!r}. Rename or drop all but one."
            )
        if self._lazy_table is not None:
            return convert_to_pandas(self._lazy_table.collect_columns([name]).get_column(name))
        if isinstance(self.table, pd.DataFrame):
            return self.table[self._keys[column_index]]
        return convert_to_pandas(nw.from_native(self.table, eager_only=True).get_column(name))

    def _get_hint(self, name: str) -> str:
        """Return the probable cause of a missing column, and the remedy."""
        if self._is_unpickled:
            return (
                "A pickled fit holds only the columns that it used. Pass the column as a Series, "
                "or fit again."
            )
        if self._lazy_table is not None:
            rows = []
        elif isinstance(self.table, pd.DataFrame):
            rows = self.table.head(HEADER_SEARCH_ROWS).to_numpy(object).tolist()
        else:
            table = nw.from_native(self.table, eager_only=True).head(HEADER_SEARCH_ROWS)
            text_columns = [key for key, dtype in table.schema.items() if dtype == nw.String]
            rows = list(zip(*(table.get_column(key).to_list() for key in text_columns)))
        return describe_missing_column(name, self.names, rows)

    def get_column(self, source: ColumnLike, role: str = "values") -> Column:
        """Read a column by name, or align a Series or an array with the rows."""
        if isinstance(source, Column):
            return source
        if isinstance(source, str):
            if source not in self._column_cache:
                self._column_cache[source] = self._read_column(source)
            return self._column_cache[source]
        return align_to_index(source, self.index, role)

    def _read_column(self, name: str) -> Column:
        if (values := self._get_numeric_array(name)) is not None:
            return read_array(values, name, is_shared=True)
        return read_column(self.get_series(name), name, is_shared=True)

    def _get_numeric_array(self, name: str) -> Array | None:
        """Return a NumPy column of a pandas table without a Series, which takes longer to build."""
        index = self._column_indices.get(name, -1)
        is_pandas = self._lazy_table is None and isinstance(self.table, pd.DataFrame)
        if index < 0 or not _HAS_COLUMN_ARRAYS or not is_pandas:
            return None
        values = self.table._get_column_array(index)
        if type(values) is not np.ndarray or values.dtype.kind not in "fiub":
            return None
        view = values.view()
        view.flags.writeable = False
        return view

    def load_columns(self, names: Iterable[str]) -> None:
        """Read the long numeric columns among `names` in one threaded pass, for `get_column`."""
        if len(self) < MIN_COMPILED_ROWS:
            return
        arrays = {}
        for name in dict.fromkeys(names):
            if name in self._column_cache:
                continue
            series = self.get_series(name)
            is_numeric = isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiu"
            if is_numeric and is_scannable(values := series.to_numpy()):
                arrays[name] = values
            else:
                self._column_cache[name] = read_column(series, name, is_shared=True)
        if arrays:
            self._column_cache |= zip(arrays, scan_shared_arrays(arrays))

    def add_column(self, name: str, source: ColumnLike) -> None:
        """Make a Series or an array from outside the table readable by name."""
        column = replace(self.get_column(source, name), name=name)
        # A caller can replace the values of a `Column`, which invalidates its checksums.
        self._column_cache[name] = replace(column, checksums=None)


def make_index(names: Iterable[str]) -> pd.Index:
    """Return an Index of `names`, to label the rows or columns of a result."""
    return _build_cached_index(tuple(names)).view()


@lru_cache(maxsize=64)
def _build_cached_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(list(names))  # costs as much as a small fit's QR


def is_dask(data: Any) -> bool:
    """Return whether `data` is a Dask collection, without importing Dask."""
    return hasattr(type(data), "__dask_graph__")


def align_to_index(source: Any, index: pd.Index, role: str) -> Column:
    """Copy a Series or an array as a column with these row labels."""
    if isinstance(source, pd.Series):
        name = source.name if isinstance(source.name, str) else role
        if source.index.equals(index):
            return _copy_column(source, name)
        if not (source.index.is_unique and index.is_unique):
            raise CausalregError(
                f"Cannot align {name!r} with the data: the indexes differ and have duplicate "
                "labels. Put it in the data as a column, or pass an array in the data's order."
            )
        indices = source.index.get_indexer(index)
        values = pd.Series(source.array.take(indices, allow_fill=True))
        return replace(read_column(values, name), absent=indices < 0)
    source = convert_foreign_column(source)
    if np.ndim(source) != 1 or len(source) != len(index):
        raise CausalregError(
            f"{role} must be a column's name, a Series or one value for each of the "
            f"{format_count(len(index), 'row')}, but its shape is {np.shape(source)}."
        )
    return _copy_column(pd.Series(source, copy=False), role)


def _copy_column(series: pd.Series, name: str) -> Column:
    column = read_column(series, name)  # Series.copy would not copy an Arrow buffer
    values = column.values
    return replace(column, values=values.copy()) if isinstance(values, np.ndarray) else column


def _from_mapping(data: Mapping[str, Any]) -> pd.DataFrame:
    # `.array` drops the new index: a Polars or Arrow column is matched by position.
    converted = {name: convert_foreign_column(value) for name, value in data.items()}
    data = {name: x if x is data[name] else x.array for name, x in converted.items()}
    is_scalar_row = all(np.ndim(value) == 0 for value in data.values())
    try:
        return pd.DataFrame([data] if is_scalar_row else dict(data))
    except ValueError as error:
        raise CausalregError(f"data does not form a table: {error}.") from error
