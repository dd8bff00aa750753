"""Where a steering value would take the car, as the camera sees it."""

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.geometry.camera import AHEAD_OF_REAR_AXLE_M, HEIGHT_M, RAY_TO_PIXEL, tilted_down
from ghostlap.geometry.car import HALF_TRACK_M, curvature_per_m

_FROM_M, _TO_M = 4.9, 17.0
_MOST_TURN_RAD = 1.0


def wheel_paths_px(steering: float, pitch_deg: float) -> Floats:
    """The left and right wheels' tracks on flat ground: 2 x points x (column, row)."""
    curvature = float(curvature_per_m(steering)) or 1e-6
    turn_rad = curvature * np.geomspace(_FROM_M, min(_TO_M, _MOST_TURN_RAD / abs(curvature)), 12)
    radius_m = 1 / curvature - np.array([[-HALF_TRACK_M], [HALF_TRACK_M]])
    right_m, ahead_m = 1 / curvature - radius_m * np.cos(turn_rad), radius_m * np.sin(turn_rad)
    ground = np.stack([right_m, np.full_like(right_m, HEIGHT_M), ahead_m - AHEAD_OF_REAR_AXLE_M], axis=2)
    pixels = ground @ (RAY_TO_PIXEL @ tilted_down(np.radians(pitch_deg)).T).T
    return pixels[..., :2] / pixels[..., 2:]
