import numpy as np
import pytest
from matplotlib.figure import Figure

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error, load_reference_data

DATA = load_reference_data("discontinuity")


def draw_rd(fit, **options):
    ax = Figure().subplots()
    assert cr.plot.rd(fit, ax=ax, **options) is ax
    return ax


@pytest.mark.parametrize("options", [{}, {"covariates": "z1", "degree": 2, "weights": "w"}])
def test_the_gap_is_the_estimate(options):
    fit = cr.rd("y ~ x", DATA, 0.1, **options)
    left, right = (line.get_xydata() for line in draw_rd(fit).lines[:2])
    assert_allclose(right[0] - left[0], [0, fit.params["conventional"]])
    assert_allclose([left[-1, 0], right[-1, 0]], [0.1 - fit.bandwidth, 0.1 + fit.bandwidth])


def test_points_are_bin_means():
    right = DATA[DATA["x"] >= 0]
    bins = np.minimum(right["x"] // (right["x"].max() / 4), 3)
    drawn = draw_rd(cr.rd("y ~ x", DATA), bins=4, window=9).collections[1].get_offsets()
    assert_allclose(drawn, right.groupby(bins)[["x", "y"]].mean())
    drawn = draw_rd(cr.rd("y ~ steps", DATA), window=99).collections[1].get_offsets()
    assert_allclose(drawn, right.groupby("steps")["y"].mean().reset_index(), atol=1e-12)


@pytest.mark.parametrize("options", [{"bins": 0}, {"bins": 2.5}, {"window": 1e-9}])
def test_invalid_arguments_raise(options):
    with assert_raises_error(next(iter(options))):
        draw_rd(cr.rd("y ~ x", DATA), **options)
