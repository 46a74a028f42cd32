"""Each job includes the fit of `y ~ treat * x1 + x2 + x3`. R is `lm`, with car or sandwich where
the job needs them. At 100,000 rows, statsmodels' White statistic differs in its fourth digit; its
auxiliary regression has duplicate columns, and without them NumPy gives causalreg's value.
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import causalreg as cr
from benchmarks.harness import Case

TITLE = "Tests, effects, prediction and diagnostics"

FORMULA = "y ~ treat * x1 + x2 + x3"
GRID = np.linspace(-2, 2, 100)
LM = f"m <- lm({FORMULA}, d); "


def make_experiment_data(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=["x1", "x2", "x3", "y"])
    return data.assign(
        treat=rng.integers(2, size=row_count), id=rng.integers(row_count // 50, size=row_count)
    )


def fit_causalreg(data: pd.DataFrame, kind: str = "classical", formula: str = FORMULA) -> Any:
    return cr.ols(formula, data).fit(kind)


def fit_statsmodels(data: pd.DataFrame, kind: str = "nonrobust", formula: str = FORMULA) -> Any:
    import statsmodels.formula.api as smf

    return smf.ols(formula, data).fit(cov_type=kind)


def run_statsmodels_effects(data: pd.DataFrame) -> Any:
    fit = fit_statsmodels(data, "HC1")
    contrasts = pd.DataFrame(0.0, range(len(GRID)), fit.params.index)
    return fit.t_test(contrasts.assign(**{"treat": 1, "treat:x1": GRID}).to_numpy()).sd


def run_statsmodels_anova(data: pd.DataFrame) -> Any:
    return fit_statsmodels(data).compare_f_test(fit_statsmodels(data, formula="y ~ treat + x1"))[0]


def run_statsmodels_kinds(data: pd.DataFrame) -> Any:
    fit = fit_statsmodels(data)
    return [se["treat"] for se in (fit.bse, fit.HC0_se, fit.HC1_se, fit.HC2_se, fit.HC3_se)]


def run_statsmodels_diagnostics(data: pd.DataFrame) -> Any:
    from statsmodels.stats import diagnostic, stattools

    fit = fit_statsmodels(data)
    warnings.simplefilter("ignore")  # White's products repeat the dummy
    return [
        diagnostic.het_breuschpagan(fit.resid, fit.model.exog)[0],
        diagnostic.het_white(fit.resid, fit.model.exog)[0],
        diagnostic.acorr_breusch_godfrey(fit, 1)[0],
        stattools.durbin_watson(fit.resid),
        diagnostic.linear_reset(fit, use_f=True).fvalue,
    ]


def run_statsmodels_vif(data: pd.DataFrame) -> Any:
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    x = fit_statsmodels(data).model.exog
    return np.sort([variance_inflation_factor(x, column) for column in range(1, x.shape[1])])


def get_max_influence(influence: Any) -> Any:
    frame = influence.summary_frame()
    return [frame[name].max() for name in ("cooks_d", "student_resid", "dfb_treat")]


def get_upper_limits(fit: Any, data: pd.DataFrame) -> Any:
    return fit.get_prediction(data).summary_frame()["obs_ci_upper"]


JOBS: dict[str, tuple[Any, Any, str]] = {
    "f_test, HC1": (
        lambda d: fit_causalreg(d, "HC1").f_test("treat = 0, x2 = x3").statistic,
        lambda d: fit_statsmodels(d, "HC1").f_test("treat = 0, x2 = x3").fvalue,
        "car::linearHypothesis(m, c('treat = 0', 'x2 = x3'), white.adjust = 'hc1')$F[2]",
    ),
    "anova": (
        lambda d: cr.anova(fit_causalreg(d, formula="y ~ treat + x1"), fit_causalreg(d)).statistic,
        run_statsmodels_anova,
        "anova(lm(y ~ treat + x1, d), m)$F[2]",
    ),
    "effect at 100 values, HC1": (
        lambda d: cr.effect(fit_causalreg(d, "HC1"), "treat", at={"x1": GRID}).bse,
        run_statsmodels_effects,
        "A <- cbind(0, 1, 0, 0, 0, seq(-2, 2, length = 100)); "
        "sqrt(diag(A %*% sandwich::vcovHC(m, 'HC1') %*% t(A)))",
    ),
    "prediction intervals": (
        lambda d: get_upper_limits(fit_causalreg(d), d),
        lambda d: get_upper_limits(fit_statsmodels(d), d),
        "predict(m, d, interval = 'prediction')[, 3]",
    ),
    "influence": (
        lambda d: get_max_influence(fit_causalreg(d).get_influence()),
        lambda d: get_max_influence(fit_statsmodels(d).get_influence()),
        "i <- lm.influence(m); "
        "c(max(cooks.distance(m, i)), max(rstudent(m, i)), max(dfbetas(m, i)[, 2]))",
    ),
    "compare_cov": (
        lambda d: cr.compare_cov(fit_causalreg(d), "treat")["std_error"],
        run_statsmodels_kinds,
        "sapply(c('const', paste0('HC', 0:3)), function(k) sqrt(sandwich::vcovHC(m, k)[2, 2]))",
    ),
    "diagnostics": (
        lambda d: cr.diagnostics(fit_causalreg(d))["statistic"],
        run_statsmodels_diagnostics,
        "",
    ),
    "vif": (
        lambda d: np.sort(cr.vif(fit_causalreg(d))),
        run_statsmodels_vif,
        "sort(suppressMessages(car::vif(m)))",
    ),
}
JOBS_WITHOUT_PEER = {
    "slope through a spline by 100 values, HC2": lambda d: (
        cr.effect(fit_causalreg(d, "HC2", "y ~ ns(x2, 4) * x1"), "x2", at={"x1": GRID}).pvalues
    ),
    "prediction intervals, HC2": lambda d: get_upper_limits(fit_causalreg(d, "HC2"), d),
    "influence by cluster": lambda d: fit_causalreg(d).get_influence().by_cluster("id")["cooks_d"],
    "anova by term, CR2": lambda d: cr.anova(fit_causalreg(d, "CR2", f"{FORMULA} + cluster(id)"))[
        "p_value"
    ],
}

CASES = []
for job, (run, peer, code) in JOBS.items():
    for row_count in (1_000, 100_000):
        refits = job == "influence" and row_count > 1_000  # statsmodels refits for every row
        peers = {} if refits else {"statsmodels": peer}
        r_peers = {"R": LM + code} if code else {}
        CASES.append(
            Case(
                f"{job}, {row_count:,} rows",
                partial(make_experiment_data, row_count),
                run,
                peers,
                r_peers,
            )
        )
for job, run in JOBS_WITHOUT_PEER.items():
    CASES.append(Case(f"{job}, 1,000,000 rows", make_experiment_data, run, scaling_rows=1_000_000))
