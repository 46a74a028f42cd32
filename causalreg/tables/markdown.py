"""Tables as GitHub-flavoured Markdown."""

import re

from causalreg.tables.cells import join_cells, split_runs
from causalreg.tables.layout import TableLayout, measure_display_width

_SPECIAL = re.compile(r"[\\`*_{}\[\]#|~^$@]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\xa0": " "})
_LIST_MARK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=:]))")


def render_markdown(layout: TableLayout) -> str:
    """Write a pipe table. Markdown has no spanning headers, so they lead each column's name."""
    table = layout.table
    header = [
        join_cells(*filter(None, cells), separator=" ") for cells in zip(*table.spans, table.header)
    ]
    rows = [[_render_cell(cell) for cell in row] for row in (header, *table.body, *table.foot)]
    for index in layout.heading_rows:
        rows[index + 1][0] = f"**{rows[index + 1][0].strip()}**"
    widths = [max(3, *map(measure_display_width, column)) for column in zip(*rows)]
    rule = [
        ":" + "-" * (width - 2) + ("-" if is_left else ":")
        for width, is_left in zip(widths, layout.is_left_aligned)
    ]
    grid = [
        "| "
        + " | ".join(
            cell + " " * (width - measure_display_width(cell)) for cell, width in zip(row, widths)
        )
        + " |"
        for row in (rows[0], rule, *rows[1:])
    ]
    blocks = [
        f"**{_render_cell(table.title).strip()}**" if table.title.strip() else "",
        "\n".join(f"- {_render_paragraph(line)}" for line in layout.header_lines),
        "\n".join(grid),
        *map(_render_paragraph, table.notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _render_paragraph(cell: str) -> str:
    """Write text that begins a line, where a dash or a number would start a list."""
    text = _render_cell(cell).strip()
    is_raw = [run.style for run in split_runs(cell, "markdown")[:1]] == ["raw"]
    return text if is_raw else _LIST_MARK.sub(r"\1\\", text)


def _render_cell(cell: str) -> str:
    return "".join(
        text if style == "raw" else _SPECIAL.sub(r"\\\g<0>", text).translate(_ENTITIES)
        for text, style in split_runs(cell, "markdown")
    )
