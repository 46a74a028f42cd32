"""Absorbed fixed effects: fixest's numbers, and equality with the dummy regression."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causalreg as cr
from causalreg.engine.fixed_effects import schur
from tests.support import assert_allclose, assert_fits_equal, load_reference_values


@pytest.mark.parametrize(
    "case", load_reference_values("absorbed_iv")["absorbed"], ids=lambda c: c["formula"]
)
def test_estimates_match_fixest(case, trial):
    data = trial.assign(room=trial.id.astype(str) + trial.h)
    formula = f"{case['formula']} + cluster({case['cluster']})"
    model = cr.wls(formula, data, "w") if case["weighted"] else cr.ols(formula, data)
    fit = model.fit("CR1")
    assert fit.nobs == case["nobs"]
    assert_allclose(fit.params, case["coef"])
    assert_allclose([fit.rsquared, fit.rsquared_adj, fit.rsquared_within], case["r2"])
    for kind in ("classical", "HC1", "CR1"):
        assert_allclose(fit.with_cov(kind).bse, case[kind])


def make_panel(seed, n=260):
    rng = np.random.default_rng(seed)
    worker = rng.integers(36, size=n)
    data = pd.DataFrame({"worker": worker, "firm": worker // 3, "pair": worker // 6})
    data["year"], data["job"] = rng.integers(5, size=n), rng.choice(list("abcd"), n)
    data["x"], data["z"] = rng.normal(size=n) + worker / 20, rng.exponential(size=n)
    data["w"], data["f"] = rng.uniform(0.2, 5, n), rng.integers(1, 4, n)
    return data.assign(y=data.x + worker % 4 + data.z * rng.normal(size=n))


@pytest.mark.parametrize("weights", [None, "w", "f"])
@pytest.mark.parametrize(
    "effects",
    [
        "firm",
        "firm + year",
        "worker + year + job",
        "pair",
        "pair + year",
        "year",
        "worker + pair",
        "worker + firm:year + job",
    ],
)
@settings(max_examples=2)
@given(seed=st.integers(0, 10**6))
def test_equals_the_dummy_regression(effects, weights, seed):
    data = make_panel(seed)

    def model(formula):
        options = {"singletons": "keep"}
        if weights is None:
            return cr.ols(formula, data, **options)
        return cr.wls(formula, data, weights, frequency=weights == "f", **options)

    dummies = " + ".join(f"C({term})" for term in effects.split(" + "))
    with warnings.catch_warnings(action="ignore", category=cr.CausalregWarning):
        full = model(f"y ~ x + z + {dummies} + cluster(firm)").fit()
        kinds = ("classical", "HC1", "HC2", "HC3", "CR2", "CR3")
        fits = {kind: full.with_cov(kind) for kind in kinds}
    absorbed = model(f"y ~ x + z + cluster(firm) | {effects}").fit()
    assert (absorbed.cov_type, absorbed.df_resid) == ("CR2", full.df_resid)
    assert_allclose(absorbed.fittedvalues, full.fittedvalues, atol=1e-10)
    assert_allclose(absorbed.predict(data[:9]), full.fittedvalues[:9], atol=1e-10)
    assert_allclose([absorbed.rsquared, absorbed.llf], [full.rsquared, full.llf])
    for kind, expected in fits.items():
        actual = absorbed.with_cov(kind)
        assert_fits_equal(actual.t_test("x, z, x - z"), expected.t_test("x, z, x - z"))
        assert_allclose(actual.f_pvalue, expected.f_test("x, z").pvalue, 1e-7)


def make_chained_firms(firms, seed=0):
    """Workers who stay put, but for one who moves from each firm to the next."""
    rng = np.random.default_rng(seed)
    worker, year = np.divmod(np.arange(firms * 12), 4)
    firm = np.minimum(worker // 3 + ((worker % 3 == 0) & (year > 1)), firms - 1)
    data = pd.DataFrame({"worker": worker, "year": year, "firm": firm})
    data["x"] = rng.normal(size=len(data)) + firm / 7
    return data.assign(y=data.x + firm**2 / 50 + rng.normal(size=len(data)))


@pytest.mark.parametrize("mixed", [False, True])
def test_iterative_solvers_match_the_direct_one(mixed, monkeypatch):
    data = make_chained_firms(300)
    if mixed:
        data["firm"] = np.random.default_rng(1).permutation(data["firm"].to_numpy())
    data["spanned"] = 1e6 * np.sin(data.firm) + data.year
    formula = "y ~ x + spanned | worker + firm + year"
    with pytest.warns(cr.CausalregWarning, match="'spanned'"):
        direct = cr.ols(formula, data).fit("HC1")
    monkeypatch.setattr(schur, "DENSE_LEVELS", 0)
    with pytest.warns(cr.CausalregWarning, match="'spanned'"):
        iterative = cr.ols(formula, data).fit("HC1")
    assert_fits_equal(iterative, direct, equal_nan=True)
    assert_allclose(iterative.resid, direct.resid, atol=1e-6)


def test_a_solver_that_cannot_converge_raises(monkeypatch):
    monkeypatch.setattr(schur.SchurComplement, "_run_solver", lambda *args: False)
    with pytest.raises(cr.CausalregError, match="did not converge"):
        cr.ols("y ~ x | worker + firm", make_chained_firms(700)).fit()


@pytest.mark.parametrize("dense_levels", [0, 600])
def test_disconnected_groups(dense_levels, monkeypatch):
    monkeypatch.setattr(schur, "DENSE_LEVELS", dense_levels)
    data = make_panel(0).assign(site=lambda d: d.pair * 5 + d.year)
    fit = cr.ols("y ~ x | worker + site", data, singletons="keep").fit("classical")
    dummies = pd.get_dummies(data[["worker", "site"]].astype(str)).to_numpy(float)
    assert fit.df_resid == len(data) - 1 - np.linalg.matrix_rank(dummies)
    with pytest.warns(cr.CausalregWarning, match="do not connect"):
        assert fit.predict({"x": 0, "worker": 0, "site": data.site.max()}).isna().all()


def test_singletons_are_dropped_repeatedly():
    singleton_rows = pd.DataFrame({"worker": [90, 90, 91], "year": [0, 77, 78], "x": 1.0, "y": 2.0})
    fit = cr.ols("y ~ x | worker + year", pd.concat([make_panel(3), singleton_rows])).fit()
    assert_fits_equal(fit, cr.ols("y ~ x | worker + year", make_panel(3)).fit())
    assert "3 rows alone in a level" in str(fit.summary())


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_regressor_spanned_by_the_effects_is_dropped(scale):
    data = make_panel(1).assign(age=lambda d: scale * (d.year - np.sqrt(d.worker) + 1000))
    with pytest.warns(cr.CausalregWarning, match="'age'.*absorbed"):
        fit = cr.ols("y ~ age + x | worker + year", data).fit()
    assert_allclose(fit.params["x"], cr.ols("y ~ x | worker + year", data).fit().params["x"])


def test_the_default_is_the_same_past_the_limit_on_dense_columns():
    data = make_chained_firms(600).assign(region=lambda d: d.worker % 9)
    assert cr.ols("y ~ x | worker + firm", data).fit().cov_type == "HC2"
    assert cr.ols("y ~ x + cluster(region) | worker + firm", data).fit().cov_type == "CR2"


def test_thousands_of_pairs_of_clusters_get_the_paired_t_test():
    rng = np.random.default_rng(5)
    school = np.repeat(np.arange(6000), 4)
    data = pd.DataFrame({"school": school, "pair": school // 2, "treat": school % 2})
    data["y"] = rng.normal(size=6000)[school] + rng.normal(size=len(data))
    fit = cr.ols("y ~ treat + block(pair) + cluster(school)", data).fit()
    gaps = np.diff(data.groupby("school").y.mean().to_numpy().reshape(-1, 2)).ravel()
    assert_allclose([fit.bse["treat"], fit.dof["treat"]], [gaps.std(ddof=1) / np.sqrt(3000), 2999])


def test_one_treated_cluster_in_a_difference_in_differences():
    data = make_panel(2).assign(treated=lambda d: 1.0 * (d.firm == 0) * (d.year > 2))
    model = cr.ols("y ~ treated + x + cluster(firm) | firm + year", data)
    with pytest.warns(cr.CausalregWarning, match="'treated' is not available"):
        assert model.fit().bse.isna().tolist() == [True, False]
    with pytest.warns(cr.CausalregWarning, match="'treated' is too small"):
        assert model.fit("CR1").bse.notna().all()


def test_the_summary_says_how_blocks_are_weighted(trial):
    summary = str(cr.ols("y ~ treat + block(pair)", trial).fit().summary())
    assert "weights blocks by precision" in " ".join(summary.split())


def test_extreme_weights_do_not_disconnect_predictions():
    rng = np.random.default_rng(0)
    worker = rng.integers(5000, size=30_000)
    firm = worker // 4 + (rng.random(len(worker)) < 0.2)
    x, y = rng.normal(size=(2, len(firm)))
    data = pd.DataFrame({"worker": worker, "firm": firm, "x": x, "y": y})
    fit = cr.wls("y ~ x | worker + firm", data, 10 ** rng.uniform(-4, 4, len(y))).fit("HC1")
    assert_allclose(fit.predict(data.loc[fit.resid.index]), fit.fittedvalues, atol=1e-8)
