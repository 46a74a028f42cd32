"""Memory budgets. A cell is one float64 value, 8 bytes."""

CACHE_BATCH_CELLS = 1 << 16
"""A batch that several operations traverse in turn, so it must stay in the CPU cache (512 KiB)."""

BATCH_CELLS = 1 << 21
"""A temporary array of one iteration of a batched loop (16 MiB)."""

MAX_STORED_CELLS = 1 << 19
"""Intermediate results that a returned fit may retain (4 MiB)."""

MAX_CACHED_CELLS = 1 << 25
"""Intermediate results that one call caches; above this it recomputes them (256 MiB)."""

MAX_ARRAY_CELLS = 1 << 28
"""A single array with no cheaper alternative; above this the call is refused (2 GiB)."""


def compute_batch_size(cells_per_item: int, budget: int = BATCH_CELLS) -> int:
    """Return how many items of `cells_per_item` cells fit in `budget` cells; at least 1."""
    return max(1, budget // max(1, cells_per_item))
