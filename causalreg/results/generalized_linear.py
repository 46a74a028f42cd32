"""The results of `poisson`, `logit` and `probit`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from causalreg._utils.validation import check_choice
from causalreg.engine.families import Family
from causalreg.engine.irls import Likelihood, LikelihoodFit, maximize_likelihood
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.results.prediction import Prediction, predict_series, predict_with_errors
from causalreg.results.regression import Results
from causalreg.results.statsmodels_keywords import accept_statsmodels_keywords
from causalreg.tables import format_number


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GeneralizedLinearResults(Results):
    """A fit by maximum likelihood. Its sums of squares and R² are NaN; see `prsquared`."""

    @property
    def family(self) -> Family:
        """The likelihood and the link."""
        return self._likelihood.family

    @property
    def iterations(self) -> int:
        """The number of Newton iterations."""
        return self._maximum.iteration_count

    @property
    def linear_predictor(self) -> pd.Series:
        """x'β in the fitted rows, with any offset and absorbed effects."""
        return self._to_row_series(self._maximum.eta.copy())

    @property
    def fittedvalues(self) -> pd.Series:
        """The expected outcome in the fitted rows."""
        return self._to_row_series(self.family.compute_mean(self._maximum.eta))

    @property
    def resid(self) -> pd.Series:
        """The outcome less `fittedvalues`."""
        return self.design.y - self.fittedvalues

    @property
    def resid_pearson(self) -> pd.Series:
        """`resid` over its standard deviation under the likelihood and the weights."""
        variances = self.family.compute_variance(self._maximum.eta)
        weights = 1 if self.design.weights is None else self.design.weights
        return self.resid * np.sqrt(weights / np.maximum(variances, 1e-300))

    @property
    def pearson_chi2(self) -> float:
        """The sum of squares of `resid_pearson`. Over `df_resid`, it estimates the dispersion."""
        return float((self.resid_pearson**2).sum())

    @cached_property
    def llf(self) -> float:
        """The weighted log likelihood."""
        return self._likelihood.compute_log_kernel(self._maximum.eta) + self._log_constant

    @cached_property
    def llnull(self) -> float:
        """The log likelihood with only an intercept, and any offset."""
        likelihood, y = self._likelihood, self.design.y
        if likelihood.offset is None:
            eta = self.family.apply_link(np.average(y, weights=self.design.weights, keepdims=True))
        else:
            problem = replace(
                likelihood.problem, x=BlockMatrix(len(y), ((),)), elimination_order=None
            )
            maximum = maximize_likelihood(replace(likelihood, problem=problem, factors=()))
            if not isinstance(maximum, LikelihoodFit):
                return np.nan
            eta = maximum.eta
        return likelihood.compute_log_kernel(eta) + self._log_constant

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R², 1 − `llf` / `llnull`."""
        return 1 - self.llf / self.llnull

    @property
    def deviance(self) -> float:
        """Twice the log likelihood of the saturated model less `llf`."""
        saturated = self.family.compute_saturated_log_kernel(self.design.y)
        return 2 * (self._likelihood.sum_rows(saturated) + self._log_constant - self.llf)

    @property
    def null_deviance(self) -> float:
        """The deviance of the model of `llnull`."""
        return self.deviance + 2 * (self.llf - self.llnull)

    @property
    def ssr(self) -> float:
        """NaN, since no sum of squares is minimized."""
        return np.nan

    centered_tss = rsquared = rsquared_within = residual_sd = ssr

    def glance(self) -> pd.DataFrame:
        """Return the statistics of the whole fit, in one row."""
        row = (
            super().glance().drop(columns=["rsquared", "rsquared_adj", "rsquared_within", "sigma"])
        )
        return row.assign(prsquared=self.prsquared, deviance=self.deviance)

    @accept_statsmodels_keywords("exog", "transform")
    def predict(self, new: Any = None, which: Literal["mean", "linear"] = "mean") -> pd.Series:
        """Return the expected outcome, or the linear predictor, in `new` or in the fitted rows."""
        is_linear = check_choice(which, "which", ("mean", "linear")) == "linear"
        if new is None:
            return self.linear_predictor if is_linear else self.fittedvalues
        eta = predict_series(self.design, self.solution, new)
        return eta if is_linear else self.family.compute_mean(eta)

    @accept_statsmodels_keywords("exog", "transform")
    def get_prediction(self, new: Any = None, weights: ColumnLike = None) -> Any:
        """Return a `MeanPrediction` for the rows of `new`, or for the fitted rows."""
        if weights is not None:
            raise CausalregError(
                f"weights= applies to intervals for new observations, which get_prediction does "
                f"not give after {self.family.name}. Remove it."
            )
        linear = predict_with_errors(self.design, self.inference, new, None, np.nan)
        return MeanPrediction(linear, self.family)

    @property
    def _likelihood(self) -> Likelihood:
        self.design.sample.check_unchanged()
        likelihood: Likelihood = self.model.likelihood
        return likelihood

    @property
    def _maximum(self) -> LikelihoodFit:
        maximum: LikelihoodFit = self.model.maximum
        return maximum

    @cached_property
    def _log_constant(self) -> float:
        return self._likelihood.sum_rows(self.family.compute_log_constant(self.design.y))

    def _to_row_series(self, values: Array) -> pd.Series:
        return self.design.to_row_series(lambda _: values)

    def _format_fit_statistics(self) -> str:
        return (
            f"Pseudo R² = {format_number(self.prsquared)}; log likelihood = {self.llf:,.2f}; "
            f"deviance = {self.deviance:,.2f} on {self.df_resid:,} df"
        )


@dataclass(frozen=True, eq=False, repr=False)
class MeanPrediction:
    """Expected outcomes with confidence intervals. There are none for new observations."""

    _linear: Prediction
    _family: Family

    @property
    def predicted_mean(self) -> pd.Series:
        """The expected outcomes."""
        return self._family.compute_mean(self._linear.predicted_mean)

    @property
    def se_mean(self) -> pd.Series:
        """Their standard errors, by the delta method."""
        slopes, _ = self._family.differentiate_mean(self._linear.predicted_mean.to_numpy())
        return self._linear.se_mean * slopes

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the 1 − `alpha` intervals of the linear predictor, transformed to the mean."""
        return self._family.compute_mean(self._linear.conf_int(alpha=alpha))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the mean, its standard error and its 1 − `alpha` interval in each row."""
        frame = self.conf_int(alpha).set_axis(["mean_ci_lower", "mean_ci_upper"], axis=1)
        frame.insert(0, "mean", self.predicted_mean.to_numpy())
        frame.insert(1, "mean_se", self.se_mean.to_numpy())
        return frame

    def __repr__(self) -> str:
        return repr(self.summary_frame())
