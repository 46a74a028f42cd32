import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error

DESIGNS = ["", " + block(b)", " + cluster(id)", " + block(b) + cluster(id)", " + block(id)"]


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    ids = np.arange(90) // 3
    columns = {"y": rng.normal(size=90), "x": rng.normal(size=90), "n": rng.integers(5, size=90)}
    return pd.DataFrame(columns).assign(id=ids, arm=ids % 3, b=ids // 10)


def prepare_tables(counts, design):
    if design == " + block(id)":  # one row in each cell, some of which count a single unit
        counts = counts.assign(arm=np.arange(90) % 3, n=counts.n + 1)
    return counts, counts.loc[counts.index.repeat(counts.n)]


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("df", ["effective", "residual"])
def test_difference_equals_that_of_the_expanded_rows(counts, design, df):
    counts, expanded = prepare_tables(counts, design)
    actual = cr.difference_in_means("y ~ arm" + design, counts, "n", frequency=True, df=df)
    expected = cr.difference_in_means("y ~ arm" + design, expanded, df=df)
    assert_fits_equal(actual, expected)
    assert_allclose(actual.vcov, expected.vcov)
    assert_fits_equal(actual.regression(), expected.regression())


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("estimand", ["sample", "population"])
def test_lin_equals_that_of_the_expanded_rows(counts, design, estimand):
    counts, expanded = prepare_tables(counts, design)
    formula = "y ~ arm" + design
    actual = cr.lin(formula, counts, "scale(x)", "n", frequency=True, estimand=estimand)
    assert_fits_equal(actual, cr.lin(formula, expanded, "scale(x)", estimand=estimand))


@pytest.mark.parametrize("estimator", [cr.difference_in_means, cr.lin])
def test_frequency_without_weights_raises(counts, estimator):
    with assert_raises_error("needs weights"):
        estimator("y ~ arm", counts, frequency=True)
