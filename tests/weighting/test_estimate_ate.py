"""`estimate_ate`, against survey::calibrate and numerically differentiated estimating equations."""

import numpy as np
import pytest
from scipy import optimize, special

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    assert_raises_error,
    assert_warns,
    load_reference_data,
    load_reference_values,
)

METHODS = ["ipw", "aipw", "entropy"]
ESTIMANDS = ["ATE", "ATT"]


@pytest.fixture
def data():
    frame = load_reference_data("survey")
    return frame.assign(id=frame.stratum + frame.psu.astype(str))


def compute_moments(parameters, data, method, estimand):
    """Return the (equations, rows) stacked moments. The parameters start with the arms' means."""
    x = np.array([np.ones(len(data)), data.x1, data.x2])
    y, t = data.y.to_numpy(), data.treat.to_numpy()
    target = t if estimand == "ATT" else np.ones(len(t))
    means, (logit, *arm_coefs) = parameters[:2], parameters[2:].reshape(3, 3)
    p = special.expit(logit @ x)
    moments = [x * (t - p)]
    for mean, coef, arm, chance in zip(means, arm_coefs, (t, 1 - t), (p, 1 - p)):
        weights = arm * (p if estimand == "ATT" else 1) / chance
        if method == "entropy":
            weights = arm * np.exp(coef @ x)
            moments.append(x * (weights - target))
        else:
            moments.append(x * arm * (y - coef @ x))
        if method == "aipw":
            moments.append([target * (coef @ x - mean) + weights * (y - coef @ x)])
        else:
            moments.append([weights * (y - mean)])
    return np.vstack(moments)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("estimand", ESTIMANDS)
