"""Every estimator, under every kind, through every function of a fit: its value, or an error.

A combination must raise if `REFUSED` lists it. Any other is checked against dense algebra, or
against the covariance matrix that `test_covariance_equals_dense_formula` confirms.
"""

import pickle
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalreg as cr
from tests.brute_force import Dense, power
from tests.support import assert_allclose, assert_raises_error

UNIT_COUNT = 14
PERIOD_COUNT = 6


def simulate_panel():
    rng = np.random.default_rng(3)
    unit, t = np.divmod(np.arange(UNIT_COUNT * PERIOD_COUNT), PERIOD_COUNT)
    x, z, shock, error = rng.normal(size=(4, len(t)))
    d = 2 * z + shock
    unit_effect = rng.normal(size=UNIT_COUNT)[unit]
    y = 1 + unit % 2 + 0.5 * x + d + unit_effect + shock + np.exp(x / 3) * error
    weights = {"w": rng.uniform(0.5, 2, len(t)), "f": rng.integers(1, 3, len(t))}
    return pd.DataFrame(dict(id=unit, t=t, treat=unit % 2, x=x, z=z, d=d, y=y, **weights))


DATA = simulate_panel()
IS_SAME_UNIT = DATA.id.to_numpy()[:, None] == DATA.id.to_numpy()
TIME_DISTANCE = np.abs(DATA.t.to_numpy()[:, None] - DATA.t.to_numpy())
FORMULA = "y ~ treat + x + d + cluster(id)"
FORMULA_WITHOUT_X = "y ~ treat + d + cluster(id)"

ESTIMATORS = {
    "ols": lambda f: cr.ols(f, DATA),
    "wls": lambda f: cr.wls(f, DATA, "w"),
    "frequency": lambda f: cr.wls(f, DATA, "f", frequency=True),
    "absorbed": lambda f: cr.wls(f + " | t", DATA, "w"),
    "iv": lambda f: cr.iv(f.replace("+ d", "+ [d ~ z]"), DATA),
    "iv absorbed": lambda f: cr.iv(f.replace("+ d", "+ [d ~ z]") + " | t", DATA, "w"),
    "gls diagonal": lambda f: cr.gls(f, DATA, 1 / DATA.w),
    "gls blocks": lambda f: cr.gls(f, DATA, IS_SAME_UNIT * 0.5**TIME_DISTANCE),
    "multiplicative": lambda f: cr.fgls(f, DATA, cr.omega.Multiplicative("x")),
    "groupwise": lambda f: cr.fgls(f, DATA, cr.omega.Groupwise("treat")),
    "ar1": lambda f: cr.fgls(f, DATA, cr.omega.AR1("t", "id")),
    "exchangeable": lambda f: cr.fgls(f, DATA, cr.omega.Exchangeable("id")),
    "eiv": lambda f: cr.eiv(f, DATA, error_variance={"d": 0.1}),
}
KINDS = {
    **{name: name for name in ("classical", "HC0", "HC1", "HC2", "HC3")},
    **{name: name for name in ("CR0", "CR1", "CR2", "CR3")},
    "HAC": cr.cov.HAC(2, "t", "id"),
    "DriscollKraay": cr.cov.DriscollKraay("t", 2),
    "PCSE": cr.cov.PCSE("id", "t"),
    "Bootstrap": cr.cov.Bootstrap(200, seed=1),
}

IV = {"iv", "iv absorbed"}
ABSORBED = {"absorbed", "iv absorbed"}
CORRELATED = {"gls blocks", "ar1", "exchangeable"}
FEASIBLE = {"multiplicative", "groupwise", "ar1", "exchangeable"}
REFUSED = {
    "classical": {"eiv"},
    "HC0": CORRELATED,
    "HC1": CORRELATED,
    "HC2": CORRELATED,
    "HC3": CORRELATED | {"eiv"},
    "CR2": {"eiv"},
    "CR3": {"eiv"},
    "HAC": {"frequency", "gls blocks"},
    "DriscollKraay": {"gls blocks"},
    "PCSE": CORRELATED | {"frequency", "eiv"},
    "Bootstrap": {"eiv"},
    "get_prediction": ABSORBED | {"eiv"},
    "row_influence": CORRELATED | {"eiv"},
    "cluster_influence": {"eiv"},
    "nested_anova": {"eiv"},
    "diagnostics": IV | CORRELATED | {"eiv"},
    "vif": {"eiv"},
    "wild_bootstrap": {"eiv"},
    "randomization_test": IV | CORRELATED | FEASIBLE | {"eiv", "gls diagonal"},
    "fixed_effects": ESTIMATORS.keys() - ABSORBED,
    "first_stage": ESTIMATORS.keys() - IV,
    "iv_diagnostics": ESTIMATORS.keys() - IV,
    "anderson_rubin": ESTIMATORS.keys() - IV,
    "omitted_variable_bias": IV | CORRELATED | FEASIBLE | {"eiv"},
    "sensitivity": IV | {"eiv"},
}
REFUSED_FUNCTION_AND_KIND = {("randomization_test", "Bootstrap")}


