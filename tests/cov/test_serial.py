import pickle

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.cov import HAC, PCSE, DriscollKraay
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    assert_warns,
    load_reference_data,
    load_reference_values,
)

REFERENCE = load_reference_values("generalized")
FORMULA = "y ~ x1 + x2"
KERNELS = ["bartlett", "parzen", "quadratic_spectral"]


@pytest.fixture
def panel():
    return load_reference_data("panel").assign(one=1.0)


@pytest.fixture
def unbalanced_panel(panel):
    return panel.query("seen == 1")


def compute_sandwich(x, omega):
    bread = np.linalg.pinv(x)
    return bread @ omega @ bread.T


def compute_lag_weights(kernel, x):
    if kernel == "quadratic_spectral":
        z = 6 * np.pi * np.where(x == 0, 1, x) / 5
        return np.where(x == 0, 1, 3 / z**2 * (np.sin(z) / z - np.cos(z)))
    parzen = np.where(x <= 0.5, 1 - 6 * x**2 + 6 * x**3, 2 * (1 - x) ** 3)
    return (x < 1) * (parzen if kernel == "parzen" else 1 - x)


@pytest.mark.parametrize("weights", ["one", "w"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_agreement_with_sandwich(panel, unbalanced_panel, kernel, weights):
    expected = REFERENCE[weights]
    fit, unbalanced = (
        cr.wls(FORMULA, panel, weights).fit(),
        cr.wls(FORMULA, unbalanced_panel, weights).fit(),
    )
    assert_allclose(fit.with_cov(HAC(3, "t", kernel=kernel)).bse, expected["series"][kernel])
    assert_allclose(fit.with_cov(HAC(60, "t", kernel=kernel)).bse, expected["long"][kernel])
    assert_allclose(fit.with_cov(HAC(3, "t", adjust=True)).bse, expected["adjusted"])
    within = unbalanced.with_cov(HAC(3, "year", "firm", kernel))
    assert_allclose(within.bse, expected["panel"][kernel])
    assert set(within.dof) == {len(unbalanced_panel) - 3}
    across = unbalanced.with_cov("driscollkraay", {"time": "year", "maxlags": 3, "kernel": kernel})
    assert_allclose(across.bse, expected["driscoll_kraay"][kernel])
    assert set(across.dof) == {14}
    absorbed = cr.wls(FORMULA + " | firm", unbalanced_panel, weights).fit(DriscollKraay("year", 3))
    assert_allclose(absorbed.bse, expected["absorbed"])


def test_agreement_with_pcse(panel, unbalanced_panel):
    kind, expected = PCSE("firm", "year"), REFERENCE["pcse"]
    assert_allclose(cr.ols(FORMULA, panel).fit(kind).bse, expected["balanced"])
    assert_allclose(
        cr.ols(FORMULA, unbalanced_panel).fit("PCSE", {"unit": "firm", "time": "year"}).bse,
        expected["pairwise"],
    )
    assert_allclose(cr.wls(FORMULA, panel, "firm_w").fit(kind).bse, expected["unit_weights"])
    assert_allclose(cr.wls(FORMULA, unbalanced_panel, "w").fit(kind).bse, expected["weighted"])
    assert_allclose(
        cr.ols(FORMULA + " | firm", unbalanced_panel).fit(kind).bse, expected["dummies"]
    )


def test_wooldridge_prminwge_in_statsmodels_spelling():
    model = cr.ols("lprepop ~ lmincov + lusgnp + lprgnp + t", cr.datasets.load("prminwge"))
    fit = model.fit(cov_type="HAC", cov_kwds={"maxlags": 2})
    assert round(fit.bse["lmincov"], 4) == 0.0426
    corrected = model.fit("HAC", {"maxlags": 2, "use_correction": True})
    assert_allclose(corrected.bse, fit.bse * np.sqrt(38 / 33))
    assert_fits_equal(pickle.loads(pickle.dumps(corrected)), corrected)
    assert_fits_equal(model.fit(HAC(0)), model.fit("HC0"))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("lags", [2, 150, 10**9])
@pytest.mark.parametrize("span", [400, 10**8])
def test_hac_by_brute_force(kernel, lags, span):
    if kernel == "quadratic_spectral" and lags == 10**9:
        lags = 2000  # the textbook formula cancels at tiny lags
    rng, sizes = np.random.default_rng(0), [1, 3, 40, 200, 210, 150]
    time = np.concatenate([rng.choice(3 * size // 2, size, replace=False) for size in sizes])
    time[-1], unit = span, np.repeat(range(6), sizes)
    x, y = rng.normal(size=(2, len(time)))
    fit = cr.ols("y ~ x", {"x": x, "y": y}).fit(HAC(lags, time, unit, kernel))
    weights = compute_lag_weights(kernel, np.abs(time[:, None] - time) / (lags + 1)) * (
        unit[:, None] == unit
    )
    assert_allclose(
        fit.cov_params(), compute_sandwich(fit.model.exog, weights * np.outer(fit.resid, fit.resid))
    )


def test_a_long_series_agrees_with_statsmodels():
    smf = pytest.importorskip("statsmodels.formula.api")
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(9000, 3)), columns=["y", "x1", "x2"])
    for lags in (5, 90):
        options = {"cov_type": "HAC", "cov_kwds": {"maxlags": lags}}
        assert_allclose(
            cr.ols(FORMULA, data).fit(**options).bse, smf.ols(FORMULA, data).fit(**options).bse
        )


@pytest.mark.parametrize(
    ("units", "periods", "share"), [(300, 4, 1), (300, 4, 0.7), (300, 3, 0.4), (30, 26, 0.99)]
)
def test_pcse_by_brute_force(units, periods, share):
    rng = np.random.default_rng(0)
    unit, time = np.nonzero(rng.random((units, periods)) < share)
    x, y = rng.normal(size=(2, len(unit)))
    fit = cr.ols("y ~ x", {"x": x, "y": y}).fit(PCSE(unit, time))
    e, seen = np.zeros((2, units, periods))
    e[unit, time], seen[unit, time] = fit.resid, 1
    sigma = e @ e.T / np.maximum(seen @ seen.T, 1)
    omega = sigma[np.ix_(unit, unit)] * (time[:, None] == time)
    assert_allclose(fit.cov_params(), compute_sandwich(fit.model.exog, omega))


def make_dates(freq, **options):
    return pd.date_range("2001-01-30", periods=181, freq=freq, **options)


STEPS = np.arange(181)
FREQUENCIES = "MS ME BME QS QE YE D B W 28D 30D 36h h 5min"
TIME_COLUMNS = {
    **{freq: make_dates(freq) for freq in FREQUENCIES.split()},
    "days across summer time": make_dates("D", tz="Europe/Paris"),
    "hours across summer time": pd.date_range("2001-10-25", periods=181, freq="h", tz="CET"),
    "date objects": make_dates("MS").date,
    **{f"periods {f}": pd.period_range("2001-01", periods=181, freq=f) for f in "YQMWD"},
    "durations": pd.to_timedelta(STEPS, "h"),
    "every fifth year": 1100 + 5 * STEPS,
    "floats": STEPS - 50.0,
    "small integers": (STEPS - 90).astype(np.int8),
    "quarters as fractions": 1970 + STEPS / 4,
    "months as rounded fractions": np.round(1990 + STEPS / 12, 2),
    "200112": 100 * (1990 + STEPS // 12) + STEPS % 12 + 1,
    "2001.4": 1970 + STEPS // 4 + (STEPS % 4 + 1) / 10,
    "20011231": make_dates("D").strftime("%Y%m%d").astype(int),
    "categorical": pd.Categorical(STEPS),
}


@pytest.mark.parametrize("time_format", TIME_COLUMNS)
def test_every_form_of_time_counts_the_same_periods(unbalanced_panel, time_format):
    data = unbalanced_panel.assign(when=TIME_COLUMNS[time_format][unbalanced_panel["t"].to_numpy()])
    fit = cr.ols(FORMULA, data).fit("HC0")
    assert_fits_equal(fit.with_cov(HAC(3, "when")), fit.with_cov(HAC(3, "t")))


def test_polars_dates(unbalanced_panel):
    pl = pytest.importorskip("polars")
    columns = {name: unbalanced_panel[name].to_numpy() for name in ("y", "x1", "x2")}
    data = pl.DataFrame(
        columns | {"when": make_dates("MS")[unbalanced_panel["t"]].to_numpy().astype("M8[D]")}
    )
    assert_fits_equal(
        cr.ols(FORMULA, data).fit(HAC(3, "when")),
        cr.ols(FORMULA, unbalanced_panel).fit(HAC(3, "t")),
    )


def test_without_time_rows_are_periods(panel):
    ordered = cr.ols(FORMULA, panel.sort_values("year")).fit()
    assert_fits_equal(
        ordered.with_cov(HAC(2, unit="firm")), ordered.with_cov(HAC(2, "year", "firm"))
    )


def test_a_period_that_no_unit_has_is_a_gap(panel):
    data = panel.query("firm == 1 and year != 2007")
    fit = cr.ols(FORMULA, data).fit()
    assert_allclose(fit.with_cov(DriscollKraay("year", 2)).bse, fit.with_cov(HAC(2, "year")).bse)


@pytest.mark.parametrize(
    "kind", [HAC(2, "year", "firm"), DriscollKraay("year", 2), PCSE("firm", "year")]
)
def test_missing_times_collinear_columns_and_absorbed_effects(panel, unbalanced_panel, kind):
    expected = cr.ols(FORMULA, unbalanced_panel).fit(kind)
    model = cr.ols(FORMULA, panel.assign(year=panel["year"].where(panel["seen"] == 1)))
    assert_fits_equal(model.fit(kind), expected)
    with assert_raises_error("missing values"):
        model.fit().with_cov(kind)
    with pytest.warns(cr.CausalregWarning, match="collinear"):
        assert_allclose(
            cr.ols(FORMULA + " + I(2 * x1)", unbalanced_panel).fit(kind).bse[:3], expected.bse
        )
    dummies = cr.ols(FORMULA + " + C(firm) + C(year)", panel).fit(kind)
    assert_allclose(
        cr.ols(FORMULA + " | firm + year", panel).fit(kind).bse, dummies.bse[["x1", "x2"]]
    )
    assert cr.ols("y ~ 1 | firm", panel).fit(kind).params.empty


def test_frequency_weights(panel):
    data = panel.assign(f=1 + panel["t"] % 3)
    model, kind = cr.wls(FORMULA, data, "f", frequency=True), DriscollKraay("year", 2)
    assert_fits_equal(
        model.fit(kind), cr.ols(FORMULA, data.loc[data.index.repeat(data["f"])]).fit(kind)
    )
    for kind in (HAC(2, "t"), PCSE("firm", "year")):
        with assert_raises_error("frequency weights"):
            model.fit(kind)


def test_two_stage_least_squares_by_brute_force(panel):
    data = panel.sort_values("t").assign(z=lambda d: d["x1"] + d["w"])
    fit = cr.iv("y ~ x2 + [x1 ~ z]", data).fit(HAC(3))
    z = np.column_stack([data["one"], data["x2"], data["z"]])
    projected = z @ np.linalg.pinv(z) @ fit.model.exog
    weights = compute_lag_weights("bartlett", np.abs(STEPS[1:, None] - STEPS[1:]) / 4)
    assert_allclose(
        fit.cov_params(), compute_sandwich(projected, weights * np.outer(fit.resid, fit.resid))
    )


def test_hac_after_prais_winsten(panel):
    data = panel.sort_values("t")
    fit = cr.fgls(FORMULA, panel, cr.omega.AR1("t")).fit(HAC(2, "t"))
    rho, whitened = fit.omega_params["rho"], data[["y", "one", "x1", "x2"]]
    whitened = (whitened - rho * whitened.shift()).fillna(whitened * np.sqrt(1 - rho**2))
    assert_fits_equal(fit, cr.ols("y ~ 0 + one + x1 + x2", whitened).fit(HAC(2)))
    with assert_raises_error("correlates"):
        fit.with_cov(HAC(2, "year", "firm"))


def test_estimates_that_rest_on_one_row_or_period_warn(panel):
    with pytest.warns(cr.CausalregWarning, match="leverage 1"):
        cr.ols(FORMULA + " + I(t == 7)", panel).fit(HAC(2, "t"))
    for formula in (FORMULA + " + I(year == 2007)", FORMULA + " + I(year == 2007) | firm"):
        with pytest.warns(cr.CausalregWarning, match="single period"):
            cr.ols(formula, panel).fit(DriscollKraay("year", 2))


@pytest.mark.parametrize(
    ("message", "name", "options"),
    [
        ("needs maxlags", "HAC", {"kernel": "parzen"}),
        ("Set maxlags", "HAC", {"adjust": True}),
        ("Its options", "HAC", {"maxlags": 2, "lags": 2}),
        *[
            ("maxlags must be an integer", "HAC", {"maxlags": bad})
            for bad in (-1, 1.5, "2", np.nan)
        ],
        ("Did you mean 'parzen'", "HAC", {"maxlags": 2, "kernel": "parsen"}),
        ("unit=", "HAC", {"maxlags": 2, "time": "year"}),
        ("repeated", "HAC", {"maxlags": 2, "time": "year", "unit": "g"}),
        ("repeated", "PCSE", {"time": "year", "unit": "g"}),
        ("whole periods", "HAC", {"maxlags": 2, "time": "uneven"}),
        ("whole periods", "HAC", {"maxlags": 2, "time": "stamp"}),
        ("numbers or dates", "HAC", {"maxlags": 2, "time": "text"}),
        ("only one period", "DriscollKraay", {"maxlags": 2, "time": "one"}),
        ("only one period", "PCSE", {"unit": "t", "time": "one"}),
    ],
)
def test_invalid_options_raise(panel, message, name, options):
    rng = np.random.default_rng(0)
    data = panel.assign(uneven=rng.random(len(panel)), text=panel["t"].astype(str))
    data["stamp"] = pd.to_datetime(rng.integers(10**15, size=len(data)))
    with assert_raises_error(message):
        cr.ols(FORMULA, data).fit(name, options)


def test_series_without_adjacent_rows_warns(panel):
    with assert_warns("No two rows"):
        cr.ols(FORMULA, panel).fit(HAC(2, "year", "t"))


def test_maxlags_longer_than_the_series_warns(panel):
    with assert_warns("maxlags=15 is longer than the series"):
        cr.ols(FORMULA, panel).fit(DriscollKraay("year", 15))
