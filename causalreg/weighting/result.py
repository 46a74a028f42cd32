"""The result of `estimate_ate`: the effect, its weights and their diagnostics."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalreg.experiments.balance_table import Balance
from causalreg.experiments.covariates import build_balance_columns
from causalreg.experiments.weighted_balance import build_weighted_balance
from causalreg.inputs import Array
from causalreg.results import Estimates
from causalreg.weighting.weights import WeightingSample


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WeightingEstimates(Estimates):
    """An average treatment effect by weighting."""

    _sample: WeightingSample
    _outcomes: Array
    _weights: Array
    _scores: Array

    @property
    def weights(self) -> pd.Series:
        """The weight of each row used. In each arm they sum to the number of target rows."""
        return self._label_rows(self._weights, "weights")

    @property
    def propensity(self) -> pd.Series:
        """The logit's probability of treatment in each row used."""
        return self._label_rows(self._scores, "propensity")

    @property
    def overlap(self) -> pd.DataFrame:
        """For each arm: its rows, effective sample size, propensity range and largest weight."""
        rows = summarize_overlap(self._sample.is_treated, self._weights, self._scores)
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def effective_sample_size(self) -> pd.Series:
        """Kish's (Σw)² / Σw² in each arm."""
        return self.overlap["effective_sample_size"]

    def balance(self) -> Balance:
        """Compare the covariates of treated and controls, before and after weighting.

        Both differences are in unweighted standard deviations: for the ATE the two arms' pooled,
        and for the ATT the treated rows', unless those are constant.
        """
        design, is_treated = self._sample.covariates, self._sample.is_treated
        design.sample.check_unchanged()
        names, x = build_balance_columns(design)
        origin = x[:, 0].copy()
        x -= origin[:, None]  # so that a constant column has a difference of exactly 0
        variances = np.array([x[:, mask].var(axis=1, ddof=1) for mask in (is_treated, ~is_treated)])
        scales, reference = np.sqrt(variances.mean(axis=0)), "the two arms' pooled"
        if self._sample.estimand == "ATT":
            scales = np.where(variances[0] > 0, np.sqrt(variances[0]), scales)
            reference = "the treated rows'"
        return build_weighted_balance(
            names,
            x,
            origin,
            scales,
            is_treated,
            self._weights,
            facts=self.about.header_fields,
            notes=(f"Differences are in {reference} standard deviations, without weights.",),
        )

    def get_outcomes(self, is_untreated_only: bool = False) -> tuple[Array, Array]:
        """Return the outcome of each row used, or of each control, with the weights of its mean.

        All rows count equally. The controls have their `weights`, so they represent the target.
        """
        self._sample.covariates.sample.check_unchanged()
        if not is_untreated_only:
            return self._outcomes.copy(), np.ones(len(self._outcomes))
        is_control = ~self._sample.is_treated
        return self._outcomes[is_control], self._weights[is_control]

    def _label_rows(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self._sample.covariates.sample.index, name=name, copy=True)


def summarize_overlap(
    is_treated: Array, weights: Array, scores: Array
) -> dict[str, dict[str, float]]:
    """Return the rows of `WeightingEstimates.overlap`, from the weights and propensities."""
    rows = {}
    for arm, mask in (("treated", is_treated), ("control", ~is_treated)):
        shares, arm_scores = weights[mask] / weights[mask].sum(), scores[mask]
        rows[arm] = {
            "row_count": len(shares),
            "effective_sample_size": 1 / (shares @ shares),
            "min_propensity": arm_scores.min(),
            "max_propensity": arm_scores.max(),
            "max_weight_share": shares.max(),
        }
    return rows
