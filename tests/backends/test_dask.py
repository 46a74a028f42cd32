"""Dask frames give the in-memory answers, in a few passes, or a clear error."""

import os
import re
import threading

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error

FORMULA = "y ~ treat * center(x1) + g + scale(I(x2 - mean(x2))) + cluster(school)"


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def data(trial):
    """Missing values, zero weights, text ids, and a level that only the last rows have."""
    rows = trial.index
    return trial.assign(
        x1=trial.x1.mask((rows < 20) | (rows == 99)),
        w=trial.w.mask(rows == 50, 0),
        g=trial.g.mask(rows > 225, "aa"),
        school="s" + trial.id.astype(str),
    )


def split_into_partitions(data):
    """The first partition is all missing, and the third is empty."""
    ends = [0, 20, 90, 90, 200, 240]
    return dd.from_map(lambda index: data[ends[index] : ends[index + 1]], range(5), meta=data[:0])


def create_model(formula, data, weights):
    return cr.wls(formula, data, weights, weights == "f") if weights else cr.ols(formula, data)


@pytest.mark.parametrize("weights", [None, "w", "f"])
def test_every_kind(weights, data):
    actual, expected = (
        create_model(FORMULA, table, weights).fit() for table in (split_into_partitions(data), data)
    )
    assert actual.names == expected.names
    assert str(actual.summary()) == str(expected.summary())
    for kind in ("classical", "HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "CR2", "CR3"):
        pair = actual.with_cov(kind), expected.with_cov(kind)
        assert_fits_equal(*pair, 1e-10)
        assert_fits_equal(*(fit.t_test("treat = g[T.b]") for fit in pair), 1e-10)
        assert_allclose(
            *(fit.glance().drop(columns="cov_type") for fit in pair), 1e-10, equal_nan=True
        )


def test_other_cluster_variables(data):
    formula = "y ~ 0 + C(f) + x2 + offset(z1) + cluster(school, year)"
    actual, expected = (
        cr.ols(formula, table).fit() for table in (split_into_partitions(data), data)
    )
    assert_fits_equal(actual, expected, 1e-10)
    assert_allclose(actual.centered_tss, expected.centered_tss, 1e-10)
    assert_fits_equal(
        *(fit.with_cov("CR2", {"groups": "pair"}) for fit in (actual, expected)), 1e-10
    )
    by_x1 = (fit.model.fit("CR1", {"groups": "x1"}) for fit in (actual, expected))
    assert_fits_equal(*by_x1, 1e-10)
    with pytest.raises(cr.CausalregError, match="missing values"):
        actual.with_cov("CR1", {"groups": "x1"})


def test_declared_level_order_and_weights_as_a_series(data):
    data = data.assign(g=pd.Categorical(data.g, ["c", "aa", "z", "b", "a"]))
    lazy = split_into_partitions(data)
    assert_fits_equal(
        cr.wls("y ~ g", lazy, lazy.w * 2).fit(), cr.wls("y ~ g", data, "w").fit(), 1e-10
    )


def test_effects_and_tables(data):
    fits = [cr.wls(FORMULA, table, "w").fit() for table in (split_into_partitions(data), data)]
    for options in ({}, {"at": {"x1": [0, 1]}}, {"by": "g"}, {"by": "h"}):
        assert_fits_equal(*(cr.effect(fit, "treat", **options) for fit in fits), 1e-10)
    for variable in ("x1", "g"):
        assert_fits_equal(*(cr.effect(fit, variable) for fit in fits), 1e-9)
    assert str(cr.table(fits[:1])) == str(cr.table(fits[1:]))


def test_per_row_results_are_lazy(data):
    actual, expected = (
        cr.ols(FORMULA, table).fit() for table in (split_into_partitions(data), data)
    )
    for name in ("resid", "fittedvalues"):
        pd.testing.assert_series_equal(getattr(actual, name).compute(), getattr(expected, name))
    for fit in (actual, expected):
        pd.testing.assert_series_equal(
            fit.predict(split_into_partitions(data)).compute(), expected.predict(data)
        )
    assert_allclose(actual.predict(data), expected.predict(data), equal_nan=True)


def test_few_passes_over_the_columns_used(data):
    requested_columns, passes = set(), []

    def read_partition(index, columns=None):
        requested_columns.update(columns or data.columns)
        return data[80 * index : 80 * (index + 1)][columns or data.columns]

    with Callback(start=passes.append):
        fit = cr.ols(
            "y ~ x1 + g + cluster(id)", dd.from_map(read_partition, range(3), meta=data[:0])
        ).fit()
    assert (fit.cov_type, len(passes), requested_columns) == ("CR2", 3, {"y", "x1", "g", "id"})


IN_MEMORY_FEATURES = {
    "Absorbing slopes": lambda d: cr.ols("y ~ x1 | id[x2]", d).fit(),
    "poly(x1, 2)": lambda d: cr.ols("y ~ poly(x1, 2)", d),
    "np.mean(x1)": lambda d: cr.ols("y ~ I(x1 - np.mean(x1))", d),
    "Model.exog": lambda d: cr.ols("y ~ x1", d).exog,
    "HAC": lambda d: cr.ols("y ~ x1", d).fit("HAC", {"maxlags": 1}),
    "DriscollKraay": lambda d: cr.ols("y ~ x1", d).fit("DriscollKraay", {"time": "year"}),
    "nfluence": lambda d: cr.ols("y ~ x1", d).fit().get_influence().dffits,
    "wild_bootstrap": lambda d: cr.wild_bootstrap(cr.ols("y ~ x1 + cluster(id)", d).fit(), "x1"),
    "difference_in_means": lambda d: cr.difference_in_means("y ~ treat", d),
}


@pytest.mark.parametrize("feature", IN_MEMORY_FEATURES)
def test_refusal_names_the_feature(feature, data):
    with assert_raises_error(f"{re.escape(feature)}.* requires in-memory data"):
        IN_MEMORY_FEATURES[feature](split_into_partitions(data))


def test_refusal_names_the_columns(data):
    with assert_raises_error(re.escape("Pass data[['y', 'x1', 'year', 'id']].compute().")):
        cr.ols("y ~ x1", split_into_partitions(data)).fit(
            "HAC", {"maxlags": 1, "time": "year", "unit": "id"}
        )


def test_misspelt_attribute_raises_attribute_error(data):
    with pytest.raises(AttributeError, match="wieghts"):
        _ = cr.ols("y ~ x1", split_into_partitions(data)).design.wieghts


def test_bad_rows_are_named(data):
    with pytest.raises(cr.CausalregError, match="first labels: 150"):
        cr.ols(
            "y ~ x2", split_into_partitions(data.assign(x2=data.x2.mask(data.index == 150, np.inf)))
        )
    with pytest.raises(cr.CausalregError, match="x2: 240"):
        cr.ols("y ~ center(x2)", split_into_partitions(data.assign(x2=np.nan)))


def test_worker_failure_during_a_pass(data, tmp_path):
    def read_partition(index):
        # The second pass over one partition ends its worker, once.
        if index == 3:
            visits = len(list(tmp_path.iterdir()))
            (tmp_path / str(visits)).touch()
            if visits == 1 and threading.current_thread() is not threading.main_thread():
                os._exit(1)
        return data[40 * index : 40 * (index + 1)]

    lazy, formula = (
        dd.from_map(read_partition, range(6), meta=data[:0]),
        "y ~ x1 + g + cluster(school)",
    )
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        dask.config.set(scheduler=None),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        actual = cr.ols(formula, lazy).fit()
    assert len(list(tmp_path.iterdir())) > 3  # three passes, and the one that was lost
    assert_fits_equal(actual, cr.ols(formula, data).fit(), 1e-10)


def test_a_function_that_reads_across_partitions_raises(trial):
    is_last = lambda v: (v == v.max()) * 1.0  # noqa: E731, F841
    by_year = dd.from_pandas(trial.assign(year=trial.index // 60), npartitions=4)
    with pytest.raises(cr.CausalregError, match="depends on other rows"):
        cr.ols("y ~ x1:is_last(year)", by_year)


def test_functions_that_workers_cannot_import(trial):
    limit = 0.5

    def cap_values(values):
        return values.clip(upper=limit)

    square = lambda values: values**2  # noqa: E731, F841
    formula, lazy = "y ~ cap_values(x1) + square(x2)", dd.from_pandas(trial, npartitions=2)
    expected = cr.ols(formula, trial).fit("HC1")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        dask.config.set(scheduler=None),
        LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        actual = cr.ols(formula, lazy).fit("HC1")
        assert_fits_equal(actual, expected, 1e-10)
        for fit in (actual, expected):
            assert_allclose(fit.predict(lazy).compute(), expected.fittedvalues)
