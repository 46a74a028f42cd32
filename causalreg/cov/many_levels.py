"""CR2, CR3 and unit leverage with any number of absorbed levels.

CR2 needs the inverse root of a cluster's residual-maker applied to K vectors, not the matrix, so
Lanczos iteration on `ClusterOperator` gives it exactly. When that costs too much for all clusters,
it is still exact for those that hold a large share of any contrast.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from causalreg._utils.limits import compute_batch_size
from causalreg._utils.progress import track_progress
from causalreg.cov.cluster_compression import compress_clusters
from causalreg.cov.cluster_operator import ClusterBatch, ClusterOperator, estimate_cost
from causalreg.cov.rules import (
    BIAS_REDUCTION_POWER,
    JACKKNIFE_POWER,
    compute_satterthwaite_df,
    compute_wishart_term,
    normalize_columns,
    standardize_contrasts,
)
from causalreg.engine import Fit
from causalreg.inputs import Array, Groups
from causalreg.linalg.lanczos import apply_power

EXACT_SHARE = 0.05  # a cluster with more of any contrast's variance is always adjusted exactly
_MAX_EXACT_COST = 3e8  # of one product for all clusters; see `EffectSolver.estimate_cost`
_MAX_EXACT_VECTORS = 8000
_MIN_LEVELS = 50  # with fewer, dense columns are faster
_MIN_COLUMN_COST = 1e7  # rows times dense columns squared; below it they are faster too
_MAX_COLUMN_COST = 5e9  # above it they take over a second, and the approximation is preferred
_PROGRESS_LABEL = "Adjusting batches of clusters"
_SERIES = (1 / 2, 3 / 8, 5 / 16, 35 / 128)  # of (1 − h)^(−½); truncation bounds it near h = 1


@dataclass(frozen=True)
class _AdjustedBatch:
    """Clusters whose `target`, which maps errors to coefficients, was multiplied by a power.

    `target` excludes `null`, its projection on the null space of the residual-maker.
    """

    batch: ClusterBatch
    target: Array
    adjusted: Array
    null: Array | None

    def compute_scores(self) -> Array:
        """Return each cluster's adjusted score."""
        return np.asarray(
            np.einsum("gm,gmk->gk", self.batch.resid / self.batch.root, self.adjusted)
        )


def prefers_operator(fit: Fit, groups: Groups, weighted: bool) -> bool:
    """Tell whether the absorbed dummies are too many for the dense columns of `ResidualMaker`."""
    projector = fit.problem.absorbed
    if projector is None:
        return False
    if not projector.is_expandable(groups, weighted):
        return True
    if fit.problem.is_partitioned:
        return False
    level_count = projector.count_explicit_levels(groups, weighted)
    column_cost = len(groups) * (level_count * (2 if weighted else 1)) ** 2
    if level_count <= max(_MIN_LEVELS, 4 * fit.rank) or column_cost < _MIN_COLUMN_COST:
        return False
    return column_cost > _MAX_COLUMN_COST or is_affordable(fit, groups, weighted)


def is_affordable(fit: Fit, groups: Groups, weighted: bool) -> bool:
    """Tell whether the operator can adjust every cluster exactly."""
    if fit.problem.is_partitioned:
        return False
    vector_count = groups.count * fit.rank
    if vector_count > _MAX_EXACT_VECTORS:
        return False
    return vector_count * estimate_cost(fit, groups, weighted) <= _MAX_EXACT_COST


def _iter_exact(
    operator: ClusterOperator, clusters: Array, power: float
) -> Iterator[_AdjustedBatch]:
    """Multiply some clusters by a power of their residual-makers."""
    for batch in track_progress(operator.iter_batches(clusters, is_exact=True), _PROGRESS_LABEL):
        target = batch.basis * batch.root[..., None]
        if operator.weighted:
            target = operator.build_demeaning(batch, weighted=True)(target)
        if not operator.rank:
            yield _AdjustedBatch(batch, target, target, None)
            continue
        multiply = operator.build_exact_product(batch)
        adjusted, null = apply_power(multiply, target, power, operator.null_tolerance)
        yield _AdjustedBatch(batch, target - null, adjusted, null)


