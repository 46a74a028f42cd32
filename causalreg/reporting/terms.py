"""Coefficient names: matching them across fits, choosing among them and labelling them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pandas.api.types import is_list_like

from causalreg._utils.messages import suggest_nearest_name
from causalreg.exceptions import CausalregError
from causalreg.formula import INTERCEPT
from causalreg.results.coefficient_names import (
    QUOTED_TEXT,
    CoefficientName,
    TermComponent,
    match_term,
    match_wildcard,
    strip_quotes,
)
from causalreg.tables import join_cells

_NAME = re.compile(rf"({QUOTED_TEXT}|[^\W\d][\w.]*)")
_POWER = re.compile(r"I\((`[^`]*`|[\w.]+)\^([2-9])\)")

type RowKey = tuple[tuple[TermComponent, ...], int]

ABSORBED_SLOPES = re.compile(r"(.+)\[\[(.+)\]\]")


def make_row_keys(names: Sequence[CoefficientName]) -> list[RowKey]:
    """Key one fit's coefficients. A repeated name gets a new occurrence number."""
    occurrences: Counter[tuple[TermComponent, ...]] = Counter()
    keys = []
    for name in names:
        components = name.canonical
        keys.append((components, occurrences[components]))
        occurrences[components] += 1
    return keys


class Labels:
    """The user's labels, carried into interactions, levels and transformations."""

    def __init__(self, labels: Any) -> None:
        if labels is not None and not hasattr(labels, "items"):
            raise CausalregError("labels must be a dict, such as {'educ': 'Years of schooling'}.")
        self.has_labels = labels is not None
        self.by_name: Mapping[str, str] = {
            str(name): label if isinstance(label, str) else str(label)
            for name, label in (labels.items() if self.has_labels else ())
        }
        self._by_components = {
            CoefficientName.parse(name).canonical: label for name, label in self.by_name.items()
        }

    def get_exact_label(self, name: str) -> str:
        """Label a name that is not a term, such as a statistic's."""
        return self.by_name.get(name, name)

    def get_factor_label(self, name: str) -> str:
        """Label an absorbed factor or a cluster variable. ``id[[x]]`` is the slopes in x by id."""
        match = ABSORBED_SLOPES.fullmatch(name)
        if match is None or name in self.by_name:
            return self.get_term_label(name)
        factor, variable = map(self.get_term_label, match.groups())
        return join_cells(factor, "-specific ", variable, " slopes")

    def get_level_label(self, variable: str, level: str) -> str | None:
        """Return the label given as ``g[b]`` or ``g[T.b]`` to a factor's level, if there is one."""
        base = TermComponent(variable).base
        keys = ((TermComponent(base, prefix + level),) for prefix in ("", "T."))
        return next((self._by_components[key] for key in keys if key in self._by_components), None)

    def has_exact_label(self, name: CoefficientName) -> bool:
        """Return whether the user labelled the coefficient itself, not just its variables."""
        return name.text in self.by_name or name.canonical in self._by_components

    def get_term_label(self, name: str | CoefficientName) -> str:
        """Label a coefficient, an outcome or a factor. Without any labels, it stays as typed."""
        if isinstance(name, str):
            name = CoefficientName.parse(name)
        if name.text in self.by_name or not self.has_labels:
            return self.get_exact_label(name.text)
        if (label := self._by_components.get(name.canonical)) is not None:
            return label
        if not name.components:
            return self._substitute_labels(name.text)
        return join_cells(*map(self._get_component_label, name.components), separator=" × ")

    def _get_component_label(self, part: TermComponent) -> str:
        if (label := self._by_components.get((part.to_canonical(),))) is not None:
            return label
        variable = self._get_variable_label(TermComponent(part.variable))
        if part.level in ("", "T.True"):
            return variable
        level = part.level.removeprefix("T.")
        level_label = self._by_components.get((TermComponent(part.base, level),), level)
        return join_cells(variable, ": ", level_label)

    def _get_variable_label(self, part: TermComponent) -> str:
        if (label := self._by_components.get((part.to_canonical(),))) is not None:
            return label
        if part.base != part.variable:
            return self.get_exact_label(part.base)
        if power := _POWER.fullmatch(part.to_canonical().variable):
            return join_cells(
                self.get_exact_label(strip_quotes(power[1])), "²³⁴⁵⁶⁷⁸⁹"[int(power[2]) - 2]
            )
        text = part.variable.removeprefix("np.") if "(" in part.variable else part.variable
        return self._substitute_labels(text[2:-1] if re.fullmatch(r"I\(.*\)", text) else text)

    def _substitute_labels(self, text: str) -> str:
        """Label the variables inside an expression or a phrase."""
        fragments = _NAME.split(text)
        for index in range(1, len(fragments), 2):
            if not (fragments[index + 1].startswith("(") or fragments[index][0] in "'\""):
                fragments[index] = self.get_exact_label(strip_quotes(fragments[index]))
        return join_cells(*fragments)


def select_rows(
    rows: Mapping[RowKey, CoefficientName], labels: Labels, keep: Any, drop: Any, order: Any
) -> list[RowKey]:
    """Pick and sort the rows, given by key with their names. The intercept goes last."""
    selected_keys = sorted(rows, key=lambda key: rows[key].text == INTERCEPT)
    if keep is not None:
        selected_keys = list(_rank_matching_rows(rows, labels, keep, "keep"))
    dropped = _rank_matching_rows(rows, labels, drop, "drop")
    first = _rank_matching_rows(rows, labels, order, "order")
    last = len(first)
    return sorted(
        (key for key in selected_keys if key not in dropped), key=lambda k: first.get(k, last)
    )


def _rank_matching_rows(
    rows: Mapping[RowKey, CoefficientName], labels: Labels, patterns: Any, argument_name: str
) -> dict[RowKey, int]:
    """Rank the rows that the patterns name. A pattern with no match is an error."""
    if patterns is None:
        return {}
    ranks: dict[RowKey, int] = {}
    for pattern in patterns if is_list_like(patterns) else [patterns]:
        if not isinstance(pattern, str | re.Pattern):
            raise CausalregError(
                f"{argument_name} takes the names of coefficients, not {pattern!r}."
            )
        matching_keys = find_matching_rows(rows, labels, pattern)
        if not matching_keys and not (argument_name != "keep" and pattern == INTERCEPT):
            hint = suggest_nearest_name(pattern, (name.text for name in rows.values()))
            raise CausalregError(
                f"{argument_name}: no coefficient matches {pattern!r}. {hint} "
                "Use * as a wildcard, or re.compile for a regular expression."
            )
        for key in matching_keys:
            ranks.setdefault(key, len(ranks))
    return ranks


def find_matching_rows(
    rows: Mapping[RowKey, CoefficientName], labels: Labels, pattern: str | re.Pattern[str]
) -> list[RowKey]:
    """Return the rows that `pattern` names: as a term, else as a label, else as a wildcard."""
    if isinstance(pattern, re.Pattern):
        return [key for key, name in rows.items() if pattern.search(name.text)]
    keys, names = list(rows), list(rows.values())
    indices = (
        match_term(names, pattern)
        or [index for index, name in enumerate(names) if labels.get_term_label(name) == pattern]
        or match_wildcard(names, pattern)
    )
    return [keys[index] for index in indices]
