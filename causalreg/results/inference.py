"""The one path from linear combinations of coefficients to standard errors, df and tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import special

from causalreg._utils.messages import format_values
from causalreg._utils.warning import emit_warning
from causalreg.cov.protocol import Covariance, Kind
from causalreg.cov.rules import MAX_UNIT_LEVERAGE_SHARE
from causalreg.cov.transform import transform_meat
from causalreg.engine import Fit
from causalreg.engine.fit import EPSILON
from causalreg.engine.passes import limit_small_blas_calls
from causalreg.exceptions import CausalregError, UnavailableTestError
from causalreg.inputs import Array
from causalreg.results.joint_test import JointTest as JointTest


@dataclass(frozen=True)
class Inference:
    """A fit under one covariance. Contrasts are the columns of a (coefficients, m) array."""

    fit: Fit
    covariance: Covariance

    @classmethod
    def from_kind(cls, fit: Fit, kind: Kind) -> Inference:
        """Estimate the covariance of `fit` by `kind`, and validate what the kind returns."""
        with limit_small_blas_calls(fit.nobs, fit.rank):
            covariance = kind.estimate(fit)
        if not isinstance(covariance, Covariance) or np.shape(covariance.meat) != (fit.rank,) * 2:
            raise CausalregError(
                f"{kind.name}.estimate must return a Covariance with a "
                f"{fit.rank} × {fit.rank} meat."
            )
        if not fit.ssr:  # the residuals are rounding error
            covariance = replace(transform_meat(covariance, np.zeros_like), unit_leverage=None)
        return cls(fit, replace(covariance, label=covariance.label or kind.name))

    def has_unit_leverage(self, directions: Array) -> Array:
        """Flag the contrasts, in the basis of Q, that rest on a single row or cluster."""
        subspace = self.covariance.unit_leverage
        if subspace is None:
            return np.zeros(directions.shape[1], bool)
        unit_leverage_norms = np.einsum("km,km->m", directions, subspace.projector @ directions)
        norms = np.einsum("km,km->m", directions, directions)
        return np.asarray(unit_leverage_norms > MAX_UNIT_LEVERAGE_SHARE * norms)

    def is_std_error_suppressed(self, directions: Array) -> Array:
        """Flag the contrasts, in the basis of Q, that have no standard error."""
        subspace = self.covariance.unit_leverage
        return self.has_unit_leverage(directions) & bool(subspace and subspace.suppress_std_error)

    def format_unit_leverage_message(self, names: Sequence[str]) -> str:
        """Explain why the standard errors of `names` are missing or too small."""
        subspace = self.covariance.unit_leverage
        assert subspace is not None
        status = "is not available" if subspace.suppress_std_error else "is too small"
        return (
            f"The standard error of {format_values(names)} {status}: the estimate rests on "
            f"{subspace.cause}, whose error no residual shows. Pool that category with another, or "
            "use a randomization test."
        )

    def compute_df(self, directions: Array) -> Array:
        """Return the degrees of freedom of contrasts in the basis of Q."""
        df = self.covariance.df
        return (
            df.each(directions) if hasattr(df, "each") else np.full(directions.shape[1], df, float)
        )

    def compute_vcov_and_df(
        self, directions: Array, df: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the covariance and df of contrasts in the basis of Q; NaN if suppressed."""
        vcov = self.covariance.compute_vcov(directions)
        vcov = (vcov + vcov.T) / 2
        is_zero = self._is_rounding_error(vcov.diagonal(), directions)
        vcov[is_zero] = vcov[:, is_zero] = 0
        is_suppressed = self.is_std_error_suppressed(directions)
        vcov[is_suppressed] = vcov[:, is_suppressed] = np.nan
        return vcov, np.where(
            is_suppressed, np.nan, self.compute_df(directions) if df is None else df
        )

    def compute_std_errors(self, directions: Array) -> Array:
        """Return the standard errors of contrasts in the basis of Q; NaN if suppressed."""
        variances = self.covariance.compute_variances(directions)
        variances = np.where(self._is_rounding_error(variances, directions), 0, variances)
        return np.where(self.is_std_error_suppressed(directions), np.nan, np.sqrt(variances))

    def _is_rounding_error(self, variances: Array, directions: Array) -> Array:
        """Flag `variances` below both the estimates' rounding error and that of a classical one.

        In a group whose outcome is constant, the residuals equal the rounding error of its mean.
        Their ratio would be a large t statistic.
        """
        threshold = min((10 * EPSILON) ** 2 * self.fit.tss, EPSILON * self.fit.scale)
        return np.asarray(variances <= threshold * np.einsum("km,km->m", directions, directions))

    def estimate_contrasts(
        self, contrasts: Array, names: Sequence[str]
    ) -> tuple[Array, Array, Array]:
        """Return the values, covariance and df of `contrasts`, and warn about unit leverage."""
        directions = self.fit.r_inverse.T @ contrasts
        if flagged_names := list(compress(names, self.has_unit_leverage(directions))):
            emit_warning(self.format_unit_leverage_message(flagged_names))
        return self.fit.coef @ contrasts, *self.compute_vcov_and_df(directions)

    def test_jointly(
        self, contrasts: Array, null: Array, chi2: bool = False, each_df: Array | None = None
    ) -> JointTest:
        """Test that `contrasts` equal `null`; raise `UnavailableTestError` if no test exists.

        `each_df` holds the contrasts' own degrees of freedom, if those are known already.
        """
        covariance = self.covariance
        restriction_count = contrasts.shape[1]
        directions = self.fit.r_inverse.T @ contrasts
        basis, upper = np.linalg.qr(directions)
        if candidates := covariance.list_joint_candidates(basis):
            tests = [
                Inference(self.fit, candidate).test_jointly(contrasts, null, chi2, each_df)
                for candidate in candidates
            ]
            return max(tests, key=lambda test: (test.pvalue, -test.statistic))
        wald = self._compute_wald(basis, np.linalg.solve(upper.T, self.fit.coef @ contrasts - null))
        chi2_pvalue = float(special.chdtrc(restriction_count, wald))
        if chi2:
            return JointTest(wald, chi2_pvalue, restriction_count, np.inf, "χ²")
        statistic = wald / restriction_count
        method = "F"
        hotelling_df = None
        if restriction_count > 1 and hasattr(covariance.df, "joint"):
            hotelling_df = covariance.df.joint(basis)
        if hotelling_df is None:
            df = float((self.compute_df(directions) if each_df is None else each_df).min())
        elif hotelling_df > restriction_count - 1:
            method = "HTZ F"
            df = hotelling_df - restriction_count + 1
            statistic *= df / hotelling_df
        else:
            raise self._make_too_few_units_error(restriction_count)
        pvalue = special.fdtrc(restriction_count, df, statistic) if df < np.inf else chi2_pvalue
        return JointTest(statistic, float(pvalue), restriction_count, df, method)

    def _compute_wald(self, basis: Array, deviations: Array) -> float:
        """Return the Wald statistic of `deviations` from the null along an orthonormal `basis`."""
        if not self.fit.ssr:
            raise UnavailableTestError("the fit is perfect")
        subspace = self.covariance.unit_leverage
        if subspace:
            max_share = np.linalg.eigvalsh(basis.T @ subspace.projector @ basis)[-1]
            if max_share > MAX_UNIT_LEVERAGE_SHARE:
                raise UnavailableTestError(f"a restriction rests on {subspace.cause}")
        cluster_count = min((groups.count for groups in self.covariance.clusters), default=np.inf)
        values, vectors = np.linalg.eigh(basis.T @ self.covariance.meat @ basis)
        is_singular = values[0] <= 1e-12 * values[-1] or self._is_rounding_error(values, basis)[0]
        if len(values) >= cluster_count or is_singular:
            raise self._make_too_few_units_error(len(values))
        return float(np.sum((vectors.T @ deviations) ** 2 / values))

    def _make_too_few_units_error(self, restriction_count: int) -> UnavailableTestError:
        units = "clusters" if self.covariance.clusters else "observations"
        return UnavailableTestError(
            f"too few {units} inform {restriction_count} restrictions", "Test fewer at once."
        )
