"""The default tests of `iv` under weak instruments, against brute-force formulas."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, optimize, stats

import causalreg as cr
from causalreg.models.weak_instruments.likelihood_ratio import compute_clr_pvalue
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error

TWO_REGRESSORS = "y ~ x + [d + e ~ z1 + z2 + z3]"


def make_data(strength=0.2, seed=0, row_count=240):
    rng = np.random.default_rng(seed)
    x, z1, z2, z3, first_error, second_error, noise = rng.normal(size=(7, row_count))
    d = strength * (z1 + z2 + z3) + 0.5 * x + first_error
    e = 3 * strength * (z1 - z3) + second_error
    y = 0.5 * d + x + (0.7 * first_error + 0.7 * noise) * np.sqrt(0.5 + 0.5 * z1**2)
    data = pd.DataFrame({"y": y, "d": d, "e": e, "x": x, "z1": z1, "z2": z2, "z3": z3})
    rows = np.arange(row_count)
    return data.assign(id=rows // 10, year=rows % 10, w=rng.uniform(0.5, 2, row_count))


DATA = make_data()


def partial_out_controls(*names):
    controls, values = np.c_[np.ones(len(DATA)), DATA.x], DATA[list(names)].to_numpy()
    return values - controls @ np.linalg.lstsq(controls, values)[0]


@pytest.mark.parametrize("suffix", ["", " + cluster(id)", " + cluster(id, year)", " | id"])
def test_one_instrument_gives_the_reduced_form_t_test(suffix):
    data = make_data(strength=0.4)

    def compute_expected(value):
        return cr.wls(f"y - {value!r} * d ~ x + z2{suffix}", data, "w").fit().pvalues["z2"]

    fit = cr.iv(f"y ~ x + [d ~ z2]{suffix}", data, "w").fit()
    assert_allclose(fit.pvalues["d"], compute_expected(0.0))
    assert_allclose(fit.t_test("d = 0.3").pvalues, compute_expected(0.3))
    assert_allclose([compute_expected(limit) for limit in fit.conf_int(0.3).loc["d"]], 0.3)


@pytest.mark.parametrize("suffix", ["", " + cluster(id)"])
def test_clr_statistic_equals_the_dense_formula(suffix):
    fit = cr.iv(f"y ~ x + [d ~ z1 + z2 + z3]{suffix}", DATA).fit()
    data, names = DATA.assign(u=DATA.y - 0.2 * DATA.d), ["z1", "z2", "z3"]
    null_fit, first_fit = (cr.ols(f"{y} ~ x + z1 + z2 + z3{suffix}", data).fit() for y in "ud")
    basis, upper = np.linalg.qr(partial_out_controls(*names))
    moments, slopes = (upper @ each.params[names] for each in (null_fit, first_fit))
    precision = np.linalg.inv(upper @ null_fit.cov_params().loc[names, names].to_numpy() @ upper.T)
    df = null_fit.f_test(names).df_denom
    wishart_df = df + 2

    inflation = 1 / np.sqrt(1 - np.asarray(null_fit.get_influence().hat_matrix_diag))
    null_scores, first_scores = (
        pd.DataFrame(basis * (each.resid.to_numpy() * (1 if suffix else inflation))[:, None])
        .groupby(DATA.id if suffix else DATA.index)
        .sum()
        .to_numpy()
        for each in (null_fit, first_fit)
    )
    regression, residual_ss = np.linalg.lstsq(null_scores, first_scores)[:2]
    jacobian = slopes - regression.T @ moments
    anderson_rubin = moments @ precision @ moments
    score = (jacobian @ precision @ moments) ** 2 / (jacobian @ precision @ jacobian)
    overid = anderson_rubin - score
    rank = 3 * jacobian @ jacobian / residual_ss.sum()
    rank *= (wishart_df - 3) / (wishart_df + anderson_rubin)
    score = stats.chi2.isf(stats.f.sf(score * df / (wishart_df + overid), 1, df), 1)
    overid = stats.chi2.isf(stats.f.sf(overid * (df + 1) / (2 * wishart_df), 2, df + 1), 2)
    total = score + overid
    expected = (total - rank + np.sqrt((total + rank) ** 2 - 4 * overid * rank)) / 2
    assert_allclose(fit.f_test("d = 0.2").statistic, expected)


@pytest.mark.parametrize("count", [2, 3, 30])
@pytest.mark.parametrize("rank", [0.1, 8, 3000])
@pytest.mark.parametrize("statistic", [0.05, 5, 40])
def test_clr_pvalue_equals_the_integral_of_andrews_moreira_and_stock(statistic, rank, count):
    def compute_integrand(angle):
        limit = (rank + statistic) / (1 + rank * np.sin(angle) ** 2 / statistic)
        return stats.chi2.sf(limit, count) * np.cos(angle) ** (count - 2)

    integral = integrate.fixed_quad(compute_integrand, 0, np.pi / 2, n=400)[0]
    expected = integral / integrate.quad(lambda a: np.cos(a) ** (count - 2), 0, np.pi / 2)[0]
    assert_allclose(
        compute_clr_pvalue(np.array([statistic]), np.array([rank]), count), expected, 1e-6
    )


def test_clr_approaches_moreiras_statistic_under_homoskedasticity():
    rng, row_count = np.random.default_rng(3), 30_000
    z, errors = rng.normal(size=(row_count, 3)), rng.normal(size=(row_count, 2))
    d, y = 0.012 * z.sum(axis=1) + errors[:, 0], errors @ [0.8, 0.6]
    data = {"y": y, "d": d, "z1": z[:, 0], "z2": z[:, 1], "z3": z[:, 2]}
    columns = np.c_[y, d]
    explained = columns.T @ z @ np.linalg.lstsq(z, columns)[0]
    omega = (columns.T @ columns - explained) / (row_count - 3)
    weights = np.array([1, -0.6])
    expected = weights @ explained @ weights / (weights @ omega @ weights)
    expected -= linalg.eigvalsh(explained, omega)[0]
    fit = cr.iv("y ~ 0 + [d ~ z1 + z2 + z3]", data).fit()
    assert_allclose(fit.f_test("d = 0.6").statistic, expected, 0.05)


@pytest.mark.parametrize(
    "formula",
    ["y ~ x + [d ~ z1 + z2 + z3]", "y ~ x + [d ~ z1 + z2] + cluster(id, year)", TWO_REGRESSORS],
)
def test_every_interface_reports_the_same_test(formula):
    fit = cr.iv(formula, DATA).fit()
    pvalue, limits = fit.pvalues["d"], fit.conf_int(0.2).loc["d"]
    assert_allclose([fit.f_test("d").pvalue, fit.wald_test("d").pvalue], pvalue)
    assert_allclose(cr.anova(fit).loc["d", "p_value"], pvalue)
    for estimates in (fit.t_test("d"), cr.effect(fit, "d")):
        assert_allclose(estimates.pvalues, pvalue)
        assert_allclose(estimates.conf_int(0.2).iloc[0], limits)
    assert_allclose(fit.t_test("-2 * d").conf_int(0.2).iloc[0], -2 * limits[::-1])
    assert_allclose([fit.t_test(f"d = {limit!r}").pvalue for limit in limits], 0.2, 1e-7)
    assert_allclose(pickle.loads(pickle.dumps(fit)).t_test("d").pvalue, pvalue)


def test_named_kinds_keep_the_wald_test():
    model = cr.iv("y ~ x + [d ~ z1 + z2]", DATA)
    default, named = model.fit(), model.fit("HC2")
    assert_fits_equal(default, named)
    assert_allclose(named.pvalues, 2 * stats.t.sf(abs(named.tvalues), named.dof))
    assert_allclose(default.with_cov("HC2").pvalues, named.pvalues)
    assert_allclose(default.pvalues.drop("d"), named.pvalues.drop("d"))
    assert "can reject too often" in named.about.notes[0]
    assert named.about.notes[0] not in default.about.notes


@pytest.mark.parametrize("formula", ["y ~ [d ~ z1 + z2 + z3]", TWO_REGRESSORS])
def test_strong_instruments_keep_the_wald_test(formula):
    model = cr.iv(formula, make_data(strength=2))
    assert_allclose(model.fit().conf_int(), model.fit("HC2").conf_int())
    assert not model.fit().about.notes


@pytest.mark.parametrize("instrument_count", [1, 20])
@pytest.mark.parametrize("rho", [0.2, 0.99])
def test_the_threshold_rises_with_the_endogeneity(rho, instrument_count):
    first_error, noise, *z = np.random.default_rng(0).normal(size=(instrument_count + 2, 300))
    data = {f"z{index}": column for index, column in enumerate(z)}
    formula = f"y ~ [d ~ {' + '.join(data)}]"
    data["d"] = 0.7 * sum(z) + first_error
    data["y"] = rho * first_error + np.sqrt(1 - rho**2) * noise
    fit = cr.iv(formula, data).fit()
    assert 104.7 < cr.iv_diagnostics(fit).statistic["Effective F"] < 190
    assert (fit.pvalues["d"] == fit.with_cov("HC2").pvalues["d"]) == (rho == 0.2)


def test_a_joint_test_that_fixes_the_coefficient_is_the_reduced_form_f():
    fit = cr.iv("y ~ x + [d ~ z1 + z2]", DATA).fit()
    reduced = cr.ols("y - 0.4 * d ~ x + z1 + z2", DATA).fit()
    assert_allclose(
        fit.f_test("d = 0.4, d + x = 1.5").pvalue, reduced.f_test("z1, z2, x = 1.1").pvalue
    )
    assert_allclose(fit.f_pvalue, cr.ols("y ~ x + z1 + z2", DATA).fit().f_pvalue)


def minimize_on_line(compute_statistic):
    grid = np.tan(np.linspace(-1.5, 1.5, 13))
    index = np.argmin([compute_statistic(value) for value in grid])
    return optimize.minimize_scalar(compute_statistic, tuple(grid[index - 1 : index + 2])).fun


def test_projection_minimizes_anderson_rubin_over_the_other_regressor():
    fit = cr.iv(TWO_REGRESSORS, DATA).fit()
    expected = minimize_on_line(lambda value: cr.anderson_rubin(fit, [0.1, value]).statistic)
    assert_allclose(fit.f_test("d = 0.1").statistic, expected)
    assert_allclose(
        fit.f_test("d = 0.1, e = 0.2").pvalue, cr.anderson_rubin(fit, [0.1, 0.2]).pvalue
    )


def test_a_contrast_with_a_control_is_projected():
    def compute_statistic(value):
        reduced = cr.ols("u ~ x + z2", DATA.assign(u=DATA.y - value * DATA.d)).fit()
        return reduced.f_test(([[0, 1, 0], [0, 0, 1]], [1.2 - value, 0])).statistic

    fit = cr.iv("y ~ x + [d ~ z2]", DATA).fit()
    assert_allclose(fit.f_test("d + x = 1.2").statistic, minimize_on_line(compute_statistic))


@pytest.mark.parametrize("formula", ["y ~ x + [d ~ z1 + z2 + z3] + cluster(id)", TWO_REGRESSORS])
def test_results_do_not_depend_on_units(formula):
    rescaled = DATA.assign(y=1e6 * DATA.y, d=1e-5 * DATA.d + 1, e=1e8 * DATA.e, z1=DATA.z1 / 1e4)
    fit, other = (cr.iv(formula, data).fit() for data in (DATA, rescaled))
    assert_allclose(other.pvalues["d"], fit.pvalues["d"], 1e-6)
    assert_allclose(other.conf_int().loc["d"], 1e11 * fit.conf_int().loc["d"], 1e-6)


def test_confidence_sets_equal_the_closed_form_in_every_shape():
    shapes = set()
    for seed in range(30):
        fit = cr.iv("y ~ x + [d ~ z1]", make_data(0.08, seed)).fit()
        intervals = fit.conf_set()["d"]
        assert_allclose(intervals, cr.anderson_rubin(fit).conf_int(), 1e-7)
        shapes.add(tuple(np.isinf(intervals).ravel()))
    assert shapes == {(False, False), (True, True), (True, False, False, True)}


def test_too_few_clusters_give_no_test_and_a_reason():
    fit = cr.iv("y ~ [d ~ z1 + z2 + z3] + cluster(g)", DATA.assign(g=DATA.id % 3)).fit()
    assert np.isnan([fit.pvalues["d"], *fit.conf_int().loc["d"]]).all()
    assert np.isfinite(fit.bse["d"])
    for table in (fit.summary(), cr.table(fit)):
        assert "too few clusters inform 3 restrictions" in " ".join(table.notes)
    with assert_raises_error("too few clusters"):
        fit.f_test("d")


def test_conditional_f_equals_sanderson_and_windmeijers_formula():
    fit = cr.iv(TWO_REGRESSORS, DATA).fit("HC1")
    for name, other in ("de", "ed"):
        residuals = cr.iv(f"{name} ~ x + [{other} ~ z1 + z2 + z3]", DATA).fit("HC1").resid
        auxiliary = cr.ols("r ~ x + z1 + z2 + z3", DATA.assign(r=residuals)).fit("HC1")
        expected = auxiliary.wald_test("z1, z2, z3").statistic / 2
        label = f"Conditional F ({name})"
        assert_allclose(
            [dict(fit.about.table_statistics)[label], cr.iv_diagnostics(fit).statistic[label]],
            expected,
        )


def test_kleibergen_paap_equals_the_kronecker_formula():
    z, regressors = partial_out_controls("z1", "z2", "z3"), partial_out_controls("d", "e")
    slopes = np.linalg.lstsq(z, regressors)[0]
    residuals = regressors - z @ slopes
    left = linalg.sqrtm(z.T @ z)
    right = np.linalg.inv(linalg.sqrtm(residuals.T @ residuals))
    theta = left @ slopes @ right
    scores = np.einsum("nj,nk->njk", residuals @ right, z @ np.linalg.inv(left)).reshape(-1, 6)
    u, singular_values, vt = np.linalg.svd(theta)
    selector = np.kron(vt[1:], u[:, 1:].T)
    moments = selector @ theta.T.ravel()
    wald = moments @ np.linalg.solve(selector @ scores.T @ scores @ selector.T, moments)
    model = cr.iv(TWO_REGRESSORS, DATA)
    assert_allclose(cr.iv_diagnostics(model.fit("HC0")).statistic["Kleibergen–Paap F"], wald / 3)
    cragg_donald = singular_values[-1] ** 2 * (len(DATA) - 5) / 3
    assert_allclose(
        cr.iv_diagnostics(model.fit("classical")).statistic["Kleibergen–Paap F"], cragg_donald
    )


@pytest.fixture(scope="module")
def disconnected_fit():
    formula = "lwage ~ [educ ~ nearc2] + exper + expersq + black + smsa + south"
    return cr.iv(formula, cr.datasets.load("card")).fit()


def test_a_disconnected_set_prints_in_interval_notation(disconnected_fit):
    table = cr.table(disconnected_fit, below="ci", keep="educ")
    assert disconnected_fit.conf_int().loc["educ"].tolist() == [-np.inf, np.inf]
    assert "set for educ: (−∞, -1.393] ∪ [0.1173, ∞)" in str(disconnected_fit.summary())
    assert table.body[1][1] == "(−∞, -1.393] ∪ [0.117, ∞)"
    assert r"$\cup$" in table.to_latex()


def test_a_disconnected_set_plots_with_its_gap(disconnected_fit):
    ax = cr.plot.coefficients(disconnected_fit, keep="educ")
    (_, gap_start), (gap_end, _) = disconnected_fit.conf_set()["educ"]
    left, right = ax.get_xlim()
    segments = [collection.get_segments()[0][:, 0] for collection in ax.collections[-2:]]
    assert_allclose(segments, [[left, gap_start], [gap_end, right]])
    assert left < gap_start


def test_a_table_repeats_the_notes_of_each_summary():
    clustered = cr.ols("y ~ d + cluster(id)", DATA).fit("HC1")
    weak = cr.iv("y ~ [d ~ z1]", DATA).fit()
    notes = cr.table([clustered, weak, weak]).notes
    assert "In\xa0(1): HC1 ignores the formula's cluster()." in notes
    assert f"In\xa0(2) and\xa0(3): {weak.about.notes[0]}" in notes
    assert weak.about.notes[0] in cr.table(weak).notes
