"""The wild bootstrap and Romano–Wolf against refits of the dummy regression on the same draws."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

import causalreg as cr
from benchmarks.rejection_rates import few_clusters
from causalreg.cov.random_state import compute_row_sort_keys
from causalreg.resampling.result import invert_test
from causalreg.resampling.wild import bootstrap as wild
from causalreg.resampling.wild import scores as wild_scores
from tests.support import assert_allclose

SIGNS = np.array([-1.0, 1.0])
WEBB = np.array([-(1.5**0.5), -1, -(0.5**0.5), 0.5**0.5, 1, 1.5**0.5])


def draw_multipliers(units, reps, seed, support=SIGNS):
    return np.vstack(
        list(wild.iter_multipliers(support, units, reps, np.random.default_rng(seed), 7))
    )


def compute_refit_statistics(
    formula, data, term, units, draws, null=0.0, weights=None, factor=False
):
    """Return the sandwich t of a refit on each draw, and of the sample."""
    y, x = cr.design_matrices(formula, data)
    index, root = (
        list(x).index(term),
        np.sqrt(data[weights].to_numpy() if weights else np.ones(len(y))),
    )
    x, y = x.to_numpy() * root[:, None], (y - null * x[term]).to_numpy() * root
    others = np.delete(x, index, axis=1)
    fitted = others @ np.linalg.pinv(others, 1e-10) @ y
    outcomes = np.column_stack([y, fitted[:, None] + (y - fitted)[:, None] * draws[:, units].T])
    inverse = np.linalg.pinv(x, 1e-10)
    coefficients, members = inverse @ outcomes, np.unique(units)[:, None] == units
    scores = members @ (inverse[index, :, None] * (outcomes - x @ coefficients))
    t = coefficients[index] / np.linalg.norm(scores, axis=0)
    if factor:
        t /= np.sqrt(len(members) / (len(members) - 1) * (len(y) - 1) / (len(y) - x.shape[1]))
    return t[1:], t[0]


def compute_expected_pvalue(t, observed):
    return (1 + np.sum(np.abs(t) >= abs(observed) * (1 - 1e-9))) / (1 + len(t))


def encode_labels(column):
    return pd.factorize(column, sort=True)[0]


def get_draw_statistics(test, null):
    return test.pvalue_at.__self__.compute_statistics(null)[0]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("effects", ["", "id", "year", "pair", "id + year", "year + g + pair"])
@pytest.mark.parametrize("clustered", [True, False])
def test_equals_refits(trial, effects, weights, clustered):
    formula = "y ~ x1 + x2" + " + cluster(id)" * clustered + (effects and f" | {effects}")
    fit = (cr.wls(formula, trial, weights) if weights else cr.ols(formula, trial)).fit()
    dummies = "y ~ x1 + x2" + "".join(f" + C({name})" for name in effects.split(" + ") if name)
    units = encode_labels(trial["id"] if clustered else compute_row_sort_keys(fit.solution))
    draws, test = (
        draw_multipliers(units.max() + 1, 99, 3),
        cr.wild_bootstrap(fit, "x1", reps=99, seed=3),
    )
    assert_allclose(test.statistic, fit.with_cov("CR1" if clustered else "HC1").tvalues["x1"])
    for null in (0.0, fit.params["x1"] + fit.bse["x1"]):
        t, observed = compute_refit_statistics(dummies, trial, "x1", units, draws, null, weights)
        assert_allclose(get_draw_statistics(test, null), t, 1e-7)
        assert test.pvalue_at(null) == compute_expected_pvalue(t, observed)
    assert test.pvalue == test.pvalue_at(0)


def test_equals_refits_when_effects_are_solved_iteratively():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["x", "y"])
    data = data.assign(a=np.arange(3000) % 700, b=rng.permutation(3000) % 650)
    data["id"] = rng.integers(15, size=3000)
    fit = cr.ols("y ~ x + cluster(id) | a + b", data).fit("CR1")
    test, null_fit = cr.wild_bootstrap(fit, "x", 20, 1), cr.ols("y ~ 1 | a + b", data).fit("HC1")
    factor = fit.tvalues["x"] / (test.estimate / test.pvalue_at.__self__.std_error)
    for draw, t in zip(draw_multipliers(15, 3, 1), get_draw_statistics(test, 0)):
        resampled = data.assign(y=null_fit.resid * draw[data["id"]])
        assert_allclose(
            t * factor, cr.ols(fit.model.formula, resampled).fit("CR1").tvalues["x"], 1e-6
        )


def test_gls_equals_refits_on_whitened_rows(trial):
    ids = trial["id"].to_numpy()
    omega = np.eye(len(ids)) + 0.5 * (ids[:, None] == ids)
    white = np.linalg.solve(np.linalg.cholesky(omega), trial[["y", "x1"]].assign(one=1))
    data = pd.DataFrame(white, columns=["y", "x1", "one"])
    test = cr.wild_bootstrap(cr.gls("y ~ x1 + cluster(id)", trial, omega).fit(), "x1", 50, 1)
    t = compute_refit_statistics(
        "y ~ 0 + one + x1", data, "x1", encode_labels(ids), draw_multipliers(ids.max(), 50, 1)
    )[0]
    assert_allclose(get_draw_statistics(test, 0), t, 1e-7)
    with pytest.raises(cr.CausalregError, match="Ω correlates"):
        cr.wild_bootstrap(cr.gls("y ~ x1", trial, omega).fit(), "x1")


def test_interval_ends_where_refits_start_to_reject(trial):
    few = trial[trial["id"] <= 8]
    test = cr.wild_bootstrap(cr.ols("y ~ treat + x1 + cluster(id)", few).fit(), "treat", 999, 5)
    assert "Webb" in repr(test)
    draws = draw_multipliers(8, 999, 5, WEBB)
    for end, outward in zip(test.conf_int(0.1), (-1e-6, 1e-6)):
        inside, outside = (
            compute_expected_pvalue(
                *compute_refit_statistics(
                    "y ~ treat + x1", few, "treat", encode_labels(few["id"]), draws, end + step
                )
            )
            for step in (-outward, outward)
        )
        assert inside > 0.1 >= outside


def test_few_possible_draws_are_enumerated_and_may_reject_nothing(trial):
    few = trial[trial["id"] <= 5]
    fit = cr.ols("y ~ x1 + cluster(id)", few).fit()
    test = cr.wild_bootstrap(fit, "x1", distribution="rademacher")
    draws = np.array(list(itertools.product(SIGNS, repeat=5)))
    t, observed = compute_refit_statistics("y ~ x1", few, "x1", encode_labels(few["id"]), draws)
    assert (test.exact, test.reps) == (True, 32)
    assert test.pvalue == np.mean(np.abs(t) >= abs(observed) - 1e-9)
    assert test.conf_int() == (-np.inf, np.inf)


def test_inversion_spans_gaps_and_may_be_open_on_one_side():
    low, high = invert_test(lambda null: float(null < 1 or 3 < null < 4.2), 0, 1, 0.05)
    assert low == -np.inf
    assert_allclose(high, 4.2)


@pytest.mark.parametrize("rest", ["", " | g + h", " + cluster(name) | year", " + cluster(name:h)"])
def test_seed_fixes_result_whatever_the_row_order_or_batch_size(trial, rest, monkeypatch):
    data = trial.assign(name="s" + trial["id"].astype(str), y=trial["y"].round())

    def run_test(rows):
        fit = cr.ols("y ~ treat" + rest, rows).fit()
        test = cr.wild_bootstrap(fit, "treat", 199, seed=1)
        return test.pvalue, *test.conf_int()

    expected = run_test(data)
    monkeypatch.setattr(wild, "compute_batch_size", lambda *arguments: 3)
    monkeypatch.setattr(wild_scores, "_MAX_DENSE_UNITS", 0)
    assert_allclose(run_test(data.sample(frac=1, random_state=0).reset_index(drop=True)), expected)


@pytest.mark.parametrize("rest", ["", " | year", " + cluster(id) | year"])
def test_frequency_weights_equal_repeated_rows(trial, rest):
    formula = "y ~ treat + x1" + rest
    fits = (
        cr.wls(formula, trial, "f", True),
        cr.ols(formula, trial.loc[trial.index.repeat(trial.f)]),
    )
    first, second = (cr.wild_bootstrap(model.fit(), "treat", 199, 2).tidy() for model in fits)
    pd.testing.assert_frame_equal(first, second)


def test_restrictions_factors_and_collinear_columns(trial):
    def run_test(formula, hypothesis, **options):
        return cr.wild_bootstrap(cr.ols(formula, data).fit(), hypothesis, 199, 0, **options)

    data = trial.assign(on=trial["treat"] == 1)
    plain = run_test("y ~ treat + x1 + cluster(id)", "treat")
    assert run_test("y ~ on + x1", "on", cluster="id").pvalue == plain.pvalue
    with pytest.warns(cr.CausalregWarning, match="collinear"):
        assert run_test("y ~ x1 + I(2 * x1) + treat + cluster(id)", "treat").pvalue == plain.pvalue
    both = run_test("y ~ treat + x1 + cluster(id)", "treat + x1 = 1")
    assert both.pvalue == run_test("y ~ treat + I(x1 - treat) + cluster(id)", "treat = 1").pvalue
    assert pickle.loads(pickle.dumps(plain)).conf_int() == plain.conf_int()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ treat", {"hypothesis": "traet"}, "Did you mean 'treat'"),
        ("y ~ treat + x1", {"hypothesis": "treat, x1"}, "one restriction"),
        ("y ~ treat", {"reps": 0}, "reps must"),
        ("y ~ treat", {"seed": "a"}, "seed must"),
        ("y ~ treat", {"distribution": "normal"}, "distribution must"),
        ("y ~ treat + cluster(id, year)", {}, "one cluster variable"),
        ("y ~ I(id == 1) + cluster(id)", {"hypothesis": "I(id == 1)"}, "randomization_test"),
    ],
)
def test_invalid_arguments_raise(trial, formula, options, message):
    model = cr.ols(formula, trial)
    with pytest.raises(cr.CausalregError, match=message):
        cr.wild_bootstrap(model.fit("classical"), **{"hypothesis": "treat", **options})


@pytest.mark.parametrize(
    ("make_fit", "message"),
    [
        (lambda data: cr.ols("y ~ x1", data), "fitted regression"),
        (lambda data: cr.ols("y ~ x1", data).fit(cr.cov.HAC(2)), "HAC.*independent"),
        (lambda data: cr.iv("y ~ x1 + [d1 ~ z1]", data).fit(), "only the endogenous"),
        (lambda data: cr.eiv("y ~ x1", data, reliability={"x1": 0.9}).fit(), "after eiv"),
    ],
    ids=["model", "HAC", "iv", "eiv"],
)
def test_unsupported_fits_raise(trial, make_fit, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.wild_bootstrap(make_fit(trial), "x1")


OUTCOMES = ["y", "d1", "d2", "z1", "x2"]


@pytest.mark.parametrize(
    ("method", "statsmodels_method"), [("Holm", "holm"), ("Benjamini–Hochberg", "fdr_bh")]
)
def test_stepwise_methods_match_statsmodels(trial, method, statsmodels_method):
    fits = [cr.ols(f"{y} ~ treat + x1", trial).fit() for y in OUTCOMES]
    adjusted = cr.adjust_pvalues(fits, "treat", method)
    assert list(adjusted.index) == OUTCOMES
    assert_allclose(
        adjusted,
        multipletests([fit.pvalues["treat"] for fit in fits], method=statsmodels_method)[1],
    )
    both = cr.adjust_pvalues(dict(enumerate(fits)), ["treat", "x1"], method)
    assert_allclose(
        both,
        multipletests(np.ravel([fit.pvalues[1:] for fit in fits]), method=statsmodels_method)[1],
    )


def test_romano_wolf_equals_refits_on_different_samples(trial):
    samples = [trial, trial[trial["id"] != 3], trial[::-1], trial[trial["year"] > 2001], trial]
    fits = [cr.ols(f"{y} ~ treat + cluster(id)", d).fit() for y, d in zip(OUTCOMES, samples)]
    draws = draw_multipliers(trial["id"].max(), 299, 4)
    found = [
        compute_refit_statistics(
            f"{y} ~ treat", d, "treat", d["id"].to_numpy() - 1, draws, factor=True
        )
        for y, d in zip(OUTCOMES, samples)
    ]
    t, observed = np.abs([t for t, _ in found]), np.abs([t for _, t in found])
    steps = np.array(
        [compute_expected_pvalue(t[observed <= own].max(axis=0), own) for own in observed]
    )
    expected = [steps[observed >= own].max() for own in observed]
    assert_allclose(cr.adjust_pvalues(fits, "treat", "romano-wolf", reps=299, seed=4), expected)


def test_romano_wolf_charges_nothing_for_a_repeated_test(trial):
    fits = [cr.ols("z1 ~ treat", rows).fit() for rows in (trial, trial[::-1])]
    alone = cr.wild_bootstrap(fits[0], "treat", 499, 1).pvalue
    assert_allclose(
        cr.adjust_pvalues(fits, "treat", "romano_wolf", reps=499, seed=1), [alone, alone]
    )


@pytest.mark.parametrize(
    ("fit_count", "term", "method", "message"),
    [
        (2, "treat", "hlom", "Did you mean 'holm'"),
        (0, "treat", "holm", "list or a dict"),
        (2, "x9", "holm", "no coefficient"),
        (2, "treat", "rw", "same cluster variable"),
    ],
)
def test_invalid_adjustment_arguments_raise(trial, fit_count, term, method, message):
    formulas = ["y ~ treat", "y ~ treat + cluster(id)"][:fit_count]
    with pytest.raises(cr.CausalregError, match=message):
        cr.adjust_pvalues([cr.ols(formula, trial).fit() for formula in formulas], term, method)


def test_factor_name_selects_its_only_coefficient(trial):
    data = trial.assign(arm=trial.treat.map({0: "a", 1: "b"}))
    fit = cr.difference_in_means("y ~ arm", data)
    assert cr.adjust_pvalues(fit, "arm").iloc[0] == fit.pvalues["arm[T.b]"]


def test_the_manuals_rejection_rates_come_from_the_script():
    manual = (Path(__file__).parents[2] / "docs" / "few-clusters.md").read_text("utf-8")
    row = next(line for line in manual.splitlines() if line.startswith("| 6 | unequal"))
    stated = np.array([float(cell.strip(" %")) / 100 for cell in row.split("|")[3:-1]])
    rng, count = np.random.default_rng([6, False]), 400  # the first of the script's experiments
    sizes = few_clusters.make_cluster_sizes(6, False)
    rates = np.mean(
        [np.array(few_clusters.compute_pvalues(sizes, rng)) <= 0.05 for _ in range(count)], 0
    )
    assert (abs(rates - stated) < 3 * np.sqrt(stated * (1 - stated) / count)).all()
