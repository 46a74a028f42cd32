"""The interface to the rows of an analysis, whether they are in memory or in Dask partitions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from causalreg._utils.messages import format_values
from causalreg._utils.warning import find_entry_point_name
from causalreg.exceptions import CausalregError
from causalreg.inputs.columns import Values
from causalreg.inputs.groups import Array, Groups

type ColumnLike = Any
"""A column's name, a Series (aligned on the index) or an array."""


class RowSource(Protocol):
    """The rows in use, as one or more partitions. In memory there is one partition.

    Code that uses only these methods runs on Dask without change.
    """

    def __len__(self) -> int: ...

    def map_reduce[T](self, function: Callable[[RowSource], T], combine: Callable[[T, T], T]) -> T:
        """Apply `function` to each non-empty partition, and combine the results in row order."""
        ...

    def get_groups(self, source: ColumnLike, role: str = "groups") -> Groups:
        """Return a column as groups, whose levels are the same in every partition.

        A tuple of columns gives their combinations. To obtain the codes of one partition, pass
        the result to `get_groups` of that partition. `role` names the argument in messages.
        """
        ...

    def get_column(self, source: ColumnLike, role: str = "values") -> Values:
        """Return a column's values. On Dask, call it on a partition, inside `map_reduce`."""
        ...

    def require_in_memory(self, feature: str, columns: Iterable[ColumnLike] = ()) -> None:
        """Raise if the rows are partitioned. `feature` needs `columns`, besides those in use."""
        ...


def make_in_memory_error(feature: str | None, columns: Iterable[str] = ()) -> CausalregError:
    """Return the error for a `feature` that does not support Dask.

    If `feature` is None, the message names the function or property that the user called.
    """
    names = list(dict.fromkeys(columns))
    selection = f"[{format_values(names, len(names))}]" if names else "columns"
    return CausalregError(
        f"{feature or find_entry_point_name()} requires in-memory data, but `data` is a Dask "
        f"DataFrame. Pass data[{selection}].compute()."
    )


class _PerRowAttribute:
    """A descriptor for an attribute that would need all rows in one process."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        raise make_in_memory_error(None, instance.list_source_columns())


def refuse_per_row_field() -> Any:
    """Override an inherited dataclass field, so that reading it raises the in-memory error.

    The class must define `list_source_columns()`, for the message.
    """
    return field(default=_PerRowAttribute(), init=False, repr=False, compare=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedGroups(Groups):
    """Groups whose levels cover all partitions, and whose codes exist only in a partition.

    Attributes
    ----------
    encode_partition : callable
        Takes one partition's rows, and returns their groups with these `levels`.
    level_sizes : ndarray of int
        The row count of each level, over all partitions.
    source_columns : list of str
        The columns of the data that the analysis reads.
    """

    codes: Array = refuse_per_row_field()
    encode_partition: Callable[[Any], Groups]
    level_sizes: Array
    source_columns: list[str]

    @cached_property
    def sizes(self) -> Array:
        """The number of rows in each group."""
        return self.level_sizes

    def list_source_columns(self) -> list[str]:
        """Return the columns of the data that the analysis reads."""
        return self.source_columns
