"""A regression prepared once, so that it can be fitted under many assignments at a time.

Under the assignment z its columns are base + z · slope. The fixed columns are orthonormalised in
advance. Each cluster is rotated into a few rows with the same cross-products, so that a draw's
cost does not depend on the clusters' sizes. Arrays end in the axes (rows of a group, groups).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from causalreg._utils.limits import CACHE_BATCH_CELLS, compute_batch_size
from causalreg.cov.cluster_compression import compress_clusters
from causalreg.engine import Problem, solve_least_squares
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.inputs import Array, Groups
from causalreg.linalg.block_matrix import BlockMatrix


@dataclass(frozen=True, eq=False)
class CompressedRegression:
    """A regression in whitened groups of rows: its clusters, or else single rows.

    Attributes
    ----------
    fixed : ndarray
        An orthonormal basis for the columns that no assignment changes, apart from `local`.
    base, slope : ndarray
        The varying columns. The last one's coefficient is estimated.
    outcomes, effects : ndarray
        The outcomes at z = 0, and any slope that they have.
    local, enclosing_levels : ndarray, optional
        Each group's part of its own dummy of an absorbed factor, and the level of that factor.
    weights : ndarray, optional
        The rows' weights, where CR2 needs them.
    units : ndarray of int, optional
        The unit of assignment that holds each group, if they are not the same.
    nobs : int or ndarray
        The number of observations, for all draws or for each.
    fixed_parameter_count, unnested_parameter_count : int
        The parameters of the fixed columns and absorbed effects: all, and those that CR1 counts.
    """

    fixed: Array
    base: Array
    slope: Array
    outcomes: Array
    effects: Array | None
    local: Array | None
    enclosing_levels: Array | None
    weights: Array | None
    units: Array | None
    nobs: int | Array
    fixed_parameter_count: int
    unnested_parameter_count: int

    @property
    def batch_size(self) -> int:
        """How many draws to fit at once, for their arrays to stay in cache."""
        varying, rows, groups = self.base.shape[-3:]
        depth = 1 if self.weights is None else rows + len(self.fixed)
        return compute_batch_size(2 * rows * groups * (1 + varying // 4) * depth, CACHE_BATCH_CELLS)

    def compute_df_resid(self, rank: Array | int) -> Array:
        """Return the residual df, given the `rank` of the varying columns; NaN if not positive."""
        df = self.nobs - self.fixed_parameter_count - rank
        return np.where(df > 0, df, np.nan)

    @cached_property
    def leverage(self) -> Array:
        """The diagonal of the hat matrix of `fixed`."""
        leverage: Array = np.einsum("krg,krg->rg", self.fixed, self.fixed)
        return leverage

    @cached_property
    def _level_indicators(self) -> sparse.csr_array:
        assert self.enclosing_levels is not None
        row_count = len(self.enclosing_levels)
        return sparse.csr_array((np.ones(row_count), (self.enclosing_levels, np.arange(row_count))))

    def sum_by_level(self, values: Array) -> Array:
        """Add up the last axis within the levels of the absorbed factor."""
        flat = values.reshape(-1, values.shape[-1])
        level_sums: Array = (self._level_indicators @ flat.T).T.reshape(*values.shape[:-1], -1)
        return level_sums

    @cached_property
    def dummies(self) -> Array | None:
        """`local` scaled to unit length in each level, with axes for draws and columns."""
        if self.local is None:
            return None
        local = self.local.reshape(-1, 1, *self.local.shape[-2:])
        totals = self.sum_by_level((local * local).sum(axis=2, keepdims=True))
        return local / np.sqrt(totals)[..., self.enclosing_levels]

    def residualize_in_place(self, columns: Array) -> Array:
        """Project the fixed columns out of a (draws, columns, rows, groups) array, in place."""
        if self.dummies is not None and self.enclosing_levels is not None:
            sums = self.sum_by_level(np.einsum("...rg,...rg->...g", columns, self.dummies))
            columns -= self.dummies * sums[:, :, None].take(self.enclosing_levels, axis=-1)
        if len(self.fixed):
            basis = self.fixed.reshape(len(self.fixed), -1)
            coordinates = columns.reshape(-1, basis.shape[1]) @ basis.T
            columns -= np.dot(coordinates, basis).reshape(columns.shape)
        return columns

    def resample_units(self, unit_indices: Array, members: Array) -> CompressedRegression:
        """Select the units in each draw's row of `unit_indices`. `fixed` must be empty.

        Each row of `members` lists one unit's groups, padded with −1.
        """
        groups = members[unit_indices].reshape(len(unit_indices), -1)
        width = members.shape[1]
        is_present = groups >= 0

        def gather_groups(values: Array) -> Array:
            gathered = np.moveaxis(values.take(groups, axis=-1), -2, 0)
            if not is_present.all():
                gathered = gathered * np.expand_dims(is_present, tuple(range(1, gathered.ndim - 1)))
            return np.ascontiguousarray(gathered)

        return replace(
            self,
            fixed=np.zeros((0, self.base.shape[1], groups.shape[1])),
            base=gather_groups(self.base),
            slope=gather_groups(self.slope),
            outcomes=gather_groups(self.outcomes),
            effects=None if self.effects is None else gather_groups(self.effects),
            local=None if self.local is None else gather_groups(self.local),
            enclosing_levels=None
            if self.enclosing_levels is None
            else np.repeat(self.enclosing_levels[members[:, 0]], width),
            units=np.repeat(np.arange(len(members)), width) if width > 1 else None,
        )


def compress_regression(
    fixed_problem: Problem,
    base: Array,
    slope: Array,
    outcomes: Array,
    effects: Array | None = None,
    *,
    clusters: Groups | None = None,
    units: Groups | None = None,
    keep_weights: bool = False,
    resampling: bool = False,
) -> CompressedRegression:
    """Compress a regression whose fixed columns and absorbed effects are in `fixed_problem`.

    The other columns are the rows of arrays. `clusters` are those of the covariance kind; without
    them, `units` groups the rows that are assigned together. With `resampling` all columns vary.
    """
    projector, weights = fixed_problem.absorbed, fixed_problem.weights
    row_count = len(fixed_problem.y)
    sqrt_weights = np.ones(row_count) if weights is None else np.sqrt(weights)
    varying = np.vstack([base, slope, outcomes, *([] if effects is None else [effects])])
    fixed = np.zeros((0, row_count))
    fixed_parameter_count = unnested_parameter_count = 0
    if fixed_problem.width:
        fit = solve_least_squares(fixed_problem)
        fixed_parameter_count = unnested_parameter_count = fit.rank
        fixed = fit.per_row(lambda block: block.q).T
    local = np.zeros((0, row_count))
    enclosing_levels = None
    if projector is not None:
        fixed_parameter_count += projector.rank
        unnested_parameter_count += projector.count_unnested_effects([clusters] if clusters else [])
        nested = [
            f for f in projector.nonredundant_factors if clusters and f.is_nested_in(clusters)
        ]
        if nested and not keep_weights:  # whole clusters are assigned, so this can be done first
            FixedEffectProjector(nested, weights).demean_in_place(varying)
        effect_basis = projector.get_basis(clusters, keep_weights)
        if effect_basis.width:
            fixed = np.vstack([effect_basis.build_columns(slice(None)) * sqrt_weights, fixed])
        if effect_basis.enclosing_factor is not None:
            local = sqrt_weights[None]
            enclosing_levels = (
                clusters.map_to_outer_codes(effect_basis.enclosing_factor)
                if clusters
                else effect_basis.enclosing_factor.codes
            )
    # A second orthonormalising keeps mirror-image assignments tied when X is ill-conditioned.
    columns = np.vstack([np.linalg.qr(fixed.T)[0].T, local, varying * sqrt_weights])
    row_weights = None
    if clusters is None:
        columns = columns[:, None]
    elif keep_weights:
        columns, row_weights = _compress_weighted(columns / sqrt_weights, sqrt_weights**2, clusters)
    else:
        columns = _compress_unweighted(columns, clusters, len(fixed))
    counts = [len(fixed), len(local), len(base), len(slope), len(outcomes)]
    parts = np.split(np.ascontiguousarray(columns), np.cumsum(counts))
    regression = CompressedRegression(
        fixed=parts[0],
        local=None if enclosing_levels is None else parts[1][0],
        base=parts[2],
        slope=parts[3],
        outcomes=parts[4],
        effects=None if effects is None else parts[5],
        enclosing_levels=enclosing_levels,
        weights=row_weights,
        units=units.codes if units and not clusters else None,
        nobs=row_count,
        fixed_parameter_count=fixed_parameter_count,
        unnested_parameter_count=unnested_parameter_count,
    )
    for _ in range(0 if resampling else 2):  # the second pass removes a large offset's rounding
        regression.residualize_in_place(regression.outcomes[None])
    return regression


def build_fixed_problem(columns: Array, template: Problem) -> Problem:
    """Build a problem from `columns`, with the weights and absorbed effects of `template`."""
    row_count = len(template.y)
    problem = Problem(
        BlockMatrix.from_columns(columns, row_count),
        np.zeros(row_count),
        template.sample,
        template.weights,
    )
    return problem if template.absorbed is None else problem.absorb_fixed_effects(template.absorbed)


def _compress_unweighted(columns: Array, clusters: Groups, fixed_count: int) -> Array:
    """Rotate each cluster into the fewest rows, in which the fixed hat matrix is diagonal."""
    height = min(len(columns), int(clusters.sizes.max()))
    stack = np.zeros((clusters.count, height, len(columns)))
    for cluster_indices, rows in compress_clusters(clusters, lambda rows: columns[:, rows]):
        stack[cluster_indices, : rows.shape[1]] = rows
    stack = _compute_column_bases(stack).mT @ stack
    stack = np.linalg.eigh(stack[..., :fixed_count] @ stack[..., :fixed_count].mT)[1].mT @ stack
    return stack.transpose(2, 1, 0)


def _compress_weighted(raw: Array, weights: Array, clusters: Groups) -> tuple[Array, Array]:
    """Rotate each cluster into a few rows that have weights of their own, and whiten them.

    The rows span both X and WX, and W is diagonal in them, so X'X, X'WX and X'W²X are all kept.
    """
    compressed = []
    for rows in np.split(clusters.order, np.cumsum(clusters.sizes)[:-1]):
        values, cluster_weights = raw[:, rows].T, weights[rows]
        basis = _compute_column_bases(np.hstack([values, cluster_weights[:, None] * values])[None])[
            0
        ]
        cluster_weights, rotation = np.linalg.eigh((basis.T * cluster_weights) @ basis)
        compressed.append(
            (np.sqrt(cluster_weights) * (values.T @ basis @ rotation), cluster_weights)
        )
    height = max(len(cluster_weights) for _, cluster_weights in compressed)
    columns = np.zeros((len(raw), height, clusters.count))
    row_weights = np.full((height, clusters.count), weights.mean())
    for index, (values, cluster_weights) in enumerate(compressed):
        columns[:, : len(cluster_weights), index], row_weights[: len(cluster_weights), index] = (
            values,
            cluster_weights,
        )
    return columns, row_weights


def _compute_column_bases(stack: Array) -> Array:
    """Return orthonormal bases, all of one width, that hold the columns of each matrix."""
    norms = np.linalg.norm(stack, axis=1, keepdims=True)
    basis, values, _ = np.linalg.svd(stack / np.where(norms > 0, norms, 1), full_matrices=False)
    return basis[..., : max(int((values > 1e-14).sum(axis=1).max()), 1)]
