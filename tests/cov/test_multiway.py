"""Several cluster variables, against one-way fits and brute-force sandwiches."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error, assert_warns


def make_data(seed, effect_sd=1.0, row_count=240):
    rng = np.random.default_rng(seed)
    counts = {"a": 14, "b": 11, "c": 9, "d": 8}
    data = {name: rng.integers(count, size=row_count) for name, count in counts.items()}
    for name in ("y", "x", "z"):
        effects = sum(rng.normal(size=counts[way])[data[way]] for way in "ab")
        data[name] = effect_sd * effects + rng.normal(size=row_count)
    return pd.DataFrame(data)


def compute_cr1(data, ways):
    x = np.column_stack([np.ones(len(data)), data["x"], data["z"]])
    influence = (
        np.linalg.pinv(x).T * (data["y"] - x @ np.linalg.pinv(x) @ data["y"]).values[:, None]
    )
    sums = pd.DataFrame(influence).groupby([data[way] for way in ways]).sum().to_numpy()
    return sums.T @ sums * len(sums) / (len(sums) - 1) * (len(x) - 1) / (len(x) - 3)


def compute_candidates(data, ways):
    """Return the one-way CR2 fits, and the covariance by inclusion and exclusion."""
    fits = [cr.ols(f"y ~ x + z + cluster({way})", data).fit() for way in ways]
    signed_sum = sum(fit.vcov for fit in fits)
    for size in range(2, len(ways) + 1):
        for subset in combinations(ways, size):
            signed_sum = signed_sum - (-1) ** size * compute_cr1(data, subset)
    return fits, signed_sum


@pytest.mark.parametrize("ways", ["ab", "abc", "abcd"])
@pytest.mark.parametrize("effect_sd", [0, 1])
def test_each_contrast_has_the_largest_variance_and_smallest_df(ways, effect_sd):
    data = make_data(0, effect_sd)
    fit = cr.ols(f"y ~ x + z + cluster({', '.join(ways)})", data).fit()
    fits, signed_sum = compute_candidates(data, ways)
    contrasts = np.vstack([np.eye(3), [[1, 2, -1], [0, 1, 1]]])
    matrices = [signed_sum, *(one.vcov for one in fits)]
    expected = np.max([np.diag(contrasts @ matrix @ contrasts.T) for matrix in matrices], axis=0)
    assert_allclose(fit.t_test(contrasts).bse ** 2, expected)
    assert_allclose(
        fit.t_test(contrasts).dof, np.min([one.t_test(contrasts).dof for one in fits], axis=0)
    )
    assert_allclose(np.diag(fit.cov_params()), expected[:3])
    assert np.linalg.eigvalsh(fit.cov_params())[0] > 0


@pytest.mark.parametrize(("seed", "effect_sd"), [(0, 1), (1, 1), (2, 0), (3, 0), (4, 0)])
def test_joint_test_has_the_largest_pvalue(seed, effect_sd):
    data = make_data(seed, effect_sd)
    fit = cr.ols("y ~ x + z + cluster(a, b)", data).fit()
    fits, signed_sum = compute_candidates(data, "ab")
    tests = [one.f_test("x, z") for one in fits]
    pvalues = [test.pvalue for test in tests]
    if np.linalg.eigvalsh(signed_sum[1:, 1:])[0] > 0:
        wald = fit.values[1:] @ np.linalg.solve(signed_sum[1:, 1:], fit.values[1:])
        df = min(test.df_denom for test in tests)
        pvalues.append(stats.f.sf(wald / 2 * df / (df + 1), 2, df))
    assert_allclose(fit.f_pvalue, max(pvalues))
    assert_allclose(fit.f_test("x").pvalue, fit.pvalues["x"])


def test_predictions_use_the_same_variance():
    fit = cr.ols("y ~ x + z + cluster(a, b)", make_data(0)).fit()
    prediction = fit.get_prediction(pd.DataFrame({"x": [2.0], "z": [-1.0]})).summary_frame()
    assert_allclose(prediction["mean_se"], fit.t_test("Intercept + 2 * x - z").bse)


def test_nested_variable_cancels():
    data = make_data(0).assign(county=lambda frame: 2 * frame["a"] + (frame["c"] > 3))
    fit = cr.ols("y ~ x + z + cluster(a, county)", data).fit()
    one_way = [fit.with_cov("CR2", {"groups": way}).bse for way in ("a", "county")]
    assert_allclose(fit.bse, np.maximum(*one_way))


@pytest.mark.parametrize("kind", [None, "CR1"])
def test_inference_does_not_depend_on_units_or_origins(kind):
    data = make_data(3, effect_sd=0)
    fit = cr.ols("y ~ x + z + C(c) + cluster(a, b)", data).fit(kind)
    moved = data.assign(z=1e4 * data["z"] + 1e5)
    other = cr.ols("y ~ x + z + C(c) + cluster(b, a)", moved).fit(kind)
    assert_allclose(other.pvalues.iloc[1:], fit.pvalues.iloc[1:])
    assert_allclose(other.f_test("x, z").pvalue, fit.f_test("x, z").pvalue)
    assert ("clipped" in str(fit.summary())) == (kind == "CR1")


def test_clipped_cr1_is_at_least_each_one_way_variance():
    a, b = np.divmod(np.arange(20), 5)
    clipped_count = 0
    for seed in range(30):
        y, x = np.random.default_rng(seed).normal(size=(2, 20))
        fit = cr.ols("y ~ x + cluster(a, b) | a + b", {"y": y, "x": x, "a": a, "b": b}).fit("CR1")
        if fit.about.notes and "clipped" in fit.about.notes[-1]:
            clipped_count += 1
            one_way = [fit.with_cov("CR1", {"groups": way}).bse for way in "ab"]
            assert_allclose(fit.bse, np.maximum(*one_way))
    assert clipped_count > 0


def test_one_treated_cluster_of_either_variable_has_no_standard_error():
    data = make_data(0).assign(treat=lambda frame: frame["b"] == 3)
    with assert_warns("single cluster of b"):
        fit = cr.ols("y ~ x + treat + cluster(a, b)", data).fit()
    assert np.isnan(fit.bse.iloc[-1]) and np.isfinite(fit.bse["x"])


def test_summary_and_table_name_the_kind():
    fit = cr.ols("y ~ x + cluster(a, b)", make_data(0)).fit()
    assert_fits_equal(fit.with_cov(fit.cov_type), fit)
    assert "Multi-way CR2" in str(fit.summary()) and "Multi-way CR2" in str(cr.table(fit))


def test_jackknife_is_cr3_with_the_df_of_cr2():
    fit = cr.ols("y ~ x + z + cluster(a)", make_data(0)).fit("jackknife")
    assert_allclose(fit.bse, fit.with_cov("CR3").bse)
    assert_allclose(fit.dof, fit.with_cov("CR2").dof)


def test_five_cluster_variables_raise():
    with assert_raises_error("limit is 4"):
        cr.ols("y ~ x", make_data(0).assign(e=np.arange(240) % 7)).fit(cr.cov.CR1(list("abcde")))
