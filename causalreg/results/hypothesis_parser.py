"""Hypotheses written with the coefficients' names. The text is parsed, never evaluated."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import add
from typing import NoReturn

import numpy as np

from causalreg._utils.messages import suggest_nearest_name
from causalreg._utils.warning import emit_warning
from causalreg.exceptions import CausalregError
from causalreg.formula import ColumnLabel
from causalreg.inputs import Array
from causalreg.results.coefficient_names import select_coefficients
from causalreg.results.linearization import FUNCTIONS, Linearization

_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.])")
_CALL = re.compile(rf"(?:np\.)?({'|'.join(FUNCTIONS)})\s*\(")
_WORD = re.compile(r"[^\s+\-*/=,^]+")
_NAME_DELIMITERS = " \t\r\n+-*/=,):^"


@dataclass(frozen=True)
class Equality:
    """One restriction, ``left = right``."""

    label: str
    left: Linearization
    right: Linearization


class HypothesisParser:
    """Recursive descent over one text. `values` are the estimates, with NaN for dropped ones."""

    def __init__(self, text: str, labels: Sequence[ColumnLabel], values: Array) -> None:
        self.text = text
        self.position = 0
        self.labels = labels
        self.values = values
        self.names = [label.name for label in labels]
        self.unknown_name_start: int | None = None
        parts = [
            list(map(add, label.variables, label.suffixes)) or [label.term] for label in labels
        ]
        self.columns = {frozenset(part): column for column, part in enumerate(parts)}
        self.parts: list[str] = sorted(
            {name_part for part in parts for name_part in part}, key=len, reverse=True
        )

    def parse(self) -> list[Equality]:
        """Read the restrictions, which commas separate."""
        equalities = self.parse_restriction()
        while self.accept_symbol(","):
            equalities += self.parse_restriction()
        return equalities

    def parse_restriction(self, can_repeat: bool = True) -> list[Equality]:
        """Read up to the next comma. A term or a wildcard repeats it for each coefficient."""
        self.accept_symbol("")
        start, self.unknown_name_start = self.position, None
        try:
            equalities = self.parse_equalities()
            if self.text[self.position :].lstrip()[:1] not in ("", ","):
                self.raise_syntax_error("expected + - * / ^ = or a comma")
        except CausalregError:
            selection = self._find_selection(start)
            if selection is None:
                raise
        else:
            return equalities
        first, last, indices = selection
        if len(indices) > 1 and not can_repeat:
            self.raise_syntax_error(
                "only one name in a restriction may select several coefficients"
            )
        text, equalities = self.text, []
        for index in indices:
            self.text, self.position = text[:first] + self.names[index] + text[last:], start
            equalities += self.parse_restriction(can_repeat and len(indices) == 1)
        self.position += len(text) - len(self.text)
        self.text = text
        return equalities

    def _find_selection(self, start: int) -> tuple[int, int, list[int]] | None:
        """Return the span and the coefficients of a term, or of a wildcard on the left side."""
        spans = [(start, self._find_end(start, "=,"))]
        if self.unknown_name_start is not None:
            end = self._find_end(self.unknown_name_start, " \t\r\n+-*/=,^")
            spans.append((self.unknown_name_start, end))
        for first, last in spans:
            pattern = self.text[first:last].rstrip()
            indices = select_coefficients(self.labels, pattern) if pattern else []
            # A term is tested without its columns that were dropped as collinear.
            indices = [index for index in indices if not np.isnan(self.values[index])] or indices
            if indices and pattern not in self.names:
                return first, first + len(pattern), indices
        return None

    def _find_end(self, start: int, delimiters: str) -> int:
        """Return the index of the first delimiter or unmatched bracket, outside any brackets."""
        depth = 0
        for index, character in enumerate(self.text[start:], start):
            depth += (character in "([") - (character in ")]")
            if depth < 0 or (depth == 0 and character in delimiters):
                return index
        return len(self.text)

    def parse_equalities(self) -> list[Equality]:
        """Read ``a``, ``a = b`` or a chain ``a = b = c``."""
        start = self.position
        if self.accept_symbol("("):  # statsmodels brackets whole restrictions: (a = b), (c = 0)
            if "=" in self.text[self.position : self._find_end(self.position, "")]:
                inner = self.parse_equalities()
                if self.accept_symbol(")") and self.text[self.position :].lstrip()[:1] in ("", ","):
                    return inner
            self.position = start
        sides: list[tuple[str, Linearization]] = []
        while not sides or self.accept_symbol("==") or self.accept_symbol("="):
            start, side = self.position, self.parse_sum()
            sides.append((self.text[start : self.position].strip(), side))
        if len(sides) == 1:
            return [Equality(*sides[0], Linearization.from_number(0, len(self.names)))]
        return [Equality(f"{a} = {b}", left, right) for (a, left), (b, right) in pairwise(sides)]

    def parse_sum(self) -> Linearization:
        """Read products joined by + and -."""
        total = self.parse_product()
        while (plus := self.accept_symbol("+")) or self.accept_symbol("-"):
            total = total + self.parse_product() if plus else total - self.parse_product()
        return total

    def parse_product(self) -> Linearization:
        """Read factors joined by * and /."""
        start = self.position
        total = self.parse_factor()
        while (times := self.accept_symbol("*")) or self.accept_symbol("/"):
            other = self.parse_factor()
            if not times and other.is_constant and not other.value:
                self.raise_syntax_error("it divides by zero")
            total = total * other if times else total / other
        text = self.text[start : self.position].strip()
        factors = frozenset(factor.strip() for factor in text.split("*"))
        if not total.is_linear and len(factors) > 1 and factors in self.columns:
            emit_warning(
                f"{text!r} is the product of two coefficients. Their interaction is written "
                f"{self.names[self.columns[factors]]!r}."
            )
        return total

    def parse_factor(self) -> Linearization:
        """Read an operand with its sign and its exponent."""
        operand = self.parse_name_or_number()
        if operand is None:
            if (plus := self.accept_symbol("+")) or self.accept_symbol("-"):
                return self.parse_factor() if plus else -self.parse_factor()
            operand = self.parse_brackets()
        if self.accept_symbol("^") or self.accept_symbol("**"):
            return operand ** self.parse_factor()
        return operand

    def parse_name_or_number(self) -> Linearization | None:
        """Read a coefficient or a number, if one is next."""
        self.accept_symbol("")
        start, number = self.position, _NUMBER.match(self.text, self.position)
        parts = [self.parse_name_part()]
        if number and number.end() >= self.position:
            self.position = number.end()
            return Linearization.from_number(float(number[0]), len(self.names))
        while parts[-1] is not None and self.accept_symbol(":"):
            parts.append(self.parse_name_part())
        column = self.columns.get(frozenset(parts))
        if column is None:
            self.position = start
            return None
        gradient = np.eye(1, len(self.names), column)[0]
        return Linearization(np.nan_to_num(self.values[column]), gradient)

    def parse_brackets(self) -> Linearization:
        """Read a sum in parentheses, after the name of any function."""
        if call := _CALL.match(self.text, self.position):
            self.position = call.end()
        elif not self.accept_symbol("("):
            word = _WORD.match(self.text, self.position)
            if word is None:
                self.raise_syntax_error("expected a coefficient or a number")
            self.unknown_name_start = self.position
            name = word[0] if "(" in word[0] else word[0].rstrip(")")
            self.raise_syntax_error(
                f"there is no coefficient {name!r}", suggest_nearest_name(name, self.names)
            )
        start = self.position
        inner = self.parse_sum()
        if not self.accept_symbol(")"):
            self.raise_syntax_error(f"expected ')' after {self.text[start : self.position]!r}")
        return inner.apply_function(call[1]) if call else inner

    def parse_name_part(self) -> str | None:
        """Read the longest component of a coefficient's name, ignoring spaces and backticks."""
        self.accept_symbol("")
        for exact in (True, False):
            for part in self.parts:
                end = self._match_part(part, exact)
                if end and self.text[end : end + 1] in _NAME_DELIMITERS:
                    self.position = end
                    return part
        return None

    def _match_part(self, part: str, exact: bool) -> int:
        if exact:
            return self.position + len(part) if self.text.startswith(part, self.position) else 0
        letters = re.sub(r"[\s`]", "", part)
        if self.text[self.position : self.position + 2].lstrip("`")[:1] != letters[:1]:
            return 0
        spacing_insensitive_pattern = re.compile(
            "`?" + r"[\s`]*".join(map(re.escape, letters)) + "`?"
        )
        match = spacing_insensitive_pattern.match(self.text, self.position)
        return match.end() if match else 0

    def accept_symbol(self, symbol: str) -> bool:
        """Skip white space, then consume `symbol` if it is next."""
        while self.text[self.position : self.position + 1].isspace():
            self.position += 1
        is_match = self.text.startswith(symbol, self.position)
        if is_match:
            self.position += len(symbol)
        return is_match

    def raise_syntax_error(self, reason: str, hint: str = "") -> NoReturn:
        """Raise an error that quotes the text."""
        raise CausalregError(f"Cannot read the hypothesis {self.text!r}: {reason}. {hint}".rstrip())
