"""Several models on the same road: each is checked, trained if it is a network, and scored."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ghostlap.api.evaluating import Evaluation, evaluate
from ghostlap.api.training import TrainResult, train_as_requested
from ghostlap.commands import command
from ghostlap.errors import BrokenInstall, GhostlapError
from ghostlap.evaluation.acceleration import score_acceleration
from ghostlap.evaluation.comparison import Row, acceleration_row, latency_ms, ranked, steering_row
from ghostlap.evaluation.open_loop import frames_trained_on
from ghostlap.files import check_output, writing
from ghostlap.importing import open_model, require_raw_frame
from ghostlap.networks.catalogue import ARCHITECTURES
from ghostlap.pilot import load_model, require_steering
from ghostlap.recordings import load_recordings
from ghostlap.recordings.data_sets import DataSet
from ghostlap.recordings.load import data_set_of
from ghostlap.reports.charts import save_chart
from ghostlap.reports.comparison import comparison_chart
from ghostlap.road.survey import Survey, make_survey
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.planning import Request, make_request
from ghostlap.training.run import Report
from ghostlap.training.settings import Given, TrainSettings
from ghostlap.training.split import split_by_stretches


@dataclass(frozen=True)
class Comparison:
    # The best first.
    rows: list[Row]
    # By name, for the models that steer.
    headlines: dict[str, str]
    left_out: list[str]
    course: ReplayCourse
    # Completes "Scored on ...".
    scored_on: str
    chart: Path

    def to_json(self) -> str:
        return json.dumps([asdict(row) | {"verdict": self.headlines.get(row.name)} for row in self.rows], indent=2)


def compare(
    models: list[str],
    laps: list[str],
    test_laps: list[str] | None,
    folder: Path,
    given: Given,
    weights: Path | None,
    report: Report,
) -> Comparison | None:
    """`given` are the training settings. The chart and its JSON go into the folder. None if training was stopped."""
    data_set = data_set_of([*laps, *(test_laps or ())])
    settings = TrainSettings(**given)
    if not any(map(_is_network, models)) and (weights or given.keys() - {"held_out"}):
        raise GhostlapError("Files are taken as they are, so the training options would do nothing. Drop them.")
    entries = _Entries(models, folder, report)
    requests = entries.check(given, weights, data_set)
    chart = folder / "comparison.png"
    check_output(chart, ".png")

    test = _survey_of(test_laps, report) if test_laps else None
    survey = test if test and not requests else _survey_of(laps, report)
    results = entries.train(requests, survey)
    if any(result.interrupted for result in results):
        return None
    if test:
        course, scored_on = _all_of(test)
    elif results or "held_out" in given:
        course, scored_on = _held_out_of(survey, results, settings.held_out)
    else:
        course, scored_on = _all_of(survey)

    rows = ranked(entries.score(course))
    comparison = Comparison(rows, entries.headlines, entries.left_out, course, scored_on, chart)
    save_chart(comparison_chart(rows, scored_on), chart)
    with writing(chart.with_suffix(".json")) as scratch:
        scratch.write_text(comparison.to_json(), encoding="utf-8")
    return comparison


class _Entries:
    """The models that are still in the comparison. One that fails is left out, and the rest go on."""

    def __init__(self, names: list[str], folder: Path, report: Report) -> None:
        self._paths = {name: folder / f"{Path(name).stem}.h5" if _is_network(name) else Path(name) for name in names}
        self._report = report
        self.left_out: list[str] = []
        self.headlines: dict[str, str] = {}

    def check(self, given: Given, weights: Path | None, data_set: DataSet) -> dict[str, Request]:
        """Returns how to train each network."""
        requests = {}
        for name in list(self._paths):
            with self._trying(name):
                if _is_network(name):
                    requests[name] = _request_for(name, given, weights)
                else:
                    _check_file(name, data_set)
        if len({path.resolve() for path in self._paths.values()}) < len(self._paths):
            raise GhostlapError("Two of these models would have the same file. Rename one, or choose another -o.")
        return requests

    def train(self, requests: dict[str, Request], survey: Survey) -> list[TrainResult]:
        results: list[TrainResult] = []
        for name, each in requests.items():
            self._report(f"\nTraining {name}.")
            with self._trying(name):
                check_output(self._paths[name], ".h5")
                results.append(train_as_requested(each, survey, self._paths[name], self._report))
                if results[-1].interrupted:
                    break
        return results

    def score(self, course: ReplayCourse) -> list[Row]:
        rows = []
        for name in list(self._paths):
            self._report(f"Scoring {name}.")
            with self._trying(name):
                rows.append(self._row_of(name, course))
        return rows

    def _row_of(self, name: str, course: ReplayCourse) -> Row:
        # Keras is slow to import, so the quick refusals have come first.
        from ghostlap.networks.saving import count_parameters

        model = load_model(self._paths[name])
        if model.window.steers:
            evaluation = evaluate(model, course)
            self.headlines[name] = evaluation.verdict.headline
            row = steering_row(name, evaluation)
        else:
            row = acceleration_row(name, score_acceleration(model, course.examples))
        trained = frames_trained_on(model, course.examples)
        record = model.info.training if model.info else None
        return replace(
            row,
            parameters=count_parameters(open_model(self._paths[name])),
            latency_ms=latency_ms(model, course.examples),
            training_s=record.seconds if record else None,
            trained_share=None if trained is None else trained / len(course.examples),
        )

    @contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except GhostlapError as error:
            if isinstance(error, BrokenInstall) or len(self._paths) == 1:
                raise
            del self._paths[name]
            self.left_out.append(name)
            self._report(f"Leaving out {name}. {error}")


def _is_network(name: str) -> bool:
    return name in ARCHITECTURES or name.endswith(".py")


def _request_for(name: str, given: Given, weights: Path | None) -> Request:
    """A network that stopped after a short first try would not be compared fairly, so each trains in full."""
    if name in ARCHITECTURES and ARCHITECTURES[name].backbone:
        return make_request(name, weights=weights, in_full=True, **given)
    without_backbone = {setting: value for setting, value in given.items() if setting != "backbone"}
    return make_request(name, in_full=True, **without_backbone)


def _check_file(name: str, data_set: DataSet) -> None:
    if not Path(name).exists():
        raise GhostlapError(f"{name} is neither a file nor a network. See: {command('model', '--list')}")
    file = open_model(name)
    if file.window.steers:
        require_steering(file, data_set)
        require_raw_frame(file)


def _survey_of(laps: list[str], report: Report) -> Survey:
    recording = load_recordings(laps, warn=False)
    report(recording.account())
    return make_survey(recording)


def _all_of(survey: Survey) -> tuple[ReplayCourse, str]:
    recording = survey.recording
    return ReplayCourse(survey, recording), f"all of {', '.join(recording.names)} ({len(recording):,} frames)"


def _held_out_of(survey: Survey, results: list[TrainResult], share: float) -> tuple[ReplayCourse, str]:
    if results:
        course = results[0].held_out
    else:
        rows = split_by_stretches(survey.recording, share).validation
        course = ReplayCourse(survey.within(rows), survey.recording.select(rows))
    scored_on = f"the held-out stretches of {', '.join(survey.recording.names)} ({len(course.examples):,} frames)"
    for result in results:
        # The held-out stretches alone are too short for a verdict, so the lap that training drove is taken.
        trial = result.evaluation
        if isinstance(trial, Evaluation) and trial.drive and trial.course.survey:
            scored_on += " for the errors, and driven on a lap that includes the training frames"
            return ReplayCourse(trial.course.survey, result.held_out.examples), scored_on
    return course, scored_on
