"""The panel has 100,000 units and 10 periods, with six cohorts and a quarter never treated.

causalreg computes its default standard error, and diff-diff its asymptotic one.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import causalreg as cr
from benchmarks.harness import Case

TITLE = "Difference-in-differences"
PERIOD_COUNT = 10


def make_staggered_panel(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(17)
    unit_count = row_count // PERIOD_COUNT
    unit, period = np.divmod(np.arange(row_count), PERIOD_COUNT)
    start = rng.choice([0, 0, 2003, 2004, 2005, 2006, 2007, 2008], unit_count)[unit]
    data = pd.DataFrame({"id": unit, "year": 2000 + period, "start": start})
    data["treat"] = ((start > 0) & (data.year >= start)).astype(int)
    data["x1"], data["x2"] = rng.normal(3, 1, (2, unit_count))[:, unit]
    data["y"] = data.treat + data.x1 * period / 10 + rng.normal(size=row_count)
    return data


def run_causalreg(method: str, covariates: list[str] | None, data: pd.DataFrame) -> Any:
    fit = cr.estimate_did("y ~ treat + panel(id, year)", data, method, covariates=covariates)
    _ = fit.pvalues
    return fit.params


def run_diff_diff(method: str, covariates: list[str] | None, data: pd.DataFrame) -> Any:
    import diff_diff

    estimator = {
        "callaway-santanna": partial(diff_diff.CallawaySantAnna, control_group="not_yet_treated"),
        "imputation": diff_diff.ImputationDiD,
        "sun-abraham": diff_diff.SunAbraham,
    }[method]()
    return [estimator.fit(data, "y", "id", "year", "start", covariates).overall_att]


def make_case(name: str, method: str, covariates: list[str] | None = None) -> Case:
    return Case(
        name,
        partial(make_staggered_panel, 1_000_000),
        partial(run_causalreg, method, covariates),
        {"diff-diff": partial(run_diff_diff, method, covariates)},
        target=4,
    )


CASES = [
    make_case("Callaway–Sant'Anna", "callaway-santanna"),
    make_case("Callaway–Sant'Anna, two covariates", "callaway-santanna", ["x1", "x2"]),
    make_case("Imputation", "imputation"),
    make_case("Sun–Abraham", "sun-abraham"),
]
