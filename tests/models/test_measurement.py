import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal

FORMULA = "y ~ x1 + x2 + treat"


def solve_by_moments(data, w, reliability, variance):
    """Solve the corrected normal equations from the weighted covariance matrix."""
    columns = data[["x1", "x2", "treat", "y"]].to_numpy()
    moments = np.cov(columns.T, aweights=w, ddof=0)
    left = moments[:3, :3] - np.diag([(1 - reliability) * moments[0, 0], variance, 0])
    slopes, means = np.linalg.solve(left, moments[:3, 3]), np.average(columns, 0, w)
    return np.array([means[3] - means[:3] @ slopes, *slopes])


@pytest.mark.parametrize("weights", [None, "w"])
def test_sandwich_is_the_infinitesimal_jackknife(trial, weights):
    """Differentiating the estimate by each row's weight shows all that it depends on."""
    w, n = trial[weights].to_numpy() if weights else np.ones(len(trial)), len(trial)
    steps = 1e-5 * np.eye(n)
    changes = [
        [solve_by_moments(trial, w * (1 + s), 0.8, 0) for s in side] for side in (steps, -steps)
    ]
    influence = np.subtract(*changes) / 2e-5
    fit = cr.eiv(FORMULA, trial, {"x1": 0.8}, weights=weights).fit("HC1")
    assert_allclose(fit.params, solve_by_moments(trial, w, 0.8, 0))
    assert_allclose(fit.cov_params(), influence.T @ influence * n / (n - 4), 1e-6)
    assert_allclose(fit.with_cov("HC0").cov_params(), influence.T @ influence, 1e-6)
    sums = pd.DataFrame(influence).groupby(trial.id).sum().to_numpy()
    clustered = cr.eiv(FORMULA + " + cluster(id)", trial, {"x1": 0.8}, weights=weights).fit("CR1")
    assert_allclose(clustered.cov_params(), sums.T @ sums * 24 / 23 * (n - 1) / (n - 4), 1e-6)
    assert (clustered.cov_type, clustered.dof.iloc[0]) == ("CR1", 23)
    assert_allclose(fit.ssr, w @ fit.resid**2)


def test_a_known_variance_is_not_estimated(trial):
    n, fit = len(trial), cr.eiv(FORMULA, trial, error_variance={"x2": 0.2}).fit("HC0")
    assert_allclose(fit.params, solve_by_moments(trial, None, 1, 0.2 * (n - 1) / n))
    x, share = fit.model.exog.to_numpy(), np.diag([0, 0, 0.2 * (n - 1) / n, 0])
    scores = x * fit.resid.to_numpy()[:, None] + share @ fit.params
    influence = np.linalg.solve(x.T @ x - n * share, scores.T)
    assert_allclose(fit.cov_params(), influence @ influence.T)
    both = cr.eiv(FORMULA, trial, {"x1": 0.8}, {"x2": 0.2}).fit()
    assert_allclose(both.params, solve_by_moments(trial, None, 0.8, 0.2 * (n - 1) / n))


def test_serial_kinds_use_the_corrected_scores(trial):
    fit = cr.eiv(FORMULA, trial, {"x1": 0.8}).fit("HC0")
    assert_allclose(fit.with_cov(cr.cov.HAC(0)).bse, fit.bse)
    by_year = fit.with_cov("CR0", {"groups": "year"})
    assert_allclose(fit.with_cov(cr.cov.DriscollKraay("year", 0)).bse, by_year.bse)


def test_reliability_of_one_equals_ols(trial):
    assert_fits_equal(
        cr.eiv(FORMULA, trial, {"x1": 1}).fit("HC1"), cr.ols(FORMULA, trial).fit("HC1")
    )


def test_single_regressor_is_divided_by_reliability(trial):
    uncorrected = cr.ols("y ~ x1", trial).fit("HC1")
    corrected = cr.eiv("y ~ x1", trial, {"x1": 0.8}).fit("HC1")
    assert_allclose(corrected.params["x1"], uncorrected.params["x1"] / 0.8)
    assert_allclose(corrected.bse["x1"], uncorrected.bse["x1"] / 0.8)


