"""The variance that estimating the covariates' slopes adds to a jump, and hides from residuals."""

from collections.abc import Sequence

import numpy as np

from causalreg.discontinuity.local_polynomial import LocalFit
from causalreg.experiments.working_model import compute_inflation_factor


def compute_covariate_inflation(fits: Sequence[LocalFit], covariate_count: int) -> float:
    """Return (n / (n − k))² for k covariates and n effective rows, or 1 if that is near 1.

    One factor of n / (n − k) is the slopes' error in the jump, and the other their overfitting of
    the residuals. n is (Σw)² / Σw², less the coefficients of the polynomials.
    """
    if not covariate_count:
        return 1.0
    weights = np.concatenate([fit.weights / fit.bandwidth for fit in fits])
    row_count = weights.sum() ** 2 / (weights @ weights) - sum(len(fit.powers) for fit in fits)
    excess = (1 + covariate_count / max(row_count - covariate_count, 1)) ** 2 - 1
    return compute_inflation_factor(excess)
