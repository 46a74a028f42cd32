"""What the functions of a fit report when its instruments are weak."""

import numpy as np
import pytest

import causalreg as cr
from tests.support import assert_raises_error, assert_warns


@pytest.fixture(scope="module")
def data():
    z, x, noise, first_error, error = np.random.default_rng(0).normal(size=(5, 300))
    d = 0.2 * z + x + first_error
    return {"y": d + first_error + error, "d": d, "z": z, "x": x, "noise": noise}


@pytest.fixture(scope="module")
def fit(data):
    return cr.iv("y ~ x + noise + [d ~ z]", data).fit()


def test_compare_cov_shows_the_fits_own_test(fit):
    row = cr.compare_cov(fit, "d").to_frame().loc["HC2"]
    assert row["p_value"] == pytest.approx(fit.pvalues["d"])
    assert row["conf_low"] == pytest.approx(fit.conf_int().loc["d", 0])


def test_note_names_the_controls_that_predict_the_endogenous_regressor(fit):
    assert fit.about.notes[-1].startswith("The t test of 'x' can reject too often")


def test_prediction_intervals_warn(fit):
    with assert_warns("prediction intervals can be too short"):
        fit.get_prediction()


def test_population_effect_is_refused_if_it_varies_with_a_covariate(data):
    fit = cr.iv("y ~ x * [d ~ z]", data).fit()
    with assert_raises_error("no valid test with weak instruments"):
        cr.effect(fit, "d", estimand="population")


def test_constant_population_effect_keeps_the_robust_test(fit):
    effect = cr.effect(fit, "d", estimand="population")
    assert effect.pvalues.iloc[0] == pytest.approx(fit.pvalues["d"])
