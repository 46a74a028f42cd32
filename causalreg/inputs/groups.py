"""Rows labelled by integer codes: factors, clusters, blocks and absorbed effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from causalreg.kernels import should_compile
from causalreg.kernels.column_scans import count_codes
from causalreg.kernels.hashing import factorize_keys

type Array = NDArray[Any]

_MAX_COMPARED_LEVELS = 4  # up to this count, one comparison for each level beats np.bincount


@dataclass(frozen=True, eq=False)
class Groups:
    """A partition of rows.

    Attributes
    ----------
    codes : ndarray of int
        Each row's index in `levels`; -1 where the value is missing.
    levels : Index
        The distinct values. Those of text are in no order until `sort_levels` is called.
    name : str
        The variable's name in messages and summaries.
    kind : {"levels", "text", "date"}
        "levels" for a declared factor; otherwise the type of the values that the codes store.
    contrast : object, optional
        The contrast coding that the formula specifies, if any.
    """

    codes: Array
    levels: pd.Index
    name: str = ""
    kind: Literal["levels", "text", "date"] = "levels"
    contrast: Any = None

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def count(self) -> int:
        """The number of groups."""
        return len(self.levels)

    @cached_property
    def sizes(self) -> Array:
        """The number of rows in each group. Missing rows are in none."""
        if self.count <= _MAX_COMPARED_LEVELS:
            counts = [np.count_nonzero(self.codes == code) for code in range(self.count)]
            return np.array(counts, int)
        if should_compile(len(self)):
            return count_codes(self.codes, self.count)
        return np.bincount(self.codes + 1, minlength=self.count + 1)[1:]

    @cached_property
    def order(self) -> Array:
        """The row indices that sort `codes`, with ties in row order."""
        return np.arange(len(self)) if self.is_sorted else argsort_codes(self.codes, self.count)

    @cached_property
    def is_sorted(self) -> bool:
        """Whether `codes` is non-decreasing."""
        return all((part[1:] >= part[:-1]).all() for part in (self.codes[:100], self.codes))

    def sum(self, values: Array | None) -> Array:
        """Sum a vector, or each row of a (k, n) array, within groups. None counts rows."""
        if values is None:
            return self.sizes.astype(float)
        if self.count == 1:
            return values.sum(axis=-1, dtype=float, keepdims=True)
        if values.ndim == 1:
            return np.bincount(self.codes, values, self.count)
        return np.array([self.sum(row) for row in values]).reshape(len(values), self.count)

    def take_rows(self, rows: Array) -> Groups:
        """Keep some rows, and only the levels that they use."""
        return replace(self, codes=gather_rows(self.codes, rows)).drop_unused_levels()

    def drop_unused_levels(self) -> Groups:
        """Drop the levels that no row has."""
        return self if self.sizes.all() else self.reorder_levels(np.flatnonzero(self.sizes))

    def reorder_levels(self, indices: Array) -> Groups:
        """Keep the levels at `indices`, in that order. Rows of other levels become missing."""
        new_codes = np.full(self.count + 1, -1)
        new_codes[indices] = np.arange(len(indices))
        groups = replace(self, codes=new_codes.take(self.codes), levels=self.levels[indices])
        return groups._set_sizes(self.sizes[indices]) if "sizes" in vars(self) else groups

    def rename(self, name: str) -> Groups:
        """Return these groups under another `name`."""
        if name == self.name:
            return self
        groups = replace(self, name=name)
        return groups._set_sizes(self.sizes) if "sizes" in vars(self) else groups

    def _set_sizes(self, sizes: Array) -> Groups:
        """Fill the cache of `sizes`, which saves a pass over the rows."""
        vars(self)["sizes"] = sizes
        return self

    def sort_levels(self) -> Groups:
        """Sort text levels. Other levels are in their order already."""
        return self.reorder_levels(self.levels.argsort()) if self.kind == "text" else self

    def map_to_outer_codes(self, outer: Groups) -> Array | None:
        """Return the `outer` group that holds each group, or None if any group crosses two."""
        if self.count < outer.count:
            return None
        outer_codes = np.empty(self.count, np.intp)
        # Most pairs of factors cross within their first rows.
        for rows in (slice(2000), slice(None)):
            outer_codes[self.codes[rows]] = outer.codes[rows]
            if not np.array_equal(outer_codes.take(self.codes[rows]), outer.codes[rows]):
                return None
        return outer_codes

    def is_nested_in(self, outer: Groups) -> bool:
        """Return whether each group lies inside one group of `outer`."""
        return self.map_to_outer_codes(outer) is not None


def gather_rows(values: Array, rows: Array) -> Array:
    """Return ``values[rows]``. `take` is faster, but would copy all of a strided array first."""
    is_direct = values.flags.c_contiguous and getattr(rows, "dtype", None) == np.intp
    return values.take(rows, axis=0) if is_direct else values[rows]


def argsort_codes(codes: Array, count: int) -> Array:
    """Return the indices that sort codes below `count`, ties in row order."""
    if count <= 1 << 16:
        return np.argsort(codes.astype(np.uint16), kind="stable")  # a radix sort
    shift = len(codes).bit_length()
    keys = (codes.astype(np.int64) << shift) | np.arange(len(codes))
    keys.sort()  # several times as fast as argsort
    return keys & ((1 << shift) - 1)


def factorize(values: Array | Groups, name: str = "") -> Groups:
    """Treat each distinct value as a group. Numbers and booleans get sorted levels."""
    if isinstance(values, Groups):
        groups = values.drop_unused_levels() if values.kind == "levels" else values
        return groups.rename(name or values.name)
    if values.dtype.kind == "b":
        return Groups(values.astype(np.intp), pd.Index([False, True]), name).drop_unused_levels()
    if values.dtype.kind == "f" and _has_only_integers(values):
        values = values.astype(np.int64)  # one missing value must not rename level 2 to 2.0
    if values.dtype.kind in "iu" and values.dtype != np.uint64 and len(values):
        return _factorize_integers(values, name)
    codes, levels = pd.factorize(values, sort=True)
    if levels.dtype.kind == "f" and _has_only_integers(levels):
        levels = levels.astype(np.int64)
    return Groups(codes, pd.Index(levels), name)


def _has_only_integers(values: Array) -> bool:
    """Return whether all of the floats `values` are integers that float64 holds exactly."""
    if not len(values):
        return True
    is_in_range = max(float(values.max()), -float(values.min())) < 2**53
    return is_in_range and np.array_equal(np.floor(values), values)


def _factorize_integers(values: Array, name: str) -> Groups:
    low, high = int(values.min()), int(values.max())
    if high - low <= 4 * len(values):  # a direct lookup is faster than hashing
        codes = np.subtract(values, low, dtype=np.intp)
        return Groups(codes, pd.RangeIndex(low, high + 1), name).drop_unused_levels()
    if not should_compile(len(values)):
        codes, levels = pd.factorize(values, sort=True)
        return Groups(codes, pd.Index(levels), name)
    codes, first_rows = factorize_keys(values)
    levels = values[first_rows]
    return Groups(codes, pd.Index(levels), name).reorder_levels(levels.argsort())


def interact_factors(factors: Sequence[Groups]) -> Groups:
    """Group rows by the combinations of levels that occur."""
    if len(factors) == 1:
        return factors[0]
    codes = factors[0].codes
    level_codes = [np.arange(factors[0].count)]
    for factor in factors[1:]:
        cells = factorize(codes.astype(np.int64) * factor.count + factor.codes)
        outer_codes, inner_codes = np.divmod(cells.levels.to_numpy(), factor.count)
        codes = cells.codes
        level_codes = [*(previous[outer_codes] for previous in level_codes), inner_codes]
    levels = pd.MultiIndex(
        [factor.levels.to_flat_index() for factor in factors],
        level_codes,
        names=[factor.name for factor in factors],
        verify_integrity=False,
    )
    return Groups(codes, levels, ":".join(factor.name for factor in factors))
