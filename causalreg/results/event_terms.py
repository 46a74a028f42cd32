"""The coefficients of a regression's ``i()`` term, as a series over time."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError, UnavailableTestError
from causalreg.results.inference import JointTest
from causalreg.results.regression import Results


class EventTerm(NamedTuple):
    """The time variable, each coefficient's index and time, and the omitted times."""

    variable: str
    indices: list[int]
    times: list[Any]
    reference_times: list[Any]


def read_event_term(fit: Results, term: str | None = None) -> EventTerm:
    """Read the ``i()`` term that `term` names, or the only one, for `plot.event_study`."""
    references = fit.design.layout.reference_levels
    indices_by_term = {
        name: [index for index, label in enumerate(fit.column_labels) if label.term == name]
        for name in references
    }
    # The indicator's variable, as in "year", also selects its term.
    terms = [
        name
        for name, indices in indices_by_term.items()
        if term in (None, name, *fit.column_labels[indices[0]].variables)
    ]
    if len(terms) != 1:
        raise CausalregError(
            "plot.event_study draws one i() term of a regression, such as i(event, ref=-1). Choose "
            f"it with term=; the fit has {format_values(references) or 'none'}."
        )
    indices = indices_by_term[terms[0]]
    labels = [fit.column_labels[index] for index in indices]
    position = next(index for index, level in enumerate(labels[0].levels) if level is not None)
    times = pd.Index([label.levels[position] for label in labels])
    if times.dtype.kind not in "iufM" or not times.is_unique:
        raise CausalregError(
            f"The coefficients of {terms[0]} must each have one time, a number or a date; their "
            f"levels are {format_values(times)}. Use plot.coefficients instead."
        )
    # A code for units never treated, such as -1000 or NA, is a reference level but not a time.
    margin = times.max() - times.min() if len(times) > 1 else None
    reference_times = [
        level
        for level in references[terms[0]]
        if not isinstance(level, str)
        and (margin is None or times.min() - margin <= level <= times.max() + margin)
    ]
    return EventTerm(labels[0].variables[position], indices, times.tolist(), reference_times)


def compute_pretrend_test(fit: Results) -> JointTest:
    """Test that the coefficients of the ``i()`` term before its last reference time are all 0."""
    term = read_event_term(fit)
    leads = [
        index
        for index, time in zip(term.indices, term.times)
        if any(time < reference for reference in term.reference_times)
        and index in fit.solution.kept
    ]
    if not leads:
        raise UnavailableTestError("no coefficient comes before the reference time")
    return fit.test_contrasts(np.eye(len(fit.names))[:, leads], np.zeros(len(leads)))
