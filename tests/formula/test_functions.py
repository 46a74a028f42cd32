"""R's functions in formulas: arguments, level order, reuse on new data and errors."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    load_reference_data,
    load_reference_values,
)

REFERENCE = load_reference_values("random_formulas_missing")


@pytest.fixture
def data():
    return load_reference_data("random_formulas_missing").drop(columns="start").dropna()


def build_columns(term, data):
    return cr.design_matrices(f"y ~ 0 + {term}", pd.DataFrame(data).assign(y=0.0))[1]


def list_level_names(term, data):
    names = cr.design_matrices(f"y ~ {term}", data)[1].columns[1:]
    return [name.removeprefix(term)[3:-1] for name in names]


@pytest.mark.parametrize("index", range(5))
def test_round_equals_r_at_halfway_values(index):
    rounding = REFERENCE["rounding"]
    columns = build_columns(f"round(x, {rounding['digits'][index]})", {"x": rounding["x"]})
    assert columns.iloc[:, 0].tolist() == rounding["rounded"][index]


@pytest.mark.parametrize("quantile_type", range(1, 10))
def test_quantile_types_equal_r(quantile_type):
    table, quantiles = load_reference_data("random_formulas_missing")[["w"]], REFERENCE["quantiles"]
    terms = [f"I(0 * w + quantile(w, {p}, type={quantile_type}))" for p in quantiles["probs"]]
    assert_allclose(
        build_columns(" + ".join(terms), table).iloc[0], quantiles["by_type"][quantile_type - 1]
    )


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("C(k, Treatment(2))", ["5", "10", "20"]),
        ("C(k, Treatment(1))", ["2", "10", "20"]),
        ("C(g, Treatment(-1))", ["a", "b"]),
        ("C(k, contr.treatment(4, base=2))", ["2", "10", "20"]),
        ("relevel(factor(k), 10)", ["2", "5", "20"]),
        ("relevel(factor(k), '2')", ["5", "10", "20"]),
        ("interaction(g, h)", ["b:u", "c:u", "a:v", "b:v", "c:v"]),
        ("interaction(h, treated, sep='_')", ["v_0", "u_1", "v_1"]),
        ("as.character(k)", ["2", "20", "5"]),
        ("cut(k, c(0, 5, 10, Inf))", ["(5,10]", "(10,Inf]"]),
        ("cut(k, c(2, 10, 20), right=FALSE, include.lowest=TRUE)", ["[10,20]"]),
        ("cut(k, c(1, 2.0001, 2.0002, 20))", ["(2.0002,20]"]),
    ],
)
def test_level_names_and_order(term, expected, data):
    assert list_level_names(term, data) == expected


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("relevel(factor(k), 2)", "'2' for the value, or '5' for the index"),
        ("interaction(relevel(factor(k), 2), h)", "ambiguous"),
        ("as.numeric(relevel(g, 'z'))", "reference level 'z'"),
        ("C(k, contr.treatment(base=2))", "ambiguous"),
        ("C(k, Treatment(-1))", "reference level -1"),
        ("C(g, contr.sum(4))", "for 4 levels, but the factor has 3"),
        ("C(g, contr.treatment(3, base=4))", "reference level 4"),
        ("C(g, Sum, base=2)", "takes base="),
        ("factor(k, levels=c(2, 5))", "leaves out 10, 20"),
        ("factor(k, labels=c('a', 'b'))", "2 values for 4 levels"),
        ("cut(zeros, quantile(zeros))", "distinct"),
        ("cut(x, 3, labels=c('a', 'b'))", "2 values for 3 intervals"),
        ("I(x > quantile(x)[2])", r"quantile\(x, 0.25\)"),
        ("I(x > quantile(x, 75))", "between 0 and 1"),
        ("I(ordered(g) > 'z')", "ordered levels"),
        ("as.logical(h)", "not TRUE or FALSE"),
        ("as.Date(dmy)", "format="),
        ("as.numeric(dmy)", "not numbers"),
        ("as.Date(k * 1e7)", "%Y%m%d"),
        ("ns(zeros > 1, 2)", "strictly between"),
    ],
)
def test_invalid_arguments_raise(term, message, data):
    with assert_raises_error(message):
        cr.ols(f"y ~ {term}", data).fit()


def test_reference_value_without_rows_is_not_read_as_index(data):
    data = data.assign(y=data.y.mask(data.k == 2))
    with assert_raises_error("reference level 2"):
        cr.ols("y ~ C(k, Treatment(2))", data).fit()


@pytest.mark.parametrize(
    "term", ["factor(k, labels=c('a', 'b', 'c', 'd'))", "as.integer(factor(k))"]
)
def test_predict_rejects_unseen_level(term, data):
    with assert_raises_error("unseen levels: 3"):
        cr.ols(f"y ~ {term}", data).fit().predict({"k": [2, 3, 10, 20]})


def test_predict_is_missing_outside_fitted_breaks(data):
    fit = cr.ols("y ~ cut(k, 2)", data).fit()
    assert_allclose(
        fit.predict({"k": [19, 100]}), [data.y[data.k > 11].mean(), np.nan], equal_nan=True
    )


@pytest.mark.parametrize(
    "term", ["cut(k, 2)", "I(k >= quantile(k, 0.95))", "factor(k, labels=c(0, 0, 0, 1))"]
)
def test_effect_reuses_fitted_breaks_and_levels(term, data):
    effect = cr.effect(cr.ols(f"y ~ {term}", data).fit(), "k", between=(2, 20))
    assert_allclose(effect.params, [data.y[data.k == 20].mean() - data.y[data.k < 20].mean()])


@pytest.mark.parametrize(
    "term",
    [
        "scale(poly(x, 2))",
        "center(ns(x, 3))",
        "bs(x, knots=c(0.0001, 0.0001))",
        "x:as.integer(cut(x, c(-9, 0.0001, 9)))",
        "pmin(x, quantile(x, 0.77))",
    ],
)
def test_slope_equals_difference_of_predictions(term, data):
    fit = cr.ols(f"y ~ {term}", data).fit()
    upper, lower = (fit.predict(data.assign(x=data.x + step)) for step in (1e-6, -1e-6))
    assert_allclose(cr.effect(fit, "x").params, [(upper - lower).mean() / 2e-6], 1e-6)


@pytest.mark.parametrize(
    "term",
    [
        "cut(v, c(0, 0.1, 0.3, 1))",
        "cut(v, c(0.1, 0.7, 0.9), right=FALSE, include.lowest=TRUE)",
        "relevel(factor(v), 0.3)",
        "factor(v, levels=c(0.9, 0.7, 0.3, 0.1))",
        "as.character(v)",
    ],
)
def test_float32_values_match_literals(term, data):
    data = data.assign(v=data.k.map({2: 0.1, 5: 0.3, 10: 0.7, 20: 0.9}))
    expected = cr.ols(f"y ~ {term}", data).fit()
    assert_fits_equal(cr.ols(f"y ~ {term}", data.astype({"v": "float32"})).fit(), expected)


@pytest.mark.parametrize(
    "term",
    [
        "as.numeric(day)",
        "as.Date(local)",
        "as.Date(stata_day, origin='1960-01-01')",
        "as.Date(compact, format='%Y%m%d')",
        "I(local - as.Date('1970-01-01') - 1 / 24)",
    ],
)
def test_dates_count_days_since_1970(term, data):
    day = pd.to_datetime(data.day)
    days = (day - pd.Timestamp("1970-01-01")).dt.days
    data = data.assign(
        local=(day + pd.Timedelta(hours=1)).dt.tz_localize("Asia/Tokyo"),
        stata_day=days + 3653,
        compact=day.dt.strftime("%Y%m%d").astype(int),
    )
    assert_allclose(build_columns(term, data).iloc[:, 0], days)


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, lambda table: dd.from_pandas(table, 3)]
)
def test_functions_give_same_fit_in_each_table_library(convert, data):
    formula = (
        "y ~ cut(x, c(-1, 0, 9)) + C(relevel(g, 'c'), contr.sum(3)) + as.character(treated) "
        "+ as.Date(day) + ordered(k) + scale(poly(z, 2, raw=TRUE)) + as.logical(flag) "
        "+ factor(h, levels=c('v', 'u'), labels=c('p', 'q')) "
        "+ factor(g, labels=c('m', 'n', 'm')):w"
    )
    data = data.sort_values("g", ignore_index=True)  # so that partitions lack levels
    assert_fits_equal(cr.ols(formula, convert(data)).fit(), cr.ols(formula, data).fit())


@pytest.mark.parametrize("term", ["cut(x, 3)", "I(x > quantile(x, 0.5))"])
def test_dask_refuses_breaks_learned_per_partition(term, data):
    with assert_raises_error("Dask"):
        cr.ols(f"y ~ {term}", dd.from_pandas(data, 3)).fit()


@pytest.mark.parametrize("partition_count", [0, 3])
@pytest.mark.parametrize("term", ["treated * scale(x)", "I((x - mean(z)) / sd(z) + max(w))"])
def test_moments_count_frequency_weights(term, partition_count, data):
    data = data.assign(count=data.ties.mask(data.w == data.w.max(), 0))
    table = dd.from_pandas(data, partition_count) if partition_count else data
    expected = cr.ols(f"y ~ {term}", data.loc[data.index.repeat(data["count"])]).fit()
    assert_fits_equal(cr.wls(f"y ~ {term}", table, "count", frequency=True).fit(), expected)


@pytest.mark.parametrize(
    "term",
    [
        "poly(x, 3)",
        "scale(poly(x, 2))",
        "ns(x, 3)",
        "bs(x, 5)",
        "cut(x, 3)",
        "pmin(x, median(x))",
        "cut(x, quantile(x, 0:3/3))",
    ],
)
def test_bases_and_quantiles_count_frequency_weights(term, data):
    data = data.assign(count=data.ties + 1, y=data.y.mask(data.w > 1))
    expected = cr.ols(f"y ~ {term}", data.loc[data.index.repeat(data["count"])]).fit()
    assert_fits_equal(cr.wls(f"y ~ {term}", data, "count", frequency=True).fit(), expected)


def test_as_date_converts_vector_of_literals(data):
    first, second = data.day.iloc[:2]
    columns = build_columns(
        f"as.integer(as.Date(day) %in% as.Date(c('{first}', '{second}')))", data
    )
    assert_allclose(columns.iloc[:, 0], data.day.isin([first, second]))
