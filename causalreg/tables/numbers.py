"""Numbers as text, without losing their significant digits."""

import math


def format_number(value: float, digits: int = 4) -> str:
    """Write at least `digits` significant digits; very small and large values get an exponent."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if value == 0:
        return "0"
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.split("e")[1])
    return f"{value:.{max(digits - 1 - exponent, 0)}f}" if -5 < exponent < 7 else scientific


def format_pvalue(value: float) -> str:
    """Write a p-value."""
    if value < 1e-99:
        return "<1e-99"
    return f"{value:.1e}" if value < 1e-3 else format_number(value, 3 if value >= 0.01 else 2)


def format_fixed(value: float, decimals: int) -> str:
    """Write a set number of decimals, with no minus sign on what rounds to zero."""
    return f"{value:z.{decimals}f}" if abs(value) < 1e15 else format_number(value, 3)


def format_limit_headers(alpha: float) -> tuple[str, str]:
    """Return the headers of a 1 − `alpha` interval's limits, such as 2.5% and 97.5%."""
    return f"{50 * alpha:g}%", f"{100 - 50 * alpha:g}%"
