import pickle

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_fits_equal


def test_it_is_the_interacted_regression_recentred(trial):
    fit = cr.lin("y ~ treat + cluster(id)", trial, "x1 + g", "w")
    plain = cr.wls("y ~ treat * (x1 + g) + cluster(id)", trial, "w").fit()
    assert fit.names[:3] == ("Intercept", "treat", "x1_c")
    assert_allclose(fit.predict(trial[:7]), plain.fittedvalues[:7])
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(trial[:7]), plain.fittedvalues[:7])
    assert_allclose(fit.t_test("treat:x1_c = 0").bse, plain.t_test("treat:x1 = 0").bse)
    gaps = plain.predict(trial.assign(treat=1)) - plain.predict(trial.assign(treat=0))
    assert_allclose(fit.params["treat"], np.average(gaps, weights=trial.w))


def test_means_come_from_the_rows_used(trial):
    gaps = trial.assign(y=trial.y.mask(trial.x1 > 1), id=trial.id.mask(trial.x2 > 2))
    options = {"cov_type": "CR1", "cov_kwds": {"groups": "id"}}
    fit = cr.lin("y ~ treat", gaps, ["x1", "x2"], **options)
    assert_fits_equal(fit, cr.lin("y ~ treat", gaps.dropna(), "x1 + x2", **options))
    assert_fits_equal(
        fit, cr.lin("y ~ treat", gaps[["y", "treat", "x1", "x2", "id"]], ". - id", **options)
    )


def test_numbered_arms_are_levels(trial):
    assert_fits_equal(cr.lin("y ~ f", trial, "x1"), cr.lin("y ~ C(f)", trial, "x1"))


def make_blocked_trial(count, arms):
    rng = np.random.default_rng(count)
    sizes = rng.integers(arms, 9, count)
    b = np.repeat(np.arange(count), sizes)
    treat = np.concatenate([[*range(arms), *rng.integers(arms, size=n - arms)] for n in sizes])
    x, w = rng.normal(size=len(b)), rng.uniform(1, 3, len(b))
    y = x + treat * sizes[b] + rng.normal(size=len(b))
    return pd.DataFrame({"y": y, "treat": treat, "b": b, "x": x, "w": w})


@pytest.mark.parametrize("arms", [2, 3])
@pytest.mark.parametrize("weights", [None, "w"])
def test_many_small_blocks_count_by_size(arms, weights):
    data = make_blocked_trial(6000, arms)
    w = data.w if weights else data.w * 0 + 1
    cells = [data.b, data.treat]
    means = ((data.y * w).groupby(cells).sum() / w.groupby(cells).sum()).unstack()
    expected = np.average(means, axis=0, weights=w.groupby(data.b).sum())
    fit = cr.lin("y ~ treat + block(b)", data, weights=weights)
    assert_allclose(fit.values[: arms - 1], expected[1:] - expected[0])
    assert_allclose(fit.predict(data[50:60]), fit.fittedvalues[50:60])
    assert "precision" not in repr(fit)


def test_blocks_without_covariates_give_the_difference_in_means(trial):
    data = trial.assign(pair=trial.index // 2, second=trial.index % 2, coin=trial.z1 > 0)
    for formula in ("y ~ second + block(pair)", "y ~ coin + block(g, h)"):
        fit, plain = cr.lin(formula, data), cr.difference_in_means(formula, data)
        assert_allclose([fit.values[0], fit.bse.iloc[0]], [plain.values[0], plain.bse.iloc[0]])
        assert_allclose(fit.predict(data[:3]), fit.fittedvalues[:3])


def test_collinear_covariates_are_found_at_a_large_offset(trial):
    data = trial.assign(start=1.7e9 + trial.x1, end=1.7e9 + trial.x1 + trial.x2)
    with pytest.warns(cr.CausalregWarning, match="collinear"):
        fit = cr.lin("y ~ treat", data, "start + end + x2")
    assert_allclose(fit.params["treat"], cr.lin("y ~ treat", data, "x1 + x2").params["treat"], 1e-5)


@pytest.mark.parametrize(
    ("formula", "covariates", "message"),
    [
        ("y ~ treat + x1", "x2", "just the treatment"),
        ("y ~ 0 + treat", "x2", "intercept"),
        ("y ~ treat", "treat:x1", "repeat"),
        ("y ~ treat", "y", "repeat"),
        ("y ~ treat", "x1 + cluster(id)", "only covariates"),
        ("y ~ treat", "x1 | g", "absorbed"),
        ("y ~ treat", "x11", "Did you mean"),
        ("y ~ treat", 3, "must be text"),
        ("y ~ treat + block(id)", "x1", "only one arm"),
    ],
)
def test_invalid_arguments_raise(trial, formula, covariates, message):
    with pytest.raises(cr.CausalregError, match=message):
        cr.lin(formula, trial, covariates)


def test_functions_of_a_fit_see_the_centring(trial):
    fit = cr.lin("y ~ treat + cluster(id)", trial, "x1 + g", "w")
    plain = cr.wls("y ~ treat * (x1 + g) + cluster(id)", trial, "w").fit()
    assert_fits_equal(cr.effect(fit, "treat"), fit.t_test("treat"), 1e-7)
    assert_fits_equal(*(cr.effect(f, "treat", at={"x1": [0, 1]}) for f in (fit, plain)), 1e-7)
    assert_allclose(
        cr.randomization_test(fit, "treat", reps=19, seed=0).statistic, fit.tvalues["treat"]
    )
    assert "treat:x1_c" in str(cr.table([fit, plain]))


def test_an_effect_in_a_block_is_that_blocks_difference(trial):
    d = trial.assign(half=trial.pair > 6, third=(trial.pair - 1) // 3)
    fit = cr.lin("y ~ treat + block(half, third)", d)
    means = d[d.third == 3].groupby("treat").y.mean()
    assert_allclose(
        cr.effect(fit, "treat", at={"half": True, "third": 3}).params, means[1] - means[0]
    )
    with pytest.raises(cr.CausalregError, match="No block has this combination"):
        cr.effect(fit, "treat", at={"half": False, "third": 3})
