import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    load_reference_data,
    load_reference_values,
)

REFERENCE = load_reference_values("generalized")
FORMULA = "y ~ x1 + x2"
omega = cr.omega
STRUCTURES = {
    "multiplicative": omega.Multiplicative("x1 + x2"),
    "groupwise": omega.Groupwise("g"),
    "ar1": omega.AR1("year", "firm"),
    "exchangeable": omega.Exchangeable("firm"),
}


@pytest.fixture
def panel():
    return load_reference_data("panel").query("seen == 1")


def build_ar1_matrix(data, rho=0.4):
    year, firm = data["year"].to_numpy(), data["firm"].to_numpy()
    return rho ** np.abs(year[:, None] - year) * (firm[:, None] == firm)


def assert_matches_reference(fit, expected, rtol=1e-8):
    assert_allclose(fit.params, expected["coef"], rtol)
    assert_allclose(fit.with_cov("classical").bse, expected["se"], rtol)
    assert_allclose(fit.llf, expected["llf"], 1e-10)
    if "CR0" in expected:
        clustered = fit.with_cov("CR2", {"groups": "firm"})
        assert_allclose(fit.with_cov("CR0", {"groups": "firm"}).bse, expected["CR0"], rtol)
        assert_allclose(clustered.bse, expected["CR2"]["se"], rtol)
        assert_allclose(clustered.dof, expected["CR2"]["df"], rtol)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.coo_matrix, np.ndarray.tolist])
def test_known_omega_agrees_with_nlme(panel, form):
    fit = cr.gls(FORMULA, panel, form(build_ar1_matrix(panel))).fit()
    assert fit.cov_type == "classical"
    assert_matches_reference(fit, REFERENCE["known"])
    sd = np.sqrt(panel["w"].to_numpy())
    assert_matches_reference(
        cr.gls(FORMULA, panel, form(build_ar1_matrix(panel) * np.outer(sd, sd))).fit(),
        REFERENCE["known_weighted"],
    )


def test_diagonal_omega_is_wls(panel):
    w = panel["w"]
    for sigma in ("w", w[::-1], w.to_numpy(), np.diag(w), sparse.diags_array(w.to_numpy())):
        assert_matches_reference(cr.gls(FORMULA, panel, sigma).fit(), REFERENCE["diagonal"])
        assert_allclose(
            cr.gls(FORMULA + " + cluster(firm)", panel, sigma).fit().bse,
            REFERENCE["diagonal"]["CR2"],
        )
    absorbed_formula = FORMULA + " | firm"
    assert_fits_equal(
        cr.gls(absorbed_formula, panel, "w").fit(), cr.wls(absorbed_formula, panel, 1 / w).fit()
    )


def test_sparse_patterns_equal_the_dense_solution(panel):
    rng, n = np.random.default_rng(0), len(panel)
    tridiagonal = sparse.diags_array([0.4, 1, 0.4], offsets=[-1, 0, 1], shape=(n, n)).toarray()
    block = np.repeat(np.arange(40), [60, 20, *rng.integers(1, 4, 37), n])[:n]
    permutation = rng.permutation(n)
    x = np.column_stack([np.ones(n), panel[["x1", "x2"]]])
    for sigma in (tridiagonal, np.eye(n) + (block[:, None] == block), np.eye(n) + 0.3):
        for ordered in (sigma, sigma[np.ix_(permutation, permutation)]):
            solved = np.linalg.solve(ordered, x)
            fit = cr.gls(FORMULA, panel, sparse.csr_array(ordered)).fit()
            assert_allclose(fit.params, np.linalg.solve(x.T @ solved, solved.T @ panel["y"]))
            assert_allclose(fit.llf, cr.gls(FORMULA, panel, ordered).fit().llf)


def test_fit_statistics_agree_with_statsmodels(panel):
    smf = pytest.importorskip("statsmodels.formula.api")
    expected = smf.gls(FORMULA, panel, sigma=build_ar1_matrix(panel)).fit()
    actual = cr.gls(FORMULA, panel, build_ar1_matrix(panel)).fit()
    names = "rsquared rsquared_adj ssr scale fvalue llf aic resid fittedvalues"
    for name in names.split():
        assert_allclose(getattr(actual, name), getattr(expected, name))
    assert_allclose(actual.model.constant_only().ssr, expected.centered_tss)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_dropped_rows_are_removed_from_omega(form):
    data = load_reference_data("panel")
    data["x1"] = data["x1"].where(data["seen"] == 1)
    sigma = build_ar1_matrix(data)
    sigma[data["seen"] == 0] = np.nan
    assert_matches_reference(cr.gls(FORMULA, data, form(sigma)).fit(), REFERENCE["known"])
    data = load_reference_data("panel")
    cov_kwds = {"groups": data["firm"].where(data["seen"] == 1)}
    assert_allclose(
        cr.gls(FORMULA, data, form(build_ar1_matrix(data))).fit("CR0", cov_kwds).bse,
        REFERENCE["known"]["CR0"],
    )


