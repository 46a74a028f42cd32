"""The passes that learn a formula's transform state and levels from all partitions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.imports import import_optional_dependency
from causalreg.backends.partitioned_sample import LevelCounts, PartitionedSample
from causalreg.formula.dependence import (
    depends_on_sample,
    identify_operation,
    list_missing_sources,
    needs_row_check,
)
from causalreg.formula.design import DesignBuilder, evaluate_groups
from causalreg.formula.encoding import check_level_count
from causalreg.formula.evaluate import Evaluator
from causalreg.formula.factors import convert_to_factor
from causalreg.formula.functions import FROM_MOMENTS, Moments
from causalreg.formula.scope import Scope
from causalreg.formula.spec import Spec, Term, format_variable_label, list_variables
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, Frame, Groups, factorize
from causalreg.inputs.dropped_rows import DroppedRowCounts
from causalreg.inputs.row_source import make_in_memory_error


class _TableState(dict[str, Any]):
    """The transform state of a call that learned from all partitions."""


def learn_table_state(sample: PartitionedSample) -> None:
    """Store in `sample.reader` the transform state on which the row mask depends."""
    reader = sample.reader
    scope = reader.builder.scope
    table = replace(sample, reader=replace(reader, drops_rows=False))
    _learn_labelled_levels(table)
    variables = reader.builder.spec.variables
    sources = [source for node in variables for source in list_missing_sources(node, scope)]
    _learn_moments(table, _list_moment_calls(sources, scope), reader.table_state)


def learn_sample_state(sample: PartitionedSample) -> None:
    """Store in `sample.reader` the moments of the rows in use."""
    builder = sample.reader.builder
    calls = _list_moment_calls(builder.spec.variables, builder.scope)
    calls = [call for call in calls if depends_on_sample(call, builder.scope)]
    _learn_moments(sample, calls, sample.reader.sample_state)


def _list_moment_calls(variables: Iterable[Node], scope: Scope) -> list[Node]:
    nodes = dict.fromkeys(node for variable in variables for node in variable.list_nodes())
    calls = [node for node in nodes if node.function in FROM_MOMENTS]
    return [call for call in calls if identify_operation(call, scope) in FROM_MOMENTS]


def _learn_labelled_levels(table: PartitionedSample) -> None:
    """Learn the levels of each ``factor(x, labels=)`` over all partitions, with one pass each."""
    reader = table.reader
    scope = reader.builder.scope
    variables = reader.builder.spec.variables
    nodes = (node for variable in variables for node in variable.list_nodes()[::-1])
    for call in dict.fromkeys(node for node in nodes if node.function in ("factor", "ordered")):
        keywords = {argument.value for argument in call.args if argument.op == "keyword"}
        is_built_in = identify_operation(call, scope) == call.function
        has_one_positional = len(call.args) == 2 + len(keywords)
        has_only_labels = keywords & {"levels", "labels"} == {"labels"}
        if not (is_built_in and has_one_positional and has_only_labels):
            continue
        if _list_moment_calls([call], scope):
            continue  # its values are not known yet, so `_require_mergeable_state` refuses it
        tables = table.run_pass(partial(_select_level_rows, call.args[1]), add)
        if tables:
            _, evaluator = reader.read_partition(_concatenate_tables(tables))
            evaluator.evaluate_unchecked(call)
            reader.table_state[call] = _TableState(evaluator.transform_state[call])


def _select_level_rows(node: Node, _: DesignBuilder, evaluator: Evaluator) -> list[pd.DataFrame]:
    """Return one row of the partition for each distinct value of `node`."""
    groups = check_level_count(convert_to_factor(evaluator.evaluate_unchecked(node)))
    _require_mergeable_state(evaluator)
    return [evaluator.sample.frame.table.iloc[np.unique(groups.codes, return_index=True)[1]]]


def _learn_moments(sample: PartitionedSample, pending: list[Node], state: dict[Node, Any]) -> None:
    """Add the moments of the `pending` calls to `state`, with a pass for each nesting depth."""
    while pending:
        evaluable_nodes = [
            node for node in pending if not set(node.list_nodes()[1:]) & set(pending)
        ]
        moments = sample.run_pass(
            partial(_compute_moments, evaluable_nodes),
            lambda left, right: list(map(add, left, right)),
            skip_empty=False,
        )
        state.update(zip(evaluable_nodes, moments))
        pending = [node for node in pending if node not in evaluable_nodes]


def _compute_moments(calls: list[Node], _: DesignBuilder, evaluator: Evaluator) -> list[Moments]:
    if not len(evaluator.sample.frame):
        return [Moments()] * len(calls)
    return [evaluator.compute_moments(call) for call in calls]


@dataclass(frozen=True)
class PartitionSummary:
    """The row counts and the levels of one or more partitions.

    Attributes
    ----------
    prototype_rows : DataFrame, optional
        A few rows that contain every level of every categorical regressor.
    level_counts : sequence of LevelCounts
        One for each of `list_group_terms`.
    """

    row_count: int
    dropped_row_counts: DroppedRowCounts
    prototype_rows: pd.DataFrame | None = None
    level_counts: Sequence[LevelCounts] = ()

    @classmethod
    def from_partition(cls, builder: DesignBuilder, evaluator: Evaluator) -> PartitionSummary:
        """Summarize one partition, and check that its expressions are row-wise."""
        sample = evaluator.sample
        if not len(sample.frame):
            return cls(0, sample.dropped_row_counts)
        # Dropped rows are checked too: an expression that reads other rows may have dropped them.
        evaluator.require_row_wise(builder.spec.variables)
        rows = _choose_probe_rows(builder, sample.frame)
        level_counts = []
        if len(sample):
            rows = np.union1d(rows, _choose_level_rows(builder, evaluator))
            level_counts = [
                LevelCounts.from_groups(evaluate_groups(term, evaluator))
                for term in list_group_terms(builder.spec)
            ]
        _require_mergeable_state(evaluator)
        prototype_rows = sample.frame.table.iloc[rows] if len(rows) else None
        return cls(len(sample), sample.dropped_row_counts, prototype_rows, level_counts)

    def merge(self, other: PartitionSummary) -> PartitionSummary:
        """Combine with the summary of the following partitions."""
        summaries = (self, other)
        tables = [each.prototype_rows for each in summaries if each.prototype_rows is not None]
        count_lists = [each.level_counts for each in summaries if each.row_count]
        return PartitionSummary(
            row_count=self.row_count + other.row_count,
            dropped_row_counts=self.dropped_row_counts + other.dropped_row_counts,
            prototype_rows=_concatenate_tables(tables) if tables else None,
            level_counts=[reduce(LevelCounts.merge, counts) for counts in zip(*count_lists)],
        )


def list_group_terms(spec: Spec) -> list[Term]:
    """Return the distinct cluster variables and absorbed factors."""
    return list(dict.fromkeys(spec.clusters + spec.absorbed))


def _choose_level_rows(builder: DesignBuilder, evaluator: Evaluator) -> Array:
    """Return frame indices of two rows in use, and of one row for each level of each regressor."""
    sample = evaluator.sample
    regressors = list_variables(builder.spec.terms + builder.spec.instruments)
    selections = [np.arange(min(len(sample), 2))]
    for node in builder.spec.variables:
        values = evaluator.evaluate_variable(node)
        if node not in regressors:
            continue
        if isinstance(values, Groups) or (isinstance(values, np.ndarray) and values.dtype == bool):
            groups = check_level_count(factorize(values, format_variable_label(node)))
            level_rows = np.empty(groups.count, np.intp)
            level_rows[groups.codes] = np.arange(len(groups))
            selections.append(level_rows)
    rows = np.concatenate(selections)
    return rows if sample.rows is None else sample.rows[rows]


def _choose_probe_rows(builder: DesignBuilder, frame: Frame) -> Array:
    """Choose the rows that would expose a function that reads across partition boundaries."""
    variables = [node for node in builder.spec.variables if needs_row_check(node, builder.scope)]
    rows = [0, len(frame) - 1] if variables else []
    for name in {name for node in variables for name in builder.scope.get_source_columns(node)}:
        if (is_missing := frame.get_column(name).missing) is not None:
            rows.append(int(is_missing.argmax()))
    return np.unique(np.array(rows, np.intp))


def _require_mergeable_state(evaluator: Evaluator) -> None:
    """Refuse a call whose transform state is not moments, and so covers only this partition."""
    for node, state in evaluator.transform_state.items():
        is_empty = isinstance(state, dict) and not state
        is_mergeable = is_empty or isinstance(state, Moments | _TableState)
        if not is_mergeable and evaluator.scope.get_source_columns(node):
            feature = f"{node.text}, which learns from all the rows at once,"
            raise make_in_memory_error(feature, evaluator.sample.frame.names)


def _concatenate_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate with Dask's function, which takes the union of categories."""
    return import_optional_dependency("dask.dataframe.dispatch", "dask").concat(tables)
