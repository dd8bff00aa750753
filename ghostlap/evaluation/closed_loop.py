"""The loop in which a model's own steering decides what it sees next."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ghostlap.arrays import Image
from ghostlap.evaluation.drive import Drive, Exit, Trace
from ghostlap.evaluation.verdict import led_by_true_views
from ghostlap.geometry.car import HALF_TRACK_M
from ghostlap.parallel import stop_if_abandoned
from ghostlap.pilot import Command, Model, Pilot, PilotSettings
from ghostlap.recordings.images import decode_frame, encode_frame
from ghostlap.settings import Settings, setting
from ghostlap.sim import Position
from ghostlap.sim.course import Course, World
from ghostlap.sim.perturbations import Perturbation

MOST_PICTURES = 48
_PUSH_EVERY_M = 100.0
# About 100 MB. A film draws any later frames again.
_MOST_KEPT_FRAMES = 8000


@dataclass(frozen=True)
class Conditions(Settings):
    speed_mph: float | None = setting(
        None, "the highest speed (default: the model's own limit)", (1, 100), flag="--speed"
    )
    cornering_mps2: float = setting(
        PilotSettings.cornering_mps2,
        "the sideways acceleration to plan bends for, in m/s^2",
        (1, 30),
        flag="--cornering",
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

    @property
    def for_pilot(self) -> PilotSettings:
        """Those that drive.py has too."""
        return PilotSettings(speed_mph=self.speed_mph, smoothing_s=self.smoothing_s, cornering_mps2=self.cornering_mps2)


class Step(NamedTuple):
    """One frame of a drive."""

    # Where the frame was taken.
    position: Position
    source: int
    frame: Image
    command: Command
    seconds: float
    piece: int
    # Whether the car had to be put back afterwards.
    is_off_road: bool


def run(
    model: Model, course: Course, conditions: Conditions, most_m: float = math.inf, for_film: bool = False
) -> Drive:
    pilot = Pilot(model, conditions.for_pilot)
    world = course.start(conditions.speed_mph, most_m)
    rows: list[tuple[float, ...]] = []
    exits: list[Exit] = []
    distortion: list[float] = []
    jpegs: list[bytes] = []
    for number, step in enumerate(_steps(pilot, world, conditions)):
        rows.append((*step.position, *step.command, step.seconds, step.piece, step.source))
        distortion.append(step.position.distortion)
        if for_film and number < _MOST_KEPT_FRAMES:
            jpegs.append(encode_frame(step.frame))
        if step.is_off_road:
            is_sure = course.is_exact or led_by_true_views(distortion)
            found = Exit(number, world.place, world.position, is_sure, world.source)
            exits.append(_with_pictures(found, world, step.frame) if len(exits) < MOST_PICTURES else found)
    return Drive(Trace.of(np.array(rows)), exits, world.position.distance_m, jpegs)


def play_back(drive: Drive, course: Course, conditions: Conditions) -> Iterator[Step]:
    """The car gets the same commands, so it takes the same path even if the model would now answer otherwise."""
    return _steps(_Playback(drive.trace), course.start(conditions.speed_mph), conditions, drive.jpegs)


class _Playback:
    def __init__(self, trace: Trace) -> None:
        self._commands = map(Command, trace.steering.tolist(), trace.throttle.tolist())

    def reset(self) -> None:
        pass

    def step(self, frame: Image, speed_mph: float, time_s: float) -> Command:
        return next(self._commands)


class DelayLine:
    """Makes each command late. Until the first one arrives, `held` acts on the car."""

    def __init__(self, delay_s: float, held: Command) -> None:
        self._delay_s = delay_s
        self._held = held
        self._waiting: deque[tuple[float, Command]] = deque()

    def commands(self, newest: Command, now_s: float, seconds: float) -> list[tuple[Command, float]]:
        """What acts on the car from now on, for those seconds."""
        self._waiting.append((now_s + self._delay_s, newest))
        end_s = now_s + seconds
        pieces = []
        while self._waiting and self._waiting[0][0] < end_s:
            due_s, command = self._waiting.popleft()
            if due_s > now_s:
                pieces.append((self._held, due_s - now_s))
                now_s = due_s
            self._held = command
        return [*pieces, (self._held, end_s - now_s)]


def _steps(
    pilot: Pilot | _Playback, world: World, conditions: Conditions, jpegs: Sequence[bytes] = ()
) -> Iterator[Step]:
    """Each step is given when the car has moved on, and before it is put back."""
    now_s = 0.0
    number = piece = pushes = 0
    was_moved = True
    while not world.finished:
        stop_if_abandoned()
        if conditions.start_offset_m and world.position.distance_m >= pushes * _PUSH_EVERY_M:
            side = 1 if pushes % 2 else -1
            world.put_back(_on_the_road_m(side * conditions.start_offset_m, world.position))
            pushes += 1
            was_moved = True
        position = world.position
        source = world.source
        if was_moved or world.has_jumped:
            pilot.reset()
            # The person who puts the car back holds the wheel until the model's first command arrives.
            delay = DelayLine(conditions.delay_s, Command(position.road_steering, 0.0))
            piece += 1
        frame = decode_frame(jpegs[number]) if number < len(jpegs) else _as_seen(world.frame(), conditions, number)
        command = pilot.step(frame, position.speed_mph, now_s)
        seconds = world.seconds_to_next_frame()
        world.advance(delay.commands(command, now_s, seconds))
        was_moved = not world.finished and world.needs_intervention
        yield Step(position, source, frame, command, seconds, piece, was_moved)
        if was_moved:
            world.put_back()
        now_s += seconds
        number += 1


def _as_seen(frame: Image, conditions: Conditions, number: int) -> Image:
    if conditions.darkness:
        frame = cv2.convertScaleAbs(frame, alpha=1 - conditions.darkness)
    return conditions.perturb(frame, number) if conditions.perturb else frame


def _with_pictures(found: Exit, world: World, frame: Image) -> Exit:
    recorded = world.recorded_frame()
    return found._replace(jpeg=encode_frame(frame), recorded_jpeg=None if recorded is None else encode_frame(recorded))


def _on_the_road_m(offset_m: float, at: Position) -> float:
    """A start that is already a failure would not be the model's."""
    return min(max(offset_m, min(at.left_edge_m + HALF_TRACK_M, 0)), max(at.right_edge_m - HALF_TRACK_M, 0))
