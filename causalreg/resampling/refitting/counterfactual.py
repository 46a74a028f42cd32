"""The regressors of a design as they would be under another assignment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.experiments.centring import CentredDesignBuilder
from causalreg.experiments.treatment import Treatment
from causalreg.formula import Design, format_variable_label
from causalreg.formula.spec import list_variables
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, Frame, Sample, Values, factorize
from causalreg.inputs.columns import take_values
from causalreg.linalg.block_matrix import BlockMatrix


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """Rebuilds every column that reads the treatment: interactions, and ``I(treat * x)`` too."""

    design: Design
    treatment: Treatment

    def __post_init__(self) -> None:
        design, spec, arms = self.design, self.design.spec, self.treatment.arms
        grouping_variables = list_variables(spec.clusters + spec.blocks + spec.absorbed)
        if dependent_nodes := self._select_dependent_variables(
            [*filter(None, [spec.outcome]), *spec.offsets, *grouping_variables]
        ):
            raise CausalregError(
                f"{format_values(map(format_variable_label, dependent_nodes))} would change with "
                f"the treatment {arms.name!r}, and only regressors can be re-randomized. Keep the "
                "treatment out of the outcome, offset(), cluster(), block() and the absorbed "
                "effects."
            )
        for column in self._shared_columns:
            if not arms.is_nested_in(factorize(design.sample.get_column(column))):
                raise CausalregError(
                    f"The treatment {arms.name!r} is computed from {column!r}, which other terms "
                    "use too, so it cannot be re-randomized alone. If it was assigned at random, "
                    "put it in a column of its own."
                )

    def _select_dependent_variables(self, variables: Sequence[Node]) -> list[Node]:
        sources = set(self.design.get_source_columns([self.treatment.node]))
        return [
            node
            for node in variables
            if sources.intersection(self.design.get_source_columns([node]))
        ]

    @cached_property
    def derived(self) -> list[Node]:
        """The other variables that read the treatment's column."""
        dependent_nodes = self._select_dependent_variables(list_variables(self.design.spec.terms))
        return [node for node in dependent_nodes if node != self.treatment.node]

    @cached_property
    def _shared_columns(self) -> set[str]:
        columns = self.design.get_source_columns
        return set(columns([self.treatment.node])) & set(columns(self.derived))

    @cached_property
    def column_indices(self) -> Array:
        """The columns that depend on the treatment."""
        layout, varying_nodes = self.design.layout, {self.treatment.node, *self.derived}
        return layout.get_column_indices(
            [term for term in layout.terms if varying_nodes.intersection(term)]
        )

    @cached_property
    def depends_on_block_shares(self) -> bool:
        """Whether the columns rest on each block's share of treated weight, and that can change.

        `lin` makes such a column for blocks that it cannot give dummies.
        """
        design, treatment = self.design, self.treatment
        if not isinstance(design.builder, CentredDesignBuilder) or treatment.blocks is None:
            return False
        term = (treatment.node, *design.spec.blocks[0])
        labels = [design.column_labels[index] for index in design.layout.get_column_indices([term])]
        if any(label.levels[-1] is not None for label in labels):  # block dummies
            return False
        weights = treatment.clusters.sum(design.weights) if treatment.clusters else design.weights
        if weights is None:
            return False
        return not factorize(treatment.unit_blocks).is_nested_in(factorize(weights))

    def _rebuild_design(self, source_rows: Array) -> Design:
        """Rebuild the design, with each row's treatment copied from its entry in `source_rows`."""
        sample, sources = self.design.sample, np.arange(len(self.design.sample.frame))
        self.design.evaluator.require_row_wise([self.treatment.node])
        rows = sources.copy() if sample.rows is None else sample.rows
        sources[rows] = rows[source_rows]
        frame = Frame(pd.DataFrame(index=sample.frame.index))
        for name in self.design.get_source_columns(self.design.spec.variables):
            frame.add_column(name, sample.frame.get_column(name))
        for name in self.design.get_source_columns([self.treatment.node]):
            column = frame.get_column(name)
            missing = None if column.missing is None else column.missing[sources]
            frame.add_column(
                name, replace(column, values=take_values(column.values, sources), missing=missing)
            )
        return self.design.builder.build(Sample(frame, sample.rows))

    @cached_property
    def _first_row_by_arm(self) -> Array:
        """A row in each arm."""
        return np.unique(self.treatment.arms.codes, return_index=True)[1]

    def expand_to_rows(self, values: Array) -> Array:
        """Give each row the value of its unit."""
        clusters = self.treatment.clusters
        return values if clusters is None else values[clusters.codes]

    def build_regressors(self, unit_arms: Array) -> BlockMatrix:
        """Build all the columns with the units in these arms."""
        design, node = self.design, self.treatment.node
        source_rows = self._first_row_by_arm[self.expand_to_rows(unit_arms)]
        if self.depends_on_block_shares:
            return self._rebuild_design(source_rows).x
        values = {
            **design.values,
            node: take_values(cast(Values, design.values[node]), source_rows),
        }
        if self.derived:
            sample = design.sample
            evaluator = design.make_evaluator_with_overrides(
                {c: take_values(sample.get_column(c), source_rows) for c in self._shared_columns}
            )
            for other in self.derived:
                values[other] = design.layout.codings[other].encode_values(
                    evaluator.evaluate_variable(other)
                )
        return design.layout.build_matrix(values, len(source_rows))
