"""Anderson–Rubin tests in fuzzy designs, and the inflation for many covariates."""

import numpy as np
import pytest

import causalreg as cr

pytestmark = pytest.mark.filterwarnings("ignore:The jump in d is weak")
BANDWIDTHS = {"bandwidth": 0.5, "bias_bandwidth": 0.8}


def make_fuzzy_data(jump):
    rng = np.random.default_rng(0)
    x, (first_error, error) = rng.uniform(-1, 1, 800), rng.normal(size=(2, 800))
    d = jump * (x >= 0) + first_error
    return {"y": 2 * d + first_error + error, "d": d, "x": x, "id": np.arange(800) % 40}


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + cluster(id)"])
@pytest.mark.parametrize("jump", [0.2, 0.5, 1.5])
def test_fuzzy_test_is_the_sharp_test_of_the_adjusted_outcome(formula, jump):
    data = make_fuzzy_data(jump)
    fit = cr.rd(formula, data, treatment="d", **BANDWIDTHS)

    def compute_pvalues(effect):
        return cr.rd(formula, data | {"y": data["y"] - effect * data["d"]}, **BANDWIDTHS).pvalues

    np.testing.assert_allclose(fit.pvalues, compute_pvalues(0))
    for row, intervals in fit.conf_set().items():
        for limit in filter(np.isfinite, np.ravel(intervals)):
            assert compute_pvalues(limit)[row] == pytest.approx(0.05)
        for effect in (-1e3, 0, 2, 5, 1e3):
            is_inside = any(low < effect < high for low, high in intervals)
            assert is_inside == (compute_pvalues(effect)[row] > 0.05)


@pytest.mark.parametrize("jump, cov_type", [(10, None), (1.5, "NN")])
def test_strong_first_stage_and_named_kinds_keep_the_wald_test(jump, cov_type):
    fit = cr.rd("y ~ x", make_fuzzy_data(jump), treatment="d", cov_type=cov_type, **BANDWIDTHS)
    np.testing.assert_allclose(fit.conf_int().mean(axis=1), fit.params)


def test_refits_keep_the_anderson_rubin_test():
    fit = cr.rd("y ~ x", make_fuzzy_data(1.5), treatment="d", **BANDWIDTHS)
    assert cr.rd_bandwidths(fit, multiples=[1]).pvalues.iloc[0] == fit.pvalues["robust"]


@pytest.mark.parametrize("covariate_count, expected", [(1, 1), (16, (96 / 80) ** 2)])
def test_many_covariates_inflate_the_default_variance(covariate_count, expected):
    y, *columns = np.random.default_rng(0).normal(size=(1 + covariate_count, 100))
    covariates = {f"c{index}": column for index, column in enumerate(columns)}
    data = covariates | {"y": y, "x": np.linspace(-1, 1, 100)}
    options = {"bandwidth": 2, "kernel": "uniform", "covariates": list(covariates)}
    default, named = (cr.rd("y ~ x", data, cov_type=kind, **options) for kind in (None, "NN"))
    np.testing.assert_allclose(default.bse**2, expected * named.bse**2)
