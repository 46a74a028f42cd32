"""`panel()`, `series()` and the time shifts `lag`, `lead` and `diff`."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    load_reference_data,
    load_reference_values,
)

PANEL = load_reference_data("panel_formulas")
REFERENCE = load_reference_values("panel_formulas")


def lag(data, name, shift=1):
    """Lag by a merge on the unit and the year. With panel(), the built-in takes precedence."""
    shifted = data[["id", "year", name]].assign(year=data.year + shift).dropna(subset="year")
    return data[["id", "year"]].merge(shifted, how="left")[name].set_axis(data.index)


def fit_panel(formula, data=PANEL):
    estimator = cr.iv if "[" in formula else cr.ols
    return estimator(f"{formula} + panel(id, year)", data).fit("CR1")


def assert_matches_fixest(fit, case):
    assert fit.nobs == case["nobs"]
    assert_allclose(fit.params, list(case["coef"].values()), 1e-6)
    assert_allclose(fit.bse, list(case["se"].values()), 1e-6)


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["formula"])
def test_formula_matches_fixest(case):
    assert_matches_fixest(fit_panel(case["formula"]), case)


def test_panel_implies_clusters_by_unit():
    actual = cr.ols("y ~ x + panel(id, year) | year", PANEL).fit()
    assert_fits_equal(actual, cr.ols("y ~ x + cluster(id) | year", PANEL).fit())


def test_stated_clusters_replace_the_unit():
    actual = cr.ols("y ~ x + panel(id, year) + cluster(year)", PANEL).fit()
    assert_fits_equal(actual, cr.ols("y ~ x + cluster(year)", PANEL).fit())


def test_dot_excludes_unit_and_time():
    assert fit_panel("y ~ .", PANEL[["y", "x", "id", "year"]]).names == ("Intercept", "x")


def test_range_of_lags_is_one_term_for_each_lag():
    assert fit_panel("y ~ lag(x, 0:2)").names == ("Intercept", "x", "lag(x, 1)", "lag(x, 2)")


def test_range_of_lags_selects_its_terms_in_a_hypothesis():
    fit = fit_panel("y ~ lag(x, 0:3)")
    assert fit.f_test("lag(x, 0:2)").pvalue == fit.f_test(["x", "lag(x, 1)", "lag(x, 2)"]).pvalue


def test_range_of_lags_can_end_at_a_variable():
    order = 2  # noqa: F841
    actual = cr.ols("y ~ lag(x, 1:order) + panel(id, year)", PANEL).fit("CR1")
    assert_fits_equal(actual, fit_panel("y ~ lag(x, 1:2)"))


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda t: 5 * t, id="every five years"),
        pytest.param(lambda t: t / 4, id="fractional quarters"),
        pytest.param(lambda t: pd.to_datetime(t.astype(str)), id="yearly dates"),
        pytest.param(lambda t: (t - 1400).to_numpy().astype("M8[M]").astype("M8[s]"), id="months"),
        pytest.param(lambda t: pd.PeriodIndex.from_ordinals(t - 1900, freq="Q"), id="periods"),
    ],
)
def test_one_lag_is_one_period_of_any_length(convert):
    actual = fit_panel("y ~ lag(x) + lead(z, 2)", PANEL.assign(year=convert(PANEL.year)))
    assert_fits_equal(actual, fit_panel("y ~ lag(x) + lead(z, 2)"))


def test_year_that_no_unit_has_is_a_gap():
    data = PANEL[PANEL.year != 1984]
    expected = fit_panel("y ~ lagged", data.assign(lagged=lag(data, "x")))
    assert_fits_equal(fit_panel("y ~ lag(x)", data), expected)


def test_units_with_separate_time_ranges_are_lagged():
    data = PANEL.assign(year=PANEL.year + 20 * PANEL.id)
    assert_fits_equal(fit_panel("y ~ lag(x)", data), fit_panel("y ~ lag(x)"))


def test_row_without_a_time_is_dropped():
    data = PANEL.assign(year=PANEL.year.mask(PANEL.index % 20 == 0))
    expected = fit_panel("y ~ lag(x)", data.dropna(subset="year"))
    assert_fits_equal(fit_panel("y ~ lag(x)", pl.from_pandas(data)), expected)


@pytest.mark.parametrize("variable", ["g", "x > 0"])
def test_lagged_factor_stays_a_factor(variable):
    data = PANEL.assign(source=PANEL.g if variable == "g" else (PANEL.x > 0).mask(PANEL.x.isna()))
    actual = fit_panel(f"y ~ lag({variable})")
    assert_fits_equal(actual, fit_panel("y ~ lagged", data.assign(lagged=lag(data, "source"))))
    assert "[T." in actual.names[1]


def test_series_is_lagged_by_time_value():
    data = PANEL.assign(year=PANEL.year + 10 * PANEL.id, id=0)
    expected = cr.ols("y ~ lagged", data.assign(lagged=lag(data, "y"))).fit()
    assert_fits_equal(cr.ols("y ~ lag(y) + series(year)", data).fit(), expected)


@pytest.mark.parametrize("term", ["lag(x)", "center(lag(x))", "I(0 + lag(x.clip(-9, 9)))"])
def test_prediction_lags_within_the_new_data(term):
    fit = pickle.loads(pickle.dumps(fit_panel(f"y ~ {term}")))
    new = PANEL[:150].assign(x=np.linspace(-1, 1, 150))
    expected = fit_panel("y ~ lagged", PANEL.assign(lagged=lag(PANEL, "x")))
    predictions = expected.predict(new.assign(lagged=lag(new, "x")))
    assert_allclose(fit.predict(new), predictions, equal_nan=True)


def test_prediction_keeps_the_fitted_period():
    new = {"id": [1, 1, 1], "year": [1990, 1992, 1994], "x": [1.0, 2.0, 3.0]}
    assert fit_panel("y ~ lag(x)").predict(new).isna().all()


@pytest.mark.parametrize(
    ("years", "message"),
    [([1990, 1990.5], "one period was 1 in year"), (["a", "b"], "changed type")],
)
def test_prediction_refuses_incompatible_times(years, message):
    with assert_raises_error(message):
        fit_panel("y ~ lag(x)").predict({"id": [1, 1], "year": years, "x": [1.0, 2.0]})


def test_effect_of_another_variable_keeps_the_lag():
    fit = fit_panel("y ~ z * lag(x)")
    slopes = fit.params["z"] + fit.params["z:lag(x)"] * lag(PANEL, "x")[fit.resid.index]
    assert_allclose(cr.effect(fit, "z").params, slopes.mean())


def test_effect_of_a_lagged_variable_is_refused():
    with assert_raises_error("depends on other rows"):
        cr.effect(fit_panel("y ~ x + lag(x)"), "x")


def test_lag_is_refused_on_dask():
    with assert_raises_error("depends on other rows"):
        fit_panel("y ~ lag(x)", dd.from_pandas(PANEL, npartitions=2))


@pytest.mark.parametrize("term", ["x", "lag(x)"])
def test_repeated_unit_and_time_raises(term):
    with assert_raises_error("'id' and 'year' is repeated in 1 row"):
        fit_panel(f"y ~ {term}", pd.concat([PANEL, PANEL.dropna()[:1]]))


@pytest.mark.parametrize(
    ("right_side", "message"),
    [
        ("lead(x)", r"Add \+ panel\(id, year\)"),
        ("l(x) + panel(id, year)", r"Write lag\(\)"),
        ("x + panel(id)", "the unit and the time"),
        ("x + panel('id', 'year')", "without quotes"),
        ("x + panel(id, id)", "the unit and the time"),
        ("x + panel(id, yaer)", "no column 'yaer'"),
        ("x + panel(id, year) + series(year)", "Keep one"),
        ("x:panel(id, year)", "interaction"),
        ("x + series(year)", "'year' is repeated"),
        ("lag(x, 0.5) + panel(id, year)", "k must be an integer"),
        ("lag(x, z) + panel(id, year)", "k must be a number of periods"),
        ("lag(x, n=1) + panel(id, year)", "unexpected keyword argument 'n'"),
        ("lag('x') + panel(id, year)", "must be a column"),
        ("lag(x, 10) + panel(id, year)", "Too few rows"),
        ("lag(x) + panel(id, g)", "numbers or dates"),
        ("lag(log(x)) + panel(id, year)", "infinite or undefined"),
    ],
)
def test_invalid_panel_formula_raises(right_side, message):
    with assert_raises_error(message):
        cr.ols(f"y ~ {right_side}", PANEL).fit()


def test_frequency_weights_are_refused():
    with assert_raises_error("frequency=True"):
        cr.wls("y ~ x + panel(id, year)", PANEL.assign(w=2), "w", frequency=True)


@pytest.mark.parametrize(
    ("name", "options", "columns"),
    [
        ("HAC", {"maxlags": 2}, {"unit": "id", "time": "year"}),
        ("DriscollKraay", {}, {"time": "year"}),
        ("PCSE", {}, {"unit": "id", "time": "year"}),
    ],
)
def test_covariance_kind_inherits_the_panel(name, options, columns):
    expected = cr.ols("y ~ x", PANEL).fit(name, options | columns)
    model = cr.ols("y ~ x + panel(id, year)", PANEL)
    for actual in (model.fit(name, options), model.fit().with_cov(name, options)):
        assert_fits_equal(actual, expected)
        assert actual.about.notes == expected.about.notes


def test_hac_inherits_the_series():
    data = PANEL.assign(year=PANEL.year + 10 * PANEL.id)
    actual = cr.ols("y ~ x + series(year)", data).fit("HAC")
    assert_fits_equal(actual, cr.ols("y ~ x", data).fit(cr.cov.HAC(time="year")))


def test_ar1_inherits_the_panel():
    actual = cr.fgls("y ~ x + panel(id, year)", PANEL, cr.omega.AR1()).fit()
    assert_fits_equal(actual, cr.fgls("y ~ x", PANEL, cr.omega.AR1("year", "id")).fit())


@pytest.mark.parametrize("name", ["DriscollKraay", "PCSE"])
def test_panel_kind_without_a_panel_raises(name):
    with assert_raises_error(r"add \+ panel\(id, year\)"):
        cr.ols("y ~ x", PANEL).fit().with_cov(name)


def test_prediction_on_dask_is_refused():
    with assert_raises_error("requires in-memory data"):
        fit_panel("y ~ lag(x)").predict(dd.from_pandas(PANEL, npartitions=2))


@pytest.mark.parametrize(
    ("formula", "has_note"),
    [("y ~ lag(y) | id", True), ("y ~ lag(y) | year", False), ("y ~ lag(x) | id", False)],
)
def test_lagged_outcome_with_unit_effects_has_a_note(formula, has_note):
    assert any("Nickell" in note for note in fit_panel(formula).about.notes) == has_note
