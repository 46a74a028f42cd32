"""How variables become named columns: levels, contrasts and R's rule for margins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count, format_values
from causalreg.exceptions import CausalregError
from causalreg.formula.bases import Basis
from causalreg.formula.contrasts import format_levels, make_absent_reference_error
from causalreg.formula.conversions import count_days_if_converted
from causalreg.formula.evaluate import Evaluator, Variable
from causalreg.formula.factors import get_options
from causalreg.formula.factors import recode_levels as recode_levels
from causalreg.formula.indicators import find_omitted_levels
from causalreg.formula.labels import INTERCEPT as INTERCEPT
from causalreg.formula.labels import ColumnLabel, cross_labels
from causalreg.formula.spec import (
    MAX_COLUMNS,
    Term,
    format_term_label,
    list_variables,
    make_column_limit_error,
)
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, Groups, check_levels, factorize
from causalreg.inputs.columns import check_not_date_or_numeric_text
from causalreg.linalg.block_matrix import (
    BlockMatrix,
    ContrastColumns,
    DummyColumns,
    NumericColumns,
    TermFactor,
)


@dataclass(frozen=True, eq=False)
class Coding:
    """The fitted encoding of one variable. Only a factor has `levels`.

    Attributes
    ----------
    indicator_name : str, optional
        For ``i(x)``, the label of `x`, after which the columns are named.
    omitted_indices : tuple of int, optional
        The levels that ``i()`` states to have no column, whatever the other terms are.
    """

    label: str
    suffixes: tuple[str, ...] = ("",)
    levels: pd.Index | None = None
    contrast: Any = None
    reference: int = 0
    has_stated_reference: bool = False
    indicator_name: str | None = None
    omitted_indices: tuple[int, ...] | None = None

    def get_omitted_indices(self, reduced: bool) -> tuple[int, ...]:
        """Return the indices of the levels that have no indicator column."""
        if not reduced:
            return ()
        return (self.reference,) if self.omitted_indices is None else self.omitted_indices

    def count_columns(self, reduced: bool) -> int:
        """Count the columns. A reduced factor has none for its reference levels."""
        if self.levels is None:
            return len(self.suffixes)
        return len(self.levels) - len(self.get_omitted_indices(reduced))

    def get_column_labels(self, reduced: bool) -> list[ColumnLabel]:
        """Label the columns."""
        levels: list[Any]
        if self.levels is None:
            suffixes, levels = list(self.suffixes), [None] * len(self.suffixes)
        elif reduced and self.contrast:
            level_names = format_levels(self.levels)
            pattern = self.contrast.get_factor_format(level_names)
            fields = self.contrast.get_coding_column_names(level_names)
            suffixes = [pattern.format(name="", field=field) for field in fields]
            levels = [None] * len(suffixes)
        else:
            prefix = "T." if reduced and self.indicator_name is None else ""
            suffixes = [f"[{prefix}{name}]" for name in format_levels(self.levels)]
            levels = self.levels.tolist()
            for index in sorted(self.get_omitted_indices(reduced), reverse=True):
                del suffixes[index], levels[index]
        return [
            ColumnLabel(self.label, (self.indicator_name or self.label,), (level,), (suffix,))
            for level, suffix in zip(levels, suffixes)
        ]

    def build_factor(self, values: Variable, reduced: bool) -> TermFactor:
        """Wrap the values that `fit_coding` or `encode_values` returned."""
        if not isinstance(values, Groups):
            return NumericColumns(tuple(values.columns) if isinstance(values, Basis) else (values,))
        if reduced and self.contrast:
            coding = self.contrast.get_coding_matrix(list(range(values.count)))
            return ContrastColumns(values.codes, coding.to_numpy(float).T)
        has_column = np.ones(values.count, bool)
        has_column[list(self.get_omitted_indices(reduced))] = False
        column_indices = np.where(has_column, np.cumsum(has_column) - 1, -1)
        return DummyColumns(values.codes, column_indices, self.count_columns(reduced))

    def encode_values(self, values: Variable) -> Variable:
        """Code new values as the fitted ones were."""
        values = count_days_if_converted(values)
        if self.levels is not None and not isinstance(values, Basis):
            return recode_levels(factorize(values, self.label), self.levels)
        if self.levels is not None or _is_factor(values):
            raise CausalregError(
                f"{self.label!r} has changed type: it was "
                f"{'numeric' if self.levels is None else 'a factor'} in the fit. Convert it back."
            )
        return values


def fit_coding(label: str, values: Variable) -> tuple[Coding, Variable]:
    """Decide how a variable is coded, and return its values in that form."""
    values = count_days_if_converted(values)
    if isinstance(values, Basis):
        labels = values.labels or range(1, len(values.columns) + 1)
        return Coding(label, tuple(f"[{name}]" for name in labels)), values
    if not _is_factor(values):
        return _get_numeric_coding(label), values
    groups = factorize(values, label)
    options = get_options(groups)
    if options.error:
        raise CausalregError(f"{label}: {options.error}")
    if not options.is_converted:
        check_not_date_or_numeric_text(groups)
    check_level_count(groups)
    if groups.count < 2:
        raise CausalregError(
            f"{label!r} has only one level in the rows used ({format_values(groups.levels)}), so "
            "there is nothing to compare it with. Remove it from the formula."
        )
    groups = check_levels(groups).sort_levels()
    scores = getattr(options.contrast, "scores", None)
    if scores and len(scores) != groups.count:
        raise CausalregError(
            f"{label}: scores has {len(scores)} values, but the rows used have {groups.count} "
            "levels. Remove the scores of the other levels."
        )
    if options.indicators is not None:
        omitted_indices = find_omitted_levels(options.indicators, groups)
        coding = Coding(
            label,
            (),
            groups.levels,
            reference=omitted_indices[0] if omitted_indices else 0,
            has_stated_reference=bool(omitted_indices),
            indicator_name=label,
            omitted_indices=omitted_indices,
        )
        return coding, groups
    if options.reference is None:
        return Coding(label, (), groups.levels, options.contrast), groups
    if options.reference not in groups.levels:
        raise make_absent_reference_error(label, [options.reference], groups.levels)
    reference = groups.levels.tolist().index(options.reference)
    return Coding(label, (), groups.levels, options.contrast, reference, True), groups


def check_level_count(groups: Groups) -> Groups:
    """Refuse a factor with too many levels to be a regressor."""
    if groups.count > MAX_COLUMNS:
        raise make_column_limit_error(f"{groups.name!r} has {format_count(groups.count, 'level')}")
    return groups


def _is_factor(values: Variable) -> bool:
    return isinstance(values, Groups) or (not isinstance(values, Basis) and values.dtype == bool)


@dataclass(frozen=True, eq=False)
class ColumnLayout:
    """The columns of some terms. The empty term is the intercept.

    Attributes
    ----------
    reduced : tuple of tuple of bool
        For each variable of each term, whether a factor there loses its baseline.
    """

    terms: tuple[Term, ...]
    reduced: tuple[tuple[bool, ...], ...]
    codings: Mapping[Node, Coding]

    @cached_property
    def widths(self) -> list[int]:
        """The number of columns in each term."""
        return [
            prod(self.codings[variable].count_columns(flag) for variable, flag in zip(term, flags))
            for term, flags in zip(self.terms, self.reduced)
        ]

    @cached_property
    def labels(self) -> tuple[ColumnLabel, ...]:
        """The structured labels of the columns."""
        labels: list[ColumnLabel] = []
        for term, flags in zip(self.terms, self.reduced):
            labels += cross_labels(
                [self.codings[node].get_column_labels(flag) for node, flag in zip(term, flags)]
            )
        return tuple(labels)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the columns."""
        return tuple(label.name for label in self.labels)

    @cached_property
    def elimination_order(self) -> Array | None:
        """The order in which to test columns for collinearity, or None for the column order.

        A later column is dropped in favour of earlier ones, so within a term that has a column for
        a stated reference level, those columns come last.
        """
        if not any(coding.has_stated_reference for coding in self.codings.values()):
            return None
        order = np.arange(sum(self.widths))
        start = 0
        for term, flags, width in zip(self.terms, self.reduced, self.widths):
            reference_counts = np.zeros(1, int)
            for variable, is_reduced in zip(term, flags):
                coding = self.codings[variable]
                is_reference = np.arange(coding.count_columns(is_reduced)) == coding.reference
                is_reference &= coding.has_stated_reference and not is_reduced
                reference_counts = np.add.outer(is_reference, reference_counts).ravel()
            if len(reference_counts) == width:  # a subclass may lay out a term differently
                order[start : start + width] = start + np.argsort(reference_counts, stable=True)
            start += width
        return order if (np.diff(order) < 0).any() else None

    @property
    def reference_levels(self) -> dict[str, list[Any]]:
        """For each term that has an ``i()``, by its label, the levels that have no column."""
        references: dict[str, list[Any]] = {}
        for term, flags in zip(self.terms, self.reduced):
            for node, is_reduced in zip(term, flags):
                coding = self.codings[node]
                if coding.indicator_name is not None and coding.levels is not None:
                    omitted = coding.levels[list(coding.get_omitted_indices(is_reduced))]
                    references.setdefault(format_term_label(term), omitted.tolist())
        return references

    def get_column_indices(self, terms: Sequence[Term]) -> Array:
        """Return the indices of the columns of `terms`."""
        selected_terms = set(terms)
        return np.flatnonzero(
            np.repeat([term in selected_terms for term in self.terms], self.widths)
        )

    def select_terms(self, terms: Sequence[Term]) -> ColumnLayout:
        """Keep some terms, coded as they are here."""
        flags = dict(zip(self.terms, self.reduced))
        return ColumnLayout(tuple(terms), tuple(flags[term] for term in terms), self.codings)

    def encode_variables(self, evaluator: Evaluator) -> dict[Node, Variable]:
        """Evaluate the variables on other rows, coded as they were learned."""
        nodes = list_variables(self.terms)
        return {
            node: self.codings[node].encode_values(evaluator.evaluate_variable(node))
            for node in nodes
        }

    def build_matrix(self, values: Mapping[Node, Variable], length: int) -> BlockMatrix:
        """Build the matrix of `length` rows from the encoded `values`."""
        terms = (
            tuple(
                self.codings[node].build_factor(values[node], flag)
                for node, flag in zip(term, flags)
            )
            for term, flags in zip(self.terms, self.reduced)
        )
        return BlockMatrix(length, tuple(terms))


