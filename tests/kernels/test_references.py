"""The accuracy tests and R's least-squares values, run again with compilation forced.

``CAUSALREG_FORCE_COMPILATION=1 pytest`` does the same for any test.
"""

import json

import pandas as pd
import pytest

import causalreg as cr
from causalreg.kernels import force_compilation
from tests.cov import test_against_r
from tests.engine import test_accuracy
from tests.support import assert_allclose


@pytest.fixture(autouse=True)
def compiled():
    with force_compilation():
        yield


@pytest.mark.parametrize("case", test_against_r.CASES, ids=lambda case: case["formula"])
def test_frozen_values_are_unchanged(case, trial):
    for kind in case["kinds"]:
        test_against_r.test_kind(case, kind, trial)
    for kind in ("HC2", "CR2"):
        test_against_r.test_joint_test_is_htz(case, kind, trial)
    test_against_r.test_two_way_cr1(case, trial)


@pytest.mark.filterwarnings("ignore:The fit is perfect")
def test_nist_digits_are_unchanged(external_data_directory):
    test_accuracy.test_nist_certified_values(external_data_directory)


@pytest.mark.parametrize("name", ["norris", "pontius", "longley"])
def test_nist_coefficients_of_repeated_rows(name, external_data_directory):
    """The sets themselves are too short for the compiled first pass."""
    case = json.loads((external_data_directory / "nist" / "certified.json").read_text())[name]
    data = pd.read_csv(external_data_directory / "nist" / f"{name}.csv")
    repeated = data.iloc[list(range(len(data))) * (70_000 // len(data))].reset_index(drop=True)
    fit = cr.ols(case["formula"], repeated).fit("classical")
    assert_allclose(fit.params, case["params"], 1e-7)
