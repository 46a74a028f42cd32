"""Absorbed factors on Dask have the levels, and drop the singletons, that they do in memory."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from causalreg.backends.dask import build_partitioned_design
from causalreg.formula import build_design


@pytest.mark.parametrize("weights", [None, "f"])
@pytest.mark.parametrize("factors", ["a", "a + b", "a + b + c:d"])
def test_singletons_equal_those_in_memory(factors, weights):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(1, [110, 90, 8, 8, 3], (300, 5)), columns=list("abcdf"))
    data = data.assign(
        y=rng.normal(size=300), x=rng.normal(size=300), b="firm" + data.b.astype(str)
    )
    formula = f"y ~ center(x) | {factors}"
    frequency = weights is not None
    expected = build_design(formula, data, weights, frequency=frequency, drop_singletons=True)
    with dask.config.set(scheduler="synchronous"):
        partitioned = dd.from_pandas(data, npartitions=3)
        actual = build_partitioned_design(formula, partitioned, weights, frequency, True)
        centred = actual.to_row_series(lambda partition: partition.x.to_dense()[0]).compute()
    assert 0 < len(expected.sample) < len(data)
    assert actual.sample.dropped == expected.sample.dropped
    pd.testing.assert_series_equal(centred, expected.to_row_series(lambda d: d.x.to_dense()[0]))
    for left, right in zip(actual.absorbed, expected.absorbed, strict=True):
        assert dict(zip(left.levels, left.sizes)) == dict(zip(right.levels, right.sizes))
