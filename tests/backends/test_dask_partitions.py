"""Dask frames whose partitions disagree, or whose data differs between passes."""

import pickle
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error

CLUSTERED = "y ~ x1 + cluster(id)"


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def fit_ols(formula, data):
    return cr.ols(formula, data).fit()


def convert_second_partition(data, convert):
    """Return a Dask frame whose second partition holds `convert(id)`. Clusters span both."""
    parts = [data[::2], data[1::2].assign(id=lambda part: convert(part.id))]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(list(map(dask.delayed, parts)), data[:0], verify_meta=False)


def test_integer_column_names(trial):
    data = dd.from_pandas(trial[["y", "x1"]].set_axis([0, 1], axis=1), 2)
    fit = fit_ols("`0` ~ `1`", data)
    assert_fits_equal(fit, fit_ols("y ~ x1", trial))
    assert_allclose(fit.predict(data).compute(), fit_ols("y ~ x1", trial).fittedvalues)


def test_predict_on_a_dask_series(trial):
    fit = fit_ols("y ~ x1", trial)
    assert_allclose(fit.predict(dd.from_pandas(trial, 2).x1).compute(), fit.fittedvalues)


def test_object_columns_of_levels_and_ids(trial):
    data = trial.astype({"g": object}).assign(
        id=[Decimal(10**17 + value) for value in trial.id],
        flag=(trial.x1 > 0).astype(object).mask(trial.index < 3, None),
    )
    formula = "y ~ g + flag + cluster(id)"
    assert_fits_equal(fit_ols(formula, dd.from_pandas(data, 2)), fit_ols(formula, data))


def test_object_column_of_numbers_that_dask_converted_to_text_raises(trial):
    with assert_raises_error("'x1' looks like numbers"):
        fit_ols("y ~ x1", dd.from_pandas(trial.astype({"x1": object}), 2))


def test_integer_and_float_ids_match_across_partitions(trial):
    data = convert_second_partition(trial, lambda ids: ids.astype(float))
    assert_fits_equal(fit_ols(CLUSTERED, data), fit_ols(CLUSTERED, trial))


@pytest.mark.parametrize("formula", [CLUSTERED, "y ~ C(id)"])
def test_integer_and_text_ids_raise(trial, formula):
    with assert_raises_error("type of 'id' differs between partitions"):
        fit_ols(formula, convert_second_partition(trial, lambda ids: ids.astype(str)))


def test_long_ids_rounded_in_one_partition_raise(trial):
    data = convert_second_partition(trial.assign(id=trial.id + 10**17), lambda ids: ids * 1.0)
    with assert_raises_error("type of 'id' differs between partitions"):
        fit_ols(CLUSTERED, data)


def test_ids_spelled_as_integers_and_floats_raise(trial):
    ids = pd.concat([trial.id[::2].astype(object), (1.0 * trial.id[1::2]).astype(object)])
    with assert_raises_error(r"'id' holds both '\d+' and '\d+\.0'"):
        fit_ols(CLUSTERED, dd.from_pandas(trial.assign(id=ids), 2))


def test_totals_row_raises(trial):
    data = trial[["y", "x1"]]
    data.loc[240] = data.sum()
    with assert_raises_error("row labelled 240 is the sum of the other rows"):
        fit_ols("y ~ x1", dd.from_pandas(data, 3))


CHANGES = {
    "sample": lambda part, rng: part.iloc[rng.permutation(len(part))[:100]],
    "noise": lambda part, rng: part.assign(y=part.y + 1e-3 * rng.normal(size=len(part))),
    "permuted outcome": lambda part, rng: part.assign(y=rng.permutation(part.y)),
    "permuted levels": lambda part, rng: part.assign(g=rng.permutation(part.g)),
}


def apply_in_every_pass(data, change):
    rng = np.random.default_rng(0)  # each call advances it
    source = dd.from_pandas(data, 2)
    return source.map_partitions(lambda part: change(part, rng), meta=source._meta)


@pytest.mark.parametrize("change", CHANGES)
def test_data_that_changes_between_passes_raises(trial, change):
    with assert_raises_error("changed between passes.*persist"):
        fit_ols("y ~ x1 + g", apply_in_every_pass(trial, CHANGES[change]))


def test_row_order_may_change_between_passes(trial):
    data = apply_in_every_pass(trial, lambda part, rng: part.sample(frac=1, random_state=rng))
    formula = "y ~ center(x1) + g + cluster(id)"
    assert_fits_equal(fit_ols(formula, data.shuffle("year")), fit_ols(formula, trial))


def test_pickle_excludes_unused_columns(trial):
    fit = fit_ols("y ~ x1 + g", dd.from_pandas(trial.assign(comment="CONFIDENTIAL"), 2))
    pickled = pickle.dumps(fit)
    assert b"CONFIDENTIAL" not in pickled
    assert_fits_equal(pickle.loads(pickled).with_cov("HC1"), fit.with_cov("HC1"))
