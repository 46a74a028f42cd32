"""A formula applied to data: the rows used, the outcome, the regressors and the study design."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_count, format_values
from causalreg._utils.warning import emit_warning
from causalreg.exceptions import CausalregError
from causalreg.formula.absorbed import is_slope_term
from causalreg.formula.bases import Basis
from causalreg.formula.dependence import (
    identify_operation,
    list_missing_sources,
    needs_row_check,
    split_at_time_shifts,
)
from causalreg.formula.encoding import ColumnLayout, build_column_layout, fit_coding
from causalreg.formula.evaluate import Evaluator, Variable, are_equal
from causalreg.formula.indicators import check_missing_event_times
from causalreg.formula.labels import ColumnLabel
from causalreg.formula.scope import Scope
from causalreg.formula.spec import Spec, Term, format_variable_label, list_variables, parse_formula
from causalreg.formula.syntax import Node
from causalreg.inputs import (
    Array,
    Column,
    ColumnLike,
    DropReason,
    Frame,
    Groups,
    Sample,
    Values,
    check_levels,
    factorize,
    interact_factors,
    to_float_array,
)
from causalreg.inputs.slopes import SlopeGroups
from causalreg.inputs.subset import create_sample
from causalreg.inputs.time_index import argsort_panel
from causalreg.linalg.block_matrix import BlockMatrix


@dataclass(frozen=True, eq=False)
class DesignBuilder:
    """All that is needed to build a design on any rows of one frame."""

    spec: Spec
    scope: Scope
    weights: Column | None = None
    frequency: bool = False
    drop_singletons: bool = False

    def build(self, sample: Sample) -> Design:
        """Drop the rows where a term is missing, then learn from those that remain."""
        evaluator = self.select_rows(self.create_evaluator(sample))
        evaluator.sample.check_min_row_count(1, "to fit")
        evaluator.sample.check_no_totals_row()
        self._check_panel(evaluator.sample)
        return self.encode_regressors(evaluator)

    def _check_panel(self, sample: Sample) -> None:
        """Refuse a pair of unit and time that occurs in several rows of `sample`."""
        unit, time = self.spec.panel_columns
        if time is None:
            return
        if self.frequency:
            raise CausalregError(
                "panel() and series() state one row for each unit and period, and frequency=True "
                "repeats rows. Use frequency=False, or cluster() instead of panel()."
            )
        argsort_panel(sample.get_groups(time), None if unit is None else sample.get_groups(unit))

    def _check_indicators(self, evaluator: Evaluator) -> None:
        """Report the never-treated units that ``i(event)`` would drop for a missing value."""
        spec = self.spec
        regressors = list_variables(spec.terms + spec.instruments)
        group_terms = spec.clusters + spec.absorbed + (((spec.unit,),) if spec.unit else ())
        for call in regressors:
            if call.function != "i" or identify_operation(call, self.scope) != "i":
                continue
            if not evaluator.flag_missing(call).any():
                continue
            # Another regressor that reads the same columns would drop the same rows.
            sources = set(self.scope.get_source_columns(call))
            related = {x for x in regressors if sources <= set(self.scope.get_source_columns(x))}
            others = [node for node in spec.variables if node not in related]
            others += list_variables(group_terms)
            sample = _drop_missing_rows(others, evaluator, self.weights)
            complete = replace(evaluator, sample=sample, is_provisional=True)
            event_times = complete.evaluate_unchecked(call.args[1])
            if isinstance(event_times, np.ndarray) and len(sample):
                units = [evaluate_groups(term, complete) for term in group_terms]
                check_missing_event_times(call, event_times, units)

    def create_evaluator(self, sample: Sample) -> Evaluator:
        """Return an evaluator on `sample` that has learned nothing yet."""
        frequencies = self.weights if self.frequency else None
        return Evaluator(self.scope, sample, table_cache={}, frequencies=frequencies)

    def encode_regressors(self, evaluator: Evaluator) -> Design:
        """Code the regressors from the evaluator's rows."""
        spec = self.spec
        sample = evaluator.sample
        if sample.rows is not None:
            nodes = [*list_variables(spec.terms + spec.instruments), *filter(None, [spec.outcome])]
            names = [node.value for node in nodes if self.scope.is_plain_column(node)]
            sample.load_columns(
                [*map(sample.frame.get_column, names), *filter(None, [self.weights])]
            )
        codings, values = {}, {}
        for node in list_variables(spec.terms + spec.instruments):
            codings[node], values[node] = fit_coding(
                format_variable_label(node), evaluator.evaluate_variable(node)
            )
            if codings[node].indicator_name is not None and node.function:
                name = format_variable_label(node.args[1])
                codings[node] = replace(codings[node], indicator_name=name)
        layout = build_column_layout(spec.terms, codings, spec.intercept, spec.absorbs_intercept)
        return self.assemble_design(evaluator, layout, values)

    def select_usable_rows(self, sample: Sample) -> Sample:
        """Drop rows with missing values or zero weight, and singletons."""
        return self.select_rows(self.create_evaluator(sample)).sample

    def select_rows(self, evaluator: Evaluator) -> Evaluator:
        """Return an evaluator on the rows that `select_usable_rows` keeps."""
        sample = _drop_missing_rows(self.spec.variables, evaluator, self.weights)
        if len(sample) < len(evaluator.sample):
            self._check_indicators(evaluator)
        if self.weights is not None:
            sample = drop_zero_weight_rows(sample, self.weights, self.frequency)
        terms = [term for term in self.spec.absorbed + self.spec.blocks if not is_slope_term(term)]
        if self.drop_singletons and terms and len(sample):
            factors = [evaluate_groups(term, evaluator.select_sample(sample)) for term in terms]
            frequencies = sample.numbers(self.weights) if self.frequency else None
            sample = sample.drop_rows(_flag_singletons(factors, frequencies), DropReason.SINGLETON)
        return evaluator.select_sample(sample)

    def assemble_design(
        self, evaluator: Evaluator, layout: ColumnLayout, values: Mapping[Node, Variable]
    ) -> Design:
        """Put together a design whose regressors are already coded."""
        spec, sample = self.spec, evaluator.sample
        y = (
            evaluate_numeric_column(spec.outcome, evaluator)
            if spec.outcome
            else np.zeros(len(sample))
        )
        return Design(
            self,
            replace(evaluator, table_cache=None),
            layout,
            values,
            layout.build_matrix(values, len(sample)),
            y,
            evaluate_offset(spec, evaluator),
            None if self.weights is None else sample.numbers(self.weights),
        )