@pytest.mark.parametrize("weights", [None, "w"])
def test_absorbed_effects_equal_dummies(trial, weights):
    fits = [
        cr.eiv(formula, trial, {"x1": 0.9}, {"x2": 0.1}, weights).fit()
        for formula in ("y ~ x1 + x2 | id + g", "y ~ x1 + x2 + factor(id) + g")
    ]
    assert_allclose(fits[0].params, fits[1].params[["x1", "x2"]])
    assert_allclose(fits[0].bse, fits[1].bse[["x1", "x2"]])
    assert_allclose(fits[0].predict(trial), fits[1].fittedvalues)


def draw_sample(rng, n=600):
    """True x has variance 4 and error variance 1.5; the equation's error is heteroskedastic."""
    ids = np.arange(n) // 3
    row_part, z, equation_error, error = rng.normal(size=(4, n))
    shared, shock = rng.normal(size=(2, n // 3))[:, ids]
    true = np.sqrt(2) * row_part + z + shared
    y = 2 * true - z + equation_error * (1 + np.abs(row_part))
    x = true + np.sqrt(1.5) * error
    return pd.DataFrame({"x": x, "z": z, "id": ids, "y": y, "panel": y + shared + shock})


def test_attenuation_matches_the_formula_and_is_removed():
    data, reliability = draw_sample(np.random.default_rng(0), 300_000), 4 / 5.5
    data["y"] += data.z  # z is now irrelevant
    assert_allclose(cr.ols("y ~ x", data).fit("HC1").params["x"], 2 * reliability, 0.005)
    assert_allclose(cr.theory.attenuation(4, 1.5, coef=2, r2=1 / 4), 2 * 3 / 4.5)
    # A covariate makes it worse: only x's variance given z, 3, is signal. z takes up the loss.
    assert_allclose(
        cr.ols("y ~ x + z", data).fit("HC1").params[1:], [2 * 3 / 4.5, 2 * 1.5 / 4.5], 0.02
    )
    assert_allclose(
        cr.eiv("y ~ x + z", data, {"x": reliability}).fit().params, [0, 2, 0], atol=0.02
    )


@pytest.mark.parametrize(
    ("formula", "errors"),
    [
        ("y ~ x + z", {"reliability": {"x": 4 / 5.5}}),
        ("y ~ x + z", {"error_variance": {"x": 1.5}}),
        ("panel ~ x + z + cluster(id) | id", {"reliability": {"x": 4 / 5.5}}),
        ("panel ~ x + z | id", {"error_variance": {"x": 1.5}}),
    ],
)
def test_intervals_cover(formula, errors):
    rng, rows = np.random.default_rng(1), []
    for _ in range(600):
        fit = cr.eiv(formula, draw_sample(rng), **errors).fit()
        rows.append([fit.values[-2] - 2, np.sqrt(fit.vcov[-2, -2])])
    errors, std_errors = np.transpose(rows)
    assert abs(errors.mean()) < 0.25 * errors.std()
    assert 0.92 < np.mean(np.abs(errors) < 1.96 * std_errors) < 0.98
    assert_allclose(std_errors.mean(), errors.std(), 0.1)


def test_two_large_factors(trial):
    """Past the limit on leverage, the correction still counts every absorbed level."""
    rng = np.random.default_rng(2)
    data = draw_sample(rng, 9000).assign(firm=rng.integers(600, size=9000))
    formula = "panel ~ x + z | id + firm"
    fit = cr.eiv(formula, data, error_variance={"x": 1.5}).fit()
    assert abs(fit.params["x"] - 2) < 2 * fit.bse["x"] < 0.2
    with pytest.raises(cr.CausalregError, match="limited to 500"):
        cr.eiv(formula, data, error_variance={"x": 1.5}, weights=data.z**2).fit()


def get_feasible_limits(*arguments, **options):
    with pytest.raises(cr.CausalregError, match="feasible") as caught:
        cr.eiv(*arguments, **options).fit()
    matches = re.findall(r"of '(\w+)' is (\d+\.?\d*)", str(caught.value))
    return {name: float(value) for name, value in matches}


def test_infeasible_error_reports_limit(trial):
    other = cr.ols("x1 ~ x2 + treat + y", trial).fit()
    lowest = get_feasible_limits(FORMULA, trial, {"x1": 0.01})["x1"]
    assert other.rsquared < lowest < other.rsquared + 0.001
    highest = get_feasible_limits(FORMULA, trial, error_variance={"x1": 99})["x1"]
    assert 0.99 < highest / (other.ssr / (len(trial) - 1)) < 1
    for requested in ({"x1": 0.01, "x2": 0.7}, {"x1": 0.001, "x2": 0.001}):
        suggested = requested | get_feasible_limits(FORMULA, trial, requested)
        cr.eiv(FORMULA, trial, suggested).fit()
        get_feasible_limits(
            FORMULA, trial, {name: value - 0.002 for name, value in suggested.items()}
        )


@pytest.mark.parametrize(
    ("formula", "errors", "message"),
    [
        (FORMULA, [], "needs reliability"),
        (FORMULA, [0.8], "must map"),
        (FORMULA, [{"x1": 0}], "above 0"),
        (FORMULA, [{"x1": 80}], "at most 1"),
        (FORMULA, [{"x1": "0.8"}], "must be a finite number"),
        (FORMULA, [None, {"x1": -1}], "at least 0"),
        (FORMULA, [{"x1": 0.8}, {"x1": 0.1}], "only one"),
        (FORMULA, [{"X1": 0.8}], "Did you mean 'x1'"),
        (FORMULA, [{"y": 0.8}], "not a regressor"),
        ("y ~ log(x2)", [{"x2": 0.8}], r"'log\(x2\)'"),
        ("y ~ g", [{"g": 0.8}], "single numeric"),
        ("y ~ poly(x1, 2)", [{"poly(x1, 2)": 0.8}], "single numeric"),
        ("y ~ x1 * treat", [{"x1": 0.8}], "also enters 'x1:treat'"),
        ("y ~ x1 + I(x1^2)", [{"x1": 0.8}], "also enters"),
        ("y - x1 ~ x1", [{"x1": 0.8}], "also enters"),
        ("y ~ x1 + copy", [{"x1": 0.8}], "collinear"),
        ("copy ~ x1", [{"x1": 0.8}], "perfect"),
        ("y ~ x1 + [d1 ~ z1]", [{"x1": 0.8}], "Use iv"),
    ],
)
def test_invalid_arguments_raise(trial, formula, errors, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.eiv(formula, trial.assign(copy=2 * trial.x1), *errors).fit()


def test_misclassification_is_not_classical(trial):
    with pytest.warns(cr.CausalregWarning, match="misclassification"):
        cr.eiv(FORMULA, trial, {"treat": 0.9})


@pytest.mark.parametrize("kind", ["classical", "HC3", "CR2", "CR3", "Bootstrap"])
def test_kinds_that_ignore_the_correction_are_refused(trial, kind):
    model = cr.eiv(FORMULA + " + cluster(id)", trial, {"x1": 0.8})
    for apply_kind in (model.fit, model.fit().with_cov):
        with pytest.raises(cr.CausalregError, match="would ignore"):
            apply_kind(kind)


def fit_eiv(data, formula=FORMULA):
    return cr.eiv(formula, data, {"x1": 0.8}).fit()


def test_polars_input_with_missing_values(trial):
    trial.loc[::9, "x2"] = np.nan
    assert_fits_equal(fit_eiv(pl.from_pandas(trial)), fit_eiv(trial.dropna()))


def test_unpickled_fit_accepts_its_kind(trial):
    expected = fit_eiv(trial)
    assert_fits_equal(pickle.loads(pickle.dumps(expected)).with_cov(expected.kind), expected)


def test_statistics_ignore_units_and_origin(trial):
    actual = fit_eiv(trial.assign(x1=1e3 * trial.x1 + 1e9))
    assert_allclose(actual.tvalues[1:], fit_eiv(trial).tvalues[1:], 1e-7)


def test_collinear_column_is_dropped(trial):
    with pytest.warns(cr.CausalregWarning, match="collinear"):
        assert_allclose(fit_eiv(trial, FORMULA + " + I(1 - treat)").bse[:4], fit_eiv(trial).bse)


def test_too_few_rows_raise(trial):
    with pytest.raises(cr.CausalregError, match="Too few rows"):
        fit_eiv(trial[:3])


def test_single_treated_cluster_warns(trial):
    with pytest.warns(cr.CausalregWarning, match="single cluster"):
        fit_eiv(trial.assign(one=trial.id == 3), "y ~ x1 + one + cluster(id)")


def test_summary_states_reliability(trial):
    assert "x1 (reliability 0.8)" in repr(fit_eiv(trial))
