"""The simulator's car. Steering runs from -1 (full left) to 1 (full right).

On the ground, x is east and z is north, and a heading is clockwise from north.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

WHEELBASE_M = 2.87
HALF_TRACK_M = 1.0
HALF_BODY_M = 1.215
CENTRE_AHEAD_OF_REAR_AXLE_M = 1.6
FULL_LOCK_DEG = 25.0
# How long the turn takes to follow the wheel, from image motion in three public recordings.
TURN_LAG_S = 0.06
# The real car turns this share as sharply as `curvature_per_m` says, since its tyres give.
TURN_SHARE = 0.94
# The car makes the whole of a turn that pushes it sideways this hard, and less of a harder one.
GRIP_MPS2 = 8.0
MPS_PER_MPH = 0.44704
TOP_SPEED_MPH = 30.0
FULL_THROTTLE_MPS2 = 5.7
# A coasting car loses this share of its speed each second.
DRAG_PER_S = 0.1
# This much negative throttle brakes as hard as full throttle drives.
BRAKE_EQUAL_TO_FULL_THROTTLE = 0.025
# At or below this speed, negative throttle means reverse.
REVERSE_BELOW_MPH = 5.0


def curvature_per_m(steering: Any) -> Any:
    """How sharply the car turns, positive to the right. Takes a number or an array."""
    return np.tan(math.radians(FULL_LOCK_DEG) * steering) / WHEELBASE_M


def asked_sideways_mps2(steering: Any, speed_mps: Any) -> Any:
    """The acceleration of the whole turn, without its side. Takes numbers or arrays."""
    return TURN_SHARE * np.abs(curvature_per_m(steering)) * speed_mps**2


def made_share(steering: float, speed_mps: float) -> float:
    """How much of its turn the car makes. It falls with the sideways acceleration that the steering asks for."""
    asked_mps2 = asked_sideways_mps2(steering, speed_mps)
    return float(np.interp(asked_mps2, (GRIP_MPS2, 12.5, 17.0), (1.0, 0.9, 0.87)))


def steering_for(curvature_per_m: Any) -> Any:
    return np.clip(np.arctan(curvature_per_m * WHEELBASE_M) / math.radians(FULL_LOCK_DEG), -1, 1)


def relative_to(east_m: Any, north_m: Any, heading_rad: Any) -> tuple[Any, Any]:
    """A step on the ground as (right, ahead), for someone with that heading."""
    cos, sin = np.cos(heading_rad), np.sin(heading_rad)
    return east_m * cos - north_m * sin, east_m * sin + north_m * cos


def pursuit_curvature(right_m: Any, ahead_m: Any) -> Any:
    """The arc from the rear axle through a point."""
    return 2 * right_m / (right_m**2 + ahead_m**2 + 1e-9)


@dataclass
class Pose:
    """The middle of the rear axle, which moves the way that the car points."""

    x_m: float = 0.0
    z_m: float = 0.0
    heading_rad: float = 0.0
    curvature_per_m: float = 0.0

    def roll(self, asked_curvature_per_m: float, distance_m: float, seconds: float) -> None:
        if seconds <= 0:
            return
        gap, left = self.curvature_per_m - asked_curvature_per_m, math.exp(-seconds / TURN_LAG_S)
        turn_rad = distance_m * (asked_curvature_per_m + gap * (1 - left) * TURN_LAG_S / seconds)
        self.curvature_per_m = asked_curvature_per_m + gap * left
        self.x_m += distance_m * math.sin(self.heading_rad + turn_rad / 2)
        self.z_m += distance_m * math.cos(self.heading_rad + turn_rad / 2)
        self.heading_rad += turn_rad

    def point(self, right_m: float = 0.0, ahead_m: float = 0.0) -> tuple[float, float]:
        cos, sin = math.cos(self.heading_rad), math.sin(self.heading_rad)
        return self.x_m + right_m * cos + ahead_m * sin, self.z_m - right_m * sin + ahead_m * cos
