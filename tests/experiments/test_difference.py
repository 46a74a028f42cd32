import pickle
from itertools import combinations, product

import numpy as np
import pandas as pd
import polars as pl
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal, load_reference_values

R = load_reference_values("experiments")
DESIGNS = {
    "Standard": "simple",
    "Blocked": "blocked",
    "Clustered": "clustered",
    "Block-clustered": "blocked and clustered",
    "Matched-pair": "matched pairs",
    "Matched-pair clustered": "pairs of clusters",
}


@pytest.fixture
def data(trial):
    return trial.assign(
        coin=(trial.z1 > 0.3).astype(int),
        district=(trial.id - 1) // 6,
        arm=np.array(list("abc"))[trial.id % 3],
        couple=trial.index // 2,
        second=trial.index % 2,
    )


def format_case_id(case):
    return case["formula"] + ", weighted" * case["weighted"]


@pytest.mark.parametrize("case", R["differences"], ids=format_case_id)
def test_each_design_agrees_with_estimatr(data, case):
    weights = "w" if case["weighted"] else None
    fit = cr.difference_in_means(case["formula"], data, weights, df="residual")
    assert_allclose(cr.difference_in_means(case["formula"], data, weights).bse, case["se"])
    assert fit.design == DESIGNS[case["design"].removesuffix(" (weighted)")]
    for ours, theirs in (("params", "estimate"), ("bse", "se"), ("dof", "df"), ("pvalues", "p")):
        assert_allclose(getattr(fit, ours), case[theirs])


@pytest.mark.parametrize("case", R["lin"], ids=format_case_id)
def test_lin_agrees_with_lm_lin(data, case):
    clustered = "cluster" in case["formula"]
    options = None if clustered else {"df": "residual"}
    weights = "w" if case["weighted"] else None
    table = cr.lin(case["formula"], data, case["covariates"], weights, cov_kwds=options).tidy()
    table = table.head(np.size(case["se"]))
    for ours, theirs in (("estimate", "estimate"), ("std_error", "se"), ("df", "df")):
        assert_allclose(table[ours], case[theirs])


def test_nsw():
    fit = cr.difference_in_means("re78 ~ treat", cr.datasets.load("nsw"))
    assert (round(fit.params["treat"], 2), round(fit.bse["treat"], 2)) == (1794.34, 671.00)
    assert "simple" in repr(fit)
    assert_fits_equal(pickle.loads(pickle.dumps(fit)), fit)


def enumerate_estimates(shapes, effects):
    """Return the bias of the estimate and of its variance, for blocks of (size, treated)."""
    block = np.repeat(np.arange(len(shapes)), [size for size, _ in shapes])
    y0 = np.random.default_rng(0).normal(size=len(block)) + block
    tau, fits = np.asarray(effects, float)[block], []
    choices = [[np.isin(range(n), c) for c in combinations(range(n), k)] for n, k in shapes]
    for parts in product(*choices):
        treat = np.concatenate(parts)
        data = pd.DataFrame({"y": y0 + tau * treat, "treat": treat, "b": block})
        fit = cr.difference_in_means("y ~ treat + block(b)", data)
        fits.append((fit.values[0], fit.vcov[0, 0]))
    estimates, variances = np.transpose(fits)
    return estimates.mean() - tau.mean(), variances.mean() - estimates.var()


def test_hybrid_variance_has_the_bias_that_pashley_and_miratrix_derive():
    shapes = [(2, 1), (3, 1), (3, 2), (4, 2)]
    assert_allclose(enumerate_estimates(shapes, [2, 2, 2, -5]), [0, 0], atol=1e-12)
    sizes, effects = np.array([2, 3, 3]), np.array([1, 4, -2])
    factors = sizes**2 / (8 - 2 * sizes)
    bias = (8 / 12) ** 2 * factors @ (effects - sizes @ effects / 8) ** 2 / (8 + factors.sum())
    assert_allclose(enumerate_estimates(shapes, [*effects, 7]), [0, bias], atol=1e-12)


@pytest.mark.parametrize("shapes", [[(2, 1), (5, 1)], [(3, 1), (4, 2)], [(2, 1), (2, 1), (4, 1)]])
def test_blocks_that_the_hybrid_cannot_take_get_a_conservative_variance(shapes):
    bias, variance_bias = enumerate_estimates(shapes, np.zeros(len(shapes)))
    assert abs(bias) < 1e-12
    assert variance_bias > -1e-12