@dataclass(frozen=True, eq=False)
class Design:
    """The outcome, regressors and groups of a formula in the rows used.

    Attributes
    ----------
    layout : ColumnLayout
        The terms of `x`, their codings and the names of their columns.
    values : mapping
        Each regressor's variable, evaluated and coded.
    y : ndarray
        The outcome, with any `offset` still in it; zeros for a one-sided formula.
    """

    builder: DesignBuilder
    evaluator: Evaluator
    layout: ColumnLayout
    values: Mapping[Node, Variable]
    x: BlockMatrix
    y: Array
    offset: Array | None
    weights: Array | None

    is_partitioned: ClassVar[bool] = False

    @property
    def spec(self) -> Spec:
        """The parsed formula."""
        return self.builder.spec

    @property
    def sample(self) -> Sample:
        """The rows used."""
        return self.evaluator.sample

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the columns of `x`."""
        return self.layout.names

    @property
    def column_labels(self) -> tuple[ColumnLabel, ...]:
        """The term, variables and levels of each column of `x`."""
        return self.layout.labels

    @property
    def outcome(self) -> str:
        """The outcome's name."""
        return format_variable_label(self.spec.outcome) if self.spec.outcome else ""

    @property
    def response(self) -> Array:
        """What the regressors explain: the outcome less any offset."""
        return self.y if self.offset is None else self.y - self.offset

    @cached_property
    def clusters(self) -> tuple[Groups, ...]:
        """One partition for each variable in ``cluster()``."""
        return tuple(evaluate_groups(term, self.evaluator) for term in self.spec.clusters)

    @cached_property
    def blocks(self) -> Groups | None:
        """The combinations of the variables in ``block()``."""
        factors = [evaluate_groups(term, self.evaluator) for term in self.spec.blocks]
        return interact_factors(factors) if factors else None

    @cached_property
    def absorbed(self) -> tuple[Groups, ...]:
        """The factors that a regression absorbs: those after ``|``, then the blocks."""
        terms = dict.fromkeys(self.spec.absorbed + self.spec.blocks)
        return tuple(evaluate_groups(term, self.evaluator) for term in terms)

    def reduce[T](self, function: Callable[[Design], T], combine: Callable[[T, T], T]) -> T:
        """Apply a function to each part of the rows, and combine. In memory there is one part."""
        return self.sample.map_reduce(lambda _: function(self), combine)

    def get_source_columns(self, variables: Iterable[Node]) -> list[str]:
        """List the columns of the data that some variables read."""
        scope = self.builder.scope
        return list(
            dict.fromkeys(name for node in variables for name in scope.get_source_columns(node))
        )

    def drop_missing_in(self, columns: Iterable[ColumnLike]) -> Design:
        """Also drop the rows where these columns are missing."""
        sample = self.sample
        in_frame = (c for c in columns if sample.rows is None or not sample.is_per_row(c))
        sample = sample.drop_missing_rows(
            [sample.frame.get_column(source, "groups") for source in in_frame]
        )
        return self if sample is self.sample else self.builder.build(sample)

    def make_evaluator_for_data(self, data: Any) -> Evaluator:
        """Prepare to evaluate the right side on new data, in the rows where it is complete."""
        variables = self.spec.predictors
        frame = Frame(data)
        fitted = self.evaluator
        evaluator = Evaluator(fitted.scope, Sample(frame), fitted.transform_state, table_cache={})
        for node in (part for x in variables for part in split_at_time_shifts(x, fitted.scope)):
            if needs_row_check(node, fitted.scope) and not self._has_fitted_columns(frame, node):
                fitted.require_row_wise([node])
                # An imputation reads other rows only if a value is missing, as it may be now.
                if any(
                    frame.get_column(name).missing is not None
                    for name in self.get_source_columns([node])
                ):
                    replace(evaluator, table_cache=None).require_row_wise([node])
        return replace(evaluator, sample=_drop_missing_rows(variables, evaluator, None))

    def _has_fitted_columns(self, frame: Frame, node: Node) -> bool:
        """Tell whether `frame` equals the fitted table in the columns that `node` reads."""
        names, fitted = self.get_source_columns([node]), self.sample.frame
        return bool(names) and all(
            are_equal(
                frame.get_column(name).take_rows(None),
                fitted.get_column(name).take_rows(None),
                tolerance=0,
            )
            for name in names
        )

    def make_evaluator_with_overrides(self, overrides: Mapping[str, Values]) -> Evaluator:
        """Prepare to evaluate the right side in the fitted rows, with some columns replaced."""
        variables = [*self.spec.offsets, *list_variables(self.spec.terms)]
        self.evaluator.require_row_wise(variables, overrides)
        return replace(self.evaluator, overrides=overrides)

    def build_regressors(self, evaluator: Evaluator) -> BlockMatrix:
        """Build the columns of `x` in the rows of `evaluator`, with the fitted encodings."""
        return self.layout.build_matrix(
            self.layout.encode_variables(evaluator), len(evaluator.sample)
        )

    def build_outcome_series(self) -> pd.Series:
        """Copy `y`, with the labels of its rows."""
        self.sample.check_unchanged()
        return pd.Series(self.y, self.sample.index, name=self.outcome, copy=True)

    def build_regressor_frame(self) -> pd.DataFrame:
        """Build `x`, with the labels of its rows and columns."""
        self.sample.check_unchanged()
        return pd.DataFrame(self.x.to_dense().T, self.sample.index, list(self.names), copy=False)

    def to_row_series(self, function: Callable[[Design], Array]) -> pd.Series:
        """Label one number for each row in use."""
        self.sample.check_unchanged()
        return pd.Series(function(self), self.sample.index, copy=False)


