"""Truly driving a built-in track."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ghostlap.arrays import Flags, Floats, Image, Indices
from ghostlap.geometry.camera import Camera
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.pilot import Command
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.images import decode_frame, encode_frame
from ghostlap.sim import Position
from ghostlap.sim.renderer import Renderer, renderer_for
from ghostlap.sim.track import Track, TrackSettings, load_track, wrapped_rad
from ghostlap.sim.vehicle import Vehicle

FRAMES_PER_S = 15
# A car that gains less than a metre in this time has stalled or turned round, and needs a person as well.
_STALLED_AFTER_S = 15.0
_EXAMPLES_PER_LAP = 200
_EXAMPLES_MPS = 11.0


class TrackCourse:
    """A `Course` on a built-in track."""

    survey = None
    driven = None
    is_exact = True
    has_seen_edges = True

    def __init__(self, settings: TrackSettings) -> None:
        self.settings = settings
        self.track = load_track(settings.track)
        self.renderer = renderer_for(self.track, settings.light)
        self.name = f"the built-in {settings.track} track ({settings.light})"
        self.examples = TrackExamples(self.track, self.renderer)
        # The car's first place is rounded to the track's points.
        self.lap_m = self.track.length_m - self.track.step_m
        self.is_long = settings.laps >= 1

    def __reduce__(self) -> tuple[type, tuple[TrackSettings]]:
        """Another process paints the scenery sooner than it could be sent."""
        return TrackCourse, (self.settings,)

    def track_at(self, place_m: Floats) -> Indices:
        return np.zeros(len(place_m), int)

    def why_not_drivable(self) -> None:
        return None

    def with_limit(self, limit_m: float, one_lap: bool) -> None:
        return None

    def needed_steering(self) -> None:
        return None

    def start(self, speed_mph: float | None = None, most_m: float = math.inf) -> "TrackWorld":
        """The speed is the pilot's business here."""
        return TrackWorld(self.track, self.renderer, min(most_m, self.settings.laps * self.track.length_m))


class TrackWorld:
    """A `World` with the true car."""

    source = 0

    def __init__(self, track: Track, renderer: Renderer, length_m: float) -> None:
        self.track = track
        self._renderer = renderer
        self._length_m = length_m
        self.car = Vehicle(track)
        self.car.place(0.0, track.start_offset_m)
        self.finished = False
        self.has_jumped = True
        self._farthest_m = 0.0
        self._stalled_s = 0.0

    @property
    def position(self) -> Position:
        car, track = self.car, self.track
        index = track.index(car.along_m)
        return Position(
            car.along_m,
            max(car.along_m, 0.0) % track.length_m,
            *car.centre,
            car.offset_m - track.theme.lane_offset_m,
            float(wrapped_rad(car.pose.heading_rad - track.heading_rad[index - 2])),
            float(track.lane_steering[index]),
            car.speed_mph,
            car.is_in_lane,
            -car.half_width_m - track.theme.lane_offset_m,
            car.half_width_m - track.theme.lane_offset_m,
        )

    @property
    def place(self) -> str:
        laps, along_m = divmod(max(self.car.along_m, 0), self.track.length_m)
        return f"{along_m:.0f} m into lap {laps + 1:.0f}"

    @property
    def needs_intervention(self) -> bool:
        return self.car.is_off_road or self._stalled_s > _STALLED_AFTER_S

    def jpeg(self) -> bytes:
        return encode_frame(self._renderer.draw(self.car))

    def frame(self) -> Image:
        return decode_frame(self.jpeg())

    def recorded_frame(self) -> None:
        return None

    def seconds_to_next_frame(self) -> float:
        return 1 / FRAMES_PER_S

    def advance(self, commands: Sequence[tuple[Command, float]]) -> None:
        for command, seconds in commands:
            self.car.advance(command, seconds)
            self._stalled_s += seconds
        if self.car.along_m > self._farthest_m + 1:
            self._farthest_m = self.car.along_m
            self._stalled_s = 0.0
        self.has_jumped = False
        self.finished = self.car.along_m >= self._length_m

    def put_back(self, offset_m: float = 0.0) -> None:
        """A stalled car is moved on, so that every run ends."""
        along_m = self.car.along_m
        if self._stalled_s > _STALLED_AFTER_S:
            along_m = self._farthest_m + 10
            self.car.drivetrain.free_brake()
        self.car.place(along_m, self.track.theme.lane_offset_m + offset_m)
        self._stalled_s = 0.0


class TrackExamples:
    """`Examples` from the line to drive, with the steering that keeps to it."""

    data_set = SIMULATOR

    def __init__(self, track: Track, renderer: Renderer) -> None:
        self._track = track
        self._renderer = renderer
        self.signals: dict[str, Floats] = {}
        self._indices = np.linspace(0, len(track), _EXAMPLES_PER_LAP, endpoint=False).astype(int)

    @cached_property
    def steering(self) -> Floats:
        return self._track.lane_steering[self._indices]

    def lead_up(self, row: int, camera: int, offsets_s: Floats) -> list[tuple[Image, float, float]]:
        along_m = self._track.along_m[self._indices[row]]
        speed_mph = _EXAMPLES_MPS / MPS_PER_MPH
        return [(self._frame(along_m + _EXAMPLES_MPS * at_s, camera), at_s, speed_mph) for at_s in offsets_s.tolist()]

    def _frame(self, along_m: float, camera: int) -> Image:
        car = Vehicle(self._track, along_m % self._track.length_m)
        return decode_frame(encode_frame(self._renderer.draw(car, Camera(camera))))

    def runs(self) -> list[slice]:
        return [slice(row, row + 1) for row in range(_EXAMPLES_PER_LAP)]

    def has_camera(self, camera: int) -> Flags:
        return np.ones(_EXAMPLES_PER_LAP, bool)
