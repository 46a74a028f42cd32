"""The randomization test against refits on the same assignments."""

import pickle
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.resampling.randomization.hypothesis import build_sharp_null
from tests.support import assert_allclose


def make_trial(clusters=12, seed=0):
    rng = np.random.default_rng(seed)
    ids = rng.permutation(np.repeat(np.arange(clusters), rng.integers(2, 15, clusters)))
    n = len(ids)
    data = pd.DataFrame({"id": ids, "b": ids % 3, "pair": ids // 2, "x": rng.normal(size=n)})
    data["treat"] = (ids + ids // 6) % 2
    data["z"] = rng.permutation(n) % 3 // 2
    data["g"], data["h"] = rng.integers(4, size=n), rng.integers(3, size=n)
    data["arm"] = np.array(["c", "a", "b"])[rng.permutation(n) % 3]
    data["dose"] = np.array([0.5, 1, 4])[rng.permutation(n) % 3]
    data["flag"], data["post"], data["t"] = data.z == 1, rng.permutation(n) % 2, np.arange(n)
    data["w"], data["copies"] = rng.uniform(0.3, 4, n), rng.integers(1, 4, n)
    data["lone"] = (np.arange(n) == 0) * 1
    data["y"] = data.x + rng.normal(size=clusters)[ids] + rng.normal(size=n) * (1 + data.z)
    return data


def fit_formula(formula, data, kind=None, weights=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cr.CausalregWarning)
        if " with " in formula:
            formula, covariates = formula.split(" with ")
            return cr.lin(formula, data, covariates, weights)
        return (cr.wls(formula, data, weights) if weights else cr.ols(formula, data)).fit(kind)


def assert_draws_equal_refits(formula, name, kind=None, weights=None, data=None, reps=4, null=0.7):
    """Compare each draw's t with that of a refit on the outcomes that the null implies."""
    data = make_trial() if data is None else data
    fit, column = fit_formula(formula, data, kind, weights), name.split("[")[0]
    sharp_null = build_sharp_null(fit, name, True)[0]
    term, treatment = fit.names[sharp_null.column_index], sharp_null.counterfactual.treatment
    assigned = sharp_null.scheme.draw_assignments(reps, np.random.default_rng(1))
    first, second, outcome_variance, covariance, column_variance = sharp_null.compute_moments(
        assigned
    )
    null_offset = sharp_null.estimate - null
    actual = (first + null_offset * second) / np.sqrt(
        outcome_variance + 2 * null_offset * covariance + null_offset**2 * column_variance
    )
    y, expected = data.y - null * fit.model.exog[:, sharp_null.column_index], []
    for row in assigned:
        arms = treatment.arms.levels[
            sharp_null.counterfactual.expand_to_rows(sharp_null._get_unit_arms(row))
        ]
        new = data.assign(y=y, **{column: arms.to_numpy()})
        expected.append(fit_formula(formula, new, kind, weights).tvalues[term])
    assert np.isfinite(expected).any()
    assert_allclose(actual, expected, 1e-8, 1e-10)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("kind", ["classical", "HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("right", ["z", "z * x + lone", "z + x + block(b) | g + h"])
def test_row_assignments_equal_refits(right, kind, weights):
    assert_draws_equal_refits(f"y ~ {right}", "z", kind, weights)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("kind", ["HC2", "CR0", "CR1", "CR2", "CR3"])
@pytest.mark.parametrize(
    "right",
    [
        "treat",
        "treat * x + lone",
        "treat + x + block(pair)",
        "treat + x + block(b) | g",
        "treat:post + x | id + post",
    ],
)
def test_cluster_assignments_equal_refits(right, kind, weights):
    assert_draws_equal_refits(f"y ~ {right} + cluster(id)", "treat", kind, weights, reps=3)


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("y ~ z + x + I(z * x) + offset(w)", "z"),
        ("y ~ flag * center(x) + flag * C(h)", "flag"),
        ("y ~ C(z) + x + I(2 * x)", "z"),
        ("y ~ arm * x + block(b)", "arm[T.c]"),
        ("y ~ dose * x", "dose"),
        ("y ~ dose + I(dose^2)", "dose"),
        ("y ~ w * x + block(b)", "w"),
        ("y ~ 0 + z + x", "z"),
    ],
)
def test_treatment_codings_equal_refits(formula, name):
    assert_draws_equal_refits(formula, name)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("y ~ z with x + C(g)", "z"),
        ("y ~ z with start + t + end", "z"),
        ("y ~ arm + block(b) with x", "arm[T.b]"),
        ("y ~ treat + block(b) + cluster(id) with x", "treat"),
        ("y ~ treat + block(pair) + cluster(id) with x", "treat"),
    ],
)
def test_lin_equals_refits(formula, name, weights):
    data = make_trial().assign(start=lambda d: 1.7e9 + 100 * d.x, end=lambda d: d.start + d.t)
    assert_draws_equal_refits(formula, name, weights=weights, data=data, reps=3)


def test_many_clusters():
    assert_draws_equal_refits("y ~ treat * x + cluster(id)", "treat", data=make_trial(150))


def test_other_kinds_are_refitted():
    assert_draws_equal_refits("y ~ z + x | g", "z", cr.cov.HAC(2, time="t"))
    assert_draws_equal_refits("y ~ treat + x + cluster(id)", "treat", cr.cov.CR1("pair"))


def compute_exact_pvalue(formula, data, assignments, null=0.0, statistic="tvalues"):
    def value(treated):
        new = data.assign(treat=data.id.isin(treated) * 1, y=data.y - null * data.treat)
        return abs(getattr(fit_formula(formula, new), statistic)["treat"])

    observed = value(data.id[data.treat == 1])
    return np.mean([value(treated) >= observed * (1 - 1e-9) for treated in assignments])


def test_exact_pvalue_and_interval():
    data, formula = make_trial(6), "y ~ treat + x + cluster(id)"
    test = cr.randomization_test(fit_formula(formula, data), "treat", reps=20)
    assignments = list(combinations(range(6), 3))
    assert test.exact and test.reps == 20
    assert_allclose(test.pvalue, compute_exact_pvalue(formula, data, assignments))
    for end, outward in zip(test.conf_int(0.25), (-1e-5, 1e-5)):
        assert compute_exact_pvalue(formula, data, assignments, end - outward) > 0.25
        assert compute_exact_pvalue(formula, data, assignments, end + outward) <= 0.25
    assert test.conf_int(0.05) == (-np.inf, np.inf)  # an assignment always ties with its mirror


def test_one_treated_cluster_uses_the_plain_estimate():
    data, formula = (
        make_trial().assign(treat=lambda d: (d.id == 4) * 1),
        "y ~ treat + x + cluster(id)",
    )
    expected = compute_exact_pvalue(
        formula, data, [[unit] for unit in range(12)], statistic="params"
    )
    for kind, scale in ((None, 1), ("CR1", 1e-12)):
        test = cr.randomization_test(
            fit_formula(formula, data.assign(y=data.y * scale), kind), "treat"
        )
        assert_allclose([test.pvalue, test.reps, test.statistic], [expected, 12, test.estimate])
        assert "plain estimate" in str(test)


def test_lady_tasting_tea():
    cups = pd.DataFrame({"milk": [1] * 4 + [0] * 4, "said": [1, 1, 1, 0, 1, 0, 0, 0]})
    assert_allclose(cr.randomization_test(fit_formula("said ~ milk", cups), "milk").pvalue, 34 / 70)
    perfect = fit_formula("said ~ milk", cups.assign(said=cups.milk))
    assert_allclose(cr.randomization_test(perfect, "milk").pvalue, 2 / 70)
    assert (
        cr.randomization_test(fit_formula("said ~ milk", cups.assign(said=3)), "milk").pvalue == 1
    )


def test_assignments_without_an_estimate_are_left_out():
    data = pd.DataFrame({"treat": [1, 0] * 3, "x": [1] * 3 + [0] * 3, "y": [3, 1, 4, 1, 5, 9]})
    test = cr.randomization_test(fit_formula("y ~ treat + x", data), "treat")
    assert test.reps == 18 and "2 assignments of 20" in str(test)


def test_frequency_weights_equal_repeated_rows():
    data = make_trial()
    repeated = data.loc[data.index.repeat(data.copies)]
    for formula, name in (("y ~ z + x", "z"), ("y ~ treat + block(b) + cluster(id)", "treat")):
        fits = cr.wls(formula, data, "copies", frequency=True).fit(), fit_formula(formula, repeated)
        tests = [cr.randomization_test(fit, name, 99, seed=3) for fit in fits]
        assert_allclose(*[(test.pvalue, *test.conf_int(0.2)) for test in tests])


def test_inverse_probability_weights_follow_the_assignment():
    data = make_trial(7).assign(treat=lambda d: (d.id < 2) * 1)
    formula, statistics = "y ~ treat + x + cluster(id)", []
    for treated in combinations(range(7), 2):
        new = data.assign(treat=data.id.isin(treated) * 1)
        new["w"] = np.where(new.treat, 7 / 2, 7 / 5)
        statistics.append(abs(fit_formula(formula, new, weights="w").tvalues["treat"]))
    fit = fit_formula(formula, data.assign(w=np.where(data.treat, 7 / 2, 7 / 5)), weights="w")
    test = cr.randomization_test(fit, "treat")
    assert_allclose(test.pvalue, np.mean(np.array(statistics) >= statistics[0]))
    assert "follow each assignment" in str(test)


def test_large_offsets_change_nothing():
    data = make_trial(10)
    shifted = data.assign(x=1e9 + 1e3 * data.x, y=1e6 + data.y)
    tests = [
        cr.randomization_test(fit_formula("y ~ treat + x + cluster(id)", d), "treat")
        for d in (data, shifted)
    ]
    assert_allclose(*[(test.pvalue, *test.conf_int()) for test in tests], 1e-6)


def test_a_seed_fixes_a_result_that_pickles():
    fit = fit_formula("y ~ z + x", make_trial())
    test = cr.randomization_test(fit, "z", 199, seed=5, null=0.2)
    again = pickle.loads(pickle.dumps(cr.randomization_test(fit, "z", 199, seed=5)))
    assert (test.pvalue, test.conf_int()) == (again.pvalue_at(0.2), again.conf_int())
    assert_allclose(test.pvalue * 200, round(test.pvalue * 200))
    assert_allclose(again.statistic, fit.tvalues["z"])


@pytest.mark.parametrize(
    ("formula", "name", "message"),
    [
        ("y ~ z + cluster(id)", "z", "varies inside"),
        ("y ~ treat + cluster(id, g)", "treat", "one kind of unit"),
        ("y ~ treat + block(g) + cluster(id)", "treat", "cross blocks"),
        ("y ~ treat", "traet", "Did you mean 'treat'"),
        ("y ~ treat * x", "treat:x", "interaction"),
        ("y ~ arm", "arm", r"arm\[T.b\]"),
        ("y ~ 0 + flag", "flag", "No single coefficient"),
        ("y ~ treat | id", "treat", "collinear"),
        ("y ~ treat + I(1 - treat)", "treat", "collinear"),
        ("y ~ I(x > 0) + x", "I(x > 0)", "column of its own"),
        ("y - z ~ z", "z", "only regressors"),
        ("y ~ z", 3, "in text"),
    ],
)
def test_invalid_treatments_raise(formula, name, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.randomization_test(fit_formula(formula, make_trial()), name, 9)


@pytest.mark.parametrize(
    ("make_fit", "message"),
    [
        (lambda data: cr.iv("y ~ [treat ~ id]", data).fit(), "not available after iv"),
        (lambda data: cr.eiv("y ~ treat + x", data, reliability={"x": 0.9}).fit(), "after eiv"),
        (lambda data: cr.ols("y ~ treat", data), "fitted regression"),
        (lambda data: cr.ols("y ~ treat", data).fit(cr.cov.CR1("id")), r"put cluster\(\) in"),
    ],
    ids=["iv", "eiv", "model", "groups"],
)
def test_unsupported_fits_raise(make_fit, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.randomization_test(make_fit(make_trial()), "treat")


@pytest.mark.parametrize(
    ("name", "value"), [("reps", 0), ("seed", "a"), ("null", np.nan), ("statistic", "F")]
)
def test_invalid_arguments_raise(name, value):
    with pytest.raises(cr.CausalregError, match=f"{name} must be"):
        cr.randomization_test(fit_formula("y ~ treat", make_trial()), "treat", **{name: value})
