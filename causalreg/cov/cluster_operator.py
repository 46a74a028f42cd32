"""Products with each cluster's block of (I − H)(I − H)', with no column for any absorbed level.

The block is I + Z C Z' as in `ResidualMaker`, but Z holds the sparse dummies themselves, and
multiplying by C solves their normal equations. Vectors are (clusters, rows, columns) arrays,
padded with zeros.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalreg._utils.limits import BATCH_CELLS
from causalreg.cov.cluster_compression import compress_clusters, flatten_batches
from causalreg.engine import Block, Fit
from causalreg.engine.fixed_effects.effect_solver import EffectSolver
from causalreg.engine.fixed_effects.projector import EXACT_LEVELS
from causalreg.exceptions import CausalregError
from causalreg.inputs import Array, Groups
from causalreg.inputs.groups import interact_factors
from causalreg.inputs.slopes import SlopeGroups

_CACHE_BATCH_CELLS = 1 << 17


@dataclass(frozen=True)
class ClusterBatch:
    """Clusters of similar size, as (clusters, rows) arrays with any further axis last.

    Attributes
    ----------
    levels : ndarray of int
        Each row's level of each factor, in the solver's numbering.
    entries : ndarray
        The values of those whitened dummies, or 0 in padding.
    basis, resid : ndarray
        Q and the residuals, whitened.
    root : ndarray
        The roots of the weights, scaled to a mean weight of 1; ones without `weighted`.
    """

    clusters: Array
    levels: Array
    entries: Array
    basis: Array
    resid: Array
    root: Array


class ClusterOperator:
    """The residual-maker of a fit with absorbed effects, by cluster.

    With `weighted` it acts on rows that are not whitened, for CR2's identity working model.
    """

    def __init__(self, fit: Fit, groups: Groups, weighted: bool) -> None:
        projector = fit.problem.absorbed
        assert projector is not None
        if fit.problem.is_partitioned:
            raise CausalregError(
                f"On Dask, CR2 is limited to {EXACT_LEVELS} absorbed levels that cross the "
                f"clusters of {groups.name}, or that have weights. Pass cov_type='CR1' if the "
                "clusters are many, or compute the data first."
            )
        self.rank = fit.rank
        self.weighted = weighted
        self.solver = EffectSolver(projector)
        self.null_tolerance = max(fit.tolerance, 1e-8 if self.solver.is_direct else 1e-7)
        self.is_nested = np.array(
            [f is groups or f.is_nested_in(groups) for f in projector.nonredundant_factors]
        )
        # Whitened vectors are orthogonal to a nested factor, so its sums need not be formed.
        self.skips_first = bool(self.is_nested[0]) and not weighted
        self.skipped_count = projector.leading_count if self.skips_first else 0
        self.offset = int(self.solver.starts[self.skipped_count])
        self.level_count = int(self.solver.starts[-1]) - self.offset
        weights, factors = projector.weights, projector.nonredundant_factors
        self.groups = groups
        self.values = fit.per_row(_stack_columns)
        self.levels = np.array([factor.codes for factor in factors])
        self.scale = np.ones(len(groups)) if weights is None else np.sqrt(weights)
        self.slopes = {i: f.slope for i, f in enumerate(factors) if isinstance(f, SlopeGroups)}
        self.mean_weight = float(np.mean(self.scale**2))
        varying = [factor for factor in factors if factor is not groups]
        max_cell_count = groups.count * (prod(factor.count for factor in varying) + fit.rank)
        if not weighted and not self.slopes and 3 * max_cell_count < len(groups):
            self._compress_rows(interact_factors([groups, *varying]))

    def _compress_rows(self, cells: Groups) -> None:
        """Replace the rows by one for each cell and a few for each cluster, with equal products."""
        groups, values, scale = self.groups, self.values, self.scale
        totals = cells.sum(scale**2)
        means = np.array([cells.sum(column * scale) for column in values.T]).T / totals[:, None]
        values -= means.take(cells.codes, axis=0) * scale[:, None]
        example_rows = np.empty(cells.count, np.intp)
        example_rows[cells.codes] = np.arange(len(cells))
        batches = compress_clusters(groups, lambda indices: values.take(indices, axis=0).T)
        codes, rows = flatten_batches(batches)
        self.groups = Groups(
            np.append(groups.codes[example_rows], codes), pd.RangeIndex(groups.count)
        )
        self.values = np.vstack([means * np.sqrt(totals)[:, None], rows])
        padding = (0, len(rows))
        self.levels = np.pad(self.levels[:, example_rows], ((0, 0), padding))
        self.scale = np.pad(np.sqrt(totals), padding)

    def iter_batches(self, clusters: Array, is_exact: bool) -> Iterator[ClusterBatch]:
        """Yield `clusters` in batches. Those for exact products have a column for every level."""
        sizes, order = self.groups.sizes, self.groups.order
        starts = np.cumsum(sizes) - sizes
        clusters = clusters[np.argsort(-sizes[clusters], kind="stable")]
        ends = np.searchsorted(-sizes[clusters], -0.7 * sizes[clusters], side="right")
        width = max(self.rank, 1)
        start = 0
        while start < len(clusters):
            height = int(sizes[clusters[start]])
            count = min(ends[start] - start, _CACHE_BATCH_CELLS // (height * width))
            if is_exact:
                count = min(count, BATCH_CELLS // ((self.level_count + width) * width))
            batch = clusters[start : start + max(count, 1)]
            is_real = np.arange(height) < sizes[batch, None]
            rows = order[starts[batch, None] + np.arange(height) * is_real]
            values = self.values.take(rows, axis=0) * is_real[..., None]
            scale = self.scale[rows]
            yield ClusterBatch(
                clusters=batch,
                levels=np.moveaxis(self.levels[:, rows], 0, -1) + self.solver.starts[:-1],
                entries=self._build_entries(rows, scale * is_real),
                basis=np.ascontiguousarray(values[..., :-1]),
                resid=values[..., -1],
                root=scale / np.sqrt(self.mean_weight) if self.weighted else np.ones_like(scale),
            )
            start += len(batch)

    def _build_entries(self, rows: Array | slice, scale: Array) -> Array:
        """Return `scale` times the value of each factor's dummy in `rows`, on a new last axis."""
        entries = np.repeat(scale[..., None], len(self.levels), axis=-1)
        for index, slope in self.slopes.items():
            entries[..., index] *= slope[rows]
        return entries

    def build_exact_product(self, batch: ClusterBatch) -> Callable[[Array], Array]:
        """Return the function that multiplies vectors by Z C Z'."""
        dummies, demean = self.build_dummies(batch), self.build_demeaning(batch, self.weighted)

        def multiply(vectors: Array) -> Array:
            effects = self.multiply_middle(self.sum_levels(batch, dummies, demean(vectors)))
            parts = effects.reshape(1 + self.weighted, -1, len(vectors), vectors.shape[2])
            products = []
            for part in parts:
                levels, coefficients = np.split(part, [self.level_count])
                product = dummies @ levels.reshape(-1, vectors.shape[2])
                products.append(
                    product.reshape(vectors.shape) + batch.basis @ coefficients.swapaxes(0, 1)
                )
            root = batch.root[..., None]
            return demean(products[0] / root + products[1] * root if self.weighted else products[0])

        return multiply

    def build_dummies(self, batch: ClusterBatch) -> Any:
        """Return the whitened dummies as a sparse matrix, a column for each level and cluster."""
        count = len(batch.clusters)
        levels = batch.levels[..., self.skipped_count :] - self.offset
        columns = levels * count + np.arange(count)[:, None, None]
        values = batch.entries[..., self.skipped_count :]
        return _build_sparse(values, columns, self.level_count * count)

    def sum_levels(self, batch: ClusterBatch, dummies: Any, vectors: Array) -> Array:
        """Return Z'v, with a column for each cluster and each column of `vectors`."""
        count, _, width = vectors.shape
        root = batch.root[..., None]
        parts = []
        for scaled in (vectors / root, vectors * root) if self.weighted else (vectors,):
            parts.append((dummies.T @ scaled.reshape(-1, width)).reshape(-1, count * width))
            parts.append((batch.basis.mT @ scaled).swapaxes(0, 1).reshape(-1, count * width))
        return np.vstack(parts)

    def multiply_middle(self, sums: Array) -> Array:
        """Multiply a result of `sum_levels` by C."""
        if not self.weighted:
            return -self._solve_effects(sums)
        unweighted, weighted = np.split(sums, 2)
        effects = self._solve_effects(unweighted)
        return np.vstack([self._solve_effects(self._weighted_gram @ effects - weighted), -effects])

    def _solve_effects(self, sums: Array) -> Array:
        solve = self.solver.solve_others if self.skips_first else self.solver.solve
        return np.vstack([solve(sums[: self.level_count]), sums[self.level_count :]])

    @cached_property
    def _weighted_gram(self) -> Any:
        """X'W²X for X = [dummies, Q / √w], over the mean weight."""
        root = (self.scale / np.sqrt(self.mean_weight))[:, None]
        levels = self.levels.T + self.solver.starts[:-1]
        values = self._build_entries(slice(None), self.scale * root[:, 0])
        dummies, basis = _build_sparse(values, levels, self.level_count), self.values[:, :-1] * root
        border = sparse.csr_array(dummies.T @ basis)
        blocks = [[dummies.T @ dummies, border], [border.T, sparse.csr_array(basis.T @ basis)]]
        return sparse.block_array(blocks, format="csr")

    def build_demeaning(self, batch: ClusterBatch, weighted: bool) -> Callable[[Array], Array]:
        """Return the projection that removes the null vectors of the largest nested factor."""
        if not self.is_nested.any():
            return lambda vectors: vectors
        # Only whitened slopes are orthogonal; otherwise Lanczos iteration finds their null vectors.
        indices = self._nested_indices[:1] if weighted else self._nested_indices
        values = batch.entries[..., indices]
        if weighted:
            values *= batch.root[..., None]
        codes, count = _code_cells(batch.levels[..., indices])
        totals = np.bincount(codes.ravel(), values.ravel() ** 2, count)
        dummies = _build_sparse(values / np.sqrt(np.maximum(totals, 1e-300))[codes], codes, count)
        return lambda vectors: vectors - _multiply_outer(dummies, vectors)

    @property
    def _nested_indices(self) -> Array:
        """The indices of the largest factor that is nested in the clusters, and of its slopes."""
        starts = np.array(self.solver.projector.structure.partition_starts)
        return np.flatnonzero(self.is_nested & (starts == self.is_nested.argmax()))

    def build_approximate_hat(self, batch: ClusterBatch) -> Callable[[Array], Array]:
        """Return the function that multiplies whitened vectors by about H_gg, with no solve.

        The normal equations of the factors that cross clusters are replaced by their diagonal.
        """
        demean, basis = self.build_demeaning(batch, False), batch.basis
        levels = batch.levels[..., ~self.is_nested]
        values = batch.entries[..., ~self.is_nested] * self._inverse_roots[levels]
        dummies = _build_sparse(values, *_code_cells(levels))

        def multiply(vectors: Array) -> Array:
            is_short = basis.shape[1] < basis.shape[2]
            product = basis @ basis.mT @ vectors if is_short else basis @ (basis.mT @ vectors)
            return np.asarray(product + demean(_multiply_outer(dummies, vectors)))

        return multiply

    @cached_property
    def _inverse_roots(self) -> Array:
        """The reciprocal norm of each dummy, after the largest nested factor is removed from it."""
        projector = self.solver.projector
        sizes = np.concatenate(projector.totals)
        squares = sizes.copy()
        for index in np.flatnonzero(~self.is_nested):
            levels = slice(*self.solver.starts[index : index + 2])
            for nested in self._nested_indices:
                crosstab = projector.tabulate_factors(nested, int(index))
                squares[levels] -= (1 / projector.totals[nested]) @ (crosstab * crosstab)
        is_positive = squares > 1e-11 * sizes
        return np.asarray(is_positive / np.sqrt(np.where(is_positive, squares, 1)))