def build_column_layout(
    terms: Sequence[Term], codings: Mapping[Node, Coding], intercept: bool, absorbed: bool
) -> ColumnLayout:
    """Code terms as R does.

    A factor loses its baseline when an earlier term contains the rest of its term. Without an
    intercept, the first factor keeps every level. Absorbed effects stand in for the intercept.
    """
    if all(coding is _get_numeric_coding(coding.label) for coding in codings.values()):
        return _build_numeric_layout(tuple(terms), tuple(codings.items()), intercept, absorbed)
    return _build_layout(terms, codings, intercept, absorbed)


@lru_cache(maxsize=MAX_COLUMNS)
def _get_numeric_coding(label: str) -> Coding:
    return Coding(label)


@lru_cache(maxsize=64)
def _build_numeric_layout(
    terms: tuple[Term, ...],
    codings: tuple[tuple[Node, Coding], ...],
    intercept: bool,
    absorbed: bool,
) -> ColumnLayout:
    """Return a layout that depends on no data, so that repeated fits share its names and labels."""
    return _build_layout(terms, dict(codings), intercept, absorbed)


def _build_layout(
    terms: Sequence[Term], codings: Mapping[Node, Coding], intercept: bool, absorbed: bool
) -> ColumnLayout:
    term_indices: dict[Node, set[int]] = {variable: set() for variable in codings}
    spans_constant = intercept or absorbed
    reduced = []
    for term_index, term in enumerate(terms):
        flags = []
        for variable in term:
            if _is_always_reduced(variable, term, codings):
                flags.append(True)
                continue
            margin = [term_indices[other] for other in term if other != variable]
            is_factor = codings[variable].levels is not None
            flags.append(
                is_factor and spans_constant and (not margin or bool(set.intersection(*margin)))
            )
            spans_constant |= is_factor
        reduced.append(tuple(flags))
        for variable in term:
            term_indices[variable].add(term_index)
    intercept_entries: list[Any] = [()] if intercept and not absorbed else []
    layout = ColumnLayout((*intercept_entries, *terms), (*intercept_entries, *reduced), codings)
    if sum(layout.widths) > MAX_COLUMNS:
        widest = format_term_label(layout.terms[int(np.argmax(layout.widths))])
        raise make_column_limit_error(
            f"The formula makes {sum(layout.widths):,} columns, {max(layout.widths):,} of them "
            f"from {widest}"
        )
    return layout


def _is_always_reduced(variable: Node, term: Term, codings: Mapping[Node, Coding]) -> bool:
    """Return whether `variable` is an ``i()`` with references, or a Boolean that multiplies one."""
    coding = codings[variable]
    if coding.indicator_name is not None:
        return coding.omitted_indices is not None
    is_boolean = coding.levels is not None and coding.levels.dtype == bool
    return is_boolean and any(codings[other].indicator_name is not None for other in term)
