"""What a car on the road of a recording would see, put together from the recorded frames around it.

The warping is that of the re-simulation in NVIDIA's "End to End Learning for Self-Driving Cars".
"""

import math
from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.geometry.camera import (
    AHEAD_OF_REAR_AXLE_M,
    AUTONOMOUS_PITCH_DEG,
    BONNET_ROW,
    CAMERA_OFFSETS_M,
    CENTRE_COLUMN,
    FOCAL_LENGTH_PX,
    FRAME_WIDTH_PX,
    TRAINING_PITCH_DEG,
    Camera,
)
from ghostlap.geometry.car import Pose, relative_to
from ghostlap.geometry.signals import smoothed
from ghostlap.geometry.views import RoadPlane, Viewpoint, ViewSynthesiser
from ghostlap.recordings.images import read_small
from ghostlap.road.survey import Survey

# By row and camera.
FrameOf = Callable[[int, int], Image]

_SYNTHESISER = ViewSynthesiser(BONNET_ROW, FRAME_WIDTH_PX)
_PITCH_RAD = math.radians(AUTONOMOUS_PITCH_DEG - TRAINING_PITCH_DEG)
# Frames from this far back and this far on may show what the nearest one does not.
_REACH_M = np.array([-14.0, 8.0])
_MOST_FRAMES = 3
_RECENT_FRAMES = 32
# A camera sees the ground this far to each side for each metre ahead, and from this far ahead.
_SIDEWAYS_SHARE, _NEAREST_GROUND_M = CENTRE_COLUMN / FOCAL_LENGTH_PX, 2.1
# Points on the ground that stand for the whole view.
_AHEAD_M = np.repeat([2.6, 4.0, 7.0, 14.0], 9)
_RIGHT_M = _AHEAD_M * np.tile(np.linspace(-0.95, 0.95, 9), 4) * _SIDEWAYS_SHARE
# Another frame is worth drawing if it adds this many points, after a charge for each metre that it lies away.
_LEAST_GAIN, _POINTS_PER_M = 1.0, 0.15
# How far the horizon strays on level and on hilly roads, and how far aside views are trusted there.
_TRUSTED_ASIDE_M = ((4.0, 8.0), (6.0, 2.8))
_HILLS_WITHIN_ROWS = 100


def trusted_aside_m(survey: Survey) -> Floats:
    """For each row, how far to the side a view can be moved and stay true. Crests and dips shorten it."""
    hilliness_rows = np.sqrt(smoothed((survey.planes[:, 0] - RoadPlane().horizon_row) ** 2, _HILLS_WITHIN_ROWS))
    return np.interp(hilliness_rows, *_TRUSTED_ASIDE_M)


def recent_frames(survey: Survey) -> FrameOf:
    """For one drive. The frames have four channels, which OpenCV warps twice as fast as three."""
    paths = survey.recording.image_paths
    return lru_cache(_RECENT_FRAMES)(lambda row, camera: read_small(str(paths[row, camera]), 1, "rgba"))


def view_from(car: Pose, survey: Survey, near_row: int, stretch: slice, frame_of: FrameOf) -> Image:
    first, stop = np.searchsorted(survey.distance_m[stretch], survey.distance_m[near_row] + _REACH_M) + stretch.start
    x_m, z_m, heading_rad = survey.poses[first:stop, :3].T
    camera_x_m, camera_z_m = car.point(ahead_m=AHEAD_OF_REAR_AXLE_M)
    right_m, ahead_m = relative_to(camera_x_m - x_m, camera_z_m - z_m, heading_rad)
    ahead_m, turn_rad = ahead_m - AHEAD_OF_REAR_AXLE_M, car.heading_rad - heading_rad
    cameras = survey.nearest_camera(slice(first, stop), right_m).tolist()

    # Frames x points.
    points_right_m, points_ahead_m = relative_to(_RIGHT_M, _AHEAD_M, -turn_rad[:, None])
    points_right_m += (right_m - np.take(CAMERA_OFFSETS_M, cameras))[:, None]
    points_ahead_m += ahead_m[:, None]
    shows = (points_ahead_m > _NEAREST_GROUND_M) & (np.abs(points_right_m) < _SIDEWAYS_SHARE * points_ahead_m)

    # A view can be moved forward, but moving it back would uncover what the bonnet hid.
    chosen = [int(np.argmin(np.where(ahead_m > -0.2, ahead_m, 3 - ahead_m) + np.abs(right_m) / 2))]
    while len(chosen) < _MOST_FRAMES:
        gains = (shows & ~shows[chosen].any(axis=0)).sum(axis=1) - _POINTS_PER_M * np.hypot(right_m, ahead_m)
        if gains.max() < _LEAST_GAIN:
            break
        chosen.append(int(gains.argmax()))

    drawn = None
    for number in reversed(chosen):
        row, camera = first + number, cameras[number]
        source = frame_of(row, camera)
        viewpoint = Viewpoint(right_m[number], turn_rad[number], _PITCH_RAD, ahead_m[number])
        drawn = _SYNTHESISER.draw(source, camera, survey.plane(row), viewpoint, drawn)
    assert drawn is not None
    # The bonnet stays the centre camera's, as it moves with the car.
    bonnet = frame_of(first + chosen[0], Camera.CENTRE)[BONNET_ROW:]
    return cv2.cvtColor(np.concatenate([drawn, bonnet]), cv2.COLOR_RGBA2RGB)
