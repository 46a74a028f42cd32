"""The compiled series for CR2 against the exact adjustment, and compiled absorbing."""

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import causalreg as cr
from causalreg.cov import small_clusters
from causalreg.engine import problem
from causalreg.engine.fixed_effects import schur
from causalreg.kernels import force_compilation
from tests.support import assert_allclose, assert_fits_equal


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    worker, year = np.divmod(np.arange(12_000), 4)
    frame = pd.DataFrame({"worker": worker, "year": year, "pair": worker // 2})
    frame[["x", "z", "v", "y"]] = rng.normal(size=(12_000, 4))
    frame[["f", "firm", "job"]] = rng.integers(1, [3, 100, 70], size=(12_000, 3))
    return frame[rng.random(12_000) < 0.9]


@pytest.mark.parametrize(
    ("terms", "is_shuffled", "is_weighted"),
    [
        ("cluster(worker) | worker + year", False, False),
        ("cluster(pair) | worker + year + f", True, False),
        ("cluster(worker) | worker[v] + year", False, True),
        ("cluster(worker) | year[v]", False, False),
        ("cluster(worker) | worker", True, False),
    ],
)
def test_series_equals_the_exact_adjustment(terms, is_shuffled, is_weighted, data, monkeypatch):
    table = data.sample(frac=1, random_state=0) if is_shuffled else data
    formula = f"y ~ x + z + {terms}"
    model = cr.wls(formula, table, "f", frequency=True) if is_weighted else cr.ols(formula, table)
    expected = model.fit()
    monkeypatch.setattr(small_clusters, "MIN_ROWS", 0)
    with force_compilation():
        actual = model.fit()
    assert isinstance(actual.inference.covariance.df, small_clusters.MomentDegreesOfFreedom)
    assert_allclose(actual.cov_params(), expected.cov_params(), atol=1e-8 * expected.bse.min() ** 2)
    joint_dfs = [fit.f_test("x, z").df_denom for fit in (actual, expected)]
    for ratio in [*(actual.dof / expected.dof), joint_dfs[0] / joint_dfs[1]]:
        assert 1 - small_clusters.MAX_LEVERAGE < ratio <= 1


def test_a_cluster_of_high_leverage_gets_the_exact_adjustment(data, monkeypatch):
    model = cr.ols("y ~ x + I(z * (worker < 9)) + cluster(worker) | worker + year", data)
    expected = model.fit()
    monkeypatch.setattr(small_clusters, "MIN_ROWS", 0)
    with force_compilation():
        assert_fits_equal(model.fit(), expected)


@pytest.mark.parametrize("effects", ["worker + firm + year", "worker[v] + firm + job"])
def test_compiled_absorbing_equals_interpreted(effects, data, monkeypatch):
    monkeypatch.setattr(schur, "DENSE_LEVELS", 0)
    monkeypatch.setattr(problem, "_MAX_DEMEANED_CELLS", 0)
    formula = f"y ~ x + I(z + 1e4) + cluster(pair) | {effects}"
    model = cr.wls(formula, data.sample(frac=1, random_state=0), "f")
    expected = model.fit("CR1")
    with force_compilation():
        assert_fits_equal(model.fit("CR1"), expected)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_many_clusters_without_absorbed_effects_match_the_exact_cr2(is_sorted, monkeypatch):
    rng = np.random.default_rng(0)
    ids = rng.integers(6000, size=20_000)
    ids = np.sort(ids) if is_sorted else ids
    x, y = rng.normal(size=(2, 6000))[:, ids] + rng.normal(size=(2, len(ids)))
    model = cr.ols("y ~ x + treat + cluster(id)", {"y": y, "x": x, "treat": ids % 2, "id": ids})
    expected = model.fit()
    monkeypatch.setattr(small_clusters, "MIN_ROWS", 0)
    with force_compilation():
        actual = model.fit()
    assert isinstance(actual.inference.covariance.df, small_clusters.MomentDegreesOfFreedom)
    assert_allclose(actual.bse, expected.bse)
    joint_ratio = actual.f_test("x, treat").df_denom / expected.f_test("x, treat").df_denom
    assert all(0.99 < ratio <= 1 for ratio in [*(actual.dof / expected.dof), joint_ratio])


def test_absorbing_is_bit_identical_for_any_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200_000, 4)), columns=["y", "x", "z", "v"])
    frame["worker"], frame["year"] = np.divmod(np.arange(200_000), 5)
    model = cr.ols("y ~ x + z + v + cluster(worker) | worker + year", frame)
    fits = []
    for thread_count in (1, 2):
        monkeypatch.setenv("OMP_NUM_THREADS", str(thread_count))
        with threadpool_limits(thread_count):
            fits.append(model.fit())
    assert_fits_equal(*fits, rtol=0)
