"""The map in docs/lectures.md, and the lecture topics that no other test covers.

Expected values come from formulas written out here, or from how the data were simulated.
"""

import ast
import re
from itertools import permutations, product
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalreg as cr
from tests.support import assert_allclose

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "lectures.md").read_text("utf-8")
ROWS = [
    line[2:-1].split(" |")[:4]
    for line in PAGE.splitlines()
    if line.startswith("| ") and not line.startswith("| Heading")
]


def find_code_spans(cell):
    return re.findall(r"`([^`]+)`", cell)


def test_every_row_names_tests_and_notebooks_that_exist():
    assert ROWS
    for heading, _, tests, notebooks in ROWS:
        assert find_code_spans(tests), heading
        for test in find_code_spans(tests):
            path, name = test.split("::")
            module = ast.parse((ROOT / path).read_text("utf-8"))
            assert name in {getattr(node, "name", None) for node in module.body}, test
        for number in re.findall(r"\d+", notebooks):
            assert list((ROOT / "notebooks").glob(f"{number}-*.ipynb")), heading


def test_every_call_on_the_page_runs():
    matplotlib.use("agg")
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], names)
    for heading, calls, *_ in ROWS:
        assert find_code_spans(calls), heading
        for call in find_code_spans(calls):
            eval(compile(call, heading, "eval"), names)
    plt.close("all")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def data(rng):
    """Twelve clusters of five rows, four of them treated."""
    x, cluster = rng.normal(size=60), np.arange(60) // 5
    treat = (cluster < 4).astype(int)
    y = treat * x + rng.normal(size=12)[cluster] + (1 + treat) * rng.normal(size=60)
    return pd.DataFrame({"y": y, "treat": treat, "x": x, "id": cluster})


def stack_columns(data):
    """The design matrix of `treat * x`."""
    return np.column_stack([np.ones(len(data)), data.treat, data.x, data.treat * data.x])


def fit_classical(formula, **variables):
    return cr.ols(formula, pd.DataFrame(variables)).fit("classical")


def assert_coefficient_near(fit, term, expected):
    assert abs(fit.params[term] - expected) < 3 * fit.bse[term]


# The design


def test_unbiased_over_assignments_when_effects_differ(rng):
    outcomes = rng.normal(size=(5, 3)) * [1, 2, 5]
    estimates = [
        fit_classical("y ~ C(arm)", y=outcomes[np.arange(5), arms], arm=arms).params
        for arms in sorted(set(permutations([0, 0, 1, 1, 2])))
    ]
    means = outcomes.mean(axis=0)
    assert_allclose(np.mean(estimates, axis=0), [means[0], *(means[1:] - means[0])])


def test_ehw_and_leverage_with_a_binary_treatment(data):
    fit, arms = cr.ols("y ~ treat", data).fit("HC0"), data.groupby("treat").y
    assert_allclose(fit.bse["treat"] ** 2, (arms.var(ddof=0) / arms.size()).sum())
    assert_allclose(fit.get_influence().hat_matrix_diag, 1 / arms.transform("size"))


def test_equal_clusters_reduce_to_their_means(data):
    formula = "y ~ treat + cluster(id)"
    arms = data.groupby("id").mean().groupby("treat").y
    neyman, unadjusted = cr.difference_in_means(formula, data), cr.ols(formula, data).fit("CR0")
    assert_allclose(neyman.params["treat"], arms.mean()[1] - arms.mean()[0])
    assert_allclose(neyman.bse["treat"] ** 2, (arms.var() / arms.size()).sum())
    assert_allclose(unadjusted.bse["treat"] ** 2, (arms.var(ddof=0) / arms.size()).sum())


