"""Degrees of freedom under unequal weights and blocks, against dense formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error


def make_experiment(blocks, log_weight_sd=2.0):
    """Draw an experiment whose `blocks` are given as (row count, treated count)."""
    rng = np.random.default_rng(3)
    treat = np.concatenate([np.arange(size) < count for size, count in blocks]) * 1
    block = np.repeat(np.arange(len(blocks)), [size for size, _ in blocks])
    y, z = rng.normal(size=(2, len(treat)))
    return pd.DataFrame({"y": y, "d": treat, "b": block, "w": np.exp(log_weight_sd * z)})


def test_wls_df_is_the_perplexity_of_the_variance_shares():
    data = make_experiment([(200, 100)])
    fit, named = (cr.wls("y ~ d", data, "w").fit(kind) for kind in (None, "HC2"))
    x, w = np.column_stack([np.ones(200), data["d"]]), data["w"].to_numpy()
    row_coefficients = np.linalg.solve((x.T * w) @ x, x.T * w)
    assert_allclose(fit.dof, np.exp(stats.entropy(row_coefficients**2, axis=1)))
    assert_allclose(fit.t_test("d").dof, fit.dof[["d"]])
    assert_allclose(fit.bse, named.bse)
    assert (fit.dof < named.dof).all()
    assert "effective number of rows" in str(fit.summary())


def test_joint_df_is_capped_by_the_shares_of_all_restrictions():
    data = make_experiment([(200, 100)], 2.5)
    x, w = np.column_stack([np.ones(200), data["d"]]), data["w"].to_numpy()
    leverage = np.sum(np.linalg.qr(x * w[:, None])[0] ** 2, axis=1)
    test = cr.wls("y ~ d", data, "w").fit().f_test("Intercept, d")
    assert_allclose(test.df_denom, 3 / 4 * np.exp(stats.entropy(leverage)) - 1)


def test_mild_weights_keep_bell_and_mccaffreys_df():
    model = cr.wls("y ~ d", make_experiment([(200, 100)], 0.5), "w")
    assert_fits_equal(model.fit(), model.fit("HC2"))
    assert "effective" not in str(model.fit().summary())


@pytest.mark.parametrize("log_weight_sd", [0.3, 2])
@pytest.mark.parametrize("blocks", [[(60, 20)], [(30, 4), (12, 6), (20, 15)]])
def test_weighted_difference_equals_the_saturated_regression(blocks, log_weight_sd):
    data = make_experiment(blocks, log_weight_sd)
    formula = "y ~ d + block(b)" if len(blocks) > 1 else "y ~ d"
    fit, regression = cr.difference_in_means(formula, data, "w"), cr.lin(formula, data, None, "w")
    assert_allclose([fit.bse["d"], fit.dof["d"]], [regression.bse["d"], regression.dof["d"]])


def test_weighted_blocks_have_an_unbiased_variance():
    data = make_experiment([(6, 3)] * 3)
    # For errors of variance 1, a quadratic form's expectation is its sum over the unit vectors.
    fits = [cr.difference_in_means("y ~ d + block(b)", data.assign(y=y), "w") for y in np.eye(18)]
    assert_allclose(sum(fit.vcov[0, 0] for fit in fits), sum(fit.values[0] ** 2 for fit in fits))
    assert "rescaled" in str(fits[0].summary())


def test_two_treated_rows_in_a_large_block():
    data = make_experiment([(100, 2), (20, 10)])
    fit = cr.difference_in_means("y ~ d + block(b)", data)
    sizes = np.array([2, 98, 10, 10])
    variances = np.array([100, 100, 20, 20]) ** 2 / sizes
    assert_allclose(fit.dof, [variances.sum() ** 2 / np.sum(variances**2 / (sizes - 1))])
    assert "effective number" in str(fit.summary())
    assert cr.difference_in_means("y ~ d + block(b)", data, df="residual").dof["d"] == 116


def test_blocked_clusters_have_the_df_of_cr2():
    data = make_experiment([(40, 15), (60, 30)])
    ids = np.random.default_rng(0).integers(4, size=100)
    data["id"] = ids + 4 * data["d"] + 8 * data["b"]
    formula = "y ~ d + block(b) + cluster(id)"
    assert_allclose(cr.difference_in_means(formula, data).dof["d"], cr.lin(formula, data).dof["d"])


@pytest.mark.parametrize(("blocks", "expected"), [([(6, 3)] * 7, 28), ([(2, 1)] * 9, 8)])
def test_equal_balanced_blocks_keep_the_residual_df(blocks, expected):
    fit = cr.difference_in_means("y ~ d + block(b)", make_experiment(blocks))
    assert fit.dof["d"] == expected
    assert "effective" not in str(fit.summary())


def test_welch_df_is_capped_for_a_tiny_arm():
    data = make_experiment([(50, 2)])
    data.loc[:1, "y"] = [0.1, 0.11]
    assert_allclose(
        cr.difference_in_means("y ~ d", data).dof["d"], cr.ols("y ~ d", data).fit().dof["d"]
    )
    welch = stats.ttest_ind(data["y"][:2], data["y"][2:], equal_var=False)
    assert_allclose(cr.difference_in_means("y ~ d", data, df="residual").dof["d"], welch.df)


def test_unknown_df_is_refused():
    with assert_raises_error("df must be one of 'effective', 'residual'; it is 5"):
        cr.difference_in_means("y ~ d", make_experiment([(6, 3)]), df=5)
