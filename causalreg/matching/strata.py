"""Strata of rows that agree on every covariate, exactly or once it is binned."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from causalreg._utils.messages import suggest_nearest_name
from causalreg.exceptions import CausalregError
from causalreg.formula import Design, format_variable_label
from causalreg.formula.bases import Basis
from causalreg.inputs import Array, Groups, factorize, interact_factors
from causalreg.inputs.precision import restore_decimals, round_to_column_precision

_CUT_TOLERANCE = 16 * np.finfo(float).eps

type Bins = int | Mapping[str, int | Sequence[float]] | None


def build_strata(design: Design, coarsen: bool, bins: Bins) -> Groups:
    """Group the rows by their block and the values, or the bins, of each variable."""
    default_bin_count: Any = int(np.ceil(np.log2(len(design.sample)) + 1))  # Sturges's rule
    numeric_names = [
        format_variable_label(n)
        for n, values in design.values.items()
        if not isinstance(values, Groups)
    ]
    if not isinstance(bins, Mapping):
        bins = dict.fromkeys(numeric_names, default_bin_count if bins is None else bins)
    for name in bins:
        if name not in numeric_names:
            hint = suggest_nearest_name(name, numeric_names) if numeric_names else "There is none."
            raise CausalregError(f"bins names {name!r}, which is not a numeric covariate. {hint}")
    factors = [design.blocks] if design.blocks else []
    for node, values in design.values.items():
        if isinstance(values, Groups):
            factors.append(values)
            continue
        name = format_variable_label(node)
        for column in values.columns if isinstance(values, Basis) else [values]:
            codes = (
                _compute_bin_codes(column, bins.get(name, default_bin_count), name)
                if coarsen
                else column
            )
            factors.append(factorize(codes))
    return interact_factors(factors)


def _compute_bin_codes(values: Array, bins: Any, name: str) -> Array:
    """Return the bin index of each value. A value equal to a cut point is in the upper bin."""
    stored_values = values
    values = restore_decimals(values)
    if isinstance(bins, Integral) and 1 <= int(bins) <= 10**6:
        cuts = np.linspace(values.min(), values.max(), int(bins) + 1)[1:-1]
        # A computed cut must not pass a value that equals it, whatever the units and origin.
        cuts -= _CUT_TOLERANCE * np.abs(values).max()
    else:
        is_cut_list = np.iterable(bins) and all(isinstance(cut, Real) for cut in bins)
        cuts = np.array(list(bins) if is_cut_list else np.nan, float)
        if np.isnan(cuts).any():
            raise CausalregError(
                f"The bins of {name!r} must be a count from 1 to a million, or a list of cut "
                f"points, not {bins!r}."
            )
        values = np.asarray(stored_values, float)
        cuts = round_to_column_precision(cuts, stored_values)
    return np.searchsorted(np.sort(cuts), values, side="right")
