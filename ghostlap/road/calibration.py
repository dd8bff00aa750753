"""What a recording's images say about its car and its road."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ghostlap.arrays import Flags, Floats
from ghostlap.geometry.camera import Camera
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.geometry.motion import turn_between_rad
from ghostlap.geometry.stereo import fit_road_plane
from ghostlap.geometry.views import RoadPlane
from ghostlap.parallel import map_in_threads
from ghostlap.recordings.images import read_small
from ghostlap.recordings.recording import Recording

# A car at full speed goes this far between two frames, at ten a second.
_PLANE_EVERY_M = 1.3
# Turns are compared over several frames, so that a key press that falls between two frames averages out.
_WINDOW_ROWS = 16
_MOST_WINDOWS = 40
_LEAST_WINDOWS = 4
# A few seconds of clean driving can give an odd scale by chance.
_LEAST_WINDOWS_TO_REFUSE_A_SCALE = 12
# Each long run is also checked by itself, in this many windows, since a log may be joined from several.
_RUN_WINDOWS = 8
# Agreement is the cosine between the turns seen and the turns logged. Between these two, the images prove nothing.
_CONFIRMED_ABOVE, _CONTRADICTED_BELOW = 0.8, 0.4
# On a straight, the turns seen are mostly noise.
_CLEAR_TURN_RAD = 0.05
# Near scenery on one side of the road adds a small turn of its own, which would pass for a scale in gentle bends.
_TURN_TO_REFUSE_A_SCALE_RAD = 0.09
# Clean laps of 17 people measured 0.79 to 1.2. With speeds in km/h, jungle laps measured 0.65 at most.
_BELIEVABLE_SCALES = (0.72, 1.4)
_LEAST_SCALE_WHEN_TOO_FAST = 0.8
# With no clock, the scale also holds the error of the assumed time between frames.
_BELIEVABLE_UNTIMED_SCALES = (0.6, 2.2)


class TurnCheck(NamedTuple):
    # The turn seen in the images over the turn that the steering implies. None if the images do not confirm it.
    scale: float | None
    # The rows whose images contradict the log, and in what way.
    contradicted: Flags
    cause: str


def road_planes(recording: Recording, distance_m: Floats, among: Flags) -> Floats:
    """A `RoadPlane` for each row. Rows that are not `among` those, or lack a side image, get the flat road."""

    def fit(paths: np.ndarray) -> RoadPlane:
        left, right = paths[Camera.LEFT], paths[Camera.RIGHT]
        if not (left and right):
            return RoadPlane()
        return fit_road_plane(read_small(left, 2, "gray"), read_small(right, 2, "gray"))

    pieces = recording.pieces(among)
    chosen = [rows.start + np.unique(distance_m[rows] // _PLANE_EVERY_M, return_index=True)[1] for rows in pieces]
    every = np.concatenate(chosen)
    planes = np.tile(RoadPlane(), (len(recording), 1))
    planes[every] = map_in_threads(fit, list(recording.image_paths[every]), label="Measuring the road")
    for rows, fitted in zip(pieces, chosen, strict=True):
        # The middle of three neighbours, which drops a lone bad fit.
        padded = np.pad(planes[fitted], ((1, 1), (0, 0)), mode="edge")
        middles = np.median(sliding_window_view(padded, 3, axis=0), axis=2)
        planes[rows] = np.transpose([np.interp(distance_m[rows], distance_m[fitted], each) for each in middles.T])
    return planes


def check_turns(recording: Recording, rows: Flags, turn_rad: Floats, step_m: Floats, untimed: bool) -> TurnCheck:
    """Compare the turns in one recording's images with those in its log. The arrays are from each row to the next."""

    def turns_rad(start: int) -> tuple[float, float]:
        steps = range(start, start + _WINDOW_ROWS)
        greys = [read_small(recording.image_paths[row, Camera.CENTRE], 1, "gray") for row in (*steps, steps.stop)]
        seen_rad = sum(turn_between_rad(greys[n], greys[n + 1], step_m[row]) for n, row in enumerate(steps))
        return seen_rad, turn_rad[steps].sum()

    def windows(among: Flags) -> list[int]:
        pieces = recording.pieces(among)
        return [row for piece in pieces for row in range(piece.start, piece.stop - _WINDOW_ROWS, _WINDOW_ROWS)]

    def measure(starts: list[int], most: int) -> Floats:
        chosen = starts[:: len(starts) // most + 1]
        turns = np.reshape(map_in_threads(turns_rad, chosen, chunk=2, label="Checking the turns"), (-1, 2))
        return turns[np.isfinite(turns[:, 0])].T

    contradicted, cause = np.zeros(len(recording), bool), "the images do not turn as the logged steering does"
    starts = np.array(windows(rows), int)
    runs = [
        (run, starts[(run.start <= starts) & (starts < run.stop)].tolist())
        for run in recording.runs()
        if rows[run].any()
    ]
    for run, own_starts in runs:
        if _RUN_WINDOWS <= len(own_starts) < len(starts) and _contradict(*measure(own_starts, 2 * _RUN_WINDOWS)):
            contradicted[run] = rows[run]

    seen_rad, logged_rad = measure(windows(rows & ~contradicted), _MOST_WINDOWS)
    if _contradict(seen_rad, logged_rad):
        return TurnCheck(None, rows, cause)
    if len(seen_rad) < _LEAST_WINDOWS or _agreement(seen_rad, logged_rad) <= _CONFIRMED_ABOVE:
        return TurnCheck(None, contradicted, cause)
    # Both sides are noisy, so neither is fitted to the other: each window counts by the turn that they share.
    shared_rad = seen_rad + logged_rad
    scale = float(seen_rad @ shared_rad / (logged_rad @ shared_rad))
    least, most = _BELIEVABLE_UNTIMED_SCALES if untimed else _BELIEVABLE_SCALES
    # The simulator's car is never this fast, so with turns that fall short as well, the speeds are in km/h.
    if np.percentile(recording.speed_mph[rows], 95) > 1.1 * TOP_SPEED_MPH:
        least = _LEAST_SCALE_WHEN_TOO_FAST
    if least < scale < most:
        return TurnCheck(scale, contradicted, cause)
    if len(seen_rad) < _LEAST_WINDOWS_TO_REFUSE_A_SCALE or not _turns_by(seen_rad, _TURN_TO_REFUSE_A_SCALE_RAD):
        return TurnCheck(None, contradicted, cause)
    cause = f"the images turn {scale:.1f} times as far as the log says, so its steering or speed may be in another unit"
    return TurnCheck(None, rows, cause)


def _contradict(seen_rad: Floats, logged_rad: Floats) -> bool:
    if len(seen_rad) < _LEAST_WINDOWS or not _turns_by(seen_rad, _CLEAR_TURN_RAD):
        return False
    return _agreement(seen_rad, logged_rad) < _CONTRADICTED_BELOW


def _turns_by(seen_rad: Floats, least_rad: float) -> bool:
    return bool(np.sqrt(np.mean(seen_rad**2)) > least_rad)


def _agreement(seen_rad: Floats, logged_rad: Floats) -> float:
    return float(seen_rad @ logged_rad / (np.linalg.norm(seen_rad) * np.linalg.norm(logged_rad) + 1e-12))
