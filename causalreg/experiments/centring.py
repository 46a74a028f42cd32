"""A design whose covariate columns are centred, and crossed with the treatment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.experiments.treatment import Treatment, read_arms
from causalreg.formula import Design, Term, format_variable_label
from causalreg.formula.design import DesignBuilder, evaluate_groups
from causalreg.formula.encoding import Coding, ColumnLayout
from causalreg.formula.evaluate import Variable
from causalreg.formula.labels import ColumnLabel, cross_labels
from causalreg.formula.spec import MAX_COLUMNS, make_column_limit_error
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, Groups, Sample, factorize, interact_factors
from causalreg.linalg.block_matrix import BlockMatrix, ContrastColumns, NumericColumns, TermFactor

MAX_BLOCK_COLUMNS = 100


@dataclass(frozen=True, eq=False)
class CentredColumns:
    """A covariate term's columns, less their means in the fitted rows."""

    layout: ColumnLayout
    means: Array

    @property
    def labels(self) -> tuple[ColumnLabel, ...]:
        """The labels of the columns."""
        return tuple(label.append_suffix("_c") for label in self.layout.labels)

    def build_factor(self, values: Mapping[Node, Variable], length: int) -> TermFactor:
        """Build the columns. Those of a lone factor are looked up by level, and never stored."""
        node, *others = self.layout.terms[0]
        factor = values[node]
        if others or not isinstance(factor, Groups):
            return NumericColumns(
                tuple(self.layout.build_matrix(values, length).to_dense() - self.means[:, None])
            )
        levels = {node: replace(factor, codes=np.arange(factor.count))}
        coding = self.layout.build_matrix(levels, factor.count).to_dense()
        return ContrastColumns(factor.codes, coding - self.means[:, None])


@dataclass(frozen=True, eq=False)
class BlockColumns:
    """Centred columns that are constant within blocks, whose sorted `keys` index `coding`."""

    term: Term
    keys: Array
    coding: Array
    labels: tuple[ColumnLabel, ...]

    def build_factor(self, values: Mapping[Node, Variable], length: int) -> TermFactor:
        """Build the columns."""
        keys = _compute_block_keys(self.term, values)
        codes = np.searchsorted(self.keys[:-1], keys)
        if len(self.term) > 1 and (self.keys[codes] != keys).any():
            raise CausalregError(
                "No block has this combination of "
                f"{format_values(map(format_variable_label, self.term))}. Give values that occur "
                "together in the data."
            )
        return ContrastColumns(codes, self.coding)


@dataclass(frozen=True, eq=False)
class CentredLayout(ColumnLayout):
    """Terms that are the treatment, some centred `columns`, or the one times the other."""

    treatment: Node
    columns: Mapping[Term, CentredColumns | BlockColumns]

    def _split_term(self, term: Term) -> tuple[bool, Term]:
        treated = term[:1] == (self.treatment,)
        return treated, term[treated:]

    def _get_term_labels(self, term: Term) -> list[ColumnLabel]:
        treated, covariate_term = self._split_term(term)
        factors: list[Sequence[ColumnLabel]] = []
        if treated:
            factors.append(self.codings[self.treatment].get_column_labels(True))
        if covariate_term:
            factors.append(self.columns[covariate_term].labels)
        return cross_labels(factors)

    @cached_property
    def widths(self) -> list[int]:
        """The number of columns in each term."""
        return [len(self._get_term_labels(term)) for term in self.terms]

    @cached_property
    def labels(self) -> tuple[ColumnLabel, ...]:
        """The structured labels of the columns."""
        return tuple(label for term in self.terms for label in self._get_term_labels(term))

    def select_terms(self, terms: Sequence[Term]) -> CentredLayout:
        """Keep some terms, coded as they are here."""
        return replace(self, terms=tuple(terms), reduced=super().select_terms(terms).reduced)

    def build_matrix(self, values: Mapping[Node, Variable], length: int) -> BlockMatrix:
        """Lay out the values of the variables."""
        parts: dict[Term, tuple[TermFactor, ...]] = {(): ()}
        terms = []
        for treated, covariate_term in map(self._split_term, self.terms):
            if covariate_term not in parts:
                parts[covariate_term] = (self.columns[covariate_term].build_factor(values, length),)
            node = self.treatment
            arms = (self.codings[node].build_factor(values[node], True),) if treated else ()
            terms.append(arms + parts[covariate_term])
        return BlockMatrix(length, tuple(terms))


