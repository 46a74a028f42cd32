"""Estimates and variances of `estimate_did`, against brute-force formulas."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import causalreg as cr
from tests.did.panels import FORMULA, METHODS, make_panel
from tests.support import assert_allclose, assert_fits_equal, assert_warns


def drop_some_rows(data):
    is_near_adoption = (data.year - data.start).between(-1, 0)
    return data[((data.id + 2 * data.year) % 5 != 0) | is_near_adoption]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("control", ["not-yet-treated", "never-treated"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_heterogeneous_dynamic_effects_are_recovered(method, control, weights):
    data = drop_some_rows(make_panel(noise_scale=0))
    fit = cr.estimate_did(FORMULA, data, method, control, weights=weights)
    treated = data[data.treat == 1]
    expected = np.average(treated.effect, weights=treated[weights] if weights else None)
    assert_allclose(fit.params, [expected])
    assert fit.nobs == len(data)


@pytest.mark.parametrize(
    ("method", "covariate"),
    [("callaway-santanna", "z"), ("imputation", "z:year"), ("sun-abraham", "z:year")],
)
def test_covariate_specific_trend_is_removed(method, covariate):
    data = make_panel(noise_scale=0)
    data["y"] += data.z * (data.year - 2000)
    fit = cr.estimate_did(FORMULA, data, method, covariates=covariate)
    assert_allclose(fit.params, [data.effect[data.treat == 1].mean()], rtol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_two_periods_give_neyman_variance(method):
    data = make_panel(starts=[1] * 4, period_count=2)
    changes = data.groupby("id").y.diff().dropna()
    treated, controls = changes[:4], changes[4:]
    fit = cr.estimate_did(FORMULA, data, method)
    assert_allclose(fit.params, [treated.mean() - controls.mean()])
    assert_allclose(fit.bse**2, [treated.var() / 4 + controls.var() / 20])
    assert_allclose(fit.dof, [(1 / 4 + 1 / 20) ** 2 / (1 / (16 * 3) + 1 / (400 * 19))])


@pytest.mark.parametrize("method", METHODS)
def test_never_treated_controls_give_per_cohort_neyman_variance(method):
    """Each outcome's weight is found by refitting on an indicator of its cohort and period."""
    data = make_panel(starts=[2, 2, 2, 3, 3], unit_count=9, period_count=4)
    options = {"method": method, "control": "never-treated"}
    data["row_weight"] = 0.0
    for rows in data.groupby(["start", "year"]).groups.values():
        indicator = data.assign(y=data.index.isin(rows) * 1.0)
        weight = cr.estimate_did(FORMULA, indicator, **options).params.iloc[0]
        data.loc[rows, "row_weight"] = weight / len(rows)
    sums = (data.row_weight * data.y).groupby([data.start, data.id]).sum().groupby("start")
    assert_allclose(cr.estimate_did(FORMULA, data, **options).bse ** 2, [sums.var() @ sums.size()])


def test_weighted_imputation_equals_dense_formula_of_the_paper():
    data = drop_some_rows(make_panel())
    z = pd.get_dummies(data[["id", "year"]].astype(str)).assign(x=data.x).to_numpy(float)
    is_treated, w, y = data.treat.to_numpy() == 1, data.w.to_numpy(), data.y.to_numpy()
    z0, w0 = z[~is_treated], w[~is_treated]
    to_coefficients = np.linalg.pinv((z0.T * w0) @ z0) @ (z0.T * w0)
    residuals = y - z @ to_coefficients @ y[~is_treated]
    v = w * is_treated / w[is_treated].sum()
    v[~is_treated] = -(v @ z) @ to_coefficients
    for rows in data.reset_index()[is_treated].groupby(["start", "year"]).groups.values():
        residuals[rows] -= np.average(residuals[rows], weights=v[rows] ** 2)
    scores = np.bincount(data.state, v * residuals)
    fit = cr.estimate_did(
        FORMULA + " + cluster(state)",
        data,
        "imputation",
        covariates="x",
        weights="w",
        cov_type="asymptotic",
    )
    assert_allclose([fit.params["ATT"], fit.bse["ATT"] ** 2], [v @ y, scores @ scores])