def _iter_approximate(operator: ClusterOperator, clusters: Array) -> Iterator[_AdjustedBatch]:
    for batch in track_progress(operator.iter_batches(clusters, is_exact=False), _PROGRESS_LABEL):
        multiply = operator.build_approximate_hat(batch)
        term, adjusted = batch.basis, batch.basis.copy()
        for coefficient in _SERIES if operator.rank else ():
            term = multiply(term)
            adjusted += coefficient * term
        root = batch.root[..., None]
        yield _AdjustedBatch(batch, batch.basis * root, adjusted * root, None)


def _find_influential_clusters(operator: ClusterOperator) -> Array:
    """Flag the clusters with over `EXACT_SHARE` of some contrast's variance."""
    groups, bases = operator.groups, [operator.values[:, :-1]]
    if operator.weighted:  # under the identity working model too
        bases.append(np.linalg.qr(bases[0] * operator.scale[:, None])[0])
    is_influential = np.zeros(groups.count, bool)
    for basis in bases:
        candidates = np.flatnonzero(groups.sum(np.einsum("nk,nk->n", basis, basis)) > EXACT_SHARE)
        for clusters, rows in compress_clusters(
            groups, partial(_take_transposed, basis), candidates
        ):
            shares = np.linalg.norm(rows, 2, axis=(1, 2)) ** 2
            is_influential[clusters] |= shares > EXACT_SHARE * (1 - 1e-6)  # 1/20 is common
    return is_influential


def _take_transposed(values: Array, rows: Array) -> Array:
    return values[rows].T


def _stack_null_directions(parts: list[_AdjustedBatch], rank: int) -> Array:
    """Return rows whose cross-product is the projector on the unit-leverage directions."""
    directions = [np.zeros((0, rank))]
    for part in parts:
        if part.null is not None:
            null = part.null[np.einsum("gmk,gmk->g", part.null, part.null) > 1e-12]
            if len(null):
                directions.append(np.linalg.qr(null.reshape(-1, rank), mode="r"))
    return np.vstack(directions)


def compute_leave_out(fit: Fit, groups: Groups, subset: Array | None = None) -> tuple[Array, Array]:
    """Return the result of `compute_leave_one_out`, for all clusters or those in `subset`."""
    operator = ClusterOperator(fit, groups, weighted=False)
    clusters = np.arange(groups.count) if subset is None else subset
    parts = list(_iter_exact(operator, clusters, JACKKNIFE_POWER))
    deltas = np.zeros((groups.count, fit.rank))
    for part in parts:
        deltas[part.batch.clusters] = part.compute_scores()
    return deltas, _stack_null_directions(parts, fit.rank)


