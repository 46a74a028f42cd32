"""Functions on plain arrays that are compiled for large inputs, and the thread pool."""

from causalreg.kernels.dispatch import force_compilation, kernel, select_kernel, should_compile
from causalreg.kernels.threads import (
    iter_in_threads,
    limit_blas_threads,
    map_in_threads,
    reduce_in_threads,
    split_range,
)

__all__ = [
    "force_compilation",
    "iter_in_threads",
    "kernel",
    "limit_blas_threads",
    "map_in_threads",
    "reduce_in_threads",
    "select_kernel",
    "should_compile",
    "split_range",
]
