"""Survey designs, against R's survey package."""

import pickle

import numpy as np
import pytest

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    load_reference_data,
    load_reference_values,
)

REFERENCE = load_reference_values("survey")
DESIGN = " + strata(stratum) + cluster(psu) + fpc(unit_total)"


@pytest.fixture
def data():
    return load_reference_data("survey")


@pytest.mark.parametrize(
    "case",
    REFERENCE["regressions"],
    ids=lambda c: f"{c['estimator']} {c['formula']} {c['is_subset']}",
)
def test_agrees_with_svyglm(data, case):
    subset = data.domain == 1 if case["is_subset"] else None
    model = getattr(cr, case["estimator"])(case["formula"], data, weights="w", subset=subset)
    fit = model.fit("survey")
    assert_allclose(fit.params, case["params"], 1e-6)
    assert_allclose(fit.bse, case["bse"], 1e-6)
    assert_allclose(fit.dof, case["df"])


@pytest.mark.parametrize("estimator", [cr.ols, cr.poisson])
@pytest.mark.parametrize("terms", [DESIGN, " + fpc(I(0 * w + 1000))"])
def test_is_the_default_with_strata_or_fpc(data, estimator, terms):
    fit = estimator("count ~ x1" + terms, data, weights="w").fit()
    assert fit.cov_type == "survey"
    assert_allclose(fit.bse, fit.with_cov("survey").bse)


def test_missing_values_are_a_subpopulation(data):
    is_used = data.domain == 1
    missing = cr.ols("y ~ x1" + DESIGN, data.assign(y=data.y.where(is_used)), weights="w").fit()
    assert_fits_equal(missing, cr.ols("y ~ x1" + DESIGN, data, weights="w", subset=is_used).fit())


def test_rows_without_a_stratum_are_outside_the_design(data):
    incomplete = data.assign(stratum=data.stratum.where(data.index % 7 > 0))
    formula = "y ~ x1 + strata(stratum)"
    actual, expected = (
        cr.ols(formula, table, subset=table.domain == 1).fit()
        for table in (incomplete, incomplete.dropna())
    )
    assert_fits_equal(actual, expected)


def test_fpc_takes_sampling_fractions(data):
    data["share"] = data.groupby("stratum").psu.transform("nunique") / data.unit_total
    by_share = cr.ols("y ~ x1" + DESIGN.replace("unit_total", "share"), data).fit()
    assert_fits_equal(by_share, cr.ols("y ~ x1" + DESIGN, data).fit())


def test_absorbed_effects_equal_dummies(data):
    absorbed = cr.ols("y ~ x1" + DESIGN + " | treat", data, weights="w").fit()
    dummies = cr.ols("y ~ x1 + treat" + DESIGN, data, weights="w").fit()
    assert_allclose(absorbed.bse["x1"], dummies.bse["x1"])


def test_weak_instrument_test_is_the_survey_test_of_the_reduced_form(data):
    fit = cr.iv("y ~ [treat ~ x2]" + DESIGN, data, "w").fit()
    assert_allclose(fit.pvalues["treat"], cr.fit_reduced_form(fit).pvalues["x2"])


def test_joint_test_is_the_adjusted_wald_test(data):
    fit = cr.ols("y ~ x1 + x2" + DESIGN, data, weights="w").fit("survey")
    test, wald = fit.f_test("x1 = 0, x2 = 0"), fit.wald_test("x1 = 0, x2 = 0")
    assert test.df_denom == pytest.approx(21)  # 28 units in 6 strata
    assert_allclose(test.statistic, wald.statistic * 21 / (22 * 2))


def test_default_keeps_the_design_df_if_all_units_inform_the_estimate(data):
    assert_allclose(cr.ols("y ~ 1 + strata(stratum)", data).fit().dof, len(data) - 6)


def test_default_df_are_near_those_of_the_stratum_that_dominates(data):
    data["w"] = np.where(data.stratum == "a", 1e6, 1)
    fit = cr.ols("y ~ 1 + strata(stratum)", data, weights="w").fit()
    stratum_df = (data.stratum == "a").sum() - 1
    assert stratum_df - 2 < fit.dof["Intercept"] < stratum_df


def test_certainty_unit_adds_no_variance(data):
    data = data[(data.stratum != "a") | (data.psu == 0)]
    data = data.assign(unit_total=data.unit_total.where(data.stratum != "a", 1))
    fit = cr.ols("y ~ 1" + DESIGN, data).fit()
    others = data[data.stratum != "a"]
    totals = (others.y - data.y.mean()).groupby([others.stratum, others.psu]).sum().groupby(level=0)
    corrections = 1 - totals.size() / others.groupby("stratum").unit_total.first()
    assert_allclose(fit.bse**2, (corrections * totals.size() * totals.var()).sum() / len(data) ** 2)


def test_other_kinds_note_that_they_ignore_the_design(data):
    fit = cr.ols("y ~ x1" + DESIGN, data).fit("CR1")
    assert fit.about.clusters == (("stratum:psu", 28),)
    assert "CR1 ignores the formula's strata() and fpc()." in fit.about.notes


def test_pickled_fit_keeps_its_design(data):
    fit = cr.ols("y ~ x1" + DESIGN, data, subset=data.domain == 1).fit()
    assert_allclose(pickle.loads(pickle.dumps(fit)).with_cov("survey").bse, fit.bse)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("strata(stratum) + cluster(I(psu > 1))", "only one sampling unit in the stratum 'a' of"),
        ("strata(stratum) + fpc(w)", "varies within the strata 'a', 'b'"),
        ("strata(stratum) + fpc(unit_total)", "below the number of sampled units"),
        ("strata(stratum) + fpc(I(0 * w + 1))", "every unit of the population"),
        ("strata(stratum) + cluster(psu, treat)", "takes one sampling unit"),
        ("fpc(unit_total, row_total)", "takes one column"),
    ],
)
def test_invalid_designs_raise(data, terms, message):
    with assert_raises_error(message):
        cr.ols(f"y ~ x1 + {terms}", data).fit()


def test_frequency_weights_raise(data):
    with assert_raises_error("frequency=False"):
        cr.wls("y ~ x1 + strata(stratum)", data, "unit_total", frequency=True).fit()


@pytest.mark.parametrize("function", [cr.difference_in_means, cr.lin, cr.balance])
def test_other_estimators_refuse_a_design(data, function):
    with assert_raises_error("state a survey design"):
        function("y ~ treat + strata(stratum)", data)


def test_weighted_describe_agrees_with_survey(data):
    statistics = ["mean", "sd", "p25", "median", "p75"]
    table = cr.describe(data, weights="w", columns=["y", "stratum"], stats=statistics)
    expected = REFERENCE["description"]
    actual = [cell.value for cell in table.body[0][1:]]
    assert_allclose(actual, [expected["mean"], expected["sd"], *expected["quantiles"]])
    assert_allclose([row[1].value for row in table.body[1:]], expected["shares"])


def test_equal_weights_do_not_change_describe(data):
    options = {
        "by": "treat",
        "columns": ["y", "count", "stratum"],
        "stats": ["n", "mean", "sd", "median"],
    }
    weighted = cr.describe(data, weights=np.full(len(data), 0.1), **options)
    assert weighted.body == cr.describe(data, **options).body


def test_describe_refuses_negative_weights(data):
    with assert_raises_error("'x1' are negative"):
        cr.describe(data, weights="x1")
