"""The two arrangements of a regression table: a column for each fit, or a row for each."""

from collections.abc import Sequence
from itertools import groupby, zip_longest
from typing import Any

from causalreg.reporting.columns import FitColumn
from causalreg.reporting.footer import Row
from causalreg.reporting.terms import Labels
from causalreg.results.coefficient_names import CoefficientName
from causalreg.tables import join_cells
from causalreg.tables.layout import Panel

type TermBlock = tuple[str, list[Row]]
"""A term's label, and its lines: the estimates of all fits, then each statistic below them."""


def arrange_fits_in_columns(
    columns: Sequence[FitColumn],
    labels: Labels,
    blocks: Sequence[TermBlock],
    footer_rows: Sequence[Row],
) -> dict[str, Any]:
    """Return the cells of a `Table` that has a column for each fit."""
    *spans, names = zip(*(_label_heading(column, labels) for column in columns))
    span_rows = [("", *level) for level in spans]
    outcomes, stub = _label_outcomes(columns, labels)
    if outcomes in (*spans, names):
        stub = ""
    elif not stub and any(outcomes):
        span_rows.append((labels.get_exact_label("Outcome"), *outcomes))
    body = [
        ("" if index else label, *line)
        for label, lines in blocks
        for index, line in enumerate(lines)
    ]
    return {"header": (stub, *names), "body": body, "foot": footer_rows, "spans": span_rows}


def arrange_fits_in_rows(
    columns: Sequence[FitColumn],
    labels: Labels,
    blocks: Sequence[TermBlock],
    footer_rows: Sequence[Row],
) -> dict[str, Any]:
    """Return the cells of a `Table` that has a row for each fit. Spanning headers become panels."""
    outcomes, stub = _label_outcomes(columns, labels)
    headings = [_label_heading(column, labels) for column in columns]
    body: list[Row] = []
    panels = []
    for spans, indices in groupby(range(len(columns)), lambda index: headings[index][:-1]):
        start = len(body)
        if any(spans):
            heading = join_cells(*filter(None, spans), separator=": ")
            body.append((heading, *[""] * (len(blocks) + len(footer_rows))))
        for index in indices:
            name = headings[index][-1]
            outcome = "" if stub else outcomes[index]
            if outcome and columns[index].is_numbered:
                name = outcome if outcomes.count(outcome) == 1 else join_cells(name, " ", outcome)
            body += _build_rows_of_fit(name, index, blocks, footer_rows)
        if any(spans):
            panels.append(Panel(start, len(body), len(body)))
    header = (stub, *(label for label, _ in blocks), *(row[0] for row in footer_rows))
    return {"header": header, "body": body, "panels": tuple(panels)}


def _build_rows_of_fit(
    name: str, fit_index: int, blocks: Sequence[TermBlock], footer_rows: Sequence[Row]
) -> list[Row]:
    cells_by_term = [[line[fit_index] for line in lines] for _, lines in blocks]
    estimates, *other_lines = list(zip_longest(*cells_by_term, fillvalue="")) or [()]
    return [
        (name, *estimates, *(row[fit_index + 1] for row in footer_rows)),
        *(("", *line, *[""] * len(footer_rows)) for line in other_lines if any(line)),
    ]


def _label_heading(column: FitColumn, labels: Labels) -> tuple[str, ...]:
    return tuple(map(labels.get_exact_label, column.heading))


def _label_outcomes(columns: Sequence[FitColumn], labels: Labels) -> tuple[tuple[str, ...], str]:
    """Return each fit's outcome and, if all have the same, the header cell that names it."""
    outcomes = tuple(labels.get_term_label(column.about.outcome) for column in columns)
    distinct = {
        CoefficientName.parse(c.about.outcome).canonical for c in columns if c.about.outcome
    }
    if len(distinct) != 1:
        return outcomes, ""
    return outcomes, join_cells(
        labels.get_exact_label("Outcome"), ": ", next(filter(None, outcomes))
    )
