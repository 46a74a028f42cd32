"""Ordinary and weighted least squares, and what all models share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_collinear_names, format_count, format_values
from causalreg._utils.validation import check_choice
from causalreg._utils.warning import emit_warning
from causalreg.backends.dask import build_partitioned_design
from causalreg.cov.absorbed_bias import AbsorbedBiasCorrection
from causalreg.cov.independent import HC2
from causalreg.cov.protocol import Kind
from causalreg.cov.registry import resolve_kind
from causalreg.cov.survey_bias import FALLBACK_NOTE, has_survey_bias
from causalreg.engine import Fit, build_problem, solve_least_squares
from causalreg.engine.capabilities import LEAST_SQUARES
from causalreg.engine.problem import build_intercept_problem, check_design_scale
from causalreg.exceptions import CausalregError
from causalreg.formula import Design, build_design, parse_formula
from causalreg.inputs import ColumnLike
from causalreg.inputs.frame import is_dask
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.linalg.scale import ColumnScaleError
from causalreg.models.dynamic_panel import list_dynamic_panel_notes
from causalreg.models.staggered_adoption import format_adoption_notes
from causalreg.results import ResultMetadata, Results
from causalreg.results.statsmodels_compat import ExogFrame
from causalreg.results.statsmodels_hints import MODEL_ATTRIBUTES, make_attribute_error
from causalreg.results.statsmodels_keywords import MODEL_KEYWORDS, accept_statsmodels_keywords


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A formula applied to data, ready to `fit`."""

    design: Design

    @property
    def formula(self) -> str:
        """The formula as typed."""
        return self.design.spec.text

    @property
    def endog(self) -> pd.Series:
        """The outcome in the rows used."""
        return self.design.build_outcome_series()

    @property
    def exog(self) -> pd.DataFrame:
        """The design matrix, built on demand."""
        return ExogFrame(self.design.build_regressor_frame())

    @property
    def endog_names(self) -> str:
        """The outcome's name."""
        return self.design.outcome

    @property
    def exog_names(self) -> list[str]:
        """The names of the columns of `exog`."""
        return list(self.design.names)

    def __repr__(self) -> str:
        return f"<{self.title} of {self.formula!r}; call .fit()>"

    if not TYPE_CHECKING:  # a type checker would then accept any attribute

        def __getattr__(self, name: str) -> Any:
            if hasattr(type(self), name):  # a property failed, and its own error says why
                return object.__getattribute__(self, name)
            result_hints = {name: f".fit().{name}"} if hasattr(Results, name) else {}
            raise make_attribute_error(
                "Model", name, dir(type(self)), result_hints | MODEL_ATTRIBUTES
            )

    @accept_statsmodels_keywords("use_t", "method", "disp", "maxiter", "start_params")
    def fit(self, cov_type: Any = None, cov_kwds: Mapping[str, Any] | None = None) -> Results:
        """Estimate the coefficients and their covariance.

        Parameters
        ----------
        cov_type : str or Kind, optional
            The covariance kind. For least squares the default is HC2; CR2 with ``cluster()``;
            MultiwayCR2 with several cluster variables; Survey with ``strata()`` or ``fpc()``.
        cov_kwds : dict, optional
            The options of a kind given by name.

        Returns
        -------
        Results
        """
        kind = None if cov_type is None else resolve_kind(cov_type, cov_kwds)
        model = self.select_rows(kind)
        try:
            fit, metadata = model.solve()
        except ColumnScaleError:
            check_design_scale(model.design)
            raise
        results = model.complete_fit(fit, metadata, kind, cov_kwds)
        if fit.problem.absorbed is not None:
            fit.problem.absorbed.release_caches()
        return results

    def complete_fit(
        self,
        fit: Fit,
        metadata: ResultMetadata,
        kind: Kind | None,
        cov_kwds: Mapping[str, Any] | None,
    ) -> Results:
        """Check the result of `solve`, and apply `kind`, or the default kind with `cov_kwds`."""
        metadata = self._check_fit(fit, metadata)
        if kind is not None:
            kind = kind.inherit_panel(*self.design.spec.panel_columns)
            return self.build_results(fit, kind, metadata)
        if self.design.spec.is_survey:
            if cov_kwds or not has_survey_bias(fit):
                kind = resolve_kind("survey", cov_kwds or {"df": "effective"})
                return self.build_results(fit, kind, metadata)
            metadata = replace(metadata, notes=(*metadata.notes, FALLBACK_NOTE))
        kind = self.resolve_default_kind(fit, cov_kwds)
        if self.design.spec.absorbed and not cov_kwds and _has_absorbed_bias(fit, kind):
            results = self.build_results(fit, AbsorbedBiasCorrection(kind), metadata)
            return replace(results, kind=kind)  # refits and resampling use the uncorrected kind
        return self.build_results(fit, kind, metadata)

    @property
    def title(self) -> str:
        """The estimator's name."""
        if self.design.builder.weights is None:
            return "Ordinary least squares"
        return "Weighted least squares"

    def select_rows(self, kind: Kind | None) -> Self:
        """Return the model on the rows to fit: those that have the columns which `kind` reads."""
        kind = kind and kind.inherit_panel(*self.design.spec.panel_columns)
        if kind is None or not kind.columns():
            return self
        return replace(self, design=self.design.drop_missing_in(kind.columns()))

    def solve(self) -> tuple[Fit, ResultMetadata]:
        """Estimate the coefficients and declare the capabilities. Other estimators override it."""
        return self.describe_solution(solve_least_squares(build_problem(self.design)))

    def describe_solution(self, fit: Fit) -> tuple[Fit, ResultMetadata]:
        """Add the capabilities and metadata to `fit`, the least-squares solution of `design`."""
        metadata = self.build_metadata()
        notes = (*metadata.notes, *format_adoption_notes(self.design))
        return replace(fit, capabilities=LEAST_SQUARES), replace(metadata, notes=notes)

    def resolve_default_kind(self, fit: Fit, cov_kwds: Mapping[str, Any] | None) -> Kind:
        """Return the covariance kind for ``cov_type=None``, with the options `cov_kwds`."""
        if fit.clusters:
            return resolve_kind("CR2" if len(fit.clusters) == 1 else "MultiwayCR2", cov_kwds)
        # Only the user's weights cap the df; an estimator's own working weights do not.
        builder = self.design.builder
        if builder.weights is not None and not builder.frequency and not cov_kwds:
            return HC2(df="effective")
        return resolve_kind("HC2", cov_kwds)

    def build_results(
        self, fit: Fit, kind: Kind, metadata: ResultMetadata, notes: Sequence[str] = ()
    ) -> Results:
        """Apply the covariance `kind` to `fit`."""
        if fit.bread is not None and not kind.supports_bread:
            raise CausalregError(
                f"cov_type={kind.name!r} would ignore the correction that "
                f"{fit.capabilities.estimator} makes to least squares. Use the default, HC0, HC1, "
                "HC2, CR0, CR1, Jackknife, HAC or DriscollKraay."
            )
        return Results.of(self, fit, kind, metadata, notes)

    def constant_only(self) -> Fit:
        """Regress the outcome on a constant alone: the baseline of the centred R²."""
        return solve_least_squares(build_intercept_problem(self.design))

    def build_metadata(self) -> ResultMetadata:
        """Describe the model, apart from its covariance."""
        design = self.design
        weights = design.builder.weights
        return ResultMetadata(
            self.title,
            " ".join(self.formula.split()),
            design.outcome,
            absorbed=tuple((factor.name, factor.count) for factor in design.absorbed),
            dropped=design.sample.dropped,
            weights=weights.name if weights else "",
            has_frequency_weights=design.builder.frequency,
            notes=(*_format_block_notes(design), *list_dynamic_panel_notes(design)),
        )

    def _check_fit(self, fit: Fit, metadata: ResultMetadata) -> ResultMetadata:
        """Raise without residual df; warn of collinear columns and of a perfect fit."""
        check_residual_df(self.design, fit)
        if names := np.delete(np.array(self.design.names, object), fit.kept).tolist():
            suffix = " or the absorbed effects" if fit.problem.absorbed else ""
            emit_warning(
                f"Dropped {format_values(names, 20)}, collinear with earlier columns{suffix}: "
                "the estimate is NaN."
            )
            dropped = (*metadata.dropped, format_collinear_names(names))
            metadata = replace(metadata, dropped=dropped)
        if not fit.ssr:
            is_constant = not self.constant_only().ssr
            cause = f"{metadata.outcome} is constant" if is_constant else "The fit is perfect"
            note = f"{cause}: no residual variation is left, so there are no tests."
            emit_warning(note)
            metadata = replace(metadata, notes=(*metadata.notes, note))
        return metadata


