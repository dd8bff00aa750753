"""Driving on the road of a recording, with each view synthesised for wherever the model has steered."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from ghostlap.arrays import Floats, Image, Indices
from ghostlap.geometry.camera import Camera
from ghostlap.geometry.car import (
    CENTRE_AHEAD_OF_REAR_AXLE_M,
    HALF_BODY_M,
    MPS_PER_MPH,
    TURN_SHARE,
    Pose,
    pursuit_curvature,
    relative_to,
    steering_for,
)
from ghostlap.pilot import Command
from ghostlap.recordings import Recording
from ghostlap.road.survey import Survey
from ghostlap.sim import Position
from ghostlap.sim.replay_views import recent_frames, trusted_aside_m, view_from
from ghostlap.sim.vehicle import Drivetrain, steer

# The edges that are found can be this far out, so the car has surely left the road only when it is this far past one.
EDGE_ERROR_M = 0.5
# The lake, the shorter of the simulator's tracks, is 1,130 m round.
_MOST_OF_A_LAP_M = 900.0
_FRAMES_PER_S = 10
_STARTING_MPH = 10.0
_LOOKS_AHEAD_M = 6.0
_AIM_M = 10.0
# Past this the camera looks at what was never recorded.
_MOST_HEADING_ERROR_RAD = math.radians(60)


@dataclass(frozen=True)
class ReplayCourse:
    """A `Course` on the road of a recording."""

    survey: Survey
    # The rows for the open-loop errors.
    examples: Recording
    # With a limit, the car is put back that far from the line to drive, and not at the road's edge.
    limit_m: float | None = None

    @property
    def name(self) -> str:
        return "a replay of " + ", ".join(self.survey.recording.names)

    @property
    def settings(self) -> None:
        return None

    @property
    def is_exact(self) -> bool:
        return self.limit_m is not None

    @property
    def has_seen_edges(self) -> bool:
        return self.survey.has_seen_edges

    @property
    def lap_m(self) -> float:
        return _MOST_OF_A_LAP_M

    @property
    def is_long(self) -> bool:
        return bool(self.survey.driven_m.sum() >= self.lap_m)

    @property
    def driven(self) -> Recording:
        if self.why_not_drivable():
            return self.examples
        rows = [np.arange(rows.start, rows.stop) for rows in self.survey.passable_stretches]
        return self.survey.recording.select(np.concatenate(rows))

    def track_at(self, place_m: Floats) -> Indices:
        return self.survey.road.track[np.searchsorted(self.survey.distance_m, place_m, "right") - 1]

    def why_not_drivable(self) -> str | None:
        return self.survey.why_no_replay()

    def with_limit(self, limit_m: float, one_lap: bool) -> Self:
        survey = self.survey.about_a_lap() if one_lap else self.survey
        # Corrections are no part of a lap, and may be all that there is.
        return replace(self, limit_m=limit_m, survey=survey if survey.passable_stretches else self.survey)

    def needed_steering(self) -> Floats | None:
        if self.why_not_drivable():
            return None
        survey, road = self.survey, self.survey.road
        needed = np.full(len(survey.recording), np.nan)
        for rows in survey.passable_stretches:
            (x_m, z_m, heading_rad), lane_m, along_m = road.poses[rows].T, road.lane_m[rows], survey.distance_m[rows]
            line = (x_m + lane_m * np.cos(heading_rad), z_m - lane_m * np.sin(heading_rad))
            east_m, north_m = (np.interp(along_m + _AIM_M, along_m, axis, right=np.nan) for axis in line)
            car = survey.poses[rows].T
            needed[rows] = steering_for(pursuit_curvature(*relative_to(east_m - car[0], north_m - car[1], car[2])))
        by_image = dict(zip(survey.recording.image_paths[:, Camera.CENTRE], needed, strict=True))
        return np.array([by_image.get(path, np.nan) for path in self.examples.image_paths[:, Camera.CENTRE]])

    def start(self, speed_mph: float | None = None, most_m: float = math.inf) -> "Replay":
        return Replay(self, min(speed_mph or _STARTING_MPH, _STARTING_MPH), most_m)


class Replay:
    """A `World` in which the car takes its own line at its own speed. Hills do not slow it."""

    # The row that the car has reached, in the stretch that it is on.
    row: int
    _rows: slice
    _car: Pose
    _drivetrain: Drivetrain

    def __init__(self, course: ReplayCourse, starting_mph: float, most_m: float) -> None:
        self._survey = course.survey
        self._road = course.survey.road
        self._limit_m = course.limit_m
        self._edge_error_m = 0.0 if course.is_exact else EDGE_ERROR_M
        self._starting_mph = starting_mph
        self._most_m = most_m
        self._trusted_aside_m = trusted_aside_m(course.survey)
        self._frame_of = recent_frames(course.survey)
        self._stretches = iter(course.survey.passable_stretches)
        self._distance_m = 0.0
        self._put_back_row = -1
        self.has_jumped = True
        self.finished = False
        self._next_stretch()

    @property
    def position(self) -> Position:
        road, row = self._road, self.row
        centre = self._car.point(ahead_m=CENTRE_AHEAD_OF_REAR_AXLE_M)
        beside = self._row_at(road.poses, *centre)
        from_middle_m, lane_m = _right_and_ahead_m(road.poses[beside], *centre)[0], float(road.lane_m[beside])
        half_width_m, curvature_per_m = float(road.half_width_m[beside]), road.curvature_per_m[row]
        edges_m = (-self._limit_m, self._limit_m) if self._limit_m else (-half_width_m - lane_m, half_width_m - lane_m)
        return Position(
            self._distance_m,
            float(road.place_m[row]),
            *centre,
            from_middle_m - lane_m,
            self._car.heading_rad - road.poses[row, 2],
            float(steering_for(curvature_per_m / max(1 - lane_m * curvature_per_m, 0.3) / TURN_SHARE)),
            self._drivetrain.speed_mph,
            not lane_m or from_middle_m * math.copysign(1, lane_m) >= HALF_BODY_M,
            *edges_m,
            self._aside_m(beside) / self._trusted_aside_m[row],
        )

    @property
    def place(self) -> str:
        return f"{self._distance_m:.0f} m, {Path(self._survey.recording.image_paths[self.row, Camera.CENTRE]).name}"

    @property
    def source(self) -> int:
        return int(self._survey.recording.source[self.row])

    @property
    def needs_intervention(self) -> bool:
        at = self.position
        past_the_edge_m = -at.room_m - self._edge_error_m
        return past_the_edge_m > 0 or abs(at.heading_error_rad) > _MOST_HEADING_ERROR_RAD

    def recorded_frame(self) -> Image:
        return self._survey.recording.frame(self.row)

    def frame(self) -> Image:
        return view_from(self._car, self._survey, self.row, self._rows, self._frame_of)

    def seconds_to_next_frame(self) -> float:
        return 1 / _FRAMES_PER_S

    def advance(self, commands: Sequence[tuple[Command, float]]) -> None:
        for command, seconds in commands:
            self._drivetrain.advance(command.throttle, seconds)
            steer(self._car, command.steering, self._drivetrain.velocity_mps, seconds)
        row = max(self.row, self._row_at(self._road.poses, self._car.x_m, self._car.z_m))
        self._distance_m += float(self._survey.distance_m[row] - self._survey.distance_m[self.row])
        self.row = row
        self.has_jumped = False
        self.finished = self._distance_m >= self._most_m
        if self.row == self._rows.stop - 1:
            self._next_stretch()

    def put_back(self, offset_m: float = 0.0) -> None:
        # A car that fails again before the next row is moved on, so that every run ends.
        if self.row == self._put_back_row and not offset_m and self.row < self._rows.stop - 1:
            self._distance_m += float(self._survey.distance_m[self.row + 1] - self._survey.distance_m[self.row])
            self.row += 1
        self._put_back_row = self.row
        middle = Pose(*self._road.poses[self.row].tolist())
        self._car = Pose(*middle.point(right_m=self._road.lane_m[self.row] + offset_m), middle.heading_rad)

    def _next_stretch(self) -> None:
        rows = next(self._stretches, None)
        if rows is None:
            self.finished = True
            return
        self._rows = rows
        self.row = rows.start
        self.has_jumped = True
        self._drivetrain = Drivetrain(self._starting_mph * MPS_PER_MPH)
        self.put_back()

    def _aside_m(self, row: int) -> float:
        """How far the car, or the ground that it looks at, lies beside what the recorded camera looked at."""
        points = (self._car.point(ahead_m=ahead_m) for ahead_m in (CENTRE_AHEAD_OF_REAR_AXLE_M, _LOOKS_AHEAD_M))
        return max(abs(_right_and_ahead_m(self._survey.poses[row], *point)[0]) for point in points)

    def _row_at(self, poses: Floats, x_m: float, z_m: float) -> int:
        """The last of those poses, near the car, that the point has reached."""
        row = self.row
        while row > self._rows.start and row > self.row - 8 and _right_and_ahead_m(poses[row], x_m, z_m)[1] < 0:
            row -= 1
        while row < self._rows.stop - 1 and _right_and_ahead_m(poses[row + 1], x_m, z_m)[1] >= 0:
            row += 1
        return row


def _right_and_ahead_m(pose: Floats, x_m: float, z_m: float) -> tuple[float, float]:
    right_m, ahead_m = relative_to(x_m - pose[0], z_m - pose[1], pose[2])
    return float(right_m), float(ahead_m)
