import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.power import TTestIndPower

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error


@pytest.mark.parametrize(
    ("alternative", "peer_name", "effect"),
    [("two-sided", "two-sided", 0.5), ("greater", "larger", 0.5), ("less", "smaller", -0.5)],
)
def test_equal_arms_agree_with_statsmodels(alternative, peer_name, effect):
    expected = TTestIndPower().power(effect, 20, 0.05, alternative=peer_name)
    assert_allclose(cr.compute_power(3 * effect, 40, sd=3, alternative=alternative), expected)


@pytest.mark.parametrize(
    "options", [{}, {"share": [0.5, 0.3, 0.2]}, {"cluster_size": 8, "icc": 0.1, "r_squared": 0.3}]
)
def test_solutions_invert_the_power(options):
    effect = cr.compute_power(row_count=800, power=0.8, **options)
    assert_allclose(cr.compute_power(effect, 800, **options), 0.8)
    assert cr.compute_power(effect * (1 + 1e-9), power=0.8, **options) == 800


def test_extreme_effects():
    assert cr.compute_power(50, 10**6) == 1
    assert cr.compute_power(1000, power=0.8) == 4
    assert_allclose(cr.compute_power(0, 100), 0.05)
    assert_allclose(cr.compute_power(1e-4, power=0.8), 4 * (2.801585 / 1e-4) ** 2, rtol=1e-5)


def draw_uncorrelated_columns(rng, count):
    columns = np.column_stack([np.ones(count), rng.normal(size=(count, 3))])
    return np.linalg.qr(columns)[0].T[1:] * np.sqrt(count - 1)


@pytest.mark.parametrize(
    ("row_count", "cluster_size", "icc", "r_squared", "share", "effect"),
    [(200, 1, 0, 0, 0.2, 0.4), (200, 1, 0, 0.5, 0.5, 0.25), (400, 10, 0.2, 0.5, 0.3, 0.4)],
)
def test_agrees_with_simulation(row_count, cluster_size, icc, r_squared, share, effect):
    rng = np.random.default_rng(0)
    ids = np.arange(row_count) // cluster_size
    x, errors = (rng.normal(size=row_count) for _ in range(2))
    # The simulation holds the units fixed, so they get exactly the stated moments.
    unit_effects, x_means, error_means = draw_uncorrelated_columns(rng, ids[-1] + 1)
    for values, means in ((x, x_means), (errors, error_means)):
        values += (means / np.sqrt(cluster_size) - np.bincount(ids, values) / cluster_size)[ids]
    y0 = np.sqrt(1 - icc) * (np.sqrt(r_squared) * x + np.sqrt(1 - r_squared) * errors)
    y0 += np.sqrt(icc) * unit_effects[ids]
    data = pd.DataFrame({"y0": y0, "y1": y0 + effect, "x": x, "id": ids})
    kind, suffix = ("CR2", " + cluster(id)") if icc else ("HC2", "")
    simulated = cr.evaluate_design(
        "y ~ treat + x" + suffix, data, reps=3000, seed=0, kinds=[kind], share=share
    )
    actual = cr.compute_power(
        effect, row_count, share=share, cluster_size=cluster_size, icc=icc, r_squared=r_squared
    )
    assert abs(actual - simulated.power.iloc[0]) < 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": 1}, "exactly two"),
        ({"effect": 0, "power": 0.8}, "No sample size"),
        ({"effect": -1, "power": 0.8, "alternative": "greater"}, "No sample size"),
        ({"effect": 1, "power": 0.01}, "power must be"),
        ({"effect": 1, "row_count": 3}, "row_count must be"),
        ({"effect": 1, "row_count": 100, "icc": 0.1}, "Give cluster_size"),
    ],
)
def test_invalid_input_raises(options, message):
    with assert_raises_error(message):
        cr.compute_power(**options)
