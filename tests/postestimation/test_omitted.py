import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error, assert_warns

LONG = "y ~ x1 + x2"


def decompose_bias(short, long, data, *weights):
    fits = ((cr.wls if weights else cr.ols)(f, data, *weights).fit("HC1") for f in (short, long))
    return cr.omitted_variable_bias(*fits)


@pytest.mark.parametrize("weights", [(), ("w",), ("f", True)])
def test_gamma_and_delta_are_regressions(trial, weights):
    actual = decompose_bias("y ~ treat + x1", "y ~ g + x1 + log(x2) + treat", trial, *weights)
    root = np.sqrt(trial[weights[0]].to_numpy()) if weights else np.ones(len(trial))
    x = np.column_stack([np.ones(len(trial)), trial.treat, trial.x1]) * root[:, None]
    levels = sorted(set(trial.g))[1:]
    u = np.column_stack([*(trial.g == g for g in levels), np.log(trial.x2)]) * root[:, None]
    long = np.linalg.lstsq(np.hstack([x, u]), trial.y * root)[0]
    assert_allclose(actual.short, np.linalg.lstsq(x, trial.y * root)[0])
    assert_allclose([*actual.long, *actual.gamma], long)
    assert_allclose(actual.delta, np.linalg.lstsq(x, u)[0])
    assert_allclose(actual.contributions.sum(axis=1), actual.bias)
    assert_allclose(actual.tidy().groupby("term", sort=False).contribution.sum(), actual.bias)
    assert_allclose(actual.to_frame()[["from g", "from log(x2)"]].sum(axis=1), actual.bias)


def test_bias_matches_the_formula_in_simulation():
    """With one regressor it tends to γ · Cor(U, X) · sd(U) / sd(X)."""
    rng, gamma, correlation, spread, biases = np.random.default_rng(0), 1.5, 0.6, 2.0, []
    for _ in range(60):
        x, independent_part, noise = rng.normal(size=(3, 2000))
        u = spread * (correlation * x + np.sqrt(1 - correlation**2) * independent_part)
        data = pd.DataFrame({"x": 3 * x, "u": u, "y": 3 * x + gamma * u + noise})
        actual = decompose_bias("y ~ x", "y ~ x + u", data)
        biases.append([actual.short["x"] - 1, actual.bias["x"]])
    error = np.std(biases, axis=0).max() / np.sqrt(len(biases))
    assert_allclose(np.mean(biases, axis=0), gamma * correlation * spread / 3, atol=3 * error)


def test_the_sample_is_common(trial):
    formulas = "y ~ treat * center(x1)", "y ~ center(x1) * treat + x2"
    trial.loc[::7, "x2"] = np.nan
    expected = decompose_bias(*formulas, trial.dropna()).to_frame()
    for data in (trial, trial.set_axis(trial.id), pl.from_pandas(trial)):
        actual = decompose_bias(*formulas, data)
        assert_allclose(actual.to_frame(), expected)
        assert "short regression is fitted again without 35 rows" in repr(actual)
    short, long = cr.ols(formulas[0], trial).fit(), cr.ols(formulas[1], trial.dropna()).fit()
    actual = cr.omitted_variable_bias(short, long)
    assert_allclose(pickle.loads(pickle.dumps(actual)).to_frame(), expected)
    assert actual.nobs == long.nobs


@pytest.mark.parametrize("kept", ["", "year"])
def test_absorbed_effects_equal_dummies(trial, kept):
    plus, bar = (f" + factor({kept})", f" | {kept}") if kept else ("", "")
    expected = decompose_bias(f"y ~ x1{plus}", f"y ~ x1 + x2 + g{plus}", trial, "w").to_frame()
    long = "y ~ x1 + x2 | g" + bar.replace("|", "+")
    assert_allclose(
        decompose_bias(f"y ~ x1{bar}", long, trial, "w").to_frame().loc["x1"], expected.loc["x1"]
    )


def test_collinear_columns(trial):
    with assert_warns("collinear"):
        actual = decompose_bias(
            "y ~ treat + x1 + I(2 * x1)", "y ~ treat + x1 + I(2 * x1) | id", trial
        )
    assert actual.bias.isna().to_dict() == {"Intercept": True, "treat": True, "x1": False}
    assert_allclose(actual.contributions.loc["x1"], actual.bias["x1"])


@pytest.mark.parametrize(
    ("fit_long", "message"),
    [
        (lambda d: cr.ols("y ~ x1", d).fit(), "adds nothing"),
        (lambda d: cr.ols(LONG, d), "fitted regression"),
        (lambda d: cr.ols("y ~ x2 + z1", d).fit(), "not nested"),
        (lambda d: cr.ols("z1 ~ x1 + x2", d).fit(), "outcomes"),
        (lambda d: cr.ols(f"{LONG} + offset(z1)", d).fit(), "offsets"),
        (lambda d: cr.wls(LONG, d, "w").fit(), "different weights"),
        (lambda d: cr.ols(LONG, d.assign(x1=d.z1)).fit(), "differ in value"),
        (lambda d: cr.ols(LONG, d[:50].set_axis(range(900, 950))).fit(), "no rows in common"),
        (lambda d: cr.iv("y ~ x1 + [d1 ~ z1]", d).fit(), "not available after iv"),
        (lambda d: cr.eiv(LONG, d, {"x1": 0.9}).fit(), "not available after eiv"),
    ],
)
def test_incomparable_fits_raise(trial, fit_long, message):
    with assert_raises_error(message):
        cr.omitted_variable_bias(cr.ols("y ~ x1", trial).fit(), fit_long(trial))


def test_long_fit_must_absorb_the_short_fits_factors(trial):
    with assert_raises_error(r"lacks '\| g'"):
        decompose_bias("y ~ x1 | g", LONG, trial)
