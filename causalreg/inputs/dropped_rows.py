"""Counts of the rows that an analysis drops, by reason."""

from collections import Counter
from enum import StrEnum

from causalreg._utils.messages import format_count


class DropReason(StrEnum):
    """Why rows were dropped. The value follows the row count in a summary."""

    OUTSIDE_SUBSET = "outside the subset"
    MISSING_VALUE = "with missing values"
    ZERO_WEIGHT = "with zero weight"
    SINGLETON = "alone in a level of an absorbed factor (singletons)"
    SEPARATED = "with a zero outcome that the absorbed effects predict perfectly"
    ZERO_PROPENSITY = "of controls with a propensity score of 0"
    ACROSS_CUTOFF = "across the true cutoff"
    NOT_IN_OTHER_FIT = "that the other fit lacks"


type DroppedRowCounts = Counter[tuple[DropReason, str | None]]
"""Row counts by (reason, column). The column None holds the total for the reason."""


def format_dropped_rows(counts: DroppedRowCounts) -> tuple[str, ...]:
    """Return one phrase for each reason, such as ``3 rows with missing values (x: 3)``."""
    phrases = []
    for reason in dict.fromkeys(reason for reason, _ in counts):
        details = [
            name if reason is DropReason.ZERO_WEIGHT else f"{name}: {count:,}"
            for (other_reason, name), count in counts.items()
            if other_reason == reason and name is not None
        ]
        phrase = f"{format_count(counts[reason, None], 'row')} {reason}"
        phrases.append(f"{phrase} ({', '.join(details)})" if details else phrase)
    return tuple(phrases)
