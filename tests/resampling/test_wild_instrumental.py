"""The wild bootstrap after iv, against refitting both stages for every possible draw."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error

CLUSTER_COUNT = 7


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    row_count = 84
    frame = pd.DataFrame(
        rng.normal(size=(row_count, 8)), columns=["x", *(f"z{i}" for i in range(7))]
    )
    frame["id"] = rng.integers(CLUSTER_COUNT, size=row_count)
    frame["period"] = rng.integers(4, size=row_count)
    frame["w"] = rng.uniform(0.5, 3, row_count)
    error = rng.normal(size=row_count)
    frame["d"] = frame.z0 + 0.3 * frame.z1 + frame.x + error + rng.normal(size=row_count)
    return frame.assign(y=0.3 * frame.d + frame.x + error)


def compute_brute_force_pvalue(data, instruments, factor, weights, null):
    root = np.sqrt(data[weights].to_numpy()) if weights else np.ones(len(data))
    dummies = pd.get_dummies(data[factor] if factor else data.id * 0)
    controls = np.column_stack([dummies, data.x]) * root[:, None]
    z = np.column_stack([controls, data[instruments] * root[:, None]])
    y, d, ids = data.y.to_numpy() * root, data.d.to_numpy() * root, data.id.to_numpy()

    def compute_t(y, d):
        x = np.column_stack([d, controls])
        inverse = np.linalg.pinv(z @ np.linalg.lstsq(z, x)[0])
        coef = inverse @ y
        return (coef[0] - null) / np.linalg.norm(np.bincount(ids, inverse[0] * (y - x @ coef)))

    mean = controls @ np.linalg.lstsq(controls, y - null * d)[0]
    error = y - null * d - mean
    fitted = z @ np.linalg.lstsq(np.column_stack([z, error]), d)[0][:-1]
    statistics = []
    for signs in product([1, -1], repeat=CLUSTER_COUNT):
        multipliers = np.array(signs)[ids]
        regressor = fitted + multipliers * (d - fitted)
        statistics.append(compute_t(null * regressor + mean + multipliers * error, regressor))
    return np.mean(np.abs(statistics) >= abs(compute_t(y, d)) * (1 - 1e-9))


@pytest.mark.parametrize("instrument_count", [1, 2, 7])
@pytest.mark.parametrize(
    ("factor", "weights"), [(None, None), ("id", "w"), ("period", "w")], ids=str
)
def test_pvalues_equal_refitting(data, instrument_count, factor, weights):
    instruments = [f"z{index}" for index in range(instrument_count)]
    formula = f"y ~ x + [d ~ {' + '.join(instruments)}] + cluster(id)"
    fit = cr.iv(formula + (f" | {factor}" if factor else ""), data, weights).fit()
    test = cr.wild_bootstrap(fit, "d", distribution="rademacher")
    assert test.exact
    for null in (0.0, 0.4, -1.0, 1000.0):
        expected = compute_brute_force_pvalue(data, instruments, factor, weights, null)
        assert test.pvalue_at(null) == expected


def test_scaled_hypothesis_gives_the_same_test(data):
    fit = cr.iv("y ~ x + [d ~ z0 + z1]", data).fit()
    plain, scaled = (cr.wild_bootstrap(fit, h, 199, seed=1) for h in ("d = 0.5", "-2 * d = -1"))
    assert plain.pvalue == scaled.pvalue
    assert_allclose(plain.statistic, fit.with_cov("HC1").t_test("d = 0.5").tvalues.iloc[0])
    assert_allclose(np.array(plain.conf_int()) * -2, scaled.conf_int()[::-1], 1e-6)


@pytest.mark.parametrize(
    ("formula", "method", "term", "message"),
    [
        ("y ~ x + [d ~ z0]", "2sls", "x", "tests only the endogenous coefficient, 'd'"),
        ("y ~ [d + x ~ z0 + z1]", "2sls", "d", "takes one endogenous regressor"),
        ("y ~ [d ~ z0 + z1]", "liml", "d", "not available after iv by LIML"),
    ],
)
def test_unsupported_hypotheses_raise(data, formula, method, term, message):
    with assert_raises_error(message):
        cr.wild_bootstrap(cr.iv(formula, data, method=method).fit(), term)
