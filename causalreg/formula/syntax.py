"""Text to a tree, with R's operators and precedence, and Python's where R has none."""

import ast
import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

from causalreg.exceptions import CausalregError


@dataclass(frozen=True)
class Node:
    """One expression. Two are equal when they differ only in spacing.

    Attributes
    ----------
    op : str
        An operator, or "name", "quoted", "value", "call", "keyword", "attribute", "index",
        "list", "dict", "()", "neg" or "sum". A sum is flat, and its subtracted parts are "minus"
        nodes. The arguments of a dict alternate between keys and values.
    value : object
        The name, the literal or the keyword.
    text : str
        The expression as typed.
    """

    op: str
    args: tuple[Node, ...] = ()
    value: Any = None
    text: str = field(default="", compare=False)

    @property
    def function(self) -> str | None:
        """The name called, if this is a call of a plain name."""
        return self.args[0].value if self.op == "call" and self.args[0].op == "name" else None

    @property
    def positional_arguments(self) -> list[Node]:
        """The arguments of a call that have no keyword."""
        return [argument for argument in self.args[1:] if argument.op != "keyword"]

    @property
    def keyword_arguments(self) -> dict[str, Node]:
        """The arguments of a call, by keyword."""
        return {arg.value: arg.args[0] for arg in self.args[1:] if arg.op == "keyword"}

    def list_nodes(self) -> list[Node]:
        """List this node and all below it."""
        return [self, *(node for arg in self.args for node in arg.list_nodes())]


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


_TOKEN = re.compile(
    r"""(?P<space>\s+|\\\n)
    |(?P<number>(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?L?(?![\w.]))
    |(?P<operator>%in%|%/%|%%|\*\*|//|[<>=!]=|&&|\|\||(?:and|or|not)(?![\w.])
        |[-+*/:^~|&!<>=%,()\[\]{}])
    |(?P<name>(?:(?:base|stats|splines)::)?(?:[^\W\d]|\.)(?:[\w.]|[^\x00-\x7f\s\u2010-\u2027\u2212])*)
    |(?P<quoted>`[^`]+`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""",
    re.VERBOSE,
)
_SYNONYMS = {"**": "^", "&&": "&", "||": "|", "and": "&", "or": "|", "not": "!"}
_SYNONYMS |= {"%": "%%", "//": "%/%"}
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_PRECEDENCE = {"~": 1, "|": 2, "&": 3, **dict.fromkeys(COMPARISONS, 5), "+": 6, "-": 6, "*": 7}
_PRECEDENCE |= {"/": 7, "%in%": 8, "%%": 8, "%/%": 8, ":": 9, "^": 11}
_PYTHON_PRECEDENCE = {"%": 7, "//": 7}
_NOT_PRECEDENCE = 4
_SUM_PRECEDENCE = 6
_SIGN_PRECEDENCE = 10
_CONSTANTS = {"TRUE": True, "FALSE": False, "True": True, "False": False, "None": None}


def parse_expression(text: str) -> Node:
    """Parse a formula, or any part of one."""
    parser = _Parser(text)
    tree = parser.read_expression(0)
    if parser.next_token.kind != "end":
        parser.raise_syntax_error(
            "expected an operator; a name with spaces or symbols goes in `backticks`"
        )
    return tree


def normalize_variable(node: Node) -> Node:
    """Strip parentheses and backticks, so that `x`, (x) and x are one variable."""
    while node.op == "()":
        node = node.args[0]
    return replace(node, op="name") if node.op == "quoted" else node


def _convert_named_list(call: Node) -> Node:
    """Read R's ``list(a = 1)`` as the dict ``{'a': 1}``. Return any other call unchanged."""
    if call.function != "list" or call.positional_arguments or not call.keyword_arguments:
        return call
    items = []
    for key, value in call.keyword_arguments.items():
        items += [Node("value", value=key, text=repr(key)), value]
    return Node("dict", tuple(items), text=call.text)


