"""The normal equations of absorbed effects, solved by eliminating the leading factor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import call, isub, matmul
from typing import Any

import numpy as np
from scipy import sparse

from causalreg.engine.fixed_effects.crosstab import (
    Crosstab,
    convert_to_dense,
    count_components,
    join_crosstabs,
    multiply_normal_matrix,
    scale_rows,
)
from causalreg.engine.fixed_effects.crosstab import build_crosstab as build_crosstab
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array
from causalreg.kernels import map_in_threads
from causalreg.linalg.conjugate_gradients import ConjugateGradients

DENSE_LEVELS = 600
NULL_TOLERANCE = 1e-11  # an eigenvalue or pivot below this share of the level's weight is zero
_RESIDUAL_TOLERANCE = 1e-11
_PROBE_COUNT = 8
_MIN_THREADED_SIZE = 200_000
_MAX_EXPLICIT_LEVELS = 64  # the rows of S for a factor with so few levels are cheap to form
_MAX_SAFE_LU_LEVELS = 10_000  # with more, a well-mixed core could fill in the LU factors


def run_tasks[T](tasks: Sequence[Callable[[], T]], size: int) -> list[T]:
    """Call each of `tasks`; in threads if `size`, their number of values, makes that faster."""
    return map_in_threads(call, tasks) if size >= _MIN_THREADED_SIZE else list(map(call, tasks))


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """D'WD, whose block for the first `leading_count` factors is diag(`leading_totals`)."""

    leading_count: int
    leading_totals: Array
    schur: SchurComplement | None

    def solve(
        self, sums: Sequence[Array], norms: Array, initial: Array | None = None
    ) -> list[Array]:
        """Return the effects for weighted `sums`, both as (levels, columns) arrays by factor.

        `norms` and `initial` are as in `SchurComplement.solve`.
        """
        count, schur = self.leading_count, self.schur
        leading = sums[0] if count == 1 else np.vstack(sums[:count])
        if schur is None:
            return np.split(leading / self.leading_totals[:, None], count)
        products = [partial(matmul, part.T, leading) for part in schur.shares]
        right_side = np.vstack(sums[count:]) - np.vstack(run_tasks(products, leading.size))
        effects = schur.solve(right_side, norms, initial)
        tasks = [lambda: leading / self.leading_totals[:, None]]
        tasks += [partial(matmul, part, effects[i]) for part, i in zip(schur.shares, schur.slices)]
        means = reduce(isub, run_tasks(tasks, leading.size))
        return [*np.split(means, count), *(effects[levels] for levels in schur.slices)]


