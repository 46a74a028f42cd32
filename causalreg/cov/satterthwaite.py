"""Degrees of freedom for HC2 and CR2: Bell and McCaffrey's, and their joint form (HTZ).

For q contrasts, the estimated covariance is a sum over clusters of squared linear forms in the
errors. Those of clusters g and h have the q × q covariance P[g, h] = f_g' C f_h, plus s_g when
g is h. Matching a Wishart gives df = q(q + 1) / Σ (tr P)² + tr(P²), once Σ P[g, g] is the
identity. The sum over pairs comes from the moments of f, so no G × G matrix is built.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from causalreg._utils.limits import MAX_CACHED_CELLS
from causalreg.cov.residual_maker import AdjustedBatch, ResidualMaker
from causalreg.cov.rules import (
    compute_satterthwaite_df,
    compute_wishart_term,
    normalize_columns,
    standardize_contrasts,
)
from causalreg.cov.wide_joint import Fold, estimate_joint_df
from causalreg.engine import Fit
from causalreg.engine.passes import limit_small_blas_calls
from causalreg.inputs import Array
from causalreg.kernels import reduce_in_threads, split_range
from causalreg.kernels.threads import MIN_CHUNK_ROWS

_MAX_EACH_COST = 2e10  # multiplications, for all the coefficients
_MAX_JOINT_COST = 2e9
MAX_JOINT_CLUSTERS = 50_000  # above this the estimate is several times as fast
_MAX_BATCH_CELLS = 1 << 22
_CACHE_BATCH_CELLS = 1 << 17
_MAX_POOLED_TERM = 10  # above this, a cluster's own term would cause cancellation in the moments


@dataclass
class _Sums:
    """Sums over clusters, for each set of contrasts."""

    mean: Array | float = 0.0
    diagonal_terms: Array | float = 0.0
    bound: Array | float = 0.0
    pooled_moments: Array | float = 0.0
    local_moments: Array | float = 0.0
    high_leverage_terms: list[Array] = field(default_factory=list)

    def __add__(self, other: _Sums) -> _Sums:
        return _Sums(*map(operator.add, vars(self).values(), vars(other).values()))

    def add_diagonal(self, direct: Array, diagonal: Array, counts: Array) -> None:
        """Add `diagonal`, P[g, g], whose part s_g is `direct`, to the mean and the bound."""
        self.mean += np.einsum("sgij,g->sij", diagonal, counts)
        self.bound += (np.maximum(direct, diagonal) * diagonal)[..., 0, 0] @ counts


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """Degrees of freedom from `count` clusters, which `batches` lists or yields."""

    maker: ResidualMaker
    batches: Callable[[ResidualMaker], Iterable[AdjustedBatch]] | Sequence[AdjustedBatch]
    count: int

    @property
    def _cells_per_contrast(self) -> int:
        """The memory that the exact df of one contrast take."""
        return max(self.maker.width * min(self.count, self.maker.width), 1)

    @property
    def _cost_per_contrast(self) -> float:
        return self.count * self._cells_per_contrast

    @property
    def _is_recomputed(self) -> bool:
        return self.maker.clusters is not None and callable(self.batches)

    @property
    def is_exact(self) -> bool:
        """Whether `each` is exact, rather than a bound."""
        rank = self.maker.fit.rank
        needs_many_passes = (
            self._is_recomputed and self._cells_per_contrast * rank > MAX_CACHED_CELLS
        )
        return not needs_many_passes and self._cost_per_contrast * rank <= _MAX_EACH_COST

    def each(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each column."""
        sets = normalize_columns(contrasts).T[:, None, :]
        budget = MAX_CACHED_CELLS if self._is_recomputed else _MAX_BATCH_CELLS
        step = max(budget // self._cells_per_contrast, 1) if self.is_exact else budget
        df = np.empty(len(sets))
        for start in range(0, len(sets), step):
            sums = self._compute_sums(sets[start : start + step], with_pairs=self.is_exact)
            squared_norms = self._sum_pairs(sums) / 2 if self.is_exact else np.asarray(sums.bound)
            df[start : start + step] = compute_satterthwaite_df(np.ravel(sums.mean), squared_norms)
        return df

    def joint(self, contrasts: Array) -> float:
        """Return the degrees of freedom of Hotelling's T², estimated above the cost limit."""
        size = contrasts.shape[1]
        basis = np.linalg.qr(contrasts)[0]
        if self._cost_per_contrast * size**2 > _MAX_JOINT_COST or self.count > MAX_JOINT_CLUSTERS:
            return estimate_joint_df(self.maker, self._reduce_batches, basis)
        mean = np.asarray(self._compute_sums(basis.T[None], with_pairs=False).mean)[0]
        standardized = standardize_contrasts(basis, mean)
        if standardized is None:
            return 0.0
        sums = self._compute_sums(standardized.T[None], with_pairs=True)
        return float(size * (size + 1) / self._sum_pairs(sums)[0])

    def _compute_sums(self, sets: Array, with_pairs: bool) -> _Sums:
        """Fold all clusters, for a (sets, q, rank) array of contrasts."""
        is_explicit = self.count < self.maker.width
        sums: _Sums = self._reduce_batches(
            partial(_fold_batches, sets=sets, with_pairs=with_pairs, is_explicit=is_explicit)
        )
        return sums

    def _reduce_batches(self, fold: Fold) -> Any:
        """Apply `fold` to the batches of each part of the data, and add up the results."""
        source, maker, fit = self.batches, self.maker, self.maker.fit
        with limit_small_blas_calls(fit.nobs, maker.width):
            if not callable(source):
                runs = _split_batches(source, maker)
                return reduce_in_threads(partial(fold, maker), runs, operator.add)
            if maker.clusters is not None:
                return fold(maker, source(maker))
            return fit.reduce(partial(_fold_rows, fold, source, maker), operator.add)

    def _sum_pairs(self, sums: _Sums) -> Array:
        """Return the sum of (tr P)² + tr(P²) over all pairs of clusters, for each set."""
        maker = self.maker
        total = np.array(sums.diagonal_terms)
        middle_moments = None  # the moments of Cf
        if isinstance(sums.pooled_moments, np.ndarray):
            middle_moments = sums.pooled_moments
            if maker.middle is not None:
                middle_moments = (middle_moments @ maker.middle).swapaxes(2, 4)
                middle_moments = (middle_moments @ maker.middle).swapaxes(2, 4)
            total += _sum_moment_pairs(middle_moments, sums.pooled_moments)
        if sums.high_leverage_terms:
            terms = np.concatenate(sums.high_leverage_terms, axis=1)
            set_count, count, size, width = terms.shape
            flat = terms.reshape(set_count, count * size, width)
            pairs = maker.multiply_by_middle(flat, None) @ flat.mT
            pairs = pairs.reshape(set_count, count, size, count, size)
            pairs[:, np.arange(count), :, np.arange(count)] = 0
            total += compute_wishart_term(pairs.swapaxes(2, 3)).sum(axis=(1, 2))
            if middle_moments is not None:
                total += 2 * _sum_moment_pairs(middle_moments, _compute_moments(terms))
        if isinstance(sums.local_moments, np.ndarray):
            local = sums.local_moments  # (levels, sets, q, columns of Z, q, local columns)
            product = local.transpose(1, 2, 4, 0, 3, 5) @ maker.local_middles
            product = maker.multiply_by_middle(product.mT, np.arange(len(local)))
            product[..., : maker.width] *= 2
            total += _sum_moment_pairs(product.transpose(3, 0, 1, 5, 2, 4), local).sum(axis=0)
        return total


def _split_batches(
    batches: Sequence[AdjustedBatch], maker: ResidualMaker
) -> list[Sequence[AdjustedBatch]]:
    """Split `batches` for threads. Each run has its own sums, which its rows must amortize."""
    if maker.enclosing_factor is not None:  # the sums have an entry for each level
        return [batches]
    min_size = len(batches) * max(MIN_CHUNK_ROWS, 64 * maker.width**2) // maker.fit.nobs
    return [batches[chunk] for chunk in split_range(len(batches), min_size)]


def _fold_rows(
    fold: Fold,
    source: Callable[[ResidualMaker], Iterable[AdjustedBatch]],
    maker: ResidualMaker,
    part: Fit,
) -> Any:
    """Fold the rows of one part of the data, each row a cluster."""
    maker = maker if part is maker.fit else ResidualMaker(part, None, weighted=False)
    return fold(maker, source(maker))


def _fold_batches(
    maker: ResidualMaker,
    batches: Iterable[AdjustedBatch],
    sets: Array,
    with_pairs: bool,
    is_explicit: bool,
) -> _Sums:
    """Sum `batches` in chunks. With `is_explicit`, no cluster is pooled into the moments."""
    sums = _Sums()
    for batch in batches:
        cells = sets.shape[0] * sets.shape[1] * max(batch.z.shape[1:])
        step = max(_CACHE_BATCH_CELLS // cells, min(256, _MAX_BATCH_CELLS // cells), 1)
        for start in range(0, len(batch.z), step):
            chunk = batch.take(slice(start, start + step))
            _add_clusters(sums, maker, chunk, sets, with_pairs, is_explicit)
    return sums


def _add_clusters(
    sums: _Sums,
    maker: ResidualMaker,
    batch: AdjustedBatch,
    sets: Array,
    with_pairs: bool,
    is_explicit: bool,
) -> None:
    z, levels, width = batch.z, batch.enclosing_levels, maker.width
    set_count, size, rank = sets.shape
    cluster_count, height = z.shape[:2]
    counts = np.ones(cluster_count) if batch.counts is None else batch.counts
    a = sets.reshape(-1, rank) @ batch.target.reshape(-1, rank).T
    if height == 1 and maker.middle is None and levels is None and not is_explicit:
        row_values = a.reshape(set_count, size, cluster_count)
        if _try_add_single_rows(sums, row_values, z[:, 0].T, batch.counts, with_pairs):
            return
    a = a.reshape(set_count, size, cluster_count, height).swapaxes(1, 2)  # set, cluster, q, row
    direct = _multiply_transposed(a, a)
    # With more contrasts than rows in a cluster, it is cheaper to apply C to the rows.
    is_by_row = set_count * size > height and (height > 1 or maker.middle is not None)
    if is_by_row and not with_pairs:
        product = _multiply_rows(a, maker.multiply_by_middle(z, levels) @ z.mT)
        sums.add_diagonal(direct, direct + _multiply_transposed(product, a), counts)
        return
    f = _multiply_rows(a, z)
    sign = 1
    if maker.middle is None:
        middle_product, sign = f, -1
    elif is_by_row:
        middle_product = _multiply_rows(a, maker.multiply_by_middle(z, levels))
    else:
        middle_product = maker.multiply_by_middle(f, levels)
    shared = sign * _multiply_transposed(f[..., :width], middle_product[..., :width])
    low_rank = shared if levels is None else sign * _multiply_transposed(f, middle_product)
    diagonal = direct + low_rank
    sums.add_diagonal(direct, diagonal, counts)
    if not with_pairs:
        return
    is_separate = is_explicit | (np.abs(shared).max(axis=(0, 2, 3)) > _MAX_POOLED_TERM)
    # The moments also pair each cluster with itself, a term that `diagonal` replaces.
    shared_terms = compute_wishart_term(shared)
    sums.diagonal_terms += (compute_wishart_term(diagonal) - shared_terms * ~is_separate) @ counts
    if levels is not None:
        sums.diagonal_terms -= (compute_wishart_term(low_rank) - shared_terms) @ counts
        _add_local_moments(sums, maker, f, levels, counts)
    f = f[..., :width]
    if batch.counts is not None:
        f = f * np.sqrt(counts)[:, None, None]
    if is_separate.any():
        sums.high_leverage_terms.append(f[:, is_separate])
        f = f[:, ~is_separate]
    if f.size:
        sums.pooled_moments += _compute_moments(f)


def _try_add_single_rows(
    sums: _Sums, a: Array, z: Array, counts: Array | None, with_pairs: bool
) -> bool:
    """Add clusters of one row each, if all can be pooled, and return whether they were added.

    `a` is (sets, q, rows) and `z` is (columns, rows). With C = −I and leverage h, P[g, g] is
    (1 − h) a a', so its Wishart term is 2 (1 − h)² |a|⁴ and no q × q matrix is built for a row.
    """
    leverage = np.einsum("kn,kn->n", z, z)
    squares = a * a
    if with_pairs and (squares * leverage).max() > _MAX_POOLED_TERM:
        return False
    multiplicity = 1.0 if counts is None else counts
    weights = (1 - leverage) * multiplicity
    sums.mean += (a * weights) @ a.mT
    sums.bound += squares[:, 0] ** 2 @ weights
    if with_pairs:
        # The moments also pair each row with itself, which adds 2 h² |a|⁴.
        sums.diagonal_terms += squares.sum(axis=1) ** 2 @ ((2 - 4 * leverage) * multiplicity)
        scaled = z if counts is None else z * np.sqrt(counts)
        f = np.multiply(a[:, :, None], scaled, order="C")
        sums.pooled_moments += _compute_moments(f.transpose(0, 3, 1, 2))
    return True


def _multiply_rows(a: Array, z: Array) -> Array:
    """Multiply (sets, clusters, q, rows) by (clusters, rows, columns)."""
    if z.shape[1] == 1:
        return a * z
    sets, clusters, size, height = a.shape
    product = a.swapaxes(0, 1).reshape(clusters, sets * size, height) @ z
    return product.reshape(clusters, sets, size, -1).swapaxes(0, 1)


def _add_local_moments(
    sums: _Sums, maker: ResidualMaker, f: Array, enclosing_levels: Array, counts: Array
) -> None:
    assert maker.enclosing_factor is not None
    products = np.einsum("sgia,sgjr->gsiajr", f, f[..., maker.width :])
    if not isinstance(sums.local_moments, np.ndarray):
        sums.local_moments = np.zeros((maker.enclosing_factor.count, *products.shape[1:]))
    levels, codes = np.unique(enclosing_levels, return_inverse=True)
    indicators = sparse.csc_array((counts, codes, np.arange(len(enclosing_levels) + 1)))
    added = indicators @ products.reshape(len(enclosing_levels), -1)
    sums.local_moments[levels] += added.reshape(-1, *products.shape[1:])


def _multiply_transposed(left: Array, right: Array) -> Array:
    return np.einsum("sgia,sgja->sgij", left, right) if left.shape[2] == 1 else left @ right.mT


def _compute_moments(f: Array) -> Array:
    sets, count, size, width = f.shape
    flat = f.reshape(sets, count, size * width)
    return (flat.mT @ flat).reshape(sets, size, width, size, width)


def _sum_moment_pairs(middle_moments: Array, moments: Array) -> Array:
    """Add up (tr P)² + tr(P²) over pairs of clusters, from the moments of Cf and of f."""
    return np.asarray(
        np.einsum("...iajb,...iajb->...", middle_moments, moments + moments.swapaxes(-4, -2))
    )
