import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import causalreg as cr
from tests.support import (
    assert_allclose,
    assert_fits_equal,
    load_reference_data,
    load_reference_values,
)

FROZEN = load_reference_values("discontinuity")
DATA = load_reference_data("discontinuity")


@pytest.fixture(scope="module")
def house():
    return cr.datasets.load("close_elections_lmb")


def format_case_id(case):
    return " ".join([case["formula"], *map(str, case.get("options", {}).values())])


def assert_matches_rdrobust(case, data):
    options = {"cov_type": "CR1" if "cluster(" in case["formula"] else "NN"} | case["options"]
    if options.get("treatment") in ("took", "democrat") and "bandwidth" not in options:
        # rdrobust's fuzzy bandwidth depends on the outcome's origin, so compare at its choice.
        options |= {"bandwidth": case["bandwidths"][:2], "bias_bandwidth": case["bandwidths"][2:]}
    fit = cr.rd(case["formula"], data, **options)
    assert_allclose(fit.params, case["estimate"], 1e-6)
    assert_allclose(fit.bse, case["se"], 1e-6)
    assert_allclose(fit.pvalues, case["p"], 1e-6, 1e-12)
    widths = [np.broadcast_to(width, 2) for width in (fit.bandwidth, fit.bias_bandwidth)]
    assert_allclose(np.ravel(widths), case["bandwidths"], 1e-6)
    assert list(fit.effective_nobs) == case["n"]
    if "stage" in case:
        assert_allclose(fit.first_stage.params, case["stage"], 1e-6)
        assert_allclose(fit.first_stage.bse, case["stage_se"], 1e-6)


@pytest.mark.parametrize("case", FROZEN["rd"], ids=format_case_id)
def test_equals_rdrobust(case):
    assert_matches_rdrobust(case, DATA)


@pytest.mark.parametrize("case", FROZEN["elections"], ids=format_case_id)
def test_rdrobust_on_elections(case, house):
    assert_matches_rdrobust(case, house)


@pytest.mark.parametrize("case", FROZEN["density"] + FROZEN["election_density"], ids=format_case_id)
def test_density_equals_rddensity(case, house):
    data = house if case["formula"].startswith("score") else DATA
    test = cr.rd_density(cr.rd(case["formula"], data, case["cutoff"]), case["given"])
    assert_allclose(test.params, case["estimate"], 1e-6)
    assert_allclose(test.bse, case["se"], 1e-6)
    assert_allclose([test.statistic, test.pvalue], case["test"], 1e-6, 1e-12)
    assert_allclose(test.bandwidth, case["bandwidths"], 1e-6)


def test_lee_moretti_butler(house):
    near = house[(house["lagdemvoteshare"] > 0.48) & (house["lagdemvoteshare"] < 0.52)]
    means = cr.ols("score ~ lagdemocrat", near).fit("HC1")
    assert_allclose(
        [means.params["lagdemocrat"], means.bse["lagdemocrat"]], [21.28, 1.95], 0, 0.005
    )
    fit = cr.rd("score ~ lagdemvoteshare", house, 0.5)
    assert_allclose([fit.params["conventional"], fit.bse["conventional"]], [18.67, 1.69], 0, 0.005)
    assert all(text in str(fit.summary()) for text in ("0.08631", "2,207 left, 1,940 right"))


def test_placebo_on_elections(house):
    fit = cr.rd("score ~ demvoteshare + cluster(district_id)", house, 0.5, cov_type="CR1")
    placebo, expected = cr.rd_placebo(fit, "lagscore"), FROZEN["elections"][-1]
    assert_allclose(placebo.params, expected["estimate"][1], 1e-6)
    assert_allclose(placebo.bse, expected["se"][1], 1e-6)


def test_is_a_weighted_regression():
    """At one bandwidth the robust row is the conventional row of a degree more."""
    data = DATA.assign(k=np.maximum(1 - DATA["x"].abs() / 0.4, 0), right=1 * (DATA["x"] >= 0))
    fit = cr.rd("y ~ x", data, bandwidth=0.4, cov_type="HC0")
    for row, terms in (("conventional", "x"), ("robust", "(x + I(x^2))")):
        expected = cr.wls(f"y ~ right * {terms}", data, "k").fit("HC0")
        assert_allclose(
            [fit.params[row], fit.bse[row]], [expected.params["right"], expected.bse["right"]]
        )


