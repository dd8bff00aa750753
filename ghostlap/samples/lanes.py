"""Whether the person kept to one side of the road. If so, a mirror image would teach the other side."""

import numpy as np

from ghostlap.geometry.camera import FRAME_SHAPE, RAY_TO_PIXEL
from ghostlap.recordings.route import Route

_FRAMES = 200
_AHEAD_M = 6.0
# A car in one of two lanes has road this far to one side, and verge as far to the other.
_BESIDE_M = np.linspace(3.0, 5.5, 6)
_ROAD_COLOUR_WITHIN = 0.12
_KEEPS_LANE_ABOVE = 0.25


def keeps_to_a_lane(route: Route) -> bool:
    return abs(lane_bias(route)) > _KEEPS_LANE_ABOVE


def lane_bias(route: Route) -> float:
    """The share of the ground to the left that is the colour of the road ahead, less that to the right."""
    rows = np.flatnonzero(route.driving)
    differences = []
    for row in rows[:: len(rows) // _FRAMES + 1].tolist():
        frame, (tilt, down, forward) = route.recording.frame(row), route.plane(row).normal
        right_m = np.concatenate([-_BESIDE_M, _BESIDE_M, np.linspace(-0.8, 0.8, 5)])
        ground = [right_m, (1 - tilt * right_m - forward * _AHEAD_M) / down, np.full(len(right_m), _AHEAD_M)]
        column, line, depth = RAY_TO_PIXEL @ ground
        pixels = np.clip(np.rint([line / depth, column / depth]).T, 1, np.array(FRAME_SHAPE[:2]) - 2).astype(int)
        colours = np.array([frame[y - 1 : y + 2, x - 1 : x + 2].mean(axis=(0, 1)) for y, x in pixels]) + 10
        # Hue alone, so that shade counts as road.
        hues = colours / colours.mean(axis=1, keepdims=True)
        road_hue = np.median(hues[2 * len(_BESIDE_M) :], axis=0)
        left, right = (np.linalg.norm(hues[: 2 * len(_BESIDE_M)] - road_hue, axis=1) < _ROAD_COLOUR_WITHIN).reshape(
            2, -1
        )
        differences.append(left.mean() - right.mean())
    return float(np.mean(differences))
