"""Fits through compiled kernels, against the interpreted ones."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import causalreg as cr
from causalreg.kernels import force_compilation
from tests.support import assert_allclose, assert_fits_equal, assert_warns

ROW_COUNT = 66_001  # two chunks, and a last tile that is not full


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    cluster = rng.integers(60, size=ROW_COUNT)
    return pd.DataFrame(
        {
            "y": rng.normal(size=ROW_COUNT) + rng.normal(size=60)[cluster],
            "x": rng.normal(1000, 3, ROW_COUNT),
            "treat": cluster % 2 == 1,
            "arm": pd.Categorical(rng.choice(["a", "b", "c"], ROW_COUNT)),
            "year": rng.integers(2000, 2008, ROW_COUNT),
            "w": rng.lognormal(size=ROW_COUNT),
            "copies": rng.integers(1, 4, ROW_COUNT),
            "id": cluster,
        }
    )


@pytest.mark.parametrize(
    ("formula", "options", "kind"),
    [
        ("y ~ x * arm + treat", {}, None),
        ("y ~ x + C(arm, contr.sum)", {}, "HC3"),
        ("y ~ x + year", {"weights": "w"}, None),
        ("y ~ x + treat", {"weights": "copies", "frequency": True}, "HC1"),
        ("y ~ x * treat + cluster(id)", {}, None),
        ("y ~ x + treat + cluster(id)", {"weights": "w"}, None),
        ("y ~ x + cluster(id, year)", {"weights": "w"}, "CR1"),
        ("y ~ x * arm * copies | id + year", {"weights": "w"}, "HC1"),
    ],
)
def test_compiled_fit_equals_the_interpreted_fit(formula, options, kind, data):
    model = cr.wls(formula, data, **options) if options else cr.ols(formula, data)
    expected = model.fit(kind)
    expected_pvalue = expected.f_pvalue
    with force_compilation():
        actual = model.fit(kind)
        assert_fits_equal(actual, expected)
        assert_allclose(actual.f_pvalue, expected_pvalue, 1e-7)


@pytest.mark.parametrize(
    "dtype", ["float32", "int64", "int32", "int16", "int8", "uint8", "uint16", "bool", ">f8"]
)
def test_columns_of_any_dtype_and_stride_are_read_exactly(dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(-100, 100, (600, 2)).clip(0 if dtype[0] in "ub" else -100)
    x, y = values.astype(dtype)[::-1, 0], rng.normal(size=600)
    expected = cr.ols("y ~ x", {"x": x.astype(float), "y": y}).fit("HC3")
    with force_compilation():
        assert_allclose(cr.ols("y ~ x", {"x": x, "y": y}).fit("HC3").bse, expected.bse)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("terms", ["", " + cluster(id)"])
def test_results_are_bit_identical_for_any_thread_count(terms, is_compiled, data, monkeypatch):
    monkeypatch.setattr("causalreg.kernels.dispatch._is_forced", is_compiled)
    model = cr.ols(f"y ~ x + treat{terms}", pd.concat([data] * 2, ignore_index=True))
    results = []
    for thread_count in (1, 3):
        monkeypatch.setenv("OMP_NUM_THREADS", str(thread_count))
        with threadpool_limits(thread_count):
            fit = model.fit()
            results.append([*fit.params, *fit.bse, *fit.dof, fit.f_pvalue])
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("terms", "cause"),
    [("I(x == max(x))", "leverage 1"), ("one + cluster(id)", "single cluster")],
)
def test_unit_leverage_is_detected(terms, cause, data):
    with force_compilation(), assert_warns(cause):
        fit = cr.ols(f"y ~ year + {terms}", data.assign(one=data["id"] == 3)).fit()
    assert fit.bse.isna().tolist() == [False, False, True]


@pytest.mark.parametrize("terms", ["", " + cluster(id)"])
def test_a_kept_fit_holds_less_than_one_array_of_rows(terms, data):
    model = cr.ols(f"y ~ x + year{terms}", data)
    with force_compilation():
        model.fit().summary()
        tracemalloc.start()
        fit = model.fit()
        fit.summary()
        held_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert held_bytes < 2 * ROW_COUNT


def test_a_pickled_fit_computes_new_tests(data):
    with force_compilation():
        fit = cr.ols("y ~ x + year", data).fit()
        restored = pickle.loads(pickle.dumps(fit))
        assert_allclose(restored.t_test("x + year").dof, fit.t_test("x + year").dof)


def test_concurrent_fits_equal_a_single_fit(data, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")

    def fit_model(kind):
        return cr.ols("y ~ x + treat + cluster(id)", data).fit(kind).bse.tolist()

    kinds = ["HC2", "CR1", "CR2"]
    with force_compilation(), threadpool_limits(3), ThreadPoolExecutor(6) as executor:
        assert list(executor.map(fit_model, kinds * 2)) == list(map(fit_model, kinds)) * 2


@pytest.mark.parametrize("kind", ["HC2", "CR1", "CR2"])
def test_dask_partitions_use_compiled_kernels(kind, data):
    dd = pytest.importorskip("dask.dataframe")
    formula, table = "y ~ x + treat + cluster(id)", data[:12_000]
    expected = cr.wls(formula, table, "w").fit(kind)
    with force_compilation():
        actual = cr.wls(formula, dd.from_pandas(table, npartitions=2), "w").fit(kind)
        assert_fits_equal(actual, expected)
