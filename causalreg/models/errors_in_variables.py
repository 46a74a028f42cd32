"""Regression corrected for classical measurement error in the regressors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd

from causalreg._utils.messages import suggest_name
from causalreg._utils.validation import check_number
from causalreg._utils.warning import emit_warning
from causalreg.cov.independent import HC2
from causalreg.cov.multiway_kinds import Jackknife
from causalreg.cov.protocol import Kind
from causalreg.cov.registry import resolve_kind
from causalreg.cov.serial import HAC
from causalreg.engine import Fit, build_problem, solve_least_squares
from causalreg.engine.correction import (
    compute_infeasibility_ratio,
    compute_max_error_ss,
    correct_fit,
)
from causalreg.engine.fixed_effects.projector import EXACT_LEVELS, FixedEffectProjector
from causalreg.exceptions import CausalregError
from causalreg.formula import Design, format_term_label, format_variable_label
from causalreg.formula.encoding import INTERCEPT
from causalreg.inputs import Array, ColumnLike, Groups, interact_factors
from causalreg.models.capabilities import ERRORS_IN_VARIABLES
from causalreg.models.linear import Model, build_regression_design
from causalreg.models.measurement_jackknife import CorrectedJackknife
from causalreg.models.measurement_sandwich import CorrectedHC2, select_row_kind
from causalreg.results import ResultMetadata, Results


@dataclass(frozen=True)
class _MeasurementError:
    """The measurement error of the regressor `name`. `value` is a reliability or a variance."""

    name: str
    value: float
    is_reliability: bool

    @property
    def variance(self) -> float:
        """The error variance; for a reliability, its share of the regressor's variance."""
        return 1 - self.value if self.is_reliability else self.value

    def __str__(self) -> str:
        parameter = "reliability" if self.is_reliability else "error variance"
        return f"{self.name} ({parameter} {self.value:g})"

    def format_limit(self, factor: float) -> str:
        """Describe `variance` times `factor`, rounded so that the printed value is feasible."""
        maximum = Decimal(self.variance * factor * (1 - 1e-9))
        maximum = Context(prec=3, rounding=ROUND_FLOOR).plus(maximum)
        if self.is_reliability:
            return f"the lowest feasible reliability of {self.name!r} is {1 - maximum}"
        return f"the highest feasible error variance of {self.name!r} is {float(maximum):g}"