def build_design(
    formula: str,
    data: Any,
    weights: ColumnLike = None,
    *,
    frequency: bool = False,
    drop_singletons: bool = False,
    one_sided: bool = False,
    subset: ColumnLike = None,
    allows_survey: bool = False,
) -> Design:
    """Apply a formula to a table, or to the rows of a `Sample`."""
    parse_formula(formula)  # swapped arguments are best reported as a bad formula
    sample = create_sample(data, subset)
    builder = create_design_builder(formula, sample.frame, weights, one_sided, allows_survey)
    return replace(builder, frequency=frequency, drop_singletons=drop_singletons).build(sample)


def create_design_builder(
    formula: str, frame: Frame, weights: ColumnLike, one_sided: bool, allows_survey: bool = False
) -> DesignBuilder:
    """Parse a formula, expand its ``.`` and find out what its names refer to."""
    spec = parse_formula(formula)
    if spec.is_survey and not allows_survey:
        raise CausalregError(
            f"strata() and fpc() in {formula!r} state a survey design, which only ols, wls, iv and "
            "the other regression models take, on in-memory data. For the strata of an experiment, "
            "write block()."
        )
    unit, time = spec.panel_columns
    scope = Scope(unit=unit, time=time)
    if (spec.outcome is None) != one_sided:
        form = "no outcome, as in 'x1 + x2'" if one_sided else "an outcome, as in 'y ~ x'"
        raise CausalregError(f"The formula {formula!r} must have {form}.")
    names = (node.value for x in spec.variables for node in x.list_nodes() if node.op == "name")
    frame.request_columns(names)
    column = None if weights is None else frame.get_column(weights, "weights")
    if spec.has_dot:
        others = list_variables(spec.clusters + spec.blocks + spec.absorbed + spec.instruments)
        others += [node for node in (spec.outcome, spec.unit, spec.time, spec.fpc) if node]
        others += spec.strata
        scope.bind_names(others, frame)
        used_names = {name for node in others for name in scope.get_source_columns(node)}
        used_names |= {column.name} if column else set()
        spec = parse_formula(formula, [name for name in frame.names if name not in used_names])
    scope.bind_names([*spec.variables, *spec.removed], frame)
    for node in (spec.unit, spec.time):
        if node is not None and not scope.is_plain_column(node):
            raise CausalregError(
                f"panel() and series() take columns, and {node.text} is an expression. Compute it "
                "as a column first."
            )
    for message in spec.warnings:
        emit_warning(message)
    _check_absorbed_interactions(spec, scope, frame)
    return DesignBuilder(spec, scope, column)


