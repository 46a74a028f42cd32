"""A float32 running variable, and rows at the edge of a window."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import causalreg as cr


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    score = rng.integers(30, 131, 1500)
    y = (score >= 80) + score / 100 + 0.3 * rng.normal(size=1500)
    return pd.DataFrame({"y": y, "x": score / 1000, "score": score})


@pytest.mark.parametrize("cutoff", [0.08, np.float32(0.08)])
@pytest.mark.parametrize(
    "analyse",
    [
        lambda fit: fit,
        cr.rd_density,
        cr.rd_bandwidths,
        lambda fit: cr.rd_placebo(fit, cutoffs=[0.055, 0.11]),
    ],
)
def test_float32_decimals_give_the_float64_result(data, analyse, cutoff):
    expected = analyse(cr.rd("y ~ x", data, cutoff=0.08))
    actual = analyse(cr.rd("y ~ x", data.astype({"x": "float32"}), cutoff=cutoff))
    assert_allclose(actual.params, expected.params, rtol=1e-10)
    assert_allclose(actual.bse, expected.bse, rtol=1e-10)


def test_continuous_float32_rows_at_cutoff_are_treated(data):
    jitter = np.random.default_rng(1).uniform(0, 1e-3, len(data)) * (data.score != 80)
    data = data.assign(x=data.x + jitter)
    expected = cr.rd("y ~ x", data, cutoff=0.08, bandwidth=0.02)
    actual = cr.rd("y ~ x", data.astype({"x": "float32"}), cutoff=0.08, bandwidth=0.02)
    assert actual.effective_nobs == expected.effective_nobs
    assert_allclose(actual.params, expected.params, rtol=1e-5)


def test_plot_bins_float32_rows_on_the_treated_side(data):
    fits = [cr.rd("y ~ x", data.astype({"x": dtype}), 0.08) for dtype in ("float64", "float32")]
    expected, actual = (cr.plot.rd(fit).collections[1].get_offsets() for fit in fits)
    assert_allclose(actual, expected)


@pytest.mark.parametrize("kernel", ["uniform", "triangular"])
def test_rows_at_the_window_edge_do_not_depend_on_units(data, kernel):
    expected = cr.rd("y ~ score", data, cutoff=80, bandwidth=20, kernel=kernel)
    actual = cr.rd("y ~ x", data, cutoff=0.08, bandwidth=0.02, kernel=kernel)
    assert actual.effective_nobs == expected.effective_nobs
    assert_allclose(actual.bse, expected.bse)


def test_fuzzy_bandwidth_is_the_sharp_one_for_the_linearised_outcome():
    rng = np.random.default_rng(0)
    x, confounder = rng.uniform(-1, 1, 1000), rng.normal(size=1000)
    taken = 1.0 * (confounder + 2 * (x >= 0) > 1)
    data = pd.DataFrame({"x": x, "taken": taken, "y": 5 + np.sin(3 * x) + taken + confounder})
    pilot_bandwidth = 2.576 * x.std(ddof=1) * 1000**-0.2
    effect = cr.rd("y ~ x", data, bandwidth=pilot_bandwidth, treatment="taken").params.iloc[0]
    expected = cr.rd("y ~ x", data.assign(y=data.y - effect * taken))
    actual = cr.rd("y ~ x", data, treatment="taken")
    assert_allclose(actual.bandwidth, expected.bandwidth)
    assert_allclose(actual.bias_bandwidth, expected.bias_bandwidth)
