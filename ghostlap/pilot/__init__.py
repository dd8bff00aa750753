"""From a frame to a command, with no sockets and no clock of its own."""

from ghostlap.pilot.compiled import CompiledModel, load_compiled
from ghostlap.pilot.pilot import BadOutput, Command, Pilot, PilotSettings, Prediction, SteeringModel, predict

__all__ = [
    "BadOutput",
    "Command",
    "CompiledModel",
    "Pilot",
    "PilotSettings",
    "Prediction",
    "SteeringModel",
    "load_compiled",
    "predict",
]
