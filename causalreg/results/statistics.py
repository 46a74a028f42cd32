"""The statistics of a whole fit that a table can show, and their names."""

import math
from numbers import Real
from typing import Any

import numpy as np

from causalreg.tables import join_cells, make_italic

_R2 = join_cells(make_italic("R"), "²")

LABELS = {
    "nobs": "Observations",
    "rsquared": _R2,
    "rsquared_adj": join_cells("Adjusted ", _R2),
    "rsquared_within": join_cells("Within ", _R2),
    "prsquared": join_cells("Pseudo ", _R2),
    "sigma": "Residual SD",
    "fvalue": join_cells(make_italic("F"), " statistic"),
    "f_pvalue": join_cells(make_italic("F"), " test ", make_italic("p"), "-value"),
    "llf": "Log likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "df_model": "Model df",
    "df_resid": "Residual df",
}
# What other packages call them.
ALIASES = {
    "n": "nobs",
    "r2": "rsquared",
    "adj_r2": "rsquared_adj",
    "r2_adj": "rsquared_adj",
    "r2_within": "rsquared_within",
    "pseudo_r2": "prsquared",
    "f": "fvalue",
    "ll": "llf",
    "se_type": "cov_type",
    "n_clusters": "clusters",
}


def get_statistic(fit: Any, key: str) -> float | None:
    """Read one of `LABELS` from our results or statsmodels'. None means that it has none."""
    if key == "sigma" and hasattr(fit, "residual_sd"):
        return get_statistic(fit, "residual_sd")
    value = getattr(fit, "scale" if key == "sigma" else key, None)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, Real) or math.isnan(value):
        return None
    if key == "sigma":  # the scale of a logit, say, is no residual variance
        return math.sqrt(value) if get_statistic(fit, "ssr") is not None else None
    is_count = key in ("nobs", "df_model", "df_resid") and float(value).is_integer()
    return round(float(value)) if is_count else float(value)
