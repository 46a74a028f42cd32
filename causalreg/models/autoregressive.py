"""Inference after Prais–Winsten on a single series, allowing for the bias and variance of ρ.

The residuals' autocorrelation is biased towards zero or below, most of all with a trend among the
regressors. The covariance is therefore evaluated at the restricted maximum likelihood (REML)
estimate of ρ, and its degrees of freedom are Satterthwaite's, from the variance of that estimate.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy import special

from causalreg.cov.protocol import Covariance, Kind
from causalreg.engine import Fit
from causalreg.engine.whitening import PraisWinsten
from causalreg.exceptions import CausalregError
from causalreg.formula import Design
from causalreg.inputs import Array
from causalreg.inputs.time_index import TimeIndex
from causalreg.tables import format_number

_COMPLEX_STEP = 1e-30
_UNIT_ROOT_SD = 3.0  # near ρ = 1, the standard deviation of its estimate times the series length


@dataclass(frozen=True, eq=False)
class RestrictedAR1(Kind):
    """The AR(1) covariance at the REML estimate of ρ. `fgls` constructs it."""

    dependence = "serial"
    name: ClassVar[str] = "AR(1) REML"

    design: Design = field(repr=False)
    whitening: PraisWinsten = field(repr=False)

    def estimate(self, fit: Fit) -> Covariance:
        """Add the error that ρ passes on to the coefficients to their GLS covariance."""
        if fit.problem.correlation_blocks is not self.whitening.correlation_blocks:
            raise CausalregError(
                f"The covariance kind {self.name} belongs to the fgls fit that made it. Leave out "
                "cov_type, or pass 'classical'."
            )
        columns = self.design.x.dot(np.column_stack([fit.r_inverse, fit.coef]))
        columns[-1] = (self.design.response - columns[-1]) / np.sqrt(fit.scale)
        likelihood = _RestrictedLikelihood(columns, self.whitening.time_index, fit.df_resid)
        rho = likelihood.maximize(self.whitening.rho)
        effective_length = max(likelihood.pair_count - fit.rank, 1)
        rho_variance = (1 - rho**2) / effective_length + (_UNIT_ROOT_SD / effective_length) ** 2
        shift, vcov, _ = likelihood.solve(rho + 1j * _COMPLEX_STEP)
        shift_slope, vcov_slope = shift.imag / _COMPLEX_STEP, vcov.imag / _COMPLEX_STEP
        meat = vcov.real + np.outer(shift.real, shift.real)
        meat += rho_variance * np.outer(shift_slope, shift_slope)
        note = (
            f"The standard errors use the REML estimate ρ = {format_number(rho)}, and the degrees "
            "of freedom allow for its sampling error."
        )
        df = _DeltaMethodDf(vcov.real, vcov_slope, rho_variance, fit.df_resid)
        return Covariance(fit.scale * meat, df, notes=(note,))


class _RestrictedLikelihood:
    """The restricted likelihood of ρ, from one Gram matrix for each distinct gap between rows.

    `columns` holds the regressors and then the residuals, not whitened, as rows. A complex `rho`
    gives derivatives in the imaginary parts, exact to rounding error.
    """

    def __init__(self, columns: Array, time_index: TimeIndex, df_resid: int) -> None:
        row_gaps = time_index.to_data_order(time_index.gaps)
        order = np.argsort(row_gaps, kind="stable")
        self.gaps, starts, self.counts = np.unique(
            row_gaps[order], return_index=True, return_counts=True
        )
        self.df_resid, self.width = df_resid, len(columns)
        self.pair_count = int(np.count_nonzero(row_gaps))
        self.period_count = int(row_gaps.sum()) + 1
        self.grams = np.zeros((len(self.gaps), 2 * self.width, 2 * self.width))
        for gram, rows in zip(self.grams, np.split(order, starts[1:])):
            for block_rows in np.array_split(rows, len(rows) // 4096 + 1):
                lagged = columns[:, time_index.previous_row_indices[block_rows]]
                # Differences avoid cancellation as ρ approaches 1.
                stacked = np.vstack([columns[:, block_rows] - lagged, lagged])
                gram += stacked @ stacked.T

    def solve(self, rho: complex) -> tuple[Array, Array, complex]:
        """Return the GLS coefficients, their covariance and the derivative of the deviance."""
        # A large power of a negative complex number loses its tiny imaginary part, so use |ρ|.
        sign = -1.0 if rho.real < 0 else 1.0
        correlations = np.where(self.gaps > 0, sign**self.gaps * (sign * rho) ** self.gaps, 0)
        precisions, lag_factors = (1 - rho**2) / (1 - correlations**2), 1 - correlations
        factors = np.array([np.ones_like(lag_factors), lag_factors])
        blocks = self.grams.reshape(-1, 2, self.width, 2, self.width)
        gram = np.einsum("abg,gaibj->ij", precisions * factors[:, None] * factors, blocks)
        inverse = np.linalg.inv(gram[:-1, :-1])
        coefficients = inverse @ gram[:-1, -1]
        ssr = gram[-1, -1] - gram[-1, :-1] @ coefficients
        slope = self.df_resid * ssr.imag / ssr.real
        slope -= self.counts @ (precisions.imag / precisions.real)
        slope += np.sum(inverse.real * gram[:-1, :-1].imag)
        return coefficients, inverse * ssr / self.df_resid, slope / _COMPLEX_STEP

    def maximize(self, start: float) -> float:
        """Return the local maximum uphill from `start`, or the limit |ρ| = 1 − 0.1 / periods."""
        from scipy.optimize import brentq

        def compute_slope(rho: float) -> float:
            return self.solve(rho + 1j * _COMPLEX_STEP)[2].real

        direction = -np.sign(compute_slope(start))
        limit = max(1 - 0.1 / self.period_count, abs(start))
        lower = start
        while direction and direction * lower < limit:
            upper = float(np.clip(np.tanh(np.arctanh(lower) + 0.3 * direction), -limit, limit))
            if direction * compute_slope(upper) >= 0:
                return float(brentq(compute_slope, lower, upper, xtol=1e-14))
            lower = upper
        return lower


@dataclass(frozen=True, eq=False)
class _DeltaMethodDf:
    """Satterthwaite's df for a covariance `vcov` with the derivative `vcov_slope` in ρ."""

    vcov: Array
    vcov_slope: Array
    rho_variance: float
    df_resid: int

    def each(self, contrasts: Array) -> Array:
        variances = np.einsum("km,km->m", contrasts, self.vcov @ contrasts)
        slopes = np.einsum("km,km->m", contrasts, self.vcov_slope @ contrasts)
        return self._compute_df((slopes / np.maximum(variances, 1e-300)) ** 2)

    def joint(self, contrasts: Array) -> float:
        """Return the df of the Hotelling's T² whose 5% critical value is that of F(q, df).

        ρ and σ² rescale the covariance, so the statistic is F-distributed rather than T².
        """
        from scipy.optimize import brentq

        count = contrasts.shape[1]
        relative = np.linalg.solve(
            contrasts.T @ self.vcov @ contrasts, contrasts.T @ self.vcov_slope @ contrasts
        )
        df = float(self._compute_df(np.sum(relative * relative.T) / count))
        critical_value = special.fdtri(count, df, 0.95)

        def compute_excess(denominator_df: float) -> float:
            scale = 1 + (count - 1) / denominator_df
            return float(scale * special.fdtri(count, denominator_df, 0.95) - critical_value)

        upper = 100.0 * count * df
        return float(
            count - 1.0 + (brentq(compute_excess, df, upper) if df < 1e6 and count > 1 else df)
        )

    def _compute_df(self, squared_log_slope: Array) -> Array:
        return np.maximum(1 / (1 / self.df_resid + self.rho_variance * squared_log_slope / 2), 1)
