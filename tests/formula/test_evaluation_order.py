"""Expressions see the whole table, and the row mask comes from the values of the terms.

Expected fits use the same expression computed beforehand with pandas, as a column.
"""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causalreg as cr
from causalreg.formula.functions import BUILT_IN
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error


def make_panel():
    """Return 24 units by 6 periods. `start` is missing for the never-treated units."""
    rng, row_count = np.random.default_rng(0), 144
    data = pd.DataFrame({"unit": np.repeat(np.arange(24), 6), "period": np.tile(np.arange(6), 24)})
    data["treated"] = data.unit % 2
    data["start"] = (2 + data.unit % 3).where(data.treated == 1)
    data["x"], data["z"], data["r"] = rng.normal(size=(3, row_count))
    data["gap"] = pd.Series(rng.normal(size=row_count)).mask(rng.random(row_count) < 0.15)
    data["g"] = pd.Series(rng.choice(["a", "b", "c"], row_count)).mask(data.index % 13 == 4)
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(200 * data.period, "D")
    data["w"], data["d"] = rng.integers(1, 4, row_count), data.z + rng.normal(size=row_count)
    data["y"] = (data.x + data.treated + rng.normal(size=row_count)).mask(data.index % 10 == 5)
    return data


PANEL = make_panel()


def subtract_group_mean(values, groups):
    return values - values.groupby(groups).transform("mean")


def fill_forward(values):
    return values.ffill()


def compute_post(data):
    return 1.0 * (data.period >= data.start)


CROSS_ROW_TERMS = {
    "x.shift(1)": lambda d: d.x.shift(1),
    "gap.diff()": lambda d: d.gap.diff(),
    "np.cumsum(x)": lambda d: d.x.cumsum(),
    "x.groupby(unit).shift()": lambda d: d.x.groupby(d.unit).shift(),
    "x.groupby([treated, g]).cumsum()": lambda d: d.x.groupby([d.treated, d.g]).cumsum(),
    "x.rolling(3).mean()": lambda d: d.x.rolling(3).mean(),
    "x.rank()": lambda d: d.x.rank(),
    "fill_forward(gap)": lambda d: d.gap.ffill(),
    "subtract_group_mean(x, unit)": lambda d: subtract_group_mean(d.x, d.unit),
    "I(z * log(abs(x)).shift(-1))": lambda d: d.z * np.log(d.x.abs()).shift(-1),
    "(x > 0).shift(1)": lambda d: (1.0 * (d.x > 0)).shift(1),
    "I(x > median(x))": lambda d: d.x > d.x.median(),
    "gap.fillna(gap.mean())": lambda d: d.gap.fillna(d.gap.mean()),
    "I(unit %in% start)": lambda d: d.unit.isin(d.start),
}
ROW_WISE_TERMS = {
    "ifelse(treated, period >= start, 0)": compute_post,
    "np.where(treated == 1, period >= start, 0)": compute_post,
    "I(treated == 1 & period >= start)": compute_post,
    "np.logical_and(treated, period >= start)": compute_post,
    "I((period >= start).fillna(0))": compute_post,
    "I(treated == 0 | period < start)": lambda d: 1 - compute_post(d),
    "I(x > 0 & gap > 0)": lambda d: (1.0 * (d.x > 0) * (d.gap > 0)).mask(d.gap.isna() & (d.x > 0)),
    "np.where(gap > 0, x, z)": lambda d: d.x.where(d.gap > 0, d.z).mask(d.gap.isna()),
    "I(start %in% c(2, 3))": lambda d: d.start.isin([2, 3]),
    "I(start %in% c(2, NA))": lambda d: d.start.isin([2, np.nan]),
    "I(!(g %in% c('a')))": lambda d: ~d.g.isin(["a"]),
    "ifelse(is.na(g), 'none', g)": lambda d: d.g.fillna("none"),
    "ifelse(x > 0, log(x), NA)": lambda d: np.log(d.x.where(d.x > 0)),
    "log(x).where(x > 0)": lambda d: np.log(d.x.where(d.x > 0)),
    "gap.fillna(0)": lambda d: d.gap.fillna(0),
    "ifelse(is.na(gap), mean(gap), gap)": lambda d: d.gap.fillna(d.gap.mean()),
    "I(z * (x - mean(x)))": lambda d: d.z * (d.x - d.x.mean()),
    "(gap > 0).astype(int)": lambda d: (1.0 * (d.gap > 0)).mask(d.gap.isna()),
    "period.map({1: 0, 2: -5, 3: 6.5})": lambda d: d.period.map({1: 0, 2: -5, 3: 6.5}),
    "g.map({'a': 1, 'b': 3})": lambda d: d.g.map({"a": 1, "b": 3}),
    "np.select([x > 0, gap > 0], [2, z], 0)": lambda d: (
        d.z.where(d.gap > 0, 0).mask(d.gap.isna()).mask(d.x > 0, 2)
    ),
    "day.dt.year": lambda d: d.day.dt.year,
}
TERMS = CROSS_ROW_TERMS | ROW_WISE_TERMS


