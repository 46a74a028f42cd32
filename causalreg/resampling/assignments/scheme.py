"""Re-randomization: every way, or random ways, to rearrange units' arms within their blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb, inf

import numpy as np

from causalreg._utils.progress import iter_batch_sizes
from causalreg.inputs import Array
from causalreg.inputs.groups import argsort_codes

_DRAW_BATCH_CELLS = 1 << 16  # changing it changes the draws of a seed
_MAX_ENUMERATED_ARRANGEMENTS = 512  # above this, a block is shuffled instead
_MAX_ASSIGNMENT_COUNT = 1 << 62


@dataclass(frozen=True, eq=False)
class _BlockClass:
    """Blocks with the same sorted arm `labels`. Each row of `units` is one block."""

    units: Array
    labels: Array

    @cached_property
    def label_counts(self) -> tuple[Array, list[int]]:
        """The distinct labels and their counts, the commonest last."""
        values, counts = np.unique(self.labels, return_counts=True)
        order = np.argsort(counts, kind="stable")
        return values[order], counts[order].tolist()

    @cached_property
    def count(self) -> int:
        """The number of arrangements of one block, up to a cap."""
        total, remaining_count = 1, len(self.labels)
        for size in self.label_counts[1][:-1]:
            total *= comb(remaining_count, min(size, 64))
            remaining_count -= size
            if total >= _MAX_ASSIGNMENT_COUNT:
                return _MAX_ASSIGNMENT_COUNT
        return total

    @cached_property
    def _arrangement_indices(self) -> Array:
        """The indices of all but the most frequent label, for each arrangement."""
        indices: list[tuple[int, ...]] = [()]
        all_indices = set(range(len(self.labels)))
        for size in self.label_counts[1][:-1]:
            indices = [
                used_indices + additional
                for used_indices in indices
                for additional in combinations(sorted(all_indices.difference(used_indices)), size)
            ]
        return np.array(indices, np.intp)

    def get_arrangements(self, arrangement_numbers: Array) -> Array:
        """Return the arrangements with these numbers, along a new last axis."""
        values, counts = self.label_counts
        if arrangement_numbers.size > self.count:
            return self.get_arrangements(np.arange(self.count)).take(arrangement_numbers, axis=0)
        arrangements = np.full((*arrangement_numbers.shape, len(self.labels)), values[-1])
        np.put_along_axis(
            arrangements,
            self._arrangement_indices[arrangement_numbers],
            np.repeat(values[:-1], counts[:-1]),
            -1,
        )
        return arrangements

    def draw_arrangements(self, size: int, rng: np.random.Generator) -> Array:
        """Return a (size, blocks, units) array of independent arrangements."""
        shape, (values, counts) = (size, *self.units.shape), self.label_counts
        if self.count <= _MAX_ENUMERATED_ARRANGEMENTS:
            return self.get_arrangements(rng.integers(self.count, size=shape[:2]))
        if len(values) > 2:
            return rng.permuted(np.broadcast_to(self.labels, shape), axis=-1)
        is_selected = _draw_subsets(size * shape[1], shape[2], counts[0], rng).reshape(shape)
        arrangements: Array = values[1] + (values[0] - values[1]) * is_selected.view(np.int8)
        return arrangements


@dataclass(frozen=True, eq=False)
class AssignmentScheme:
    """Complete randomization within blocks. A unit is a row or a whole cluster.

    Attributes
    ----------
    arms : ndarray of int
        One assignment. All others give each block the same number of units in each arm.
    blocks : ndarray of int
        Each unit's block.
    order : ndarray of int, optional
        The unit indices in the order in which they take random numbers. The default is ascending.
    """

    arms: Array
    blocks: Array
    order: Array | None = None

    @cached_property
    def _block_classes(self) -> list[_BlockClass]:
        sizes, arms = np.bincount(self.blocks), int(self.arms.max()) + 1
        order = argsort_codes(self.blocks * arms + self.arms, len(sizes) * arms)
        labels = self.arms[order].astype(np.min_scalar_type(-arms))
        starts = np.cumsum(sizes) - sizes
        block_classes = []
        for size in np.unique(sizes[sizes > 0]):
            indices = starts[sizes == size, None] + np.arange(size)
            block_labels = labels[indices]
            _, class_codes = np.unique(
                block_labels.view(f"V{block_labels[0].nbytes}").ravel(), return_inverse=True
            )
            for class_index in range(class_codes.max() + 1):
                class_indices = indices[class_codes == class_index]
                block_classes.append(
                    _BlockClass(self._sort_units(order[class_indices]), labels[class_indices[0]])
                )
        return block_classes

    def _sort_units(self, units: Array) -> Array:
        """Sort a (blocks, units) array of unit indices by `order`, within and between blocks."""
        if self.order is None:
            return np.sort(units, axis=1)
        ranks = np.sort(self._ranks[units], axis=1)
        return self.order[ranks[np.argsort(ranks[:, 0])]]

    @cached_property
    def _ranks(self) -> Array:
        assert self.order is not None
        return np.argsort(self.order)

    @cached_property
    def count(self) -> float:
        """The number of possible assignments; infinite when there are too many to count."""
        total = 1
        for block_class in self._block_classes:
            total *= block_class.count ** min(len(block_class.units), 64)
            if total >= _MAX_ASSIGNMENT_COUNT:
                return inf
        return total

    @property
    def _draw_batch_size(self) -> int:
        """The draws per batch: few enough for the cache, but more with many block classes."""
        return max(_DRAW_BATCH_CELLS * min(len(self._block_classes), 64) // len(self.arms), 1)

    def draw_assignments(self, size: int, rng: np.random.Generator) -> Array:
        """Return independent assignments, as the rows of an array."""
        return self._concatenate_classes(
            [block_class.draw_arrangements(size, rng) for block_class in self._block_classes]
        )

    def iter_assignments(
        self, reps: int, rng: np.random.Generator, description: str, batch_size: int, exact: bool
    ) -> Iterator[Array]:
        """Yield batches of every assignment if `exact`, or else of `reps` random ones.

        The draws for a seed do not depend on `batch_size`.
        """
        total, draw_batch_size = int(self.count) if exact else reps, self._draw_batch_size
        buffer = np.empty((0, len(self.arms)), np.int8)
        generated_count = 0
        for size in iter_batch_sizes(total, batch_size, description):
            while len(buffer) < size:
                additional = min(draw_batch_size, total - generated_count)
                batch = (
                    self._enumerate_assignments(generated_count, additional)
                    if exact
                    else self.draw_assignments(additional, rng)
                )
                buffer = np.concatenate([buffer, batch])
                generated_count += additional
            yield buffer[:size]
            buffer = buffer[size:]

    def resample_units(self, size: int, rng: np.random.Generator) -> Array:
        """Replace each unit with one sampled from its block, with replacement, `size` times."""
        order, starts, sizes = self._block_ranges
        return order.take(starts + (rng.random((size, len(order))) * sizes).astype(np.intp))

    @cached_property
    def _block_ranges(self) -> tuple[Array, Array, Array]:
        """The units in order of block, and where each unit's block starts there, and its size."""
        sizes = np.bincount(self.blocks)
        starts = np.cumsum(sizes) - sizes
        return (
            np.argsort(self.blocks, kind="stable"),
            starts[self.blocks],
            sizes[self.blocks],
        )

    def _enumerate_assignments(self, first: int, size: int) -> Array:
        """Return `size` assignments from number `first`, whose mixed-radix digits index blocks."""
        arrangement_numbers = np.arange(first, first + size)
        parts = []
        for block_class in self._block_classes:
            powers = block_class.count ** np.arange(len(block_class.units) + 1)
            parts.append(
                block_class.get_arrangements(
                    arrangement_numbers[:, None] // powers[:-1] % block_class.count
                )
            )
            arrangement_numbers = arrangement_numbers // powers[-1]
        return self._concatenate_classes(parts)

    @cached_property
    def _unit_indices(self) -> Array | None:
        """The permutation from block-class order to unit order; None for the identity."""
        concatenated = np.concatenate(
            [block_class.units.ravel() for block_class in self._block_classes]
        )
        return None if (np.diff(concatenated) == 1).all() else np.argsort(concatenated)

    def _concatenate_classes(self, parts: list[Array]) -> Array:
        concatenated = np.hstack([part.reshape(len(part), -1) for part in parts])
        return (
            concatenated
            if self._unit_indices is None
            else concatenated.take(self._unit_indices, axis=1)
        )


def _draw_subsets(rows: int, population_size: int, size: int, rng: np.random.Generator) -> Array:
    """Select in each row the `size` entries with the lowest random keys; faster than shuffling."""
    keys = rng.integers(1 << 64, size=(rows * population_size + 1) // 2, dtype=np.uint64).view(
        np.uint32
    )
    keys = keys[: rows * population_size].reshape(rows, population_size)
    ranked = np.partition(keys, size, axis=1)
    is_selected = keys < ranked[:, size, None]
    tied = np.flatnonzero(ranked[:, :size].max(axis=1) == ranked[:, size])
    if len(tied):  # drawing those again favours no subset
        is_selected[tied] = _draw_subsets(len(tied), population_size, size, rng)
    return is_selected
