import pickle

import numpy as np
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error, assert_warns, load_reference_values

PEER = load_reference_values("sensitivity")
BOUND_COLUMNS = "r2dz_x r2yz_dx adjusted_estimate adjusted_se adjusted_t conf_low conf_high"


def get_bounds(result):
    return result.bounds[BOUND_COLUMNS.split()]


@pytest.fixture(scope="module", params=["+", "|"])
def darfur(request):
    """The published model, with the villages as dummies and absorbed."""
    formula = PEER["formula"].replace("+ village", f"{request.param} village")
    with assert_warns("letter case"):
        return cr.ols(formula, cr.datasets.load("darfur"), singletons="keep").fit("classical")


def test_darfur(darfur):
    result = cr.sensitivity(darfur, "directlyharmed")
    assert (round(result.partial_r2, 3), round(result.robustness_value, 3)) == (0.022, 0.139)
    assert_allclose(result.partial_r2, PEER["partial_r2"])
    assert result.bounds.empty
    assert "13.9%" in repr(result)
    for q, alpha, *expected in PEER["robustness"]:
        result = cr.sensitivity(darfur, "directlyharmed", q=q, alpha=alpha)
        assert_allclose([result.robustness_value, result.robustness_value_alpha], expected)


@pytest.mark.parametrize(
    ("key", "benchmark", "options"),
    [
        ("female", "female", {}),
        ("unequal", ["female"], {"multiples": [1, 2], "outcome_multiples": [3, 0.5]}),
        ("negative", "female", {"treatment": "age"}),
        ("group", {"work and age": ["farmer_dar", "herder_dar", "age"]}, {}),
        ("factor", "village", {"multiples": (0.1, 0.25)}),
        ("factor and covariate", [["village", "female"]], {"multiples": (0.1, 0.25)}),
    ],
)
def test_bounds_match_pysensemakr(darfur, key, benchmark, options):
    options = {"treatment": "directlyharmed"} | options
    assert_allclose(get_bounds(cr.sensitivity(darfur, benchmark=benchmark, **options)), PEER[key])


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_known_confounder_is_recovered_exactly(trial, weights):
    def fit(formula):
        model = cr.wls(formula, trial, weights) if weights else cr.ols(formula, trial)
        return model.fit("classical")

    short, long = fit("y ~ d1 + x1 + g"), fit("y ~ d1 + x1 + g + z1")
    r2d = 1 - fit("d1 ~ x1 + g + z1").ssr / fit("d1 ~ x1 + g").ssr
    row = cr.sensitivity(short, "d1").adjusted(r2d, 1 - long.ssr / short.ssr).iloc[0]
    assert_allclose(
        abs(row.adjusted_estimate - short.params["d1"]), abs(long.params - short.params)["d1"]
    )
    assert_allclose(row.adjusted_se, long.bse["d1"])


def test_the_robustness_value_removes_the_estimate(trial):
    result = cr.sensitivity(cr.ols("y ~ d1 + x1", trial).fit(), "d1")
    value = result.robustness_value
    assert_allclose(result.adjusted(value, value).adjusted_estimate, 0, atol=1e-12)
    assert_allclose(result.adjusted(result.partial_r2, 1).adjusted_estimate, 0, atol=1e-12)


def test_equivalent_fits_agree(trial):
    def bounds(model, treatment="treat", benchmark=("x2", "g")):
        return get_bounds(cr.sensitivity(model.fit(), treatment, benchmark))

    formula = "y ~ treat + x2 + g + factor(year)"
    expected = bounds(cr.ols(formula, trial))
    assert_allclose(bounds(cr.ols(formula + " + cluster(id)", trial)), expected)
    assert_allclose(bounds(cr.ols("y ~ treat + x2 | g + year", trial)), expected)
    assert_allclose(bounds(cr.ols(formula, trial.assign(treat=trial.treat > 0))), expected)
    assert_allclose(bounds(cr.ols(formula, trial.assign(x2=trial.x2 + 1e6))), expected, 1e-6)
    with assert_warns("collinear"):
        assert_allclose(bounds(cr.ols(formula + " + I(2 * x2)", trial)), expected)
    repeated = bounds(cr.ols(formula, trial.loc[trial.index.repeat(trial.f)]))
    assert_allclose(
        bounds(cr.wls("y ~ treat + x2 | g + year", trial, "f", frequency=True)), repeated
    )
    curved = cr.ols("y ~ treat + log(x2) + I(log(x2)^2)", trial)
    grouped = bounds(curved, benchmark=[["log(x2)", "I(log(x2)^2)"]])
    assert_allclose(bounds(curved, benchmark="x2"), grouped)


def test_impossible_multiples(trial):
    fit = cr.ols("y ~ d1 + z1 + x1", trial).fit()
    with assert_raises_error("Use multiples below"):
        cr.sensitivity(fit, "d1", "z1", 1000)
    with assert_warns("NaN"):
        bounds = cr.sensitivity(fit, "d1", "z1", (0.1, 1000)).bounds
    assert bounds.adjusted_estimate.isna().tolist() == [False, True]
    with assert_warns("set to 1"):
        assert cr.sensitivity(fit, "d1", "x1", 1, outcome_multiples=1e5).bounds.r2yz_dx[0] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"treatment": "Treat"}, "Did you mean 'treat'"),
        ({"treatment": "g"}, "several coefficients"),
        ({"treatment": "Intercept"}, "not a regressor"),
        ({"benchmark": "x3"}, "not a regressor"),
        ({"benchmark": "treat"}, "includes the treatment"),
        ({"benchmark": 3}, "covariate's name"),
        ({"benchmark": [[]]}, "covariate's name"),
        ({"multiples": (1, -1)}, "positive"),
        ({"multiples": "many"}, "positive"),
        ({"outcome_multiples": (1, 2)}, "as many"),
        ({"q": 0}, "q must be"),
        ({"alpha": 5}, "between 0 and 1"),
    ],
)
def test_invalid_arguments_raise(trial, arguments, message):
    fit = cr.ols("y ~ treat + x1 + g", trial).fit()
    with assert_raises_error(message):
        cr.sensitivity(fit, **{"treatment": "treat"} | arguments)


def test_refused_fits(trial):
    with assert_warns("collinear"):
        aliased = cr.ols("y ~ treat + factor(id)", trial).fit("classical")
    for fit, message in [
        (cr.ols("y ~ treat", trial), "fitted regression"),
        (cr.iv("y ~ treat + [d1 ~ z1]", trial).fit(), "reduced form"),
        (cr.eiv("y ~ treat + x1", trial, {"x1": 0.9}).fit(), "not available after eiv"),
        (aliased, "collinear"),
    ]:
        with assert_raises_error(message):
            cr.sensitivity(fit, "treat")


def test_result_is_a_value(trial):
    result = cr.sensitivity(cr.ols("y ~ treat + x2", trial).fit(), "treat", "x2")
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert "3× x2" in repr(result)
    assert "classical, not the fit's HC2" in repr(result)
    for strengths in [(1, 0.5), (0.1, np.nan), ([0.1, 0.2], [0.1, 0.2, 0.3])]:
        with assert_raises_error("from 0 to 1"):
            result.adjusted(*strengths)
