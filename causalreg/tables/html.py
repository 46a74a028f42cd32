"""Tables as self-contained HTML, in the colours of the page around them."""

from html import escape

from causalreg.tables.cells import Run, split_runs, to_plain_text
from causalreg.tables.layout import TableLayout

# The doubled class has higher specificity than a notebook's own table styles.
_STYLE = """\
& {display:table;max-width:100%;margin:.5em 0;line-height:1.35}
& table {border-collapse:collapse;border:0;margin:.3em 0;width:100%;table-layout:auto;\
color:inherit;font-size:inherit;font-variant-numeric:lining-nums tabular-nums;font-kerning:none;\
border-top:2px solid;border-bottom:2px solid}
& table tr, & table tbody tr:nth-child(n) {background:none;border:0}
& th, & td {padding:.2em .7em;border:0;background:none;font-weight:normal;text-align:center;\
vertical-align:baseline;max-width:none}
& td {white-space:nowrap}
& .left {text-align:left;white-space:normal}
& thead {border:0}
& table tbody {border-top:1px solid}
& .span {padding-bottom:0}
& .span div {border-bottom:1px solid;padding-bottom:.2em}
& .under > * {padding-top:0;padding-bottom:.35em}
& sup {font-size:.75em;line-height:0}
& [data-pad]::after {content:attr(data-pad);visibility:hidden}
& .title, & .facts, & .note {width:0;min-width:max(100%,18em);text-align:left;\
overflow-wrap:anywhere}
& .title {font-weight:bold;margin-bottom:.3em}
& .facts {display:grid;grid-template-columns:max-content 1fr;column-gap:1em}
& .note {font-size:.88em;margin-top:.15em}""".replace("&", "div.causalreg.causalreg")
_TAGS = {"italic": "i", "super": "sup"}


def render_html(layout: TableLayout) -> str:
    """Write a fragment for a notebook or a page."""
    table = layout.table
    anchor = f' id="{escape(table.label)}"' if table.label else ""
    # Without the last two classes, notebooks typeset whatever stands between dollar signs.
    lines = [f'<div class="causalreg tex2jax_ignore mathjax_ignore"{anchor}>']
    lines.append(f"<style>\n{_STYLE}\n</style>")
    if table.title:
        lines.append(f'<div class="title">{_render_cell(table.title)}</div>')
    if table.facts:
        fields = [
            f"<span>{_render_cell(name)}:</span> <span>{_render_cell(value)}</span>"
            for name, value in table.facts
        ]
        lines += ['<div class="facts">', *fields, "</div>"]
    lines += ["<table>", "<thead>", *_render_header_rows(layout), "</thead>", "<tbody>"]
    for index, (label, *cells) in enumerate(
        layout.render_rows("html", _render_run, _render_padding)
    ):
        if layout.has_rule_above(index):
            lines += ["</tbody>", "<tbody>"]
        if index in layout.heading_rows:
            attributes = f'scope="rowgroup" class="left" colspan="{len(table.header)}"'
            lines.append(f"<tr><th {attributes}><i>{label}</i></th></tr>")
            continue
        row = '<tr class="under">' if layout.is_continuation_row(index) else "<tr>"
        row += f'<th scope="row" class="left">{label}</th>'
        row += "".join(
            f"<td{_get_alignment_class(layout, k)}>{cell}</td>" for k, cell in enumerate(cells, 1)
        )
        lines.append(row + "</tr>")
    lines += ["</tbody>", "</table>"]
    lines += [f'<div class="note">{_render_cell(note)}</div>' for note in table.notes]
    return "\n".join([*lines, "</div>"]) + "\n"


def render_html_document(layout: TableLayout) -> str:
    """Write a whole document, which follows the reader's light or dark setting."""
    return (
        '<!DOCTYPE html>\n<html>\n<head>\n<meta charset="utf-8">\n'
        '<meta name="color-scheme" content="light dark">\n'
        f"<title>{escape(to_plain_text(layout.table.title) or 'Table')}</title>\n</head>\n"
        f"<body>\n{render_html(layout)}</body>\n</html>\n"
    )


def _render_header_rows(layout: TableLayout) -> list[str]:
    rows = []
    for stub, *spans in layout.spans:
        cells = [f'<th class="left">{_render_cell(stub.cell)}</th>']
        for cell, _, length in spans:
            content = f"<div>{_render_cell(cell)}</div>" if cell else ""
            cells.append(f'<th class="span" colspan="{length}">{content}</th>')
        rows.append(cells)
    names = enumerate(layout.table.header)
    rows.append(
        [
            f'<th scope="col"{_get_alignment_class(layout, index)}>{_render_cell(name)}</th>'
            for index, name in names
        ]
    )
    return [f"<tr>{''.join(cells)}</tr>" for cells in rows]


def _get_alignment_class(layout: TableLayout, column: int) -> str:
    return ' class="left"' if layout.is_left_aligned[column] else ""


def _render_cell(cell: str) -> str:
    return "".join(map(_render_run, split_runs(cell, "html")))


def _render_run(run: Run) -> str:
    text = run.text if run.style == "raw" else escape(run.text)
    tag = _TAGS.get(run.style)
    return f"<{tag}>{text}</{tag}>" if tag else text


def _render_padding(run: Run) -> str:
    """Pad through an attribute, which is neither copied nor read aloud."""
    tag = _TAGS.get(run.style, "span")
    return f'<{tag} data-pad="{escape(run.text)}"></{tag}>'
