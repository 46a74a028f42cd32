import pickle

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error, load_reference_values

FORMULA = "y ~ treat * x1 + g + I(x2^2)"
TEXT = "treat + 2 * x1:treat = 1, g[T.b] = g[T.c], x1 / 2 - I(x2 ^ 2) = -1e-3"


@pytest.fixture
def fit(trial):
    return cr.ols(FORMULA, trial).fit()


@pytest.mark.parametrize(
    "case", load_reference_values("model_based")["cases"], ids=["plain", "weighted"]
)
@pytest.mark.parametrize("kind", ["classical", "HC1", "HC2", "CR2"])
def test_against_car_and_clubsandwich(trial, case, kind):
    formula = f"{FORMULA} + cluster(id)" if kind == "CR2" else FORMULA
    fit = (cr.wls(formula, trial, "w") if case["weighted"] else cr.ols(formula, trial)).fit(kind)
    expected, each = case["hypotheses"][kind], fit.t_test(TEXT)
    assert_allclose(each.params, expected["estimate"])
    assert_allclose(each.bse, expected["se"])
    assert_allclose(each.dof, expected["df"])
    assert_allclose(each.tvalues, (np.array(expected["estimate"]) - [1, 0, -1e-3]) / expected["se"])
    f, wald = fit.f_test(TEXT), fit.wald_test(TEXT)
    assert_allclose([f.statistic, f.df_denom, f.pvalue], expected["f"])
    assert_allclose([wald.statistic, wald.pvalue], expected["chi2"])
    assert f.df_num == wald.df_num == 3


def test_one_restriction_is_the_coefficients_own_test(fit):
    for name in fit.names:
        assert_allclose(fit.t_test(name).tidy().iloc[0, 1:], fit.tidy().set_index("term").loc[name])
        assert_allclose(fit.f_test(f"{name} = 0").pvalue, fit.pvalues[name])


@pytest.mark.parametrize(
    "spelling",
    [
        "treat = x1 = 0",
        ["treat", "x1"],
        "(treat = 0), (x1 = 0)",
        "-treat == 0, 1/3 * (x1 + treat) = 0",
        "treat - -x1 = 0, 2 * treat + 1 = 1",
        np.eye(7)[[1, 4]],
        (np.eye(7)[[1, 4]], [0, 0]),
        (np.eye(7)[[1, 4]].tolist(), 0),
        pd.DataFrame({"x1": [0, 1], "treat": [1, 0]}),
    ],
)
def test_spellings_of_one_hypothesis(trial, spelling):
    fit = cr.ols("y ~ treat + g + x1 + I(x2^2) + treat:x1", trial).fit()
    assert_allclose(fit.f_test(spelling).pvalue, fit.f_test("treat = 0, x1 = 0").pvalue)


def test_names_with_special_characters(trial):
    data = trial.assign(
        **{"a b": trial.x1, "e1": trial.x2, "2x": trial.z1},
        k=trial.g.map({"a": "a", "b": "x - y, z=1", "c": "10:30"}),
    )
    fit = cr.ols("y ~ `a b` * k + e1 + `2x` + I(z2 * 2 - 1)", data).fit()
    for name in fit.names:
        assert_allclose(fit.t_test(f"2 * {name} = 1e1").params, 2 * fit.params[name])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("treat = 0, 2 * treat = 0", "redundant"),
        ("treat = x1, x1 = 0, treat = 0", "redundant"),
        ("treat = 0, treat = 1", "contradictory"),
        ("treat = 0 = 1", "restricts no coefficient"),
        ("treat - treat", "restricts no coefficient"),
        ("Treat = 0", "Did you mean 'treat'"),
        ("log(-x1^2)", "undefined at the estimates"),
        ("treat / 0", "divides by zero"),
        ("treat > 0", "Cannot read"),
        ("treat =", "Cannot read"),
        ("", "Cannot read"),
        ("print('run')", "no coefficient"),
        ("treat = 1e999", "infinite"),
        ("(" * 5000 + "treat", "nested too deeply"),
        (np.eye(3), "a column of A"),
        (None, "a column of A"),
        ((np.eye(7)[:2], [1, 2, 3]), "a column of A"),
    ],
    ids=range(17),
)
def test_invalid_hypotheses_raise(fit, text, message):
    with assert_raises_error(message):
        fit.f_test(text)


def test_collinear_coefficients(trial):
    with pytest.warns(cr.CausalregWarning):
        fit = cr.ols("y ~ x1 + x2 + I(x1 + x2)", trial).fit()
    with assert_raises_error("not estimable"):
        fit.t_test("I(x1 + x2) = 0")
    assert_allclose(fit.t_test("x1 + I(x1 + x2)").bse, fit.bse["x1"])


def test_scales_far_apart(trial):
    rescaled = trial.assign(x1=trial.x1 * 1e9, x2=trial.x2 * 1e-9)
    expected = cr.ols("y ~ x1 + x2", trial).fit().f_test("x1 = 1, x2 = x1")
    actual = cr.ols("y ~ x1 + x2", rescaled).fit().f_test("1e9 * x1 = 1, 1e-9 * x2 = 1e9 * x1")
    assert_allclose(actual.pvalue, expected.pvalue)


def test_statsmodels_spellings(fit, trial):
    classical = fit.with_cov("classical")
    assert_allclose(fit.mse_model / fit.mse_resid, classical.fvalue)
    assert_allclose(fit.mse_total, trial.y.var())
    assert_allclose(fit.HC1_se, fit.get_robustcov_results().bse)
    assert fit.get_robustcov_results("cluster", groups=trial.id).dof.iloc[0] == 23
    with pytest.raises(AttributeError, match=r"cr\.anova"):
        fit.compare_f_test(fit)
    assert_allclose(pickle.loads(pickle.dumps(fit)).bse, fit.bse)
