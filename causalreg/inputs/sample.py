"""The row mask: which rows of a frame an analysis uses, and why the others were dropped."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count, format_values
from causalreg.exceptions import CausalregError
from causalreg.inputs.columns import Column, Values, check_levels, to_float_array
from causalreg.inputs.dropped_rows import DroppedRowCounts, DropReason, format_dropped_rows
from causalreg.inputs.frame import Frame, align_to_index
from causalreg.inputs.groups import Array, Groups, factorize, interact_factors
from causalreg.inputs.row_source import ColumnLike, PartitionedGroups, RowSource
from causalreg.inputs.totals import check_rows_are_not_totals
from causalreg.kernels import map_in_threads, should_compile


@dataclass(frozen=True, eq=False)
class Sample(RowSource):
    """The rows of an in-memory frame that are in use.

    Attributes
    ----------
    rows : ndarray of int, optional
        Their indices in `frame`; None if all rows are used.
    dropped_row_counts : Counter
        The number of dropped rows, by reason and column.
    """

    frame: Frame
    rows: Array | None = None
    dropped_row_counts: DroppedRowCounts = field(default_factory=Counter)
    _groups_cache: dict[str | Groups, Groups] = field(default_factory=dict, init=False, repr=False)
    _loaded_values: dict[Column, Array | None] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded_values": {}}

    def __len__(self) -> int:
        return len(self.frame if self.rows is None else self.rows)

    @cached_property
    def index(self) -> pd.Index:
        """The labels of the rows in use."""
        return self.frame.index if self.rows is None else self.frame.index[self.rows]

    @property
    def dropped(self) -> tuple[str, ...]:
        """One phrase for each reason that rows were dropped, for display only."""
        return format_dropped_rows(self.dropped_row_counts)

    def count_dropped_rows(self, reason: DropReason) -> int:
        """Return the number of rows that were dropped for `reason`."""
        return self.dropped_row_counts[reason, None]

    def map_reduce[T](self, function: Callable[[Sample], T], combine: Callable[[T, T], T]) -> T:
        """Apply `function` to this sample, which is the only partition."""
        self.frame.check_unchanged(sampled=True)
        return function(self)

    def require_in_memory(self, feature: str, columns: Iterable[ColumnLike] = ()) -> None:
        """Do nothing, since these rows are in memory."""

    def drop_rows(
        self, mask: Array, reason: DropReason, column_counts: Mapping[str, int] | None = None
    ) -> Sample:
        """Drop the rows where `mask` is true. `column_counts` attributes them to columns."""
        count = int(np.count_nonzero(mask))
        if not count:
            return self
        rows = np.flatnonzero(~mask) if self.rows is None else self.rows[~mask]
        counts: DroppedRowCounts = Counter({(reason, None): count})
        counts.update({(reason, name): value for name, value in (column_counts or {}).items()})
        return replace(self, rows=rows, dropped_row_counts=self.dropped_row_counts + counts)

    def drop_missing_rows(self, columns: Iterable[Column]) -> Sample:
        """Drop the rows where any of these columns of the frame is missing."""
        rows = slice(None) if self.rows is None else self.rows
        masks = [(column, column.missing[rows]) for column in columns if column.missing is not None]
        if not masks:
            return self
        is_dropped = np.zeros(len(self), bool)
        for _, is_missing in masks:
            is_dropped |= is_missing
        if any(column.absent is not None for column, _ in masks):
            self._check_aligned(masks)
        counts = {column.name: int(np.count_nonzero(is_missing)) for column, is_missing in masks}
        return self.drop_rows(is_dropped, DropReason.MISSING_VALUE, counts)

    def _check_aligned(self, masks: list[tuple[Column, Array]]) -> None:
        """Raise if a row would be dropped only because a Series lacks its label."""
        rows = slice(None) if self.rows is None else self.rows
        has_missing_value = np.zeros(len(self), bool)
        for column, mask in masks:
            has_missing_value |= mask if column.absent is None else mask & ~column.absent[rows]
        for column, _ in masks:
            if column.absent is None:
                continue
            is_unaligned = column.absent[rows] & ~has_missing_value
            if is_unaligned.any():
                raise CausalregError(
                    f"Cannot align {column.name!r} with the data: its index lacks the labels "
                    f"{format_values(self.index[is_unaligned])}. Give it the data's index, or "
                    "pass an array."
                )

    def check_min_row_count(self, minimum: int, purpose: str) -> None:
        """Raise if there are fewer than `minimum` rows, and list the dropped rows."""
        if len(self) < minimum:
            dropped = f" Dropped: {'; '.join(self.dropped)}." if self.dropped else ""
            raise CausalregError(
                f"Too few rows {purpose}: {len(self):,} left, and at least {minimum:,} needed."
                f"{dropped} Use more data, or fewer variables."
            )

    def check_unchanged(self) -> None:
        """Raise if the user wrote to a buffer that this sample reads in place."""
        self.frame.check_unchanged()

    def get_edge_rows(self) -> list[int]:
        """Return the frame's row indices of the first and the last row in use, if there is any."""
        if not len(self):
            return []
        return [0, len(self) - 1] if self.rows is None else self.rows[[0, -1]].tolist()

    def check_no_totals_row(self) -> None:
        """Raise if the first or the last row in use is the sum of the frame's other rows."""
        frame = self.frame
        check_rows_are_not_totals(frame.get_numeric_columns(), self.get_edge_rows(), frame.index)

    def get_column(self, source: ColumnLike, role: str = "values") -> Values:
        """Read a column in these rows. A missing value is an error, since the rows are fixed."""
        return self._read_column(source, role)[1]

    def numbers(self, source: ColumnLike, role: str = "values") -> Array:
        """Read a column in these rows as finite float64 values."""
        if isinstance(source, Column) and (values := self.get_loaded_values(source)) is not None:
            return to_float_array(values, source.name)
        name, column_values = self._read_column(source, role)
        return self.check_finite(to_float_array(column_values, name), name)

    def load_columns(self, columns: Iterable[Column]) -> None:
        """Select the rows of numeric `columns` in threads, for `get_loaded_values`."""
        if self.rows is None or not should_compile(len(self)):
            return
        pending = [
            column
            for column in dict.fromkeys(columns)
            if isinstance(column.values, np.ndarray)
            and column.values.dtype.itemsize == 8
            and column not in self._loaded_values
        ]
        # One allocation gets huge pages; the page faults of separate ones cost more than the copy.
        buffer = np.empty((len(pending), len(self)))
        loaded = map_in_threads(self._take_finite_rows, list(zip(pending, buffer)))
        self._loaded_values.update(zip(pending, loaded))

    def _take_finite_rows(self, task: tuple[Column, Array]) -> Array | None:
        column, buffer = task
        assert isinstance(column.values, np.ndarray) and self.rows is not None
        values = buffer.view(column.values.dtype)
        if column.values.flags.c_contiguous:
            column.values.take(self.rows, out=values, mode="clip")  # "raise" would buffer `out`
        else:
            values[:] = column.values[self.rows]
        if not column.finite:
            return values if np.isfinite(values).all() else None
        return None if column.missing is not None and column.missing[self.rows].any() else values

    def get_loaded_values(self, column: Column) -> Array | None:
        """Return `column` in these rows if they are at hand and known to be finite, or None."""
        if self.rows is None and column.finite and column.missing is None:
            return column.values if isinstance(column.values, np.ndarray) else None
        return self._loaded_values.get(column)

    def get_groups(self, source: ColumnLike, role: str = "groups") -> Groups:
        """Read a column in these rows as groups. A tuple of columns gives their combinations."""
        if isinstance(source, PartitionedGroups):
            if source not in self._groups_cache:
                self._groups_cache[source] = source.encode_partition(self)
            return self._groups_cache[source]
        if isinstance(source, Groups):
            return source
        if isinstance(source, tuple):
            return interact_factors([self.get_groups(column, role) for column in source])
        if isinstance(source, str) and source in self._groups_cache:
            return self._groups_cache[source]
        name, values = self._read_column(source, role)
        if not isinstance(values, Groups) and values.dtype.kind == "f":
            self.check_finite(values, name)
        groups = check_levels(factorize(values, name))
        if isinstance(source, str):
            self._groups_cache[source] = groups
        return groups

    def check_finite(self, values: Array, name: str) -> Array:
        """Return a vector or a (k, n) array, unless it holds an infinity or a NaN."""
        is_finite = np.isfinite(values)
        if not is_finite.all():
            is_invalid = ~np.atleast_2d(is_finite).all(axis=0)
            raise CausalregError(
                f"{name!r} is infinite or undefined in {format_count(is_invalid.sum(), 'row')} "
                f"(first labels: {format_values(self.index[is_invalid])}). Remove or correct those "
                "rows; log(x), for one, needs x > 0."
            )
        return values

    def _read_column(self, source: ColumnLike, role: str) -> tuple[str, Values]:
        rows = self.rows
        if rows is not None and self.is_per_row(source):
            column = align_to_index(source, self.index, role)
            rows = None
        else:
            column = self.frame.get_column(source, role)
        if column.missing is not None:
            is_missing = column.missing if rows is None else column.missing[rows]
            if is_missing.any():
                raise CausalregError(
                    f"{column.name!r} has missing values in "
                    f"{format_count(is_missing.sum(), 'fitted row')} (first labels: "
                    f"{format_values(self.index[is_missing])}). Fill them in, or fit again with it "
                    "named in the formula or in fit(), so that those rows are dropped."
                )
        return column.name, column.take_rows(rows)

    def is_per_row(self, source: ColumnLike) -> bool:
        """Return whether `source` has one value for each row in use, rather than in the frame."""
        if isinstance(source, pd.Series):
            return bool(source.index.equals(self.index))
        is_sized = hasattr(source, "__len__") and not isinstance(source, str)
        return is_sized and len(source) == len(self)
