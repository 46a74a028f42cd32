"""`subset=` selects rows in every estimator, after lags are taken."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    load_reference_data,
    load_reference_values,
)

PANEL = load_reference_data("panel_formulas")
MASK = PANEL.year > 1983
ESTIMATORS = {
    "ols": lambda data, **options: cr.ols("y ~ center(x) | id", data, **options).fit(),
    "wls": lambda data, **options: cr.wls("y ~ x", data, "w", **options).fit(),
    "gls": lambda data, **options: cr.gls("y ~ x", data, "w", **options).fit(),
    "fgls": lambda data, **options: cr.fgls(
        "y ~ x", data, cr.omega.Groupwise("g"), **options
    ).fit(),
    "poisson": lambda data, **options: cr.poisson("w ~ x", data, **options).fit(),
    "logit": lambda data, **options: cr.logit("treat ~ x", data, **options).fit(),
    "probit": lambda data, **options: cr.probit("treat ~ x", data, **options).fit(),
    "iv": lambda data, **options: cr.iv("y ~ [x ~ z]", data, **options).fit(),
    "eiv": lambda data, **options: cr.eiv("y ~ x", data, {"x": 0.95}, **options).fit(),
    "difference": lambda data, **options: cr.difference_in_means("y ~ treat", data, **options),
    "lin": lambda data, **options: cr.lin("y ~ treat", data, "x", **options),
    "rd": lambda data, **options: cr.rd("y ~ x", data, bandwidth=3, covariates="z", **options),
    "local_linear": lambda data, **options: cr.local_linear("y ~ x", data, 0, **options),
}
TABLES = {
    "balance": lambda data, **options: cr.balance("treat ~ x + z", data, **options).tidy(),
    "icc": lambda data, **options: cr.icc("y ~ cluster(id)", data, **options),
    "match": lambda data, **options: cr.match("treat ~ x", data, replace=True, **options).data,
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimates_equal_those_of_the_selected_rows(name):
    assert_fits_equal(ESTIMATORS[name](PANEL, subset=MASK), ESTIMATORS[name](PANEL[MASK]))


@pytest.mark.parametrize("name", TABLES)
def test_table_equals_that_of_the_selected_rows(name):
    pd.testing.assert_frame_equal(TABLES[name](PANEL, subset=MASK), TABLES[name](PANEL[MASK]))


def test_lags_read_rows_outside_the_subset_as_in_fixest():
    case = load_reference_values("panel_formulas")["subset"]
    fit = cr.ols(f"{case['formula']} + panel(id, year)", PANEL, weights="w", subset=MASK).fit("CR1")
    assert fit.nobs == case["nobs"]
    assert_allclose([fit.params, fit.bse], [list(case[key].values()) for key in ("coef", "se")])


def test_weights_of_ols_are_those_of_wls():
    actual = cr.ols("y ~ x", PANEL, weights="w").fit()
    assert_fits_equal(actual, cr.wls("y ~ x", PANEL, "w").fit())


@pytest.mark.parametrize(
    "subset",
    [
        MASK[::-1],
        MASK.to_numpy(),
        MASK.tolist(),
        "late",
        pl.Series(MASK.tolist()),
        MASK.astype("boolean").where(MASK),
    ],
    ids=["reordered", "array", "list", "name", "polars", "missing is false"],
)
def test_mask_may_have_any_container(subset):
    actual = cr.ols("y ~ x", PANEL.assign(late=MASK), subset=subset).fit()
    assert_fits_equal(actual, cr.ols("y ~ x", PANEL[MASK]).fit())


def test_summary_counts_the_rows_outside_the_subset():
    fit = cr.ols("y ~ x", PANEL, subset=MASK).fit()
    assert fit.about.dropped[0] == f"{(~MASK).sum()} rows outside the subset"


def test_dask_takes_a_lazy_mask():
    data = dd.from_pandas(PANEL, npartitions=3)
    actual = cr.ols("y ~ I(x - mean(x))", data, subset=data.year > 1983).fit(
        "CR1", {"groups": "id"}
    )
    expected = cr.ols("y ~ I(x - mean(x)) + cluster(id)", PANEL, subset=MASK).fit("CR1")
    assert_fits_equal(actual, expected)


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        (np.arange(len(PANEL)), "not True and False"),
        ("treat", "not True and False"),
        ("year > 1983", "Boolean mask"),
        (MASK[1:], "lacks the labels 0"),
        ([True, False], "one value for each"),
        (PANEL.year > 3000, "260 rows outside the subset"),
    ],
    ids=["indices", "integer column", "expression", "short Series", "short list", "no rows"],
)
def test_invalid_subset_raises(subset, message):
    with assert_raises_error(message):
        cr.ols("y ~ x", PANEL, subset=subset)
