"""Where the peer is scipy or pandas, it is a few lines written for the one job."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import causalreg as cr
from benchmarks.harness import Case

TITLE = "Experiments"

COVARIATES = ["x1", "x2", "x3", "x4"]
REGRESSORS = " + ".join(COVARIATES)


def make_trial_data(row_count: int, size: int = 1, block: int = 200) -> pd.DataFrame:
    """Assign clusters of `size` rows, half of them in each block of `block` clusters."""
    rng = np.random.default_rng(0)
    ids = np.arange(row_count) // size
    x = {name: rng.normal(size=row_count) for name in COVARIATES}
    y = ids % 2 + x["x1"] + rng.normal(size=row_count)[ids] + rng.normal(size=row_count)
    data = pd.DataFrame({**x, "y": y, "treat": ids % 2, "id": ids, "b": ids // block})
    return data.sample(frac=1, random_state=0, ignore_index=True)


def run_difference(design: str, data: pd.DataFrame) -> Any:
    fit = cr.difference_in_means("y ~ treat" + design, data)
    return fit.bse.iloc[0], fit.dof.iloc[0]


def run_scipy_welch(data: pd.DataFrame) -> Any:
    from scipy import stats

    treated, control = data["y"][data["treat"] == 1], data["y"][data["treat"] == 0]
    test = stats.ttest_ind(treated, control, equal_var=False)
    return (treated.mean() - control.mean()) / test.statistic, test.df


def run_statsmodels_lin(data: pd.DataFrame) -> Any:
    import statsmodels.formula.api as smf

    centred = " + ".join(f"center({name})" for name in COVARIATES)
    return smf.ols(f"y ~ treat * ({centred})", data).fit(cov_type="HC2").bse["treat"]


def run_pyfixest_lin(data: pd.DataFrame) -> Any:
    import pyfixest as pf

    centred = data.assign(**{name: data[name] - data[name].mean() for name in COVARIATES})
    fit = pf.feols(f"y ~ treat * ({REGRESSORS})", centred, vcov="HC2", copy_data=False)
    return fit.se()["treat"] * (1 - 10 / len(data)) ** 0.5  # its HC2 carries n / (n - K)


def run_pandas_icc(data: pd.DataFrame) -> Any:
    cells = data.groupby(["treat", "id"])["y"].agg(["mean", "var"]).groupby("treat")
    between, within = 20 * cells["mean"].var(), cells["var"].mean()
    return (between - within) / (between + 19 * within)


def run_pandas_balance(data: pd.DataFrame) -> Any:
    import statsmodels.formula.api as smf

    arms = data.groupby("treat")[COVARIATES]
    assert smf.ols(f"treat ~ {REGRESSORS}", data).fit().f_pvalue >= 0
    return arms.mean().diff().iloc[1] / arms.var().mean() ** 0.5


def make_difference_case(name: str, row_count: int, size: int, block: int | None) -> Case:
    design = options = ""
    if block:
        design += " + block(b)"
        options += ", blocks = b"
    if size > 1:
        design += " + cluster(id)"
        options += ", clusters = id"
    r_code = f"f <- estimatr::difference_in_means(y ~ treat, d{options}); c(f$std.error, f$df)"
    return Case(
        f"difference in means, {name}, {row_count:,} rows",
        partial(make_trial_data, row_count, size, block or 1),
        partial(run_difference, design),
        {} if design else {"scipy": run_scipy_welch},
        {"estimatr": r_code},
    )


CASES = [
    make_difference_case("simple", 1000, 1, None),
    make_difference_case("simple", 1_000_000, 1, None),
    make_difference_case("blocked", 100_000, 1, 200),
    make_difference_case("matched pairs", 2000, 1, 2),
    make_difference_case("clustered", 20_000, 50, None),
    make_difference_case("blocked and clustered", 20_000, 50, 10),
    *(
        Case(
            f"lin, 4 covariates, {row_count:,} rows",
            partial(make_trial_data, row_count),
            lambda data: cr.lin("y ~ treat", data, REGRESSORS).bse["treat"],
            {"statsmodels": run_statsmodels_lin, "pyfixest": run_pyfixest_lin},
            {"estimatr": f"estimatr::lm_lin(y ~ treat, ~ {REGRESSORS}, d)$std.error[2]"},
        )
        for row_count in (1000, 300_000)
    ),
    Case(
        "intracluster correlation, 1,000,000 rows",
        partial(make_trial_data, 1_000_000, 20),
        lambda data: cr.icc("y ~ treat + cluster(id)", data)["correlation"],
        {"pandas": run_pandas_icc},
    ),
    Case(
        "covariate balance, 300,000 rows",
        partial(make_trial_data, 300_000),
        lambda data: cr.balance(f"treat ~ {REGRESSORS}", data).differences,
        {"pandas and statsmodels": run_pandas_balance},
    ),
]
