"""Instrumental variables on Dask give the in-memory results."""

import dask
import dask.dataframe as dd
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def tables(trial):
    """The last partition alone has the level 'aa' of the instrument `g`."""
    data = trial.assign(z1=trial.z1.mask(trial.index == 3), g=trial.g.mask(trial.index > 230, "aa"))
    return dd.from_pandas(data, npartitions=2), data


MODELS = {
    "factor instrument": ("y ~ x1 + [d1 ~ z1 + g]", {}),
    "two endogenous, weighted": ("y ~ x1 + [d1 + d2 ~ z1 + z2] + cluster(id)", {"weights": "w"}),
    "absorbed": ("y ~ x1 + [d1 ~ z1 + z2] + cluster(id) | id + year", {}),
    "weak instrument": ("y ~ x1 + [d1 ~ x2]", {}),
    "liml": ("y ~ x1 + [d1 ~ z1 + z2]", {"method": "liml"}),
}


@pytest.mark.parametrize("name", MODELS)
def test_default_fit_equals_that_in_memory(tables, name):
    formula, options = MODELS[name]
    actual, expected = (cr.iv(formula, table, **options).fit() for table in tables)
    assert_fits_equal(actual, expected, 1e-9)
    assert_allclose(actual.pvalues, expected.pvalues, 1e-7)
    assert str(actual.summary()) == str(expected.summary())
    pd.testing.assert_series_equal(actual.resid.compute(), expected.resid)


def test_anderson_rubin_equals_that_in_memory(tables):
    fits = (cr.iv("y ~ x1 + [d1 ~ z1 + z2]", table).fit("HC1") for table in tables)
    actual, expected = (cr.anderson_rubin(fit, 0.5) for fit in fits)
    assert str(actual) == str(expected)


def test_cr3_raises(tables):
    with assert_raises_error("requires in-memory data"):
        cr.iv("y ~ [d1 ~ z1] + cluster(id)", tables[0]).fit("CR3")
