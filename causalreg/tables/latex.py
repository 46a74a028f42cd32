"""Tables as LaTeX that needs only the booktabs package, unless a longtable is requested."""

import math
from collections.abc import Sequence
from itertools import pairwise

from causalreg.tables.cells import Run, split_runs
from causalreg.tables.latex_characters import escape_text, warn_about_unsupported_characters
from causalreg.tables.layout import TableLayout

_MAX_FLOAT_ROWS = 36  # with a header and notes, these fill a page


def render_latex(layout: TableLayout, floating: bool, longtable: bool) -> str:
    """Write a longtable, one or more floats with the caption and notes, or a bare tabular."""
    if longtable:
        lines = _render_longtable(layout)
    elif floating:
        lines = _render_floats(layout)
    else:
        width = f"{_estimate_width(layout):.0f}em"
        lines = [
            rf"\begin{{tabular}}{{{_get_alignments(layout)}}}",
            *_render_paragraph_rows(layout, layout.header_lines, width),
            *_render_header(layout),
            *_render_body(layout, _render_rows(layout), 0, len(layout.rows)),
            r"\bottomrule",
            *_render_paragraph_rows(layout, layout.table.notes, width),
            r"\end{tabular}",
        ]
    source = "\n".join(lines) + "\n"
    warn_about_unsupported_characters(source)
    return source


def _render_floats(layout: TableLayout) -> list[str]:
    """Write one float for each page. Later floats repeat the header and the table's number."""
    table = layout.table
    rows = _render_rows(layout)
    lines = []
    for start, stop in pairwise(_find_page_breaks(layout)):
        header_lines = () if start else layout.header_lines
        notes = table.notes if stop == len(rows) else ("Continued on the next page.",)
        lines += [r"\begin{table}[htbp]", r"\centering\frenchspacing"]
        if table.title or table.label:
            if start:
                caption = f"{_render_cell(table.title)} (continued)"
                lines.append(rf"\addtocounter{{table}}{{-1}}\caption[]{{{caption}}}")
            else:
                lines += _render_caption(layout)
            lines.append(r"\smallskip")
        # The box is measured, so that the notes are as wide as the table.
        lines += [
            r"\sbox0{%",
            rf"\begin{{tabular}}{{{_get_alignments(layout)}}}",
            *_render_header(layout),
            *_render_body(layout, rows, start, stop),
            r"\bottomrule",
            r"\end{tabular}",
            r"\unskip}",
            r"\ifdim\wd0>\linewidth\ifdefined\resizebox"
            r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
            r"\begin{minipage}{\ifdim\wd0<0.45\linewidth 0.45\linewidth\else\wd0\fi}",
            r"\footnotesize\raggedright",
            *(rf"{_render_cell(line)}\par" for line in header_lines),
            r"\smallskip\centerline{\usebox0}\smallskip",
            *(rf"{_render_cell(note)}\par" for note in notes),
            r"\end{minipage}",
            r"\end{table}",
        ]
    return lines


def _find_page_breaks(layout: TableLayout) -> list[int]:
    """Return the index of each page's first row, then the row count."""
    row_count = len(layout.rows)
    breaks = [0]
    while (remaining_count := row_count - breaks[-1]) > _MAX_FLOAT_ROWS:
        target = breaks[-1] + remaining_count // math.ceil(remaining_count / _MAX_FLOAT_ROWS)
        candidates = range(target, breaks[-1], -1)
        breaks.append(next((i for i in candidates if _can_break_before(layout, i)), target))
    return [*breaks, row_count]


def _can_break_before(layout: TableLayout, index: int) -> bool:
    return not layout.is_continuation_row(index) and index - 1 not in layout.heading_rows


