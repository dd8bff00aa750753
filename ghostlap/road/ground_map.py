"""The frames of a drive, laid out as a map of the ground beside its path: one line of cells for each metre."""

from functools import lru_cache

import numpy as np

from ghostlap.arrays import Flags, Floats, Image
from ghostlap.geometry.camera import AHEAD_OF_REAR_AXLE_M, BONNET_ROW, FRAME_WIDTH_PX, RAY_TO_PIXEL, Camera
from ghostlap.geometry.car import relative_to
from ghostlap.parallel import map_in_threads
from ghostlap.recordings.images import read_small
from ghostlap.road.route import Route

CELL_M = 0.2
# To the right of the path.
ACROSS_M = np.arange(-50, 51) * CELL_M
UNDER_THE_CAR = np.abs(ACROSS_M) <= 1
# The nearest view is the truest, and the farthest the widest.
_SEEN_FROM_M = (8.0, 6.0, 4.0)


def ground_map(route: Route, run: slice, along_m: Floats) -> tuple[Floats, Flags]:
    """The colour of each cell, and whether a frame showed it. The first axis is along the path."""
    recorded_m = route.distance_m[run]
    x_m, z_m, heading_rad = (np.interp(along_m, recorded_m, route.poses[run, axis]) for axis in range(3))
    colours = np.zeros((len(along_m), len(ACROSS_M), 3), np.float32)
    seen = np.zeros(colours.shape[:2], bool)

    @lru_cache(64)
    def half_size(row: int) -> Image:
        return read_small(route.recording.image_paths[row, Camera.CENTRE], 2, "rgb")

    def fill(metre: int) -> None:
        east_m = x_m[metre] + ACROSS_M * np.cos(heading_rad[metre])
        north_m = z_m[metre] - ACROSS_M * np.sin(heading_rad[metre])
        for behind_m in _SEEN_FROM_M:
            row = run.start + int(np.searchsorted(recorded_m, along_m[metre] - AHEAD_OF_REAR_AXLE_M - behind_m))
            if not route.driving[row]:
                continue
            car, (tilt, down, forward) = route.pose(row), route.plane(row).normal
            right_m, ahead_m = relative_to(east_m - car.x_m, north_m - car.z_m, car.heading_rad)
            ahead_m -= AHEAD_OF_REAR_AXLE_M
            *pixel, depth = RAY_TO_PIXEL @ [right_m, (1 - tilt * right_m - forward * ahead_m) / down, ahead_m]
            column, line = pixel / np.maximum(depth, 0.1)
            shown = (depth > 1) & (column > 0) & (column < FRAME_WIDTH_PX - 1) & (line > 0) & (line < BONNET_ROW - 1)
            colours[metre, shown] = half_size(row)[(line[shown] / 2).astype(int), (column[shown] / 2).astype(int)]
            seen[metre, shown] = True

    map_in_threads(fill, range(len(along_m)), label="Mapping the road")
    return colours, seen
