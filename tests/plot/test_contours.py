import numpy as np
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from scipy import stats

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error


@pytest.fixture
def fit(trial):
    return cr.ols("y ~ d1 + x2 + g", trial).fit()


@pytest.mark.parametrize("show", ["estimate", "t"])
def test_the_dashed_contour_is_where_the_conclusion_changes(fit, show):
    result, ax = cr.sensitivity(fit, "d1", ["x2", "g"]), Figure().subplots()
    assert cr.plot.sensitivity(result, show=show, ax=ax) is ax
    dashed = [each for each in ax.collections if isinstance(each, ContourSet)][-1]
    expected = stats.t.ppf(0.975, fit.df_resid - 1) if show == "t" else 0
    along = result.adjusted(*dashed.get_paths()[0].vertices.T)[f"adjusted_{show}"]
    assert_allclose(along, expected, atol=0.01)
    markers = np.vstack([line.get_xydata() for line in ax.lines[1:]])
    assert_allclose(markers, result.bounds[["r2dz_x", "r2yz_dx"]])
    ax.figure.draw_without_rendering()


def test_a_fit_stands_for_its_analysis(fit):
    ax = cr.plot.sensitivity(fit, "d1", limit=0.01, ax=Figure().subplots())
    assert ax.get_xlim()[1] == 0.01
    assert "d1" in ax.get_xlabel()


@pytest.mark.parametrize("options", [{"show": "p"}, {"limit": 1}, {"benchmark": "x2"}])
def test_invalid_arguments_raise(fit, options):
    with assert_raises_error(next(iter(options))):
        cr.plot.sensitivity(cr.sensitivity(fit, "d1"), **options)
