"""Values on the edge of a bin in coarsened exact matching."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_series_equal

import causalreg as cr


def compute_weights(x, bins):
    treat = np.random.default_rng(0).integers(2, size=len(x))
    data = pd.DataFrame({"treat": treat, "x": x})
    return cr.match("treat ~ x", data, "cem", bins={"x": bins}).data.weights


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("scale", "shift"), [(0.1, 0.3), (0.01, 0), (0.001, 7)])
def test_equal_bins_do_not_depend_on_units(scale, shift, dtype):
    x = np.arange(420) % 21
    actual = compute_weights((x * scale + shift).astype(dtype), 10)
    assert_series_equal(actual, compute_weights(x, 10))


def test_float32_value_equals_its_cut_point():
    x = np.arange(420) % 21
    actual = compute_weights((x / 100).astype("float32"), [0.08, 0.16])
    assert_series_equal(actual, compute_weights(x, [8, 16]))
