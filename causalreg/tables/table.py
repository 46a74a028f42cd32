"""A table that prints, displays in a notebook and writes itself in each format."""

import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from causalreg._utils.messages import format_count
from causalreg._utils.validation import check_boolean, check_integer
from causalreg.exceptions import CausalregError
from causalreg.tables.cells import add_thousands_separators, iter_numbers
from causalreg.tables.files import replace_file
from causalreg.tables.layout import TableContent, TableLayout
lazy from causalreg.tables import csv, excel, frame, html, latex, markdown, text, typst, word


@dataclass(frozen=True, repr=False)
class Table(TableContent):
    """Rows of cells whose first column holds labels.

    Cells are strings, and each writer escapes them; wrap one in `Raw` to pass markup through.
    Those that read as numbers line up on the decimal point.

    Attributes
    ----------
    header : tuple of str
        The column names.
    body : tuple of tuple of str
        The rows.
    title : str
        The caption.
    facts : tuple of (str, str)
        Labelled lines above the rows.
    notes : tuple of str
        Lines below the rows.
    foot : tuple of tuple of str
        Rows under the body, set off by a rule.
    spans : tuple of tuple of str
        Rows above the header, in which equal neighbours merge into a spanning header.
    label : str
        The key for cross-references in LaTeX, Typst and HTML.
    panels : tuple of Panel
        The ranges of `body` that have their own heading; see `stack_tables`.
    """

    def __post_init__(self) -> None:
        fields: dict[str, Any] = {
            "header": _convert_to_cells(self.header),
            "notes": _convert_to_cells(self.notes),
        }
        for name in ("body", "facts", "foot", "spans"):
            fields[name] = tuple(map(_convert_to_cells, getattr(self, name)))
            expected_count = 2 if name == "facts" else max(len(fields["header"]), 1)
            for row in fields[name]:
                if len(row) != expected_count:
                    raise CausalregError(
                        f"Each row of a table's {name} needs "
                        f"{format_count(expected_count, 'cell')}, but one has {len(row)}: {row}."
                    )
        fields["title"], fields["label"] = _convert_to_cells((self.title, self.label))
        if fields["label"] and not re.fullmatch(r"\w([\w:.-]*\w)?", fields["label"], re.ASCII):
            raise CausalregError(
                f"label is a key for cross-references, such as 'tab:wages', so {self.label!r} may "
                "hold only letters and digits, with _ : . - between them. The caption is title=."
            )
        self.__dict__.update(fields)

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self, width: int = 80) -> str:
        """Write plain text in `width` columns. A wider table continues below."""
        return text.render_text(TableLayout(self), check_integer(width, "width", minimum=40))

    def to_markdown(self) -> str:
        """Write a Markdown pipe table."""
        return markdown.render_markdown(TableLayout(self))

    def to_latex(self, *, float: bool = True, longtable: bool = False) -> str:
        """Write LaTeX that needs booktabs.

        Parameters
        ----------
        float : bool
            Whether to write a table float, which continues in further floats after 36 rows, or
            a bare tabular.
        longtable : bool
            Whether to write a longtable instead, which needs the package of that name.
        """
        floating, is_long = check_boolean(float, "float"), check_boolean(longtable, "longtable")
        return latex.render_latex(TableLayout(self), floating, is_long)

    def to_html(self) -> str:
        """Write an HTML fragment that carries its own styles."""
        return html.render_html(TableLayout(self))

    def to_typst(self) -> str:
        """Write a Typst figure."""
        return typst.render_typst(TableLayout(self))

    def to_csv(self) -> str:
        """Write the cells as shown, comma-separated."""
        return csv.render_csv(TableLayout(self))

    def to_frame(self, *, numeric: bool = False) -> pd.DataFrame:
        """Return the cells as shown or, with ``numeric=True``, numbers as unrounded floats."""
        return frame.render_frame(TableLayout(self), numeric)

    def to_docx(self, document: Any = None) -> Any:
        """Return a python-docx document that ends with the table: `document`, or a new one."""
        if document is not None and not hasattr(document, "add_table"):
            raise CausalregError("to_docx takes a docx.Document. To write a file, use save(path).")
        return word.render_docx(TableLayout(self), document)

    def to_workbook(self) -> Any:
        """Return an openpyxl workbook that holds the table."""
        return excel.render_workbook(TableLayout(self))

    def save(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write a file in the format of its suffix. A failure leaves an existing file as it was.

        Parameters
        ----------
        path : str or Path
            Ends in .txt, .md, .tex, .html, .typ, .csv, .xlsx or .docx.
        **options
            ``width`` for text, as in `to_text`; ``float`` and ``longtable`` as in `to_latex`.
        """
        writers = {
            ".txt": lambda: (self.to_text(**options) + "\n").encode(),
            ".md": lambda: self.to_markdown().encode(),
            ".tex": lambda: self.to_latex(**options).encode(),
            ".html": lambda: html.render_html_document(TableLayout(self)).encode(),
            ".typ": lambda: self.to_typst().encode(),
            ".csv": lambda: self.to_csv().encode("utf-8-sig"),  # or Excel garbles accents
            ".xlsx": lambda: _serialize_document(self.to_workbook()),
            ".docx": lambda: _serialize_document(self.to_docx()),
        }
        suffix = Path(path).suffix.lower() if isinstance(path, str | os.PathLike) else None
        if suffix is None or suffix not in writers:
            raise CausalregError(
                f"Cannot tell the format of {str(path)!r}. End the path in {', '.join(writers)}."
            )
        for option in options:
            if (suffix, option) not in (
                (".txt", "width"),
                (".tex", "float"),
                (".tex", "longtable"),
            ):
                raise CausalregError(
                    f"A {suffix} file has no option {option!r}: .txt takes width, and .tex "
                    "takes float and longtable."
                )
        replace_file(Path(os.path.expanduser(path)), writers[suffix]())

    # statsmodels' method names.
    as_text, as_latex, as_html, as_csv = to_text, to_latex, to_html, to_csv
    _repr_html_ = to_html

    @property
    def tables(self) -> list[Table]:
        """The parts of a summary, indexed as in statsmodels: the header lines, rows and notes."""
        return [
            Table(("", ""), self.facts, self.title),
            Table(self.header, self.body, foot=self.foot, spans=self.spans, panels=self.panels),
            Table(("",), tuple((note,) for note in self.notes)),
        ]

    @property
    def data(self) -> list[list[str]]:
        """The header and the rows as lists of text, as in statsmodels."""
        return [list(map(str, row)) for row in (self.header, *self.body, *self.foot)]


class SummaryDisplay(ABC):
    """A result that prints, and displays in a notebook, as its `summary`."""

    @abstractmethod
    def summary(self) -> Table:
        """Return the result as a table."""

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()


def read_notes(generated: Sequence[str], notes: Any) -> tuple[str, ...]:
    """Put the user's notes after the generated ones. False removes them all."""
    if notes is False:
        return ()
    if notes is None or notes is True:
        return tuple(generated)
    paragraphs = notes if pd.api.types.is_list_like(notes) else [notes]
    return (*generated, *(note for note in paragraphs if note != ""))


def unify_thousands_separators[T: Table](table: T, exempt_rows: Container[int] = ()) -> T:
    """Group the digits of every number if any has a separator, except in `exempt_rows` of body."""
    cells = (cell for row in (*table.body, *table.foot) for cell in row)
    if not any("," in number for cell in cells for number in iter_numbers(cell)):
        return table
    body = tuple(
        row if index in exempt_rows else tuple(map(add_thousands_separators, row))
        for index, row in enumerate(table.body)
    )
    foot = tuple(tuple(map(add_thousands_separators, row)) for row in table.foot)
    return replace(table, body=body, foot=foot)


def _convert_to_cells(row: Iterable[Any]) -> tuple[str, ...]:
    if isinstance(row, str):
        return (row,)
    return tuple(c if isinstance(c, str) else "" if c is None else str(c) for c in row)


def _serialize_document(document: Any) -> bytes:
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()
