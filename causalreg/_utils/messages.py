"""Formatting of values, counts and suggestions in messages."""

import difflib
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, SupportsFloat

_MAX_LISTED_NAMES = 5


def format_values(items: Iterable[Any], max_count: int = 5) -> str:
    """Join the first `max_count` items for a message, with strings in quotes."""
    values = [
        item.item() if hasattr(item, "item") else item for item in islice(items, max_count + 1)
    ]
    texts = [repr(value) if isinstance(value, str) else str(value) for value in values[:max_count]]
    if len(values) > max_count:
        texts.append("...")
    return ", ".join(texts)


def format_collinear_names(names: Sequence[str]) -> str:
    """List dropped columns for a summary. A long list shows its first names and a count."""
    if len(names) <= _MAX_LISTED_NAMES + 1:
        return f"{', '.join(names)} (collinear)"
    listed_names = ", ".join(names[:_MAX_LISTED_NAMES])
    return f"{listed_names} and {len(names) - _MAX_LISTED_NAMES:,} more (collinear)"


def format_count(count: SupportsFloat, noun: str) -> str:
    """Format a count with its noun: ``1 row``, ``1,200 rows``."""
    return f"{float(count):,.0f} {noun}{'' if count == 1 else 's'}"


# Other packages' names for the same function or option.
_SYNONYMS = {
    "robust": "HC1",
    "hetero": "HC1",
    "iid": "classical",
    "unadjusted": "classical",
    "clustered": "CR1",
    "crv1": "CR1",
    "crv3": "CR3",
    "neweywest": "HAC",
    "ln": "log",
}
_MIN_LENGTH_FOR_EDIT = 5  # shorter names are one edit apart by chance: min and sin, lag and log


def suggest_name(name: Any, choices: Iterable[Any]) -> str:
    """Return a sentence that offers the member of `choices` that `name` means, or lists all."""
    options = list(choices)
    match = find_intended_name(name, options)
    if match is not None:
        return f"Did you mean {format_values([match])}?"
    return f"The choices are {format_values(options, 12)}."


def suggest_nearest_name(name: Any, choices: Iterable[Any]) -> str:
    """Like `suggest_name`, but offer any similar name. Use it for names from the user's data."""
    names: dict[str, Any] = {}
    for option in choices:
        names.setdefault(str(option).strip().casefold(), option)
    nearest = difflib.get_close_matches(str(name).strip().casefold(), names, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {format_values([names[nearest[0]]])}?"
    return f"The choices are {format_values(names.values(), 12)}."


def find_intended_name(name: Any, choices: Iterable[Any]) -> Any:
    """Return the public member of `choices` of which `name` is a synonym or typo, or None."""
    options: dict[str, Any] = {}
    for option in choices:
        if not str(option).startswith("_"):
            options.setdefault(_normalize_name(option), option)
    text = _normalize_name(name)
    if len(text) == 1:  # letter case distinguishes c() from C(), and i() from I()
        return None
    for key in (text, _normalize_name(_SYNONYMS.get(text, text))):
        if key in options:
            return options[key]
    return next((option for key, option in options.items() if _is_typo(text, key)), None)


def _normalize_name(name: Any) -> str:
    return re.sub(r"(?<=[^\W\d])[\s._-]+", "", str(name).strip().casefold())


def _is_typo(text: str, name: str) -> bool:
    """Return whether `text` is `name` with two letters swapped or one letter edited.

    An edit of the first letter or of a digit usually changes the meaning: wexog, tvalues, log1p.
    """
    start = next((i for i, (a, b) in enumerate(zip(text, name)) if a != b), None)
    start = min(len(text), len(name)) if start is None else start
    left, right = text[start:], name[start:]
    if any(character.isdigit() for character in left[:1] + right[:1]):
        return False
    if len(name) > 2 and left[:2] == right[:2][::-1] and left[2:] == right[2:]:
        return True
    if start and len(name) > 3 and left == text[start - 1] + right:  # a doubled letter
        return True
    if not start or min(len(text) + 1, len(name)) < _MIN_LENGTH_FOR_EDIT:
        return False
    return left[1:] in (right, right[1:]) or left == right[1:]
