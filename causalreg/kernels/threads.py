"""The package's one thread pool.

Callers split their work by the size of the data alone, and results are combined in the order of
the items. So they are bit-identical for any number of threads.
"""

import contextvars
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from itertools import batched
from operator import iadd
from typing import Any

MIN_CHUNK_ROWS = 1 << 15
_MAX_CHUNK_COUNT = 64
_WINDOW_SIZE = 16


class _SharedState:
    """The pool, and the process-wide BLAS limits that `limit_blas_threads` must restore."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pool = ThreadPoolExecutor(os.cpu_count() or 1, "causalreg")  # starts threads lazily
        self.limiter_count = 0
        self.saved_limits: list[tuple[Any, int]] = []


class _ThreadState(threading.local):
    is_in_task = False
    thread_count = 0  # the user's limit while this thread is inside `limit_blas_threads`


_shared = _SharedState()
_local = _ThreadState()


def split_range(count: int, min_size: int = MIN_CHUNK_ROWS) -> list[slice]:
    """Split ``range(count)`` into 1, 2, 4, ... or 64 equal slices, of `min_size` items or more."""
    chunk_count = min(max(int(count // max(min_size, 1)), 1), _MAX_CHUNK_COUNT)
    chunk_count = 1 << (chunk_count.bit_length() - 1)
    return [
        slice(count * index // chunk_count, count * (index + 1) // chunk_count)
        for index in range(chunk_count)
    ]


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function` of each of `items`, in order."""
    return reduce_in_threads(lambda item: [function(item)], items, iadd) if items else []


def iter_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], row_count: int
) -> Iterator[R]:
    """Yield `function` of each of `items`, holding few at once. A small `row_count` is serial."""
    if row_count < 2 * MIN_CHUNK_ROWS:
        yield from map(function, items)
        return
    for window in batched(items, _WINDOW_SIZE, strict=False):
        yield from map_in_threads(function, window)


def reduce_in_threads[T, R](
    function: Callable[[T], R], items: Sequence[T], combine: Callable[[R, R], R] = iadd
) -> R:
    """Apply `function` to each of the non-empty `items`, and `combine` the results in order.

    With several items, BLAS is limited to one thread. A call from inside a task runs serially.
    """
    if len(items) == 1:
        return function(items[0])
    reduction = _Reduction(function, items, combine)
    with limit_blas_threads():
        helper_count = 0 if _local.is_in_task else min(_local.thread_count, len(items)) - 1
        helpers: list[Future[None]] = []
        with suppress(RuntimeError):  # no thread can start, as during interpreter shutdown
            for _ in range(helper_count):  # the context carries np.errstate
                helpers.append(_shared.pool.submit(contextvars.copy_context().run, reduction.run))
        try:
            reduction.run()  # the caller takes items too, so a busy pool cannot block it
        finally:
            wait([helper for helper in helpers if not helper.cancel()])
    if reduction.errors:
        raise reduction.errors[min(reduction.errors)]
    return reduction.total


class _Reduction[T, R]:
    """Items that any thread can take, with each result combined once all earlier ones are."""

    total: R

    def __init__(
        self, function: Callable[[T], R], items: Sequence[T], combine: Callable[[R, R], R]
    ) -> None:
        self.function = function
        self.items = enumerate(items)
        self.combine = combine
        self.lock = threading.Lock()
        self.pending: dict[int, R] = {}
        self.errors: dict[int, BaseException] = {}
        self.next_index = 0

    def run(self) -> None:
        """Process items until none is left or one has raised."""
        was_in_task = _local.is_in_task
        _local.is_in_task = True
        index = -1
        try:
            with limit_blas_threads():
                while task := self._take_item():
                    index, item = task
                    self._add_result(index, self.function(item))
        except BaseException as error:  # the caller raises it, KeyboardInterrupt included
            self.errors[index] = error
        finally:
            _local.is_in_task = was_in_task

    def _take_item(self) -> tuple[int, T] | None:
        with self.lock:
            return None if self.errors else next(self.items, None)

    def _add_result(self, index: int, result: R) -> None:
        with self.lock:
            self.pending[index] = result
            while self.next_index in self.pending:
                result = self.pending.pop(self.next_index)
                self.total = self.combine(self.total, result) if self.next_index else result
                self.next_index += 1


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread. Many small threaded calls stall whenever another core is busy.

    The limits found on entry, which OMP_NUM_THREADS or threadpoolctl may have lowered, become the
    number of threads that the pool uses inside the block.
    """
    if _local.thread_count:
        yield
        return
    process_wide, per_thread = _find_blas_libraries()
    shared = _shared
    with shared.lock:
        if not shared.limiter_count:
            shared.saved_limits = _set_single_thread(process_wide)
        shared.limiter_count += 1
    thread_limits = _set_single_thread(per_thread)
    try:
        limits = [limit for _, limit in shared.saved_limits + thread_limits]
        _local.thread_count = min([*limits, _read_environment_limit()])
        yield
    finally:
        _local.thread_count = 0
        _restore_limits(thread_limits)
        with shared.lock:
            shared.limiter_count -= 1
            if not shared.limiter_count:
                _restore_limits(shared.saved_limits)


@cache
def _find_blas_libraries() -> tuple[list[Any], list[Any]]:
    """Return the BLAS libraries with a process-wide limit, and those with one per thread."""
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    per_thread = [
        library
        for library in libraries
        if library.internal_api == "mkl"
        or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    return [library for library in libraries if library not in per_thread], per_thread


def _set_single_thread(libraries: list[Any]) -> list[tuple[Any, int]]:
    limits = [(library, library.get_num_threads() or 1) for library in libraries]
    for library, limit in limits:
        if limit > 1:
            library.set_num_threads(1)
    return limits


def _restore_limits(limits: list[tuple[Any, int]]) -> None:
    for library, limit in limits:
        if limit > 1:
            library.set_num_threads(limit)


def _read_environment_limit() -> int:
    """Return OMP_NUM_THREADS if it is a positive integer, or else the number of usable CPUs."""
    value = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(value) if value.isdecimal() and int(value) else os.process_cpu_count() or 1


def _reset_after_fork() -> None:
    """Replace the pool, whose threads the child lacks, and undo the limits of other threads."""
    global _shared
    if _shared.limiter_count and not _local.thread_count:
        _restore_limits(_shared.saved_limits)
    _shared = _SharedState()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
