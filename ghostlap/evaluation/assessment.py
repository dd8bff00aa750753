"""Everything that is measured of one model on one course."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial

from ghostlap import second_process
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.causes import Cause, Probe, Trial, among_shadows, find_causes, open_loop_causes
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.drive import Drive
from ghostlap.evaluation.open_loop import OpenLoop, frames_trained_on, measure
from ghostlap.evaluation.scores import SWEEP_M, Margin, Scores, find_margins, score
from ghostlap.evaluation.verdict import Decision, Outcome, decide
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
    if course.why_not_drivable():
        return _with_smoothed_errors(_undriven(model, course, conditions, replay), replay)
    # The user's own functions stay in this process.
    is_portable = model.runtime.is_portable and not (conditions.perturb and conditions.perturb.function)
    limited = _limited_courses(course, replay) if may_drive_again else {}
    shadows = among_shadows(course, conditions) if may_drive_again else None
    extra_drives = [partial(run, model, each, conditions) for each in limited.values()]
    extra_drives += [partial(run, model, course, shadows, SWEEP_M)] if shadows else []
    with second_process.ahead(extra_drives, is_worth_it=is_portable and course.is_long) as finished:
        undriven = _undriven(model, course, conditions, replay)
        drive = run(model, course, conditions, for_film=for_film)
        decision = decide(drive, course)
        if decision.will_drive and conditions.start_offset_m:
            decision = decide(drive, course, unpushed=run(model, course, replace(conditions, start_offset_m=0.0)))
        strays = finished[: len(limited)]
        shaded = Probe(shadows, finished[-1]) if shadows else None
        trial = Trial(model, course, conditions, drive, undriven.open_loop, shaded)
        return replace(
            _with_smoothed_errors(undriven, replay),
            drive=drive,
            decision=decision,
            causes=find_causes(trial, decision.outcome),
            strays={limit_m: score(stray()) for limit_m, stray in zip(limited, strays, strict=True)},
            margins=find_margins(model, course, conditions) if sweep else {},
        )


def _with_smoothed_errors(assessment: Assessment, replay: ReplaySettings) -> Assessment:
    """Only the errors are smoothed. The causes are found from the model's own answers."""
    if not replay.paper_smoothing:
        return assessment
    runs = assessment.course.examples.runs()
    return replace(assessment, open_loop=assessment.open_loop.smoothed(replay.paper_smoothing, runs))


def _undriven(model: Model, course: Course, conditions: Conditions, replay: ReplaySettings) -> Assessment:
    open_loop = replace(measure(model, course.examples), needed=course.needed_steering())
    driven = course.driven
    return Assessment(
        model,
        course,
        conditions,
        open_loop,
        drive=None,
        decision=Decision(Outcome.NOT_DRIVEN),
        causes=open_loop_causes(open_loop),
        scored_frames=len(open_loop.recorded if driven is None else driven),
        trained_frames=None if driven is None else frames_trained_on(model, driven),
        limit_m=replay.limit_m,
    )


def _limited_courses(course: Course, replay: ReplaySettings) -> dict[float, Course]:
    """NVIDIA's count never changes the verdict, so it is taken on one lap. The user's limit holds all the way."""
    courses = {NVIDIA_LIMIT_M: course.with_limit(NVIDIA_LIMIT_M, one_lap=True)}
    if replay.limit_m:
        courses[replay.limit_m] = course.with_limit(replay.limit_m, one_lap=False)
    return {limit_m: each for limit_m, each in courses.items() if each}
