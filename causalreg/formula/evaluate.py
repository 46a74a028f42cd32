"""Computing a formula's variables on some rows.

The result is that of evaluating on the whole table and then selecting the rows. Row-wise
operations give the same on the selected rows alone, so only the others visit the whole table.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count, format_values
from causalreg.exceptions import CausalregError
from causalreg.formula import external, float32
from causalreg.formula.bases import Basis
from causalreg.formula.conversions import spell_compared_factors
from causalreg.formula.dependence import (
    SAMPLE_TRANSFORMS,
    STEP_OPERATIONS,
    depends_on_sample,
    identify_operation,
    is_decimal_arithmetic,
    is_row_wise,
    list_operands,
    needs_row_check,
    propagates_missing,
    reads_other_rows,
)
from causalreg.formula.factors import interact_levels, is_ordered, rank_ordered_operands
from causalreg.formula.functions import (
    BUILT_IN,
    FROM_MOMENTS,
    STATEFUL,
    SUMMARIES,
    TAKES_COUNTS,
    Moments,
)
from causalreg.formula.missing import (
    expand_rows,
    flag_nan,
    flag_undefined,
    is_column,
    mark_undefined,
    read_rows,
    take_rows,
)
from causalreg.formula.operators import OPERATORS, add, require_equal_lengths, to_float
from causalreg.formula.scope import Binding, Scope, get_quoted_column
from causalreg.formula.shorthand import TIME_SHIFTS
from causalreg.formula.spec import format_variable_label
from causalreg.formula.syntax import COMPARISONS, Node, normalize_variable
from causalreg.formula.time_shifts import PanelIndex, shift_values
from causalreg.inputs import Array, Column, Frame, Groups, Sample, Values

type Variable = Array | Groups | Basis

# The key of the `PanelIndex` in `table_cache`, and of the fitted times in `transform_state`.
_PANEL_KEY = Node("panel")


@dataclass(frozen=True)
class Evaluator:
    """Evaluates expressions on a sample.

    Attributes
    ----------
    transform_state : dict
        The fitted parameters of each call such as ``center(x)``, set at its first evaluation.
    overrides : mapping
        Values that stand in for columns of the sample.
    table_cache : dict, optional
        Values on the whole table. It exists while one design is built, so that the row mask and
        the regressors share one call of each function.
    training_sample : Sample, optional
        The rows that ``center`` and the other sample transforms learn from, if not `sample`.
    is_provisional : bool
        Whether the rows used are still unknown. Sample transforms then skip invalid values.
    frequencies : Column, optional
        Frequency weights. A call learns as if each row were repeated that many times.
    reads_decimals : bool
        Whether float32 columns are read as the short decimals that they store. Inside a step
        function they are, so that ``f * 10 > 3`` is false where `f` stores 0.3.
    """

    scope: Scope
    sample: Sample
    transform_state: dict[Node, Any] = field(default_factory=dict)
    overrides: Mapping[str, Values] = field(default_factory=dict)
    table_cache: dict[Node, Any] | None = None
    training_sample: Sample | None = None
    is_provisional: bool = False
    frequencies: Column | None = None
    reads_decimals: bool = False

    def evaluate_variable(self, node: Node) -> Variable:
        """Evaluate one variable, and refuse infinite and undefined values."""
        label = format_variable_label(node)
        if self.scope.is_plain_column(node) and node.value not in self.overrides:
            column = self.sample.frame.get_column(node.value)
            if (values := self.sample.get_loaded_values(column)) is not None:
                return values
            if column.finite:
                return column.take_rows(self.sample.rows)
        value = self.evaluate_unchecked(node)
        if self.overrides:
            self._require_observed(node, value)
        if isinstance(value, Groups):
            self.sample.check_finite(np.where(value.codes < 0, np.nan, 0.0), label)
            return replace(value, name=label)
        self.sample.check_finite(value.columns if isinstance(value, Basis) else value, label)
        return value

    def _require_observed(self, node: Node, value: Variable) -> None:
        """Refuse `overrides` under which `node` needs a missing value that the fit did not."""
        is_nan = flag_nan(value)
        frame = self.sample.frame
        if not is_nan.any():
            return
        for name in self.scope.get_source_columns(node):
            if name in self.overrides:
                continue
            is_needed = is_nan & flag_nan(read_rows(frame.get_column(name), self.sample.rows))
            if is_needed.any():
                raise CausalregError(
                    f"With other values of {format_values(self.overrides)}, {node.text} needs "
                    f"{name!r}, which is missing in {format_count(is_needed.sum(), 'fitted row')}. "
                    f"Fill in {name!r}, or compute the term as a column first."
                )

    def evaluate_unchecked(self, node: Node) -> Variable:
        """Evaluate one variable, which may contain NaN."""
        with _prefix_errors(node):
            value: Variable = self.evaluate_node(node)
        if not is_column(value, len(self.sample)):
            raise CausalregError(
                f"{node.text} does not give one value for each row. Build it from columns."
            )
        return value

    def flag_missing(self, node: Node) -> Array:
        """Flag the rows of the whole table where `node` is missing, as opposed to undefined."""
        table = replace(self, sample=Sample(self.sample.frame), is_provisional=True)
        with _prefix_errors(node):
            value = table.evaluate_node(node)
            if self.table_cache is not None:
                self.table_cache[node] = value
            if not is_column(value, len(table.sample)):
                return np.zeros(len(table.sample), bool)
            flags: Array = np.asarray(flag_nan(value))
            return flags & ~table._flag_undefined(node, value) if flags.any() else flags

    def select_sample(self, sample: Sample) -> Evaluator:
        """Switch to other rows of the same table, and discard what depends on the rows used."""

        def filter_entries(entries: dict[Node, Any]) -> dict[Node, Any]:
            return {n: v for n, v in entries.items() if not depends_on_sample(n, self.scope)}

        cache = None if self.table_cache is None else filter_entries(self.table_cache)
        state = filter_entries(self.transform_state)
        return Evaluator(self.scope, sample, state, table_cache=cache, frequencies=self.frequencies)

    def compute_moments(self, call: Node) -> Moments:
        """Summarise, in this table alone, the variable that a call such as ``center(x)`` takes."""
        if len(call.args) < 2:
            raise CausalregError(f"{call.text} needs a variable.")
        is_transform = call.function in SAMPLE_TRANSFORMS
        evaluator = self if is_transform else self._widen_to_table()
        values = evaluator.evaluate_unchecked(call.args[1])
        with _prefix_errors(call):
            rows = evaluator._find_training_rows(call, values)
            return Moments.from_values(take_rows(values, rows), evaluator._get_counts(values, rows))

    def require_row_wise(
        self, variables: Iterable[Node], columns: Collection[str] | None = None
    ) -> None:
        """Refuse `variables` that read other rows of `columns` (default: of any column)."""
        for node in variables:
            if not needs_row_check(node, self.scope):
                continue
            names = self.scope.get_source_columns(node)
            replaced = names if columns is None else [name for name in names if name in columns]
            if columns is not None and not replaced:
                continue
            if reads_other_rows(node, self.scope, replaced) or not self._passes_row_check(
                node, replaced
            ):
                raise _make_cross_row_error(node)

    def _passes_row_check(self, node: Node, replaced: list[str]) -> bool:
        """Compare `node` on the whole table with `node` on subsets of the `replaced` columns."""
        frame = self.sample.frame
        table_values = self._widen_to_table().evaluate_unchecked(node)
        comparable = _to_comparable_array(table_values)
        order = (
            pd.factorize(comparable)[0]
            if comparable.dtype == object
            else np.atleast_2d(comparable)[0]
        )
        order = np.ma.masked_invalid(order.astype(float))
        # Half of the rows can have the same mean or maximum as all; one extreme row cannot.
        subsets = [
            np.arange(len(order))[::-2],
            np.array([order.argmin()]),
            np.array([order.argmax()]),
        ]
        for name in replaced:  # an imputation reads other rows only where a value is missing
            if (missing := frame.get_column(name).missing) is not None:
                subsets.append(np.flatnonzero(missing))
        for rows in subsets:
            overrides = {name: read_rows(frame.get_column(name), rows) for name in replaced}
            sample = Sample(frame, rows)
            if replaced == self.scope.get_source_columns(node):
                sample = Sample(Frame(pd.DataFrame(index=range(len(rows)))))
            try:
                part = Evaluator(
                    self.scope, sample, self.transform_state, overrides
                ).evaluate_unchecked(node)
            except CausalregError:
                if rows is subsets[0] or not pd.isna(comparable[..., rows]).all():
                    return False
                continue  # a function may refuse input that is entirely missing
            if not are_equal(take_rows(table_values, rows), part, tolerance=1e-10):
                return False
        return True

    def evaluate_node(self, node: Node) -> Any:
        """Evaluate any part of an expression."""
        node = get_quoted_column(node) or node
        if node.op == "value":
            return node.value
        if self.scope.is_plain_column(node):
            return self._compute_operation(node)
        frame, rows = self.sample.frame, self.sample.rows
        cache = self.table_cache
        if cache and node in cache:
            value = cache[node]
        elif rows is None or is_row_wise(node, self.scope) or self._reads_overrides(node):
            return self._compute_operation(node)
        else:
            value = self._widen_to_table()._compute_operation(node)
        if is_column(value, len(frame)):
            return take_rows(value, rows)
        # A bound method or a groupby holds the whole table, which does not match these rows.
        is_constant = np.isscalar(value) or isinstance(value, np.ndarray | list | pd.Timestamp)
        return value if is_constant or rows is None else self._compute_operation(node)

    def _reads_overrides(self, node: Node) -> bool:
        return any(name in self.overrides for name in self.scope.get_source_columns(node))

    def _widen_to_table(self) -> Evaluator:
        training = self.sample if self.training_sample is None else self.training_sample
        table = Sample(self.sample.frame)
        return replace(self, sample=table, overrides={}, training_sample=training)

    def _flag_undefined(self, node: Node, value: Any) -> Any:
        if not isinstance(value, Groups):
            return flag_undefined(value)
        flags = np.zeros(len(value), bool)  # codes have no payload, so consult the operands
        for operand in list_operands(node):
            operand = operand.args[0] if operand.op == "keyword" else operand
            if is_column(operand_value := self.evaluate_node(operand), len(value)):
                flags |= self._flag_undefined(operand, operand_value)
        return flags & (value.codes < 0)

    def _compute_operation(self, node: Node) -> Any:
        """Apply the top operation of `node` in the rows of `sample`."""
        if node.op in ("name", "quoted"):
            return self._read_binding(node, self.scope.resolve_name(node))
        if not self.reads_decimals and self._needs_decimals(node):
            return replace(self, reads_decimals=True, table_cache=None)._compute_operation(node)
        if node.op == "call":
            return self._evaluate_call(node)
        if node.op == "sum":
            return self._compute_sum(node)
        return self._compute_operator(node)

    def _compute_operator(self, node: Node) -> Any:
        if node.op not in (*OPERATORS, "attribute", "index"):
            raise CausalregError(f"{node.text!r} has no meaning here.")
        values = [self.evaluate_node(arg) for arg in node.args]
        if node.op == "attribute":
            if node.value == "dt" and self._is_date_difference(node.args[0], values[0]):
                values[0] = external.convert_days_to_durations(values[0])
            return external.get_attribute(values[0], node.value, self.sample.index)
        if node.op == "index":
            if identify_operation(node.args[0], self.scope) in ("quantile", "seq", "levels"):
                raise CausalregError(
                    "R counts an index from 1 and Python from 0. Write the value itself, as in "
                    "quantile(x, 0.25)."
                )
            return external.get_item(values[0], values[1:], self.sample.index)
        if node.op in COMPARISONS and needs_row_check(node, self.scope):
            values = float32.match_float32_values(values)
        if node.op in (*COMPARISONS, "%in%"):
            values = self._match_precision(node, values)
        return self._apply_operator(node.op, values)

    def _list_source_values(self, node: Node) -> list[Values]:
        """List the stored values of the columns that `node` reads."""
        frame = self.sample.frame
        return [
            self.overrides[name] if name in self.overrides else frame.get_column(name).values
            for name in self.scope.get_source_columns(node)
        ]

    def _needs_decimals(self, node: Node) -> bool:
        """Return whether `node` is a step function of plain arithmetic on a float32 column."""
        if identify_operation(node, self.scope) not in (*STEP_OPERATIONS, "%%"):
            return False
        dtypes = [getattr(values, "dtype", None) for values in self._list_source_values(node)]
        return np.float32 in dtypes and is_decimal_arithmetic(node, self.scope)

    def _is_date_difference(self, node: Node, value: Any) -> bool:
        if not isinstance(value, np.ndarray) or normalize_variable(node).op != "sum":
            return False
        return all(getattr(x, "kind", "") == "date" for x in self._list_source_values(node))

    def _shift_in_time(self, call: Node, args: list[Any], options: dict[str, Any]) -> Any:
        """Apply ``lag``, ``lead`` or ``diff`` on the whole table."""
        if self.sample.rows is not None or self._reads_overrides(call):
            raise _make_cross_row_error(call)
        assert self.scope.time is not None  # otherwise the name is not bound to the built-in
        cache = {} if self.table_cache is None else self.table_cache
        if _PANEL_KEY not in cache:
            fitted_times = self.transform_state.get(_PANEL_KEY)
            frame = self.sample.frame
            index = PanelIndex.from_frame(frame, self.scope.unit, self.scope.time, fitted_times)
            self.transform_state.setdefault(_PANEL_KEY, index.times.levels)
            cache[_PANEL_KEY] = index
        name = str(call.function)
        function = partial(shift_values, name, cache[_PANEL_KEY])
        return _call_with_signature_check(name, function, options, *args)

    def _compute_sum(self, node: Node) -> Any:
        total = self.evaluate_node(node.args[0])
        for part in node.args[1:]:
            subtract = part.op == "minus"
            operands = [total, self.evaluate_node(part.args[0] if subtract else part)]
            require_equal_lengths(operands)
            if needs_row_check(node, self.scope):
                operands = float32.match_float32_values(operands)
            total = mark_undefined(
                add(operands[0], operands[1], subtract), operands, has_domain=True
            )
        return total

    def _apply_operator(self, operator: str, values: list[Any]) -> Any:
        if operator in ("==", "!=", "%in%"):
            values = spell_compared_factors(values)
        if operator in ("()", "list", "dict", "%in%"):
            return OPERATORS[operator](*values)
        require_equal_lengths(values)
        if operator == ":" and all(is_column(value, len(self.sample)) for value in values):
            return interact_levels(values)
        if operator in ("<", "<=", ">", ">=") and any(map(is_ordered, values)):
            values = rank_ordered_operands(values)
        result = OPERATORS[operator](*values)
        return mark_undefined(result, values, has_domain=True)

    def _match_precision(self, node: Node, values: list[Any]) -> list[Any]:
        """Replace values stored as a literal's float32 value with the literal itself."""
        return [
            float32.match_literals(value, other, self._list_source_values(operand))
            if is_column(value, len(self.sample))
            else value
            for operand, value, other in zip(node.args, values, reversed(values))
        ]

    def _read_binding(self, node: Node, binding: Binding) -> Any:
        if binding.kind == "unpicklable":
            raise CausalregError(
                f"{node.value} did not survive pickling. Define it at the top level of a module."
            )
        if binding.kind != "column":
            return BUILT_IN[binding.target] if binding.kind == "built-in" else binding.target
        values = self.overrides.get(binding.target)
        if values is None:
            values = read_rows(self.sample.frame.get_column(binding.target), self.sample.rows)
        if self.reads_decimals:
            values = float32.restore_short_decimals(values)
        for attribute in binding.attributes:
            values = external.get_attribute(values, attribute, self.sample.index)
        return values

    def evaluate_options(self, call: Node) -> dict[str, Any]:
        """Evaluate the keyword arguments of `call`. For a built-in, ``na.rm`` becomes ``na_rm``."""
        options = {name: self.evaluate_node(node) for name, node in call.keyword_arguments.items()}
        if identify_operation(call, self.scope) not in BUILT_IN:
            return options
        return {name.replace(".", "_").lower(): value for name, value in options.items()}

    def _evaluate_call(self, node: Node) -> Any:
        callee, *parts = node.args
        operation = identify_operation(node, self.scope)
        if operation == "external" and node in self.transform_state:
            return self.transform_state[node]
        args = [self.evaluate_node(argument) for argument in node.positional_arguments]
        options = self.evaluate_options(node)
        if operation == "external":
            result = self._call_external(callee, args, options)
            if np.isscalar(result) or isinstance(result, pd.Timestamp):
                # np.mean(x) must not change with new data.
                self.transform_state[node] = result
            return result
        if operation in OPERATORS:
            if operation in COMPARISONS:
                args = self._match_precision(replace(node, args=tuple(parts)), args)
            return self._apply_operator(operation, args)
        if operation in TIME_SHIFTS:
            return self._shift_in_time(node, args, options)
        if operation in BUILT_IN:
            return self._call_built_in(node, operation, args, options)
        ufunc = self.scope.resolve_name(callee, called=True).target
        numbers = list(map(to_float, args))
        if len(numbers) != ufunc.nin:  # a further argument would be overwritten as `out`
            raise CausalregError(f"{callee.text} takes {ufunc.nin} positional argument(s).")
        with external.translate_errors():
            result = ufunc(*numbers, **options)
        return mark_undefined(result, args, has_domain=True)

    def _call_external(self, callee: Node, args: list[Any], options: dict[str, Any]) -> Any:
        index = self.sample.index
        if callee.op == "attribute":
            receiver = self.evaluate_node(callee.args[0])
            return external.call_method(receiver, callee.value, args, options, index)
        binding = self.scope.resolve_name(callee, called=True)
        if binding.attributes:
            *path, method = binding.attributes
            receiver = self._read_binding(callee, replace(binding, attributes=tuple(path)))
            return external.call_method(receiver, method, args, options, index)
        return external.call_function(self._read_binding(callee, binding), args, options, index)

    def _call_built_in(
        self, node: Node, name: str, args: list[Any], options: dict[str, Any]
    ) -> Any:
        function = partial(_call_with_signature_check, name, BUILT_IN[name], options)
        if name in FROM_MOMENTS or name in STATEFUL:
            if not args:
                raise CausalregError("it needs a variable.")
            keyword = "moments" if name in FROM_MOMENTS else "state"
            if node not in self.transform_state:
                rows = self._find_training_rows(node, args[0])
                training = args if rows is None else [take_rows(args[0], rows), *args[1:]]
                counts = self._get_counts(args[0], rows)
                state: Any = (
                    Moments.from_values(training[0], counts) if name in FROM_MOMENTS else {}
                )
                if counts is not None and name in TAKES_COUNTS:
                    function(*training, state=state, counts=counts)
                elif rows is not None and name in STATEFUL:
                    function(*training, state=state)
                self.transform_state[node] = state
            function = partial(function, **{keyword: self.transform_state[node]})
        has_domain = propagates_missing(node, self.scope)
        if name in SAMPLE_TRANSFORMS:
            result = self._apply_to_complete_rows(function, args)
        else:
            if name == "ifelse" or (has_domain and name != "C"):
                require_equal_lengths([*args, *options.values()])
            result = function(*args)
        operands = args[:1] if name == "ifelse" else args  # the branches keep their own payload
        return mark_undefined(result, operands, has_domain)

    def _get_counts(self, values: Any, rows: Array | None) -> Array | None:
        """Return the frequency weights of the column `values` in `rows` (None for all)."""
        if self.frequencies is None or not is_column(values, len(self.sample)):
            return None
        counts = to_float(self.frequencies.take_rows(self.sample.rows))
        return counts if rows is None else counts[rows]

    def _apply_to_complete_rows(self, function: Callable[..., Any], args: list[Any]) -> Any:
        """Call a `function` that cannot take missing values, and leave those rows missing."""
        row_count = len(self.sample)
        is_present = np.ones(row_count, bool)
        for arg in args:
            if is_column(arg, row_count):
                is_present &= ~flag_nan(arg)
        if is_present.all():
            return function(*args)
        if not is_present.any():
            return np.full(row_count, np.nan)
        rows = np.flatnonzero(is_present)
        result = function(*(take_rows(a, rows) if is_column(a, row_count) else a for a in args))
        return expand_rows(result, is_present) if is_column(result, len(rows)) else result

    def _find_training_rows(self, call: Node, values: Any) -> Array | None:
        """Return the rows of `values` that `call` learns from (None for all).

        An infinite or undefined value there is an error, since it would spread to every row.
        """
        is_transform = call.function in SAMPLE_TRANSFORMS
        sample = self.sample
        if not is_column(values, len(sample)) or not (is_transform or call.function in SUMMARIES):
            return None
        rows = None
        if is_transform and self.training_sample is not None:
            sample, rows = self.training_sample, self.training_sample.rows
            values = take_rows(values, rows)
        if isinstance(values, Groups):
            return rows
        numbers = np.atleast_2d(values.columns if isinstance(values, Basis) else values)
        is_finite = np.isfinite(numbers).all(axis=0)
        if is_finite.all():
            return rows
        if not (is_transform and self.is_provisional):
            is_invalid = flag_undefined(values) | np.isinf(numbers).any(axis=0)
            sample.check_finite(np.where(is_invalid, np.nan, 0.0), call.args[1].text)
        if not is_transform:
            return None
        return np.flatnonzero(is_finite) if rows is None else rows[is_finite]


