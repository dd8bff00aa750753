"""One whole evaluation of a model on a course."""

from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from ghostlap.evaluation.closed_loop import Conditions, Trace, run
from ghostlap.evaluation.open_loop import OpenLoop, measure
from ghostlap.evaluation.scores import Scores, score
from ghostlap.evaluation.sweep import Margin
from ghostlap.evaluation.verdict import Verdict, judge, judge_without_driving
from ghostlap.parallel import map_in_threads
from ghostlap.pilot import AnyModel, SteeringModel, load_model, require_steering
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.route import MIN_STRETCH_M, Route
from ghostlap.sim.replay import NVIDIA_LIMIT_M, ReplayCourse
from ghostlap.sim.track_world import TrackCourse

MIN_REPLAY_M = 60.0


@dataclass(frozen=True)
class Evaluation:
    course: ReplayCourse | TrackCourse
    conditions: Conditions
    open_loop: OpenLoop
    verdict: Verdict
    # None where the recording cannot be replayed.
    trace: Trace | None = None
    # The same replay with interventions at 1 m.
    nvidia: Scores | None = None
    # How many of the scored frames the model was trained on. None if its file does not say.
    trained_frames: int | None = None
    margins: dict[str, Margin] = field(default_factory=dict)

    @cached_property
    def scores(self) -> Scores | None:
        return score(self.trace) if self.trace else None

    @property
    def lap_time_s(self) -> float | None:
        if not (self.scores and isinstance(self.course, TrackCourse) and self.course.settings.laps >= 1):
            return None
        return self.scores.seconds / self.course.settings.laps

    def to_dict(self) -> dict[str, Any]:
        open_loop, replay = self.open_loop, self.course if isinstance(self.course, ReplayCourse) else None
        return {
            "course": self.course.name,
            "conditions": asdict(self.conditions),
            **(asdict(self.scores) if self.scores else dict.fromkeys(spec.name for spec in fields(Scores))),
            "lap_time_s": self.lap_time_s,
            "limit_m": replay and replay.limit_m,
            "nvidia_1m": self.nvidia and {"interventions": self.nvidia.interventions, "autonomy": self.nvidia.autonomy},
            **open_loop.errors._asdict(),
            "error_unit": open_loop.data_set.steering_unit,
            "paper_smoothing": open_loop.smoothing,
            "by_part": {name: errors._asdict() for name, errors in open_loop.errors_by_part.items()},
            "always_straight": open_loop.straight_errors._asdict(),
            "by_steering_size": {name: errors._asdict() for name, errors in open_loop.errors_by_size.items()},
            "recovery": open_loop.recovery and open_loop.recovery._asdict(),
            "trained_frames": self.trained_frames,
            "left_out_rows": replay and {reason: int(rows.sum()) for reason, rows in replay.route.left_out.items()},
            "yaw_scales": replay and replay.route.yaw_scales,
            "intervention_places": [stop.place for stop in self.trace.interventions] if self.trace else [],
            "sweep": {name: margin._asdict() for name, margin in self.margins.items()},
            "will_drive": self.verdict.will_drive,
            "verdict": self.verdict.headline,
            "findings": [finding._asdict() for finding in self.verdict.findings],
        }


def evaluate(model: AnyModel, course: ReplayCourse | TrackCourse, conditions: Conditions | None = None) -> Evaluation:
    model, conditions = load_model(model), conditions or Conditions()
    require_steering(model, course.examples.data_set if isinstance(course, ReplayCourse) else SIMULATOR)
    open_loop = measure(model, course.examples)
    courses, trained_frames = [course], None
    if isinstance(course, ReplayCourse):
        trained_frames = frames_trained_on(model, course.examples)
        if reason := why_no_replay(course.route):
            verdict = judge_without_driving(open_loop, reason)
            return Evaluation(course, conditions, open_loop, verdict, trained_frames=trained_frames)
        courses.append(replace(course, limit_m=NVIDIA_LIMIT_M))
    trace, *strict = map_in_threads(lambda each: run(model, each, conditions), courses, chunk=1)
    verdict = judge(model, course, conditions, trace, open_loop)
    return Evaluation(
        course, conditions, open_loop, verdict, trace, score(strict[0]) if strict else None, trained_frames
    )


def frames_trained_on(model: SteeringModel, recording: Recording) -> int | None:
    """None if the model's file cannot tell."""
    info = model.info
    if info is None:
        return None
    return int(np.isin(recording.fingerprint, info.trained_frames).sum()) or (None if info.trained_elsewhere else 0)


def why_no_replay(route: Route) -> str | None:
    if route.recording.data_set != SIMULATOR:
        return f"only the simulator's recordings can be replayed, not {route.recording.data_set.title}."
    if np.isnan(route.recording.speed_mph).all():
        return "the log has no speeds, so the car's path cannot be rebuilt. Use the log that the simulator wrote."
    length_m = sum(map(route.length_m, route.stretches))
    if length_m < MIN_REPLAY_M:
        return (
            f"there is too little continuous driving to replay ({length_m:.0f} m in pieces of {MIN_STRETCH_M:.0f} m "
            f"or more; it takes {MIN_REPLAY_M:.0f} m). Record a lap without stopping."
        )
    return None
