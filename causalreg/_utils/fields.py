"""Defaults for the fields of frozen dataclasses."""

import copy
from typing import Any


def fill_missing_fields[T](instance: T, **defaults: Any) -> T:
    """Return `instance`, or a copy whose fields that were None have the values in `defaults`."""
    filled = instance
    for name, value in defaults.items():
        if value is not None and getattr(instance, name) is None:
            filled = copy.copy(filled)  # `dataclasses.replace` would need every InitVar
            object.__setattr__(filled, name, value)
    return filled
