"""The error and warning classes."""

from typing import Any


class CausalregError(ValueError):
    """Input that has no right answer. The message names the cause and the remedy."""

    @property
    def reason(self) -> str:
        """The message as a clause, for a note that reports the failure."""
        return str(self).rstrip(".")


class UnavailableTestError(CausalregError):
    """A test that the data cannot support. `reason` is a clause, and `hint` a sentence."""

    def __init__(self, reason: str, hint: str = "") -> None:
        super().__init__(reason, hint)

    @property
    def reason(self) -> str:
        """The cause, without the remedy."""
        return str(self.args[0])

    def __str__(self) -> str:
        return "No test is possible: {}. {}".format(*self.args).rstrip()


class SeparationError(CausalregError):
    """A likelihood without a maximum, because regressors predict some outcomes perfectly.

    Attributes
    ----------
    terms : tuple of str
        The coefficients that diverge.
    row_labels : Index
        The labels of the rows that they predict perfectly.
    """

    def __init__(self, message: str, terms: tuple[str, ...] = (), row_labels: Any = ()) -> None:
        super().__init__(message)
        self.terms = terms
        self.row_labels = row_labels


class MissingDependencyError(CausalregError, ImportError):
    """A feature needs a package from one of the extras."""


class CausalregWarning(UserWarning):
    """A result that is right but probably not what was meant."""
