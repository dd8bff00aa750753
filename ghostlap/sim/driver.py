"""Who drives the built-in car without a model: a script that knows where the road is, an expert, or a person."""

import math
from typing import NamedTuple

import numpy as np

from ghostlap.geometry.car import (
    CENTRE_AHEAD_OF_REAR_AXLE_M,
    TURN_SHARE,
    pursuit_curvature,
    relative_to,
    steering_for,
)
from ghostlap.pilot import Command
from ghostlap.pilot.speed import SpeedController, bend_speed_mph
from ghostlap.sim.vehicle import Vehicle

# How far each style strays from the line to drive, as a deviation.
WANDER_M = {"smooth": 0.25, "keyboard": 0.4}
_LOOK_AHEAD_S = 0.7
_LEAST_LOOK_AHEAD_M = 5.0
_WANDER_S = 4.0
# A person presses when the turn that they owe reaches this, in steering x seconds.
_KEY_THRESHOLD = 0.02
# How fast the wheel turns while a key is held.
_KEY_DOWN_PER_S = 2.5
# How fast Unity's own reading of a pair of keys rises and falls. The pedal follows it, and so does a released wheel.
_AXIS_PER_S = 3.0


def ideal_steering(car: Vehicle, offset_m: float, look_ahead_m: float) -> float:
    x_m, _, z_m = car.track.point(car.along_m + look_ahead_m, offset_m)
    return float(
        steering_for(pursuit_curvature(*relative_to(x_m - car.pose.x_m, z_m - car.pose.z_m, car.pose.heading_rad)))
    )


def _lane_steering(car: Vehicle, right_m: float = 0.0) -> float:
    """Toward a line that lies so far right of the one to drive."""
    look_ahead_m = max(_LEAST_LOOK_AHEAD_M, _LOOK_AHEAD_S * car.velocity_mps) - CENTRE_AHEAD_OF_REAR_AXLE_M
    steering = ideal_steering(car, car.track.theme.lane_offset_m + right_m, look_ahead_m) / TURN_SHARE
    return min(max(steering, -1.0), 1.0)


def _planned_mph(car: Vehicle, ceiling_mph: float) -> float:
    return min(ceiling_mph, float(bend_speed_mph(car.track.bend_ahead[car.track.index(car.along_m)])))


def expert_command(car: Vehicle, elapsed_s: float) -> Command:
    """Unlike the scripted driver, it neither wanders nor remembers, so one state always gets one label."""
    throttle = SpeedController().throttle(_planned_mph(car, car.track.theme.pace_mph), car.speed_mph, elapsed_s)
    return Command(_lane_steering(car), throttle)


class ScriptedDriver:
    def __init__(self, style: str, cruise_mph: float, rng: np.random.Generator) -> None:
        self._style = style
        self._cruise_mph = cruise_mph
        self._rng = rng
        self._pedals = SpeedController()
        self._wander_m = self._aim_m = self._steering = self._owed = 0.0

    def command(self, car: Vehicle, elapsed_s: float) -> Command:
        kept = math.exp(-elapsed_s / _WANDER_S)
        self._wander_m = self._wander_m * kept + self._rng.normal() * WANDER_M[self._style] * math.sqrt(1 - kept**2)
        self._aim_m += (self._wander_m - self._aim_m) * elapsed_s
        wanted = _lane_steering(car, self._aim_m)
        self._steering = self._press_keys(wanted, elapsed_s) if self._style == "keyboard" else wanted
        throttle = self._pedals.throttle(_planned_mph(car, self._cruise_mph), car.speed_mph, elapsed_s)
        return Command(self._steering, throttle)

    def _press_keys(self, wanted: float, elapsed_s: float) -> float:
        self._owed += (wanted - self._steering) * elapsed_s
        # Letting go now would still deliver this much, as the wheel returns.
        still_coming = self._steering * abs(self._steering - wanted) / (2 * _AXIS_PER_S)
        short = self._owed - still_coming
        if abs(short) > _KEY_THRESHOLD and short * self._steering >= 0:
            return min(max(self._steering + math.copysign(_KEY_DOWN_PER_S * elapsed_s, short), -1.0), 1.0)
        return math.copysign(max(0.0, abs(self._steering) - _AXIS_PER_S * elapsed_s), self._steering) + 0.0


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
    """From keys, a mouse and a gamepad to the wheel and the pedal, with the feel of the real simulator."""

    def __init__(self) -> None:
        self.command = Command(0.0, 0.0)
        self._steering_axis = self._pedal_axis = 0.0

    def move(self, controls: Controls, seconds: float) -> Command:
        self._steering_axis = _axis_after(self._steering_axis, controls.steering_key, seconds)
        self._pedal_axis = _axis_after(self._pedal_axis, controls.pedal_key, seconds)
        if controls.steering_key:
            steering = _toward(self.command.steering, controls.steering_key, _KEY_DOWN_PER_S * seconds)
        else:
            steering = self._steering_axis if controls.wheel is None else controls.wheel
        pedal = self._pedal_axis if controls.pedal_key or controls.pedal is None else controls.pedal
        self.command = Command(steering, pedal)
        return self.command


def _axis_after(axis: float, key: int, seconds: float) -> float:
    """The opposite key starts again from zero."""
    return _toward(0.0 if axis * key < 0 else axis, key, _AXIS_PER_S * seconds)


def _toward(value: float, target: float, most: float) -> float:
    return float(target) if abs(target - value) <= most else value + math.copysign(most, target - value)
