"""Groups whose dummies are multiplied by a numeric variable: the absorbed slopes of ``id[x]``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalreg.inputs.groups import Array, Groups


@dataclass(frozen=True, eq=False, kw_only=True)
class SlopeGroups(Groups):
    """One column for each level, equal to `slope` in the rows of that level and 0 elsewhere."""

    slope: Array

    def take_rows(self, rows: Array) -> Groups:
        """Keep `rows`, and only the levels that they use."""
        return replace(self, codes=self.codes[rows], slope=self.slope[rows]).drop_unused_levels()


def has_slope(factor: Groups) -> bool:
    """Return whether the columns of `factor` are slopes, as opposed to 0/1 dummies."""
    return isinstance(factor, SlopeGroups)


def scale_by_slope[T: Array | None](
    factor: Groups, values: T, rows: slice | Array = slice(None)
) -> T | Array:
    """Multiply the last axis of `values` (None for ones) by the entries of `factor` in `rows`."""
    if not isinstance(factor, SlopeGroups):
        return values
    return factor.slope[rows] if values is None else values * factor.slope[rows]


def sum_effects(
    factors: Sequence[Groups], effects: Sequence[Array], rows: slice | Array = slice(None)
) -> Array:
    """Return the total of `effects` in each of `rows`. Their last axis is the factor's levels."""
    parts = (
        scale_by_slope(factor, values[..., factor.codes[rows]], rows)
        for factor, values in zip(factors, effects)
    )
    return np.asarray(sum(parts))


def has_same_entries(first: Groups, second: Groups) -> bool:
    """Return whether both factors have 0/1 dummies, or both have the same slope."""
    if isinstance(first, SlopeGroups) and isinstance(second, SlopeGroups):
        return np.array_equal(first.slope, second.slope)
    return not has_slope(first) and not has_slope(second)


def is_spanned_by(factor: Groups, finer: Groups) -> bool:
    """Return whether each column of `factor` is a sum of columns of `finer`."""
    return has_same_entries(factor, finer) and finer.is_nested_in(factor)
