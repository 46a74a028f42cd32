import pickle

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    assert_warns,
    load_reference_values,
)


def softplus(x):
    return np.log1p(np.exp(x))


def logarithm(x):
    return np.log(x)


def round_down(x):
    return np.floor(x)


def predict_difference(fit, data, name, start, end):
    return fit.predict(data.assign(**{name: end})) - fit.predict(data.assign(**{name: start}))


@pytest.mark.parametrize(
    "case", load_reference_values("model_based")["cases"], ids=["plain", "weighted"]
)
def test_against_r(trial, case):
    formula = "y ~ treat * ns(x1, 3) + g * treat + log(x2) * g + cluster(id)"
    for kind, expected in case["effects"].items():
        fit = cr.wls(formula, trial, trial.w ** case["weighted"]).fit(kind)
        rows = [
            cr.effect(fit, "treat").tidy().iloc[0],
            cr.effect(fit, "treat", at={"x1": [0, 1]}).tidy().iloc[1],
            cr.effect(fit, "treat", at={"x1": 1}, versus={"x1": -1}).tidy().iloc[0],
            cr.effect(fit, "treat", by="g").tidy().iloc[1],
            cr.effect(fit, "g").tidy().iloc[1],
            cr.effect(fit, "x2").tidy().iloc[0],
        ]
        for column_name, reference in (("estimate", "estimate"), ("std_error", "se"), ("df", "df")):
            assert_allclose([row[column_name] for row in rows], expected[reference])


def test_plain_slope_is_the_coefficient(trial):
    fit = cr.ols("y ~ x1 + x2", trial.assign(x1=1e9 + 1e3 * trial.x1)).fit()
    assert cr.effect(fit, "x1").params["x1"] == fit.params["x1"]


@pytest.mark.parametrize(
    "right",
    [
        "x2 * x1 * g + I(x2^2):h",
        "log(x2):sqrt(x2) + I(x1 / (1 + x2)) + I(2^x2 - x2)",
        "poly(x2, 3) * g + poly(log(x2, 2), 2, raw = TRUE)",
        "g:bs(x2, df = 5):h",
        "ns(x2, 3) * poly(x1, 2) + bs(exp(-x2), degree = 2, df = 4)",
        "scale(x2) * center(x1) + I((x2 - mean(x2))^2) + np.log1p(x2) + np.power(x2, 3)",
        "x2 * I(x2 > 1) + pmax(x2 - 2, 0) + ifelse(x1 > 0, x2, 0) + abs(x2 - 0.5)",
        "softplus(x2 * x1) + cr(x2, df = 4):z1",
        "x2 + offset(x1 * x2^2)",
    ],
)
@pytest.mark.parametrize("at", [{}, {"x1": 0.3}, {"x2": 1.3}, {"x2": 9.0, "x1": -1}])
def test_slopes_equal_differences_of_predictions(trial, right, at):
    fit = cr.wls(f"y ~ z2:x1 + {right}", trial, "w").fit("HC0")
    data = trial.assign(**at)
    step = 1e-6 * data.x2
    slopes = predict_difference(fit, data, "x2", data.x2 - step, data.x2 + step) / (2 * step)
    assert_allclose(cr.effect(fit, "x2", at).params, np.average(slopes, weights=trial.w), 1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1e3, 1e9), (2**-20, 1)])
@pytest.mark.parametrize("right", ["poly(x, 3)", "bs(x, 6)", "ns(x, 4)", "I(scale(x)^3)"])
def test_slopes_at_any_scale_and_offset(trial, right, scale, offset):
    x = np.round(trial.x2 * 1024) / 1024
    original = cr.effect(cr.ols(f"y ~ {right}", trial.assign(x=x)).fit(), "x")
    rescaled = cr.effect(cr.ols(f"y ~ {right}", trial.assign(x=x * scale + offset)).fit(), "x")
    assert_allclose(rescaled.params * scale, original.params, 1e-9)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1e3, 1e9)])
def test_slopes_of_the_callers_function(trial, scale, offset):
    data = trial.assign(x=trial.x2 * scale + offset)
    fit = cr.ols("y ~ logarithm(x)", data).fit()
    assert_allclose(cr.effect(fit, "x").params, fit.params.iloc[1] * (1 / data.x).mean(), 1e-9)


def test_a_slope_that_averages_to_zero(trial):
    fit = cr.ols("y ~ x1:s", trial.assign(s=[-1, 1] * 120)).fit()
    assert cr.effect(fit, "x1").params["x1"] == 0


def test_grid_reads_back_in_order(trial):
    fit = cr.ols("y ~ g * x1 * h + treat:I(x1 * x2):g", trial).fit("HC1")
    actual = cr.effect(fit, "g", at={"x1": [2, -1], "h": ["v", "u"]}, by="treat")
    actual = pickle.loads(pickle.dumps(actual))
    assert actual.grid.x1.tolist() == ([2] * 4 + [-1] * 4) * 2
    assert actual.contrasts[0] == "g[b vs a]" and actual.grid.index.equals(actual.params.index)
    for row, name, value in zip(actual.grid.itertuples(), actual.contrasts, actual.params):
        data = trial[trial.treat == row.treat].assign(x1=row.x1, h=row.h)
        assert_allclose(value, predict_difference(fit, data, "g", "a", name[2]).mean())


