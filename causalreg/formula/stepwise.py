"""One formula that stands for several: ``c(y1, y2) ~ x + csw0(a, b)``."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import prod

from causalreg.exceptions import CausalregError
from causalreg.formula.spec import format_variable_label, parse_formula
from causalreg.formula.syntax import Node, normalize_variable, parse_expression

MAX_MODELS = 1000
STEPWISE_FUNCTIONS = ("sw", "sw0", "csw", "csw0")
_OUTCOME_FUNCTIONS = ("c", "cbind", "sw")
_BINARY_SEPARATORS = {"~": " ~ ", "|": " | ", "*": " * ", "/": " / ", ":": ":", "^": "^"}

type _Step = tuple[Node, ...]
"""The arguments of a stepwise call that one model includes."""


@dataclass(frozen=True)
class ExpandedFormula:
    """The formula of one model. `name` is its outcome if only outcomes vary, or else `text`."""

    text: str
    name: str
    has_steps: bool


def expand_formula(text: str) -> list[ExpandedFormula]:
    """List the models of a formula: by outcome, then by each stepwise call from left to right."""
    if not isinstance(text, str):
        parse_formula(text)  # raises
    try:
        return _expand_tree(text, parse_expression(text.strip()))
    except RecursionError:
        raise CausalregError("The formula is nested too deeply. Simplify it.") from None


def check_model_count(model_count: int) -> None:
    """Raise if `model_count` exceeds `MAX_MODELS`."""
    if model_count > MAX_MODELS:
        raise CausalregError(
            f"The formula and by= give {model_count:,} models; the limit is {MAX_MODELS:,}. Use "
            "fewer outcomes, steps or groups in one call."
        )


def _expand_tree(text: str, tree: Node) -> list[ExpandedFormula]:
    if tree.op != "~":
        raise CausalregError(f"The formula {text!r} must have an outcome, as in 'y ~ x'.")
    left, right = tree.args
    outcomes = _list_arguments(left) if left.function in _OUTCOME_FUNCTIONS else [left]
    calls = [node for node in right.list_nodes() if node.function in STEPWISE_FUNCTIONS]
    step_counts = [len(call.args) - 1 + str(call.function).endswith("0") for call in calls]
    check_model_count(len(outcomes) * prod(step_counts))
    # Equal calls at two positions vary independently, so they are keyed by identity.
    right_sides = [
        _substitute_steps(right, dict(zip(map(id, calls), steps))) or "1"
        for steps in product(*map(_list_steps, calls))
    ]
    formulas = []
    for outcome, right_side in product(outcomes, right_sides):
        formula = f"{outcome.text} ~ {right_side}"
        name = " ".join(formula.split())
        if len(right_sides) == 1:
            name = format_variable_label(normalize_variable(outcome))
        formulas.append(ExpandedFormula(formula, name, len(right_sides) > 1))
    return formulas


def _list_arguments(call: Node) -> list[Node]:
    arguments = call.positional_arguments
    if not arguments or call.keyword_arguments:
        raise CausalregError(
            f"{call.text} must list one or more terms, without keywords: {call.function}(a, b)."
        )
    for argument in arguments:
        if any(node.function in STEPWISE_FUNCTIONS for node in argument.list_nodes()):
            raise CausalregError(f"{call.text} nests stepwise calls. Join them with + instead.")
    return arguments


def _list_steps(call: Node) -> list[_Step]:
    arguments, function = _list_arguments(call), str(call.function)
    steps: list[_Step] = [()] if function.endswith("0") else []
    for index in range(len(arguments)):
        start = 0 if function.startswith("c") else index
        steps.append(tuple(arguments[start : index + 1]))
    return steps


def _substitute_steps(node: Node, steps: Mapping[int, _Step], is_operand: bool = False) -> str:
    """Write `node` with each stepwise call replaced by its step; "" if nothing remains.

    `is_operand` says that the parent binds more tightly than a sum.
    """
    if id(node) in steps:
        step = steps[id(node)]
        text = " + ".join(argument.text for argument in step)
        is_atomic = len(step) == 1 and step[0].op in ("name", "quoted", "call")
        return f"({text})" if step and is_operand and not is_atomic else text
    if not any(id(descendant) in steps for descendant in node.list_nodes()):
        return node.text
    has_operands = node.op in ("*", "/", ":", "^", "minus")
    parts = [_substitute_steps(argument, steps, has_operands) for argument in node.args]
    return _join_operands(node, parts)


def _join_operands(node: Node, parts: list[str]) -> str:
    """Write the operation of `node` on `parts`, of which some may be empty."""
    match node.op:
        case "sum":
            signs = ["" if argument.op == "minus" else "+ " for argument in node.args]
            summands = [sign + part for sign, part in zip(signs, parts) if part]
            return " ".join(summands).removeprefix("+ ")
        case "minus":
            return parts[0] and f"- {parts[0]}"
        case "()":
            return parts[0] and f"({parts[0]})"
        case "|":
            return " | ".join(filter(None, [parts[0] or "1", parts[1]]))
        case "*":
            return " * ".join(filter(None, parts))
        case "call" if node.function == "cluster":
            arguments = ", ".join(filter(None, parts[1:]))
            return arguments and f"cluster({arguments})"
        case _ if not all(parts):
            raise CausalregError(
                f"{node.text} has no meaning in the empty step of sw0() or csw0(). Put the whole "
                "term inside the call, as in sw0(x:a, x:b)."
            )
        case "call":
            return f"{parts[0]}({', '.join(parts[1:])})"
        case "list":
            return f"[{', '.join(parts)}]"
        case operator if operator in _BINARY_SEPARATORS:
            return _BINARY_SEPARATORS[operator].join(parts)
    raise CausalregError(
        f"A stepwise call cannot be part of {node.text}. Put the whole term inside the call."
    )
