"""The networks of "Waymo Driverless Car Data Analysis and Driving Modeling using CNN and LSTM"."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ghostlap.networks import imagenet, papers
from ghostlap.networks.architecture import Architecture, Plan, dense_stack, lstm_stack, windowed
from ghostlap.networks.lazy import keras
from ghostlap.samples.windows import Window

# Brings each of the eleven features to a mean near 0 and a spread near 1.
_STATE_SCALES = [1 / size for size in (5, 1, 1, 20, 1, 5, 1, 1, 1, 1, 1)]
_STATE_OFFSETS = [-1.5] + [0.0] * 10


def _state(state: keras.KerasTensor) -> keras.KerasTensor:
    return dense_stack(keras.layers.Rescaling(_STATE_SCALES, _STATE_OFFSETS)(state), [8, 4], "elu")


def _camera(features: keras.KerasTensor, plan: Plan) -> keras.KerasTensor:
    layers = keras.layers
    for filters in (8, 16, 32, 32):
        features = layers.BatchNormalization(momentum=0.9)(
            layers.Conv2D(filters, 3, padding="same", use_bias=False)(features)
        )
        features = layers.ReLU()(layers.MaxPooling2D()(features))
    return dense_stack(layers.Dropout(plan.dropout)(layers.Flatten()(features)), [64], "relu")


def _mlp(plan: Plan) -> keras.Model:
    return windowed(plan, [_state], lambda streams: streams[0])


def _cnn(plan: Plan) -> keras.Model:
    return windowed(plan, [partial(_camera, plan=plan)], lambda streams: streams[0])


def _fusion(plan: Plan) -> keras.Model:
    def head(streams: list[keras.KerasTensor]) -> keras.KerasTensor:
        return dense_stack(keras.layers.Concatenate()(streams), [32], "relu")

    return windowed(plan, [partial(_camera, plan=plan), _state], head)


def _lstm(plan: Plan) -> keras.Model:
    return windowed(plan, [partial(_camera, plan=plan)], lambda streams: lstm_stack(streams[0], [64]))


def _advanced(plan: Plan) -> keras.Model:
    return windowed(
        plan,
        [partial(imagenet.flat_features, count=64, dropout=plan.dropout), _state],
        lambda streams: lstm_stack(keras.layers.Concatenate()(streams), [64]),
        {"picture": imagenet.resnet18},
    )


def _entry(
    name: str,
    purpose: str,
    build: Callable[[Plan], keras.Model],
    streams: tuple[str, ...],
    steps: int,
    backbone: str | None = None,
) -> Architecture:
    # Not the paper's MAE. That learns the median, which for a tapped key is coasting, and such a car slows to a crawl.
    default = {"input_size": "64x128" if backbone else "32x96", "schedule": "cosine", "epochs": 12}
    return Architecture(
        name, purpose, build, Window(streams, steps, ("acceleration",)), backbone, default, {"paper": papers.WAYMO}
    )


ARCHITECTURES = [
    _entry("accel-mlp", "Acceleration from own and the lead's motion", _mlp, ("state",), 1),
    _entry("accel-cnn", "Acceleration from the camera", _cnn, ("picture",), 1),
    _entry("accel-fusion", "Acceleration from both", _fusion, ("picture", "state"), 1),
    _entry("accel-lstm", "Acceleration from a CNN and an LSTM", _lstm, ("picture",), 5),
    _entry(
        "accel-advanced",
        "Acceleration from ResNet18, motion and an LSTM",
        _advanced,
        ("picture", "state"),
        5,
        "resnet18",
    ),
]
