"""The loop in which a model's own steering decides what it sees next."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Flags, Floats, Image, Indices
from ghostlap.geometry.car import HALF_TRACK_M
from ghostlap.parallel import stop_if_abandoned
from ghostlap.pilot import Command, Model, Pilot, PilotSettings
from ghostlap.recordings.images import encode_frame
from ghostlap.settings import Settings, setting
from ghostlap.sim import Position
from ghostlap.sim.perturbations import Perturbation
from ghostlap.sim.replay import Replay, ReplayCourse
from ghostlap.sim.track_world import TrackCourse, TrackWorld

Course = ReplayCourse | TrackCourse
MOST_PICTURES = 48
_PUSH_EVERY_M = 100.0
# The views from two seconds to half a second before an exit are what led to it. These are a replay's steps.
_LEAD_UP = slice(-20, -5)
# A car that comes this near an edge that was found in the frames may have crossed the true one.
_CLOSE_CALL_M = 0.3
# Longer than a step, so that no visit skips a section.
_SECTION_M = 10.0


@dataclass(frozen=True)
class Conditions(Settings):
    speed_mph: float | None = setting(
        None, "the speed on the straight (default: the model's own)", (1, 100), flag="--speed"
    )
    delay_s: float = setting(
        0.06, "seconds from a frame to its command; a slow laptop has 0.1 or more", (0, 2), flag="--delay"
    )
    darkness: float = setting(0.0, "share of the light to take away", (0, 1))
    start_offset_m: float = setting(
        0.0, "start this far off the line, and again every 100 m on alternate sides", (0, 5), flag="--start-offset"
    )
    smoothing_s: float = setting(0.0, "time constant of steering smoothing", (0, 5), flag="--smoothing")
    # It may be given as text, such as "fog:0.5", or as a function from a frame to a frame.
    perturb: Perturbation | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.perturb is not None:
            object.__setattr__(self, "perturb", Perturbation.of(self.perturb))


class Intervention(NamedTuple):
    step: int
    place: str
    position: Position
    # What the model saw last. Only the first `MOST_PICTURES` have one.
    jpeg: bytes | None
    # In a replay that view is synthesised, and this is the frame that the camera took there.
    recorded_jpeg: bytes | None = None
    # A replay is unsure of an exit that follows distorted views, and of a close call: the car ran along the edge.
    is_distorted: bool = False
    is_close_call: bool = False

    @property
    def is_clear(self) -> bool:
        return not (self.is_distorted or self.is_close_call)


@dataclass(frozen=True)
class Trace:
    """Arrays have one entry a frame. `track` holds the fields of `Position`."""

    track: dict[str, Floats]
    steering: Floats
    throttle: Floats
    step_s: Floats
    # Goes up whenever the car is moved by hand, so that the jump is not taken for driving.
    piece: Indices
    # In order. The pages and the verdict number them from 1.
    interventions: list[Intervention]
    distance_m: float

    @property
    def clear_interventions(self) -> list[Intervention]:
        return [stop for stop in self.interventions if stop.is_clear]

    def road_m(self, among: Flags | slice = slice(None)) -> float:
        """The length of road that those steps cover. Road that was driven twice counts once."""
        distance_m = self.track["distance_m"][among]
        step_m = np.diff(self.track["distance_m"], append=self.distance_m)[among]
        _, firsts, section = np.unique(self.track["place_m"][among] // _SECTION_M, True, True)
        return float(step_m[distance_m - distance_m[firsts][section] < 2 * _SECTION_M].sum())

    @property
    def from_middle_m(self) -> Floats:
        """To the right of the road's middle."""
        return self.track["offset_m"] - (self.track["left_edge_m"] + self.track["right_edge_m"]) / 2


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


