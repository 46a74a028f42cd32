"""The population estimand adds the variance of the mean of the row-level effects."""

import numpy as np
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error


def predict_effects(fit, data, variable, start=0, end=1):
    return fit.predict(data.assign(**{variable: end})) - fit.predict(
        data.assign(**{variable: start})
    )


def compute_added_covariance(fit, variable, **options):
    population = cr.effect(fit, variable, estimand="population", **options)
    return population.vcov - cr.effect(fit, variable, **options).vcov


def test_contrast_adds_the_variance_of_the_mean_effect(trial):
    fit = cr.ols("y ~ treat * (x1 + g)", trial).fit()
    effects = predict_effects(fit, trial, "treat")
    assert_allclose(compute_added_covariance(fit, "treat"), [[effects.var() / len(trial)]])


def test_slope_within_groups(trial):
    fit = cr.ols("y ~ x1 * g + I(x1^2)", trial).fit()
    slopes = (2 * fit.params["I(x1^2)"] * trial["x1"]).groupby(trial["g"])
    expected = np.diag(slopes.var() / slopes.size())
    assert_allclose(compute_added_covariance(fit, "x1", by="g"), expected, atol=1e-14)


def test_points_covary_and_versus_subtracts(trial):
    fit = cr.ols("y ~ treat * x1 * x2", trial).fit()
    effects = np.array([predict_effects(fit, trial.assign(x1=x1), "treat") for x1 in (0, 2)])
    assert_allclose(
        compute_added_covariance(fit, "treat", at={"x1": [0, 2]}), np.cov(effects) / len(trial)
    )
    added = compute_added_covariance(fit, "treat", at={"x1": 2}, versus={"x1": 0})
    assert_allclose(added, [[np.var(effects[1] - effects[0], ddof=1) / len(trial)]])


@pytest.mark.parametrize(("suffix", "weights"), [(" + cluster(id)", "one"), ("", "w")])
def test_clusters_and_weights_give_the_sandwich_of_a_mean(trial, suffix, weights):
    data = trial.assign(one=1.0)
    fit = cr.wls("y ~ treat * x1" + suffix, data, weights).fit()
    data["effect"] = predict_effects(fit, data, "treat")
    expected = cr.wls("effect ~ 1" + suffix, data, weights).fit().vcov
    assert_allclose(compute_added_covariance(fit, "treat"), expected)


def test_frequency_weights_equal_repeated_rows(trial):
    data = trial.assign(copies=1 + trial.index % 3)
    repeated = data.loc[data.index.repeat(data["copies"])].reset_index(drop=True)
    fits = cr.wls("y ~ treat * x1", data, "copies", True), cr.ols("y ~ treat * x1", repeated)
    assert_fits_equal(*(cr.effect(model.fit(), "treat", estimand="population") for model in fits))


@pytest.mark.parametrize(
    ("formula", "variable"),
    [("y ~ treat", "treat"), ("y ~ g", "g"), ("y ~ treat + block(g) + cluster(id)", "treat")],
)
def test_lin_agrees_with_effect(trial, formula, variable):
    sample = cr.lin(formula, trial, "x1 + x2")
    population = cr.lin(formula, trial, "x1 + x2", estimand="population")
    expected = cr.effect(sample, variable, estimand="population")
    names = [name for name in sample.names if name.startswith(variable) and ":" not in name]
    assert_allclose(population.cov_params().loc[names, names], expected.vcov)
    assert (population.bse[names] > sample.bse[names]).all()
    assert_fits_equal(cr.effect(population, variable, estimand="population"), expected)
    assert_fits_equal(population.with_cov(population.kind), population)


def test_predictions_do_not_depend_on_the_estimand(trial):
    fits = [cr.lin("y ~ treat", trial, "x1", estimand=name) for name in ("sample", "population")]
    assert_allclose(*(fit.get_prediction(trial.head()).summary_frame() for fit in fits))


@pytest.mark.parametrize("estimand", ["sample", "population"])
def test_summary_names_the_estimand(trial, estimand):
    fit = cr.lin("y ~ treat", trial, "x1", estimand=estimand)
    for result in (fit, cr.effect(fit, "treat", estimand=estimand)):
        assert f"{estimand} average" in str(result.summary())


def test_unknown_estimand_is_refused(trial):
    with assert_raises_error("estimand must be 'sample' or 'population', not 'ATE'"):
        cr.lin("y ~ treat", trial, "x1", estimand="ATE")
    with assert_raises_error("estimand must be"):
        cr.effect(cr.ols("y ~ treat", trial).fit(), "treat", estimand=None)


def test_serially_correlated_rows_are_refused(trial):
    fit = cr.ols("y ~ treat * x1", trial).fit("HAC", {"maxlags": 2})
    with assert_raises_error("independently sampled"):
        cr.effect(fit, "treat", estimand="population")
