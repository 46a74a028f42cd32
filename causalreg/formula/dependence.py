"""Which rows each operation in a formula reads, and how it treats missing operands.

An operation that is not listed here is evaluated on the whole table, which is correct for any
function. The lists only identify those that need no more than the rows in use.
"""

from collections.abc import Collection, Iterable

import numpy as np

from causalreg.formula.functions import CUMULATIVE, FROM_MOMENTS, STATEFUL
from causalreg.formula.scope import Scope, get_quoted_column
from causalreg.formula.shorthand import TIME_SHIFTS
from causalreg.formula.syntax import COMPARISONS, Node

# These learn their parameters from the rows used; all other functions see the whole table.
SAMPLE_TRANSFORMS = frozenset(["center", "scale", "standardize", "poly", "bs", "ns", "cr"])
_ELEMENTWISE = frozenset(
    {"I", "log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sign", "round", "floor"}
    | {"ceiling", "trunc", "sin", "cos", "tan", "tanh", "asinh", "pmin", "pmax", "signif", "ufunc"}
)
# Piecewise constant in their operands.
STEP_OPERATIONS = frozenset(
    {*COMPARISONS, "!", "&", "|", "%in%", "%/%", "sign", "floor", "trunc", "ceiling", "ceil"}
    | {"round", "signif", "is.na", "cut", "as.integer", "as.logical", "nlevels"}
)
# Not row-wise, but they compute no summary of a column that another term could share.
_VALUE_PRESERVING = TIME_SHIFTS | {"c", "seq", "cut", "as.integer", "as.numeric", "as.logical"}
_FACTORS = frozenset(["C", "factor", "as.factor", "interaction"])
_HANDLE_MISSING = frozenset(["ifelse", "is.na", "&", "|", "%in%", "i", "nan-aware ufunc"])
_NAN_AWARE_UFUNCS = (np.isnan, np.isfinite, np.fmin, np.fmax)
_NUMPY_EQUIVALENTS = (
    (np.where, 3, "ifelse"),
    (np.logical_and, 2, "&"),
    (np.logical_or, 2, "|"),
    (np.logical_not, 1, "!"),
    (np.equal, 2, "=="),
    (np.not_equal, 2, "!="),
    (np.less, 2, "<"),
    (np.less_equal, 2, "<="),
    (np.greater, 2, ">"),
    (np.greater_equal, 2, ">="),
)
# A comparison on a few rows can miss these: `ffill` changes only the rows that are missing.
_CROSS_ROW_METHODS = frozenset(
    {"shift", "diff", "pct_change", "cumsum", "cumprod", "cummin", "cummax", "rank", "groupby"}
    | {"rolling", "expanding", "ewm", "ffill", "bfill", "interpolate", "duplicated"}
)


def identify_operation(node: Node, scope: Scope) -> str:
    """Return the operator or built-in that `node` applies, or "column", "ufunc" or "external".

    NumPy's logical functions map to R's, since NumPy reads an unknown condition as true.
    """
    node = get_quoted_column(node) or node
    if node.op in ("name", "quoted"):
        binding = scope.resolve_name(node)
        if binding.kind != "column":
            return "value"
        return "external" if binding.attributes else "column"
    if node.op != "call":
        return "external" if node.op in ("attribute", "index") else node.op
    if not node.function:
        return "external"
    binding = scope.resolve_name(node.args[0], called=True)
    if binding.kind == "built-in":
        return str(binding.target)
    if isinstance(binding.target, np.ufunc) and binding.target in _NAN_AWARE_UFUNCS:
        return "nan-aware ufunc"
    for function, operand_count, equivalent in _NUMPY_EQUIVALENTS:
        if binding.target is function and not node.keyword_arguments:
            if len(node.positional_arguments) == operand_count:
                return equivalent
    is_elementwise = isinstance(binding.target, np.ufunc) and binding.target.signature is None
    return "ufunc" if is_elementwise else "external"


def list_operands(node: Node) -> tuple[Node, ...]:
    """List the child expressions of `node`, without the name of a called function."""
    if get_quoted_column(node):
        return ()
    return node.args[1:] if node.function else node.args


def is_row_wise(node: Node, scope: Scope) -> bool:
    """Tell whether the top operation of `node` can be evaluated on the rows in use alone."""
    operation = identify_operation(node, scope)
    if operation == "%in%":
        return not scope.get_source_columns(node.args[1])
    return operation in _HANDLE_MISSING or propagates_missing(node, scope)


