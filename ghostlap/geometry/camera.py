"""The simulator's cameras. Figures are from Udacity's scenes; see docs/simulator.md.

Rays are (right, down, forward). A levelled ray has the mount's small roll and yaw taken out.
"""

import math
from enum import IntEnum

import numpy as np

from ghostlap.arrays import Floats

FRAME_HEIGHT_PX = 160
FRAME_WIDTH_PX = 320
FRAME_SHAPE = (FRAME_HEIGHT_PX, FRAME_WIDTH_PX, 3)
CENTRE_COLUMN = (FRAME_WIDTH_PX - 1) / 2
CENTRE_ROW = (FRAME_HEIGHT_PX - 1) / 2
BONNET_ROW = 135
FOCAL_LENGTH_PX = 138.6
HEIGHT_M = 1.2
AHEAD_OF_REAR_AXLE_M = 2.6
ROLL_DEG = 1.2
_YAW_DEG = 0.72
# How far the camera looks down at a flat road. The two modes' cars sit differently on their springs.
TRAINING_PITCH_DEG = 7.6
AUTONOMOUS_PITCH_DEG = 9.2


class Camera(IntEnum):
    CENTRE = 0
    LEFT = 1
    RIGHT = 2


# To the right of the car's centre line, by `Camera`.
CAMERA_OFFSETS_M = (0.0, -0.806, 0.825)


def turned_right(angle_rad: float) -> Floats:
    """Takes rays of a camera that is turned right into those of the camera before it turned."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])


def tilted_down(angle_rad: float) -> Floats:
    """The same for a camera that is tilted down."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])


def _ray_to_pixel() -> Floats:
    cos, sin = math.cos(math.radians(ROLL_DEG)), math.sin(math.radians(ROLL_DEG))
    roll = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    lens = np.array([[FOCAL_LENGTH_PX, 0, CENTRE_COLUMN], [0, FOCAL_LENGTH_PX, CENTRE_ROW], [0, 0, 1]])
    return lens @ roll @ turned_right(math.radians(_YAW_DEG)).T


RAY_TO_PIXEL = _ray_to_pixel()
PIXEL_TO_RAY = np.linalg.inv(RAY_TO_PIXEL)
