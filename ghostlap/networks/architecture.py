"""What a file in `architectures/` declares, and the parts that it builds with."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ghostlap.networks.lazy import keras
from ghostlap.samples.streams import STREAMS
from ghostlap.samples.windows import SINGLE_FRAME, Window

# The name of the trainable part, inside the model that also preprocesses.
NETWORK_LAYER = "network"
# A single-frame network gives this name to a late layer with a flat output.
FEATURES_LAYER = "features"
HEAD_LAYER = "head"
BACKBONE_ENDING = "_backbone"
ENCODER_ENDING = "_encoder"

# From a Keras tensor, or a list of them, to another.
Block = Callable[..., "keras.KerasTensor"]
# Values of training settings, by their field names.
Preset = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    picture_shape: tuple[int, int, int]
    window: Window = SINGLE_FRAME
    dropout: float = 0.0
    activation: str = "elu"
    train_backbone: bool = False


@dataclass(frozen=True)
class Architecture:
    name: str
    purpose: str
    build: Callable[[Plan], keras.Model]
    # Outputs that the data has no labels for are left out.
    window: Window = SINGLE_FRAME
    # The name of its ImageNet weights.
    backbone: str | None = None
    default: Preset = field(default_factory=dict)
    papers: dict[str, Preset] = field(default_factory=dict)


def dense_stack(features: keras.KerasTensor, units: Iterable[int], activation: str) -> keras.KerasTensor:
    for count in units:
        features = keras.layers.Dense(count, activation=activation, kernel_initializer="he_normal")(features)
    return features


def single_frame(plan: Plan, features_of: Block, backbone: Block | None = None) -> keras.Model:
    """A network from one picture to the steering."""
    picture = features = keras.Input(plan.picture_shape, name="picture")
    if backbone:
        features = _backbone(backbone, "picture", plan.picture_shape, plan)(picture)
    return keras.Model(picture, _output_layer(1, "steering")(features_of(features)), name=NETWORK_LAYER)


def windowed(plan: Plan, encoders: list[Block], head: Block, backbones: dict[str, Block] | None = None) -> keras.Model:
    """A network that encodes each step of each stream alone, and gives the head all of the steps.

    The head must not let a step's answer depend on later steps, since every step is learned from.
    """
    inputs = []
    encoded = []
    for stream, encoder in zip(plan.window.streams, encoders, strict=True):
        features = keras.Input((plan.window.steps, *STREAMS[stream].shape(plan.picture_shape)), name=stream)
        inputs.append(features)
        if backbones and stream in backbones:
            features = _at_each_step(_backbone(backbones[stream], stream, features.shape[2:], plan), features)
        encoded.append(_at_each_step(_model_of(encoder, stream + ENCODER_ENDING, features.shape[2:]), features))
    head_inputs = [keras.Input(features.shape[1:]) for features in encoded]
    answers = _output_layer(len(plan.window.outputs), "outputs")(head(head_inputs))
    return keras.Model(
        as_input(inputs),
        keras.Model(as_input(head_inputs), answers, name=HEAD_LAYER)(as_input(encoded)),
        name=NETWORK_LAYER,
    )


def lstm_stack(features: keras.KerasTensor, units: Iterable[int]) -> keras.KerasTensor:
    for count in units:
        # Unrolled, it compiles to plain matrix products.
        features = keras.layers.LSTM(count, return_sequences=True, unroll=True)(features)
    return features


def as_input(values: list[Any]) -> Any:
    """Keras wants a model's only input bare, and several in a list."""
    return values[0] if len(values) == 1 else values


def _model_of(block: Block, name: str, shape: tuple[int, ...]) -> keras.Model:
    given = keras.Input(shape)
    return keras.Model(given, block(given), name=name)


def _backbone(block: Block, stream: str, shape: tuple[int, ...], plan: Plan) -> keras.Model:
    model = _model_of(block, stream + BACKBONE_ENDING, shape)
    model.trainable = plan.train_backbone
    return model


def _at_each_step(model: keras.Model, steps: keras.KerasTensor) -> keras.KerasTensor:
    return keras.layers.TimeDistributed(model, name=model.name, trainable=model.trainable)(steps)


def _output_layer(count: int, name: str) -> keras.Layer:
    return keras.layers.Dense(count, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name=name)
