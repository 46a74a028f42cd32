import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, special

import causalreg as cr
from causalreg.engine import irls
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    assert_warns,
    load_reference_data,
    load_reference_values,
)

REFERENCE = load_reference_values("generalized_linear")
OUTCOMES = {"poisson": "count", "logit": "event", "probit": "event"}


@pytest.fixture
def data():
    trial = load_reference_data("trial")
    count = np.floor(np.exp(trial.y / 3))
    return trial.assign(
        event=trial.y > 1,
        count=count,
        amount=trial.y.clip(lower=0),
        share=special.expit(trial.y / 2),
        rare=count * (trial.id % 5 != 0),
    )


def fit_case(case, data, cov_type):
    estimator = getattr(cr, case.get("estimator", "poisson"))
    return estimator(case["formula"], data, case["weights"]).fit(cov_type)


def fit_estimator(estimator, right_side, data, **options):
    return getattr(cr, estimator)(f"{OUTCOMES[estimator]} ~ {right_side}", data, **options).fit()


def parametrize_cases(name):
    cases = REFERENCE[name]
    ids = [f"{case.get('estimator', 'poisson')}: {case['formula']}" for case in cases]
    return pytest.mark.parametrize("case", cases, ids=ids)


@parametrize_cases("glm")
def test_estimates_and_covariances_match_glm(case, data):
    fit = fit_case(case, data, "classical")
    assert_allclose(fit.params, case["coef"])
    for kind in ("classical", "HC0", "HC1", "HC2", "HC3"):
        assert_allclose(fit.with_cov(kind).bse, case[kind], 1e-7)
    assert_allclose(fit.with_cov(cr.cov.CR1("id")).bse, case["CR1"], 1e-7)


@parametrize_cases("glm")
def test_statistics_match_glm(case, data):
    fit = fit_case(case, data, "classical")
    for name in ("deviance", "null_deviance", "pearson_chi2", "llf"):
        if case[name] is not None:
            assert_allclose(getattr(fit, name), case[name])


@parametrize_cases("glm")
def test_predictions_match_glm(case, data):
    fit = fit_case(case, data, "classical")
    frame = fit.get_prediction(data[:5]).summary_frame()
    assert_allclose([fit.predict(data[:5]), fit.predict()[:5], frame["mean"]], [case["mean"]] * 3)
    assert_allclose(frame["mean_se"], case["mean_se"], 1e-7)


@parametrize_cases("fepois")
def test_absorbed_effects_match_fepois(case, data):
    fit = fit_case(case, data, "HC1")
    assert fit.nobs == case["nobs"]
    assert_allclose([*fit.params, fit.deviance], [*case["coef"], case["deviance"]])
    assert_allclose(fit.bse, case["HC1"], 1e-6)
    assert_allclose(fit.with_cov(cr.cov.CR1("id")).bse, case["CR1"], 1e-6)


@parametrize_cases("effects")
@pytest.mark.parametrize(
    ("key", "variable", "options"),
    [
        *((name, name, {}) for name in ("treat", "x1", "x2", "g")),
        ("by", "treat", {"by": "h"}),
        ("at", "treat", {"at": {"x1": 1}}),
    ],
)
def test_average_effects_match_marginaleffects(case, key, variable, options, data):
    effects = cr.effect(fit_case(case, data, "HC1"), variable, **options)
    assert_allclose(effects.params, case[key]["estimate"], 1e-5)  # R differentiates numerically
    assert_allclose(effects.bse, case[key]["se"], 1e-4)


@pytest.mark.parametrize("estimator", OUTCOMES)
def test_cr2_equals_that_of_the_whitened_working_regression(estimator, data):
    fit = fit_estimator(estimator, "treat + x1 + cluster(id)", data)
    slopes, _ = fit.family.differentiate_mean(fit.linear_predictor.to_numpy())
    scale = slopes / np.sqrt(fit.family.compute_variance(fit.linear_predictor.to_numpy()))
    whitened = fit.model.exog.mul(scale, axis=0).set_axis(["a", "b", "c"], axis=1)
    whitened["z"] = whitened @ fit.params.to_numpy() + fit.resid_pearson
    expected = cr.ols("z ~ 0 + a + b + c + cluster(id)", whitened.assign(id=data.id)).fit()
    assert fit.cov_type == "CR2"
    assert_fits_equal(fit.with_cov("CR2"), expected, 1e-7)
    assert_allclose(fit.bse, expected.bse, 1e-7)


