"""Tables as Typst that needs no package."""

import re

from causalreg.tables.cells import Run, split_runs
from causalreg.tables.layout import TableLayout

# Full stops matter in an ellipsis and after a list's number.
_SPECIAL = re.compile(r"""[\\#$*_`<>@\[\]~/=+\-"']|\.(?=\.)|(?<=\d)\.(?= |$)""")
_FUNCTIONS = {"italic": "emph", "super": "super(typographic: false)"}
_MAX_UNBROKEN_ROWS = 40


def render_typst(layout: TableLayout) -> str:
    """Write a figure that holds the table and its notes."""
    table = layout.table
    alignments = ", ".join("left" if is_left else "center" for is_left in layout.is_left_aligned)
    header_lines, notes = (
        [f"[{_render_cell(line)}]" for line in part] for part in (layout.header_lines, table.notes)
    )
    parts = [f"small({line})" for line in header_lines] + ["align(center, body)"]
    parts += [f"small({note})" for note in notes]
    header_row_count = len(layout.spans) + 1
    continuation_rows = "".join(
        f"{header_row_count + index}, "
        for index in range(len(layout.rows))
        if layout.is_continuation_row(index)
    )
    top_inset = (
        f"if y in ({continuation_rows.strip()}) {{ 0.1em }} else {{ 0.4em }}"
        if continuation_rows
        else "0.4em"
    )
    lines = [
        "#figure(kind: table, layout(space => {",
        "  set par(justify: false, first-line-indent: 0pt, leading: 0.5em)",
        "  let body = table(",
        f"    columns: {len(table.header)}, align: ({alignments},), stroke: none,",
        "    column-gutter: 0.5em,",
        f"    inset: (x, y) => (x: 0.3em, bottom: 0.4em, top: {top_inset}),",
        *(f"    {line}" for line in _render_rows(layout)),
        "  )",
        # `measure` ignores a set rule of this block, so the body carries its own text style.
        '  let body = text(number-type: "lining", number-width: "tabular", kerning: false, body)',
        "  let small(line) = align(left, text(size: 0.85em, line))",
        "  let natural = measure(body).width + 1pt",
        "  let available = if space.width.pt() < calc.inf { space.width } else { natural }",
        # Rules and rounding do not shrink with the text, so a scaled table needs a margin.
        "  let ratio = if natural > available { 0.97 * available / natural } else { 1 }",
        "  let body = text(size: calc.max(ratio, 0.6) * 1em, body)",
        "  let width = calc.min(calc.max(natural, 0.45 * available), available)",
        "  block(width: width, stack(spacing: 0.55em,",
        *(f"    {part}," for part in parts),
        "  ))",
    ]
    caption = (
        f", caption: figure.caption(position: top)[{_render_cell(table.title)}]"
        if table.title
        else ""
    )
    lines.append(f"}}){caption})" + (f" <{table.label}>" if table.label else ""))
    if len(layout.rows) > _MAX_UNBROKEN_ROWS:
        lines = ["#[", "#show figure: set block(breakable: true)", *lines, "]"]
    return "\n".join(lines) + "\n"


def _render_rows(layout: TableLayout) -> list[str]:
    thick, thin = "table.hline(stroke: 0.08em),", "table.hline(stroke: 0.05em),"
    lines = ["table.header(", f"  {thick}"]
    for spans in layout.spans:
        cells = [
            f"table.cell(colspan: {length})[{_render_cell(cell)}]," for cell, _, length in spans
        ]
        lines.append("  " + " ".join(cells))
        lines += [
            f"  table.hline(start: {index}, end: {index + length}, stroke: 0.03em),"
            for cell, index, length in spans[1:]
            if cell
        ]
    lines += [
        "  " + _render_row([_render_cell(name) for name in layout.table.header]),
        f"  {thin}",
        "),",
    ]
    for index, row in enumerate(
        layout.render_rows("typst", _render_run, lambda run: f"#hide[{_render_run(run)}];")
    ):
        if layout.has_rule_above(index):
            lines.append(thin)
        if index in layout.heading_rows:
            lines.append(f"table.cell(colspan: {len(row)}, emph[{row[0]}]),")
        else:
            lines.append(_render_row(row))
    return [*lines, thick]


def _render_row(cells: list[str]) -> str:
    return " ".join(f"[{cell}]," for cell in cells)


def _render_cell(cell: str) -> str:
    return "".join(map(_render_run, split_runs(cell, "typst")))


def _render_run(run: Run) -> str:
    if run.style == "raw":
        return run.text
    text = _SPECIAL.sub(r"\\\g<0>", run.text)
    function = _FUNCTIONS.get(run.style)
    return f"#{function}[{text}];" if function else text
