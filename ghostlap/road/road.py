"""The road that a recording was made on: where its middle and its edges lie, and which line to drive on it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.camera import Camera
from ghostlap.geometry.car import REVERSE_BELOW_MPH, relative_to
from ghostlap.geometry.signals import smoothed
from ghostlap.parallel import map_in_threads
from ghostlap.recordings.images import read_small
from ghostlap.recordings.leaving_out import CRASH_MPH, LEFT_THE_ROAD
from ghostlap.recordings.recording import RowFlag
from ghostlap.recordings.tracks import part_numbers, track_numbers
from ghostlap.road.calibration import road_planes
from ghostlap.road.edges import find_band
from ghostlap.road.ground_map import ground_map
from ghostlap.road.places import STEP_M, first_visits, in_either_direction, spare_pieces, view_of
from ghostlap.road.route import MIN_STRETCH_M, SPARE, Route

# Where the edges cannot be seen, the road is taken to reach this far to each side of the person.
GUESSED_HALF_WIDTH_M = 3.0
# Laps of both tracks have 0.7 or more.
_LEAST_CONTRAST = 0.3
# A long drive is mapped in parts of about this length, which bounds the memory.
_MAP_M = 1500.0
_SMOOTHING_M = 2.5
# Half the car's width, and a little room.
_LANE_FROM_MIDDLE_M = 1.5
# The deviation of those who keep to a lane measured up to 0.6 m, and that of those who cut corners 2 m.
_MOST_WANDER_IN_A_LANE_M = 1.3
_LONGEST_DETOUR_S = 15.0
# Spare road is left out in pieces of about 150 m, so that what remains is long enough to replay.
_PIECE_STEPS = 50
# A row is learned only with the road that it aims at, which is up to 12 m on.
_KEPT_MARGIN_STEPS = 7


@dataclass(frozen=True)
class Road:
    """Arrays have one entry for each row of the recording, for the place abreast of the recorded rear axle."""

    # Rows that a replay can pass. Beside ordinary driving, those in which the person put a wheel off and came back.
    is_passable: Flags
    # Elsewhere the middle is the person's path, and the width is a guess.
    has_seen_edges: Flags
    # The middle's x, z and heading, and how far it lies to the right of the car.
    poses: Floats
    middle_m: Floats
    curvature_per_m: Floats
    half_width_m: Floats
    # The distance along the road. It is the same each time that a place is passed, in either direction.
    place_m: Floats
    # The same, but the other direction counts as other road.
    one_way_place_m: Floats
    track: Indices
    # The lane that each drive keeps to, and the one that its track is taught: -1 left, 1 right, and 0 for none.
    own_lane: Indices
    lane: Indices
    # How far to the right of the middle the drives that keep to that lane usually are.
    usual_m: Floats

    @classmethod
    def unknown(cls, rows: int) -> Self:
        return cls(
            is_passable=np.zeros(rows, bool),
            has_seen_edges=np.zeros(rows, bool),
            poses=np.zeros((rows, 3)),
            middle_m=np.zeros(rows),
            curvature_per_m=np.zeros(rows),
            half_width_m=np.full(rows, GUESSED_HALF_WIDTH_M),
            place_m=np.zeros(rows),
            one_way_place_m=np.zeros(rows),
            track=np.zeros(rows, int),
            own_lane=np.zeros(rows, int),
            lane=np.zeros(rows, int),
            usual_m=np.zeros(rows),
        )

    @cached_property
    def lane_m(self) -> Floats:
        """How far the line to drive lies to the right of the middle."""
        return np.where(self.lane, self.usual_m, 0.0)


class _Visits(NamedTuple):
    """Arrays have one entry for each step along the passable stretches."""

    steps_m: Floats
    stretch: Indices
    # The step at which that place was first passed in the same direction.
    first: Indices


def find_road(route: Route) -> tuple[Route, Road]:
    """The route comes back with its planes measured, and with its spare laps left out."""
    recording = route.recording
    passable = replace(route, driving=route.driving | _detours(route))
    visits = _visits(passable)
    spare = _spare_rows(passable, visits)
    route = route.without(spare, SPARE)
    route = replace(route, planes=road_planes(recording, route.distance_m, ~spare))
    passable = replace(route, driving=passable.driving & ~spare)
    road = replace(Road.unknown(len(recording)), is_passable=passable.driving, track=track_numbers(recording))
    runs = [rows for rows in route.forward_runs if passable.driven_m[rows].sum() >= MIN_STRETCH_M]
    has_lanes = np.zeros(len(recording), bool)
    parts = part_numbers(recording, road.track)
    for pieces in _maps(route, runs, parts):
        places_m = [route.each_metre(rows) for rows in pieces]
        maps = [ground_map(passable, rows, along_m) for rows, along_m in zip(pieces, places_m, strict=True)]
        colours, seen = map(np.concatenate, zip(*maps, strict=True))
        metres = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, places_m)]).tolist())]
        was_on_road = np.interp(np.concatenate(places_m), route.distance_m, route.driving) > 0.5
        band = find_band(colours, seen, was_on_road, metres)
        if band.contrast <= _LEAST_CONTRAST:
            continue
        for rows, along_m, own in zip(pieces, places_m, metres, strict=True):
            road.has_seen_edges[rows] = True
            road.half_width_m[rows] = band.half_width_m
            road.middle_m[rows] = np.interp(route.distance_m[rows], along_m, band.middle_m[own])
            has_lanes[rows] = band.has_centre_line
    for part in np.unique(parts[road.has_seen_edges]):
        # A map in which the person hugs a pale kerb takes it for road, so the other maps outvote it.
        seen = road.has_seen_edges & (parts == part)
        road.half_width_m[seen] = np.median(road.half_width_m[seen])
    for rows in runs:
        _shape(road, route, rows)
    _choose_lanes(road, route, has_lanes)
    return route, _with_places(road, route, visits)


def _detours(route: Route) -> Flags:
    """Rows in which the person left the road and came back with no crash. Their frames still show the road."""
    recording = route.recording
    detours = np.zeros(len(recording), bool)
    for rows in recording.pieces(route.left_out[LEFT_THE_ROAD]):
        speed_mph = recording.speed_mph[rows]
        is_smooth = speed_mph.min() > REVERSE_BELOW_MPH and np.diff(speed_mph).min(initial=0) >= -CRASH_MPH
        detours[rows] = is_smooth and np.ptp(recording.time_s[rows]) < _LONGEST_DETOUR_S
    return detours


def _maps(route: Route, runs: list[slice], parts: Indices) -> Iterator[list[slice]]:
    """The pieces that share a map. They are all of one recording and one track, so they share a look."""
    pieces_of_part: dict[int, list[slice]] = {}
    for rows in runs:
        count = max(1, round(route.length_m(rows) / _MAP_M))
        cuts_m = np.linspace(route.distance_m[rows.start], route.distance_m[rows.stop - 1], count + 1)[1:-1]
        ends = [rows.start, *np.searchsorted(route.distance_m, cuts_m).tolist(), rows.stop]
        pieces_of_part.setdefault(parts[rows.start], []).extend(slice(*pair) for pair in pairwise(ends))
    for pieces in pieces_of_part.values():
        lengths_m = np.array([route.length_m(piece) for piece in pieces])
        count = max(1, round(lengths_m.sum() / _MAP_M))
        numbers = (np.cumsum(lengths_m) - lengths_m / 2) * count // lengths_m.sum()
        for number in np.unique(numbers):
            yield [piece for piece, own in zip(pieces, numbers, strict=True) if own == number]


def _shape(road: Road, route: Route, rows: slice) -> None:
    """Smooth the middle on the map. Smoothing its distance from the car would give the road the person's swerves."""
    recorded_m, middle_m = route.distance_m[rows], road.middle_m[rows]
    car_x_m, car_z_m, car_rad = route.poses[rows, :3].T
    along_m = np.linspace(recorded_m[0], recorded_m[-1], round(route.length_m(rows)) + 1)
    x_m = _smoothed_line(np.interp(along_m, recorded_m, car_x_m + middle_m * np.cos(car_rad)))
    z_m = _smoothed_line(np.interp(along_m, recorded_m, car_z_m - middle_m * np.sin(car_rad)))
    east_m, north_m = np.gradient(x_m), np.gradient(z_m)
    # In the same turn of the circle as the recorded heading, which counts on past a lap.
    recorded_rad = np.interp(along_m, recorded_m, car_rad)
    heading_rad = recorded_rad + np.angle(np.exp(1j * (np.arctan2(east_m, north_m) - recorded_rad)))
    turn_per_m = smoothed(np.gradient(heading_rad) / np.maximum(np.hypot(east_m, north_m), 0.3), _SMOOTHING_M)
    road.poses[rows] = np.column_stack([np.interp(recorded_m, along_m, each) for each in (x_m, z_m, heading_rad)])
    road.curvature_per_m[rows] = np.interp(recorded_m, along_m, turn_per_m)
    road.middle_m[rows] = relative_to(road.poses[rows, 0] - car_x_m, road.poses[rows, 1] - car_z_m, car_rad)[0]