def test_arms_covary_through_the_control(data):
    for formula in ("y ~ g", "y ~ arm + cluster(id)"):
        ours, regression = (
            cr.difference_in_means(formula, data, "w"),
            cr.wls(formula, data, "w").fit(),
        )
        assert_allclose(ours.vcov, regression.vcov[1:, 1:])
        assert ours.names == regression.names[1:]
    triples = data.assign(k=data.index % 3, b=data.index // 3)
    y = data.y.to_numpy().reshape(-1, 3)
    fit = cr.difference_in_means("y ~ k + block(b)", triples)
    assert_allclose(fit.vcov, np.cov((y[:, 1:] - y[:, :1]).T) / 80)


def test_any_coding_of_the_treatment_and_any_table(data):
    expected = cr.difference_in_means("y ~ coin + block(g)", data)
    ordered = pd.Categorical.from_codes(data.coin, ["placebo", "drug", "unused"])
    for coin in (data.coin == 1, data.coin.map({0: "no", 1: "yes"}), ordered, data.coin * 3.0 + 1):
        assert_fits_equal(
            cr.difference_in_means("y ~ coin + block(g)", data.assign(coin=coin)), expected
        )
    assert_fits_equal(cr.difference_in_means("y ~ coin + block(g)", pl.from_pandas(data)), expected)
    assert_fits_equal(cr.difference_in_means("y + 1e9 ~ coin + block(g)", data), expected, 1e-6)
    flipped = cr.difference_in_means("y ~ relevel(factor(coin), '1') + block(g)", data)
    assert_allclose(flipped.params, -expected.params)


def test_missing_values_and_zero_weights_leave_together(data):
    gaps = data.assign(g=data.g.mask(data.index < 5), w=data.w.mask(data.index.isin([5, 6]), 0))
    fit = cr.difference_in_means("y ~ coin + block(g)", gaps, "w")
    assert_fits_equal(fit, cr.difference_in_means("y ~ coin + block(g)", data[7:], "w"))
    assert len(fit.about.dropped) == 2


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ coin + cluster(id)", "varies inside"),
        ("y ~ treat + block(g) + cluster(id)", "cannot cross blocks"),
        ("y ~ treat + block(id)", "only one arm"),
        ("y ~ treat + x1", "lin"),
        ("y ~ x1", "dose"),
        ("y ~ I(x1 * 0)", "only one arm"),
        ("y ~ treat | g", "block"),
        ("y ~ treat + cluster(id, year)", "one kind of unit"),
    ],
)
def test_a_design_that_cannot_be_is_refused(data, formula, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.difference_in_means(formula, data)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ I(id == 3) + cluster(id)", "y ~ I(x1 == -1.4555)"])
def test_one_treated_unit_has_no_standard_error(data, formula, weights):
    with pytest.warns(cr.CausalregWarning, match="not available"):
        fit = cr.difference_in_means(formula, data, weights)
    assert np.isfinite(fit.values).all()
    assert np.isnan([fit.bse, fit.pvalues]).all()


@pytest.mark.parametrize(
    "formula", ["0.1 * coin ~ coin", "0.1 * second + couple / 7 ~ second + block(couple)"]
)
def test_a_perfect_fit_has_no_test(data, formula):
    with pytest.warns(cr.CausalregWarning, match="no residual variation"):
        assert cr.difference_in_means(formula, data).pvalues.isna().all()


def test_icc_is_the_anova_estimator(data):
    from statsmodels.formula.api import ols

    table = cr.icc("y ~ treat + cluster(id)", data)
    for arm, rows in data.groupby("treat"):
        ratio, sizes, n = ols("y ~ C(id)", rows).fit().fvalue, rows.id.value_counts(), len(rows)
        rho = (ratio - 1) / (ratio + (n - (sizes**2).sum() / n) / (len(sizes) - 1) - 1)
        same = rows.id.to_numpy()[:, None] == rows.id.to_numpy()
        effect = (rho * same + (1 - rho) * np.eye(n)).sum() / n
        assert_allclose(table.loc[arm], [rho, effect, n / effect, n, 12])
    assert_allclose(cr.icc("y ~ cluster(id)", data[data.treat == 1]), table.loc[[1]])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ treat", "cluster variable"),
        ("y ~ treat + cluster(treat)", "only one cluster"),
        ("y ~ treat + cluster(x1:x2)", "one row"),
        ("treat ~ I(treat) + cluster(id)", "constant"),
    ],
)
def test_invalid_icc_formulas_raise(data, formula, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.icc(formula, data)


@pytest.mark.parametrize("weights", [None, "w"])
def test_resampling_tests_inherit_the_design(trial, weights):
    data, formula = trial.assign(b=trial.pair % 3), "y ~ treat + block(b) + cluster(id)"
    fit, regression = (
        cr.difference_in_means(formula, data, weights),
        cr.lin(formula, data, None, weights),
    )
    for test in (cr.randomization_test, cr.wild_bootstrap):
        found = test(fit, "treat", reps=99, seed=1)
        assert_allclose(found.estimate, fit.params["treat"])
        assert found.pvalue == test(regression, "treat", reps=99, seed=1).pvalue


def test_one_treated_row_is_tested_by_its_rank(trial):
    data = trial.iloc[:20].assign(treat=np.arange(20) == 4)
    with pytest.warns(cr.CausalregWarning):
        test = cr.randomization_test(cr.difference_in_means("y ~ treat", data), "treat")
    distances = (data.y - data.y.mean()).abs()
    assert_allclose(test.pvalue, (distances >= distances[4]).mean())
