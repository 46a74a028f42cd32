"""Compiling kernels with numba, which is imported only here and in `intrinsics`."""

# mypy: allow-untyped-calls

import hashlib
import inspect
import os
from functools import cache, wraps
from types import FunctionType
from typing import Any

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

from causalreg.kernels import intrinsics
from causalreg.kernels.dispatch import COMPILED_SOURCES, Function

# Without fastmath, sums keep their written order and NaN keeps its meaning.
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

_dispatchers: dict[tuple[Function, Function | None], Function] = {}


def compile_kernel(function: Function, callback: Function | None = None) -> Function:
    """Return the compiled form of the kernel `function`, cached in memory and on disk.

    numba cannot cache a function that takes another as an argument. So the kernel `callback`, if
    given, is bound to the global name ``callback`` of a copy of `function`.
    """
    key = (function, callback)
    if key not in _dispatchers:
        with global_compiler_lock:
            if key not in _dispatchers:
                _dispatchers[key] = _build_dispatcher(COMPILED_SOURCES[function], callback)
    return _dispatchers[key]


def _build_dispatcher(source: Function, callback: Function | None) -> Function:
    namespace = source.__globals__
    name = source.__name__
    if callback is not None:
        namespace = {**namespace, "callback": callback}
        name = callback.__name__
    copy = FunctionType(source.__code__, namespace, name, source.__defaults__)
    # numba names its cache files after the function, and ignores changes to the callees' files.
    digest = hashlib.sha256(inspect.getsource(intrinsics).encode())
    _register_callees(copy, digest, set())
    copy.__qualname__ = f"{name}_{digest.hexdigest()[:16]}"
    try:
        # numba tries NUMBA_CACHE_DIR, then __pycache__, then the user's cache directory.
        return numba.njit(cache=True, **_OPTIONS)(copy)  # type: ignore[no-any-return]
    except RuntimeError:  # none of them is writable
        return numba.njit(**_OPTIONS)(copy)  # type: ignore[no-any-return]


def _register_callees(source: Function, digest: Any, visited: set[Function]) -> None:
    """Register the kernels that `source` calls, and add its code and constants to `digest`."""
    code = source.__code__
    digest.update(repr((code.co_code, code.co_consts, code.co_names, source.__defaults__)).encode())
    for name in code.co_names:
        value = source.__globals__.get(name)
        if isinstance(value, int | float):
            digest.update(f"{name}={value}".encode())
        elif isinstance(value, FunctionType) and value in COMPILED_SOURCES and value not in visited:
            visited.add(value)
            _register_overload(value)
            _register_callees(COMPILED_SOURCES[value], digest, visited)


@cache
def _register_overload(function: Function) -> None:
    source = COMPILED_SOURCES[function]

    @wraps(source)
    def get_implementation(*args: Any, **kwargs: Any) -> Function:
        return source

    overload(function, jit_options=_OPTIONS, strict=False)(get_implementation)


class _ProgressListener(event.Listener):
    """Shows a progress line while a kernel is compiled; a cache hit sends no event."""

    def on_start(self, compile_event: Any) -> None:
        dispatcher = compile_event.data["dispatcher"]
        if dispatcher in _dispatchers.values():
            from tqdm import tqdm

            description = f"Compiling {dispatcher.__name__} (first use only)"
            self.line = tqdm(desc=description, bar_format="{desc}", leave=False)

    def on_end(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"] in _dispatchers.values():
            self.line.close()


event.register("numba:compile", _ProgressListener())

if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation in progress
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
