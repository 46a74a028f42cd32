"""float32 columns, dates, factors and missing values inside expressions."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error

ROWS = np.arange(40)
DATA = pd.DataFrame(
    {
        "y": np.sin(ROWS),
        "t": ROWS,
        "f": ROWS * 7 % 10 / 10,
        "k": ROWS % 3 + 4,
        "m": np.where(ROWS % 7 == 3, np.nan, np.cos(ROWS)),
        "g": pd.Series(["ab", "ba", None, "ac"] * 10),
        "day": pd.Series(pd.date_range("2020-01-25", periods=40, freq="30h")).mask(ROWS == 5),
    }
)


def evaluate_term(term, data=DATA):
    """Return the last column of `term`, with NaN in the dropped rows."""
    return cr.design_matrices(f"y ~ {term}", data)[1].iloc[:, -1].reindex(data.index)


@pytest.mark.parametrize(
    "term",
    [
        "I(f * 10 > 3)",
        "I(abs(f - 0.2) <= 0.1)",
        "I(f * 100 >= 70)",
        "np.greater(f / 0.5, 0.6)",
        "I((10 * f) %in% c(3, 7))",
        "floor(f * 10)",
        "as.integer(f * 10)",
        "I((f * 10) %% 2)",
        "as.numeric(cut(f * 10, c(-1, 3, 10)))",
        "I(lag(f) * 10 > 3) + series(t)",
        "I(f * 10 >= median(f) * 10)",
    ],
)
def test_float32_arithmetic_is_classified_as_its_decimals(term):
    actual = evaluate_term(term, DATA.astype({"f": np.float32}))
    assert_allclose(actual, evaluate_term(term), equal_nan=True)


def test_float32_column_equals_a_constant_taken_from_it():
    data = DATA.astype({"f": np.float32})
    cutoff = float(np.float32(0.3))  # noqa: F841
    actual = cr.design_matrices("y ~ I(f - cutoff >= 0)", data)[1].iloc[:, -1]
    assert_allclose(actual, DATA.f >= 0.3)


@pytest.mark.parametrize(
    ("term", "expected", "source"),
    [
        ("np.digitize(m, [0, 0.5])", np.digitize(DATA.m, [0, 0.5]), "m"),
        ("np.searchsorted([0, 0.5], m)", np.searchsorted([0, 0.5], DATA.m), "m"),
        ("m.gt(0)", DATA.m > 0, "m"),
        ("f.between(0, m)", DATA.f <= DATA.m, "m"),
        ("g.str.startswith('a')", DATA.g.isin(["ab", "ac"]), "g"),
        ("g.str[0].str.contains('a')", DATA.g.isin(["ab", "ac"]), "g"),
        ("pd.get_dummies(g, drop_first=True)", DATA.g == "ba", "g"),
        ("day.dt.is_month_end", DATA.day.dt.is_month_end, "day"),
    ],
)
def test_missing_input_gives_a_missing_value(term, expected, source):
    expected = pd.Series(expected, dtype=float).mask(DATA[source].isna())
    assert_allclose(evaluate_term(term), expected, equal_nan=True)


def test_stated_result_for_missing_text_is_kept():
    assert_allclose(evaluate_term("g.str.contains('c', na=False)"), DATA.g == "ac")


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("(day - day.min()).dt.days", np.floor(1.25 * ROWS)),
        ("I(day - min(day))", 1.25 * ROWS),
        ("I(max(day) - day)", 1.25 * (39 - ROWS)),
        ("I(day - mean(day))", 1.25 * (ROWS - np.delete(ROWS, 5).mean())),
        ("I(day > median(day))", ROWS > 20),
    ],
)
@pytest.mark.parametrize("time_zone", [None, "Asia/Tokyo"])
def test_summary_of_dates_is_a_date(term, expected, time_zone):
    data = DATA.assign(day=DATA.day.dt.tz_localize(time_zone))
    expected = np.where(ROWS == 5, np.nan, expected)
    assert_allclose(evaluate_term(term, data), expected, atol=1e-9, equal_nan=True)


@pytest.mark.parametrize("term", ["(day - day.min()).dt.days", "I(day - min(day))"])
def test_prediction_reuses_the_first_date(term):
    fit = cr.ols(f"y ~ {term}", DATA).fit()
    assert_allclose(fit.predict(DATA[-3:]), fit.fittedvalues[-3:])


@pytest.mark.parametrize("function", ["cumsum", "cumprod", "cummin", "cummax"])
def test_cumulative_function_runs_over_the_whole_table(function):
    data = DATA.assign(y=DATA.y.mask(ROWS == 1), x=1 + np.cos(3 * ROWS + 1))
    expected = getattr(data.x, function)().mask(ROWS == 1)
    assert_allclose(evaluate_term(f"{function}(x)", data), expected, equal_nan=True)


def test_cumulative_function_cannot_predict():
    with assert_raises_error("depends on other rows"):
        cr.ols("y ~ cumsum(f)", DATA).fit().predict(DATA[-3:])


@pytest.mark.parametrize(
    "condition", ["factor(k) == '5'", "!('5' != factor(k))", "factor(k) %in% c('5', '9')"]
)
def test_factor_is_compared_with_text_by_level_name(condition):
    assert_allclose(evaluate_term(f"I({condition})"), DATA.k == 5)
