"""The panel follows workers for 10 years, with 5 controls and one instrument."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import causalreg as cr
from benchmarks.data import MILLION, make_formula, make_panel_data
from benchmarks.harness import Case
from benchmarks.regressions import Regression, make_regression_case

TITLE = "Absorbed effects and instruments"

FORMULA = make_formula(6)
CONTROLS = FORMULA.removeprefix("y ~ ")


def run_iv(suffix: str, kind: str, data: pd.DataFrame) -> Any:
    fit = cr.iv(f"{FORMULA} + [d ~ z]{suffix}", data).fit(kind)
    _ = fit.pvalues
    return np.sort(fit.bse)


def make_iv_case(name: str, suffix: str, peer_job: Regression) -> Case:
    return Case(
        f"iv, 1,000,000 rows{name}, {peer_job.kind}",
        make_panel_data,
        partial(run_iv, suffix, peer_job.kind),
        {"fereg": peer_job.run_fereg},
        {"fixest": peer_job.format_r_calls()["fixest"]},
        scaling_rows=MILLION,
    )


CASES = [
    make_regression_case(
        "2,000 rows, worker + year",
        partial(make_panel_data, 2000),
        Regression(f"{FORMULA} | worker + year", "CR1", "worker"),
        "fereg pyfixest fixest",
    ),
    make_regression_case(
        "10,000 rows, state + year",
        partial(make_panel_data, 10_000),
        Regression(f"{FORMULA} | state + year", "CR2", "state"),
        "estimatr",
    ),
    *(
        make_regression_case(
            f"1,000,000 rows, trends for 100,000 workers + {factor}",
            partial(make_panel_data, MILLION),
            Regression(f"{FORMULA} | worker[year] + {factor}", "CR1", "worker"),
            "fereg fixest",
            target=2,
        )
        for factor in ("year", "firm")
    ),
    Case(
        "iv, 2,000 rows, HC2",
        partial(make_panel_data, 2000),
        partial(run_iv, "", "HC2"),
        r_peers={
            "estimatr": f"sort(estimatr::iv_robust({FORMULA} + d | {CONTROLS} + z, d)$std.error)"
        },
    ),
    make_iv_case("", "", Regression(f"{FORMULA} | d ~ z", "HC1")),
    make_iv_case(
        ", worker + year",
        " + cluster(worker) | worker + year",
        Regression(f"{FORMULA} | worker + year | d ~ z", "CR1", "worker"),
    ),
]
