"""Standard errors of a group whose outcome is constant, as with one-sided noncompliance."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose

ROW_COUNT = 300


def make_data(seed, control_sd):
    rng = np.random.default_rng(seed)
    is_control = rng.random(ROW_COUNT) < 0.7
    y = rng.normal(size=ROW_COUNT) * np.where(is_control, control_sd, 1)
    return pd.DataFrame({"y": y, "control": is_control, "id": np.arange(ROW_COUNT) % 30})


@pytest.mark.parametrize("terms", ["", " + cluster(id)"])
def test_a_mean_of_zeros_is_never_significant(terms):
    fits = [cr.ols(f"y ~ 0 + C(control){terms}", make_data(seed, 0)).fit() for seed in range(20)]
    assert not any(fit.pvalues.iloc[1] < 0.05 for fit in fits)


def test_a_small_variance_is_kept():
    data = make_data(0, 1e-10)
    fit = cr.ols("y ~ 0 + C(control)", data).fit()
    assert_allclose(fit.bse.iloc[1] / data.y[data.control].sem(), 1, 1e-4)