def test_pairing_before_assignment_lowers_the_variance(rng):
    units = pd.DataFrame({"x": rng.normal(size=10)})
    units["y0"] = units.x + 0.2 * rng.normal(size=10)
    units["y1"] = units.y0 + 1
    units[["treat", "pair"]] = cr.randomize(units, pair_on="x", seed=1)
    complete, paired = (
        cr.evaluate_design(formula, units, kinds="HC2").variance["HC2"]
        for formula in ("y ~ treat", "y ~ treat + block(pair)")
    )
    gaps = np.diff(units.sort_values("x").y0.to_numpy().reshape(5, 2))
    assert_allclose([complete, paired], [units.y0.var() * (1 / 5 + 1 / 5), (gaps**2).sum() / 5**2])
    assert paired < complete


# The algebra


def test_closed_forms_with_one_regressor(data):
    fit, x, y, n = cr.ols("y ~ x", data).fit("classical"), data.x, data.y, len(data)
    spread, slope = (n - 1) * x.var(), x.cov(y) / x.var()
    intercept = y.mean() - slope * x.mean()
    scale = ((y - intercept - slope * x) ** 2).sum() / (n - 2)
    assert_allclose(
        [*fit.params, fit.scale, fit.rsquared], [intercept, slope, scale, x.corr(y) ** 2]
    )
    shape = np.array([[(x**2).mean(), -x.mean()], [-x.mean(), 1]])
    assert_allclose(fit.cov_params(), scale / spread * shape)

    prediction = fit.get_prediction(pd.DataFrame({"x": [3.0]}))
    variance = scale * (1 / n + (3 - x.mean()) ** 2 / spread)
    assert_allclose(prediction.predicted_mean, intercept + 3 * slope)
    assert_allclose(prediction.se_mean**2, variance)
    assert_allclose(prediction.se_obs**2, variance + scale)


def test_least_squares_is_a_projection(data, rng):
    fit, x, y = cr.ols("y ~ treat * x", data).fit(), stack_columns(data), data.y.to_numpy()
    assert_allclose(x.T @ x @ fit.params, x.T @ y)
    hat = x @ np.linalg.solve(x.T @ x, x.T)
    assert_allclose(fit.fittedvalues, hat @ y)
    assert_allclose(fit.resid, y - hat @ y)
    assert_allclose(fit.get_influence().hat_matrix_diag, (hat**2).sum(axis=0))
    assert_allclose(fit.df_resid, np.trace(np.eye(len(y)) - hat))
    step = rng.normal(size=4)
    assert_allclose(((y - x @ (fit.params + step)) ** 2).sum(), fit.ssr + ((x @ step) ** 2).sum())


def test_a_dependent_column_is_dropped(data):
    with pytest.warns(cr.CausalregWarning, match="total"):
        fit = cr.ols("y ~ treat + x + total", data.assign(total=data.treat + data.x)).fit()
    x = stack_columns(data)[:, :3]
    assert_allclose(fit.params.dropna(), np.linalg.solve(x.T @ x, x.T @ data.y))
    assert fit.df_resid == len(data) - 3


def test_effects_under_an_interaction(data):
    fit, x = cr.ols("y ~ treat * x", data).fit("classical"), stack_columns(data)
    b, (ssr,), *_ = np.linalg.lstsq(x, data.y)
    v = ssr / (len(x) - 4) * np.linalg.inv(x.T @ x)
    index = cr.effect(fit, "treat", at={"x": 2})
    assert_allclose(
        [*index.params, *index.bse**2], [b[1] + 2 * b[3], v[1, 1] + 4 * v[3, 3] + 4 * v[1, 3]]
    )
    gap = cr.effect(fit, "treat", at={"x": 2}, versus={"x": -1})
    assert_allclose([*gap.params, *gap.bse**2], [3 * b[3], 9 * v[3, 3]])


