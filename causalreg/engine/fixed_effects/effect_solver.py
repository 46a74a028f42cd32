"""The normal equations of absorbed effects for many right-hand sides, and the effects' leverage."""

from copy import copy
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg import lapack

from causalreg._utils.limits import compute_batch_size
from causalreg._utils.progress import track_progress
from causalreg.engine.fixed_effects.crosstab import join_crosstabs
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.inputs import Array
from causalreg.inputs.slopes import scale_by_slope

type _Entries = list[tuple[Array, Array]]  # for each factor, each row's level and its value there

MAX_INVERSE_LEVELS = 2000
_LEVERAGE_COST = 2e9  # multiplications
_MAX_APPROXIMATE_SHARE = 0.8


class EffectSolver:
    """Applies a generalised inverse of D'WD, for the dummies D of `nonredundant_factors`.

    Levels are stacked, the leading factor's first. A solver holds arrays as large as the data, so
    it lasts for one computation and is not kept on a fit.
    """

    def __init__(self, projector: FixedEffectProjector) -> None:
        self.projector = projector
        self.schur = projector.schur
        self.totals = projector.normal_equations.leading_totals
        self.starts = np.cumsum([0, *(factor.count for factor in projector.nonredundant_factors)])
        self.other_count = int(self.starts[-1]) - len(self.totals)
        self.is_direct = self.other_count <= MAX_INVERSE_LEVELS

    def select_partition(self, projector: FixedEffectProjector) -> EffectSolver:
        """Return this solver for the rows of `projector`, one partition. It shares the inverse."""
        if self.schur is not None:
            _ = self.shares, self._inverse if self.is_direct else self._inverse_diagonal
        solver = copy(self)
        solver.projector = projector
        return solver

    def estimate_cost(self, with_first: bool) -> float:
        """Return the time of one solve, in multiplications by entries of a sparse matrix."""
        cost = 5.0 * (self.starts[-1] if with_first else self.other_count)
        if self.schur is None:
            return cost
        entry_count = self._entry_count
        if self.is_direct:
            return cost + 2 * entry_count * with_first + self.other_count**2 / 16
        other_count = sum(crosstab.size for crosstab in self.schur.other_crosstabs.values())
        return cost + 30 * (2 * (entry_count + other_count) + self.other_count)

    @property
    def _entry_count(self) -> int:
        """The number of stored entries in the cross-tabulations with the leading factor."""
        return sum(crosstab.size for crosstab in self.schur.crosstabs) if self.schur else 0

    def solve(self, sums: Array) -> Array:
        """Return the effects of all factors for (levels, m) weighted sums."""
        first, others = np.split(sums, [len(self.totals)])
        means = first / self.totals[:, None]
        if self.schur is None:
            return means
        effects = self.solve_others(others - self.shares.T @ first)
        return np.vstack([means - self.shares @ effects, effects])

    def solve_others(self, sums: Array) -> Array:
        """Solve the Schur complement for sums of columns whose norms are of order 1."""
        if self.schur is None:
            return sums
        if self.is_direct:
            return self._inverse @ sums
        norms = np.sqrt(np.einsum("lm,lm,l->m", sums, sums, 1 / self.schur.totals))
        return self.schur.solve(sums, np.maximum(norms, 1))

    @cached_property
    def shares(self) -> Any:
        """The mean of each other dummy in each level of the largest factor, as a sparse matrix."""
        assert self.schur is not None
        return join_crosstabs(self.schur.shares)

    @cached_property
    def _inverse_diagonal(self) -> Array:
        """The reciprocals of the Schur complement's diagonal; 0 for levels that add no effect."""
        assert self.schur is not None
        diagonal = self.schur.totals - self.totals @ self.shares.power(2)
        is_positive = diagonal > 1e-11 * self.schur.totals
        return np.asarray(is_positive / np.where(is_positive, diagonal, 1))

    @cached_property
    def _inverse(self) -> Array:
        """A generalised inverse of the Schur complement, from a pivoted Cholesky factor."""
        assert self.schur is not None
        matrix = self.schur.build_dense_matrix()
        scale = self.schur.totals**-0.5
        matrix *= np.outer(scale, scale)
        inverse = np.zeros_like(matrix)
        if matrix.diagonal().max() > 1e-10:  # LAPACK does not test the first pivot
            factor, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=1e-10, overwrite_a=True)
            upper = np.triu(lapack.dpotri(factor[:rank, :rank])[0])
            inverse[np.ix_(pivots[:rank] - 1, pivots[:rank] - 1)] = upper + np.triu(upper, 1).T
        return np.asarray(inverse * np.outer(scale, scale))

    @property
    def has_exact_leverage(self) -> bool:
        """Whether `compute_leverage` is exact in every row."""
        if self.schur is None:
            return True
        return self.is_direct and self._entry_count * self.other_count <= _LEVERAGE_COST

    def compute_leverage(self, exact_rows: Array) -> Array:
        """Return each row's leverage in the regression on the dummies; one copy's if repeated.

        The result is per unit of weight. Unless `has_exact_leverage`, rows outside `exact_rows`
        use the diagonal of the Schur complement, which gives the correct total.
        """
        leading = self._list_entries(0, self.projector.leading_count)
        leverage = np.sum([values**2 / self.totals[levels] for levels, values in leading], axis=0)
        if self.schur is None:
            return np.asarray(leverage)
        others = self._list_entries(len(leading), len(self.starts) - 1)
        if self.has_exact_leverage:
            return np.asarray(leverage + self._compute_exact_leverage(leading, others))
        weights = self.projector.weights
        available = np.maximum((1 if weights is None else 1 / weights) - leverage, 0)
        added = self._approximate_leverage(leading, others)
        added = np.clip(added, 0, _MAX_APPROXIMATE_SHARE * available)
        step = compute_batch_size(self.starts[-1])
        for start in range(0, len(exact_rows), step):
            rows = exact_rows[start : start + step]
            dummies = np.zeros((self.other_count, len(rows)))
            for levels, values in leading:
                dummies -= self.shares[levels[rows]].toarray().T * values[rows]
            for levels, values in others:
                dummies[levels[rows], np.arange(len(rows))] += values[rows]
            scale = 1 if weights is None else np.sqrt(weights[rows])
            added[rows] = np.einsum("lm,lm->m", dummies / scale, self.solve_others(dummies * scale))
        return np.asarray(leverage + added)

    def _list_entries(self, start: int, stop: int) -> _Entries:
        """Return the entries of factors `start` to `stop`, with levels numbered from `start`."""
        factors = self.projector.nonredundant_factors[start:stop]
        ones = np.broadcast_to(1.0, len(factors[0]))
        return [
            (factor.codes + offset, scale_by_slope(factor, ones))
            for factor, offset in zip(factors, self.starts[start:] - self.starts[start])
        ]

    def _approximate_leverage(self, leading: _Entries, others: _Entries) -> Array:
        """Like `_compute_exact_leverage`, with S replaced by its diagonal."""
        diagonal, factor = self._inverse_diagonal, self.projector.nonredundant_factors[0]
        shares = [
            self.shares[start : start + factor.count] for start in self.starts[: len(leading)]
        ]
        added = np.zeros(len(factor))
        for (left, (_, first)), (right, (_, second)) in product(zip(shares, leading), repeat=2):
            added += ((left * right) @ diagonal)[factor.codes] * first * second
        for levels, values in others:
            means = sum(self.shares[codes, levels] * entries for codes, entries in leading)
            added += diagonal[levels] * values * (values - 2 * means)
        return added

    def _compute_exact_leverage(self, leading: _Entries, others: _Entries) -> Array:
        """Return (d − m)' S⁻ (d − m), for a row's other dummies d and their fitted values m."""
        factor, inverse = self.projector.nonredundant_factors[0], self._inverse
        added = np.zeros(len(factor))
        for (left, first), (right, second) in product(others, repeat=2):
            added += inverse[left, right] * first * second
        ends = np.concatenate([[0], np.cumsum(factor.sizes)])
        step = compute_batch_size(self.other_count)
        starts = range(0, factor.count, step)
        for start in track_progress(starts, "Leverage", len(starts)):
            stop = min(start + step, factor.count)
            rows = factor.order[ends[start] : ends[stop]]
            codes = factor.codes[rows] - start
            shares = [self.shares[start + i : stop + i] for i in self.starts[: len(leading)]]
            if shares[0].shape[0] * shares[0].shape[1] <= 8 * shares[0].nnz:
                shares = [part.toarray() for part in shares]
            for part, (_, entries) in zip(shares, leading):
                solved = part @ inverse
                terms = np.zeros(len(rows))
                for other_part, (_, values) in zip(shares, leading):
                    terms += (other_part * solved).sum(axis=1)[codes] * values[rows]
                for levels, values in others:
                    terms -= 2 * solved[codes, levels[rows]] * values[rows]
                added[rows] += terms * entries[rows]
        return added
