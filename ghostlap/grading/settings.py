"""The conditions under which a whole class drives, and the limits on each submission."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.grading.limits import ProcessLimits
from ghostlap.recordings import Recording
from ghostlap.road.survey import make_survey
from ghostlap.settings import Settings, setting
from ghostlap.sim.course import Course
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.scene import DEFAULT_LIGHT, LIGHTS
from ghostlap.sim.track import TRACK_NAMES, TrackSettings, is_track_name, load_track
from ghostlap.sim.track_world import TrackCourse

# Opening a model of the usual size takes about a third of this.
_MEMORY_PER_JOB_BYTES = 3_000_000_000
_MOST_USUAL_JOBS = 8
REPLAY_NAME = "replay"


@dataclass(frozen=True)
class Exam(Settings):
    """Nothing here is left to a model's own file."""

    tracks: tuple[str, ...] = ("lake",)
    laps: float = setting(1.0, "laps of each track", (0.01, 100))
    speed_mph: float = setting(20.0, "everybody's speed on the straight", (5, 30), flag="--speed")
    delay_s: float = setting(Conditions.delay_s, "seconds from a frame to its command", (0, 2), flag="--delay")
    light: str = setting(DEFAULT_LIGHT, "the time of day", choices=tuple(LIGHTS))
    # It takes the place of the built-in tracks, with their laps and their light.
    replay: ReplayCourse | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := [name for name in self.tracks if not is_track_name(name)]:
            raise GhostlapError(f"There is no track {unknown[0]!r}. Choose {TRACK_NAMES}.")

    @property
    def conditions(self) -> Conditions:
        return Conditions(speed_mph=self.speed_mph, delay_s=self.delay_s)

    @property
    def course_names(self) -> tuple[str, ...]:
        return (REPLAY_NAME,) if self.replay else self.tracks

    def course(self, name: str) -> Course:
        return self.replay or TrackCourse(TrackSettings(name, self.laps, self.light))

    @property
    def length_m(self) -> float:
        if self.replay:
            return _length_m(self.replay)
        return self.laps * sum(load_track(name).length_m for name in self.tracks)

    @property
    def lap_count(self) -> float:
        return self.length_m // self.replay.lap_m if self.replay else self.laps * len(self.tracks)

    @property
    def in_words(self) -> str:
        delay = f"{self.delay_s:g} s of delay" if self.delay_s else "no delay"
        pace = f"at {self.speed_mph:g} mph, with {delay}"
        if self.replay:
            return f"{self.length_m / 1000:.2f} km of {self.replay.name}, {pace}"
        laps = f"{self.laps:g} lap{'' if self.laps == 1 else 's'}"
        return f"{laps} of {', '.join(self.tracks)} {pace}, in {self.light} light"


def exam_replay(recording: Recording) -> ReplayCourse:
    """About a lap of the teacher's driving. Less would leave the rank to chance, and is refused."""
    whole = ReplayCourse(make_survey(recording).about_a_lap(), recording)
    if reason := whole.why_not_drivable():
        raise GhostlapError(reason)
    if _length_m(whole) < whole.lap_m:
        raise GhostlapError(f"it has only {_length_m(whole):.0f} m of good driving. Record a whole lap.")
    return replace(whole, examples=whole.driven)


def _length_m(replay: ReplayCourse) -> float:
    return sum(map(replay.survey.length_m, replay.survey.passable_stretches))


@dataclass(frozen=True)
class ResourceLimits(Settings):
    minutes: float = setting(
        20.0, "minutes of processor time for one submission, for each lap", (0.01, 10_000), flag="--time-limit"
    )
    memory_gb: float = setting(4.0, "gigabytes of memory for one submission", (0.01, 1000), flag="--memory-limit")
    jobs: int | None = setting(None, "submissions at once (default: one for each core, if memory allows)", (1, 64))

    @property
    def at_once(self) -> int:
        fit_in_memory = int(psutil.virtual_memory().total // _MEMORY_PER_JOB_BYTES)
        return self.jobs or max(1, min(os.cpu_count() or 1, fit_in_memory, _MOST_USUAL_JOBS))


@dataclass(frozen=True)
class Grading:
    output: Path
    exam: Exam
    resources: ResourceLimits
    # For the search, where a student has not stated the preprocessing.
    recording: Recording | None = None
    with_films: bool = True

    @property
    def limits(self) -> ProcessLimits:
        laps = max(1, self.exam.lap_count)
        return ProcessLimits(60 * self.resources.minutes * laps, self.resources.memory_gb * 1e9)
