"""Labels that are worked out from several rows of a log."""

import numpy as np

from ghostlap.arrays import Flags, Floats
from ghostlap.geometry.car import DRAG_PER_S, FULL_THROTTLE_MPS2, MPS_PER_MPH
from ghostlap.recordings import Recording
from ghostlap.samples.windows import NOMINAL_INTERVAL_S, rows_at

# A standing car looks like one that should go on standing, and on the track there is nothing to wait for.
CRAWL_MPH = 7.0
# Chosen: long enough to even out the taps of a key, and to bear a late answer.
_CATCH_UP_S = 1.0


def following_acceleration(recording: Recording, among: Flags) -> Floats:
    """In m/s² over the tenth of a second after each of those rows. NaN for the others, and where a piece ends.

    The acceleration that led up to a row could be read from the speeds in its window, and would not drive.
    """
    rows = np.flatnonzero(among)
    later = rows_at(recording, among, rows, np.array([NOMINAL_INTERVAL_S]))[:, 0]
    apart_s = recording.time_s[later] - recording.time_s[rows]
    gained_mps = (recording.speed_mph[later] - recording.speed_mph[rows]) * MPS_PER_MPH
    acceleration = np.full(len(recording), np.nan)
    acceleration[rows] = gained_mps / np.where(apart_s > 0, apart_s, np.nan)
    return acceleration


def coming_speed_mph(recording: Recording, among: Flags) -> Floats:
    """The person's speed a second after each of those rows, but at least a crawl. NaN for the other rows."""
    rows = np.flatnonzero(among)
    later = rows_at(recording, among, rows, np.array([_CATCH_UP_S]))[:, 0]
    coming_mph = np.full(len(recording), np.nan)
    coming_mph[rows] = np.maximum(recording.speed_mph[later], CRAWL_MPH)
    return coming_mph


def throttle_toward(coming_mph: Floats, speed_mph: Floats) -> Floats:
    """The pedal that takes a car at that speed to the coming one in a second, on level road. Negative brakes."""
    needed_mph_per_s = (coming_mph - speed_mph) / _CATCH_UP_S + DRAG_PER_S * coming_mph
    return np.clip(needed_mph_per_s * MPS_PER_MPH / FULL_THROTTLE_MPS2, -1, 1)


def smooth_steering(recording: Recording, deviation_s: float) -> Floats:
    """A Gaussian mean over time that never reaches across a pause in the recording."""
    smoothed = np.empty(len(recording))
    for run in recording.runs():
        steering, time_s = recording.steering[run], recording.time_s[run]
        total, weights = steering.copy(), np.ones(len(steering))
        for lag in range(1, len(steering)):
            apart = (time_s[lag:] - time_s[:-lag]) / deviation_s
            # The second test bounds the work on a log that repeats one instant.
            if apart.min() > 3 or lag > 100 * deviation_s + 10:
                break
            weight = np.exp(-0.5 * apart**2)
            total[lag:] += weight * steering[:-lag]
            total[:-lag] += weight * steering[lag:]
            weights[lag:] += weight
            weights[:-lag] += weight
        smoothed[run] = total / weights
    return smoothed
