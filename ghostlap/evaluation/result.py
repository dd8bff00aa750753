"""What an evaluation found, as numbers, a page and a film."""

import os
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, Course, Playback, Trace, drive
from ghostlap.evaluation.open_loop import OpenLoop
from ghostlap.evaluation.scores import SWEEP_M, Margin, Scores, score
from ghostlap.evaluation.verdict import Verdict
from ghostlap.files import check_output
from ghostlap.geometry.camera import AUTONOMOUS_PITCH_DEG
from ghostlap.pilot import Command, Model
from ghostlap.reports.frames_table import save_frames
from ghostlap.reports.pages import save_page
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track_world import FRAMES_PER_S, TrackCourse

if TYPE_CHECKING:
    from ghostlap.reports.films import Film


@dataclass(frozen=True, repr=False)
class Evaluation:
    """As the last line of a notebook's cell, it shows its report."""

    model: Model
    course: Course
    conditions: Conditions
    open_loop: OpenLoop
    verdict: Verdict
    # How many of the scored frames the model was trained on. None if its file does not say.
    trained_frames: int | None = None
    # None where the recording cannot be replayed.
    trace: Trace | None = None
    # The same replay with interventions at 1 m.
    nvidia: Scores | None = None
    margins: dict[str, Margin] = field(default_factory=dict)
    # The number of frames among which `trained_frames` are counted. By default, the course's examples.
    scored_frames: int = 0
    # The same replay with interventions at the course's `limit_m`, if the user chose one.
    at_limit: Scores | None = None
    made_at: datetime = field(default_factory=datetime.now, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "scored_frames", self.scored_frames or len(self.open_loop.recorded))

    def __repr__(self) -> str:
        return f"<Evaluation of {self.model.name} on {self.course.name}. {self.verdict.headline}>"

    def _repr_html_(self) -> str:
        # Matplotlib is slow to import, and scores alone do not need it.
        from ghostlap.reports.evaluation_page import page_content

        return page_content(self)

    def save_report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Write one HTML file that holds the verdict, the scores and the pictures."""
        path = _output(path, ".html")
        save_page(self._repr_html_(), f"{self.model.name}: will it drive?", path)
        return path

    def save_csv(self, path: str | os.PathLike[str] = "frames.csv") -> Path:
        """Write a table with a row for every frame."""
        save_frames([self], path := _output(path, ".csv"))
        return path

    def film(self, path: str | os.PathLike[str] = "evaluation.mp4") -> "Film":
        """Film in real time what the model saw and did."""
        from ghostlap.reports.films import Film, annotated, filming

        if self.trace is None:
            raise GhostlapError(f"There is no drive to film. {self.verdict.headline}")
        # The report's drive goes by the road's edges, whatever limit was asked for.
        course = replace(self.course, limit_m=None) if isinstance(self.course, ReplayCourse) else self.course
        path, world = _output(path, ".mp4"), course.start(self.conditions.speed_mph)
        kind = "Synthesised view, " if isinstance(self.course, ReplayCourse) else ""
        with filming(path, FRAMES_PER_S, enlarged=True) as show:

            def watch(frame: Image, answer: Command, seconds: float, failures: int) -> None:
                at = world.position
                caption = f"{kind}{at.distance_m:.0f} m, {at.speed_mph:.0f} mph, failures so far: {failures}"
                show(annotated(frame, {"model": answer.steering}, AUTONOMOUS_PITCH_DEG, caption=caption), seconds)

            drive(Playback(self.trace), world, self.conditions, watch)
        return Film(path)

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
        # Someone who sets a limit asks for the scores at that limit.
        scores = self.at_limit or self.scores
        return {
            "course": self.course.name,
            "conditions": vars(self.conditions) | {"perturb": self.conditions.perturb and str(self.conditions.perturb)},
            **(asdict(scores) if scores else dict.fromkeys(spec.name for spec in fields(Scores))),
            "road_exits": self.scores and self.scores.interventions,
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
            "scored_frames": self.scored_frames,
            "left_out_rows": replay and {reason: int(rows.sum()) for reason, rows in replay.survey.left_out.items()},
            "yaw_scales": replay and replay.survey.yaw_scales,
            "intervention_places": [stop.place for stop in self.trace.clear_interventions] if self.trace else [],
            "sweep": {name: margin._asdict() for name, margin in self.margins.items()},
            "sweep_most_m": SWEEP_M if self.margins else None,
            "will_drive": self.verdict.will_drive,
            "verdict": self.verdict.headline,
            "findings": [finding._asdict() for finding in self.verdict.findings],
            "next_command": self.verdict.next_command,
        }


def _output(path: object, suffix: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise GhostlapError(f"A {type(path).__name__} is not a file's name. Give one that ends in {suffix}.")
    check_output(Path(path), suffix)
    return Path(path)
