"""Other sizes and kinds, from the formula to the p-values. The dense matrix of 10,000,000 × 12
would take 960 MB.
"""

from functools import partial

from benchmarks.data import MILLION, make_formula, make_regression_data
from benchmarks.regressions import Regression, make_regression_case

TITLE = "Least squares"


def make_case(row_count, column_count, cluster_count, kind, peers, weights=None):
    name = f"{row_count:,} × {column_count}"
    if cluster_count:
        name += f", {cluster_count:,} clusters"
    if weights:
        name += ", weighted"
    make_data = partial(make_regression_data, row_count, column_count, cluster_count or 1000)
    job = Regression(make_formula(column_count), kind, "id" if cluster_count else None, weights)
    return make_regression_case(name, make_data, job, peers)


CASES = [
    make_case(1000, 6, 40, "CR1", "fereg statsmodels fixest estimatr"),
    make_case(1000, 6, 40, "CR2", "estimatr"),
    make_case(20_000, 12, None, "HC2", "fereg polars-ds statsmodels estimatr"),
    make_case(20_000, 12, 100, "CR2", "estimatr", weights="w"),
    make_case(100_000, 12, 100, "CR3", "fereg pyfixest"),
    make_case(100_000, 200, None, "HC1", "fereg polars-ds"),
    make_case(MILLION, 12, None, "classical", "fereg polars-ds pyfixest statsmodels fixest"),
    make_case(MILLION, 12, 300_000, "CR1", "fereg fixest"),
    make_case(MILLION, 12, 300_000, "CR2", ""),
    make_case(10 * MILLION, 12, None, "HC2", ""),
]
