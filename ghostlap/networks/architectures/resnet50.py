"""ImageNet's ResNet50, on one frame and on a sequence."""

from __future__ import annotations

from functools import partial
from typing import Any

from ghostlap.networks import imagenet, papers
from ghostlap.networks.architecture import Architecture, Plan, dense_stack, lstm_stack, single_frame, windowed
from ghostlap.networks.lazy import keras
from ghostlap.samples.windows import Window


def _resnet50(plan: Plan) -> keras.Model:
    def features_of(maps: keras.KerasTensor) -> keras.KerasTensor:
        return dense_stack(imagenet.flat_features(maps, 512, plan.dropout), [256, 64], "relu")

    return single_frame(plan, features_of, backbone=imagenet.resnet50)


def _cnn_lstm(plan: Plan) -> keras.Model:
    return windowed(
        plan,
        [partial(imagenet.flat_features, count=512, dropout=plan.dropout)],
        lambda streams: dense_stack(lstm_stack(streams[0], [256, 256]), [128, 64], "relu"),
        {"picture": imagenet.resnet50},
    )


_SHARED: dict[str, Any] = {"backbone": "resnet50", "default": imagenet.FROZEN, "papers": {"paper": papers.TRANSFORMER}}
ARCHITECTURES = [
    Architecture("resnet50", "ImageNet ResNet50 and a dense head", _resnet50, **_SHARED),
    Architecture(
        "cnn-lstm",
        "ResNet50, then two LSTMs",
        _cnn_lstm,
        Window(steps=5, outputs=("steering", "bend_ahead")),
        **_SHARED,
    ),
]
