"""Reading only the needed columns of a Polars LazyFrame or a DuckDB relation."""

from collections.abc import Iterable
from typing import Any

import narwhals as nw
import numpy as np

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError


class LazyTable:
    """Runs a query for the columns requested so far, and keeps one order of its rows."""

    def __init__(self, query: nw.LazyFrame[Any]) -> None:
        self._query = query
        self.names = query.collect_schema().names()
        self._requested_names: set[str] = set()
        self._table: nw.DataFrame[Any] | None = None

    def request_columns(self, names: Iterable[str]) -> None:
        """Include `names` in the next run of the query, so that one run serves them all."""
        self._requested_names.update(names)

    def collect_columns(self, names: Iterable[str] = ()) -> nw.DataFrame[Any]:
        """Return a table that has `names` and every column that was read before."""
        previous = self._table
        names = set(names)
        if previous is not None and names <= set(previous.columns):
            return previous
        self._requested_names |= names | set(previous.columns if previous is not None else ())
        selected = [name for name in self.names if name in self._requested_names]
        table = self._query.select(selected or self.names[:1]).collect()
        self._table = table if previous is None else _restore_row_order(table, previous)
        return self._table


def _restore_row_order(table: nw.DataFrame[Any], previous: nw.DataFrame[Any]) -> nw.DataFrame[Any]:
    """Order `table` as `previous`: a join or an aggregation can permute its rows on each run."""
    names = previous.columns
    if _are_equal(table.select(names), previous):
        return table
    if len(table) == len(previous):
        # Rows that agree in every column read so far are interchangeable.
        index_name = nw.generate_temporary_column_name(8, names)
        order = previous.with_row_index(index_name).sort(names)[index_name].to_numpy()
        table = table.sort(names)[np.argsort(order)]
        if _are_equal(table.select(names), previous):
            return table
    raise CausalregError(
        f"The lazy table gave other values of {format_values(names)} when it was run again for "
        "more columns: its source changed, or it samples rows. Collect it first, with .collect() "
        "in Polars or .df() in DuckDB."
    )


def _are_equal(first: nw.DataFrame[Any], second: nw.DataFrame[Any]) -> bool:
    if first.implementation.is_pyarrow():  # its own comparison takes NaN as unequal to NaN
        return bool(first.to_pandas().equals(second.to_pandas()))
    return bool(first.to_native().equals(second.to_native()))
