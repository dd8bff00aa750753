"""The loop in which a model's own steering decides what it sees next."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Floats, Image, Indices
from ghostlap.pilot import Command, Pilot, PilotSettings, SteeringModel
from ghostlap.recordings.images import encode_frame
from ghostlap.settings import Settings, setting
from ghostlap.sim import Position
from ghostlap.sim.replay import Replay, ReplayCourse
from ghostlap.sim.track_world import TrackCourse, TrackWorld

Course = ReplayCourse | TrackCourse
MOST_PICTURES = 48
_PUSH_EVERY_M = 100.0


@dataclass(frozen=True)
class Conditions(Settings):
    speed_mph: float | None = setting(
        None, "the speed (default: the recorded one in a replay, the model's on a track)", (1, 100), flag="--speed"
    )
    delay_s: float = setting(0.0, "seconds from a frame to its command, such as 0.1", (0, 2), flag="--delay")
    darkness: float = setting(0.0, "share of the light to take away", (0, 1))
    start_offset_m: float = setting(
        0.0, "start this far off the line, and again every 100 m on alternate sides", (0, 5), flag="--start-offset"
    )
    smoothing_s: float = setting(0.0, "time constant of steering smoothing", (0, 5), flag="--smoothing")


class Intervention(NamedTuple):
    step: int
    place: str
    position: Position
    # What the model saw last. Only the first `MOST_PICTURES` have one.
    jpeg: bytes | None
    # In a replay that view is synthesised, and this is the frame that the camera took there.
    recorded_jpeg: bytes | None = None


@dataclass(frozen=True)
class Trace:
    """Arrays have one entry a frame. `track` holds the fields of `Position`."""

    track: dict[str, Floats]
    steering: Floats
    step_s: Floats
    # Goes up whenever the car is moved by hand, so that the jump is not taken for driving.
    piece: Indices
    interventions: list[Intervention]
    distance_m: float


class _DelayLine:
    def __init__(self, delay_s: float, held: Command) -> None:
        self._delay_s, self._held = delay_s, held
        self._waiting: deque[tuple[float, Command]] = deque()

    def commands(self, newest: Command, now_s: float, seconds: float) -> list[tuple[Command, float]]:
        """What acts on the car from now on, for those seconds."""
        self._waiting.append((now_s + self._delay_s, newest))
        pieces, end_s = [], now_s + seconds
        while self._waiting and self._waiting[0][0] < end_s:
            due_s, command = self._waiting.popleft()
            if due_s > now_s:
                pieces.append((self._held, due_s - now_s))
            self._held, now_s = command, max(now_s, due_s)
        return [*pieces, (self._held, end_s - now_s)]


def run(model: SteeringModel, course: Course, conditions: Conditions, most_m: float = math.inf) -> Trace:
    return drive(model, course.start(conditions.speed_mph, most_m), conditions)


def drive(
    model: SteeringModel,
    world: Replay | TrackWorld,
    conditions: Conditions,
    watch: Callable[[Image, Command, float, int], None] | None = None,
) -> Trace:
    """`watch` is shown each frame, its command, how long it lasts, and the interventions so far."""
    pilot = Pilot(model, PilotSettings(conditions.speed_mph, conditions.smoothing_s))
    steps: list[tuple[float, ...]] = []
    interventions: list[Intervention] = []
    now_s, piece, pushes, was_moved = 0.0, 0, 0, True
    while not world.finished:
        if conditions.start_offset_m and world.position.distance_m >= pushes * _PUSH_EVERY_M:
            world.put_back(conditions.start_offset_m * (1 if pushes % 2 else -1))
            pushes, was_moved = pushes + 1, True
        position = world.position
        if was_moved or world.has_jumped:
            pilot.reset()
            # The person who puts the car back holds the wheel until the model's first command arrives.
            line, piece = _DelayLine(conditions.delay_s, Command(position.road_steering, 0.0)), piece + 1
        frame = world.frame()
        if conditions.darkness:
            frame = cv2.convertScaleAbs(frame, alpha=1 - conditions.darkness)
        command, seconds = pilot.step(frame, position.speed_mph, now_s), world.seconds_to_next_frame()
        steps.append((*position, command.steering, seconds, piece))
        if watch:
            watch(frame, command, seconds, len(interventions))
        world.advance(line.commands(command, now_s, seconds))
        now_s += seconds
        if was_moved := not world.finished and world.needs_intervention:
            jpeg = encode_frame(frame) if len(interventions) < MOST_PICTURES else None
            interventions.append(Intervention(len(steps) - 1, world.place, world.position, jpeg))
            world.put_back()
    *columns, steering, step_s, pieces = np.array(steps).T
    track = dict(zip(Position._fields, columns, strict=True))
    return Trace(track, steering, step_s, pieces.astype(int), interventions, world.position.distance_m)
