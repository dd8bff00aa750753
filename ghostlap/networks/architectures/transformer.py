"""The transformers of "Self-Driving Car Steering Angle Prediction: Let Transformer Be a Car Again"."""

from __future__ import annotations

from functools import partial
from typing import Any

from ghostlap.networks import imagenet, papers
from ghostlap.networks.architecture import Architecture, Plan, dense_stack, windowed
from ghostlap.networks.lazy import keras
from ghostlap.samples.windows import Window

_WIDTH = 512
_HEADS = 4
_LAYERS = 2


def _with_positions(features: keras.KerasTensor) -> keras.KerasTensor:
    """The same projection at every step, and a learned bias for each."""
    return keras.layers.EinsumDense("btf,fw->btw", (features.shape[1], _WIDTH), bias_axes="tw")(features)


def _encoder_layer(guide: keras.KerasTensor, features: keras.KerasTensor, name: str) -> keras.KerasTensor:
    """Queries and keys come from `guide`, and values from `features`."""
    layers = keras.layers
    values = layers.LayerNormalization()(features)
    keys = values if guide is features else layers.LayerNormalization()(guide)
    attention = layers.MultiHeadAttention(_HEADS, _WIDTH // _HEADS, name=name)
    attended, _ = attention(keys, values, keys, use_causal_mask=True, return_attention_scores=True)
    features = layers.Add()([features, attended])
    hidden = layers.Dense(_WIDTH, activation="relu")(layers.LayerNormalization()(features))
    return layers.Add()([features, layers.Dense(_WIDTH, kernel_initializer="zeros")(hidden)])


def _build(plan: Plan) -> keras.Model:
    streams = plan.window.streams

    def head(encoded: list[keras.KerasTensor]) -> keras.KerasTensor:
        branches = [_with_positions(features) for features in encoded]
        for number in range(1, _LAYERS + 1):
            branches = [
                _encoder_layer(branches[0], features, f"{stream}_attention_{number}")
                for stream, features in zip(streams, branches, strict=True)
            ]
        branches = [keras.layers.LayerNormalization()(features) for features in branches]
        fused = (
            dense_stack(keras.layers.Concatenate()(branches), [_WIDTH], "relu") if len(branches) > 1 else branches[0]
        )
        return dense_stack(fused, [128], "relu")

    encoder = partial(imagenet.flat_features, count=_WIDTH, dropout=plan.dropout)
    return windowed(plan, [encoder] * len(streams), head, dict.fromkeys(streams, imagenet.resnet18))


_SHARED: dict[str, Any] = {
    "backbone": "resnet18",
    "default": imagenet.FROZEN | {"learning_rate": 3e-4},
    "papers": {"paper": papers.TRANSFORMER},
}
ARCHITECTURES = [
    Architecture("transformer", "ResNet18, then attention over time", _build, Window(steps=5), **_SHARED),
    Architecture(
        "flow-transformer",
        "The same, with a branch for optical flow",
        _build,
        Window(("picture", "flow"), 5, ("steering", "speed")),
        **_SHARED,
    ),
]
