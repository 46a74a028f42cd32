"""The leave-one-cluster-out jackknife of a regression corrected for measurement error."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from causalreg.cov.cluster_compression import compress_fit_columns
from causalreg.cov.clustered import CR2
from causalreg.cov.multiway_kinds import Jackknife
from causalreg.cov.protocol import Covariance
from causalreg.cov.residual_maker import ResidualMaker
from causalreg.cov.rules import compute_jackknife_factor
from causalreg.cov.transform import transform_df
from causalreg.engine import Block, Fit
from causalreg.engine.correction import CorrectedFit
from causalreg.inputs import Array, Groups


@dataclass(frozen=True, eq=False)
class CorrectedJackknife(Jackknife):
    """`Jackknife` for the estimate that solves (X'WX − S)b = X'Wy.

    Attributes
    ----------
    compute_remaining_errors : callable
        Maps a cluster variable to the diagonal of S without each cluster, as a (clusters,
        mismeasured columns) array.
    """

    supports_bread = True

    compute_remaining_errors: Callable[[Groups], Array] = field(kw_only=True, repr=False)

    @property
    def name(self) -> str:
        """The name in ``Results.cov_type``."""
        return "Jackknife"

    def estimate_one_way(self, fit: Fit, groups: Groups) -> Covariance:
        """Downdate the corrected normal equations for each cluster of `groups`."""
        assert isinstance(fit, CorrectedFit) and fit.bread is not None
        directions, coef = fit.r_inverse[fit.mismeasured].T, fit.coef[fit.mismeasured]
        remaining = self.compute_remaining_errors(groups)
        removed = fit.shares.sum(axis=1) - remaining
        meat = np.zeros((fit.rank, fit.rank))
        for clusters, gram in _iter_cluster_grams(fit, groups):
            hessian = np.eye(fit.rank) - gram[:, :-1, :-1]
            hessian -= (directions * remaining[clusters, None, :]) @ directions.T
            scores = gram[:, :-1, -1] + (removed[clusters] * coef) @ directions.T
            shifts = np.matvec(_invert_nonsingular_part(hessian, fit.tolerance), scores)
            meat += compute_jackknife_factor(groups.count) * shifts.T @ shifts
        uncorrected = CR2(groups).estimate(fit)
        if uncorrected.unit_leverage is not None:
            meat += fit.scale * uncorrected.unit_leverage.projector
        # A corrected contrast c is the least-squares contrast bread @ c.
        return transform_df(replace(uncorrected, meat=meat, label="Jackknife"), fit.bread)


def _iter_cluster_grams(fit: Fit, groups: Groups) -> Iterator[tuple[Array, Array]]:
    """Yield cluster indices, and the decrease in the cross-products of [Q, e] without each.

    Absorbed effects are estimated again without the cluster where their basis can be built.
    Otherwise they keep their full-sample values.
    """
    absorbed = fit.problem.absorbed
    if absorbed is None or not absorbed.is_expandable(groups, False):
        for clusters, rows in compress_fit_columns(fit, groups, _stack_basis_and_residuals):
            yield clusters, rows.mT @ rows
        return
    for clusters, rows in compress_fit_columns(
        fit, groups, ResidualMaker(fit, groups, weighted=False).build_columns
    ):
        effects = rows[..., fit.rank : -1]
        columns = np.delete(rows, np.s_[fit.rank : -1], axis=2)
        residual_maker = np.eye(rows.shape[1]) - effects @ effects.mT
        inverse = _invert_nonsingular_part(residual_maker, fit.tolerance)
        yield clusters, columns.mT @ inverse @ columns


def _stack_basis_and_residuals(block: Block) -> Array:
    return np.vstack([block.q.T, block.resid])


def _invert_nonsingular_part(matrices: Array, tolerance: float) -> Array:
    """Pseudo-invert a stack of symmetric matrices, with an absolute eigenvalue `tolerance`."""
    values, vectors = np.linalg.eigh(matrices)
    inverses = np.divide(1, values, out=np.zeros_like(values), where=np.abs(values) > tolerance)
    return np.asarray((vectors * inverses[:, None, :]) @ vectors.mT)
