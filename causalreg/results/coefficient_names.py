"""Coefficient names, and the one rule by which an argument selects coefficients."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from causalreg.exceptions import CausalregError
from causalreg.formula import ColumnLabel
from causalreg.formula.shorthand import TIME_SHIFTS, rewrite_shorthand
from causalreg.formula.syntax import parse_expression

QUOTED_TEXT = r"`[^`]*`|\"[^\"]*\"|'[^']*'"
_TOKEN = re.compile(rf"{QUOTED_TEXT}|.", re.DOTALL)
_QUOTED_NAME = re.compile(r"`([^`]*)`|Q\([\"'](.*)[\"']\)")
_FACTOR = re.compile(r"(?:C|factor|as\.factor|relevel)\((`[^`]*`|Q\(.*?\)|[\w.]+)(,.*)?\)")
_LEVEL_END = re.compile(r"\](?=:|$)")


class TermComponent(NamedTuple):
    """One side of an interaction: a variable's expression, and what is in square brackets."""

    variable: str
    level: str = ""

    @property
    def base(self) -> str:
        """The variable's own name, without quotes or the call that makes it a factor."""
        factor = _FACTOR.fullmatch(self.variable)
        return strip_quotes(factor[1] if factor else self.variable)

    def to_canonical(self) -> TermComponent:
        """Normalize the syntax: ``C(g)`` as ``g``, ``np.log(x)`` as ``log(x)``, ``**`` as ``^``."""
        factor = _FACTOR.fullmatch(self.variable)
        if factor and not factor[2]:  # another reference level is another coefficient
            return TermComponent(strip_quotes(factor[1]), self.level)
        text = "".join(token for token in _TOKEN.findall(self.variable) if token != " ")
        text = strip_quotes(text) if _QUOTED_NAME.fullmatch(text) else text.replace("**", "^")
        return TermComponent(re.sub(r"^np\.(?=\w+\()", "", text), self.level)


def split_coefficient_name(name: str) -> tuple[TermComponent, ...]:
    """Parse a name typed by the user or given by another package; () for other text."""
    parts = []
    start = position = depth = 0
    while token := _TOKEN.match(name, position):
        text, position = token[0], token.end()
        depth += (text in ("(", "{")) - (text in (")", "}"))
        if depth:
            continue
        if text == " ":
            return ()
        if text == ":":
            parts.append(TermComponent(name[start : position - 1]))
            start = position
        elif text == "[" and (end := _LEVEL_END.search(name, position)):
            parts.append(TermComponent(name[start : position - 1], name[position : end.start()]))
            start = position = end.end() + 1
    return (*parts, TermComponent(name[start:])) if start < len(name) else tuple(parts)


class CoefficientName(NamedTuple):
    """A coefficient's name, and its components in the order of the name.

    `centred_variable` is the covariate of a column that `lin` centres, and otherwise empty.
    """

    text: str
    components: tuple[TermComponent, ...]
    centred_variable: str = ""

    @classmethod
    def parse(cls, text: str) -> CoefficientName:
        """Read a name that has no formula behind it."""
        return cls(text, split_coefficient_name(text))

    @classmethod
    def from_label(cls, label: ColumnLabel) -> CoefficientName:
        """Read the structured label of one of our coefficients."""
        if len(label.variables) < 2 and not any(label.suffixes):
            return cls.parse(label.name)  # it may be a hypothesis, or the name of an effect
        components = (
            TermComponent(variable, suffix[1:-1])
            if suffix.endswith("]")
            else TermComponent(variable + suffix)
            for variable, suffix in zip(label.variables, label.suffixes)
        )
        is_centred = label.suffixes[-1].endswith("_c")
        return cls(label.name, tuple(components), label.variables[-1] if is_centred else "")

    @property
    def canonical(self) -> tuple[TermComponent, ...]:
        """The sorted, normalized components, which are equal for ``a:b`` and ``b:a``."""
        components = sorted(component.to_canonical() for component in self.components)
        return tuple(components) or (TermComponent(self.text),)


def select_coefficients(labels: Sequence[ColumnLabel], pattern: str) -> list[int]:
    """Return the indices that `pattern` names: as a coefficient, a term, or else a wildcard."""
    names = list(map(CoefficientName.from_label, labels))
    exact_indices = [index for index, name in enumerate(names) if name.text == pattern]
    return exact_indices or match_term(names, pattern) or match_wildcard(names, pattern)


def match_term(names: Sequence[CoefficientName], pattern: str) -> list[int]:
    """Return the index of the coefficient `pattern`, or those of all columns of that term."""
    if terms := _expand_time_shifts(pattern):
        matches = [match_term(names, term) for term in terms]
        if all(matches):
            return sorted({index for indices in matches for index in indices})
    components = list(CoefficientName.parse(pattern).canonical)
    return [
        index
        for index, name in enumerate(names)
        if list(name.canonical) == components
        or sorted(TermComponent(part.base) for part in name.components) == components
        or sorted(TermComponent(part.variable) for part in name.canonical) == components
    ]


def _expand_time_shifts(pattern: str) -> list[str]:
    """Return the terms of a range such as ``lag(x, 0:2)``, or [] for any other text."""
    if pattern.partition("(")[0] not in TIME_SHIFTS:
        return []
    try:
        expanded = rewrite_shorthand(parse_expression(pattern), has_time=True)
    except CausalregError:
        return []
    if expanded is None:
        return []
    return [term.text for term in (expanded.args if expanded.op == "sum" else [expanded])]


def match_wildcard(names: Sequence[CoefficientName], pattern: str) -> list[int]:
    """Return the indices of the names that match `pattern`, in which ``*`` is any text."""
    first, *fragments = map(re.escape, pattern.split("*"))
    # Atomic groups prevent backtracking, which is exponential in the number of wildcards.
    middle = "".join(f"(?>.*?{fragment})" for fragment in fragments[:-1])
    wildcard = re.compile(first + middle + (f".*{fragments[-1]}" if fragments else ""), re.DOTALL)
    return [index for index, name in enumerate(names) if wildcard.fullmatch(name.text)]


def strip_quotes(name: str) -> str:
    """Remove backticks or ``Q("...")`` from around a name."""
    quoted = _QUOTED_NAME.fullmatch(name)
    return name if quoted is None else quoted[1] or quoted[2] or ""
