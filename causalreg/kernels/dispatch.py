"""Declaring kernels, and choosing between their interpreted and compiled forms.

A kernel is an ordinary function of arrays and numbers. Called directly it runs in the
interpreter; `select_kernel` returns it compiled by numba if the input is large. The choice
depends on the row count alone, so a result never depends on what the process ran earlier.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast, overload

type Function = Callable[..., Any]

# Loading numba takes about 0.4 s per process, which smaller fits would not recover.
MIN_COMPILED_ROWS = 200_000

COMPILED_SOURCES: dict[Function, Function] = {}
"""For each kernel, the function that numba compiles in its place."""

_is_forced = os.environ.get("CAUSALREG_FORCE_COMPILATION") == "1"


@overload
def kernel[F: Function](function: F, /) -> F: ...
@overload
def kernel[F: Function](*, compiled: Function) -> Callable[[F], F]: ...
def kernel(function: Function | None = None, /, *, compiled: Function | None = None) -> Any:
    """Declare that a function can be compiled, and called from other kernels. It is not wrapped.

    A primitive, such as a matrix product, has a NumPy body and gives an equivalent loop with the
    same parameters as `compiled`. Formulas are written once, in terms of primitives.
    """

    def register(function: Function) -> Function:
        COMPILED_SOURCES[function] = compiled or function
        return function

    return register if function is None else register(function)


def should_compile(row_count: int) -> bool:
    """Return whether an input of `row_count` rows uses compiled kernels."""
    return _is_forced or row_count >= MIN_COMPILED_ROWS


def select_kernel[F: Function](function: F, row_count: int) -> F:
    """Return the kernel `function`, compiled and free of the GIL if `should_compile(row_count)`."""
    if not should_compile(row_count):
        return function
    from causalreg.kernels.compiler import compile_kernel

    return cast(F, compile_kernel(function))


@contextmanager
def force_compilation() -> Iterator[None]:
    """Use compiled kernels at every size, in all threads. This is for tests."""
    global _is_forced
    was_forced = _is_forced
    _is_forced = True
    try:
        yield
    finally:
        _is_forced = was_forced
