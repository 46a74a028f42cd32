"""The `extra_rows` option of a regression table: the user's own values, tests and intervals."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from causalreg._utils.messages import format_count
from causalreg.exceptions import CausalregError
from causalreg.reporting.cells import NOT_AVAILABLE, P_VALUE, make_pvalue_cell
from causalreg.reporting.rounding import choose_decimal_count, format_cell, format_decimal
from causalreg.results import Estimates, JointTest
from causalreg.results.confidence_sets import format_confidence_set
from causalreg.tables import Number, format_fixed, join_cells


def build_extra_rows(
    extra_rows: Any, fit_count: int, digits: int | None
) -> tuple[list[tuple[str, ...]], list[str]]:
    """Return the rows, and the sentences that explain them in the note.

    `extra_rows` is a dict from label to values, a frame, or rows that start with a label.
    """
    if extra_rows is None:
        return [], []
    if hasattr(extra_rows, "iterrows"):
        extra_rows = list(extra_rows.itertuples())
    elif isinstance(extra_rows, Mapping):
        extra_rows = list(extra_rows.items())
    rows, all_values = [], []
    for row in extra_rows if is_list_like(extra_rows) else [extra_rows]:
        label, *values = (list(row) if is_list_like(row) else []) or [row]
        if len(values) == 1 and is_list_like(values[0]):
            values = list(values[0].values() if isinstance(values[0], Mapping) else values[0])
        if len(values) != fit_count:
            raise CausalregError(
                f"extra_rows: {label!r} has {format_count(len(values), 'value')} for "
                f"{format_count(fit_count, 'fit')}. Give one for each, as in "
                "{'Controls': ['No', 'Yes']}."
            )
        rows.append((label, *(_format_value(label, value, digits) for value in values)))
        all_values += values
    sentences = []
    if any(isinstance(value, JointTest) for value in all_values):
        sentences.append(join_cells("A test statistic has its ", P_VALUE, " in brackets."))
    if any(isinstance(value, Estimates) for value in all_values):
        sentences.append("A further estimate has its standard error in parentheses.")
    return rows, sentences


def _format_value(label: Any, value: Any, digits: int | None) -> str:
    if isinstance(value, Estimates):
        return _format_estimate(label, value, digits)
    if hasattr(value, "pvalue"):
        if math.isnan(value.pvalue):
            return NOT_AVAILABLE
        pvalue = make_pvalue_cell(value.pvalue, digits)
        if not isinstance(value, JointTest):  # a resampling test, whose result is its p-value
            return pvalue
        statistic = format_fixed(value.statistic, 2 if digits is None else digits)
        return join_cells(Number(statistic, value.statistic), " [", pvalue, "]")
    if is_list_like(value):
        return _format_intervals(label, value, digits)
    return format_cell(value, digits)


def _format_estimate(label: Any, estimates: Estimates, digits: int | None) -> str:
    if len(estimates.names) != 1:
        raise CausalregError(
            f"extra_rows: {label!r} has a result with {len(estimates.names)} estimates. Give one, "
            "such as fit.t_test('a = b'), or a joint test."
        )
    value, std_error = estimates.params.item(), estimates.bse.item()
    decimals = choose_decimal_count(value, std_error)
    if decimals is None:
        return NOT_AVAILABLE
    estimate, error = (Number(format_decimal(x, decimals, digits), x) for x in (value, std_error))
    return join_cells(estimate, " (", NOT_AVAILABLE if math.isnan(std_error) else error, ")")


def _format_intervals(label: Any, value: Any, digits: int | None) -> str:
    """Write a (lower, upper) pair, or a list of pairs, to the precision of the narrowest."""
    try:
        limits = np.array(value, float)
    except TypeError, ValueError:
        limits = np.zeros(1)
    if limits.size and (limits.ndim > 2 or limits.shape[-1] != 2):
        raise CausalregError(
            f"extra_rows: {label!r} has the value {value!r}. A cell takes text, a number, a test, "
            "or an interval as (lower, upper)."
        )
    if np.isnan(limits).any():
        return NOT_AVAILABLE
    finite_limits = limits[np.isfinite(limits)]
    magnitude = float(np.abs(finite_limits).max(initial=0))
    std_error = float(np.ptp(finite_limits)) / 4 if finite_limits.size else 0.0
    decimals = choose_decimal_count(magnitude, std_error) or 0
    intervals = [(low, high) for low, high in limits.reshape(-1, 2).tolist()]
    return format_confidence_set(
        intervals, lambda limit: Number(format_decimal(limit, decimals, digits), limit)
    )
