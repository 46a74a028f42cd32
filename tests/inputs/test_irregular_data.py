"""Irregular data gives the result of clean data, or an error that states the remedy."""

import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error, assert_warns

MIXED_TYPE_FORMULA = "y ~ f * g + I(f^2) + f:year + log(f) + b:x1 + cluster(id)"


def fit_ols(formula, data, *args):
    return cr.ols(formula, data).fit(*args)


@pytest.fixture
def mixed_type_data(trial):
    return trial.assign(f=trial.f * 20 + trial.id, year=trial.year - 1900, b=trial.x2 > 1)


def test_caret_is_a_power_on_integers(trial):
    x = cr.design_matrices("y ~ I(f^2) + I((f+1)^2)", trial)[1]
    assert_allclose(x[["I(f^2)", "I((f+1)^2)"]].T, [trial.f**2, (trial.f + 1) ** 2])


@pytest.mark.parametrize("term", ["x1^2", "x1**2"])
def test_a_bare_power_means_what_it_does_in_r(term, trial):
    for _ in range(2):
        with assert_warns(r"I\(x1\^2\)") as caught:
            assert_fits_equal(fit_ols(f"y ~ {term}", trial), fit_ols("y ~ x1", trial))
        assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int32", "float32", "Int16", "Float64", "int8[pyarrow]", object]
)
def test_numeric_dtypes(dtype, mixed_type_data):
    narrow = mixed_type_data.astype({"f": dtype, "year": dtype, "id": dtype})
    assert_fits_equal(
        fit_ols(MIXED_TYPE_FORMULA, narrow),
        fit_ols(MIXED_TYPE_FORMULA, mixed_type_data.astype({"f": float, "year": float})),
        1e-11,
    )
    assert_fits_equal(
        fit_ols("y ~ np.log(f) + np.square(f)", narrow),
        fit_ols("y ~ log(f) + I(f^2)", mixed_type_data),
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.astype({"g": "category", "id": "category"}),
        lambda d: d.assign(x1=d.x1.map(lambda value: Decimal(str(value)))),
        lambda d: pl.from_pandas(d),
        lambda d: pl.from_pandas(d).cast({"g": pl.Categorical, "id": pl.Int64}),
        lambda d: pa.Table.from_pandas(d),
        lambda d: pa.Table.from_pandas(d.astype({"g": "category"})),
    ],
)
def test_other_containers_with_missing_values(convert, mixed_type_data):
    data = mixed_type_data.astype({"b": "boolean"})
    for row, name in enumerate(["y", "f", "g", "b", "id"]):
        data[name] = data[name].mask(data.index == row)
    actual, expected = (
        fit_ols(MIXED_TYPE_FORMULA, convert(data)),
        fit_ols(MIXED_TYPE_FORMULA, mixed_type_data[5:]),
    )
    assert_fits_equal(actual, expected)
    assert actual.params.index.equals(expected.params.index)
    assert_allclose(actual.predict(convert(data))[5:], expected.fittedvalues)


def test_declared_level_order_is_kept(trial):
    order = ["c", "a", "b"]
    data = trial.assign(g=pd.Categorical(trial.g, order))
    polars = pl.from_pandas(trial).cast({"g": pl.Enum(order)})
    for table in (data, pa.Table.from_pandas(data), polars):
        assert fit_ols("y ~ g", table).params.index.tolist() == ["Intercept", "g[T.a]", "g[T.b]"]


@pytest.mark.parametrize("dtype", ["int64", "Int64", "uint64", object])
def test_long_ids_stay_exact(dtype, trial):
    data = trial.assign(id=(trial.id + 2**62).astype(dtype))
    for formula in ("y ~ x1 + cluster(id)", "y ~ C(id)"):
        assert_fits_equal(fit_ols(formula, data), fit_ols(formula, trial))


def test_booleans(mixed_type_data):
    assert_fits_equal(
        fit_ols("b ~ x1", mixed_type_data), fit_ols("b ~ x1", mixed_type_data.astype({"b": float}))
    )
    assert fit_ols("y ~ b:x1", mixed_type_data).params.index[1:].tolist() == [
        "b[False]:x1",
        "b[True]:x1",
    ]