def test_poisson_df_are_capped_at_effective_number_of_clusters(data):
    data["scale"] = 20.0**data.id
    data["y"] = data.amount * data.scale**0.25
    fit = cr.poisson("y ~ 0 + x1 + offset(log(scale) / 4) + cluster(id)", data).fit()
    variances = ((data.x1 * fit.fittedvalues) ** 2).groupby(data.id).sum()
    count = np.exp(special.entr(variances / variances.sum()).sum())
    assert count < fit.with_cov("CR2").dof["x1"]
    assert_allclose([fit.dof["x1"], fit.f_test("x1").df_denom], count, 1e-6)


@pytest.mark.parametrize("kind", [cr.cov.HAC(2), cr.cov.DriscollKraay("year", 1)], ids=repr)
def test_serial_kinds_use_the_likelihood_scores(kind, data):
    fit = cr.poisson("count ~ x1", data).fit(kind)
    scores = fit.model.exog.mul(fit.resid, axis=0)
    scores = (scores.groupby(data.year).sum() if kind.columns() else scores).to_numpy()
    lags = np.abs(np.subtract.outer(*[np.arange(len(scores))] * 2))
    meat = scores.T @ np.maximum(1 - lags / (kind.maxlags + 1), 0) @ scores
    bread = fit.with_cov("classical").vcov
    assert_allclose(fit.vcov, bread @ meat @ bread, 1e-7)


@pytest.mark.parametrize("kind", ["HC2", "HC3", "CR2", "CR3", "classical"])
def test_absorbed_effects_equal_dummies(kind, data):
    absorbed, dummies = (
        cr.poisson(f"count ~ x1 + x2 + cluster(pair) {effects}", data).fit(kind)
        for effects in ("| g + year", "+ C(g) + C(year)")
    )
    assert_fits_equal(absorbed.t_test("x1, x2"), dummies.t_test("x1, x2"), 1e-7)
    assert_allclose(absorbed.predict(data), dummies.fittedvalues)
    assert_allclose(absorbed.prsquared, dummies.prsquared)


def test_absorbed_slope_effect_is_coefficient_times_mean_outcome(data):
    fit = cr.poisson("count ~ x1 + x2 | id + year", data).fit()
    effect = cr.effect(fit, "x1")
    assert_allclose(effect.params, fit.params["x1"] * data["count"].mean())


def test_population_effect_adds_variance_of_row_effects(data):
    fit = fit_estimator("logit", "treat + x1", data)
    row_effects = fit.predict(data.assign(treat=1)) - fit.predict(data.assign(treat=0))
    added = cr.effect(fit, "treat", estimand="population").vcov - cr.effect(fit, "treat").vcov
    assert_allclose(added, row_effects.var() / len(data))


@pytest.mark.parametrize("suffix", ["", " + cluster(id)"])
@pytest.mark.parametrize("estimator", OUTCOMES)
def test_equal_weights_change_nothing(estimator, suffix, data):
    right_side = "treat + x2 + x1" + suffix
    weighted = fit_estimator(estimator, right_side, data, weights=np.full(len(data), 3.0))
    assert_fits_equal(weighted, fit_estimator(estimator, right_side, data))


def test_classical_tests_use_the_normal_distribution(data):
    fit = cr.logit("event ~ treat + x1", data).fit("classical")
    assert_allclose(fit.pvalues, 2 * special.ndtr(-fit.tvalues.abs()))
    assert_allclose(fit.f_test("treat, x1").pvalue, fit.wald_test("treat, x1").pvalue)


@pytest.mark.parametrize("estimator", OUTCOMES)
def test_statistics_ignore_units_origin_and_frame_type(estimator, data):
    expected = fit_estimator(estimator, "treat + x1", data)
    shifted = pl.from_pandas(data.assign(x1=1e3 * data.x1 + 1e9))
    actual = pickle.loads(pickle.dumps(fit_estimator(estimator, "treat + x1", shifted)))
    assert_allclose(actual.tvalues[1:], expected.tvalues[1:], 1e-6)


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_poisson_slopes_ignore_the_units_of_the_outcome(factor, data):
    expected = cr.poisson("amount ~ x1 | id", data).fit()
    actual = cr.poisson("amount ~ x1 | id", data.assign(amount=factor * data.amount)).fit()
    assert_fits_equal(actual, expected)


@pytest.mark.parametrize("estimator", ["logit", "probit"])
@pytest.mark.parametrize("value", [1e3, 1e6, 1e9])
def test_one_extreme_regressor_value_is_not_separation(estimator, value, data):
    row = data.index[data.event][0]
    expected = fit_estimator(estimator, "x1", data.drop(row))
    data.loc[row, "x1"] = value * np.sign(expected.params["x1"])
    assert_allclose(fit_estimator(estimator, "x1", data).params, expected.params, 1e-7)


