"""Driving through a recording, with each view synthesised for wherever the model has steered.

The method is the re-simulation in NVIDIA's "End to End Learning for Self-Driving Cars".
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.geometry.camera import AHEAD_OF_REAR_AXLE_M, BONNET_ROW, FRAME_WIDTH_PX, Camera
from ghostlap.geometry.car import CENTRE_AHEAD_OF_REAR_AXLE_M, MPS_PER_MPH, curvature_per_m, relative_to
from ghostlap.geometry.signals import smoothed
from ghostlap.geometry.views import Viewpoint, ViewSynthesiser
from ghostlap.pilot import Command
from ghostlap.recordings import Recording
from ghostlap.recordings.route import Route
from ghostlap.sim import Position

# About where the lake road's edge is, for a car that should be in the middle.
DEFAULT_LIMIT_M = 3.0
NVIDIA_LIMIT_M = 1.0
# Past this the camera looks at what was never recorded.
_MOST_HEADING_ERROR_RAD = math.radians(45)
# Evens out key presses, to leave the road's own shape.
_ROAD_SMOOTHING_ROWS = 4
# The line that the frames give can be this far off, so a steadier driver's own path is the better measure.
_LINE_ERROR_M = 0.8
_SYNTHESISER = ViewSynthesiser(BONNET_ROW, FRAME_WIDTH_PX)


@dataclass(frozen=True)
class ReplayCourse:
    route: Route
    # The rows for the open-loop errors.
    examples: Recording
    limit_m: float = DEFAULT_LIMIT_M

    @property
    def name(self) -> str:
        return "a replay of " + ", ".join(self.route.recording.names)

    @property
    def room_m(self) -> float:
        return self.limit_m

    @cached_property
    def line(self) -> Floats:
        """How far the line to follow lies to the right of the recorded car, and how far it points to the right."""
        line, right_m = self.route.line, self.route.line.best_m
        for run in self.route.recording.runs():
            if line.right_m[run].std() < _LINE_ERROR_M:
                right_m[run] -= line.right_m[run]
        return np.column_stack([right_m, self.route.slant_rad(right_m)])

    @cached_property
    def road(self) -> Floats:
        """The line's heading and the person's steering at each row, smoothed."""
        road = np.column_stack([self.route.poses[:, 2] + self.line[:, 1], self.route.recording.steering])
        for rows in self.route.stretches:
            road[rows] = np.column_stack([smoothed(values, _ROAD_SMOOTHING_ROWS) for values in road[rows].T])
        return road

    def start(self, speed_mph: float | None = None, most_m: float = math.inf) -> "Replay":
        return Replay(self, speed_mph, most_m)


class Replay:
    """The car keeps abreast of the recorded one, at the recorded speed or a fixed one. The pedals do nothing."""

    def __init__(self, course: ReplayCourse, speed_mph: float | None, most_m: float) -> None:
        self._course, self._route = course, course.route
        self._fixed_speed_mph, self._most_m = speed_mph, most_m
        self._stretches = iter(course.route.stretches)
        self._distance_m = 0.0
        self.finished = False
        self._next_stretch()

    @property
    def viewpoint(self) -> Viewpoint:
        right_m, _, heading_rad = self._error()
        return Viewpoint(right_m + AHEAD_OF_REAR_AXLE_M * math.sin(heading_rad), heading_rad)

    @property
    def position(self) -> Position:
        x_m, z_m = self._route.poses[self.row, :2]
        road_heading_rad, road_steering = self._course.road[self.row]
        heading_error_rad = self._car.heading_rad - road_heading_rad
        return Position(
            *(self._distance_m, x_m, z_m, self._offset_m(), heading_error_rad, road_steering, self._speed_mph()),
            *(True, -self._course.limit_m, self._course.limit_m),
        )

    @property
    def place(self) -> str:
        return Path(self._route.recording.image_paths[self.row, Camera.CENTRE]).name

    @property
    def needs_intervention(self) -> bool:
        return abs(self._offset_m()) > self._course.limit_m or abs(self._error()[2]) > _MOST_HEADING_ERROR_RAD

    def frame(self) -> Image:
        recording, viewpoint = self._route.recording, self.viewpoint
        camera = self._route.nearest_camera(self.row, viewpoint.offset_m)
        frame = recording.frame(self.row)
        source = frame if camera == Camera.CENTRE else recording.frame(self.row, camera)
        # The bonnet stays the centre camera's, as it moves with the car.
        frame[:BONNET_ROW] = _SYNTHESISER.draw(source, camera, self._route.plane(self.row), viewpoint)
        return frame

    def seconds_to_next_frame(self) -> float:
        right_m, ahead_m, heading_rad = self._error()
        turn_rad = self._route.poses[self.row + 1, 2] - self._route.poses[self.row, 2]
        # The outside of a bend is longer, and so is a slanting line.
        travel_m = (self._step_m() - ahead_m - turn_rad * right_m) / math.cos(heading_rad)
        return max(travel_m, 0.0) / (self._speed_mph() * MPS_PER_MPH)

    def advance(self, commands: Sequence[tuple[Command, float]]) -> None:
        for command, seconds in commands:
            curvature = curvature_per_m(command.steering) * self._route.yaw_scale(self.row)
            self._car.roll(curvature, self._speed_mph() * MPS_PER_MPH * seconds, seconds)
        self._distance_m += self._step_m()
        self.row += 1
        self.has_jumped = False
        self.finished = self._distance_m >= self._most_m
        if self.row == self._last_row:
            self._next_stretch()

    def put_back(self, offset_m: float = 0.0) -> None:
        self._car = self._route.pose(self.row)
        line_m, line_rad = self._course.line[self.row].tolist()
        self._car.x_m, self._car.z_m = self._car.point(right_m=line_m + offset_m)
        self._car.heading_rad += line_rad

    def _next_stretch(self) -> None:
        rows = next(self._stretches, None)
        if rows is None:
            self.finished = True
            return
        self.row, self._last_row, self.has_jumped = rows.start, rows.stop - 1, True
        self.put_back()

    def _step_m(self) -> float:
        return float(self._route.distance_m[self.row + 1] - self._route.distance_m[self.row])

    def _speed_mph(self) -> float:
        return self._fixed_speed_mph or float(self._route.recording.speed_mph[self.row : self.row + 2].mean())

    def _offset_m(self) -> float:
        right_m, _, heading_rad = self._error()
        line_m, line_rad = self._course.line[self.row].tolist()
        return right_m - line_m + CENTRE_AHEAD_OF_REAR_AXLE_M * math.sin(heading_rad - line_rad)

    def _error(self) -> tuple[float, float, float]:
        """The rear axle to the right of and ahead of the recorded one, and the angle between the cars."""
        x_m, z_m, heading_rad, _ = self._route.poses[self.row].tolist()
        right_m, ahead_m = relative_to(self._car.x_m - x_m, self._car.z_m - z_m, heading_rad)
        return float(right_m), float(ahead_m), self._car.heading_rad - heading_rad