def add_column(data, term):
    return data.assign(column=TERMS[term](data))


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize("term", TERMS)
def test_term_equals_precomputed_column_in_every_table_type(term):
    expected = cr.ols("y ~ column", add_column(PANEL, term)).fit("classical")
    relabelled = PANEL.set_axis(PANEL.index[::-1])
    for table in (relabelled, pl.from_pandas(PANEL), pa.table(PANEL)):
        actual = cr.ols(f"y ~ {term}", table).fit("classical")
        assert_fits_equal(actual, expected)
    expected_predictions = expected.predict(add_column(PANEL, term))
    assert_allclose(actual.predict(PANEL), expected_predictions, atol=1e-12, equal_nan=True)


@pytest.mark.filterwarnings("ignore::causalreg.CausalregWarning")
@settings(max_examples=40)
@given(st.sampled_from(list(TERMS)), st.integers(0, 2**16), st.booleans())
def test_term_equals_precomputed_column_whatever_else_drops_rows(term, seed, is_centred):
    rng = np.random.default_rng(seed)
    data = PANEL.assign(
        y=PANEL.y.mask(rng.random(144) < 0.1),
        w=PANEL.w * (rng.random(144) > 0.1),
        firm=np.where(rng.random(144) < 0.1, 10 + np.arange(144), rng.integers(4, size=144)),
    )
    template = "y ~ {} * center(r) | firm" if is_centred else "y ~ {} + r | firm"
    actual = cr.wls(template.format(term), data, "w").fit("classical")
    expected = cr.wls(template.format("column"), add_column(data, term), "w").fit("classical")
    assert_fits_equal(actual, expected, 1e-7)
    assert actual.resid.index.equals(expected.resid.index)


ESTIMATORS = {
    "iv": lambda t, d: cr.iv(f"y ~ {t} + [d ~ z]", d).fit().params,
    "instrument": lambda t, d: cr.iv(f"y ~ [d ~ z + {t}]", d).fit().params,
    "outcome": lambda t, d: cr.ols(f"{t} ~ y", d).fit().params,
    "offset": lambda t, d: cr.ols(f"y ~ z + offset({t})", d).fit().params,
    "gls": lambda t, d: cr.gls(f"y ~ {t}", d, "w").fit().params,
    "fgls": lambda t, d: cr.fgls(f"y ~ {t}", d, cr.omega.AR1("period", "unit")).fit().params,
    "eiv": lambda t, d: cr.eiv(f"y ~ z + {t}", d, {"z": 0.9}).fit().params,
    "difference": lambda t, d: cr.difference_in_means(f"I(y + {t}) ~ treated", d).params,
    "lin": lambda t, d: cr.lin("y ~ treated", d, t).params,
    "rd": lambda t, d: cr.rd("y ~ r", d, covariates=t, bandwidth=2).params,
    "match": lambda t, d: cr.match(f"treated ~ y + {t}", d, replace=True).weights,
    "effect": lambda t, d: cr.effect(cr.ols(f"y ~ z + I(z^2 * {t})", d).fit(), "z").params,
    "contrast": lambda t, d: cr.effect(cr.ols(f"y ~ I(treated * {t})", d).fit(), "treated").params,
    "randomization": lambda t, d: (
        cr.randomization_test(cr.ols(f"y ~ treated + {t}", d).fit(), "treated", 19, seed=0).pvalue
    ),
}


