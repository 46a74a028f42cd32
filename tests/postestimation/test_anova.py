import pickle

import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error, load_reference_values

FORMULA = "y ~ treat * x1 + g + I(x2^2)"


def get_test_values(test):
    return [test.statistic, test.df_num, test.df_denom, test.pvalue]


@pytest.mark.parametrize(
    "case", load_reference_values("model_based")["cases"], ids=["plain", "weighted"]
)
def test_against_r(trial, case):
    small, large, polynomial = (
        cr.wls(formula, trial, trial.w ** case["weighted"]).fit("classical")
        for formula in ("y ~ treat + x1", FORMULA, "y ~ treat + poly(x1, 3) + g")
    )
    expected = case["anova"]
    assert_allclose(get_test_values(cr.anova(small, large)), expected["classical"])
    assert_allclose(get_test_values(cr.anova(polynomial, small)), expected["spanned"])
    assert_allclose(get_test_values(cr.anova(small, large.with_cov("HC1"))), expected["HC1"])
    terms = pickle.loads(pickle.dumps(cr.anova(large.with_cov("HC1"))))
    assert_allclose(terms[["statistic", "df_num", "p_value"]], expected["terms"])
    assert "treat:x1" in str(terms) and terms.loc["g", "df_num"] == 2


@pytest.mark.parametrize(
    ("small", "hypothesis"),
    [
        ("x1", "x2, z1"),
        ("I(x1 + x2) + z1", "x1 = x2"),
        ("x1 + offset(2 * x2)", "x2 = 2, z1"),
        ("0 + x1 + x2", "Intercept, z1"),
    ],
)
def test_equals_the_larger_fits_own_test(trial, small, hypothesis):
    large = cr.ols("y ~ x1 + x2 + z1 + cluster(id)", trial).fit()
    assert_allclose(
        get_test_values(cr.anova(cr.ols(f"y ~ {small}", trial).fit(), large)),
        get_test_values(large.f_test(hypothesis)),
    )


def test_other_estimators(trial):
    for model in (
        lambda right: cr.iv(f"y ~ {right} + [d1 ~ z1] | year", trial),
        lambda right: cr.fgls(f"y ~ {right}", trial, cr.omega.Groupwise("h")),
        lambda right: cr.fgls(f"y ~ {right}", trial, cr.omega.Exchangeable("id")),
    ):
        small, large = model("x1").fit(), model("x1 + g").fit()
        assert_allclose(
            get_test_values(cr.anova(small, large)), get_test_values(large.f_test("g[T.b], g[T.c]"))
        )


@pytest.mark.parametrize("small", ["y ~ x1", "y ~ x1 | year", "y ~ x1 + treat"])
def test_absorbed_effects(trial, small):
    dummies = cr.ols("y ~ x1 + x2 + C(id) + C(year)", trial).fit("classical")
    expected = cr.anova(cr.ols(small.replace("| year", "+ C(year)"), trial).fit(), dummies)
    small, large = cr.ols(small, trial).fit(), cr.ols("y ~ x1 + x2 | id + year", trial).fit()
    assert_allclose(
        get_test_values(cr.anova(small, large.with_cov("classical"))), get_test_values(expected)
    )
    with assert_raises_error("classical"):
        cr.anova(small, large)


@pytest.mark.parametrize(
    ("small", "message"),
    [
        (lambda d: cr.ols("y ~ z1", d).fit(), "cannot reproduce 'z1'"),
        (lambda d: cr.ols("y ~ x1", d.assign(x1=d.z1)).fit(), "not nested"),
        (lambda d: cr.ols("y ~ x1", d[1:]).fit(), "different rows"),
        (lambda d: cr.ols("d1 ~ x1", d).fit(), "different outcomes"),
        (lambda d: cr.wls("y ~ x1", d, "w").fit(), "different weights"),
        (lambda d: cr.ols("y ~ x2 + x1", d).fit(), "nothing to test"),
        (lambda d: cr.ols("y ~ x1", d), r"\.fit\(\)"),
    ],
)
def test_incomparable_fits_raise(trial, small, message):
    with assert_raises_error(message):
        cr.anova(small(trial), cr.ols("y ~ x1 + x2", trial).fit())


def test_a_term_without_a_test(trial):
    report = cr.anova(cr.ols("y ~ x1 + C(year) + cluster(g)", trial).fit("CR1"))
    assert report["p_value"].isna().tolist() == [False, True]
    assert "too few clusters" in str(report)
