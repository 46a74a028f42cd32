"""Each job includes the fit, and has 50 clusters. A wild bootstrap has 9,999 replications and a
pairs bootstrap 999. The peers draw differently, so they agree only to Monte Carlo error.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import causalreg as cr
from benchmarks.harness import Case

TITLE = "Bootstraps"

REGRESSORS = "treat + x1 + x2 + x3"
OUTCOMES = ("y", "y2", "y3")


def make_experiment_data(row_count: int, cluster_count: int = 50) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    ids = rng.integers(cluster_count, size=row_count)
    data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["x1", "x2", "x3"])
    data = data.assign(id=ids, treat=ids % 2, year=rng.integers(20, size=row_count))
    for name in OUTCOMES:
        data[name] = data["x1"] + rng.normal(size=cluster_count)[ids] + rng.normal(size=row_count)
    return data


def run_wild(absorbed: str, data: pd.DataFrame) -> Any:
    fit = cr.ols(f"y ~ {REGRESSORS} + cluster(id){absorbed}", data).fit("CR1" if absorbed else None)
    return cr.wild_bootstrap(fit, "treat", reps=9999, seed=1).pvalue


def run_wild_pyfixest(absorbed: str, data: pd.DataFrame) -> Any:
    import pyfixest as pf

    fit = pf.feols(f"y ~ {REGRESSORS}{absorbed}", data, vcov={"CRV1": "id"})
    return float(fit.wildboottest(param="treat", reps=9999, seed=1)["Pr(>|t|)"])


def run_romano_wolf(data: pd.DataFrame) -> Any:
    fits = [cr.ols(f"{y} ~ {REGRESSORS} + cluster(id)", data).fit() for y in OUTCOMES]
    return cr.adjust_pvalues(fits, "treat", "romano-wolf", reps=9999, seed=1)


def run_romano_wolf_pyfixest(data: pd.DataFrame) -> Any:
    import pyfixest as pf

    fits = [pf.feols(f"{y} ~ {REGRESSORS}", data, vcov={"CRV1": "id"}) for y in OUTCOMES]
    return pf.rwolf(fits, "treat", reps=9999, seed=1).loc["RW Pr(>|t|)"]


def run_pairs(is_clustered: bool, data: pd.DataFrame) -> Any:
    model = cr.ols(f"y ~ {REGRESSORS}" + (" + cluster(id)" if is_clustered else ""), data)
    return model.fit(cr.cov.Bootstrap(999, seed=1)).bse


def format_pairs_r_call(is_clustered: bool) -> dict[str, str]:
    cluster = ", cluster = d$id" if is_clustered else ""
    call = f"sandwich::vcovBS(lm(y ~ {REGRESSORS}, d), R = 999{cluster})"
    return {"sandwich": f"set.seed(1); sqrt(diag({call}))"}


CASES = [
    *(
        Case(
            f"wild bootstrap, {row_count:,} rows{absorbed and ', absorbed years'}",
            partial(make_experiment_data, row_count),
            partial(run_wild, absorbed),
            {"pyfixest": partial(run_wild_pyfixest, absorbed)},
            rtol=0.15,
        )
        for row_count, absorbed in ((1000, ""), (100_000, ""), (100_000, " | year"))
    ),
    Case(
        "Romano–Wolf bootstrap, 3 outcomes, 100,000 rows",
        partial(make_experiment_data, 100_000),
        run_romano_wolf,
        {"pyfixest": run_romano_wolf_pyfixest},
        rtol=0.15,
    ),
    *(
        Case(
            f"pairs bootstrap of {'clusters' if is_clustered else 'rows'}, {row_count:,} rows",
            partial(make_experiment_data, row_count),
            partial(run_pairs, is_clustered),
            r_peers=format_pairs_r_call(is_clustered),
            rtol=0.15,
        )
        for row_count, is_clustered in ((1000, False), (10_000, True))
    ),
]
