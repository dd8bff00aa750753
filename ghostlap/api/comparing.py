"""Several variants on the same road, at the same speed: each is checked, trained for each seed, and scored."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from ghostlap.api.evaluating import evaluate_on
from ghostlap.api.training import train_as_requested
from ghostlap.commands import command
from ghostlap.errors import BrokenInstall, GhostlapError
from ghostlap.evaluation.acceleration import score_acceleration
from ghostlap.evaluation.assessment import ReplaySettings
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.evaluation.comparison import Row, acceleration_row, latency_ms, mean_of, ranked, steering_row
from ghostlap.evaluation.open_loop import frames_trained_on
from ghostlap.files import check_output, replacing
from ghostlap.importing import open_model, require_raw_frame
from ghostlap.pilot import PilotSettings, load_model, require_steering
from ghostlap.recordings import Recording, load_recordings
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.recordings.load import data_set_of
from ghostlap.reports.comparison import Comparison
from ghostlap.reports.readings import conditions_line
from ghostlap.reports.verdicts import Verdict
from ghostlap.road.survey import Survey, make_survey
from ghostlap.sim.course import Course
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse
from ghostlap.training.planning import Request
from ghostlap.training.run import Report
from ghostlap.training.settings import CLASSIC, TrainSettings
from ghostlap.training.split import split_by_stretches

_LONGEST_STEM = 60


@dataclass(frozen=True)
class Variant:
    # As the user wrote it.
    name: str
    # How to train it, for each seed. With none, the name is a model's file.
    requests: list[Request] = field(default_factory=list)
    # Why it cannot be trained.
    problem: GhostlapError | None = None


@dataclass(frozen=True)
class Exam:
    """Where and how every variant is scored."""

    # The recordings to score on, if not those that are trained on.
    test_laps: list[str]
    # The track to drive, if not a replay.
    track: TrackSettings | None
    conditions: Conditions
    # None unless the user gave it.
    held_out: float | None


def compare(variants: list[Variant], laps: list[str], exam: Exam, folder: Path, report: Report) -> Comparison | None:
    """The trained models go into the folder. None if training was stopped."""
    recordings = [*laps, *exam.test_laps]
    data_set = data_set_of(recordings) if recordings else SIMULATOR
    if exam.track and data_set != SIMULATOR:
        raise GhostlapError(f"A model of {data_set.title} cannot drive a built-in track. Drop --track.")
    entries = _Entries(variants, folder, report)
    entries.check(data_set)
    check_output(folder / "comparison.png", ".png")

    survey = _survey_of(laps, report) if laps and (entries.trains or not exam.test_laps) else None
    course, recording, scored_on = _road_of(exam, survey, entries.trains, report)
    if exam.conditions != Conditions() and (why_not := course.why_not_drivable()):
        raise GhostlapError(f"The conditions would do nothing, so drop them. No model can drive here: {why_not}")
    if survey and not entries.train(survey):
        return None
    return entries.score(course, recording, exam.conditions, scored_on)


@dataclass(frozen=True)
class _Run:
    name: str
    path: Path
    request: Request | None = None


class _Entries:
    """The variants that are still in the comparison. One that fails is left out, and the rest go on."""

    def __init__(self, variants: list[Variant], folder: Path, report: Report) -> None:
        self._variants = variants
        self._runs = {variant.name: _runs_of(variant, folder) for variant in variants}
        self._report = report
        self._left_out: dict[str, str] = {}
        self._verdicts: dict[str, Verdict] = {}
        self._conditions = ""

    @property
    def trains(self) -> bool:
        return any(run.request for runs in self._runs.values() for run in runs)

    def check(self, data_set: DataSet) -> None:
        for variant in self._variants:
            with self._trying(variant.name):
                if variant.problem:
                    raise variant.problem
                if not variant.requests:
                    _check_file(variant.name, data_set, self._report)
        # Windows and macOS take names that differ only in their capitals for one.
        paths = [str(run.path.resolve()).casefold() for runs in self._runs.values() for run in runs]
        if len(set(paths)) < len(paths):
            raise GhostlapError("Two of these models would have the same file. Rename one, or choose another -o.")

    def train(self, survey: Survey) -> bool:
        """False if it was stopped."""
        for name, runs in list(self._runs.items()):
            with self._trying(name):
                if not all(self._finishes(run, survey) for run in runs):
                    return False
        return True

    def _finishes(self, run: _Run, survey: Survey) -> bool:
        if not run.request:
            return True
        mark = run.path.with_suffix(".finished")
        if run.path.is_file() and mark.is_file() and mark.read_bytes() == _identity(run.request, survey, run.path):
            self._report(f"{run.name} is trained already. Delete {run.path} to train it again.")
            return True
        self._report(f"\nTraining {run.name}.")
        check_output(run.path, ".h5")
        if train_as_requested(run.request, survey, run.path, self._report).interrupted:
            return False
        with replacing(mark) as scratch:
            scratch.write_bytes(_identity(run.request, survey, run.path))
        return True

    def score(self, course: Course, recording: Recording | None, conditions: Conditions, scored_on: str) -> Comparison:
        """The errors are taken on the recording, if there is one."""
        remark = ""
        if conditions.speed_mph is None and (limit_mph := self._lowest_limit_mph()):
            conditions = replace(conditions, speed_mph=limit_mph)
            remark = " That limit is the lowest of the models' own, and --speed sets another."
        rows = []
        for name, runs in list(self._runs.items()):
            with self._trying(name):
                rows.append(mean_of(name, [self._row_of(run, course, recording, conditions) for run in runs]))
        scored = {run.name for runs in self._runs.values() for run in runs}
        verdicts = {name: verdict for name, verdict in self._verdicts.items() if name in scored}
        stated = self._conditions and self._conditions + remark
        return Comparison(ranked(rows), scored_on, stated, course.why_not_drivable(), verdicts, self._left_out)

    def _lowest_limit_mph(self) -> float | None:
        """No model is asked for more speed than it has learned."""
        limits_mph = []
        for name, runs in list(self._runs.items()):
            with self._trying(name):
                models = [load_model(run.path) for run in runs]
                limits_mph += [PilotSettings().cruise_mph(model) for model in models if model.window.steers]
        return max(1, round(min(limits_mph))) if limits_mph else None

    def _row_of(self, run: _Run, course: Course, recording: Recording | None, conditions: Conditions) -> Row:
        # Keras is slow to import, so the quick refusals have come first.
        from ghostlap.networks.saving import count_parameters

        self._report(f"Scoring {run.name}.")
        model = load_model(run.path)
        record = model.info.training if model.info else None
        if model.window.steers:
            evaluation = evaluate_on(model, course, conditions, ReplaySettings(), sweep=False)
            self._verdicts[run.name] = evaluation.verdict
            self._conditions = conditions_line(evaluation)
            row = steering_row(run.name, evaluation, None if recording is course.examples else recording)
            row = replace(row, learned_the_recorded=not record or record.recipe == CLASSIC)
        elif recording:
            row = acceleration_row(run.name, score_acceleration(model, recording))
        else:
            raise GhostlapError("It predicts acceleration, so it can be scored only on a recording.")
        trained = frames_trained_on(model, recording) if recording else 0
        return replace(
            row,
            parameters=count_parameters(open_model(run.path)),
            latency_ms=latency_ms(model, recording or course.examples),
            training_s=record.seconds if record else None,
            trained_share=trained / len(recording) if trained and recording else trained,
        )

    @contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except GhostlapError as error:
            if isinstance(error, BrokenInstall) or len(self._runs) == 1:
                raise
            del self._runs[name]
            self._left_out[name] = str(error)
            self._report(f"Leaving out {name}. {error}")


def _runs_of(variant: Variant, folder: Path) -> list[_Run]:
    name, requests = variant.name, variant.requests
    if not requests:
        return [_Run(name, Path(name))]
    network, *options = re.split(r"(?:^|\s)--", name)
    stem = re.sub(r"[^\w.]+", "-", " ".join([Path(network).stem, *options])).strip("-.")
    if len(stem) > _LONGEST_STEM:
        stem = f"{stem[:_LONGEST_STEM]}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"
    if len(requests) == 1:
        return [_Run(name, folder / f"{stem}.h5", requests[0])]
    seeds = [request.given["seed"] for request in requests]
    return [
        _Run(f"{name} (seed {seed})", folder / f"{stem}.seed-{seed}.h5", request)
        for seed, request in zip(seeds, requests, strict=True)
    ]


def _identity(request: Request, survey: Survey, model: Path) -> bytes:
    """It changes with the model's file, and with all that went into it: release, options, code, parent and laps."""
    code = [each.fingerprint for each in (request.build_model, request.augment, request.balance) if each]
    parent = request.parent and request.parent.sha256
    digest = hashlib.sha256(repr([sorted(request.given.items()), code, parent]).encode())
    laps = survey.recording
    for values in (laps.fingerprint, laps.steering, laps.speed_mph, laps.time_s, survey.driving):
        digest.update(values.tobytes())
    digest.update(model.read_bytes())
    return digest.hexdigest().encode()