def _smoothed_line(values: Floats) -> Floats:
    """The line is carried on past its ends first, so that they stay where they are."""
    reach = int(3 * _SMOOTHING_M) + 1
    return smoothed(np.pad(values, reach, "reflect", reflect_type="odd"), _SMOOTHING_M)[reach:-reach]


def _choose_lanes(road: Road, route: Route, has_lanes: Flags) -> None:
    """One picture cannot be taught two answers, so each track gets the line that was driven for the most metres."""
    counts = route.driving & road.has_seen_edges & ~route.recording.is_correction
    # Spare laps are not measured. They vote as the rest of their drive does, if it has a rest.
    votes_m = np.diff(route.distance_m, prepend=0) * (counts | route.is_spare)
    for drive in route.recording.runs():
        offset_m = -road.middle_m[drive][counts[drive]]
        if not len(offset_m):
            votes_m[drive] = 0
        elif has_lanes[drive][counts[drive]].mean() > 0.5:
            usual_m = np.median(offset_m)
            if abs(usual_m) > _LANE_FROM_MIDDLE_M and offset_m.std() < _MOST_WANDER_IN_A_LANE_M:
                road.own_lane[drive] = np.sign(usual_m)
    for track in np.unique(road.track[counts]):
        rows = road.track == track
        lane = np.bincount(road.own_lane[rows] + 1, votes_m[rows]).argmax() - 1
        road.lane[rows] = lane
        road.usual_m[rows] = -np.median(road.middle_m[rows & counts & (road.own_lane == lane)])


