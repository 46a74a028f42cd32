"""Degrees of freedom and bias of a difference in means, from the design and the weights alone.

The df are Satterthwaite's for a sum of cell variances, for independent errors of equal variance.
Estimated variances are not used: a cell of two units often underestimates its own, and would then
get many degrees of freedom exactly when its standard error is too small.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from causalreg.cov.weighted import cap_df, compute_effective_count
from causalreg.experiments.treatment import Treatment
from causalreg.inputs import Array

_NEGLIGIBLE_BIAS = 0.07  # as a share of the variance
INFLATION_NOTE = (
    "A few rows hold most of the weight in their blocks, where HC2 is too small. The variance is "
    "rescaled to be unbiased for errors of equal variance."
)


def combine_df(variances: Array, dfs: Array) -> float:
    """Return Satterthwaite's degrees of freedom for a sum of independent variance estimates."""
    if not variances.any() or not dfs.all():
        return float(dfs.sum())
    return float(1 / np.sum((variances / variances.sum()) ** 2 / dfs))


def compute_inflation_factor(excess: float) -> float:
    """Return 1 + `excess`, phased in linearly between one and two times `_NEGLIGIBLE_BIAS`."""
    return 1 + max(float(min(excess, 2 * (excess - _NEGLIGIBLE_BIAS))), 0)


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The precision of each cell's variance estimate. Cell arrays are (blocks, arms)."""

    treatment: Treatment
    weights: Array | None
    frequencies: Array | None = None

    def compute_df(self, arm: int, shares: Array, pooled: Array) -> float:
        """Return the df of `arm` against the control, for blocks weighted by `shares`.

        The blocks flagged in `pooled` take their variance from the spread of their estimates.
        """
        variances = shares[:, None] ** 2 * self._mean_variances[:, [0, arm]]
        parts, dfs = [], []
        if not pooled.all():
            parts.append(variances[~pooled].sum())
            dfs.append(self._compute_within_block_df(arm, shares, ~pooled))
        if pooled.any():
            by_block = variances[pooled].sum(axis=1)
            effective_count = by_block.sum() ** 2 / (by_block @ by_block)
            parts.append(by_block.sum())
            dfs.append(max(effective_count * (1 - 1 / len(by_block)), 1))
        df = combine_df(np.array(parts), np.array(dfs))
        # Equal, balanced blocks give a whole number, apart from rounding error.
        return float(round(df)) if abs(df - round(df)) < 1e-11 * df else df

    def compute_inflation(self, arm: int, shares: Array, selected: Array) -> float:
        """Return the factor that removes the bias of weighted HC2 in the `selected` blocks.

        A row that dominates its cell has a small residual. More blocks add degrees of freedom but
        leave that bias, so it needs its own correction.
        """
        treatment = self.treatment
        if self.weights is None or treatment.clusters or len(shares) == 1 or not selected.any():
            return 1.0
        index, factors = np.ix_(selected, [0, arm]), shares[selected, None] ** 2
        expected = np.sum(factors * self._expected_hc2[index])
        excess = np.sum(factors * self._mean_variances[index]) / expected - 1
        return compute_inflation_factor(excess)

    def _compute_within_block_df(self, arm: int, shares: Array, selected: Array) -> float:
        """Return the df of the `selected` blocks, as for the regression on all their cells."""
        index = np.ix_(selected, [0, arm])
        factors = shares[selected, None] ** 2
        variances, dfs = factors * self._mean_variances[index], self._cell_dfs[index]
        if self.weights is None or self.treatment.clusters is not None:
            return combine_df(variances, dfs)
        # As in wls: Bell and McCaffrey's df on whitened rows, capped at the effective row count.
        df = combine_df(factors / self._totals[index], dfs)
        entropy_sum = np.sum(factors * self._entropy_sums[index] - variances * np.log(factors))
        return float(cap_df(df, compute_effective_count(variances.sum(), entropy_sum)))

    def _sum_by_cell(self, values: Array | None) -> Array:
        return self.treatment.cells.sum(values).reshape(self.treatment.counts.shape)

    @cached_property
    def _totals(self) -> Array:
        return self._sum_by_cell(self.weights if self.frequencies is None else self.frequencies)

    @cached_property
    def _row_shares(self) -> Array:
        """Each row's share of its cell's weight."""
        totals = self._totals.ravel()[self.treatment.cells.codes]
        return (1.0 if self.weights is None else self.weights) / totals

    @cached_property
    def _mean_variances(self) -> Array:
        """The variance of each cell's mean when the errors have variance 1."""
        if self.weights is None:
            return 1 / self._totals
        return self._sum_by_cell(self._row_shares**2)

    @cached_property
    def _expected_hc2(self) -> Array:
        """The expectation of each cell's HC2 variance when the errors have variance 1."""
        shares = self._row_shares
        others = self._mean_variances.ravel()[self.treatment.cells.codes] - shares**2
        one_minus_leverage = np.maximum(1 - shares, 1e-8)
        return self._sum_by_cell(shares**2 * (one_minus_leverage + others / one_minus_leverage))

    @cached_property
    def _entropy_sums(self) -> Array:
        return self._sum_by_cell(special.entr(self._row_shares**2))

    @cached_property
    def _cell_dfs(self) -> Array:
        """Bell and McCaffrey's df of each cell's mean; approximate for weighted clusters."""
        treatment = self.treatment
        cells, clusters = treatment.cells, treatment.clusters
        if clusters is None and self.weights is None:
            return treatment.counts - 1.0
        if clusters is None:
            unit_cells, leverages = cells.codes, self._row_shares
        else:
            unit_cells = treatment.unit_blocks * treatment.arms.count + treatment.unit_arms
            squares = self._row_shares**2
            if self.frequencies is not None:
                squares *= self.frequencies
            leverages = clusters.sum(squares) / self._mean_variances.ravel()[unit_cells]
        # 1 / df = Σh² + the sum of r r' over ordered pairs of distinct units, for r = h² / (1 − h).
        ratios = leverages**2 / np.maximum(1 - leverages, 1e-12)
        is_dominant = leverages > 0.5  # its square would swamp the sum over pairs

        def sum_units(values: Array) -> Array:
            return np.bincount(unit_cells, values, cells.count)

        others, dominant = sum_units(ratios * ~is_dominant), sum_units(ratios * is_dominant)
        pairs = others**2 - sum_units(ratios**2 * ~is_dominant) + 2 * dominant * others
        dfs = np.clip(1 / (sum_units(leverages**2) + pairs), 1, None).reshape(self._totals.shape)
        cell_dfs: Array = np.minimum(dfs, np.maximum(treatment.counts - 1, 1))
        return cell_dfs
