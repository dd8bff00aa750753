"""The networks that `--arch` can name: those that the files in `architectures/` declare."""

from __future__ import annotations

import importlib
import pkgutil

from ghostlap.errors import GhostlapError, first_line
from ghostlap.networks import architectures
from ghostlap.networks.architecture import Architecture, Plan
from ghostlap.networks.lazy import keras

DEFAULT_ARCHITECTURE = "pilotnet"


def _discover() -> dict[str, Architecture]:
    files = pkgutil.iter_modules(architectures.__path__, architectures.__name__ + ".")
    found: list[Architecture] = [each for file in files for each in importlib.import_module(file.name).ARCHITECTURES]
    found.sort(key=lambda each: (each.window.target != "steering", not each.window.is_single_frame))
    return {each.name: each for each in found}


ARCHITECTURES = _discover()


def build_network(name: str, plan: Plan) -> keras.Model:
    """An untrained Keras model that takes prepared inputs. A backbone is all zeros until its weights are loaded."""
    try:
        return ARCHITECTURES[name].build(plan)
    except ValueError as error:
        height, width, _ = plan.picture_shape
        raise GhostlapError(
            f"{name} cannot be built for pictures of {height}x{width} ({first_line(error)}). Raise --input-size."
        ) from error
