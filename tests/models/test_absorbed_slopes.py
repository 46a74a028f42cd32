"""Absorbed slopes and ``a^b``: fixest's numbers, and equality with the regression on dummies."""

import warnings

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.cov import many_levels
from causalreg.engine.fixed_effects import effect_solver, projector, schur
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    assert_warns,
    load_reference_data,
    load_reference_values,
)

REFERENCE = load_reference_values("absorbed_slopes")
DUMMIES = {
    "id[year]": "C(id) + C(id):t",
    "id[year] + year": "C(id) + C(id):t + C(year)",
    "id[year, year^2] + year": "C(id) + C(id):t + C(id):I(t^2) + C(year)",
    "id[[z]]": "C(id):z",
    "id + sector[z] + state[[z]]": "C(id) + C(sector) + C(sector):z + C(state):z",
}


@pytest.fixture(scope="module")
def data():
    return load_reference_data("absorbed_slopes").assign(t=lambda d: d.year - 2005)


def fit_model(formula, data, weighted=False, cov_type=None, **options):
    model = cr.wls(formula, data, "w", **options) if weighted else cr.ols(formula, data, **options)
    return model.fit(cov_type)


def fit_both(effects, data, weighted, cov_type):
    """Fit with `effects` absorbed, and with their dummies."""
    arguments = (data.dropna(), weighted, cov_type)
    formula = "y ~ x + v + cluster(state)"
    with warnings.catch_warnings(action="ignore", category=cr.CausalregWarning):
        expected = fit_model(f"{formula} + {DUMMIES[effects]}", *arguments)
    return fit_model(f"{formula} | {effects}", *arguments, singletons="keep"), expected


@pytest.mark.parametrize(
    "case", REFERENCE["cases"], ids=lambda case: f"{case['effects']}-{case['weighted']}"
)
def test_equals_fixest(case, data):
    fit = fit_model(
        f"y ~ x + v + cluster(state) | {case['effects']}", data, case["weighted"], "CR1"
    )
    assert fit.nobs == case["nobs"]
    assert_allclose(fit.params, case["coef"], 1e-7)
    assert_allclose([fit.rsquared, fit.rsquared_adj, fit.rsquared_within], case["r2"], 1e-7)
    for kind in ("classical", "HC1", "CR1"):
        assert_allclose(fit.with_cov(kind).bse, case[kind], 1e-7)


def test_fixed_effects_equal_fixest(data):
    actual = cr.fixed_effects(cr.ols("y ~ x | state[z]", data).fit())
    assert list(actual) == ["state", "state[[z]]"]
    for name, expected in REFERENCE["fixed_effects"].items():
        assert_allclose(actual[name], expected, 1e-6)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("cov_type", ["HC2", "CR2", "CR3"])
@pytest.mark.parametrize("effects", DUMMIES)
def test_equals_the_dummy_regression(effects, cov_type, weighted, data):
    actual, expected = fit_both(effects, data, weighted, cov_type)
    assert actual.df_resid == expected.df_resid
    assert_allclose(actual.predict(data.dropna()), expected.fittedvalues, atol=1e-7)
    assert_fits_equal(actual.t_test("x, v, x - v"), expected.t_test("x, v, x - v"), 1e-7)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("cov_type", ["HC2", "CR2"])
@pytest.mark.parametrize("effects", ["id[year] + year", "id + sector[z] + state[[z]]"])
def test_many_levels_equal_the_dummy_regression(effects, cov_type, weighted, data, monkeypatch):
    monkeypatch.setattr(projector, "EXACT_LEVELS", 0)
    actual, expected = fit_both(effects, data, weighted, cov_type)
    assert_allclose(actual.bse, expected.bse[["x", "v"]], 1e-7)


@pytest.mark.parametrize("cov_type", ["HC2", "CR2"])
def test_approximate_adjustments_are_close(cov_type, data, monkeypatch):
    formula = "y ~ x + v + cluster(id) | id[z] + year"
    expected = cr.ols(formula, data).fit(cov_type)
    monkeypatch.setattr(projector, "EXACT_LEVELS", 0)
    monkeypatch.setattr(many_levels, "_MAX_EXACT_COST", 0)
    monkeypatch.setattr(effect_solver, "MAX_INVERSE_LEVELS", 0)
    actual = cr.ols(formula, data).fit(cov_type)
    assert "approximate" in str(actual.summary())
    assert_allclose(actual.bse, expected.bse, 0.01)


@pytest.mark.parametrize("effects", ["id[year] + year", "id[year] + state^year"])
def test_iterative_solver_finds_the_same_rank(effects, data, monkeypatch):
    expected = cr.ols(f"y ~ x | {effects}", data).fit("classical")
    monkeypatch.setattr(schur, "DENSE_LEVELS", 0)
    assert_fits_equal(cr.ols(f"y ~ x | {effects}", data).fit("classical"), expected)


@pytest.mark.parametrize("slope", ["year", "I(year * 0.1)", "I(year + 1.7e9)"])
def test_regressor_spanned_by_the_slopes_is_dropped(slope, data):
    with assert_warns("'t'.*absorbed"):
        fit = cr.ols(f"y ~ x + t | id[{slope}]", data).fit()
    assert_allclose(fit.params["x"], cr.ols("y ~ x | id[t]", data).fit().params["x"])


def test_prediction_is_nan_where_the_slope_is_not_identified(data):
    data = data.assign(t=data.t.where(data.id != 20, 1))
    fit = cr.ols("y ~ x | id[t]", data).fit()
    new = pd.DataFrame({"x": 0.0, "id": [20, 20, 21], "t": [1, 2, 30]})
    with assert_warns("NaN in 1 row"):
        assert fit.predict(new).isna().tolist() == [False, True, False]


def test_wild_bootstrap_equals_the_dummy_regression(data):
    fits = fit_both("id + sector[z] + state[[z]]", data, False, "CR0")
    actual, expected = (cr.wild_bootstrap(fit, "v", seed=0).pvalue for fit in fits)
    assert_allclose(actual, expected)


def test_iv_equals_the_dummy_regression(data):
    data = data.assign(d=data.x + np.sin(data.y))
    actual = cr.iv("y ~ [d ~ x] | state[t]", data).fit("HC2")
    expected = cr.iv("y ~ [d ~ x] + C(state) * t", data).fit("HC2")
    assert_fits_equal(actual.t_test("d"), expected.t_test("d"))


@pytest.mark.parametrize("effects", ["state^year", "C(state)^year", "(state^year)"])
def test_caret_is_the_interaction(effects, data):
    expected = cr.ols("y ~ x | state:year", data).fit()
    assert_fits_equal(cr.ols(f"y ~ x | {effects}", data).fit(), expected)


@pytest.mark.parametrize(
    ("effects", "message"),
    [
        ("C(state):z", r"state\[z\] for a slope.*state\^z"),
        ("id[z + v]", "one pair of brackets with commas"),
        ("id[]", "one pair of brackets"),
        ("id[z]:state[v]", "one pair of brackets"),
        ("id[sector]", "'sector' must be numeric"),
    ],
)
def test_invalid_slopes_raise(effects, message, data):
    with assert_raises_error(message):
        cr.ols(f"y ~ x | {effects}", data).fit()
