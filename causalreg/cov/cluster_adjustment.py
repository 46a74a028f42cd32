"""Powers of each cluster's residual-maker, for CR2, CR3 and leave-one-out estimates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causalreg.cov.cluster_compression import compress_fit_columns
from causalreg.cov.many_levels import compute_leave_out, is_affordable, prefers_operator
from causalreg.cov.residual_maker import AdjustedBatch, ResidualMaker
from causalreg.cov.rules import JACKKNIFE_POWER
from causalreg.engine import Block, Fit
from causalreg.inputs import Array, Groups
from causalreg.kernels import iter_in_threads
from causalreg.linalg.matrix_power import compute_matrix_power


@dataclass(frozen=True)
class ClusterBatch:
    """Some clusters after adjustment.

    Attributes
    ----------
    clusters : ndarray of int
        Their codes.
    scores : ndarray
        Each one's adjusted score, as a (clusters, rank) array.
    unit_leverage : ndarray
        The directions that one of them determines alone, as rows.
    """

    clusters: Array
    scores: Array
    unit_leverage: Array
    adjusted: AdjustedBatch


def iter_adjusted_clusters(
    maker: ResidualMaker, power: float, subset: Array | None = None
) -> Iterator[ClusterBatch]:
    """Multiply each cluster by a power of its block of (I − H)(I − H)'."""
    fit, groups = maker.fit, maker.clusters
    assert groups is not None
    enclosing_levels = None
    if fit.problem.absorbed is not None and maker.enclosing_factor is not None:
        enclosing_levels = fit.problem.absorbed.map_to_outer_codes(groups, maker.enclosing_factor)

    def adjust_batch(batch: tuple[Array, Array]) -> ClusterBatch:
        clusters, rows = batch
        levels = None if enclosing_levels is None else enclosing_levels[clusters]
        z, target = rows[..., : maker.width + maker.local_width], rows[..., maker.target]
        result = compute_matrix_power(
            maker.multiply_by_middle(z, levels) @ z.mT, power, fit.tolerance
        )
        adjusted = result.matrices @ target
        scores = np.einsum("gm,gmk->gk", rows[..., -1], adjusted)
        directions = np.einsum("bm,bmk->bk", result.null_vectors, target[result.null_indices])
        return ClusterBatch(clusters, scores, directions, AdjustedBatch(z, adjusted, levels, None))

    batches = compress_fit_columns(fit, groups, maker.build_columns, subset)
    return iter_in_threads(adjust_batch, batches, fit.nobs)


def find_unit_leverage_directions(fit: Fit, groups: Groups, subset: Array | None = None) -> Array:
    """Find the directions that one cluster determines alone, as rows."""
    if prefers_operator(fit, groups, weighted=False):
        return compute_leave_out(fit, groups, subset)[1]
    batches = iter_adjusted_clusters(
        ResidualMaker(fit, groups, weighted=False), JACKKNIFE_POWER, subset
    )
    return np.vstack([np.zeros((0, fit.rank)), *(batch.unit_leverage for batch in batches)])


def compute_leave_one_out(fit: Fit, groups: Groups) -> tuple[Array, Array]:
    """Find what leaving out each cluster would do, without refitting.

    Returns the (clusters, rank) amounts by which the coefficients would fall, in the basis of Q,
    and the unit-leverage directions as rows. The amounts say nothing along those.
    """
    if fit.first_stage is not None:
        return _compute_two_stage_leave_one_out(fit, groups)
    if prefers_operator(fit, groups, weighted=False) and is_affordable(fit, groups, weighted=False):
        return compute_leave_out(fit, groups)
    deltas = np.empty((groups.count, fit.rank))
    directions = []
    for batch in iter_adjusted_clusters(
        ResidualMaker(fit, groups, weighted=False), JACKKNIFE_POWER
    ):
        deltas[batch.clusters] = batch.scores
        directions.append(batch.unit_leverage)
    return deltas, np.vstack(directions)


def _compute_two_stage_leave_one_out(fit: Fit, groups: Groups) -> tuple[Array, Array]:
    """Downdate the two-stage normal equations.

    Without a cluster, a cross-product of residuals r falls by r'(I − H)⁻¹r over its rows. X'PX is
    such a cross-product for the absorbed effects alone, less that for all the instruments.
    """
    fit.problem.sample.require_in_memory("cov_type='CR3' with instruments")
    stage, rank = fit.first_stage, fit.rank
    assert stage is not None
    instrument_fit = stage.instruments
    maker = ResidualMaker(instrument_fit, groups, weighted=False)
    width = maker.width + maker.local_width
    to_basis = fit.r_inverse[stage.endogenous].T

    def build_columns(block: Block) -> Array:
        instruments = instrument_fit.block(block.rows)
        unexplained = stage.first_stage_residuals[:, block.rows] * np.sqrt(block.weights)
        unexplained_basis = to_basis @ unexplained
        unexplained_error = instruments.resid - fit.coef[stage.endogenous] @ unexplained
        z = maker.build_columns(instruments)[:width]
        return np.vstack(
            [z, block.q.T + unexplained_basis, block.resid, unexplained_basis, unexplained_error]
        )

    deltas = np.empty((groups.count, rank))
    directions = []
    for clusters, rows in compress_fit_columns(fit, groups, build_columns):
        z, structural, unexplained_basis = np.split(rows, [width, width + rank + 1], axis=2)
        effects = z[..., instrument_fit.rank :]
        downdate = _compute_downdate(structural, effects, fit.tolerance)
        downdate -= _compute_downdate(unexplained_basis, z, instrument_fit.tolerance)
        inverse, _, null = compute_matrix_power(-downdate[:, :rank, :rank], -1, fit.tolerance)
        deltas[clusters] = np.einsum("gij,gj->gi", inverse, downdate[:, :rank, rank])
        directions.append(null)
    return deltas, np.vstack(directions)


def _compute_downdate(residuals: Array, z: Array, tolerance: float) -> Array:
    """Return r'(I − ZZ')⁻¹r for each cluster's rows of `residuals` r and of `z`."""
    inverses = compute_matrix_power(-z @ z.mT, -1, tolerance).matrices
    return np.asarray(np.matmul(residuals.mT @ inverses, residuals))
