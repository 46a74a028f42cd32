"""Agreement with lm, sandwich, estimatr, clubSandwich and fixest: see reference/least_squares.R."""

import numpy as np
import pytest

import causalreg as cr
from tests.support import assert_allclose, load_reference_values

CASES = load_reference_values("least_squares")["models"]
pytestmark = pytest.mark.parametrize(
    "case", CASES, ids=[f"{case['formula']}, weighted={case['weighted']}" for case in CASES]
)


def build_model(case, data, extra=""):
    formula = case["formula"] + extra
    return cr.wls(formula, data, "w") if case["weighted"] else cr.ols(formula, data)


def assert_matches_reference(fit, expected):
    actual = {"se": fit.bse, "df": fit.dof, "p": fit.pvalues, "low": fit.conf_int()[0]}
    for name, values in expected.items():
        assert_allclose(actual[name], values)


@pytest.mark.parametrize("kind", CASES[0]["kinds"])
def test_kind(case, kind, trial):
    fit = build_model(case, trial, " + cluster(id)").fit(kind)
    assert_allclose(fit.params, case["coef"])
    assert_matches_reference(fit, case["kinds"][kind])


def test_defaults(case, trial):
    assert_matches_reference(build_model(case, trial).fit(), case["kinds"]["HC2"])
    assert_matches_reference(build_model(case, trial, " + cluster(id)").fit(), case["kinds"]["CR2"])


def assert_two_way_cr1(fit, case, data):
    """An indefinite meat is clipped at the one-way variances, where fixest clips eigenvalues."""
    is_indefinite = case["weighted"] and "log(x2)" in case["formula"]
    assert ("clipped" in str(fit.summary())) == is_indefinite
    if not is_indefinite:
        assert_matches_reference(fit, case["two_way"])
        return
    keys = [data["id"], data["year"], data["id"] * 10_000 + data["year"]]
    by_id, by_year, by_both = (fit.with_cov("CR0", {"groups": key}).bse ** 2 for key in keys)
    counts = [data["id"].nunique(), data["year"].nunique()]
    factors = [count / (count - 1) * (fit.nobs - 1) / fit.df_resid for count in counts]
    signed_sum = max(factors) * (by_id + by_year - by_both)
    expected = np.max([signed_sum, factors[0] * by_id, factors[1] * by_year], axis=0)
    assert_allclose(fit.bse**2, expected)


def test_two_way_cr1(case, trial):
    assert_two_way_cr1(build_model(case, trial, " + cluster(id, year)").fit("CR1"), case, trial)


def test_hc2_with_residual_df(case, trial):
    assert_matches_reference(
        build_model(case, trial).fit("hc2", {"df": "residual"}), case["HC2_residual"]
    )


def test_groups_as_a_series(case, trial):
    assert_matches_reference(
        build_model(case, trial).fit("cluster", {"groups": trial["id"]}), case["kinds"]["CR1"]
    )


def test_groups_as_a_data_frame(case, trial):
    assert_two_way_cr1(build_model(case, trial).fit(cr.cov.CR1(trial[["id", "year"]])), case, trial)


def test_statistics_of_the_fit(case, trial):
    fit = build_model(case, trial).fit("nonrobust")
    for name, value in case["fit"].items():
        assert_allclose(getattr(fit, name), value)


@pytest.mark.parametrize("kind", ["HC2", "CR2"])
def test_joint_test_is_htz(case, kind, trial):
    fit = build_model(case, trial, " + cluster(id)").fit(kind)
    test = fit.f_test(list(fit.params.index[1:]))
    assert_allclose([test.statistic, test.df_denom, test.pvalue], case[f"htz_{kind}"])
    if "Intercept" in fit.params:
        assert_allclose([fit.fvalue, fit.f_pvalue], [test.statistic, test.pvalue])
