"""The syntax after the bar: ``a^b`` for combinations, and ``id[x]`` or ``id[[x]]`` for slopes."""

from dataclasses import dataclass, replace

from causalreg.exceptions import CausalregError
from causalreg.formula.algebra import TermExpander
from causalreg.formula.syntax import Node, normalize_variable

_TERM_OPERATORS = ("sum", "minus", "()", "*", ":", "/", "%in%")


@dataclass(frozen=True)
class SlopeNode(Node):
    """The last variable of an absorbed term, if it is a slope and not one of the factors."""


def is_slope_term(term: tuple[Node, ...]) -> bool:
    """Return whether `term` is a slope for each combination of its other variables."""
    return isinstance(term[-1], SlopeNode)


def expand_absorbed_terms(node: Node, expander: TermExpander) -> list[tuple[Node, ...]]:
    """Return the terms after the bar. ``id[x]`` gives the two terms ``id`` and ``id[[x]]``."""
    terms = []
    for term in expander.expand_terms(_replace_carets(node)):
        terms += _expand_slopes(term, expander)
    return list(dict.fromkeys(terms))


def _replace_carets(node: Node) -> Node:
    """Replace ``a^b`` by ``a:b``. A numeric exponent keeps R's meaning."""
    if node.op == "^" and normalize_variable(node.args[1]).op not in ("value", "neg"):
        operands = (_remove_factor_call(_replace_carets(operand)) for operand in node.args)
        return replace(node, op=":", args=tuple(operands))
    if node.op in _TERM_OPERATORS:
        return replace(node, args=tuple(map(_replace_carets, node.args)))
    return node


def _remove_factor_call(node: Node) -> Node:
    """Return ``g`` for ``C(g)``, since ``^`` treats both sides as factors."""
    is_plain_call = node.function == "C" and len(node.args) == 2 and node.args[1].op != "keyword"
    return node.args[1] if is_plain_call and node.args[1].op in ("name", "quoted") else node


def _has_slopes(node: Node) -> bool:
    """Distinguish ``id[x]`` from a subscript such as ``table["id"]``."""
    return node.op == "index" and not any(argument.op == "value" for argument in node.args[1:])


def _expand_slopes(term: tuple[Node, ...], expander: TermExpander) -> list[tuple[Node, ...]]:
    indexed = [variable for variable in term if _has_slopes(variable)]
    if not indexed:
        return [term]
    factor, *slopes = indexed[0].args
    has_intercept = not (len(slopes) == 1 and slopes[0].op == "list")
    if not has_intercept:
        slopes = list(slopes[0].args)
    is_invalid = any(slope.op in ("sum", "keyword", "list", "value", ":") for slope in slopes)
    if is_invalid or not slopes or len(indexed) > 1 or any(map(_has_slopes, factor.list_nodes())):
        raise CausalregError(
            f"Cannot read the absorbed slopes {indexed[0].text}. Write one pair of brackets with "
            "commas, as in id[x, z] or id[[x, z]], and arithmetic inside I()."
        )
    terms = []
    for inner in expander.expand_terms(_replace_carets(factor)):
        variables = tuple(dict.fromkeys([*(v for v in term if v not in indexed), *inner]))
        if has_intercept:
            terms.append(variables)
        for slope in map(normalize_variable, slopes):
            terms.append((*variables, SlopeNode(slope.op, slope.args, slope.value, slope.text)))
    return terms
