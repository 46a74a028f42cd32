"""Each job includes its regressions. Where the peer is `lm` or base R, it is a few lines written
for the one job.
"""

from functools import partial
from typing import Any

import pandas as pd

import causalreg as cr
from benchmarks.data import make_regression_data
from benchmarks.harness import Case

TITLE = "Omitted variables, sensitivity and measurement error"

SHORT = "y ~ x1 + x2 + x3 + x4 + x5"
LONG = f"{SHORT} + x6 + x7 + x8"
DARFUR = (
    "peacefactor ~ directlyharmed + age + farmer_dar + herder_dar + pastvoted + hhsize_darfur"
    " + female + C(village)"
)


def load_darfur_data() -> pd.DataFrame:
    return cr.datasets.load("darfur").assign(village=lambda d: d["village"].factorize()[0])


def run_sensitivity(formula: str, treatment: str, group: list[str], data: pd.DataFrame) -> Any:
    fit = cr.ols(formula, data).fit("classical")
    return cr.sensitivity(fit, treatment, [group]).bounds["adjusted_estimate"]


def run_sensemakr(formula: str, treatment: str, group: list[str], data: pd.DataFrame) -> Any:
    import statsmodels.formula.api as smf
    from sensemakr.sensitivity_bounds import ovb_bounds

    fit = smf.ols(formula, data).fit()
    return ovb_bounds(fit, treatment, [group], [1, 2, 3])["adjusted_estimate"]


def run_decomposition(data: pd.DataFrame) -> Any:
    fits = (cr.ols(formula, data).fit("classical") for formula in (SHORT, LONG))
    return cr.omitted_variable_bias(*fits).contributions.loc["x1"]


def run_statsmodels_decomposition(data: pd.DataFrame) -> Any:
    import statsmodels.formula.api as smf

    gamma, _ = (smf.ols(formula, data).fit().params for formula in (LONG, SHORT))
    omitted = ("x6", "x7", "x8")
    return [gamma[u] * smf.ols(u + SHORT[1:], data).fit().params["x1"] for u in omitted]


def run_eiv(data: pd.DataFrame) -> Any:
    return cr.eiv(LONG, data, {"x1": 0.8}).fit().bse


# No installed peer fits this model, so R solves the same equations directly.
R_CORRECTED = f"""
x <- model.matrix({LONG}, d); n <- nrow(x); s <- 0.2 * (x[, 2] - mean(x[, 2]))^2
a <- crossprod(x); a[2, 2] <- a[2, 2] - sum(s); b <- solve(a, crossprod(x, d$y))
u <- x * c(d$y - x %*% b); u[, 2] <- u[, 2] + s * b[2]
sqrt(diag(solve(a, t(solve(a, crossprod(u))))) * n / (n - ncol(x)))
"""
R_DECOMPOSITION = f"""
short <- lm({SHORT}, d)
coef(lm({LONG}, d))[7:9] * coef(lm(cbind(x6, x7, x8){SHORT[1:]}, d))["x1", ]
"""


def make_sensitivity_case(name: str, data: Any, *job: Any) -> Case:
    peers = {"PySensemakr": partial(run_sensemakr, *job)}
    # At 1,000 rows the peer's partial R² is 0.4% off that of two plain regressions, which is ours.
    # Its regression of the treatment holds the constant twice.
    return Case(f"sensitivity, {name}", data, partial(run_sensitivity, *job), peers, rtol=1e-3)


# The benchmarks are groups, as PySensemakr fails on a single covariate under pandas 3.
CASES = [
    make_sensitivity_case("Darfur", load_darfur_data, DARFUR, "directlyharmed", ["female", "age"])
]
for row_count in (1000, 200_000):
    data, size = partial(make_regression_data, row_count, 9), f"{row_count:,} × 9"
    CASES += [
        make_sensitivity_case(size, data, LONG, "x1", ["x2", "x3"]),
        Case(
            f"omitted_variable_bias, {size}",
            data,
            run_decomposition,
            {"statsmodels": run_statsmodels_decomposition},
            {"lm": R_DECOMPOSITION},
        ),
        Case(f"eiv, {size}", data, run_eiv, r_peers={"base R": R_CORRECTED}),
    ]
