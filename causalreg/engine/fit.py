"""A solved problem, and the second pass over its rows."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from causalreg.engine.capabilities import CapabilitySet
from causalreg.engine.passes import build_tile_source, reduce_blocks, reduce_projection
from causalreg.engine.problem import Problem
from causalreg.inputs import Array, ColumnLike, Groups
from causalreg.kernels.primitives import add_gram, multiply_tiles, sum_squares
from causalreg.kernels.tiles import TileSource
from causalreg.linalg.block_matrix import Rows
from causalreg.linalg.matrix_power import UNIT_LEVERAGE_TOLERANCE

EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Fit:
    """A solved `Problem`: the input of a covariance kind.

    Kinds work on Q = X @ `r_inverse`, whose whitened columns are orthonormal, so that no
    formula squares the condition number. A meat M in that basis gives the covariance R⁻¹ M R⁻ᵀ.

    Attributes
    ----------
    coef : ndarray
        One coefficient for each column; zero where the column was dropped.
    kept : ndarray of int
        The indices of the columns that were not dropped as collinear.
    r_inverse : ndarray
        R⁻¹ as a (columns, rank) matrix, with a row of zeros for each dropped column.
    r_factor : ndarray
        The (rank, columns) matrix with X = Q @ r_factor.
    ssr : float
        The weighted sum of squared residuals; exactly zero for a perfect fit.
    tss, ssr_first_column : float
        The same with no regressors, and with the first column alone.
    rounding_error_norms : ndarray
        A bound on the rounding error in each column.
    first_stage : FirstStage, optional
        How the regressors were projected on instruments, if they were.
    bread : ndarray, optional
        The symmetric (rank, rank) inverse Jacobian of the estimating equations in the basis of Q,
        if it is not the identity. Only `Block.scores` includes it.
    dispersion : float, optional
        The variance of a whitened error, if the model fixes it. `scale` then returns it.
    capabilities : CapabilitySet
        The operations that the estimator declares to be valid. The default is none.
    """

    problem: Problem
    coef: Array
    kept: Array
    r_inverse: Array
    r_factor: Array
    ssr: float
    tss: float
    ssr_first_column: float
    rounding_error_norms: Array
    condition: float
    first_stage: FirstStage | None = None
    bread: Array | None = None
    dispersion: float | None = None
    capabilities: CapabilitySet = field(default_factory=CapabilitySet)

    @property
    def nobs(self) -> int:
        """The number of observations."""
        return self.problem.nobs

    @property
    def rank(self) -> int:
        """The number of coefficients estimated, without absorbed effects."""
        return len(self.kept)

    @property
    def df_resid(self) -> int:
        """The observations less the coefficients and the absorbed effects."""
        absorbed = self.problem.absorbed
        return self.nobs - self.rank - (absorbed.rank if absorbed else 0)

    @property
    def scale(self) -> float:
        """The residual variance, or the fixed `dispersion`."""
        return self.ssr / self.df_resid if self.dispersion is None else self.dispersion

    @property
    def clusters(self) -> tuple[Groups, ...]:
        """The variables in the formula's ``cluster()``."""
        return self.problem.clusters

    @property
    def tolerance(self) -> float:
        """The largest distance from 1 at which a leverage counts as 1."""
        return max(UNIT_LEVERAGE_TOLERANCE, 10 * EPSILON * self.condition)

    def groups(self, column: ColumnLike) -> Groups:
        """Read a column of the data, in the fitted rows, as groups."""
        return self.problem.sample.get_groups(column)

    def block(self, rows: Rows) -> Block:
        """Return `rows` in the orthonormal basis."""
        problem = self.problem
        column_indices, values = problem.build_block(rows, whiten=not problem.frequency)
        rotation, projection = None, self.projection_matrix
        if column_indices is not None:
            rotation, projection = reduce_projection(projection, column_indices)
        projected = projection @ values
        return Block(self, rows, projected[:-1], rotation, projected[-1])

    def blocks(self) -> Iterator[Block]:
        """Iterate over all rows in blocks, in no fixed order."""
        return self._iter_blocks(self._build_tile_source(), list(self.problem.x.split_rows()))

    def fold_blocks[T](self, function: Callable[[Iterator[Block]], T], result_cells: int = 0) -> T:
        """Apply `function` to runs of this partition's blocks, in threads, and add the results.

        They are added in place, in a fixed order. `result_cells` is the size of one, if large.
        """
        source = self._build_tile_source()
        return reduce_blocks(
            self.problem,
            lambda blocks: function(self._iter_blocks(source, blocks)),
            result_cells=result_cells,
        )

    def _build_tile_source(self) -> TileSource | None:
        if type(self).block is not Fit.block:  # compiled blocks would bypass the override
            return None
        return build_tile_source(self.problem, whiten=not self.problem.frequency)

    def _iter_blocks(self, source: TileSource | None, blocks: Sequence[Rows]) -> Iterator[Block]:
        for rows in blocks:
            if source is None or not isinstance(rows, slice):
                yield self.block(rows)
            else:
                projected = multiply_tiles(self.projection_matrix, source, rows)
                yield Block(self, rows, projected[:-1], None, projected[-1])

    def reduce[T](self, function: Callable[[Fit], T], combine: Callable[[T, T], T]) -> T:
        """Apply `function` to the fit on each partition, and combine the results."""
        return self.problem.map_reduce(partial(_apply_to_partition, self, function), combine)

    def sum(self, function: Callable[[Block], Any]) -> Any:
        """Sum the value of `function`, a number or an array, over all blocks.

        Several threads can call `function` at once.
        """
        return self.reduce(
            lambda fit: fit.fold_blocks(lambda blocks: sum(map(function, blocks))), operator.add
        )

    def per_row(self, function: Callable[[Block], Array]) -> Array:
        """Collect a function's values, one entry for each row of a block, in the data's order."""
        result = np.empty(0)
        for block in self.blocks():
            values = function(block)
            if not len(result):
                result = np.empty((self.problem.x.row_count, *values.shape[1:]), values.dtype)
            result[block.rows] = values
        return result

    def estimable(self, contrasts: Array) -> Array:
        """Flag the columns of a (columns, m) array that the dropped regressors leave determined."""
        if self.rank == len(self.coef):
            return np.ones(contrasts.shape[1], bool)
        aliases = (self.r_inverse @ self.r_factor).T  # each column in terms of the kept ones
        contrast_norms = np.maximum(np.linalg.norm(self.r_inverse.T @ contrasts, axis=0), 1)
        error_norms = self.rounding_error_norms + np.abs(aliases) @ self.rounding_error_norms
        tolerances = np.outer(error_norms, contrast_norms)
        tolerances += 1e-12 * (np.abs(aliases) @ np.abs(contrasts))
        # A column at a large offset makes the sums in `aliases` cancel, which adds rounding error.
        magnitudes = np.abs(self.r_factor.T) @ (np.abs(self.r_inverse.T) @ np.abs(contrasts))
        tolerances += 1e-14 * magnitudes
        is_consistent = np.abs(contrasts - aliases @ contrasts) <= tolerances
        return np.asarray(np.delete(is_consistent, self.kept, axis=0).all(axis=0))

    @cached_property
    def projection_matrix(self) -> Array:
        """The matrix that maps [x, y] to [q, residual] in one product."""
        matrix = np.zeros((self.rank + 1, len(self.coef) + 1))
        matrix[:-1, :-1] = self.r_inverse.T
        matrix[-1, :-1] = -self.coef
        matrix[-1, -1] = 1
        return matrix