def _render_longtable(layout: TableLayout) -> list[str]:
    table = layout.table
    width = f"{min(_estimate_width(layout), 32):.0f}em"
    header = _render_header(layout)
    lines = [rf"\begin{{longtable}}{{{_get_alignments(layout)}}}"]
    if table.title or table.label:
        lines.append("".join(_render_caption(layout)) + r" \\")
    lines += [
        *_render_paragraph_rows(layout, layout.header_lines, width),
        *header,
        r"\endfirsthead",
    ]
    if table.title:
        lines.append(rf"\caption[]{{{_render_cell(table.title)} (continued)}} \\")
    lines += [*header, r"\endhead", r"\midrule", r"\endfoot", r"\bottomrule"]
    lines += [*_render_paragraph_rows(layout, table.notes, width), r"\endlastfoot"]
    lines += _render_body(layout, _render_rows(layout), 0, len(layout.rows), is_breakable=True)
    return [*lines, r"\end{longtable}"]


def _render_caption(layout: TableLayout) -> list[str]:
    table = layout.table
    label = [rf"\label{{{table.label}}}"] if table.label else []
    return [rf"\caption{{{_render_cell(table.title)}}}", *label]


def _estimate_width(layout: TableLayout) -> float:
    """Return a width in em, a little under that of the columns, for a paragraph cell."""
    return max(0.42 * sum(layout.widths) + 1.2 * (len(layout.widths) - 1), 14)


def _render_paragraph_rows(layout: TableLayout, paragraphs: Sequence[str], width: str) -> list[str]:
    cell = rf"\multicolumn{{{len(layout.columns)}}}{{@{{}}p{{{width}}}@{{}}}}"
    return [rf"{cell}{{\footnotesize\raggedright {_render_cell(text)}}} \\" for text in paragraphs]


def _get_alignments(layout: TableLayout) -> str:
    return "".join("l" if is_left else "c" for is_left in layout.is_left_aligned)


def _render_header(layout: TableLayout) -> list[str]:
    lines = [r"\toprule"]
    for stub, *spans in layout.spans:
        cells = [
            rf"\multicolumn{{{length}}}{{c}}{{{_render_cell(cell)}}}" for cell, _, length in spans
        ]
        lines.append(_render_row([_render_cell(stub.cell), *cells]))
        rules = [
            rf"\cmidrule(lr){{{start + 1}-{start + length}}}"
            for cell, start, length in spans
            if cell
        ]
        if rules:
            lines.append(" ".join(rules))
    return [*lines, _render_row([_render_cell(name) for name in layout.table.header]), r"\midrule"]


def _render_rows(layout: TableLayout) -> list[list[str]]:
    return layout.render_rows("latex", _render_run, lambda run: rf"\phantom{{{_render_run(run)}}}")


def _render_body(
    layout: TableLayout, rows: list[list[str]], start: int, stop: int, is_breakable: bool = False
) -> list[str]:
    """Write `rows` from index `start` up to `stop`. `is_breakable` marks the allowed breaks."""
    lines = []
    for index, row in enumerate(rows[start:stop], start):
        if index > start and layout.has_rule_above(index):
            lines.append(r"\midrule")
        elif (
            index > start
            and layout.is_continuation_row(index - 1)
            and not layout.is_continuation_row(index)
        ):
            lines.append(r"\addlinespace[0.25em]")
        if index in layout.heading_rows:
            line = rf"\multicolumn{{{len(row)}}}{{l}}{{\textit{{{row[0]}}}}} \\[0.25em]"
        else:
            line = _render_row(row)
        if is_breakable and not _can_break_before(layout, index + 1):
            line = line.removesuffix("[0.25em]") + "*"
        lines.append(line)
    return lines


def _render_row(cells: list[str]) -> str:
    line = " & ".join(cells)
    # The preceding command would parse these characters as its optional arguments.
    if line.lstrip().startswith(("[", "*", "(")):
        line = "{}" + line
    return line + r" \\"


def _render_cell(cell: str) -> str:
    return "".join(map(_render_run, split_runs(cell, "latex")))


def _render_run(run: Run) -> str:
    if run.style == "raw":
        return run.text
    if run.style == "stars":
        return f"$^{{{run.text}}}$"
    text = escape_text(run.text)
    command = {"italic": "textit", "super": "textsuperscript"}.get(run.style)
    return rf"\{command}{{{text}}}" if command else text
