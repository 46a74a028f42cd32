import numpy as np
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error, load_reference_values

FORMULA = "y ~ treat * x1 + g + I(x2^2)"
CASES = pytest.mark.parametrize(
    "case", load_reference_values("model_based")["cases"], ids=["plain", "weighted"]
)


def compute_diagnostics(fit, **options):
    return cr.diagnostics(fit, **options)[["statistic", "p_value"]]


@CASES
def test_against_lmtest(trial, case):
    trial["w"] **= case["weighted"]
    fit, expected = cr.wls(FORMULA, trial, "w").fit(), case["diagnostics"]
    names = ["pagan", "white", "godfrey", "watson", "reset"]
    assert_allclose(compute_diagnostics(fit, lags=3), [expected[name] for name in names])
    ordered = compute_diagnostics(fit, order_by=trial.z1 + 1e-7 * trial.index)
    assert_allclose(ordered.loc["Durbin-Watson"], expected["ordered"])
    short = cr.wls(FORMULA, trial[:40], "w").fit()
    assert_allclose(compute_diagnostics(short).loc["Durbin-Watson"], expected["exact"])


@CASES
def test_vif_against_car(trial, case):
    trial["w"] **= case["weighted"]
    assert_allclose(
        cr.vif(cr.wls("y ~ x1 + d1 + z1 + treat", trial, "w").fit()), case["vif"]["columns"]
    )
    assert_allclose(cr.vif(cr.wls(FORMULA, trial, "w").fit(), by_term=True), case["vif"]["terms"])


def test_vif_within_and_collinear(trial):
    with pytest.warns(cr.CausalregWarning):
        actual = cr.vif(cr.ols("y ~ x1 + d1 + treat | id", trial).fit())
    expected = 1 / (1 - cr.ols("x1 ~ d1 | id", trial).fit().rsquared_within)
    assert_allclose(actual, [expected, expected, np.nan], equal_nan=True)


def test_offsets_and_scales_do_not_matter(trial):
    formula = "y ~ x1 + x2 + I(x2^2) + treat"
    rescaled = trial.assign(x1=1e9 + 1e3 * trial.x1, x2=trial.x2 + 2000, y=1e-9 * (trial.y + 1e4))
    assert_allclose(
        compute_diagnostics(cr.ols(formula, rescaled).fit()),
        compute_diagnostics(cr.ols(formula, trial).fit()),
        1e-6,
    )


def test_frequencies_and_absorbed_effects(trial):
    short = compute_diagnostics(cr.wls(FORMULA, trial, "f", frequency=True).fit()).dropna()
    long = compute_diagnostics(cr.ols(FORMULA, trial.loc[trial.index.repeat(trial.f)]).fit())
    assert_allclose(short, long.loc[["Breusch-Pagan", "White", "RESET"]])
    absorbed, dummies = (cr.wls(f"y ~ x1 {sign} C(year)", trial, "w").fit() for sign in "|+")
    assert_allclose(
        compute_diagnostics(absorbed).loc["RESET"], compute_diagnostics(dummies).loc["RESET"]
    )


def test_tests_that_do_not_exist(trial):
    report = cr.diagnostics(cr.ols("y ~ treat * h", trial).fit())
    assert np.isnan(report.loc["RESET", "p_value"]) and "RESET: not available" in str(report)
    assert cr.diagnostics(cr.ols("y ~ 1", trial).fit())["p_value"].count() == 2
    assert "fitted values" in str(cr.diagnostics(cr.ols("y ~ x1 + x2 + z1 + z2", trial[:12]).fit()))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"order_by": "year"}, "repeated values"), ({"lags": 0}, "lags must be an integer")],
)
def test_invalid_arguments_raise(trial, options, message):
    with assert_raises_error(message):
        cr.diagnostics(cr.ols("y ~ x1", trial).fit(), **options)


def test_iv_is_referred_to_its_own_diagnostics(trial):
    with assert_raises_error("iv_diagnostics"):
        cr.diagnostics(cr.iv("y ~ [d1 ~ z1]", trial).fit())
