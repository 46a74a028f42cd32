"""evaluate_design against refits, and against the closed forms."""

import warnings
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import special

import causalreg as cr
from causalreg.cov.registry import resolve_kind
from causalreg.resampling.assignments.simulation import read_experiment
from tests.support import assert_allclose

KINDS = ["classical", "HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "CR2", "CR3"]


def make_potential_outcomes(sizes, treated, seed=0):
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(len(sizes)), sizes)
    x, shocks = rng.normal(size=len(ids)), rng.normal(size=len(sizes))[ids]
    y0 = x + shocks + rng.normal(size=len(ids))
    y1 = 1 + 2 * y0 + rng.normal(size=len(ids))
    data = pd.DataFrame({"id": ids, "b": ids % 2, "x": x, "y0": y0, "y1": y1})
    return data.assign(treat=(ids < treated) * 1, g=rng.integers(3, size=len(ids)))


def refit_with_kinds(formula, data, kinds):
    """Return each kind's estimate, variance and df."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cr.CausalregWarning)
        fit = cr.ols(formula, data.assign(y=np.where(data.treat, data.y1, data.y0))).fit()
        fits = [fit.with_cov(kind) for kind in kinds]
    return np.array([[f.params["treat"], f.bse["treat"] ** 2, f.dof["treat"]] for f in fits])


def test_enumeration_equals_refits():
    data = make_potential_outcomes([3, 5, 2, 4, 6, 3, 4, 2], 4)
    formula = "y ~ treat + x + block(b) + cluster(id)"
    assignments = product(combinations([0, 2, 4, 6], 2), combinations([1, 3, 5, 7], 2))
    draws = [
        refit_with_kinds(formula, data.assign(treat=data.id.isin(a + b) * 1), KINDS)
        for a, b in assignments
    ]
    estimates, variances, df = np.transpose(draws, (2, 0, 1))
    effect, margin = (data.y1 - data.y0).mean(), special.stdtrit(df, 0.9) * np.sqrt(variances)
    table = cr.evaluate_design(formula, data, alpha=0.2)
    assert table.index.tolist() == KINDS and table.attrs["exact"] and (table.reps == 36).all()
    assert_allclose(table.bias, estimates.mean(axis=0) - effect)
    assert_allclose(table.variance_bias, variances.mean(axis=0) - estimates.var(axis=0))
    assert_allclose(table.coverage, (abs(estimates - effect) < margin).mean(axis=0))
    assert_allclose(table.power, (abs(estimates) > margin).mean(axis=0))


@pytest.mark.parametrize(
    ("formula", "resampling"),
    [
        ("y ~ treat * x + block(b) + cluster(id) | g", False),
        ("y ~ treat * center(x) + C(g) + block(b) + cluster(id)", True),
        ("y ~ treat * x + cluster(id)", True),
        ("y ~ treat * scale(x) + block(b)", True),
    ],
)
def test_each_draw_equals_a_refit(formula, resampling):
    data, rng = make_potential_outcomes([3, 5, 2, 9, 6, 3, 4, 2, 7, 4], 4), np.random.default_rng(0)
    experiment = read_experiment(formula, data, ("y0", "y1"), None, None, resampling, rng)
    scheme, clustered = experiment.scheme, "cluster" in formula
    kinds, units = KINDS if clustered else KINDS[:5], data.id if clustered else data.index
    assigned = scheme.draw_assignments(3, rng)
    unit_indices = scheme.resample_units(3, rng) if resampling else None
    actual = experiment.estimate_draws(
        [resolve_kind(kind, None) for kind in kinds], assigned, unit_indices
    )
    for index, arms in enumerate(assigned):
        units_in_draw = unit_indices[index] if resampling else range(len(arms))
        rows = [
            data[units == unit].assign(id=k, treat=arms[k]) for k, unit in enumerate(units_in_draw)
        ]
        assert_allclose(actual[..., index], refit_with_kinds(formula, pd.concat(rows), kinds))


def test_hc2_is_conservative_for_the_sate_by_the_variance_of_the_effects_over_n():
    data = make_potential_outcomes([1] * 12, 4)
    table = cr.evaluate_design("y ~ treat", data)
    assert table.reps["HC2"] == 495
    assert_allclose(table.bias, 0, atol=1e-13)
    assert_allclose(table.variance_bias["HC2"], (data.y1 - data.y0).var() / 12, 1e-10)
    data = make_potential_outcomes([1] * 40, 12)
    row = cr.evaluate_design("y ~ treat", data, reps=40_000, seed=1, kinds="HC2").loc["HC2"]
    assert abs(row.variance_bias - (data.y1 - data.y0).var() / 40) < 3 * row.variance_bias_se
    assert row.variance_bias > 5 * row.variance_bias_se


def is_within_monte_carlo_error(row, expected):
    """Assert agreement within a Monte Carlo error that is small beside a non-zero bias."""
    assert abs(row.variance_bias - expected) < 3 * row.variance_bias_se
    assert not expected or abs(expected) > 10 * row.variance_bias_se


def test_pate_reproduces_the_bias_of_the_classical_ehw_and_hc2_variances():
    data = make_potential_outcomes([1] * 15, 4)
    table = cr.evaluate_design("y ~ treat", data, estimand="PATE", reps=40_000, seed=1)
    arms = (4, 11, data.y1.var(ddof=0), data.y0.var(ddof=0))
    is_within_monte_carlo_error(table.loc["classical"], cr.theory.classical_bias(*arms))
    is_within_monte_carlo_error(table.loc["HC0"], cr.theory.ehw_bias(*arms))
    is_within_monte_carlo_error(table.loc["HC2"], 0)
    assert abs(table.bias["HC2"]) < 3 * table.bias_se["HC2"]


def test_pate_reproduces_the_bias_of_the_cluster_variance():
    data = make_potential_outcomes([5] * 10, 4)
    options = {"estimand": "PATE", "reps": 20_000, "seed": 1, "kinds": ["CR0", "CR2"]}
    table = cr.evaluate_design("y ~ treat + cluster(id)", data, **options)
    spread = data.groupby("id")[["y1", "y0"]].mean().var(ddof=0)
    is_within_monte_carlo_error(table.loc["CR0"], cr.theory.cluster_bias(4, 6, *spread))
    is_within_monte_carlo_error(table.loc["CR2"], 0)


def test_a_share_stands_in_for_the_treatment_column():
    data, formula = make_potential_outcomes([2] * 8, 2), "y ~ treat + block(b) + cluster(id)"
    before, expected = data.copy(), cr.evaluate_design(formula, data)
    assert_allclose(cr.evaluate_design(formula, data.drop(columns="treat"), share=0.25), expected)
    assert_allclose(
        cr.evaluate_design(formula, data.assign(treat=7, y="text"), share=0.25), expected
    )
    assert cr.evaluate_design(formula, data.drop(columns="treat")).reps["CR2"] == 36
    labelled = data.assign(treat=np.where(data.treat, "drug", "control"))
    assert_allclose(
        cr.evaluate_design(formula, labelled, [data.y0[::-1], data.y1.to_numpy()]), expected
    )
    pd.testing.assert_frame_equal(data, before)


def test_a_seed_fixes_each_kind_whatever_the_others():
    data, formula = make_potential_outcomes([4] * 30, 10), "y ~ treat + cluster(id)"
    for estimand in ("SATE", "PATE"):
        options = {"estimand": estimand, "reps": 700, "seed": 2}
        every = cr.evaluate_design(formula, data, **options)
        assert_allclose(
            cr.evaluate_design(formula, data, kinds="CR2", **options), every.loc[["CR2"]]
        )


def test_missing_values_and_missing_standard_errors_are_reported():
    data = make_potential_outcomes([3] * 6, 1)
    data.loc[4, "y1"] = np.nan
    with pytest.warns(cr.CausalregWarning, match="1 row with missing"):
        table = cr.evaluate_design("y ~ treat + cluster(id)", data)
    assert table.reps["CR2"] == 0 and np.isnan(table.coverage["CR2"]) and table.reps["CR1"] == 6


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("log(y) ~ treat", {}, "plain name"),
        ("y ~ treat", {"outcomes": ("y0", "y2")}, "no column 'y2'"),
        ("y ~ treat", {"outcomes": "y0"}, "a pair"),
        ("y ~ treat", {"estimand": "ATT"}, "estimand"),
        ("y ~ treat", {"kinds": "CR2"}, "needs clusters"),
        ("y ~ treat", {"alpha": 5}, "alpha"),
        ("y ~ traet", {}, "Did you mean 'treat'"),
        ("y ~ g", {}, "3 arms"),
        ("y ~ b + I(x > 0)", {}, "could be the treatment"),
        ("y ~ treat | g", {"estimand": "PATE"}, "as terms"),
        ("y ~ treat * poly(x, 2)", {"estimand": "PATE"}, "learns from the sample"),
        ("y ~ treat + block(id)", {}, "collinear"),
    ],
)
def test_invalid_arguments_raise(formula, options, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.evaluate_design(formula, make_potential_outcomes([4] * 8, 4), **options)