@pytest.mark.parametrize(
    "convert", [lambda s: s, lambda s: s.dt.date, lambda s: s.dt.tz_localize("Asia/Tokyo")]
)
def test_dates(convert, trial):
    data = trial.assign(day=convert(pd.to_datetime(trial.year.astype(str))))
    with assert_raises_error(r"'day' holds dates.*as.numeric\(day\)"):
        fit_ols("y ~ day", data)
    assert_fits_equal(
        fit_ols("y ~ C(day) + cluster(id)", data), fit_ols("y ~ C(year) + cluster(id)", trial)
    )
    assert_fits_equal(
        fit_ols("y ~ x1 + cluster(day)", data), fit_ols("y ~ x1 + cluster(year)", trial)
    )
    assert_fits_equal(
        fit_ols("y ~ I(day >= '2004-01-01')", data), fit_ols("y ~ I(year >= 2004)", trial)
    )
    assert_allclose(
        fit_ols("y ~ as.numeric(day)", data).params.iloc[1] * 365.25,
        fit_ols("y ~ year", data).params.iloc[1],
        2e-3,
    )


@pytest.mark.parametrize("pattern", ["{},5", "{}%", "${},200", None])
@pytest.mark.parametrize("formula", ["y ~ text", "text ~ y"])
def test_numbers_in_text(formula, pattern, trial):
    text = (
        trial.f.map(pattern.format)
        if pattern
        else trial.f.astype(str).mask(trial.index == 3, "n/a")
    )
    with assert_raises_error("looks like numbers") as error:
        fit_ols(formula, trial.assign(text=text))
    assert text[3] in str(error.value)
    if pattern:
        assert_fits_equal(
            fit_ols("y ~ C(text)", trial.assign(text=text)), fit_ols("y ~ C(f)", trial)
        )


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(g)", "y ~ x1 | g"])
def test_levels_typed_in_two_ways(formula, trial):
    with assert_warns("'A '") as caught:
        fit_ols(formula, trial.assign(g=trial.g.mask(trial.index < 4, "A ")))
    assert len(caught) == 1


def test_blank_text_is_missing(trial):
    data = trial.assign(g=trial.g.mask(trial.index < 4, " "))
    assert_fits_equal(fit_ols("y ~ g", data), fit_ols("y ~ g", trial[4:]))


@pytest.mark.parametrize(
    ("formula", "nearest"),
    [("y ~ traet", "treat"), ("y ~ X1", "x1"), ("y ~ age", "age "), ("y ~ . - yeer", "year")],
)
def test_misspelt_columns(formula, nearest, trial):
    with assert_raises_error(f"Did you mean '{nearest}'"):
        fit_ols(formula, trial.rename(columns={"x2": "age "}))


def test_colliding_names(trial):
    duplicated = trial.rename(columns={"x2": "x1"})
    with assert_raises_error("duplicate columns called 'x1'"):
        fit_ols("y ~ x1", duplicated)
    assert_fits_equal(fit_ols("y ~ z1", duplicated), fit_ols("y ~ z1", trial))
    data = trial.rename(columns={"z1": "Intercept", "z2": "x1:x2"})
    actual = fit_ols("y ~ Intercept + `x1:x2` + x1:x2", data)
    assert actual.params.index.is_unique
    assert_fits_equal(actual, fit_ols("y ~ z1 + z2 + x1:x2", trial))
    assert_allclose(actual.t_test("`Intercept`, `x1:x2`, x1:x2").params, actual.params[1:])


def test_one_row_mask_covers_all_columns(trial):
    data, names = trial.copy(), ["y", "x1", "w", "id", "pair", "g"]
    for row, name in enumerate(names):
        data[name] = data[name].mask(data.index == row)
    formula = "y ~ x1 + g + block(pair) + cluster(id)"
    actual = cr.wls(formula, data, "w").fit()
    assert_fits_equal(actual, cr.wls(formula, trial[6:], "w").fit())
    assert all(f"{name}: 1" in actual.about.dropped[0] for name in names)


