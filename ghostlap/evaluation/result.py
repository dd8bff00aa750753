"""What an evaluation found, as numbers, text, a report and a film."""

import os
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, Course, Trace, drive
from ghostlap.evaluation.open_loop import Errors, OpenLoop
from ghostlap.evaluation.scores import Margin, Scores, score
from ghostlap.evaluation.verdict import Verdict
from ghostlap.files import check_output, writing
from ghostlap.geometry.camera import AUTONOMOUS_PITCH_DEG, TRAINING_PITCH_DEG
from ghostlap.pilot import Command, SteeringModel
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track_world import FRAMES_PER_S, TrackCourse

if TYPE_CHECKING:
    from ghostlap.film.films import Film

_SWEEP_WORDS = {
    "speed_mph": ("Speed", "{:g} mph"),
    "delay_s": ("Delay", "{:g} s"),
    "darkness": ("Darkness", "{:.0%}"),
    "start_offset_m": ("Starting offset", "{:g} m"),
}


@dataclass(frozen=True, repr=False)
class Evaluation:
    """As the last line of a notebook's cell, it shows its report."""

    model: SteeringModel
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

    def __repr__(self) -> str:
        return f"<Evaluation of {self.model.name} on {self.course.name}. {self.verdict.headline}>"

    def _repr_html_(self) -> str:
        return self._html(whole_page=False)

    def save_report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Write one HTML file that holds the verdict, the scores and the pictures."""
        path = _output(path, ".html")
        with writing(path) as scratch:
            scratch.write_text(self._html(whole_page=True), encoding="utf-8", errors="replace")
        return path

    def film(self, path: str | os.PathLike[str] = "evaluation.mp4") -> "Film":
        """Drive the course again, and film in real time what the model sees and does."""
        from ghostlap.film.films import Film, annotated, filming

        if self.trace is None:
            raise GhostlapError(f"There is no drive to film. {self.verdict.headline}")
        path, world = _output(path, ".mp4"), self.course.start(self.conditions.speed_mph)
        pitch_deg = TRAINING_PITCH_DEG if isinstance(self.course, ReplayCourse) else AUTONOMOUS_PITCH_DEG
        with filming(path, FRAMES_PER_S, enlarged=True) as show:

            def watch(frame: Image, answer: Command, seconds: float, interventions: int) -> None:
                at = world.position
                caption = f"{at.speed_mph:.0f} mph, {at.offset_m:+.1f} m off the line, interventions: {interventions}"
                show(annotated(frame, {"model": answer.steering}, pitch_deg, caption=caption), seconds)

            drive(self.model, world, self.conditions, watch)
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

    def tables(self) -> dict[str, dict[str, str]]:
        """The scores as labelled lines, for the terminal and the report alike."""
        open_loop = self.open_loop
        unit = "" if open_loop.data_set == SIMULATOR else f", in {open_loop.data_set.steering_unit}"
        smoothed = f", smoothed by {open_loop.smoothing:g}" if open_loop.smoothing else ""
        sections = {
            "Driving": _driving(self),
            f"Steering error{unit}{smoothed}": _errors(self),
            "Margins": _margins(self),
        }
        return {title: rows for title, rows in sections.items() if rows}

    def notes(self) -> list[str]:
        course = self.course
        if not isinstance(course, ReplayCourse):
            return [
                "The built-in tracks only resemble the real ones. A model trained on real laps alone may fail here."
            ]
        lines = training_overlap_notes(self.trained_frames, len(course.examples))
        if self.trace is None:
            return lines
        if left_out := course.route.left_out_text:
            lines.append(f"Left out of the replay: where the person {left_out}.")
        if None in course.route.yaw_scales:
            lines.append("The images did not show how sharply the car turns, so the simulator's own figure was used.")
        lines.append(
            "NVIDIA counts an intervention 1 m from the line. People wander more than that on these wide "
            "roads, so good models fail it too; the lake road's edge is about 3 m away."
        )
        return lines

    def _html(self, whole_page: bool) -> str:
        # Matplotlib is slow to import, and scores alone do not need it.
        from ghostlap.evaluation.report import render

        return render(self.model, self.course, self.open_loop, self.trace, evaluation=self, whole_page=whole_page)


def _output(path: object, suffix: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise GhostlapError(f"A {type(path).__name__} is not a file's name. Give one that ends in {suffix}.")
    check_output(Path(path), suffix)
    return Path(path)


def training_overlap_notes(trained_frames: int | None, frames: int) -> list[str]:
    if trained_frames is None:
        return ["This model does not say which frames it was trained on. If on these, the scores are too good."]
    # Two recordings can share a few frames, such as those of the car at the start line.
    if (share := trained_frames / frames) >= 0.01:
        return [f"The model was trained on {share:.0%} of these frames, so the scores are too good. Try a new lap too."]
    return []


def error_text(errors: Errors) -> str:
    return f"MAE {errors.mae:.4f}, RMSE {errors.rmse:.4f}, MSE {errors.mse:.4f}"


def _driving(evaluation: Evaluation) -> dict[str, str]:
    scores, course = evaluation.scores, evaluation.course
    if scores is None:
        return {}
    where = f"{course.limit_m:g} m" if isinstance(course, ReplayCourse) else "the road's edge"
    between = f", one every {scores.km_between_interventions * 1000:.0f} m" if scores.km_between_interventions else ""
    rows = {
        "Distance": f"{scores.km:.2f} km at {scores.mean_speed_mph:.1f} mph",
        f"Interventions at {where}": f"{scores.interventions}{between}",
        "Autonomy": f"{scores.autonomy:.0%}",
        "Offset": f"mean {scores.mean_offset_m:.2f} m, worst {scores.worst_offset_m:.2f} m",
        "Weaving": f"{scores.weaving_deg:.1f} degrees",
        "Steering jerk": f"{scores.steering_jerk_mps3:.1f} m/s^3",
    }
    if evaluation.nvidia:
        rows["By NVIDIA's 1 m rule"] = (
            f"{evaluation.nvidia.interventions} interventions, autonomy {evaluation.nvidia.autonomy:.0%}"
        )
    if not isinstance(course, ReplayCourse):
        rows["In lane"] = f"{scores.in_lane:.1%} of the time"
    if evaluation.lap_time_s:
        rows["Lap time"] = f"{evaluation.lap_time_s:.1f} s"
    return rows


def _errors(evaluation: Evaluation) -> dict[str, str]:
    open_loop = evaluation.open_loop
    groups = {"all": open_loop.errors, **open_loop.errors_by_part, **open_loop.errors_by_size}
    rows = {f"{name.capitalize()} ({errors.frames:,} frames)": error_text(errors) for name, errors in groups.items()}
    rows["Always steering straight"] = error_text(open_loop.straight_errors)
    if recovery := open_loop.recovery:
        rows["Side cameras"] = (
            f"steers back by {recovery.steering:.3f}, the right way {recovery.right_way_share:.0%} of the time"
        )
    return rows


def _margins(evaluation: Evaluation) -> dict[str, str]:
    rows = {}
    for name, margin in evaluation.margins.items():
        label, form = _SWEEP_WORDS[name]
        parts = [
            f"{word} {form.format(value)}"
            for word, value in zip(("survives", "fails at"), margin, strict=True)
            if value is not None
        ]
        rows[label] = ", ".join(parts) + (", the most tried" if margin.fails is None else "")
    return rows
