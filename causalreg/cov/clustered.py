"""Cluster-robust kinds: CR0 to CR3."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from causalreg._utils.limits import MAX_CACHED_CELLS, MAX_STORED_CELLS
from causalreg._utils.warning import emit_warning
from causalreg.cov.cluster_adjustment import (
    compute_leave_one_out,
    find_unit_leverage_directions,
    iter_adjusted_clusters,
)
from causalreg.cov.cluster_compression import compress_fit_columns
from causalreg.cov.cluster_scores import sum_cluster_scores
from causalreg.cov.many_levels import EXACT_SHARE, OperatorCR2, prefers_operator
from causalreg.cov.multiway import (
    MAX_CLUSTER_VARIABLES,
    MaxCovariance,
    compute_upper_bound,
    iter_signed_subsets,
)
from causalreg.cov.protocol import (
    ContrastDegreesOfFreedom,
    Covariance,
    Kind,
    SandwichForm,
    UnitLeverageSubspace,
)
from causalreg.cov.recomputed import RecomputedDegreesOfFreedom
from causalreg.cov.residual_maker import AdjustedBatch, ResidualMaker
from causalreg.cov.rules import (
    BIAS_REDUCTION_POWER,
    JACKKNIFE_POWER,
    MAX_UNIT_LEVERAGE_SHARE,
    compute_cr1_factor,
    compute_jackknife_factor,
)
from causalreg.cov.satterthwaite import Satterthwaite
from causalreg.cov.small_clusters import estimate_small_cluster_cr2
from causalreg.engine import Fit
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, ColumnLike, Groups


@dataclass(frozen=True, eq=False)
class Clustered(Kind):
    """A kind that clusters on the formula's ``cluster()``, or on `groups` when given."""

    dependence = "cluster"

    groups: ColumnLike = None

    def columns(self) -> tuple[ColumnLike, ...]:
        """List the cluster variables given in `groups`."""
        groups = self.groups
        if isinstance(groups, pd.DataFrame):
            return tuple(column for _, column in groups.items())
        if isinstance(groups, np.ndarray) and groups.ndim == 2:
            return tuple(groups.T)
        # A longer list holds one label per row. `get_cluster_variables` checks the count.
        if isinstance(groups, list | tuple) and 0 < len(groups) <= MAX_CLUSTER_VARIABLES + 1:
            if all(isinstance(part, str) or np.ndim(part) == 1 for part in groups):
                return tuple(groups)
        return () if groups is None else (groups,)

    def get_cluster_variables(self, fit: Fit) -> tuple[Groups, ...]:
        """Return the cluster variables, checked."""
        variables = tuple(map(fit.groups, self.columns())) or fit.clusters
        if not variables:
            raise CausalregError(
                f"{self.name} needs clusters. Add cluster(id) to the formula, or pass "
                "cov_kwds={'groups': 'id'}."
            )
        if len(variables) > MAX_CLUSTER_VARIABLES:
            raise CausalregError(
                f"{self.name} was given {len(variables)} cluster variables, and the limit is "
                f"{MAX_CLUSTER_VARIABLES}. Remove any that are nested in another."
            )
        for groups in variables:
            if groups.count < 2:
                raise CausalregError(
                    f"{groups.name!r} has only one cluster, and a standard error needs several. "
                    "Cluster at a finer level, or not at all."
                )
            self.require_independent(fit, groups)
        return variables

    def get_single_cluster_variable(self, fit: Fit) -> Groups:
        """Return the only cluster variable."""
        first, *others = self.get_cluster_variables(fit)
        if others:
            raise CausalregError(
                f"{self.name} takes one cluster variable. For several, use MultiwayCR2 or CR1."
            )
        return first


