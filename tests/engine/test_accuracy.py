"""Rank decisions and correct digits on ill_conditioned problems."""

import json

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose


@pytest.mark.filterwarnings("ignore:The fit is perfect")
def test_nist_certified_values(external_data_directory):
    digits = {}
    for name, case in json.loads(
        (external_data_directory / "nist" / "certified.json").read_text()
    ).items():
        data = pd.read_csv(external_data_directory / "nist" / f"{name}.csv")
        fit = cr.ols(case["formula"], data).fit("classical")
        errors = np.abs(fit.params.to_numpy() / np.array(case["params"], float) - 1)
        digits[name] = -np.log10(max(errors.max(), 1e-15))
        assert_allclose(fit.bse, case["bse"], 1e-7)
        assert_allclose(fit.rsquared, case["rsquared"])
    assert len(digits) == 11
    assert np.min(list(digits.values())) >= 7
    assert np.mean(list(digits.values())) >= 12


def test_florida_r_squared(external_data_directory):
    florida = cr.datasets.load("florida")
    samples = (florida, florida[florida.county != "PalmBeach"])
    fits = [cr.ols("Buchanan00 ~ Perot96", sample).fit() for sample in samples]
    assert [round(fit.rsquared, 4) for fit in fits] == [0.5130, 0.8512]


@pytest.mark.parametrize("rows", [50, 30_000])
def test_collinear_epoch_times(rows):
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.integers(10**6, size=rows), rng.integers(1, 100, rows)
    data = pd.DataFrame({"start": start, "end": start + duration, "duration": duration})
    data["x"], data["y"] = rng.normal(size=(2, rows))
    with pytest.warns(cr.CausalregWarning, match="Dropped 'duration'") as caught:
        fit = cr.ols("y ~ start + end + duration + x", data).fit()
    assert len(caught) == 1
    assert fit.params.isna().tolist() == [False, False, False, True, False]
    assert "duration (collinear)" in str(fit.summary())
    reference = cr.ols("y ~ I(start - 1.7e9) + duration + x", data).fit()
    assert_allclose(
        [fit.params["end"], fit.bse["x"]], [reference.params["duration"], reference.bse["x"]], 1e-7
    )
    assert_allclose(fit.predict(data[:5]), reference.fittedvalues[:5], atol=1e-7)
    with pytest.warns(cr.CausalregWarning, match="collinear coefficient"):
        assert fit.predict(data[:5].assign(duration=500)).isna().all()


@pytest.mark.parametrize("kind", ["classical", "HC2", "CR1", "CR2"])
@pytest.mark.parametrize(
    ("ill_conditioned", "well_conditioned", "factor"),
    [
        ("I(1e9 + 1e3 * x1)", "x1", 1e3),
        ("I(1e9 * x2) + I(1e-9 * x1)", "x2 + x1", 1e-9),
        ("t + I(t^2) + I(t^3)", "I(t - 2000) + I((t - 2000)^2) + I((t - 2000)^3)", 1),
    ],
)
def test_offsets_and_scales(ill_conditioned, well_conditioned, factor, kind, trial):
    data = trial.assign(t=1970 + 2 * trial.id + trial.f)
    actual, reference = (
        cr.ols(f"y ~ {x} + cluster(pair)", data).fit(kind)
        for x in (ill_conditioned, well_conditioned)
    )
    last = [fit.tidy().iloc[-1] for fit in (actual, reference)]
    assert_allclose(last[0][["estimate", "std_error"]] * factor, last[1][["estimate", "std_error"]])
    assert_allclose([last[0].df, actual.f_pvalue], [last[1].df, reference.f_pvalue], 1e-7)


def test_constant_outcome_has_no_tests(trial):
    with pytest.warns(cr.CausalregWarning, match="y is constant"):
        fit = cr.ols("y ~ x1", trial.assign(y=0.1)).fit()
    assert np.isnan([fit.rsquared, fit.fvalue, *fit.pvalues]).all()


def test_perfect_fit_has_no_tests(trial):
    with pytest.warns(cr.CausalregWarning, match="perfect"):
        fit = cr.ols("0.1 * x1 - x2 ~ x1 + x2 + z1", trial).fit()
    assert fit.rsquared == 1
    assert fit.pvalues.isna().all()
    assert "not available: the fit is perfect" in str(fit.summary())


@pytest.mark.parametrize("shift", [0, 3, 30, 3e3, 1e6])
def test_large_fits_keep_their_digits_however_conditioned(shift):
    # These use direct cross-products, preconditioned ones, and Householder's method.
    rng = np.random.default_rng(0)
    x = np.round(1024 * rng.normal(size=(40_000, 2))) / 1024  # so that shifting is exact
    data = pd.DataFrame({"y": x @ [1, 2] + rng.normal(size=len(x)), "a": x[:, 0], "b": x[:, 1]})
    data["g"] = np.sort(rng.choice(list("uvw"), len(x)))
    dense = np.column_stack([np.ones(len(x)), x, data.g == "v", data.g == "w"])
    solver = np.linalg.pinv(dense)
    resid = data.y.to_numpy() - dense @ (solver @ data.y)
    fit = cr.ols("y ~ a + b + g", data.assign(a=data.a + shift)).fit("HC0")
    rtol = 1e-12 if shift < 100 else 1e-9
    assert_allclose(fit.params[1:], (solver @ data.y)[1:], rtol, rtol * 1e-2)
    assert_allclose(fit.bse[1:], np.linalg.norm(solver * resid, axis=1)[1:], rtol)
    assert_allclose(fit.ssr, resid @ resid, rtol)


def test_a_few_extreme_rows_in_a_large_fit():
    # The rows that decide whether to try cross-products miss these.
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(40_000, 3)), columns=["y", "a", "b"])
    data.loc[1, ["a", "b"]] = 1e9
    expected = cr.ols("y ~ a + I(b - a)", data).fit("classical")
    fit = cr.ols("y ~ a + b", data).fit("classical")
    assert_allclose(
        [fit.params["b"], fit.bse["b"]], [expected.params.iloc[2], expected.bse.iloc[2]], 1e-6
    )


@pytest.mark.parametrize("change", ["none", "shift", "repeat"])
def test_wide_fits_keep_their_digits(change):
    # Past 64 columns the products are symmetric ones.
    rng = np.random.default_rng(0)
    x = np.round(1024 * rng.normal(size=(17_000, 70))) / 1024
    data = pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) + rng.normal(size=len(x)))
    dense = np.column_stack([np.ones(len(x)), x])
    solver = np.linalg.pinv(dense)
    resid = data.y.to_numpy() - dense @ (solver @ data.y)
    one_minus_leverage = 1 - np.einsum("nk,kn->n", dense, solver)
    formula = "y ~ " + " + ".join(data.columns[:-1])
    if change == "repeat":
        with pytest.warns(cr.CausalregWarning, match="again"):
            fit = cr.ols(formula + " + again", data.assign(again=data.x1 - data.x2)).fit()
    else:
        fit = cr.ols(formula, data.assign(x0=data.x0 + 30 * (change == "shift"))).fit()
    assert_allclose(fit.params[1:71], (solver @ data.y)[1:], 1e-12)
    assert_allclose(
        fit.bse[1:71], np.linalg.norm(solver * resid / one_minus_leverage**0.5, axis=1)[1:], 1e-12
    )
