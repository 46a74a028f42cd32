"""Experiments with several arms: assignment, the test of shares, contrasts and p-values."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error, assert_warns


@pytest.fixture(scope="module")
def experiment():
    rng = np.random.default_rng(0)
    arm = np.repeat(["a", "b", "c"], [60, 8, 12])
    y, y2, x = rng.normal(size=(3, 80))
    return pd.DataFrame({"arm": arm, "y": y * np.where(arm == "a", 9, 1), "y2": y2, "x": x})


def test_each_block_gets_its_shares():
    data = pd.DataFrame({"b": np.arange(120) % 4, "id": np.arange(120) % 40})
    share = {"none": 0.5, "cash": 0.3, "advice": 0.2}
    treat = cr.randomize(data, share, block="b", cluster="id", seed=1).treat
    assert list(treat.cat.categories) == list(share)
    assert (pd.crosstab(data.b, treat).to_numpy() == [15, 9, 6]).all()
    assert (treat.groupby(data.id).nunique() == 1).all()


def test_rounding_keeps_each_units_probabilities():
    data = pd.DataFrame({"b": np.repeat([0, 1, 2], [7, 7, 9])})
    shares = [0.5, 0.3, 0.2]
    draws = np.array([cr.randomize(data, shares, "b", seed=seed).treat for seed in range(800)])
    rates = (draws[:, :, None] == np.arange(3)).mean(axis=0)
    assert np.abs(rates - shares).max() < 4 * np.sqrt(0.25 / 800)
    assert np.abs(rates.mean(axis=0) - shares).max() < 0.005


def test_equal_blocks_have_balanced_totals():
    data = pd.DataFrame({"b": np.arange(120) // 4})
    treat = cr.randomize(data, arms=3, block="b", seed=0).treat
    assert np.bincount(treat).tolist() == [40, 40, 40]


def test_block_smaller_than_the_arm_count_warns():
    with assert_warns("may lack an arm"):
        cr.randomize({"b": np.arange(12) // 2}, arms=3, block="b", seed=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"share": [0.5, 0.3]}, "sums to 0.8"),
        ({"arms": 3, "share": 0.5}, "one share for each arm"),
        ({"arms": ["a", "a"]}, "repeated or missing"),
        ({"arms": 1}, "arms must be"),
        ({"arms": 3, "pair_on": "x"}, "each pair"),
        ({"arms": 81}, "leave an arm empty"),
    ],
)
def test_invalid_arms_raise(experiment, options, message):
    with assert_raises_error(message):
        cr.randomize(experiment, **options)


@pytest.mark.parametrize("formula", ["arm ~ x", "arm ~ 1"])
def test_share_test_is_pearsons_on_all_assigned_rows(experiment, formula):
    data = experiment.assign(x=experiment.x.where(experiment.x > -1))
    table = cr.balance(formula, data, shares={"c": 0.1, "a": 0.7, "b": 0.2})
    expected = stats.chisquare([60, 8, 12], [56, 16, 8])
    assert_allclose([table.share_test.statistic, table.share_test.pvalue], expected)
    assert "planned shares" in " ".join(str(table).split())


def test_share_test_counts_assigned_clusters():
    ids = np.arange(160) // 10
    data = {"treat": 1 * (ids < 4), "id": ids}
    actual = cr.balance("treat ~ cluster(id)", data, shares="equal").share_test
    assert_allclose(actual.pvalue, stats.binomtest(4, 16).pvalue)


def test_shares_of_other_arms_raise(experiment):
    with assert_raises_error("one share for each arm"):
        cr.balance("arm ~ x", experiment, shares=0.5)


def test_contrast_of_two_arms_is_welchs_test(experiment):
    actual = cr.difference_in_means("y ~ arm", experiment).t_test("arm[T.b] - arm[T.c]")
    outcomes = experiment.groupby("arm").y
    expected = stats.ttest_ind(outcomes.get_group("b"), outcomes.get_group("c"), equal_var=False)
    assert_allclose([actual.pvalues.iloc[0], actual.df[0]], [expected.pvalue, expected.df])


def test_joint_test_of_differences_is_htz(experiment):
    actual = cr.difference_in_means("y ~ arm", experiment).f_test("arm")
    assert_allclose(actual.pvalue, cr.ols("y ~ arm", experiment).fit().f_pvalue)


def test_joint_test_of_matched_triples_is_hotellings():
    y = np.random.default_rng(0).normal(size=(8, 3))
    data = {"y": y.ravel(), "arm": np.arange(24) % 3, "b": np.arange(24) // 3}
    differences = y[:, 1:] - y[:, :1]
    means = differences.mean(axis=0)
    t_squared = 8 * means @ np.linalg.solve(np.cov(differences.T), means)
    actual = cr.difference_in_means("y ~ arm + block(b)", data).f_test("arm")
    assert_allclose(actual.pvalue, stats.f.sf(t_squared * 6 / (2 * 7), 2, 6))


@pytest.mark.parametrize("pattern", ["arm", "arm[*"])
def test_adjusted_family_has_every_arm_of_every_fit(experiment, pattern):
    fits = cr.fit_models("c(y, y2) ~ arm", experiment, estimator=cr.difference_in_means)
    actual = cr.adjust_pvalues(fits, pattern, "bh")
    assert actual.index[-1] == ("y2", "arm[T.c]")
    assert_allclose(actual, stats.false_discovery_control(fits.tidy().p_value))


@pytest.mark.parametrize("kind", ["MultiwayCR2", "Jackknife", "CR1"])
def test_randomization_test_refuses_a_multiway_standard_error(trial, kind):
    data = trial.assign(assigned=trial.id % 2, wave=np.arange(len(trial)) % 7)
    fit = cr.ols("y ~ assigned + cluster(id)", data).fit(kind, {"groups": ["id", "wave"]})
    with assert_raises_error("several cluster variables"):
        cr.randomization_test(fit, "assigned", reps=19, seed=0)