@dataclass(frozen=True, eq=False, repr=False)
class ErrorsInVariables(Model):
    """A regression in which some regressors have classical measurement error."""

    errors: tuple[_MeasurementError, ...]

    @property
    def title(self) -> str:
        """The estimator's name."""
        return "Errors-in-variables regression"

    def solve(self) -> tuple[Fit, ResultMetadata]:
        """Fit by least squares, then subtract the errors' cross-products from X'WX."""
        design, metadata = self.design, self.build_metadata()
        fit = solve_least_squares(build_problem(design))
        if fit.df_resid < 1:
            return fit, metadata  # `Model.fit` raises the error
        indices = np.array([design.names.index(error.name) for error in self.errors])
        for index in indices[~fit.estimable(np.eye(len(fit.coef))[:, indices])]:
            raise CausalregError(
                f"{design.names[index]!r} is collinear with other regressors or the absorbed "
                "effects, so they share its measurement error. Remove the collinear terms."
            )
        shares = self._compute_row_shares()
        self._check_feasibility(fit, indices, shares.sum(axis=1))
        note = "Residuals and R² use the regressors as measured, so they include the error."
        field = ("Corrected", ", ".join(map(str, self.errors)))
        metadata = replace(
            metadata, header_fields=(*metadata.header_fields, field), notes=(*metadata.notes, note)
        )
        fit = replace(fit, capabilities=ERRORS_IN_VARIABLES)
        return correct_fit(fit, indices, shares), metadata

    def resolve_default_kind(self, fit: Fit, cov_kwds: Mapping[str, Any] | None) -> Kind:
        """Use the jackknife with clusters, since CR2 is not defined for the corrected fit."""
        name = "Jackknife" if fit.clusters else select_row_kind(fit)
        if name == "HC2":
            return super().resolve_default_kind(fit, cov_kwds)
        return resolve_kind(name, cov_kwds)

    def build_results(
        self, fit: Fit, kind: Kind, metadata: ResultMetadata, notes: Sequence[str] = ()
    ) -> Results:
        """Replace HC2 and the jackknife by the forms that include the correction."""
        if type(kind) is HC2:
            kind = CorrectedHC2(kind)
        elif type(kind) is Jackknife or type(kind) is CorrectedJackknife:
            kind = CorrectedJackknife(
                kind.groups, compute_remaining_errors=self._compute_remaining_errors
            )
        elif isinstance(kind, HAC) and kind.maxlags is None and kind.unit is not None:
            raise CausalregError(
                "After eiv, HAC with unit= needs maxlags. To allow for any correlation within a "
                "unit, add cluster(unit) to the formula and use the default cov_type."
            )
        return super().build_results(fit, kind, metadata, notes)

    def _compute_row_shares(self) -> Array:
        """Split each regressor's sum of squared errors into a (regressors, rows) array.

        A reliability makes the error variance an estimate, so each row's share then includes its
        influence on that estimate. These terms sum to zero, and affect only the sandwich.
        """
        design, weights = self.design, _get_row_weights(self.design)
        within = weights * _compute_within_shares(design)
        centred = weights * (1 - weights / weights.sum())
        ratio = within.sum() / centred.sum()
        shares = np.empty((len(self.errors), len(weights)))
        for index, error in enumerate(self.errors):
            if error.is_reliability:
                x = _build_column(design, error.name)
                squares = error.variance * weights * (x - np.average(x, weights=weights)) ** 2
                variance = squares.sum() / centred.sum()
                shares[index] = variance * within + ratio * (squares - variance * centred)
            else:
                shares[index] = error.variance * within
        return shares

    def _compute_remaining_errors(self, groups: Groups) -> Array:
        """Return each regressor's sum of squared errors without each cluster of `groups`.

        Each row's within-factor share of the error keeps its full-sample value.
        """
        design, weights = self.design, _get_row_weights(self.design)

        def sum_other_clusters(values: Array) -> Array:
            return np.asarray(values.sum() - groups.sum(values))

        total_weight = sum_other_clusters(weights)
        centred = total_weight - sum_other_clusters(weights**2) / total_weight
        if design.spec.intercept and not _list_factors(design):
            within = centred
        else:
            within = sum_other_clusters(weights * _compute_within_shares(design))
        remaining = np.outer(within, [error.variance for error in self.errors])
        for index, error in enumerate(self.errors):
            if error.is_reliability:
                x = _build_column(design, error.name)
                x = x - np.average(x, weights=weights)
                squares = sum_other_clusters(weights * x**2)
                squares -= sum_other_clusters(weights * x) ** 2 / total_weight
                remaining[:, index] *= squares / np.maximum(centred, 1e-300)
        return remaining

    def _check_feasibility(self, fit: Fit, indices: Array, error_ss: Array) -> None:
        """Raise unless [X, y]'W[X, y] is positive definite after subtracting `error_ss`."""
        if not error_ss.any():
            return
        if not fit.ssr:
            raise CausalregError(
                "The fit is perfect or the outcome is constant, so the lowest feasible "
                "reliability is 1. Check the formula."
            )
        ratio = compute_infeasibility_ratio(fit, indices, error_ss)
        if ratio < 1:
            return
        nonzero_errors = {index: self.errors[index] for index in np.flatnonzero(error_ss).tolist()}
        limits = [
            error.format_limit(maximum / error_ss[index])
            for index, error in nonzero_errors.items()
            if (maximum := compute_max_error_ss(fit, indices, error_ss, index))
        ]
        if not limits:
            limits = [error.format_limit(1 / ratio) for error in nonzero_errors.values()]
            hint = f"Shrinking all the errors in proportion, {' and '.join(limits)}"
        elif len(nonzero_errors) > 1:
            hint = f"Changing one value alone, {', or '.join(limits)}"
        else:
            hint = f"The{limits[0].removeprefix('the')}"
        raise CausalregError(
            f"The measurement error is too large for the data. {hint}. Beyond that the true "
            "regressors would be collinear, or R² would exceed 1."
        )


def eiv(
    formula: str,
    data: Any,
    reliability: Mapping[str, float] | None = None,
    error_variance: Mapping[str, float] | None = None,
    weights: ColumnLike = None,
    *,
    singletons: Literal["drop", "keep"] = "drop",
    subset: ColumnLike = None,
) -> Model:
    """Set up a regression that corrects for classical measurement error in its regressors.

    Each error is taken to be uncorrelated with the true regressors, with the equation's error
    and with the other measurement errors.

    Parameters
    ----------
    formula, data, singletons
        As for `ols`.
    reliability : dict, optional
        For each regressor measured with error, the share of its variance that is true: above 0
        and at most 1, as in ``{"x": 0.8}``.
    error_variance : dict, optional
        The variance of the error instead. A regressor goes in only one of the two.
    weights : str, Series or array, optional
        Sampling weights.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    Model
        Call its `fit`. The default covariance is HC1; HC2 if few rows inform a coefficient; the
        jackknife with ``cluster()``.
    """
    errors = _read_errors(reliability, "reliability")
    errors += _read_errors(error_variance, "error_variance")
    if not errors:
        raise CausalregError(
            "eiv needs reliability={'x': 0.8} or error_variance={'x': 0.25}. Without measurement "
            "error, use ols."
        )
    design = build_regression_design(formula, data, weights, singletons, subset=subset)
    names = [error.name for error in errors]
    for name in names:
        if names.count(name) > 1:
            raise CausalregError(
                f"{name!r} is in both reliability and error_variance. Give only one."
            )
        _check_classical_error(design, name)
    return ErrorsInVariables(design, tuple(errors))


