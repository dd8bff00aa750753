"""Whether a log's rows are one drive. People add mirrored copies, sort rows, and delete the straight ones."""

import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ghostlap.arrays import Flags, Floats, Image
from ghostlap.errors import GhostlapError
from ghostlap.recordings.frame_names import file_name, is_mirrored, name_pattern

# The simulator's slowest usual step is two of its 67 ms. A longer one that is also long for this log lost a row.
_LONGEST_USUAL_STEP_S = 0.17
_LONG_STEP = 1.7
# A drive has a few long steps and pauses. Where so many of the steps around a row are breaks, it is no drive.
_STEPS_AROUND = 101
_MOST_BREAKS_AROUND = 12
# Once this share of a log is no drive, fewer breaks are enough to doubt the rest.
_EDITED_SHARE = 0.1
_MOST_BREAKS_ONCE_EDITED = 2
# Mean differences between thumbnails, in grey levels. Neighbours differ by about 3, and frames at random by 30.
_UNRELATED_LEVELS = 21
_SUDDEN_LEVELS = 11
# With no clock, most deleted rows leave no trace, so a few jumps stand for many.
_MOST_JUMPS_SHARE = 0.005
_LAST_NUMBER = re.compile(r"(\d{1,15})\D*$")


def copies(paths: NDArray[Any], time_s: Floats, steering: Floats) -> Flags:
    """The rows that repeat a moment of the drive, or are mirror images. Takes the centre images, in the log's order."""
    patterns = [name_pattern(path) for path in paths]
    mirrored = np.array([is_mirrored(pattern) for pattern in patterns], bool)
    is_copy = mirrored & ~mirrored.all()
    # Of the rows of one moment, the original has the plainest name, and then comes first.
    plainness = np.array([len(pattern) - 1000 * pattern.startswith("img/center_#.") for pattern in patterns])
    originals: dict[float | str, int] = {}
    disputed = False
    for row in np.argsort(plainness, kind="stable").tolist():
        if not is_copy[row]:
            original = originals.setdefault(paths[row] if np.isnan(time_s[row]) else time_s[row], row)
            is_copy[row] = original != row
            disputed |= patterns[original] == patterns[row] and abs(steering[original] - steering[row]) > 1e-4
    if disputed and np.mean(np.diff(time_s[~is_copy]) < 0) > 0.1:
        raise GhostlapError(
            "it gives the same frames twice with different steering, and is shuffled, so the recorded steering "
            "cannot be told. Use the log as the simulator wrote it."
        )
    # Where the original was deleted, its copy is still known by the names of the other copies.
    rows_named, copies_named = Counter(patterns), Counter(np.array(patterns, object)[is_copy])
    kept_most = max(rows_named, key=lambda pattern: rows_named[pattern] - copies_named[pattern])
    of_copies = {pattern for pattern, count in copies_named.items() if 2 * count > rows_named[pattern]}
    of_copies -= {kept_most, *(pattern for pattern in of_copies if pattern.startswith("img/center_#."))}
    return is_copy | np.array([pattern in of_copies for pattern in patterns], bool)


def unconnected_by_clock(time_s: Floats, thumbnails: Image) -> Flags:
    """The rows that do not follow on from the row before. Takes rows in the order of time."""
    if len(time_s) < 2:
        return np.zeros(len(time_s), bool)
    step_s = np.diff(time_s)
    is_long = step_s > max(_LONGEST_USUAL_STEP_S, _LONG_STEP * float(np.percentile(step_s, 25)))
    # A hairpin changes the picture quickly too, but only two drives mixed together change it back at once.
    change = _change(thumbnails)
    is_mixed = change > _UNRELATED_LEVELS
    is_mixed[1:] &= _change(thumbnails, apart=2) < change[1:]
    breaks = np.convolve(np.append(False, is_long | is_mixed), np.ones(_STEPS_AROUND))[_STEPS_AROUND // 2 :]
    breaks = breaks[: len(time_s)]
    is_edited = np.mean(breaks > _MOST_BREAKS_AROUND) > _EDITED_SHARE
    unconnected = breaks > (_MOST_BREAKS_ONCE_EDITED if is_edited else _MOST_BREAKS_AROUND)
    # An edit that shows in most of a log was made to all of it.
    return np.asarray(unconnected | (unconnected.mean() > 0.5))


def unconnected_by_sight(paths: NDArray[Any], thumbnails: Image) -> Flags:
    """The same for rows whose names hold no time, in the log's order."""
    if len(paths) < 2:
        return np.zeros(len(paths), bool)
    change = _change(thumbnails)
    usual = np.median(sliding_window_view(np.pad(change, 3, mode="reflect"), 7), axis=1)
    jumps, sudden = change > _UNRELATED_LEVELS, change > np.maximum(_SUDDEN_LEVELS, 2 * usual)
    numbers = [float(found[1]) if (found := _LAST_NUMBER.search(file_name(path))) else np.nan for path in paths]
    steps = np.diff(numbers)
    if (steps > 0).any():
        jumps |= (steps < 0) | (steps > _LONG_STEP * np.percentile(steps[steps > 0], 25))
    return np.append(False, jumps) | (np.sum(jumps | sudden) > max(2, _MOST_JUMPS_SHARE * len(paths)))


def _change(thumbnails: Image, apart: int = 1) -> Floats:
    return np.asarray(np.abs(thumbnails[apart:].astype(np.int16) - thumbnails[:-apart]).mean(axis=1))