@pytest.mark.parametrize("term", ["I(x1 > 0)", "ifelse(x1 > 0, 1, 0)", "center(x1)", "poly(x1, 2)"])
def test_missing_values_under_a_transform(term, trial):
    data = trial.assign(x1=trial.x1.mask(trial.index < 3))
    assert_fits_equal(fit_ols(f"y ~ {term}", data), fit_ols(f"y ~ {term}", trial[3:]))


def test_is_na_keeps_the_rows(trial):
    data = trial.assign(x1=trial.x1.mask(trial.index < 9))
    filled = data.assign(gap=data.x1.isna(), x1=data.x1.fillna(data.x1.mean()))
    actual = fit_ols("y ~ is.na(x1) + ifelse(is.na(x1), mean(x1, na.rm = TRUE), x1)", data)
    assert_fits_equal(actual, fit_ols("y ~ gap + x1", filled))
    assert_allclose(actual.predict(data[:12]), actual.fittedvalues[:12])


@pytest.mark.parametrize("term", ["bad", "log(low)", "center(log(low))", "I(log(low - 0.5) > 0)"])
def test_infinite_and_undefined_values(term, trial):
    data = trial.assign(bad=trial.x1, low=1 + trial.x2).set_index(trial.index + 100)
    data.loc[[103, 107], "bad"], data.loc[[103, 107], "low"] = np.inf, [0, -1]
    with assert_raises_error(r"in 2 rows \(first labels: 103, 107\)"):
        fit_ols(f"y ~ {term}", data)


@pytest.mark.parametrize("row_count", [0, 3])
def test_too_few_rows(row_count, trial):
    with assert_raises_error(f"Too few rows.*x2: {240 - row_count}"):
        fit_ols("y ~ x1 + x2", trial.assign(x2=trial.x2.where(trial.index < row_count)))


@pytest.mark.parametrize("keys", ["id", "x1", ["g", "year"]])
def test_any_index(keys, trial):
    data = trial.assign(x2=trial.x2.mask(trial.index == 0)).set_index(keys, drop=False)
    actual = cr.wls("y ~ x2 + cluster(id)", data, data["w"]).fit()
    assert_fits_equal(actual, cr.wls("y ~ x2 + cluster(id)", trial[1:], "w").fit())
    assert actual.resid.index.equals(data.index[1:])
    assert actual.predict(data).index.equals(data.index)


def test_series_are_aligned(trial):
    expected, reversed_data = cr.wls("y ~ x1 + cluster(id)", trial, "w").fit("CR1"), trial[::-1]
    assert_fits_equal(
        cr.wls("y ~ x1", trial, reversed_data.w).fit("CR1", {"groups": reversed_data.id}), expected
    )
    with assert_raises_error("duplicate labels"):
        cr.wls("y ~ x1", trial.set_index("id"), reversed_data.set_index("id").w)
    with assert_raises_error("lacks the labels"):
        cr.wls("y ~ x1", trial[5:], trial.w[5:].reset_index(drop=True))
    with assert_raises_error("one value for each"):
        cr.wls("y ~ x1", trial, np.ones(7))


def test_zero_and_negative_weights(trial):
    formula = "y ~ x1 + cluster(id)"
    actual = cr.wls(formula, trial, trial.w * (trial.id > 2)).fit("CR1")
    assert_fits_equal(actual, cr.wls(formula, trial[trial.id > 2], "w").fit("CR1"))
    assert "zero weight" in str(actual.summary())
    with assert_raises_error("negative"):
        cr.wls(formula, trial, "x1")
    with assert_raises_error("fractional"):
        cr.wls(formula, trial, "w", frequency=True)


def test_unused_levels(trial):
    data = trial.assign(g=pd.Categorical(trial.g, list("zabc")), y=trial.y.mask(trial.g == "a"))
    assert fit_ols("y ~ g", data).params.index.tolist() == ["Intercept", "g[T.c]"]
    with assert_raises_error("'g' has only one level"):
        fit_ols("y ~ g", trial[trial.g == "a"])