@pytest.mark.parametrize("estimator", OUTCOMES)
@pytest.mark.parametrize(
    ("term", "names"), [("flag", ("flag[T.True]",)), ("I(flag * x2)", ("I(flag * x2)",))]
)
def test_quasi_separation_names_terms_and_rows(estimator, term, names, data):
    data["flag"] = (data["count"] == 0) & (data.id < 9)
    with pytest.raises(cr.SeparationError, match="predicted perfectly by") as caught:
        fit_estimator(estimator, f"x1 + {term}", data)
    assert caught.value.terms == names
    assert caught.value.row_labels.equals(data.index[data.flag])


@pytest.mark.parametrize("estimator", ["logit", "probit"])
def test_complete_separation_raises(estimator, data):
    with pytest.raises(cr.SeparationError, match="'y'"):
        fit_estimator(estimator, "y", data)


@pytest.mark.parametrize("estimator", OUTCOMES)
def test_separation_agrees_with_linear_programming(estimator):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(40):
        x = np.column_stack([np.ones(14), rng.normal(size=(14, 2)), np.arange(14) < 3])
        y = (x[:, 1] + rng.normal(size=14) > 0.3).astype(float)
        y[-2:] = 0, 1
        signed = x * (2 * y - 1)[:, None]
        bounds = np.vstack([-signed, signed[y == 1]]) if estimator == "poisson" else -signed
        program = optimize.linprog(-signed.sum(0), bounds, np.zeros(len(bounds)), bounds=(-1, 1))
        frame = pd.DataFrame(x, columns=["one", "a", "b", "c"]).assign(count=y, event=y)
        outcomes.add(is_separated := -program.fun > 1e-7)
        model = getattr(cr, estimator)("event ~ a + b + c", frame)
        if is_separated:
            with pytest.raises(cr.SeparationError, match="Separation"):
                model.fit("classical")
        else:
            assert np.isfinite(model.fit("classical").bse).all()
    assert outcomes == {False, True}


def test_rows_separated_by_two_absorbed_factors_are_dropped(data):
    # No level is all zeros, but worker 100 alone links firm 100 to the others, by a zero.
    block = pd.DataFrame(
        {"id": [100, 100, 101, 101, 100], "year": [100, 101, 100, 101, 2003], "x1": [1, 3, 2, 7, 4]}
    ).assign(count=[1, 2, 3, 5, 0])
    combined = pd.concat([data, block], ignore_index=True)
    fit = cr.poisson("count ~ x1 | id + year", combined).fit("HC1")
    assert_fits_equal(fit, cr.poisson("count ~ x1 | id + year", combined[:-1]).fit("HC1"))
    assert "1 row with a zero outcome" in str(fit.summary())


def test_separation_by_regressor_with_absorbed_effects_raises(data):
    data["flag"] = 1.0 * ((data["count"] == 0) & (data.id < 9))
    with pytest.raises(cr.SeparationError, match="by 'flag'"):
        cr.poisson("count ~ x1 + flag | id + year", data).fit()