@cache
def fit_default(estimator, formula=FORMULA):
    return ESTIMATORS[estimator](formula).fit()


@cache
def fit_with_kind(estimator, kind):
    return fit_default(estimator).with_cov(KINDS[kind])


def build_whitening_matrix(estimator):
    omega_params = fit_default(estimator).omega_params if estimator in FEASIBLE else {}
    if estimator in ("gls blocks", "ar1"):
        rho = omega_params.get("rho", 0.5)
        return np.linalg.inv(np.linalg.cholesky(IS_SAME_UNIT * rho**TIME_DISTANCE))
    if estimator == "exchangeable":
        rho = omega_params["rho"]
        return power(rho * IS_SAME_UNIT + (1 - rho) * np.eye(len(DATA)), -0.5)
    if estimator == "multiplicative":
        return np.diag(np.exp(-omega_params.iloc[-1] * DATA.x / 2))
    if estimator == "groupwise":
        return np.diag(omega_params.iloc[DATA.treat] ** -0.5)
    return np.diag(np.sqrt(DATA.w)) if estimator in ABSORBED | {"wls", "gls diagonal"} else None


@cache
def build_reference(estimator):
    rows = DATA.loc[DATA.index.repeat(DATA.f)] if estimator == "frequency" else DATA
    regressors = rows[["treat", "x", "d"]].to_numpy()
    if estimator in ABSORBED:
        x = np.hstack([regressors, np.eye(PERIOD_COUNT)[rows.t]])
    else:
        x = np.column_stack([np.ones(len(rows)), regressors])
    reported_count = 3 if estimator in ABSORBED else 4
    z = x.copy()
    z[:, reported_count - 1] = rows.z
    whitening_matrix = build_whitening_matrix(estimator)
    return Dense(
        rows=rows,
        x=x,
        y=rows.y.to_numpy(),
        reported_count=reported_count,
        whitening_matrix=np.eye(len(rows)) if whitening_matrix is None else whitening_matrix,
        z=z if estimator in IV else None,
        error=np.diag([0, 0, 0, 0.1 * (len(rows) - 1)]) if estimator == "eiv" else 0.0,
    )


def make_contrast(fit, *weights):
    """Make a contrast of the last three coefficients: treat, x and d."""
    return np.append(np.zeros(len(fit.params) - 3), weights)


def get_tolerance(kind):
    """Two bootstraps of 200 draws differ by about 7% in a standard error."""
    return 0.3 if kind == "Bootstrap" else 1e-8


def assert_equals_contrast(actual, fit, contrast):
    assert_allclose(actual.params, [contrast @ fit.params])
    assert_allclose(actual.bse, [np.sqrt(contrast @ fit.cov_params() @ contrast)])


def assert_equals_t_test_of_d(statistic, pvalue, fit):
    assert_allclose([statistic, pvalue], [fit.tvalues["d"] ** 2, fit.pvalues["d"]], 1e-7)


def assert_equals_reference(fit, reference, kind):
    assert_allclose(fit.params, reference.coef[: reference.reported_count])
    assert_allclose(fit.bse, np.sqrt(reference.vcov(kind).diagonal()), get_tolerance(kind))


