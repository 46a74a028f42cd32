"""Notes of a summary that concern only some coefficients."""

from collections.abc import Iterable
from typing import Self


class CoefficientNote(str):
    """A note that a regression table repeats only if it shows one of the coefficients `names`."""

    names: frozenset[str]

    def __new__(cls, text: str, names: Iterable[str] = ()) -> Self:
        """Attach `names` to `text`."""
        note = super().__new__(cls, text)
        note.names = frozenset(names)
        return note