@pytest.mark.filterwarnings("ignore::causalreg.CausalregWarning")
@pytest.mark.parametrize("term", ["x.groupby(unit).shift()", "I(x > 0 & gap > 0)"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_inherits_the_order_of_evaluation(name, term):
    estimate = ESTIMATORS[name]
    assert_allclose(estimate(term, PANEL), estimate("column", add_column(PANEL, term)), atol=1e-12)


@pytest.mark.parametrize("term", list(ROW_WISE_TERMS)[::2])
def test_row_wise_term_is_right_on_dask(term):
    actual = cr.ols(f"y ~ {term}", dd.from_pandas(PANEL, npartitions=2)).fit("classical")
    assert_fits_equal(actual, cr.ols("y ~ column", add_column(PANEL, term)).fit("classical"))


def test_dask_learns_summaries_from_all_rows_and_transforms_from_used_rows():
    formula = "y ~ center(ifelse(x > mean(x), gap, sd(z))) + ifelse(treated, scale(start), 0)"
    actual = cr.ols(formula, dd.from_pandas(PANEL, npartitions=3)).fit("classical")
    assert_fits_equal(actual, cr.ols(formula, PANEL).fit("classical"))


@pytest.mark.parametrize("term", CROSS_ROW_TERMS)
def test_cross_row_term_is_refused_on_dask(term):
    with assert_raises_error("depends on other rows|learns from all the rows"):
        cr.ols(f"y ~ {term}", dd.from_pandas(PANEL, npartitions=2))


def test_function_that_reads_only_across_a_partition_boundary_is_refused():
    data = PANEL.assign(gap=PANEL.x.mask(PANEL.index == 72))
    with assert_raises_error("depends on other rows"):
        cr.ols("y ~ fill_forward(gap)", dd.from_pandas(data, npartitions=2))


@pytest.mark.parametrize("term", ["x.shift(1)", "fill_forward(gap)", "I(unit %in% start)"])
def test_cross_row_term_is_refused_on_other_data(term):
    with assert_raises_error("depends on other rows"):
        cr.ols(f"y ~ {term}", PANEL).fit().predict(PANEL[10:])


def test_imputation_is_refused_when_only_new_data_has_missing_values():
    fit = cr.ols("y ~ fill_forward(x)", PANEL).fit()
    with assert_raises_error("depends on other rows"):
        fit.predict(PANEL.assign(x=PANEL.gap))


def test_effect_of_a_lagged_column_is_refused():
    with assert_raises_error("depends on other rows"):
        cr.effect(cr.ols("y ~ x + x.shift(1)", PANEL).fit(), "x")


@pytest.mark.parametrize("transform", ["center({})", "scale({})", "poly({}, 2)", "ns({}, 3)"])
def test_sample_transform_learns_from_the_rows_used(transform):
    complete = add_column(PANEL, "x.shift(1)").dropna(subset=["y", "column"])
    actual = cr.ols("y ~ " + transform.format("x.shift(1)"), PANEL).fit()
    assert_fits_equal(actual, cr.ols("y ~ " + transform.format("column"), complete).fit())


def test_sample_transform_inside_a_lag_learns_from_the_rows_used():
    is_used = PANEL.y.notna() & PANEL.gap.shift(1).notna()
    data = PANEL.assign(column=(PANEL.gap - PANEL.gap[is_used].mean()).shift(1))
    assert_fits_equal(
        cr.ols("y ~ center(gap).shift(1)", PANEL).fit(), cr.ols("y ~ column", data).fit()
    )


def take_logarithm(values):
    return np.log(values)


@pytest.mark.parametrize(
    "term",
    [
        "log(v).shift(1)",
        "np.log(v.shift(1))",
        "sqrt(v).diff()",
        "take_logarithm(v)",
        "ifelse(v < 9, log(v), NA)",
        "ifelse(log(v) > 0, 'high', 'low')",
        "I(log(v) > 0 & x < 9)",
        "(log(v) > 0).astype(int)",
        "I(x - mean(log(v)))",
        "ifelse(v < 9, (v + 1) / (v + 1), 0)",
    ],
)
def test_undefined_value_is_an_error_not_a_missing_value(term):
    data = PANEL.assign(v=np.exp(PANEL.x).clip(upper=8).mask(PANEL.index == 7, -1))
    with assert_raises_error("infinite or undefined in [12] row"):
        cr.ols(f"y ~ {term}", data)


@pytest.mark.parametrize("term", ["log(v)", "center(log(v))", "ifelse(x < 9, scale(log(v)), 0)"])
def test_undefined_value_in_a_dropped_row_is_ignored(term):
    data = PANEL.assign(v=np.exp(PANEL.x).mask(PANEL.y.isna(), -1))
    assert_fits_equal(
        cr.ols(f"y ~ {term}", data).fit(), cr.ols(f"y ~ {term}", data[data.v > 0]).fit()
    )


def test_summary_names_the_expression_that_dropped_rows():
    dropped = cr.ols("y ~ log(abs(x.shift(1)))", PANEL).fit().about.dropped
    assert dropped == ("15 rows with missing values (y: 14, x.shift(1): 1)",)


def test_function_is_called_once_with_every_row():
    lengths = []

    def record_length(values):
        lengths.append(len(values))
        return values

    cr.ols("y ~ record_length(x)", PANEL).fit()
    assert lengths == [len(PANEL)]


def test_long_ids_with_missing_values_stay_distinct_in_groupby():
    data = PANEL.assign(unit=(PANEL.unit + 2**60).astype("Int64").mask(PANEL.index == 3))
    term = "x.groupby(unit).shift()"
    assert_fits_equal(
        cr.ols(f"y ~ {term}", data).fit(), cr.ols("y ~ column", add_column(data, term)).fit()
    )


def test_result_with_another_index_is_refused():
    with assert_raises_error("index of the result does not match"):
        cr.ols("y ~ x.groupby(unit).rolling(2).mean()", PANEL)


def is_above_limit(values):
    return values >= 0.08


@pytest.mark.parametrize(
    "term",
    [
        "I(v == 0.08)",
        "I(0.08 <= v)",
        "I(v < 0.08)",
        "I(-v > -0.08)",
        "I(v %in% c(0.08, 0.1))",
        "I(abs(v) <= 0.1)",
        "I(v - 0.08 >= 0)",
        "I(v.shift(1) >= 0.08)",
        "v.between(0.08, 0.1)",
        "v.map({0.08: 1, 0.1: 2})",
        "is_above_limit(v)",
    ],
)
def test_float32_value_equals_the_literal_that_it_stores(term):
    data = PANEL.assign(v=(6 + PANEL.period) / 100)
    actual = cr.ols(f"y ~ {term}", data.astype({"v": "float32"})).fit()
    assert_fits_equal(actual, cr.ols(f"y ~ {term}", data).fit())


def test_namespace_prefix_names_the_built_in():
    assert_fits_equal(
        cr.ols("y ~ splines::ns(x, 3)", PANEL).fit(), cr.ols("y ~ ns(x, 3)", PANEL).fit()
    )


def test_datetime_attribute_can_be_absorbed():
    expected = cr.ols("y ~ x | column", add_column(PANEL, "day.dt.year")).fit()
    assert_fits_equal(
        pickle.loads(pickle.dumps(cr.ols("y ~ x | day.dt.year", PANEL).fit())), expected
    )


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("Hmisc::rcs(x)", "only the prefixes"),
        ("x.index", "no column 'x.index'"),
        ("period.map({1: 0, 2})", "expected ':'"),
        ("log(x, 2, 3)", r"wrong arguments for log\(\)"),
        ("poly(x, order=2)", "wrong arguments for poly.*order"),
        ("I(x == c(1, 2))", "different lengths"),
        ("np.exp(x, z)", "takes 1 positional"),
        ("x.shift('a')", r"Cannot compute x.shift\('a'\): \w+Error"),
    ],
)
def test_mistake_in_an_expression_has_a_clear_error(term, message):
    with assert_raises_error(message):
        cr.ols(f"y ~ {term}", PANEL)


def test_bug_in_a_built_in_is_not_reported_as_bad_input(monkeypatch):
    monkeypatch.setitem(BUILT_IN, "log", lambda x: len(None))
    with pytest.raises(TypeError):
        cr.ols("y ~ log(x)", PANEL)
