"""The rows of a regression table: coefficients aligned across fits, and indicator rows."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pandas.api.types import is_list_like

from causalreg._utils.messages import suggest_nearest_name
from causalreg.exceptions import CausalregError
from causalreg.reporting.cells import Coefficient, read_coefficients
from causalreg.reporting.columns import FitColumn
from causalreg.reporting.terms import (
    Labels,
    RowKey,
    find_matching_rows,
    make_row_keys,
)
from causalreg.results.coefficient_names import CoefficientName, TermComponent


class TermRow(NamedTuple):
    """A label, and the coefficient of each fit that has one."""

    label: str
    coefficients: list[Coefficient | None]


@dataclass(frozen=True)
class AlignedTerms:
    """The name of each distinct coefficient, and each fit's coefficients by the same keys."""

    names: dict[RowKey, CoefficientName]
    coefficients_by_fit: list[dict[RowKey, Coefficient]]

    def get_names(self, fit_index: int) -> dict[RowKey, CoefficientName]:
        """Return the names of one fit's coefficients."""
        return {key: self.names[key] for key in self.coefficients_by_fit[fit_index]}

    def build_rows(self, keys: Sequence[RowKey], labels: Labels) -> list[TermRow]:
        """Label the rows at `keys`. Rows with the same label merge if no fit has both."""
        groups: list[tuple[TermRow, list[CoefficientName]]] = []
        groups_by_label: dict[str, list[tuple[TermRow, list[CoefficientName]]]] = {}
        for key in keys:
            name = self.names[key]
            row = TermRow(
                labels.get_term_label(name), [fit.get(key) for fit in self.coefficients_by_fit]
            )
            candidates = groups_by_label.setdefault(row.label, [])
            for other, other_names in candidates:
                pairs = list(zip(row.coefficients, other.coefficients))
                is_disjoint = not any(left and right for left, right in pairs)
                if is_disjoint and not _is_recoded(name, other_names, labels):
                    other.coefficients[:] = [left or right for left, right in pairs]
                    other_names.append(name)
                    break
            else:
                groups.append((row, [name]))
                candidates.append(groups[-1])
        return [row for row, _ in groups]


def align_terms(columns: Sequence[FitColumn], alpha: float | None) -> AlignedTerms:
    """Match the coefficients of `columns`, with their intervals if `alpha` is given."""
    aligned = AlignedTerms({}, [])
    for column in columns:
        keys = make_row_keys(column.terms)
        for key, name in zip(keys, column.terms):
            aligned.names.setdefault(key, name)
        aligned.coefficients_by_fit.append(dict(zip(keys, read_coefficients(column.fit, alpha))))
    return aligned


def _is_recoded(name: CoefficientName, others: Sequence[CoefficientName], labels: Labels) -> bool:
    """Return whether `name` has the label of one of `others` only because both code one factor.

    With another reference level it is another coefficient, unless the user labels it.
    """
    variables = sorted(part.base for part in name.components)
    return not labels.has_exact_label(name) and any(
        sorted(part.base for part in other.components) == variables
        and not labels.has_exact_label(other)
        for other in others
    )


class Indicators(NamedTuple):
    """Rows of Yes and No, with the coefficients and the absorbed factors that they replace."""

    rows: list[tuple[str, ...]]
    replaced_keys: set[RowKey]
    replaced_factors: set[str]


def build_indicators(
    indicators: Any, columns: Sequence[FitColumn], aligned: AlignedTerms, labels: Labels
) -> Indicators:
    """Say for each fit whether it has all, some or none of each group of terms."""
    result = Indicators([], set(), set())
    if indicators is None:
        return result
    if not isinstance(indicators, Mapping):
        raise CausalregError(
            f"indicators must be a dict such as {{'Controls': ['x1', 'x2']}}; it is {indicators!r}."
        )
    factors_by_fit = [[name for name, _ in column.about.absorbed] for column in columns]
    all_factors = {name for factors in factors_by_fit for name in factors}
    for label, terms in indicators.items():
        patterns = list(terms) if is_list_like(terms) else [terms]
        if not patterns or not all(isinstance(p, str | re.Pattern) for p in patterns):
            raise CausalregError(f"indicators[{label!r}] must name terms; it is {terms!r}.")
        counts = [0] * len(columns)
        for pattern in patterns:
            keys = _find_indicated_rows(aligned, labels, pattern)
            factors = {name for name in all_factors if _is_same_factor(name, pattern)}
            if not keys and not factors:
                names = [name.text for name in aligned.names.values()]
                hint = suggest_nearest_name(pattern, [*names, *sorted(all_factors)])
                raise CausalregError(f"indicators[{label!r}]: no term matches {pattern!r}. {hint}")
            result.replaced_keys.update(keys)
            result.replaced_factors.update(factors)
            for index, coefficients in enumerate(aligned.coefficients_by_fit):
                is_absorbed = isinstance(pattern, str) and is_spanned(
                    pattern, factors_by_fit[index]
                )
                counts[index] += is_absorbed or not keys.isdisjoint(coefficients)
        cells = ("Yes" if count == len(patterns) else "Some" if count else "No" for count in counts)
        result.rows.append((label, *cells))
    return result


def _find_indicated_rows(
    aligned: AlignedTerms, labels: Labels, pattern: str | re.Pattern[str]
) -> set[RowKey]:
    """Match `pattern` as `keep` does. A covariate also stands for the columns that `lin` adds."""
    keys = set(find_matching_rows(aligned.names, labels, pattern))
    covariates = {
        key: CoefficientName.parse(name.centred_variable)
        for key, name in aligned.names.items()
        if name.centred_variable
    }
    if isinstance(pattern, str):
        keys.update(key for key, name in covariates.items() if _is_same_factor(name.text, pattern))
    return keys.union(find_matching_rows(covariates, labels, pattern))


def list_factor_variables(factor: str) -> frozenset[str]:
    """Return the variables whose combinations `factor` absorbs: ``a:b`` and ``a^b`` give a, b."""
    is_expression = "(" in factor or "`" in factor
    name = CoefficientName.parse(factor if is_expression else factor.replace("^", ":"))
    return frozenset(
        f"{part.base}[{part.level}]" if part.level else part.base
        for part in name.components or (TermComponent(factor),)
    )


def is_spanned(factor: str, absorbed: Collection[str]) -> bool:
    """Return whether one of `absorbed` includes the effects of `factor`, as ``a:b`` does ``a``."""
    variables = list_factor_variables(factor)
    return any(variables <= list_factor_variables(name) for name in absorbed)


def _is_same_factor(factor: str, pattern: str | re.Pattern[str]) -> bool:
    if isinstance(pattern, re.Pattern):
        return bool(pattern.search(factor))
    return list_factor_variables(factor) == list_factor_variables(pattern)
