"""Covariates that are redundant, or that separate a cohort from its controls."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.did.panels import FORMULA, make_panel
from tests.support import assert_allclose, assert_raises_error

DATA = make_panel().assign(region=lambda data: np.array(["a", "b", "c"])[data.id % 3])


@pytest.mark.parametrize("covariates", ["region:year", "region:C(year) + x"])
def test_imputation_with_a_factor_by_time_equals_least_squares(covariates):
    columns = [pd.get_dummies(DATA.id), pd.get_dummies(DATA.year)]
    if covariates == "region:year":
        columns.append(pd.get_dummies(DATA.region).mul(DATA.year - 2000, axis=0))
    else:
        columns += [pd.get_dummies(DATA.region + DATA.year.astype(str)), DATA[["x"]]]
    x, y = np.hstack(columns).astype(float), DATA.y.to_numpy()
    is_treated = DATA.treat.to_numpy() == 1
    coefficients = np.linalg.lstsq(x[~is_treated], y[~is_treated])[0]
    fit = cr.estimate_did(FORMULA, DATA, "imputation", covariates=covariates)
    assert_allclose(fit.values, [(y - x @ coefficients)[is_treated].mean()])


@pytest.mark.parametrize("method", ["imputation", "sun-abraham"])
def test_redundant_columns_do_not_change_the_event_study(method):
    redundant, independent = (
        cr.estimate_did(FORMULA, DATA, method, covariates=covariates).aggregate()
        for covariates in ("region:year", "I((region == 'b') * year) + I((region == 'c') * year)")
    )
    assert_allclose(redundant.values, independent.values)
    assert_allclose(redundant.vcov, independent.vcov)


@pytest.mark.parametrize("method", ["imputation", "sun-abraham"])
def test_factor_level_without_controls_raises(method):
    data = DATA.assign(region=DATA.region.where(DATA.start != 2003, "d"))
    with assert_raises_error("collinear with the treatment effects"):
        cr.estimate_did(FORMULA, data, method, covariates="region:C(year)")


def test_small_separated_cohort_uses_the_outcome_regression():
    data = make_panel((6, 6))
    data["z"] += 9 * (data.id < 2)
    with pytest.warns(cr.CausalregWarning, match="cohort 2006.*outcome regression alone"):
        fit = cr.estimate_did(FORMULA, data, covariates="z")
    outcomes = data.pivot(index="id", columns="year", values="y")
    changes, z = (outcomes[2006] - outcomes[2005]).to_numpy(), data.z.to_numpy()[::7]
    predictions = np.polyval(np.polyfit(z[2:], changes[2:], 1), z[:2])
    assert_allclose(fit.values, [np.mean(changes[:2] - predictions)])
    assert "outcome regression alone" in fit.aggregate().about.notes[0]


def test_large_separated_cohort_raises():
    data = make_panel((6,) * 11)
    data["z"] += 9 * (data.id < 11)
    with assert_raises_error("cohort 2006.*propensity score"):
        cr.estimate_did(FORMULA, data, covariates="z")


def test_logit_with_saturated_probabilities_counts_as_separation():
    data = make_panel((1,) * 9, unit_count=13, period_count=2)
    # With these covariates, one Newton step rounds every probability to 0 or 1.
    covariates = np.random.default_rng(1113).normal(size=(7, 13))[5:]
    data["x"], data["z"] = covariates[:, data.id]
    with pytest.warns(cr.CausalregWarning, match="outcome regression alone"):
        fit = cr.estimate_did(FORMULA, data, covariates="x + z")
    assert np.isfinite(fit.values).all()


@pytest.mark.parametrize("method", ["imputation", "sun-abraham"])
def test_region_effects_give_the_variance_within_the_treated_region(method):
    data = make_panel((1,) * 8, period_count=2).assign(is_south=lambda data: data.id < 11)
    fit = cr.estimate_did(FORMULA, data, method, covariates="is_south:C(year)")
    changes = np.diff(data.y.to_numpy())[::2]
    neyman_variance = changes[:8].var(ddof=1) / 8 + changes[8:11].var(ddof=1) / 3
    assert_allclose(fit.vcov, [[neyman_variance]])


@pytest.mark.parametrize("method", ["imputation", "sun-abraham"])
def test_one_control_in_the_treated_region_gives_no_standard_error(method):
    data = make_panel((3,) * 8).assign(is_south=lambda data: data.id < 9)
    with pytest.warns(cr.CausalregWarning, match="single control cluster"):
        fit = cr.estimate_did(FORMULA, data, method, covariates="is_south:C(year)")
    assert np.isnan(fit.bse["ATT"])
