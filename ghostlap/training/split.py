"""Holding out whole stretches of road. Neighbouring frames are near copies, so rows are never shuffled."""

import math
from typing import NamedTuple, Self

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

    @classmethod
    def of_all(cls, rows: int) -> Self:
        return cls(np.ones(rows, bool), np.ones(rows, bool))

    @property
    def is_unseen(self) -> bool:
        """Whether no validation row is trained on."""
        return not (self.training & self.validation).any()


def split_by_stretches(
    recording: Recording, held_out_share: float, seen_frames: Indices | None = None, spare: Flags | None = None
) -> Split:
    """Hold out stretches from all through the recording. No seed is used, so that runs can be compared.

    `seen_frames` are those that the model has already learned from. They are held out only if no others are left.
    """
    candidates = _candidates(recording)
    seen = np.isin(recording.fingerprint, () if seen_frames is None else seen_frames)
    is_known_drive = np.zeros(len(recording), bool)
    for run in recording.runs():
        is_known_drive[run] = seen[run].any()
    # A drive that it knows keeps the stretches that were held out then, and a new one gives its share.
    new = candidates[~is_known_drive[candidates]]
    stretches = []
    for rows in recording.pieces(is_known_drive & ~seen & np.isin(np.arange(len(recording)), candidates)):
        time_s = recording.time_s[rows]
        inside = np.arange(rows.start, rows.stop)[np.minimum(time_s - time_s[0], time_s[-1] - time_s) >= MARGIN_S]
        stretches += [inside] if len(inside) else []
    known_rows = sum(map(len, stretches))
    if known_rows > (wanted := held_out_share * is_known_drive[candidates].sum()):
        stretches = [rows[: math.ceil(len(rows) * wanted / known_rows)] for rows in stretches]
    stretches += _spread_over(new, held_out_share, spare) if len(new) >= MIN_ROWS else []
    return _holding_out(recording, candidates, stretches or _spread_over(candidates, held_out_share, spare))


def _kinds(candidates: Indices, spare: Flags | None) -> list[Indices]:
    """Only the classic recipe learns spare laps. They give their share apart, so that both recipes have theirs."""
    kinds = [candidates] if spare is None else [candidates[~spare[candidates]], candidates[spare[candidates]]]
    return kinds if min(map(len, kinds)) >= MIN_ROWS else [candidates]


def _spread_over(candidates: Indices, held_out_share: float, spare: Flags | None) -> list[Indices]:
    return [stretch for rows in _kinds(candidates, spare) for stretch in _stretches_of(rows, held_out_share)]


def _stretches_of(candidates: Indices, held_out_share: float) -> list[Indices]:
    wanted = max(1, round(len(candidates) * held_out_share))
    count = min(wanted, max(2, -(-wanted // LONGEST_STRETCH_ROWS)))
    length = wanted // count
    slot = len(candidates) / count
    # Evenly spaced stretches could fall on the same bend in every lap, which would then never be learned.
    starts = [int(number * slot + (0.3 + number * _GOLDEN_RATIO) % 1 * (slot - length)) for number in range(count)]
    return [candidates[start : start + length] for start in starts]


def folds_by_stretches(recording: Recording, folds: int, spare: Flags | None = None) -> list[Split]:
    """Splits that, between them, hold out every stretch once."""
    candidates = _candidates(recording)
    stretches = []
    for rows in _kinds(candidates, spare):
        stretches += np.array_split(rows, folds * math.ceil(len(rows) / (folds * LONGEST_STRETCH_ROWS)))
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


def _holding_out(recording: Recording, candidates: Indices, stretches: list[Indices]) -> Split:
    validation, unused = np.zeros((2, len(recording)), bool)
    for held_out in stretches:
        first, last = np.searchsorted(candidates, held_out[[0, -1]])
        reach = len(held_out) // 3
        time_s = np.sort(recording.time_s[held_out])
        around = candidates[max(0, first - reach) : last + 1 + reach]
        after = np.searchsorted(time_s, recording.time_s[around])
        apart_s = np.abs(time_s.take([after - 1, after], mode="clip") - recording.time_s[around]).min(axis=0)
        validation[held_out] = unused[around[apart_s <= MARGIN_S]] = True
    return Split(~np.isin(recording.fingerprint, recording.fingerprint[unused]), validation)
