"""Holding out whole stretches of road. Neighbouring frames are near copies, so rows are never shuffled."""

from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Flags
from ghostlap.errors import GhostlapError
from ghostlap.recordings import Recording

MIN_ROWS = 10
LONGEST_STRETCH_ROWS = 250
# Rows this close in time to a held-out stretch still show its road, so they go unused.
MARGIN_S = 1.0


class Split(NamedTuple):
    training: Recording
    validation: Recording


def split_by_stretches(recording: Recording, held_out_share: float) -> Split:
    """Hold out evenly spaced stretches. The choice depends on no seed, so that runs can be compared."""
    rows = len(recording)
    if rows < MIN_ROWS:
        raise GhostlapError(f"Only {rows} usable rows: too few to train and validate on. Record a lap or more.")
    held_out_rows = max(1, round(rows * held_out_share))
    stretches = min(held_out_rows, max(2, -(-held_out_rows // LONGEST_STRETCH_ROWS)))
    stretch_rows = held_out_rows // stretches
    held_out = np.zeros(rows, dtype=bool)
    margin = np.zeros(rows, dtype=bool)
    for number in range(stretches):
        start = int((number + 0.5) * rows / stretches - stretch_rows / 2)
        held_out[start : start + stretch_rows] = True
        around = slice(max(0, start - stretch_rows // 2), start + stretch_rows + stretch_rows // 2)
        for edge in (start, start + stretch_rows - 1):
            margin[around] |= np.abs(recording.time_s[around] - recording.time_s[edge]) <= MARGIN_S

    training = ~(held_out | margin)
    return Split(*map(recording.select, _keep_copies_apart(recording, training, held_out)))


def _keep_copies_apart(recording: Recording, training: Flags, held_out: Flags) -> tuple[Flags, Flags]:
    """A log may repeat rows, and a folder may be a copy of another. No image goes to both sides."""
    prints = recording.fingerprint
    unseen = held_out & ~np.isin(prints, prints[training])
    if unseen.sum() >= held_out.sum() / 2:
        return training, unseen
    _, first_rows = np.unique(prints, return_index=True)
    if len(first_rows) < MIN_ROWS:
        raise GhostlapError(
            f"The recording has only {len(first_rows)} different images: too few to train and validate on. "
            "Record while the car is moving."
        )
    # Most held-out rows have copies, so the stretches are chosen again among the first copies alone.
    distinct = split_by_stretches(recording.select(np.sort(first_rows)), float(held_out.mean()))
    validation = np.zeros_like(held_out)
    validation[first_rows] = np.isin(prints[first_rows], distinct.validation.fingerprint)
    return np.isin(prints, distinct.training.fingerprint), validation
