import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import causalreg as cr
from tests.support import assert_allclose, load_reference_data, load_reference_values


@cache
def load_sample(name):
    if name == "earners":
        return load_sample("jobs").query("re75 > 0").reset_index(drop=True)
    if name == "jobs":
        nsw = cr.datasets.load("nsw")
        return pd.concat([nsw[nsw.treat == 1], cr.datasets.load("cps")], ignore_index=True)
    trial = load_reference_data("trial").drop(columns="pair")
    return trial.assign(took=(trial.d1 + trial.x2 > 2.4).astype(int))


@pytest.mark.parametrize(
    "case",
    load_reference_values("matching")["cases"],
    ids=lambda c: f"{c['set']} {c['method']} {c['options']}",
)
def test_agrees_with_matchit(case):
    result = cr.match(case["formula"], load_sample(case["set"]), case["method"], **case["options"])
    matched = result.data
    assert matched.index.tolist() == case["rows"]
    assert_allclose(matched.weights, case["weights"])
    assert ("pair" in matched) == bool(case["pair"])
    if case["pair"]:
        assert (pd.factorize(matched.pair)[0] == pd.factorize(np.array(case["pair"]))[0]).all()
    if "block" not in case["formula"]:
        assert_allclose(result.balance().differences.T, [case["before"], case["after"]], atol=1e-12)


def match_by_brute_force(x, treat, ratio, replace, caliper):
    centred = x - np.array([x[~treat].mean(axis=0), x[treat].mean(axis=0)])[treat.astype(int)]
    inverse = np.linalg.inv(centred.T @ centred / (len(x) - 2))
    gaps = x[treat][:, None] - x
    distances = np.einsum("tck,kl,tcl->tc", gaps, inverse, gaps).round(9) ** 0.5
    distances[:, treat] = np.inf
    found = []
    for _ in range(ratio):
        for own, row in zip(np.flatnonzero(treat), distances):
            if row[best := len(row) - 1 - row[::-1].argmin()] < (caliper or np.inf):
                found.append((own, best))
                (row if replace else distances.T)[best] = np.inf
    return sorted(found)


@pytest.mark.parametrize("digits", [0, 1, 8])
@pytest.mark.parametrize(
    ("ratio", "replace", "caliper"),
    [(1, False, None), (2, False, 1.5), (5, True, None), (2, True, 0.3)],
)
def test_the_tree_finds_what_a_distance_matrix_would(digits, ratio, replace, caliper):
    rng = np.random.default_rng(1)
    treat = rng.random(1800) < 0.33
    x = (rng.normal(size=(1800, 2)) + 1.5 * treat[:, None]).round(digits)  # poor overlap, and ties
    data = pd.DataFrame({"t": treat, "a": x[:, 0], "b": x[:, 1]})
    links = cr.match("t ~ a + b", data, "mahalanobis", ratio, replace, caliper).matches
    assert sorted(zip(links.treated, links.control)) == match_by_brute_force(
        x, treat, ratio, replace, caliper
    )


@pytest.mark.parametrize("method", ["mahalanobis", "propensity"])
def test_offsets_scales_and_collinear_columns_change_nothing(method):
    data = load_sample("trial")
    other = cr.match("took ~ I(x1 + 1e8) + I(x2 * 1e-9) + I(x1 + x2)", data, method)
    pd.testing.assert_frame_equal(other.data, cr.match("took ~ x1 + x2", data, method).data)


def test_labels_missing_values_and_kinds_of_table():
    data = load_sample("trial").assign(x1=lambda d: d.x1.mask(d.index < 9))
    expected = cr.match("took ~ x1 + x2", data.dropna()).data
    relabelled = data.assign(took=data.took.map({0: "no", 1: "yes"})).set_axis(data.index % 7)
    for table in (relabelled, pl.from_pandas(data), pa.Table.from_pandas(data)):
        result = pickle.loads(pickle.dumps(cr.match("took ~ x1 + x2", table)))
        assert type(result.data) is type(table)
        assert_allclose(result.data["y"], expected.y)
        assert_allclose(result.data["pair"], expected.pair)
        assert "9 rows with missing values" in repr(result)
    assert "weights" not in relabelled


def test_editing_a_table_changes_no_result():
    data = load_sample("trial").copy()
    result = cr.match("took ~ x1 + x2", data)
    before, matched = repr(result.balance()), result.data
    data.loc[:, "x1"] = matched.loc[:, "weights"] = 0.0
    assert repr(result.balance()) == before
    assert (result.data.weights == 1).all()


@pytest.mark.parametrize("method", ["mahalanobis", "propensity"])
def test_running_out_of_controls_is_reported(method):
    with pytest.warns(cr.CausalregWarning, match="too few controls"):
        result = cr.match("1 - took ~ x1 + x2", load_sample("trial"), method)
    assert len(result.data) == 2 * load_sample("trial").took.sum()
    assert "matched treated" in repr(result)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("took ~ x1", {"method": "nearest"}, "method must be one of"),
        ("took ~ x1", {"ratio": 1.5}, "ratio must be an integer"),
        ("took ~ x1", {"caliper": -1}, "caliper must be .* above 0"),
        ("took ~ x1", {"caliper": 1e-9}, "Widen"),
        ("took ~ x1", {"method": "exact"}, "cem"),
        ("took ~ x1", {"method": "cem", "ratio": 2}, "takes no ratio"),
        ("took ~ x1", {"method": "cem", "bins": {"x2": 3}}, "not a numeric covariate"),
        ("took ~ x1", {"method": "cem", "bins": "many"}, "cut points"),
        ("took ~ x1", {"bins": 3}, "cem"),
        ("g ~ x1", {}, "two arms"),
        ("took ~ x1 + cluster(id)", {}, "not clusters"),
        ("took ~ x1 + I(2 * took)", {}, "perfectly"),
        ("took ~ d1 + x2", {"method": "propensity"}, "perfectly"),
        ("took ~ I(0 * x1)", {}, "constant"),
    ],
)
def test_invalid_arguments_raise(formula, options, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.match(formula, load_sample("trial"), **options)


def test_a_column_is_never_overwritten(trial):
    with pytest.raises(cr.CausalregError, match="'pair'"):
        cr.match("treat ~ x1", trial)


def test_propensity_scores_are_a_logistic_regression(trial):
    scores = cr.match(
        "treat ~ x1 + g", trial.drop(columns="pair"), "propensity", 1, True
    ).propensity
    assert_allclose(scores, smf.logit("treat ~ x1 + g", trial).fit(disp=False).predict())