class FunctionChecks:
    """One `check_` method for each function of a fit."""

    def __init__(self, estimator, kind):
        self.estimator = estimator
        self.kind = kind
        self.fit = fit_with_kind(estimator, kind)
        self.reference = build_reference(estimator)

    def check_t_test(self):
        contrast = make_contrast(self.fit, 1, -2, 0)
        assert_equals_contrast(self.fit.t_test("treat = 2 * x"), self.fit, contrast)

    def check_f_test(self):
        test = self.fit.f_test("d = 0")
        assert_equals_t_test_of_d(test.statistic, test.pvalue, self.fit)

    def check_wald_test(self):
        params = self.fit.params[-2:]
        expected = params @ np.linalg.solve(self.fit.cov_params().iloc[-2:, -2:], params)
        assert_allclose(self.fit.wald_test("x = d = 0").statistic, expected)

    def check_effect(self):
        actual = cr.effect(self.fit, "x", between=(1, 4))
        assert_equals_contrast(actual, self.fit, make_contrast(self.fit, 0, 3, 0))

    def check_anova(self):
        assert_equals_t_test_of_d(*cr.anova(self.fit).loc["d", ["statistic", "p_value"]], self.fit)

    def check_nested_anova(self):
        test = cr.anova(fit_default(self.estimator, FORMULA_WITHOUT_X), self.fit)
        assert_allclose(test.statistic, self.fit.tvalues["x"] ** 2)

    def check_compare_cov(self):
        errors = cr.compare_cov(self.fit, "d")["std_error"]
        assert_allclose(errors["CR0"] ** 2, self.reference.vcov("CR0")[-1, -1])
        assert_allclose(errors[self.fit.cov_type], self.fit.bse["d"])

    def check_predict(self):
        expected = self.reference.x @ self.reference.coef
        assert_allclose(self.fit.predict(self.reference.rows), expected)

    def check_get_prediction(self):
        actual = self.fit.get_prediction(DATA[:1]).summary_frame()
        x = self.reference.x[0]
        assert_allclose(actual.mean_se**2, [x @ self.fit.cov_params() @ x])

    def check_row_influence(self):
        actual = self.fit.get_influence().params_not_obsi.iloc[0]
        refit = self.reference.take(np.arange(1, len(self.reference.y)))
        assert_allclose(actual, refit.coef[: refit.reported_count])

    def check_cluster_influence(self):
        actual = self.fit.get_influence().by_cluster().filter(like="params_")
        assert_allclose(actual, self.reference.left_out[:, : self.reference.reported_count])

    def check_diagnostics(self):
        actual = cr.diagnostics(self.fit).loc["Breusch-Pagan", "statistic"]
        squares = self.reference.resid**2
        x = self.reference.rows[["treat", "x", "d"]].assign(one=1.0)
        r_squared = 1 - np.linalg.lstsq(x, squares)[1] / squares.var() / len(x)
        assert_allclose([actual], len(x) * r_squared)

    def check_vif(self):
        actual = cr.vif(self.fit)["d"]
        x = self.reference.projected
        index = self.reference.reported_count - 1
        intercepts = x[:, 3:] if self.estimator in ABSORBED else x[:, :1]
        sum_of_squares = np.linalg.lstsq(intercepts, x[:, index])[1]
        assert_allclose([actual], sum_of_squares * self.reference.bread[index, index])

    def check_wild_bootstrap(self):
        actual = cr.wild_bootstrap(self.fit, "d", reps=19, seed=1).statistic
        assert_allclose(actual, self.fit.params["d"] / np.sqrt(self.reference.vcov("CR1")[-1, -1]))

    def check_randomization_test(self):
        actual = cr.randomization_test(self.fit, "treat", reps=3, seed=1).statistic
        assert_allclose(actual, self.fit.tvalues["treat"])

    def check_adjust_pvalues(self):
        expected = min(2 * self.fit.pvalues[["x", "d"]].min(), 1)
        assert_allclose(cr.adjust_pvalues(self.fit, ["x", "d"]).min(), expected)

    def check_fixed_effects(self):
        assert_allclose(cr.fixed_effects(self.fit)["t"], self.reference.coef[3:])

    def check_first_stage(self):
        actual = cr.first_stage(self.fit)
        assert_equals_reference(actual, self.regress_on_instruments(DATA.d), self.kind)

    def check_iv_diagnostics(self):
        actual = cr.iv_diagnostics(self.fit).statistic[["First-stage F", "Effective F"]]
        assert_allclose(actual, [cr.first_stage(self.fit).tvalues["z"] ** 2] * 2)

    def check_anderson_rubin(self):
        actual = cr.anderson_rubin(self.fit, 1).statistic
        reduced_form = self.regress_on_instruments(DATA.y - DATA.d)
        slope = reduced_form.coef[reduced_form.reported_count - 1]
        expected = slope**2 / reduced_form.vcov(self.kind)[-1, -1]
        assert_allclose(actual, expected, 2 * get_tolerance(self.kind))

    def check_omitted_variable_bias(self):
        short = fit_default(self.estimator, FORMULA_WITHOUT_X)
        actual = cr.omitted_variable_bias(short, self.fit).contributions.loc["d"].sum()
        assert_allclose(actual, short.params["d"] - self.fit.params["d"])

    def check_sensitivity(self):
        actual = cr.sensitivity(self.fit, "d").partial_r2
        row_count, column_count = self.reference.x.shape
        t_squared = self.fit.params["d"] ** 2 / self.reference.vcov("classical")[-1, -1]
        assert_allclose(actual, t_squared / (t_squared + row_count - column_count))

    def check_summary(self):
        row = self.fit.summary().to_frame(numeric=True).loc["d"]
        assert_allclose(row["p"], 2 * stats.t.sf(abs(row["t"]), row["df"]))

    def check_table(self):
        cells = cr.table([self.fit], keep="d").to_frame(numeric=True)
        assert_allclose(cells.iloc[:2, 0], [self.fit.params["d"], self.fit.bse["d"]])

    def check_pickle(self):
        restored = pickle.loads(pickle.dumps(self.fit))
        assert_allclose(restored.t_test("d").bse, [self.fit.bse["d"]])

    def regress_on_instruments(self, outcome):
        return replace(self.reference, x=self.reference.z, z=None, y=outcome.to_numpy())


