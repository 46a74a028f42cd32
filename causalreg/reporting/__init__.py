"""Regression tables: any mix of estimates side by side."""

from causalreg.reporting.regression_table import table

__all__ = ["table"]
