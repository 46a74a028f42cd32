"""The rows of a Dask DataFrame, and one pass over its partitions."""

import operator
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.imports import import_optional_dependency
from causalreg.backends.partition_checks import (
    CrossProducts,
    PartitionProfile,
    check_integer_spellings,
    detach_from_source,
)
from causalreg.exceptions import CausalregError
from causalreg.formula.design import DesignBuilder
from causalreg.formula.encoding import recode_levels
from causalreg.formula.evaluate import Evaluator
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, ColumnLike, DropReason, Frame, Groups, Sample, check_levels
from causalreg.inputs.row_source import (
    PartitionedGroups,
    make_in_memory_error,
    refuse_per_row_field,
)
from causalreg.inputs.subset import create_sample

_FAN_IN = 8  # partial results that one task combines

type PartitionFunction[T] = Callable[[DesignBuilder, Evaluator], T]


class OpaqueTask[T]:
    """A function of a partition that Dask identifies by a random token, and does not inspect."""

    def __init__(self, function: Callable[[pd.DataFrame], T]) -> None:
        self._function = function
        self._token = uuid.uuid4().hex

    def __call__(self, partition: pd.DataFrame) -> T:
        """Apply the function to `partition`."""
        return self._function(partition)

    def __dask_tokenize__(self) -> str:
        return self._token


@dataclass(frozen=True, eq=False)
class LevelCounts:
    """The levels of a factor in one or more partitions, and the row count of each."""

    levels: pd.Index
    sizes: Array

    @classmethod
    def from_groups(cls, groups: Groups) -> LevelCounts:
        """Summarize the groups of one partition."""
        return cls(groups.levels, groups.sizes)

    def merge(self, other: LevelCounts) -> LevelCounts:
        """Combine with the following partitions. The levels are in order of appearance."""
        all_levels = self.levels.append(other.levels)
        codes, levels = all_levels.factorize()
        sizes = np.bincount(codes, np.concatenate([self.sizes, other.sizes]))
        return LevelCounts(levels.set_names(all_levels.names), sizes.astype(np.int64))


