"""Polars LazyFrames and DuckDB relations as input, and `augment`."""

import pickle

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error

LAZY_TABLES = {"polars": lambda data: pl.from_pandas(data).lazy(), "duckdb": duckdb.from_df}
ESTIMATORS = {
    "wls": lambda data: cr.wls("y ~ treat * g + log(x2) + cluster(id) | year", data, "w").fit(),
    "iv": lambda data: cr.iv("y ~ x1 + [d1 ~ z1]", data).fit(),
    "lin": lambda data: cr.lin("y ~ treat", data, "x1 + g"),
    "rd": lambda data: cr.rd("y ~ x1", data),
    "match": lambda data: cr.wls(
        "y ~ treat", cr.match("treat ~ x1", data, replace=True).data, "weights"
    ).fit(),
}


def observe_runs(data, transform):
    """Return a LazyFrame that records the columns of each run, and that list."""
    runs = []

    def record_columns(frame):
        runs.append(set(frame.columns))
        return transform(frame, len(runs))

    query = pl.from_pandas(data).lazy().map_batches(record_columns, projection_pushdown=True)
    return query, runs


@pytest.mark.parametrize("library", LAZY_TABLES)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_lazy_table_gives_the_pandas_fit(trial, library, estimator):
    trial.loc[3, "y"] = np.nan
    fit = ESTIMATORS[estimator]
    assert_fits_equal(fit(LAZY_TABLES[library](trial)), fit(trial))


def test_query_runs_once_for_the_used_columns(trial):
    query, runs = observe_runs(trial, lambda frame, _: frame)
    fit = cr.wls("y ~ treat + log(x2) + cluster(id)", query, "w").fit()
    assert pickle.loads(pickle.dumps(fit)).nobs == len(trial)
    assert runs == [{"y", "treat", "x2", "id", "w"}]


def test_later_column_follows_the_first_row_order(trial):
    query, _ = observe_runs(trial, lambda frame, run: frame if run == 1 else frame.reverse())
    actual, expected = (
        cr.ols("y ~ x1", data).fit().with_cov(cr.cov.CR1("id")) for data in (query, trial)
    )
    assert_fits_equal(actual, expected)


def test_query_with_other_rows_raises(trial):
    query, _ = observe_runs(trial, lambda frame, run: frame.slice(run, 200))
    with assert_raises_error("gave other values of"):
        cr.ols("y ~ x1", query).fit().with_cov(cr.cov.CR1("id"))


@pytest.mark.parametrize("library", LAZY_TABLES)
def test_misspelt_column_gets_a_suggestion(trial, library):
    with assert_raises_error("Did you mean 'treat'"):
        cr.ols("y ~ traet", LAZY_TABLES[library](trial))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, *LAZY_TABLES.values()])
def test_augment_puts_nulls_in_dropped_rows(trial, convert):
    trial.loc[[0, 7], "x1"] = np.nan
    actual = pl.DataFrame(cr.ols("y ~ x1", convert(trial)).fit().augment())
    complete = trial.dropna(subset="x1")
    expected = np.polyval(np.polyfit(complete.x1, complete.y, 1), complete.x1)
    assert actual["resid"].is_null().arg_true().to_list() == [0, 7]
    assert_allclose(actual["fitted"].drop_nulls(), expected)
    assert actual.columns == [*trial.columns, "fitted", "resid"]


def test_augment_keeps_a_duplicate_index_and_the_original(trial):
    data = trial.set_index("id", drop=False).assign(x1=lambda d: d.x1.where(d.x1 > 0))
    fit = cr.ols("y ~ x1", data).fit()
    actual = fit.augment(error=fit.resid)
    assert_allclose(actual.error[data.x1 > 0], fit.resid)
    pd.testing.assert_frame_equal(actual.drop(columns="error"), data)


def test_augment_refuses_to_overwrite_a_column(trial):
    fit = cr.ols("y ~ x1", trial).fit()
    with assert_raises_error("would overwrite the columns 'y'"):
        fit.augment(y=fit.resid)


def test_augment_refuses_rows_in_another_order(trial):
    fit = cr.ols("y ~ x1", trial).fit()
    with assert_raises_error("in their order, and error="):
        fit.augment(error=fit.resid.sort_values())
