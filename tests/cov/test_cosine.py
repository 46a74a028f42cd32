"""HAC and DriscollKraay without maxlags, against brute-force formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error, assert_warns


def make_panel(unit_count, period_count):
    rng = np.random.default_rng(0)
    unit, t = np.divmod(np.arange(unit_count * period_count), period_count)
    y, x, z = rng.normal(size=(3, len(t)))
    return pd.DataFrame({"y": y, "x": x, "z": z, "unit": unit, "t": t}).sample(
        frac=1, random_state=0
    )


@pytest.mark.parametrize(
    ("unit_count", "kind"), [(1, cr.cov.HAC(time="t")), (4, cr.cov.DriscollKraay("t"))]
)
def test_covariance_equals_the_cosine_formula(unit_count, kind):
    data = make_panel(unit_count, 125)  # 0.4 * 125^(2/3) = 10 terms
    fit = cr.ols("y ~ x + z", data).fit(kind)
    influence = np.linalg.pinv(fit.model.exog.to_numpy()) * fit.resid.to_numpy()
    cosines = np.cos(np.pi * np.outer(data["t"] + 0.5, np.arange(1, 11)) / 125)
    expected = 2 / 10 * (influence @ cosines) @ (influence @ cosines).T
    assert_allclose(fit.cov_params(), expected)
    by_block = fit.with_cov("CR2", {"groups": data["t"] * 11 // 125})
    assert_allclose(fit.dof, by_block.dof)
    df = by_block.f_test("x, z").df_denom
    wald = fit.values[1:] @ np.linalg.solve(expected[1:, 1:], fit.values[1:])
    assert_allclose(fit.f_pvalue, stats.f.sf(wald / 2 * df / (df + 1), 2, df))
    assert "10 cosine terms" in str(fit.summary()) and "10 cosine terms" in str(cr.table(fit))


def test_a_mean_has_one_df_per_cosine_term():
    assert_allclose(cr.ols("y ~ 1", make_panel(1, 132)).fit("HAC").dof, 10)


def test_panel_with_many_units_clusters_by_unit():
    model = cr.ols("y ~ x", make_panel(20, 6))
    assert_fits_equal(model.fit(cr.cov.HAC(time="t", unit="unit")), model.fit(cr.cov.CR2("unit")))


@pytest.mark.parametrize("time", ["t", None])
def test_panel_with_few_units_sums_by_period(time):
    model = cr.ols("y ~ x", make_panel(3, 125).sort_values("t"))
    assert_fits_equal(
        model.fit(cr.cov.HAC(time=time, unit="unit")), model.fit(cr.cov.DriscollKraay("t"))
    )


def test_step_inside_one_block_has_no_standard_error():
    with assert_warns("one of the 11 consecutive blocks"):
        fit = cr.ols("y ~ x + I(t > 120)", make_panel(1, 125)).fit(cr.cov.HAC(time="t"))
    assert np.isnan(fit.bse.iloc[-1]) and np.isfinite(fit.bse["x"])


def test_eiv_panel_needs_maxlags():
    with assert_raises_error("needs maxlags"):
        cr.eiv("y ~ x", make_panel(20, 6), {"x": 0.9}).fit(cr.cov.HAC(time="t", unit="unit"))
