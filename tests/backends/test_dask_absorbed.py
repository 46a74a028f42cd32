"""Absorbed effects on Dask equal those in memory."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.engine.fixed_effects import effect_solver, projector
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers([90, 6, 120], size=(600, 3)), columns=["id", "year", "firm"])
    frame[["x", "z", "y"]] = rng.normal(size=(600, 3))
    frame.loc[::50, "x"] = np.nan
    frame["y"] += np.sin(frame.id) * frame.z + frame.year
    return frame.assign(
        w=rng.integers(1, 5, 600),
        state=frame.id % 15,
        id="w" + frame.id.astype(str),
        z=frame.z + 1e4,
    )


def fit_both(formula, data, cov_type=None, weighted=False):
    for table in (dd.from_pandas(data, npartitions=2), data):
        yield (cr.wls(formula, table, "w") if weighted else cr.ols(formula, table)).fit(cov_type)


@pytest.mark.parametrize(
    ("terms", "cov_type", "weighted"),
    [
        ("| id + year", None, False),
        ("| id + year", None, True),
        ("+ cluster(state) | id + year + state", "CR1", True),
        ("+ cluster(id) | id + year", None, True),
        ("+ cluster(id) | state + year", "CR3", False),
        ("+ cluster(id) | firm", None, False),
        ("| id + firm + year", "HC3", False),
    ],
)
def test_inference_equals_that_in_memory(terms, cov_type, weighted, data):
    actual, expected = fit_both(f"y ~ x + z {terms}", data, cov_type, weighted)
    assert_fits_equal(actual, expected)
    assert_allclose(*((f.df_resid, f.rsquared, f.rsquared_within) for f in (actual, expected)))


@pytest.mark.parametrize("max_inverse_levels", [0, 2000], ids=["approximate", "exact"])
def test_hc2_with_many_levels(max_inverse_levels, data, monkeypatch):
    monkeypatch.setattr(projector, "EXACT_LEVELS", 0)
    monkeypatch.setattr(effect_solver, "MAX_INVERSE_LEVELS", max_inverse_levels)
    assert_fits_equal(*fit_both("y ~ x | id + firm", data))


def test_effects_residuals_and_predictions_equal_those_in_memory(data):
    actual, expected = fit_both("y ~ x | id + year", data, "HC1", weighted=True)
    assert_allclose(cr.fixed_effects(actual)["id"], cr.fixed_effects(expected)["id"])
    assert_allclose(actual.resid.compute(), expected.resid)
    new = dd.from_pandas(data.loc[expected.resid.index], npartitions=2)
    assert_allclose(actual.predict(new).compute(), expected.fittedvalues)


def test_cr2_with_many_crossing_levels_raises(data, monkeypatch):
    monkeypatch.setattr(projector, "EXACT_LEVELS", 0)
    with assert_raises_error("On Dask, CR2 is limited to .* Pass cov_type='CR1'"):
        next(fit_both("y ~ x + cluster(id) | id + firm", data))