def test_doubly_robust_error_equals_numerical_influence_function():
    data = make_panel(starts=[2] * 6 + [3] * 5, period_count=4)

    def fit_with_weights(weights):
        return cr.estimate_did(
            FORMULA, data, covariates="z + x", weights=weights, cov_type="asymptotic"
        )

    step = 1e-3
    scores = []
    for unit in range(24):
        high, low = (
            fit_with_weights(data.w * (1 + change * (data.id == unit))).params["ATT"]
            for change in (step, -step)
        )
        scores.append((high - low) / (2 * step))
    assert_allclose(fit_with_weights("w").bse, [np.linalg.norm(scores)], rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_copies_within_a_cluster_change_nothing(method):
    data = make_panel(starts=[2, 3, 3, 3, 5])
    copies = pd.concat([data, data.assign(id=data.id + 100)]).assign(owner=[*data.id] * 2)
    clustered = cr.estimate_did(FORMULA + " + cluster(owner)", copies, method)
    expected = cr.estimate_did(FORMULA, data, method)
    assert_allclose(clustered.tidy().iloc[:, 1:], expected.tidy().iloc[:, 1:])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("has_covariates", [False, True])
def test_units_origins_order_and_labels_change_nothing(method, has_covariates):
    data = drop_some_rows(make_panel(unit_count=40))
    changed = data.sample(frac=1, random_state=0).assign(
        y=lambda d: 1e6 + 10 * d.y,
        x=lambda d: 1e5 - 3 * d.x,
        w=lambda d: 1e-6 * d.w,
        id=lambda d: "unit " + (99 - d.id).astype(str),
        year=lambda d: pd.to_datetime(d.year.astype(str)),
        treat=lambda d: d.treat == 1,
    )
    options = {"method": method, "weights": "w", "covariates": "x" if has_covariates else None}
    actual = cr.estimate_did(FORMULA, pl.from_pandas(changed), **options)
    expected = cr.estimate_did(FORMULA, data, **options)
    assert_allclose(actual.aggregate().pvalues, expected.aggregate().pvalues, rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_att_is_the_weighted_mean_of_the_cells(method):
    fit = cr.estimate_did(FORMULA, make_panel(), method)
    cells = fit.aggregate("cohort-period")
    sizes = {2003: 5, 2005: 4}
    levels = [label.levels for label in cells.column_labels]
    shares = np.array([sizes[cohort] * (period >= cohort) for cohort, period in levels]) / 28
    assert_allclose(fit.params, [shares @ cells.params])
    if method != "imputation":  # its scaling of the controls' scores depends on the average
        assert_allclose(fit.bse**2, [shares @ cells.cov_params() @ shares])


def test_missing_outcome_at_adoption_does_not_move_the_cohort():
    data = make_panel(noise_scale=0)
    data.loc[(data.id == 0) & (data.year == 2003), "y"] = np.nan
    fit = cr.estimate_did(FORMULA, data)
    assert "2003 (5), 2005 (4)" in str(fit.summary())
    assert_allclose(fit.params, [data.dropna().query("treat == 1").effect.mean()])


def test_anticipation_moves_the_reference_period():
    data = make_panel(noise_scale=0)
    data["y"] += 0.5 * (data.year == data.start - 1)
    effects = cr.estimate_did(FORMULA, data, anticipation=1).aggregate("event")
    assert effects.reference == -2
    assert_allclose(effects.params[["event[-3]", "event[-1]"]], [0, 0.5], atol=1e-12)


def test_one_treated_unit_has_no_standard_error():
    with assert_warns("single treated cluster.*placebo test"):
        fit = cr.estimate_did(FORMULA, make_panel(starts=[3]))
    assert np.isfinite(fit.params["ATT"]) and np.isnan(fit.bse["ATT"])


@pytest.mark.parametrize("method", METHODS)
def test_one_control_has_no_standard_error(method):
    with assert_warns("single control cluster"):
        fit = cr.estimate_did(FORMULA, make_panel(starts=[3] * 23), method)
    assert np.isnan(fit.bse["ATT"])


def test_pretrend_test_with_equal_groups_is_hotellings():
    data = make_panel(starts=[4] * 12)
    outcomes = data.pivot(index="id", columns="year", values="y").to_numpy()
    changes = outcomes[:, :3] - outcomes[:, [3]]
    difference = changes[:12].mean(axis=0) - changes[12:].mean(axis=0)
    vcov = (np.cov(changes[:12].T) + np.cov(changes[12:].T)) / 12
    statistic = difference @ np.linalg.solve(vcov, difference) * 20 / (22 * 3)
    test = cr.estimate_did(FORMULA, data).test_pretrends()
    assert_allclose([test.statistic, test.pvalue], [statistic, stats.f.sf(statistic, 3, 20)])


def test_band_of_independent_estimates_is_sidaks():
    effects = cr.estimate_did(FORMULA, make_panel()).aggregate("event")
    count = len(effects.params)
    independent = replace(effects, vcov=np.diag(effects.bse**2))
    expected = independent.conf_int(1 - 0.95 ** (1 / count))
    widths = [(limits[1] - limits[0]) for limits in (independent.conf_band(), expected)]
    assert_allclose(*widths, rtol=0.02)  # Monte Carlo error of the quantile


def test_result_survives_pickling():
    fit = cr.estimate_did(FORMULA, make_panel(), "imputation")
    assert_fits_equal(pickle.loads(pickle.dumps(fit)).aggregate(), fit.aggregate())