class SchurComplement:
    """S = D'WD − C' diag(1 / leading_totals) C, for the dummies D of the other factors.

    C holds the `crosstabs` of the leading factor with each other factor. Few levels are solved
    directly. Well-mixed data takes a few conjugate-gradient iterations, and S is never formed.
    Where those stagnate the data is weakly connected, so S has a sparse LU factorization.

    Parameters
    ----------
    totals : sequence of ndarray
        The diagonal of the normal equations for each factor, the leading one first.
    other_crosstabs : mapping
        The cross-tabulation of each pair (i, j) of other factors, with i < j.
    names : sequence of str
        The names of the factors, for error messages.
    """

    def __init__(
        self,
        totals: Sequence[Array],
        crosstabs: Sequence[Crosstab],
        other_crosstabs: Mapping[tuple[int, int], Crosstab],
        names: Sequence[str],
    ) -> None:
        self.leading_totals, *other_totals = totals
        self.names = names
        self.totals = np.concatenate(other_totals)
        ends = np.cumsum([len(part) for part in other_totals])
        self.slices = [slice(end - len(part), end) for part, end in zip(other_totals, ends)]
        self.crosstabs = crosstabs
        self.other_crosstabs = other_crosstabs
        self.is_dense = len(self.totals) <= DENSE_LEVELS

    @property
    def accuracy(self) -> float:
        """A bound on a solution's error, relative to the norm of the demeaned column."""
        return 1e-10 if self.is_dense else 1e-7

    def prepare_solver(self) -> None:
        """Compute in advance the matrices that `solve` needs."""
        _ = self._inverse_root if self.is_dense else (self._explicit_part, self._implicit_crosstab)

    def count_null_vectors(self, has_slopes: bool) -> int:
        """Return the dimension of the null space of S.

        It is exact for few levels, for one other factor, and with slopes. Otherwise each factor
        counts the most that any one earlier factor makes redundant, which is never too many.
        """
        if self.is_dense:
            return len(self.totals) - int(self._inverse_root.shape[1])
        if has_slopes:
            return self._count_null_vectors_numerically()
        count = 0
        for index, crosstab in enumerate(self.crosstabs):
            earlier = [self.other_crosstabs[other, index] for other in range(index)]
            count += max(map(count_components, [crosstab, *earlier]))
        return count

    def _count_null_vectors_numerically(self) -> int:
        # What a solve fails to recover of random effects spans the null space, if that is small.
        roots = np.sqrt(self.totals)[:, None]
        probes = np.random.default_rng(0).standard_normal((len(roots), _PROBE_COUNT)) / roots
        null_parts = (
            probes - self.solve(self._multiply_effects(probes), np.ones(_PROBE_COUNT))
        ) * roots
        count = int(np.linalg.matrix_rank(null_parts, tol=1e-3))
        if count < _PROBE_COUNT - 2:
            return count
        # A large null space means disconnected data, whose factorization is sparse. By Sylvester's
        # law of inertia its negative pivots count the eigenvalues below the shift.
        return int((self._factorize_shifted(-10 * NULL_TOLERANCE).U.diagonal() < 0).sum())

    @cached_property
    def shares(self) -> list[Crosstab]:
        """The blocks of diag(1 / `leading_totals`) C."""
        return [scale_rows(crosstab, 1 / self.leading_totals) for crosstab in self.crosstabs]

    def solve(self, right_side: Array, norms: Array, initial: Array | None = None) -> Array:
        """Return one solution for each column of `right_side`, to a tolerance set by `norms`."""
        if self.is_dense:
            root = self._inverse_root
            solution: Array = root @ (root.T @ right_side)
            solution += root @ (root.T @ (right_side - self.dense_matrix @ solution))
            return solution
        solver = ConjugateGradients(right_side, self.totals, _RESIDUAL_TOLERANCE * norms, initial)
        if self._run_solver(solver):
            return solver.solution
        raise CausalregError(
            f"The absorbed effects of {', '.join(self.names)} did not converge. "
            "Check for extreme weights, or absorb fewer factors."
        )

    def _run_solver(self, solver: ConjugateGradients) -> bool:
        if "_lu_factors" not in vars(self):
            if solver.run_iterations(self._multiply_effects, 60, stop_on_stagnation=True):
                return True
            is_large = len(self.totals) > _MAX_SAFE_LU_LEVELS
            if is_large and solver.run_iterations(self._sparse_matrix.dot, 2000):
                return True
        # The LU factors amplify rounding error in the null space of S by 1e11. Near the tolerance
        # that corrupts the step lengths of conjugate gradients, so refinement is tried first.
        multiply, solve = self._sparse_matrix.dot, self._lu_factors.solve
        return solver.refine_solution(multiply, 6, solve) or solver.run_iterations(
            multiply, 50, solve
        )

    def _multiply_effects(self, effects: Array) -> Array:
        """Return S @ `effects`, without forming the blocks of S that fill in."""
        product: Array = self._explicit_part @ effects
        crosstab = self._implicit_crosstab
        if crosstab is not None:
            levels = slice(crosstab.shape[1])
            scales = 1 / self.leading_totals
            product[levels] -= multiply_normal_matrix(crosstab, scales, effects[levels])
        return product

    @property
    def _implicit_count(self) -> int:
        """The number of factors with many levels, which come first."""
        return sum(crosstab.shape[1] > _MAX_EXPLICIT_LEVELS for crosstab in self.crosstabs)

    @cached_property
    def _implicit_crosstab(self) -> Crosstab | None:
        crosstabs = self.crosstabs[: self._implicit_count]
        if len(crosstabs) == 1:
            return sparse.csr_array(crosstabs[0])
        return join_crosstabs(crosstabs) if crosstabs else None

    @cached_property
    def _explicit_part(self) -> Any:
        blocks = self._build_blocks(sparse.csr_array, self._implicit_count)
        return sparse.block_array(blocks, format="csr")

    def _build_blocks(
        self, convert: Callable[[Crosstab], Crosstab], implicit_count: int = 0
    ) -> list[list[Crosstab]]:
        """Return the blocks of S, without products among the first `implicit_count` factors."""
        blocks: list[list[Crosstab]] = [[None] * len(self.slices) for _ in self.slices]
        for j, levels in enumerate(self.slices):
            blocks[j][j] = _build_diagonal(self.totals[levels], convert)
            for i in range(j):
                blocks[i][j] = convert(self.other_crosstabs[i, j])
            if j >= implicit_count:
                for i in range(j + 1):
                    blocks[i][j] = blocks[i][j] - convert(self.crosstabs[i].T @ self.shares[j])
            for i in range(j):
                blocks[j][i] = blocks[i][j].T
        return blocks

    def build_dense_matrix(self) -> Array:
        """Return S as a new ndarray."""
        return np.block(self._build_blocks(convert_to_dense))

    @cached_property
    def dense_matrix(self) -> Array:
        """S as an ndarray, which must not be modified."""
        return self.build_dense_matrix()

    @cached_property
    def _inverse_root(self) -> Array:
        return compute_pseudoinverse_root(self.dense_matrix, self.totals)

    @cached_property
    def _sparse_matrix(self) -> Any:
        crosstab = self._implicit_crosstab
        if crosstab is None:
            return self._explicit_part
        product = crosstab.T.tocsr() @ scale_rows(crosstab, 1 / self.leading_totals)
        product.resize(self._explicit_part.shape)
        return self._explicit_part - product

    @cached_property
    def _lu_factors(self) -> Any:
        return self._factorize_shifted(NULL_TOLERANCE)  # refinement removes the shift's effect

    def _factorize_shifted(self, shift: float) -> Any:
        from scipy.sparse.linalg import splu  # slow to import, and rarely needed

        matrix = (self._sparse_matrix + sparse.diags_array(shift * self.totals)).tocsc()
        return splu(matrix, "COLAMD", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lu_factors"}


def _build_diagonal(values: Array, convert: Callable[[Crosstab], Crosstab]) -> Crosstab:
    return np.diag(values) if convert is convert_to_dense else convert(sparse.diags_array(values))


def compute_pseudoinverse_root(gram: Array, totals: Array) -> Array:
    """Return B with B' `gram` B = I, over the directions that are not null relative to `totals`."""
    scale = 1 / np.sqrt(totals)
    values, vectors = np.linalg.eigh(gram * np.outer(scale, scale))
    is_kept = values > NULL_TOLERANCE
    root: Array = vectors[:, is_kept] * np.outer(scale, 1 / np.sqrt(values[is_kept]))
    return root
