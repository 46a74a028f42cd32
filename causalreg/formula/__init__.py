"""From formula text to a `Spec`, and from a `Spec` and data to a `Design`."""

from causalreg.formula.design import Design, build_design, design_matrices
from causalreg.formula.labels import INTERCEPT, ColumnLabel
from causalreg.formula.spec import (
    Spec,
    Term,
    format_term_label,
    format_variable_label,
    parse_formula,
)

__all__ = [
    "INTERCEPT",
    "ColumnLabel",
    "Design",
    "Spec",
    "Term",
    "build_design",
    "design_matrices",
    "format_term_label",
    "format_variable_label",
    "parse_formula",
]
