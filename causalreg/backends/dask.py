"""A formula applied to a Dask DataFrame: learned over all partitions, and built in each one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import pandas as pd

from causalreg.backends.partition_checks import check_integer_spellings, convert_names_to_strings
from causalreg.backends.partition_summary import (
    PartitionSummary,
    learn_sample_state,
    learn_table_state,
    list_group_terms,
)
from causalreg.backends.partitioned_sample import (
    OpaqueTask,
    PartitionedSample,
    PartitionReader,
    resolve_column_name,
)
from causalreg.backends.singletons import find_singleton_levels
from causalreg.formula.absorbed import is_slope_term
from causalreg.formula.design import Design, DesignBuilder, create_design_builder, evaluate_groups
from causalreg.formula.encoding import ColumnLayout
from causalreg.formula.evaluate import Evaluator, Variable
from causalreg.formula.spec import Term, format_term_label
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, ColumnLike, Frame, Groups, Sample
from causalreg.inputs.frame import is_dask
from causalreg.inputs.row_source import refuse_per_row_field
from causalreg.linalg.block_matrix import BlockMatrix


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedDesign(Design):
    """A design whose rows stay on the workers.

    Attributes
    ----------
    prototype : Design
        The design on a few rows that contain every level, which fixes the coding of the columns.
    groups_by_term : mapping
        The groups of each cluster variable and absorbed factor.
    """

    evaluator: Evaluator = refuse_per_row_field()
    values: Mapping[Node, Variable] = refuse_per_row_field()
    x: BlockMatrix = refuse_per_row_field()
    y: Array = refuse_per_row_field()
    offset: Array | None = refuse_per_row_field()
    weights: Array | None = refuse_per_row_field()
    prototype: Design
    partitioned_sample: PartitionedSample
    groups_by_term: Mapping[Term, Groups]

    is_partitioned: ClassVar[bool] = True

    @property
    def sample(self) -> PartitionedSample:
        """The rows in use."""
        return self.partitioned_sample

    @cached_property
    def clusters(self) -> tuple[Groups, ...]:
        """The groups of each variable in ``cluster()``."""
        return tuple(self.groups_by_term[term] for term in self.spec.clusters)

    @cached_property
    def absorbed(self) -> tuple[Groups, ...]:
        """The factors after ``|``."""
        return tuple(self.groups_by_term[term] for term in dict.fromkeys(self.spec.absorbed))

    def list_source_columns(self) -> list[str]:
        """Return the columns of the data that a pass reads."""
        return self.sample.columns

    def make_evaluator_for_data(self, data: Any) -> Evaluator:
        """Return an evaluator of the right side on new in-memory data."""
        return self.prototype.make_evaluator_for_data(data)

    def reduce[T](self, function: Callable[[Design], T], combine: Callable[[T, T], T]) -> T:
        """Apply `function` to each partition's design, and combine the results in row order."""
        return self.sample.run_pass(partial(_apply_to_design, function, self.layout), combine)

    def drop_missing_in(self, columns: Iterable[ColumnLike]) -> PartitionedDesign:
        """Also drop the rows where these columns are missing."""
        sample = self.sample
        names = tuple(resolve_column_name(column, sample.data) for column in columns)
        reader = PartitionReader(
            sample.reader.builder, names, subset_column=sample.reader.subset_column
        )
        return _learn_design(sample.data, reader, self.builder.drop_singletons)

    def to_row_series(self, function: Callable[[Design], Array]) -> Any:
        """Return a lazy Dask Series of one number for each row in use."""
        sample = self.sample
        task = OpaqueTask(partial(_compute_row_series, sample.reader, self.layout, function))
        return sample.select_columns().map_partitions(task, meta=(None, float))


def build_partitioned_design(
    formula: str,
    data: Any,
    weights: ColumnLike,
    frequency: bool,
    drop_singletons: bool,
    subset: ColumnLike = None,
) -> PartitionedDesign:
    """Apply a formula to a Dask DataFrame."""
    data = convert_names_to_strings(data)
    data, weights_name = _assign_column(data, weights, "weights")
    data, subset_name = _assign_column(data, subset, "subset")
    builder = create_design_builder(formula, Frame(data._meta), weights_name, one_sided=False)
    builder.scope.serialize_by_value()
    reader = PartitionReader(replace(builder, frequency=frequency), subset_column=subset_name)
    return _learn_design(data.copy(), reader, drop_singletons)


