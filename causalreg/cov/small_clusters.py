"""CR2 for large data in which every cluster has little leverage, in one compiled pass.

The meat is exact to 1e-8. The df are a lower bound whose relative gap is at most `MAX_LEVERAGE`.
"""

from dataclasses import dataclass

import numpy as np

from causalreg._utils.limits import MAX_CACHED_CELLS
from causalreg.cov.protocol import Covariance
from causalreg.cov.rules import compute_satterthwaite_df, normalize_columns
from causalreg.engine import Fit
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.engine.fixed_effects.schur import compute_pseudoinverse_root
from causalreg.engine.passes import build_tile_source
from causalreg.inputs import Array, Groups
from causalreg.inputs.slopes import scale_by_slope
from causalreg.kernels import map_in_threads, reduce_in_threads, select_kernel, split_range
from causalreg.kernels.cluster_series import adjust_clusters, store_rows
from causalreg.kernels.dispatch import MIN_COMPILED_ROWS
from causalreg.kernels.group_sums import allocate_rows
from causalreg.kernels.tiles import TileSource
from causalreg.linalg.block_matrix import Rows

MAX_LEVERAGE = 0.02  # of any one cluster, from the regressors and the factors that cross clusters
MIN_ROWS = MIN_COMPILED_ROWS
MIN_UNABSORBED_CLUSTERS = 5000  # with fewer and no absorbed effects, exact df are as fast
_MAX_CROSSING_LEVELS = 64
_MAX_RANK = 20  # the moments have rank⁴ entries
_CHUNK_ROWS = 1 << 14


@dataclass(frozen=True)
class MomentDegreesOfFreedom:
    """The bound on the df, from Σ vec(Q'Q) vec(Q'Q)' / (1 − leverage) over clusters.

    A cluster's covariances with all other clusters add at most leverage / (1 − leverage) times its
    own term to the variance of the estimated covariance.
    """

    moments: Array  # with four axes, each of the rank's size

    def each(self, contrasts: Array) -> Array:
        """Return the bound on Bell and McCaffrey's df of each column."""
        normalized = normalize_columns(contrasts)
        rank, count = normalized.shape
        squares = (normalized[:, None] * normalized).reshape(rank**2, count)
        variances = (squares * (self.moments.reshape(rank**2, -1) @ squares)).sum(axis=0)
        return compute_satterthwaite_df(np.ones(count), variances)

    def joint(self, contrasts: Array) -> float:
        """Return the bound on the df of Hotelling's T²."""
        basis, size = np.linalg.qr(contrasts)[0], contrasts.shape[1]
        projector = basis @ basis.T
        moments = self.moments + self.moments.swapaxes(1, 2)
        return float(size * (size + 1) / np.einsum("ijkl,ij,kl->", moments, projector, projector))