def test_a_labelled_omega_is_aligned_and_copied(panel):
    sigma = build_ar1_matrix(panel)
    labelled = pd.DataFrame(sigma, panel.index, panel.index).iloc[::-1, ::-1]
    assert_matches_reference(cr.gls(FORMULA, panel, labelled).fit(), REFERENCE["known"])
    with assert_raises_error("Cannot align sigma"):
        cr.gls(FORMULA, panel, labelled.reset_index(drop=True))
    model = cr.gls(FORMULA, panel, sigma)
    assert_allclose(sigma, build_ar1_matrix(panel))
    sigma[:] = 0
    assert_matches_reference(model.fit(), REFERENCE["known"])


INVALID_MATRICES = {
    "has the shape": lambda panel: build_ar1_matrix(panel)[1:, 1:],
    "not symmetric": lambda panel: np.tril(build_ar1_matrix(panel)),
    "not positive definite, as": lambda panel: build_ar1_matrix(panel, 1.0),
    "negative one": lambda panel: build_ar1_matrix(panel, 1.2),
    "zero or negative": lambda panel: -build_ar1_matrix(panel),
    "missing or infinite": lambda panel: build_ar1_matrix(panel, np.nan),
    "real numbers": lambda panel: build_ar1_matrix(panel) + 1j,
}


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("message", INVALID_MATRICES)
def test_invalid_sigma_matrix_raises(panel, form, message):
    with assert_raises_error(message):
        cr.gls(FORMULA, panel, form(INVALID_MATRICES[message](panel))).fit()


@pytest.mark.parametrize(
    ("value", "message"), [(0, "zero or negative"), (-1, "zero or negative"), (np.inf, "infinite")]
)
def test_invalid_variance_raises(panel, value, message):
    with assert_raises_error(message):
        cr.gls(FORMULA, panel, np.r_[value, np.ones(len(panel) - 1)])


@pytest.mark.parametrize("sigma", [None, 2.0, "g", "typo", np.ones(3)], ids=repr)
def test_sigma_of_invalid_type_raises(panel, sigma):
    with assert_raises_error("sigma|numeric|no column"):
        cr.gls(FORMULA, panel, sigma)


def test_missing_variance_drops_row(panel):
    sigma = np.r_[np.nan, np.ones(len(panel) - 1)]
    assert cr.gls(FORMULA, panel, sigma).fit().nobs == len(panel) - 1


@pytest.fixture(params=["gls", "fgls"])
def build_correlated_model(request, panel):
    if request.param == "gls":
        return lambda formula: cr.gls(formula, panel, build_ar1_matrix(panel))
    return lambda formula: cr.fgls(formula, panel, STRUCTURES["ar1"])


@pytest.mark.parametrize("kind", ["HC2", cr.cov.CR1("year"), cr.cov.PCSE("firm", "year")], ids=str)
def test_correlated_omega_refuses_kind(build_correlated_model, kind):
    with assert_raises_error("correlates"):
        build_correlated_model(FORMULA).fit(kind)


def test_correlated_omega_refuses_absorbed_effects(build_correlated_model):
    with assert_raises_error(r"C\(g\)"):
        build_correlated_model(FORMULA + " | g").fit()


def test_known_correlated_omega_refuses_hac(panel):
    with assert_raises_error("no one period"):
        cr.gls(FORMULA, panel, build_ar1_matrix(panel)).fit(cr.cov.HAC(2, "t"))


def test_gls_refuses_instruments(panel):
    with assert_raises_error("Use iv"):
        cr.gls("y ~ [x1 ~ x2]", panel, "w")


