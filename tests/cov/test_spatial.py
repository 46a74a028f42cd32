"""Conley's covariance, against fixest and the dense formula."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_raises_error,
    load_reference_data,
    load_reference_values,
)

FIXEST_SCALE = 6371 / 6376  # fixest's distances are those on a sphere of radius 6,376 km
MODELS = {
    "ols": lambda data: cr.ols("y ~ x1 + x2", data),
    "absorbed": lambda data: cr.wls("y ~ x1 + x2 | stratum", data, "w"),
    "iv": lambda data: cr.iv("y ~ [treat ~ x1 + x2]", data),
    "poisson": lambda data: cr.poisson("count ~ x1 + x2", data),
}
REGIONS = {  # latitudes, longitudes and a cutoff in km
    "globe": ((-90, 90), (-180, 180), 900),
    "antimeridian": ((-2, 2), (178, 182), 40),
    "pole": ((88, 90), (-180, 180), 30),
    "street": ((50, 50.001), (8, 8.001), 0.01),
}


@pytest.fixture
def data():
    return load_reference_data("survey")


def simulate(region, location_count, period_count=1):
    rng = np.random.default_rng(5)
    latitudes, longitudes, _ = REGIONS[region]
    ids = rng.permutation(np.repeat(np.arange(location_count), period_count))
    x, y = rng.normal(size=(2, len(ids)))
    lat, lon = (rng.uniform(*limits, location_count)[ids] for limits in (latitudes, longitudes))
    return pd.DataFrame({"id": ids, "lat": lat, "lon": lon, "x": x, "y": y})


def compute_dense_vcov(fit, data, cutoff, kernel):
    lat, lon = np.radians(data[["lat", "lon"]].to_numpy().T)
    haversines = np.sin((lat[:, None] - lat) / 2) ** 2
    haversines += np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
    ratios = 2 * 6371 * np.arcsin(np.sqrt(np.minimum(haversines, 1))) / cutoff
    weights = ratios <= 1 if kernel == "uniform" else np.maximum(1 - ratios, 0)
    influence = np.linalg.pinv(fit.model.exog.to_numpy()) * fit.resid.to_numpy()
    return influence @ weights @ influence.T


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("cutoff", [30, 100])
def test_agrees_with_fixest(data, model, cutoff):
    fit = MODELS[model](data).fit(cr.cov.Conley("lat", "lon", cutoff * FIXEST_SCALE))
    assert_allclose(fit.bse, load_reference_values("survey")["conley"][model][str(cutoff)], 1e-6)


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("kernel", ["uniform", "bartlett"])
@pytest.mark.parametrize("shape", [(1200, 1), (200, 4)], ids=["cross-section", "panel"])
def test_equals_the_dense_formula(region, kernel, shape):
    data, cutoff = simulate(region, *shape), REGIONS[region][2]
    fit = cr.ols("y ~ x", data).fit(cr.cov.Conley("lat", "lon", cutoff, kernel))
    assert_allclose(fit.cov_params(), compute_dense_vcov(fit, data, cutoff, kernel), 1e-6)


def test_short_cutoff_clusters_by_location():
    fit = cr.ols("y ~ x + cluster(id)", simulate("globe", 100, 3)).fit("CR0")
    options = {"latitude": "lat", "longitude": "lon", "cutoff_km": 0.001}
    assert_allclose(fit.with_cov("Conley", options).bse, fit.bse)


def test_adjust_gives_the_factor_of_hc1(data):
    model = MODELS["ols"](data)
    assert_allclose(
        model.fit(cr.cov.Conley("lat", "lon", 1e-3, adjust=True)).bse, model.fit("HC1").bse
    )


def test_rows_without_coordinates_are_dropped(data):
    data.loc[:9, "lat"] = np.nan
    assert MODELS["ols"](data).fit(cr.cov.Conley("lat", "lon", 30)).nobs == len(data) - 10


def test_negative_variance_is_replaced_and_noted():
    data = {"lat": np.zeros(3), "lon": np.arange(3.0), "y": np.array([1.0, -2.0, 1.0])}
    fit = cr.ols("y ~ 1", data).fit(cr.cov.Conley("lat", "lon", 150))
    assert_allclose(fit.bse, fit.with_cov("HC0").bse)
    assert "negative eigenvalue" in fit.about.notes[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("lat", "lon", 0), "cutoff_km must be"),
        (("lat", "lon", 10, "parzen"), "kernel must be"),
        (("row_total", "lon", 10), "latitude must be between -90 and 90"),
        (("lat", "stratum", 10), "longitude must be numbers"),
        (("lat", "lon", 50_000), "Every pair of rows is within"),
    ],
)
def test_invalid_arguments_raise(data, arguments, message):
    with assert_raises_error(message):
        MODELS["ols"](data).fit(cr.cov.Conley(*arguments))
