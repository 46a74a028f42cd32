"""Tests of linear restrictions on endogenous coefficients that need no instrument strength."""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from causalreg._utils.limits import compute_batch_size
from causalreg.cov.rules import normalize_columns
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.models.weak_instruments.inversion import invert_pvalue_function
from causalreg.models.weak_instruments.likelihood_ratio import compute_clr_test
from causalreg.models.weak_instruments.moments import ReducedFormMoments
from causalreg.models.weak_instruments.projection import minimize_wald_statistic
from causalreg.results import JointTest
from causalreg.results.confidence_sets import ConfidenceSet

NEGLIGIBLE_SHARE = 1e-9  # of a contrast's standard error; a smaller part is rounding error


class RestrictionTest:
    """The test of the columns of `contrasts`, a (coefficients, restrictions) array.

    A restriction on endogenous coefficients alone constrains the weights of `ReducedFormMoments`.
    One that involves controls adds a moment: given β, the controls' coefficients are those of the
    regression of y − D β on the controls. The constructor raises if no test exists. If
    `use_clr` is false, the test is Anderson–Rubin even where the CLR test applies.
    """

    def __init__(self, moments: ReducedFormMoments, contrasts: Array, use_clr: bool = True) -> None:
        self.moments = moments
        fit, stage = moments.fit, moments.stage
        directions = stage.instruments.r_inverse[: stage.control_count].T @ np.delete(
            contrasts, stage.endogenous, axis=0
        )
        directions[-moments.instrument_count :] = 0
        norms = np.linalg.norm(directions, axis=0)
        total_norms = np.linalg.norm(fit.r_inverse.T @ contrasts, axis=0)
        has_controls = norms > NEGLIGIBLE_SHARE * total_norms
        directions *= has_controls
        left, singular_values, right = np.linalg.svd(normalize_columns(directions))
        self.added_count = int(np.sum(singular_values > NEGLIGIBLE_SHARE))

        # `rotation` recombines the restrictions: first the added moments, then the constraints.
        self.rotation = right / np.where(has_controls, norms, total_norms)
        self.rotation[: self.added_count] /= singular_values[: self.added_count, None]
        slopes = directions.T @ moments.coordinates[:, 1:]
        self.slopes = slopes - contrasts[moments.endogenous].T / moments.scales[1:]
        self.directions = np.hstack([moments.excluded_directions, left[:, : self.added_count]])
        self.free_count = len(moments.endogenous) - (contrasts.shape[1] - self.added_count)

        if self.added_count:
            df = moments.compute_denominator_df(self.directions)
        elif isinstance(moments.excluded_df, CausalregError):
            raise copy(moments.excluded_df)
        else:
            df = moments.excluded_df
        self.candidate_df = np.minimum(df, 1e15)
        self.is_clr = len(moments.endogenous) == 1 < moments.instrument_count
        self.is_clr &= use_clr and not self.added_count

    @property
    def name(self) -> str:
        """The name of the test."""
        if self.is_clr:
            return "conditional likelihood-ratio"
        return "projected Anderson–Rubin" if self.free_count else "Anderson–Rubin"

    def run_test(self, displacements: Array) -> JointTest:
        """Test that the contrasts differ from their estimates by `displacements`."""
        statistic, pvalue, df_denom = self.evaluate_hypotheses(displacements[None])[:, 0].tolist()
        df_num = 1 if self.is_clr else self.directions.shape[1]
        method = "CLR" if self.is_clr else f"{self.name[0].upper()}{self.name[1:]} F"
        return JointTest(statistic, pvalue, df_num, df_denom, method)

    def evaluate_hypotheses(self, displacements: Array) -> Array:
        """Return the statistics, p-values and denominator df for (hypotheses, restrictions)."""
        cells = (self.directions.shape[1] * (1 + 2 * self.free_count)) ** 2
        step = compute_batch_size(cells)
        batches = np.split(displacements, range(step, len(displacements), step))
        return np.hstack([self._evaluate_batch(batch) for batch in batches])

    @cached_property
    def _blocks(self) -> Array:
        return np.asarray(self.directions.T @ self.moments.blocks @ self.directions)

    def _evaluate_batch(self, displacements: Array) -> Array:
        moments, count = self.moments, len(displacements)
        # Each restriction holds where its row is orthogonal to the column weights.
        rows = np.empty((*displacements.shape, len(moments.scales)))
        rows[:, :, 0], rows[:, :, 1:] = -displacements / moments.scales[0], self.slopes
        added, constraints = np.split(self.rotation @ rows, [self.added_count], axis=1)
        basis = np.linalg.qr(constraints.mT, "complete")[0][:, :, constraints.shape[1] :]
        excluded = moments.coordinates[-moments.instrument_count :]
        coordinates = np.concatenate([np.tile(excluded, (count, 1, 1)), added], axis=1)
        df_num = self.directions.shape[1]
        tests = np.empty((len(self.candidate_df), 3, count))
        for candidate, (blocks, df) in enumerate(zip(self._blocks, self.candidate_df, strict=True)):
            if self.is_clr:
                conditioning = moments.conditioning_blocks[candidate]
                statistics, pvalues = compute_clr_test(
                    excluded, blocks, conditioning, basis[:, :, 0], df
                )
            else:
                wald = minimize_wald_statistic(coordinates, blocks, basis)
                statistics = wald / df_num * df / (df + df_num - 1)
                pvalues = special.fdtrc(df_num, df, statistics)
            tests[candidate] = statistics, pvalues, np.full(count, df)
        return tests[tests[:, 1].argmax(axis=0), :, np.arange(count)].T


@dataclass(frozen=True, eq=False)
class ContrastTest:
    """The `InvertedTest` of one contrast. `test` is None if no test exists."""

    test: RestrictionTest | None
    std_error: float
    _sets_by_alpha: dict[float, ConfidenceSet] = field(default_factory=dict)

    def compute_pvalue(self, displacement: float) -> float:
        """Return the p-value of the estimate plus `displacement`."""
        if self.test is None or np.isnan(displacement):
            return np.nan
        return self.test.run_test(np.array([displacement])).pvalue

    def compute_confidence_set(self, alpha: float) -> ConfidenceSet:
        """Return the displacements whose p-value exceeds `alpha`."""
        test = self.test
        if test is None:
            return [(np.nan, np.nan)]
        if alpha not in self._sets_by_alpha:
            # The second scale is the displacement that doubles the residual variance.
            scales = (self.std_error, float(np.linalg.norm(test.slopes) * test.moments.scales[0]))
            self._sets_by_alpha[alpha] = invert_pvalue_function(
                lambda values: test.evaluate_hypotheses(values[:, None])[1], scales, alpha
            )
        return self._sets_by_alpha[alpha]
