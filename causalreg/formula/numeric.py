"""R's numeric functions whose results differ from NumPy's: `round`, `signif`, `quantile`, `seq`."""

from typing import Any

import numpy as np
import pandas as pd

from causalreg.exceptions import CausalregError
from causalreg.formula.operators import count_days, expand_to_rows, to_float
from causalreg.formula.spec import MAX_COLUMNS
from causalreg.inputs import Array, Groups

_QUANTILE_METHODS: dict[int, Any] = {
    1: "inverted_cdf",
    2: "averaged_inverted_cdf",
    3: "closest_observation",
    4: "interpolated_inverted_cdf",
    5: "hazen",
    6: "weibull",
    8: "median_unbiased",
    9: "normal_unbiased",
}


def read_flag(value: Any, name: str) -> bool:
    """Return the logical argument `name` as a bool."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise CausalregError(f"{name} must be TRUE or FALSE.")
    return bool(value)


def round_decimals(x: Any, digits: Any = 0) -> Any:
    """Implement ``round``: choose the nearer of the two adjacent decimals, the even one at a tie.

    NumPy rounds ``x * 10**digits``, whose own rounding error turns 0.15 into 0.2; R gives 0.1.
    """
    x, digits = to_float(x), np.floor(to_float(digits) + 0.5)
    if not np.any(digits):
        return np.rint(x)
    size = np.abs(x)
    power = 10.0 ** np.abs(digits)
    power = np.where(digits < 0, 1 / power, power)
    lower_integer = np.floor(size * power)
    lower, upper = lower_integer / power, np.ceil(size * power) / power
    is_tie = size - lower == upper - size
    use_lower = (size - lower < upper - size) | (is_tie & (lower_integer % 2 == 0))
    rounded = np.where(power == 0, 0 * x, np.copysign(np.where(use_lower, lower, upper), x))
    return np.where((size * power >= 1e15) | np.isinf(power), x, rounded)


def round_significant(x: Any, digits: Any = 6) -> Any:
    """Implement ``signif``."""
    x, digits = to_float(x), np.maximum(np.rint(to_float(digits)), 1)
    is_regular = np.isfinite(x) & (x != 0)
    exponent = digits - 1 - np.floor(np.log10(np.abs(np.where(is_regular, x, 1))))
    power = 10.0 ** np.abs(exponent)
    rounded = np.where(exponent > 0, np.rint(x * power) / power, np.rint(x / power) * power)
    return np.where(is_regular & np.isfinite(power), rounded, x)


def select_observed(x: Any, counts: Array | None) -> tuple[Array, Array | None]:
    """Return `x` and `counts` in the rows where `x` is not missing and `counts` is positive.

    Dates become days since 1970-01-01.
    """
    values = expand_to_rows(x, count_days(x.levels)) if _has_dates(x) else to_float(x)
    values = np.atleast_1d(values)
    is_observed = ~np.isnan(values)
    if counts is None:
        return values[is_observed], None
    is_observed &= counts > 0
    return values[is_observed], counts[is_observed]


def _has_dates(x: Any) -> bool:
    return isinstance(x, Groups) and x.kind == "date" and isinstance(x.levels, pd.DatetimeIndex)


def restore_date(summary: float, x: Any) -> Any:
    """Convert `summary`, a location of `select_observed(x)`, to a date if `x` has dates."""
    if not _has_dates(x):
        return summary
    if not np.isfinite(summary):
        raise CausalregError("every date is missing.")
    matches = x.levels[count_days(x.levels) == summary]  # days in float64 lose nanoseconds
    if len(matches):
        return matches[0]
    date = pd.Timestamp(round(summary * 86_400e6), unit="us")
    return date if x.levels.tz is None else date.tz_localize("UTC").tz_convert(x.levels.tz)


def compute_quantiles(values: Array, probabilities: Array, counts: Array | None = None) -> Any:
    """Return the sample quantiles of Hyndman and Fan's type 7, which is R's default.

    The position is computed from 1, as in R, so that a quantile equals a data value in the same
    cases. That decides the rows on either side of a comparison or a break. `counts` are
    frequency weights.
    """
    if counts is None:
        ordered, last_ranks = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.argsort(values)
        ordered, last_ranks = values[order], np.cumsum(counts[order])
    position = 1 + (last_ranks[-1] - 1) * probabilities
    lower = ordered[np.searchsorted(last_ranks[:-1], np.floor(position))]
    upper = ordered[np.searchsorted(last_ranks[:-1], np.ceil(position))]
    fraction = position - np.floor(position)
    return np.where(lower == upper, lower, (1 - fraction) * lower + fraction * upper)


def learn_quantile(
    x: Any,
    probs: Any = (0, 0.25, 0.5, 0.75, 1),
    na_rm: bool = True,
    names: bool = True,
    type: int = 7,
    *,
    counts: Array | None = None,
    state: dict[str, Any],
) -> Any:
    """Implement ``quantile`` on the values that are not missing. `state` stores the result."""
    if not state:
        values, counts = select_observed(x, counts)
        probabilities = np.ravel(to_float(probs))
        if not np.all((probabilities >= 0) & (probabilities <= 1 + 1e-14)):
            raise CausalregError("probs must be between 0 and 1.")
        if not isinstance(type, int) or not 1 <= type <= 9:
            raise CausalregError("type must be an integer from 1 to 9.")
        if not len(values):
            raise CausalregError("every value of x is missing.")
        probabilities = np.minimum(probabilities, 1)
        if type == 7:
            state["quantiles"] = compute_quantiles(values, probabilities, counts).tolist()
        elif counts is not None:
            raise CausalregError("with frequency weights, only type=7 is available.")
        else:
            method = _QUANTILE_METHODS[type]
            state["quantiles"] = np.quantile(values, probabilities, method=method).tolist()
    quantiles = [restore_date(quantile, x) for quantile in state["quantiles"]]
    return quantiles[0] if len(quantiles) == 1 else quantiles


def learn_median(
    x: Any, na_rm: bool = True, *, counts: Array | None = None, state: dict[str, Any]
) -> Any:
    """Implement ``median``."""
    return learn_quantile(x, 0.5, counts=counts, state=state)


def build_sequence(*arguments: Any, **keywords: Any) -> Any:
    """Implement ``seq(from, to, by)`` and ``seq(from, to, length.out=)``."""
    if "length" in keywords:
        keywords["length_out"] = keywords.pop("length")
    unnamed = [name for name in ("from", "to", "by", "length_out") if name not in keywords]
    keywords = dict(zip(unnamed, arguments)) | keywords
    parameters = {name: to_float(value) for name, value in keywords.items()}
    step_names = sorted(parameters.keys() - {"from", "to"})
    is_valid = len(arguments) <= len(unnamed) and step_names in ([], ["by"], ["length_out"])
    is_finite = all(value.ndim == 0 and np.isfinite(value) for value in parameters.values())
    if not is_valid or not is_finite or not {"from", "to"} <= set(parameters):
        raise CausalregError("seq takes the numbers from and to, and either by or length.out.")
    start, stop = float(parameters["from"]), float(parameters["to"])
    step = np.float64(parameters["by"] if "by" in parameters else np.copysign(1.0, stop - start))
    count = np.ceil(parameters.get("length_out", np.floor((stop - start) / step + 1e-10) + 1))
    if not 1 <= count <= MAX_COLUMNS:
        raise CausalregError(f"seq must give 1 to {MAX_COLUMNS:,} values. Check by or length.out.")
    if "length_out" in parameters:
        return np.linspace(start, stop, int(count)).tolist()
    values = start + np.arange(int(count)) * step
    return np.clip(values, min(start, stop), max(start, stop)).tolist()
