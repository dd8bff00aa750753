"""Holding out whole stretches of road. Neighbouring frames are near copies, so rows are never shuffled."""

from itertools import pairwise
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
    candidates = _candidates(recording)
    wanted = max(1, round(len(candidates) * held_out_share))
    count = min(wanted, max(2, -(-wanted // LONGEST_STRETCH_ROWS)))
    length, slot = wanted // count, len(candidates) / count
    # Evenly spaced stretches could fall on the same bend in every lap, which would then never be learned.
    starts = [int(number * slot + (0.3 + number * _GOLDEN_RATIO) % 1 * (slot - length)) for number in range(count)]
    return _holding_out(recording, candidates, [(start, start + length) for start in starts])


def folds_by_stretches(recording: Recording, folds: int) -> list[Split]:
    """Splits that, between them, hold out every stretch once."""
    candidates = _candidates(recording)
    count = folds * -(-len(candidates) // (folds * LONGEST_STRETCH_ROWS))
    stretches = list(pairwise(np.linspace(0, len(candidates), count + 1).astype(int).tolist()))
    return [_holding_out(recording, candidates, stretches[fold::folds]) for fold in range(folds)]


def _candidates(recording: Recording) -> Indices:
    # A log may repeat rows, and a folder may be a copy of another. Only first copies are held out.
    first_copies = np.sort(np.unique(recording.fingerprint, return_index=True)[1])
    if len(first_copies) < MIN_ROWS:
        raise GhostlapError(
            f"Only {len(first_copies)} different frames: too few to train and validate on. Record a lap or more."
        )
    # Corrections were made for the very purpose of being learned.
    laps = first_copies[~recording.is_correction[first_copies]]
    return laps if len(laps) >= MIN_ROWS else first_copies


def _holding_out(recording: Recording, candidates: Indices, stretches: list[tuple[int, int]]) -> Split:
    validation, unused = np.zeros((2, len(recording)), bool)
    for start, stop in stretches:
        held_out, reach = candidates[start:stop], (stop - start) // 3
        around = candidates[max(0, start - reach) : stop + reach]
        apart_s = np.abs(recording.time_s[around, None] - recording.time_s[held_out]).min(axis=1)
        validation[held_out] = unused[around[apart_s <= MARGIN_S]] = True
    return Split(~np.isin(recording.fingerprint, recording.fingerprint[unused]), validation)
