"""The estimates of a regression table: their digits, their stars and what stands below them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from pandas.api.types import is_list_like

from causalreg.exceptions import CausalregError
from causalreg.reporting.rounding import choose_decimal_count, format_decimal
from causalreg.results.confidence_sets import ConfidenceSet, format_confidence_set
from causalreg.results.estimates import Estimates
from causalreg.tables import Number, format_fixed, join_cells, make_italic

STARS = (0.1, 0.05, 0.01)
NO_ESTIMATE, NOT_AVAILABLE = "—", "n/a"
P_VALUE = join_cells(make_italic("p"), "-value")
_BELOW = ("se", "ci", "t", "p")
DELIMITER_NAMES = {"()": "parentheses", "[]": "brackets", "{}": "braces"}


class Coefficient(NamedTuple):
    """One estimate with its test and confidence set. `supplied_p` replaces `p` for the stars."""

    value: float
    se: float
    t: float
    p: float
    intervals: ConfidenceSet
    supplied_p: float | None = None


def read_coefficients(fit: Any, alpha: float | None) -> list[Coefficient]:
    """Read a fit's own numbers; its intervals only if `alpha` is given."""
    columns = [fit.params, fit.bse, fit.tvalues, fit.pvalues]
    rows = np.array(columns, float).T.tolist()
    if alpha is None:
        sets = [[(math.nan, math.nan)] for _ in rows]
    elif isinstance(fit, Estimates):
        sets = fit.conf_set(alpha).tolist()
    else:
        sets = [[(low, high)] for low, high in np.asarray(fit.conf_int(alpha=alpha)).tolist()]
    return [
        Coefficient(value, se, t, p, intervals) for (value, se, t, p), intervals in zip(rows, sets)
    ]


def parse_below_option(below: Any) -> tuple[str, ...]:
    """Check what is to stand below each estimate."""
    kinds = list(below) if is_list_like(below) else [below] if below else []
    if not all(isinstance(kind, str) and kind.lower() in _BELOW for kind in kinds):
        raise CausalregError(
            f"below must be 'se', 'ci', 't', 'p', a list of these or None; it is {below!r}."
        )
    return tuple(dict.fromkeys(kind.lower() for kind in kinds))


def parse_stars_option(stars: Any) -> list[tuple[float, str]]:
    """Return each threshold with its mark, the loosest first."""
    if stars is None or isinstance(stars, bool):
        return parse_stars_option(STARS) if stars else []
    if isinstance(stars, Mapping):
        pairs = [(b, a) if isinstance(a, str) else (a, b) for a, b in stars.items()]
    else:
        pairs = [(level, "*") for level in (stars if isinstance(stars, Iterable) else [stars])]
    is_valid = all(
        isinstance(p, Real) and 0 < float(p) < 1 and isinstance(m, str) for p, m in pairs
    )
    if not is_valid or len(dict(pairs)) < len(pairs):
        raise CausalregError(
            "stars must be False, distinct thresholds between 0 and 1 such as (0.05, 0.01), or "
            f"marks with thresholds such as {{'+': 0.1, '*': 0.05}}; it is {stars!r}."
        )
    pairs.sort(reverse=True)
    if isinstance(stars, Mapping):
        return pairs
    return [(level, "*" * count) for count, (level, _) in enumerate(pairs, 1)]


def assign_delimiters(statistics: Sequence[str]) -> dict[str, str]:
    """Enclose the first of `statistics` in parentheses, the second in brackets, then in braces.

    An interval has its own brackets, and does not count.
    """
    delimiters = chain(DELIMITER_NAMES, repeat("{}"))
    return {name: "[]" if name == "ci" else next(delimiters) for name in statistics}


def build_coefficient_rows(
    coefficients: Sequence[Coefficient | None],
    delimiters: Mapping[str, str],
    stars: Sequence[tuple[float, str]],
    digits: int | None,
) -> list[tuple[str, ...]]:
    """Write one term in every fit: the row of estimates, and a row for each key of `delimiters`."""
    if not any(c and c.supplied_p is not None for c in coefficients):
        delimiters = {name: pair for name, pair in delimiters.items() if name != "supplied_p"}
    decimal_counts = [c and choose_decimal_count(c.value, c.se) for c in coefficients]
    columns = []
    for coefficient, decimals in zip(coefficients, decimal_counts):
        if coefficient is None or decimals is None or math.isnan(coefficient.value):
            columns.append(["" if coefficient is None else NO_ESTIMATE, *[""] * len(delimiters)])
            continue
        # Estimates on a like scale get the same decimals along the row.
        while decimals + 1 in decimal_counts:
            decimals += 1
        pvalue = coefficient.p if coefficient.supplied_p is None else coefficient.supplied_p
        mark = next((mark for level, mark in reversed(stars) if pvalue < level), "")
        text = format_decimal(coefficient.value, decimals, digits)
        statistics = (
            _format_secondary_statistic(coefficient, name, pair, decimals, digits)
            for name, pair in delimiters.items()
        )
        columns.append([Number(text, coefficient.value, mark), *statistics])
    return list(zip(*columns))


def format_journal_pvalue(p: float, digits: int | None) -> str:
    """Write a p-value as journals do: never as zero."""
    decimals = 3 if digits is None else max(digits, 2)
    smallest_value = 10.0**-decimals
    return f"<{smallest_value:.{decimals}f}" if p < smallest_value else f"{p:.{decimals}f}"


def make_pvalue_cell(p: float, digits: int | None) -> Number:
    """Return the cell of `p` in the format of `format_journal_pvalue`."""
    return Number(format_journal_pvalue(p, digits), p)


def _format_secondary_statistic(
    coefficient: Coefficient, name: str, delimiters: str, decimals: int, digits: int | None
) -> str:
    opening, closing = delimiters[0], delimiters[1]
    value: Any = coefficient.intervals if name == "ci" else getattr(coefficient, name)
    if value is None:
        return ""
    if np.isnan(value).any():
        return opening + NOT_AVAILABLE + closing
    if name == "ci":
        return format_confidence_set(
            value, lambda limit: Number(format_decimal(limit, decimals, digits), limit)
        )
    if name == "se":
        text = format_decimal(value, decimals, digits)
    elif name == "t":
        text = format_fixed(value, 2 if digits is None else digits)
    else:
        text = format_journal_pvalue(value, digits)
    return Number(opening + text + closing, value)