class _Parser:
    """Precedence climbing over a list of tokens."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[_Token] = []
        self.position = 0
        start = 0
        while match := _TOKEN.match(text, start):
            if match.lastgroup != "space":
                self.tokens.append(_Token(str(match.lastgroup), match[0], start, match.end()))
            start = match.end()
        self.tokens.append(_Token("end", "", start, start))
        if start < len(text):
            self.position = len(self.tokens) - 1
            self.raise_syntax_error("unexpected character; a name that has one goes in `backticks`")

    @property
    def next_token(self) -> _Token:
        return self.tokens[self.position]

    def consume_token(self) -> _Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def raise_syntax_error(self, reason: str) -> NoReturn:
        remaining_text = self.text[self.next_token.start :]
        location = f"at {remaining_text[:20]!r}" if remaining_text else "at its end"
        raise CausalregError(f"Cannot read the formula {self.text!r} {location}: {reason}.")

    def make_node(self, start: int, op: str, *args: Node, value: Any = None) -> Node:
        return Node(op, args, value, self.text[start : self.tokens[self.position - 1].end])

    def read_expression(self, min_precedence: int) -> Node:
        start = self.next_token.start
        left = self.read_operand()
        while self.next_token.kind == "operator":
            op = _SYNONYMS.get(self.next_token.text, self.next_token.text)
            precedence = _PYTHON_PRECEDENCE.get(self.next_token.text) or _PRECEDENCE.get(op, 0)
            if precedence <= min_precedence:
                break
            if precedence == _SUM_PRECEDENCE:
                parts = [left]
                while self.next_token.text in ("+", "-"):
                    sign = self.consume_token()
                    part = self.read_expression(_SUM_PRECEDENCE)
                    parts.append(
                        part if sign.text == "+" else self.make_node(sign.start, "minus", part)
                    )
                left = self.make_node(start, "sum", *parts)
                continue
            if op in COMPARISONS and left.op in COMPARISONS:
                self.raise_syntax_error("comparisons do not chain; write a < x & x < b")
            self.consume_token()
            left = self.make_node(start, op, left, self.read_expression(precedence - (op == "^")))
        return left

    def read_operand(self) -> Node:
        token = self.next_token
        if token.kind == "operator" and token.text in ("-", "+", "!", "not", "~"):
            self.consume_token()
            inner = self.read_expression(
                _NOT_PRECEDENCE if token.text in ("!", "not") else _SIGN_PRECEDENCE
            )
            if token.text == "+":
                return inner
            return self.make_node(token.start, "neg" if token.text == "-" else "!", inner)
        node = self.read_primary()
        while node.op != "value":
            if self.next_token.text == "(" and node.op in ("name", "attribute"):
                node = self.make_node(token.start, "call", node, *self.read_items(")"))
                node = _convert_named_list(node)
            elif self.next_token.text == "[":
                node = self.make_node(token.start, "index", node, *self.read_items("]"))
            elif self.next_token.kind == "name" and re.match(r"\.\w", self.next_token.text):
                for attribute in self.consume_token().text[1:].split("."):
                    node = self.make_node(token.start, "attribute", node, value=attribute)
            else:
                break
        return node

    def read_primary(self) -> Node:
        kind, text, start, _ = self.next_token
        if text == "(":
            items = self.read_items(")")
            is_single = len(items) == 1 and items[0].op != "keyword"
            return self.make_node(start, "()" if is_single else "list", *items)
        if text == "[":
            return self.make_node(start, "list", *self.read_items("]"))
        if text == "{" and self.is_at_dict():
            return self.make_node(start, "dict", *self.read_dict_items())
        if text == "{":
            return self.make_node(
                start, "call", Node("name", value="I", text="I"), *self.read_items("}")
            )
        if text == ":" and self.text[:start].endswith(":"):
            self.raise_syntax_error("only the prefixes base::, stats:: and splines:: are known")
        if kind in ("operator", "end"):
            self.raise_syntax_error("expected a name, a number or a bracket")
        if kind in ("number", "string"):
            try:
                value = int(text) if text.isdecimal() else ast.literal_eval(text.rstrip("L"))
            except SyntaxError, ValueError:
                self.raise_syntax_error(f"not a valid {kind}")
            self.consume_token()
            return self.make_node(start, "value", value=value)
        self.consume_token()
        if text in _CONSTANTS:
            return self.make_node(start, "value", value=_CONSTANTS[text])
        name = text.strip("`") if kind == "quoted" else text.rpartition("::")[2]
        return self.make_node(start, kind, value=name)

    def is_at_dict(self) -> bool:
        """Tell ``{1: 0}`` from ``{x + 1}``: a dict starts with a literal and a colon."""
        lookahead = self.tokens[self.position + 1 :]
        key, *remaining_tokens = lookahead[1:] if lookahead[0].text == "-" else lookahead
        is_literal = key.kind in ("number", "string") or key.text in _CONSTANTS
        return is_literal and remaining_tokens[0].text == ":"

    def read_dict_items(self) -> list[Node]:
        """Read a dict literal as alternating keys and values."""
        self.consume_token()
        items = []
        while self.next_token.text != "}":
            items.append(self.read_expression(_PRECEDENCE[":"]))
            if self.next_token.text != ":":
                self.raise_syntax_error("expected ':' after the key of a dict")
            self.consume_token()
            items.append(self.read_expression(0))
            if self.next_token.text == ",":
                self.consume_token()
            elif self.next_token.text != "}":
                self.raise_syntax_error("expected '}'")
        self.consume_token()
        return items

    def read_items(self, closing_bracket: str) -> list[Node]:
        """Read an opening bracket, the items in it and `closing_bracket`."""
        self.consume_token()
        items = []
        while self.next_token.text != closing_bracket:
            is_key = self.next_token.kind in ("name", "quoted", "string")
            if is_key and self.tokens[self.position + 1].text == "=":
                name = self.consume_token()
                self.consume_token()  # the equals sign
                items.append(
                    self.make_node(
                        name.start,
                        "keyword",
                        self.read_expression(0),
                        value=name.text.strip("`'\""),
                    )
                )
            else:
                items.append(self.read_expression(0))
            if self.next_token.text == ",":
                self.consume_token()
            elif self.next_token.text != closing_bracket:
                self.raise_syntax_error(f"expected {closing_bracket!r}")
        self.consume_token()
        return items
