"""The HTZ degrees of freedom of tests that are too wide for the moments of `satterthwaite`.

With A the adjusted rows of the standardised contrasts and M = I + Z C Z', the covariance of
clusters g and h is P = A_g' M_gh A_h. The sum of (tr P)² + tr(P²) over g = h is always exact. For
g ≠ h, some clusters are paired with all the others. The sample is systematic on a value that row
order, labels and units do not change, so the result does not depend on those either.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causalreg._utils.limits import compute_batch_size
from causalreg.cov.residual_maker import AdjustedBatch, ResidualMaker
from causalreg.cov.rules import compute_wishart_term, standardize_contrasts
from causalreg.inputs import Array

_MAX_PAIR_COST = 4e9  # multiplications
_MIN_SAMPLE_SIZE = 8
_MAX_SAMPLE_SIZE = 1024
_NEGLIGIBLE_SHIFT = 1e-3  # in standard deviations of the F statistic

type Fold = Callable[[ResidualMaker, Iterable[AdjustedBatch]], Any]


@dataclass(frozen=True)
class _Clusters:
    """A, Z and ZC of a batch of clusters, each with no more rows than there are contrasts."""

    a: Array
    z: Array
    zc: Array
    levels: Array | None
    counts: Array

    def compute_keys(self) -> Array:
        """Return the sampling weights: without weights, nearly a bound on the terms for g ≠ h."""
        gram = self.a @ self.a.mT
        diagonal = np.einsum("gii->g", gram) + np.einsum("gij,gij->g", gram, self.zc @ self.z.mT)
        keys = np.abs(diagonal) * np.einsum("gij,gij->g", gram, self.z @ self.z.mT)
        mantissas, exponents = np.frexp(keys)  # rounded, so that equivalent clusters are tied
        return np.asarray(np.ldexp(np.round(mantissas * 2**32), exponents - 32))

    def select_cluster(self, index: int) -> _Clusters:
        """Copy one cluster."""
        levels = None if self.levels is None else self.levels[[index]]
        return _Clusters(self.a[[index]], self.z[[index]], self.zc[[index]], levels, np.ones(1))


def estimate_joint_df(maker: ResidualMaker, reduce: Callable[[Fold], Any], basis: Array) -> float:
    """Return the df of Hotelling's T² for the orthonormal columns of `basis`.

    `reduce` applies a fold to all the batches of adjusted clusters and adds up the results.
    """
    size = basis.shape[1]
    sums = reduce(partial(_sum_diagonal_terms, contrasts=basis))
    mean = sums[3:].reshape(size, size)
    if np.abs(mean - np.eye(size)).max() > 1e-9:
        standardized = standardize_contrasts(basis, mean)
        if standardized is None:
            return 0.0
        basis = standardized
        sums = reduce(partial(_sum_diagonal_terms, contrasts=basis))
    diagonal, cross, cost_per_cluster = sums[:3]
    if not is_cross_sum_negligible(diagonal, cross, size):
        sample_size = np.clip(
            _MAX_PAIR_COST // cost_per_cluster, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE
        )
        cross = _estimate_cross_terms(reduce, basis, int(sample_size))
    return float(size * (size + 1) / (diagonal + cross))


def is_cross_sum_negligible(diagonal: float, cross: float, size: int) -> bool:
    """Return whether the bound `cross` can replace the sum for g ≠ h, with `size` contrasts."""
    # The statistic is scaled by 1 − (q − 1) / df and has a standard deviation near √(2 / q).
    return bool(cross / size * np.sqrt(size / 2) < _NEGLIGIBLE_SHIFT and cross < 0.01 * diagonal)


def _iter_clusters(
    maker: ResidualMaker, batches: Iterable[AdjustedBatch], contrasts: Array
) -> Iterator[_Clusters]:
    for batch in batches:
        count, height, rank = batch.target.shape
        a = (batch.target.reshape(-1, rank) @ contrasts).reshape(count, height, -1)
        z = batch.z
        if height > contrasts.shape[1]:
            rotation, a = np.linalg.qr(a)
            z = rotation.mT @ z
        counts = np.ones(count) if batch.counts is None else batch.counts
        zc = maker.multiply_by_middle(z, batch.enclosing_levels)
        yield _Clusters(a, z, zc, batch.enclosing_levels, counts)


def _sum_diagonal_terms(
    maker: ResidualMaker, batches: Iterable[AdjustedBatch], contrasts: Array
) -> Array:
    """Return the sum for g = h, a bound on the rest, the cost of pairing one cluster, and Σ P."""
    size = contrasts.shape[1]
    sums = np.zeros(3 + size**2)
    for part in _iter_clusters(maker, batches, contrasts):
        count, height, width = part.z.shape
        multiply = operator.mul if height == 1 else operator.matmul
        perturbation = np.einsum("gik,gjk->gij", part.zc, part.z, optimize=height > 1)
        gram = np.einsum("gik,gjk->gij", part.a, part.a, optimize=height > 1)
        block = np.eye(height) + perturbation
        diagonal, excess = multiply(block, gram), multiply(perturbation, gram)
        sums[0] += compute_wishart_term(diagonal) @ part.counts
        # Under weights `excess` has either sign, and can cancel.
        bound = (
            2 * part.compute_keys() if maker.weighted else -compute_wishart_term(diagonal, excess)
        )
        sums[1] += bound @ part.counts
        sums[2] += count * height**2 * (width + size + height + 50)
        weighted = multiply(block * part.counts[:, None, None], part.a)
        sums[3:] += (part.a.reshape(-1, size).T @ weighted.reshape(-1, size)).ravel()
    return sums


def _estimate_cross_terms(reduce: Callable[[Fold], Any], contrasts: Array, size: int) -> float:
    """Estimate the sum for g ≠ h from a sample of `size` clusters; exact if that is all of them."""
    keys, counts = np.hstack(reduce(partial(_list_keys, contrasts=contrasts)))
    keys, codes = np.unique(keys, return_inverse=True)
    factors = _sample_systematically(keys, np.bincount(codes, counts), size)
    keys, factors = keys[factors > 0], factors[factors > 0]
    selected = dict(reduce(partial(_select_clusters, contrasts=contrasts, keys=keys)))
    sample = [(selected[key], factor) for key, factor in zip(keys, factors)]
    total = reduce(partial(_sum_pairs, contrasts=contrasts, sample=sample))
    for cluster, factor in sample:  # each was paired with itself too
        product = cluster.zc @ cluster.z.mT @ cluster.a @ cluster.a.mT
        total -= factor * compute_wishart_term(product)[0]
    return max(float(total), 0.0)


def _sample_systematically(keys: Array, counts: Array, size: int) -> Array:
    """Return the number of clusters that each of the ascending `keys` represents, or 0."""
    factors, masses = np.zeros(len(keys)), keys * counts
    if len(keys) <= size:
        return counts * (keys > 0)
    totals, end = np.cumsum(masses), len(keys)
    while size > 1 and masses[end - 1] * size >= totals[end - 1] > 0:  # certain to be selected
        end, size = end - 1, size - 1
        factors[end] = counts[end]
    step = totals[end - 1] / size
    if step > 0:
        indices = np.searchsorted(totals, step * (np.arange(size) + np.sqrt(0.26)))
        np.add.at(factors, indices, step / keys[indices])
    return factors


def _list_keys(
    maker: ResidualMaker, batches: Iterable[AdjustedBatch], contrasts: Array
) -> list[Array]:
    parts = _iter_clusters(maker, batches, contrasts)
    return [np.array([part.compute_keys(), part.counts]) for part in parts]


def _select_clusters(
    maker: ResidualMaker, batches: Iterable[AdjustedBatch], contrasts: Array, keys: Array
) -> list[tuple[float, _Clusters]]:
    selected = {}
    for part in _iter_clusters(maker, batches, contrasts):
        distinct, indices = np.unique(part.compute_keys(), return_index=True)
        is_selected = np.isin(distinct, keys)
        for key, index in zip(distinct[is_selected], indices[is_selected]):
            selected[key] = part.select_cluster(index)
    return list(selected.items())


def _sum_pairs(
    maker: ResidualMaker,
    batches: Iterable[AdjustedBatch],
    contrasts: Array,
    sample: list[tuple[_Clusters, float]],
) -> float:
    """Pair each cluster of `sample` with every cluster."""
    max_height = max((cluster.a.shape[1] for cluster, _ in sample), default=1)
    a = np.zeros((len(sample), max_height, contrasts.shape[1]))
    zc = np.zeros((len(sample), max_height, maker.width + maker.local_width))
    levels = np.zeros(len(sample), int)
    factors = np.array([factor for _, factor in sample])
    for index, (cluster, _) in enumerate(sample):
        a[index, : cluster.a.shape[1]] = cluster.a[0]
        zc[index, : cluster.a.shape[1]] = cluster.zc[0]
        levels[index] = 0 if cluster.levels is None else cluster.levels[0]
    shared, local = slice(maker.width), slice(maker.width, None)
    total = 0.0
    for part in _iter_clusters(maker, batches, contrasts):
        step = compute_batch_size(max_height * part.a.shape[0] * part.a.shape[1])
        for start in range(0, len(sample), step):
            chunk = slice(start, start + step)
            block = _multiply_pairs(zc[chunk, :, shared], part.z[..., shared])
            if part.levels is not None:
                is_same_level = (levels[chunk, None] == part.levels)[..., None, None]
                block += is_same_level * _multiply_pairs(zc[chunk, :, local], part.z[..., local])
            gram = _multiply_pairs(a[chunk], part.a)
            product = block * gram if block.shape[2:] == (1, 1) else block @ gram.mT
            total += factors[chunk] @ compute_wishart_term(product) @ part.counts
    return total


def _multiply_pairs(left: Array, right: Array) -> Array:
    """Return left[g] @ right[h].T for every g and h, in one matrix product."""
    return np.tensordot(left, right, (2, 2)).transpose(0, 2, 1, 3)
