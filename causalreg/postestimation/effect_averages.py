"""The mean of the regressors, or of their slopes, with some columns of the data set to values.

A term is a product of variables. Those that the set columns determine are the same in every row,
and factor out of the mean. So a grid of values costs one pass over the rows, unless a single
variable, such as ``I(x * z)``, reads both a set column and a free one.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add, or_

import numpy as np
import pandas as pd

from causalreg.experiments.centring import CentredLayout
from causalreg.formula import Design, Term
from causalreg.formula.derivative import differentiate
from causalreg.formula.encoding import Coding, recode_levels
from causalreg.formula.evaluate import Evaluator, Variable
from causalreg.formula.spec import list_variables
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, ColumnLike, Frame, Groups, Sample, Values
from causalreg.inputs.columns import take_values
from causalreg.linalg.block_matrix import BlockMatrix, NumericColumns, TermFactor


@dataclass(frozen=True)
class Factor:
    """What a term multiplies: the columns that `build` makes from some variables."""

    nodes: Term
    width: int
    build: Callable[[Evaluator], TermFactor]


@dataclass(frozen=True, eq=False)
class TermAverages:
    """Weighted means over the sample of the terms that read one column.

    Attributes
    ----------
    spread : float, optional
        Given to average slopes in `column`: the width of its values.
    by, levels
        The columns that split the sample, and their combinations.
    """

    design: Design
    column: str
    value_range: float | None
    by: tuple[ColumnLike, ...] = ()
    levels: pd.Index | None = None

    def compute_means(self, points: Mapping[str, Values], count: int) -> Array:
        """Return a (points, groups, regressors + 1) array, whose last entry is the offset's."""
        sums = self.design.reduce(partial(self._compute_sums, points, count), add)
        return np.asarray(sums[..., :-1] / sums[..., -1:])

    def compute_row_values(self, point: Mapping[str, Values], coefficients: Array) -> Array:
        """Return each row's contribution to the mean that `compute_means` gives at one `point`.

        It is a combination by `coefficients`, whose last entry multiplies the offset.
        """
        design, row_count = self.design, len(self.design.sample)
        first = np.zeros(row_count, np.intp)
        evaluator = design.make_evaluator_with_overrides(
            {name: take_values(values, first) for name, values in point.items()}
        )
        total = np.zeros(row_count)
        for factors, columns in self._iter_products(design):
            parts = tuple(factor.build(evaluator) for factor in factors)
            total += BlockMatrix(row_count, (parts,)).dot(coefficients[columns])
        return total

    def read_groups(self, sample: Sample) -> Groups | None:
        """Return the `by` group of each row of `sample`, coded by `levels`; None without `by`."""
        if self.levels is None:
            return None
        return recode_levels(sample.get_groups(self.by, "by"), self.levels)

    def has_slope(self) -> bool:
        """Tell whether any variable has a slope in any fitted row, rather than only steps."""
        return bool(self.design.reduce(self._has_slope, or_))

    def _has_slope(self, part: Design) -> bool:
        assert self.value_range is not None
        nodes = [*list_variables(part.spec.terms), *part.spec.offsets]
        numeric = (node for node in nodes if _get_coding(part, node).levels is None)
        return any(
            differentiate(n, part.evaluator, self.column, self.value_range).any() for n in numeric
        )

    def _compute_sums(self, points: Mapping[str, Values], count: int, part: Design) -> Array:
        """Add up over one part of the rows. The total weight comes last."""
        layout, groups = part.layout, self.read_groups(part.sample)
        sums = np.zeros((count, 1 if groups is None else groups.count, len(layout.names) + 2))
        sums[..., -1] = _sum_columns([], part, groups)[0]
        grid = replace(
            part.make_evaluator_with_overrides(points),
            sample=Sample(Frame(pd.DataFrame(index=range(count)))),
        )
        for factors, columns in self._iter_products(part):
            sums[..., columns] += self._sum_product(factors, part, grid, groups)
        return sums

    def _iter_products(self, part: Design) -> Iterator[tuple[list[Factor], slice]]:
        """Yield the factors of each product that reads `column`, and the columns that it fills."""
        layout, ends = part.layout, np.cumsum(part.layout.widths)
        offset = slice(len(layout.names), len(layout.names) + 1)
        terms = [
            (term, flags, slice(int(end) - width, int(end)))
            for term, flags, width, end in zip(layout.terms, layout.reduced, layout.widths, ends)
        ]
        terms += [((node,), (False,), offset) for node in part.spec.offsets]
        for term, flags, column_slice in terms:
            dependent_nodes = [
                node for node in term if self.column in part.get_source_columns([node])
            ]
            if self.value_range is None:
                products: Sequence[Node | None] = [None] if dependent_nodes else []
            else:  # the product rule; a factor is a step, with no slope
                products = [
                    node for node in dependent_nodes if _get_coding(part, node).levels is None
                ]
            for differentiated_node in products:
                yield self._split_term(part, term, flags, differentiated_node), column_slice

    def _sum_product(
        self, factors: Sequence[Factor], part: Design, grid: Evaluator, groups: Groups | None
    ) -> Array:
        """Add up one product at each point, as a (points, groups, columns) array."""
        points, count = grid.overrides, len(grid.sample)
        is_set = [set(part.get_source_columns(factor.nodes)) <= set(points) for factor in factors]
        fixed = [f.build(grid) for f, flag in zip(factors, is_set) if flag]
        free = [factor for factor, flag in zip(factors, is_set) if not flag]
        mixed = [
            name
            for name in part.get_source_columns(node for f in free for node in f.nodes)
            if name in points
        ]
        sums_by_key: dict[Hashable, Array] = {}
        sums = []
        for point in range(count if mixed else 1):
            key = tuple(getattr(points[name], "codes", points[name])[point] for name in mixed)  # type: ignore[index]
            if key not in sums_by_key:
                rows = np.full(len(part.sample) if mixed else 0, point)
                overrides = {name: take_values(points[name], rows) for name in mixed}
                evaluator = replace(part.evaluator, overrides=overrides)
                sums_by_key[key] = _sum_columns([f.build(evaluator) for f in free], part, groups)
            sums.append(sums_by_key[key])
        product = np.einsum(
            "ap,pbg->pgba", BlockMatrix(count, (tuple(fixed),)).to_dense(), np.array(sums)
        )
        # The fixed variables vary fastest now. Put all back in the term's own order.
        order = np.argsort(np.logical_not(is_set), kind="stable")[::-1]
        widths = [factors[index].width for index in order]
        leading_shape = product.shape[:2]
        product = product.reshape(*leading_shape, *widths).transpose(
            0, 1, *(2 + np.argsort(-order))
        )
        return np.reshape(product, (*leading_shape, -1))

    def _split_term(
        self, part: Design, term: Term, flags: Sequence[bool], differentiated_node: Node | None
    ) -> list[Factor]:
        """Split a term into its variables, one of which may be differentiated."""
        factors = []
        for node, reduced in zip(term, flags):
            build = partial(
                self._build_slope_factor if node == differentiated_node else _build_coded_factor,
                part,
                node,
                reduced,
            )
            factors.append(Factor((node,), _get_coding(part, node).count_columns(reduced), build))
        layout, remaining_nodes = part.layout, term[1:]
        # Lin's centring drops out of a covariate's own effect, but not out of the treatment's.
        if isinstance(layout, CentredLayout) and term[0] == layout.treatment and remaining_nodes:
            if self.column not in part.get_source_columns(remaining_nodes):
                width = len(layout.columns[remaining_nodes].labels)
                factors[1:] = [
                    Factor(
                        remaining_nodes,
                        width,
                        partial(_build_centred_factor, part, layout, remaining_nodes),
                    )
                ]
        return factors

    def _build_slope_factor(
        self, part: Design, node: Node, reduced: bool, evaluator: Evaluator
    ) -> TermFactor:
        assert self.value_range is not None
        part.evaluator.require_row_wise([node], [self.column])
        if evaluator.overrides:
            evaluator.evaluate_variable(node)  # log(x) has a formula for its slope even where x < 0
        slopes = differentiate(node, evaluator, self.column, self.value_range)
        shape = (_get_coding(part, node).count_columns(reduced), len(evaluator.sample))
        return NumericColumns(tuple(np.broadcast_to(slopes, shape)))


