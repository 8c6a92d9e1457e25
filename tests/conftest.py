import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets and sample files that P2S_DATA names."""
    if "P2S_DATA" not in os.environ:
        pytest.skip("P2S_DATA is not set")
    return Path(os.environ["P2S_DATA"])
