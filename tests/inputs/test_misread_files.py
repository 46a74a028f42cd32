"""Tables from files that were parsed incorrectly, or that hold more than observations."""

import io
import traceback

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import causalreg as cr
from causalreg._utils.messages import find_intended_name
from causalreg.inputs import Frame, Sample
from tests.support import assert_raises_error, assert_warns

ESTIMATORS = {
    "ols": lambda data: cr.ols("y ~ treat + x1", data).fit(),
    "iv": lambda data: cr.iv("y ~ x1 + [d1 ~ z1]", data).fit(),
    "lin": lambda data: cr.lin("y ~ treat", data, "x1"),
    "difference_in_means": lambda data: cr.difference_in_means("y ~ treat", data),
    "rd": lambda data: cr.rd("y ~ x1", data),
    "describe": lambda data: cr.describe(data, columns=["y", "x1"]),
}
CONTAINERS = [pd.DataFrame, pl.from_pandas, pa.table]


def append_totals(data):
    return pd.concat([data, data.sum(numeric_only=True).to_frame().T], ignore_index=True)


def check_all_columns(columns):
    frame = Frame(columns)
    Sample(frame).drop_missing_rows(map(frame.get_column, frame.names)).check_no_totals_row()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_totals_row_raises(trial, estimator, container):
    with assert_raises_error("row labelled 240 is the sum of the other rows in .*'y'"):
        ESTIMATORS[estimator](container(append_totals(trial)))


def test_totals_in_the_first_row_raise(trial):
    with assert_raises_error("row labelled 240 is the sum"):
        cr.ols("y ~ x1", append_totals(trial)[::-1])


def test_totals_row_above_a_footnote_raises(trial):
    with assert_raises_error("row labelled 240 is the sum"):
        cr.ols("y ~ x1", append_totals(trial).reindex(range(243)))


def test_totals_of_unrounded_values_raise():
    values = np.random.default_rng(0).uniform(10, 90, (30, 2))
    with assert_raises_error("sum of the other rows in 'y', 'x'"):
        cr.ols("y ~ x", append_totals(pd.DataFrame(values, columns=["y", "x"])).round(1))


def test_totals_row_of_a_long_table_raises():
    values = np.random.default_rng(0).poisson(3, 20_000)
    with assert_raises_error("sum of the other rows in .*'y'"):
        cr.ols("y ~ 1", append_totals(pd.DataFrame({"y": values})))


def test_totals_row_that_is_dropped_as_incomplete_is_accepted(trial):
    assert cr.ols("y ~ x1 + g", append_totals(trial)).fit().nobs == 240


def test_ordinary_tables_have_no_totals_row():
    rng = np.random.default_rng(0)
    for row_count in (3, 5, 6, 8, 12, 40):
        for _ in range(60):
            normal = rng.normal(size=row_count)
            columns = {
                "binary": rng.integers(2, size=row_count),
                "count": rng.poisson(1, row_count),
                "signed": rng.integers(-3, 4, row_count),
                "rounded": normal.round(1),
                "centred": normal - normal.mean(),
                "skewed": np.exp(3 * normal),
                "doubling": 2.0 ** np.arange(row_count),
                "halving": 0.5 ** np.arange(row_count),
                "trend": np.arange(row_count),
            }
            check_all_columns(columns)


@pytest.mark.parametrize("marker", [".", "-", "N/A", "n/a", "#N/A", "NA", " . ", "..", "NULL"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_missing_value_marker_as_a_level_raises(trial, marker, container):
    data = container(trial.assign(g=trial.g.replace("c", marker)))
    with assert_raises_error(
        "'g' has levels that usually mark a missing value.*na_values=.*C\\(g\\)"
    ):
        cr.lin("y ~ treat", data, "g")
    assert len(cr.ols("y ~ C(g)", data).fit().params) == 3


@pytest.mark.parametrize("levels", [["+", "-", "o"], ["None", "Some", "All"], ["a-b", "a.b", "na"]])
def test_levels_that_resemble_markers_are_accepted(trial, levels):
    data = trial.assign(g=trial.g.map(dict(zip("abc", levels))))
    assert len(cr.ols("y ~ g", data).fit().params) == 3


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M",
        "%d/%m/%Y",
        "%d-%b-%y",
        "%d %b %Y",
        "%B %d, %Y",
        "%d%b%Y",
    ],
)
def test_dates_stored_as_text_raise(trial, date_format):
    days = pd.to_datetime(trial.id % 4, unit="D", origin="2020")
    data = trial.assign(day=days.dt.strftime(date_format))
    with assert_raises_error("'day' holds dates stored as text.*C\\(day\\)"):
        cr.ols("y ~ day", data)
    assert len(cr.ols("y ~ C(day)", data).fit().params) == 4


def test_levels_that_differ_in_unicode_form_warn(trial):
    data = trial.assign(g=trial.g.replace({"a": "Z\u00fcrich", "b": "Zu\u0308rich"}))
    with assert_warns("Unicode form"):
        cr.ols("y ~ g", data)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y;x\n1;2\n", "sep=';'"),
        ("y\tx\n1\t2\n", r"sep='\\t'"),
        ("y|x\n1|2\n", r"sep='\|'"),
        ("y x\n1 2\n", r"sep='\\\\s\+'"),
        ("Table 1,,\nSource: survey,,\ny,x,z\n1,2,3\n", "skiprows=2"),
        ("Table 1\ny;x\n1;2\n", "skiprows=1.*sep=';'"),
        ("Table 1,,\na,b,c\n", "have no name.*skiprows="),
    ],
)
def test_missing_column_error_names_the_reader_option(read_csv, text, message):
    with assert_raises_error(message):
        cr.ols("y ~ x", read_csv(io.StringIO(text)))


def test_saved_index_column_is_not_reported_as_a_title_row():
    with assert_raises_error(r"Did you mean 'x1'\?$"):
        cr.ols("y ~ x", pd.read_csv(io.StringIO(",y,x1\n0,1,2\n")))


@pytest.mark.parametrize(
    ("typed", "known", "expected"),
    [
        ("cbind", "sin", None),
        ("min", "sin", None),
        ("sinh", "sin", None),
        ("lag", "log", None),
        ("log1p", "log10", None),
        ("robust", "nonrobust", None),
        ("wexog", "exog", None),
        ("zvalues", "tvalues", None),
        ("overall", "_overall", None),
        ("HC4", "HC3", None),
        ("robust", "HC1", "HC1"),
        ("i", "I", None),
        ("polly", "poly", "poly"),
        ("lgo", "log", "log"),
        ("param", "params", "params"),
        ("as_numeric", "as.numeric", "as.numeric"),
        ("Fitted_Values", "fittedvalues", "fittedvalues"),
    ],
)
def test_suggestions_have_the_same_meaning(typed, known, expected):
    assert find_intended_name(typed, [known]) == expected


def test_traceback_adds_no_suggestion_for_an_attribute(trial):
    with pytest.raises(AttributeError, match="wexog") as caught:
        cr.ols("y ~ x1", trial).wexog  # noqa: B018
    assert "Did you mean" not in "".join(traceback.format_exception_only(caught.value))


def test_unknown_function_names_no_unrelated_function(trial):
    with assert_raises_error(r"cbind\(\), which is not a known function\. It stands for"):
        cr.ols("cbind(y, x1) ~ x2", trial)
