"""Format-independent layout: spanning headers, column widths and decimal alignment."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from causalreg.tables.cells import (
    Numeral,
    Run,
    Style,
    join_cells,
    parse_numeral,
    split_runs,
    to_plain_text,
)

_AS_ZEROS = str.maketrans("123456789", "0" * 9)  # all digits are equally wide


class Entry(NamedTuple):
    """A cell below the header.

    Attributes
    ----------
    number : Numeral, optional
        Its parts, if it is a number.
    aligned : bool
        Whether it is aligned on the decimal point. Text and footer cells are not.
    """

    cell: str
    number: Numeral | None = None
    aligned: bool = False

    def split_runs(self, language: str = "") -> list[Run]:
        """Split it into styled runs."""
        return self.number.runs if self.number else split_runs(self.cell, language)


class Span(NamedTuple):
    """A header over `length` columns, from column `start` on."""

    cell: str
    start: int
    length: int


class Padding(NamedTuple):
    """Invisible text that makes a number as wide as the others, on each side of the point."""

    before: list[Run]
    after: list[Run]


class Panel(NamedTuple):
    """Rows of the body under a heading, by index.

    Row `start` has the heading as its label. The rows from `foot_start` up to `stop` are the
    panel's own foot.
    """

    start: int
    foot_start: int
    stop: int


@dataclass(frozen=True, repr=False)
class TableContent:
    """A table's cells, as the writers see them. `Table` describes the fields."""

    header: tuple[str, ...]
    body: tuple[tuple[str, ...], ...]
    title: str = ""
    facts: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    foot: tuple[tuple[str, ...], ...] = ()
    spans: tuple[tuple[str, ...], ...] = ()
    label: str = ""
    panels: tuple[Panel, ...] = ()


class TableLayout:
    """The layout that all formats share."""

    def __init__(self, table: TableContent) -> None:
        self.table = table
        self.heading_rows = {panel.start for panel in table.panels}
        self.panel_foot_rows = {
            index for panel in table.panels for index in range(panel.foot_start, panel.stop)
        }
        self.rows = [
            _parse_entries(row, index >= len(table.body) or index in self.panel_foot_rows)
            for index, row in enumerate((*table.body, *table.foot))
        ]
        # A heading spans all the columns, so it does not widen the first.
        cell_rows = [row for index, row in enumerate(self.rows) if index not in self.heading_rows]
        self.columns = [[row[index] for row in cell_rows] for index in range(len(table.header))]
        self.is_left_aligned = [
            not index or not (table.foot or table.panels or any(entry.number for entry in column))
            for index, column in enumerate(self.columns)
        ]
        self.spans = [merge_spans(row) for row in table.spans]
        self.header_lines = [join_cells(label, ": ", value) for label, value in table.facts]

    def has_rule_above(self, index: int) -> bool:
        """Return whether row `index` starts the foot, or a panel after the first."""
        is_start = index == len(self.table.body) or index in self.heading_rows
        return is_start and 0 < index < len(self.rows)

    def is_continuation_row(self, index: int) -> bool:
        """Return whether row `index` has no label, and so continues the previous row."""
        return 0 < index < len(self.rows) and not self.rows[index][0].cell

    def compute_padding(self, entry: Entry, column: int) -> Padding:
        """Return the padding that aligns the decimal point of `entry` in a centred column."""
        if not (entry.aligned and entry.number):
            return Padding([], [])
        shape = _normalize_digits(entry.number)
        return self._paddings[column][shape]

    def render_rows(
        self, language: str, render_run: Callable[[Run], str], render_padding: Callable[[Run], str]
    ) -> list[list[str]]:
        """Render all rows in `language`; `render_padding` must produce invisible text."""

        def render_entry(entry: Entry, column: int) -> str:
            before, after = self.compute_padding(entry, column)
            rendered = map(render_run, entry.split_runs(language))
            return "".join([*map(render_padding, before), *rendered, *map(render_padding, after)])

        return [
            [render_entry(entry, index) for index, entry in enumerate(row)] for row in self.rows
        ]

    @cached_property
    def max_part_widths(self) -> list[tuple[int, int]]:
        """Each column's maximum width before the decimal point, and from it on."""
        part_widths = []
        for column in self.columns:
            sizes = [
                (len(e.number.left), measure_display_width(e.cell))
                for e in column
                if e.aligned and e.number
            ]
            before = max((left for left, _ in sizes), default=0)
            part_widths.append((before, max((total - left for left, total in sizes), default=0)))
        return part_widths

    @cached_property
    def widths(self) -> list[int]:
        """The width of each column in characters, including its headers."""
        widths = [
            max(
                sum(part_widths),
                measure_display_width(name),
                *(measure_display_width(entry.cell) for entry in column),
            )
            for name, column, part_widths in zip(
                self.table.header, self.columns, self.max_part_widths
            )
        ]
        headings = [Span(self.rows[index][0].cell, 0, len(widths)) for index in self.heading_rows]
        return widen_columns(widths, [*(span for row in self.spans for span in row), *headings], 2)

    @cached_property
    def _paddings(self) -> list[dict[Numeral, Padding]]:
        paddings = []
        for column in self.columns:
            shapes = dict.fromkeys(
                _normalize_digits(e.number) for e in column if e.aligned and e.number
            )
            before = _find_missing_glyphs([[Run(shape.left)] for shape in shapes])
            after = _find_missing_glyphs([shape.right for shape in shapes])
            paddings.append(dict(zip(shapes, map(Padding, before, after))))
        return paddings


def merge_spans(row: Sequence[str]) -> list[Span]:
    """Merge adjacent equal cells. The cell in the label column is never merged."""
    spans = [Span(row[0], 0, 1)]
    for cell, repeats in groupby(row[1:]):
        spans.append(Span(cell, spans[-1].start + spans[-1].length, len(list(repeats))))
    return spans


def widen_columns(widths: Sequence[int], spans: Iterable[Span], gap: int) -> list[int]:
    """Widen columns evenly until each spanning header fits."""
    result = list(widths)
    for cell, start, length in spans:
        deficit = (
            measure_display_width(cell) - sum(result[start : start + length]) - gap * (length - 1)
        )
        for index in range(max(deficit, 0)):
            result[start + index % length] += 1
    return result


def measure_display_width(cell: str) -> int:
    """Count the terminal columns that text takes: two for CJK, none for a combining accent."""
    if cell.isascii() and cell.isprintable():
        return len(cell)
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in to_plain_text(cell)
    )


def _parse_entries(row: Sequence[str], is_footer: bool) -> list[Entry]:
    entries = [Entry(row[0])]
    for cell in row[1:]:
        number = parse_numeral(cell)
        entries.append(Entry(cell, number, bool(number) and not is_footer))
    return entries


def _normalize_digits(number: Numeral) -> Numeral:
    """Replace every digit by 0, so that numbers of equal width compare equal."""
    return number._replace(
        integer=number.integer.translate(_AS_ZEROS), fraction=number.fraction.translate(_AS_ZEROS)
    )


def _find_missing_glyphs(sides: Sequence[Sequence[Run]]) -> list[list[Run]]:
    """Return, for each of `sides`, the glyphs that make its width equal to the others'."""
    counts = [
        Counter((run.style, char) for run in side for char in run.text.translate(_AS_ZEROS))
        for side in sides
    ]
    max_counts: Counter[tuple[Style, str]] = Counter()
    for count in counts:
        max_counts |= count
    return [
        [
            Run("".join(char for _, char in glyphs), style)
            for style, glyphs in groupby(
                sorted((max_counts - count).elements()), lambda glyph: glyph[0]
            )
        ]
        for count in counts
    ]
