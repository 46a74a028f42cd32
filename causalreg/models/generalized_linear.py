"""Poisson, logit and probit regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np

from causalreg._utils.messages import format_count, format_values
from causalreg.cov import HC2, Kind
from causalreg.engine import Fit, Problem
from causalreg.engine.families import Family, Logit, Poisson, Probit
from causalreg.engine.irls import (
    MAX_ITERATIONS,
    Divergence,
    Likelihood,
    LikelihoodFit,
    maximize_likelihood,
)
from causalreg.exceptions import CausalregError, SeparationError
from causalreg.formula import INTERCEPT, Design
from causalreg.formula.survey import build_sampling_design
from causalreg.inputs import Array, ColumnLike, DropReason
from causalreg.inputs.slopes import has_slope
from causalreg.models.capabilities import GENERALIZED_LINEAR
from causalreg.models.linear import Model, build_regression_design
from causalreg.models.overdispersion import OverdispersedCR2
from causalreg.results import ResultMetadata, Results
from causalreg.results.generalized_linear import GeneralizedLinearResults
from causalreg.results.statsmodels_keywords import MODEL_KEYWORDS, accept_statsmodels_keywords

_ONE_STEP_NOTE = "Each resample's estimate is one Newton step from the full sample's."


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedLinearModel(Model):
    """A regression of the mean through a link, by maximum (quasi-)likelihood."""

    family: Family

    @property
    def title(self) -> str:
        """The estimator's name."""
        return f"{self.family.name.capitalize()} regression"

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood in the rows of `design`."""
        design = self.design
        problem = Problem(
            design.x,
            design.y,
            design.sample,
            design.weights,
            clusters=design.clusters,
            build_sampling_design=partial(build_sampling_design, design),
            elimination_order=design.layout.elimination_order,
        )
        return Likelihood(problem, self.family, design.offset, design.absorbed)

    @cached_property
    def maximum(self) -> LikelihoodFit | Divergence:
        """The result of IRLS."""
        design, y = self.design, self.design.y
        if y.min() == self.family.max_outcome or y.max() == 0:
            raise CausalregError(
                f"The outcome {design.outcome!r} is {y[0]:g} in every row used, so "
                f"{self.family.name} has no finite estimate. Check the outcome and the sample."
            )
        return maximize_likelihood(self.likelihood)

    def select_rows(self, kind: Kind | None) -> Self:
        """Also drop the rows whose zero outcomes the absorbed effects alone predict perfectly.

        Their effects are −∞, and they contribute nothing to the other estimates.
        """
        model = replace(super().select_rows(kind))  # a copy, so that `self` caches no fit
        while model.design.absorbed and (row_mask := model._flag_separated_rows()).any():
            sample = model.design.sample.drop_rows(row_mask, DropReason.SEPARATED)
            model = replace(model, design=model.design.builder.build(sample))
        return model

    def solve(self) -> tuple[Fit, ResultMetadata]:
        """Return the working regression at the maximum, or raise if there is no maximum."""
        maximum = self.maximum
        if isinstance(maximum, Divergence):
            raise self._make_divergence_error(maximum)
        capabilities = replace(GENERALIZED_LINEAR, estimator=self.family.name)
        return replace(maximum.fit, capabilities=capabilities), self.build_metadata()

    def resolve_default_kind(self, fit: Fit, cov_kwds: Mapping[str, Any] | None) -> Kind:
        """Use the kinds of `wls`; for Poisson with one cluster variable, `OverdispersedCR2`."""
        kind, weights = super().resolve_default_kind(fit, cov_kwds), self.design.weights
        if cov_kwds:
            return kind
        if len(fit.clusters) == 1 and isinstance(self.family, Poisson):
            return OverdispersedCR2()
        if not fit.clusters and weights is not None and not np.ptp(weights):
            return HC2()  # only the working weights vary, and they alone do not cap the df
        return kind

    def build_results(
        self, fit: Fit, kind: Kind, metadata: ResultMetadata, notes: Sequence[str] = ()
    ) -> Results:
        """Apply the covariance `kind` to the working regression."""
        if kind.is_resampled:
            notes = (*notes, _ONE_STEP_NOTE)
        return GeneralizedLinearResults.of(self, fit, kind, metadata, notes)

    def _flag_separated_rows(self) -> Array:
        design = self.design
        row_mask = np.zeros(len(design.y), bool)
        for factor in design.absorbed:
            if not has_slope(factor) and (is_zero := factor.sum(design.y) == 0).any():
                row_mask |= is_zero[factor.codes]
        if row_mask.any() and not row_mask.all():
            return row_mask
        maximum = self.maximum  # a combination of several factors' effects can also separate
        if isinstance(maximum, Divergence) and maximum.is_separation:
            if not len(maximum.column_indices):
                return maximum.row_mask
        return row_mask

    def _make_divergence_error(self, divergence: Divergence) -> CausalregError:
        design = self.design
        names = [design.names[index] for index in divergence.column_indices]
        names = [name for name in names if name != INTERCEPT] or names
        labels = design.sample.index[divergence.row_mask]
        terms = format_values(names) if names else "the absorbed effects"
        rows = f"{format_count(len(labels), 'row')} (first labels: {format_values(labels)})"
        if divergence.is_separation:
            return SeparationError(
                f"Separation: {design.outcome!r} is predicted perfectly by {terms} in {rows}, so "
                f"{self.family.name} has no finite estimate. Remove or coarsen the terms, drop "
                "the rows in this error's row_labels, or use ols.",
                tuple(names),
                labels,
            )
        return CausalregError(
            f"{self.family.name} did not converge within {MAX_ITERATIONS} iterations: {terms} "
            f"still changed the linear predictor in {rows}. Transform the regressors or the offset "
            "if they have extreme values, or remove terms that nearly determine the outcome."
        )


@accept_statsmodels_keywords(*MODEL_KEYWORDS)
def poisson(
    formula: str,
    data: Any,
    weights: ColumnLike = None,
    *,
    singletons: Literal["drop", "keep"] = "drop",
    subset: ColumnLike = None,
) -> GeneralizedLinearModel:
    """Set up a Poisson regression, E[y | x] = exp(x'β).

    The outcome may be any non-negative number. The estimates and the default standard errors need
    only that mean to be right, not the Poisson distribution.

    Parameters
    ----------
    formula : str
        As for `ols`, with absorbed effects. Write an exposure as ``offset(log(exposure))``. Rows
        in absorbed levels whose outcomes are all zero are dropped.
    data : DataFrame
        A pandas, Polars or PyArrow table.
    weights : str, Series or array, optional
        Sampling weights, which multiply each row's log likelihood.
    singletons, subset
        As for `ols`.

    Returns
    -------
    Model
        Call its `fit`. The default covariance is HC2 or CR2 on the working regression;
        ``"classical"`` is the inverse of the expected information.
    """
    design = build_regression_design(formula, data, weights, singletons, subset=subset)
    return _build_model(design, Poisson())


@accept_statsmodels_keywords(*MODEL_KEYWORDS)
def logit(
    formula: str, data: Any, weights: ColumnLike = None, *, subset: ColumnLike = None
) -> GeneralizedLinearModel:
    """Set up a logistic regression, E[y | x] = 1 / (1 + exp(−x'β)).

    Parameters
    ----------
    formula : str
        As for `ols`, without absorbed effects. The outcome is 0/1, Boolean or a proportion.
    data, weights, subset
        As for `poisson`.

    Returns
    -------
    Model
        Call its `fit`. The covariance kinds are as for `poisson`.
    """
    design = build_regression_design(formula, data, weights, "keep", subset=subset)
    return _build_model(design, Logit())


@accept_statsmodels_keywords(*MODEL_KEYWORDS)
def probit(
    formula: str, data: Any, weights: ColumnLike = None, *, subset: ColumnLike = None
) -> GeneralizedLinearModel:
    """Set up a probit regression, E[y | x] = Φ(x'β).

    Parameters
    ----------
    formula, data, weights, subset
        As for `logit`.

    Returns
    -------
    Model
        Call its `fit`. The covariance kinds are as for `poisson`.
    """
    design = build_regression_design(formula, data, weights, "keep", subset=subset)
    return _build_model(design, Probit())


def _build_model(design: Design, family: Family) -> GeneralizedLinearModel:
    """Check that the outcome and the absorbed effects of `design` suit `family`."""
    is_binary = family.max_outcome == 1
    if is_binary and design.absorbed:
        name = design.absorbed[0].name
        raise CausalregError(
            f"{family.name} does not absorb effects or block(): estimating one effect for each "
            f"level of {name!r} biases the slopes when levels have few rows. Use the linear "
            f"probability model, ols; or, if every level has many rows, the regressor C({name})."
        )
    if design.y.min() < 0 or design.y.max() > family.max_outcome:
        is_invalid = (design.y < 0) | (design.y > family.max_outcome)
        requirement = "between 0 and 1" if is_binary else "non-negative"
        raise CausalregError(
            f"{family.name} needs an outcome that is {requirement}, but {design.outcome!r} is not "
            f"in {format_count(is_invalid.sum(), 'row')} (first labels: "
            f"{format_values(design.sample.index[is_invalid])}; first value: "
            f"{design.y[is_invalid][0]:g}). Recode the outcome, or use ols."
        )
    return GeneralizedLinearModel(design, family)
