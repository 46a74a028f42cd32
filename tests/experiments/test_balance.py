import pickle
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalreg as cr
from tests.support import assert_allclose


def test_means_and_standardised_differences(trial):
    table = cr.balance("h ~ x1 + g", trial, "w")
    x = pd.concat([trial.x1, pd.get_dummies(trial.g, dtype=float)], axis=1)
    means = x.mul(trial.w, axis=0).groupby(trial.h).sum().T / trial.w.groupby(trial.h).sum()
    assert_allclose(table.means, means)
    assert_allclose(
        table.tidy().std_diff, (means.v - means.u) / x.groupby(trial.h).var().mean() ** 0.5
    )
    assert list(table.means.index) == ["x1", "g[a]", "g[b]", "g[c]"]
    assert isinstance(table, cr.Table)
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table)


def test_blocks_count_by_size(trial):
    means = cr.balance("h ~ x1 + block(g)", trial).means
    assert_allclose(means.v - means.u, cr.difference_in_means("x1 ~ h + block(g)", trial).params)


def test_the_test_uses_the_exact_covariance_over_all_assignments(trial):
    data = trial[trial.id <= 9].assign(b=trial.id > 4)
    layouts = (0, 1, 2, 0), (0, 0, 1, 2, 2)
    data["arm"] = np.concatenate(layouts)[data.id - 1]
    x = data[["x1", "x2"]]
    totals = (x - x.groupby(data.b).transform("mean")).groupby(data.id).sum().to_numpy()

    def sum_parts(parts):
        return ((np.concatenate(parts) == [[1], [2]]) @ totals).ravel()

    every = np.array([sum_parts(p) for p in product(*(set(permutations(a)) for a in layouts))])
    test = cr.balance("arm ~ x1 + x2 + block(b) + cluster(id)", data).test
    assert_allclose(
        test.statistic,
        sum_parts(layouts) @ np.linalg.solve(np.cov(every.T, ddof=0), sum_parts(layouts)),
    )
    assert test.df_num == 4


def test_the_weighted_test_holds_its_level_when_weights_differ_by_arm():
    rng, rejections = np.random.default_rng(0), []
    for _ in range(300):
        treat = np.arange(400) < 80
        w = np.where(treat, 4, rng.exponential(size=400))
        data = pd.DataFrame({"t": treat, "a": rng.normal(size=400), "b": rng.normal(size=400)})
        rejections.append(cr.balance("t ~ a + b", data, w).pvalue < 0.1)
    assert abs(np.mean(rejections) - 0.1) < 3 * (0.09 / 300) ** 0.5


def test_scale_offset_and_redundant_columns_do_not_change_the_test(trial):
    plain = cr.balance("treat ~ x1 + x2", trial).test
    other = cr.balance("treat ~ I(x1 * 1e-9) + I(x2 + 1e9) + I(2 * x1) + I(0 * x1 + 0.1)", trial)
    assert_allclose([other.test.statistic, other.test.df_num], [plain.statistic, 2], 1e-6)
    assert other.differences.iloc[-1, 0] == 0


def test_too_few_clusters_give_no_test(trial):
    table = cr.balance("treat ~ x1 + x2 + z1 + cluster(id)", trial[trial.id <= 4])
    assert np.isnan(table.pvalue)
    assert "too few clusters" in repr(table)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x1 + x2", "needs the treatment and covariates"),
        ("treat ~ 1", "needs the treatment and covariates"),
        ("x1 ~ x2", "arms are needed"),
        ("treat ~ x1 | g", "takes no absorbed effects"),
    ],
)
def test_invalid_formulas_raise(trial, formula, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.balance(formula, trial)


def test_standard_deviations_and_pvalues_of_each_covariate(trial):
    """With two arms and no blocks, the statistic is (n − 1)·r²."""
    tidy = cr.balance("h ~ x1 + x2", trial).tidy()
    assert_allclose(tidy[["sd_u", "sd_v"]], trial.groupby("h")[["x1", "x2"]].std().T)
    correlations = trial[["x1", "x2"]].corrwith(trial.h == "v")
    assert_allclose(tidy.p_value, stats.chi2.sf(239 * correlations**2, 1))


@pytest.mark.parametrize("design", ["", "+ block(year)", "+ cluster(id)"])
def test_each_covariate_uses_its_own_rows(trial, design):
    trial.loc[::3, "x1"] = np.nan
    trial.loc[::7, "g"] = None
    trial.loc[::50, "h"] = None
    table = cr.balance(f"h ~ x1 + g + x2 {design}", trial, "w")
    expected = [
        cr.balance(f"h ~ {x} {design}", trial.dropna(subset=x), "w").tidy()
        for x in ("x1", "g", "x2")
    ]
    pd.testing.assert_frame_equal(table.tidy(), pd.concat(expected, ignore_index=True))
    assert_allclose(
        table.pvalue, cr.balance(f"h ~ x1 + g + x2 {design}", trial.dropna(), "w").pvalue
    )


def test_a_pair_with_a_missing_value_is_left_out_of_that_covariate():
    data = pd.DataFrame(
        {"t": [0, 1] * 4, "pair": np.arange(8) // 2, "x": [np.nan, 9, 1, 2, 3, 5, 4, 4]}
    )
    table = cr.balance("t ~ x + block(pair)", data)
    assert_allclose(table.means, [[8 / 3, 11 / 3]])
    assert table.tidy().nobs.tolist() == [6]


def test_covariates_with_no_row_in_common_have_no_joint_test(trial):
    table = cr.balance("h ~ a + b", trial.assign(a=trial.x1[:100], b=trial.x2[100:]))
    assert table.pvalues.notna().all() and table.test is None


def test_clusters_under_individual_assignment_give_a_cluster_robust_score_test(trial):
    is_treated = trial.h == "v"
    scores = (
        ((is_treated - is_treated.mean()) * (trial.x1 - trial.x1.mean())).groupby(trial.id).sum()
    )
    table = cr.balance("h ~ x1 + cluster(id)", trial)
    assert_allclose(table.test.statistic, scores.sum() ** 2 / (scores**2).sum())


def test_labels_and_latex(trial):
    labels = {"x1": "Age", "g[a]": "Control", "g[T.b]": "Cash"}
    table = cr.balance("g ~ x1 + block(h)", trial, labels=labels)
    assert table.header[1:4] == ("Control", "Cash", "c") and table.body[0][0] == "Age"
    assert "Formula" not in table.to_latex()
