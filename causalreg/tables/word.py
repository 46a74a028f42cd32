"""Tables as Word documents."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from operator import itemgetter
from typing import Any

from causalreg._utils.imports import import_optional_dependency
from causalreg.tables.cells import Run, split_runs, to_plain_text
from causalreg.tables.layout import Span, TableLayout

# Lengths are in points.
_FONT_SIZE, _CHARACTER_WIDTH, _MARGIN = 10.0, 5.8, 5.4
_MIN_SCALE, _BLOCK_SCALE = 0.6, 0.85
_MAX_COLUMNS = 63  # Word cannot open a table with more


def render_docx(layout: TableLayout, document: Any = None) -> Any:
    """Add the table to a python-docx document, or to a new one."""
    docx = import_optional_dependency("docx", "export")
    if document is None:
        document = _create_document(docx, sum(_compute_widths(layout)))
    first_block, *other_blocks = _split_columns(layout, _get_text_width(document))
    writer, table = _DocumentWriter(docx, document, _compute_widths(first_block)), layout.table
    if table.title:
        writer.add_paragraph(table.title, _FONT_SIZE + 1, after=4, bold=True)
    for line in layout.header_lines:
        writer.add_paragraph(line, _FONT_SIZE - 1, after=2)
    writer.add_grid(first_block, is_last=not other_blocks)
    for block in other_blocks:
        writer = _DocumentWriter(docx, document, _compute_widths(block))
        writer.add_paragraph("(continued)", _FONT_SIZE - 1, before=12, after=2)
        writer.add_grid(block, is_last=block is other_blocks[-1])
    for index, note in enumerate(table.notes, 1):
        paragraph = writer.add_paragraph(note, _FONT_SIZE - 1, before=3)
        if index == len(table.notes):
            paragraph.paragraph_format.keep_with_next = False
            paragraph.paragraph_format.space_after = docx.shared.Pt(18)
    if not table.notes:  # Word would join the table to the next one
        document.add_paragraph()
    return document


def _compute_widths(layout: TableLayout) -> list[float]:
    return [_CHARACTER_WIDTH * (size + 1.5) + 2 * _MARGIN for size in layout.widths]  # m is wide


def _get_text_width(document: Any) -> float:
    page = document.sections[-1]
    lengths = (page.page_width, page.left_margin, page.right_margin)
    return 468 if None in lengths else lengths[0].pt - lengths[1].pt - lengths[2].pt


def _split_columns(layout: TableLayout, text_width: float) -> list[TableLayout]:
    """Split a table with more columns than Word allows into blocks that fit `text_width`."""
    label_width, *widths = _compute_widths(layout)
    if len(widths) < _MAX_COLUMNS:
        return [layout]
    available_width = text_width / _BLOCK_SCALE - min(label_width, text_width / 3)
    blocks: list[list[int]] = []
    used_width = 0.0
    for index, width in enumerate(widths, 1):
        if not blocks or used_width + width > available_width or len(blocks[-1]) == _MAX_COLUMNS:
            blocks.append([0])  # every block repeats the labels
            used_width = 0.0
        blocks[-1].append(index)
        used_width += width
    return [_select_columns(layout, indices) for indices in blocks]


def _select_columns(layout: TableLayout, indices: list[int]) -> TableLayout:
    table, select = layout.table, itemgetter(*indices)
    rows: dict[str, Any] = {
        name: tuple(map(select, getattr(table, name))) for name in ("body", "foot", "spans")
    }
    return TableLayout(replace(table, header=select(table.header), **rows))


def _create_document(docx: Any, width: float) -> Any:
    document, points = docx.Document(), docx.shared.Pt
    document.styles["Normal"].font.name = "Times New Roman"
    document.core_properties.author = document.core_properties.comments = ""
    page = document.sections[0]
    page.left_margin = page.right_margin = points(72)
    if width * 0.8 > page.page_width.pt - 144:
        page.orientation = docx.enum.section.WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    return document


class _DocumentWriter:
    """Writes at the end of a document, within the width of its page."""

    def __init__(self, docx: Any, document: Any, widths: list[float]) -> None:
        self.docx = docx
        self.document = document
        self.points = docx.shared.Pt
        text_width = _get_text_width(document)
        # Scale the font to 85%, then wrap long labels, then scale down to _MIN_SCALE.
        widths[0] = min(1.1 * widths[0], max(text_width / 0.85 - sum(widths[1:]), text_width / 3))
        self.scale = max(min(text_width / sum(widths), 1), _MIN_SCALE)
        self.widths = [width * self.scale for width in widths]
        self.widths[0] += max(0.45 * text_width - sum(self.widths), 0)
        self.indent = (text_width - sum(self.widths)) / 2
        self.alignments = docx.enum.text.WD_ALIGN_PARAGRAPH
        self.paragraph_cache: dict[tuple[Any, ...], Any] = {}

    def add_paragraph(
        self, cell: str, size: float, before: float = 0, after: float = 0, bold: bool = False
    ) -> Any:
        paragraph = self.document.add_paragraph()
        self._fill_paragraph(paragraph, split_runs(cell), size, before, after, bold)
        paragraph_format = paragraph.paragraph_format
        paragraph_format.left_indent = paragraph_format.right_indent = self.points(self.indent)
        return paragraph

    def add_grid(self, layout: TableLayout, is_last: bool) -> None:
        header_row_count = len(layout.spans) + 1
        grid = self.document.add_table(header_row_count + len(layout.rows), len(self.widths))
        grid.alignment, grid.autofit = self.docx.enum.table.WD_TABLE_ALIGNMENT.CENTER, False
        for column, width in zip(grid.columns, self.widths):
            column.width = self.points(width)
        rows = [row.cells for row in grid.rows]
        for row in rows:
            for cell, width in zip(row, self.widths):
                cell.width = self.points(width)
        for row in list(grid.rows)[:header_row_count]:  # repeat on each page
            row._tr.get_or_add_trPr().append(self.docx.oxml.OxmlElement("w:tblHeader"))
        for row, spans in zip(rows, layout.spans):
            self._write_spans(row, spans)
        for cell, name, is_left in zip(
            rows[header_row_count - 1], layout.table.header, layout.is_left_aligned
        ):
            self._write_cell(cell, split_runs(name), is_left)
        for index, row in enumerate(rows[header_row_count:]):
            self._write_row(layout, index, row)
        if not is_last:  # allow a page break between blocks
            for cell in rows[-1]:
                cell.paragraphs[0].paragraph_format.keep_with_next = False
        self._draw_rule(rows[0], "top", 8)
        self._draw_rule(rows[header_row_count - 1], "bottom", 4)
        for index in filter(layout.has_rule_above, range(len(layout.rows))):
            self._draw_rule(rows[header_row_count + index - 1], "bottom", 4)
        if layout.rows:
            self._draw_rule(rows[-1], "bottom", 8)

    def _write_spans(self, cells: Sequence[Any], spans: Sequence[Span]) -> None:
        for text, start, length in spans:
            cell = cells[start].merge(cells[start + length - 1]) if length > 1 else cells[start]
            paragraph = self._write_cell(cell, split_runs(text), not start)
            if text and start:  # under the paragraph, which leaves gaps between the spans
                self._underline_paragraph(paragraph)

    def _write_row(self, layout: TableLayout, index: int, cells: Sequence[Any]) -> None:
        if index in layout.heading_rows:
            heading = Run(to_plain_text(layout.rows[index][0].cell), "italic")
            self._write_cell(cells[0].merge(cells[-1]), [heading], is_left=True)
            return
        for column, (cell, entry) in enumerate(zip(cells, layout.rows[index])):
            paragraph = self._write_cell(
                cell, entry.split_runs(), layout.is_left_aligned[column] or entry.aligned
            )
            paragraph_format = paragraph.paragraph_format
            paragraph_format.keep_with_next = len(layout.rows) < 40 or layout.is_continuation_row(
                index + 1
            )
            if layout.is_continuation_row(index):
                paragraph_format.space_before = 0
            if entry.aligned:  # in a cell, a decimal tab stop needs no tab character
                before, after = layout.max_part_widths[column]
                middle = self.widths[column] / 2 - _MARGIN
                point = middle + (before - after + 0.5) * _CHARACTER_WIDTH * self.scale / 2
                decimal = self.docx.enum.text.WD_TAB_ALIGNMENT.DECIMAL
                paragraph_format.tab_stops.add_tab_stop(self.points(point), decimal)
                paragraph_format.right_indent = self.points(-3 * _MARGIN)  # numbers never wrap

    def _write_cell(self, cell: Any, runs: list[Run], is_left: bool) -> Any:
        cache_key = (is_left, *(style for _, style in runs))
        if cache_key in self.paragraph_cache:  # copying a paragraph is quicker than formatting one
            cell._tc.replace(cell._tc.p_lst[0], deepcopy(self.paragraph_cache[cache_key]))
            paragraph = cell.paragraphs[0]
            for run, (text, _) in zip(paragraph.runs, runs):
                run.text = text
            return paragraph
        paragraph = cell.paragraphs[0]
        paragraph.alignment = self.alignments.LEFT if is_left else self.alignments.CENTER
        self._fill_paragraph(paragraph, runs, round(2 * _FONT_SIZE * self.scale) / 2, 1.5, 1.5)
        self.paragraph_cache[cache_key] = deepcopy(paragraph._p)
        return paragraph

    def _fill_paragraph(
        self,
        paragraph: Any,
        runs: list[Run],
        size: float,
        before: float,
        after: float,
        bold: bool = False,
    ) -> None:
        paragraph_format = paragraph.paragraph_format
        paragraph_format.space_before, paragraph_format.space_after = (
            self.points(before),
            self.points(after),
        )
        paragraph_format.line_spacing, paragraph_format.keep_with_next = (
            self.points(1.25 * size),
            True,
        )
        for text, style in runs:
            font = paragraph.add_run(text).font
            font.size = self.points(size)
            for name, is_enabled in (
                ("bold", bold),
                ("italic", style == "italic"),
                ("superscript", style == "super"),
            ):
                if is_enabled:
                    setattr(font, name, True)

    def _draw_rule(self, cells: Sequence[Any], edge: str, eighths: int) -> None:
        for cell in cells:
            if cell._tc.getparent() is None:  # merged into its neighbour
                continue
            properties = cell._tc.get_or_add_tcPr()
            borders = properties.find(self.docx.oxml.ns.qn("w:tcBorders"))
            if borders is None:
                properties.append(borders := self.docx.oxml.OxmlElement("w:tcBorders"))
            borders.append(self._create_border(edge, eighths))

    def _underline_paragraph(self, paragraph: Any) -> None:
        borders = self.docx.oxml.OxmlElement("w:pBdr")
        borders.append(self._create_border("bottom", 2, space=2))
        paragraph._p.pPr.spacing.addprevious(borders)  # the schema requires this order

    def _create_border(self, edge: str, eighths: int, space: int = 0) -> Any:
        settings = {"val": "single", "sz": eighths, "space": space, "color": "auto"}
        attributes = {
            self.docx.oxml.ns.qn(f"w:{key}"): str(value) for key, value in settings.items()
        }
        return self.docx.oxml.OxmlElement(f"w:{edge}", attributes)
