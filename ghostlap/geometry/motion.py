"""How far the car turned between two frames, from the motion of the scenery."""

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.geometry.camera import (
    AHEAD_OF_REAR_AXLE_M,
    PIXEL_TO_RAY,
    TRAINING_PITCH_DEG,
    tilted_down,
)

_SCENERY_ROWS = 70
_MIN_POINTS = 10
_PIXEL_TO_ROAD_AXES = tilted_down(np.radians(TRAINING_PITCH_DEG)) @ PIXEL_TO_RAY


def turn_between_rad(before_grey: Image, after_grey: Image, distance_m: float) -> float:
    """Positive to the right; NaN if too little can be followed."""
    corners = cv2.goodFeaturesToTrack(before_grey[:_SCENERY_ROWS], 60, 0.02, 6)
    if corners is None:
        return np.nan
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before_grey, after_grey, corners, corners.copy(), winSize=(15, 15))
    followed = found.ravel() == 1
    if followed.sum() < _MIN_POINTS:
        return np.nan
    before, after = _bearings_rad(corners[followed]), _bearings_rad(moved[followed])

    # Turning slides everything one way. Driving on spreads it out, the more so the nearer it is.
    terms, weights = np.column_stack([np.ones(len(before)), -np.sin(before)]), np.ones(len(before))
    for _ in range(8):
        slide, spread = np.linalg.lstsq(terms * weights[:, None], (before - after) * weights)[0]
        weights = 1 / np.sqrt(np.abs(before - after - terms @ (slide, spread)) + 0.001)
    # The camera is ahead of the axle, so a turn also swings it sideways past near scenery.
    inverse_distance = max(0.0, spread) / max(distance_m, 0.1)
    return float(slide / (1 + AHEAD_OF_REAR_AXLE_M * inverse_distance))


def _bearings_rad(pixels: np.ndarray) -> Floats:
    right, _, ahead = _PIXEL_TO_ROAD_AXES @ np.column_stack([pixels.reshape(-1, 2), np.ones(len(pixels))]).T
    return np.arctan2(right, ahead)
