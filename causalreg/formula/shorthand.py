"""Calls that stand for several terms or variables: ``lag(x, 1:3)`` and ``i(year, treat)``."""

from causalreg.exceptions import CausalregError
from causalreg.formula.syntax import Node, parse_expression

TIME_SHIFTS = frozenset(["lag", "lead", "diff"])
_MAX_SHIFT_COUNT = 5000
_INDICATOR_OPTIONS = ("ref", "keep", "bin")


def rewrite_shorthand(call: Node, has_time: bool) -> Node | None:
    """Return the terms that `call` stands for, or None if it is one variable.

    `has_time` states that the formula has ``panel()`` or ``series()``.
    """
    if call.function == "i":
        return _rewrite_indicators(call)
    if call.function in TIME_SHIFTS and has_time:
        return _rewrite_time_shifts(call)
    return None


def _rewrite_time_shifts(call: Node) -> Node | None:
    """Rewrite ``lag(x, 0:2)`` as ``x + lag(x, 1) + lag(x, 2)``, if the range is a literal."""
    if len(call.args) != 3 or call.args[1].op == "keyword":
        return None
    _, variable, argument = call.args
    shifts = _read_integers(call.keyword_arguments.get("k", argument))
    if not shifts:
        return None
    terms = [
        _format_as_term(variable)
        if shift == 0 and call.function != "diff"
        else f"{call.function}({variable.text}, {shift})"
        for shift in shifts
    ]
    return parse_expression(" + ".join(terms))


def _read_integers(node: Node) -> list[int] | None:
    """Read ``1:3``, ``c(1, 4)`` or ``[1, 4]``. Return None for any other expression."""
    if node.op == ":":
        start, stop = map(_read_integer, node.args)
        if start is None or stop is None or abs(stop - start) > _MAX_SHIFT_COUNT:
            return None
        step = 1 if stop >= start else -1
        return list(range(start, stop + step, step))
    if node.function != "c" and node.op != "list":
        return None
    integers = []
    for item in node.args[1:] if node.function else node.args:
        integer = _read_integer(item)
        values = _read_integers(item) if integer is None else [integer]
        if values is None:
            return None
        integers += values
    return integers


def _read_integer(node: Node) -> int | None:
    if node.op in ("neg", "()"):
        value = _read_integer(node.args[0])
        return -value if value and node.op == "neg" else value
    return node.value if node.op == "value" and type(node.value) is int else None


def _rewrite_indicators(call: Node) -> Node | None:
    """Rewrite ``i(f, x, ref=1)`` as the interaction ``i(f, ref=1):x``."""
    positional, keywords = call.positional_arguments, call.keyword_arguments
    if len(positional) < 2 and "var" not in keywords:
        return None
    arguments = dict(zip(("factor", "var", "ref"), positional))
    if not 0 < len(positional) <= 3 or arguments.keys() & keywords.keys():
        raise CausalregError(f"{call.text} must have the form i(factor, variable, ref=...).")
    arguments |= keywords
    factor, variable = arguments.pop("factor"), arguments.pop("var")
    if _read_integer(variable) is not None or variable.op == "value":
        raise CausalregError(
            f"In {call.text} the second argument must be a variable. For a reference level write "
            f"i({factor.text}, ref={variable.text})."
        )
    variable_options = {
        name: arguments.pop(f"{name}2") for name in _INDICATOR_OPTIONS if f"{name}2" in arguments
    }
    variable_text = _format_as_term(variable)
    if variable_options:
        variable_text = _format_indicators(variable, variable_options)
    return parse_expression(f"{_format_indicators(factor, arguments)}:{variable_text}")


def _format_indicators(factor: Node, options: dict[str, Node]) -> str:
    keywords = [f"{name}={value.text}" for name, value in options.items()]
    return f"i({', '.join([factor.text, *keywords])})"


def _format_as_term(argument: Node) -> str:
    """Write a call's argument so that its operators stay arithmetic outside the call."""
    is_atomic = argument.op in ("name", "quoted", "call", "attribute", "index")
    return argument.text if is_atomic else f"I({argument.text})"