def estimate_small_cluster_cr2(fit: Fit, groups: Groups) -> Covariance | None:
    """Return CR2, or None if the fit is small, unsuitable, or has a cluster of high leverage."""
    problem, projector = fit.problem, fit.problem.absorbed
    if problem.is_partitioned or problem.has_sampling_weights:
        return None
    if len(groups) < MIN_ROWS or not 0 < fit.rank <= _MAX_RANK:
        return None
    nested: list[int] = []
    crossing: list[int] = []
    level_count = 0
    if projector is None:
        is_copy_large = not groups.is_sorted and len(groups) * fit.rank > MAX_CACHED_CELLS
        if groups.count < MIN_UNABSORBED_CLUSTERS or is_copy_large:
            return None
    else:
        structure, factors = projector.structure, projector.structure.nonredundant_factors
        nested = [index for index, f in enumerate(factors) if structure.is_nested(f, groups)]
        crossing = [index for index in range(len(factors)) if index not in nested]
        level_count = sum(factors[index].count for index in crossing)
        if len({structure.partition_starts[index] for index in nested}) > 1:
            return None
    # The clusters' leverages add up to about rank + level_count.
    largest_share = groups.sizes.max() / len(groups)
    if (
        level_count > _MAX_CROSSING_LEVELS
        or (fit.rank + level_count) * largest_share > MAX_LEVERAGE
    ):
        return None
    source = build_tile_source(problem, whiten=True)
    if source is None:
        return None
    series = _ClusterSeries(fit, source, groups, nested, crossing)
    step = max(_CHUNK_ROWS * groups.count // len(groups), 1)
    chunks = [slice(start, start + step + 1) for start in range(0, groups.count, step)]
    meat, moments, excess_count = reduce_in_threads(
        series.sum_clusters, chunks, lambda left, right: list(map(np.add, left, right))
    )
    if excess_count:
        return None
    df = MomentDegreesOfFreedom(moments.reshape((fit.rank,) * 4))
    return Covariance(meat, df, clusters=(groups,))


class _ClusterSeries:
    """The inputs of `adjust_clusters`. `nested` and `crossing` index the projector's factors."""

    def __init__(
        self, fit: Fit, source: TileSource, groups: Groups, nested: list[int], crossing: list[int]
    ) -> None:
        projector = fit.problem.absorbed
        all_factors = [] if projector is None else projector.nonredundant_factors
        totals = [] if projector is None else projector.totals
        self.fit = fit
        self.pointers = np.concatenate([[0], np.cumsum(groups.sizes)])
        self.factors = [all_factors[index] for index in nested + crossing]
        counts = [factor.count for factor in self.factors[len(nested) :]]
        self.offsets = [0] * len(nested) + list(np.cumsum([0, *counts])[:-1])
        self.nested_scales = np.array([1 / totals[index] for index in nested], ndmin=2)
        self.nested_scales = self.nested_scales[: len(nested)]
        self.inverse = allocate_rows(sum(counts), sum(counts))
        self.inverse[:] = 0
        self.inverse[:, : sum(counts)] = _invert_crossing_gram(projector, nested, crossing)
        self.source = source
        self.order = None if groups.is_sorted else groups.order
        if self.order is not None:  # gathering whole rows is cheaper than gathering each column
            self.values = allocate_rows(len(groups), fit.rank + 1)
            chunks = split_range(len(groups))
            map_in_threads(lambda rows: self._project_rows(rows, self.values[rows]), chunks)

    def _project_rows(self, rows: slice, result: Array) -> None:
        """Write the whitened [Q, residual] of `rows` to the rows of `result`."""
        self.source.run(store_rows, rows, self.fit.projection_matrix, result, np.zeros(1, np.intp))

    def sum_clusters(self, chunk: slice) -> list[Array]:
        """Return the meat, the moments and the count above `MAX_LEVERAGE`, for some clusters."""
        pointers, fit = self.pointers[chunk], self.fit
        rows: Rows = slice(int(pointers[0]), int(pointers[-1]))
        values = allocate_rows(pointers[-1] - pointers[0], fit.rank + 1)
        if self.order is None:
            self._project_rows(slice(int(pointers[0]), int(pointers[-1])), values)
        else:
            rows = self.order[rows]
            self.values.take(rows, axis=0, out=values, mode="clip")  # "raise" would buffer
        weights = fit.problem.weights
        roots = np.ones(len(values)) if weights is None else np.sqrt(weights[rows])
        pairs = zip(self.factors, self.offsets)
        levels = np.array([factor.codes[rows] + offset for factor, offset in pairs], np.uintp)
        entries = np.array([scale_by_slope(factor, roots, rows) for factor in self.factors])
        shape = (len(self.factors), len(values))  # which an empty list does not give
        count = len(pointers) - 1
        scores, grams = np.zeros((count, fit.rank)), np.zeros((count, fit.rank**2))
        leverage = np.zeros((count, 1))
        select_kernel(adjust_clusters, MIN_COMPILED_ROWS)(
            values,
            pointers - pointers[0],
            levels.reshape(shape),
            entries.reshape(shape),
            self.nested_scales,
            self.inverse,
            (scores, grams, leverage),
        )
        grams /= np.sqrt(1 - np.minimum(leverage, MAX_LEVERAGE))
        return [scores.T @ scores, grams.T @ grams, np.asarray(np.sum(leverage > MAX_LEVERAGE))]


def _invert_crossing_gram(
    projector: FixedEffectProjector | None, nested: list[int], crossing: list[int]
) -> Array:
    """Return the pseudoinverse of D'MD, for the dummies D of `crossing` and M of `nested`."""
    if projector is None or not crossing:
        return np.zeros((0, 0))
    equations = projector.normal_equations
    if equations.schur is not None and nested == list(range(equations.leading_count)):
        gram = equations.schur.dense_matrix
    else:
        gram = np.vstack([projector.tabulate_dense(index, crossing) for index in crossing])
        for index in nested:
            crosstab = projector.tabulate_dense(index, crossing)
            gram -= crosstab.T @ (crosstab / projector.totals[index][:, None])
    root = compute_pseudoinverse_root(gram, np.concatenate([projector.totals[i] for i in crossing]))
    return root @ root.T