@dataclass(frozen=True, eq=False)
class CR0(Clustered):
    """The cluster sandwich with no small-sample factor, and G − 1 degrees of freedom.

    Parameters
    ----------
    groups : str, Series, array or a list of them, optional
        The cluster variables. The default is the formula's ``cluster()``.
    """

    supports_bread = True
    sandwich_form = SandwichForm(residual_power=0.0, factor="none", df="clusters")

    def estimate(self, fit: Fit) -> Covariance:
        """Add up the clusters' scores, by inclusion and exclusion for several cluster variables."""
        variables = self.get_cluster_variables(fit)
        signs, subsets = zip(*iter_signed_subsets(variables))
        partitions = [fit.groups(subset) for subset in subsets]
        sums = sum_cluster_scores(fit, partitions, with_leverage=fit.problem.absorbed is not None)
        meats = [part[:, : fit.rank].T @ part[:, : fit.rank] for part in sums]
        meat = np.sum([sign * term for sign, term in zip(signs, meats)], axis=0)
        subspace = None
        for groups, one_way_meat, part in zip(variables, meats, sums):
            subspace = subspace or _build_subspace(
                _screen_unit_leverage(fit, groups, one_way_meat, part[:, fit.rank :]), groups, False
            )
        df = min(groups.count for groups in variables) - 1
        tolerance = 1e-12 * np.trace(np.sum(meats, axis=0))
        is_indefinite = len(variables) > 1 and fit.rank and np.linalg.eigvalsh(meat)[0] < -tolerance
        meat = self.compute_factor(fit, variables) * meat
        if not is_indefinite:
            return Covariance(meat, df, clusters=variables, unit_leverage=subspace)
        one_way = tuple(
            Covariance(self.compute_factor(fit, (groups,)) * term, df)
            for groups, term in zip(variables, meats)
        )
        note = (
            "The multi-way covariance has a negative eigenvalue, so each variance was clipped "
            "from below at the largest one-way variance."
        )
        return MaxCovariance(
            meat=compute_upper_bound(meat, one_way),
            df=df,
            clusters=variables,
            notes=(note,),
            unit_leverage=subspace,
            one_way=one_way,
            signed_sum=meat,
        )

    def compute_factor(self, fit: Fit, variables: tuple[Groups, ...]) -> float:
        """Return the small-sample factor for the cluster variables `variables`."""
        return 1.0


@dataclass(frozen=True, eq=False)
class CR1(CR0):
    """CR0 times G/(G − 1) · (n − 1)/(n − K), as in Stata and fixest.

    G is the smallest count of clusters. K leaves out absorbed factors that a cluster variable
    nests. `groups` is as for `CR0`.
    """

    supports_bread = True
    sandwich_form = SandwichForm(residual_power=0.0, factor="clusters", df="clusters")

    def compute_factor(self, fit: Fit, variables: tuple[Groups, ...]) -> float:
        """Return the small-sample factor for the cluster variables `variables`."""
        count = min(groups.count for groups in variables)
        absorbed = fit.problem.absorbed
        parameter_count = fit.rank + (absorbed.count_unnested_effects(variables) if absorbed else 0)
        return float(compute_cr1_factor(fit.nobs, parameter_count, count))


@dataclass(frozen=True, eq=False)
class CR2(Clustered):
    """Bell and McCaffrey's bias-reduced sandwich, with their df for each contrast.

    Under weights the working model is the identity. `groups` is as for `CR0`.
    """

    sandwich_form = SandwichForm(BIAS_REDUCTION_POWER, factor="none", df="satterthwaite")

    def estimate(self, fit: Fit) -> Covariance:
        """Multiply each cluster's residuals by the inverse root of its residual-maker."""
        groups = self.get_single_cluster_variable(fit)
        if covariance := estimate_small_cluster_cr2(fit, groups):
            return covariance
        if prefers_operator(fit, groups, fit.problem.has_sampling_weights):
            return _estimate_cr2_by_operator(fit, groups)
        return _estimate_cr2_by_columns(fit, groups)


@dataclass(frozen=True, eq=False)
class CR3(Clustered):
    """The leave-one-cluster-out jackknife, with G − 1 degrees of freedom.

    `groups` is as for `CR0`.
    """

    is_leave_one_out = True
    sandwich_form = SandwichForm(JACKKNIFE_POWER, factor="jackknife", df="clusters")

    def estimate(self, fit: Fit) -> Covariance:
        """Add up the squared changes in the coefficients, found without refitting."""
        groups = self.get_single_cluster_variable(fit)
        deltas, directions = compute_leave_one_out(fit, groups)
        meat = compute_jackknife_factor(groups.count) * deltas.T @ deltas
        return _build_adjusted_covariance(fit, groups, meat, directions, groups.count - 1)


