"""The fixed-effect projector: reweighting, block-wise demeaning and several outcomes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.engine import build_problem
from causalreg.engine import problem as problem_module
from causalreg.engine.fixed_effects import schur
from causalreg.engine.least_squares import solve_each_outcome
from tests.support import assert_allclose, assert_fits_equal, assert_raises_error


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 4)), columns=["y", "y2", "x", "z"])
    frame[["worker", "firm", "h"]] = rng.integers([40, 25, 4], size=(400, 3))
    return frame.assign(w=rng.uniform(0.2, 5, 400), d=frame.z + rng.normal(size=400))


@pytest.mark.parametrize("dense_levels", [0, 600], ids=["iterative", "direct"])
def test_reweighting_with_a_warm_start_gives_weighted_residuals(data, dense_levels, monkeypatch):
    monkeypatch.setattr(schur, "DENSE_LEVELS", dense_levels)
    design = cr.ols("y ~ x | worker + firm", data).design
    first, weights = build_problem(design), data.w.to_numpy()
    problem = replace(first, x=design.x, y=design.y, weights=weights)
    actual = problem.absorb_fixed_effects(first.absorbed.reweight(weights), first.effects)
    dummies = pd.get_dummies(data[["worker", "firm"]].astype(str)).to_numpy(float)
    columns, root = data[["x", "y"]].to_numpy(), np.sqrt(weights)[:, None]
    expected = columns - dummies @ np.linalg.lstsq(dummies * root, columns * root)[0]
    assert_allclose(actual.to_dense().T, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("estimator", "terms"), [(cr.ols, "x * C(h) + cluster(firm)"), (cr.iv, "x + [d ~ z]")]
)
def test_demeaning_by_block_equals_demeaning_at_once(estimator, terms, data, monkeypatch):
    model = estimator(f"y ~ {terms} | worker + firm", data)
    expected = model.fit()
    monkeypatch.setattr(problem_module, "_MAX_DEMEANED_CELLS", 0)
    assert_fits_equal(model.fit(), expected)


def test_each_outcome_equals_its_own_fit(data):
    design = cr.ols("y ~ x + z | worker", data).design
    absorbed = build_problem(design)
    problem = replace(absorbed, x=design.x, y=design.y, other_outcomes=(data.y2.to_numpy(),))
    fits = solve_each_outcome(problem.absorb_fixed_effects(absorbed.absorbed))
    for fit, outcome in zip(fits, ["y", "y2"], strict=True):
        expected = cr.ols(f"{outcome} ~ x + z + C(worker)", data).fit("classical")
        assert_allclose([*fit.coef, fit.ssr], [*expected.params[["x", "z"]], expected.ssr])


@pytest.mark.parametrize("absorbed", ["", " | worker"])
@pytest.mark.parametrize(("column", "scale"), [("x", 1e-170), ("x", 1e170), ("y", 1e170)])
def test_scale_error_names_the_column(column, scale, absorbed, data):
    scaled = data.assign(**{column: data[column] * scale})
    with assert_raises_error(f"norm of column '{column}' is .*outside the supported range"):
        cr.ols("y ~ z + x" + absorbed, scaled).fit()
