"""Validation of scalar arguments. Each function returns the value as a built-in type."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from causalreg._utils.messages import format_values
from causalreg.exceptions import CausalregError


def check_integer(value: Any, name: str, *, minimum: int = 0, maximum: int | None = None) -> int:
    """Return `value` as an int in [`minimum`, `maximum`]. A float such as 1e4 is accepted."""
    upper_bound = math.inf if maximum is None else maximum
    if is_finite_number(value) and value % 1 == 0 and minimum <= value <= upper_bound:
        return int(value)
    bounds = f"of {minimum:,} or more" if maximum is None else f"from {minimum:,} to {maximum:,}"
    raise _make_argument_error(name, f"an integer {bounds}", value)


def check_number(
    value: Any,
    name: str,
    *,
    above: float | None = None,
    minimum: float | None = None,
    below: float | None = None,
    maximum: float | None = None,
) -> float:
    """Return `value` as a finite float.

    `above` and `below` are exclusive bounds; `minimum` and `maximum` are inclusive bounds.
    """
    if (
        is_finite_number(value)
        and (above is None or value > above)
        and (minimum is None or value >= minimum)
        and (below is None or value < below)
        and (maximum is None or value <= maximum)
    ):
        return float(value)
    bounds = {"above": above, "at least": minimum, "below": below, "at most": maximum}
    conditions = [
        f"{relation} {bound:g}" for relation, bound in bounds.items() if bound is not None
    ]
    requirement = "a finite number"
    if conditions:
        requirement += " that is " + " and ".join(conditions)
    raise _make_argument_error(name, requirement, value)


def check_fraction(value: Any, name: str) -> float:
    """Return `value` as a float strictly between 0 and 1, as `alpha` or `share` must be."""
    if is_finite_number(value) and 0 < value < 1:
        return float(value)
    raise _make_argument_error(name, "a number between 0 and 1, exclusive", value)


def check_boolean(value: Any, name: str) -> bool:
    """Return `value` as a bool. Other truthy values, such as the string "no", are refused."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise _make_argument_error(name, "True or False", value)


def check_choice[T: str](value: Any, name: str, choices: Collection[T]) -> T:
    """Return the member of `choices` that equals the string `value`, ignoring letter case."""
    if isinstance(value, str):
        for choice in choices:
            if choice.casefold() == value.casefold():
                return choice
    raise _make_argument_error(name, f"one of {format_values(choices, len(choices))}", value)


def is_finite_number(value: Any) -> bool:
    """Return whether `value` is a real number within the range of a float, and not a bool."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return False
    try:
        return math.isfinite(value)
    except OverflowError:
        return False


def _make_argument_error(name: str, requirement: str, value: Any) -> CausalregError:
    if isinstance(value, np.generic):
        value = value.item()
    return CausalregError(f"{name} must be {requirement}; it is {value!r}.")
