"""Asking any model for the steering: a compiled one, or a plain function."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError
from ghostlap.recordings.data_sets import SIMULATOR, DataSet

# From a raw RGB frame to the steering. It may also have what a `CompiledModel` has: `predict`, `new_history`,
# `pace_mph` and `info`.
SteeringModel = Callable[[Image], float]


class Prediction(NamedTuple):
    steering: float
    # The most steering that the road ahead will take. None from a model that does not foresee it.
    bend_ahead: float | None = None


class BadOutput(GhostlapError):
    """The model gave no usable output for this frame."""


def predict(model: SteeringModel, frame: Image) -> Prediction:
    """The answer to one frame alone, brought into range."""
    return _in_range(*(model.predict(frame) if hasattr(model, "predict") else (model(frame), None)))


def follow(model: SteeringModel) -> Callable[[Image, float], Prediction]:
    """The answers to one car's frames, each given with its time in seconds. A sequence model remembers them."""
    if history := hasattr(model, "new_history") and model.new_history():
        return lambda frame, time_s: _in_range(*history.predict(frame, time_s))
    return lambda frame, _: predict(model, frame)


def require_steering(model: object, data_set: DataSet = SIMULATOR) -> None:
    """Refuse a model, or a model's file, that cannot steer that data set's car."""
    info, name = getattr(model, "info", None), getattr(model, "path", "This model")
    if info and info.window.target != "steering":
        raise GhostlapError(
            f"{name} predicts {info.window.target}, not steering. Give it to drive.py as --throttle-model, "
            "beside a steering model."
        )
    learned = info.data_set if info else SIMULATOR
    if learned != data_set:
        raise GhostlapError(
            f"{name} learned {learned.steering_unit} from {learned.title}. These are other units, of another car and "
            f"camera, than those of {data_set.title}. Use a model that was trained on {data_set.title}."
        )


def _in_range(steering: float, bend_ahead: float | None) -> Prediction:
    if not math.isfinite(total := steering + (bend_ahead or 0)):
        raise BadOutput(f"the model's output is {total}")
    return Prediction(min(max(steering, -1.0), 1.0), bend_ahead and min(max(bend_ahead, 0.0), 1.0))
