"""Each coefficient has a structured label."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.formula import ColumnLabel


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    columns = {"y": rng.normal(size=60), "x": rng.normal(size=60), "treat": np.tile([0, 1], 30)}
    return pd.DataFrame(columns).assign(g=np.tile(["a", "b:c]", "d"], 20), k=np.repeat([3, 5], 30))


def test_interaction_label_has_levels_of_the_data_type(data):
    labels = cr.ols("y ~ g * C(k)", data).fit().column_labels
    assert labels[0] == ColumnLabel("Intercept")
    assert labels[4] == ColumnLabel("g:C(k)", ("g", "C(k)"), ("b:c]", 5), ("[T.b:c]]", "[T.5]"))


@pytest.mark.parametrize("term", ["x", "poly(x, 2)", "C(g, Sum)"])
def test_column_that_indicates_no_level_has_level_none(data, term):
    label = cr.ols(f"y ~ {term}", data).fit().column_labels[1]
    assert (label.term, label.variables, label.levels) == (term, (term,), (None,))


def test_centred_covariate_label_names_the_covariate(data):
    label = cr.lin("y ~ treat", data, covariates="x").column_labels[-1]
    assert (label.name, label.variables) == ("treat:x_c", ("treat", "x"))


def test_hypothesis_label_is_not_split(data):
    (label,) = cr.ols("y ~ treat * x", data).fit().t_test("x + treat:x").column_labels
    assert label.variables == (label.name,)
