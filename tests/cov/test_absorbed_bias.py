"""The default's corrections for the variance that absorbed effects hide from HC2 and CR2."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.cov.absorbed_bias import compute_relative_bias
from causalreg.engine.fixed_effects.projector import FixedEffectProjector
from causalreg.inputs import factorize


def make_dummies(codes):
    return pd.get_dummies(codes).to_numpy(float)


def make_residual_maker(columns):
    return np.eye(len(columns)) - columns @ np.linalg.pinv(columns)


def compute_expected_bias(cluster, level):
    indicators = make_dummies(cluster)
    indicators = indicators / np.linalg.norm(indicators, axis=0)
    efficiencies = np.linalg.eigvalsh(
        indicators.T @ make_residual_maker(make_dummies(level)) @ indicators
    )
    return efficiencies.sum() / (efficiencies @ efficiencies) - 1


@pytest.fixture
def crossed_data():
    rng = np.random.default_rng(1)
    cluster = np.arange(240) // 10
    level = np.concatenate([rng.permutation(120), rng.permutation(120)])
    y = 2 * rng.normal(size=24)[cluster] + rng.normal(size=240)
    return pd.DataFrame({"y": y, "d": cluster % 2 * 1.0, "cluster": cluster, "level": level})


@pytest.fixture
def few_treated_data():
    treat = np.isin(np.arange(600), 4 * np.arange(5)) * 1.0
    y = (1 + 4 * treat) * np.random.default_rng(0).normal(size=600)
    return pd.DataFrame({"y": y, "d": treat, "level": np.arange(600) // 4})


def test_relative_bias_equals_the_dense_formula(crossed_data):
    cluster, level = crossed_data["cluster"].to_numpy(), crossed_data["level"].to_numpy()
    bias = compute_bias(factorize(cluster), factorize(level))
    assert bias == pytest.approx(compute_expected_bias(cluster, level))


@pytest.mark.parametrize("region_count", [1, 4])
def test_balanced_panel_has_no_bias(region_count):
    unit, period = np.divmod(np.arange(12 * 20), 20)
    level = factorize(unit % region_count * 20 + period)
    assert compute_bias(factorize(unit), level) == pytest.approx(0, abs=1e-12)


def test_default_cr2_adds_the_hidden_cluster_variance(crossed_data):
    model = cr.ols("y ~ d + cluster(cluster) | level", crossed_data)
    fit, cr2, hc1 = model.fit(), model.fit("CR2"), model.fit("HC1")
    residual = make_residual_maker(make_dummies(crossed_data["level"])) @ crossed_data["d"]
    cell_means = pd.Series(residual).groupby([crossed_data["cluster"], crossed_data["level"]])
    share = np.sum(cell_means.transform("mean") ** 2) / np.sum(residual**2)
    bias = compute_expected_bias(crossed_data["cluster"], crossed_data["level"])
    expected = cr2.bse["d"] ** 2 + bias * share * (cr2.bse["d"] ** 2 - hc1.bse["d"] ** 2)
    assert fit.bse["d"] ** 2 == pytest.approx(expected)
    assert fit.dof["d"] == pytest.approx(cr2.dof["d"] * cr2.bse["d"] ** 2 / expected)
    assert fit.f_test("d").pvalue == pytest.approx(fit.pvalues["d"])
    assert "CR2 is corrected upwards" in " ".join(fit.about.notes)


def test_frequency_weights_equal_repeated_rows(crossed_data):
    counts = 1 + np.arange(240) % 3
    formula = "y ~ d + cluster(cluster) | level"
    weighted = cr.wls(formula, crossed_data, counts, frequency=True).fit()
    repeated = cr.ols(formula, crossed_data.loc[crossed_data.index.repeat(counts)]).fit()
    assert weighted.bse["d"] > 1.05 * weighted.with_cov("CR2").bse["d"]
    assert weighted.bse["d"] == pytest.approx(repeated.bse["d"])


def test_default_hc2_adds_the_hidden_variance_of_influential_rows(few_treated_data):
    model = cr.ols("y ~ d | level", few_treated_data)
    fit, hc2 = model.fit(), model.fit("HC2")
    is_treated = few_treated_data["d"] == 1
    # Each treated row has 3/20 of the contrast's variance, and the effects give it leverage 1/4.
    excess = hc2.resid[is_treated] ** 2 / (1 - 1 / 4 - 3 / 20) - hc2.scale
    expected = hc2.bse["d"] ** 2 + (1 / 5) ** 2 * excess.sum() / 3
    assert fit.bse["d"] ** 2 == pytest.approx(expected)


def test_default_hc2_is_unchanged_without_influential_rows(few_treated_data):
    data = few_treated_data.assign(d=np.random.default_rng(2).normal(size=600))
    model = cr.ols("y ~ d | level", data)
    assert model.fit().pvalues["d"] == model.fit("HC2").pvalues["d"]


def test_combinations_repeat_the_note_on_the_correction(crossed_data):
    fit = cr.ols("y ~ d + cluster(cluster) | level", crossed_data).fit()
    assert "CR2 is corrected upwards" in str(fit.t_test("d"))


def compute_bias(clusters, factor):
    return compute_relative_bias(clusters, factor, FixedEffectProjector([factor], None))
