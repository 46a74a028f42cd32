"""No installed package has the wild bootstrap after `iv`, so it is compared with a few lines of
base R that refit both stages. `"entropy"` estimates the ATT, and the other methods the ATE.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import causalreg as cr
from benchmarks.harness import Case

TITLE = "LIML, surveys, spatial errors and weighting"

COVARIATES = "x1 + x2 + x3 + x4 + x5"
INSTRUMENTS = "z1 + z2 + z3"
IV_FORMULA = f"y ~ 1 + {COVARIATES} + [d ~ {INSTRUMENTS}]"
FIXEST_SCALE = 6371 / 6376  # fixest's sphere has a radius of 6,376 km


def make_data(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    names = ["x1", "x2", "x3", "x4", "x5", "z1", "z2", "z3"]
    data = pd.DataFrame(rng.normal(size=(row_count, 8)), columns=names)
    shock, error = rng.normal(size=(2, row_count))
    data["d"] = data["z1"] + 0.5 * data["z2"] + shock
    data["treat"] = (0.6 * data["x1"] - 0.4 * data["x2"] > rng.logistic(size=row_count)) * 1
    data["y"] = 0.5 * data["d"] + data["x1"] + data["treat"] + shock + error
    data["psu"] = rng.integers(min(row_count // 10, 1000), size=row_count)
    data["stratum"], data["id"] = data["psu"] % 20, data["psu"] % 10
    data["w"] = rng.uniform(1, 3, row_count)
    return data.assign(lat=rng.uniform(25, 49, row_count), lon=rng.uniform(-125, -67, row_count))


def run_liml(data: pd.DataFrame) -> Any:
    return cr.iv(IV_FORMULA, data, method="liml").fit().params["d"]


def run_linearmodels_liml(data: pd.DataFrame) -> Any:
    from linearmodels import IVLIML

    return IVLIML.from_formula(IV_FORMULA, data).fit().params["d"]


def run_ivmodels_liml(data: pd.DataFrame) -> Any:
    from ivmodels import KClass
    from ivmodels.tests import wald_test

    x, z = (data[terms.split(" + ")].to_numpy() for terms in (COVARIATES, INSTRUMENTS))
    d, y = data[["d"]].to_numpy(), data["y"].to_numpy()
    wald_test(z, d, y, np.zeros(1), C=x, estimator="liml")  # its fit has no standard errors
    return KClass("liml").fit(d, y, z, x).coef_[0]


def run_wild_iv(data: pd.DataFrame) -> Any:
    fit = cr.iv(IV_FORMULA + " + cluster(id)", data).fit()
    return cr.wild_bootstrap(fit, "d = 0.5", distribution="rademacher").pvalue


def run_survey(data: pd.DataFrame) -> Any:
    return cr.wls(f"y ~ {COVARIATES} + strata(stratum) + cluster(psu)", data, "w").fit().bse


def run_conley(data: pd.DataFrame) -> Any:
    kind = cr.cov.Conley("lat", "lon", 100 * FIXEST_SCALE, adjust=True)
    return cr.ols(f"y ~ {COVARIATES}", data).fit(kind).bse


def run_weighting(method: Any, estimand: Any, data: pd.DataFrame) -> Any:
    return cr.estimate_ate("y ~ treat", data, COVARIATES, method, estimand).params


def run_statsmodels_weighting(method: str, data: pd.DataFrame) -> Any:
    import statsmodels.formula.api as smf
    from statsmodels.treatment.treatment_effects import TreatmentEffect

    selection = smf.logit(f"treat ~ {COVARIATES}", data).fit(disp=False)
    outcome = smf.ols(f"y ~ {COVARIATES}", data)
    effects = TreatmentEffect(outcome, data["treat"].to_numpy(), results_select=selection)
    return getattr(effects, method)().effect[0]


R_WILD_IV = f"""
w <- qr(model.matrix(~ {COVARIATES}, d)); z <- qr.Q(qr(qr.resid(w, cbind(d$z1, d$z2, d$z3))))
x <- qr.resid(w, d$d); u <- qr.resid(w, d$y) - 0.5 * x
f <- z %*% lm.fit(cbind(z, u), x)$coefficients[1:3]
t <- apply(expand.grid(rep(list(c(1, -1)), 10)), 1, function(signs) {{
  v <- signs[d$id + 1]; s <- qr.resid(w, cbind(v * u, f + v * (x - f)))
  p <- z %*% crossprod(z, s[, 2]); b <- sum(p * s[, 1])
  b / sqrt(sum(rowsum(p * (s[, 1] - b / sum(p^2) * s[, 2]), d$id)^2))
}})
mean(abs(t) >= abs(t[1]) * (1 - 1e-9))
"""
R_SURVEY = f"""
design <- survey::svydesign(~psu, strata = ~stratum, weights = ~w, data = d)
survey::SE(survey::svyglm(y ~ {COVARIATES}, design))
"""
R_CONLEY = f"""
fixest::se(fixest::feols(y ~ {COVARIATES}, d, vcov = fixest::conley(100, distance = "spherical")))
"""
R_CALIBRATE = f"""
totals <- colSums(model.matrix(~ {COVARIATES}, d[d$treat == 1, ]))
design <- survey::svydesign(~1, weights = ~1, data = d[d$treat == 0, ])
design <- survey::calibrate(design, ~ {COVARIATES}, totals, calfun = "raking")
mean(d$y[d$treat == 1]) - coef(survey::svymean(~y, design))
"""

LIML_PEERS = {"linearmodels": run_linearmodels_liml, "ivmodels": run_ivmodels_liml}
CASES = []
for row_count in (2000, 100_000):
    data, size = partial(make_data, row_count), f"{row_count:,} rows"
    CASES += [
        Case(f"LIML, {size}", data, run_liml, LIML_PEERS),
        Case(f"survey design, {size}", data, run_survey, r_peers={"survey": R_SURVEY}),
        Case(f"Conley within 100 km, {size}", data, run_conley, r_peers={"fixest": R_CONLEY}),
        Case(
            f"entropy balancing, {size}",
            data,
            partial(run_weighting, "entropy", "ATT"),
            r_peers={"survey": R_CALIBRATE},
        ),
    ]
    for method in ("ipw", "aipw"):
        run, peer = (
            partial(run_weighting, method, "ATE"),
            partial(run_statsmodels_weighting, method),
        )
        CASES.append(Case(f"estimate_ate by {method}, {size}", data, run, {"statsmodels": peer}))
CASES.append(
    Case(
        "wild bootstrap after iv, 2,000 rows, 1,024 draws",
        partial(make_data, 2000),
        run_wild_iv,
        r_peers={"base R": R_WILD_IV},
    )
)