def test_predict(trial):
    actual = fit_ols("y ~ g * scale(x1) + C(year) + x2", trial)
    subset = trial[trial.g == "c"][:4]
    assert_allclose(actual.predict(subset), actual.fittedvalues[subset.index])
    assert actual.predict(subset.assign(x2=[1, None, 1, 1])).isna().tolist() == [0, 1, 0, 0]
    assert actual.predict(subset.assign(x2=None)).isna().all()
    with assert_raises_error("unseen levels.*'d'"):
        actual.predict(subset.assign(g="d"))
    for changed in ({"x2": str}, {"year": str}, {"x1": str}):
        with assert_raises_error("type|text"):
            actual.predict(subset.astype(changed))


def test_dot_excludes_design_columns(trial):
    data = trial[["y", "x1", "g", "id", "w", "year"]]
    actual = cr.wls("log(y + 20) ~ . + cluster(id) | year", data, "w").fit()
    assert actual.params.index.tolist() == ["x1", "g[T.b]", "g[T.c]"]


def test_fit_and_frame_are_independent(trial):
    before, weights = trial.copy(), trial.w.to_numpy().copy()
    formula = "y ~ x1 + g + cluster(id)"
    actual, expected = cr.wls(formula, trial, weights).fit(), cr.wls(formula, before, "w").fit()
    pd.testing.assert_frame_equal(trial, before)
    trial.loc[:, ["y", "x1", "id"]], weights[:] = 0, 1
    trial.loc[:, "g"] = "a"
    assert_allclose(actual.resid, expected.resid)
    assert_fits_equal(actual.with_cov("CR3"), expected.with_cov("CR3"))


def test_with_cov_never_changes_the_sample(trial):
    data = trial.assign(id=trial.id.mask(trial.index < 2))
    with assert_raises_error("'id' has missing values in 2 fitted rows"):
        fit_ols("y ~ x1", data).with_cov("CR1", {"groups": "id"})
    assert fit_ols("y ~ x1", data, "CR1", {"groups": "id"}).nobs == 238


def test_the_column_limit():
    data = pd.DataFrame({"id": np.arange(100_000), "y": 1.0})
    letters = " + ".join("abcdefghijklmnopqrstuvwxz")
    for formula in ("y ~ C(id)", f"y ~ ({letters})^20", "y ~ C(id %% 99) * C(id %% 101)"):
        with assert_raises_error(r"5,000 columns.*(\| id|fewer interactions)"):
            cr.ols(formula, data)


def test_names_that_look_like_code_are_never_run(trial):
    code = "__import__('sys').exit()"
    data = trial[["y", "x1", "h"]].rename(columns={"x1": code}).replace({"u": "A", "v": code})
    with warnings.catch_warnings(action="error"):
        actual = fit_ols("y ~ .", data)
    assert_allclose(actual.t_test(f"{code} = 0, h[T.{code}]").params, actual.params[1:])
    with assert_raises_error("no coefficient"):
        actual.t_test("exit() = 0")


INVALID_CALLS = {
    "swapped arguments": (lambda d: cr.ols(d, "y ~ x1"), "comes first"),
    "array as data": (
        lambda d: cr.ols("y ~ x1", d.to_numpy()),
        "PyArrow or DuckDB",
    ),
    "unknown kind": (lambda d: fit_ols("y ~ x1", d, "HC9"), "The choices are.*'HC3'"),
    "unknown option": (lambda d: fit_ols("y ~ x1", d, "HC2", {"dof": 3}), "Its options: df"),
    "options not a dict": (lambda d: fit_ols("y ~ x1", d, "CR1", d.id), "must be a dict"),
    "no clusters": (lambda d: fit_ols("y ~ x1", d, "CR2"), "needs clusters"),
    "two-way CR2": (
        lambda d: fit_ols("y ~ x1 + cluster(id, year)", d, "CR2"),
        "one cluster variable",
    ),
    "one cluster": (lambda d: fit_ols("y ~ x1 + cluster(id)", d.assign(id=1)), "only one cluster"),
}


@pytest.mark.parametrize("case", INVALID_CALLS)
def test_invalid_arguments_raise(trial, case):
    call, message = INVALID_CALLS[case]
    with assert_raises_error(message):
        call(trial)
