"""The randomization test of causalreg is studentised. That of pyfixest is timed in its faster form
(c), which is not, and once in its studentised form (t). P-values agree to Monte Carlo error.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import causalreg as cr
from benchmarks.harness import Case

TITLE = "Randomization"


def make_trial_data(row_count: int, cluster_count: int = 0) -> pd.DataFrame:
    """Make an experiment whose t statistic is 0.7 or so, with rows or clusters assigned."""
    rng = np.random.default_rng(0)
    ids = (
        rng.integers(cluster_count, size=row_count) if cluster_count else rng.permutation(row_count)
    )
    data = pd.DataFrame({"id": ids, "treat": ids % 2 * 1.0, "b": rng.integers(20, size=row_count)})
    data["x"] = rng.normal(size=row_count)
    data["y"] = data.x + rng.normal(size=row_count)
    fit = cr.ols("y ~ treat + x", data).fit()
    data["y"] += (0.7 * fit.bse["treat"] - fit.params["treat"]) * data.treat
    return data.assign(y0=data.y, y1=1 + 2 * data.y)


def run_test(design: str, reps: int, data: pd.DataFrame) -> Any:
    fit = cr.ols("y ~ treat + x" + design, data).fit()
    return cr.randomization_test(fit, "treat", reps, seed=1).pvalue


def run_pyfixest(design: str, reps: int, statistic: str, data: pd.DataFrame) -> Any:
    import pyfixest as pf

    cluster = "id" if "cluster" in design else None
    formula = "y ~ treat + x | b" if "block" in design else "y ~ treat + x"
    fit = pf.feols(formula, data, vcov={"CRV1": cluster} if cluster else "hetero")
    options = {"type": f"randomization-{statistic}", "rng": np.random.default_rng(1)}
    return float(fit.ritest("treat", cluster=cluster, reps=reps, **options)["Pr(>|t|)"])


def make_test_case(row_count: int, reps: int, design: str = "", statistic: str = "c") -> Case:
    return Case(
        f"randomization test, {row_count:,} rows{design}, {reps:,} draws",
        partial(make_trial_data, row_count, 50 if "cluster" in design else 0),
        partial(run_test, design, reps),
        {f"pyfixest ({statistic})": partial(run_pyfixest, design, reps, statistic)},
        rtol=0.3,
    )


def run_evaluation(data: pd.DataFrame) -> Any:
    table = cr.evaluate_design("y ~ treat + x", data, reps=500, seed=1, kinds="HC2")
    return table.estimated_variance


def run_assignment(data: pd.DataFrame) -> Any:
    return cr.randomize(data, block="b", seed=1).treat.mean()


def run_pandas_assignment(data: pd.DataFrame) -> Any:
    chosen = data.groupby("b").sample(frac=0.5, random_state=1).index
    return data.index.isin(chosen).mean()


CASES = [
    make_test_case(1000, 9999),
    make_test_case(1000, 199, statistic="t"),
    make_test_case(1000, 9999, " + block(b)"),
    make_test_case(1000, 9999, " + cluster(id)"),
    make_test_case(20_000, 999),
    Case(
        "evaluate_design, 1,000 rows, 500 draws",
        partial(make_trial_data, 1000),
        run_evaluation,
        r_peers={
            "estimatr": "mean(replicate(500, {d$treat <- sample(d$treat); "
            "d$y <- ifelse(d$treat == 1, d$y1, d$y0); "
            "estimatr::lm_robust(y ~ treat + x, d)$std.error[2]^2}))"
        },
        rtol=0.02,
    ),
    Case(
        "randomize, 1,000,000 rows in 20 blocks",
        make_trial_data,
        run_assignment,
        {"pandas": run_pandas_assignment},
        {"base R": "mean(ave(d$x, d$b, FUN = function(v) sample(seq_along(v) %% 2)))"},
        rtol=1e-3,
        scaling_rows=1_000_000,
    ),
]
