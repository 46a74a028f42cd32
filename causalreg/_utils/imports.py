"""Imports of optional dependencies."""

import importlib
from typing import Any

from causalreg.exceptions import MissingDependencyError


def import_optional_dependency(module: str, extra: str | None = None) -> Any:
    """Import an optional dependency, or raise an error that gives the install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.split(".")[0]
        if extra is None:
            raise MissingDependencyError(
                f"This needs {package}, which is not installed. Run: pip install {package}"
            ) from error
        raise MissingDependencyError(
            f"This needs {package}, which is not installed. In causalreg's source "
            f'directory run: pip install ".[{extra}]", or install causalreg[{extra}] as you did '
            "causalreg."
        ) from error
