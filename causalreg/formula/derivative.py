"""The derivative of a formula's variable in one column of the data.

Arithmetic, the usual functions, polynomials and splines are differentiated exactly, by the chain
rule. Only the caller's own functions need differences. A step has derivative zero.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalreg._utils.messages import format_count
from causalreg.exceptions import CausalregError
from causalreg.formula.bases import Basis
from causalreg.formula.dependence import STEP_OPERATIONS
from causalreg.formula.evaluate import Evaluator
from causalreg.formula.functions import BUILT_IN, SUMMARIES
from causalreg.formula.operators import to_float
from causalreg.formula.scope import get_quoted_column
from causalreg.formula.syntax import Node
from causalreg.inputs import Array

_RULES: dict[str, Callable[[Array], Any]] = {
    "log": lambda x: 1 / x,
    "log2": lambda x: 1 / (x * np.log(2)),
    "log10": lambda x: 1 / (x * np.log(10)),
    "log1p": lambda x: 1 / (1 + x),
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "square": lambda x: 2 * x,
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "tan": lambda x: np.cos(x) ** -2,
    "tanh": lambda x: np.cosh(x) ** -2,
    **dict.fromkeys(["exp", "expm1"], np.exp),
    **dict.fromkeys(["abs", "absolute"], np.sign),
    **dict.fromkeys(["asinh", "arcsinh"], lambda x: 1 / np.hypot(x, 1)),
    **dict.fromkeys(["I", "center", "as.numeric", "as.double"], lambda x: 1.0),
}
_EXTREMES = ("pmin", "pmax", "minimum", "maximum")


def differentiate(node: Node, evaluator: Evaluator, column: str, column_scale: float) -> Array:
    """Return a variable's derivative as a (its columns, rows) array.

    `column_scale` is the range of `column` in the fit; it scales the step of finite differences.
    """
    with np.errstate(all="ignore"):
        slope = np.atleast_2d(
            _Differentiator(evaluator, column, column_scale).differentiate_node(node)
        )
    slope = np.broadcast_to(slope, (len(slope), len(evaluator.sample)))
    nonfinite_count = int(np.count_nonzero(~np.isfinite(slope).all(axis=0)))
    if nonfinite_count:
        raise CausalregError(
            f"{node.text} has no finite slope in {column!r} in "
            f"{format_count(nonfinite_count, 'row')}. Choose other values with at=, or compare "
            "two values with between=."
        )
    return slope


@dataclass(frozen=True)
class _Differentiator:
    evaluator: Evaluator
    column: str
    column_scale: float

    def differentiate_node(self, node: Node) -> Any:
        node = get_quoted_column(node) or node
        scope = self.evaluator.scope
        if not self._reads_column(node) or node.op in STEP_OPERATIONS:
            return 0.0
        if node.op in ("name", "quoted"):
            return (
                self._differentiate_numerically(node)
                if scope.resolve_name(node).attributes
                else 1.0
            )
        if node.op in ("()", "sum"):
            return sum(map(self.differentiate_node, node.args))
        if node.op in ("neg", "minus"):
            return -self.differentiate_node(node.args[0])
        if node.op in ("*", "/", "^") or (node.op == "%%" and not self._reads_column(node.args[1])):
            return self._differentiate_binary(node.op, *node.args)
        return (
            self._differentiate_call(node)
            if node.function
            else self._differentiate_numerically(node)
        )

    def _reads_column(self, node: Node) -> bool:
        return self.column in self.evaluator.scope.get_source_columns(node)

    def _evaluate_array(self, node: Node) -> Array:
        value = self.evaluator.evaluate_node(node)
        return value.columns if isinstance(value, Basis) else to_float(value)

    def _differentiate_binary(self, op: str, left: Node, right: Node) -> Any:
        a, b = self._evaluate_array(left), self._evaluate_array(right)
        da, db = self.differentiate_node(left), self.differentiate_node(right)
        if op == "*":
            return da * b + a * db
        if op == "/":
            return (da - a / b * db) / b
        if op == "^":
            slope = _apply_chain_rule(_apply_chain_rule(a ** (b - 1)[()], b), da)
            return slope + _apply_chain_rule(a**b * np.log(a), db)
        return da

    def _differentiate_call(self, node: Node) -> Any:
        callee, *parts = node.args
        binding = self.evaluator.scope.resolve_name(callee, called=True)
        is_ufunc = isinstance(binding.target, np.ufunc)
        if binding.attributes or not (is_ufunc or binding.kind == "built-in"):
            return self._differentiate_numerically(node)
        name = binding.target.__name__ if is_ufunc else binding.target
        if name in STEP_OPERATIONS or name in SUMMARIES:
            return 0.0
        args = node.positional_arguments
        if name == "ifelse" and len(args) == 3:
            return np.where(
                self._evaluate_array(args[0]) != 0,
                self.differentiate_node(args[1]),
                self.differentiate_node(args[2]),
            )
        if name == "power":
            return self._differentiate_binary("^", *args)
        if name in _EXTREMES:  # at a tie, the mean of the two sides
            is_selected = [self._evaluate_array(arg) == self._evaluate_array(node) for arg in args]
            slopes = map(self.differentiate_node, args)
            return sum(map(_apply_chain_rule, slopes, is_selected)) / sum(is_selected)
        if not args or any(map(self._reads_column, parts[1:])):
            return self._differentiate_numerically(node)
        inner = self.differentiate_node(args[0])
        if np.ndim(inner) == 0 and inner == 0:
            return 0.0
        if name in _RULES and len(parts) == 1:
            outer = _RULES[name](self._evaluate_array(args[0]))
        elif name == "log":
            base = parts[1].args[0] if parts[1].op == "keyword" else parts[1]
            outer = 1 / (self._evaluate_array(args[0]) * np.log(self._evaluate_array(base)))
        elif name in ("scale", "standardize", "poly", "bs", "ns"):
            outer = self._differentiate_transform(name, node, self._evaluate_array(args[0]))
        else:
            return self._differentiate_numerically(node)
        return _apply_chain_rule(outer, inner)

    def _differentiate_transform(self, name: str, node: Node, x: Array) -> Any:
        """Differentiate a built-in that learned from the fitted rows, in its first argument."""
        state = self.evaluator.transform_state[node]
        remaining_arguments = [
            self.evaluator.evaluate_node(part) for part in node.positional_arguments[1:]
        ]
        options = self.evaluator.evaluate_options(node)
        function = BUILT_IN[name]
        if name in ("scale", "standardize"):
            probe_value = abs(state.min) + abs(state.max)
            points: Any = np.array([0, probe_value])
            if state.columns:
                points = Basis(np.tile(points, (len(state.columns), 1)))
            scaled = function(points, *remaining_arguments, **options, moments=state)
            return np.diff(scaled.columns if state.columns else scaled) / probe_value
        x = np.ravel(x)
        if name != "poly":
            return state["spline"].evaluate(x, derivative=1)
        bound = inspect.signature(function).bind(x, *remaining_arguments, **options, state=state)
        bound.apply_defaults()
        degree = int(bound.arguments["degree"])
        return _differentiate_polynomials(x, degree, None if bound.arguments["raw"] else state)

    def _differentiate_numerically(self, node: Node) -> Array:
        """Widen a five-point difference, row by row, while it stays within its rounding error."""
        x = self.evaluator.overrides.get(self.column)
        x = to_float(self.evaluator.sample.get_column(self.column) if x is None else x)
        size = np.where(x == 0, self.column_scale, np.minimum(np.abs(x), self.column_scale))
        step = np.exp2(np.floor(np.log2(np.maximum(size * 2.0**-18, 4 * np.spacing(np.abs(x))))))
        estimate, error = self._compute_difference(node, x, step)
        is_active = np.ones(estimate.shape, bool)
        for iteration in range(20):
            step *= 4
            wider_estimate, wider_error = self._compute_difference(node, x, step)
            discrepancy = np.abs(wider_estimate - estimate)
            if not iteration:  # across a jump, the difference is inversely proportional to the step
                is_jump = (np.abs(4 * wider_estimate - estimate) < 0.01 * np.abs(estimate)) & (
                    discrepancy > 1e3 * error
                )
                estimate[is_jump] = np.nan
            is_active &= discrepancy <= error + wider_error
            estimate = np.where(is_active, wider_estimate, estimate)
            error = np.where(is_active, wider_error, error)
            is_active &= (error > 1e-11 * np.abs(estimate)) & (
                (estimate != 0) | (step < size / 1000)
            )
            if not is_active.any():
                break
        return estimate

    def _compute_difference(self, node: Node, x: Array, step: Array) -> tuple[Array, Array]:
        values = []
        for multiple in (-2, -1, 1, 2):
            overrides = {**self.evaluator.overrides, self.column: x + multiple * step}
            value = replace(self.evaluator, overrides=overrides).evaluate_node(node)
            values.append(value.columns if isinstance(value, Basis) else to_float(value) + 0 * x)
        slope = (8 * (values[2] - values[1]) - (values[3] - values[0])) / (12 * step)
        return slope, 1e-15 * np.abs(values).max(axis=0) / step


def _apply_chain_rule(outer: Any, inner: Any) -> Any:
    """Return `outer` times `inner`, and zero where `inner` is zero even if `outer` is NaN."""
    if np.ndim(inner) == 0:
        return outer * inner if inner else np.zeros_like(outer)
    return np.where(inner == 0, 0.0, outer * inner)


def _differentiate_polynomials(x: Array, degree: int, state: dict[str, Any] | None) -> Array:
    """Differentiate plain powers, or the three-term recurrence of orthogonal polynomials."""
    if state is None:
        return np.array([power * x ** (power - 1) for power in range(1, degree + 1)])
    alpha, norms = state["alpha"], state["norms2"]
    values: list[Any] = [0.0, np.ones_like(x)]
    slopes: list[Any] = [0.0, 0.0]
    for k in range(degree):
        shifted = x - alpha[k]
        ratio = norms[k] / norms[k - 1] if k else 0.0
        slopes.append(values[-1] + shifted * slopes[-1] - ratio * slopes[-2])
        values.append(shifted * values[-1] - ratio * values[-2])
    return np.array([slopes[k + 1] / np.sqrt(norms[k]) for k in range(1, degree + 1)])
