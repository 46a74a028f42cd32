"""These jobs have a target ratio, and run from the formula to the p-values. Regressors are
uncentred and cluster ids are unsorted. The default CR2 includes the whole `summary()`, and is
compared with the peers' CR1, which is less work.

Survey data has correlated regressors of mixed types, 3% missing values in each of three columns,
and text ids of skewed clusters. A panel follows workers for 10 years, with 5 regressors. With few
movers, two of each firm's 25 workers move to the next firm. An irregular panel is shuffled and
unbalanced, with text ids and missing values.
"""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.data import (
    MILLION,
    make_formula,
    make_irregular_panel_data,
    make_panel_data,
    make_region_data,
    make_regression_data,
    make_survey_data,
)
from benchmarks.regressions import Regression, make_regression_case

TITLE = "Main jobs"

WIDE = make_formula(12)
TWO_WAY = f"{make_formula(6)} | worker + year"
THREE_WAY = f"{TWO_WAY} + firm"


def make_crossed_data(row_count: int) -> pd.DataFrame:
    """Return 50 clusters that are crossed with 500 levels."""
    data = make_regression_data(row_count, 6, 50)
    return data.assign(level=np.random.default_rng(1).integers(500, size=row_count))


def make_least_squares_cases(label, make_data, **options):
    make_case = partial(make_regression_case, f"1,000,000 × 12{label}", make_data, **options)
    return [
        make_case(Regression(WIDE, "HC1"), "fereg polars-ds fixest", target=3),
        make_case(Regression(WIDE, "HC2"), "fereg polars-ds", target=3),
        make_case(Regression(WIDE, "CR1", "id"), "fereg fixest", target=3),
        make_case(Regression(WIDE, None, "id"), "fereg", target=2),
    ]


def make_panel_cases(label, make_data, **options):
    def make_case(factors, job, peers, target):
        name = f"1,000,000 rows{label}, {factors}"
        return make_regression_case(name, make_data, job, peers, target=target, **options)

    return [
        make_case("worker + year", Regression(TWO_WAY, "CR1", "worker"), "fereg fixest", 2),
        make_case("worker + year", Regression(TWO_WAY, None, "worker"), "fereg", 0.5),
        make_case(
            "worker + year + firm", Regression(THREE_WAY, "CR1", "worker"), "fereg fixest", 2
        ),
    ]


survey_data = partial(make_survey_data, MILLION)
irregular_panel = partial(make_irregular_panel_data, MILLION)
CASES = [
    make_regression_case(
        "1,000 × 6",
        partial(make_regression_data, 1000, 6),
        Regression(make_formula(6), "HC2"),
        "fereg pyfixest statsmodels estimatr",
        target=3,
    ),
    *make_least_squares_cases("", make_regression_data, scaling_rows=MILLION, with_busy_core=True),
    *make_least_squares_cases(", survey data", survey_data),
    make_regression_case(
        "1,000,000 × 12, survey data, weighted",
        survey_data,
        Regression(WIDE, "CR1", "id", "w"),
        "fereg fixest",
        target=3,
    ),
    make_regression_case(
        "1,000,000 × 12, survey data in Polars, weighted",
        survey_data,
        Regression(WIDE, "CR1", "id", "w"),
        "fereg",
        target=3,
        uses_polars=True,
    ),
    *make_panel_cases("", make_panel_data, scaling_rows=MILLION, with_busy_core=True),
    make_regression_case(
        "1,000,000 rows, worker + year + firm, few movers",
        partial(make_panel_data, has_few_movers=True),
        Regression(THREE_WAY, "CR1", "worker"),
        "fereg",
        target=2,
        scaling_rows=MILLION,
    ),
    *make_panel_cases(", irregular panel", irregular_panel),
    make_regression_case(
        "1,000,000 rows, irregular panel, weighted, worker + year",
        irregular_panel,
        Regression(TWO_WAY, "CR1", "worker", "w"),
        "fereg fixest",
        target=2,
    ),
    make_regression_case(
        "1,000,000 rows, 50 clusters, 499 other absorbed levels",
        partial(make_crossed_data, MILLION),
        Regression(f"{make_formula(6)} | id + level", None, "id"),
        "",
        target=0.1,
    ),
    make_regression_case(
        "500,000 rows, treat * 50 regions",
        partial(make_region_data, 500_000),
        Regression("y ~ treat * region", "HC2"),
        "fereg",
        target=2,
    ),
    make_regression_case(
        "50,000 × 12, 100 clusters",
        partial(make_regression_data, 50_000, 12, 100),
        Regression(WIDE, "CR2", "id"),
        "estimatr",
        target=2,
    ),
]
