"""`i()`. Its agreement with fixest is in test_panel.py."""

import dask.dataframe as dd
import numpy as np
import pytest

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    assert_warns,
    load_reference_data,
)

PANEL = load_reference_data("panel_formulas")
EVENT_STUDY = "y ~ i(event, ref=c(-1, NA), bin={-2: -9:-2, 1: 1:9})"


def test_labels_have_the_event_times():
    fit = cr.ols(f"{EVENT_STUDY} | id + year", PANEL).fit()
    assert fit.names == ("event[-2]", "event[0]", "event[1]")
    assert [label.levels for label in fit.column_labels] == [(-2,), (0,), (1,)]
    assert fit.design.layout.reference_levels == {fit.column_labels[0].term: [-1, "<NA>"]}


def test_product_label_has_both_variables():
    label = cr.ols("y ~ i(year, treat, ref=1980) | id", PANEL).fit().column_labels[0]
    assert (label.name, label.term) == ("year[1981]:treat", "i(year, ref=1980):treat")
    assert (label.variables, label.levels) == (("year", "treat"), (1981, None))


@pytest.mark.parametrize("other_term", ["x", "i(event, x, ref=0)", "I(x * (event >= 0))"])
def test_dropping_never_treated_units_raises_with_the_remedy(other_term):
    with assert_raises_error(r"never-treated.*write i\(event, ref=c\(-1, NA\)\)"):
        cr.ols(f"y ~ i(event, ref=-1) + {other_term} | id + year", PANEL)


@pytest.mark.parametrize("formula", ["y ~ i(event, ref=-1)", "y ~ i(start) + cluster(id)"])
def test_rows_that_may_be_never_treated_warn(formula):
    with assert_warns("never-treated"):
        cr.ols(formula, PANEL)


def test_event_time_that_is_missing_with_the_outcome_is_dropped_silently():
    data = PANEL.assign(y=PANEL.y.where(PANEL.event.notna()))
    assert cr.ols("y ~ i(event, ref=-1) | id", data).fit().nobs == data.y.count()


@pytest.mark.parametrize("code", ["-1000", "-Inf"])
def test_never_treated_units_may_have_a_code(code):
    data = PANEL.fillna({"event": float(code)})
    actual = cr.ols(f"y ~ i(event, ref=c(-1, {code})) | id + year", data).fit()
    expected = cr.ols("y ~ i(event, ref=c(-1, NA)) | id + year", PANEL).fit()
    assert_fits_equal(actual, expected)
    assert actual.names == expected.names


def test_prediction_reuses_references_and_bins():
    fit = cr.ols(EVENT_STUDY, PANEL).fit()
    effects = [0, 0, fit.params["event[1]"]]
    assert_allclose(fit.predict({"event": [np.nan, -1, 8]}), fit.params["Intercept"] + effects)


def test_effect_of_the_multiplier_averages_the_coefficients():
    fit = cr.ols("y ~ i(g, x, ref='a')", PANEL).fit()
    slopes = {"a": 0, "b": fit.params["g[b]:x"], "c": fit.params["g[c]:x"]}
    assert_allclose(cr.effect(fit, "x").params, PANEL.g[fit.resid.index].map(slopes).mean())


def test_dask_gives_the_same_fit():
    actual = cr.ols(EVENT_STUDY, dd.from_pandas(PANEL, npartitions=3)).fit("HC1")
    assert_fits_equal(actual, cr.ols(EVENT_STUDY, PANEL).fit("HC1"))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("i(year, ref=1900)", "no row in use has the reference level 1900"),
        ("i(year, -1)", r"write i\(year, ref=-1\)"),
        ("i(year, keep=1900)", "leave no indicator"),
        ("i(year, bin='bin::2')", "must map new levels"),
        ("i(year, bin={1: 1:3})", "no row has a level of the bin 1"),
        ("i(year, bin={1: 1980:1982, 2: 1982:1984})", "1982 under several names"),
        ("i(year, x, reference=1980)", "unexpected keyword argument 'reference'"),
        ("i(year, x, 1980, ref=1981)", "must have the form"),
        ("i()", "wrong arguments"),
        ("i(log(x), ref=NA)", "infinite or undefined"),
    ],
)
def test_invalid_arguments_raise(term, message):
    with assert_raises_error(message):
        cr.ols(f"y ~ {term}", PANEL).fit()


def test_reference_level_is_the_control_arm():
    actual = cr.difference_in_means("y ~ i(g, ref='b')", PANEL)
    expected = cr.ols("y ~ i(g, ref='b')", PANEL).fit()
    assert_allclose(actual.params, expected.params[list(actual.names)])


def test_treatment_with_several_references_raises():
    with assert_raises_error("several reference levels"):
        cr.difference_in_means("y ~ i(g, ref=c('b', 'c'))", PANEL)
