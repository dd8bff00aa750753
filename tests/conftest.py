import os

import numpy as np
import pytest
from hypothesis import settings

from ghostlap.files import CACHE_VARIABLE
from ghostlap.recordings import load_recordings
from ghostlap.road.survey import make_survey
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.track import TrackSettings
from tests.helpers import write_recording

# Two test processes share the cores, and TensorFlow's own threads would only spin against each other.
if "PYTEST_XDIST_WORKER" in os.environ:
    for variable in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(variable, "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ[CACHE_VARIABLE] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def laps(tmp_path_factory):
    """A small drawn recording that a network can learn in seconds."""
    return write_recording(tmp_path_factory.mktemp("laps"), 0.5 * np.sin(np.arange(120) / 5))


@pytest.fixture(scope="session")
def settling(tmp_path_factory):
    """Runs in which the steering and the speed settle together, so that every kind of input tells both."""
    folder = tmp_path_factory.mktemp("settling")
    for number in range(12):
        steering = (-1) ** number * (0.6 - number / 100) * np.exp(-np.arange(16) / 12)
        write_recording(folder, steering, start_ms=1_600_000_000_000 + 5000 * number, speeds_mph=15 + 10 * steering)
    return folder


@pytest.fixture(scope="session")
def lake_lap(tmp_path_factory):
    """A lap of the built-in lake, driven with the keyboard."""
    folder = tmp_path_factory.mktemp("built-in") / "lake"
    record_laps(folder, TrackSettings(), DriverSettings("keyboard"))
    return folder


@pytest.fixture(scope="session")
def lake_survey(lake_lap):
    return make_survey(load_recordings(lake_lap))


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    """A test that uses it runs in each browser, and must be marked slow."""
    pytest.importorskip("playwright")
    from benchmarks.browser import find_browser, headless

    if not find_browser(request.param):
        pytest.skip(f"{request.param} is not on PATH")
    with headless(request.param) as opened:
        yield opened


@pytest.fixture
def open_page(browser):
    """Opens a server's page. The test fails if a script does, or if a page asks anything of another address."""
    from tests.pages import opening_pages

    with opening_pages(browser) as open_one:
        yield open_one


@pytest.fixture(autouse=True)
def _no_progress_bars(monkeypatch):
    """On a busy machine they would appear among the messages that tests compare."""
    monkeypatch.setattr("ghostlap.parallel.QUIET_S", 3600)
