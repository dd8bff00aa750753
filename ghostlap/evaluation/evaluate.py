"""One whole evaluation of a model, on recorded laps or on a built-in track."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, Course, run
from ghostlap.evaluation.findings import Trial
from ghostlap.evaluation.open_loop import measure
from ghostlap.evaluation.result import Evaluation
from ghostlap.evaluation.scores import find_margins, score
from ghostlap.evaluation.verdict import judge, judge_without_driving
from ghostlap.parallel import map_in_threads
from ghostlap.pilot import AnyModel, BadOutput, Model, load_model, require_steering
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.load import Paths, load_recordings
from ghostlap.road.survey import make_survey
from ghostlap.settings import Settings, setting, settings_from
from ghostlap.sim.replay import NVIDIA_LIMIT_M, ReplayCourse
from ghostlap.sim.track import TRACK_NAMES, TrackSettings, is_track_name
from ghostlap.sim.track_world import TrackCourse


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
    model, where = load_model(model), laps_or_track_name
    if isinstance(where, str) and is_track_name(where) and "track" not in options:
        if Path(where).exists():
            raise GhostlapError(f'"{where}" is a built-in track and a folder. Write "./{where}" or track="{where}".')
        where, options = None, options | {"track": where}
    course: Course
    smoothing = None
    if isinstance(where, TrackCourse):
        course, (conditions,) = where, settings_from(options, Conditions)
    elif where is None and options.keys() & asdict(TrackSettings()):
        conditions, track = settings_from(options, Conditions, TrackSettings)
        course = TrackCourse(track)
    else:
        conditions, replay = settings_from(options, Conditions, ReplaySettings)
        course, smoothing = where if isinstance(where, ReplayCourse) else _replay_of(where), replay.paper_smoothing
        course = replace(course, limit_m=replay.limit_m) if "limit_m" in options else course
    try:
        return _evaluate(model, course, conditions, smoothing, sweep)
    except BadOutput as error:
        raise GhostlapError(f"{model.name} cannot be scored: on some frame, {error}. Train it again.") from error


def _replay_of(laps: Any) -> ReplayCourse:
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


def _evaluate(model: Model, course: Course, conditions: Conditions, smoothing: float | None, sweep: bool) -> Evaluation:
    require_steering(model, course.examples.data_set if isinstance(course, ReplayCourse) else SIMULATOR)
    open_loop = measure(model, course.examples)
    if isinstance(course, TrackCourse):
        trace = run(model, course, conditions)
        verdict = judge(Trial(model, course, conditions, trace, open_loop))
        margins = find_margins(model, course, conditions) if sweep else {}
        return Evaluation(model, course, conditions, open_loop, verdict, None, trace, margins=margins)
    if not course.survey.why_no_replay():
        open_loop = replace(open_loop, needed=course.needed_steering())
    shown = open_loop.smoothed(smoothing, course.examples.runs()) if smoothing else open_loop
    if reason := course.survey.why_no_replay():
        verdict = judge_without_driving(model, course.survey.recording, open_loop, reason)
        return Evaluation(model, course, conditions, shown, verdict, frames_trained_on(model, course.examples))
    # The verdict goes by the road's edges, whatever limit was asked for.
    driven, by_edges = course.driven, replace(course, limit_m=None)
    limits_m = list(dict.fromkeys([None, NVIDIA_LIMIT_M, course.limit_m]))
    traces = map_in_threads(lambda limit_m: run(model, replace(by_edges, limit_m=limit_m), conditions), limits_m, 1)
    by_limit = dict(zip(limits_m, map(score, traces), strict=True))
    return Evaluation(
        *(model, course, conditions, shown, judge(Trial(model, by_edges, conditions, traces[0], open_loop))),
        trained_frames=frames_trained_on(model, driven),
        scored_frames=len(driven),
        trace=traces[0],
        nvidia=by_limit[NVIDIA_LIMIT_M],
        at_limit=by_limit[course.limit_m] if course.limit_m else None,
        margins=find_margins(model, by_edges, conditions) if sweep else {},
    )


def frames_trained_on(model: Model, recording: Recording) -> int | None:
    """None if the model's file cannot tell."""
    info = model.info
    if info is None:
        return None
    return int(np.isin(recording.fingerprint, info.trained_frames).sum()) or (None if info.trained_elsewhere else 0)
