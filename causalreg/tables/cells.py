"""Cell types. Each is a `str` subclass whose value is the cell's plain text."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, Self

from causalreg.exceptions import CausalregError

type Style = Literal["plain", "italic", "super", "stars", "raw"]

_NUMBER = re.compile(
    r"([(\[{]?[<>]?)([-−+]?)(0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,14})(\.\d+)?(?:e([+-]\d+))?"
    r"(%?[)\]}]?)(\**)",
    re.ASCII,
)
# Line breaks would end a row, and XML allows no control characters.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+")


class Run(NamedTuple):
    """A substring in one style. Writers escape every style but ``raw``."""

    text: str
    style: Style = "plain"


class Raw(str):
    r"""Markup that goes into a table unescaped: as a name, label, title, note or cell.

    Parameters
    ----------
    text : str
        Alone, it is written as it stands in every format. Once a format is named, `text` is the
        ordinary, escaped text of all the others.
    latex, html, typst, markdown : str, optional
        The markup for one format.

    Examples
    --------
    >>> Raw(r"$\beta_1$")
    >>> Raw("CO2", latex=r"CO$_2$", html="CO<sub>2</sub>", typst="CO#sub[2]")
    """

    markup: dict[str, str]

    def __new__(
        cls,
        text: str,
        *,
        latex: str | None = None,
        html: str | None = None,
        typst: str | None = None,
        markdown: str | None = None,
    ) -> Self:
        """Wrap the markup."""
        markup_by_format = {"latex": latex, "html": html, "typst": typst, "markdown": markdown}
        specified = {
            name: markup for name, markup in markup_by_format.items() if markup is not None
        }
        if not all(isinstance(part, str) for part in (text, *specified.values())):
            raise CausalregError("Raw takes strings, as in Raw('x2', latex='$x_2$').")
        raw = super().__new__(cls, text)
        raw.markup = specified or dict.fromkeys(markup_by_format, str(text))
        return raw


class Number(str):
    """A number as it is shown, with its unrounded `value` and the `marks` that end it."""

    value: float
    marks: str

    def __new__(cls, text: str, value: float = math.nan, marks: str = "") -> Self:
        """Append the marks, such as significance stars, to the text."""
        number = super().__new__(cls, text + marks)
        number.value, number.marks = value, marks
        return number


class _StyledCell(str):
    style: Style


class _QuotedText(str):
    """Text whose straight single quotes become typographic ones in typeset formats."""


class _JoinedCell(str):
    parts: tuple[str, ...]


class Paragraph(_JoinedCell):
    """A note that keeps its `sentences`, so that stacked tables can share them."""

    sentences: tuple[str, ...]

    @classmethod
    def from_sentences(cls, sentences: Iterable[str]) -> Self:
        """Join `sentences` with spaces."""
        sentences = tuple(sentences)
        paragraph = cls(" ".join(sentences))
        paragraph.sentences = sentences
        paragraph.parts = (join_cells(*sentences, separator=" "),)
        return paragraph


class TokenizedText(_JoinedCell):
    """Text whose lines break between its `parts`, in plain-text output."""

    @classmethod
    def from_tokens(cls, tokens: Iterable[str]) -> Self:
        """Concatenate `tokens`, each of which includes the space that follows it."""
        tokens = tuple(tokens)
        text = cls("".join(tokens))
        text.parts = tokens
        return text


def make_italic(text: str) -> str:
    """Return a cell in italics, in the formats that support them."""
    return _make_styled_cell(Run(text, "italic"))


def typeset_quotes(text: str) -> str:
    """Mark our own prose, whose straight single quotes are punctuation and not data."""
    return _QuotedText(text)


def make_marks(text: str) -> str:
    """Return a cell in the style of significance marks."""
    return _make_styled_cell(_make_marks_run(text))


def join_cells(*parts: str, separator: str = "") -> str:
    """Concatenate cells. Unlike ``str.join``, this keeps their markup."""
    joined = _JoinedCell(separator.join(parts))
    joined.parts = tuple(item for part in parts for item in (separator, part))[1:]
    return joined


class Numeral(NamedTuple):
    """The parts of a formatted number: ``(``, ``-``, ``1``, ``.25``, ``-09``, ``)``, ``**``."""

    prefix: str
    sign: str
    integer: str
    fraction: str
    exponent: str
    suffix: str
    marks: str

    @property
    def left(self) -> str:
        """The text before the decimal point, with a Unicode minus sign."""
        return self.prefix + self.sign.replace("-", "−") + self.integer

    @property
    def right(self) -> list[Run]:
        """The runs from the decimal point on."""
        runs = [Run(self.fraction + self.suffix)]
        if self.exponent:
            power = Run(str(int(self.exponent)).replace("-", "−"), "super")
            runs = [Run(self.fraction + "×10"), power, Run(self.suffix)]
        return [run for run in (*runs, _make_marks_run(self.marks)) if run.text]

    @property
    def runs(self) -> list[Run]:
        """The runs of the complete number."""
        return _merge_runs([Run(self.left), *self.right])

    def get_value(self, cell: str) -> float:
        """Return the number in `cell`, unrounded if it is known."""
        if isinstance(cell, Number) and not math.isnan(cell.value):
            return float(cell.value)
        digits = self.sign.replace("−", "-") + self.integer.replace(",", "") + self.fraction
        exponent = int(self.exponent or 0) - (2 if "%" in self.suffix else 0)
        return float(f"{digits}e{exponent}")


def parse_numeral(cell: str) -> Numeral | None:
    """Parse a cell that contains exactly one number; return None for any other cell."""
    if isinstance(cell, Raw | _JoinedCell):
        return None
    marks = cell.marks if isinstance(cell, Number) else ""
    match = _NUMBER.fullmatch(cell.removesuffix(marks))
    if match is None:
        return None
    *parts, stars = match.groups("")
    return Numeral._make([*parts, stars + marks])


def iter_numbers(cell: str) -> Iterator[Number]:
    """Yield the `Number` cells in `cell`, such as the limits of an interval."""
    if isinstance(cell, Number):
        yield cell
    elif isinstance(cell, _JoinedCell):
        for part in cell.parts:
            yield from iter_numbers(part)


def add_thousands_separators(cell: str) -> str:
    """Group the digits of each `Number` in `cell`. Other text is unchanged."""
    if isinstance(cell, _JoinedCell):
        return join_cells(*map(add_thousands_separators, cell.parts))
    if isinstance(cell, Number) and (number := parse_numeral(cell)) and number.integer.isdigit():
        text = cell.removesuffix(cell.marks).replace(number.integer, f"{int(number.integer):,}", 1)
        return Number(text, cell.value, cell.marks)
    return cell


def to_plain_text(cell: str) -> str:
    """Return a cell's text on one line."""
    return _CONTROL.sub(" ", str(cell))


