"""The closed forms, by exact enumeration of every sample from a small population."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose


def compute_exact_biases(clusters1, clusters0, m1, m0):
    """Return the true variance, and the biases of the classical and plain sandwich estimators."""
    size, draws = len(clusters1[0]), []
    x = np.column_stack([np.ones((m1 + m0) * size), np.repeat([1] * m1 + [0] * m0, size)])
    inverse = np.linalg.pinv(x)
    for sample in product(*[clusters1] * m1, *[clusters0] * m0):
        y = np.ravel(sample)
        e = y - x @ inverse @ y
        scores = (inverse[1] * e).reshape(-1, size).sum(axis=1)
        classical = e @ e / (len(y) - 2) * inverse[1] @ inverse[1]
        draws.append([inverse[1] @ y, classical, scores @ scores])
    estimates, *variances = np.transpose(draws)
    return estimates.var(), *(np.mean(variances, axis=1) - estimates.var())


@pytest.mark.parametrize(("n1", "n0"), [(2, 4), (4, 1), (3, 3)])
def test_variance_formulas_are_exact(n1, n0):
    y1, y0 = np.array([[0.0], [1], [7]]), np.array([[2.0], [3], [5]])
    formulas = (cr.theory.neyman_variance, cr.theory.classical_bias, cr.theory.ehw_bias)
    actual = [formula(n1, n0, y1.var(), y0.var()) for formula in formulas]
    assert_allclose(actual, compute_exact_biases(y1, y0, n1, n0), 1e-12, 1e-12)


def test_cluster_formulas_are_exact():
    y1, y0 = np.array([[0.0, 1], [4, 2], [7, 9]]), np.array([[2.0, 5], [3, 3], [6, 1]])
    expected = compute_exact_biases(y1, y0, 2, 3)[2]
    assert_allclose(
        cr.theory.cluster_bias(2, 3, y1.mean(axis=1).var(), y0.mean(axis=1).var()), expected
    )
    iccs = [(y - y.mean()).prod(axis=1).mean() / y.var() for y in (y1, y0)]
    assert_allclose(cr.theory.cluster_bias(2, 3, y1.var(), y0.var(), 2, *iccs), expected)
    assert_allclose(cr.theory.design_effect(2, iccs[0]), y1.mean(axis=1).var() / (y1.var() / 2))


def test_coefficient_formulas_on_exactly_uncorrelated_parts():
    a, b, c = np.array(list(product([-1.0, 1], repeat=3))).T
    true, error = 2 * a + b, 1.5 * c
    data = pd.DataFrame({"y": 3 * true + a * b, "x": true + error, "a": a, "b": b})

    def fit_slope(formula):
        return cr.ols(formula, data).fit().params.iloc[1]

    assert_allclose(cr.theory.attenuation(5, 2.25, coef=3), fit_slope("y ~ x"))
    assert_allclose(3 * cr.theory.attenuation(5, 2.25, r2=0.8), fit_slope("y ~ x + a"))
    assert_allclose(cr.theory.omitted_variable_bias(3, 2), fit_slope("y ~ a"))
    assert_allclose(
        cr.theory.omitted_variable_bias(3, corr=2 / 5**0.5, var_omitted=5), fit_slope("y ~ a")
    )


def test_arrays_broadcast():
    assert_allclose(cr.theory.design_effect([1, 11, 21], 0.1), [1, 2, 3])
    assert isinstance(cr.theory.ehw_bias(np.int8(100), 100, 1, 1), float)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("classical_bias", (1, 1, 1, 1), "three units"),
        ("ehw_bias", (5, 0, 1, 1), "n0"),
        ("ehw_bias", (5, 5, "a", 1), "var1"),
        ("ehw_bias", ([5, 6], [5, 6, 7], 1, 1), "shapes"),
        ("cluster_bias", (5, 5, 1, 1, 20), "go together"),
        ("design_effect", (10, -0.5), "below"),
        ("attenuation", (0, 0), "does not vary"),
        ("omitted_variable_bias", (1,), "either"),
    ],
)
def test_invalid_arguments_raise(name, arguments, message):
    with pytest.raises(cr.CausalregError, match=message):
        getattr(cr.theory, name)(*arguments)
