"""HC2 and CR2 with many absorbed levels, against the regression on dummies."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.cov import many_levels
from causalreg.engine.fixed_effects import effect_solver, schur
from causalreg.engine.fixed_effects import projector as absorb
from causalreg.linalg import lanczos
from tests.support import assert_allclose, assert_fits_equal, assert_warns

FACTORS = ["firm", "worker + firm + year", "state + firm"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    worker, year = np.divmod(np.arange(300), 5)
    state = np.sqrt(worker * 2).astype(int)
    return pd.DataFrame(
        {
            "y": rng.normal(size=300) + rng.normal(size=60)[worker],
            "x": rng.normal(size=300),
            "d": 1.0 * (state % 3 == 1) * (year > 2),
            "one": 1.0 * (state == 6) * (year > 2),
            "w": rng.integers(1, 9, size=300),
            "firm": np.where(rng.random(300) < 0.5, worker // 3, rng.integers(20, size=300)),
            "worker": worker,
            "year": year,
            "state": state,
        }
    )


@pytest.fixture
def no_columns(monkeypatch):
    monkeypatch.setattr(absorb, "EXACT_LEVELS", 0)


@pytest.fixture(params=["inverse", "conjugate gradients"])
def solver(request, monkeypatch):
    if request.param == "conjugate gradients":
        monkeypatch.setattr(effect_solver, "MAX_INVERSE_LEVELS", 0)
        monkeypatch.setattr(schur, "DENSE_LEVELS", 0)


def fit_both(terms, factors, data, weights=None, kind=None):
    """Fit with the factors absorbed, and with their dummies."""
    dummies = " + ".join(f"C({factor})" for factor in factors.split(" + "))
    fits = []
    for formula in (f"y ~ {terms} | {factors}", f"y ~ {terms} + {dummies}"):
        model = cr.wls(formula, data, weights) if weights else cr.ols(formula, data)
        fits.append(model.fit(kind))
    return fits


def assert_same_inference(actual, expected):
    assert_allclose(actual.bse, expected.bse[actual.bse.index], 1e-7)
    assert_allclose(actual.dof, expected.dof[actual.bse.index], 1e-7)
    assert_allclose(actual.t_test("x + d").dof, expected.t_test("x + d").dof, 1e-7)
    assert_allclose(actual.f_test("x, d").pvalue, expected.f_test("x, d").pvalue, 1e-6)


@pytest.mark.filterwarnings("ignore:The standard error of 'C")
@pytest.mark.filterwarnings("ignore:The standard error of 'Intercept")
@pytest.mark.usefixtures("no_columns")
class TestAgainstDummies:
    @pytest.mark.parametrize(
        "cluster, weights", [("state", None), ("state", "w"), ("worker", None)]
    )
    @pytest.mark.parametrize("factors", FACTORS)
    def test_cr2(self, factors, cluster, weights, data):
        assert_same_inference(*fit_both(f"x + d + cluster({cluster})", factors, data, weights))

    def test_cr2_with_each_solver(self, solver, data):
        assert_same_inference(*fit_both("x + d + cluster(state)", "worker + firm + year", data))

    @pytest.mark.parametrize("factors", ["year", "state + year"])
    def test_cr2_on_compressed_rows(self, factors, data):
        rng = np.random.default_rng(1)
        tall = pd.concat([data] * 3).assign(y=rng.normal(size=900), x=rng.normal(size=900))
        assert_same_inference(*fit_both("x + d + cluster(state)", factors, tall))

    def test_cr3(self, data):
        actual, expected = fit_both("x + d + cluster(state)", "worker + firm", data, "w", "CR3")
        assert_allclose(actual.bse, expected.bse[["x", "d"]], 1e-7)

    @pytest.mark.parametrize("weights", [None, "w"])
    @pytest.mark.parametrize("factors", FACTORS)
    def test_approximate_cr2_is_close(self, factors, weights, data, monkeypatch):
        monkeypatch.setattr(many_levels, "_MAX_EXACT_COST", 0)
        actual, expected = fit_both("x + d + cluster(worker)", factors, data, weights)
        assert_allclose(actual.bse, expected.bse[["x", "d"]], 0.04)
        assert_allclose(actual.dof, expected.dof[["x", "d"]], 0.25)


@pytest.mark.usefixtures("no_columns")
def test_frequency_weights_equal_repeated_rows(data):
    formula = "y ~ x + d + cluster(state) | worker + firm"
    repeated = cr.ols(formula, data.loc[data.index.repeat(data.w)]).fit()
    assert_fits_equal(cr.wls(formula, data, "w", frequency=True).fit(), repeated)


@pytest.mark.usefixtures("no_columns")
def test_approximate_cr2_ignores_row_order_labels_and_units(data, monkeypatch):
    monkeypatch.setattr(many_levels, "_MAX_EXACT_COST", 0)
    changed = data.sample(frac=1, random_state=0).assign(firm=-data.firm, x=5 * data.x + 2)
    formula = "y ~ x + d + cluster(worker) | worker + firm"
    fit = cr.ols(formula, data).fit()
    assert "approximate" in str(fit.summary())
    assert_allclose(cr.ols(formula, changed).fit().pvalues, fit.pvalues)


@pytest.mark.usefixtures("no_columns", "solver")
@pytest.mark.parametrize("cost_limit", [0, 1e9])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("kind", ["CR1", "CR2"])
def test_one_treated_cluster_is_detected(kind, weights, cost_limit, data, monkeypatch):
    monkeypatch.setattr(many_levels, "_MAX_EXACT_COST", cost_limit)
    formula = "y ~ x + one + cluster(state) | worker + year"
    with assert_warns("'one'.*single cluster of state"):
        fit = (cr.wls(formula, data, weights) if weights else cr.ols(formula, data)).fit(kind)
    assert fit.bse.isna().tolist() == [False, kind == "CR2"]


@pytest.mark.usefixtures("no_columns")
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("factors", ["worker + firm", "worker + firm + year"])
def test_hc2_equals_the_regression_on_dummies(factors, weights, data):
    actual, expected = fit_both("x + d", factors, data, weights, "HC2")
    assert_allclose(actual.bse, expected.bse[["x", "d"]])
    ratios = actual.dof / expected.dof[["x", "d"]]
    joint_ratio = actual.f_test("x, d").df_denom / expected.f_test("x, d").df_denom
    assert all(0.7 < ratio <= 1 for ratio in [*ratios, joint_ratio])


@pytest.mark.usefixtures("no_columns")
@pytest.mark.parametrize("weights", [None, "w"])
def test_approximate_hc2_is_close(weights, data, monkeypatch):
    monkeypatch.setattr(effect_solver, "MAX_INVERSE_LEVELS", 0)
    actual, expected = fit_both("x + d", "worker + firm", data, weights, "HC2")
    assert "approximate" in str(actual.summary())
    assert_allclose(actual.bse, expected.bse[["x", "d"]], 0.01)


@pytest.mark.usefixtures("no_columns", "solver")
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("kind", ["HC1", "HC2"])
def test_one_treated_row_is_detected(kind, weights, data):
    data, formula = data.assign(one=1.0 * (data.index == 7)), "y ~ x + one | worker + firm"
    with assert_warns("'one'.*leverage 1"):
        fit = (cr.wls(formula, data, weights) if weights else cr.ols(formula, data)).fit(kind)
    assert fit.bse.isna().tolist() == [False, kind == "HC2"]


@pytest.mark.usefixtures("no_columns")
def test_cr2_falls_back_to_explicit_matrices_when_lanczos_is_slow(data, monkeypatch):
    model = cr.wls("y ~ x + d + cluster(state) | worker + firm", data, "w")
    expected = model.fit()
    monkeypatch.setattr(lanczos, "_MIN_ITERATIONS", 0)
    assert_fits_equal(model.fit(), expected, 1e-7)
