"""The projector on Dask: sums by level are combined on the client, and rows stay on the workers."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from causalreg.backends.dask import PartitionedDesign
from causalreg.engine.fixed_effects.basis import FixedEffectBasis
from causalreg.engine.fixed_effects.crosstab import Crosstab, build_crosstab, is_dense_smaller
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.engine.fixed_effects.structure import FixedEffectStructure
from causalreg.formula import Design
from causalreg.inputs import Array, Groups
from causalreg.inputs.row_source import make_in_memory_error


class PartitionedProjector(FixedEffectProjector):
    """The projector of `factors`, which have no slopes, on the partitions of `design`."""

    def __init__(
        self, design: PartitionedDesign, factors: Sequence[Groups], uses_weights: bool = True
    ) -> None:
        self.design = design
        self.is_weighted = uses_weights and design.builder.weights is not None
        self._crosstabs: dict[tuple[Groups, Groups], Crosstab] = {}
        self._set_structure(FixedEffectStructure(factors, self.map_to_outer_codes))

    @property
    def weights(self) -> Array | None:  # type: ignore[override]
        """Raise, since the weights exist only in a partition."""
        raise make_in_memory_error(None, self.design.list_source_columns())

    def select_factors(self, factors: Sequence[Groups]) -> FixedEffectProjector:
        """Return the unweighted projector of `factors`."""
        return PartitionedProjector(self.design, factors, uses_weights=False)

    def select_partition(self, partition: Design) -> PartitionProjector:
        """Return this projector on the rows of one partition."""
        return PartitionProjector(self, partition)

    def map_reduce[T](self, function: Callable[[Any], T], combine: Callable[[T, T], T]) -> T:
        """Apply `function` to each `PartitionProjector`, and combine the results in row order."""
        return self.design.reduce(lambda part: function(self.select_partition(part)), combine)

    def sum_weights(self, factor: Groups, power: int = 1) -> Array:
        """Sum the weights, raised to `power`, within the levels of `factor`."""
        if not self.is_weighted:
            return factor.sizes.astype(float)
        return np.asarray(self.design.reduce(partial(_sum_weights, factor, power), add))

    def build_crosstab(self, first: Groups, second: Groups) -> Crosstab:
        """Return the weighted cross-tabulation of two groupings, from one pass."""
        if (second, first) in self._crosstabs:
            transposed = self._crosstabs[second, first].T
            return transposed.tocsr() if sparse.issparse(transposed) else transposed
        if (first, second) not in self._crosstabs:
            crosstab = self.design.reduce(
                partial(_tabulate_partition, first, second, self.is_weighted), add
            )
            is_dense = is_dense_smaller(crosstab.shape, len(self.design.sample))
            self._crosstabs[first, second] = crosstab.toarray() if is_dense else crosstab
        return self._crosstabs[first, second]

    def _tabulate_pair(self, first_index: int, second_index: int) -> Crosstab:
        factors = self.nonredundant_factors
        return self.build_crosstab(factors[first_index], factors[second_index])

    def map_to_outer_codes(self, inner: Groups, outer: Groups) -> Array | None:
        """Return the level of `outer` that contains each level of `inner`, or None."""
        if inner is outer:
            return np.arange(inner.count)
        if inner.count < outer.count:
            return None
        crosstab = self.build_crosstab(inner, outer)
        if (crosstab != 0).sum() > inner.count:
            return None
        return np.asarray(crosstab.nonzero()[1], np.intp)

    def release_caches(self) -> None:
        """Keep everything: the workers cannot run the passes that would rebuild it."""


class PartitionProjector(FixedEffectProjector):
    """The rows of `design`, one partition, under the normal equations of all partitions."""

    def __init__(self, parent: PartitionedProjector, design: Design) -> None:
        self.parent = parent
        self.design = design
        self.structure = parent.structure
        self.is_weighted = parent.is_weighted
        self.weights = design.weights if parent.is_weighted else None
        self.leading_count = parent.leading_count
        self.totals = parent.totals
        get_groups = design.sample.get_groups
        self.factors = tuple(map(get_groups, parent.factors))
        self.nonredundant_factors = list(map(get_groups, parent.nonredundant_factors))
        self.row_leverage: Array | None = None  # a cache for `cov.row_leverage`

    @property
    def rank(self) -> int:
        """The number of linearly independent effects in all partitions."""
        return self.parent.rank

    def get_basis(self, clusters: Groups | None, weighted: bool) -> FixedEffectBasis:
        """Return the basis of all partitions, with the codes of this one."""
        return self.parent.get_basis(clusters, weighted).select_partition(self.design.sample)


def _sum_weights(factor: Groups, power: int, partition: Design) -> Array:
    assert partition.weights is not None
    return partition.sample.get_groups(factor).sum(partition.weights**power)


def _tabulate_partition(
    first: Groups, second: Groups, is_weighted: bool, partition: Design
) -> Crosstab:
    get_groups = partition.sample.get_groups
    weights = partition.weights if is_weighted else None
    return build_crosstab(get_groups(first), [get_groups(second)], weights)
