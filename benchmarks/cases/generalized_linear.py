"""The Poisson panel is that of the absorbed effects, with a count of mean about 5 as outcome."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import causalreg as cr
from benchmarks.data import MILLION, make_panel_data
from benchmarks.harness import Case

TITLE = "Poisson, logit and probit"

REGRESSORS = ["x1", "x2", "x3", "x4", "x5"]
FORMULA = f"y ~ {' + '.join(REGRESSORS)}"
ABSORBED = f"{FORMULA} | worker + year"


def make_outcome_data(row_count: int, is_binary: bool) -> pd.DataFrame:
    rng = np.random.default_rng(2)
    data = make_panel_data(row_count)
    index = (data["y"] - data["y"].mean()).to_numpy() / data["y"].std()
    if is_binary:
        return data.assign(y=1.0 * (rng.random(row_count) < special.expit(1.5 * index - 0.5)))
    return data.assign(y=1.0 * rng.poisson(np.exp(1.5 + 0.5 * index)))


def run_causalreg(estimator: str, formula: str, kind: str | None, data: Any) -> np.ndarray:
    fit = getattr(cr, estimator)(formula, data).fit(kind)
    _ = fit.pvalues
    return np.sort(fit.params)


def run_fereg_poisson(data: pd.DataFrame) -> np.ndarray:
    import fereg

    fit = fereg.fepois(ABSORBED, data, vcov={"CRV1": "worker"}, copy_data=False)
    fit.pvalue()
    return np.sort(fit.coef())


def run_fereg_binary(family: str, data: pd.DataFrame) -> np.ndarray:
    import fereg

    fit = fereg.feglm(FORMULA, data, family=family, vcov="HC1", copy_data=False)
    fit.pvalue()
    return np.sort(fit.coef())


def run_statsmodels(estimator: str, data: pd.DataFrame) -> np.ndarray:
    import statsmodels.formula.api as smf

    fit = getattr(smf, estimator)(FORMULA, data).fit(disp=False, cov_type="HC1")
    _ = fit.pvalues
    return np.sort(fit.params)


def make_poisson_case(kind: str | None) -> Case:
    return Case(
        f"poisson, 1,000,000 rows, worker + year, {kind or 'default CR2 (peers: CR1)'}",
        partial(make_outcome_data, MILLION, is_binary=False),
        partial(run_causalreg, "poisson", f"{FORMULA} + cluster(worker) | worker + year", kind),
        {"fereg": run_fereg_poisson},
        rtol=1e-5,
    )


CASES = [
    make_poisson_case("CR1"),
    make_poisson_case(None),
    Case(
        "logit, 1,000,000 rows, default HC2 (peers: HC1)",
        partial(make_outcome_data, MILLION, is_binary=True),
        partial(run_causalreg, "logit", FORMULA, None),
        {"fereg": partial(run_fereg_binary, "logit")},
        rtol=1e-5,
    ),
    Case(
        "probit, 1,000,000 rows, default HC2 (peers: HC1)",
        partial(make_outcome_data, MILLION, is_binary=True),
        partial(run_causalreg, "probit", FORMULA, None),
        {"statsmodels": partial(run_statsmodels, "probit")},
        rtol=1e-5,
    ),
]
