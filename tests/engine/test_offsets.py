"""Large offsets change neither the rank decision nor the solution."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import causalreg as cr

pytestmark = pytest.mark.filterwarnings("ignore::causalreg.CausalregWarning")

ABSORBED = " | worker + firm + year"


@pytest.fixture(scope="module")
def workers():
    """Return a thinly connected panel with too many firms for the direct solver."""
    rng = np.random.default_rng(0)
    worker, year = np.divmod(np.arange(15_000), 5)
    first_firm = rng.integers(800, size=3000)[worker]
    firm = np.where(rng.random(15_000) < 0.05, rng.integers(800, size=15_000), first_firm)
    data = pd.DataFrame({"worker": worker, "firm": firm, "year": year})
    data[["y", "x"]] = rng.normal(size=(15_000, 2))
    data["ability"] = rng.normal(size=3000)[worker]
    data["premium"] = rng.normal(size=800)[firm]
    return data.assign(weight=rng.uniform(0.5, 2, 15_000))


def estimate_slopes(formula, data, weighted=False):
    model = cr.wls(formula, data, weights="weight") if weighted else cr.ols(formula, data)
    return model.fit(cov_type="HC1").params.to_numpy()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "term", ["ability", "I(ability * 1e-9)", "I(ability + 1e9)", "I(ability + premium + 1e7)"]
)
def test_spanned_regressor_is_dropped_under_iterative_solving(workers, term, weighted):
    expected = estimate_slopes("y ~ x" + ABSORBED, workers, weighted)
    actual = estimate_slopes(f"y ~ x + {term}" + ABSORBED, workers, weighted)
    assert_allclose(actual, [expected[0], np.nan], rtol=1e-7)


@pytest.mark.parametrize("offset", ["1e3", "1e6", "1e9", "1e8 * ability"])
def test_offset_changes_no_slope_under_iterative_solving(workers, offset):
    expected = estimate_slopes("y ~ x" + ABSORBED, workers)
    actual = estimate_slopes(f"I(y + {offset}) ~ I(x + {offset})" + ABSORBED, workers)
    assert_allclose(actual, expected, rtol=1e-5)


def test_regressor_constant_within_very_large_levels_is_dropped():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200_000, 2)), columns=["y", "x"])
    data["group"] = np.arange(200_000) % 2
    data["rate"] = np.where(data.group, 0.1, 0.7)
    assert np.isnan(estimate_slopes("y ~ x + rate | group", data)[1])


@pytest.mark.parametrize("offset", [1e4, 1e8, 1e10])
@pytest.mark.parametrize("absorbed", ["", " | group"])
def test_predict_is_nan_only_where_the_collinear_relation_fails(offset, absorbed):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=300), "x": offset + rng.normal(size=300)})
    data["d"], data["z"], data["group"] = rng.integers([2, 120, 7], size=(300, 3)).T
    data["w"] = 2 * data.z + 3
    fit = cr.ols("y ~ d * x + z + w" + absorbed, data).fit()
    assert_allclose(fit.predict(data), fit.fittedvalues, atol=1e-5)
    assert fit.predict(data.assign(w=data.w + 1)).isna().all()


def test_absorbing_converges_when_a_solve_ends_near_the_tolerance():
    """With this seed, conjugate gradients on the factored system stall just above the tolerance."""
    rng = np.random.default_rng(1)
    worker = np.arange(40_000) // 4
    first_firm = rng.integers(2500, size=10_000)[worker]
    firm = np.where(rng.random(40_000) < 0.06, rng.integers(2500, size=40_000), first_firm)
    data = pd.DataFrame({"worker": worker, "firm": firm})
    data[["y", "x", "z"]] = rng.normal(size=(3, 40_000)).T
    data["ability"], data["premium"] = rng.normal(size=10_000)[worker], rng.normal(size=2500)[firm]
    data["weight"] = rng.lognormal(size=40_000)
    expected = estimate_slopes("y ~ x | worker + firm", data, True)
    actual = estimate_slopes("y ~ x + I(ability + premium + 3) | worker + firm", data, True)
    assert_allclose(actual, [expected[0], np.nan], rtol=1e-7)