def test_points_versus_and_between(trial):
    fit = cr.ols("y ~ treat * x1 * h + I(x1^2)", trial).fit()
    points = pd.DataFrame({"x1": [1, 2], "h": ["u", "v"]})
    expected = ["treat:x1", "2 * treat:x1 + 2 * treat:x1:h[T.v]"]
    assert_fits_equal(cr.effect(fit, "treat", points, versus={"x1": 0}), fit.t_test(expected))
    assert_allclose(
        cr.effect(fit, "x1", between=(1, 3)).params,
        predict_difference(fit, trial, "x1", 1, 3).mean(),
    )
    assert len(cr.effect(fit, "x1", by=["h", "g"]).params) == 6
    assert_fits_equal(cr.effect(fit, "x1", by=trial.g[::-1]), cr.effect(fit, "x1", by="g"))


@pytest.mark.parametrize(
    ("column", "term", "name"),
    [
        (lambda t: t == 1, "t", "t"),
        (lambda t: t.astype("Int8"), "C(t)", "t"),
        (lambda t: t.astype(float), "I(t > 0)", "t"),
        (lambda t: 2 * t - 1, "t", "t[1 vs -1]"),
        (lambda t: t.map({0: "b", 1: "a"}), "relevel(t, 'b')", "t[a vs b]"),
        (lambda t: pd.Categorical.from_codes(t, ["z", "a", "n"]), "C(t, Sum)", "t[a vs z]"),
    ],
)
def test_codings_of_a_treatment(trial, column, term, name):
    actual = cr.effect(cr.ols(f"y ~ {term} * x1", trial.assign(t=column(trial.treat))).fit(), "t")
    assert_fits_equal(actual, cr.effect(cr.ols("y ~ treat * x1", trial).fit(), "treat"))
    assert actual.names == (name,)


def test_other_fits(trial):
    short = cr.wls("y ~ treat * x1", trial, "f", frequency=True).fit()
    long = cr.ols("y ~ treat * x1", trial.loc[trial.index.repeat(trial.f)]).fit()
    assert_fits_equal(cr.effect(short, "treat"), cr.effect(long, "treat"))
    absorbed, dummies = (cr.ols(f"y ~ treat * x1 {s} C(year)", trial).fit("HC1") for s in "|+")
    assert_fits_equal(cr.effect(absorbed, "treat"), cr.effect(dummies, "treat"))
    iv = cr.iv("y ~ x1 + [d1 ~ z1]", trial).fit()
    assert_fits_equal(cr.effect(iv, "d1"), iv.t_test("d1"))
    lin = cr.lin("y ~ treat", trial, covariates="x1 + g", weights="w")
    assert_fits_equal(cr.effect(lin, "treat"), lin.t_test("treat"))


@pytest.mark.parametrize("right", ["treat + block(h)", "f", "g + block(treat, h)"])
def test_lin(trial, right):
    fit = cr.lin(f"y ~ {right}", trial, covariates="x1 * C(year) + log(x2)", cov_type="classical")
    name = right.split()[0]
    start, end = np.unique(trial[name])[:2]
    assert_allclose(
        cr.effect(fit, name).params.iloc[0], fit.params.filter(regex=f"^{name}").iloc[0]
    )
    expected = predict_difference(fit, trial.assign(x1=2, x2=3), name, start, end).mean()
    assert_allclose(cr.effect(fit, name, {"x1": 2, "x2": 3}).params.iloc[0], expected)
    assert_allclose(cr.effect(fit, "x1").params, predict_difference(fit, trial, "x1", 0, 1).mean())
    assert_allclose(
        cr.effect(fit, "year").params.iloc[0],
        predict_difference(fit, trial, "year", 2001, 2002).mean(),
    )


def test_empty_cell_is_not_estimable(trial):
    data = trial[(trial.g != "a") | (trial.treat == 0)]
    with pytest.warns(cr.CausalregWarning):
        fit = cr.ols("y ~ treat * g", data).fit()
    with assert_warns("not estimable"):
        actual = cr.effect(fit, "treat", by="g")
    means = data.groupby(["g", "treat"]).y.mean().unstack()
    assert_allclose(actual.params, means[1] - means[0], equal_nan=True)
    with assert_raises_error("not estimable"):
        cr.effect(fit, "treat")


@pytest.mark.parametrize(
    ("variable", "options", "message"),
    [
        ("Treat", {}, "Did you mean 'treat'"),
        ("year", {}, "absorbed"),
        ("z1", {}, "only in steps"),
        ("z2", {"at": {"z2": 1}}, "no finite slope"),
        ("x2", {"at": {"x2": -1}}, "undefined"),
        ("treat", {"at": {"w": 1}}, "do not read"),
        ("treat", {"at": {"treat": 1}}, "already sets"),
        ("treat", {"at": {"g": "q"}}, "unseen"),
        ("treat", {"at": {"x1": "low"}}, "holds numbers"),
        ("treat", {"at": {"x1": np.nan}}, "missing"),
        ("treat", {"at": {"x1": []}}, "needs one value"),
        ("treat", {"at": [0, 1]}, "must be a dict"),
        ("treat", {"at": {"x1": [0, 1]}, "versus": {"x1": [0, 1, 2]}}, "as many"),
        ("treat", {"at": {"x1": range(6000)}}, "limit"),
        ("treat", {"by": "nothing"}, "no column"),
        ("x1", {"between": 1}, "two values"),
    ],
)
def test_invalid_arguments_raise(trial, variable, options, message):
    fit = cr.ols("y ~ treat * (x1 + g) + log(x2) + I(z1 > 0) + round_down(z2) | year", trial).fit()
    with assert_raises_error(message):
        cr.effect(fit, variable, **options)
