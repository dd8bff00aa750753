"""What the replay and the built-in tracks have in common, so that one loop drives both.

A course is a road that can be driven again and again. A world is one drive on it.
"""

import math
from collections.abc import Sequence
from typing import Protocol

from ghostlap.arrays import Flags, Floats, Image, Indices
from ghostlap.geometry.camera import Camera
from ghostlap.pilot import Command
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import DataSet
from ghostlap.road.survey import Survey
from ghostlap.sim import Position
from ghostlap.sim.track import TrackSettings


class World(Protocol):
    """The caller looks, steers and advances until it is finished."""

    finished: bool
    # Whether the last step brought the car to a new piece of road.
    has_jumped: bool

    @property
    def position(self) -> Position: ...

    @property
    def place(self) -> str:
        """In words that let the user find the spot."""

    @property
    def source(self) -> int:
        """The recording that the car is in, as `Recording.source` numbers them. It is 0 on a track."""

    @property
    def needs_intervention(self) -> bool: ...

    def frame(self) -> Image: ...

    def recorded_frame(self) -> Image | None:
        """The real frame of this place, where `frame` is synthesised from a recording."""

    def seconds_to_next_frame(self) -> float: ...

    def advance(self, commands: Sequence[tuple[Command, float]]) -> None:
        """Apply each command for its seconds. Together they last until the next frame."""

    def put_back(self, offset_m: float = 0.0) -> None:
        """Place the car that far right of the line to drive."""


class Examples(Protocol):
    """Frames with their steering. A `Recording` is one, and describes the members."""

    @property
    def steering(self) -> Floats: ...

    @property
    def data_set(self) -> DataSet: ...

    @property
    def signals(self) -> dict[str, Floats]: ...

    def runs(self) -> list[slice]: ...

    def has_camera(self, camera: Camera) -> Flags: ...

    def lead_up(self, row: int, camera: Camera, offsets_s: Floats) -> list[tuple[Image, float, float]]: ...


class Course(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def survey(self) -> Survey | None:
        """That of the recording which is replayed."""

    @property
    def settings(self) -> TrackSettings | None:
        """Those of the built-in track."""

    @property
    def examples(self) -> Examples:
        """What the open-loop errors are taken on."""

    @property
    def driven(self) -> Recording | None:
        """The recorded frames that the scores come from, and that a model may have been trained on."""

    @property
    def is_exact(self) -> bool:
        """Whether an exit is beyond doubt. It is not where the edges were found in frames, and views are warped."""

    @property
    def has_seen_edges(self) -> bool:
        """False if some of the road's edges are assumed."""

    @property
    def lap_m(self) -> float:
        """The least road that counts as a lap."""

    @property
    def is_long(self) -> bool:
        """Whether a drive on it goes at least as far as a lap."""

    def track_at(self, place_m: Floats) -> Indices:
        """A number for the track of each place. A recording may hold several."""

    def why_not_drivable(self) -> str | None: ...

    def with_limit(self, limit_m: float, one_lap: bool) -> "Course | None":
        """The same road, with the car put back that far from the line. None if only the edges count here."""

    def needed_steering(self) -> Floats | None:
        """For each example, the steering that aims at the line to drive, or NaN. None if their own must serve."""

    def start(self, speed_mph: float | None = None, most_m: float = math.inf) -> World: ...