def test_sandwiches_and_the_wald_test(data):
    fit, x = cr.ols("y ~ treat * x + cluster(id)", data).fit(), stack_columns(data)
    inverse = np.linalg.pinv(x)
    b = inverse @ data.y
    e, cluster = data.y.to_numpy() - x @ b, data.id.to_numpy()
    errors = {
        "HC0": np.diag(e**2),
        "HC1": np.diag(e**2) * 60 / 56,
        "CR0": np.outer(e, e) * (cluster[:, None] == cluster),
    }
    a = np.array([[0, 1, 0, 2], [0, 0, 1, 0]])
    gap = a @ b - [1, 0]
    for kind, omega in errors.items():
        v, robust = inverse @ omega @ inverse.T, fit.with_cov(kind)
        assert_allclose(robust.cov_params(), v)
        wald = gap @ np.linalg.solve(a @ v @ a.T, gap)
        test = robust.wald_test("treat + 2 * treat:x = 1, x = 0")
        assert_allclose([test.statistic, test.pvalue], [wald, stats.chi2.sf(wald, 2)])


# Sampling distributions


def test_moments_over_every_draw_of_the_errors(rng):
    """Each error is -2 or 2, so the 32 patterns are the whole distribution."""
    x, beta = np.column_stack([np.ones(5), rng.normal(size=(5, 2))]), np.array([1, 2, 3])
    fits = [
        fit_classical("y ~ a + b", y=x @ beta + errors, a=x[:, 1], b=x[:, 2])
        for errors in product([-2, 2], repeat=5)
        if len(set(errors)) > 1
    ]
    # The two constant patterns fit perfectly: they move the intercept by 2, and add 0 to σ̂².
    estimates = [*(fit.params for fit in fits), *(beta + np.outer([-2, 2], [1, 0, 0]))]
    variance = 4 * np.linalg.inv(x.T @ x)
    assert_allclose(np.mean(estimates, axis=0), beta)
    assert_allclose(np.cov(np.transpose(estimates), ddof=0), variance)
    assert_allclose(sum(fit.scale for fit in fits) / 32, 4)
    assert_allclose(sum(fit.cov_params() for fit in fits) / 32, variance)


def test_t_and_f_are_exact_under_normal_errors(rng):
    a, b = rng.normal(size=(2, 5))
    fits = [fit_classical("y ~ a + b", y=a + 3 * rng.normal(size=5), a=a, b=b) for _ in range(100)]
    tests = [(fit.t_test("a = 1"), fit.f_test("a = 1, b = 0")) for fit in fits]
    t = np.array([single.tvalues.iloc[0] for single, _ in tests])
    f = np.array([joint.statistic for _, joint in tests])
    assert_allclose([single.pvalues.iloc[0] for single, _ in tests], 2 * stats.t.sf(abs(t), 2))
    assert_allclose([joint.pvalue for _, joint in tests], stats.f.sf(f, 2, 2))
    assert stats.kstest(t, stats.t(2).cdf).pvalue > 0.01
    assert stats.kstest(f, stats.f(2, 2).cdf).pvalue > 0.01
    assert stats.kstest([2 * fit.scale / 9 for fit in fits], stats.chi2(2).cdf).pvalue > 0.01


def test_large_sample_limits_without_normal_errors(rng):
    n = 200_000
    x = rng.exponential(size=n)  # its first three moments are 1, 2 and 6
    skewed = fit_classical("y ~ x", x=x, y=x + 2 * (rng.exponential(size=n) - 1))
    assert_coefficient_near(skewed, "x", 1)
    assert_allclose(n * skewed.cov_params(), 4 * np.linalg.inv([[1, 1], [1, 2]]), 0.03)
    # A curved mean: the limit is the line whose errors are orthogonal to x.
    assert_coefficient_near(
        fit_classical("y ~ x", x=x, y=x**2).with_cov("HC0"), "x", (6 - 2 * 1) / (2 - 1)
    )


