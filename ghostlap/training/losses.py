"""What training makes small: the loss of the output that drives, and those of the others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError, first_line
from ghostlap.networks.backend import keras
from ghostlap.networks.bend_head import careful

# From the labels and the answers, as tensors of whichever backend Keras uses.
Loss = Callable[[Any, Any], Any]

# In the loss, against 1 for the output that drives.
_AUXILIARY_WEIGHTS = {"bend_ahead": 0.3, "throttle": 0.1, "speed": 0.1, "torque": 0.01}


@dataclass(frozen=True)
class OwnLoss:
    """A Keras loss, or a function of the user's. It gets one output, whose last axis has the size 1."""

    name: str
    function: Loss

    def __call__(self, labels: Any, answers: Any) -> Any:
        ops = keras.ops
        try:
            return ops.mean(self.function(ops.convert_to_tensor(labels), ops.convert_to_tensor(answers)))
        except Exception as error:  # The user's code may raise anything.
            raise GhostlapError(
                f"The loss {self.name} failed ({first_line(error)}). Write it as loss(y_true, y_pred), with keras.ops."
            ) from error

    @property
    def fingerprint(self) -> str:
        """Changes with what it computes, since a function can be edited and keep its name."""
        labels, answers = np.random.default_rng(0).uniform(-1, 1, (2, 64, 1)).astype(np.float32)
        return f"{self.name} {float(self(labels, answers)):.5g}"


def loss_for(
    main: str | OwnLoss,
    outputs: tuple[str, ...],
    others: Mapping[str, str | OwnLoss] | None = None,
    weights: Mapping[str, float] | None = None,
) -> Loss:
    """`main` applies to the first output. `others` and `weights` are the user's, by the output's name.

    Labels that are NaN teach nothing.
    """
    ops = keras.ops
    chosen = {**(others or {}), outputs[0]: main}
    weights = {**_AUXILIARY_WEIGHTS, **dict.fromkeys(chosen, 1.0), **(weights or {})}

    def loss(labels: Any, predicted: Any) -> Any:
        known = ops.cast(ops.logical_not(ops.isnan(labels)), "float32")
        labels = ops.nan_to_num(labels)
        predicted = ops.cast(predicted, "float32") * known
        total = 0.0
        for number, name in enumerate(outputs):
            kind = chosen.get(name) or ("careful" if name == "bend_ahead" else "smooth_l1")
            total += weights.get(name, 0) * _of_one_output(kind, labels[..., number], predicted[..., number], ops)
        return total

    return loss


def measured_loss(kind: str | OwnLoss, labels: Floats, answers: Floats) -> float:
    return float(_of_one_output(kind, labels, answers, np))


def _of_one_output(kind: str | OwnLoss, labels: Any, answers: Any, ops: Any) -> Any:
    """`ops` is NumPy or `keras.ops`."""
    if isinstance(kind, OwnLoss):
        return kind(labels[..., None], answers[..., None])
    errors = careful(answers - labels) if kind == "careful" else answers - labels
    if kind == "mae":
        return ops.mean(ops.abs(errors))
    if kind == "smooth_l1":
        size = ops.abs(errors)
        return ops.mean(ops.where(size < 1, size * size / 2, size - 0.5))
    squared = ops.mean(ops.square(errors))
    return ops.sqrt(squared + 1e-12) if kind == "rmse" else squared
