"""The road that a recording was made on: where its middle and its edges lie, whatever line the person took."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

import numpy as np

from ghostlap.arrays import Flags, Floats
from ghostlap.geometry.camera import Camera
from ghostlap.geometry.car import REVERSE_BELOW_MPH
from ghostlap.geometry.signals import smoothed
from ghostlap.recordings.images import read_small
from ghostlap.recordings.leaving_out import CRASH_MPH, LEFT_THE_ROAD
from ghostlap.road.edges import find_band
from ghostlap.road.ground_map import ground_map
from ghostlap.road.places import STEP_M, first_visits, view_of

if TYPE_CHECKING:
    from ghostlap.road.survey import Survey

# Where the edges cannot be seen, the road is taken to reach this far to each side of the person.
GUESSED_HALF_WIDTH_M = 3.0
_LEAST_CONTRAST = 0.3
# A long drive is mapped in parts of about this length, which bounds the memory.
_MAP_M = 1500.0
_SMOOTHING_M = 2.5
_LANE_FROM_MIDDLE_M = 1.5
_MOST_WANDER_IN_A_LANE_M = 1.3
_LONGEST_DETOUR_S = 15.0


@dataclass(frozen=True)
class Road:
    """Arrays have one entry for each row of the recording, for the place abreast of the recorded rear axle."""

    # The unbroken pieces that can be driven. The arrays mean nothing outside them.
    stretches: list[slice]
    # The middle's x, z and heading.
    poses: Floats
    curvature_per_m: Floats
    half_width_m: Floats
    # How far the person's lane lies to the right of the middle. It is 0 if they keep to none.
    lane_m: Floats
    # False if they had to be guessed anywhere.
    has_seen_edges: bool
    # The distance along the road. It is the same each time that a place is passed, in either direction.
    place_m: Floats


def find_road(survey: "Survey") -> Road:
    is_on_road, rows = survey.driving, len(survey.recording)
    survey = replace(survey, driving=survey.driving | _detours(survey))
    (middle_m, half_width_m, lane_m), has_seen_edges = np.zeros((3, rows)), True
    for pieces in _maps(survey):
        places_m = [np.arange(survey.distance_m[each.start], survey.distance_m[each.stop - 1]) for each in pieces]
        maps = [ground_map(survey, each, along_m) for each, along_m in zip(pieces, places_m, strict=True)]
        colours, seen = map(np.concatenate, zip(*maps, strict=True))
        metres = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, places_m)]).tolist())]
        was_on_road = np.interp(np.concatenate(places_m), survey.distance_m, is_on_road) > 0.5
        band = find_band(colours, seen > 0, was_on_road, metres)
        is_seen, usual_m = band.contrast > _LEAST_CONTRAST, -float(np.median(band.middle_m))
        has_seen_edges &= is_seen
        keeps_a_lane = abs(usual_m) > _LANE_FROM_MIDDLE_M and band.middle_m.std() < _MOST_WANDER_IN_A_LANE_M
        for each, along_m, own in zip(pieces, places_m, metres, strict=True):
            half_width_m[each] = band.half_width_m if is_seen else GUESSED_HALF_WIDTH_M
            if is_seen:
                middle_m[each] = np.interp(survey.distance_m[each], along_m, band.middle_m[own])
                lane_m[each] = usual_m if keeps_a_lane else 0.0
    # A long stretch has several maps, and its line must not jump from one to the next.
    for each in survey.stretches:
        lane_m[each] = np.percentile(lane_m[each], 50, method="nearest")
    poses, curvature_per_m = _shape(survey, middle_m)
    place_m = _places_m(survey, curvature_per_m)
    return Road(survey.stretches, poses, curvature_per_m, half_width_m, lane_m, has_seen_edges, place_m)


def _places_m(survey: "Survey", curvature_per_m: Floats) -> Floats:
    distance_m = survey.distance_m
    if not survey.stretches:
        return distance_m
    steps = [np.arange(distance_m[rows.start], distance_m[rows.stop - 1], STEP_M) for rows in survey.stretches]
    steps_m = np.concatenate(steps)
    paths = survey.recording.image_paths[np.searchsorted(distance_m, steps_m, "right") - 1, Camera.CENTRE]
    views = np.array([view_of(read_small(path, 8, "rgb")) for path in paths])
    first_m = steps_m[first_visits(views, np.interp(steps_m, distance_m, curvature_per_m))]
    return first_m[np.maximum(np.searchsorted(steps_m, distance_m, "right") - 1, 0)]


def _detours(survey: "Survey") -> Flags:
    """Rows in which the person left the road and came back with no crash. Their frames still show the road."""
    recording, detours = survey.recording, np.zeros(len(survey.recording), bool)
    for rows in recording.pieces(survey.left_out.get(LEFT_THE_ROAD, detours)):
        speed_mph, seconds = recording.speed_mph[rows], np.ptp(recording.time_s[rows])
        is_smooth = speed_mph.min() > REVERSE_BELOW_MPH and np.diff(speed_mph).min(initial=0) >= -CRASH_MPH
        detours[rows] = is_smooth and seconds < _LONGEST_DETOUR_S
    return detours


def _maps(survey: "Survey") -> Iterator[list[slice]]:
    """The pieces that share a map: those of one recording, as they share a look."""
    for _, stretches in groupby(survey.stretches, lambda rows: survey.recording.source[rows.start]):
        pieces = [piece for rows in stretches for piece in _parts(survey, rows)]
        ends_m = np.cumsum([survey.length_m(piece) for piece in pieces])
        count = max(1, round(ends_m[-1] / _MAP_M))
        numbers = np.ceil(ends_m / ends_m[-1] * count)
        for number in np.unique(numbers):
            yield [piece for piece, own in zip(pieces, numbers, strict=True) if own == number]


def _parts(survey: "Survey", rows: slice) -> list[slice]:
    count = max(1, round(survey.length_m(rows) / _MAP_M))
    return [slice(*ends) for ends in pairwise(np.linspace(rows.start, rows.stop, count + 1, dtype=int).tolist())]


def _shape(survey: "Survey", middle_m: Floats) -> tuple[Floats, Floats]:
    """The smoothed poses and curvature of a line that lies so far to the right of the path."""
    poses, curvature_per_m = np.zeros((len(middle_m), 3)), np.zeros(len(middle_m))
    for rows in survey.stretches:
        recorded_m, (x_m, z_m, heading_rad) = survey.distance_m[rows], survey.poses[rows, :3].T
        along_m = np.linspace(recorded_m[0], recorded_m[-1], round(survey.length_m(rows)) + 1)
        x_m, z_m = (
            _smoothed_line(np.interp(along_m, recorded_m, values))
            for values in (x_m + middle_m[rows] * np.cos(heading_rad), z_m - middle_m[rows] * np.sin(heading_rad))
        )
        east_m, north_m = np.gradient(x_m), np.gradient(z_m)
        # In the same turn of the circle as the recorded heading, which counts on past a lap.
        recorded_rad = np.interp(along_m, recorded_m, heading_rad)
        heading_rad = recorded_rad + np.angle(np.exp(1j * (np.arctan2(east_m, north_m) - recorded_rad)))
        turn_per_m = smoothed(np.gradient(heading_rad) / np.maximum(np.hypot(east_m, north_m), 0.3), _SMOOTHING_M)
        poses[rows] = np.column_stack([np.interp(recorded_m, along_m, each) for each in (x_m, z_m, heading_rad)])
        curvature_per_m[rows] = np.interp(recorded_m, along_m, turn_per_m)
    return poses, curvature_per_m


def _smoothed_line(values: Floats) -> Floats:
    """The line is carried on past its ends first, so that they stay where they are."""
    reach = int(3 * _SMOOTHING_M) + 1
    return smoothed(np.pad(values, reach, "reflect", reflect_type="odd"), _SMOOTHING_M)[reach:-reach]