def estimate_cost(fit: Fit, groups: Groups, weighted: bool) -> float:
    """Return the time of `ClusterOperator.multiply_middle` on one column, in the solver's units."""
    projector = fit.problem.absorbed
    assert projector is not None
    solver = EffectSolver(projector)
    if not weighted:
        return solver.estimate_cost(
            with_first=not projector.nonredundant_factors[0].is_nested_in(groups)
        )
    gram_cells = (
        2 * len(groups) * (len(projector.nonredundant_factors) - 1)
        + 2 * solver.starts[-1] * fit.rank
    )
    return float(2 * solver.estimate_cost(with_first=True) + gram_cells)


def _stack_columns(block: Block) -> Array:
    values, counts = np.column_stack([block.q, block.resid]), block.counts
    return values if counts is None else values * np.sqrt(counts)[:, None]


def _code_cells(levels: Array) -> tuple[Array, int]:
    """Return codes for the distinct pairs of a cluster and a level, and their count."""
    keys = levels * len(levels) + np.arange(len(levels))[:, None, None]
    codes, distinct = pd.factorize(keys.ravel())
    return codes.reshape(levels.shape), len(distinct)


def _build_sparse(values: Array, columns: Array, column_count: int) -> Any:
    """Build a sparse matrix whose rows have the entries along the last axis of `values`."""
    row_count = prod(columns.shape[:-1])
    pointers = np.arange(row_count + 1) * columns.shape[-1]
    return sparse.csr_array((values.ravel(), columns.ravel(), pointers), (row_count, column_count))


def _multiply_outer(matrix: Any, vectors: Array) -> Array:
    product: Array = matrix @ (matrix.T @ vectors.reshape(matrix.shape[0], -1))
    return product.reshape(vectors.shape)
