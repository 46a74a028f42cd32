"""The memory limit of this process, and the check that a dense matrix fits within it."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from causalreg.exceptions import CausalregError

_CGROUP_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_UNCHECKED_BYTES = 1 << 26
_MAX_MEMORY_SHARE = 0.5  # callers transform the matrix, which takes a second copy


def get_memory_limit() -> float:
    """Return the least of physical memory and any container or process limit, in bytes.

    On Windows it is infinite: an allocation past the commit limit fails at once there.
    """
    if sys.platform == "win32":
        return float("inf")
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # no such controller, or the value "max"
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


def check_dense_size(row_count: int, column_count: int) -> None:
    """Raise `CausalregError` if a float64 matrix of this shape needs over half of the memory."""
    byte_count = 8 * row_count * column_count
    if byte_count <= _UNCHECKED_BYTES:
        return
    limit = _MAX_MEMORY_SHARE * get_memory_limit()
    if byte_count > limit:
        raise CausalregError(
            f"This computation needs a dense matrix of {row_count:,} rows and {column_count:,} "
            f"columns, which takes {byte_count / 1e9:,.1f} GB. The limit is {limit / 1e9:,.1f} GB, "
            "half of the memory of this process. Absorb factors with many levels (`| id`), or use "
            "fewer columns or rows."
        )
