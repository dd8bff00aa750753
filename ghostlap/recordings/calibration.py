"""What a recording's images say about its car and its road."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ghostlap.arrays import Floats
from ghostlap.geometry.camera import Camera
from ghostlap.geometry.motion import turn_between_rad
from ghostlap.geometry.stereo import fit_road_plane
from ghostlap.geometry.views import RoadPlane
from ghostlap.parallel import map_in_threads
from ghostlap.recordings.images import read_small
from ghostlap.recordings.recording import Recording

# Turns are compared over several frames, so that a key press that falls between two frames averages out.
_WINDOW_ROWS = 16
_MOST_WINDOWS = 40
_LEAST_AGREEMENT = 0.8
_BELIEVABLE_SCALES = (0.6, 1.4)


def road_planes(recording: Recording) -> Floats:
    """A `RoadPlane` for each row. Rows without both side images get the flat road."""

    def fit(paths: np.ndarray) -> RoadPlane:
        left, right = paths[Camera.LEFT], paths[Camera.RIGHT]
        if not (left and right):
            return RoadPlane()
        return fit_road_plane(read_small(left, 2, "gray"), read_small(right, 2, "gray"))

    planes = np.array(map_in_threads(fit, list(recording.image_paths)))
    for run in recording.runs():
        # The middle of three neighbours, which drops a lone bad fit.
        padded = np.pad(planes[run], ((1, 1), (0, 0)), mode="edge")
        planes[run] = np.median(sliding_window_view(padded, 3, axis=0), axis=2)
    return planes


def yaw_scale(recording: Recording, stretches: list[slice], turn_rad: Floats, step_m: Floats) -> float | None:
    """The turn seen in the images over the turn that the steering implies; None if the images do not show it.

    `turn_rad` and `step_m` are from each row to the next.
    """
    starts = [row for rows in stretches for row in range(rows.start, rows.stop - _WINDOW_ROWS, _WINDOW_ROWS)]
    starts = starts[:: len(starts) // _MOST_WINDOWS + 1]

    def seen_turn_rad(start: int) -> float:
        rows = range(start, start + _WINDOW_ROWS)
        greys = [read_small(recording.image_paths[row, Camera.CENTRE], 1, "gray") for row in (*rows, rows.stop)]
        return sum(turn_between_rad(greys[n], greys[n + 1], step_m[row]) for n, row in enumerate(rows))

    seen_rad = np.array(map_in_threads(seen_turn_rad, starts, chunk=4))
    logged_rad = np.array([turn_rad[start : start + _WINDOW_ROWS].sum() for start in starts])
    seen_rad, logged_rad = seen_rad[np.isfinite(seen_rad)], logged_rad[np.isfinite(seen_rad)]
    if len(seen_rad) < 4 or seen_rad @ logged_rad <= _LEAST_AGREEMENT * np.linalg.norm(seen_rad) * np.linalg.norm(
        logged_rad
    ):
        return None
    # Both sides are noisy, so neither is fitted to the other: each window counts by the turn that they share.
    shared_rad = seen_rad + logged_rad
    scale = float(seen_rad @ shared_rad / (logged_rad @ shared_rad))
    return scale if _BELIEVABLE_SCALES[0] < scale < _BELIEVABLE_SCALES[1] else None