@accept_statsmodels_keywords(*MODEL_KEYWORDS)
def ols(
    formula: str,
    data: Any,
    *,
    weights: ColumnLike = None,
    singletons: Literal["drop", "keep"] = "drop",
    subset: ColumnLike = None,
) -> Model:
    """Set up a regression by ordinary least squares.

    Parameters
    ----------
    formula : str
        An R-style formula, such as ``"y ~ treat * x1 + cluster(id)"``.
    data : DataFrame
        A pandas, Polars, PyArrow or Dask table. Rows with missing values are dropped.
    weights : str, Series or array, optional
        Sampling or precision weights, as for `wls`.
    singletons : {"drop", "keep"}
        What happens to rows that are alone in a level of an absorbed factor.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    Model
        Call its `fit`.
    """
    return Model(
        build_regression_design(formula, data, weights, singletons, partitioned=True, subset=subset)
    )


@accept_statsmodels_keywords(*MODEL_KEYWORDS)
def wls(
    formula: str,
    data: Any,
    weights: ColumnLike,
    frequency: bool = False,
    *,
    singletons: Literal["drop", "keep"] = "drop",
    subset: ColumnLike = None,
) -> Model:
    """Set up a regression by weighted least squares.

    Parameters
    ----------
    formula, data, singletons
        As for `ols`.
    weights : str, Series or array
        Sampling or precision weights. Rows of weight zero are left out.
    frequency : bool
        Whether each weight counts identical rows instead.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.

    Returns
    -------
    Model
        Call its `fit`.
    """
    if weights is None:
        raise CausalregError("wls needs weights. Without any, use ols.")
    return Model(
        build_regression_design(
            formula, data, weights, singletons, frequency, partitioned=True, subset=subset
        )
    )


