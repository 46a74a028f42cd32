"""The choice of decimals in regression and descriptive tables."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from causalreg._utils.validation import check_integer
from causalreg.tables import Number, format_fixed

_MAX_DECIMALS = 6


def check_digits(digits: Any) -> int | None:
    """Return `digits` as a count of decimals, or None for the automatic choice."""
    return None if digits is None else check_integer(digits, "digits", maximum=20)


def choose_decimal_count(value: float, spread: float) -> int | None:
    """Choose the decimals of a value and its spread, such as its standard error.

    The spread gets three significant digits, or only two rather than a fourth decimal. The value
    gets up to two more decimals if it would otherwise read as zero.
    """
    if not math.isfinite(value):
        return None
    leading_exponent = _get_exponent(spread if 0 < spread < math.inf else value)
    decimals = max(min(2 - leading_exponent, 3), 1 - leading_exponent, 0)
    required_decimals = -_get_exponent(value)
    return required_decimals if decimals < required_decimals <= decimals + 2 else decimals


def format_decimal(value: float, decimals: int, digits: int | None = None) -> str:
    """Write the user's `digits` decimals; or else ours, with an exponent for extreme values."""
    if digits is not None or not math.isfinite(value):
        return format_fixed(value, digits or 0)
    if abs(value) >= 1e9 or (decimals > _MAX_DECIMALS and 0 < abs(value) < 1e-4):
        return f"{value:.2e}"
    decimals = min(decimals, _MAX_DECIMALS)
    # Four digits need no separator, and may be a year.
    return f"{value:,.{decimals}f}" if abs(value) >= 1e4 else format_fixed(value, decimals)


def format_cell(value: Any, digits: int | None = None) -> str:
    """Write a value that stands alone: text, Yes or No, a count or a measurement."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "Yes" if value else "No"
    if isinstance(value, Integral):
        return Number(f"{int(value):,}", int(value))
    if pd.isna(value) is True:
        return ""
    if not isinstance(value, Real):
        return str(value)
    number = float(value)
    return Number(
        format_decimal(number, choose_decimal_count(number, abs(number) / 10) or 0, digits), number
    )


def _get_exponent(value: float) -> int:
    return int(f"{value:.2e}".partition("e")[2])
