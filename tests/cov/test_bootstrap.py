"""The pairs bootstrap against refits on the same resamples."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.cov import bootstrap
from causalreg.cov.bootstrap import Bootstrap
from causalreg.cov.random_state import compute_row_sort_keys
from tests.support import assert_allclose


def build_model(formula, data, weights=None):
    if "[" in formula:
        return cr.iv(formula, data, weights)
    return cr.wls(formula, data, weights) if weights else cr.ols(formula, data)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("clustered", [True, False])
@pytest.mark.parametrize(
    "terms", ["", " | id", " | id + year", " + [d1 ~ z1 + z2]", " + [d1 ~ z1 + z2] | year"]
)
def test_equals_refits(trial, terms, clustered, weights):
    cluster_term = " + cluster(id)" if clustered else ""
    fit = build_model(f"y ~ x1{cluster_term}{terms}", trial, weights).fit(Bootstrap(8, 1))
    units = pd.factorize(
        trial["id"] if clustered else compute_row_sort_keys(fit.solution), sort=True
    )[0]
    count, estimates = units.max() + 1, []
    for draw in np.random.default_rng(1).integers(count, size=(8, count)):
        rows = trial.iloc[np.repeat(trial.index, np.bincount(draw, minlength=count)[units])]
        estimates.append(build_model("y ~ x1" + terms, rows, weights).fit("classical").params)
    assert_allclose(fit.cov_params(), pd.DataFrame(estimates).cov(), 1e-7)
    assert (fit.dof == (count - 1 if clustered else fit.df_resid)).all()


@pytest.mark.parametrize("terms", ["", " | g", " + cluster(name)"])
def test_seed_fixes_result_whatever_the_row_order_or_batch_size(trial, terms, monkeypatch):
    data = trial.assign(name="s" + trial["id"].astype(str), y=trial["y"].round())
    expected = cr.ols("y ~ treat" + terms, data).fit("bootstrap", {"reps": 20, "seed": 2}).bse
    monkeypatch.setattr(bootstrap, "BATCH_CELLS", 100)
    monkeypatch.setattr(bootstrap, "_MAX_PRODUCT_CELLS", 0)
    shuffled = data.sample(frac=1, random_state=0).reset_index(drop=True)
    assert_allclose(cr.ols("y ~ treat" + terms, shuffled).fit(Bootstrap(20, 2)).bse, expected)


@pytest.mark.parametrize("terms", ["", " | g", " + cluster(id)"])
def test_frequency_weights_equal_repeated_rows(trial, terms):
    formula, kind = "y ~ x1" + terms, Bootstrap(20, 3)
    repeated = cr.ols(formula, trial.loc[trial.index.repeat(trial["f"])]).fit(kind)
    assert_allclose(cr.wls(formula, trial, "f", frequency=True).fit(kind).bse, repeated.bse)


def test_huge_frequencies_approach_the_sandwich(trial):
    fit = cr.wls("y ~ x1", trial, trial["f"] * 10**7, frequency=True).fit("HC0")
    assert_allclose(fit.with_cov(Bootstrap(1000, 0)).bse, fit.bse, 0.07)  # three Monte Carlo errors


def test_cluster_dummies_equal_absorbing_them(trial):
    dummies = cr.ols("y ~ x1 + C(id) + cluster(id)", trial).fit(Bootstrap(30, 0))
    absorbed = cr.ols("y ~ x1 | id", trial).fit(Bootstrap(30, 0, groups="id"))
    assert_allclose(dummies.bse["x1"], absorbed.bse["x1"])


def test_one_treated_cluster_has_no_standard_error(trial):
    with pytest.warns(cr.CausalregWarning, match="single cluster"):
        fit = cr.ols("y ~ a + cluster(id)", trial.assign(a=trial["id"] == 1)).fit(Bootstrap(50, 0))
    assert np.isnan(fit.bse.iloc[1])


def test_unidentified_resamples_are_reported(trial):
    fit = cr.ols("y ~ I(id < 3) + cluster(id)", trial).fit(Bootstrap(50, 0))
    assert "left out" in str(fit.summary())


def test_mostly_unidentified_resamples_raise(trial):
    with pytest.raises(cr.CausalregError, match="rare category"):
        cr.ols("y ~ C(pair) + cluster(id)", trial).fit(Bootstrap(50, 0))


def test_one_replication_raises():
    with pytest.raises(cr.CausalregError, match="reps must"):
        Bootstrap(1)


def test_two_cluster_variables_raise(trial):
    with pytest.raises(cr.CausalregError, match="one cluster variable"):
        cr.ols("y ~ x1 + cluster(id, year)", trial).fit(Bootstrap())