def _estimate_cr2_by_columns(fit: Fit, groups: Groups) -> Covariance:
    """Adjust the clusters with a dense column for each absorbed level that has no closed form."""
    maker = ResidualMaker(fit, groups, fit.problem.has_sampling_weights)
    meat = np.zeros((fit.rank, fit.rank))
    batch_directions = []
    cell_count = 0
    cached_batches: list[AdjustedBatch] = []
    for batch in iter_adjusted_clusters(maker, BIAS_REDUCTION_POWER):
        meat += batch.scores.T @ batch.scores
        batch_directions.append(batch.unit_leverage)
        cell_count += batch.adjusted.z.size + batch.adjusted.target.size
        cached_batches = [*cached_batches, batch.adjusted] if cell_count <= MAX_CACHED_CELLS else []
    directions = np.vstack(batch_directions)
    if maker.weighted and len(directions):  # their shares are measured on whitened rows
        directions = find_unit_leverage_directions(fit, groups)
    satterthwaite = Satterthwaite(maker, cached_batches or _iter_cr2_batches, groups.count)
    df: ContrastDegreesOfFreedom = satterthwaite
    # A large fit may keep more, since recomputing takes passes over all its rows.
    max_stored_cells = np.clip(fit.nobs, MAX_STORED_CELLS, 2 * MAX_STORED_CELLS)
    if cached_batches and cell_count > max_stored_cells and not fit.problem.is_partitioned:
        contrasts = fit.r_inverse[fit.kept].T
        build = partial(_build_satterthwaite, maker, groups.count)
        df = RecomputedDegreesOfFreedom(build, contrasts, satterthwaite.each(contrasts))
    note = "The degrees of freedom are a bound, as the exact ones would cost too much."
    notes = () if satterthwaite.is_exact else (note,)
    return _build_adjusted_covariance(fit, groups, meat, directions, df, notes)


def _estimate_cr2_by_operator(fit: Fit, groups: Groups) -> Covariance:
    """Adjust the clusters from products with their residual-makers."""
    cr2, contrasts = OperatorCR2(fit, groups), fit.r_inverse[fit.kept].T
    build = partial(OperatorCR2, fit, groups)
    df = RecomputedDegreesOfFreedom(build, contrasts, cr2.each(contrasts))
    note = (
        f"CR2's adjustment is approximate for clusters of {groups.name} with under "
        f"{EXACT_SHARE:.0%} of every contrast's variance, and its df are a bound."
    )
    notes = () if cr2.is_exact else (note,)
    directions = cr2.find_unit_leverage_directions()
    return _build_adjusted_covariance(fit, groups, cr2.compute_meat(), directions, df, notes)


def _build_adjusted_covariance(
    fit: Fit,
    groups: Groups,
    meat: Array,
    directions: Array,
    df: float | ContrastDegreesOfFreedom,
    notes: tuple[str, ...] = (),
) -> Covariance:
    """Complete `meat` with the classical variance along the unit-leverage `directions`."""
    meat = meat + fit.scale * directions.T @ directions
    subspace = _build_subspace(directions, groups, suppress_std_error=True)
    return Covariance(meat, df, clusters=(groups,), notes=notes, unit_leverage=subspace)


def _build_satterthwaite(maker: ResidualMaker, cluster_count: int) -> Satterthwaite:
    return Satterthwaite(maker, list(_iter_cr2_batches(maker)), cluster_count)


def _iter_cr2_batches(maker: ResidualMaker) -> Iterator[AdjustedBatch]:
    return (batch.adjusted for batch in iter_adjusted_clusters(maker, BIAS_REDUCTION_POWER))


def _build_subspace(
    directions: Array, groups: Groups, suppress_std_error: bool
) -> UnitLeverageSubspace | None:
    if not len(directions):
        return None
    cause = f"a single cluster of {groups.name}, as with one treated cluster"
    return UnitLeverageSubspace(directions.T @ directions, cause, suppress_std_error)


def _screen_unit_leverage(fit: Fit, groups: Groups, meat: Array, leverage: Array) -> Array:
    """Find the unit-leverage directions, after cheap tests that nearly always exclude them.

    With absorbed effects, `leverage` is each cluster's leverage from the regressors.
    """
    no_directions = np.zeros((0, fit.rank))
    if not fit.rank:
        return no_directions
    if fit.problem.absorbed is None:
        is_singular = is_meat_singular(fit, meat)
        return find_unit_leverage_directions(fit, groups) if is_singular else no_directions
    candidates = np.flatnonzero(leverage > MAX_UNIT_LEVERAGE_SHARE)
    if not len(candidates):
        return no_directions
    influential: list[int] = []
    for clusters, rows in compress_fit_columns(fit, groups, lambda block: block.q.T, candidates):
        shares = np.linalg.norm(rows, 2, axis=(1, 2)) ** 2
        influential.extend(clusters[shares > MAX_UNIT_LEVERAGE_SHARE])
    if not influential:
        return no_directions
    if fit.problem.is_partitioned and prefers_operator(fit, groups, weighted=False):
        emit_warning(
            f"A few clusters of {groups.name} dominate an estimate. With this many absorbed levels "
            "on Dask, a standard error that depends on a single cluster is not detected."
        )
        return no_directions
    return find_unit_leverage_directions(fit, groups, np.array(influential))


def is_meat_singular(fit: Fit, meat: Array) -> bool:
    """Return whether `meat` is singular. Every score is zero in a unit-leverage direction."""
    values = np.linalg.eigvalsh(meat)
    return bool(values[0] <= fit.tolerance * max(values[-1], fit.scale))
