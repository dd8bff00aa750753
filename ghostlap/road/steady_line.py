"""The line that the person would have driven if they had always kept their usual place on the road.

The frames are laid out as a map of the ground beside the path. A road looks much the same across all along its length,
so each metre of the map is slid sideways until it matches the mean of all the others. How far it slid is how far the
person had strayed. This needs no knowledge of what a road's edge looks like.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, NamedTuple, Self

import cv2
import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.signals import smoothed
from ghostlap.road.ground_map import ACROSS_M, CELL_M, UNDER_THE_CAR, cheapest_path, ground_map

if TYPE_CHECKING:
    from ghostlap.road.survey import Survey

# A shorter drive does not show what is usual.
SHORTEST_DRIVE_M = 200.0
_SHORTEST_PIECE_M = 30.0
# A long drive is mapped in parts, which bounds the memory.
_MOST_PIECE_ROWS = 10_000
_SLIDES = np.arange(-25, 26)
# Differences of log colour that count as wholly unlike: of hue against the road, and between neighbouring cells.
_OTHER_HUE, _SHARP_EDGE = 0.12, 0.5
# Costs, as log odds: for each cell squared of sliding more than the metre before, and of sliding at all.
_SWERVE_COST, _STRAY_COST = 2.0, 0.002
_ROUNDS = 6
_SMOOTHING_M = 2.0
_LANE_FROM_MIDDLE_M = 1.2
_MOST_WANDER_IN_A_LANE_M = 1.3
_FARTHEST_MIDDLE_M = 2.5


class SteadyLine(NamedTuple):
    """Arrays have one entry a row. They are all 0 in corrections and short drives."""

    is_known: Flags
    # How far the person's usual line lies to the right of the car, and the road's middle to the right of that line.
    right_m: Floats
    middle_m: Floats
    keeps_a_lane: Flags

    @classmethod
    def unknown(cls, rows: int) -> Self:
        return cls(np.zeros(rows, bool), np.zeros(rows), np.zeros(rows), np.zeros(rows, bool))


def steady_line(survey: "Survey") -> SteadyLine:
    line = SteadyLine.unknown(len(survey.recording))
    for pieces in _drives(survey):
        places_m = [np.arange(survey.distance_m[rows.start], survey.distance_m[rows.stop - 1]) for rows in pieces]
        maps = [ground_map(survey, rows, along_m) for rows, along_m in zip(pieces, places_m, strict=True)]
        slides, usual = _aligned(*_features(*map(np.concatenate, zip(*maps, strict=True))))
        right_m, middle_m = smoothed(slides * CELL_M, _SMOOTHING_M), _middle_m(usual[:, 0])
        keeps_a_lane = abs(middle_m) > _LANE_FROM_MIDDLE_M and right_m.std() < _MOST_WANDER_IN_A_LANE_M
        for rows in pieces:
            line.is_known[rows], line.middle_m[rows], line.keeps_a_lane[rows] = True, middle_m, keeps_a_lane
            line.right_m[rows] = np.interp(survey.distance_m[rows], np.concatenate(places_m), right_m)
    return line


def _drives(survey: "Survey") -> Iterator[list[slice]]:
    """Unbroken pieces of each recording. Short neighbours are taken together, until they are long enough."""
    recording, pieces = survey.recording, list[slice]()
    driven_m = np.diff(survey.distance_m, prepend=0) * (survey.driving & ~recording.is_correction)
    for run in recording.runs():
        parts = -(-(run.stop - run.start) // _MOST_PIECE_ROWS)
        pieces += [slice(*ends) for ends in pairwise(np.linspace(run.start, run.stop, parts + 1, dtype=int).tolist())]
    pieces = [rows for rows in pieces if driven_m[rows].sum() >= _SHORTEST_PIECE_M]
    for _, own in groupby(pieces, lambda rows: recording.source[rows.start]):
        drives: list[list[slice]] = [[]]
        for rows in own:
            drives[-1].append(rows)
            if sum(driven_m[each].sum() for each in drives[-1]) >= SHORTEST_DRIVE_M:
                drives.append([])
        if len(drives) > 1:
            yield from (*drives[:-2], drives[-2] + drives[-1])


def _middle_m(unlike_road: Floats) -> float:
    """Halfway between the nearest cells on each side that are usually not road. Where none is, the map's end counts."""
    beside_m = np.concatenate([ACROSS_M[(unlike_road > 0.5) & ~UNDER_THE_CAR], ACROSS_M[[0, -1]]])
    middle_m = (beside_m[beside_m < 0].max() + beside_m[beside_m > 0].min()) / 2
    return float(np.clip(middle_m, -_FARTHEST_MIDDLE_M, _FARTHEST_MIDDLE_M))


def _features(colours: Floats, seen: Floats) -> tuple[Floats, Floats]:
    """For each cell, two values from 0 to 1 that shade changes little, and 1 where they are known."""
    log = np.log(colours + 12) * seen[..., None]
    # Over three metres of the path, which evens out the road's grain.
    log = cv2.blur(log, (1, 3)) / np.maximum(cv2.blur(seen, (1, 3)), 1e-3)[..., None]
    hue = log - log.mean(axis=2, keepdims=True)
    unlike_road = np.linalg.norm(hue - np.median(hue[:, UNDER_THE_CAR], axis=1, keepdims=True), axis=2) / _OTHER_HUE
    edge = np.pad(np.linalg.norm(log[:, 2:] - log[:, :-2], axis=2), ((0, 0), (1, 1))) / _SHARP_EDGE
    known = cv2.erode(seen, np.ones((1, 3), np.uint8)) * seen[:, UNDER_THE_CAR].min(axis=1, keepdims=True)
    return np.minimum(np.dstack([unlike_road, edge]), 1), known


def _aligned(features: Floats, known: Floats) -> tuple[Indices, Floats]:
    """How many cells to the right the usual cross-section lies in each metre, and that cross-section."""
    metres, cells = known.shape
    features, slides = features * known[..., None], np.zeros(metres, int)
    for _ in range(_ROUNDS):
        # Each metre's cells, in the order of the usual cross-section.
        places = np.arange(cells) + slides[:, None]
        inside = (places >= 0) & (places < cells)
        slid = (np.arange(metres)[:, None], places.clip(0, cells - 1))
        counts = (known[slid] * inside).sum(axis=0)[:, None]
        usual = np.clip((features[slid] * inside[..., None]).sum(axis=0) / (counts + 1e-3), 0.05, 0.95)
        anywhere = (usual * counts).sum(axis=0) / (counts.sum() + 1e-3) + 1e-6
        # The log odds that a cell belongs at that place, and not just anywhere. Places seldom seen count less.
        trust = np.minimum(counts / (0.3 * metres), 1)
        if_1, if_0 = np.log(usual / anywhere) * trust, np.log((1 - usual) / (1 - anywhere)) * trust
        odds = known @ _at_every_slide(if_0.sum(axis=1))
        odds += sum(features[..., each] @ _at_every_slide((if_1 - if_0)[:, each]) for each in range(2))
        slides = _SLIDES[cheapest_path(_STRAY_COST * _SLIDES**2 - odds, _SWERVE_COST)]
        slides -= round(np.median(slides))
    return slides, np.where(trust > 0.1, usual, 0)


def _at_every_slide(values: Floats) -> Floats:
    """Cells x slides."""
    reach = _SLIDES[-1]
    return np.pad(values, reach)[np.arange(len(values))[:, None] - _SLIDES + reach]
