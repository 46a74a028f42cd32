"""Tables as pandas frames."""

import math

import pandas as pd

from causalreg.tables.layout import Entry, TableLayout


def render_frame(layout: TableLayout, numeric: bool) -> pd.DataFrame:
    """Index the cells by the first column. Spanning headers give a MultiIndex."""
    table = layout.table
    levels = [[str(cell) for cell in row[1:]] for row in (*table.spans, table.header)]
    columns = pd.MultiIndex.from_arrays(levels) if table.spans else pd.Index(levels[0])
    index = pd.Index([str(row[0].cell) for row in layout.rows], name=str(table.header[0]) or None)
    cells = [
        [_get_numeric_value(e) if numeric else str(e.cell) for e in row[1:]] for row in layout.rows
    ]
    return pd.DataFrame(cells, index, columns)


def _get_numeric_value(entry: Entry) -> float | str:
    if entry.number:
        return entry.number.get_value(entry.cell)
    return math.nan if entry.cell in ("", "NaN") else str(entry.cell)
