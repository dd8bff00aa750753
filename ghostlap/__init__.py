"""Behavioural cloning for the Udacity self-driving-car simulator. See docs/python.md.

Each name is imported at its first use, so that `import ghostlap` is quick.
"""

import importlib
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ghostlap.errors import GhostlapError, explaining_broken_install

if TYPE_CHECKING:
    from ghostlap.api.dataset import dataset, save_model
    from ghostlap.api.evaluating import evaluate
    from ghostlap.api.training import train
    from ghostlap.pilot import Pilot, load_model
    from ghostlap.recordings import Recording, load_recordings
    from ghostlap.server.serving import serve

# TensorFlow reads these as it is imported, and the user's next line may be `import keras`.
# oneDNN doubles training speed, and TensorFlow leaves it off on many processors.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

__all__ = [
    "GhostlapError",
    "Pilot",
    "Recording",
    "dataset",
    "evaluate",
    "load_model",
    "load_recordings",
    "save_model",
    "serve",
    "train",
]
_HOMES = {
    "Pilot": "pilot",
    "Recording": "recordings",
    "dataset": "api.dataset",
    "evaluate": "api.evaluating",
    "load_model": "pilot",
    "load_recordings": "recordings",
    "save_model": "api.dataset",
    "serve": "server.serving",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ghostlap' has no attribute {name!r}")
    with explaining_broken_install():
        return getattr(importlib.import_module(f"ghostlap.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _register_environment(gymnasium: Any) -> None:
    gymnasium.register("ghostlap/Track-v0", "ghostlap.sim.environment:TrackEnvironment")


# Importing Gymnasium here would load NumPy before a command has limited its threads. So this waits until the user
# imports it. Where nothing is installed yet, the command itself says what to do.
with suppress(ImportError):
    import wrapt

    wrapt.register_post_import_hook(_register_environment, "gymnasium")
