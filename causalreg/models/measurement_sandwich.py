"""HC2 for a regression corrected for measurement error, and the rule for when it is needed."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalreg.cov.independent import HC2
from causalreg.cov.protocol import Covariance, Kind
from causalreg.cov.row_leverage import RowLeverage, build_row_leverage
from causalreg.cov.transform import transform_df
from causalreg.engine import Block, Fit
from causalreg.inputs import Array

_MIN_DF_FOR_HC1 = 30  # at this many, a 5% test with HC1 and n − K df rejects about 6%


@dataclass(frozen=True)
class CorrectedHC2(Kind):
    """The corrected scores over 1 − leverage, with the df of `base` for the corrected contrasts."""

    dependence = "none"
    supports_bread = True

    base: HC2

    @property
    def name(self) -> str:
        """The name in ``Results.cov_type``."""
        return "HC2"

    def estimate(self, fit: Fit) -> Covariance:
        """Replace the meat and the df of `base`."""
        assert fit.bread is not None
        covariance = self.base.estimate(fit)
        meat = fit.sum(partial(_sum_adjusted_scores, leverage=build_row_leverage(fit)))
        if covariance.unit_leverage is not None:
            meat += fit.scale * covariance.unit_leverage.projector
        return transform_df(replace(covariance, meat=meat), fit.bread)


def select_row_kind(fit: Fit) -> str:
    """Return ``"HC1"`` if many rows inform every coefficient, and otherwise ``"HC2"``."""
    covariance = HC2(df="effective").estimate(fit)
    df = covariance.coefficient_df
    if df is None:
        assert not isinstance(covariance.df, int | float)
        df = covariance.df.each(fit.r_inverse[fit.kept].T)
    is_small = df.min() < _MIN_DF_FOR_HC1 * (1 - 1e-9)
    return "HC2" if is_small or covariance.unit_leverage is not None else "HC1"


def _sum_adjusted_scores(block: Block, leverage: RowLeverage) -> Array:
    scores, one_minus_leverage = block.scores, 1 - leverage.compute(block)
    divisors = np.where(one_minus_leverage < block.fit.tolerance, np.inf, one_minus_leverage)
    return scores.T / divisors @ scores
