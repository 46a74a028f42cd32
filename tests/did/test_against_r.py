"""`estimate_did` and `decompose_twfe` against did, didimputation, fixest and bacondecomp."""

import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, load_reference_values

REFERENCE = load_reference_values("did")
FORMULA = "l_homicide ~ post + panel(sid, year)"


def load_castle():
    data = cr.datasets.load("castle")
    data["cohort"] = data.year.where(data.post == 1).groupby(data.sid).transform("min").fillna(0)
    data["poverty_2000"] = (data.poverty * (data.year == 2000)).groupby(data.sid).transform("sum")
    return data.sample(frac=1, random_state=0)


CASTLE = load_castle()
LARGE_COHORTS = CASTLE.query("cohort in (0, 2007, 2008)")
UNBALANCED = CASTLE.query("(sid + 3 * year) % 7 != 0 or year == cohort or year == cohort - 1")
CASES = {
    "never": (CASTLE, {"control": "never-treated"}),
    "not_yet": (CASTLE, {}),
    "weighted": (CASTLE, {"weights": "popwt"}),
    "anticipation": (CASTLE, {"anticipation": 1}),
    "no_never_treated": (CASTLE.query("2006 <= cohort <= 2009"), {}),
    "covariates": (LARGE_COHORTS, {"covariates": "poverty_2000"}),
    "weighted_covariates": (
        LARGE_COHORTS,
        {"control": "never-treated", "covariates": ["poverty_2000"], "weights": "popwt"},
    ),
    "imputation": (CASTLE, {"method": "imputation"}),
    "imputation_unbalanced": (UNBALANCED, {"method": "imputation"}),
    "imputation_covariates": (CASTLE, {"method": "imputation", "covariates": "poverty"}),
    "sunab": (CASTLE, {"method": "sun-abraham"}),
    "sunab_unbalanced": (
        UNBALANCED,
        {"method": "sun-abraham", "covariates": "poverty", "weights": "popwt"},
    ),
}


def fit_case(name):
    data, options = CASES[name]
    return cr.estimate_did(FORMULA, data, cov_type="asymptotic", **options)


@pytest.mark.parametrize("name", CASES)
def test_att_equals_r(name):
    fit, expected = fit_case(name), REFERENCE[name]["simple"]
    assert_allclose(fit.params, [expected["estimate"]], rtol=1e-6)
    if "se" in expected:
        assert_allclose(fit.bse, [expected["se"]], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "by"), [(name, by) for name in CASES for by in REFERENCE[name] if by != "simple"]
)
def test_aggregation_equals_r(name, by):
    effects = fit_case(name).aggregate(by)
    expected = pd.DataFrame(REFERENCE[name][by])
    actual = effects.tidy().set_index("term").loc[[f"{by}[{key}]" for key in expected.key]]
    assert_allclose(actual.estimate, expected.estimate, rtol=1e-6)
    if "se" in expected:
        # R reports a standard error for a single treated state, which omits that state's error.
        has_error = actual.std_error.notna().to_numpy()
        assert has_error.any()
        assert_allclose(actual.std_error[has_error], expected.se[has_error], rtol=1e-6)


def test_sun_abraham_error_equals_callaway_santanna_on_balanced_panel():
    assert_allclose(fit_case("sunab").bse, [REFERENCE["never"]["simple"]["se"]])


def test_decomposition_equals_bacondecomp():
    fit = cr.ols("l_homicide ~ post + cluster(sid) | sid + year", CASTLE).fit()
    actual = cr.decompose_twfe(fit).to_frame().droplevel("type")
    expected = pd.DataFrame(REFERENCE["bacon"])
    controls = expected.untreated.astype(str).replace("99999", "never")
    keys = list(zip(expected.treated.astype(str), controls))
    assert len(actual) == len(keys)
    assert_allclose(actual.loc[keys], expected[["estimate", "weight"]])
