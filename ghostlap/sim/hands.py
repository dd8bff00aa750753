"""From a person's keys, mouse and gamepad to the wheel and the pedal, with the feel of the real simulator."""

import math
from typing import NamedTuple

from ghostlap.pilot import Command

# How fast the wheel turns while a key is held.
KEY_DOWN_PER_S = 2.5
# How fast Unity's own reading of a pair of keys rises and falls. The pedal follows it, and so does a released wheel.
AXIS_PER_S = 3.0


class Controls(NamedTuple):
    # -1, 0 or 1. Right and the throttle are positive.
    steering_key: int = 0
    pedal_key: int = 0
    # From a mouse, a finger or a gamepad, -1 to 1. None while it is not in use. Keys come first.
    wheel: float | None = None
    pedal: float | None = None

    @property
    def wanted_pedal(self) -> float:
        return self.pedal_key or self.pedal or 0.0


class Hands:
    def __init__(self) -> None:
        self.command = Command(0.0, 0.0)
        self._steering_axis = self._pedal_axis = 0.0

    def move(self, controls: Controls, seconds: float) -> Command:
        self._steering_axis = _axis_after(self._steering_axis, controls.steering_key, seconds)
        self._pedal_axis = _axis_after(self._pedal_axis, controls.pedal_key, seconds)
        if controls.steering_key:
            steering = _toward(self.command.steering, controls.steering_key, KEY_DOWN_PER_S * seconds)
        else:
            steering = self._steering_axis if controls.wheel is None else controls.wheel
        pedal = self._pedal_axis if controls.pedal_key or controls.pedal is None else controls.pedal
        self.command = Command(steering, pedal)
        return self.command


def _axis_after(axis: float, key: int, seconds: float) -> float:
    """The opposite key starts again from zero."""
    return _toward(0.0 if axis * key < 0 else axis, key, AXIS_PER_S * seconds)


def _toward(value: float, target: float, most: float) -> float:
    return float(target) if abs(target - value) <= most else value + math.copysign(most, target - value)
