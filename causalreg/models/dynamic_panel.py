"""The note on a lagged outcome among the regressors of a fixed-effects model."""

from causalreg.formula import Design, format_variable_label
from causalreg.formula.dependence import has_time_shift
from causalreg.formula.spec import list_variables


def list_dynamic_panel_notes(design: Design) -> tuple[str, ...]:
    """Return a note if unit effects are absorbed and an exogenous regressor shifts the outcome."""
    spec = design.spec
    if spec.outcome is None or (spec.unit,) not in spec.absorbed:
        return ()
    outcome_columns = set(design.get_source_columns([spec.outcome]))
    for node in list_variables(term for term in spec.terms if term not in spec.endogenous):
        reads_outcome = outcome_columns.intersection(design.get_source_columns([node]))
        if reads_outcome and has_time_shift([node], design.builder.scope):
            return (
                f"With absorbed unit effects, {format_variable_label(node)} is correlated with the "
                "error, so the estimates have a bias of order 1/T for T periods (Nickell bias).",
            )
    return ()
