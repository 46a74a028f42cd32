"""The residual-maker within a cluster, as the identity plus a matrix of low rank."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from operator import add

import numpy as np

from causalreg.engine import Block, Fit
from causalreg.engine.fixed_effects.basis import FixedEffectBasis
from causalreg.engine.problem import Problem
from causalreg.inputs import Array, Groups
from causalreg.kernels.primitives import add_by_group

_WEIGHTED_MIDDLE = np.array([[0.0, -1.0], [-1.0, 0.0]])


@dataclass(frozen=True)
class AdjustedBatch:
    """A batch of clusters, as stacks of (rows, columns) matrices.

    Attributes
    ----------
    z, target : ndarray
        The rows of Z, and the target columns multiplied by a power of the residual-maker.
    enclosing_levels : ndarray of int, optional
        Each cluster's level of `ResidualMaker.enclosing_factor`.
    counts : ndarray, optional
        The number of copies of each cluster.
    """

    z: Array
    target: Array
    enclosing_levels: Array | None
    counts: Array | None

    def take(self, indices: slice | list[int]) -> AdjustedBatch:
        """Return the clusters at `indices`."""
        levels = None if self.enclosing_levels is None else self.enclosing_levels[indices]
        counts = None if self.counts is None else self.counts[indices]
        return AdjustedBatch(self.z[indices], self.target[indices], levels, counts)


class ResidualMaker:
    """Writes (I − H)(I − H)' as I + Z C Z'.

    On whitened rows Z is Q with any absorbed dummies, and C is −I. With `weighted`, rows are not
    whitened: for U = Q / √w, Z is [U, WU] and C is [[U'W²U, −I], [−I, 0]].

    An absorbed factor that contains whole clusters, `enclosing_factor`, adds `local_width` columns
    to Z, which only the clusters of one level share. Each level has its own C.
    """

    def __init__(self, fit: Fit, clusters: Groups | None, weighted: bool) -> None:
        absorbed = fit.problem.absorbed
        self.fit = fit
        self.clusters = clusters
        self.weighted = weighted
        self.effect_basis = absorbed.get_basis(clusters, weighted) if absorbed else None
        self.enclosing_factor = self.effect_basis.enclosing_factor if self.effect_basis else None
        basis_width = fit.rank + (self.effect_basis.width if self.effect_basis else 0)
        part_count = 2 if weighted else 1
        self.width = basis_width * part_count
        self.local_width = 0 if self.enclosing_factor is None else part_count
        # The target is the columns of Z, or those after it, that map errors to coefficients.
        target_start = 0
        self.middle: Array | None = None  # None represents −I
        if weighted:
            target_start = self.width + self.local_width if self.local_width else basis_width
            self._compute_weighted_middle(basis_width)
        self.target = slice(target_start, target_start + fit.rank)

    def _compute_weighted_middle(self, basis_width: int) -> None:
        """Compute C, and the means of WU within the levels of `enclosing_factor`."""
        fit = self.fit
        self.mean_weight = fit.problem.map_reduce(_sum_weights, add) / fit.nobs
        self.middle = np.kron(_WEIGHTED_MIDDLE, np.eye(basis_width))
        gram = fit.sum(self._compute_weighted_gram)
        self.middle[:basis_width, :basis_width] = gram / self.mean_weight
        if self.enclosing_factor is not None and self.effect_basis is not None:
            sums = fit.reduce(self._sum_weighted_basis, add)
            self.level_means = sums / self.effect_basis.totals[:, None] / np.sqrt(self.mean_weight)

    def _sum_weighted_basis(self, fit: Fit) -> Array:
        """Sum W²U within the levels of `enclosing_factor`, over one partition."""
        factor = fit.groups(self.enclosing_factor)
        sums = np.zeros((factor.count, self.width // 2))
        for block in fit.blocks():
            add_by_group(
                self._build_basis(block), block.weights**1.5, factor.codes[block.rows], sums
            )
        return sums

    def _get_effect_basis(self, block: Block) -> FixedEffectBasis:
        assert self.effect_basis is not None
        return self.effect_basis.select_partition(block.fit.problem.sample)

    def _compute_weighted_gram(self, block: Block) -> Array:
        basis = self._build_basis(block)
        return np.asarray(np.matmul(basis * block.weights, basis.T))

    def _build_basis(self, block: Block) -> Array:
        if self.effect_basis is None or not self.effect_basis.width:
            return block.q.T
        dummies = self._get_effect_basis(block).build_columns(block.rows) * np.sqrt(block.weights)
        return np.vstack([block.q.T, dummies])

    def build_columns(self, block: Block) -> Array:
        """Build the shared columns of Z, the local ones, any target and the residual, as rows."""
        basis = self._build_basis(block)
        root = np.sqrt(block.weights)
        local = []
        if self.effect_basis is not None and self.local_width:
            local.append(self._get_effect_basis(block).get_local_entries(block.rows) * root)
        if not self.weighted:
            return np.vstack([basis, *local, block.resid])
        root = root / np.sqrt(self.mean_weight)  # weights of mean 1 keep C's entries of one size
        if self.enclosing_factor is None:
            columns = np.empty((self.width + 1, len(block.resid)))
            np.multiply(basis, 1 / root, out=columns[: len(basis)])
            np.multiply(basis, root, out=columns[len(basis) : -1])
            np.divide(block.resid, root, out=columns[-1])
            return columns
        weighted_basis = basis * root
        levels = block.fit.groups(self.enclosing_factor).codes[block.rows]
        centred = weighted_basis - self.level_means[levels].T
        z = [basis / root, centred, local[0] / root, local[0] * root]
        return np.vstack([*z, weighted_basis[: self.fit.rank], block.resid / root])

    @cached_property
    def local_middles(self) -> Array:
        """The C of each level of `enclosing_factor`."""
        factor, projector = self.enclosing_factor, self.fit.problem.absorbed
        assert factor is not None and projector is not None and self.effect_basis is not None
        if not self.weighted:
            return np.full((factor.count, 1, 1), -1.0)
        middles = np.tile(_WEIGHTED_MIDDLE, (factor.count, 1, 1))
        squares = projector.sum_weights(factor, power=2)
        middles[:, 0, 0] = squares / self.effect_basis.totals / self.mean_weight
        return middles

    def multiply_by_middle(self, z: Array, enclosing_levels: Array | None) -> Array:
        """Multiply a (..., clusters, rows, columns of Z) array by C."""
        if self.middle is None:
            return -z
        rows = z[..., : self.width].reshape(prod(z.shape[:-1]), self.width)  # for one product
        shared: Array = (rows @ self.middle).reshape(*z.shape[:-1], self.width)
        if enclosing_levels is None:
            return shared
        local = z[..., self.width :] @ self.local_middles[enclosing_levels]
        return np.concatenate([shared, local], axis=-1)


def _sum_weights(problem: Problem) -> float:
    assert problem.weights is not None
    return float(np.sum(problem.weights))
