"""Everything that is measured of one model on one course."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial

from ghostlap.errors import GhostlapError
from ghostlap.evaluation.causes import Cause, Trial, find_causes, open_loop_causes
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.drive import Drive
from ghostlap.evaluation.open_loop import OpenLoop, frames_trained_on, measure
from ghostlap.evaluation.scores import Margin, Scores, find_margins, score
from ghostlap.evaluation.verdict import Decision, Outcome, decide
from ghostlap.parallel import in_background
from ghostlap.pilot import Model, require_steering
from ghostlap.settings import Settings, setting
from ghostlap.sim.course import Course

# NVIDIA counts an intervention whenever the car is this far from the line.
NVIDIA_LIMIT_M = 1.0


@dataclass(frozen=True)
class ReplaySettings(Settings):
    limit_m: float | None = setting(
        None, "also count how often the car strays this far from its line", (0.1, 6), flag="--limit"
    )
    paper_smoothing: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.paper_smoothing is not None and not 0 < self.paper_smoothing <= 1:
            raise GhostlapError(f"--paper-smoothing is {self.paper_smoothing}. Choose above 0 and at most 1.")


@dataclass(frozen=True, repr=False)
class Assessment:
    model: Model
    course: Course
    conditions: Conditions
    open_loop: OpenLoop
    # None where the recording cannot be replayed.
    drive: Drive | None
    decision: Decision
    causes: list[Cause]
    # The frames that the scores come from, and how many of them it was trained on. None if its file does not say.
    scored_frames: int
    trained_frames: int | None
    # The limit that the user chose, and by each limit a further drive in which the car is put back there.
    limit_m: float | None = None
    strays: dict[float, Scores] = field(default_factory=dict)
    margins: dict[str, Margin] = field(default_factory=dict)
    made_at: datetime = field(default_factory=datetime.now, compare=False)

    @cached_property
    def scores(self) -> Scores | None:
        return score(self.drive) if self.drive else None

    @property
    def at_limit(self) -> Scores | None:
        return self.strays.get(self.limit_m) if self.limit_m else None

    @property
    def lap_time_s(self) -> float | None:
        laps = self.course.settings.laps if self.course.settings else 0
        return self.scores.seconds / laps if self.scores and laps >= 1 else None


def assess(
    model: Model,
    course: Course,
    conditions: Conditions,
    replay: ReplaySettings,
    *,
    sweep: bool = False,
    for_film: bool = False,
    may_drive_again: bool = True,
) -> Assessment:
    """Unless it may drive again, the causes are only those that the one drive shows."""
    require_steering(model, course.examples.data_set)
    limited = _limited_courses(course, replay) if may_drive_again else {}
    courses = [] if course.why_not_drivable() else [course, *limited.values()]
    jobs = [partial(run, model, each, conditions, for_film=for_film and each is course) for each in courses]
    with in_background(jobs) as finished_drives:
        open_loop = replace(measure(model, course.examples), needed=course.needed_steering())
        drives = finished_drives()
    driven = course.driven
    undriven = Assessment(
        model,
        course,
        conditions,
        open_loop.smoothed(replay.paper_smoothing, course.examples.runs()) if replay.paper_smoothing else open_loop,
        drive=None,
        decision=Decision(Outcome.NOT_DRIVEN),
        causes=open_loop_causes(open_loop),
        scored_frames=len(open_loop.recorded if driven is None else driven),
        trained_frames=None if driven is None else frames_trained_on(model, driven),
        limit_m=replay.limit_m,
    )
    if not drives:
        return undriven

    drive, *strays = drives
    decision = decide(drive, course)
    if decision.will_drive and conditions.start_offset_m:
        decision = decide(drive, course, unpushed=run(model, course, replace(conditions, start_offset_m=0.0)))
    return replace(
        undriven,
        drive=drive,
        decision=decision,
        causes=find_causes(Trial(model, course, conditions, drive, open_loop, may_drive_again), decision.outcome),
        strays=dict(zip(limited, map(score, strays), strict=True)),
        margins=find_margins(model, course, conditions) if sweep else {},
    )


def _limited_courses(course: Course, replay: ReplaySettings) -> dict[float, Course]:
    """NVIDIA's count never changes the verdict, so it is taken on one lap. The user's limit holds all the way."""
    courses = {NVIDIA_LIMIT_M: course.with_limit(NVIDIA_LIMIT_M, one_lap=True)}
    if replay.limit_m:
        courses[replay.limit_m] = course.with_limit(replay.limit_m, one_lap=False)
    return {limit_m: each for limit_m, each in courses.items() if each}
