"""Each kind of irregular input, for each regression estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error, assert_warns

# Each takes the outcome, the regressors and the data, and reads the column named beside it.
ESTIMATORS = {
    "ols": (lambda y, x, d: cr.ols(f"{y} ~ {x} + cluster(id)", d), "id"),
    "wls": (lambda y, x, d: cr.wls(f"{y} ~ {x}", d, "w"), "w"),
    "absorbed": (lambda y, x, d: cr.ols(f"{y} ~ {x} | id + year", d), "year"),
    "iv": (lambda y, x, d: cr.iv(f"{y} ~ {x} + [d1 ~ z1]", d), "z1"),
    "gls": (lambda y, x, d: cr.gls(f"{y} ~ {x}", d, "w"), "w"),
    "multiplicative": (lambda y, x, d: cr.fgls(f"{y} ~ {x}", d, cr.omega.Multiplicative("w")), "w"),
    "groupwise": (lambda y, x, d: cr.fgls(f"{y} ~ {x}", d, cr.omega.Groupwise("h")), "h"),
    "ar1": (lambda y, x, d: cr.fgls(f"{y} ~ {x}", d, cr.omega.AR1("t", "id")), "t"),
    "exchangeable": (lambda y, x, d: cr.fgls(f"{y} ~ {x}", d, cr.omega.Exchangeable("id")), "id"),
}


@pytest.fixture(params=ESTIMATORS)
def estimator(request):
    return ESTIMATORS[request.param]


@pytest.fixture
def fit(estimator):
    return lambda x, data, y="y": estimator[0](y, x, data).fit()


@pytest.fixture
def data(trial):
    return trial.assign(t=trial.groupby("id").cumcount(), f=trial.f * 40)


def test_dtypes_and_containers(fit, data):
    x = "g + I(f^2) + f:x1"
    expected = fit(x, data.astype({"f": float}))
    narrow = data.astype({"f": "int8", "id": "uint8", "t": "int8", "g": "category"})
    arrow = data.convert_dtypes(dtype_backend="pyarrow")
    for table in (narrow, arrow, data.astype(object), pl.from_pandas(data), pa.table(data)):
        assert_fits_equal(fit(x, table), expected)


def test_one_mask_and_labels(estimator, fit, data):
    names, incomplete = ["y", "x1", "g", estimator[1]], data.copy()
    for row, name in enumerate(names):
        incomplete[name] = incomplete[name].mask(incomplete.index == row)
    incomplete = incomplete.sample(frac=1, random_state=0).set_index(["pair", "treat"])
    actual = fit("center(x1) + I(x1 > 0) + g", incomplete)
    assert_fits_equal(actual, fit("center(x1) + I(x1 > 0) + g", data[4:]))
    assert actual.resid.index.equals(incomplete.dropna().index)
    assert all(f"{name}: 1" in "".join(actual.about.dropped) for name in names)


INVALID_INPUTS = {
    "numeric text": ("f", lambda d: {"f": d.f.astype(str) + "%"}, "looks like numbers.*'40%'"),
    "dates": ("f", lambda d: {"f": pd.to_datetime(d.f)}, "holds dates"),
    "misspelt name": ("X1", lambda d: {}, "Did you mean 'x1'"),
    "infinity": ("x1", lambda d: {"x1": d.x1.mask(d.index == 7, np.inf)}, "first labels: 7"),
    "all missing": ("x1", lambda d: {"x1": np.nan}, "Too few rows.*x1: 240"),
    "one level": ("g", lambda d: {"g": "a"}, "only one level"),
    "too many columns": ("C(x1) * C(x2)", lambda d: {}, "5,000 columns"),
}


@pytest.mark.parametrize("case", INVALID_INPUTS)
def test_invalid_regressor_raises(fit, data, case):
    regressors, make_columns, message = INVALID_INPUTS[case]
    with assert_raises_error(message):
        fit(regressors, data.assign(**make_columns(data)))


def test_misspelt_estimator_column_raises(estimator, fit, data):
    column = estimator[1]
    with assert_raises_error(f"Did you mean '{column} '"):
        fit("x1", data.rename(columns={column: column + " "}))


def test_duplicate_estimator_column_raises(estimator, fit, data):
    with assert_raises_error("duplicate columns"):
        fit("x1", data.rename(columns={"x2": estimator[1]}))


def test_levels(fit, data):
    assert_fits_equal(fit("g", data.assign(g=pd.Categorical(data.g, list("zabc")))), fit("g", data))
    with assert_warns("letter case"):
        fit("g", data.assign(g=data.g.mask(data.index % 5 == 0, "A")))


def test_collinear_columns_at_a_large_offset(fit, data):
    start = 1.7e9 + np.round(1e3 * data.x1)
    data = data.assign(start=start, end=start + data.f, shifted=start - 1.7e9)
    with assert_warns("Dropped 'f'") as caught:
        actual = fit("start + end + f", data)
    assert len(caught) == 1 and np.isnan(actual.params["f"]) and "f (collinear)" in str(actual)
    expected = fit("shifted + f", data)
    assert_allclose(
        [actual.params["end"], actual.bse["end"]], [expected.params["f"], expected.bse["f"]], 1e-6
    )


def test_very_different_scales(fit, data):
    actual, expected = fit("I(x1 * 1e9) + I(x2 / 1e9)", data), fit("x1 + x2", data)
    assert_allclose(actual.tvalues, expected.tvalues, 1e-7)


def test_outcome_types(fit, data):
    assert_fits_equal(fit("x1", data, "y - x2"), fit("x1", data.assign(y=data.y - data.x2)))
    flag = data.y > data.y.median()
    assert_fits_equal(fit("x1", data.assign(y=flag)), fit("x1", data.assign(y=flag * 1.0)))
    # The suite turns warnings into errors; fgls has no residuals to estimate Ω from.
    with pytest.raises((cr.CausalregWarning, cr.CausalregError), match="constant"):
        fit("x1", data.assign(y=0.1))


def test_predict(fit, data):
    actual, subset = fit("g * scale(x1)", data), data[data.g == "c"][:3]
    assert_allclose(actual.predict(subset), actual.fittedvalues[subset.index])
    assert actual.predict(subset.assign(x1=[1, None, 1])).isna().tolist() == [False, True, False]
    with assert_raises_error("unseen levels"):
        actual.predict(subset.assign(g="d"))


def test_fit_and_frame_are_independent(fit, data):
    before = data.copy()
    actual, expected = fit("x1 + g", data), fit("x1 + g", before)
    pd.testing.assert_frame_equal(data, before)
    data.loc[:, data.select_dtypes("number").columns] = 1
    assert_allclose(actual.resid, expected.resid)
    assert_allclose(actual.rsquared, expected.rsquared)
    assert_fits_equal(actual.with_cov("classical"), expected.with_cov("classical"))
