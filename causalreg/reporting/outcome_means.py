"""The mean and standard deviation of a fit's outcome: in all its rows, or in the control rows."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError
from causalreg.formula import Design
from causalreg.formula.contrasts import CONTROL_LABELS
from causalreg.inputs import Array, Groups
from causalreg.reporting.columns import FitColumn
from causalreg.reporting.foreign import ForeignFit


def compute_outcome_moments(column: FitColumn, treatment: Any = None) -> tuple[float, float]:
    """Return the weighted mean and SD of the outcome in the fit's rows; NaN if they are unknown.

    With `treatment`, only the control rows count.
    """
    if column.foreign is not None:
        return _compute_foreign_moments(column.foreign, treatment)
    if hasattr(column.fit, "get_outcomes"):  # the estimator has its own rows and treatment
        outcome, weights = column.fit.get_outcomes(treatment is not None)
        return _compute_moments(
            partial(_sum_powers, outcome, weights, np.ones(len(outcome), bool)), False, {}
        )
    design = _get_design(column.fit)
    if design is None:
        return math.nan, math.nan
    control_levels = {}
    for name, level in _read_treatment(treatment).items():
        control_levels[name] = _find_control_level(design, name) if level is None else level

    def sum_powers(centre: float) -> Array:
        return np.asarray(design.reduce(partial(_sum_design_powers, control_levels, centre), add))

    return _compute_moments(sum_powers, design.builder.frequency, control_levels)


def infer_treatment(column: FitColumn) -> str | None:
    """Return the treatment of an experiment's estimator, such as `lin`, or None."""
    design = _get_design(column.fit)
    node = None if design is None else getattr(design.layout, "treatment", None)
    names = [] if design is None or node is None else design.get_source_columns([node])
    return names[0] if len(names) == 1 else None


def _get_design(fit: Any) -> Design | None:
    design = getattr(fit, "design", None)
    if not isinstance(design, Design) and hasattr(fit, "build_design"):
        design = fit.build_design()
    if not isinstance(design, Design):
        return None
    design.sample.check_unchanged()
    return design


def _read_treatment(treatment: Any) -> dict[str, Any]:
    """Return each treatment column with its control level, or None where that is not stated."""
    if treatment is None:
        return {}
    names = list(treatment) if is_list_like(treatment) else [treatment]
    if not names or not all(isinstance(name, str) for name in names):
        raise CausalregError(
            "treatment must be a column's name, a list of names, or a dict such as "
            f"{{'arm': 'placebo'}}; it is {type(treatment).__name__}."
        )
    return dict(treatment) if isinstance(treatment, Mapping) else dict.fromkeys(names)


def _find_control_level(design: Design, name: str) -> Any:
    """Return the level that is named as a control, else the fit's reference level, else 0."""
    for node, coding in design.layout.codings.items():
        if coding.levels is not None and design.get_source_columns([node]) == [name]:
            if node.function in ("", None, "C", "factor", "as.factor", "relevel"):
                reference = coding.levels[coding.reference]
                is_stated = coding.has_stated_reference or node.function == "relevel"
                return reference if is_stated else _find_named_control(coding.levels, reference)
    if design.is_partitioned:
        return _find_named_control(design.sample.get_groups(name, "treatment").levels, 0)
    values = design.sample.frame.get_column(name, "treatment").values
    return _find_named_control(values.levels, 0) if isinstance(values, Groups) else 0


def _find_named_control(levels: Any, default: Any) -> Any:
    levels_by_text = {str(level).strip().casefold(): level for level in levels}
    return next(
        (levels_by_text[text] for text in CONTROL_LABELS if text in levels_by_text), default
    )


def _sum_design_powers(control_levels: Mapping[str, Any], centre: float, part: Design) -> Array:
    is_selected = np.ones(len(part.y), bool)
    for name, level in control_levels.items():
        values = part.sample.frame.get_column(name, "treatment").take_rows(part.sample.rows)
        if isinstance(values, Groups):
            is_selected &= np.isin(values.codes, np.flatnonzero(values.levels == level))
        else:
            is_selected &= values == level
    return _sum_powers(part.y, part.weights, is_selected, centre)


def _sum_powers(outcome: Array, weights: Array | None, is_selected: Array, centre: float) -> Array:
    """Return the count of selected rows, then their sums of w, w·d and w·d², for d = y − centre."""
    deviations = outcome[is_selected] - centre
    weights = np.ones(len(deviations)) if weights is None else weights[is_selected]
    return np.array([len(weights), weights.sum(), weights @ deviations, weights @ deviations**2])


def _compute_moments(
    sum_powers: Callable[[float], Array], has_frequencies: bool, control_levels: Mapping[str, Any]
) -> tuple[float, float]:
    row_count, total_weight, total, _ = sum_powers(0.0)
    if not row_count:
        conditions = " and ".join(
            f"{name} = {format_values([level])}" for name, level in control_levels.items()
        )
        raise CausalregError(
            f"A fit has no control rows, with {conditions}. State the control level, as in "
            "treatment={'arm': 'placebo'}."
        )
    mean = float(total / total_weight)
    count = total_weight if has_frequencies else row_count
    if count < 2:
        return mean, math.nan
    return mean, math.sqrt(sum_powers(mean)[3] / total_weight * count / (count - 1))


def _compute_foreign_moments(fit: ForeignFit, treatment: Any) -> tuple[float, float]:
    if fit.outcome is None or np.size(fit.outcome) != len(fit.outcome):
        return math.nan, math.nan
    outcome = np.ravel(fit.outcome).astype(float)
    is_selected = np.ones(len(outcome), bool)
    control_levels = _read_treatment(treatment)
    for name, level in control_levels.items():
        if not hasattr(fit.data, "keys") or name not in fit.data:
            raise CausalregError(
                f"treatment is {name!r}, but the {fit.about.title.lower()} result from another "
                "package does not keep that column. Give its control mean in extra_rows."
            )
        values = pd.Series(fit.data[name])
        if level is None:
            control_levels[name] = _find_named_control(values.dropna().unique(), 0)
        is_selected &= (values == control_levels[name]).to_numpy(bool, na_value=False)
    weights = None if fit.weights is None else np.broadcast_to(fit.weights, len(outcome))
    return _compute_moments(
        partial(_sum_powers, outcome, weights, is_selected), False, control_levels
    )
