"""After three entries to Udacity's Challenge 2. Their layers' sizes are ghostlap's."""

from __future__ import annotations

from ghostlap.networks import papers
from ghostlap.networks.architecture import Architecture, Plan, dense_stack, lstm_stack, windowed
from ghostlap.networks.architectures.pilotnet import convolved
from ghostlap.networks.lazy import keras
from ghostlap.samples.windows import Window

# Filters, size and stride. Each stream sees the motion at another scale.
_RAMBO_STREAMS = (
    ((16, 8, 4), (32, 5, 2), (48, 5, 2)),
    ((16, 5, 2), (24, 3, 2), (32, 3, 2), (48, 3, 2)),
    ((16, 6, 3), (24, 3, 2), (32, 3, 2), (48, 3, 1)),
)
_KOMANDA_CONVOLUTIONS = ((16, (2, 5, 5), 3), (32, (2, 5, 5), 2), (48, (1, 3, 3), 2), (64, (1, 3, 3), 1))


def _frame_diff(plan: Plan) -> keras.Model:
    def stream(features: keras.KerasTensor, convolutions: tuple[tuple[int, int, int], ...]) -> keras.KerasTensor:
        for shape in convolutions:
            features = keras.layers.Conv2D(*shape, activation=plan.activation, kernel_initializer="he_normal")(features)
        return dense_stack(keras.layers.Flatten()(features), [64], plan.activation)

    def encoder(differences: keras.KerasTensor) -> keras.KerasTensor:
        return keras.layers.Concatenate()([stream(differences, each) for each in _RAMBO_STREAMS])

    return windowed(plan, [encoder], lambda streams: streams[0])


def _conv3d_lstm(plan: Plan) -> keras.Model:
    def encoder(features: keras.KerasTensor) -> keras.KerasTensor:
        for filters, size, stride in _KOMANDA_CONVOLUTIONS:
            features = keras.layers.Conv3D(
                filters, size, (1, stride, stride), activation=plan.activation, kernel_initializer="he_normal"
            )(features)
        return dense_stack(keras.layers.Dropout(plan.dropout)(keras.layers.Flatten()(features)), [128], plan.activation)

    return windowed(plan, [encoder], lambda streams: lstm_stack(streams[0], [64]))


def _flow_cnn(plan: Plan) -> keras.Model:
    return windowed(
        plan, [lambda flow: convolved(flow, plan)], lambda streams: dense_stack(streams[0], [100, 50], plan.activation)
    )


_PAPER = {"paper": papers.TRANSFORMER}
ARCHITECTURES = [
    Architecture(
        "frame-diff",
        "Team Rambo: three CNNs on frame differences",
        _frame_diff,
        Window(("differences",)),
        papers=_PAPER,
    ),
    Architecture(
        "conv3d-lstm",
        "Team Komanda: 3-D convolutions, then an LSTM",
        _conv3d_lstm,
        Window(("clip",), 5, ("steering", "speed", "torque")),
        papers=_PAPER,
    ),
    Architecture(
        "flow-cnn",
        "Team Autumn: a CNN on recent optical flow",
        _flow_cnn,
        Window(("mean_flow",)),
        default={"input_size": "64x128", "colour": "rgb", "samples_per_epoch": 4000},
        papers={"paper": papers.TRANSFORMER | {"colour": "rgb"}},
    ),
]
