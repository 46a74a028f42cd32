"""Passes over the rows of one in-memory problem, in threads and with compiled kernels."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import iadd

import numpy as np

from causalreg._utils.progress import track_progress
from causalreg.engine.problem import Problem
from causalreg.inputs import Array
from causalreg.kernels import limit_blas_threads, reduce_in_threads, should_compile, split_range
from causalreg.kernels.threads import MIN_CHUNK_ROWS
from causalreg.kernels.tiles import WHITEN, Operand, TileSource
from causalreg.linalg.block_matrix import BLOCK_ROWS, Rows

MAX_COMPILED_WIDTH = 64  # above this a tile leaves the cache, and BLAS is as fast
_MAX_POOL_WIDTH = 256  # above this each BLAS call is large enough for BLAS's own threads


def limit_small_blas_calls(row_count: int, width: int) -> AbstractContextManager[None]:
    """Limit BLAS to one thread, unless the data is a single block or is very wide."""
    is_limited = row_count > BLOCK_ROWS and width <= _MAX_POOL_WIDTH
    return limit_blas_threads() if is_limited else nullcontext()


def reduce_blocks[T](
    problem: Problem,
    function: Callable[[Sequence[Rows]], T],
    combine: Callable[[T, T], T] = iadd,
    result_cells: int = 0,
) -> T:
    """Apply `function` to runs of consecutive blocks, in threads, and `combine` the results.

    `result_cells` is the size of one result. Large results get longer runs, to amortize them.
    """
    blocks = list(problem.x.split_rows())
    if len(blocks) == 1:
        return function(blocks)
    is_wide = problem.width > _MAX_POOL_WIDTH
    min_row_count = max(0 if is_wide else MIN_CHUNK_ROWS, 2 * result_cells // (problem.width + 1))
    runs = [blocks[chunk] for chunk in split_range(len(blocks), min_row_count // BLOCK_ROWS)]
    if is_wide:
        return reduce(combine, map(function, track_progress(runs, "Summing over rows", len(runs))))
    with limit_small_blas_calls(problem.x.row_count, problem.width):
        return reduce_in_threads(function, runs, combine)


def build_tile_source(
    problem: Problem, whiten: bool, row_values: Sequence[Array | float] = ()
) -> TileSource | None:
    """Describe [x, outcomes, row_values] for compiled kernels, or return None to use NumPy."""
    row_count = problem.x.row_count
    if not should_compile(row_count) or problem.width > MAX_COMPILED_WIDTH or problem.x.is_sparse:
        return None
    columns = problem.join_columns().list_operands()
    if columns is None:
        return None
    operands = [operand for column in columns for operand in column]
    if whiten and problem.weights is not None:
        operands.append(Operand(problem.weights, WHITEN))
    operands += map(Operand, row_values)
    return TileSource.from_operands(operands, row_count)


@dataclass(frozen=True, eq=False, kw_only=True)
class RowPass:
    """A kernel that sums over rows, and its arguments.

    It is called as ``kernel(block, projection, directions, parameters, grams, totals)``, and adds
    to the last two. `block` is [x, outcomes, row_values], transposed. It can be padded with rows
    of zeros, which must add nothing.

    Attributes
    ----------
    projection : ndarray
        A matrix that the kernel applies to [x, outcomes]. One with no rows means the identity.
    row_values : sequence of ndarray or float
        Further values of each row, which are not whitened.
    gram_shape, totals_shape : tuple of int
        The shapes of a stack of symmetric matrices, and of any other sums.
    directions : ndarray, optional
        Contrasts, as rows. They declare that `projection` gives [Q, residual], that `grams` are
        in the basis of Q, and that `totals` has a column for each contrast. A block with few
        non-zero columns can then use a smaller basis.
    """

    kernel: Callable[..., None]
    projection: Array
    whiten: bool
    row_values: Sequence[Array | float]
    gram_shape: tuple[int, int, int]
    totals_shape: tuple[int, int] = (0, 0)
    directions: Array | None = None
    parameters: Array = field(default_factory=partial(np.zeros, 0))

    def run(self, problem: Problem) -> tuple[Array, Array]:
        """Return `grams` and `totals`, summed over the rows of `problem`."""
        source = build_tile_source(problem, self.whiten, self.row_values)
        if source is None:
            return reduce_blocks(problem, partial(self.sum_blocks, problem), _add_pairs)
        chunks = split_range(problem.x.row_count)
        return reduce_in_threads(partial(self._sum_tiles, source), chunks, _add_pairs)

    def _sum_tiles(self, source: TileSource, rows: slice) -> tuple[Array, Array]:
        grams, totals = np.zeros(self.gram_shape), np.zeros(self.totals_shape)
        directions = np.zeros((0, 0)) if self.directions is None else self.directions
        # Any other layout would need another compilation.
        matrices = (
            np.require(matrix, float, ["C", "W"]) for matrix in (self.projection, directions)
        )
        source.run(self.kernel, rows, *matrices, self.parameters, grams, totals)
        return grams, totals

    def sum_blocks(self, problem: Problem, blocks: Sequence[Rows]) -> tuple[Array, Array]:
        """Return `grams` and `totals` for `blocks`, from the interpreted kernel."""
        grams, totals = np.zeros(self.gram_shape), np.zeros(self.totals_shape)
        width = problem.width + problem.outcome_count
        for rows in blocks:
            indices, block = problem.build_block(rows, self.whiten, len(self.row_values))
            for index, values in enumerate(self.row_values, -len(self.row_values)):
                block[index] = values if isinstance(values, float) else values[rows]
            projection = self.projection
            if indices is not None and self.directions is not None:
                self._add_sparse_block(block, indices, self.directions, grams, totals)
                continue
            if indices is not None:
                projection = projection if len(projection) else np.eye(width)
                projection = projection[:, [*indices, *range(problem.width, width)]]
            self.kernel(block, projection, self.directions, self.parameters, grams, totals)
        return grams, totals

    def _add_sparse_block(
        self, block: Array, column_indices: Array, directions: Array, grams: Array, totals: Array
    ) -> None:
        rotation, projection = reduce_projection(self.projection, column_indices)
        rotated = directions @ rotation
        # Most contrasts have no share of their variance in such a block, apart from rounding error.
        q = projection[:-1] @ block[: projection.shape[1]]
        gram = q @ q.T
        scales = np.trace(gram) * np.vecdot(directions, directions)
        is_active = np.vecdot(rotated @ gram, rotated) > 1e-15 * scales
        block_grams = np.zeros((len(grams), len(projection) - 1, len(projection) - 1))
        block_totals = np.zeros((len(totals), np.count_nonzero(is_active)))
        self.kernel(
            block, projection, rotated[is_active], self.parameters, block_grams, block_totals
        )
        grams += rotation @ block_grams @ rotation.T
        totals[:, is_active] += block_totals


def reduce_projection(projection: Array, column_indices: Array) -> tuple[Array, Array]:
    """Restrict the `projection` of [x, y] on [Q, residual] to the non-zero columns of a block.

    Such rows of Q lie in a small subspace. Return its orthonormal basis, and the projection on it.
    """
    rotation, to_subspace = np.linalg.qr(projection[:-1, column_indices])
    reduced = np.zeros((len(to_subspace) + 1, len(column_indices) + 1))
    reduced[:-1, :-1] = to_subspace
    reduced[-1] = projection[-1, [*column_indices, -1]]
    return rotation, reduced


def _add_pairs(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    return left[0] + right[0], left[1] + right[1]
