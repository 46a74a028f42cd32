"""The `pvalues` option of a regression table: adjusted or resampling p-values."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from pandas.api.types import is_list_like

from causalreg._utils.messages import format_count, format_values, suggest_nearest_name
from causalreg._utils.validation import check_number
from causalreg.exceptions import CausalregError
from causalreg.formula import INTERCEPT
from causalreg.reporting.columns import FitColumn
from causalreg.reporting.rows import AlignedTerms
from causalreg.reporting.terms import Labels, RowKey, find_matching_rows

_METHODS = {
    "holm": "Holm-adjusted",
    "benjamini-hochberg": "Benjamini–Hochberg-adjusted",
    "romano-wolf": "Romano–Wolf-adjusted",
}


class _Entry(NamedTuple):
    """One p-value. `term` is None if the value does not say which coefficient it tests."""

    fit_index: int
    term: Any
    value: Any
    method: str


def attach_pvalues(
    pvalues: Any,
    columns: Sequence[FitColumn],
    aligned: AlignedTerms,
    visible_keys: Collection[RowKey],
    labels: Labels,
    treatment: Any,
) -> list[str]:
    """Store `pvalues` in the coefficients of `aligned`, and return each column's method.

    A p-value that names no term belongs to `treatment`, or else to the only visible coefficient
    besides the intercept.
    """
    methods = [""] * len(columns)
    for fit_index, term, value, method in _iter_entries(pvalues, columns, aligned, labels):
        if value is None or (isinstance(value, float) and math.isnan(value)):
            continue
        names = aligned.get_names(fit_index)
        if term is None and isinstance(treatment, str):
            term = treatment
        if term is None:
            keys = [key for key in names if key in visible_keys and names[key].text != INTERCEPT]
        else:
            keys = find_matching_rows(names, labels, str(term))
        if len(keys) != 1:
            choices = [name.text for name in names.values()]
            if term is None or keys:
                cause = "it could belong to several coefficients. Name one, as in {term: pvalue}."
            else:
                cause = f"there is no coefficient {term!r}. {suggest_nearest_name(term, choices)}"
            raise CausalregError(f"pvalues has a value for fit {fit_index + 1}, but {cause}")
        pvalue = check_number(value, "Each of pvalues", minimum=0, maximum=1)
        coefficients = aligned.coefficients_by_fit[fit_index]
        coefficients[keys[0]] = coefficients[keys[0]]._replace(supplied_p=pvalue)
        if keys[0] in visible_keys:
            methods[fit_index] = method or "Supplied"
    return methods


def _iter_entries(
    pvalues: Any, columns: Sequence[FitColumn], aligned: AlignedTerms, labels: Labels
) -> Iterator[_Entry]:
    """Assign each part of `pvalues` to its column."""
    term = pvalues.attrs.get("term") if isinstance(pvalues, pd.Series) else None
    method = _get_method(pvalues)
    if isinstance(pvalues, pd.DataFrame):  # terms by fits, or the transpose
        has_fit_columns = _match_fits(list(pvalues.columns), columns) is not None
        pvalues = (pvalues if has_fit_columns else pvalues.T).to_dict()
    elif isinstance(pvalues, pd.Series) and pvalues.index.nlevels == 2 and term is None:
        nested: dict[Any, dict[Any, Any]] = {}
        for (key, name), value in pvalues.items():
            nested.setdefault(key, {})[name] = value
        pvalues = nested
    values_by_index: Mapping[int, Any]
    if isinstance(pvalues, Mapping | pd.Series):
        keys, values = list(pvalues.keys()), [value for _, value in pvalues.items()]
        if (indices := _match_fits(keys, columns)) is not None:
            values_by_index = dict(zip(indices, values))
        elif all(find_matching_rows(aligned.names, labels, str(key)) for key in keys):
            for key, value in zip(keys, values):
                yield from _iter_entries_of_term(key, value, len(columns), method)
            return
        else:
            names = [column.key[-1] if column.key else column.about.outcome for column in columns]
            raise CausalregError(
                f"The keys of pvalues ({format_values(keys)}) are neither fits "
                f"({format_values(names)}) nor coefficients. Pass the same list or dict of fits to "
                "adjust_pvalues and to table."
            )
    else:
        values_by_index = dict(enumerate(_list_one_per_fit(pvalues, len(columns))))
    for index, value in values_by_index.items():
        yield from _iter_entries_of_fit(index, term, value, method)


def _iter_entries_of_term(term: Any, values: Any, fit_count: int, method: str) -> Iterator[_Entry]:
    for index, value in enumerate(_list_one_per_fit(values, fit_count)):
        yield from _iter_entries_of_fit(index, term, value, method)


def _iter_entries_of_fit(index: int, term: Any, value: Any, method: str) -> Iterator[_Entry]:
    """Read a number, a test, or a dict, Series or list of those."""
    if isinstance(value, Mapping | pd.Series):
        for name, item in value.items():
            yield from _iter_entries_of_fit(index, name, item, _get_method(value) or method)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_entries_of_fit(index, term, item, method)
    elif hasattr(value, "pvalue"):
        test_term = getattr(value, "term", None) if term is None else term
        yield _Entry(index, test_term, value.pvalue, getattr(value, "method", method))
    else:
        yield _Entry(index, term, value, method)


def _list_one_per_fit(values: Any, fit_count: int) -> list[Any]:
    if isinstance(values, str):
        raise CausalregError(
            f"pvalues must hold p-values, not {values!r}. Compute them first, as in "
            "pvalues=adjust_pvalues(fits, 'treat', 'holm')."
        )
    items = list(values) if is_list_like(values) else [values]
    if fit_count == 1:
        return [items]
    if len(items) != fit_count:
        raise CausalregError(
            f"pvalues has {format_count(len(items), 'value')} for {format_count(fit_count, 'fit')}."
            " Give one for each, with None for a fit that has none."
        )
    return items


def _match_fits(keys: Sequence[Any], columns: Sequence[FitColumn]) -> list[int] | None:
    """Return the index of the column that each of `keys` names, or None if some name none."""
    paths = [tuple(map(str, key)) if isinstance(key, tuple) else (str(key),) for key in keys]
    naming_schemes: list[list[tuple[str, ...]]] = [
        [column.key for column in columns],
        [(column.name,) for column in columns],
        [(column.about.outcome,) for column in columns],
    ]
    for names in naming_schemes:
        if all(names.count(path) == 1 for path in paths):
            return [names.index(path) for path in paths]
    # Positions identify the fits only if there is one for every column.
    return list(keys) if set(keys) == set(range(len(columns))) else None


def _get_method(values: Any) -> str:
    name = values.name if isinstance(values, pd.Series) else None
    return _METHODS.get(name, name) if isinstance(name, str) else ""
