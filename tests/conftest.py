import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import load_reference_data

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def external_data_directory():
    """The directory of data sets that the project does not ship."""
    directory = os.environ.get("CAUSALREG_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("set CAUSALREG_DATA to a directory with the textbook and NIST files")
    return Path(directory)


@pytest.fixture
def trial():
    """The simulated trial that most frozen R values are computed on."""
    return load_reference_data("trial")
