"""From a frame to a command, with no sockets and no clock of its own."""

from typing import TYPE_CHECKING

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

# SHIM
if TYPE_CHECKING:
    CompiledModel = Model
else:

    class _Shim(type):
        def __instancecheck__(cls, model: Model) -> bool:
            return model.runtime.kind != "a function"

        def __or__(cls, other: object) -> object:
            return Model | other

    class CompiledModel(metaclass=_Shim):
        pass
