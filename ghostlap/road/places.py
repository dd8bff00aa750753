"""Recognising road that was driven before: by its views in the same direction, and by its bends in the other.

One view says little, since much of a road looks alike. A sequence of them is distinctive, as in Milford and Wyeth's
SeqSLAM (2012).
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ghostlap.arrays import Flags, Floats, Image, Indices

# The road is sampled at this spacing, and the lengths below count those steps.
STEP_M = 3.0
_VIEW_STEPS = 30
_BEND_STEPS = 80
_STEPS_BETWEEN_TRIES = 5
# Both tracks in both directions are 5.3 km. The bound keeps the time in step with the recording.
_REMEMBERED_STEPS = 2500
# Fitted to nine people's laps of both tracks. Two visits mostly score above 0.7, and two places under 0.5.
_SAME_VIEWS = 0.55
# Fitted to the same laps. The way back scores 0.95 or more, and other road at most 0.9.
_SAME_BENDS = 0.92
_STRAIGHT_RAD = 0.05
# Longer than the way from one frame to the next, so that no visit skips a section.
SECTION_M = 10.0
_SECTION_STEPS = 3
# Two visits are matched to within a few steps, so the end of one may seem to be road of its own.
_MOST_UNSHOWN_SECTIONS = 1
_ROWS_ABOVE_THE_BONNET = 14
_VIEW_SIZE_PX = (10, 7)


def view_of(eighth_frame: Image) -> Floats:
    """The layout of a frame's colours, whatever its brightness."""
    log = np.log(eighth_frame[:_ROWS_ABOVE_THE_BONNET].astype(np.float32) + 12)
    coarse = cv2.resize(log, _VIEW_SIZE_PX, interpolation=cv2.INTER_AREA)
    return np.ravel(coarse - coarse.mean(axis=(0, 1)))


def first_visits(views: Floats) -> Indices:
    """For each step of a drive, the step at which that place was first passed in the same direction."""
    # What stays the same along the road, such as the sky, tells no two places apart.
    changes = (views - cv2.blur(views, (1, _VIEW_STEPS))).astype(np.float32)
    return _matched(np.arange(len(views)), changes, _VIEW_STEPS, _same_way)


def in_either_direction(first_visits: Indices, curvature_per_m: Floats) -> Indices:
    first = _matched(first_visits.copy(), np.cumsum(curvature_per_m) * STEP_M, _BEND_STEPS, _other_way)
    # A view may have been matched to a step that then proved to be on the way back.
    return first[first]


def _matched(first: Indices, values: Floats, length: int, find: Callable[[Floats, Floats], Indices | None]) -> Indices:
    """Looks for each sequence of that length among the new road that came before it."""
    known = np.zeros(0, int)
    for start in range(length, len(first) - length + _STEPS_BETWEEN_TRIES, _STEPS_BETWEEN_TRIES):
        own = np.arange(length) + min(start, len(first) - length)
        passed = np.arange(known[-1] + 1 if len(known) else 0, own[0])
        known = np.append(known, passed[first[passed] == passed])[-_REMEMBERED_STEPS:]
        is_new = first[own] == own
        if len(known) >= length and is_new.any() and (found := find(values[known], values[own])) is not None:
            first[own[is_new]] = first[known[found[is_new]]]
    return first


def spare_pieces(first_visits: Indices, pieces: list[Indices]) -> list[Indices]:
    """Of one recording's pieces, each a list of steps, those that are neither the first nor the last on their road."""
    sections = [set((first_visits[steps] // _SECTION_STEPS).tolist()) for steps in pieces]
    spare = set(range(len(pieces)))
    for order in (1, -1):
        shown: set[int] = set()
        for number in range(len(pieces))[::order]:
            if len(sections[number] - shown) > _MOST_UNSHOWN_SECTIONS:
                shown |= sections[number]
                spare.discard(number)
    return [pieces[number] for number in sorted(spare) if len(sections[number]) > _MOST_UNSHOWN_SECTIONS]


def is_first_visit(place_m: Floats, distance_m: Floats) -> Flags:
    """For each frame of a drive, whether the car is at that place for the first time."""
    _, firsts, section = np.unique(place_m // SECTION_M, return_index=True, return_inverse=True)
    return distance_m - distance_m[firsts][section] < 2 * SECTION_M


def is_there_and_back(curvature_per_m: Floats) -> bool:
    """Whether a drive that ends where it began has turned round, and come back along its own road."""
    heading_rad = np.cumsum(curvature_per_m) * STEP_M
    half = len(heading_rad) // 2
    ways_back = sliding_window_view(heading_rad[half:], _BEND_STEPS)[::_STEPS_BETWEEN_TRIES]
    found = [_other_way(heading_rad[:half], way_back) is not None for way_back in ways_back]
    return sum(found) > len(found) / 4


def _same_way(known_views: Floats, views: Floats) -> Indices | None:
    likeness = cv2.matchTemplate(known_views, views, cv2.TM_CCORR_NORMED)[:, 0]
    return likeness.argmax() + np.arange(len(views)) if likeness.max() > _SAME_VIEWS else None


def _other_way(known_heading_rad: Floats, heading_rad: Floats) -> Indices | None:
    shapes = sliding_window_view(known_heading_rad, len(heading_rad))
    shapes = shapes - shapes.mean(axis=1, keepdims=True)
    backward = heading_rad[::-1] - heading_rad.mean()
    size = shapes.var(axis=1) + backward.var() + _STRAIGHT_RAD**2
    likeness = 1 - np.sqrt(np.mean((shapes - backward) ** 2, axis=1) / size)
    return likeness.argmax() + np.arange(len(backward))[::-1] if likeness.max() > _SAME_BENDS else None