class _Exits:
    """Notes where the car leaves the road, and how sure that is."""

    def __init__(self, world: Replay | TrackWorld) -> None:
        self.found: list[Intervention] = []
        self._world, self._distortions = world, list[float]()
        self._is_in_doubt = isinstance(world, Replay) and world.judges_by_edges
        self._close_call: Intervention | None = None

    def look(self, seen_from: Position, frame: Image) -> bool:
        """Call it after each step, with what the model saw. Returns whether the car must be put back."""
        world = self._world
        self._distortions.append(seen_from.distortion)
        if not world.finished and world.needs_intervention:
            self.found.append(self._here(frame))
            self._close_call = None
            return True
        if self._is_in_doubt and not world.finished and world.position.room_m < _CLOSE_CALL_M:
            self._close_call = self._close_call or self._here(frame)
        elif self._close_call:
            if not self._close_call.is_distorted:
                self.found.append(self._close_call._replace(is_close_call=True))
            self._close_call = None
        return False

    def _here(self, frame: Image) -> Intervention:
        world, lead_up = self._world, self._distortions[_LEAD_UP]
        stop = Intervention(len(self._distortions) - 1, world.place, world.position, None)
        if len(self.found) < MOST_PICTURES:
            recorded_jpeg = encode_frame(world.recorded_frame()) if isinstance(world, Replay) else None
            stop = stop._replace(jpeg=encode_frame(frame), recorded_jpeg=recorded_jpeg)
        return stop._replace(is_distorted=self._is_in_doubt and sum(lead_up) > len(lead_up))


def run(model: Model, course: Course, conditions: Conditions, most_m: float = math.inf) -> Trace:
    pilot = Pilot(model, PilotSettings(conditions.speed_mph, conditions.smoothing_s))
    return drive(pilot, course.start(conditions.speed_mph, most_m), conditions)


class Playback:
    """Gives a drive's commands again, so the car takes the same path even if the model would now answer otherwise."""

    def __init__(self, trace: Trace) -> None:
        self._commands = map(Command, trace.steering.tolist(), trace.throttle.tolist())

    def reset(self) -> None:
        pass

    def step(self, frame: Image, speed_mph: float, time_s: float) -> Command:
        return next(self._commands)


def drive(
    pilot: Pilot | Playback,
    world: Replay | TrackWorld,
    conditions: Conditions,
    watch: Callable[[Image, Command, float, int], None] | None = None,
) -> Trace:
    """`watch` is shown each frame, its command, how long it lasts, and the interventions so far."""
    steps: list[tuple[float, ...]] = []
    exits = _Exits(world)
    now_s, piece, pushes, was_moved = 0.0, 0, 0, True
    while not world.finished:
        stop_if_abandoned()
        if conditions.start_offset_m and world.position.distance_m >= pushes * _PUSH_EVERY_M:
            world.put_back(_on_the_road_m(conditions.start_offset_m * (1 if pushes % 2 else -1), world.position))
            pushes, was_moved = pushes + 1, True
        position = world.position
        if was_moved or world.has_jumped:
            pilot.reset()
            # The person who puts the car back holds the wheel until the model's first command arrives.
            line, piece = _DelayLine(conditions.delay_s, Command(position.road_steering, 0.0)), piece + 1
        frame = world.frame()
        if conditions.darkness:
            frame = cv2.convertScaleAbs(frame, alpha=1 - conditions.darkness)
        if conditions.perturb:
            frame = conditions.perturb(frame, len(steps))
        command, seconds = pilot.step(frame, position.speed_mph, now_s), world.seconds_to_next_frame()
        steps.append((*position, *command, seconds, piece))
        if watch:
            watch(frame, command, seconds, len(exits.found))
        world.advance(line.commands(command, now_s, seconds))
        now_s += seconds
        if was_moved := exits.look(position, frame):
            world.put_back()
    *columns, steering, throttle, step_s, pieces = np.array(steps).T
    track = dict(zip(Position._fields, columns, strict=True))
    return Trace(track, steering, throttle, step_s, pieces.astype(int), exits.found, world.position.distance_m)


def _on_the_road_m(offset_m: float, at: Position) -> float:
    """A start that is already a failure would not be the model's."""
    return min(max(offset_m, min(at.left_edge_m + HALF_TRACK_M, 0)), max(at.right_edge_m - HALF_TRACK_M, 0))
