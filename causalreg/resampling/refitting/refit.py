"""One coefficient and its variance from a full refit, for kinds that have no closed form."""

import numpy as np

from causalreg.cov import Kind
from causalreg.engine import Fit
from causalreg.results.inference import Inference


def estimate_coefficient(
    fit: Fit, column_index: int, kind: Kind | None, *, needs_df: bool = False
) -> tuple[float, float, float]:
    """Return a coefficient, its variance under `kind` and, if `needs_df`, its df.

    A value that is not requested or does not exist is NaN.
    """
    contrast = np.eye(len(fit.coef), 1, -column_index)
    if not fit.estimable(contrast)[0] or fit.df_resid < 1:
        return np.nan, np.nan, np.nan
    estimate = float(fit.coef[column_index])
    if kind is None:
        return estimate, np.nan, np.nan
    variance, df = Inference(fit, kind.estimate(fit)).compute_vcov_and_df(
        fit.r_inverse.T @ contrast, None if needs_df else np.full(1, np.nan)
    )
    return estimate, variance.item(), df.item()
