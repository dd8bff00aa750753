"""From a frame to a command, with no sockets and no clock of its own."""

from ghostlap.pilot.loading import AnyModel, load_model
from ghostlap.pilot.model import Model, require_steering
from ghostlap.pilot.pilot import Command, Pilot, PilotSettings
from ghostlap.pilot.runtimes import BadOutput, Prediction

__all__ = [
    "AnyModel",
    "BadOutput",
    "Command",
    "Model",
    "Pilot",
    "PilotSettings",
    "Prediction",
    "load_model",
    "require_steering",
]
