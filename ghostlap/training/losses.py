"""The losses, and the learning rate's schedules."""

import math
from collections.abc import Callable
from typing import Any

from ghostlap.networks.backend import keras

_HELPER_WEIGHTS = {"bend_ahead": 0.3, "speed": 0.1, "torque": 0.01}
_WARM_UP_SHARE = 0.03
# The paper's epochs 30, 90 and 150 of 160.
_STEP_SHARES = (30 / 160, 90 / 160, 150 / 160)


def loss_for(kind: str, outputs: tuple[str, ...]) -> Callable[[Any, Any], Any]:
    """`kind` applies to the first output. Labels that are NaN teach nothing."""
    ops = keras.ops

    def loss(labels: Any, predicted: Any) -> Any:
        known = ops.cast(ops.logical_not(ops.isnan(labels)), "float32")
        errors = (ops.cast(predicted, "float32") - ops.nan_to_num(labels)) * known
        total = main_loss(kind, errors[..., 0], ops)
        for number, name in enumerate(outputs[1:], start=1):
            size = ops.abs(errors[..., number])
            smooth_l1 = ops.where(size < 1, size * size / 2, size - 0.5)
            total += _HELPER_WEIGHTS.get(name, 0) * ops.mean(size * size if name == "bend_ahead" else smooth_l1)
        return total

    return loss


def main_loss(kind: str, errors: Any, ops: Any) -> Any:
    """`ops` is NumPy or `keras.ops`."""
    if kind == "mae":
        return ops.mean(ops.abs(errors))
    squared = ops.mean(ops.square(errors))
    return ops.sqrt(squared + 1e-12) if kind == "rmse" else squared


def rate_factor(schedule: str, share_done: float) -> float:
    if schedule == "cosine":
        return min(1.0, share_done / _WARM_UP_SHARE) * (1 + math.cos(math.pi * share_done)) / 2
    return 0.1 ** sum(share_done > share for share in _STEP_SHARES) if schedule == "steps" else 1.0
