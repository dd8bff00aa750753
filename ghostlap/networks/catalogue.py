"""The networks that `--arch` can name. Each is a module with a `build` function, imported when chosen."""

import importlib
from typing import Any

from ghostlap.errors import GhostlapError
from ghostlap.samples.preprocessing import Preprocessing

ARCHITECTURES = {"pilotnet": "ghostlap.networks.pilotnet"}
DEFAULT_ARCHITECTURE = "pilotnet"


def build_network(
    architecture: str, preprocessing: Preprocessing, dropout: float = 0.0, activation: str = "elu"
) -> Any:
    """An untrained Keras model that takes preprocessed pictures."""
    if architecture not in ARCHITECTURES:
        raise GhostlapError(f"There is no network {architecture!r}. Choose one of: {', '.join(ARCHITECTURES)}.")
    return importlib.import_module(ARCHITECTURES[architecture]).build(preprocessing.input_shape, dropout, activation)
