"""The result of a resampling test, and the interval that comes from inverting it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.validation import check_fraction
from causalreg.experiments.difference import Difference
from causalreg.inputs import Array
from causalreg.results import Results
from causalreg.results.estimates import format_statistic
from causalreg.results.regression import require_results
from causalreg.tables import (
    SummaryDisplay,
    Table,
    format_limit_headers,
    format_number,
    format_pvalue,
)

# Distances from the estimate, in standard errors. Beyond the last an interval counts as unbounded.
_SEARCH_DISTANCES = np.concatenate([np.arange(0, 8, 0.5), 8 * 2 ** np.arange(0, 17, 0.5)])
_TIE_TOLERANCE = 1e-9
MAX_EXPANDED_ROWS = 10_000_000  # of rows, under frequency weights


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResampledTest(SummaryDisplay):
    """A two-sided test of one quantity, by resampling.

    Attributes
    ----------
    method : str
        What the test is called.
    term : str
        What is tested.
    estimate : float
    statistic : float
        The observed statistic, for the hypothesis that the quantity is `null`.
    pvalue : float
    reps : int
        The number of draws.
    pvalue_at : callable
        The p-value of any other null value, on the same draws.
    scale : float
        The rough size of the estimate's error, by which the search for an interval steps.
    exact : bool
        Whether the draws are all that are possible, each taken once.
    null : float
    header_fields : tuple of (str, str)
        The (label, text) lines above the summary table.
    notes : tuple of str
        The notes below it.
    """

    method: str
    term: str
    estimate: float
    statistic: float
    pvalue: float
    reps: int
    pvalue_at: Callable[[float], float]
    scale: float
    exact: bool = False
    null: float = 0.0
    header_fields: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()

    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return the least and the greatest value that the test does not reject at `alpha`.

        An end is infinite when no value on that side is rejected, as with too few draws.
        """
        return invert_test(self.pvalue_at, self.estimate, self.scale, alpha)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the test and its 1 − `alpha` interval, in one row."""
        low, high = self.conf_int(alpha)
        row = {"term": self.term, "estimate": self.estimate, "statistic": self.statistic}
        row |= {"p_value": self.pvalue, "conf_low": low, "conf_high": high, "reps": self.reps}
        return pd.DataFrame([row])

    def summary(self, alpha: float = 0.05) -> Table:
        """Return a table that prints as text, and displays in a notebook."""
        limits = map(format_number, self.conf_int(alpha))
        test = (format_statistic(self.statistic), format_pvalue(self.pvalue))
        row = (self.term, format_number(self.estimate), *test, *limits)
        header = ("", "Estimate", "Statistic", "p", *format_limit_headers(alpha))
        draws = f"all {self.reps:,} possible" if self.exact else f"{self.reps:,} at random"
        null = [("Null value", f"{self.null:g}")] if self.null else []
        return Table(
            header, (row,), self.method, (*self.header_fields, *null, ("Draws", draws)), self.notes
        )


def get_regression(fit: Any, function_name: str) -> Results:
    """Return the regression to resample. A difference in means is one too."""
    return fit.regression() if isinstance(fit, Difference) else require_results(fit, function_name)


def is_at_least_as_extreme(resampled: Array, observed: Array | float) -> Array:
    """Flag the statistics at least as far from zero as the observed one, up to rounding."""
    return ~(
        np.abs(resampled) < np.abs(observed) * (1 - _TIE_TOLERANCE) - _TIE_TOLERANCE
    )  # so that NaN counts too


def compute_resampling_pvalue(count: int, reps: int, exact: bool) -> float:
    """Turn a count of extreme draws into a p-value. The sample itself joins random draws."""
    return count / reps if exact else (count + 1) / (reps + 1)


def invert_test(
    pvalue_at: Callable[[float], float], estimate: float, scale: float, alpha: float
) -> tuple[float, float]:
    """Find the outermost values whose p-value is above `alpha`, on each side of the estimate."""
    check_fraction(alpha, "alpha")

    def find_endpoint(step: float) -> float:
        def is_accepted(distance: float) -> bool:
            return pvalue_at(estimate + distance * step) > alpha * (1 + 1e-12)

        if is_accepted(_SEARCH_DISTANCES[-1]):
            return float(np.copysign(np.inf, step))
        # The p-value need not be monotonic, so scan from the largest distance before bisecting.
        last_accepted = next(
            (
                index
                for index in range(len(_SEARCH_DISTANCES) - 2, 0, -1)
                if is_accepted(_SEARCH_DISTANCES[index])
            ),
            0,
        )
        inside, outside = _SEARCH_DISTANCES[last_accepted : last_accepted + 2]
        for _ in range(32):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if is_accepted(middle) else (inside, middle)
        return float(estimate + inside * step)

    return find_endpoint(-scale), find_endpoint(scale)