def test_robust_interval_covers():
    rng, covered = np.random.default_rng(1), []
    for _ in range(150):
        x = rng.uniform(-1, 1, 800)
        y = 2 * x**2 * np.sign(x) + (x >= 0) + 0.3 * rng.normal(size=800)
        low, high = cr.rd("y ~ x", {"x": x, "y": y}).conf_int().loc["robust"]
        covered.append(low < 1 < high)
    assert 0.9 <= np.mean(covered) < 1


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1e3, 1e9)])
def test_estimates_are_invariant_to_units(scale, shift):
    moved = DATA.assign(**{name: (1e5 * DATA[name]).round() for name in ("x", "y", "z1")})
    options = {"covariates": "z1 + z2", "treatment": "took"}
    fit = cr.rd("y ~ x", moved, **options)
    moved[["x", "y", "z1"]] = moved[["x", "y", "z1"]] * scale + shift
    other = cr.rd("y ~ x", moved, shift, **options)
    assert_allclose(other.params / scale, fit.params, 1e-6)
    assert_allclose(other.bse / scale, fit.bse, 1e-6)
    assert_allclose(other.bandwidth / scale, fit.bandwidth, 1e-6)
    assert_allclose(cr.rd_density(other).pvalue, cr.rd_density(fit).pvalue, 1e-6)


def test_inputs():
    formula, options = "y ~ coarse + cluster(id)", {"treatment": "took", "covariates": "z1 + z2"}
    fit = cr.rd(formula, DATA, **options)
    shuffled = DATA.sample(frac=1, random_state=0).astype({"took": bool, "id": str, "z2": bool})
    assert_fits_equal(
        cr.rd(formula, shuffled, treatment=DATA["took"], covariates=["z1", "z2"]), fit
    )
    assert_fits_equal(cr.rd(formula, pl.DataFrame(DATA.to_dict("list")), **options), fit)
    assert_fits_equal(cr.rd(formula, DATA, cov_type=cr.cov.Jackknife(), **options), fit)
    assert_fits_equal(cr.rd("y ~ x + offset(z1)", DATA), cr.rd("y - z1 ~ x", DATA))
    holes = DATA.copy()
    for row, name in enumerate(["y", "coarse", "id", "took", "z1"]):
        holes[name] = holes[name].mask(holes.index == row)
    assert_fits_equal(cr.rd(formula, holes, **options), cr.rd(formula, DATA[5:], **options))


def test_results_are_independent_of_the_data():
    data = DATA.copy()
    fit = cr.rd("y ~ x + cluster(id)", data, covariates="z1")
    data.loc[:, ["x", "y", "z1"]] = 0.0
    copy = pickle.loads(pickle.dumps(fit))
    assert_fits_equal(cr.rd_bandwidths(copy).fits["bandwidth x 1"], fit)
    for result in (cr.rd_placebo(fit), cr.rd_density(fit), cr.local_linear("y ~ x", DATA)):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    with pytest.raises(AttributeError):
        fit.bandwidth = 1


def test_a_row_at_the_cutoff_is_treated():
    data = pd.DataFrame({"x": np.repeat(np.arange(-5, 5), 2), "y": np.tile([-1.0, 1.0], 10)})
    data["y"] += 3 * (data["x"] >= 0)
    assert_allclose(cr.rd("y ~ x", data, bandwidth=9).params, [3, 3])


def test_collinear_covariate():
    with pytest.warns(cr.CausalregWarning, match="twice"):
        fit = cr.rd("y ~ x", DATA.assign(twice=2 * DATA["z1"] + 1), covariates="z1 + twice + z2")
    assert_fits_equal(fit, cr.rd("y ~ x", DATA, covariates="z1 + z2"))


@pytest.mark.parametrize("cov_type", [None, "HC1"])
@pytest.mark.parametrize("step", [0, 2])
def test_outcome_without_noise(cov_type, step):
    with pytest.warns(cr.CausalregWarning, match="no noise|perfect"):
        fit = cr.rd("y ~ x", DATA.assign(y=0.1 + step * (DATA["x"] >= 0)), cov_type=cov_type)
    assert_allclose(fit.params, [step, step])
    assert fit.pvalues.isna().all()


