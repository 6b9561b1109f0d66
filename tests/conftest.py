import os
from pathlib import Path

import pytest
from hypothesis import settings

# The tests are of compiled code, in this process and in those that it starts, unless they say not.
os.environ.setdefault("MATPERM_INTERPRET", "0")

# The first example compiles, so deadlines mean nothing.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def outside_data():
    """The folder of public data files, which the repository does not hold."""
    folder = os.environ.get("MATPERM_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("MATPERM_TEST_DATA does not name the folder of outside data")
    return Path(folder)
