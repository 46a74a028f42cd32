"""The statistics of a whole regression: sums of squares, R², the overall test and likelihood."""

from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from causalreg.cov.protocol import Kind
from causalreg.engine import Capability, Fit
from causalreg.exceptions import CausalregError
from causalreg.formula import INTERCEPT, Design
from causalreg.inputs import Array
from causalreg.results.estimates import Estimates
from causalreg.results.inference import Inference, JointTest
from causalreg.tables import format_number


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionEstimates(Estimates):
    """The coefficients of a regression with its goodness of fit. `Results` describes the fields."""

    model: Any
    kind: Kind
    inference: Inference

    @property
    def design(self) -> Design:
        """The formula as applied to the data."""
        design: Design = self.model.design
        return design

    @property
    def solution(self) -> Fit:
        """The solved least-squares problem."""
        return self.inference.fit

    @property
    def cov_type(self) -> str:
        """The covariance kind's name."""
        return self.kind.name

    def test_contrasts(
        self, contrasts: Array, null: Array, chi2: bool = False, each_df: Array | None = None
    ) -> JointTest:
        """Test jointly that the columns of a (coefficients, m) array have the values `null`."""
        return self.inference.test_jointly(contrasts, null, chi2, each_df)

    @property
    def df_model(self) -> int:
        """The number of coefficients estimated, without the intercept or absorbed effects."""
        return len(self._slope_indices)

    @property
    def df_resid(self) -> int:
        """The observations less all parameters, absorbed effects included."""
        return self.solution.df_resid

    @property
    def ssr(self) -> float:
        """The weighted sum of squared residuals."""
        return self.solution.ssr

    @property
    def scale(self) -> float:
        """The residual variance, σ̂²."""
        return self.solution.scale

    @cached_property
    def residual_sd(self) -> float:
        """σ̂ on the outcome's scale: under weights, √(Σwe²/Σw · n/(n − K)), else √`scale`."""
        fit = self.solution
        is_rescaled = fit.problem.weighted and fit.problem.correlation_blocks is None
        if not (self.about.weights and is_rescaled) or fit.dispersion is not None:
            return float(np.sqrt(self.scale))
        total_weight = fit.problem.map_reduce(lambda part: np.asarray(part.weights).sum(), add)
        return float(np.sqrt(self.scale * fit.nobs / total_weight))

    @cached_property
    def centered_tss(self) -> float:
        """The weighted sum of squares of the outcome about its mean."""
        if self.names[:1] == (INTERCEPT,) and self.solution.problem.absorbed is None:
            return self.solution.ssr_first_column
        return float(self.model.constant_only().ssr)

    @property
    def ess(self) -> float:
        """The explained sum of squares."""
        return self._tss - self.ssr

    @property
    def rsquared(self) -> float:
        """R²: centred, or uncentred when the formula has no intercept."""
        return self.ess / self._tss if self._tss else np.nan

    @property
    def rsquared_adj(self) -> float:
        """R² adjusted for the number of parameters."""
        return 1 - (1 - self.rsquared) * (self.nobs - self.has_constant) / self.df_resid

    @property
    def rsquared_within(self) -> float:
        """R² once the absorbed effects are taken out; NaN without any."""
        fit = self.solution
        return 1 - fit.ssr / fit.tss if fit.problem.absorbed and fit.tss else np.nan

    @property
    def fvalue(self) -> float:
        """The F statistic for all slopes, under the fit's covariance; NaN if there is none."""
        return getattr(self._overall_test, "statistic", np.nan)

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return getattr(self._overall_test, "pvalue", np.nan)

    @cached_property
    def llf(self) -> float:
        """The Gaussian log likelihood; NaN for a perfect fit, and for estimators without one."""
        fit = self.solution
        if not fit.ssr or Capability.GAUSSIAN_LIKELIHOOD not in fit.capabilities:
            return np.nan
        log_det = fit.problem.log_det
        if fit.problem.weighted:
            log_det -= fit.problem.map_reduce(lambda part: np.log(part.weights).sum(), add)  # type: ignore[arg-type]
        return float(-self.nobs * (np.log(2 * np.pi * fit.ssr / self.nobs) + 1) - log_det) / 2

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in statsmodels, σ is not counted as a parameter."""
        return -2 * self.llf + 2 * (self.nobs - self.df_resid)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with the parameters counted as in `aic`."""
        return -2 * self.llf + float(np.log(self.nobs)) * (self.nobs - self.df_resid)

    def glance(self) -> pd.DataFrame:
        """Return the statistics of the whole fit, in one row."""
        names = "nobs df_model df_resid rsquared rsquared_adj rsquared_within fvalue f_pvalue"
        row = {name: getattr(self, name) for name in [*names.split(), "llf", "aic", "bic"]}
        clusters = min((count for _, count in self.about.clusters), default=np.nan)
        other_columns = {
            "sigma": np.sqrt(self.scale),
            "cov_type": self.cov_type,
            "n_clusters": clusters,
        }
        return pd.DataFrame([row | other_columns])

    @property
    def has_constant(self) -> bool:
        """Whether there is an intercept or an absorbed effect, so that R² is centred."""
        return self.design.spec.intercept or self.design.spec.absorbs_intercept

    @property
    def _tss(self) -> float:
        return self.centered_tss if self.has_constant else self.solution.tss

    @property
    def _slope_indices(self) -> list[int]:
        return [index for index in self.solution.kept if self.names[index] != INTERCEPT]

    @cached_property
    def _overall_test(self) -> JointTest | str:
        """The test of all slopes, or why there is none."""
        if not self._slope_indices:
            return "there are no slopes to test"
        contrasts = np.eye(len(self.names))[:, self._slope_indices]
        try:
            return self.test_contrasts(
                contrasts, np.zeros(self.df_model), each_df=self.df[self._slope_indices]
            )
        except CausalregError as error:
            return error.reason

    def _format_fit_statistics(self) -> str:
        shares = {"R²" if self.has_constant else "Uncentred R²": self.rsquared}
        shares["adjusted"] = self.rsquared_adj
        if self.solution.problem.absorbed:
            shares["within"] = self.rsquared_within
        fit = ", ".join(f"{name} = {format_number(value)}" for name, value in shares.items())
        sigma = f"σ̂ = {format_number(self.residual_sd)} on {self.df_resid:,} df"
        return f"{fit}; {sigma}"

    def _build_footer(self) -> tuple[str, ...]:
        test = self._overall_test
        overall = f"F test not available: {test}." if isinstance(test, str) else str(test)
        return (self._format_fit_statistics(), overall, *self.about.notes)
