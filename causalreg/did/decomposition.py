"""Goodman-Bacon's decomposition of a two-way fixed-effects coefficient."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalreg.engine.capabilities import Capability, require_capability
from causalreg.exceptions import CausalregError
from causalreg.formula import Design
from causalreg.formula.contrasts import format_levels
from causalreg.inputs import Array
from causalreg.models.staggered_adoption import Adoption, compute_comparison_weights, find_adoption
from causalreg.reporting.report import Report, select_header_fields
from causalreg.results.regression import require_results


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decomposition(Report):
    """The comparisons in a two-way fixed-effects coefficient, with their estimates and weights."""

    def summarize_by_type(self) -> pd.DataFrame:
        """Return the total weight and the weighted mean estimate of each type of control."""
        numbers = self.to_frame()
        sums = numbers.assign(estimate=numbers.estimate * numbers.weight).groupby("type").sum()
        return sums.assign(estimate=sums.estimate / sums.weight)


def decompose_twfe(fit: Any) -> Decomposition:
    """Split a two-way fixed-effects coefficient into comparisons of two cohorts (Goodman-Bacon).

    Parameters
    ----------
    fit : Results
        A fit of ``y ~ treat | unit + time`` on a balanced panel, in which the 0/1 treatment never
        switches off. Any weights must be constant within units.

    Returns
    -------
    Decomposition
        A row for each treated cohort and control cohort, indexed by `treated`, `control` and
        `type`. The `weight` column sums to 1, and weights `estimate` to the coefficient.
    """
    fit = require_results(fit, "decompose_twfe")
    require_capability(fit.solution.capabilities, Capability.TWFE_DECOMPOSITION)
    design = fit.design
    adoption = find_adoption(design)
    projector = fit.solution.problem.absorbed
    is_two_way = False
    if adoption is not None and projector is not None:
        # A third factor or an absorbed slope would add effects.
        is_two_way = projector.rank <= adoption.units.count + adoption.periods.count - 1
    if adoption is None or len(design.names) != 1 or not is_two_way:
        raise CausalregError(
            "decompose_twfe needs a fit of 'y ~ treat | unit + time', with no other regressor and "
            f"a 0/1 treatment that never switches off; the formula is {design.spec.text!r}."
        )
    sizes, cumulative_means = _summarize_cohorts(design, adoption)
    weights = compute_comparison_weights(sizes)
    starts, period_count = np.flatnonzero(sizes), adoption.periods.count
    names = ["always", *format_levels(adoption.periods.levels)[1:], "never"]
    rows = []
    for treated_index, control_index in np.argwhere(weights):
        treated, control = starts[treated_index], starts[control_index]
        limits = [0, treated, control] if control > treated else [control, treated, period_count]
        sums = cumulative_means[treated_index, limits] - cumulative_means[control_index, limits]
        before, after = np.diff(sums) / np.diff(limits)
        control_type = {0: "always treated", period_count: "never treated"}.get(
            control, "not yet treated" if control > treated else "already treated"
        )
        weight = weights[treated_index, control_index]
        rows.append((names[treated], names[control], control_type, after - before, weight))
    numbers = pd.DataFrame(rows, columns=["treated", "control", "type", "estimate", "weight"])
    note = (
        "Each row names a treated cohort, a control cohort and the control's type. Weighted, the "
        f"estimates sum to the coefficient of {adoption.name}."
    )
    return Decomposition.from_frame(
        numbers.set_index(["treated", "control", "type"]),
        "Goodman-Bacon decomposition",
        select_header_fields(fit),
        [note],
    )


def _summarize_cohorts(design: Design, adoption: Adoption) -> tuple[Array, Array]:
    """Return the weight of each start period, and each cohort's cumulative mean outcomes."""
    units, periods = adoption.units, adoption.periods
    weights = np.zeros((units.count, periods.count))
    if len(units) == weights.size:
        weights[units.codes, periods.codes] = 1 if design.weights is None else design.weights
    if not weights.all() or (weights != weights[:, :1]).any():
        raise CausalregError(
            f"decompose_twfe needs one row for each {units.name!r} and {periods.name!r}, and "
            "weights that are constant within units. Keep the units that are observed in every "
            "period, with subset=."
        )
    sizes = np.bincount(adoption.start_periods, weights[:, 0], periods.count + 1)
    starts, cohort_codes = np.unique(adoption.start_periods, return_inverse=True)
    sums = np.zeros((len(starts), periods.count + 1))
    centred = design.response - design.response.mean()
    row_weights = weights[units.codes, 0]
    np.add.at(sums, (cohort_codes[units.codes], periods.codes + 1), row_weights * centred)
    return sizes, sums.cumsum(axis=1) / sizes[starts, None]
