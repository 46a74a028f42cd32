"""Term algebra: formulaic expands the operators, and sees each R expression as one opaque factor.

``+``, ``-``, ``*``, ``:`` and ``/`` are formulaic's operators. Two are replaced. formulaic's
``a %in% b`` adds the main effect of ``b``, which R's does not. Its ``(...)^k`` enumerates all
k-tuples of terms, so it cannot be stopped at a limit; here it is a repeated ``:``.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import mul
from typing import Any

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.types import FormulaParser, Operator, OperatorResolver, OrderedSet
from formulaic.parser.types import Term as Product

from causalreg.exceptions import CausalregError
from causalreg.formula.shorthand import rewrite_shorthand
from causalreg.formula.syntax import COMPARISONS, Node, normalize_variable

type _TermSet = OrderedSet[Product]

_CONDITIONS = (*COMPARISONS, "&")
_EMPTY_SET = "(v0 - v0)"
_DEFAULT_OPERATORS = {
    operator.symbol: operator
    for operator in DefaultOperatorResolver().operators
    if operator.arity == 2
}


@dataclass
class TermExpander(OperatorResolver):  # type: ignore[misc]  # formulaic is untyped
    """Expands the parts of one formula, and records what they state besides terms.

    Attributes
    ----------
    dot_columns : sequence of str
        The columns that ``.`` stands for.
    has_time : bool
        Whether the formula has ``panel()`` or ``series()``.
    removed : list of Node
        The variables that follow a minus sign.
    stages : list of tuple
        The endogenous terms and the instruments of each ``[d ~ z]``.
    """

    dot_columns: Sequence[str]
    max_term_count: int
    has_time: bool = False
    intercept: bool = True
    has_dot: bool = False
    removed: list[Node] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    stages: list[tuple[list[tuple[Node, ...]], ...]] = field(default_factory=list)
    _symbols: dict[Node, str] = field(default_factory=dict)
    _nodes: dict[str, Node] = field(default_factory=dict)

    def expand_terms(self, node: Node) -> list[tuple[Node, ...]]:
        """Return the terms of `node` in R's order: main effects before interactions."""
        products: Any = (
            FormulaParser(self).get_terms(self._translate_node(node, is_added=True)).root
        )
        terms = [tuple(self._nodes[factor.expr] for factor in term.factors) for term in products]
        return sorted(terms, key=len)

    @property
    def operators(self) -> list[Operator]:
        """The binary operators that formulaic's parser resolves."""
        functions: Mapping[str, Any] = {
            **{symbol: partial(self._apply_default_operator, symbol) for symbol in "+-*/"},
            ":": self._cross_terms,
            "in": self._nest_terms,
            "^": self._raise_to_power,
        }
        # `_translate_node` parenthesizes every operation, so the precedence has no effect.
        return [
            Operator(symbol, arity=2, precedence=1, associativity="left", to_terms=function)
            for symbol, function in functions.items()
        ]

    def _translate_node(self, node: Node, is_added: bool) -> str:
        """Write `node` in formulaic's syntax. `is_added` is false after a minus sign."""
        op = node.op
        if op == "sum":
            return self._translate_sum(node.args, is_added)
        if op == "neg":
            return self._translate_sum([replace(node, op="minus")], is_added)
        if op == "value":
            self._set_intercept(node, is_added)
            return _EMPTY_SET
        if op == "()" and node.args[0].op not in _CONDITIONS:
            return self._translate_node(node.args[0], is_added)
        if op == "name" and node.value == ".":
            self.has_dot = True
            columns = [Node("name", value=name, text=name) for name in self.dot_columns]
            return _format_union([self._get_symbol(column) for column in columns])
        if op == "^":
            return f"({self._translate_node(node.args[0], is_added)} ^ {self._get_symbol(node)})"
        if op in ("*", ":", "/", "%in%"):
            left, right = (self._translate_node(operand, is_added) for operand in node.args)
            return f"({left} {op} {right})"
        if op == "list" and len(node.args) == 1 and node.args[0].op == "~":
            return self._translate_stage(node)
        if op in ("|", "~", "list", *_CONDITIONS):
            raise CausalregError(
                f"{node.text!r} is not a term. A condition goes inside I(), as in I(x > 0); fixed "
                "effects follow one bar, as in y ~ x | a + b; instruments are [d ~ z]."
            )
        return self._translate_variable(normalize_variable(node), is_added)

    def _translate_variable(self, variable: Node, is_added: bool) -> str:
        if terms := rewrite_shorthand(variable, self.has_time):
            return self._translate_node(terms, is_added)
        if not is_added:
            self.removed.append(variable)
        return self._get_symbol(variable)

    def _translate_sum(self, parts: Sequence[Node], is_added: bool) -> str:
        addends: list[str] = []
        for part in parts:
            if part.op == "minus":
                subtrahend = self._translate_node(part.args[0], not is_added)
                addends = [f"({_format_union(addends)} - {subtrahend})"]
            else:
                addends.append(self._translate_node(part, is_added))
        return _format_union(addends)

    def _translate_stage(self, node: Node) -> str:
        """Record ``[d ~ z]``, which stands for its endogenous terms."""
        intercept, sides = self.intercept, node.args[0].args
        self.stages.append(tuple(map(self.expand_terms, sides)))
        if not all(self.stages[-1]):
            raise CausalregError(f"{node.text} needs variables on both sides: [d ~ z].")
        endogenous = self._translate_node(sides[0], is_added=True)
        self.intercept = intercept
        return endogenous

    def _set_intercept(self, literal: Node, is_added: bool) -> None:
        if literal.value not in (0, 1):
            raise CausalregError(
                f"{literal.text} is not a term. Arithmetic goes inside I(), as in I(2 * x), and "
                "a name with spaces goes in `backticks`."
            )
        self.intercept = is_added == bool(literal.value)

    def _get_symbol(self, node: Node) -> str:
        symbol = self._symbols.setdefault(node, f"v{len(self._symbols)}")
        self._nodes.setdefault(symbol, node)
        return symbol

    def _apply_default_operator(self, symbol: str, left: _TermSet, right: _TermSet) -> _TermSet:
        if symbol == "/" and not left:
            return right
        if symbol == "*" and len(left) * len(right) > self.max_term_count:
            self._cross_terms(left, right)  # raises before all products are enumerated
        return self._check_term_count(_DEFAULT_OPERATORS[symbol].to_terms(left, right))

    def _cross_terms(self, left: _TermSet, right: Iterable[Product]) -> _TermSet:
        """Apply formulaic's ``:`` to one term of `left` at a time, to stop at the limit."""
        products: _TermSet = OrderedSet()
        for term in left:
            products.values |= _DEFAULT_OPERATORS[":"].to_terms([term], right).values
            self._check_term_count(products)
        return products

    def _nest_terms(self, nested: _TermSet, parents: _TermSet) -> _TermSet:
        return self._cross_terms(nested, [reduce(mul, parents)]) if parents else nested

    def _raise_to_power(self, base: _TermSet, power: _TermSet) -> _TermSet:
        """Cross `base` with itself. `power` holds the symbol of the whole ``^`` expression."""
        (symbol,) = power
        node = self._nodes[str(symbol)]
        base_text, exponent = node.args[0].text, normalize_variable(node.args[1])
        if exponent.op != "value" or type(exponent.value) is not int or exponent.value < 1:
            raise CausalregError(
                f"In {node.text} the power must be a positive whole number, since it crosses "
                f"terms. For arithmetic write I({node.text})."
            )
        if len(base) == 1 and exponent.value > 1:
            self.warnings.append(
                f"{node.text} crosses {base_text} with itself, as in R, which leaves it "
                f"as it is. For a power write I({base_text}^{exponent.value})."
            )
        terms = base
        for _ in range(min(exponent.value, len(base)) - 1):
            terms = self._cross_terms(base, terms)
        return terms

    def _check_term_count(self, terms: _TermSet) -> _TermSet:
        if len(terms) > self.max_term_count:
            raise CausalregError(
                f"The formula expands to more than {self.max_term_count:,} terms; the limit is "
                f"{self.max_term_count:,} columns. Use fewer interactions."
            )
        return terms


def _format_union(operands: Sequence[str]) -> str:
    """Join `operands` with ``+`` as a balanced tree, since each union copies both sides."""
    if len(operands) < 2:
        return operands[0] if operands else _EMPTY_SET
    middle = len(operands) // 2
    return f"({_format_union(operands[:middle])} + {_format_union(operands[middle:])})"
