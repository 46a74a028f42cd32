"""HTZ tests past the cost limit, against the exact moments that clubSandwich's values verify."""

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.cov import satterthwaite, wide_joint
from tests.support import assert_allclose

SLOPES = " + ".join(f"x{index}" for index in range(8))


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    cluster = rng.integers(150, size=600)
    columns = {
        f"x{index}": rng.normal(size=150)[cluster] + rng.standard_t(5, size=600)
        for index in range(8)
    }
    return pd.DataFrame(columns).assign(
        y=rng.normal(size=600),
        g=cluster,
        pair=cluster // 2,
        large=cluster // 5,
        w=rng.integers(1, 4, size=600),
    )


def fit_model(terms, data, weights=None):
    formula = f"y ~ {SLOPES} {terms}"
    return (cr.wls(formula, data, weights) if weights else cr.ols(formula, data)).fit()


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "terms", ["", "| pair", "+ cluster(g)", "+ cluster(large)", "+ cluster(g) | pair"]
)
def test_df_are_exact_when_every_cluster_is_sampled(terms, weights, data, monkeypatch):
    expected = fit_model(terms, data, weights).f_pvalue
    monkeypatch.setattr(satterthwaite, "_MAX_JOINT_COST", 0)
    assert_allclose(fit_model(terms, data, weights).f_pvalue, expected)


@pytest.mark.parametrize("terms", ["", "+ cluster(g)"])
def test_sampled_df_are_within_one_percent(terms, data, monkeypatch):
    hypothesis = SLOPES.replace(" +", ",")
    expected = fit_model(terms, data).f_test(hypothesis)
    monkeypatch.setattr(satterthwaite, "_MAX_JOINT_COST", 0)
    monkeypatch.setattr(wide_joint, "_MAX_PAIR_COST", 0)
    actual = fit_model(terms, data).f_test(hypothesis)
    assert actual.method == "HTZ F"
    assert_allclose(actual.df_denom, expected.df_denom, 0.01)


@pytest.mark.parametrize("terms", ["", "+ cluster(g)"])
def test_sampled_df_ignore_row_order_labels_and_units(terms, data, monkeypatch):
    monkeypatch.setattr(satterthwaite, "_MAX_JOINT_COST", 0)
    monkeypatch.setattr(wide_joint, "_MAX_PAIR_COST", 0)
    changed = data.sample(frac=1, random_state=1).assign(g=-data.g, x0=7 * data.x0 + 3)
    assert_allclose(fit_model(terms, changed).f_pvalue, fit_model(terms, data).f_pvalue)