def _check_absorbed_interactions(spec: Spec, scope: Scope, frame: Frame) -> None:
    """Refuse ``C(g):x`` after the bar for a numeric column `x`, which could mean two things."""
    for term in spec.absorbed:
        calls = [node for node in term if node.function == "C" and len(node.args) > 1]
        if not calls or is_slope_term(term):
            continue
        for node in filter(scope.is_plain_column, term):
            values = frame.get_column(node.value).take_rows(None)
            if not isinstance(values, Groups) and values.dtype != bool:
                factor = calls[0].args[1].text
                raise CausalregError(
                    f"{calls[0].text}:{node.text} after the bar is ambiguous, since {node.text} is "
                    f"numeric. Write {factor}[{node.text}] for a slope in each level, or "
                    f"{factor}^{node.text} for the combinations of their values."
                )


def design_matrices(formula: str, data: Any) -> tuple[pd.Series, pd.DataFrame]:
    """Build the outcome and the regressors of a formula.

    Parameters
    ----------
    formula : str
        An R-style formula.
    data : DataFrame
        A pandas, Polars or PyArrow table. Rows with missing values are dropped.

    Returns
    -------
    y : Series
    X : DataFrame
        Both carry the labels of the rows used.
    """
    design = build_design(formula, data)
    return design.build_outcome_series(), design.build_regressor_frame()


def select_complete_rows(
    variables: Sequence[Node], scope: Scope, sample: Sample, extra_column: Column | None = None
) -> Sample:
    """Keep the rows where no variable's value is missing, nor the column `extra_column`."""
    return _drop_missing_rows(variables, Evaluator(scope, sample), extra_column)


