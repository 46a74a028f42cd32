"""Structured labels of coefficients, so that no caller has to parse a coefficient's name."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

INTERCEPT = "Intercept"


class ColumnLabel(NamedTuple):
    """The term, variables and levels of one coefficient.

    The coefficient ``treat:C(g)[T.b]`` has the term ``"treat:C(g)"``, the variables
    ``("treat", "C(g)")``, the levels ``(None, "b")`` and the suffixes ``("", "[T.b]")``.

    Attributes
    ----------
    term : str
        The formula term that has this column, or "Intercept".
    variables : tuple of str
        The expressions whose product is the column, as typed. The intercept has none.
    levels : tuple
        For each variable, the level that the column indicates, as a value of the data's type. It is
        None for a numeric variable, a basis column, and a contrast other than treatment coding.
    suffixes : tuple of str
        For each variable, the text that follows it in the coefficient's name.
    """

    term: str
    variables: tuple[str, ...] = ()
    levels: tuple[Any, ...] = ()
    suffixes: tuple[str, ...] = ()

    @classmethod
    def from_name(cls, name: str) -> ColumnLabel:
        """Label an estimate that is one numeric variable, or that comes from no formula."""
        return cls(name, (name,), (None,), ("",))

    @property
    def name(self) -> str:
        """The coefficient's name."""
        return ":".join(map(str.__add__, self.variables, self.suffixes)) or self.term

    def append_suffix(self, suffix: str) -> ColumnLabel:
        """Return the label whose name ends with `suffix`."""
        return self._replace(suffixes=(*self.suffixes[:-1], self.suffixes[-1] + suffix))


def cross_labels(factors: Sequence[Sequence[ColumnLabel]]) -> list[ColumnLabel]:
    """Label every product of one column of each of `factors`. The first varies fastest."""
    if not factors:
        return [ColumnLabel(INTERCEPT)]
    if len(factors) == 1:
        return list(factors[0])
    labels = []
    for reversed_columns in product(*reversed(factors)):
        terms, *fields = zip(*reversed(reversed_columns))
        labels.append(ColumnLabel(":".join(terms), *(sum(field, ()) for field in fields)))
    return labels
