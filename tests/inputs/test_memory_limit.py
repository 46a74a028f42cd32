"""A dense design that would not fit in memory is refused before it is built."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import causalreg as cr
from causalreg.inputs import memory

CALLS = {
    "fgls": lambda d: cr.fgls("y ~ C(g)", d, cr.omega.Exchangeable("h")).fit(),
    "design_matrices": lambda d: cr.design_matrices("y ~ C(g)", d),
    "rd": lambda d: cr.rd("y ~ x", d, covariates="C(g)"),
    "match": lambda d: cr.match("treat ~ x + C(g)", d),
    "balance": lambda d: cr.balance("treat ~ x + C(g)", d),
}


@pytest.mark.parametrize("name", CALLS)
def test_dense_design_past_the_limit_raises_before_allocating(name, monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 4e8)
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(100_000, 2)), columns=["y", "x"])
    for column, level_count in {"g": 1000, "h": 50, "treat": 2}.items():
        data[column] = rng.integers(level_count, size=len(data))
    tracemalloc.start()
    try:
        with pytest.raises(cr.CausalregError, match=r"0\.8 GB\. The limit is 0\.2 GB"):
            CALLS[name](data)
        assert tracemalloc.get_traced_memory()[1] < 1e8
    finally:
        tracemalloc.stop()
