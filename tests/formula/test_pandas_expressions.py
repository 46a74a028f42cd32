"""A term that calls pandas or the caller's code equals the same expression computed in pandas."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr

INDEXES = {
    "shuffled": pd.Index(np.random.default_rng(1).permutation(40)),
    "filtered": pd.Index(np.arange(40) * 2),
    "multi-level": pd.MultiIndex.from_product([range(10), list("dcba")]),
    "duplicate": pd.Index(np.arange(40) % 7),
}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 3)), columns=["y", "x", "z"])
    table["price"] = rng.choice([0.1, 0.3, 0.7], 40).astype("float32")
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, 40), "D")
    return table


def assert_regressor_equals(matrices, expected):
    actual = np.asarray(matrices[1])[:, 1]
    np.testing.assert_allclose(actual, np.asarray(expected, float), atol=1e-12)


@pytest.mark.parametrize("index_kind", INDEXES)
def test_method_of_callers_series_aligns_with_columns(data, index_kind):
    data = data.set_axis(INDEXES[index_kind])
    doubled = 2 * data.z
    matrices = cr.design_matrices("y ~ doubled.where(x > 0, 0)", data)
    assert_regressor_equals(matrices, np.where(data.x > 0, doubled, 0))


@pytest.mark.parametrize("index_kind", ["shuffled", "filtered", "multi-level"])
def test_function_that_reads_the_table_aligns_with_its_argument(data, index_kind):
    data = data.set_axis(INDEXES[index_kind])

    def multiply_by_z(values):
        return (values * data.z).sort_values()

    assert_regressor_equals(cr.design_matrices("y ~ multiply_by_z(x)", data), data.x * data.z)


@pytest.mark.parametrize("index_kind", INDEXES)
def test_result_with_default_index_is_positional(data, index_kind):
    def rebuild_series(values):
        return pd.Series(values.to_numpy())

    matrices = cr.design_matrices("y ~ rebuild_series(x)", data.set_axis(INDEXES[index_kind]))
    assert_regressor_equals(matrices, data.x)


@pytest.mark.parametrize(
    "term", ["I(price > np.roll(price, 1))", "I(price - np.roll(price, 1) > 0)"]
)
def test_float32_ties_survive_a_function_call(data, term):
    expected = data.price > np.roll(data.price, 1)
    assert_regressor_equals(cr.design_matrices(f"y ~ {term}", data), expected)


def test_numpy_comparison_matches_float32_literal(data):
    matrices = cr.design_matrices("y ~ np.greater(price, 0.3)", data)
    assert_regressor_equals(matrices, data.price > 0.5)


def test_timestamp_is_subtracted_in_days(data):
    matrices = cr.design_matrices("y ~ I(day - day.min())", data)
    assert_regressor_equals(matrices, (data.day - data.day.min()).dt.days)


def test_subscript_skips_unknown_conditions(data):
    data["z"] = data.z.mask(data.index % 5 == 0)
    matrices = cr.design_matrices("y ~ I(x - mean(x[z > 0]))", data)
    assert_regressor_equals(matrices, data.x - data.x[data.z > 0].mean())


def test_effect_names_the_missing_column_that_a_counterfactual_needs(data):
    data["treated"] = data.index % 2
    data["dose"] = data.z.where(data.treated == 1)
    fit = cr.ols("y ~ treated + ifelse(treated, dose, 0)", data).fit()
    with pytest.raises(cr.CausalregError, match="needs 'dose', which is missing in 20 fitted rows"):
        cr.effect(fit, "treated")
