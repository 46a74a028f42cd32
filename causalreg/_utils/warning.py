"""Warnings and errors that refer to the user's call."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from causalreg.exceptions import CausalregWarning

_INTERNAL_PACKAGES = ("causalreg", "functools")
_IS_SUPPRESSED = ContextVar("is_suppressed", default=False)
_PREFIX = ContextVar("prefix", default="")


def find_caller_frame() -> tuple[FrameType, int]:
    """Return the nearest stack frame outside this package, and its distance from this call."""
    frame = sys._getframe(1)
    depth = 1
    while frame.f_back and _get_package_name(frame) in _INTERNAL_PACKAGES:
        frame = frame.f_back
        depth += 1
    return frame, depth


def find_entry_point_name() -> str:
    """Return the name of the function, method or property of this package that the user called."""
    name = "This call"
    frame: FrameType | None = sys._getframe(2)  # the caller only builds a message
    while frame and _get_package_name(frame) in _INTERNAL_PACKAGES:
        code = frame.f_code
        is_public = "<" not in code.co_qualname and not code.co_name.startswith("_")
        if is_public and _get_package_name(frame) == "causalreg":
            name = code.co_qualname
        frame = frame.f_back
    return name


def _get_package_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def emit_warning(message: str) -> None:
    """Issue a `CausalregWarning` that is attributed to the user's source line."""
    if not _IS_SUPPRESSED.get():
        warnings.warn(_PREFIX.get() + message, CausalregWarning, stacklevel=find_caller_frame()[1])


@contextmanager
def prefix_warnings(prefix: str) -> Iterator[None]:
    """Put `prefix` before each message of `emit_warning`, in this thread only."""
    token = _PREFIX.set(prefix)
    try:
        yield
    finally:
        _PREFIX.reset(token)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Suppress `emit_warning` in this thread only; `warnings.catch_warnings` affects all."""
    token = _IS_SUPPRESSED.set(True)
    try:
        yield
    finally:
        _IS_SUPPRESSED.reset(token)
