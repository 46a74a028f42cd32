"""The result of a test of several restrictions."""

from dataclasses import dataclass

import numpy as np

from causalreg.tables import format_number, format_pvalue


@dataclass(frozen=True, repr=False)
class JointTest:
    """A test of several restrictions at once.

    Attributes
    ----------
    statistic, pvalue : float
    df_num : int
        The number of restrictions.
    df_denom : float
        The denominator's degrees of freedom; infinite for a χ² test.
    method : str
        What the test is called.
    """

    statistic: float
    pvalue: float
    df_num: int
    df_denom: float
    method: str = "F"

    @property
    def fvalue(self) -> float:
        """The statistic on the F scale."""
        return self.statistic / (self.df_num if self.method == "χ²" else 1)

    def __repr__(self) -> str:
        df = f"{self.df_num}" + (f", {format_df(self.df_denom)}" if self.method != "χ²" else "")
        p = format_pvalue(self.pvalue)
        result = f"{format_number(self.statistic)}, p {'< ' + p[1:] if p[0] == '<' else '= ' + p}"
        return f"{self.method}({df}) = {result}"


def format_df(value: float) -> str:
    """Write degrees of freedom, with a decimal only where it matters."""
    if not np.isfinite(value):
        return format_number(value)
    return f"{value:.0f}" if value >= 1000 or abs(value - round(value)) < 1e-9 else f"{value:.1f}"
