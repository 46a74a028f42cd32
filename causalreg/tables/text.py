"""Tables as plain text that fits a given width."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from causalreg.tables.cells import TokenizedText, to_plain_text
from causalreg.tables.layout import (
    Entry,
    TableLayout,
    measure_display_width,
    merge_spans,
    widen_columns,
)

_MIN_LABEL_WIDTH = 20  # below this label width, a table is split by columns


def render_text(layout: TableLayout, max_width: int) -> str:
    """Lay out a table. Beyond `max_width`, reduce the gaps, then split it by columns."""
    table = layout.table
    lines = wrap_text(table.title, max_width)
    indent = min(
        max((measure_display_width(label) + 2 for label, _ in table.facts), default=0),
        max_width // 3,
    )
    for label, value in table.facts:
        prefix, parts = to_plain_text(label) + ": ", wrap_text(value, max_width - indent)
        if measure_display_width(prefix) > indent:
            lines += wrap_text(prefix, max_width)
            prefix = ""
        lines += [
            _pad_text("" if index else prefix, indent, "<") + part
            for index, part in enumerate(parts)
        ]
    for index, column_block in enumerate(_split_columns(layout, max_width)):
        if index:
            lines.append("")
        lines += column_block.iter_lines()
    lines += [part for note in table.notes for part in wrap_text(note, max_width)]
    return "\n".join(line.rstrip() for line in lines).replace("\xa0", " ")


def wrap_text(cell: str, max_width: int) -> list[str]:
    """Break text into lines at spaces, and within a word only when it fills a line."""
    text = to_plain_text(cell)
    if _measure_length(text) <= max_width:
        return [text] if text else []
    if isinstance(cell, TokenizedText):
        return _wrap_tokens(cell.parts, max_width)
    lines = [""]
    for word in text.split(" "):
        if lines[-1] and _measure_length(lines[-1]) + 1 + _measure_length(word) <= max_width:
            lines[-1] += " " + word
            continue
        if lines[-1]:
            lines.append("")
        for char in word:
            if lines[-1] and _measure_length(lines[-1] + char) > max_width:
                lines.append("")
            lines[-1] += char
    return lines


def _wrap_tokens(tokens: Sequence[str], max_width: int) -> list[str]:
    """Break text between `tokens`, and within a token only when it fills a line."""
    lines = [""]
    for token in map(to_plain_text, tokens):
        if lines[-1] and _measure_length((lines[-1] + token).rstrip()) > max_width:
            lines.append("")
        lines[-1] += token
    return [part for line in lines for part in wrap_text(line.rstrip(), max_width)]


class _ColumnBlock:
    """The label column and a subset of the other columns, with a fixed gap."""

    def __init__(
        self,
        layout: TableLayout,
        columns: Sequence[int],
        max_width: int,
        gap: int,
        aligned: bool = True,
        wrap_width: int | None = None,
    ) -> None:
        self.layout = layout
        self.columns = [0, *columns]
        self.max_width = max_width
        self.gap = gap
        self.aligned = aligned
        self.spans = [
            merge_spans([row[index] for index in self.columns]) for row in layout.table.spans
        ]
        widths = [
            self._compute_column_width(index, wrap_width if index else None)
            for index in self.columns
        ]
        # A long spanning header wraps when the other headers do.
        spans = [
            span._replace(cell=max(wrap_text(span.cell, wrap_width), key=measure_display_width))
            if wrap_width
            else span
            for row in self.spans
            for span in row
            if span.cell
        ]
        self.widths = widen_columns(widths, spans, gap)
        self.available_label_width = max_width - sum(self.widths[1:]) - gap * len(columns)
        self.full_label_width = self.widths[0]
        self.widths[0] = max(min(self.full_label_width, self.available_label_width), 0)
        if gap == 1:  # use any remaining width to widen the gaps
            for index in range(
                1, min(self.available_label_width - self.full_label_width, len(columns)) + 1
            ):
                self.widths[-index] += 1

    def fits_labels(self, min_label_width: int) -> bool:
        """Return whether the labels get `min_label_width`, or their full width."""
        return self.available_label_width >= min(min_label_width, self.full_label_width)

    def iter_lines(self) -> Iterator[str]:
        layout, gap = self.layout, self.gap
        rule = "-" * (sum(self.widths) + gap * (len(self.widths) - 1))
        number_alignment = "^" if self.aligned else ">"
        alignments = [
            "<" if layout.is_left_aligned[index] else number_alignment for index in self.columns
        ]
        yield rule
        for spans in self.spans:
            widths = [sum(self.widths[s : s + n]) + gap * (n - 1) for _, s, n in spans]
            yield from self._render_row(
                [span.cell for span in spans], widths, "<" + "^" * len(spans)
            )
            rules = ["-" * n if span.cell and span.start else "" for span, n in zip(spans, widths)]
            yield from self._render_row(rules, widths, "<" * len(spans))
        yield from self._render_row(
            [layout.table.header[index] for index in self.columns], self.widths, alignments
        )
        yield rule
        for row_index, row in enumerate(layout.rows):
            if layout.has_rule_above(row_index):
                yield rule
            if row_index in layout.heading_rows:
                yield from wrap_text(row[0].cell, self.max_width)
                continue
            cells = [self._render_entry(row[index], index) for index in self.columns]
            yield from self._render_row(cells, self.widths, alignments)
        yield rule

    def _compute_column_width(self, index: int, wrap_width: int | None) -> int:
        layout = self.layout
        numbers = [
            measure_display_width(self._render_entry(entry, index))
            for entry in layout.columns[index]
            if entry.number
        ]
        texts = [
            layout.table.header[index],
            *(e.cell for e in layout.columns[index] if not e.number),
        ]
        if wrap_width:
            texts = [
                line for word in texts for line in wrap_text(word, max([wrap_width, *numbers]))
            ]
        return max([*numbers, *map(measure_display_width, texts)], default=0)

    def _render_entry(self, entry: Entry, column: int) -> str:
        text = to_plain_text(entry.cell)
        if not (self.aligned and entry.aligned and entry.number):
            return text
        before, after = self.layout.max_part_widths[column]
        return _pad_text(" " * (before - len(entry.number.left)) + text, before + after, "<")

    def _render_row(
        self, cells: Sequence[str], widths: Sequence[int], alignments: Sequence[str]
    ) -> Iterator[str]:
        if measure_display_width(cells[0]) > widths[0]:  # a long label gets its own line
            yield from wrap_text(cells[0], self.max_width)
            cells = ["", *cells[1:]]
        parts = [
            [to_plain_text(c)] if measure_display_width(c) <= n else wrap_text(c, n)
            for c, n in zip(cells, widths)
        ]
        for line in zip_longest(*parts, fillvalue=""):
            yield (" " * self.gap).join(map(_pad_text, line, widths, alignments))


def _split_columns(layout: TableLayout, max_width: int) -> list[_ColumnBlock]:
    columns = range(1, len(layout.columns))
    wrap_width = max_width // 4
    can_skip_alignment = not layout.table.foot and not layout.spans
    # Gap, decimal alignment, the width at which text wraps, and the minimum label width.
    attempts = [
        (3, True, None, max_width),
        (2, True, None, max_width),
        (2, False, None, max_width),
        (2, True, 2 * wrap_width, max_width),
        (2, True, wrap_width, max_width),
        (1, False, wrap_width, max_width),
        (2, True, wrap_width, _MIN_LABEL_WIDTH),
        (2, False, wrap_width, _MIN_LABEL_WIDTH // 2),
        (1, False, wrap_width, 0),
    ]
    for gap, aligned, attempt_wrap_width, min_label_width in attempts:
        if aligned or can_skip_alignment:
            column_block = _ColumnBlock(
                layout, columns, max_width, gap, aligned, attempt_wrap_width
            )
            if column_block.fits_labels(min_label_width):
                return [column_block]
    column_blocks: list[_ColumnBlock] = []
    for block in _iter_column_groups(layout, max_width):
        last = column_blocks[-1].columns[1:] if column_blocks else []
        wider = _ColumnBlock(layout, [*last, *block], max_width, 2, True, wrap_width)
        if last and wider.fits_labels(_MIN_LABEL_WIDTH):
            column_blocks[-1] = wider
        else:
            column_blocks.append(_ColumnBlock(layout, block, max_width, 2, True, wrap_width))
    return column_blocks


def _iter_column_groups(layout: TableLayout, max_width: int) -> Iterator[Sequence[int]]:
    """Group the columns that should stay together: those under one header, if they fit."""
    spans = layout.spans[0] if layout.spans else merge_spans([""] * len(layout.columns))
    for cell, start, length in spans[1:]:
        block = range(start, start + length)
        if cell and _ColumnBlock(layout, block, max_width, 2, True, max_width // 4).fits_labels(
            _MIN_LABEL_WIDTH
        ):
            yield block
        else:
            yield from ([index] for index in block)


def _measure_length(text: str) -> int:
    return max(len(text), measure_display_width(text))


def _pad_text(text: str, width: int, alignment: str) -> str:
    padding = max(width - measure_display_width(text), 0)
    before = {"<": 0, "^": padding // 2, ">": padding}[alignment]
    return " " * before + text + " " * (padding - before)