def _visits(passable: Route) -> _Visits:
    pieces_m = [passable.each_metre(rows)[:: round(STEP_M)] for rows in passable.stretches]
    steps_m = np.concatenate([np.zeros(0), *pieces_m])
    paths = passable.recording.image_paths[_last_reached(passable.distance_m, steps_m), Camera.CENTRE]
    views = map_in_threads(lambda path: view_of(read_small(path, 8, "rgb")), list(paths), label="Finding the laps")
    stretch = np.repeat(np.arange(len(pieces_m)), list(map(len, pieces_m)))
    return _Visits(steps_m, stretch, first_visits(np.array(views)) if views else np.zeros(0, int))


def _spare_rows(passable: Route, visits: _Visits) -> Flags:
    """Each recording keeps its first and its latest drive along a road, and what the user has marked to keep.

    So the work follows the road's length.
    """
    recording = passable.recording
    pieces: dict[int, list[Indices]] = {}
    for number, rows in enumerate(passable.stretches):
        steps = np.flatnonzero(visits.stretch == number)
        if not recording.is_correction[rows.start]:
            own = pieces.setdefault(recording.source[rows.start], [])
            own += np.array_split(steps, max(1, len(steps) // _PIECE_STEPS))
    kept_steps = _last_reached(visits.steps_m, passable.distance_m[recording.flagged(RowFlag.KEPT)])
    kept_steps = np.unique(np.add.outer(np.unique(kept_steps), range(-_KEPT_MARGIN_STEPS, _KEPT_MARGIN_STEPS + 1)))
    is_spare = np.zeros(len(visits.steps_m), bool)
    for own in pieces.values():
        for piece in spare_pieces(visits.first, own):
            is_spare[piece] = not np.isin(piece, kept_steps).any()
    spare = np.zeros(len(recording), bool)
    for rows in passable.stretches:
        spare[rows] = is_spare[_last_reached(visits.steps_m, passable.distance_m[rows])]
    return spare


def _with_places(road: Road, route: Route, visits: _Visits) -> Road:
    distance_m, steps_m = route.distance_m, visits.steps_m
    if not len(steps_m):
        return replace(road, place_m=distance_m, one_way_place_m=distance_m)
    either_way = in_either_direction(visits.first, np.interp(steps_m, distance_m, road.curvature_per_m))
    steps = _last_reached(steps_m, distance_m)
    return replace(road, place_m=steps_m[either_way[steps]], one_way_place_m=steps_m[visits.first[steps]])


def _last_reached(marks_m: Floats, places_m: Floats) -> Indices:
    return np.maximum(np.searchsorted(marks_m, places_m, "right") - 1, 0)
