"""Ordinary statsmodels scripts, run with nothing changed but what `smf` is."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as statsmodels_smf
from statsmodels.stats import diagnostic, outliers_influence, stattools

import causalreg as cr
from tests.support import assert_allclose


def run_summary_script(smf, df):
    res = smf.ols(formula="np.log(wage) ~ educ + exper + I(exper**2)", data=df).fit()
    print(res.summary(), res.summary().as_latex())
    return res.params, res.rsquared, res.rsquared_adj, res.aic, res.nobs, res.uncentered_tss


def run_robust_script(smf, df):
    res = smf.ols("wage ~ educ * female", df, missing="drop").fit(cov_type="HC3", use_t=True)
    return res.bse, res.pvalues, res.conf_int(alpha=0.1), res.cov_params(), res.HC0_se


def run_cluster_script(smf, df):
    model = smf.ols("wage ~ educ + tenure", data=df)
    res = model.fit(cov_type="cluster", cov_kwds={"groups": df["exper"]}, use_t=True)
    return res.bse, res.tvalues, res.pvalues


def run_factor_script(smf, df):
    formula = "wage ~ C(numdep, Treatment(reference=2)) + C(female) * center(educ)"
    params = smf.ols(formula, data=df).fit().params
    return params["C(numdep, Treatment(reference=2))[T.0]"], params["C(female)[T.1]:center(educ)"]


def run_weighted_script(smf, df):
    res = smf.wls("wage ~ educ", data=df, weights=1 / (1 + df.exper)).fit(cov_type="nonrobust")
    return res.params, res.bse, res.resid, res.fittedvalues, res.mse_resid, res.fvalue, res.llf


def run_prediction_script(smf, df):
    res = smf.ols("wage ~ educ + np.sqrt(exper)", data=df).fit(cov_type="nonrobust")
    new = pd.DataFrame({"educ": [12, 16], "exper": [5, 9]})
    result = res.get_prediction(new)
    mean = res.predict(exog={"educ": [12], "exper": [5]})
    return mean, result.summary_frame(alpha=0.1), result.conf_int(obs=True)


def run_hypothesis_script(smf, df):
    res = smf.ols("wage ~ educ + exper + tenure", data=df).fit(cov_type="HC1", use_t=True)
    t, f = res.t_test("educ = 2 * tenure"), res.f_test("(exper = 0), (tenure = 0)")
    by_matrix = res.wald_test(np.eye(4)[2:], scalar=True)
    return t.effect, t.sd, t.tvalue, t.pvalue, f.fvalue, f.pvalue, by_matrix.fvalue


def run_anova_script(smf, df):
    restricted, unrestricted = (
        smf.ols(f"wage ~ educ{extra_terms}", df).fit() for extra_terms in ("", " + tenure")
    )
    return (sm.stats.anova_lm(restricted, unrestricted),)


def run_diagnostics_script(smf, df):
    res = smf.ols("wage ~ educ + exper + tenure", data=df).fit()
    influence = res.get_influence()
    return (
        diagnostic.het_breuschpagan(res.resid, res.model.exog),
        diagnostic.acorr_breusch_godfrey(res, nlags=2, result_object=False),
        stattools.durbin_watson(res.resid),
        outliers_influence.variance_inflation_factor(res.model.exog, 1),
        res.model.exog[:, 1],
        influence.hat_matrix_diag,
        influence.summary_frame(),
    )


def run_time_series_script(smf, df):
    hac = smf.ols("wage ~ educ", df).fit(cov_type="HAC", cov_kwds={"maxlags": 3})
    rows = np.arange(len(df))
    gls = smf.gls("wage ~ educ", df, sigma=0.3 ** abs(rows[:, None] - rows)).fit()
    return hac.bse, gls.params, gls.bse


def run_likelihood_script(smf, df):
    logit = smf.logit("married ~ educ + exper", df, missing="drop").fit(disp=0)
    poisson = smf.poisson("numdep ~ educ", df).fit(disp=False, cov_type="HC0")
    return logit.params, logit.prsquared, logit.predict(df.head()), poisson.bse


@pytest.fixture(scope="module")
def wages():
    return cr.datasets.load("wage1")


@pytest.mark.parametrize(
    "script",
    [
        *(
            run_summary_script,
            run_robust_script,
            run_cluster_script,
            run_factor_script,
            run_weighted_script,
            run_likelihood_script,
        ),
        *(
            run_prediction_script,
            run_hypothesis_script,
            run_anova_script,
            run_diagnostics_script,
            run_time_series_script,
        ),
    ],
)
def test_same_numbers(script, wages):
    for actual, expected in zip(script(cr, wages), script(statsmodels_smf, wages), strict=True):
        # An ANOVA table has NaN in the test columns of its first row.
        has_nan = script is run_anova_script
        assert_allclose(np.ravel(actual), np.ravel(expected), atol=1e-10, equal_nan=has_nan)


@pytest.mark.parametrize(
    ("line", "spelling"),
    [
        (lambda df, res: cr.ols("wage ~ educ", df, missing="raise"), "rows are dropped"),
        (lambda df, res: res.model.fit(cov_type="HC1", use_t=False), "t distribution"),
        (lambda df, res: res.model.params, r"fit\(\).params"),
        (lambda df, res: res.wald_test("educ = 0", use_f=True), "f_test"),
        (lambda df, res: res.summary(xname=["a", "b"]), "labels="),
        (lambda df, res: res.compare_f_test(res), "cr.anova"),
        (lambda df, res: sm.stats.anova_lm(res, typ=2), "cr.anova"),
        (lambda df, res: cr.glsar("wage ~ educ", df), "fgls"),
        (lambda df, res: cr.OLS(df.wage, df.educ), "with a formula"),
        (lambda df, res: cr.glm("female ~ educ", df), "poisson, logit or probit"),
        (lambda df, res: cr.Logit(df.female, df.educ), "logit.*with a formula"),
        (lambda df, res: cr.poisson("numdep ~ educ", df, exposure=df.exper), r"offset\(log"),
        (lambda df, res: cr.logit("female ~ educ", df).fit(maxiter=100), "Leave it out"),
        (lambda df, res: cr.logit("female ~ educ", df).fit().llr_pvalue, "f_pvalue"),
        (lambda df, res: outliers_influence.OLSInfluence(res).cooks_distance, "get_influence"),
    ],
)
def test_the_error_gives_our_spelling(line, spelling, wages):
    with pytest.raises((cr.CausalregError, AttributeError), match=spelling):
        line(wages, cr.ols("wage ~ educ", wages).fit())


def test_an_unknown_keyword_is_an_error(wages):
    with pytest.raises(TypeError, match="cov_typ"):
        cr.ols("wage ~ educ", wages).fit(cov_typ="HC1")