def _check_file(name: str, data_set: DataSet, report: Report) -> None:
    if not Path(name).exists():
        raise GhostlapError(f"{name} is neither a file nor a network. See: {command('model', '--list')}")
    file = open_model(name, report=report)
    if file.window.steers:
        require_steering(file, data_set)
        require_raw_frame(file)


def _survey_of(laps: list[str], report: Report) -> Survey:
    recording = load_recordings(laps, warn=False)
    report(recording.account())
    return make_survey(recording)


def _road_of(exam: Exam, survey: Survey | None, trains: bool, report: Report) -> tuple[Course, Recording | None, str]:
    """The road to drive, the frames for the errors, and the words that complete "Scored on ..."."""
    track = TrackCourse(exam.track) if exam.track else None
    survey = _survey_of(exam.test_laps, report) if exam.test_laps else survey
    if not survey:
        assert track
        return track, None, track.name
    recording, part, driven = survey.recording, "all", ""
    if not exam.test_laps and (trains or exam.held_out):
        rows = split_by_stretches(recording, exam.held_out or TrainSettings.held_out, spare=survey.is_spare).validation
        recording, part = recording.select(rows), "the held-out stretches"
        # The held-out stretches alone are too short for a verdict, so a trained network drives a lap.
        survey = survey.about_a_lap() if trains else survey.within(rows)
        driven = "a lap that includes the training frames" if trains and not survey.why_no_replay() else ""
    frames = f"{part} of {', '.join(survey.recording.names)} ({len(recording):,} frames)"
    driven = track.name if track else driven
    scored_on = f"{frames} for the errors, and driven on {driven}" if driven else frames
    return track or ReplayCourse(survey, recording), recording, scored_on
