"""Tables as Excel workbooks, in which numbers are numbers."""

import math
from typing import Any

from causalreg._utils.imports import import_optional_dependency
from causalreg.tables.cells import Numeral, to_plain_text
from causalreg.tables.layout import Entry, Padding, TableLayout, measure_display_width


def render_workbook(layout: TableLayout) -> Any:
    """Fill one sheet. Brackets, stars and rounding are number formats over the exact values."""
    workbook = import_optional_dependency("openpyxl", "export").Workbook()
    sheet = _SheetWriter(workbook.active, layout)
    table = layout.table
    if table.title:
        sheet.write_paragraph(table.title, bold=True)
    for line in layout.header_lines:
        sheet.write_paragraph(line)
    header_row = sheet.row + 1
    for spans in layout.spans:
        sheet.row += 1
        for cell, start, length in spans:
            sheet.write_cell(start, cell, length)
            if cell and start:
                sheet.draw_border(sheet.row, "bottom", "hair", range(start, start + length))
    sheet.row += 1
    for column, name in enumerate(table.header):
        sheet.write_cell(column, name)
    sheet.draw_border(header_row, "top", "medium")
    sheet.draw_border(sheet.row, "bottom", "thin")
    for row_index, row in enumerate(layout.rows):
        sheet.row += 1
        if row_index in layout.heading_rows:
            sheet.write_cell(0, row[0].cell, len(row)).font = sheet.styles.Font(
                "Calibri", 11, italic=True
            )
        else:
            for column, entry in enumerate(row):
                sheet.write_entry(column, entry, layout.compute_padding(entry, column))
        if layout.has_rule_above(row_index):
            sheet.draw_border(sheet.row, "top", "thin")
    sheet.draw_border(sheet.row, "bottom", "medium")
    for note in table.notes:
        sheet.write_paragraph(note, size=9)
    return workbook


class _SheetWriter:
    """A worksheet that is filled from the top down."""

    def __init__(self, sheet: Any, layout: TableLayout) -> None:
        self.sheet = sheet
        self.row = 0
        self.styles = import_optional_dependency("openpyxl.styles", "export")
        self.alignments = [
            self.styles.Alignment("left" if is_left else "center")
            for is_left in layout.is_left_aligned
        ]
        self.widths = [1.1 * size + 4 for size in layout.widths]
        get_column_letter = import_optional_dependency("openpyxl.utils", "export").get_column_letter
        for column, size in enumerate(self.widths, 1):
            sheet.column_dimensions[get_column_letter(column)].width = min(size, 255)
        sheet.title = "Table"
        sheet.sheet_view.showGridLines = False
        sheet.sheet_properties.pageSetUpPr.fitToPage = True
        sheet.page_setup.fitToHeight = 0

    def write_cell(self, column: int, text: str, length: int = 1) -> Any:
        cell = self.sheet.cell(self.row, column + 1)
        if text:
            cell.value = to_plain_text(text).replace("\xa0", " ")
            cell.data_type = "s"  # not a formula or an error code, whatever it starts with
            cell.quotePrefix = text.startswith(("=", "@"))  # nor after it is edited
        cell.alignment = self.alignments[column]
        if length > 1:
            self.sheet.merge_cells(None, self.row, column + 1, self.row, column + length)
        return cell

    def write_entry(self, column: int, entry: Entry, padding: Padding) -> None:
        cell = self.write_cell(column, entry.cell)
        if entry.number and not entry.number.prefix.endswith(("<", ">")):  # a bound is not a value
            cell.value = entry.number.get_value(entry.cell)
            cell.number_format = _build_number_format(entry.number, padding)

    def write_paragraph(self, text: str, size: int = 11, bold: bool = False) -> None:
        self.row += 1
        cell = self.write_cell(0, text, len(self.widths))
        cell.font = self.styles.Font("Calibri", size, bold)
        cell.alignment = self.styles.Alignment("left", "top", wrap_text=True)
        # Excel does not fit a row's height to merged cells.
        line_count = math.ceil(measure_display_width(text) * size / 11 / sum(self.widths))
        self.sheet.row_dimensions[self.row].height = min(1.35 * size * line_count + 2, 409)

    def draw_border(self, row: int, edge: str, weight: str, columns: range | None = None) -> None:
        for column in columns or range(len(self.widths)):
            cell = self.sheet.cell(row, column + 1)
            edges = {"top": cell.border.top, "bottom": cell.border.bottom}
            cell.border = self.styles.Border(**edges | {edge: self.styles.Side(weight)})


def _build_number_format(number: Numeral, padding: Padding) -> str:
    """Write the number format that shows a value as the other writers do."""
    digits = "#,##0" if "," in number.integer else "0"
    digits += "." + "0" * (len(number.fraction) - 1) if number.fraction else ""
    if number.exponent:
        digits += "E+00"
    if "%" in number.suffix:
        digits += "%"
    before, after = (
        "".join(f"_{char}" for run in side for char in run.text.replace("−", "-"))
        for side in padding
    )
    if number.exponent:  # LibreOffice would pad inside the brackets
        before = after = ""
    prefix, suffix = (
        "".join(f"\\{char}" for char in text)
        for text in (number.prefix, number.suffix.removeprefix("%") + number.marks)
    )
    # The second section keeps a minus sign inside the brackets.
    return ";".join(f"{before}{prefix}{sign}{digits}{suffix}{after}" for sign in ("", "\\-"))