def _assign_column(data: Any, source: ColumnLike, role: str) -> tuple[Any, str | None]:
    """Return `data` with `source`, a Dask Series or a name, as a column, and that column's name."""
    if not is_dask(source):
        return data, None if source is None else resolve_column_name(source, data)
    name = source.name if isinstance(source.name, str) else role
    while name in data.columns:
        name += " (given)"
    return data.assign(**{name: source}), name


def _learn_design(data: Any, reader: PartitionReader, drop_singletons: bool) -> PartitionedDesign:
    """Learn the transform state and the levels, and again if singletons have to be dropped."""
    sample = PartitionedSample(data=data, reader=reader, columns=_list_columns(reader))
    if reader.builder.spec.blocks:
        sample.require_in_memory("block()")
    if any(map(is_slope_term, reader.builder.spec.absorbed)):
        sample.require_in_memory("Absorbing slopes")
    learn_table_state(sample)
    design = _summarize_partitions(sample)
    if drop_singletons and any((factor.sizes == 1).any() for factor in design.absorbed):
        masks = find_singleton_levels(sample, design.absorbed)
        singleton_levels = tuple(zip(design.absorbed, masks))
        reader = replace(reader, singleton_levels=singleton_levels, sample_state={})
        design = _summarize_partitions(replace(sample, reader=reader))
    return replace(design, builder=replace(design.builder, drop_singletons=drop_singletons))


def _summarize_partitions(sample: PartitionedSample) -> PartitionedDesign:
    """Learn moments, with one pass for each depth of nesting, then counts and levels in one."""
    reader = sample.reader
    spec = reader.builder.spec
    learn_sample_state(sample)
    summary = sample.run_pass(
        PartitionSummary.from_partition, PartitionSummary.merge, skip_empty=False, with_totals=True
    )
    if summary.prototype_rows is not None:
        builder, evaluator = reader.read_partition(summary.prototype_rows)
        evaluator.require_row_wise(spec.variables)  # a column may be constant in each partition
    sample = replace(
        sample, row_count=summary.row_count, dropped_row_counts=summary.dropped_row_counts
    )
    sample.check_min_row_count(1, "to fit")
    prototype = builder.encode_regressors(evaluator)
    for coding in prototype.layout.codings.values():
        if coding.levels is not None:
            check_integer_spellings(coding.label, coding.levels)
    groups_by_term = {
        term: sample.create_groups(
            format_term_label(term), counts, partial(_evaluate_term_groups, reader, term)
        )
        for term, counts in zip(list_group_terms(spec), summary.level_counts)
    }
    return PartitionedDesign(
        builder=prototype.builder,
        layout=prototype.layout,
        prototype=prototype,
        partitioned_sample=sample,
        groups_by_term=groups_by_term,
    )


def _list_columns(reader: PartitionReader) -> list[str]:
    builder = reader.builder
    variables = builder.spec.variables
    names = [name for node in variables for name in builder.scope.get_source_columns(node)]
    if reader.subset_column is not None:
        names.append(reader.subset_column)
    if builder.weights is not None:
        names.append(builder.weights.name)
    return list(dict.fromkeys([*names, *reader.required_columns]))


def _apply_to_design[T](
    function: Callable[[Design], T],
    layout: ColumnLayout,
    builder: DesignBuilder,
    evaluator: Evaluator,
) -> T:
    values = {
        node: coding.encode_values(evaluator.evaluate_variable(node))
        for node, coding in layout.codings.items()  # instruments have codings, but no columns
    }
    return function(builder.assemble_design(evaluator, layout, values))


def _compute_row_series(
    reader: PartitionReader,
    layout: ColumnLayout,
    function: Callable[[Design], Array],
    partition: pd.DataFrame,
) -> pd.Series:
    builder, evaluator = reader.read_partition(partition)
    index = evaluator.sample.index
    if not len(index):
        return pd.Series([], index, float)
    return pd.Series(_apply_to_design(function, layout, builder, evaluator), index, float)


def _evaluate_term_groups(reader: PartitionReader, term: Term, sample: Sample) -> Groups:
    state = reader.table_state | reader.sample_state
    return evaluate_groups(term, Evaluator(reader.builder.scope, sample, state))
