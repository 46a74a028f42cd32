"""The default covariances of fgls, against dense formulas and numerical derivatives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    assert_warns,
    load_reference_data,
)

FORMULA = "y ~ x1 + x2"
DIAGONAL = [cr.omega.Groupwise("g"), cr.omega.Multiplicative("x1 + x2")]


@pytest.fixture
def panel():
    return load_reference_data("panel").query("seen == 1")


def estimate_variances(structure, data, resid):
    if isinstance(structure, cr.omega.Groupwise):
        return pd.Series(resid**2).groupby(data["g"].to_numpy()).transform("mean").to_numpy()
    z = np.column_stack([np.ones(len(data)), data[["x1", "x2"]]])
    start = [np.log(np.mean(resid**2)), 0, 0]
    gamma = optimize.root(lambda g: z.T @ (resid**2 / np.exp(z @ g) - 1), start, tol=1e-13).x
    return np.exp(z @ gamma)


def compute_jacobian(structure, data, coefficients):
    """Differentiate one round of FGLS in the coefficients that it starts from."""
    x, y = np.column_stack([np.ones(len(data)), data[["x1", "x2"]]]), data["y"].to_numpy()

    def refit(start):
        weights = 1 / estimate_variances(structure, data, y - x @ start)
        return np.linalg.solve((x.T * weights) @ x, (x.T * weights) @ y)

    steps = 1e-4 * np.eye(3)
    return np.transpose([refit(coefficients + h) - refit(coefficients - h) for h in steps]) / 2e-4


@pytest.mark.parametrize("structure", DIAGONAL, ids=lambda structure: type(structure).__name__)
@pytest.mark.parametrize(("suffix", "base"), [("", "HC2"), (" + cluster(firm)", "CR2")])
def test_iterated_covariance_is_the_sandwich_of_the_fixed_point(panel, structure, suffix, base):
    fit = cr.fgls(FORMULA + suffix, panel, structure).fit()
    bread = np.linalg.inv(np.eye(3) - compute_jacobian(structure, panel, fit.values))
    uncorrected = fit.with_cov(base)
    assert_allclose(fit.vcov, bread @ uncorrected.vcov @ bread.T, 1e-6)
    ratios = np.minimum((uncorrected.bse / fit.bse) ** 2, 1)
    assert_allclose(fit.dof, uncorrected.t_test(bread).df * ratios, 1e-6)
    assert f"{base} (Windmeijer)" in str(fit.summary())


def test_two_step_covariance_is_windmeijers_formula():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(120, 3)), columns=["y", "x1", "x2"])
    data["g"] = np.arange(120) % 6
    data["y"] *= 2.0 ** data["g"]
    fit = cr.fgls(FORMULA, data, DIAGONAL[0], iterate=False).fit()
    first_step, second = cr.ols(FORMULA, data).fit(), fit.with_cov("HC2").vcov
    d = compute_jacobian(DIAGONAL[0], data, first_step.values)
    assert_allclose(fit.vcov, second + d @ second + second @ d.T + d @ first_step.vcov @ d.T, 1e-6)


def test_user_structure_is_differentiated_numerically(panel):
    class LogLinear(cr.omega.Structure):
        def estimator(self, sample, rank, iterate):
            z = np.column_stack([np.ones(len(sample)), sample.numbers("x1"), sample.numbers("x2")])
            return lambda e: cr.omega.Omega(np.exp(z @ np.linalg.lstsq(z, np.log(e**2))[0]))

    expected = cr.fgls(FORMULA, panel, DIAGONAL[1], iterate=False).fit()
    assert_fits_equal(cr.fgls(FORMULA, panel, LogLinear(), iterate=False).fit(), expected, 1e-6)


def test_iterated_groups_of_three_rows_have_no_test(panel):
    data = panel.iloc[:90].assign(triple=np.arange(90) // 3)
    structure = cr.omega.Groupwise("triple")
    with assert_warns("fewer than 4 rows"):
        assert cr.fgls("y ~ x1", data, structure).fit().pvalues.isna().all()
    assert cr.fgls("y ~ x1", data, structure, iterate=False).fit().pvalues.notna().all()


def test_two_way_clusters_are_corrected_in_every_candidate(panel):
    fit = cr.fgls(FORMULA + " + cluster(firm, year)", panel, DIAGONAL[0]).fit()
    bread = np.linalg.inv(np.eye(3) - compute_jacobian(DIAGONAL[0], panel, fit.values))
    assert_allclose(fit.bse, fit.with_cov(fit.kind.base).t_test(bread).bse, 1e-6)


@pytest.mark.parametrize("structure", [*DIAGONAL, cr.omega.AR1("t")], ids=lambda s: s.label[:5])
@pytest.mark.parametrize("iterate", [True, False])
def test_pvalues_ignore_units_origins_and_row_order(panel, structure, iterate):
    expected = cr.fgls(FORMULA, panel, structure, iterate).fit()
    data = panel.assign(y=1e6 * panel["y"] + 1e7, x1=1e-3 * panel["x1"] + 5).iloc[::-1]
    fit = pickle.loads(pickle.dumps(cr.fgls("y ~ x2 + x1", data, structure, iterate).fit()))
    assert_allclose(fit.pvalues[["x1", "x2"]], expected.pvalues[1:], 1e-5)
    assert_allclose(fit.f_pvalue, expected.f_pvalue, 1e-5)
    assert_fits_equal(fit.with_cov(fit.kind), fit)


@pytest.mark.parametrize("structure", [DIAGONAL[0], cr.omega.AR1("t")], ids=["diagonal", "ar1"])
def test_default_kind_is_refused_on_another_fit(panel, structure):
    kind = cr.fgls(FORMULA, panel, structure).fit().kind
    with assert_raises_error("belongs to the fgls fit"):
        cr.ols(FORMULA, panel).fit(kind)


@pytest.mark.parametrize("true_rho", [0.7, -0.6])
def test_ar1_covariance_equals_the_dense_reml_formula(true_rho):
    rng = np.random.default_rng(2)
    time = np.delete(np.arange(200), [5, 20, 21, *range(40, 170)])
    lags, row_count = np.abs(time[:, None] - time), len(time)
    x = np.column_stack([np.ones(row_count), time, rng.normal(size=row_count)])
    y = np.linalg.cholesky(true_rho**lags) @ rng.normal(size=row_count)
    fit = cr.fgls("y ~ t + z", {"y": y, "t": time, "z": x[:, 2]}, cr.omega.AR1("t")).fit()

    def solve_dense(rho):
        precision = np.linalg.inv(rho**lags)
        gram = x.T @ precision @ x
        coefficients = np.linalg.solve(gram, x.T @ precision @ y)
        ssr = (y - x @ coefficients) @ precision @ (y - x @ coefficients)
        log_dets = np.linalg.slogdet(gram)[1] - np.linalg.slogdet(precision)[1]
        vcov = np.linalg.inv(gram) * ssr / (row_count - 3)
        return (row_count - 3) * np.log(ssr) + log_dets, coefficients, vcov

    rho = optimize.minimize_scalar(
        lambda rho: solve_dense(rho)[0], bounds=(-0.99, 0.99), options={"xatol": 1e-9}
    ).x
    (_, coefficients, vcov), upper, lower = map(solve_dense, (rho, rho + 1e-5, rho - 1e-5))
    rho_variance = (1 - rho**2) / (row_count - 4) + (3 / (row_count - 4)) ** 2
    shift, slope = coefficients - fit.values, (upper[1] - lower[1]) / 2e-5
    assert_allclose(
        fit.vcov, vcov + np.outer(shift, shift) + rho_variance * np.outer(slope, slope), 1e-5
    )
    log_slopes = np.diag(upper[2] - lower[2]) / 2e-5 / np.diag(vcov)
    assert_allclose(fit.dof, 1 / (1 / (row_count - 3) + rho_variance * log_slopes**2 / 2), 1e-5)
    assert "AR(1) REML" in str(fit.summary())

    relative = np.linalg.solve(vcov[1:, 1:], (upper[2] - lower[2])[1:, 1:] / 2e-5)
    df = 1 / (1 / (row_count - 3) + rho_variance * np.trace(relative @ relative) / 4)
    denominator_df = fit.f_test("t, z").df_denom
    critical_value = stats.f.ppf(0.95, 2, denominator_df) * (1 + 1 / denominator_df)
    assert_allclose(critical_value, stats.f.ppf(0.95, 2, df), 1e-5)
