"""A treatment variable read as arms, and checked against the clusters and blocks of a study."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count, format_values, suggest_nearest_name
from causalreg.exceptions import CausalregError
from causalreg.formula import Design, Spec, format_variable_label
from causalreg.formula.bases import Basis
from causalreg.formula.contrasts import CONTROL_LABELS
from causalreg.formula.encoding import Coding, fit_coding
from causalreg.formula.labels import ColumnLabel
from causalreg.formula.spec import list_variables
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, Groups, factorize

MAX_NUMBERED_ARMS = 10  # a number with more values than this is a dose, not a label


@dataclass(frozen=True, eq=False)
class Treatment:
    """The assignment of units to arms. A *unit* is a cluster, or else a row.

    Attributes
    ----------
    node : Node
        The variable in the formula.
    arms : Groups
        Each row's arm. The control arm is the first level.
    labels : tuple of ColumnLabel
        The coefficient of each arm but the control: ``treat``, ``arm[T.b]``.
    clusters, blocks : Groups, optional
        Each row's cluster and block.
    unit_arms : Array
        Each unit's arm.
    unit_blocks : Array
        Each unit's block; all zeros without blocks.
    """

    node: Node
    arms: Groups
    labels: tuple[ColumnLabel, ...]
    clusters: Groups | None
    blocks: Groups | None
    unit_arms: Array
    unit_blocks: Array

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the coefficients in `labels`."""
        return tuple(label.name for label in self.labels)

    @cached_property
    def cells(self) -> Groups:
        """Each row's block and arm together, numbered as the entries of `counts`."""
        arms, blocks = self.arms, self.blocks
        if blocks is None:
            return arms
        codes = blocks.codes * arms.count + arms.codes
        return Groups(codes, pd.RangeIndex(blocks.count * arms.count))

    @cached_property
    def counts(self) -> Array:
        """The number of units in each block and arm, as a (blocks, arms) array."""
        shape = (self.blocks.count if self.blocks else 1, self.arms.count)
        if self.clusters is None:
            return self.cells.sizes.reshape(shape)
        cells = self.unit_blocks * shape[1] + self.unit_arms
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)

    @property
    def design(self) -> str:
        """The kind of experiment."""
        if self.blocks is None:
            return "clustered" if self.clusters else "simple"
        if (self.counts == 1).all():
            return "pairs of clusters" if self.clusters else "matched pairs"
        return "blocked and clustered" if self.clusters else "blocked"

    def check_blocks_have_all_arms(self) -> None:
        """Refuse a block that lacks an arm."""
        is_incomplete = (self.counts == 0).any(axis=1)
        if self.blocks is not None and is_incomplete.any():
            cause = "only one arm" if self.arms.count == 2 else "not every arm"
            raise CausalregError(
                f"{format_count(is_incomplete.sum(), 'block')} of {self.blocks.name!r} "
                f"{'has' if is_incomplete.sum() == 1 else 'have'} {cause} of {self.arms.name!r} "
                f"in the rows used: {format_values(self.blocks.levels[is_incomplete])}. No effect "
                "can be estimated there. Leave those blocks out, or merge them with others."
            )


def read_treatment(
    design: Design, name: str | Node | None = None, *, keep_baseline: bool = False
) -> Treatment:
    """Read a design's treatment, and check that it was assigned as the formula says.

    `name` is a variable of the formula, as typed. Without it, the formula must have just one term.
    `keep_baseline` is as for `read_arms`.
    """
    node = name if isinstance(name, Node) else _find_treatment_node(design, name)
    arms, labels = read_arms(design, node, keep_baseline=keep_baseline)
    if len(design.clusters) > 1:
        raise CausalregError(
            f"cluster() names {format_values(c.name for c in design.clusters)}, but treatment is "
            "assigned to one kind of unit. Name only that variable."
        )
    clusters, blocks = next(iter(design.clusters), None), design.blocks
    unit_arms = arms.codes
    unit_blocks = blocks.codes if blocks else np.zeros(len(arms), np.intp)
    if clusters is not None:
        unit_arms = _get_cluster_values(
            clusters,
            arms,
            f"The treatment {arms.name!r} varies inside",
            "cluster() names what was assigned as a whole. If rows were assigned within these "
            "groups, name them in block() instead.",
        )
        unit_blocks = np.zeros(clusters.count, np.intp)
    if clusters is not None and blocks is not None:
        unit_blocks = _get_cluster_values(
            clusters,
            blocks,
            f"The block {blocks.name!r} varies inside",
            "A cluster cannot cross blocks. If its labels start again in each block, write "
            f"cluster({blocks.name}:{clusters.name}).",
        )
    return Treatment(node, arms, labels, clusters, blocks, unit_arms, unit_blocks)