@dataclass(frozen=True, eq=False)
class FirstStage:
    """The projection of the regressors on instruments.

    Attributes
    ----------
    instruments : Fit
        The regression of the outcome on all the instruments, controls included.
    endogenous : ndarray of int
        The indices of the regressors that were projected.
    fits : tuple of Fit
        The regression of each of those on the instruments.
    control_count : int
        The number of columns before the excluded instruments.
    residual_factor : ndarray
        A small matrix whose columns have the cross-products of the whitened residuals of
        `instruments` and `fits`.
    reduced_forms : Problem
        All the instruments, with the outcome and the endogenous regressors as its outcomes.
    structural : Problem
        The regressors and the outcome as observed.
    projected : Problem
        The projected regressors, with the outcome and the first-stage residuals as its outcomes.
    """

    instruments: Fit
    endogenous: Array
    fits: tuple[Fit, ...]
    control_count: int
    residual_factor: Array
    reduced_forms: Problem
    structural: Problem
    projected: Problem

    @cached_property
    def first_stage_residuals(self) -> Array:
        """The residuals of `fits`, as the rows of an array. They require in-memory data."""
        return np.array(self.projected.other_outcomes)

    @property
    def excluded(self) -> Array:
        """The excluded instruments that were kept, as contrasts of a first stage's coefficients."""
        kept = self.instruments.kept
        return np.eye(len(self.instruments.coef))[:, kept[kept >= self.control_count]]


