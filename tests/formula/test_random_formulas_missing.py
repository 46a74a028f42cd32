"""Random formulas on data with missing values use the rows of R's lm and give its coefficients."""

import re

import numpy as np
import pytest

import causalreg as cr
from tests.support import assert_allclose, load_reference_data, load_reference_values

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")
DATA = load_reference_data("random_formulas_missing").astype({"g": "category", "h": "category"})
STATED_REFERENCE = re.compile(r"relevel|base =|contr\.SAS")


def assert_matches_lm(case):
    fit = cr.ols(case["formula"], DATA).fit("classical")
    assert DATA.index.difference(fit.resid.index).tolist() == case["dropped_rows"]
    expected = np.array(case["coef"], float)
    assert (len(fit.params), fit.params.count()) == (len(expected), np.isfinite(expected).sum())
    assert_allclose(fit.ssr, case["ssr"])
    # Under collinearity we drop the column of a stated reference level, and lm the last column.
    if not (np.isnan(expected).any() and STATED_REFERENCE.search(case["formula"])):
        assert_allclose(
            fit.params, expected, 1e-6, 1e-9 * np.nanmax(np.abs(expected)), equal_nan=True
        )
    # A few rows lack levels and have other quantiles, so the fitted ones must be reused.
    rows = fit.resid.index[:3]
    assert_allclose(fit.predict(DATA.loc[rows]), fit.fittedvalues[rows], 1e-6, 1e-8)


@pytest.mark.parametrize(
    "case",
    load_reference_values("random_formulas_missing")["cases"],
    ids=lambda case: case["formula"],
)
def test_formula_matches_lm(case):
    assert_matches_lm(case)
