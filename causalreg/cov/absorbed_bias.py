"""Corrections for two downward biases that absorbed effects cause in HC2 and CR2.

Both kinds are unbiased for independent errors of equal variance. Any further variance is partly
taken up by the estimated effects, so the kinds see only a share of it. The corrections estimate
that excess variance and add the missing share. They are zero for most designs.
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np
from scipy import sparse

from causalreg.cov.protocol import Covariance, Kind
from causalreg.cov.row_leverage import RowLeverage, build_row_leverage
from causalreg.cov.transform import InflationDegreesOfFreedom
from causalreg.engine import Block, Fit
from causalreg.engine.fixed_effects.crosstab import join_crosstabs
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.inputs import Array, Groups
from causalreg.inputs.slopes import has_slope
from causalreg.linalg.matrix_power import compute_positive_power

_NEGLIGIBLE_BIAS = 0.07  # as a share of the variance; the correction is complete at twice this
_NEGLIGIBLE_SHARE = 0.05  # of a corrected variance; likewise
_MAX_CLUSTERS_PER_LEVEL = 32  # a level that spans more takes up little of any one cluster's error
# A row is influential if its leverage from the regressors exceeds both of these.
_MIN_LEVERAGE = 0.02
_MIN_LEVERAGE_TO_MEAN = 20
_MIN_INFLUENTIAL_SHARE = 0.25  # of some contrast's variance, in all influential rows together
_MAX_INFLUENTIAL_DF = 400  # a coefficient with that share in such rows has fewer df


@dataclass(frozen=True, eq=False)
class AbsorbedBiasCorrection(Kind):
    """`base`, which is HC2 or CR2, with the variance that absorbed effects hide from it."""

    base: Kind

    @property
    def name(self) -> str:
        """The name of `base`."""
        return self.base.name

    def estimate(self, fit: Fit) -> Covariance:
        """Add the correction to the meat, and lower the df in proportion."""
        covariance = self.base.estimate(fit)
        if fit.problem.absorbed is None or not fit.rank or not fit.ssr:
            return covariance
        if covariance.clusters:
            added = _compute_cluster_correction(fit, covariance)
            cause = "an absorbed factor has many small levels that cross clusters"
        else:
            added = _compute_row_correction(fit, covariance)
            cause = "a few rows with large residuals dominate an estimate and their absorbed levels"
        weight = _compute_phase_in_weight(added, covariance.meat) if added.any() else 0
        if not weight:
            return covariance
        assert not isinstance(covariance.df, int | float)
        meat = covariance.meat + weight * added
        return replace(
            covariance,
            meat=meat,
            df=InflationDegreesOfFreedom(covariance.df, covariance.meat, meat),
            coefficient_df=None,
            notes=(*covariance.notes, f"{self.name} is corrected upwards, since {cause}."),
        )


def compute_relative_bias(
    clusters: Groups, factor: Groups, projector: FixedEffectProjector
) -> float:
    """Return 1 / r − 1, where CR2 sees the share r of the variance due to cluster effects.

    r is Σλ² / Σλ for the canonical efficiency factors λ of `clusters` given `factor`. It is 1
    if each level is spread over its clusters in proportion to their sizes, as in a balanced panel,
    and about 1 − levels / rows if levels are assigned to rows at random.
    """
    if factor.count < _NEGLIGIBLE_BIAS / 2 * clusters.count:  # each level lowers Σλ by at most 1
        return 0.0
    table = join_crosstabs([projector.build_crosstab(clusters, factor)])
    cluster_counts = np.bincount(table.indices, minlength=factor.count)
    is_crossed = cluster_counts > 1
    is_small = is_crossed & (cluster_counts <= _MAX_CLUSTERS_PER_LEVEL)
    if not is_small.any():
        return 0.0
    sizes = table @ is_crossed.astype(float)
    table = table[sizes > 0][:, is_small]
    scaled = sparse.csr_array(table / np.sqrt(sizes[sizes > 0, None]) / np.sqrt(table.sum(axis=0)))
    # The eigenvalues of scaled @ scaled.T are 1 − λ.
    trace, trace_of_square = np.sum(scaled.data**2), np.sum((scaled @ scaled.T).data ** 2)
    return float((trace - trace_of_square) / (scaled.shape[0] - 2 * trace + trace_of_square))


def _compute_phase_in_weight(added: Array, meat: Array) -> float:
    """Return a weight from 0 to 1, from the largest share of `added` in a corrected variance."""
    values, vectors = np.linalg.eigh(meat + added)
    is_positive = values > 1e-10 * values[-1]
    basis = vectors[:, is_positive] / np.sqrt(values[is_positive])
    share = np.linalg.eigvalsh(basis.T @ added @ basis)[-1]
    return float(np.clip(share / _NEGLIGIBLE_SHARE - 1, 0, 1))


def _compute_cluster_correction(fit: Fit, covariance: Covariance) -> Array:
    """Scale the excess of CR2 over HC1 by the relative bias that each absorbed factor causes."""
    projector, (clusters,) = fit.problem.absorbed, covariance.clusters
    assert projector is not None
    added = np.zeros_like(covariance.meat)
    for factor in projector.nonredundant_factors:
        if factor is clusters or has_slope(factor):
            continue
        bias = compute_relative_bias(clusters, factor, projector)
        bias = min(bias, 2 * (bias - _NEGLIGIBLE_BIAS))
        if bias > 0:
            independent = fit.sum(lambda block: block.gram(block.resid**2))
            excess = compute_positive_power(
                covariance.meat - independent * fit.nobs / fit.df_resid, 1
            )
            root = compute_positive_power(_compute_between_cell_gram(fit, clusters, factor), 0.5)
            added += bias * root @ excess @ root
    return added


def _compute_between_cell_gram(fit: Fit, clusters: Groups, factor: Groups) -> Array:
    """Return the part of Q'Q between the cells of `clusters` and `factor`.

    The effects take up no error that varies within those cells, so that part has no bias.
    """
    cells = fit.groups((clusters, factor))
    assert fit.problem.absorbed is not None
    sums = fit.reduce(partial(_sum_basis_by_cell, cells), add)
    gram: Array = sums / fit.problem.absorbed.sum_weights(cells) @ sums.T
    return gram


def _sum_basis_by_cell(cells: Groups, fit: Fit) -> Array:
    columns = fit.per_row(
        lambda block: block.apply_frequency_weights(block.q.T * np.sqrt(block.weights)).T
    )
    return fit.groups(cells).sum(columns.T)


def _compute_row_correction(fit: Fit, covariance: Covariance) -> Array:
    """Scale the influential rows' excess variance by h / (1 − h), for the effects' leverage h."""
    zeros, df = np.zeros_like(covariance.meat), covariance.coefficient_df
    threshold = max(_MIN_LEVERAGE, _MIN_LEVERAGE_TO_MEAN * fit.rank / fit.nobs) * (1 + 1e-9)
    if threshold > 1 or (df is not None and df.min() > _MAX_INFLUENTIAL_DF):
        return zeros
    shares = fit.sum(lambda block: block.gram(block.within_leverage > threshold))
    if np.linalg.eigvalsh(shares)[-1] <= _MIN_INFLUENTIAL_SHARE * (1 + 1e-9):
        return zeros
    leverage = build_row_leverage(fit)
    excess = fit.sum(partial(_sum_excess_variance, leverage=leverage, threshold=threshold))
    return compute_positive_power(excess, 1)


def _sum_excess_variance(block: Block, leverage: RowLeverage, threshold: float) -> Array:
    fit, one_minus_leverage = block.fit, 1 - leverage.compute(block)
    is_used = (block.within_leverage > threshold) & (one_minus_leverage >= fit.tolerance)
    one_minus_leverage = np.where(is_used, one_minus_leverage, 1)
    odds = 1 / (one_minus_leverage + block.within_leverage) - 1
    return block.gram(is_used * odds * (block.resid**2 / one_minus_leverage - fit.scale))
