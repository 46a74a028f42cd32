"""LIML, Fuller's estimator and the reduced form."""

import pytest

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    load_reference_values,
)

CARD = "lwage ~ [educ ~ nearc2 + nearc4] + exper + expersq + black + south + smsa"
FORMULA = "y ~ x1 + [d1 ~ z1 + z2 + x2]"


@pytest.mark.parametrize("case", load_reference_values("k_class")["cases"])
def test_agrees_with_linearmodels(trial, case):
    options = {"method": "fuller", "fuller_constant": case["constant"]}
    formula = case["formula"] + " + cluster(id)"
    fit = cr.iv(formula, trial, case["weights"], **options).fit()
    names = list(case["params"])
    assert_allclose(fit.params[names], list(case["params"].values()))
    for kind in ("classical", "HC1", "CR1"):
        assert_allclose(fit.with_cov(kind).bse[names], list(case[kind].values()))


@pytest.mark.parametrize(("method", "expected"), [("liml", 0.17463797), ("fuller", 0.16879937)])
def test_card_estimates(method, expected):
    fit = cr.iv(CARD, cr.datasets.load("card"), method=method).fit()
    assert_allclose(fit.params["educ"], expected, 0, 5e-9)


def test_exactly_identified_liml_is_two_stage(trial):
    formula = "y ~ x1 + [d1 ~ z1]"
    assert_fits_equal(cr.iv(formula, trial, method="liml").fit(), cr.iv(formula, trial).fit())


@pytest.mark.parametrize("suffix", ["", " + cluster(id)", " + cluster(id, year)"])
def test_weak_instrument_tests_do_not_depend_on_the_method(trial, suffix):
    liml, two_stage = (cr.iv(FORMULA + suffix, trial, method=m).fit() for m in ("liml", "2sls"))
    assert liml.inverted_tests
    assert_allclose(liml.pvalues["d1"], two_stage.pvalues["d1"], 1e-6)
    assert_allclose(liml.conf_int().loc["d1"], two_stage.conf_int().loc["d1"], 1e-5)


def test_diagnostics_do_not_depend_on_the_method(trial):
    liml, two_stage = (cr.iv(FORMULA, trial, method=m).fit() for m in ("liml", "2sls"))
    assert_allclose(cr.iv_diagnostics(liml), cr.iv_diagnostics(two_stage), equal_nan=True)


def test_absorbed_effects_equal_dummies(trial):
    absorbed = cr.iv(FORMULA + " | year", trial, "w", method="fuller").fit()
    dummies = cr.iv(FORMULA + " + C(year)", trial, "w", method="fuller").fit()
    for name in ("params", "bse"):
        assert_allclose(getattr(absorbed, name), getattr(dummies, name)[["x1", "d1"]])


def test_full_compliance_gives_least_squares(trial):
    data = trial.assign(d=trial.z1 + trial.z2)
    fit = cr.iv("y ~ [d ~ z1 + z2]", data, method="liml").fit("classical")
    assert_fits_equal(fit, cr.ols("y ~ d", data).fit("classical"))


def test_residuals_and_ssr_use_the_observed_regressors(trial):
    fit = cr.iv(FORMULA, trial, method="liml").fit()
    expected = trial.y - fit.model.exog @ fit.params
    assert_allclose(fit.resid, expected)
    assert_allclose(fit.ssr, expected @ expected)


@pytest.mark.parametrize("kind", ["CR3", "Jackknife", "Bootstrap"])
def test_refitting_kinds_raise(trial, kind):
    with assert_raises_error("refits two-stage least squares"):
        cr.iv(FORMULA + " + cluster(id)", trial, method="liml").fit(kind)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gmm"}, "method must be"),
        ({"fuller_constant": 4}, "needs method='fuller'"),
        ({"method": "fuller", "fuller_constant": -1}, "fuller_constant must be"),
    ],
)
def test_invalid_arguments_raise(trial, options, message):
    with assert_raises_error(message):
        cr.iv(FORMULA, trial, **options)


def test_reduced_form_equals_the_regression_on_the_instruments(trial):
    suffix = " + offset(d2) + cluster(id) | year"
    data = trial.assign(d1=trial.d1.where(trial.index > 4))
    reduced = cr.fit_reduced_form(cr.iv(FORMULA + suffix, data, "w").fit())
    expected = cr.wls("y ~ x1 + z1 + z2 + x2" + suffix, data.dropna(), "w").fit("CR2")
    assert_fits_equal(reduced, expected)


def test_reduced_form_needs_instruments(trial):
    with assert_raises_error("fit_reduced_form needs a fit with instruments"):
        cr.fit_reduced_form(cr.ols("y ~ x1", trial).fit())
