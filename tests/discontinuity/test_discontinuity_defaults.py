"""The default variances and degrees of freedom of rd and local_linear, against brute force."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error, assert_warns


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    ids, x = rng.integers(12, size=400), rng.uniform(-1, 1, 400)
    y = x**2 + rng.normal(size=12)[ids] + rng.normal(size=400)
    return pd.DataFrame(
        {"y": y, "x": x, "id": ids, "w": rng.uniform(0.5, 2, 400), "year": np.floor(8 * x)}
    )


def compute_jump_weights(x, bandwidth, degree):
    """Return each row's weight in the jump, from the normal equations."""
    powers = np.vander(x, degree + 1, increasing=True)
    design = np.hstack([powers * (x >= 0)[:, None], powers])
    weighted = design.T * np.maximum(1 - np.abs(x) / bandwidth, 0)
    return np.linalg.solve(weighted @ design, weighted)[0]


@pytest.mark.parametrize(("bandwidth", "bias_bandwidth"), [(0.5, 0.8), (0.7, 0.6)])
@pytest.mark.parametrize("degree", [1, 2])
def test_jackknife_equals_refits(bandwidth, bias_bandwidth, degree, data):
    options = {
        "bandwidth": bandwidth,
        "bias_bandwidth": bias_bandwidth,
        "degree": degree,
        "weights": "w",
    }
    fit = cr.rd("y ~ x + cluster(id)", data, **options)
    refits = [cr.rd("y ~ x", data[data["id"] != g], **options).values for g in range(12)]
    assert_allclose(fit.cov_params(), (refits - fit.values).T @ (refits - fit.values))
    assert "Jackknife" in str(fit.summary()) and "Jackknife" in str(cr.table(fit))


@pytest.mark.parametrize(("row", "degree"), [("conventional", 1), ("robust", 2)])
def test_df_follow_the_effective_count(row, degree, data):
    shares = compute_jump_weights(data["x"].to_numpy(), 0.5, degree) ** 2
    fit = cr.rd("y ~ x", data, bandwidth=0.5)
    assert_allclose(fit.dof[row], 3 / 4 * shares.sum() ** 2 / (shares @ shares))
    shares = np.bincount(data["id"], shares)
    fit = cr.rd("y ~ x + cluster(id)", data, bandwidth=0.5)
    assert_allclose(fit.dof[row], 11 / 12 * shares.sum() ** 2 / (shares @ shares))


def test_default_differs_from_nn_only_in_df(data):
    fit, named = cr.rd("y ~ x", data), cr.rd("y ~ x", data, cov_type="NN")
    assert_allclose([fit.params, fit.bse], [named.params, named.bse])
    assert np.isinf(named.dof).all() and np.isfinite(fit.dof).all()


def test_checks_keep_the_df(data):
    fit = cr.rd("y ~ x + cluster(id)", data)
    assert_allclose(cr.rd_bandwidths(fit).pvalues["bandwidth x 1"], fit.pvalues["robust"])


def test_bandwidth_contains_ten_clusters_on_each_side():
    rng = np.random.default_rng(0)
    ids, positions = np.arange(600) % 60, rng.uniform(-1, 1, 60)
    x = positions[ids]
    y = np.sin(9 * x) + 0.05 * rng.normal(size=600)
    assert cr.rd("y ~ x + cluster(id)", {"y": y, "x": x, "id": ids}).effective_nobs >= (100, 100)


@pytest.mark.parametrize("cluster", ["year", "copy"])
def test_clustering_on_a_discrete_running_variable_raises(cluster, data):
    data = data.assign(copy=data["year"])
    with assert_raises_error("clusters on the running variable"):
        cr.rd(f"y ~ year + cluster({cluster})", data)
    with assert_warns("only 3 clusters"):
        fit = cr.rd(f"y ~ year + cluster({cluster})", data, cov_type="CR1")
    assert np.isfinite(fit.bse).all()


def test_local_linear_jackknife_equals_refits(data):
    options = {"at": [-0.5, 0.2], "bandwidth": 0.4}
    fit = cr.local_linear("y ~ x + cluster(id)", data, **options)
    refits = [cr.local_linear("y ~ x", data[data["id"] != g], **options).values for g in range(12)]
    assert_allclose(fit.cov_params(), (refits - fit.values).T @ (refits - fit.values))
    assert (fit.dof < 11).all()
