"""What `estimate_did` and `decompose_twfe` report, and what they refuse."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.did.panels import FORMULA, make_panel
from tests.support import assert_allclose, assert_raises_error

DATA = make_panel()
TWFE = "y ~ treat + cluster(id) | id + year"


def test_summary_states_the_design_and_what_was_dropped():
    data = make_panel(starts=[0] * 2 + [2] * 10 + [4] * 6 + [6] * 6)
    text = " ".join(str(cr.estimate_did(FORMULA, data).summary()).split())
    for expected in (
        "average effect on the treated observations",
        "not yet treated (last cohort: 6 units)",
        "2002 (10), 2004 (6)",
        "2 units with no period before treatment",
        "year 2006, with no untreated unit",
    ):
        assert expected in text


def test_rows_without_base_period_are_reported():
    fit = cr.estimate_did(FORMULA, DATA.query("not (id == 0 and year == 2002)"))
    assert "4 treated rows with no base period or control" in fit.about.dropped


def test_subset_can_remove_a_reversal():
    data = DATA.assign(treat=DATA.treat * (DATA.year < 2006))
    actual = cr.estimate_did(FORMULA, data, subset=data.year < 2006)
    assert_allclose(actual.bse, cr.estimate_did(FORMULA, DATA[DATA.year < 2006]).bse)


def test_table_shows_did_beside_regression():
    fits = [cr.ols(TWFE, DATA).fit(), cr.estimate_did(FORMULA, DATA)]
    cells = cr.table(fits).to_frame(numeric=True)
    assert_allclose(cells.loc["ATT"].iloc[1], fits[1].params["ATT"])


INVALID_CALLS = {
    "no panel": ({"formula": "y ~ treat"}, r"panel\(id, year\)"),
    "extra term": ({"formula": FORMULA + " + x"}, "covariates="),
    "absorbed effects": ({"formula": FORMULA + " | state"}, "at most one cluster"),
    "dose": ({"data": DATA.assign(treat=2 * DATA.treat)}, "must be 0 or 1.*0.0, 2.0"),
    "text treatment": ({"data": DATA.assign(treat=DATA.treat.map({0: "a", 1: "b"}))}, "0 or 1"),
    "reversal": (
        {"data": DATA.assign(treat=DATA.treat * (DATA.year < 2006))},
        "switches off in 9 units, such as id 0 at year 2006",
    ),
    "nobody treated": ({"data": DATA.assign(treat=0)}, "needs units that adopt"),
    "one cohort only": ({"data": DATA[DATA.start == 2003]}, "adopt it later or never"),
    "no never-treated": (
        {"data": DATA[DATA.start < 2050], "control": "never-treated"},
        "needs units that are never treated",
    ),
    "repeated row": ({"data": DATA.iloc[[0, *range(len(DATA))]]}, "is repeated"),
    "unit in two clusters": ({"formula": FORMULA + " + cluster(year)"}, "each unit in one cluster"),
    "no overlap": ({"covariates": "I(start == 2003)"}, "cohort 2003.*propensity score"),
    "constant covariate": ({"method": "imputation", "covariates": "z"}, "'z' are collinear"),
    "unknown method": ({"method": "twfe"}, "method must be"),
    "unknown kind": ({"cov_type": "CR1"}, "cov_type must be"),
    "negative anticipation": ({"anticipation": -1}, "anticipation must be"),
}


@pytest.mark.parametrize("name", INVALID_CALLS)
def test_invalid_call_raises(name):
    options, message = INVALID_CALLS[name]
    with assert_raises_error(message):
        cr.estimate_did(**{"formula": FORMULA, "data": DATA} | options)


def test_pretrend_test_without_leads_raises():
    with assert_raises_error("before the base period"):
        cr.estimate_did(FORMULA, make_panel(starts=[1] * 5)).test_pretrends()


@pytest.mark.parametrize("weights", [None, "w"])
def test_decomposition_sums_to_the_coefficient(weights):
    data = make_panel(starts=[0, 0, 2, 3, 3, 6]).sample(frac=1, random_state=0)
    fit = (cr.wls(TWFE, data, weights) if weights else cr.ols(TWFE, data)).fit()
    parts = cr.decompose_twfe(fit).summarize_by_type()
    assert len(parts) == 4
    assert_allclose([parts.weight.sum(), parts.weight @ parts.estimate], [1, fit.params["treat"]])


def test_summary_gives_the_weight_on_already_treated_controls():
    fit = cr.ols("y ~ treat + cluster(id) | year + id", DATA).fit()
    share = cr.decompose_twfe(fit).summarize_by_type().weight["already treated"]
    assert f"and {share:.1%} of its coefficient's weight" in " ".join(fit.about.notes)


@pytest.mark.parametrize(
    "data",
    [make_panel(starts=[3] * 9), DATA.assign(treat=np.random.default_rng(0).integers(2, size=168))],
    ids=["one cohort", "switching"],
)
def test_summary_has_no_note_without_staggered_adoption(data):
    assert "adopted" not in str(cr.ols(TWFE, data).fit().summary())


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("y ~ treat + x | id + year", DATA, "no other regressor"),
        (TWFE, DATA[1:], "one row for each 'id' and 'year'"),
    ],
)
def test_decomposition_of_other_fits_raises(formula, data, message):
    with assert_raises_error(message):
        cr.decompose_twfe(cr.ols(formula, data).fit())


def test_summary_gives_the_period_length_of_unevenly_spaced_times():
    months = np.array([1, 4, 6, 7, 9, 10, 12])[DATA.year - 2000]
    data = DATA.assign(year=pd.to_datetime({"year": 2020, "month": months, "day": 1}))
    assert dict(cr.estimate_did(FORMULA, data).about.header_fields)["One period"] == "1 month"
