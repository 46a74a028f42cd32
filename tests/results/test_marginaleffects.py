"""The adapter for marginaleffects. The comparisons skip unless that package is installed."""

import numpy as np
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error


@pytest.mark.parametrize("variable", ["treat", "x1", "g"])
def test_average_slopes_equal_effect(trial, variable):
    marginaleffects = pytest.importorskip("marginaleffects")
    trial.loc[3, "y"] = np.nan
    fit = cr.ols("y ~ treat * x1 + I(x1^2) + g + cluster(id)", trial).fit()
    actual = marginaleffects.avg_slopes(fit.to_marginaleffects(), variables=variable)
    expected = cr.effect(fit, variable)
    assert_allclose(actual["estimate"], expected.params, rtol=1e-6)
    assert_allclose(actual["std_error"], expected.bse, rtol=1e-3)  # its derivatives are numerical


def test_absorbed_effects_are_refused(trial):
    with assert_raises_error("to_marginaleffects.*absorbed effects"):
        cr.ols("y ~ x1 | year", trial).fit().to_marginaleffects()
