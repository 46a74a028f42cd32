"""A formula means what it means to R's lm, and statsmodels' spellings work too."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, load_reference_values


@pytest.mark.filterwarnings("ignore:Dropped")  # where R has NA, so must we
@pytest.mark.parametrize(
    "case", load_reference_values("least_squares")["formulas"], ids=lambda c: c["formula"]
)
def test_formula_matches_lm(case, trial):
    fit = cr.ols(case["formula"], trial.astype({"g": "category"})).fit()
    assert_allclose(fit.params, case["coef"], equal_nan=True)
    assert_allclose(fit.fittedvalues[:5], case["fitted"])
    assert_allclose(fit.predict(trial[:5].assign(x1=[-9, 0, 0.5, 1, 9])), case["predicted"])


def halve(x):
    return x / 2


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ C(year) + treat * x1",
        "y ~ C(g, Treatment(reference='b')) * x1",
        "y ~ C(g, Sum) + C(f, Helmert)",
        "y ~ C(g, levels=['c', 'a', 'b'])",
        "np.log(x2) ~ I(x1 ** 2) + np.power(w, 2) + halve(z1)",
        "y ~ Q('x1') + center(x2) + standardize(w)",
        "y ~ I((x1 > 0) & (x2 < 1)) + I(year % 2)",
        "y ~ g + h + g:h + x1",
    ],
)
def test_formula_matches_statsmodels(formula, trial):
    actual, expected = cr.ols(formula, trial).fit("classical"), smf.ols(formula, trial).fit()
    assert_allclose(actual.fittedvalues, expected.fittedvalues)
    if "Helmert" not in formula:  # the two label Helmert columns alike only for text levels
        assert set(actual.params.index) == set(expected.params.index)
        assert_allclose(actual.params[expected.params.index], expected.params)


def test_column_names_may_be_dotted_quoted_or_reserved(trial):
    names = {"x1": "Sepal.Length", "x2": "any text", "z1": "C", "z2": "log", "g": "class"}
    fit = cr.ols(
        "y ~ Sepal.Length + log(`any text`) + C + log + C(class)", trial.rename(columns=names)
    ).fit()
    assert_fits_equal(fit, cr.ols("y ~ x1 + log(x2) + z1 + z2 + g", trial).fit())
    assert fit.params.index[[1, 2, -1]].tolist() == [
        "Sepal.Length",
        "log(`any text`)",
        "C(class)[T.c]",
    ]


def test_callers_values_are_fixed_at_the_fit(trial):
    cutoff, outside = 0.5, trial["z1"].to_numpy().copy()  # noqa: F841
    fit = cr.ols("y ~ I(x1 > cutoff) + outside", trial).fit()
    assert_fits_equal(fit, cr.ols("y ~ I(x1 > 0.5) + z1", trial).fit())
    with pytest.raises(cr.CausalregError, match="no column 'outside'"):
        fit.predict(trial)


@pytest.mark.parametrize("term", ["I(x1 - mean(x1))", "I(x1 - np.mean(x1))", "I(x1 - x1.mean())"])
def test_means_are_learned_once(term, trial):
    fit = cr.ols(f"y ~ treat * {term}", trial).fit()
    assert_allclose(fit.predict(trial[:3]), fit.fittedvalues[:3])


def test_cross_row_function_cannot_predict(trial):
    def zscore(x):
        return (x - x.mean()) / x.std()

    fit = cr.ols("y ~ zscore(x1)", trial).fit()
    with pytest.raises(cr.CausalregError, match="depends on other rows"):
        fit.predict(trial[:3])
    assert_fits_equal(pickle.loads(pickle.dumps(fit)), fit)


def test_design_matrices_are_labelled(trial):
    data = trial.set_index(trial.index + 100).assign(x1=lambda d: d.x1.mask(d.index == 101))
    y, x = cr.design_matrices("y ~ h * x1 + cluster(id)", data)
    assert x.columns.tolist() == ["Intercept", "h[T.v]", "x1", "h[T.v]:x1"]
    pd.testing.assert_series_equal(y, data["y"].drop(101))
    assert_allclose(x["h[T.v]:x1"], (data.x1 * (data.h == "v")).drop(101))
    np.testing.assert_array_equal(cr.ols("y ~ h * x1", data).exog, x)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x1 +", "at its end"),
        ("y ~ (x1", "expected '\\)'"),
        ("y ~ x1 x2", "backticks"),
        ("x1 + x2", "an outcome"),
        ("y ~ x1 ~ x2", "more than one"),
        ("y ~ 2 * x1", "inside I"),
        ("y ~ x1 + x2 > 0", "inside I"),
        ("y ~ x1 + (1 | id)", "one bar"),
        ("y ~ x1:cluster(id)", "interaction"),
        ("y ~ x1 + cluster('id')", "without quotes"),
        ("y ~ lgo(x2)", "Did you mean 'log'"),
        ("y ~ lag(x2)", "by time value"),
        ("y ~ mean(x2)", "one value for each row"),
        ("y ~ relevel(g, 'z')", "reference level"),
        ("y ~ I(g == 1)", "text with a number"),
        ("y ~ [x1 ~ z1]", "Use iv"),
        ("y ~ 0", "no regressors"),
        ("g ~ x1", "must be numeric"),
    ],
)
def test_invalid_formula_raises(formula, message, trial):
    with pytest.raises(cr.CausalregError, match=message):
        cr.ols(formula, trial).fit()


@pytest.mark.parametrize("call", ["demeaned(year)", "is_last(year)", "pd.qcut(x1, 2)"])
def test_cross_row_function_is_detected_when_subsets_share_its_summary(call, trial):
    demeaned, is_last = lambda v: v - v.mean(), lambda v: (v == v.max()) * 1.0  # noqa: F841
    data = trial.assign(year=trial.index // 60)  # any even spread of rows has the same mean
    fit = cr.ols(f"y ~ {call}", data).fit()
    with pytest.raises(cr.CausalregError, match="depends on other rows"):
        fit.predict(data.tail(2))