def propagates_missing(node: Node, scope: Scope) -> bool:
    """Tell whether the top operation of `node` is missing exactly where an operand is."""
    operation = identify_operation(node, scope)
    if operation == "external" or operation in _HANDLE_MISSING:
        return False
    if node.op != "call" or operation in ("column", "!") or operation in SAMPLE_TRANSFORMS:
        return True
    if operation in _FACTORS:  # further arguments refer to the levels in the whole table
        return operation == "interaction" or len(node.args) <= 2
    return operation in _ELEMENTWISE and not node.keyword_arguments.keys() & {"na.rm", "na_rm"}


def list_missing_sources(node: Node, scope: Scope) -> list[Node]:
    """List subexpressions such that `node` is missing exactly where one of them is."""
    if identify_operation(node, scope) == "column":
        return [get_quoted_column(node) or node]
    if propagates_missing(node, scope):
        operands = list_operands(node)
        return [source for operand in operands for source in list_missing_sources(operand, scope)]
    return [node] if scope.get_source_columns(node) or needs_row_check(node, scope) else []


def depends_on_sample(node: Node, scope: Scope) -> bool:
    """Tell whether any part of `node` learns from the rows used."""
    return identify_operation(node, scope) in SAMPLE_TRANSFORMS or any(
        depends_on_sample(operand, scope) for operand in list_operands(node)
    )


def needs_row_check(node: Node, scope: Scope) -> bool:
    """Tell whether any part of `node` may read other rows without storing what it learned."""
    operation = identify_operation(node, scope)
    if operation == "external":
        return True
    stores_state = operation in STATEFUL or operation in FROM_MOMENTS
    if not stores_state and not is_row_wise(node, scope) and scope.get_source_columns(node):
        return True
    return any(needs_row_check(operand, scope) for operand in list_operands(node))


def reads_other_rows(node: Node, scope: Scope, columns: Collection[str]) -> bool:
    """Tell whether `node` applies a known cross-row operation to any of `columns`."""
    if not any(name in columns for name in scope.get_source_columns(node)):
        return False
    if node.op == "%in%" and any(
        name in columns for name in scope.get_source_columns(node.args[1])
    ):
        return True
    operation = identify_operation(node, scope)
    if operation in TIME_SHIFTS or operation in CUMULATIVE:
        return True
    if node.op == "call" and operation == "external":
        _, dot, method = str(node.args[0].value).rpartition(".")
        if method in _CROSS_ROW_METHODS and (dot or not node.function):
            return True
    return any(reads_other_rows(operand, scope, columns) for operand in list_operands(node))


def has_time_shift(nodes: Iterable[Node], scope: Scope) -> bool:
    """Tell whether any part of `nodes` is ``lag``, ``lead`` or ``diff``."""
    return scope.time is not None and any(
        identify_operation(node, scope) in TIME_SHIFTS or has_time_shift(list_operands(node), scope)
        for node in nodes
    )


def split_at_time_shifts(node: Node, scope: Scope) -> list[Node]:
    """List the parts of `node` that must be row-wise for it to be valid on another panel."""
    if node.op == "keyword":
        return split_at_time_shifts(node.args[0], scope)
    operation = identify_operation(node, scope)
    is_transferable = operation in (*TIME_SHIFTS, *STATEFUL, *FROM_MOMENTS)
    if not has_time_shift([node], scope) or not (is_transferable or is_row_wise(node, scope)):
        return [node]
    operands = list_operands(node)
    return [part for operand in operands for part in split_at_time_shifts(operand, scope)]


def is_decimal_arithmetic(node: Node, scope: Scope) -> bool:
    """Tell whether `node` is row-wise in columns and in constants of at most 7 significant digits.

    A summary, or a longer constant, may come from the binary values of a float32 column.
    """
    operation = identify_operation(node, scope)
    if operation == "value":
        value = node.value if node.op == "value" else scope.resolve_name(node).target
        is_float = isinstance(value, float | np.floating) and np.isfinite(value)
        return not is_float or float(f"{value:.7g}") == float(value)
    is_plain = operation in _VALUE_PRESERVING or is_row_wise(node, scope)
    if operation in SAMPLE_TRANSFORMS or not is_plain:
        return False
    return all(is_decimal_arithmetic(operand, scope) for operand in list_operands(node))
