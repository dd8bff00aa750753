"""From a frame to a command, with no sockets and no clock of its own."""

from ghostlap.pilot.compiled import AnyModel, load_model
from ghostlap.pilot.models import BadOutput, CompiledModel, Model, Prediction, require_steering
from ghostlap.pilot.pilot import Command, Pilot, PilotSettings

__all__ = [
    "AnyModel",
    "BadOutput",
    "Command",
    "CompiledModel",
    "Model",
    "Pilot",
    "PilotSettings",
    "Prediction",
    "load_model",
    "require_steering",
]
