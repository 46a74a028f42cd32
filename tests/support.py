"""Frozen reference values, and comparisons that several test files share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import causalreg as cr

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"


def load_reference_values(name):
    return json.loads((REFERENCE_DIRECTORY / f"{name}.json").read_text())


def load_reference_data(name):
    return pd.read_csv(REFERENCE_DIRECTORY / f"{name}.csv")


def assert_allclose(actual, expected, rtol=1e-8, atol=0.0, equal_nan=False):
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    np.testing.assert_allclose(actual, expected, rtol, atol, equal_nan=equal_nan)


def assert_raises_error(message):
    return pytest.raises(cr.CausalregError, match=message)


def assert_warns(message):
    return pytest.warns(cr.CausalregWarning, match=message)


def assert_fits_equal(actual, expected, rtol=1e-8, equal_nan=False):
    """Assert that two fits have the same estimates, standard errors and df."""
    for name in ("params", "bse", "dof"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol, equal_nan=equal_nan)
    assert actual.nobs == expected.nobs
