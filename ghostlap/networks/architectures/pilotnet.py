"""Networks that build on PilotNet's convolutions. PilotNet itself is in model.py, at the top of the project."""

from __future__ import annotations

from functools import partial

from ghostlap.networks import adopting, papers
from ghostlap.networks.architecture import (
    FEATURES_LAYER,
    Architecture,
    Plan,
    dense_stack,
    lstm_stack,
    single_frame,
    windowed,
)
from ghostlap.networks.lazy import keras
from ghostlap.own_code import OwnFunction
from ghostlap.samples.windows import Window

_CONVOLUTIONS = ((24, 5, 2), (36, 5, 2), (48, 5, 2), (64, 3, 1), (64, 3, 1))
_DENSE_UNITS = {"dense1": 100, FEATURES_LAYER: 50, "dense3": 10}


def convolved(features: keras.KerasTensor, plan: Plan, pruned_to: int | None = None) -> keras.KerasTensor:
    """The convolutions, flattened."""
    layers = keras.layers
    for number, shape in enumerate([*_CONVOLUTIONS, *([(pruned_to, 1, 1)] if pruned_to else [])], start=1):
        features = layers.Conv2D(
            *shape, activation=plan.activation, kernel_initializer="he_normal", name=f"conv{number}"
        )(features)
    return layers.Dropout(plan.dropout, name="dropout")(layers.Flatten(name="flatten")(features))


def _model_py(plan: Plan) -> keras.Model:
    built = adopting.build(OwnFunction("build_model"), plan.picture_shape)
    return adopting.with_features_marked(adopting.adopt(built, plan.picture_shape))


def _pruned(plan: Plan, pruned_to: int) -> keras.Model:
    def features_of(picture: keras.KerasTensor) -> keras.KerasTensor:
        features = convolved(picture, plan, pruned_to)
        for name, units in _DENSE_UNITS.items():
            features = keras.layers.Dense(units, activation=plan.activation, kernel_initializer="he_normal", name=name)(
                features
            )
        return features

    return single_frame(plan, features_of)


def _pilotnet_lstm(plan: Plan) -> keras.Model:
    def head(streams: list[keras.KerasTensor]) -> keras.KerasTensor:
        # The newest frame also goes past the LSTM, so that it steers well before the LSTM has learned anything.
        both = keras.layers.Concatenate()([streams[0], lstm_stack(streams[0], [32])])
        return dense_stack(both, [50], plan.activation)

    return windowed(plan, [lambda picture: dense_stack(convolved(picture, plan), [100], plan.activation)], head)


_PAPER = {"paper": papers.TRANSFER_LEARNING}
ARCHITECTURES = [
    Architecture(
        "pilotnet",
        "The default: NVIDIA's network, in model.py",
        _model_py,
        papers=_PAPER | {"transformer-paper": papers.TRANSFORMER | {"input_size": "120x320"}},
    ),
    Architecture("pilotnet-32", "PilotNet, its last maps cut to 32", partial(_pruned, pruned_to=32), papers=_PAPER),
    Architecture("pilotnet-16", "PilotNet, its last maps cut to 16", partial(_pruned, pruned_to=16), papers=_PAPER),
    Architecture(
        "pilotnet-lstm",
        "A light sequence model for laptops",
        _pilotnet_lstm,
        Window(steps=3, outputs=("steering", "bend_ahead")),
    ),
]
