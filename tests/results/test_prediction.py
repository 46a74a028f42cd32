import pickle

import numpy as np
import pytest

import causalreg as cr
from causalreg.results import prediction
from tests.support import assert_allclose, assert_raises_error, load_reference_values

FORMULA = "y ~ treat * x1 + g + I(x2^2)"


@pytest.mark.parametrize(
    "case", load_reference_values("model_based")["cases"], ids=["plain", "weighted"]
)
def test_against_r(trial, case):
    trial["w"] **= case["weighted"]
    fit, expected = cr.wls(f"{FORMULA} + cluster(id)", trial, "w").fit(), case["prediction"]
    new = trial[:6].assign(x1=[-4, -1, 0, 0.5, 1, 6])
    for kind, values in expected["kinds"].items():
        actual = pickle.loads(pickle.dumps(fit.with_cov(kind).get_prediction(new)))
        assert_allclose(actual.predicted_mean, values["estimate"])
        assert_allclose(actual.se_mean, values["se"])
        assert_allclose(actual.dof, values["df"])
    frame = fit.with_cov("classical").get_prediction(new, "w").summary_frame(alpha=0.1)
    assert_allclose(frame[["mean", "mean_ci_lower", "mean_ci_upper"]], expected["mean"])
    assert_allclose(frame[["mean", "obs_ci_lower", "obs_ci_upper"]], expected["obs"])


def test_error_variance_without_weights(trial):
    fit = cr.wls(FORMULA, trial, "w").fit()
    actual = fit.get_prediction()
    assert_allclose(
        actual.se_obs**2 - actual.se_mean**2, np.average(fit.resid**2, weights=trial.w) * 240 / 233
    )


def test_frequencies_equal_repeated_rows(trial):
    short = cr.wls(FORMULA, trial, "f", frequency=True).fit()
    long = cr.ols(FORMULA, trial.loc[trial.index.repeat(trial.f)]).fit()
    assert_allclose(*(fit.get_prediction(trial[:5]).summary_frame() for fit in (short, long)))


def test_missing_values_keep_their_rows(trial):
    trial.loc[2, "x1"] = np.nan
    fit = cr.ols(FORMULA, trial).fit()
    frame = fit.get_prediction(trial[:5], weights=np.ones(5)).summary_frame()
    assert frame.isna().all(axis=1).tolist() == [False, False, True, False, False]
    assert_allclose(frame.dropna(), fit.get_prediction(weights=1).summary_frame()[:4])
    assert fit.get_prediction(trial[2:3]).summary_frame().isna().all(axis=None)
    assert fit.get_prediction(trial[:0]).summary_frame().shape == (0, 6)


def test_df_past_the_cost_limit(trial, monkeypatch):
    fit = cr.ols("y ~ x1 + cluster(id)", trial).fit()
    exact = fit.get_prediction(trial).dof
    monkeypatch.setattr(prediction, "_MAX_DF_COST", 0)
    bound = fit.get_prediction(trial).dof
    assert bound.nunique() == 1 and exact.min() <= bound[0] <= exact.quantile(0.05)
    repeated = trial.loc[trial.index[:50].repeat(100)]
    assert_allclose(fit.get_prediction(repeated).dof, exact[repeated.index])


@pytest.mark.parametrize(
    ("formula", "weights", "alpha", "message"),
    [
        ("y ~ x1 | id", None, 0.05, "absorbed effects do not have"),
        ("y ~ x1", 0, 0.05, "not positive"),
        ("y ~ x1", None, 95, "alpha"),
    ],
    ids=["absorbed", "weights", "alpha"],
)
def test_invalid_arguments_raise(trial, formula, weights, alpha, message):
    fit = cr.ols(formula, trial).fit()
    with assert_raises_error(message):
        fit.get_prediction(trial, weights).summary_frame(alpha)


def test_df_past_the_cost_limit_allow_for_a_rare_group(monkeypatch):
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=200), "x": rng.normal(size=200), "rare": np.arange(200) < 3}
    new = {"x": 5 * rng.normal(size=5000), "rare": np.arange(5000) == 0}
    new["x"][0] = 0
    fit = cr.ols("y ~ x + rare", data).fit()
    exact = fit.get_prediction(new).dof
    monkeypatch.setattr(prediction, "_MAX_DF_COST", 0)
    assert_allclose(fit.get_prediction(new).dof[0], exact[0])
