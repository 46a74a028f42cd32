import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error

NAMES = ["y", "x1", "treat"]


def test_against_pandas(trial):
    trial.loc[::7, "y"] = np.nan
    expected = trial[NAMES].describe().T
    table = cr.describe(trial, columns=NAMES, stats=list(expected.columns))
    assert_allclose(table.to_frame(numeric=True), expected)


@pytest.mark.parametrize("by", ["g", ["g", "treat"]])
def test_groups_against_pandas(trial, by):
    trial.loc[::9, "g"] = None
    table = cr.describe(trial, by, columns="y")
    expected = trial.groupby(by)["y"].agg(["count", "mean", "std"])
    assert_allclose(table.to_frame(numeric=True).iloc[0], expected.to_numpy().ravel())
    assert table.spans[0][1].startswith("g: a") and "27 rows with missing" in table.notes[0]


def test_every_kind_of_column():
    data = pd.DataFrame(
        {
            "count": pd.array([1, 2, None, 6], "Int8"),
            "flag": [True, False, True, True],
            "site": ["b", "a", "b", None],
            "day": pd.date_range("2020-01-01", periods=4),
            "tiny": [1e-9, 2e-9, 3e-9, 6e-9],
            "same": 0.1,
            "none": np.nan,
        }
    )
    table = cr.describe(data, labels={"site": "Site"})
    assert table.body == (
        ("count", "3", "3.00", "2.65", "1", "2", "6"),
        ("flag", "4", "0.750", "0.500", "0", "1", "1"),
        ("Site: a", "1", "0.333", "", "", "", ""),
        ("Site: b", "2", "0.667", "", "", "", ""),
        ("tiny", "4", "3.00e-09", "2.16e-09", "1.00e-09", "2.50e-09", "6.00e-09"),
        ("same", "4", "0.100", "0.000", "0.100", "0.100", "0.100"),
        ("none", "0", "", "", "", "", ""),
    )
    assert table.notes[0].endswith("day.")


def test_polars_and_a_shuffled_series(trial):
    expected = cr.describe(trial, "treat", columns=["y", "g"])
    assert cr.describe(trial, trial["treat"][::-1], columns=["y", "g"]) == expected
    polars = pytest.importorskip("polars")
    assert cr.describe(polars.from_pandas(trial), "treat", columns=["y", "g"]) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "Treat"}, "Did you mean 'treat'"),
        ({"by": "y"}, "groups"),
        ({"columns": ["x11"]}, "no column"),
        ({"stats": ["maen"]}, "Did you mean 'mean'"),
        ({"columns": "bad"}, "infinite"),
    ],
)
def test_invalid_arguments_raise(trial, options, message):
    with assert_raises_error(message):
        cr.describe(trial.assign(bad=np.inf), **options)