@pytest.mark.parametrize("true_value", range(3), ids=["equal", "unequal", "correlated"])
def test_the_estimator_that_knows_omega_has_least_variance(true_value, rng):
    rows, x = np.arange(8), rng.normal(size=8)
    omegas = [np.eye(8), np.diag(1.0 + rows**2), 0.6 ** abs(rows[:, None] - rows)]
    variances = []
    for assumed in omegas:
        # The fit is linear in y, so fitting each unit vector gives the matrix that maps y to β.
        fits = [cr.gls("y ~ x", pd.DataFrame({"y": y, "x": x}), assumed).fit() for y in np.eye(8)]
        linear = np.transpose([fit.params for fit in fits])
        variances.append(linear @ omegas[true_value] @ linear.T)
    design, best = np.column_stack([np.ones(8), x]), variances.pop(true_value)
    assert_allclose(best, np.linalg.inv(design.T @ np.linalg.solve(omegas[true_value], design)))
    assert all(np.linalg.eigvalsh(other - best).min() > 0 for other in variances)


def test_sampling_weights_recover_the_populations_regression(rng):
    x = rng.uniform(0, 2, 100_000)
    population = pd.DataFrame({"x": x, "y": x**2 + rng.normal(size=len(x))})
    population["w"] = np.where(x > 1.5, 1, 20)
    sample = population[rng.random(len(x)) < 1 / population.w]
    census = np.polyfit(x, population.y, 1)[0]
    assert_coefficient_near(cr.wls("y ~ x", sample, "w").fit(), "x", census)
    unweighted = cr.ols("y ~ x", sample).fit()
    assert abs(unweighted.params["x"] - census) > 10 * unweighted.bse["x"]


# What goes wrong

N = 20_000


def test_orthogonal_residuals_and_robust_errors_do_not_remove_confounding(rng):
    u, mediator_error, errors_drawn = rng.normal(size=(3, N))
    dose = u + mediator_error
    y = dose + 2 * u + errors_drawn
    short = fit_classical("y ~ dose", y=y, dose=dose)
    assert_allclose(short.resid @ dose / N, 0, atol=1e-12)
    assert_coefficient_near(
        short.with_cov("HC2"), "dose", 1 + 2 * 1 / 2
    )  # β + γ Cov(u, dose) / Var(dose)
    assert_coefficient_near(fit_classical("y ~ dose + u", y=y, dose=dose, u=u), "dose", 1)


def test_controlling_for_a_consequence_of_treatment_is_biased(rng):
    u, mediator_error, errors_drawn = rng.normal(size=(3, N))
    treat = rng.integers(2, size=N)
    y, mediator = treat + 2 * u + errors_drawn, 3 * treat + u + mediator_error
    assert_coefficient_near(fit_classical("y ~ treat", y=y, treat=treat), "treat", 1)
    # E(u | treat, later) = (later - 3 treat) / 2
    assert_coefficient_near(
        fit_classical("y ~ treat + later", y=y, treat=treat, later=mediator), "treat", 1 - 2 * 3 / 2
    )


def test_error_in_a_control_biases_the_treatment(rng):
    arm_values, error, errors_drawn = rng.normal(size=(3, N))
    treat = rng.integers(2, size=N)
    true = arm_values + 2 * treat
    data = pd.DataFrame({"y": treat + 3 * true + errors_drawn, "treat": treat, "x": true + error})
    fit = cr.ols("y ~ treat + x", data).fit()
    # Within arms half of x's variance is error. The half of its slope that is lost goes to treat.
    assert_coefficient_near(fit, "x", 3 / 2)
    assert_coefficient_near(fit, "treat", 1 + 2 * 3 / 2)
    assert_coefficient_near(
        cr.eiv("y ~ treat + x", data, error_variance={"x": 1}).fit(), "treat", 1
    )


def test_error_in_the_outcome_biases_only_if_differential(rng):
    errors_drawn, error = rng.normal(size=(2, N))
    treat = rng.integers(2, size=N)
    noisy = fit_classical("y ~ treat", y=treat + errors_drawn + 2 * error, treat=treat)
    assert_coefficient_near(noisy, "treat", 1)
    assert_allclose(noisy.bse["treat"] ** 2, (1 + 2**2) / (N / 4), 0.03)
    assert_coefficient_near(
        fit_classical("y ~ treat", y=treat + errors_drawn + (error + 0.5 * treat), treat=treat),
        "treat",
        1.5,
    )
