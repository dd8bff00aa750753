"""The rows in which the person was not simply driving: they stood, reversed, crashed or left the road."""

import numpy as np

from ghostlap.arrays import Flags, Floats, Image
from ghostlap.geometry.camera import BONNET_ROW, Camera
from ghostlap.geometry.car import REVERSE_BELOW_MPH
from ghostlap.geometry.signals import spans, widened
from ghostlap.parallel import map_in_threads
from ghostlap.recordings.images import read_small
from ghostlap.recordings.recording import Recording, RowFlag
from ghostlap.recordings.tracks import part_numbers, track_numbers

MOVING_MPH = 2.0
_FIRST_ROWS = 8
# No brake was pressed, so losing this much in one frame means that the car hit something.
CRASH_MPH = 4.0
# Grass, sand, kerbs and edge lines have this much more red over blue than the road. Shade has less.
OFF_ROAD_WARMTH = 0.3
# The swerve before leaving the road, and the way back, are no example either.
_MARGIN_S = 2.0
# In a hairpin the bonnet points over the edge line for a moment, while the wheels stay on the road.
_LEAST_OFF_ROAD_S = 0.4
# These complete "where the person ...".
LEFT_THE_ROAD = "left the road"
REASONS = {
    "stood": RowFlag.STOOD,
    "reversed": RowFlag.REVERSED,
    LEFT_THE_ROAD: RowFlag.LEFT_THE_ROAD,
    "crashed": RowFlag.CRASHED,
}
UNCONNECTED = "did not drive on from the row before"


def rows_to_leave_out(recording: Recording, look_at_images: bool = True) -> dict[str, Flags]:
    """For each reason, the rows that it covers. No row has two. Only the images show who left the road."""
    stood = ~(recording.speed_mph >= MOVING_MPH)
    unconnected = recording.flagged(RowFlag.UNCONNECTED)
    reversing, astray, left_the_road, off_road = np.zeros((4, len(recording)), bool)
    if look_at_images:
        # A correction begins near the edge on purpose.
        off_road = _off_the_tarmac(recording) & ~recording.is_correction
    for run in recording.runs():
        speed_mph, throttle, brake = recording.speed_mph[run], recording.throttle[run], recording.brake[run]
        # Speed has no sign. What tells reverse is which pedal got the car moving.
        for moving in spans(~stood[run]):
            first = slice(moving.start, min(moving.stop, moving.start + _FIRST_ROWS))
            if speed_mph[moving.start] < REVERSE_BELOW_MPH and brake[first].sum() > throttle[first].sum():
                reversing[run][moving] = True
        astray[run][1:] |= (np.diff(speed_mph) < -CRASH_MPH) & (brake[1:] + brake[:-1] == 0)
        if len(speed_mph) > 1:
            interval_s = max(float(np.median(np.diff(recording.time_s[run]))), 0.02)
            reach = round(_LEAST_OFF_ROAD_S / interval_s)
            off_road_s = np.convolve(off_road[run], np.full(2 * reach + 1, interval_s))[reach:][: len(speed_mph)]
            off_road[run] &= off_road_s >= _LEAST_OFF_ROAD_S
            astray[run] = widened(astray[run] | off_road[run], round(_MARGIN_S / interval_s))
            # One mishap has one name. A crash is called so only if the car stayed on the road.
            for mishap in spans(astray[run]):
                left_the_road[run][mishap] = off_road[run][mishap].any()
    forward = ~stood & ~reversing
    crashed = astray & ~left_the_road
    reasons = dict(zip(REASONS, (stood, reversing, left_the_road & forward, crashed & forward), strict=True))
    for reason, flag in REASONS.items():
        reasons[reason] = np.where(recording.flagged(RowFlag.REVIEWED), recording.flagged(flag), reasons[reason])
    if unconnected.any():
        return {reason: rows & ~unconnected for reason, rows in reasons.items()} | {UNCONNECTED: unconnected}
    return reasons


def warmth_ahead(quarter_frame: Image) -> Floats:
    """Of the ground between the wheels, just ahead: its middle value, and that of its warmest sixteenth."""
    patch = quarter_frame[BONNET_ROW // 4 - 4 : BONNET_ROW // 4, 32:48].reshape(-1, 3).astype(float)
    warmth = (patch[:, 0] - patch[:, 2]) / (patch.mean(axis=1) + 20)
    return np.sort(warmth)[[len(warmth) // 2, -len(warmth) // 16]]


def _off_the_tarmac(recording: Recording) -> Flags:
    paths = list(recording.image_paths[:, Camera.CENTRE])
    usual, warmest = np.array(
        map_in_threads(lambda path: warmth_ahead(read_small(path, 4, "rgb")), paths, label="Finding the road")
    ).T
    off_road = np.zeros(len(recording), bool)
    parts = part_numbers(recording, track_numbers(recording))
    for part in np.unique(parts):
        rows = parts == part
        off_road[rows] = warmest[rows] > np.median(usual[rows]) + OFF_ROAD_WARMTH
    return off_road
