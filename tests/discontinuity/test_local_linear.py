import numpy as np
import pytest
import statsmodels.api as sm

import causalreg as cr
from tests.support import assert_allclose, load_reference_data

DATA = load_reference_data("discontinuity")
GRID = [-0.5, -0.4, 0.0, 0.6]


def make_sine_data(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random(rows)
    return {"x": x, "y": np.sin(8 * x) + 0.3 * rng.normal(size=rows)}


@pytest.mark.parametrize("kind", ["HC0", "HC1", "CR1"])
def test_each_point_is_a_weighted_line(kind):
    curve = cr.local_linear("y ~ x + cluster(id)", DATA, GRID, 0.25, cov_type=kind, weights="w")
    for point, estimate, error in zip(GRID, curve.params, curve.bse):
        near = DATA[(DATA["x"] - point).abs() < 0.25]
        offset = near["x"] - point
        model = sm.WLS(near["y"], sm.add_constant(offset), near["w"] * (0.25 - offset.abs()))
        clustered = {"cov_type": "cluster", "cov_kwds": {"groups": near["id"]}}
        expected = model.fit(**(clustered if kind == "CR1" else {"cov_type": kind}))
        assert_allclose([estimate, error], [expected.params["const"], expected.bse["const"]])


def test_covariance_between_points():
    data, grid, scores = make_sine_data(10_000), [0.7, 0.2, 0.4, 0.95], []
    for point in grid:
        x = np.column_stack([np.ones(10_000), data["x"] - point])
        weighted = x.T * np.maximum(1 - np.abs(x[:, 1]) / 0.3, 0)
        smoother = np.linalg.solve(weighted @ x, weighted)
        scores.append(smoother[0] * (data["y"] - x @ (smoother @ data["y"])))
    curve = cr.local_linear("y ~ x", data, grid, 0.3, cov_type="HC0")
    assert_allclose(curve.cov_params(), np.inner(scores, scores))


def test_two_sides_make_a_discontinuity():
    sides = (DATA[DATA["x"] < 0], DATA[DATA["x"] >= 0])
    left, right = (cr.local_linear("y ~ x", side, 0, 0.3) for side in sides)
    fit = cr.rd("y ~ x", DATA, bandwidth=0.3)
    assert_allclose(right.params - left.params, fit.params["conventional"])
    assert_allclose(np.hypot(left.bse, right.bse), fit.bse["conventional"])


def test_default_bandwidth_is_near_the_best():
    curve = cr.local_linear("y ~ x", make_sine_data(5000))
    curvature = np.mean((64 * np.sin(8 * np.linspace(0, 1, 1000))) ** 2)
    assert_allclose(curve.bandwidth, (24 * 0.3**2 / (5000 * curvature)) ** 0.2, 0.1)
    assert_allclose(curve.params, np.sin(8 * curve.at), 0, 0.12)


def test_sparse_data():
    data = make_sine_data(500)
    data["x"] = np.exp(4 * data["x"] ** 6)
    curve = cr.local_linear("y ~ x", data)
    assert np.isfinite(curve.bse).all() and curve.bandwidths.max() > curve.bandwidth
    with pytest.warns(cr.CausalregWarning, match="Too little data near 1 point"):
        assert cr.local_linear("y ~ x", data, [2, 1000]).params.isna().tolist() == [False, True]
    assert len(cr.local_linear("y ~ steps", DATA).at) == DATA["steps"].nunique()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"at": 50}, "No point"),
        ("y ~ x", {"at": []}, "from 1 to"),
        ("y ~ x", {"at": [0, np.nan]}, "finite"),
        ("y ~ x", {"bandwidth": -1}, "bandwidth must be .* above 0"),
        ("y ~ took", {}, "Too few distinct"),
        ("y ~ I(0 * x)", {}, "constant"),
        ("y ~ x + z1", {}, "one running variable"),
    ],
)
def test_invalid_arguments_raise(formula, options, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.local_linear(formula, DATA, **options)


def test_a_window_of_several_blocks():
    data = make_sine_data(40_000)
    curve = cr.local_linear("y ~ x", data, 0, 2, kernel="uniform")
    assert_allclose(curve.params, np.polyfit(data["x"], data["y"], 1)[1])


def test_points_may_be_named(trial):
    listed = cr.local_linear("y ~ x1", trial, [0, 1])
    assert_allclose(cr.local_linear("y ~ x1", trial, {"x1": [0, 1]}).params, listed.params)
    with pytest.raises(cr.CausalregError, match="values of 'x1' alone"):
        cr.local_linear("y ~ x1", trial, {"x2": [0, 1]})