def _read_errors(values: Any, argument: str) -> list[_MeasurementError]:
    """Validate `values`, the mapping passed as `argument`."""
    if values is None:
        return []
    if not isinstance(values, Mapping | pd.Series):
        raise CausalregError(f"{argument} must map regressors to numbers, as in {{'x': 0.8}}.")
    is_reliability = argument == "reliability"
    bounds = {"above": 0, "maximum": 1} if is_reliability else {"minimum": 0}
    return [
        _MeasurementError(
            str(name), check_number(value, f"{argument}[{name!r}]", **bounds), is_reliability
        )
        for name, value in values.items()
    ]


def _check_classical_error(design: Design, name: str) -> None:
    """Refuse a regressor whose error would not be one additive error in one column."""
    layout, spec = design.layout, design.spec
    terms = {format_term_label(term): term for term in layout.terms if term}
    if name not in terms and (name not in design.names or name == INTERCEPT):
        raise CausalregError(
            f"{name!r} is not a regressor in the formula. {suggest_name(name, terms)}"
        )
    term = terms.get(name, ())
    if len(term) != 1 or name not in design.names:
        raise CausalregError(
            f"{name!r} is not a single numeric regressor, and classical measurement error "
            "describes no factor, basis or interaction. Name a numeric term."
        )
    others = [other for other in spec.terms + spec.absorbed + spec.blocks if other != term]
    others += [(node,) for node in (spec.outcome, *spec.offsets) if node]
    source_columns = set(design.get_source_columns(term))
    for other in others:
        if source_columns.intersection(design.get_source_columns(other)):
            label = ":".join(map(format_variable_label, other))
            raise CausalregError(
                f"The error in {name!r} also enters {label!r}, which eiv cannot correct. Use the "
                "variable in one term only, or fit each group separately."
            )
    x = _build_column(design, name)
    if x.min() == 0 and x.max() == 1 and np.array_equal(x, x > 0):
        emit_warning(
            f"{name!r} is binary, so its error is misclassification, which is correlated with the "
            "true value. eiv's correction does not hold for that."
        )


def _get_row_weights(design: Design) -> Array:
    return np.ones(len(design.y)) if design.weights is None else design.weights


def _build_column(design: Design, name: str) -> Array:
    layout = design.layout.select_terms(
        [term for term in design.spec.terms if format_term_label(term) == name]
    )
    return np.asarray(layout.build_matrix(design.values, len(design.y)).to_dense()[0])


def _list_factors(design: Design) -> list[Groups]:
    """List the absorbed factors, and the categorical terms that have more than two cells."""
    factors = list(design.absorbed)
    for term in design.spec.terms:
        parts = [value for node in term if isinstance(value := design.values[node], Groups)]
        if len(parts) == len(term) and (cells := interact_factors(parts)).count > 2:
            factors.append(cells)
    return factors


def _compute_within_shares(design: Design) -> Array:
    """Return the share of each row's error variance that is orthogonal to intercept and factors.

    Each level's mean removes one degree of freedom of the error, which matters in a short panel.
    """
    factors, weights = _list_factors(design), _get_row_weights(design)
    if not factors:
        return np.asarray(1 - design.spec.intercept * weights / weights.sum())
    projector = FixedEffectProjector(factors, design.weights)
    if projector.is_expandable(None, False):
        return np.asarray(
            1 - weights * projector.get_basis(None, False).compute_leverage(slice(None))
        )
    if design.weights is not None:
        raise CausalregError(
            f"With weights, eiv is limited to {EXACT_LEVELS} levels beyond the largest factor's. "
            "Remove the weights or a factor."
        )
    # The total is exact; the leverage of the smaller factors is spread evenly over the rows.
    largest, row_count = projector.nonredundant_factors[0], len(weights)
    factor = (row_count - projector.rank) / (row_count - largest.count)
    return factor * (1 - 1 / largest.sizes[largest.codes])