def split_runs(cell: str, language: str = "") -> list[Run]:
    """Split a cell into styled runs, with any raw markup that it has for this language."""
    return _merge_runs(_iter_runs(cell, language))


def _iter_runs(cell: str, language: str) -> Iterator[Run]:
    if isinstance(cell, _JoinedCell):
        for part in cell.parts:
            yield from _iter_runs(part, language)
    elif isinstance(cell, Raw) and language in cell.markup:
        yield Run(cell.markup[language], "raw")
    elif isinstance(cell, _QuotedText) and language != "markdown":
        yield Run(re.sub(r"(?<![^\s(])'", "‘", to_plain_text(cell)).replace("'", "’"))
    elif isinstance(cell, Number) and language != "markdown" and (number := parse_numeral(cell)):
        yield from number.runs
    else:
        yield Run(to_plain_text(cell), cell.style if isinstance(cell, _StyledCell) else "plain")


def _merge_runs(parts: Iterable[Run]) -> list[Run]:
    merged: list[Run] = []
    for run in parts:
        if merged and merged[-1].style == run.style:
            merged[-1] = Run(merged[-1].text + run.text, run.style)
        elif run.text:
            merged.append(run)
    return merged


def _make_marks_run(text: str) -> Run:
    """Style significance marks. Asterisks are raised in most fonts; others need a superscript."""
    return Run(to_plain_text(text), "super" if text.strip("*") else "stars")


def _make_styled_cell(run: Run) -> str:
    styled = _StyledCell(run.text)
    styled.style = run.style
    return styled
