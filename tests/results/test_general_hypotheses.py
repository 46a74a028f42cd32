"""Nonlinear and one-sided hypotheses, term selection, and hypotheses on any estimates."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    assert_warns,
    load_reference_values,
)

REFERENCE = load_reference_values("delta_method")


@pytest.fixture
def fit(trial):
    return cr.ols("y ~ treat * g + x1", trial).fit()


@pytest.fixture
def weak_iv_fit():
    z, u, v = np.random.default_rng(0).normal(size=(3, 200))
    d = 0.2 * z + v
    return cr.iv("y ~ [d ~ z]", {"y": 9 + d + u + v, "d": d, "z": z}).fit()


@pytest.mark.parametrize("kind", REFERENCE["cases"])
def test_delta_method_agrees_with_car(trial, kind):
    formula = "y ~ treat + x1 + x2" + (" + cluster(id)" if kind == "CR1" else "")
    actual = cr.ols(formula, trial).fit(kind).t_test(REFERENCE["expressions"])
    assert_allclose(actual.params, REFERENCE["cases"][kind]["estimate"])
    assert_allclose(actual.bse, REFERENCE["cases"][kind]["se"])


def test_nonlinear_df_are_those_of_the_gradient(fit):
    treat, slope = fit.params[["treat", "x1"]]
    expected = fit.t_test(pd.DataFrame({"treat": [slope], "x1": [treat]}))
    assert_allclose(fit.t_test("treat * x1").dof, expected.dof)


@pytest.mark.parametrize("text", ["exp(x1) = 2", "2 = np.exp(x1)"])
def test_constant_side_is_the_null(fit, text):
    actual, expected = fit.t_test(text), np.exp(fit.params["x1"])
    assert_allclose(actual.params, expected)
    assert_allclose(actual.tvalues, (expected - 2) / (expected * fit.bse["x1"]))
    assert_allclose(fit.f_test(text).pvalue, actual.pvalues)


def test_joint_nonlinear_statistic(fit):
    text = "exp(x1) = 2, treat^2 = x1"
    each = fit.t_test(text)
    deviations = each.values - [2, 0]
    expected = deviations @ np.linalg.solve(each.vcov, deviations)
    assert_allclose(fit.wald_test(text).statistic, expected)


def test_coefficient_name_takes_priority_over_a_function(trial):
    fit = cr.ols("y ~ x1 + exp(x1)", trial).fit()
    assert_allclose(fit.t_test("exp(x1)").params, fit.params["exp(x1)"])


def test_product_of_interacted_coefficients_warns(trial):
    with assert_warns("interaction is written 'treat:x1'"):
        cr.ols("y ~ treat * x1", trial).fit().t_test("treat * x1")


def write_imprecise_ratio(fit, statistic):
    """Return the text of a ratio, and of its denominator, which has this t statistic."""
    denominator = f"(x1 - {fit.params['x1'] - statistic * fit.bse['x1']})"
    return f"treat / {denominator}", denominator


@pytest.mark.parametrize("null", [-300, -3, 0, 4, 300])
def test_imprecise_denominator_gets_at_least_fiellers_pvalue(fit, null):
    fit = fit.with_cov("HC1")
    ratio, denominator = write_imprecise_ratio(fit, 3)
    actual = fit.t_test(f"{ratio} = {null}")
    delta_pvalue = 2 * stats.t.sf(abs(actual.tvalues.iloc[0]), fit.df_resid)
    fieller_pvalue = fit.t_test(f"treat = {null} * {denominator}").pvalues.iloc[0]
    assert_allclose(actual.pvalues, max(delta_pvalue, fieller_pvalue))
    assert_allclose(fit.f_test(f"{ratio} = {null}").pvalue, actual.pvalues)


@pytest.mark.parametrize("statistic", [-3, -1.5, 0.1, 1.5, 3])
def test_ratio_confidence_set_inverts_its_test(fit, statistic):
    fit = fit.with_cov("HC1")
    ratio = fit.t_test(write_imprecise_ratio(fit, statistic)[0])
    intervals = np.array(ratio.conf_set().iloc[0]) - ratio.values
    for displacement in np.sinh(np.linspace(-8, 8, 200)):
        is_inside = any(low <= displacement <= high for low, high in intervals)
        assert is_inside == (ratio.inverted_tests[0].compute_pvalue(displacement) > 0.05)


def test_joint_test_with_an_imprecise_denominator_raises(fit):
    with assert_raises_error("linear form"):
        fit.f_test([write_imprecise_ratio(fit, 3)[0], "g"])


def test_bootstrap_refuses_a_nonlinear_hypothesis(fit):
    with assert_raises_error("not linear"):
        cr.wild_bootstrap(fit, "treat / x1")


@pytest.mark.parametrize("alternative", ["greater", "less"])
def test_one_sided_test_is_welchs(trial, alternative):
    treated, control = trial.y[trial.treat == 1], trial.y[trial.treat == 0]
    expected = stats.ttest_ind(treated, control, equal_var=False, alternative=alternative)
    actual = cr.difference_in_means("y ~ treat", trial).t_test("treat", alternative=alternative)
    assert_allclose(actual.pvalues, expected.pvalue)
    assert_allclose(actual.conf_int(0.1).iloc[0], expected.confidence_interval(0.9))
    assert "one-sided" in str(actual.summary())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("g", "g[T.b], g[T.c]"),
        ("C(g) = 1, x1", "g[T.b] = 1, g[T.c] = 1, x1"),
        ("g:treat = 0", "treat:g[T.b] = 0, treat:g[T.c] = 0"),
        ("treat*", "treat, treat:g[T.b], treat:g[T.c]"),
        ("x1, *[T.c] = 2", "x1, g[T.c] = 2, treat:g[T.c] = 2"),
        ("exp(g) - x1", "exp(g[T.b]) - x1, exp(g[T.c]) - x1"),
    ],
)
def test_terms_and_wildcards_select_coefficients(fit, text, expected):
    assert fit.t_test(text).names == fit.t_test(expected).names
    assert_allclose(fit.f_test(text).pvalue, fit.f_test(expected).pvalue)


def test_two_selections_in_one_restriction_raise(fit):
    with assert_raises_error("only one name"):
        fit.t_test("g + treat:g")


def test_contrasts_of_contrasts_are_contrasts_of_the_fit(fit):
    derived = fit.t_test("treat + x1, treat + treat:g[T.b]")
    assert_fits_equal(derived.t_test([[1, -1]]), fit.t_test("x1 - treat:g[T.b]"))
    expected = fit.f_test("treat + x1 = 1, treat + treat:g[T.b] = 1")
    assert_allclose(derived.f_test("* = 1").pvalue, expected.pvalue)


def test_effects_use_the_df_of_their_fit(fit):
    effects = cr.effect(fit, "treat", by="g")
    assert_fits_equal(effects.t_test([[-1, 1, 0]]), fit.t_test("treat:g[T.b]"))
    actual = effects.f_test(np.diff(np.eye(3), axis=0))
    assert_allclose(actual.pvalue, fit.f_test("treat:g").pvalue)


def test_population_effects_keep_their_added_variance(fit):
    effects = cr.effect(fit, "treat", estimand="population")
    assert_fits_equal(effects.t_test("treat"), effects)
    assert_allclose(effects.f_test("treat").pvalue, effects.pvalues)


def test_rows_without_covariances_cannot_be_combined():
    vcov = np.array([[1, np.nan], [np.nan, 4]])
    about = cr.results.ResultMetadata()
    estimates = cr.Estimates(("a", "b"), np.ones(2), vcov, np.array([5.0, 9]), 20, about)
    assert_fits_equal(estimates.t_test("*"), estimates)
    with assert_raises_error("are not estimated"):
        estimates.t_test("a - b")


def test_derived_estimates_keep_the_weak_instrument_test(weak_iv_fit):
    derived = weak_iv_fit.t_test("d")
    assert_allclose(derived.t_test("-2 * d = 1").pvalues, weak_iv_fit.t_test("d = -0.5").pvalues)
    assert derived.f_test("d").method.startswith("Anderson")


def test_inverted_test_is_rescaled_without_a_fit(weak_iv_fit):
    fit = weak_iv_fit
    bare = cr.Estimates(
        fit.names, fit.values, fit.vcov, fit.df, 200, fit.about, inverted_tests=fit.inverted_tests
    )
    assert_allclose(bare.t_test("-2 * d").conf_int(), fit.t_test("-2 * d").conf_int(), rtol=1e-6)
    with assert_raises_error("weakly identified"):
        bare.t_test("d + Intercept")


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("t_test", ["exp(d)"]), ("f_test", ["d / Intercept"]), ("t_test", ["d", "greater"])],
)
def test_weak_instruments_never_get_a_wald_test(weak_iv_fit, method, arguments):
    with assert_raises_error("weakly identified"):
        getattr(weak_iv_fit, method)(*arguments)
