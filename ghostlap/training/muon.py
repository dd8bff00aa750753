"""Muon (Jordan and others, 2024): momentum whose matrix is made orthogonal before it is applied.

Keras's own Muon leaves convolutions to Adam, and they are most of these networks.
"""

from typing import Any

from ghostlap.networks.backend import keras

_MOMENTUM = 0.9
# The paper's quintic, which drives every singular value toward 1 in five steps.
_QUINTIC = (3.4445, -4.775, 2.0315)
_STEPS = 5
# Makes a step about the size of Adam's, so that one learning rate suits both (Liu and others, 2025).
_ADAM_STEP_SIZE = 0.2
_FEWEST_OUTPUTS = 16


class Muon(keras.optimizers.Adam):
    """Biases and the narrow last layers are left to Adam."""

    def build(self, variables: list[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        self._muon_momenta = [self.add_variable_from_reference(variable, "muon") for variable in variables]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if len(variable.shape) < 2 or variable.shape[-1] < _FEWEST_OUTPUTS:
            super().update_step(gradient, variable, learning_rate)
            return
        ops = keras.ops
        velocity = self._muon_momenta[self._get_variable_index(variable)]
        self.assign(velocity, _MOMENTUM * velocity + gradient)
        step = ops.reshape(gradient + _MOMENTUM * velocity, (-1, variable.shape[-1]))
        step = step / (ops.sqrt(ops.sum(ops.square(step))) + 1e-7)
        for _ in range(_STEPS):
            gram = ops.transpose(step) @ step
            step = _QUINTIC[0] * step + step @ (_QUINTIC[1] * gram + _QUINTIC[2] * gram @ gram)
        size = ops.cast(learning_rate, variable.dtype) * _ADAM_STEP_SIZE * max(step.shape) ** 0.5
        self.assign_sub(variable, size * ops.reshape(step, variable.shape))
