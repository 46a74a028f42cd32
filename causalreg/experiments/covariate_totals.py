"""Tests of covariate balance: Hansen and Bowers's, and its sandwich form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from causalreg.exceptions import UnavailableTestError
from causalreg.experiments.cells import centre_within_cells
from causalreg.inputs import Array, Groups
from causalreg.results import JointTest


@dataclass(frozen=True, eq=False, kw_only=True)
class Assignment:
    """Each row's arm, block, cluster and weight.

    `is_by_cluster` says whether whole clusters were assigned, rather than single rows.
    """

    arms: Groups
    blocks: Groups | None
    clusters: Groups | None
    weights: Array | None
    is_by_cluster: bool

    def select_rows(self, mask: Array) -> Assignment:
        """Return the assignment of the rows in `mask`. Every arm keeps its index."""

        def select_groups(groups: Groups | None) -> Groups | None:
            return groups and replace(groups, codes=groups.codes[mask]).drop_unused_levels()

        return replace(
            self,
            arms=replace(self.arms, codes=self.arms.codes[mask]),
            blocks=select_groups(self.blocks),
            clusters=select_groups(self.clusters),
            weights=None if self.weights is None else self.weights[mask],
        )

    def exclude_incomplete_blocks(self, mask: Array) -> Array:
        """Remove from `mask` the blocks in which it leaves some arm without rows."""
        if self.blocks is None:
            return mask
        has_rows = np.zeros((self.blocks.count, self.arms.count), bool)
        has_rows[self.blocks.codes[mask], self.arms.codes[mask]] = True
        return np.logical_and(mask, has_rows.all(axis=1)[self.blocks.codes])


@dataclass(frozen=True, eq=False)
class CovariateTotals:
    """Each covariate's centred total in each arm but the control, and their null covariance.

    Attributes
    ----------
    totals : ndarray
        Of shape (arms − 1, covariates). `vcov` is the covariance of its flattened form.
    sums_of_squares : ndarray
        Each covariate's, which sets the scale of rounding error.
    max_rank : int
        The rank of `vcov` at which the statistic is a constant.
    """

    totals: Array
    vcov: Array
    sums_of_squares: Array
    max_rank: int
    unit_name: str

    def test_columns(self, indices: Sequence[int]) -> JointTest:
        """Test the covariates at `indices` jointly."""
        flat_indices = np.arange(self.totals.size).reshape(self.totals.shape)[:, indices].ravel()
        values, vectors = np.linalg.eigh(self.vcov[np.ix_(flat_indices, flat_indices)])
        # Totals that cancel within every cluster leave only rounding error.
        is_kept = values > 1e-11 * max(values[-1], 1e-6 * self.sums_of_squares[indices].max())
        rank = int(is_kept.sum())
        if not rank:
            raise UnavailableTestError("no covariate varies between the units of a block")
        if rank >= self.max_rank:
            raise UnavailableTestError(f"too few {self.unit_name} for this many covariates")
        coordinates = self.totals.ravel()[flat_indices] @ vectors[:, is_kept]
        statistic = float(np.sum(coordinates**2 / values[is_kept]))
        return JointTest(statistic, float(special.chdtrc(rank, statistic)), rank, np.inf, "χ²")


def compute_covariate_totals(x: Array, assignment: Assignment) -> CovariateTotals:
    """Compare each arm's totals of the rows of `x` with their randomization distribution.

    Weights may depend on the arm, and clusters that were not assigned describe the sampling, so
    with either the covariance is estimated by a sandwich instead. `x` is overwritten.
    """
    arms, clusters, weights = assignment.arms, assignment.clusters, assignment.weights
    blocks = assignment.blocks or Groups(np.zeros(x.shape[1], np.intp), pd.RangeIndex(1))
    for column in x:
        max_magnitude = max(column.max(), -column.min())
        if blocks.count > 1:
            column[:] = centre_within_cells(column, blocks, weights)[1]
        else:
            column -= column[0]  # so that a large offset causes no cancellation
            column -= np.average(column, weights=weights)
        max_deviation = max(column.max(), -column.min())
        is_constant = max_deviation <= 1e-13 * max_magnitude
        column *= 0 if is_constant else (1 if weights is None else weights) / max_deviation
    sums_of_squares = np.einsum("kn,kn->k", x, x)
    unit_arms = arms.codes
    if clusters is not None and assignment.is_by_cluster:
        x = clusters.sum(x)
        weights = None if weights is None else clusters.sum(weights)
        unit_arms = _get_cluster_codes(clusters, arms)
        blocks = replace(blocks, codes=_get_cluster_codes(clusters, blocks))
    is_assigned = unit_arms == np.arange(1, arms.count)[:, None]
    unit_weights = 1.0 if weights is None else weights
    shares = (blocks.sum(is_assigned * unit_weights) / blocks.sum(weights))[:, blocks.codes]
    deviations = is_assigned - shares
    max_rank = len(is_assigned) * (len(unit_arms) - blocks.count)
    if clusters is not None and not assignment.is_by_cluster:
        scores = np.vstack([clusters.sum(x * deviation) for deviation in deviations])
        vcov = scores @ scores.T
        max_rank = min(max_rank, clusters.count)
    else:
        if weights is None:
            factors = [
                [p * ((j == k) - q) for k, q in enumerate(shares)] for j, p in enumerate(shares)
            ]
        else:
            factors = [[p * q for q in deviations] for p in deviations]
        correction = (blocks.sizes / np.maximum(blocks.sizes - 1, 1))[blocks.codes]
        vcov = np.block([[(x * (factor * correction)) @ x.T for factor in row] for row in factors])
    unit_name = "rows" if clusters is None else "clusters"
    return CovariateTotals(is_assigned @ x.T, vcov, sums_of_squares, max_rank, unit_name)


def _get_cluster_codes(clusters: Groups, outer: Groups) -> Array:
    codes = np.empty(clusters.count, np.intp)
    codes[clusters.codes] = outer.codes
    return codes
