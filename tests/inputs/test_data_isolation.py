"""Later writes to the data do not reach a fit, and unused columns do not reach a pickle."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import causalreg as cr
from causalreg.inputs.checksums import MAX_COPIED_ROWS
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error

SHARING_CONTAINERS = [lambda columns: pd.DataFrame(columns, copy=False), pl.DataFrame, pa.table]
SECRET = "CONFIDENTIAL"


def make_columns(row_count):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, row_count))
    return {"y": y, "x": x, "d": rng.integers(2, size=row_count)}


@pytest.mark.parametrize("container", SHARING_CONTAINERS)
def test_write_to_a_short_shared_column_does_not_change_the_fit(container):
    columns = make_columns(200)
    fit = cr.ols("y ~ x + d", container(columns)).fit()
    expected, residuals = fit.with_cov("HC3"), fit.resid
    for values in columns.values():
        values *= 10
    assert_fits_equal(fit.with_cov("HC3"), expected)
    assert_allclose(fit.resid, residuals)


def swap_neighbours(columns):
    row = 1000 + np.flatnonzero(np.diff(columns["d"][1000:]))[0]
    columns["d"][[row, row + 1]] = columns["d"][[row + 1, row]]


WRITES = {
    "negation": ("y", lambda columns: np.negative(columns["y"], out=columns["y"])),
    "one value": ("x", lambda columns: columns["x"].put(1234, 0.0)),
    "first value": ("x", lambda columns: columns["x"].put(0, np.nan)),
    "swap": ("d", swap_neighbours),
}


@pytest.mark.parametrize("container", SHARING_CONTAINERS)
@pytest.mark.parametrize("write", WRITES)
def test_write_to_a_long_shared_column_raises_in_the_next_pass(container, write):
    columns = make_columns(MAX_COPIED_ROWS + 1)
    fit = cr.ols("y ~ x + d", container(columns)).fit("HC1")
    name, modify = WRITES[write]
    modify(columns)
    for read_rows in (
        lambda: fit.with_cov("HC3"),
        lambda: fit.resid,
        lambda: fit.model.exog,
        lambda: cr.effect(fit, "d"),
        lambda: pickle.dumps(fit),
        fit.get_influence,
        fit.get_prediction,
    ):
        with assert_raises_error(f"'{name}' changed after the model was created"):
            read_rows()


def test_write_between_model_and_fit_raises():
    columns = make_columns(MAX_COPIED_ROWS + 1)
    model = cr.ols("y ~ x", pl.DataFrame(columns))
    columns["y"] += 1
    with assert_raises_error("'y' changed"):
        model.fit()


RESULTS = {
    "ols": lambda data: cr.ols("y ~ x1 + cluster(id) | year", data).fit(),
    "iv": lambda data: cr.iv("y ~ x1 + [d1 ~ z1]", data).fit(),
    "fgls": lambda data: cr.fgls("y ~ x1", data, cr.omega.Exchangeable("id")).fit(),
    "eiv": lambda data: cr.eiv("y ~ x1", data, {"x1": 0.9}).fit(),
    "lin": lambda data: cr.lin("y ~ treat", data, "x1"),
    "difference_in_means": lambda data: cr.difference_in_means("y ~ treat", data),
    "rd": lambda data: cr.rd("y ~ x1", data),
    "balance": lambda data: cr.balance("treat ~ x1", data),
    "prediction": lambda data: cr.ols("y ~ x1", data).fit().get_prediction(data),
    "influence": lambda data: cr.ols("y ~ x1", data).fit().get_influence().summary_frame(),
}


@pytest.mark.parametrize("result_type", RESULTS)
@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, pa.table])
def test_pickle_excludes_unused_columns(trial, result_type, container):
    result = RESULTS[result_type](container(trial.assign(**{SECRET: SECRET, "pay": 1234.5678})))
    pickled = pickle.dumps(result)
    assert SECRET.encode() not in pickled
    assert np.float64(1234.5678).tobytes() not in pickled
    assert repr(pickle.loads(pickled)) == repr(result)


def test_unpickled_fit_explains_a_missing_column(trial):
    fit = cr.ols("y ~ x1", trial).fit()
    restored = pickle.loads(pickle.dumps(fit))
    with assert_raises_error("pickled fit holds only the columns that it used"):
        restored.with_cov("CR1", {"groups": "id"})
    assert_fits_equal(
        restored.with_cov("CR1", {"groups": trial.id}), fit.with_cov("CR1", {"groups": "id"})
    )


def test_deep_copy_keeps_unused_columns(trial):
    fit = cr.ols("y ~ x1", trial).fit()
    actual = copy.deepcopy(fit).with_cov("CR1", {"groups": "id"})
    assert_fits_equal(actual, fit.with_cov("CR1", {"groups": "id"}))
