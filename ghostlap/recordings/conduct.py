"""Where the person was not simply driving: standing, reversing, or off the road."""

import numpy as np

from ghostlap.arrays import Flags, Floats
from ghostlap.geometry.camera import BONNET_ROW
from ghostlap.geometry.car import REVERSE_BELOW_MPH
from ghostlap.geometry.signals import spans, widened
from ghostlap.parallel import map_in_threads
from ghostlap.recordings.images import read_small
from ghostlap.recordings.recording import Recording

_MOVING_MPH = 2.0
_FIRST_ROWS = 8
# No brake was pressed, so losing this much in one frame means that the car hit something.
_CRASH_MPH = 4.0
# Grass, sand, kerbs and edge lines have this much more red over blue than the road. Shade has less.
_OFF_ROAD_WARMTH = 0.3
# The swerve before leaving the road, and the way back, are no example either.
_MARGIN_S = 2.0


def rows_to_leave_out(recording: Recording) -> dict[str, Flags]:
    """For each reason, the rows that it covers. No row has two."""
    stood = ~(recording.speed_mph >= _MOVING_MPH)
    # A correction begins near the edge on purpose.
    reversing, astray = np.zeros_like(stood), _off_the_tarmac(recording) & ~recording.is_correction
    for run in recording.runs():
        speed_mph, throttle, brake = recording.speed_mph[run], recording.throttle[run], recording.brake[run]
        # Speed has no sign. What tells reverse is which pedal got the car moving.
        for moving in spans(~stood[run]):
            first = slice(moving.start, min(moving.stop, moving.start + _FIRST_ROWS))
            if speed_mph[moving.start] < REVERSE_BELOW_MPH and brake[first].sum() > throttle[first].sum():
                reversing[run][moving] = True
        astray[run][1:] |= (np.diff(speed_mph) < -_CRASH_MPH) & (brake[1:] + brake[:-1] == 0)
        if len(speed_mph) > 1:
            interval_s = max(float(np.median(np.diff(recording.time_s[run]))), 0.02)
            astray[run] = widened(astray[run], round(_MARGIN_S / interval_s))
    return {"stood": stood, "reversed": reversing, "left the road": astray & ~stood & ~reversing}


def _off_the_tarmac(recording: Recording) -> Flags:
    usual, warmest = np.array(map_in_threads(_warmth_ahead, list(recording.image_paths[:, 0]))).T
    off_road = np.zeros(len(recording), bool)
    for source in np.unique(recording.source):
        rows = recording.source == source
        off_road[rows] = warmest[rows] > np.median(usual[rows]) + _OFF_ROAD_WARMTH
    return off_road


def _warmth_ahead(path: str) -> Floats:
    """Of the ground between the wheels, just ahead: its middle value, and that of its warmest sixteenth."""
    patch = read_small(path, 4, "rgb")[BONNET_ROW // 4 - 4 : BONNET_ROW // 4, 32:48].reshape(-1, 3).astype(float)
    warmth = (patch[:, 0] - patch[:, 2]) / (patch.mean(axis=1) + 20)
    return np.sort(warmth)[[len(warmth) // 2, -len(warmth) // 16]]