@pytest.mark.parametrize("name", STRUCTURES)
def test_iterated_fgls_agrees_with_nlme(panel, name):
    fit = cr.fgls(FORMULA, panel, STRUCTURES[name]).fit()
    rtol = 1e-8 if name == "ar1" else 1e-5  # nlme's optimiser stops there; the likelihoods agree
    assert_matches_reference(fit, REFERENCE[name], rtol)
    assert fit.cov_type == ("CR2" if "rho" in REFERENCE[name] else "HC2 (Windmeijer)")
    assert fit.model.formula == FORMULA
    assert f"{fit.iterations} (converged)" in str(fit.summary())
    if "rho" in REFERENCE[name]:
        assert_allclose(fit.omega_params["rho"], REFERENCE[name]["rho"], rtol)
    if name == "multiplicative":
        assert_allclose(fit.omega_params[1:], REFERENCE[name]["gamma"], 1e-4)
    if name == "exchangeable":
        assert_allclose(
            fit.omega_params[["between", "within"]].sum(), REFERENCE[name]["sigma"] ** 2, rtol
        )
    assert_allclose(fit.model.constant_only().ssr, fit.centered_tss)
    copy = pickle.loads(pickle.dumps(fit))
    assert_fits_equal(copy.with_cov("classical"), fit.with_cov("classical"))
    assert copy.omega_params.equals(fit.omega_params)


@pytest.mark.parametrize("name", ["multiplicative", "groupwise", "ar1"])
def test_two_step_fgls_agrees_with_r(panel, name):
    fit = cr.fgls(FORMULA, panel, STRUCTURES[name], iterate=False).fit()
    assert_matches_reference(fit, REFERENCE[f"{name}_two_step"])
    assert fit.iterations == 1


def test_two_step_random_effects_by_brute_force(panel):
    e, firm, n = cr.ols(FORMULA, panel).fit().resid.to_numpy(), panel["firm"].to_numpy(), len(panel)
    is_same_firm = firm[:, None] == firm
    products = np.outer(e, e)[np.triu(is_same_firm, 1)]
    rho = products.sum() / (len(products) - 3) / (e @ e / (n - 3))
    expected = cr.gls(
        FORMULA + " + cluster(firm)", panel, rho * is_same_firm + (1 - rho) * np.eye(n)
    ).fit()
    assert_fits_equal(
        cr.fgls(FORMULA, panel, STRUCTURES["exchangeable"], iterate=False).fit(), expected
    )


def test_a_negative_correlation_stops_at_zero_unless_allowed():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"id": np.repeat(range(30), 2), "x": rng.normal(size=60)})
    data["y"] = data["x"] + rng.normal(size=60) + np.outer(rng.normal(size=30), [1, -1]).ravel()
    constrained = cr.fgls("y ~ x", data, omega.Exchangeable("id")).fit()
    assert_fits_equal(constrained, cr.ols("y ~ x + cluster(id)", data).fit())
    assert "held at zero" in str(constrained.summary())
    unconstrained = cr.fgls("y ~ x", data, omega.Exchangeable("id", negative=True)).fit()
    optimum = optimize.minimize_scalar(
        lambda rho: -cr.gls("y ~ x", data, np.kron(np.eye(30), [[1, rho], [rho, 1]])).fit().llf,
        bounds=(-0.99, 0.99),
        options={"xatol": 1e-8},
    )
    assert_allclose(unconstrained.omega_params["rho"], optimum.x, 1e-6)


def test_wooldridge_smoke():
    x = "lincome + lcigpric + educ + age + agesq + restaurn"
    smoke = cr.datasets.load("smoke")
    fit = cr.fgls(f"cigs ~ {x}", smoke, omega.Multiplicative(x), iterate=False).fit("classical")
    assert (round(fit.params["lincome"], 3), round(fit.bse["lincome"], 3)) == (1.295, 0.437)


def test_wooldridge_barium():
    formula = "lchnimp ~ lchempi + lgas + lrtwex + befile6 + affile6 + afdec6"
    barium = cr.datasets.load("barium")
    fit = cr.fgls(formula, barium.sample(frac=1, random_state=0), omega.AR1(time="t")).fit()
    assert round(fit.omega_params["rho"], 3) == 0.293
    classical_se = fit.with_cov("classical").bse["lchempi"]
    assert (round(fit.params["lchempi"], 2), round(classical_se, 2)) == (2.94, 0.63)
    assert_fits_equal(cr.fgls(formula, barium, omega.AR1()).fit(), fit)


def test_multiplicative_in_a_factor_is_groupwise(panel):
    expected = cr.fgls(FORMULA, panel, omega.Groupwise("g")).fit()
    for formula in ("g", "0 + g", "~ g + I(g == 'a')"):
        assert_fits_equal(cr.fgls(FORMULA, panel, omega.Multiplicative(formula)).fit(), expected)


@pytest.mark.parametrize("name", ["multiplicative", "groupwise"])
def test_absorbed_effects_equal_dummies(panel, name):
    absorbed = cr.fgls(FORMULA + " | firm", panel, STRUCTURES[name]).fit("HC3")
    dummies = cr.fgls(FORMULA + " + C(firm)", panel, STRUCTURES[name]).fit("HC3")
    assert_allclose(absorbed.bse, dummies.bse[["x1", "x2"]])
    assert_allclose([absorbed.rsquared, absorbed.llf], [dummies.rsquared, dummies.llf])
    assert_allclose(absorbed.resid, dummies.resid, atol=1e-8)


