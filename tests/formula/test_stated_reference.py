"""In a collinear term, the columns of a stated reference level are the ones dropped."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    unit, period = np.divmod(np.arange(160), 4)
    y, x, z, w = rng.normal(size=(4, 160))
    columns = {"y": y, "x": x + z, "z": z, "w": np.exp(w), "unit": unit, "period": period * 10}
    data = pd.DataFrame(columns).assign(treated=unit % 2, arm=np.array([*"abcd"])[unit % 4])
    return data.assign(**{f"d{p}": (data.period == p) * data.treated for p in (0, 20, 30)})


@pytest.mark.parametrize(
    "factor",
    ["C(period, Treatment(10))", "relevel(factor(period), 10)", "C(period, contr.treatment(4, 2))"],
)
@pytest.mark.parametrize(
    ("estimate", "template"),
    [
        (cr.ols, "y ~ {} | unit + period"),
        (cr.ols, "y ~ {} + factor(arm)"),
        (lambda formula, data: cr.wls(formula, data, "w"), "y ~ {} | unit"),
        (lambda formula, data: cr.ols(formula, dd.from_pandas(data, 2)), "y ~ {} + factor(arm)"),
        (cr.iv, "y ~ {} + [x ~ z] | unit"),
    ],
)
def test_event_study_omits_stated_period(factor, estimate, template, data):
    fit = estimate(template.format(f"{factor}:treated"), data).fit()
    expected = estimate(template.format("d0 + d20 + d30"), data).fit()
    names = [f"{factor}[{period}]:treated" for period in (0, 20, 30)]
    assert fit.params.index[fit.params.isna()].tolist() == [f"{factor}[10]:treated"]
    assert_allclose(fit.params[names], expected.params[["d0", "d20", "d30"]])
    assert_allclose(fit.bse[names], expected.bse[["d0", "d20", "d30"]])


def test_reference_is_dropped_within_each_level_of_other_factor(data):
    params = cr.ols("y ~ arm:C(period, Treatment(10)) | unit", data).fit().params
    assert params.isna().tolist() == ["[10]" in name for name in params.index]


def test_reference_column_stays_without_collinearity(data):
    params = cr.ols("y ~ 0 + C(period, Treatment(10))", data).fit().params
    assert_allclose(params, data.groupby("period").y.mean())


def test_prediction_is_estimable_after_dropping_reference(data):
    fit = cr.ols("y ~ C(period, Treatment(10)):treated + arm", data).fit()
    assert_allclose(fit.predict(data), fit.fittedvalues)
