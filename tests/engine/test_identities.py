"""The algebra of least squares, as seeded property tests."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causalreg as cr
from causalreg.linalg import block_matrix as matrix
from tests.support import assert_allclose, assert_fits_equal

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "CR2", "CR3")
FORMULA = "y ~ treat * x + g + cluster(id)"


@st.composite
def generate_experiments(draw):
    rng, n = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(150, 300))
    data = pd.DataFrame({"x": rng.normal(size=n), "w": rng.uniform(0.1, 5, n)})
    data["treat"] = rng.permutation(np.arange(n) < draw(st.integers(20, 130))).astype(int)
    data["g"] = rng.permutation(np.arange(n) % 15).astype(str).astype(object) + "th"
    data["id"], data["f"] = rng.integers(40, size=n), rng.integers(1, 4, n)
    return data.assign(y=data.x + (1 + 2 * data.treat) * rng.normal(size=n))


@given(generate_experiments())
def test_the_slope_is_the_difference_in_means_and_hc2_is_neymans_variance(data):
    fit, arms = cr.ols("y ~ treat", data).fit(), data.groupby("treat").y
    assert_allclose(fit.params, [arms.mean()[0], arms.mean()[1] - arms.mean()[0]])
    assert_allclose(fit.bse["treat"] ** 2, (arms.var() / arms.size()).sum())


@given(generate_experiments(), st.booleans())
def test_residuals_are_orthogonal_and_sums_of_squares_add_up(data, weighted):
    weights = data.w if weighted else 1 + 0 * data.w
    fit = (cr.wls(FORMULA, data, "w") if weighted else cr.ols(FORMULA, data)).fit()
    assert_allclose(fit.model.exog.T @ (weights * fit.resid), 0, atol=1e-9)
    mean = np.average(data.y, weights=weights)
    squares = [weights @ v**2 for v in (data.y - mean, fit.fittedvalues - mean, fit.resid)]
    assert_allclose([fit.centered_tss, fit.ess, fit.ssr], squares)
    assert_allclose(squares[0], squares[1] + squares[2])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4)
@given(
    data=generate_experiments(), block=st.integers(5, 100), unit=st.sampled_from([1e-8, 7.0, 1e9])
)
def test_row_order_units_and_block_size_do_not_matter(kind, data, block, unit):
    def fit(data):
        return cr.wls(FORMULA, data, "w").fit(kind)

    expected = fit(data)
    assert_fits_equal(fit(data.sample(frac=1, random_state=0)), expected)
    rescaled = fit(data.assign(x=data.x * unit, y=data.y / unit, w=data.w * unit))
    assert_allclose(rescaled.pvalues, expected.pvalues)
    with mock.patch.object(matrix, "BLOCK_ROWS", block):
        assert_fits_equal(fit(data), expected)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=3)
@given(data=generate_experiments())
def test_frequency_weights_repeat_rows(kind, data):
    formula = "y ~ treat * x + cluster(id)"
    weighted_fit = cr.wls(formula, data, "f", frequency=True).fit(kind)
    repeated = cr.ols(formula, data.loc[data.index.repeat(data.f)]).fit(kind)
    assert_fits_equal(weighted_fit, repeated)
    actual, expected = (fit.glance().drop(columns="cov_type") for fit in (weighted_fit, repeated))
    assert_allclose(actual, expected, equal_nan=True)  # n_clusters is NaN for the HC kinds
