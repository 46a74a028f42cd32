"""The part of absorbed fixed effects that does not depend on the weights."""

from collections.abc import Callable, Sequence

import numpy as np

from causalreg.engine.fixed_effects.crosstab import SparsityPattern, find_sparsity_pattern
from causalreg.inputs import Array, Groups
from causalreg.inputs.slopes import has_same_entries, has_slope


class FixedEffectStructure:
    """The absorbed factors, their order of elimination and their sparsity patterns.

    Attributes
    ----------
    nonredundant_factors : list of Groups
        `factors` without those that a finer factor spans, in decreasing order of level count.
        Factors with the same codes, an intercept and its slopes, are adjacent and in that order.
    partition_starts : list of int
        For each of `nonredundant_factors`, the index of the first one with the same codes.
    leading_count : int
        The number of factors with the codes of the first. They are eliminated exactly.
    """

    def __init__(
        self,
        factors: Sequence[Groups],
        map_to_outer_codes: Callable[[Groups, Groups], Array | None] = Groups.map_to_outer_codes,
    ) -> None:
        self.factors = tuple(factors)
        self._map_to_outer_codes = map_to_outer_codes
        self._nesting: dict[tuple[Groups, Groups], bool] = {}
        partitions: list[list[Groups]] = []
        for factor in sorted(factors, key=lambda factor: (-factor.count, has_slope(factor))):
            kept = (finer for group in partitions for finer in group)
            if any(has_same_entries(factor, f) and self.is_nested(f, factor) for f in kept):
                continue
            matches = (group for group in partitions if _is_slope_of(factor, group[0]))
            if partition := next(matches, None):
                partition.append(factor)
            else:
                partitions.append([factor])
        self.nonredundant_factors: list[Groups] = []
        self.partition_starts: list[int] = []
        for partition in partitions:
            self.partition_starts += [len(self.nonredundant_factors)] * len(partition)
            self.nonredundant_factors += partition
        self.leading_count = len(partitions[0])
        self.has_slopes = any(map(has_slope, self.nonredundant_factors))
        self._patterns: dict[tuple[int, int], SparsityPattern] = {}

    def is_nested(self, inner: Groups, outer: Groups) -> bool:
        """Return whether each level of `inner` lies inside one level of `outer`."""
        if inner is outer:
            return True
        if (inner, outer) not in self._nesting:
            self._nesting[inner, outer] = self._map_to_outer_codes(inner, outer) is not None
        return self._nesting[inner, outer]

    def release_patterns(self) -> None:
        """Free the sparsity patterns, which are as large as the data. They rebuild on demand."""
        self._patterns = {}

    def get_sparsity_pattern(self, first_index: int, second_index: int) -> SparsityPattern:
        """Return the pattern of two of `nonredundant_factors`."""
        key = (self.partition_starts[first_index], self.partition_starts[second_index])
        pattern = self._patterns.get(key)
        if pattern is None:
            pattern = find_sparsity_pattern(*(self.nonredundant_factors[index] for index in key))
            self._patterns[key] = pattern
        return pattern

    def split_factors(
        self, clusters: Groups | None, weighted: bool
    ) -> tuple[int | None, list[int], list[int]]:
        """Decide which effects have a closed-form hat matrix within `clusters` (rows if None).

        Returns indices into `nonredundant_factors`: the factor that contains whole clusters, if
        one is used; all factors in closed form; and the factors that need explicit columns.
        """
        factors = self.nonredundant_factors
        indices = range(len(factors))
        enclosing = [
            index
            for index, factor in enumerate(factors)
            if not has_slope(factor) and (clusters is None or self.is_nested(clusters, factor))
        ]
        if clusters is not None and not weighted:
            nested = [i for i in indices if self.is_nested(factors[i], clusters)]
            if not all(has_slope(factors[i]) for i in nested):  # these span the enclosing factors
                return None, nested, [i for i in indices if i not in nested + enclosing]
            if nested and not enclosing:
                return None, nested, [i for i in indices if i not in nested]
        closed_form = enclosing[:1]
        explicit = [i for i in indices if i not in closed_form]
        return next(iter(enclosing), None), closed_form, explicit


def _is_slope_of(factor: Groups, other: Groups) -> bool:
    """Return whether `factor` has slopes, and the same codes as `other`."""
    if not has_slope(factor) or factor.count != other.count:
        return False
    return factor.codes is other.codes or np.array_equal(factor.codes, other.codes)