@pytest.mark.parametrize(
    ("estimator", "right_side"),
    [("logit", "x + rare"), ("probit", "x"), ("poisson", "x + offset(z) | id + year")],
)
def test_start_from_subsample_does_not_change_the_fit(estimator, right_side, monkeypatch):
    rng, rows = np.random.default_rng(0), np.arange(6000)
    x, z = rng.normal(size=(2, len(rows)))
    count = rng.poisson(np.exp(x / 2 + z / 3))
    frame = pd.DataFrame({"x": x, "z": z, "count": count, "event": count > 1, "w": 1 + z**2})
    frame = frame.assign(id=rows // 6, year=rows % 6, rare=(rows < 40) & (rows % 5 > 0))
    expected = fit_estimator(estimator, right_side, frame, weights="w")
    monkeypatch.setattr(irls, "_LARGE_ROW_COUNT", 5000)
    monkeypatch.setattr(irls, "_SUBSAMPLE_ROW_COUNT", 1200)
    actual = fit_estimator(estimator, right_side, frame, weights="w")
    assert actual.iterations < expected.iterations
    assert_allclose(actual.params, expected.params)
    assert_allclose(actual.bse, expected.bse, 1e-6)


@pytest.mark.parametrize("estimator", OUTCOMES)
def test_subset_equals_fit_on_selected_rows(estimator, data):
    actual = fit_estimator(estimator, "x1", data, subset=data.h == "u")
    assert_fits_equal(actual, fit_estimator(estimator, "x1", data[data.h == "u"]))


def test_absorbed_slopes_equal_interactions(data):
    absorbed = cr.poisson("count ~ x1 | g[x2] + year", data).fit()
    dummies = cr.poisson("count ~ x1 + g * x2 + C(year)", data).fit()
    assert_fits_equal(absorbed.t_test("x1"), dummies.t_test("x1"), 1e-7)


def test_non_convergence_raises(data, monkeypatch):
    monkeypatch.setattr(irls, "MAX_ITERATIONS", 2)
    with assert_raises_error("poisson did not converge"):
        fit_estimator("poisson", "x1", data)


def test_collinear_column_is_dropped(data):
    with assert_warns("collinear"):
        fit = fit_estimator("logit", "x1 + I(2 * x1)", data)
    assert_allclose(fit.bse[:2], fit_estimator("logit", "x1", data).bse)


@pytest.mark.parametrize(
    ("estimator", "formula", "message"),
    [
        ("logit", "event ~ x1 | id", "linear probability model"),
        ("probit", "event ~ x1 + block(pair)", "linear probability model"),
        ("logit", "count ~ x1", "between 0 and 1, but 'count'"),
        ("poisson", "y ~ x1", "non-negative, but 'y'"),
        ("poisson", "I(0 * y) ~ x1 | id", "is -?0 in every row"),
        ("logit", "I(y < 99) ~ x1", "is 1 in every row"),
        ("poisson", "count ~ [d1 ~ z1]", "Use iv"),
    ],
)
def test_invalid_model_raises(estimator, formula, message, data):
    with assert_raises_error(message):
        getattr(cr, estimator)(formula, data).fit()


def test_table_shows_pseudo_r2_and_no_least_squares_statistic(data):
    fit = fit_estimator("logit", "treat", data)
    text = str(cr.table(fit, stats=["prsquared", "rsquared", "rsquared_adj", "sigma"]))
    assert text.count("R²") == text.count("Pseudo R²") == 1
    assert "Residual SD" not in text


def test_table_exponentiates_selected_fits(data):
    fit = fit_estimator("logit", "treat", data)
    table = cr.table([fit, fit], keep="treat", below=["se", "ci"], exponentiate=[True, False])
    means = data.groupby("treat").event.mean()
    odds_ratio = np.exp(special.logit(means[1]) - special.logit(means[0]))
    cells = table.to_frame(numeric=True)
    assert_allclose(cells.iloc[:2, 0], [odds_ratio, odds_ratio * fit.bse["treat"]])
    assert_allclose(cells.iloc[0, 1], np.log(odds_ratio))
    assert f"[{np.exp(fit.conf_int().loc['treat', 0]):.3f}," in str(table)
    assert "Coefficients in (1) are exponentiated" in " ".join(str(table).split())


def test_exponentiate_of_wrong_length_raises(data):
    with assert_raises_error("exponentiate has 2 values for 1 fit"):
        cr.table(fit_estimator("logit", "treat", data), exponentiate=[True, False])


MROZ = "inlf ~ nwifeinc + educ + exper + expersq + age + kidslt6 + kidsge6"


@pytest.mark.parametrize(
    ("estimator", "coefficients", "llf", "prsquared"),
    [
        ("logit", [0.425, -0.021, 0.221, 0.206, -0.003, -0.088, -1.443, 0.060], -401.77, 0.220),
        ("probit", [0.270, -0.012, 0.131, 0.123, -0.002, -0.053, -0.868, 0.036], -401.30, 0.221),
    ],
)
def test_wooldridge_labor_force_participation(estimator, coefficients, llf, prsquared):
    """Example 17.1."""
    fit = getattr(cr, estimator)(MROZ, cr.datasets.load("mroz")).fit("classical")
    assert fit.params.round(3).tolist() == coefficients
    assert (round(fit.llf, 2), round(fit.prsquared, 3)) == (llf, prsquared)
    assert round(fit.bse["educ"], 3) == {"logit": 0.043, "probit": 0.025}[estimator]
    assert round(cr.effect(fit, "educ").params["educ"], 3) == 0.039


def test_wooldridge_arrests():
    """Example 17.3."""
    regressors = "pcnv + avgsen + tottime + ptime86 + qemp86 + inc86 + black + hispan + born60"
    fit = cr.poisson(f"narr86 ~ {regressors}", cr.datasets.load("crime1")).fit("classical")
    names = ["pcnv", "ptime86", "black", "hispan", "Intercept"]
    assert fit.params[names].round(3).tolist() == [-0.402, -0.099, 0.661, 0.500, -0.600]
    assert fit.bse[names].round(3).tolist() == [0.085, 0.021, 0.074, 0.074, 0.067]
    assert round(fit.llf, 2) == -2248.76
    assert round(np.sqrt(fit.pearson_chi2 / fit.df_resid), 3) == 1.232
