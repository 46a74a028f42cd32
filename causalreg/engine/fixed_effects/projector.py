"""The projection that removes fixed effects from columns, with no dummy ever built."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import combinations
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from causalreg.engine.fixed_effects.basis import FixedEffectBasis
from causalreg.engine.fixed_effects.columns import FittedEffects
from causalreg.engine.fixed_effects.crosstab import (
    Crosstab,
    convert_to_dense,
    find_sparsity_pattern,
    stack_crosstabs,
    sum_level_weights,
)
from causalreg.engine.fixed_effects.level_sums import LevelSums, sum_by_level
from causalreg.engine.fixed_effects.schur import (
    NormalEquations,
    SchurComplement,
    compute_pseudoinverse_root,
    run_tasks,
)
from causalreg.engine.fixed_effects.slopes import (
    OrthogonalFactor,
    convert_to_raw_effects,
    orthogonalize_slope,
)
from causalreg.engine.fixed_effects.structure import FixedEffectStructure
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, Groups
from causalreg.inputs.slopes import SlopeGroups, has_slope, scale_by_slope, sum_effects
from causalreg.kernels import limit_blas_threads
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.linalg.qr import ROUNDING_TOLERANCE
from causalreg.linalg.scale import check_column_norms

EXACT_LEVELS = 500

type MatrixBuilder = Callable[[Any], BlockMatrix]


class FixedEffectProjector:
    """Projects out the dummies of `factors` under `weights`.

    The leading factor, which has most levels, is eliminated exactly by group means. The effects of
    the others solve its Schur complement. Both need only weighted sums by level.

    Attributes
    ----------
    nonredundant_factors : list of Groups
        Those of `structure`, with each slope made orthogonal to the earlier ones of its level.
        The first `leading_count` therefore have diagonal normal equations.
    totals : list of ndarray
        The weighted sum of squares of each of their columns, or 1 for a column of zeros.
    """

    def __init__(
        self, factors: Sequence[Groups] | FixedEffectStructure, weights: Array | None
    ) -> None:
        self.weights = weights
        self.is_weighted = weights is not None
        if not isinstance(factors, FixedEffectStructure):
            factors = FixedEffectStructure(factors)
        self._set_structure(factors)

    def _set_structure(self, structure: FixedEffectStructure) -> None:
        self.structure = structure
        self.factors = structure.factors
        self.leading_count = structure.leading_count
        self._orthogonal_factors: list[OrthogonalFactor] = []
        for factor, start in zip(structure.nonredundant_factors, structure.partition_starts):
            self._orthogonal_factors.append(
                orthogonalize_slope(factor, self._orthogonal_factors[start:], self.weights)
                if isinstance(factor, SlopeGroups)
                else OrthogonalFactor(factor, self.sum_weights(factor))
            )
        self.nonredundant_factors = [entry.factor for entry in self._orthogonal_factors]
        self.totals = [entry.totals for entry in self._orthogonal_factors]
        self._bases: dict[tuple[Groups | None, bool], FixedEffectBasis] = {}

    def reweight(self, weights: Array | None) -> FixedEffectProjector:
        """Return the projector for other positive `weights`. It shares `structure`."""
        return FixedEffectProjector(self.structure, weights)

    def select_factors(self, factors: Sequence[Groups]) -> FixedEffectProjector:
        """Return the unweighted projector of `factors`."""
        return FixedEffectProjector(factors, None)

    def map_reduce[T](self, function: Callable[[Any], T], combine: Callable[[T, T], T]) -> T:
        """Apply `function` to the projector on each partition of the rows; in memory, to itself."""
        return function(self)

    def release_caches(self) -> None:
        """Free the arrays that are as large as the data. They are rebuilt on demand."""
        vars(self).pop("normal_equations", None)
        self.structure.release_patterns()
        self._bases = {}
        for factor in (*self.factors, *self.nonredundant_factors):
            vars(factor).pop("order", None)

    def sum_weights(self, factor: Groups, power: int = 1) -> Array:
        """Sum the weights, raised to `power`, within the levels of `factor`."""
        weights = self.weights
        return sum_level_weights(
            factor, weights if weights is None or power == 1 else weights**power
        )

    def build_crosstab(self, first: Groups, second: Groups) -> Crosstab:
        """Return the weighted cross-tabulation of two groupings without slopes."""
        return find_sparsity_pattern(first, second).sum_weights(self.weights)

    def map_to_outer_codes(self, inner: Groups, outer: Groups) -> Array | None:
        """Return the level of `outer` that contains each level of `inner`, or None."""
        return inner.map_to_outer_codes(outer)

    def tabulate_factors(self, first_index: int, second_index: int) -> Crosstab:
        """Return the weighted cross-tabulation of two of `nonredundant_factors`."""
        if first_index > second_index:
            return self.tabulate_factors(second_index, first_index).T
        if first_index < second_index:
            return self._tabulate_pair(first_index, second_index)
        entry = self._orthogonal_factors[first_index]
        diagonal = entry.totals if entry.is_zero is None else entry.totals * ~entry.is_zero
        return sparse.diags_array(diagonal, format="csr")

    def tabulate_dense(self, index: int, other_indices: Sequence[int]) -> Array:
        """Return `tabulate_factors` of `index` with each of `other_indices`, side by side."""
        return np.hstack([convert_to_dense(self.tabulate_factors(index, i)) for i in other_indices])

    def _tabulate_pair(self, first_index: int, second_index: int) -> Crosstab:
        first, second = (self.nonredundant_factors[i] for i in (first_index, second_index))
        pattern = self.structure.get_sparsity_pattern(first_index, second_index)
        return pattern.sum_weights(scale_by_slope(first, scale_by_slope(second, self.weights)))

    def build_normal_equations(self, indices: Sequence[int]) -> NormalEquations:
        """Return D'WD for the `nonredundant_factors` at the increasing `indices`."""
        starts = self.structure.partition_starts
        leading = [index for index in indices if starts[index] == starts[indices[0]]]
        others = indices[len(leading) :]
        leading_totals = np.concatenate([self.totals[index] for index in leading])
        if not others:
            return NormalEquations(len(leading), leading_totals, None)
        schur = SchurComplement(
            totals=[leading_totals, *(self.totals[index] for index in others)],
            crosstabs=[
                stack_crosstabs([self.tabulate_factors(i, j) for i in leading]) for j in others
            ],
            other_crosstabs={
                (i, j): self.tabulate_factors(others[i], others[j])
                for i, j in combinations(range(len(others)), 2)
            },
            names=[self.nonredundant_factors[index].name for index in indices],
        )
        return NormalEquations(len(leading), leading_totals, schur)

    @cached_property
    def normal_equations(self) -> NormalEquations:
        """D'WD for all of `nonredundant_factors`."""
        return self.build_normal_equations(range(len(self.totals)))

    @property
    def schur(self) -> SchurComplement | None:
        """The normal equations of the factors after the leading one, if there are any."""
        return self.normal_equations.schur

    @cached_property
    def rank(self) -> int:
        """The number of linearly independent effects."""
        rank = sum(entry.rank for entry in self._orthogonal_factors)
        with self._limit_blas_threads():
            schur = self.schur
            return rank - (schur.count_null_vectors(self.structure.has_slopes) if schur else 0)

    def count_unnested_effects(self, clusters: Sequence[Groups]) -> int:
        """Count the slopes, the constant, and the effects that are not nested in `clusters`."""
        is_nested = self.structure.is_nested
        nested = [
            factor
            for factor in self.factors
            if not has_slope(factor) and any(is_nested(factor, groups) for groups in clusters)
        ]
        if not nested:
            return self.rank
        if self.structure.has_slopes:
            return self.rank - self.select_factors(nested).rank + 1
        unnested = [factor for factor in self.factors if factor not in nested]
        return self.select_factors(unnested).rank if unnested else 1

    def solve_effects(self, sums: Sequence[Array], norms: Array) -> list[Array]:
        """Return the effects for weighted `sums`, both as (columns, levels) arrays by factor."""
        return [table.T for table in self.normal_equations.solve([part.T for part in sums], norms)]

    def fit_effects(
        self, matrix: BlockMatrix | MatrixBuilder, initial_effects: Sequence[Array] = ()
    ) -> tuple[FittedEffects, Array]:
        """Fit the effects of each column, and bound the norm of the error that they leave.

        On Dask, `matrix` is a function of the projector on one partition.
        `initial_effects`, an earlier result of `list_effects`, is the iterative solver's start.
        """
        with self._limit_blas_threads():
            return self._fit_effects(matrix, initial_effects)

    def _limit_blas_threads(self) -> AbstractContextManager[None]:
        """Keep the sums over levels bit-identical for any thread count, unless they are tiny."""
        return limit_blas_threads() if sum(map(len, self.totals)) > 100 else nullcontext()

    def _fit_effects(
        self, matrix: BlockMatrix | MatrixBuilder, initial_effects: Sequence[Array]
    ) -> tuple[FittedEffects, Array]:
        factors, count = self.nonredundant_factors, self.leading_count
        sums = self._sum_and_prepare(matrix)
        norms = np.sqrt(sums.squares)
        check_column_norms(norms, is_nonzero=norms > 0)
        leading = list(zip(sums.tables[:count], self.totals))
        explained = sum(_sum_column_squares(part, 1 / totals) for part, totals in leading)
        means: list[Array] = []
        if (explained > 0.9999 * sums.squares).any():
            # The means cancel most of a column, so their rounding error is large beside the rest.
            # It would hide collinearity and make the Schur complement's system inconsistent.
            means = [part / totals[:, None] for part, totals in leading]
            sums = self.map_reduce(partial(_sum_columns, matrix, means), add)
            explained = 0
        within_norms = np.maximum(np.sqrt(sums.squares - explained), 1e-6 * norms)
        initial = None
        if initial_effects and self.schur is not None and not self.structure.has_slopes:
            effects_by_factor = dict(zip(self.factors, initial_effects))
            initial = np.hstack([effects_by_factor[factor] for factor in factors[1:]]).T.copy()
        tables = self.normal_equations.solve(sums.tables, within_norms, initial)
        for table, part in zip(tables, means):
            table += part
        for table, entry in zip(tables, self._orthogonal_factors):
            if entry.raw_squares is not None:  # a slope's own rounding error, times its effect
                norms = norms + np.sqrt(_sum_column_squares(table, entry.raw_squares))
        solver_errors = self.schur.accuracy * within_norms if self.schur else 0
        return FittedEffects(factors, tables), np.maximum(ROUNDING_TOLERANCE * norms, solver_errors)

    def _sum_and_prepare(self, matrix: BlockMatrix | MatrixBuilder) -> LevelSums:
        """Sum `matrix` by level. Meanwhile another thread builds the normal equations."""
        tasks: list[Callable[[], Any]] = [
            partial(self.map_reduce, partial(_sum_columns, matrix, []), add)
        ]
        if "normal_equations" not in vars(self) and len(self.totals) > self.leading_count:
            tasks.append(lambda: self.schur.prepare_solver() if self.schur else None)
        # A wider matrix takes much longer than the equations, so its own pass needs the threads.
        row_count = (
            matrix.row_count if isinstance(matrix, BlockMatrix) and matrix.width <= 16 else 0
        )
        sums: LevelSums = run_tasks(tasks, row_count)[0]
        return sums

    def list_effects(self, fitted: FittedEffects) -> tuple[Array, ...]:
        """Return a (columns, levels) array for each of `factors`; zeros for a redundant one."""
        raw_tables = convert_to_raw_effects(self._orthogonal_factors, fitted.tables)
        tables = dict(zip(self.structure.nonredundant_factors, raw_tables))
        width = fitted.tables[0].shape[1]
        return tuple(
            tables[factor].T if factor in tables else np.zeros((width, factor.count))
            for factor in self.factors
        )

    def demean_in_place(self, columns: Array) -> tuple[tuple[Array, ...], Array]:
        """Demean each row of a (k, n) array. Return `list_effects` and the error bounds."""
        matrix = BlockMatrix.from_columns(columns, columns.shape[1])
        fitted, error_norms = self.fit_effects(matrix)
        for rows in matrix.split_rows():
            fitted.subtract_in_place(columns[:, rows], rows)
        return self.list_effects(fitted), error_norms

    def is_identified(self, factors: Sequence[Groups]) -> Array:
        """Flag the new rows whose total effect is known. `factors` are coded as `self.factors`."""
        return np.asarray(np.abs(sum_effects(factors, self.null_effects)) < 1e-5)

    @cached_property
    def null_effects(self) -> list[Array]:
        """Random effects less those recovered from them, which lie in the dummies' null space."""
        if self.is_weighted:  # weights connect nothing, and extreme ones blur the test
            return self.select_factors(self.factors).null_effects
        rng = np.random.default_rng(0)
        draws = [rng.standard_normal(factor.count) for factor in self.factors]
        for draw, factor in zip(draws, self.factors):
            if isinstance(factor, SlopeGroups):
                draw /= max(factor.slope.std(), 1e-9 * np.abs(factor.slope).max()) or 1
        recovered = self.list_effects(self.fit_effects(partial(_build_total_effects, draws))[0])
        return [draw - effects[0] for draw, effects in zip(draws, recovered)]

    def is_expandable(self, clusters: Groups | None, weighted: bool) -> bool:
        """Return whether `get_basis` is within `EXACT_LEVELS`."""
        return self.count_explicit_levels(clusters, weighted) <= EXACT_LEVELS

    def count_explicit_levels(self, clusters: Groups | None, weighted: bool) -> int:
        """Count the levels for which `get_basis` has no closed form, and needs a column."""
        _, _, explicit = self.structure.split_factors(clusters, weighted)
        return sum(self.nonredundant_factors[index].count for index in explicit)

    def get_basis(self, clusters: Groups | None, weighted: bool) -> FixedEffectBasis:
        """Return the effects' part of the hat matrix within `clusters`, or within rows if None.

        `weighted` selects the form that CR2's identity working model needs under weights.
        """
        key = (clusters, weighted)
        basis = self._bases.get(key)
        if basis is None:
            factors = self.nonredundant_factors
            enclosing, closed_form, explicit = self.structure.split_factors(clusters, weighted)
            level_count = sum(factors[index].count for index in explicit)
            if level_count > EXACT_LEVELS:
                names = ", ".join(factors[index].name for index in explicit)
                raise CausalregError(
                    "Exact leverage and leave-one-out estimates would need a column for each of "
                    f"the {level_count:,} levels of {names}; the limit is {EXACT_LEVELS}. Absorb "
                    "fewer factors, or use HC2 or CR2."
                )
            basis = self._bases[key] = FixedEffectBasis(
                enclosing_factor=None if enclosing is None else factors[enclosing],
                totals=np.ones(1) if enclosing is None else self.totals[enclosing],
                level_bases=self._build_level_bases(closed_form, explicit) if explicit else [],
            )
        return basis

    def _build_level_bases(
        self, closed_form: list[int], explicit: list[int]
    ) -> list[tuple[Groups, Array]]:
        """Orthonormalize the `explicit` dummies after projecting out the `closed_form` ones."""
        factors = self.nonredundant_factors
        gram = np.vstack([self.tabulate_dense(index, explicit) for index in explicit])
        totals = np.concatenate([self.totals[index] for index in explicit])
        tables = []
        if closed_form:
            sums = [self.tabulate_dense(index, explicit) for index in closed_form]
            tables = self.build_normal_equations(closed_form).solve(sums, np.sqrt(totals))
            for part, table in zip(sums, tables):
                gram -= part.T @ table
        root = compute_pseudoinverse_root(gram, totals)
        bases = np.split(root, np.cumsum([factors[i].count for i in explicit[:-1]], dtype=int))
        bases += [table @ -root for table in tables]
        return [(factors[index], basis) for index, basis in zip(explicit + closed_form, bases)]


def _sum_column_squares(table: Array, weights: Array) -> Array:
    return np.asarray(np.matmul(weights, table * table))


def _sum_columns(
    matrix: BlockMatrix | MatrixBuilder, means: list[Array], projector: FixedEffectProjector
) -> LevelSums:
    """Sum `matrix` by level, after subtracting any `means` of the leading factors."""
    columns = matrix if isinstance(matrix, BlockMatrix) else matrix(projector)
    factors = projector.nonredundant_factors
    if means:
        columns = FittedEffects(factors[: len(means)], means).demean_matrix(columns)
    return sum_by_level(columns, factors, projector.weights)


def _build_total_effects(effects: list[Array], projector: FixedEffectProjector) -> BlockMatrix:
    column = sum_effects(projector.factors, effects)
    return BlockMatrix.from_columns([column], len(column))
