"""The default of eiv with clusters, against refits without each cluster."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_warns


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    ids, x = rng.integers(8, size=200), rng.normal(size=200)
    columns = {
        "id": ids,
        "d": ids % 2,
        "x": x + 0.5 * rng.normal(size=200),
        "z": rng.normal(size=200),
    }
    columns |= {"w": rng.uniform(0.5, 2, 200), "year": rng.integers(9, size=200)}
    return pd.DataFrame(columns | {"y": x + rng.normal(size=8)[ids] + rng.normal(size=200)})


def refit_jackknife(formula, data, **options):
    full = cr.eiv(formula, data, **options).fit("HC0").values
    refits = [cr.eiv(formula, data[data["id"] != g], **options).fit("HC0").values for g in range(8)]
    return (refits - full).T @ (refits - full) * 7 / 8


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("error", [{"reliability": {"x": 0.8}}, {"error_variance": {"x": 0.2}}])
@pytest.mark.parametrize("formula", ["y ~ d + x + cluster(id)", "y ~ z + x + cluster(id) | id"])
def test_covariance_equals_refits(formula, error, weights, data):
    fit = cr.eiv(formula, data, weights=weights, **error).fit()
    assert_allclose(fit.cov_params(), refit_jackknife(formula, data, weights=weights, **error))


def test_without_error_it_is_the_least_squares_jackknife(data):
    formula = "y ~ d + x + cluster(id) | year"
    fit = cr.eiv(formula, data, {"x": 1}).fit()
    assert_allclose(fit.cov_params(), refit_jackknife(formula, data, reliability={"x": 1}))
    assert_allclose(fit.dof, cr.ols(formula, data).fit("CR2").dof)
    assert fit.cov_type == "Jackknife" and "Jackknife" in str(fit.summary())


def test_two_way_variance_is_at_least_each_one_way_variance(data):
    fit = cr.eiv("y ~ d + x + cluster(id, year)", data, {"x": 0.8}).fit()
    for name in ("id", "year"):
        assert (fit.bse >= fit.with_cov("jackknife", {"groups": name}).bse * (1 - 1e-12)).all()


def test_one_treated_cluster_has_no_standard_error(data):
    data = data.assign(treat=data["id"] == 0)
    with assert_warns("single cluster of id"):
        fit = cr.eiv("y ~ x + treat + cluster(id)", data, {"x": 0.8}).fit()
    assert np.isnan(fit.bse.iloc[-1]) and np.isfinite(fit.bse["x"])
