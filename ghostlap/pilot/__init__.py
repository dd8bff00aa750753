"""From a frame to a command, with no sockets and no clock of its own."""

from ghostlap.pilot.compiled import CompiledModel, load_compiled
from ghostlap.pilot.models import BadOutput, Prediction, SteeringModel, follow, predict, require_steering
from ghostlap.pilot.pilot import Command, Pilot, PilotSettings

__all__ = [
    "BadOutput",
    "Command",
    "CompiledModel",
    "Pilot",
    "PilotSettings",
    "Prediction",
    "SteeringModel",
    "follow",
    "load_compiled",
    "predict",
    "require_steering",
]
