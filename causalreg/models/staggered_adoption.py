"""Detection of staggered adoption in a two-way fixed-effects regression, and its weights."""

from typing import NamedTuple

import numpy as np

from causalreg.formula import Design
from causalreg.inputs import Array, Groups
from causalreg.linalg.block_matrix import BlockMatrix

_PROBE_ROW_COUNT = 64


class Adoption(NamedTuple):
    """A 0/1 regressor that, within each unit, never returns to 0.

    `start_periods` holds each unit's first treated period, or the period count if it has none.
    """

    name: str
    units: Groups
    periods: Groups
    start_periods: Array


def find_start_periods(is_treated: Array, units: Groups, periods: Groups) -> tuple[Array, Array]:
    """Return each unit's first treated period, and flag the untreated rows from then on."""
    start_periods = np.full(units.count, periods.count, periods.codes.dtype)
    np.minimum.at(start_periods, units.codes[is_treated], periods.codes[is_treated])
    return start_periods, (periods.codes >= start_periods[units.codes]) & ~is_treated


def find_adoption(design: Design) -> Adoption | None:
    """Return the first one-column term that switches on once within two absorbed factors."""
    if len(design.absorbed) < 2 or design.is_partitioned:
        return None
    # In the usual panel the units outnumber the periods, so that order is tried first.
    factors = sorted(design.absorbed, key=lambda factor: -factor.count)
    x = design.x
    for term, width, column_index in zip(x.terms, x.widths, np.cumsum(x.widths) - 1):
        if width != 1:
            continue
        column = BlockMatrix(x.row_count, (term,))
        if not np.isin(column.to_dense(slice(_PROBE_ROW_COUNT)), (0, 1)).all():
            continue
        values = column.to_dense()[0]
        is_treated = values == 1
        if np.count_nonzero(values) != np.count_nonzero(is_treated):
            continue
        for units in factors:
            for periods in (factor for factor in factors if factor is not units):
                start_periods, is_reversed = find_start_periods(is_treated, units, periods)
                is_adopter = (start_periods > 0) & (start_periods < periods.count)
                if is_adopter.any() and not is_reversed.any():
                    return Adoption(design.names[column_index], units, periods, start_periods)
    return None


def compute_comparison_weights(cohort_sizes: Array) -> Array:
    """Return Goodman-Bacon's weights in a balanced panel, by (treated start, control start).

    `cohort_sizes` has an entry for each start period, and a last one for units never treated.
    """
    starts = np.flatnonzero(cohort_sizes)
    treated, control = starts[:, None], starts
    period_count = len(cohort_sizes) - 1
    # The control's status is constant before its start, and from its start on.
    before = np.where(control > treated, treated, treated - control)
    after = np.where(control > treated, control, period_count) - treated
    weights = np.outer(cohort_sizes[starts], cohort_sizes[starts]) * before * after
    return np.asarray(weights / weights.sum())


def format_adoption_notes(design: Design) -> tuple[str, ...]:
    """Return a note with the weight on already-treated controls, if there is any."""
    adoption = find_adoption(design)
    if adoption is None:
        return ()
    units, periods = adoption.units, adoption.periods
    sizes = np.bincount(adoption.start_periods, units.sum(design.weights), periods.count + 1)
    share = np.tril(compute_comparison_weights(sizes)).sum()
    if not share:
        return ()
    is_exact = (
        len(design.names) == 1
        and len(design.absorbed) == 2
        and design.weights is None
        and len(units) == units.count * periods.count
    )
    return (
        f"{adoption.name!r} is adopted at different times, and {'' if is_exact else 'about '}"
        f"{share:.1%} of its coefficient's weight is on already-treated controls. That biases it "
        "if effects change over time; estimate_did does not use such controls.",
    )
