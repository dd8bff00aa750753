"""From a frame to a command, with no sockets and no clock of its own."""

from ghostlap.pilot.compiled import AnyModel, load_compiled, load_model
from ghostlap.pilot.models import BadOutput, CompiledModel, Prediction, SteeringModel, require_steering
from ghostlap.pilot.pilot import Command, Pilot, PilotSettings

__all__ = [
    "AnyModel",
    "BadOutput",
    "Command",
    "CompiledModel",
    "Pilot",
    "PilotSettings",
    "Prediction",
    "SteeringModel",
    "load_compiled",
    "load_model",
    "require_steering",
]
