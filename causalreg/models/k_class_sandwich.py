"""Any sandwich of two-stage least squares, with the bread of LIML or Fuller's estimator."""

from dataclasses import dataclass, replace

from causalreg.cov.protocol import Covariance, Kind
from causalreg.cov.transform import transform_df, transform_meat
from causalreg.engine import Fit
from causalreg.exceptions import CausalregError


@dataclass(frozen=True, eq=False)
class KClassSandwich(Kind):
    """The `base` kind on the projected regressors and the k-class residuals, times the bread."""

    base: Kind

    @property
    def name(self) -> str:
        """The name in ``Results.cov_type``."""
        return self.base.name

    def estimate(self, fit: Fit) -> Covariance:
        """Apply `base` without the bread, and then multiply its meat and its contrasts."""
        bread = fit.bread
        assert bread is not None
        if self.base.is_resampled or self.base.is_leave_one_out:
            raise CausalregError(
                f"cov_type={self.name!r} refits two-stage least squares, so it does not apply to "
                f"{fit.capabilities.estimator}. Use the default, HC2 or CR2, or method='2sls'."
            )
        covariance = self.base.estimate(replace(fit, bread=None))
        if self.base.is_homoskedastic:  # the textbook form, σ̂² (X'(I − κM)X)⁻¹
            return transform_meat(covariance, lambda meat: meat @ bread)
        return transform_df(transform_meat(covariance, lambda meat: bread @ meat @ bread), bread)
