"""Planning the speed from the bends ahead, and holding it with the pedals.

A bend is given as the steering that it takes, without its side.
"""

import math
from typing import Any

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.geometry.car import (
    BRAKE_EQUAL_TO_FULL_THROTTLE,
    FULL_THROTTLE_MPS2,
    MPS_PER_MPH,
    REVERSE_BELOW_MPH,
    TURN_SHARE,
    curvature_per_m,
    steering_for,
)

USUAL_CORNERING_MPS2 = 6.0
FORESIGHT_M = 30
# The plan brakes this share as hard as it corners. So one plan serves every cornering limit, with its speeds scaled.
_BRAKING_SHARE = 0.45
# Braking ends this far before a bend, since the pedals act late and the steering begins early.
_BRAKING_MARGIN_M = 5
# This margin and the first gain were fitted on the built-in jungle, with noisy steering that came 0.1 s late.
_GAIN_PER_MPH = 0.25
_GAIN_PER_MPH_S = 0.08

# The pilot never brakes harder than full throttle drives.
BRAKING_MPH_PER_S = FULL_THROTTLE_MPS2 / MPS_PER_MPH
_BRAKE_MARGIN_MPH = 1.5
# With two frames in flight, a command can act for three frame times before its effect is answered.
_FRAMES_TO_REACT = 3
_STANDING_MPH = 0.5
_STUCK_AFTER_S = 1.5
_RELEASE_FOR_S = 0.1
_RELEASE_THROTTLE = -0.001


def bends_ahead(steering: Floats) -> Floats:
    """The backward pass. For each metre of a road, the bend whose speed leaves room to brake for all that follow.

    `steering` follows the road metre by metre, and goes on for `FORESIGHT_M` beyond the result.
    """
    coming_radius_m = np.lib.stride_tricks.sliding_window_view(_radius_m(steering), FORESIGHT_M + 1)
    braking_m = np.maximum(np.arange(FORESIGHT_M + 1) - _BRAKING_MARGIN_M, 0)
    # The speed squared is the cornering limit times the radius, and braking adds twice its rate for each metre.
    radius_m = (coming_radius_m + 2 * _BRAKING_SHARE * braking_m).min(axis=1)
    return np.asarray(steering_for(1 / (TURN_SHARE * radius_m)))


def bend_speed_mph(bend: Any, cornering_mps2: float = USUAL_CORNERING_MPS2) -> Any:
    """The speed at which a bend pushes the car sideways that hard. Takes a number or an array."""
    return np.sqrt(cornering_mps2 * _radius_m(bend)) / MPS_PER_MPH


def _radius_m(steering: Any) -> Any:
    return 1 / (TURN_SHARE * np.abs(curvature_per_m(steering)) + 1e-6)


class SpeedController:
    """A PI controller that keeps clear of the simulator's reverse gear and sticking brake."""

    def __init__(self) -> None:
        self._integral = 0.0
        self._braking = False
        self._brake_may_be_stuck = False
        self._standing_s = 0.0

    def ease_off(self) -> None:
        """Drop the throttle that has built up, which would carry the car past its target."""
        self._integral = min(self._integral, 0.0)

    def throttle(self, target_mph: float, speed_mph: float, elapsed_s: float, most_effort: float = 1.0) -> float:
        """The pedal, from a light brake (slightly negative) to full throttle (1).

        An effort runs from -1, which brakes as hard as full throttle drives, to 1.
        """
        brake_floor_mph = REVERSE_BELOW_MPH + _BRAKE_MARGIN_MPH + BRAKING_MPH_PER_S * _FRAMES_TO_REACT * elapsed_s
        least_effort = -1.0 if speed_mph > brake_floor_mph else 0.0
        most_effort = max(most_effort if target_mph > 0 else min(most_effort, 0.0), least_effort)
        error_mph = target_mph - speed_mph
        effort = _GAIN_PER_MPH * error_mph + self._integral
        # Anti-windup: the integral stands still while it could only push against a limit.
        if (effort < most_effort or error_mph < 0) and (effort > least_effort or error_mph > 0):
            self._integral += _GAIN_PER_MPH_S * error_mph * elapsed_s
        effort = min(max(effort, least_effort), most_effort)

        releasing = self._must_release_brake(speed_mph, effort, elapsed_s)
        self._braking = effort < 0
        if releasing:
            return _RELEASE_THROTTLE
        return effort * BRAKE_EQUAL_TO_FULL_THROTTLE if effort < 0 else effort

    def _must_release_brake(self, speed_mph: float, effort: float, elapsed_s: float) -> bool:
        """A knock or a stall can still take the car below 5 mph while it brakes. A touch of reverse frees it."""
        if speed_mph > REVERSE_BELOW_MPH:
            self._brake_may_be_stuck = False
        elif self._braking:
            self._brake_may_be_stuck = True
        stuck = self._brake_may_be_stuck and speed_mph < _STANDING_MPH and effort > 0
        if self._standing_s > _STUCK_AFTER_S + _RELEASE_FOR_S:
            self._brake_may_be_stuck = stuck = False
        self._standing_s = self._standing_s + elapsed_s if stuck else 0.0
        return self._standing_s > _STUCK_AFTER_S


class LowPass:
    """A first-order filter, which starts at its first input."""

    def __init__(self) -> None:
        self.value: float | None = None

    def update(self, target: float, elapsed_s: float, time_constant_s: float) -> float:
        if self.value is None or time_constant_s == 0:
            self.value = target
        else:
            self.value = target + (self.value - target) * math.exp(-elapsed_s / time_constant_s)
        return self.value
