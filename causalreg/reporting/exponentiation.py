"""The `exponentiate` option of `table`: odds ratios and ratios of means."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from causalreg._utils.messages import format_count
from causalreg._utils.validation import check_boolean
from causalreg.exceptions import CausalregError
from causalreg.reporting.cells import Coefficient
from causalreg.reporting.columns import FitColumn
from causalreg.reporting.rows import AlignedTerms
from causalreg.tables import join_cells


def exponentiate_columns(
    option: Any, columns: Sequence[FitColumn], aligned: AlignedTerms
) -> list[str]:
    """Exponentiate the coefficients in `aligned` that `option` selects; return the note on it."""
    flags = list(option) if is_list_like(option) else [option] * len(columns)
    if len(flags) != len(columns):
        raise CausalregError(
            f"exponentiate has {format_count(len(flags), 'value')} for "
            f"{format_count(len(columns), 'fit')}. Give one for each, or one for all."
        )
    indices = [index for index, flag in enumerate(flags) if check_boolean(flag, "exponentiate")]
    for index in indices:
        coefficients = aligned.coefficients_by_fit[index]
        coefficients |= {
            key: _exponentiate_coefficient(value) for key, value in coefficients.items()
        }
    if not indices:
        return []
    subject = "Coefficients"
    if len(indices) < len(columns):
        names = join_cells(*(columns[index].name for index in indices), separator=", ")
        subject = join_cells("Coefficients in ", names)
    return [join_cells(subject, " are exponentiated; their tests are of a ratio of 1.")]


def _exponentiate_coefficient(coefficient: Coefficient) -> Coefficient:
    """Transform the estimate and its interval, with a standard error by the delta method."""
    with np.errstate(over="ignore"):
        value = float(np.exp(coefficient.value))
        intervals = [(low, high) for low, high in np.exp(coefficient.intervals).tolist()]
    return coefficient._replace(value=value, se=value * coefficient.se, intervals=intervals)
