"""The default of `eiv` when few rows inform a coefficient."""

import numpy as np
import pytest

import causalreg as cr
from tests.support import assert_allclose


def make_data(treated_count):
    x, error, measurement_error = np.random.default_rng(0).normal(size=(3, 200))
    treat = 1.0 * (np.arange(200) < treated_count)
    return {"y": x + error, "d": treat, "x": x + 0.5 * measurement_error}


@pytest.mark.parametrize("treated_count, expected", [(4, "HC2"), (100, "HC1")])
def test_default_depends_on_the_rows_that_inform_a_coefficient(treated_count, expected):
    assert cr.eiv("y ~ d + x", make_data(treated_count), {"x": 0.8}).fit().cov_type == expected


def test_equals_wls_without_measurement_error():
    data, weights = make_data(100), np.random.default_rng(1).lognormal(0, 2, 200)
    actual = cr.eiv("y ~ d + x", data, {"x": 1}, weights=weights).fit()
    expected = cr.wls("y ~ d + x", data, weights).fit()
    assert_allclose(actual.conf_int(), expected.conf_int())


def test_equals_the_explicit_sandwich():
    data = make_data(4)
    fit = cr.eiv("y ~ d + x", data, error_variance={"x": 0.25}).fit()
    x = np.column_stack([np.ones(200), data["d"], data["x"]])
    errors = np.diag([0, 0, 0.25 * 199])
    bread = np.linalg.inv(x.T @ x - errors)
    coefficients = bread @ x.T @ data["y"]
    scores = x * (data["y"] - x @ coefficients)[:, None] + errors @ coefficients / 200
    leverage = np.diag(x @ np.linalg.pinv(x))
    assert_allclose(fit.cov_params(), bread @ (scores.T / (1 - leverage) @ scores) @ bread)