def build_regression_design(
    formula: str,
    data: Any,
    weights: ColumnLike = None,
    singletons: str = "drop",
    frequency: bool = False,
    instrumented: bool = False,
    partitioned: bool = False,
    subset: ColumnLike = None,
) -> Design:
    """Build a model's design, and check that the formula suits the estimator.

    `instrumented` and `partitioned` say whether the estimator takes instruments, and Dask frames.
    """
    drop_singletons = check_choice(singletons, "singletons", ("drop", "keep")) == "drop"
    if bool(parse_formula(formula).endogenous) != instrumented:
        raise CausalregError(
            "iv needs instruments in square brackets, as in 'y ~ x + [d ~ z]'."
            if instrumented
            else "The formula has instruments, [d ~ z], which only iv fits. Use iv."
        )
    design: Design
    if partitioned and is_dask(data):
        design = build_partitioned_design(
            formula, data, weights, frequency, drop_singletons, subset
        )
    else:
        design = build_design(
            formula,
            data,
            weights,
            frequency=frequency,
            drop_singletons=drop_singletons,
            subset=subset,
            allows_survey=True,
        )
    if not design.names and not (design.spec.absorbed or design.spec.blocks):
        raise CausalregError(
            f"The formula {formula!r} has no regressors. Add one, or an intercept."
        )
    return design


def check_residual_df(design: Design, fit: Fit) -> None:
    """Raise if `fit` has no residual degrees of freedom."""
    if fit.df_resid < 1:
        absorbed = fit.problem.absorbed
        count = len(design.names) + (absorbed.rank if absorbed else 0)
        design.sample.check_min_row_count(count + 1, f"for {format_count(count, 'coefficient')}")


def _has_absorbed_bias(fit: Fit, kind: Kind) -> bool:
    """Return whether `kind` is HC2 or CR2 on a single least-squares problem."""
    form, is_least_squares = kind.sandwich_form, fit.first_stage is None and fit.bread is None
    return is_least_squares and form is not None and form.df == "satterthwaite"


def _format_block_notes(design: Design) -> tuple[str, ...]:
    """Return a note if the first term is binary and its mean differs between blocks."""
    blocks = design.blocks
    if not design.spec.blocks or not design.names or blocks is None:
        return ()
    indicators = BlockMatrix(design.x.row_count, design.x.terms[:1]).to_dense()
    if not np.isin(indicators, (0, 1)).all():
        return ()
    if np.ptp(blocks.sum(indicators) / blocks.sizes, axis=1).max() < 1e-9:
        return ()
    return (
        "Treatment shares vary across blocks, and this regression weights blocks by precision. "
        "difference_in_means and lin weight them by size.",
    )
