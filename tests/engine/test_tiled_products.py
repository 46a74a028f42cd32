import numpy as np
import pandas as pd
import pytest

from causalreg.engine.fixed_effects.crosstab import sum_level_weights
from causalreg.inputs import Groups
from causalreg.kernels import force_compilation
from causalreg.linalg.block_matrix import BlockMatrix
from causalreg.linalg.tiled_products import build_dense_columns, multiply_columns

ROW_COUNT = 777  # the last tile is partial
COLUMNS = np.random.default_rng(0).normal(size=(ROW_COUNT, 3)).T
MATRIX = BlockMatrix.from_columns(COLUMNS, ROW_COUNT)


@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 2)])
def test_compiled_product_matches_numpy(shape):
    coefficients = np.random.default_rng(1).normal(size=shape)
    with force_compilation():
        product = multiply_columns(MATRIX, coefficients)
    np.testing.assert_allclose(product, coefficients.T @ COLUMNS, atol=1e-14, strict=True)


def test_compiled_dense_columns_equal_the_input():
    with force_compilation():
        np.testing.assert_array_equal(build_dense_columns(MATRIX), COLUMNS)


def test_compiled_level_weights_match_bincount():
    codes = np.arange(ROW_COUNT) % 5
    with force_compilation():
        sums = sum_level_weights(Groups(codes, pd.RangeIndex(5)), COLUMNS[0])
    np.testing.assert_array_equal(sums, np.bincount(codes, COLUMNS[0]))