@pytest.mark.parametrize("is_clustered", [False, True])
def test_equals_the_stacked_sandwich(data, method, estimand, is_clustered):
    def sum_moments(parameters):
        return compute_moments(parameters, data, method, estimand).sum(axis=1)

    root = optimize.root(sum_moments, np.zeros(11), tol=1e-13).x
    jacobian = (
        np.array([sum_moments(root + h) - sum_moments(root - h) for h in 1e-6 * np.eye(11)]).T
        / 2e-6
    )
    influence = np.linalg.solve(jacobian, compute_moments(root, data, method, estimand))
    influence = influence[0] - influence[1]
    if is_clustered:
        influence = np.bincount(data.id.factorize()[0], influence)
    formula = "y ~ treat" + " + cluster(id)" * is_clustered
    fit = cr.estimate_ate(formula, data, "x1 + x2", method, estimand, cov_type="asymptotic")
    assert_allclose(fit.params["treat"], root[0] - root[1], 1e-7)
    assert_allclose(fit.bse["treat"], np.linalg.norm(influence), 1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_default_is_near_the_jackknife_by_refitting(data, method, estimand):
    def estimate(table):
        return cr.estimate_ate("y ~ treat + cluster(id)", table, "x1 + x2", method, estimand)

    values = np.array([estimate(data[data.id != label]).values[0] for label in data.id.unique()])
    assert_allclose(estimate(data).bse, values.std() * np.sqrt(len(values) - 1), 0.1)


@pytest.mark.parametrize("name", ["ATE_treated", "ATE_control", "ATT_control"])
def test_entropy_weights_agree_with_calibrate(data, name):
    estimand, arm = name.split("_")
    weights = cr.estimate_ate("y ~ treat", data, "x1 + x2", "entropy", estimand).weights
    expected = load_reference_values("survey")["entropy"][name]
    assert_allclose(weights[data.treat == (arm == "treated")], expected)


@pytest.mark.parametrize("method", METHODS)
def test_one_row_clusters_equal_no_clusters(data, method):
    data["id"] = data.index
    fits = (cr.estimate_ate(f"y ~ treat{c}", data, "x1", method) for c in ("", " + cluster(id)"))
    assert_fits_equal(*fits)


@pytest.mark.parametrize("method", METHODS)
def test_units_and_collinear_covariates_change_nothing(data, method):
    changed = cr.estimate_ate("y ~ treat", data, "I(1e6 * x1 + 1e7) + x2 + I(2 * x2)", method)
    assert_fits_equal(changed, cr.estimate_ate("y ~ treat", data, ["x1", "x2"], method), 1e-7)


def test_ipw_is_the_difference_of_weighted_means(data):
    fit = cr.estimate_ate("y ~ treat", data, "x1 + stratum", "ipw")
    assert_allclose(
        fit.params["treat"], cr.wls("y ~ treat", data, fit.weights).fit().params["treat"]
    )


def test_diagnostics_describe_the_weights(data):
    fit = cr.estimate_ate("y ~ treat", data, "x1 + x2", "ipw", "ATT")
    scores = cr.logit("treat ~ x1 + x2", data).fit().predict()
    odds = (scores / (1 - scores))[data.treat == 0]
    assert_allclose(fit.propensity, scores)
    assert_allclose(fit.effective_sample_size, [data.treat.sum(), odds.sum() ** 2 / (odds @ odds)])
    assert_allclose(fit.overlap.loc["treated", "max_propensity"], scores[data.treat == 1].max())
    assert "Effective sample size" in str(fit.summary())


def test_entropy_balances_exactly(data):
    differences = (
        cr.estimate_ate("y ~ treat", data, "x1 + stratum", "entropy", "ATT").balance().differences
    )
    arms = data.groupby("treat").x1
    assert_allclose(differences["after"], 0, atol=1e-9)
    assert_allclose(differences.loc["x1", "before"], arms.mean().diff()[1] / arms.std()[1])


def test_subset_and_missing_covariates_drop_rows(data):
    data.loc[:9, "x1"] = np.nan
    fit = cr.estimate_ate("y ~ treat", data, "x1", subset=data.x2 > -1)
    expected = data[data.x2 > -1].dropna()
    assert_fits_equal(fit, cr.estimate_ate("y ~ treat", expected, "x1"))
    assert fit.weights.index.equals(expected.index)


@pytest.mark.parametrize("method", METHODS)
def test_category_without_controls_raises(data, method):
    data.loc[data.stratum == "b", "treat"] = 1
    with assert_raises_error(
        r"No overlap: the treatment is predicted perfectly by 'stratum\[T.b\]'"
    ):
        cr.estimate_ate("y ~ treat", data, "x1 + stratum", method, "ATT")


@pytest.mark.parametrize("method", METHODS)
def test_att_drops_category_without_treated_rows(data, method):
    is_dropped = data.stratum == "b"
    data.loc[is_dropped, "treat"] = 0
    actual, expected = (
        cr.estimate_ate("y ~ treat + cluster(id)", rows, "x1 + stratum", method, "ATT")
        for rows in (data, data[~is_dropped])
    )
    assert_fits_equal(actual, expected)
    assert actual.about.dropped == (
        f"{is_dropped.sum()} rows of controls with a propensity score of 0",
    )


def test_table_shows_outcome_mean_and_weighted_control_mean(data):
    fit = cr.estimate_ate("y ~ treat", data, "x1", "ipw", "ATT")
    text = str(cr.table(fit, stats=["outcome_mean", "control_mean"], treatment="treat", digits=5))
    assert f"{data.y.mean():.5f}" in text
    assert f"{data.y[data.treat == 1].mean() - fit.params['treat']:.5f}" in text


def test_balance_plot_takes_the_estimate(data):
    axes = cr.plot.balance(cr.estimate_ate("y ~ treat", data, "x1 + x2"))
    assert {label.get_text() for label in axes.get_yticklabels()} == {"x1", "x2"}


def test_extreme_control_prevents_only_the_ate(data):
    data.loc[data.treat.idxmin(), "x1"] = -40
    assert cr.estimate_ate("y ~ treat", data, "x1", estimand="ATT").nobs == len(data)
    with assert_raises_error("within 0.00001 of 0 or 1 in 1 row"):
        cr.estimate_ate("y ~ treat", data, "x1")


def test_mean_outside_the_controls_range_raises(data):
    data["x"] = np.where(data.treat == 1, np.minimum(data.x1, 1) + 1, np.minimum(data.x1, 0.5))
    with assert_raises_error("no positive weights give the control rows"):
        cr.estimate_ate("y ~ treat", data, "x", "entropy", "ATT")


def test_constant_outcome_has_no_test(data):
    with assert_warns("No residual variation"):
        fit = cr.estimate_ate("y ~ treat", data.assign(y=0.1), "x1")
    assert np.isnan(fit.pvalues["treat"])


def test_perfect_fit_keeps_the_variance_of_the_effects(data):
    fit = cr.estimate_ate("y ~ treat", data.assign(y=data.x1 * data.treat + data.x1), "x1")
    assert_allclose(fit.bse, data.x1.sem())


def test_poor_overlap_warns(data):
    with assert_warns("Overlap is poor"):
        cr.estimate_ate("y ~ treat", data.assign(x=data.x1 + 1.8 * data.treat), "x")


@pytest.mark.parametrize(
    ("formula", "covariates", "options", "message"),
    [
        ("y ~ treat + x1", "x2", {}, "just the treatment"),
        ("y ~ stratum", "x2", {}, "compares two arms"),
        ("y ~ treat", "x1 + treat", {}, "includes the treatment"),
        ("y ~ treat", "x1 + y", {}, "includes the outcome"),
        ("y ~ treat", "1", {}, "use difference_in_means"),
        ("y ~ treat + cluster(treat)", "x1", {}, "only one cluster"),
        ("y ~ treat + cluster(psu, stratum)", "x1", {}, "one cluster variable"),
        ("y ~ treat", "x1", {"method": "ebal"}, "method must be"),
        ("y ~ treat", "x1", {"estimand": "ATC"}, "estimand must be"),
        ("y ~ treat", "x1", {"cov_type": "HC2"}, "cov_type must be"),
    ],
)
def test_invalid_arguments_raise(data, formula, covariates, options, message):
    with assert_raises_error(message):
        cr.estimate_ate(formula, data, covariates, **options)
