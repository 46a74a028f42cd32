"""A regression table includes its fits, with HC1."""

from functools import partial
from typing import Any

import pandas as pd

import causalreg as cr
from benchmarks.data import make_regression_data
from benchmarks.harness import Case

TITLE = "Tables"

FORMULAS = ["y ~ " + " + ".join(f"x{k}" for k in range(1, last + 1)) for last in (2, 5, 8, 11)]


def run_table(method: str, data: pd.DataFrame) -> Any:
    fits = [cr.ols(formula, data).fit("HC1") for formula in FORMULAS]
    getattr(cr.table(fits), method)()
    return fits[-1].bse["x1"]


def fit_statsmodels_models(data: pd.DataFrame) -> list[Any]:
    import statsmodels.formula.api as smf

    return [smf.ols(formula, data).fit(cov_type="HC1") for formula in FORMULAS]


def run_statsmodels_table(method: str, data: pd.DataFrame) -> Any:
    from statsmodels.iolib.summary2 import summary_col

    fits = fit_statsmodels_models(data)
    getattr(summary_col(fits, stars=True), method)()
    return fits[-1].bse["x1"]


def run_maketables(kind: str, data: pd.DataFrame) -> Any:
    from maketables import ETable

    fits = fit_statsmodels_models(data)
    ETable(fits).make(type=kind)
    return fits[-1].bse["x1"]


def run_statsmodels_summary(data: pd.DataFrame) -> Any:
    import statsmodels.formula.api as smf

    fit = smf.ols(FORMULAS[-1], data).fit(cov_type="HC1")
    return str(fit.summary()) and fit.bse["x1"]


def run_summary(data: pd.DataFrame) -> Any:
    fit = cr.ols(FORMULAS[-1], data).fit("HC1")
    return str(fit.summary()) and fit.bse["x1"]


def run_describe(by: str | None, data: pd.DataFrame) -> Any:
    described = cr.describe(data, by)
    return str(described) and described.body[0][2].value


def run_pandas_describe(by: str | None, data: pd.DataFrame) -> Any:
    if by is None:
        return str(described := data.describe(percentiles=[0.5])) and described.iloc[1, 0]
    described = data.groupby(by).agg(["count", "mean", "std"])
    return str(described) and described.iloc[0, 1]


_FITS = ", ".join(f"fixest::feols({formula}, d, vcov = 'hetero')" for formula in FORMULAS)
_ETABLE = f"m <- list({_FITS}); fixest::etable(m, tex = TRUE); fixest::se(m[[4]])[['x1']]"
_SUMMARY = (
    f"m <- fixest::feols({FORMULAS[-1]}, d, vcov = 'hetero'); capture.output(print(summary(m)));"
    "fixest::se(m)[['x1']]"
)
make_small_data = partial(make_regression_data, 1000)

CASES = [
    Case(
        "four fits to LaTeX, 1,000 rows",
        make_small_data,
        partial(run_table, "to_latex"),
        {
            "statsmodels": partial(run_statsmodels_table, "as_latex"),
            "maketables": partial(run_maketables, "tex"),
        },
        {"fixest": _ETABLE},
    ),
    Case(
        "four fits to HTML, 1,000 rows",
        make_small_data,
        partial(run_table, "to_html"),
        {"statsmodels": partial(run_statsmodels_table, "as_html")},
    ),
    Case(
        "four fits to Word, 1,000 rows",
        make_small_data,
        partial(run_table, "to_docx"),
        {"maketables": partial(run_maketables, "docx")},
    ),
    Case(
        "a printed summary, 1,000 rows",
        make_small_data,
        run_summary,
        {"statsmodels": run_statsmodels_summary},
        {"fixest": _SUMMARY},
    ),
    *(
        Case(
            f"describe{' by arm' if by else ''}, {row_count:,} rows",
            partial(make_regression_data, row_count, cluster_count=2),
            partial(run_describe, by),
            {"pandas": partial(run_pandas_describe, by)},
        )
        for row_count, by in ((1000, None), (1_000_000, None), (1_000_000, "id"))
    ),
]
