import os

import numpy as np
import pytest
from hypothesis import settings

from ghostlap.pilot.compiled import CACHE_VARIABLE
from tests.helpers import write_recording

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ[CACHE_VARIABLE] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def laps(tmp_path_factory):
    """A small drawn recording that a network can learn in seconds."""
    return write_recording(tmp_path_factory.mktemp("laps"), 0.5 * np.sin(np.arange(120) / 5))