@pytest.mark.parametrize("name", STRUCTURES)
def test_offsets_large_values_and_collinear_columns(panel, name):
    expected = cr.fgls(FORMULA, panel, STRUCTURES[name]).fit()
    data = panel.assign(a=panel["x1"] * 1e3 + 1e9, y=panel["y"] + panel["w"])
    data["c"] = data["a"] + data["x2"]
    with pytest.warns(cr.CausalregWarning, match="collinear") as caught:
        fit = cr.fgls("y ~ a + x2 + c + offset(w)", data, STRUCTURES[name]).fit()
    assert len(caught) == 1
    assert_allclose(fit.tvalues[["a", "x2"]], expected.tvalues[1:], 1e-6)


def test_the_columns_of_omega_join_the_row_mask(panel):
    full = load_reference_data("panel")
    for name in ("w", "g", "year", "firm"):
        full[f"{name}_"] = full[name].where(full["seen"] == 1)
    formula = "y ~ center(x1) + x2"
    for with_missing, complete in [
        (omega.Multiplicative("scale(w_)"), omega.Multiplicative("w")),
        (omega.Groupwise("g_"), STRUCTURES["groupwise"]),
        (omega.AR1("year_", full["firm"].to_numpy()), STRUCTURES["ar1"]),
        (omega.Exchangeable(full["firm_"][::-1]), STRUCTURES["exchangeable"]),
    ]:
        assert_fits_equal(
            cr.fgls(formula, full, with_missing).fit(), cr.fgls(formula, panel, complete).fit()
        )


def test_formula_cluster_overrides_implied_cluster(panel):
    data = panel.assign(industry=panel["firm"] // 2)
    fit = cr.fgls(FORMULA + " + cluster(industry)", data, STRUCTURES["exchangeable"]).fit()
    assert fit.about.clusters == (("industry", 7),)


@pytest.mark.parametrize(
    ("message", "formula", "structure", "options"),
    [
        ("did not converge", FORMULA, STRUCTURES["groupwise"], {"maxiter": 2}),
        ("maxiter", FORMULA, STRUCTURES["groupwise"], {"maxiter": 0}),
        ("must be a structure", FORMULA, "AR1", {}),
        ("must be a structure", FORMULA, omega.AR1, {}),
        ("perfectly", "x1 ~ I(2 * x1)", STRUCTURES["ar1"], {}),
        ("only one at", FORMULA, omega.Groupwise("single_row"), {}),
        ("converges to zero", FORMULA + " + two_rows * x1", omega.Groupwise("two_rows"), {}),
        ("maximum", FORMULA + " + single_row", omega.Multiplicative("single_row"), {}),
        (
            "residual is zero",
            FORMULA + " + single_row",
            STRUCTURES["multiplicative"],
            {"iterate": False},
        ),
        ("plain terms", FORMULA, omega.Multiplicative("x1 + cluster(firm)"), {}),
        ("several groups", FORMULA, omega.Exchangeable("one"), {}),
        ("several groups", FORMULA, omega.Exchangeable("t"), {}),
        ("do not vary", "level ~ 1", STRUCTURES["exchangeable"], {}),
        ("first differences", "explosive ~ x1", STRUCTURES["ar1"], {}),
        ("unit=", FORMULA, omega.AR1("year"), {}),
        ("one period", FORMULA, omega.AR1("year", "t"), {}),
        ("Did you mean 'year'", FORMULA, omega.AR1("Year"), {}),
    ],
)
def test_invalid_fgls_model_raises(panel, message, formula, structure, options):
    data = panel.assign(
        one=1, two_rows=np.arange(len(panel)) < 2, single_row=np.arange(len(panel)) < 1
    )
    data["level"], data["explosive"] = data["firm"] ** 2, 2.0 ** (data["year"] - 2000)
    with assert_raises_error(message):
        cr.fgls(formula, data, structure, **options).fit()


def test_user_defined_structure(panel):
    class Proportional(omega.Structure):
        def __init__(self, sign):
            self.sign = sign

        def columns(self):
            return ("w",)

        def estimator(self, sample, rank, iterate):
            return lambda resid: omega.Omega(self.sign * sample.numbers("w"))

    assert_matches_reference(cr.fgls(FORMULA, panel, Proportional(1)).fit(), REFERENCE["diagonal"])
    with assert_raises_error("zero or negative"):
        cr.fgls(FORMULA, panel, Proportional(-1)).fit()
