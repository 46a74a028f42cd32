"""Confidence sets from inverting a test. They can be unbounded, disconnected or empty."""

import math
from collections.abc import Callable
from typing import Protocol

from causalreg.tables import join_cells

type ConfidenceSet = list[tuple[float, float]]
"""Disjoint (lower, upper) intervals in increasing order. ``[(nan, nan)]`` means no test."""


class InvertedTest(Protocol):
    """A test that replaces the t test of one estimate.

    A displacement is a hypothesised value minus the estimate, so the test remains correct when a
    known constant is added to the estimate.
    """

    def compute_pvalue(self, displacement: float) -> float:
        """Return the two-sided p-value of one hypothesised value, or NaN if no test exists."""

    def compute_confidence_set(self, alpha: float) -> ConfidenceSet:
        """Return the displacements whose p-value exceeds `alpha`."""


def get_outer_limits(intervals: ConfidenceSet) -> tuple[float, float]:
    """Return the smallest interval that contains `intervals`; NaN if the set is empty."""
    if not intervals:
        return math.nan, math.nan
    return intervals[0][0], intervals[-1][1]


def is_irregular(intervals: ConfidenceSet) -> bool:
    """Return whether the set is empty, disconnected or unbounded."""
    return len(intervals) != 1 or any(map(math.isinf, intervals[0]))


def format_confidence_set(intervals: ConfidenceSet, format_limit: Callable[[float], str]) -> str:
    """Write a set in interval notation, such as ``(−∞, -2.1] ∪ [0.4, ∞)``."""
    if not intervals:
        return "empty"
    parts: list[str] = []
    for low, high in intervals:
        if parts:
            parts.append(" ∪ ")
        parts += ["(−∞"] if math.isinf(low) else ["[", format_limit(low)]
        parts.append(", ")
        parts += ["∞)"] if math.isinf(high) else [format_limit(high), "]"]
    return join_cells(*parts)