def read_arms(
    design: Design, node: Node, *, keep_baseline: bool = False
) -> tuple[Groups, tuple[ColumnLabel, ...]]:
    """Group the rows by arm, the control first, and name the other arms' coefficients.

    Unless the user set an order, a text level in `CONTROL_LABELS` is the control. With
    `keep_baseline` the control is always the baseline of the design's coefficients.
    """
    label = format_variable_label(node)
    if node in design.values:
        coding, values = design.layout.codings[node], design.values[node]
    else:
        coding, values = fit_coding(label, design.evaluator.evaluate_variable(node))
    if isinstance(values, Basis):
        raise CausalregError(f"The treatment {label} has several columns. Name one variable.")
    if coding.omitted_indices is not None and len(coding.omitted_indices) > 1:
        raise CausalregError(
            f"The treatment {label} has several reference levels, and the control is one arm. "
            "Pool them with bin=, and name that bin in ref=."
        )
    arms = replace(factorize(values, label), kind="levels", contrast=None)
    if arms.count < 2:
        raise CausalregError(
            f"The treatment {label!r} has only one arm in the rows used "
            f"({format_values(arms.levels)}), so there is nothing to compare it with. Use data "
            "with treated and control rows."
        )
    if coding.levels is None and arms.count > MAX_NUMBERED_ARMS:
        raise CausalregError(
            f"The treatment {label!r} takes {arms.count:,} values, and arms are needed here. Fit "
            f"a dose with ols; if each value is an arm, write C({label})."
        )
    if not keep_baseline and _is_unordered_text(design, node):
        arms = move_to_front(arms, find_control_index(arms.levels))
    else:
        arms = move_to_front(arms, coding.reference)
    if coding.levels is None and arms.levels.tolist() == [0, 1]:
        return arms, (ColumnLabel.from_name(label),)
    arm_coding = Coding(label, (), arms.levels, indicator_name=coding.indicator_name)
    return arms, tuple(arm_coding.get_column_labels(reduced=True))


def find_control_index(levels: pd.Index) -> int:
    """Return the index of the level named by the earliest of `CONTROL_LABELS`, or else 0."""
    labels = [str(level).strip().casefold() for level in levels]
    return next((labels.index(label) for label in CONTROL_LABELS if label in labels), 0)


def move_to_front(arms: Groups, index: int) -> Groups:
    """Make the level at `index` the first."""
    if not index:
        return arms
    return arms.reorder_levels(np.append(index, np.delete(np.arange(arms.count), index)))


def set_control_as_baseline(design: Design, treatment: Treatment) -> Design:
    """Recode a text treatment so that its coefficients compare each arm with the control."""
    node, layout = treatment.node, design.layout
    coding = layout.codings[node]
    if coding.levels is None or not _is_unordered_text(design, node):
        return design
    coding = replace(coding, reference=find_control_index(coding.levels))
    layout = replace(layout, codings={**layout.codings, node: coding})
    return replace(design, layout=layout, x=layout.build_matrix(design.values, len(design.sample)))


def _is_unordered_text(design: Design, node: Node) -> bool:
    """Tell whether `node` is text, perhaps in ``C()`` or ``factor()`` with no other argument."""
    while node.function in ("C", "factor", "as.factor") and len(node.args) == 2:
        node = node.args[1]
    values = (
        design.values[node] if node in design.values else design.evaluator.evaluate_variable(node)
    )
    return isinstance(values, Groups) and values.kind == "text"


def check_no_regression_terms(design: Design | Spec, function: str, hint: str = "") -> None:
    """Refuse the parts of a formula that only a regression can use."""
    spec = design if isinstance(design, Spec) else design.spec
    for part, is_present in (
        ("absorbed effects (state blocks with block())", spec.absorbed),
        ("instruments", spec.endogenous),
        ("offset()", spec.offsets),
    ):
        if is_present:
            raise CausalregError(
                f"{function} takes no {part}. Remove that part of {spec.text!r}. {hint}".strip()
            )


def format_groups(groups: Groups | None, noun: str) -> str:
    """Format a grouping variable as in "school (12 clusters)", or return "" for None."""
    return f"{groups.name} ({format_count(groups.count, noun)})" if groups else ""


def format_arm_sizes(levels: Iterable[object], sizes: Array, noun: str) -> str:
    """Format the arms as in "0 (10 rows), 1 (12 rows)"."""
    return ", ".join(f"{level} ({format_count(size, noun)})" for level, size in zip(levels, sizes))


def get_sole_variable(spec: Spec) -> Node:
    """Return the treatment of a formula that has no other regressor."""
    if len(spec.terms) != 1 or len(spec.terms[0]) != 1:
        raise CausalregError(
            f"The formula {spec.text!r} must have just the treatment on its right side, besides "
            "block() and cluster(). To adjust for covariates, use "
            "lin('y ~ treat', data, covariates='x1 + x2')."
        )
    return spec.terms[0][0]


def _find_treatment_node(design: Design, name: str | None) -> Node:
    if name is None:
        return get_sole_variable(design.spec)
    nodes_by_label = {
        format_variable_label(node): node for node in list_variables(design.spec.terms)
    }
    if name in nodes_by_label:
        return nodes_by_label[name]
    dependent_nodes = [
        node for node in nodes_by_label.values() if design.get_source_columns([node]) == [name]
    ]
    if len(dependent_nodes) == 1:  # "arm" stands for C(arm)
        return dependent_nodes[0]
    raise CausalregError(
        f"The formula has no variable {name!r}. {suggest_nearest_name(name, nodes_by_label)}"
    )


def _get_cluster_values(clusters: Groups, outer: Groups, cause: str, hint: str) -> Array:
    """Return the one value of `outer` in each cluster."""
    outer_codes = clusters.map_to_outer_codes(outer)
    if outer_codes is not None:
        return outer_codes
    last_codes = np.empty(clusters.count, np.intp)
    last_codes[clusters.codes] = outer.codes
    mixed_clusters = np.unique(clusters.codes[last_codes[clusters.codes] != outer.codes])
    raise CausalregError(
        f"{cause} {format_count(len(mixed_clusters), 'cluster')} of {clusters.name!r}: "
        f"{format_values(clusters.levels[mixed_clusters])}. {hint}"
    )