class OperatorCR2:
    """CR2 and its degrees of freedom. It holds arrays as large as the data, so no fit keeps it."""

    def __init__(self, fit: Fit, groups: Groups) -> None:
        self.fit, self.groups = fit, groups
        self.operator = ClusterOperator(fit, groups, fit.problem.has_sampling_weights)
        self.is_exact = is_affordable(fit, groups, fit.problem.has_sampling_weights)
        is_exact = np.ones(groups.count, bool)
        if not self.is_exact:
            is_exact = _find_influential_clusters(self.operator)
            self.is_exact = bool(is_exact.all()) and groups.count * fit.rank <= _MAX_EXACT_VECTORS
        self.parts = [
            *_iter_exact(self.operator, np.flatnonzero(is_exact), BIAS_REDUCTION_POWER),
            *_iter_approximate(self.operator, np.flatnonzero(~is_exact)),
        ]

    def compute_meat(self) -> Array:
        """Add up the outer products of the adjusted scores."""
        scores = np.vstack([part.compute_scores() for part in self.parts])
        return np.asarray(scores.T @ scores)

    def find_unit_leverage_directions(self) -> Array:
        """Return the directions that one cluster determines alone, as rows."""
        directions = _stack_null_directions(self.parts, self.fit.rank)
        if not self.operator.weighted or not len(directions):
            return directions
        # Their shares are measured on whitened rows.
        exact = np.concatenate([p.batch.clusters for p in self.parts if p.null is not None])
        return compute_leave_out(self.fit, self.groups, exact)[1]

    def each(self, contrasts: Array) -> Array:
        """Return Bell and McCaffrey's df of each column, or their lower bound."""
        normalized, count = normalize_columns(contrasts), contrasts.shape[1]
        is_exact = self.is_exact and (
            count <= self.fit.rank
            or count * self.groups.count * self._pair_cost <= 10 * _MAX_EXACT_COST
        )
        mean, diagonal_squares, bound = np.zeros((3, count))
        for part in self.parts:
            step = compute_batch_size(part.batch.resid.size)
            for start in range(0, count, step):
                chunk = slice(start, start + step)
                diagonal = _sum_squares(part.target, normalized[:, chunk])
                direct = _sum_squares(part.adjusted, normalized[:, chunk])
                mean[chunk] += diagonal.sum(axis=0)
                diagonal_squares[chunk] += (diagonal**2).sum(axis=0)
                bound[chunk] += (np.maximum(direct, diagonal) * diagonal).sum(axis=0)
        if is_exact:
            cross = [self._sum_cross_terms(column[:, None]) / 2 for column in normalized.T]
            bound = diagonal_squares + cross
        return compute_satterthwaite_df(mean, bound)

    def joint(self, contrasts: Array) -> float:
        """Return the df of Hotelling's T², or their lower bound."""
        basis, size = np.linalg.qr(contrasts)[0], contrasts.shape[1]
        targets = (part.target.reshape(-1, len(basis)) @ basis for part in self.parts)
        mean = np.sum([rows.T @ rows for rows in targets], axis=0)
        standardized = standardize_contrasts(basis, mean)
        if standardized is None:
            return 0.0
        total = self._sum_cross_terms(standardized) if self.is_exact else 0.0
        for part in self.parts:
            left = part.target @ standardized
            right = left if self.is_exact else part.adjusted @ standardized
            traces = np.einsum("gmk,gmk->g", left, left) @ np.einsum("gmk,gmk->g", right, right)
            if left.shape[1] < size:
                total += traces + np.sum((left @ right.mT) ** 2)
            else:
                total += traces + np.sum((left.mT @ left) * (right.mT @ right))
        return float(size * (size + 1) / total)

    @cached_property
    def _pair_cost(self) -> float:
        cost = estimate_cost(self.fit, self.groups, self.operator.weighted)
        return cost + len(self.operator.scale)

    def _sum_cross_terms(self, contrasts: Array) -> float:
        """Add up (tr P)² + tr(P²) over pairs of distinct clusters; see `satterthwaite`."""
        operator, size, count = self.operator, contrasts.shape[1], self.groups.count
        blocks = []
        for part in self.parts:
            dummies = operator.build_dummies(part.batch)
            sums = operator.sum_levels(part.batch, dummies, part.adjusted @ contrasts)
            blocks.append(sparse.csr_array(sums.T))
        stacked = sparse.vstack(blocks, format="csr")
        is_dense = stacked.shape[0] * stacked.shape[1] <= 16 * stacked.nnz
        left = stacked.toarray() if is_dense else stacked
        step = compute_batch_size(size * max(stacked.shape))
        total = 0.0
        for start in range(0, count, step):
            right = stacked[start * size : (start + step) * size].toarray().T
            pairs = (left @ operator.multiply_middle(right)).reshape(count, size, -1, size)
            indices = np.arange(pairs.shape[2])
            pairs[start + indices, :, indices] = 0
            total += compute_wishart_term(pairs.swapaxes(1, 2)).sum()
        return float(total)


def _sum_squares(rows: Array, contrasts: Array) -> Array:
    count, height, rank = rows.shape
    values = (rows.reshape(count * height, rank) @ contrasts).reshape(count, height, -1)
    return np.asarray(np.einsum("gmk,gmk->gk", values, values))
