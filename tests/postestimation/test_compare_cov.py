import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error, load_reference_values


@pytest.mark.parametrize(
    "case", load_reference_values("least_squares")["models"][::3], ids=["plain", "weighted"]
)
def test_against_r(trial, case):
    fit = cr.wls(case["formula"] + " + cluster(id)", trial, trial.w ** case["weighted"]).fit()
    report = cr.compare_cov(fit, "treat")
    assert len(report) == 9
    for kind, expected in case["kinds"].items():
        assert_allclose(report.loc[kind, "std_error"], expected["se"][1])
    assert_allclose(report["CR2"]["p_value"], fit.pvalues["treat"])


def test_kinds_that_do_not_apply_are_noted(trial):
    report = cr.compare_cov(cr.ols("y ~ x1 + cluster(id, year)", trial).fit(), "x1")
    assert "CR1" in report and "CR2" not in report and "one cluster variable" in str(report)
    report = cr.compare_cov(cr.eiv("y ~ x1", trial, {"x1": 0.9}).fit(), "x1")
    assert list(report.index) == ["HC0", "HC1", "HC2"]


def test_groups_given_to_the_kind_carry_over(trial):
    fit = cr.ols("y ~ treat * x1", trial).fit("CR1", {"groups": "id"})
    expected = fit.with_cov("CR2", {"groups": "id"}).t_test("treat + treat:x1")
    assert_allclose(cr.compare_cov(fit, "treat + treat:x1").loc["CR2", "df"], expected.dof.iloc[0])


def test_one_treated_cluster(trial):
    with pytest.warns(cr.CausalregWarning):
        fit = cr.ols("y ~ t + cluster(id)", trial.assign(t=trial.id == 3)).fit()
    assert "is too small" in str(cr.compare_cov(fit, fit.names[1]))


@pytest.mark.parametrize(
    ("term", "kinds", "message"), [("x1, x2", None, "several"), ("x1", ["CR2"], "needs clusters")]
)
def test_invalid_arguments_raise(trial, term, kinds, message):
    with assert_raises_error(message):
        cr.compare_cov(cr.ols("y ~ x1 + x2", trial).fit(), term, kinds)