def test_full_compliance_is_sharp():
    assert_fits_equal(cr.rd("y ~ x", DATA, treatment=DATA["x"] >= 0), cr.rd("y ~ x", DATA))


def test_warnings():
    with pytest.warns(cr.CausalregWarning, match="weak"):
        cr.rd("y ~ x", DATA, treatment="z2")
    with pytest.warns(cr.CausalregWarning, match="only 5 clusters"):
        cr.rd("y ~ x + cluster(I(id %% 5))", DATA, cov_type="CR1")
    with pytest.warns(cr.CausalregWarning, match="too few to choose"):
        cr.rd("y ~ x", DATA[:19])


@pytest.mark.parametrize("cov_type", ["CR1", "CR2", "CR3"])
def test_one_cluster_on_a_side(cov_type):
    data = DATA.assign(id=DATA["id"].where(DATA["x"] < 0, -1))
    with pytest.warns(cr.CausalregWarning, match="single cluster"):
        fit = cr.rd("y ~ x + cluster(id)", data, bandwidth=0.4, cov_type=cov_type)
    assert fit.bse.isna().all()
    with pytest.raises(cr.CausalregError, match="too few clusters"):
        cr.rd("y ~ x + cluster(id)", data, cov_type=cov_type)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"cutoff": 5}, "no data on one side"),
        ("y ~ x", {"cutoff": "0"}, "cutoff must be a finite number"),
        ("y ~ took", {"cutoff": 0.5}, "1 distinct value below"),
        ("y ~ steps", {"cutoff": -9}, "Cannot choose a bandwidth"),
        ("y ~ steps", {"bandwidth": 1.5}, "wider bandwidth"),
        ("y ~ x", {"bandwidth": 1e-9}, "0 distinct values"),
        ("y ~ x", {"bandwidth": 0}, "positive"),
        ("y ~ x", {"bandwidth": [1, 2, 3]}, "pair"),
        ("y ~ x", {"kernel": "triangle"}, "one of 'triangular'"),
        ("y ~ x", {"degree": 1.5}, "degree must be an integer"),
        ("y ~ x", {"cov_type": "classical"}, "Use one of NN"),
        ("y ~ x", {"cov_type": "CR2"}, "needs clusters"),
        ("y ~ x", {"treatment": "tok"}, "Did you mean 'took'"),
        ("y ~ x", {"treatment": np.ones(900)}, "does not jump"),
        ("y ~ x", {"treatment": "x"}, "does not jump"),
        ("y ~ x", {"treatment": "took", "covariates": "took"}, "does not jump"),
        ("y ~ x", {"covariates": "z1 + cluster(id)"}, "plain terms"),
        ("y ~ x", {"covariates": ["log(w)"]}, "no column"),
        ("y ~ x", {"weights": "z1"}, "negative"),
        ("y ~ x + z1", {}, "covariates="),
        ("y ~ x | id", {}, "cannot be absorbed"),
        ("y ~ [took ~ x]", {}, "treatment="),
        ("y ~ x + cluster(id, z2)", {}, "one variable"),
        ("y ~ x + cluster(I(0 * id))", {}, "only one cluster"),
        ("y ~ C(steps)", {}, "one numeric column"),
        ("y ~ poly(x, 2)", {}, "one numeric column"),
        ("log(took) ~ x", {}, "infinite"),
    ],
)
def test_invalid_arguments_raise(formula, options, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.rd(formula, DATA, **options)


def test_placebos_are_refits():
    data = DATA.assign(early=DATA["w"].mask(DATA.index < 50))
    fit = cr.rd("y ~ x + cluster(id)", data, treatment="took", covariates="z1 + z2")
    placebo = cr.rd_placebo(fit, ["z1", "early"], [-0.3, 0.3])
    expected = [
        cr.rd("z1 ~ x + cluster(id)", data, covariates="z2"),
        cr.rd("early ~ x + cluster(id)", data, covariates="z1 + z2"),
        cr.rd("y ~ x + cluster(id)", data[data["x"] < 0], -0.3, covariates="z1 + z2"),
        cr.rd("y ~ x + cluster(id)", data[data["x"] >= 0], 0.3, covariates="z1 + z2"),
    ]
    assert placebo.names == ("z1", "early", "cutoff -0.3", "cutoff 0.3")
    assert_allclose(placebo.params, [refit.params["robust"] for refit in expected])
    assert_allclose(placebo.bse, [refit.bse["robust"] for refit in expected])
    assert_allclose(placebo.bandwidths, [refit.bandwidth for refit in expected])
    alone = cr.rd_placebo(cr.rd("y ~ x", data, bandwidth=0.3, covariates="z1"), "z1")
    assert_fits_equal(alone.fits["z1"], cr.rd("z1 ~ x", data, bandwidth=0.3))


def test_bandwidths_are_refits():
    fit = cr.rd("y ~ x", DATA, treatment="took")
    wide = {"bandwidth": 2 * fit.bandwidth, "bias_bandwidth": 2 * fit.bias_bandwidth}
    assert_fits_equal(
        cr.rd_bandwidths(fit).refits[-1], cr.rd("y ~ x", DATA, treatment="took", **wide)
    )
    given = cr.rd_bandwidths(fit, [0.3], row="conventional")
    assert_allclose(
        given.params, cr.rd("y ~ x", DATA, 0, 0.3, treatment="took").params["conventional"]
    )


@pytest.mark.parametrize(
    ("check", "options", "message"),
    [
        (cr.rd_placebo, {"cutoffs": 0}, "true cutoff"),
        (cr.rd_placebo, {"cutoffs": 9}, "For cutoff 9"),
        (cr.rd_placebo, {"outcomes": "log(w)"}, "no column"),
        (cr.rd_placebo, {"outcomes": ["w", "w"]}, "twice"),
        (cr.rd_bandwidths, {"bandwidths": []}, "nothing to refit"),
        (cr.rd_bandwidths, {"row": "both"}, "row must be"),
    ],
)
def test_invalid_check_arguments_raise(check, options, message):
    with pytest.raises(cr.CausalregError, match=message):
        check(cr.rd("y ~ x", DATA), **options)


def test_density_requires_an_rd_result():
    with pytest.raises(cr.CausalregError, match="result of rd"):
        cr.rd_density(cr.ols("y ~ x", DATA).fit())


def test_density_rejects_weights():
    with pytest.raises(cr.CausalregError, match="unweighted"):
        cr.rd_density(cr.rd("y ~ x", DATA, weights="w"))


def test_density_finds_sorting():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(2, 5000))
    assert cr.rd_density(cr.rd("y ~ x", {"x": x, "y": y})).pvalue > 0.05
    x = np.where((x > -0.2) & (rng.random(5000) < 0.5), np.abs(x), x)
    assert cr.rd_density(cr.rd("y ~ x", {"x": x, "y": y})).pvalue < 1e-4


