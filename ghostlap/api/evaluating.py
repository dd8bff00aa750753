"""The public `evaluate`, and its result as numbers, a page and a film."""

import os
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ghostlap.errors import GhostlapError
from ghostlap.evaluation.assessment import NVIDIA_LIMIT_M, Assessment, ReplaySettings, assess
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.evaluation.scores import SWEEP_M, Scores
from ghostlap.files import check_output
from ghostlap.parallel import in_order
from ghostlap.pilot import AnyModel, BadOutput, Model, load_model
from ghostlap.recordings import Recording
from ghostlap.recordings.load import Paths, load_recordings
from ghostlap.reports.frames_table import save_frames
from ghostlap.reports.pages import save_page
from ghostlap.reports.verdicts import Explained, verdict_of
from ghostlap.road.survey import make_survey
from ghostlap.settings import settings_from
from ghostlap.sim.course import Course
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track import TRACK_NAMES, TrackSettings, is_track_name
from ghostlap.sim.track_world import TrackCourse

if TYPE_CHECKING:
    from ghostlap.reports.films import Film


class Evaluation(Explained):
    """As the last line of a notebook's cell, it shows its report."""

    @classmethod
    def of(cls, assessment: Assessment) -> Self:
        numbers = {spec.name: getattr(assessment, spec.name) for spec in fields(Assessment)}
        return cls(**numbers, verdict=verdict_of(assessment))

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
        path = _output(path, ".csv")
        save_frames([self], path)
        return path

    def film(self, path: str | os.PathLike[str] = "evaluation.mp4") -> "Film":
        """Film in real time what the model saw and did."""
        from ghostlap.reports.films import film_drive

        if self.drive is None:
            raise GhostlapError(f"There is no drive to film. {self.verdict.headline}")
        return film_drive(self, _output(path, ".mp4"))

    def to_dict(self) -> dict[str, Any]:
        open_loop = self.open_loop
        survey = self.course.survey
        nvidia = self.strays.get(NVIDIA_LIMIT_M)
        # Someone who sets a limit asks for the scores at that limit.
        scores = self.at_limit or self.scores
        return {
            "course": self.course.name,
            "conditions": vars(self.conditions) | {"perturb": self.conditions.perturb and str(self.conditions.perturb)},
            **(asdict(scores) if scores else dict.fromkeys(spec.name for spec in fields(Scores))),
            "road_exits": self.scores and self.scores.interventions,
            "lap_time_s": self.lap_time_s,
            "limit_m": self.limit_m,
            "nvidia_1m": nvidia and {"interventions": nvidia.interventions, "autonomy": nvidia.autonomy},
            **open_loop.errors._asdict(),
            "error_unit": open_loop.data_set.steering_unit,
            "paper_smoothing": open_loop.smoothing,
            "by_part": {name: errors._asdict() for name, errors in open_loop.errors_by_part.items()},
            "always_straight": open_loop.straight_errors._asdict(),
            "by_steering_size": {name: errors._asdict() for name, errors in open_loop.errors_by_size.items()},
            "recovery": open_loop.recovery and open_loop.recovery._asdict(),
            "trained_frames": self.trained_frames,
            "scored_frames": self.scored_frames,
            "left_out_rows": survey and {reason: int(rows.sum()) for reason, rows in survey.left_out.items()},
            "yaw_scales": survey and survey.yaw_scales,
            "intervention_places": [each.place for each in self.drive.interventions] if self.drive else [],
            "sweep": {name: margin._asdict() for name, margin in self.margins.items()},
            "sweep_most_m": SWEEP_M if self.margins else None,
            "will_drive": self.verdict.will_drive,
            "verdict": self.verdict.headline,
            "findings": [finding._asdict() for finding in self.verdict.findings],
            "next_command": self.verdict.next_command,
        }


def evaluate(
    model: AnyModel,
    laps_or_track_name: Recording | Paths | Course | None = None,
    *,
    sweep: bool = False,
    **options: Any,
) -> Evaluation:
    """Find out whether a model will drive.

    The model is a file's path, a Keras model, or a function from a raw RGB frame to the steering. It drives a replay
    of recorded laps (a `Recording`, or paths), or a built-in track, such as "lake".

    The options are the evaluate command's: `speed_mph`, `delay_s`, `darkness`, `start_offset_m`, `smoothing_s` and
    `perturb`, which is text such as "fog:0.5" or a function from a frame to a frame; for a replay `limit_m` and
    `paper_smoothing`; for a track `track`, `laps` and `light`. With `sweep`, it also finds how much of each condition
    the model survives.
    """
    return evaluate_on(load_model(model), *_course_and_settings(laps_or_track_name, options), sweep=sweep)


def evaluate_on(
    model: Model, course: Course, conditions: Conditions, replay: ReplaySettings, *, sweep: bool, for_film: bool = False
) -> Evaluation:
    try:
        with in_order(model.runtime.has_one_memory):
            return Evaluation.of(assess(model, course, conditions, replay, sweep=sweep, for_film=for_film))
    except BadOutput as error:
        raise GhostlapError(f"{model.name} cannot be scored: on some frame, {error}. Train it again.") from error


def evaluate_one_drive(model: Model, course: Course, conditions: Conditions) -> Evaluation:
    """No other conditions are tried, so the verdict names only the causes that this one drive shows."""
    return Evaluation.of(assess(model, course, conditions, ReplaySettings(), may_drive_again=False))


def _course_and_settings(where: Any, options: dict[str, Any]) -> tuple[Course, Conditions, ReplaySettings]:
    """`where` is whatever the user gave. The options are checked before any laps are read."""
    if isinstance(where, str) and is_track_name(where) and "track" not in options:
        if Path(where).exists():
            raise GhostlapError(f'"{where}" is a built-in track and a folder. Write "./{where}" or track="{where}".')
        return _course_and_settings(None, options | {"track": where})
    if where is None and options.keys() & asdict(TrackSettings()):
        conditions, track = settings_from(options, Conditions, TrackSettings)
        return TrackCourse(track), conditions, ReplaySettings()
    is_course = hasattr(where, "why_not_drivable")
    if is_course and not where.survey:
        [conditions] = settings_from(options, Conditions)
        return where, conditions, ReplaySettings()
    conditions, replay = settings_from(options, Conditions, ReplaySettings)
    return where if is_course else replay_of(where), conditions, replay


def replay_of(laps: Any) -> ReplayCourse:
    if not isinstance(laps, Recording):
        paths = list(laps) if isinstance(laps, Iterable) and not isinstance(laps, str) else [laps]
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise GhostlapError(
                f"Say where to drive: give a Recording, the paths of recordings, or a built-in track: {TRACK_NAMES}."
            )
        laps = load_recordings(list(map(Path, paths)))
    if not len(laps):
        raise GhostlapError("The recording has no rows, so there is nothing to score. Select more of it.")
    return ReplayCourse(make_survey(laps), laps)


def _output(path: object, suffix: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise GhostlapError(f"A {type(path).__name__} is not a file's name. Give one that ends in {suffix}.")
    check_output(Path(path), suffix)
    return Path(path)