@dataclass(frozen=True, eq=False)
class CentredDesignBuilder(DesignBuilder):
    """Builds Lin's design. The spec's terms are the treatment, covariates and their products."""

    def build(self, sample: Sample) -> Design:
        """Drop rows, then learn the codings and the means from those that remain."""
        (node,) = self.spec.terms[0]
        covariates = tuple(term for term in self.spec.terms if node not in term)
        spec = replace(self.spec, terms=((node,), *covariates))
        uncentred = DesignBuilder(spec, self.scope, self.weights, self.frequency).build(sample)
        codings, values = dict(uncentred.layout.codings), dict(uncentred.values)
        arms, arm_labels = read_arms(uncentred, node)
        if any(arm_labels[0].suffixes):  # anything but 0 and 1 is a set of arms
            codings[node], values[node] = Coding(format_variable_label(node), (), arms.levels), arms
        columns: dict[Term, CentredColumns | BlockColumns] = {}
        if uncentred.blocks is not None:
            (term,) = spec.blocks
            for variable in term:
                groups = values[variable] = evaluate_groups(
                    (variable,), uncentred.evaluator
                ).sort_levels()
                codings[variable] = Coding(format_variable_label(variable), (), groups.levels)
            by_block = _build_block_columns(uncentred, node, arms, arm_labels, values)
            columns |= {term: by_block} if by_block.labels else {}
        for term in covariates:
            term_layout = uncentred.layout.select_terms([term])
            columns[term] = CentredColumns(
                term_layout,
                _compute_column_means(term_layout.build_matrix(values, len(arms)), uncentred),
            )
        interactions = tuple((node, *term) for term in columns)
        flags = dict(zip(uncentred.layout.terms, uncentred.layout.reduced))
        flags[node,] = (codings[node].levels is not None,)
        for term in columns:
            flags[(node, *term)] = flags[node,] + flags.get(term, (True,) * len(term))
        builder = replace(self, spec=replace(self.spec, terms=spec.terms + interactions))
        layout = CentredLayout(tuple(flags), tuple(flags.values()), codings, node, columns)
        if sum(layout.widths) > MAX_COLUMNS:
            raise make_column_limit_error(
                f"The arms and covariates make {sum(layout.widths):,} columns"
            )
        x = layout.build_matrix(values, len(arms))
        return replace(uncentred, builder=builder, layout=layout, values=values, x=x)


def _compute_column_means(x: BlockMatrix, design: Design) -> Array:
    weights = np.ones(x.row_count) if design.weights is None else design.weights
    totals = [x.to_dense(rows) @ weights[rows] for rows in x.split_rows()]
    return np.sum(totals, axis=0) / weights.sum()


def _compute_block_keys(term: Term, values: Mapping[Node, Variable]) -> Array:
    factors = [factor for node in term if isinstance(factor := values[node], Groups)]
    return np.ravel_multi_index([f.codes for f in factors], [f.count for f in factors])


def _build_block_columns(
    design: Design,
    node: Node,
    arms: Groups,
    arm_labels: tuple[ColumnLabel, ...],
    values: Mapping[Node, Variable],
) -> BlockColumns:
    """Choose columns whose products with the treatment make blocks count by their size.

    Block dummies do that, but need two units in every cell and cost a column each. So does the
    inverse of the variance of treatment within a block: it undoes the precision weights in the
    normal equations, and is not needed at all where shares are equal.
    """
    (term,) = design.spec.blocks
    keyed_blocks = factorize(_compute_block_keys(term, values))
    assert design.blocks is not None
    labels = design.blocks.levels[keyed_blocks.map_to_outer_codes(design.blocks)]
    blocks = Groups(keyed_blocks.codes, labels, design.blocks.name)
    treatment = Treatment(node, arms, arm_labels, None, blocks, arms.codes, blocks.codes)
    treatment.check_blocks_have_all_arms()
    cells = treatment.cells
    units = cells.sum(design.weights if design.builder.frequency else None)
    for clusters in design.clusters:
        cell_codes = interact_factors([cells, clusters]).map_to_outer_codes(cells)
        units = np.minimum(units, np.bincount(cell_codes, minlength=cells.count))  # type: ignore[arg-type]
    totals = cells.sum(design.weights).reshape(-1, arms.count)
    sizes = totals.sum(axis=1)
    if units.min() > 1 and (blocks.count - 1) * len(arm_labels) <= MAX_BLOCK_COLUMNS:
        coding = np.eye(blocks.count)[1:]
        columns = Coding(blocks.name, (), labels).get_column_labels(reduced=True)
    else:
        inverses = sizes / totals.T
        coding = inverses.sum(axis=0, keepdims=True) if arms.count == 2 else inverses
        coding = coding[_find_independent_rows(coding)]
        suffixes = [
            f"[shares {index + 1}]" if index else "[shares]" for index in range(len(coding))
        ]
        columns = Coding(blocks.name, tuple(suffixes)).get_column_labels(reduced=False)
    centred = coding - (coding @ sizes / sizes.sum())[:, None]
    column_labels = tuple(label.append_suffix("_c") for label in columns)
    return BlockColumns(term, keyed_blocks.levels.to_numpy(), centred, column_labels)


def _find_independent_rows(rows: Array) -> list[int]:
    """Pick the rows that neither a constant nor the earlier rows explain."""
    kept: list[int] = []
    scaled = (rows - rows[:, :1]) / np.linalg.norm(rows, axis=1, keepdims=True)
    for index in range(len(rows)):
        if np.linalg.matrix_rank(scaled[[*kept, index]], tol=1e-9) > len(kept):
            kept.append(index)
    return kept
