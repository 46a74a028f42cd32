"""Columns of uncommon types give the same fit as the equivalent plain pandas column."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error


def fit_ols(formula, data):
    return cr.ols(formula, data).fit()


def encode_dictionary_chunks(values):
    """Return two chunks with different dictionaries, each with a null and repeated entries."""
    chunks = []
    for part, entries in (
        (values[:100], ["a", "b", None, "c"]),
        (values[100:], ["c", None, "b", "a"]),
    ):
        indices = [entries.index(value) + 4 * (row % 2) for row, value in enumerate(part)]
        chunks.append(pa.DictionaryArray.from_arrays(pa.array(indices, pa.uint8()), entries * 2))
    return pa.chunked_array(chunks)


ARROW_ENCODINGS = {
    "string view": lambda values: pa.array(values, pa.string_view()),
    "run-end": lambda values: pc.run_end_encode(pa.array(values)),
    "sliced run-end": lambda values: pc.run_end_encode(pa.array(["z"] * 3 + values))[3:],
    "dictionary with nulls": encode_dictionary_chunks,
    "dictionary of views": lambda values: pa.DictionaryArray.from_arrays(
        [None if value is None else "abc".index(value) for value in values],
        pa.array(list("abc"), pa.string_view()),
    ),
}


@pytest.mark.parametrize("encoding", ARROW_ENCODINGS)
@pytest.mark.parametrize("container", [pa.table, pd.DataFrame])
def test_arrow_text_encodings(trial, encoding, container):
    values = [None if row % 11 == 3 else value for row, value in enumerate(trial.g)]
    column = ARROW_ENCODINGS[encoding](values)
    if container is pd.DataFrame:
        column = pd.arrays.ArrowExtensionArray(column)
    data = container({"y": trial.y, "g": column})
    assert_fits_equal(fit_ols("y ~ g", data), fit_ols("y ~ g", trial.assign(g=values)))


def test_run_end_encoded_numbers(trial):
    data = pa.table({"y": trial.y, "id": pc.run_end_encode(pa.array(trial.id))})
    assert_fits_equal(fit_ols("y ~ id", data), fit_ols("y ~ id", trial))


def to_decimals(ids):
    return [None if value is None else Decimal(value) for value in ids]


LONG_ID_TABLES = {
    "object Decimal": lambda data, ids: data.assign(id=to_decimals(ids)),
    "object int": lambda data, ids: data.assign(id=pd.Series(ids, dtype=object)),
    "Decimal and int": lambda data, ids: data.assign(id=to_decimals(ids[:9]) + ids[9:]),
    "Arrow decimal": lambda data, ids: pa.table(data).append_column(
        "id", pa.array(to_decimals(ids), pa.decimal128(38, 2))
    ),
    "Polars Decimal": lambda data, ids: pl.from_pandas(data).with_columns(
        id=pl.Series(to_decimals(ids))
    ),
    "Polars Int128": lambda data, ids: pl.from_pandas(data).with_columns(
        id=pl.Series(ids, dtype=pl.Int128)
    ),
}


@pytest.mark.parametrize("table", LONG_ID_TABLES)
@pytest.mark.parametrize("offset", [10**17, 10**30])
def test_long_ids_stay_distinct(trial, table, offset):
    ids = [None] + [offset + value for value in trial.id.tolist()[1:]]
    data = LONG_ID_TABLES[table](trial[["y", "x1"]], ids)
    for formula in ("y ~ x1 + cluster(id)", "y ~ x1 | id", "y ~ x1 + C(id)"):
        assert_fits_equal(fit_ols(formula, data), fit_ols(formula, trial[1:]))


def test_long_ids_in_an_arrow_array_argument_stay_distinct(trial):
    ids = pa.array([None, *(trial.id[1:] + 10**17)])
    actual = cr.ols("y ~ x1", trial).fit("CR1", {"groups": ids})
    assert_fits_equal(actual, cr.ols("y ~ x1", trial[1:]).fit("CR1", {"groups": "id"}))


def test_polars_extension_type_raises(trial):
    data = pl.from_pandas(trial.assign(bin=pd.cut(trial.x1, 3)))
    with assert_raises_error("'bin' has the unsupported type"):
        fit_ols("y ~ bin", data)


def test_decimal_measurements_are_numbers(trial):
    data = trial.assign(x1=[Decimal(str(value)) for value in trial.x1])
    assert_fits_equal(fit_ols("y ~ x1", data), fit_ols("y ~ x1", trial))


def test_decimals_that_float64_merges_raise(trial):
    data = trial.assign(id=[Decimal(10**17 + value) + Decimal("0.5") for value in trial.id])
    with assert_raises_error("'id' has distinct values that are equal as float64"):
        fit_ols("y ~ x1 + cluster(id)", data)


CONTAINERS = {
    "pandas": lambda data: data,
    "Polars": pl.from_pandas,
    "PyArrow": pa.table,
    "dict of Polars": lambda data: pl.from_pandas(data).to_dict(),
    "ArrowDtype": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_dates_keep_their_time_zone(trial, container):
    day = pd.to_datetime(trial.id % 5, unit="D", origin="2020").dt.tz_localize("Asia/Tokyo")
    data = CONTAINERS[container](trial.assign(day=day))
    expected = fit_ols("y ~ I(id %% 5 >= 2)", trial)
    assert_fits_equal(fit_ols("y ~ I(day >= '2020-01-03')", data), expected)
    assert_fits_equal(fit_ols("y ~ I(day.dt.day >= 3)", data), expected)


def test_datetimes_with_several_utc_offsets_are_compared_as_instants(trial):
    zones = [datetime.UTC, datetime.timezone(datetime.timedelta(hours=2))]
    start = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
    instants = [
        (start + datetime.timedelta(days=unit)).astimezone(zones[row % 3 == 0])
        for row, unit in enumerate(trial.id)
    ]
    data = trial.assign(id=pd.Series(instants, dtype=object))
    assert_fits_equal(fit_ols("y ~ x1 + cluster(id)", data), fit_ols("y ~ x1 + cluster(id)", trial))


def test_mixed_naive_and_aware_datetimes_raise(trial):
    instants = [datetime.datetime(2020, 1, 1), datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)]
    with assert_raises_error("'day' holds dates that cannot be compared"):
        fit_ols("y ~ C(day)", trial.assign(day=pd.Series(instants * 120, dtype=object)))


@pytest.mark.parametrize("container", ["pandas", "PyArrow"])
@pytest.mark.parametrize("bounds", [[(2, 5), (5, 10), (10, 20)], [(2, 8), (5, 12), (10, 20)]])
def test_intervals_are_levels_in_numeric_order(trial, container, bounds):
    codes = trial.g.map({"a": 0, "b": 1, "c": 2})
    data = CONTAINERS[container](trial.assign(g=pd.IntervalIndex.from_tuples(bounds)[codes]))
    fit = fit_ols("y ~ g", data)
    assert_fits_equal(fit, fit_ols("y ~ g", trial))
    assert_allclose(fit.predict(data), fit.fittedvalues)


def test_sparse_columns(trial):
    data = trial.assign(treat=pd.arrays.SparseArray(trial.treat, fill_value=0))
    assert_fits_equal(fit_ols("y ~ treat", data), fit_ols("y ~ treat", trial))


def test_duplicate_names_in_an_arrow_table_raise():
    with assert_raises_error("duplicate columns"):
        fit_ols("y ~ x", pa.table([[1.0], [2.0], [3.0]], names=["y", "x", "x"]))


@pytest.mark.parametrize("convert", [lambda series: series, pl.from_pandas])
def test_predict_reads_a_named_series_as_a_column(trial, convert):
    fit = fit_ols("y ~ x1 + I(x1^2)", trial)
    assert_allclose(fit.predict(convert(trial.x1)), fit.fittedvalues)
    assert_allclose(fit.get_prediction(convert(trial.x1)).predicted_mean, fit.fittedvalues)


def test_predict_reads_a_series_indexed_by_column_names_as_a_row(trial):
    fit = fit_ols("y ~ x1 + g", trial)
    pd.testing.assert_series_equal(fit.predict(trial.loc[7]), fit.fittedvalues[[7]], rtol=1e-10)


def test_predict_rejects_a_series_with_another_name(trial):
    with assert_raises_error("Series named None, but the formula reads 'x1'"):
        fit_ols("y ~ x1", trial).predict(pd.Series(np.arange(3.0)))
