"""The default kind of a survey fit that has few sampling units for each parameter."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr


def make_survey(units_per_stratum, stratum_count=15):
    rng = np.random.default_rng(0)
    unit_count = stratum_count * units_per_stratum
    unit = np.repeat(range(unit_count), 6)
    data = pd.DataFrame({"unit": unit, "h": unit // units_per_stratum})
    data["policy"] = rng.normal(size=unit_count)[unit]
    data["x"], data["y"] = rng.normal(size=(2, len(data)))
    data["w"] = rng.uniform(1, 2, len(data))
    return data


@pytest.mark.parametrize("effects", ["| h", "+ C(h)"])
@pytest.mark.parametrize("units_per_stratum", [2, 3])
def test_stratum_effects_with_unit_level_regressor_use_cr2(units_per_stratum, effects):
    data = make_survey(units_per_stratum)
    fit = cr.ols(f"y ~ policy + strata(h) + cluster(unit) {effects}", data, weights="w").fit()
    expected = cr.ols(f"y ~ policy + cluster(unit) {effects}", data, weights="w").fit()
    assert fit.cov_type == "CR2"
    assert fit.pvalues["policy"] == pytest.approx(expected.pvalues["policy"])
    assert "few sampling units for each parameter" in " ".join(fit.about.notes)


def test_effects_of_pairs_of_rows_use_hc2():
    data = make_survey(2).assign(pair=lambda data: data.index // 2)
    assert cr.ols("y ~ x + strata(h) | pair", data).fit().cov_type == "HC2"


@pytest.mark.parametrize("terms", ["x | h", "x + C(h)", "x | unit", "x + policy"])
def test_small_bias_keeps_the_survey_kind(terms):
    formula = f"y ~ strata(h) + cluster(unit) + {terms}"
    assert cr.ols(formula, make_survey(2), weights="w").fit().cov_type == "survey"


def test_named_survey_kind_is_not_replaced():
    model = cr.ols("y ~ policy + strata(h) + cluster(unit) | h", make_survey(3))
    assert model.fit("survey").cov_type == "survey"


def test_wild_bootstrap_notes_that_it_ignores_strata():
    fit = cr.ols("y ~ x + strata(h) + cluster(unit)", make_survey(2)).fit()
    assert "ignores the formula's strata()" in str(cr.wild_bootstrap(fit, "x", 99, 0))
