"""Correct digits on generated ill-conditioned designs, against the solution in exact rationals."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose


def make_polynomial(rng, row_count):
    return np.vander(rng.uniform(3, 9, row_count), 8, increasing=True)[:, 1:]


def make_cubic_in_year(rng, row_count):
    return np.vander(rng.integers(1960, 2020, row_count).astype(float), 4, increasing=True)[:, 1:]


def make_nearly_collinear(rng, row_count):
    return rng.normal(size=(row_count, 1)) + 1e-7 * rng.normal(size=(row_count, 4))


def make_large_offsets(rng, row_count):
    return 1e9 + 1e2 * rng.normal(size=(row_count, 3))


def make_mixed_scales(rng, row_count):
    correlated = rng.normal(size=(row_count, 1)) + 1e-4 * rng.normal(size=(row_count, 3))
    return correlated * [1e-9, 1, 1e9]


def solve_exactly(columns):
    """Return the coefficients and classical standard errors of [X, y], by the sweep operator."""
    row_count, width = len(columns), columns.shape[1] - 1
    rationals = np.vectorize(Fraction, otypes=[object])(columns)
    gram = rationals.T @ rationals
    for index in range(width):
        pivot, column = gram[index, index], gram[:, index].copy()
        gram = gram - np.outer(column, column) / pivot
        gram[index] = gram[:, index] = column / pivot
        gram[index, index] = -1 / pivot
    variances = -gram.diagonal()[:-1] * gram[-1, -1] / (row_count - width)
    return gram[:-1, -1].astype(float), np.sqrt(variances.astype(float))


@pytest.mark.parametrize(
    "make_regressors",
    [
        make_polynomial,
        make_cubic_in_year,
        make_nearly_collinear,
        make_large_offsets,
        make_mixed_scales,
    ],
)
@pytest.mark.parametrize("row_count", [30, 400])
def test_fit_equals_rational_solution(make_regressors, row_count):
    rng = np.random.default_rng(row_count)
    regressors = make_regressors(rng, row_count)
    outcome = (regressors / regressors.std(axis=0)).sum(axis=1) + rng.normal(size=row_count)
    data = pd.DataFrame(regressors).add_prefix("x").assign(y=outcome)
    fit = cr.ols("y ~ .", data).fit("classical")
    params, bse = solve_exactly(np.column_stack([np.ones(row_count), regressors, outcome]))
    assert_allclose(fit.params, params, rtol=1e-10)
    assert_allclose(fit.bse, bse, rtol=1e-7)
