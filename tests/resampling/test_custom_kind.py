"""A user-defined kind in each resampling function, against dense refits."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalreg as cr
from causalreg.resampling.assignments.simulation import read_experiment
from tests.support import assert_allclose, assert_raises_error

ROW_COUNT = 9


class UndeclaredHC4(cr.cov.Kind):
    def estimate(self, fit):
        def compute_meat(block):
            power = np.minimum(4, block.leverage * fit.nobs / fit.rank)
            return block.gram(block.resid**2 / (1 - block.leverage) ** power)

        return cr.cov.Covariance(meat=fit.sum(compute_meat), df=fit.df_resid)


class HC4(UndeclaredHC4):
    dependence = "none"


class RefittedHC2(cr.cov.HC2):
    """A subclass inherits no closed form, so each draw is refitted."""


class RefittedCR2(cr.cov.CR2):
    """A subclass inherits no closed form, so each draw is refitted."""


@pytest.fixture(scope="module")
def data():
    x, y0, effects = np.random.default_rng(0).normal(size=(3, ROW_COUNT))
    treat = (np.arange(ROW_COUNT) < 3).astype(int)
    columns = {"x": x, "treat": treat, "y0": y0, "y1": y0 + 2 + effects}
    return pd.DataFrame(columns).eval("y = y0 + treat * (y1 - y0)")


def list_assignments():
    return [np.isin(np.arange(ROW_COUNT), rows) for rows in combinations(range(ROW_COUNT), 3)]


def fit_dense_hc4(y, treat, x):
    """Return the treatment's coefficient and its HC4 variance."""
    regressors = np.column_stack([treat, x, np.ones(len(x))])
    inverse = np.linalg.pinv(regressors)
    leverage = np.diag(regressors @ inverse)
    residuals = y - regressors @ inverse @ y
    power = np.minimum(4, leverage * len(x) / 3)
    return inverse[0] @ y, inverse[0] ** 2 @ (residuals**2 / (1 - leverage) ** power)


def test_wild_bootstrap_equals_dense_refits(data):
    regressors = np.column_stack([data.treat, data.x, np.ones(ROW_COUNT)])
    inverse = np.linalg.pinv(regressors)
    fitted = regressors[:, 1:] @ np.linalg.pinv(regressors[:, 1:]) @ data.y
    signs = 1 - 2 * (np.arange(2**ROW_COUNT) >> np.arange(ROW_COUNT)[:, None] & 1)
    outcomes = fitted[:, None] + (data.y - fitted).to_numpy()[:, None] * signs
    residuals = outcomes - regressors @ inverse @ outcomes
    # The statistic is the HC1 t under every kind. The first draw is the sample.
    statistics = np.abs(inverse[0] @ outcomes) / np.sqrt(inverse[0] ** 2 @ residuals**2)
    fit = cr.ols("y ~ treat + x", data).fit(HC4())
    test = cr.wild_bootstrap(fit, "treat", distribution="rademacher")
    assert test.pvalue == np.mean(statistics >= statistics[0] * (1 - 1e-9))


@pytest.mark.parametrize("kind", [HC4(), UndeclaredHC4()], ids=["declared", "undeclared"])
def test_randomization_test_equals_dense_refits(data, kind):
    test = cr.randomization_test(cr.ols("y ~ treat + x", data).fit(kind), "treat")
    for null in (0, 1, 3):
        refits = [fit_dense_hc4(data.y - null * data.treat, z, data.x) for z in list_assignments()]
        statistics = np.array([abs(estimate) / variance**0.5 for estimate, variance in refits])
        assert test.pvalue_at(null) == np.mean(statistics >= statistics[0] * (1 - 1e-9))


def test_evaluate_design_equals_dense_refits(data):
    refits = [fit_dense_hc4(np.where(z, data.y1, data.y0), z, data.x) for z in list_assignments()]
    estimates, variances = np.transpose(refits)
    errors = estimates - (data.y1 - data.y0).mean()
    margins = stats.t.ppf(0.85, ROW_COUNT - 3) * np.sqrt(variances)
    row = cr.evaluate_design("y ~ treat + x", data, kinds=["HC2", HC4()], alpha=0.3).loc["HC4"]
    assert_allclose(
        row[["bias", "estimated_variance", "coverage"]],
        [errors.mean(), variances.mean(), np.mean(np.abs(errors) <= margins)],
    )


@pytest.mark.parametrize(
    ("formula", "resampling"),
    [
        ("y ~ treat * x + block(b) + cluster(id) | g", False),
        ("y ~ treat * center(x) + block(b) + cluster(id)", True),
        ("y ~ treat * x + cluster(id)", True),
    ],
)
def test_refitted_draws_equal_batched_draws(formula, resampling):
    rng = np.random.default_rng(1)
    ids = rng.permutation(np.repeat(np.arange(12), rng.integers(2, 8, 12)))
    trial = pd.DataFrame(rng.normal(size=(len(ids), 3)), columns=["x", "y0", "y1"])
    trial = trial.assign(id=ids, b=ids % 2, treat=(ids < 6) * 1, g=rng.integers(3, size=len(ids)))
    experiment = read_experiment(formula, trial, ("y0", "y1"), None, None, resampling, rng)
    assigned = experiment.scheme.draw_assignments(3, rng)
    unit_indices = experiment.scheme.resample_units(3, rng) if resampling else None
    assert_allclose(
        experiment.estimate_draws([RefittedHC2(), RefittedCR2()], assigned, unit_indices),
        experiment.estimate_draws([cr.cov.HC2(), cr.cov.CR2()], assigned, unit_indices),
    )


def test_wild_bootstrap_rejects_undeclared_dependence(data):
    with assert_raises_error("dependence='unknown'"):
        cr.wild_bootstrap(cr.ols("y ~ treat", data).fit(UndeclaredHC4()), "treat")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (UndeclaredHC4(), "its dependence is 'unknown'"),
        (cr.cov.Bootstrap(), "would take too long"),
        (cr.cov.CR1("x"), "its own columns"),
    ],
)
def test_evaluate_design_rejects_unsupported_kinds(data, kind, message):
    with assert_raises_error(message):
        cr.evaluate_design("y ~ treat", data, kinds=kind)
