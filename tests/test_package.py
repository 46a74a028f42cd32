"""What holds for the package as a whole: imports, extras, threads and docstrings."""

import inspect
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import causalreg as cr
from tests.support import assert_fits_equal


def test_import_loads_nothing_optional():
    script = "import sys, causalreg; causalreg.datasets.load('nsw'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    optional = {"scipy.stats", "matplotlib", "docx", "openpyxl", "dask", "polars", "statsmodels"}
    assert "causalreg.datasets" in loaded and not (optional | {"pooch"}) & set(loaded)


def test_small_fit_loads_neither_numba_nor_other_features():
    script = (
        "import sys, causalreg as cr; data = cr.datasets.load('nsw');"
        "str(cr.ols('re78 ~ treat', data).fit().summary()); print(*sys.modules)"
    )
    environment = os.environ | {"CAUSALREG_FORCE_COMPILATION": "0"}
    output = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)
    assert not {"numba", "scipy.spatial", "causalreg.plot", "causalreg.did"} & set(output.split())


def test_public_functions_are_documented():
    for module in (cr, cr.plot, cr.cov):
        for name in module.__all__:
            assert inspect.getdoc(getattr(module, name)), name
    reference = (Path(__file__).parents[1] / "docs/reference.md").read_text()
    assert set(cr.__all__) <= set(re.findall(r"::: causalreg\.(\w+)", reference))


@pytest.mark.parametrize("formula", ["y ~ treat * g", "y ~ center(x1) + cluster(id) | year"])
def test_threads_change_no_result_and_no_setting(formula, trial):
    data = trial.sample(30_000, replace=True, random_state=0)
    settings = threadpool_info(), np.geterr()
    with threadpool_limits(1):
        expected = cr.ols(formula, data).fit()
    with ThreadPoolExecutor(4) as pool:
        for fit in pool.map(lambda _: cr.ols(formula, data).fit(), range(8)):
            assert_fits_equal(fit, expected, 1e-12)
    assert (threadpool_info(), np.geterr()) == settings