def _make_cross_row_error(node: Node) -> CausalregError:
    return CausalregError(
        f"{node.text} depends on other rows, so it would mean something else on other data or on "
        "one partition. Compute it as a column first, or use center(), scale() or poly()."
    )


@contextmanager
def _prefix_errors(node: Node) -> Iterator[None]:
    """Prefix a `CausalregError` with the expression. Any other exception is a bug, and passes."""
    try:
        with np.errstate(all="ignore"):
            yield
    except CausalregError as error:
        raise CausalregError(f"Cannot compute {node.text}: {error}") from error


def _call_with_signature_check(
    name: str, function: Callable[..., Any], options: dict[str, Any], *args: Any, **state: Any
) -> Any:
    """Call a built-in. A `TypeError` is the user's only if the arguments do not bind."""
    if reserved := options.keys() & {"counts", *state}:
        raise CausalregError(f"{name}() got an unexpected keyword argument {min(reserved)!r}.")
    try:
        return function(*args, **options, **state)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **options, **state)
        except TypeError as error:
            raise CausalregError(f"wrong arguments for {name}(): {error}.") from None
        raise


def _to_comparable_array(values: Variable) -> Array:
    if isinstance(values, Groups):
        return np.append(values.levels.to_numpy(object), np.array([None]))[values.codes]
    return values.columns if isinstance(values, Basis) else np.asarray(values)


def are_equal(first: Variable, second: Variable, tolerance: float) -> bool:
    """Compare two variables row by row, within a relative `tolerance`. Missing values match."""
    expected, actual = _to_comparable_array(first), _to_comparable_array(second)
    if expected.shape != actual.shape:
        return False
    if expected.dtype != object and actual.dtype != object:
        return np.allclose(expected, actual, tolerance, 0, equal_nan=True)
    return bool(np.all((expected == actual) | (pd.isna(expected) & pd.isna(actual))))
