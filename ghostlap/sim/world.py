"""What the replay and the built-in tracks have in common, so that one loop can drive both."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ghostlap.arrays import Flags, Floats, Image
from ghostlap.pilot import Command

# NVIDIA's estimate of the time that a person needs to take over, centre the car and hand back.
SECONDS_PER_INTERVENTION = 6.0


def autonomy(interventions: int, seconds: float) -> float:
    return max(0.0, 1 - interventions * SECONDS_PER_INTERVENTION / seconds)


class Position(NamedTuple):
    # Along the road since the start.
    distance_m: float
    # On the map.
    x_m: float
    z_m: float
    # To the right of the line to drive, and turned right from the road's direction.
    offset_m: float
    heading_error_rad: float
    # The steering that follows the road here.
    road_steering: float
    speed_mph: float
    in_lane: bool


class World(Protocol):
    """One run. The caller looks, steers and advances until it is finished."""

    finished: bool
    # True on the first frame after a jump to another piece of road.
    has_jumped: bool

    @property
    def position(self) -> Position: ...

    @property
    def place(self) -> str:
        """Where the car is, in words that let the user find the spot."""

    @property
    def needs_intervention(self) -> bool: ...

    def frame(self) -> Image: ...

    def seconds_to_next_frame(self) -> float: ...

    def advance(self, commands: Sequence[tuple[Command, float]]) -> None:
        """Apply each command for its seconds. Together they last until the next frame."""

    def put_back(self, offset_m: float = 0.0) -> None:
        """Place the car that far right of the line to drive, facing along the road."""


class Examples(Protocol):
    """Frames that no model had a hand in, with the steering that goes with them."""

    @property
    def steering(self) -> Floats: ...

    def lead_up(self, row: int, camera: int, offsets_s: Floats, /) -> list[tuple[Image, float]]:
        """Frames with their times, oldest first and that row's last, from about those offsets before it."""

    def has_camera(self, camera: int, /) -> Flags: ...


class Course(Protocol):
    """A road that can be driven again and again."""

    @property
    def name(self) -> str: ...

    @property
    def examples(self) -> Examples: ...

    @property
    def room_m(self) -> float:
        """How far the car can be from the line, to either side, without an intervention."""

    def start(self, speed_mph: float | None, most_m: float) -> World: ...
