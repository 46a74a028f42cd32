"""The compiled reading of long columns agrees with pandas, and keeps the guarantees on data."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import causalreg as cr
from causalreg.formula import build_design
from causalreg.inputs import Frame, factorize, text
from causalreg.kernels import force_compilation
from causalreg.kernels.dispatch import MIN_COMPILED_ROWS
from tests.support import assert_raises_error, assert_warns

ROW_COUNT = MIN_COMPILED_ROWS + 123


def make_ids(row_count=20_000):
    """Return ids of 1 to 25 bytes, enough to grow the hash table, with blanks and nulls."""
    rng = np.random.default_rng(0)
    ids = [f"{'é' * (code % 11)}{code // 11}" for code in rng.integers(9000, size=row_count)]
    return [*ids, "", None, " ", "a", "a\0", "abcdefg", "abcdefgh", "abcdefgi", "a"]


TEXT_CONTAINERS = {
    "pandas": lambda ids: pd.DataFrame({"id": ids}),
    "slice": lambda ids: pd.DataFrame({"id": ["skipped", *ids]})[1:],
    "chunks": lambda ids: pa.table({"id": pa.chunked_array([ids[:5], ids[5:]])}),
    "polars": lambda ids: pl.DataFrame({"id": ids}),
    "polars categorical": lambda ids: pl.DataFrame({"id": ids}, {"id": pl.Categorical}),
}


def decode_groups(groups):
    levels = groups.levels.tolist()
    assert len(set(levels)) == len(levels)
    return [levels[code] if code >= 0 else None for code in groups.codes]


@pytest.mark.parametrize("container", TEXT_CONTAINERS)
def test_text_codes_reproduce_the_column(container):
    ids = make_ids()
    with force_compilation():
        groups = Frame(TEXT_CONTAINERS[container](ids)).get_column("id").values
    assert decode_groups(groups) == [value if value and value.strip() else None for value in ids]


def test_hash_collision_does_not_merge_levels(monkeypatch):
    monkeypatch.setattr(text, "compute_text_keys", lambda buffers: np.full(3, -1))
    with force_compilation():
        codes, _ = text.factorize_text(pd.Series(["long id one", "long id two", "long id one"]))
    assert codes.tolist() == [0, 1, 0]


@pytest.mark.parametrize("variant", ["ID7", "id7 ", "\tid7", "ｉd7"])
def test_spelling_variant_among_many_levels_warns(variant):
    ids = [*(f"id{index}" for index in range(300)), variant] * 2
    with assert_warns("differ only in letter case.*'id7'"):
        _ = build_design("y ~ cluster(id)", pd.DataFrame({"id": ids, "y": 0.0})).clusters


@pytest.mark.parametrize("scale", [1, 3, 2**40, -(2**45), 1.0, 0.5])
def test_numeric_codes_equal_those_of_numpy(scale):
    values = np.random.default_rng(0).integers(-4000, 4000, 20_000) * scale
    levels, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    with force_compilation():
        groups = factorize(values)
        assert np.array_equal(groups.sizes, sizes)
    assert np.array_equal(groups.codes, codes)
    assert np.array_equal(groups.levels, levels)


@pytest.fixture(params=["C", "F"])
def shared_array(request):
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
    values[[5, ROW_COUNT - 1], 1] = np.nan
    return np.array(values, order=request.param)


def build_shared_design(array):
    return build_design("y ~ a + b", pd.DataFrame(array, columns=["y", "a", "b"], copy=False))


def test_missing_rows_are_dropped(shared_array):
    design = build_shared_design(shared_array)
    expected = np.delete(shared_array, [5, ROW_COUNT - 1], axis=0)
    assert np.array_equal(np.vstack([design.y, design.x.to_dense()[1:]]).T, expected)


@pytest.mark.parametrize("column", [1, 2])
def test_infinity_raises(shared_array, column):
    shared_array[ROW_COUNT - 2, column] = -np.inf
    with assert_raises_error(f"infinite or undefined in 1 row .first labels: {ROW_COUNT - 2}"):
        build_shared_design(shared_array)


WRITES = {
    "last bit": lambda values: values.put(70_001, np.nextafter(values[70_001], 9)),
    "last row": lambda values: values.put(-1, 0.0),
    "two signs": lambda values: values.put([10, 11], -values[[10, 11]]),
    "swap": lambda values: values.put([10, 11], values[[11, 10]]),
}


@pytest.mark.parametrize("write", WRITES)
def test_write_to_a_shared_column_raises(shared_array, write):
    design = build_shared_design(shared_array)
    design.sample.check_unchanged()
    WRITES[write](shared_array[:, 1])
    with assert_raises_error("'a' changed after the model was created"):
        design.sample.check_unchanged()


def test_rewritten_column_raises_in_fit(shared_array):
    model = cr.ols("y ~ b", pd.DataFrame(shared_array, columns=["y", "a", "b"], copy=False))
    shared_array[:, 2] += 1
    with assert_raises_error("'b' changed"):
        model.fit()


def test_missing_nullable_integers_are_dropped():
    data = pd.DataFrame({"y": np.arange(9.0) % 4, "x": pd.array([*range(8), None], "Int64")})
    with force_compilation():
        design = build_design("y ~ 0 + x", data)
    assert design.x.to_dense().tolist() == [list(range(8))]
