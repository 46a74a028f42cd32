"""Atomic file replacement."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from causalreg.exceptions import CausalregError


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file, then rename it to `path`."""
    target = Path(os.path.realpath(path))  # preserve a symbolic link
    temporary_path = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(0, "The file is read-only")
        temporary_path.write_bytes(content)
        if target.exists():
            shutil.copymode(target, temporary_path)
        os.replace(temporary_path, target)
    except OSError as error:
        raise CausalregError(
            f"Cannot write {str(path)!r}: {error.strerror or error}. Check that its directory "
            "exists and is writable, and that no other program has the file open."
        ) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
