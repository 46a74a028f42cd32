"""Tables as CSV."""

import csv
import io

from causalreg.tables.cells import parse_numeral, to_plain_text
from causalreg.tables.layout import TableLayout


def render_csv(layout: TableLayout) -> str:
    """Write the headers and rows, then any title, header lines and notes in the first column."""
    table = layout.table
    buffer = io.StringIO()
    rows = [*table.spans, table.header, *table.body, *table.foot]
    blanks = [""] * (len(table.header) - 1)
    lines = [[line, *blanks] for line in (table.title, *layout.header_lines, *table.notes) if line]
    csv.writer(buffer, lineterminator="\n").writerows(
        map(_escape_formula, row) for row in (*rows, *lines)
    )
    return buffer.getvalue()


def _escape_formula(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = to_plain_text(cell).replace("\xa0", " ")
    is_formula = text.lstrip().startswith(tuple("=+-@")) and not parse_numeral(cell)
    return f"'{text}" if is_formula else text
