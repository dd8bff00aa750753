"""The conditions under which a whole class drives, and the limits on each submission."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil

from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.grading.limits import ProcessLimits
from ghostlap.recordings import Recording
from ghostlap.settings import Settings, setting
from ghostlap.sim.scene import DEFAULT_LIGHT, LIGHTS
from ghostlap.sim.track import TRACK_NAMES, is_track_name

# Opening a model of the usual size takes about a third of this.
_MEMORY_PER_JOB_BYTES = 3_000_000_000
_MOST_USUAL_JOBS = 8


@dataclass(frozen=True)
class Exam(Settings):
    """Nothing here is left to a model's own file."""

    tracks: tuple[str, ...] = ("lake",)
    laps: float = setting(1.0, "laps of each track", (0.01, 100))
    speed_mph: float = setting(20.0, "everybody's speed on the straight", (5, 30), flag="--speed")
    delay_s: float = setting(Conditions.delay_s, "seconds from a frame to its command", (0, 2), flag="--delay")
    light: str = setting(DEFAULT_LIGHT, "the time of day", choices=tuple(LIGHTS))

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := [name for name in self.tracks if not is_track_name(name)]:
            raise GhostlapError(f"There is no track {unknown[0]!r}. Choose {TRACK_NAMES}.")

    @property
    def in_words(self) -> str:
        laps = f"{self.laps:g} lap{'' if self.laps == 1 else 's'}"
        delay = f"{self.delay_s:g} s of delay" if self.delay_s else "no delay"
        return f"{laps} of {', '.join(self.tracks)} at {self.speed_mph:g} mph, with {delay}, in {self.light} light"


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
        laps = max(1, self.exam.laps * len(self.exam.tracks))
        return ProcessLimits(60 * self.resources.minutes * laps, self.resources.memory_gb * 1e9)
