"""Shortcuts in the passes over rows, against the same fits without them."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.cov import independent
from causalreg.linalg import block_matrix
from tests.support import assert_allclose, assert_fits_equal


def make_data(row_count):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=row_count),
            "x": rng.standard_t(5, size=row_count),
            "treat": rng.integers(2, size=row_count),
            "region": rng.integers(14, size=row_count),
            "w": rng.lognormal(sigma=2, size=row_count),
        }
    )


@pytest.mark.parametrize("terms", ["treat * C(region)", "x + C(region)"])
def test_sparse_blocks_give_the_results_of_dense_ones(terms, monkeypatch):
    data = make_data(20_000)
    monkeypatch.setattr(independent, "_MAX_EXACT_COST", 0)
    actual = cr.wls(f"y ~ {terms}", data, "w").fit()
    monkeypatch.setattr(block_matrix, "_MIN_SORTED_WIDTH", 100)
    assert_fits_equal(actual, cr.wls(f"y ~ {terms}", data, "w").fit())


def test_joint_df_of_many_rows_are_just_below_the_exact_df(monkeypatch):
    fit = cr.ols("y ~ x + treat", make_data(20_000)).fit()
    expected = fit.f_test("x, treat").df_denom
    monkeypatch.setattr(independent, "MAX_JOINT_CLUSTERS", 0)
    actual = fit.f_test("x, treat").df_denom
    assert 0.99 * expected < actual < expected


def test_a_multiple_of_a_coefficient_has_its_df_and_a_near_multiple_does_not():
    fit = cr.ols("y ~ x + treat", make_data(20_000)).fit()
    assert_allclose(fit.t_test("-3 * x").dof, fit.dof["x"])
    assert fit.t_test("x + 0.001 * treat").dof.iloc[0] != fit.dof["x"]