def _evaluate_variable(part: Design, node: Node, evaluator: Evaluator) -> Variable:
    if node in part.values and not set(part.get_source_columns([node])) & set(evaluator.overrides):
        return part.values[node]
    return _get_coding(part, node).encode_values(evaluator.evaluate_variable(node))


def _build_coded_factor(
    part: Design, node: Node, reduced: bool, evaluator: Evaluator
) -> TermFactor:
    return _get_coding(part, node).build_factor(_evaluate_variable(part, node, evaluator), reduced)


def _build_centred_factor(
    part: Design, layout: CentredLayout, term: Term, evaluator: Evaluator
) -> TermFactor:
    values = {node: _evaluate_variable(part, node, evaluator) for node in term}
    return layout.columns[term].build_factor(values, len(evaluator.sample))


def _get_coding(design: Design, node: Node) -> Coding:
    return design.layout.codings.get(node) or Coding(node.text)  # an offset has none


def _sum_columns(parts: Sequence[TermFactor], design: Design, groups: Groups | None) -> Array:
    """Add up a product of parts, with the design's weights, as a (columns, groups) array."""
    weights, row_count = design.weights, len(design.sample)
    if not parts:
        total = row_count if weights is None else weights.sum()
        return np.array([[total] if groups is None else groups.sum(weights)], float)
    matrix = BlockMatrix(row_count, (tuple(parts),))
    sums = np.zeros((matrix.width, 1 if groups is None else groups.count))
    for rows in matrix.split_rows():
        nonzero_column_indices, values = matrix.build_block(rows)
        if weights is not None:
            values *= weights[rows]
        column_slice = slice(None) if nonzero_column_indices is None else nonzero_column_indices
        if groups is None:
            sums[column_slice, 0] += values.sum(axis=1)
        else:
            sums[column_slice] += replace(groups, codes=groups.codes[rows]).sum(values)
    return sums