@dataclass(frozen=True, eq=False)
class PartitionReader:
    """Selects the rows in use from one partition. It is serialized to the workers.

    Attributes
    ----------
    required_columns : tuple of str
        Columns outside the formula whose missing values drop a row.
    table_state, sample_state : dict
        The transform state that was learned from all rows, and from the rows in use.
    subset_column : str, optional
        The Boolean column that selects the rows.
    drops_rows : bool
        False in the passes that learn `table_state`.
    singleton_levels : tuple
        Pairs of an absorbed factor and a mask of the levels whose rows are dropped.
    """

    builder: DesignBuilder
    required_columns: tuple[str, ...] = ()
    table_state: dict[Node, Any] = field(default_factory=dict)
    sample_state: dict[Node, Any] = field(default_factory=dict)
    drops_rows: bool = True
    subset_column: str | None = None
    singleton_levels: tuple[tuple[Groups, Array], ...] = ()

    def read_partition(self, partition: pd.DataFrame) -> tuple[DesignBuilder, Evaluator]:
        """Return the builder with this partition's weights, and an evaluator on its rows."""
        frame = Frame(partition)
        builder = self.builder
        if builder.weights is not None:
            builder = replace(builder, weights=frame.get_column(builder.weights.name))
        evaluator = builder.create_evaluator(Sample(frame))
        evaluator.transform_state.update(self.table_state)
        if not self.drops_rows:
            return builder, replace(evaluator, is_provisional=True)
        sample = create_sample(evaluator.sample, self.subset_column)
        sample = sample.drop_missing_rows(map(frame.get_column, self.required_columns))
        evaluator = builder.select_rows(replace(evaluator, sample=sample))
        if self.singleton_levels and len(sample := evaluator.sample):
            masks = [
                mask[sample.get_groups(factor).codes] for factor, mask in self.singleton_levels
            ]
            sample = sample.drop_rows(np.any(masks, axis=0), DropReason.SINGLETON)
            evaluator = evaluator.select_sample(sample)
        evaluator.transform_state.update(self.sample_state)
        return builder, evaluator


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedSample(Sample):
    """The rows in use, in the partitions of the Dask DataFrame `data`.

    Attributes
    ----------
    columns : list of str
        The columns that a pass reads. It grows when a covariance kind names another column.
    cross_products : dict
        The checksum of the earlier passes, which each pass must reproduce.
    """

    frame: Frame = refuse_per_row_field()
    rows: Array | None = refuse_per_row_field()
    data: Any
    reader: PartitionReader
    columns: list[str]
    row_count: int = 0
    cross_products: CrossProducts = field(default_factory=dict)

    def __len__(self) -> int:
        return self.row_count

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"data": detach_from_source(self.select_columns())}

    def list_source_columns(self) -> list[str]:
        """Return the columns that a pass reads."""
        return self.columns

    def select_columns(self) -> Any:
        """Return `columns` of `data` in their stored order, as reordering copies partitions."""
        names = [name for name in dict.fromkeys(self.data.columns) if name in self.columns]
        return self.data if len(names) == len(self.data.columns) else self.data[names]

    def check_unchanged(self) -> None:
        """Do nothing, since every pass checks the data."""

    def require_in_memory(self, feature: str, columns: Iterable[ColumnLike] = ()) -> None:
        """Raise the error that names `feature` and the columns to load."""
        names = [column for column in columns if isinstance(column, str)]
        raise make_in_memory_error(feature, self.columns + names)

    def map_reduce[T](self, function: Callable[[Sample], T], combine: Callable[[T, T], T]) -> T:
        """Apply `function` to the sample of each non-empty partition, and combine the results."""
        return self.run_pass(lambda _, evaluator: function(evaluator.sample), combine)

    def run_pass[T](
        self,
        function: PartitionFunction[T],
        combine: Callable[[T, T], T],
        skip_empty: bool = True,
        with_totals: bool = False,
    ) -> T:
        """Apply `function` to each partition's builder and evaluator.

        The workers combine the results in a tree that depends only on the partition count.
        """
        dask = import_optional_dependency("dask", "dask")
        process = partial(_process_partition, self.reader, function, skip_empty, with_totals)
        # As a key of the graph, `process` is sent once to each worker and not with each task.
        shared_process = dask.delayed([OpaqueTask(process)], traverse=False)[0]
        map_task = partial(dask.delayed(operator.call), shared_process)
        combine_task = dask.delayed(partial(_combine_results, combine), traverse=False)
        tasks = [map_task(partition) for partition in self.select_columns().to_delayed()]
        while len(tasks) > 1:
            starts = range(0, len(tasks), _FAN_IN)
            tasks = [combine_task(*tasks[start : start + _FAN_IN]) for start in starts]
        result: T
        profile, result = tasks[0].compute()
        profile.check(self.cross_products)
        self.cross_products.update(profile.cross_products)
        return result

    def include_column(self, source: ColumnLike) -> str:
        """Add a column to those that later passes read, and return its name."""
        name = resolve_column_name(source, self.data)
        if name not in self.columns:
            self.columns.append(name)
        return name

    def get_groups(self, source: ColumnLike, role: str = "groups") -> Groups:
        """Learn the levels of a column, or of the combinations of several, in one pass."""
        if isinstance(source, PartitionedGroups):
            return source
        if isinstance(source, tuple):
            factors = tuple(self.get_groups(column, role) for column in source)
            if len(factors) == 1:
                return factors[0]
            name = ":".join(factor.name for factor in factors)
            read_groups = partial(Sample.get_groups, source=factors)
        else:
            name = self.include_column(source)
            read_groups = partial(Sample.get_groups, source=name)
        counts = self.map_reduce(
            lambda sample: LevelCounts.from_groups(read_groups(sample)), LevelCounts.merge
        )
        return self.create_groups(name, counts, read_groups)

    def create_groups(
        self, name: str, counts: LevelCounts, read_groups: Callable[[Sample], Groups]
    ) -> PartitionedGroups:
        """Return groups with the levels in `counts`. `read_groups` finds those of one partition."""
        levels = counts.levels
        sizes = counts.sizes
        if levels.dtype.kind in "iufmM":  # as in memory, where only text is left unsorted
            order = levels.argsort()
            levels = levels[order]
            sizes = sizes[order]
        check_integer_spellings(name, levels)
        check_levels(Groups(np.arange(0), levels, name))
        return PartitionedGroups(
            levels=levels,
            name=name,
            encode_partition=partial(_encode_groups, read_groups, levels),
            level_sizes=sizes,
            source_columns=self.columns,
        )


def resolve_column_name(source: ColumnLike, data: Any) -> str:
    """Return `source` if it is the name of a column of the Dask DataFrame `data`, or raise."""
    if not isinstance(source, str):
        raise CausalregError("With a Dask DataFrame, name a column rather than pass its values.")
    Frame(data._meta).get_series(source)  # raises, with the nearest name
    return source


def _encode_groups(
    read_groups: Callable[[Sample], Groups], levels: pd.Index, sample: Sample
) -> Groups:
    return recode_levels(read_groups(sample), levels)


def _process_partition[T](
    reader: PartitionReader,
    function: PartitionFunction[T],
    skip_empty: bool,
    with_totals: bool,
    partition: pd.DataFrame,
) -> tuple[PartitionProfile, T | None]:
    builder, evaluator = reader.read_partition(partition)
    profile = PartitionProfile.from_sample(evaluator.sample, with_totals)
    is_skipped = skip_empty and not len(evaluator.sample)
    return profile, None if is_skipped else function(builder, evaluator)


def _combine_results[T](
    combine: Callable[[T, T], T], *outputs: tuple[PartitionProfile, T | None]
) -> tuple[PartitionProfile, T | None]:
    profile = reduce(PartitionProfile.merge, [profile for profile, _ in outputs])
    results = [result for _, result in outputs if result is not None]
    return profile, reduce(combine, results) if results else None
