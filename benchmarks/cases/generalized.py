"""Each job runs from the formula to the standard errors, with 5 regressors."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import causalreg as cr
from benchmarks.data import MILLION
from benchmarks.harness import Case

TITLE = "GLS, and kinds for series and panels"

REGRESSORS = " + ".join(f"x{k}" for k in range(1, 6))
FORMULA = f"y ~ {REGRESSORS}"


def make_series_data(
    row_count: int, period_count: int = 10, kept_share: float = 1.0
) -> pd.DataFrame:
    """Make units with their own effects, and serially correlated errors of unequal variance."""
    rng = np.random.default_rng(0)
    t = np.arange(row_count)
    data = pd.DataFrame({f"x{k}": rng.normal(size=row_count) for k in range(1, 6)})
    data = data.assign(
        t=t, unit=t // period_count, year=t % period_count, g=rng.integers(5, size=row_count)
    )
    errors = np.convolve(rng.normal(size=row_count), [1, 0.5], "same") * np.exp(0.2 * data["x1"])
    data["y"] = data["x1"] + errors + 0.5 * rng.normal(size=row_count)[data["unit"]]
    data["v"] = rng.uniform(0.2, 5, row_count)
    return data if kept_share == 1 else data[rng.random(row_count) < kept_share]


def make_shuffled_data(row_count: int) -> pd.DataFrame:
    return make_series_data(row_count, kept_share=0.9).sample(frac=1, random_state=0)


@cache
def make_block_covariance(row_count: int) -> Any:
    return sparse.kron(sparse.eye_array(row_count // 10), np.eye(10) + 0.25, format="csr")


@cache
def make_dense_covariance(row_count: int) -> np.ndarray:
    return 1 / (1 + np.abs(np.arange(row_count)[:, None] - np.arange(row_count)))


def make_kind_job(name: str, **options: Any) -> Callable[[pd.DataFrame], Any]:
    return lambda data: cr.ols(FORMULA, data).fit(name, options).bse


def make_fgls_job(structure: Any, iterate: bool = True) -> Callable[[pd.DataFrame], Any]:
    return lambda data: cr.fgls(FORMULA, data, structure, iterate).fit("classical").bse


def import_statsmodels() -> Any:
    import statsmodels.formula.api

    return statsmodels.formula.api


def run_statsmodels_hac(lags: int, data: pd.DataFrame) -> Any:
    return (
        import_statsmodels().ols(FORMULA, data).fit(cov_type="HAC", cov_kwds={"maxlags": lags}).bse
    )


def run_statsmodels_panel(name: str, by: str, data: pd.DataFrame) -> Any:
    column = data["year" if by == "time" else "unit"].to_numpy()
    options = {"maxlags": 4, "use_correction": False, by: column}
    return import_statsmodels().ols(FORMULA, data).fit(cov_type=name, cov_kwds=options).bse


def run_statsmodels_two_step(data: pd.DataFrame) -> Any:
    logs = np.log(import_statsmodels().ols(FORMULA, data).fit().resid ** 2)
    variances = np.exp(
        import_statsmodels().ols(f"logs ~ {REGRESSORS}", data.assign(logs=logs)).fit().fittedvalues
    )
    return import_statsmodels().wls(FORMULA, data, weights=1 / variances).fit().bse


def run_linearmodels_spectral(data: pd.DataFrame) -> Any:
    from linearmodels import IV2SLS

    model = IV2SLS.from_formula(f"y ~ 1 + {REGRESSORS}", data)
    return model.fit(cov_type="kernel", kernel="qs", bandwidth=5).std_errors


def format_fixest_call(vcov: str) -> dict[str, str]:
    no_correction = "fixest::ssc(adj = FALSE, cluster.adj = FALSE)"
    fit = f"fixest::feols({FORMULA}, d, vcov = {vcov}, ssc = {no_correction})"
    return {"fixest": f"library(fixest); se({fit})"}  # its formulas need the package attached


def format_nlme_call(structure: str) -> dict[str, str]:
    return {"nlme": f"sqrt(diag(vcov(nlme::gls({FORMULA}, d, {structure}, method = 'ML'))))"}


def format_sandwich_call(call: str, options: str) -> dict[str, str]:
    return {
        "sandwich": f"sqrt(diag(sandwich::{call}(lm({FORMULA}, d), {options}, adjust = FALSE)))"
    }


def run_block_gls(data: pd.DataFrame) -> Any:
    return cr.gls(FORMULA, data, make_block_covariance(len(data))).fit().bse


SPECTRAL = make_kind_job("HAC", maxlags=4, time="t", kernel="quadratic_spectral")
PCSE = make_kind_job("PCSE", unit="unit", time="year")
STRUCTURES = {
    "multiplicative": (cr.omega.Multiplicative("x1"), "weights = nlme::varExp(form = ~x1)"),
    "groupwise": (cr.omega.Groupwise("g"), "weights = nlme::varIdent(form = ~1 | g)"),
    "exchangeable": (cr.omega.Exchangeable("unit"), "nlme::corCompSymm(form = ~1 | unit)"),
}

CASES = [
    Case(
        "HAC, 4 lags, 1,000 rows",
        partial(make_series_data, 1000),
        make_kind_job("HAC", maxlags=4),
        {"statsmodels": partial(run_statsmodels_hac, 4)},
        format_sandwich_call("NeweyWest", "lag = 4, prewhite = FALSE")
        | format_fixest_call("NW(4) ~ t"),
    ),
    Case(
        "HAC, 4 lags, 1,000,000 rows",
        make_series_data,
        make_kind_job("HAC", maxlags=4),
        {"statsmodels": partial(run_statsmodels_hac, 4)},
        scaling_rows=MILLION,
    ),
    Case(
        "HAC, 50 lags, 100,000 rows",
        partial(make_series_data, 100_000),
        make_kind_job("HAC", maxlags=50),
        {"statsmodels": partial(run_statsmodels_hac, 50)},
    ),
    Case(
        "HAC, quadratic spectral, 5,000 rows",
        partial(make_series_data, 5000),
        SPECTRAL,
        {"linearmodels": run_linearmodels_spectral},
        format_sandwich_call("kernHAC", "bw = 5, prewhite = FALSE"),
    ),
    Case(
        "HAC, quadratic spectral, 1,000,000 rows", make_series_data, SPECTRAL, scaling_rows=MILLION
    ),
    Case(
        "panel HAC, 200,000 rows",
        partial(make_series_data, 200_000, 100),
        make_kind_job("HAC", maxlags=4, time="year", unit="unit"),
        {"statsmodels": partial(run_statsmodels_panel, "hac-panel", "groups")},
        format_fixest_call("NW(4) ~ unit + year"),
    ),
    Case(
        "Driscoll–Kraay, 1,000,000 rows",
        partial(make_series_data, period_count=100),
        make_kind_job("DriscollKraay", time="year", maxlags=4),
        {"statsmodels": partial(run_statsmodels_panel, "hac-groupsum", "time")},
        format_fixest_call("DK(4) ~ year"),
        scaling_rows=MILLION,
    ),
    Case(
        "PCSE, 50 units, 30 periods",
        partial(make_series_data, 1500, 30),
        PCSE,
        r_peers={"pcse": f"pcse::pcse(lm({FORMULA}, d), d$unit, d$year)$pcse"},
    ),
    Case("PCSE, unbalanced, 1,000,000 rows", make_shuffled_data, PCSE, scaling_rows=MILLION),
    Case(
        "gls, diagonal, 1,000,000 rows",
        make_series_data,
        lambda data: cr.gls(FORMULA, data, "v").fit("classical").bse,
        {
            "statsmodels": lambda data: (
                import_statsmodels().gls(FORMULA, data, sigma=data["v"].to_numpy()).fit().bse
            )
        },
        scaling_rows=MILLION,
    ),
    Case(
        "gls, dense, 2,000 rows",
        partial(make_series_data, 2000),
        lambda data: cr.gls(FORMULA, data, make_dense_covariance(2000)).fit().bse,
        {
            "statsmodels": lambda data: (
                import_statsmodels().gls(FORMULA, data, sigma=make_dense_covariance(2000)).fit().bse
            )
        },
    ),
    Case(
        "gls, blocks of 10, 10,000 rows",
        partial(make_series_data, 10_000),
        run_block_gls,
        r_peers=format_nlme_call("nlme::corCompSymm(0.2, ~1 | unit, fixed = TRUE)"),
    ),
    Case(
        "gls, blocks of 10, 1,000,000 rows", make_series_data, run_block_gls, scaling_rows=MILLION
    ),
    Case(
        "fgls, multiplicative in two steps, 200,000 rows",
        partial(make_series_data, 200_000),
        make_fgls_job(cr.omega.Multiplicative(REGRESSORS), iterate=False),
        {"statsmodels": run_statsmodels_two_step},
    ),
    *[
        Case(
            f"fgls, {name}, 5,000 rows",
            partial(make_series_data, 5000),
            make_fgls_job(structure),
            {},
            format_nlme_call(r),
            1e-4,
        )
        for name, (structure, r) in STRUCTURES.items()
    ],
    *[
        Case(
            f"fgls, {name}, 1,000,000 rows",
            make_series_data,
            make_fgls_job(structure),
            scaling_rows=MILLION,
        )
        for name, (structure, _) in STRUCTURES.items()
    ],
    Case(  # GLSAR drops the first row, so the answers differ slightly
        "fgls, AR(1) series, 200,000 rows",
        partial(make_series_data, 200_000),
        make_fgls_job(cr.omega.AR1("t")),
        {
            "statsmodels": lambda data: (
                import_statsmodels().glsar(FORMULA, data, rho=1).iterative_fit(50, 1e-8).bse
            )
        },
        rtol=1e-4,
    ),
    Case(
        "fgls, AR(1) panel, shuffled with gaps, 1,000,000 rows",
        make_shuffled_data,
        make_fgls_job(cr.omega.AR1("year", "unit")),
        scaling_rows=MILLION,
    ),
]