FUNCTIONS = [name.removeprefix("check_") for name in vars(FunctionChecks) if "check_" in name]
REFUSED_KINDS = [pair for pair in product(ESTIMATORS, KINDS) if pair[0] in REFUSED.get(pair[1], ())]
ACCEPTED_KINDS = [pair for pair in product(ESTIMATORS, KINDS) if pair not in REFUSED_KINDS]
REFUSED_FUNCTIONS = [
    pair for pair in product(ESTIMATORS, FUNCTIONS) if pair[0] in REFUSED.get(pair[1], ())
]
ACCEPTED_FUNCTIONS = [
    pair for pair in product(ESTIMATORS, FUNCTIONS) if pair not in REFUSED_FUNCTIONS
]
# The word by which a refusal names the function, where that is not its name in `FUNCTIONS`.
FEATURE_NAMES = {
    "nested_anova": "anova",
    "row_influence": "(?i)influence",
    "cluster_influence": "(?i)influence",
}


def list_accepted_kinds(estimator):
    return [kind for kind in KINDS if (estimator, kind) in ACCEPTED_KINDS]


@pytest.mark.parametrize(("estimator", "kind"), ACCEPTED_KINDS)
def test_covariance_equals_dense_formula(estimator, kind):
    assert_equals_reference(fit_with_kind(estimator, kind), build_reference(estimator), kind)


@pytest.mark.parametrize(("estimator", "kind"), REFUSED_KINDS)
def test_refused_kind_is_named(estimator, kind):
    with assert_raises_error(f"(?i){kind}"):
        fit_with_kind(estimator, kind)


@pytest.mark.parametrize(("estimator", "function"), ACCEPTED_FUNCTIONS)
def test_function_equals_dense_formula(estimator, function, subtests):
    for kind in list_accepted_kinds(estimator):
        if (function, kind) not in REFUSED_FUNCTION_AND_KIND:
            with subtests.test(kind=kind):
                getattr(FunctionChecks(estimator, kind), f"check_{function}")()


@pytest.mark.parametrize(("estimator", "function"), REFUSED_FUNCTIONS)
def test_refused_function_is_named(estimator, function):
    for kind in list_accepted_kinds(estimator):
        with assert_raises_error(FEATURE_NAMES.get(function, function)):
            getattr(FunctionChecks(estimator, kind), f"check_{function}")()


@pytest.mark.parametrize(("function", "kind"), sorted(REFUSED_FUNCTION_AND_KIND))
def test_function_names_refused_kind(function, kind):
    with assert_raises_error(kind):
        getattr(FunctionChecks("ols", kind), f"check_{function}")()


@pytest.mark.parametrize("kind", KINDS)
def test_lin_equals_dense_formula(kind):
    fit = cr.lin("y ~ treat + cluster(id)", DATA, "x").with_cov(KINDS[kind])
    x = DATA.x - DATA.x.mean()
    columns = np.column_stack([np.ones(len(x)), DATA.treat, x, DATA.treat * x])
    assert_equals_reference(fit, replace(build_reference("ols"), x=columns), kind)
    assert_equals_contrast(cr.effect(fit, "treat"), fit, np.array([0, 1, 0, 0]))
