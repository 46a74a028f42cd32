"""The results of a regression."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.warning import emit_warning
from causalreg.cov.protocol import Covariance, Kind
from causalreg.cov.registry import resolve_kind
from causalreg.engine import Block, Capability, Fit, require_capability
from causalreg.exceptions import CausalregError
from causalreg.formula import ColumnLabel, Design
from causalreg.inputs import Array, ColumnLike
from causalreg.results.contrasts import Derivation
from causalreg.results.estimates import Combinations, Estimates, ResultMetadata
from causalreg.results.goodness_of_fit import RegressionEstimates
from causalreg.results.hypothesis import Restrictions, check_estimable
from causalreg.results.inference import Inference
from causalreg.results.influence import Influence
from causalreg.results.interoperability import InteroperabilityMixin
from causalreg.results.prediction import (
    Prediction,
    compute_fitted_mean,
    predict_series,
    predict_with_errors,
)
from causalreg.results.statsmodels_compat import StatsmodelsResultsMixin
from causalreg.results.statsmodels_keywords import accept_statsmodels_keywords


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Results(RegressionEstimates, StatsmodelsResultsMixin, InteroperabilityMixin):
    """A fitted regression under one covariance kind.

    Attributes
    ----------
    model : Model
        What was fitted, with its `formula`, `endog` and `exog`.
    kind : Kind
        The covariance kind.
    inference : Inference
        The solved problem and its covariance, for the functions that work on a fit.
    """

    _estimator_metadata: ResultMetadata = field(repr=False)

    @classmethod
    def of(
        cls, model: Any, fit: Fit, kind: Kind, about: ResultMetadata, notes: Sequence[str] = ()
    ) -> Results:
        """Apply a kind to a solved problem. `about` is what the estimator says under any kind."""
        names, kept = model.design.names, fit.kept
        inference = Inference.from_kind(fit, kind)
        covariance = inference.covariance
        directions = fit.r_inverse[kept].T
        values, df = np.full((2, len(names)), np.nan)
        vcov = np.full((len(names), len(names)), np.nan)
        values[kept] = fit.coef[kept]
        vcov[kept[:, None], kept], df[kept] = inference.compute_vcov_and_df(
            directions, covariance.coefficient_df
        )
        notes = [*notes, *covariance.notes]
        spec = model.design.spec
        uses_panel = kind.dependence == "serial" and spec.clusters == ((spec.unit,),)
        if fit.clusters and not covariance.clusters and not uses_panel:
            notes.append(f"{covariance.label} ignores the formula's cluster().")
        if spec.is_survey and not kind.uses_sampling_design:
            notes.append(f"{covariance.label} ignores the formula's strata() and fpc().")
        flagged_indices = kept[inference.has_unit_leverage(directions)]
        if len(flagged_indices):
            notes.append(
                inference.format_unit_leverage_message([names[index] for index in flagged_indices])
            )
            indices_to_warn = np.setdiff1d(
                flagged_indices, _find_cluster_dummy_columns(model.design, covariance)
            )
            if len(indices_to_warn):
                emit_warning(
                    inference.format_unit_leverage_message(
                        [names[index] for index in indices_to_warn]
                    )
                )
        metadata = replace(
            about,
            covariance=covariance.label,
            clusters=tuple((groups.name, groups.count) for groups in covariance.clusters),
            notes=(*about.notes, *notes),
        )
        return cls(
            names,
            values,
            vcov,
            df,
            fit.nobs,
            metadata,
            model=model,
            kind=kind,
            inference=inference,
            _estimator_metadata=about,
        )

    @property
    def column_labels(self) -> tuple[ColumnLabel, ...]:
        """The term, variables and levels of each coefficient."""
        return self.design.column_labels

    @property
    def resid(self) -> pd.Series:
        """The outcome less the fitted values, not weighted."""
        return self.design.to_row_series(self._residual_function)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted values, with any offset and absorbed effects."""
        residuals = self._residual_function
        return self.design.to_row_series(lambda part: part.y - residuals(part))

    def with_cov(self, cov_type: Any, cov_kwds: Mapping[str, Any] | None = None) -> Results:
        """Return the same fit under another covariance kind, without refitting.

        Parameters
        ----------
        cov_type : str or Kind
        cov_kwds : dict, optional
            The options of a kind given by name.
        """
        self.design.sample.check_unchanged()
        kind = resolve_kind(cov_type, cov_kwds).inherit_panel(*self.design.spec.panel_columns)
        results: Results = self.model.build_results(self.solution, kind, self._estimator_metadata)
        return results

    @accept_statsmodels_keywords("exog", "transform")
    def predict(self, new: Any = None) -> pd.Series:
        """Return the expected outcome in each row of `new`, or the fitted values.

        A row with a missing value gets NaN. An unseen level is an error. A Dask frame gives a
        lazy Series.
        """
        return self.fittedvalues if new is None else predict_series(self.design, self.solution, new)

    @accept_statsmodels_keywords("exog", "transform")
    def get_prediction(self, new: Any = None, weights: ColumnLike = None) -> Prediction:
        """Return expected outcomes with intervals for them, and for new observations.

        Parameters
        ----------
        new : DataFrame, optional
            The default is the fitted rows.
        weights : str, Series, array or number, optional
            The new rows' precision weights, which give them the error variance σ̂²/w. Without
            any it is Σwe²/Σw · n/(n − K), from the fitted rows.
        """
        fit = self.solution
        require_capability(fit.capabilities, Capability.PREDICTION_INTERVALS)
        if fit.problem.correlation_blocks is None:
            total_weight = fit.nobs if fit.problem.weights is None else fit.sum(_sum_weights)
            mean_square = fit.ssr / total_weight
        else:
            mean_square = np.average(self.resid**2, weights=self.design.weights)
        variance = float(mean_square * fit.nobs / fit.df_resid)
        return predict_with_errors(self.design, self.inference, new, weights, variance)

    def get_influence(self) -> Influence:
        """Return leverage and leave-one-out measures, by row and by cluster."""
        require_capability(self.solution.capabilities, Capability.INFLUENCE)
        self.design.sample.check_unchanged()
        clusters = self.inference.covariance.clusters or self.solution.clusters
        return Influence(self.solution, self.names, clusters)

    def combine(
        self, contrasts: Array, names: Sequence[str], title: str, null: Array | float = 0.0
    ) -> Estimates:
        """Estimate the linear combinations in the columns of a (coefficients, m) array."""
        moments = self.inference.estimate_contrasts(contrasts, names)
        notes = self.inference.covariance.notes
        about = replace(
            self.about,
            title=title,
            estimator=self.about.title,
            header_fields=(),
            table_statistics=(),
            notes=notes,
        )
        derivation = Derivation(self, contrasts, moments[1])
        return Combinations(tuple(names), *moments, self.nobs, about, null, derivation=derivation)

    def check_estimable(self, restrictions: Restrictions) -> None:
        """Raise if a restriction needs a coefficient that was dropped as collinear."""
        check_estimable(restrictions, self.names, self.solution)

    @property
    def _residual_function(self) -> Callable[[Design], Array]:
        """The function that computes the residuals of a partition of the rows."""
        problem, coef = self.solution.problem, self.solution.coef
        if problem.absorbed is not None:
            return lambda part: problem.select_partition(part).compute_residuals(coef)
        return lambda part: part.y - compute_fitted_mean(part, coef)


def require_results(fit: Any, caller: str) -> Results:
    """Return a fitted regression, or raise an error that names `caller`."""
    if isinstance(fit, Results):
        fit.design.sample.check_unchanged()
        return fit
    hint = "Call its .fit() first." if hasattr(fit, "fit") else "Pass ols(formula, data).fit()."
    raise CausalregError(f"{caller} takes a fitted regression, not {type(fit).__name__}. {hint}")


def _sum_weights(block: Block) -> float:
    return float(block.apply_frequency_weights(block.weights * np.ones(len(block.resid))).sum())


def _find_cluster_dummy_columns(design: Design, covariance: Covariance) -> Array:
    """Return the columns of categorical terms that read a cluster variable, with the intercept.

    Unit leverage is expected for these columns, so they raise no warning.
    """
    clusters = {groups.name for groups in covariance.clusters}
    terms = [
        term
        for term in design.layout.terms
        if clusters & set(design.get_source_columns(term))
        and any(design.layout.codings[variable].levels is not None for variable in term)
    ]
    return design.layout.get_column_indices([*terms, ()] if terms else [])
