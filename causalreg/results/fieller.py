"""The test of a ratio whose denominator is imprecise, where the delta method rejects too often."""

import math
from dataclasses import dataclass

from scipy import special

from causalreg.inputs import Array
from causalreg.results.confidence_sets import ConfidenceSet


@dataclass(frozen=True, eq=False)
class RatioTest:
    """An `InvertedTest` that rejects only where the delta method and Fieller's test both do.

    Fieller's test of a / b = c is the linear test of a − c b = 0. Used alone below a threshold on
    the denominator, it would add its rejections to those of the delta method in the other tail.

    Attributes
    ----------
    vcov : ndarray
        The 2 × 2 covariance of the linearized ratio and of the denominator divided by its estimate.
    """

    vcov: Array
    df: float

    def compute_pvalue(self, displacement: float) -> float:
        """Return the larger p-value of the estimate plus `displacement`."""
        (variance, covariance), (_, relative_variance) = self.vcov.tolist()
        excess = displacement * (displacement * relative_variance - 2 * covariance)
        statistic = displacement / math.sqrt(variance + max(excess, 0))
        return float(2 * special.stdtr(self.df, -abs(statistic)))

    def compute_confidence_set(self, alpha: float) -> ConfidenceSet:
        """Return the union of the delta method's interval and Fieller's set, as displacements."""
        (variance, covariance), (_, relative_variance) = self.vcov.tolist()
        critical_value = -float(special.stdtrit(min(self.df, 1e15), alpha / 2))
        margin = critical_value * math.sqrt(variance)
        # Fieller's set is where curvature · d² + 2 · covariance · d ≤ variance.
        curvature = 1 / critical_value**2 - relative_variance
        discriminant = covariance**2 + curvature * variance
        if discriminant <= 0 or not curvature:
            return [(-math.inf, math.inf)]
        root = math.sqrt(discriminant)
        low, high = sorted((-covariance + sign * root) / curvature for sign in (-1, 1))
        if curvature > 0:
            return [(min(low, -margin), max(high, margin))]
        low, high = (max(low, margin), high) if low > 0 else (low, min(high, -margin))
        return [(-math.inf, low), (high, math.inf)] if low < high else [(-math.inf, math.inf)]
