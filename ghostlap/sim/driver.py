"""A scripted driver, who knows where the road is and does not need to look."""

import math

import numpy as np

from ghostlap.geometry.car import (
    CENTRE_AHEAD_OF_REAR_AXLE_M,
    MPS_PER_MPH,
    TURN_SHARE,
    pursuit_curvature,
    relative_to,
    steering_for,
)
from ghostlap.pilot import Command
from ghostlap.pilot.speed import SpeedController
from ghostlap.sim.hands import AXIS_PER_S, KEY_DOWN_PER_S
from ghostlap.sim.vehicle import Vehicle

STYLES = ("smooth", "keyboard")
_LOOK_AHEAD_S = 0.7
_LEAST_LOOK_AHEAD_M = 5.0
_SIDEWAYS_MPS2 = 5.5
_PLANNED_BRAKING_MPS2 = 2.0
_WANDER_M = {"smooth": 0.25, "keyboard": 0.4}
_WANDER_S = 4.0
# A person presses when the turn that they owe reaches this, in steering x seconds.
_KEY_THRESHOLD = 0.02


def ideal_steering(car: Vehicle, offset_m: float, look_ahead_m: float) -> float:
    x_m, _, z_m = car.track.point(car.along_m + look_ahead_m, offset_m)
    return float(
        steering_for(pursuit_curvature(*relative_to(x_m - car.pose.x_m, z_m - car.pose.z_m, car.pose.heading_rad)))
    )


class ScriptedDriver:
    def __init__(self, style: str, cruise_mph: float, rng: np.random.Generator) -> None:
        self._style, self._cruise_mph, self._rng = style, cruise_mph, rng
        self._pedals = SpeedController()
        self._wander_m = self._aim_m = self._steering = self._owed = 0.0

    def command(self, car: Vehicle, elapsed_s: float) -> Command:
        kept = math.exp(-elapsed_s / _WANDER_S)
        self._wander_m = self._wander_m * kept + self._rng.normal() * _WANDER_M[self._style] * math.sqrt(1 - kept**2)
        self._aim_m += (self._wander_m - self._aim_m) * elapsed_s
        look_ahead_m = max(_LEAST_LOOK_AHEAD_M, _LOOK_AHEAD_S * car.velocity_mps) - CENTRE_AHEAD_OF_REAR_AXLE_M
        wanted = ideal_steering(car, car.track.theme.lane_offset_m + self._aim_m, look_ahead_m)
        wanted = min(max(wanted / TURN_SHARE, -1.0), 1.0)
        self._steering = self._press_keys(wanted, elapsed_s) if self._style == "keyboard" else wanted
        return Command(self._steering, self._pedals.throttle(self._safe_speed_mph(car), car.speed_mph, elapsed_s))

    def _press_keys(self, wanted: float, elapsed_s: float) -> float:
        self._owed += (wanted - self._steering) * elapsed_s
        # Letting go now would still deliver this much, as the wheel returns.
        still_coming = self._steering * abs(self._steering - wanted) / (2 * AXIS_PER_S)
        short = self._owed - still_coming
        if abs(short) > _KEY_THRESHOLD and short * self._steering >= 0:
            return min(max(self._steering + math.copysign(KEY_DOWN_PER_S * elapsed_s, short), -1.0), 1.0)
        return math.copysign(max(0.0, abs(self._steering) - AXIS_PER_S * elapsed_s), self._steering) + 0.0

    def _safe_speed_mph(self, car: Vehicle) -> float:
        ahead = np.arange(40)
        curvature = np.abs(car.track.curvature_per_m.take(car.track.index(car.along_m) + ahead, mode="wrap"))
        squared_mps = _SIDEWAYS_MPS2 / np.maximum(curvature, 1e-4) + 2 * _PLANNED_BRAKING_MPS2 * ahead
        return min(self._cruise_mph, math.sqrt(squared_mps.min()) / MPS_PER_MPH)
