"""One drive of a model on a course: where the car was at each frame, and where it left the road."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.car import MPS_PER_MPH, asked_sideways_mps2
from ghostlap.road.places import is_first_visit
from ghostlap.sim import Position


class Exit(NamedTuple):
    """A place where the car left the road. The pages call it a failure."""

    step: int
    place: str
    position: Position
    # False if it followed distorted views, which may be to blame.
    is_sure: bool = True
    # See `World.source`.
    source: int = 0
    # What the model saw last, and in a replay the frame that the camera took there. Only early exits have them.
    jpeg: bytes | None = None
    recorded_jpeg: bytes | None = None


@dataclass(frozen=True)
class Trace:
    """Arrays have one entry a frame. The first ones are the fields of `Position`."""

    distance_m: Floats
    place_m: Floats
    x_m: Floats
    z_m: Floats
    offset_m: Floats
    heading_error_rad: Floats
    road_steering: Floats
    speed_mph: Floats
    in_lane: Floats
    left_edge_m: Floats
    right_edge_m: Floats
    distortion: Floats
    steering: Floats
    throttle: Floats
    step_s: Floats
    # Goes up whenever the car is moved by hand, so that the jump is not taken for driving.
    piece: Indices
    # See `World.source`.
    source: Indices

    @classmethod
    def of(cls, rows: Floats) -> Self:
        """From a table whose columns are in the order of the fields."""
        *position, steering, throttle, step_s, piece, source = rows.T
        return cls(
            **dict(zip(Position._fields, position, strict=True)),
            steering=steering,
            throttle=throttle,
            step_s=step_s,
            piece=piece.astype(int),
            source=source.astype(int),
        )

    @property
    def from_middle_m(self) -> Floats:
        """To the right of the road's middle."""
        return self.offset_m - (self.left_edge_m + self.right_edge_m) / 2

    @property
    def room_m(self) -> Floats:
        """From the middle of the car to the nearer edge."""
        return np.minimum(self.offset_m - self.left_edge_m, self.right_edge_m - self.offset_m)

    @property
    def sideways_mps2(self) -> Floats:
        """What the steering asks of the tyres at this speed, to either side."""
        return np.asarray(asked_sideways_mps2(self.steering, self.speed_mph * MPS_PER_MPH))


@dataclass(frozen=True)
class Drive:
    trace: Trace
    # In order. The pages and the verdict number them from 1.
    exits: list[Exit]
    distance_m: float
    # What the model saw, from the first step on, if it was kept for a film.
    jpegs: Sequence[bytes] = field(default=(), repr=False)

    @property
    def km(self) -> float:
        return self.distance_m / 1000

    @property
    def interventions(self) -> list[Exit]:
        """The sure exits."""
        return [each for each in self.exits if each.is_sure]

    @property
    def unsure_exits(self) -> list[Exit]:
        return [each for each in self.exits if not each.is_sure]

    @property
    def least_room_m(self) -> float:
        return 0.0 if self.interventions else max(0.0, float(self.trace.room_m.min()))

    def road_m(self, among: Flags | slice = slice(None)) -> float:
        """The length of road that those steps cover. Road that was driven twice counts once."""
        step_m = np.diff(self.trace.distance_m, append=self.distance_m)[among]
        return float(step_m[is_first_visit(self.trace.place_m[among], self.trace.distance_m[among])].sum())
