"""The wild bootstrap's t statistics, from sums within clusters and without refitting.

On whitened rows let a = Q @ direction, of length 1, so that the estimate is a'y. A null value
that lies δ below the estimate leaves the residuals u = e + δa. A draw v multiplies each cluster's
u, which moves the estimate by Σ v_g a_g'u_g, and gives cluster g the score a_g'((I − H)vu)_g.
Both are linear in v and in δ, so five numbers per draw give its t for every null value.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.limits import BATCH_CELLS
from causalreg.cov.cluster_scores import sum_cluster_scores
from causalreg.engine import Fit
from causalreg.engine.fixed_effects.crosstab import build_crosstab
from causalreg.inputs import Array, Groups
from causalreg.resampling.result import compute_resampling_pvalue, is_at_least_as_extreme

_MAX_DENSE_UNITS = 2000


@dataclass(frozen=True, eq=False)
class Replicates:
    """The draws' t statistics, as functions of the null value.

    Attributes
    ----------
    estimate, std_error : float
        The sample's estimate, and its standard error without any small-sample factor.
    moments : ndarray
        For each draw, as a column: the two coefficients in δ of its estimate's distance from
        the null, and the three of its variance. δ is in units of `std_error`.
    exact : bool
        Whether the draws are all that are possible.
    """

    estimate: float
    std_error: float
    moments: Array
    exact: bool

    def compute_statistics(self, null: float) -> tuple[Array, float]:
        """Return the t of each draw, and of the sample."""
        null_offset = (self.estimate - null) / self.std_error
        intercept, slope, constant_term, linear_term, quadratic_term = self.moments
        variance = np.maximum(
            constant_term + null_offset * (2 * linear_term + null_offset * quadratic_term), 1e-200
        )
        return (intercept + null_offset * slope) / np.sqrt(variance), null_offset

    def compute_pvalue(self, null: float) -> float:
        """Return the share of draws whose t is at least as far from zero as the sample's."""
        is_extreme = is_at_least_as_extreme(*self.compute_statistics(null))
        return compute_resampling_pvalue(
            int(np.count_nonzero(is_extreme)), len(is_extreme), self.exact
        )


class WildScores:
    """The sums that one contrast needs. Units are clusters or, if `clusters` is None, rows.

    A row with a frequency weight is then as many units as it has copies.
    """

    def __init__(self, fit: Fit, contrast: Array, clusters: Groups | None, reps: int) -> None:
        problem = fit.problem
        row_count = len(problem.y)
        direction = fit.r_inverse.T @ contrast
        length = np.linalg.norm(direction)
        direction = direction / length
        groups = (
            Groups(np.arange(row_count), pd.RangeIndex(row_count)) if clusters is None else clusters
        )
        # A fit whose residuals are a, so that one routine sums both parts of u.
        direction_fit = replace(
            fit, problem=replace(problem, y=np.zeros(row_count)), coef=-fit.r_inverse @ direction
        )
        sums = [sum_cluster_scores(part, [groups])[0] for part in (fit, direction_fit)]
        units: Array | slice = slice(None)
        weights = problem.weights
        if clusters is None and problem.frequency and weights is not None:
            units = np.repeat(groups.codes, weights.astype(np.intp))
            sums, weights = [(part / weights[:, None])[units] for part in sums], None
        score_norm = np.linalg.norm(sums[0] @ direction)
        self.estimate, self.std_error = float(fit.coef @ contrast), float(score_norm * length)
        self.sums = [sums[0] / (score_norm or 1), sums[1]]
        self.unit_scores = [part @ direction for part in self.sums]
        self.width = len(self.unit_scores[0])  # the array cells that one draw needs
        self.absorbed = problem.absorbed
        self.dense_corrections: list[Array] | None = None
        if self.absorbed is None or all(
            f.is_nested_in(groups) for f in self.absorbed.nonredundant_factors
        ):
            self.absorbed = None  # within a cluster, a is orthogonal to the nested effects
            return
        parts = [
            (problem.y - problem.x.dot(fit.coef)) / (score_norm or 1),
            -problem.x.dot(direction_fit.coef),
        ]
        self.norms = [np.sqrt(fit.ssr) / (score_norm or 1), 1.0]
        self.crosstabs: list[list[Any]] = [
            [
                build_crosstab(groups, [factor], weighted)[units]
                for factor in self.absorbed.nonredundant_factors
            ]
            for weighted in (part if weights is None else part * weights for part in parts)
        ]
        count = self.width
        levels = sum(factor.count for factor in self.absorbed.nonredundant_factors)
        if count <= min(reps, _MAX_DENSE_UNITS):  # cheaper to solve once for each unit
            chunks = np.array_split(np.eye(count), min(count * levels // BATCH_CELLS + 1, count))
            self.dense_corrections = [
                np.vstack([self._compute_absorbed_scores(part_index, c) for c in chunks])
                for part_index in (0, 1)
            ]
        else:
            self.width += levels

    def compute_moments(self, draws: Array) -> Array:
        """Compute `Replicates.moments` for a (draws, units) array."""
        residual_scores, direction_scores = (
            self._compute_scores(0, draws),
            self._compute_scores(1, draws),
        )
        products = [
            np.vecdot(*pair)
            for pair in (
                (residual_scores, residual_scores),
                (residual_scores, direction_scores),
                (direction_scores, direction_scores),
            )
        ]
        moments = np.array([draws @ self.unit_scores[0], draws @ self.unit_scores[1], *products])
        # A constant draw only rescales the sample. It must tie with it, however far the null.
        constant_draws = np.flatnonzero((draws[:, :16] == draws[:, :1]).all(axis=1))
        constant_draws = constant_draws[
            (draws[constant_draws] == draws[constant_draws, :1]).all(axis=1)
        ]
        moments[:, constant_draws] = np.outer([0, 1, 0, 0, 0], np.sign(draws[constant_draws, 0]))
        moments[2, constant_draws] = 1
        return moments

    def build_replicates(self, moments: Array, exact: bool) -> Replicates:
        """Wrap the `moments` of all draws."""
        return Replicates(self.estimate, self.std_error, moments, exact)

    def _compute_scores(self, part: int, draws: Array) -> Array:
        """Return each unit's score in each draw, for e (part 0) or for a (part 1)."""
        scores: Array = draws * self.unit_scores[part]
        scores -= (draws @ self.sums[part]) @ self.sums[1].T
        if self.absorbed is not None:
            scores -= (
                self._compute_absorbed_scores(part, draws)
                if self.dense_corrections is None
                else draws @ self.dense_corrections[part]
            )
        return scores

    def _compute_absorbed_scores(self, part: int, draws: Array) -> Array:
        """Return the part of each unit's score that re-estimating the absorbed effects removes."""
        assert self.absorbed is not None
        sums = [draws @ crosstab for crosstab in self.crosstabs[part]]
        effects = self.absorbed.solve_effects(sums, np.full(len(draws), self.norms[part]))
        return np.asarray(
            sum(
                crosstab @ level_effects.T
                for crosstab, level_effects in zip(self.crosstabs[1], effects)
            )
        ).T
