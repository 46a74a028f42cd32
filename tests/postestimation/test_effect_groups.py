"""`effect` with `by` columns outside the interactions, and with float32 columns in `at`."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 2)), columns=["y", "x"])
    return table.assign(
        treat=rng.integers(2, size=120),
        g=rng.choice(list("abc"), 120),
        h=rng.choice(list("uv"), 120),
        dose=rng.choice([0.04, 0.08, 0.1], 120),
    )


@pytest.mark.parametrize(
    ("formula", "variable", "options"),
    [
        ("y ~ treat + x", "treat", {"by": "g"}),
        ("y ~ treat + g * x", "treat", {"by": "g"}),
        ("y ~ scale(x) + g", "x", {"by": "g"}),
        ("y ~ treat * x", "treat", {"by": "g", "at": {"x": [0, 1]}}),
        ("y ~ treat * g", "treat", {"by": "g", "at": {"g": "a"}}),
        ("y ~ treat * h", "treat", {"by": ["h", "g"]}),
    ],
)
def test_groups_equal_by_construction_raise(data, formula, variable, options):
    with assert_raises_error("same in every group of 'g' by construction"):
        cr.effect(cr.ols(formula, data).fit(), variable, **options)


@pytest.mark.parametrize(
    ("formula", "variable"), [("y ~ treat * x + g", "treat"), ("y ~ x + I(x^2)", "x")]
)
def test_note_names_the_moderator(data, formula, variable):
    effects = cr.effect(cr.ols(formula, data).fit(), variable, by="g")
    assert "differ only through their distributions of 'x'" in " ".join(str(effects).split())


def test_interacted_group_has_no_note(data):
    effects = cr.effect(cr.ols("y ~ treat * (g + x)", data).fit(), "treat", by="g")
    assert "differ only" not in " ".join(str(effects).split())


@pytest.mark.parametrize("term", ["dose", "C(dose)", "I(dose >= 0.08)", "I(dose > 0.1 - 0.03)"])
def test_at_value_equals_float32_rows(data, term):
    expected, actual = (
        cr.effect(cr.ols(f"y ~ treat * {term}", table).fit(), "treat", at={"dose": [0.08, 0.1]})
        for table in (data, data.astype({"dose": "float32"}))
    )
    assert_allclose(actual.params, expected.params, rtol=1e-5)


def test_predict_matches_literals_to_float32_levels(data):
    fit = cr.ols("y ~ C(dose)", data.astype({"dose": "float32"})).fit()
    assert_allclose(fit.predict({"dose": [0.08]}), data.y[data.dose == 0.08].mean())


def test_float32_groups_are_labelled_by_their_decimals(data):
    fit = cr.ols("y ~ treat * dose", data.astype({"dose": "float32"})).fit()
    assert cr.effect(fit, "treat", by="dose").grid.dose.tolist() == [0.04, 0.08, 0.1]


def test_omitted_variable_bias_matches_columns_with_colons_in_levels(data):
    data = data.assign(
        g=data.g.map({"a": "0:00", "b": "1:00", "c": "1:30"}),
        h=data.h.map({"u": "0:30", "v": "1:00"}),
    )
    short, long = (cr.ols(f, data).fit() for f in ("y ~ g * h", "y ~ x + h * g"))
    expected = cr.ols("y ~ g * h + x", data).fit().params[short.params.index]
    assert_allclose(cr.omitted_variable_bias(short, long).long, expected)