@dataclass(frozen=True, eq=False)
class Block:
    """A few thousand rows of a fit.

    With frequency weights each row stands for one of its copies; `gram` and `scores` count all.

    Attributes
    ----------
    rows : slice or ndarray
        The indices of these rows in the fitted sample.
    coordinates, rotation : ndarray
        Q' is rotation @ coordinates, or just the coordinates when the rotation is None.
    resid : ndarray
        The whitened residuals.
    """

    fit: Fit
    rows: Rows
    coordinates: Array
    rotation: Array | None
    resid: Array

    @property
    def counts(self) -> Array | None:
        """The frequency weights, if there are any."""
        problem = self.fit.problem
        weights = problem.weights if problem.frequency else None
        return None if weights is None else weights[self.rows]

    @property
    def q(self) -> Array:
        """The regressors in the orthonormal basis, as a (rows, rank) array."""
        return (self.coordinates if self.rotation is None else self.rotation @ self.coordinates).T

    @property
    def scores(self) -> Array:
        """Each row's contribution to Q'e, times any `Fit.bread`, as a (rows, rank) array."""
        bread = self.fit.bread
        regressors = self.q if bread is None else self.project_onto(bread).T
        return regressors * self.apply_frequency_weights(self.resid)[:, None]

    @property
    def within_leverage(self) -> Array:
        """The leverage that is due to the regressors, without absorbed effects."""
        return sum_squares(self.coordinates)

    @property
    def leverage(self) -> Array:
        """The diagonal of the hat matrix."""
        problem = self.fit.problem
        if problem.absorbed is None:
            return self.within_leverage
        per_weight = problem.absorbed.get_basis(None, False).compute_leverage(self.rows)
        return self.within_leverage + per_weight * self.weights

    @property
    def weights(self) -> Array | float:
        """The sampling or precision weights that the rows were whitened by, or 1."""
        problem = self.fit.problem
        return 1.0 if problem.weights is None or problem.frequency else problem.weights[self.rows]

    def apply_frequency_weights(self, values: Array) -> Array:
        """Multiply one value per row by the number of its copies."""
        counts = self.counts
        return values if counts is None else values * counts

    def gram(self, weights: Array) -> Array:
        """Return the sum over rows of weight * q q'."""
        gram = np.zeros((len(self.coordinates), len(self.coordinates)))
        add_gram(self.coordinates, self.apply_frequency_weights(weights), gram)
        return gram if self.rotation is None else self.rotation @ gram @ self.rotation.T

    def project_onto(self, directions: Array) -> Array:
        """Return (Q @ directions)' for a (rank, m) array."""
        rotated = directions.T if self.rotation is None else directions.T @ self.rotation
        return rotated @ self.coordinates


def _apply_to_partition[T](fit: Fit, function: Callable[[Fit], T], partition: Problem) -> T:
    return function(fit if partition is fit.problem else replace(fit, problem=partition))