def test_density_inherits_clusters():
    """Copies of a row add no information once they share a cluster."""
    data = DATA.assign(row=np.arange(len(DATA)))
    once = cr.rd_density(cr.rd("y ~ x", data), 0.4)
    assert_fits_equal(cr.rd_density(cr.rd("y ~ x + cluster(row)", data), 0.4), once)
    copied = cr.rd_density(cr.rd("y ~ x + cluster(row)", pd.concat([data] * 4)), 0.4)
    assert_allclose(copied.bse, once.bse, 0.05)


@pytest.mark.parametrize("seed", range(5))
def test_neighbours_by_brute_force(seed):
    """Whole numbers with gaps and repeats: many rows are exactly as far as the third neighbour."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(-25, 25, 45), rng.normal(size=45)
    total = 0
    for side in (np.flatnonzero(x < 0), np.flatnonzero(x >= 0)):
        for row in side:
            others = side[side != row]
            gaps = np.abs(x[others] - x[row])
            near = y[others][gaps <= np.sort(gaps)[2]]
            total += (y[row] - near.mean()) ** 2 * len(near) / (len(near) + 1) / len(side) ** 2
    fit = cr.rd("y ~ x", {"x": x / 10, "y": y}, bandwidth=9, kernel="uniform", degree=0)
    assert_allclose(fit.bse["conventional"], np.sqrt(total))
