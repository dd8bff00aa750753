"""What the camera would have seen from a little to the side, or turned a little.

The scene is taken to be the road's plane, with an upright backdrop where that plane is farther away.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.geometry.camera import (
    BONNET_ROW,
    CAMERA_OFFSETS_M,
    CENTRE_ROW,
    FOCAL_LENGTH_PX,
    PIXEL_TO_RAY,
    RAY_TO_PIXEL,
    TRAINING_PITCH_DEG,
    tilted_down,
    turned_right,
)

# The map from new pixels to old ones is smooth, so it is computed on a grid this coarse and interpolated.
_GRID_STEP_PX = 4
_TO_ROAD_AXES = tilted_down(math.radians(TRAINING_PITCH_DEG))


class RoadPlane(NamedTuple):
    """The defaults are a flat road."""

    horizon_row: float = 61.0
    # A point one row further below the horizon moves this many more pixels when the camera moves a metre sideways.
    shear_px_per_m: float = 0.785
    # How many rows the horizon falls for each column to the right.
    tilt: float = 0.0
    backdrop_inverse_m: float = 0.0

    @property
    def normal(self) -> Floats:
        """Its product with a levelled ray is the inverse of the distance to the road along that ray."""
        return self.shear_px_per_m * np.array([-self.tilt, 1, (CENTRE_ROW - self.horizon_row) / FOCAL_LENGTH_PX])


class Viewpoint(NamedTuple):
    """Where the new camera is, against the recorded centre camera. Right and down are positive."""

    offset_m: float = 0.0
    heading_rad: float = 0.0
    pitch_rad: float = 0.0
    ahead_m: float = 0.0


class ViewSynthesiser:
    """Draws pictures of one size. `to_frame` is the 3x3 map from their pixels to a camera frame's."""

    def __init__(self, height_px: int, width_px: int, to_frame: Floats | None = None) -> None:
        self._size = (height_px, width_px)
        # One more cell on each side, because interpolation stops at the outermost cells' centres.
        rows, columns = (
            (np.arange(-1, -(-size // _GRID_STEP_PX) + 1) + 0.5) * _GRID_STEP_PX - 0.5 for size in self._size
        )
        self._inside = tuple(slice(_GRID_STEP_PX, _GRID_STEP_PX + size) for size in self._size)
        self._grid_shape = (len(rows), len(columns))
        pixels = np.stack([*np.meshgrid(columns, rows), np.ones(self._grid_shape)]).reshape(3, -1)
        self._rays = (PIXEL_TO_RAY @ (pixels if to_frame is None else to_frame @ pixels)).astype(np.float32)

    def draw(
        self,
        frame: Image,
        camera: int,
        plane: RoadPlane,
        viewpoint: Viewpoint,
        under: Image | None = None,
    ) -> Image:
        """The view, made from one camera's frame. Where that runs out, `under` shows, or the last pixel repeats."""
        turn = _TO_ROAD_AXES.T @ turned_right(viewpoint.heading_rad) @ _TO_ROAD_AXES
        turn = turn @ tilted_down(viewpoint.pitch_rad)
        rays = turn.astype(np.float32) @ self._rays
        sideways_m, normal = viewpoint.offset_m - CAMERA_OFFSETS_M[camera], plane.normal
        # The plane is known from the centre camera, and a tilted one is nearer on one side.
        normal = normal / max(0.5, 1 - normal[0] * viewpoint.offset_m)
        move_m = np.array([sideways_m, -viewpoint.ahead_m * normal[2] / normal[1], viewpoint.ahead_m], np.float32)
        rays += move_m[:, None] * np.maximum(normal.astype(np.float32) @ rays, plane.backdrop_inverse_m * rays[2])
        pixels = RAY_TO_PIXEL.astype(np.float32) @ rays
        coarse = (pixels[:2] / np.maximum(pixels[2], 0.05)).reshape(2, *self._grid_shape)
        map_x, map_y = (cv2.resize(axis, None, fx=_GRID_STEP_PX, fy=_GRID_STEP_PX)[self._inside] for axis in coarse)
        border = cv2.BORDER_REPLICATE if under is None else cv2.BORDER_TRANSPARENT
        return cv2.remap(frame[:BONNET_ROW], map_x, map_y, cv2.INTER_LINEAR, under, border)