def drop_zero_weight_rows(sample: Sample, column: Column, frequency: bool = False) -> Sample:
    """Check the weights in `column`, which must be integers if `frequency`, and drop the zeros."""
    sample.load_columns([column])
    weights = sample.numbers(column)
    if not frequency and weights.min(initial=1) > 0:
        return sample
    is_invalid = (weights < 0) | (frequency and weights != np.round(weights))
    if is_invalid.any():
        violation = "negative or fractional" if frequency else "negative"
        raise CausalregError(
            f"The weights {column.name!r} are {violation} in "
            f"{format_count(is_invalid.sum(), 'row')} (first labels: "
            f"{format_values(sample.index[is_invalid])}). Correct or remove those rows."
        )
    counts = {column.name: int(np.count_nonzero(weights == 0))}
    return sample.drop_rows(weights == 0, DropReason.ZERO_WEIGHT, counts)


def _drop_missing_rows(
    variables: Sequence[Node], evaluator: Evaluator, extra_column: Column | None
) -> Sample:
    scope, sample = evaluator.scope, evaluator.sample
    sample.frame.load_columns(node.value for node in variables if scope.is_plain_column(node))
    columns: dict[str | Node, Column] = {}
    for variable in variables:
        if scope.is_plain_column(variable):
            columns[variable.value] = sample.frame.get_column(variable.value)
            continue
        for node in list_missing_sources(variable, scope):
            inputs = [sample.frame.get_column(name) for name in scope.get_source_columns(node)]
            if identify_operation(node, scope) == "column":
                columns[inputs[0].name] = inputs[0]
            elif len(sample) and node not in columns:
                missing = evaluator.flag_missing(node)
                absent = [column.absent for column in inputs if column.absent is not None]
                unaligned = missing & np.any(absent, axis=0) if absent else None
                if missing.any():
                    columns[node] = Column(node.text, missing, missing, unaligned)
    return sample.drop_missing_rows([*columns.values(), *([extra_column] if extra_column else [])])


def evaluate_groups(term: Term, evaluator: Evaluator) -> Groups:
    """Group the rows by the values of a term's variables. A slope gives `SlopeGroups`."""
    if is_slope_term(term):
        groups = evaluate_groups(term[:-1], evaluator)
        name = f"{groups.name}[[{format_variable_label(term[-1])}]]"
        slope = evaluate_numeric_column(term[-1], evaluator)
        return SlopeGroups(groups.codes, groups.levels, name, groups.kind, slope=slope)
    factors = []
    for node in term:
        if evaluator.scope.is_plain_column(node) and not evaluator.overrides:
            factors.append(evaluator.sample.get_groups(node.value))
        else:
            values = _require_one_column(node, evaluator.evaluate_variable(node))
            factors.append(check_levels(factorize(values, format_variable_label(node))))
    return interact_factors(factors)


def evaluate_offset(spec: Spec, evaluator: Evaluator) -> Array | None:
    """Add up the formula's offsets."""
    offsets = [evaluate_numeric_column(node, evaluator) for node in spec.offsets]
    return np.sum(offsets, axis=0) if offsets else None


def _require_one_column(node: Node, values: Variable) -> Values:
    if not isinstance(values, Basis):
        return values
    if len(values.columns) > 1:
        raise CausalregError(f"{node.text} has several columns, and one is needed here.")
    return np.asarray(values.columns[0])


def evaluate_numeric_column(node: Node, evaluator: Evaluator) -> Array:
    """Evaluate `node` as one column of floats."""
    return to_float_array(
        _require_one_column(node, evaluator.evaluate_variable(node)), format_variable_label(node)
    )


def _flag_singletons(factors: Sequence[Groups], counts: Array | None) -> Array:
    """Flag the rows that are alone in a group, or become so once such rows are gone."""
    is_dropped = np.zeros(len(factors[0]), bool)
    sizes = [factor.sum(counts) for factor in factors]
    while any((size == 1).any() for size in sizes):
        is_singleton = (
            np.any([(size == 1)[f.codes] for f, size in zip(factors, sizes)], axis=0) & ~is_dropped
        )
        is_dropped |= is_singleton
        rows = np.flatnonzero(is_singleton)
        for factor, size in zip(factors, sizes):
            np.subtract.at(size, factor.codes[rows], 1)
    return is_dropped
