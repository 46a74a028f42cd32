"""Degrees of freedom by brute force, and what happens when one row or cluster decides."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.cov import cluster_compression, clustered, independent, satterthwaite
from tests.support import assert_allclose, assert_fits_equal


def compute_brute_force_cr2(x, y, groups):
    """Bell and McCaffrey's errors and df, with every n × n matrix written out."""
    solver = np.linalg.pinv(x)
    maker, errors, dfs = np.eye(len(x)) - x @ solver, [], []
    for contrast in solver:
        forms = []
        for group in np.unique(groups):
            rows = np.flatnonzero(groups == group)
            values, vectors = np.linalg.eigh(maker[np.ix_(rows, rows)])
            forms.append(maker[:, rows] @ (vectors / np.sqrt(values)) @ vectors.T @ contrast[rows])
        p = np.array(forms) @ np.array(forms).T
        errors.append(np.linalg.norm(np.array(forms) @ y))
        dfs.append(np.trace(p) ** 2 / np.sum(p**2))
    return errors, dfs


@pytest.mark.parametrize("outlier", [1, 3e3])
@pytest.mark.parametrize("cluster", ["row", "id", "f"])
def test_df_by_brute_force_even_near_leverage_one(cluster, outlier, trial):
    data = trial.assign(row=trial.index, x2=trial.x2 * np.where(trial.index == 0, outlier, 1))
    fit = cr.ols(f"y ~ x1 + x2 + z1 + cluster({cluster})", data).fit()
    errors, dfs = compute_brute_force_cr2(fit.model.exog.to_numpy(), fit.model.endog, data[cluster])
    for actual in [fit, fit.with_cov("HC2")] if cluster == "row" else [fit]:
        assert_allclose(actual.bse, errors, 1e-7)
        assert_allclose(actual.dof, dfs, 1e-7)


def test_large_clusters_and_recomputed_batches(trial, monkeypatch):
    model = cr.wls("y ~ x1 + x2 + cluster(f)", trial, "w")
    expected = model.fit()
    monkeypatch.setattr(cluster_compression, "_BATCH_ROWS", 20)
    monkeypatch.setattr(clustered, "MAX_CACHED_CELLS", 0)
    monkeypatch.setattr(satterthwaite, "_MAX_BATCH_CELLS", 20)
    assert_fits_equal(model.fit(), expected)


def test_the_bounds_on_df(trial, monkeypatch):
    formulas = ("y ~ treat", "y ~ x1 + x2", "y ~ x1 + x2 + cluster(id)")
    exact = [cr.ols(formula, trial).fit() for formula in formulas]
    monkeypatch.setattr(independent, "_MAX_EXACT_COST", 0)
    monkeypatch.setattr(satterthwaite, "_MAX_EACH_COST", 0)
    bounds = [cr.ols(formula, trial).fit() for formula in formulas]
    assert_allclose(bounds[0].dof, exact[0].dof)
    for bound, fit in zip(bounds[1:], exact[1:]):
        assert ((bound.dof <= fit.dof) & (bound.dof > 0.8 * fit.dof)).all()


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_a_row_with_leverage_one(kind, trial):
    data = trial.assign(alone=1.0 * (trial.index == 0))
    with pytest.warns(cr.CausalregWarning, match="'alone'.*leverage 1") as caught:
        fit = cr.ols("y ~ x1 + alone", data).fit(kind)
    assert len(caught) == 1
    assert np.isnan(fit.bse["alone"]) == (kind in ("HC2", "HC3"))
    one_more_row = np.sqrt(240 / 239) if kind == "HC1" else 1
    assert_allclose(fit.bse[:2], cr.ols("y ~ x1", trial[1:]).fit(kind).bse * one_more_row)


def test_classical_variance_replaces_a_small_unit_leverage_share(trial):
    with pytest.warns(cr.CausalregWarning):
        fit = cr.ols("y ~ alone", trial.assign(alone=1.0 * (trial.index == 0))).fit()
    mean = fit.t_test("Intercept + alone / 240")
    assert_allclose(mean.bse, np.sqrt(239 * trial.y[1:].var() + fit.scale) / 240)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("kind", ["CR0", "CR1", "CR2", "CR3"])
def test_one_treated_cluster(kind, weights, trial):
    data, formula = trial.assign(treat=1 * (trial.id == 20)), "y ~ treat + x1 + cluster(id)"
    with pytest.warns(cr.CausalregWarning, match="'treat'.*single cluster of id") as caught:
        fit = (cr.wls(formula, data, weights) if weights else cr.ols(formula, data)).fit(kind)
    assert len(caught) == 1
    assert fit.bse.isna().tolist() == [False, kind in ("CR2", "CR3"), False]
    assert "F test not available" in str(fit.summary())


def test_dummies_of_the_cluster_variable_get_only_a_footnote(trial):
    fit = cr.ols("y ~ x1 + C(id) + cluster(id)", trial).fit()
    assert fit.bse.notna().sum() == 1
    assert "single cluster" in " ".join(str(fit.summary()).split())


def test_too_few_clusters_for_the_overall_test(trial):
    fit = cr.ols("y ~ x1 + x2 + z1 + z2 + cluster(g)", trial).fit()
    assert np.isnan(fit.fvalue)
    assert "not available: too few clusters" in str(fit.summary())


def test_clipping_is_reported(trial):
    fit = cr.ols("y ~ x1 + x2 + z1 + z2 + d1 + d2 + cluster(g, year)", trial).fit("CR1")
    assert "clipped" in str(fit.summary())
    assert np.linalg.eigvalsh(fit.cov_params())[0] > -1e-15


@dataclass(frozen=True)
class Inflated(cr.cov.Kind):
    factor: float = 4

    def estimate(self, fit):
        meat = fit.sum(lambda block: block.gram(block.resid**2))
        return cr.cov.Covariance(self.factor * meat, df=7)


def test_a_kind_from_outside_reaches_summaries_and_tests(trial):
    cr.cov.register("wide", Inflated)
    hc0 = cr.ols("y ~ x1 + x2", trial).fit("HC0")
    fit = hc0.with_cov("WIDE", {"factor": 9})
    assert_allclose(fit.bse, 3 * hc0.bse)
    assert_allclose([fit.fvalue, fit.t_test("x1 = x2").dof.iloc[0]], [hc0.fvalue / 9, 7])
    assert "Inflated" in str(fit.summary())
    with pytest.raises(cr.CausalregError, match="built-in"):
        cr.cov.register("hc2", Inflated)


def test_results_are_immutable(trial):
    fit = cr.ols("y ~ x1", trial).fit()
    before = fit.tidy()
    for values in (fit.params, fit.bse, fit.dof, fit.cov_params(), fit.resid):
        values.iloc[0] = 0
    with pytest.raises(AttributeError):
        fit.nobs = 3
    pd.testing.assert_frame_equal(fit.tidy(), before)
    assert fit.resid.iloc[0] != 0
