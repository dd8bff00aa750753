"""Holding out whole stretches of road. Neighbouring frames are near copies, so rows are never shuffled."""

from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Flags, Indices
from ghostlap.errors import GhostlapError
from ghostlap.recordings import Recording

MIN_ROWS = 10
LONGEST_STRETCH_ROWS = 250
# Rows this close in time to a held-out stretch still show its road, so they go unused.
MARGIN_S = 1.0
_GOLDEN_RATIO = 1.618034


class Split(NamedTuple):
    training: Flags
    validation: Flags


def split_by_stretches(recording: Recording, held_out_share: float) -> Split:
    """Hold out stretches from all through the recording. No seed is used, so that runs can be compared."""
    prints = recording.fingerprint
    # A log may repeat rows, and a folder may be a copy of another. Only first copies are held out.
    first_copies = np.sort(np.unique(prints, return_index=True)[1])
    if len(first_copies) < MIN_ROWS:
        raise GhostlapError(
            f"Only {len(first_copies)} different frames: too few to train and validate on. Record a lap or more."
        )
    # Corrections were made for the very purpose of being learned.
    laps = first_copies[~recording.is_correction[first_copies]]
    candidates = laps if len(laps) >= MIN_ROWS else first_copies
    held_out, unused = _choose_stretches(recording, candidates, held_out_share)
    validation = np.zeros(len(recording), bool)
    validation[held_out] = True
    return Split(~np.isin(prints, prints[unused]), validation)


def _choose_stretches(recording: Recording, candidates: Indices, share: float) -> tuple[Indices, Indices]:
    """The held-out rows, and the same with their margins."""
    wanted = max(1, round(len(candidates) * share))
    stretches = min(wanted, max(2, -(-wanted // LONGEST_STRETCH_ROWS)))
    length = wanted // stretches
    held_out, with_margins = [], []
    for number in range(stretches):
        # Evenly spaced stretches could fall on the same bend in every lap, which would then never be learned.
        slot = len(candidates) / stretches
        start = int(number * slot + (0.3 + number * _GOLDEN_RATIO) % 1 * (slot - length))
        held_out.append(candidates[start : start + length])
        around = candidates[max(0, start - length // 3) : start + length + length // 3]
        apart_s = np.abs(recording.time_s[around, None] - recording.time_s[held_out[-1]]).min(axis=1)
        with_margins.append(around[apart_s <= MARGIN_S])
    return np.concatenate(held_out), np.concatenate(with_margins)
