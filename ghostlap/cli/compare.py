import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ghostlap.api.comparing import score_for_comparison
from ghostlap.api.evaluating import Evaluation
from ghostlap.api.training import train
from ghostlap.cli import EXIT_INTERRUPTED
from ghostlap.cli.options import given_options
from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.cli.train_options import add_train_options
from ghostlap.commands import command
from ghostlap.errors import BrokenInstall, GhostlapError
from ghostlap.evaluation.comparison import Row, ranked
from ghostlap.files import check_output, writing
from ghostlap.importing.their_files import open_model, require_raw_frame
from ghostlap.networks.catalogue import ARCHITECTURES
from ghostlap.pilot import load_model, require_steering
from ghostlap.recordings.data_sets import DataSet
from ghostlap.recordings.load import data_set_of
from ghostlap.reports.charts import save_chart
from ghostlap.reports.comparison import comparison_chart, listed, notes, tables, winners
from ghostlap.reports.terminal import print_wrapped
from ghostlap.road.survey import make_survey
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.planning import design
from ghostlap.training.settings import TrainSettings
from ghostlap.training.split import split_by_stretches


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument(
        "--models",
        nargs="+",
        required=True,
        metavar="MODEL",
        help="networks' names or .py files to train, or model files to take",
    )
    parser.add_argument(
        "--test",
        nargs="+",
        metavar="REC",
        help="score on all of these (default: all of REC, or its held-out stretches if a network is trained)",
    )
    parser.add_argument(
        "-o", "--output", type=Path, default="comparison", help="a folder for what is made (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    add_train_options(parser, shown={"epochs", "recipe", "seed", "held_out"})


def run(arguments: argparse.Namespace) -> int:
    report = partial(print, file=sys.stderr if arguments.json else sys.stdout)
    data_set, chart = data_set_of([*arguments.recordings, *(arguments.test or ())]), arguments.output / "comparison.png"
    if arguments.arch or arguments.parent or arguments.folds:
        raise GhostlapError("Name the networks and the files after --models, and drop --arch, --from and --folds.")
    settings = TrainSettings(**(given := given_options(arguments, TrainSettings)))
    if not any(map(_is_network, arguments.models)) and (arguments.weights or given.keys() - {"held_out"}):
        raise GhostlapError("Files are taken as they are, so the training options would do nothing. Drop them.")
    paths = {
        name: arguments.output / f"{Path(name).stem}.h5" if _is_network(name) else Path(name)
        for name in arguments.models
    }
    entries = _Entries(paths, report)
    for name in list(entries.paths):
        with entries.trying(name):
            if _is_network(name):
                design(**_options_for(name, given))
            else:
                _check_file(name, data_set)
    check_output(chart, ".png")
    if len({path.resolve() for path in entries.paths.values()}) < len(entries.paths):
        raise GhostlapError("Two of these models would have the same file. Rename one, or choose another -o.")

    test = make_survey(read_recordings(arguments, arguments.test)) if arguments.test else None
    to_train, held_out, trial = list(filter(_is_network, entries.paths)), None, None
    survey = test if test and not to_train else make_survey(read_recordings(arguments))
    for name in to_train:
        report(f"\nTraining {name}.")
        with entries.trying(name):
            weights = arguments.weights if _has_backbone(name) else None
            # A network that stopped after a short first try would not be compared fairly.
            options = _options_for(name, given)
            result = train(survey, entries.paths[name], weights=weights, in_full=True, report=report, **options)
            if result.interrupted:
                return EXIT_INTERRUPTED
            held_out = held_out or result.held_out
            if isinstance(result.evaluation, Evaluation) and result.evaluation.drive:
                assert result.evaluation.course.survey
                trial = trial or ReplayCourse(result.evaluation.course.survey, result.held_out.examples)
    if held_out is None and "held_out" in given:
        rows = split_by_stretches(survey.recording, settings.held_out).validation
        held_out = ReplayCourse(survey.within(rows), survey.recording.select(rows))
    whole = test or survey
    course = held_out if held_out and not test else ReplayCourse(whole, whole.recording)
    part = "the held-out stretches" if course is held_out else "all"
    scored_on = f"{part} of {', '.join(whole.recording.names)} ({len(course.examples):,} frames)"
    if trial and not test:
        # The held-out stretches alone are too short for a verdict. The trial's errors are still taken on them.
        course, scored_on = trial, f"{scored_on} for the errors, and driven on a lap that includes the training frames"

    standings, headlines = _standings(entries, course)
    save_chart(comparison_chart(standings, scored_on), chart)
    as_json = json.dumps([asdict(standing) | {"verdict": headlines[standing.name]} for standing in standings], indent=2)
    with writing(chart.with_suffix(".json")) as scratch:
        scratch.write_text(as_json, encoding="utf-8")
    if arguments.json:
        print(as_json)
    else:
        print("", f"Scored on {scored_on}.", "\n\n".join(map(str, tables(standings))), "", sep="\n")
        for note in notes(standings, course.survey.why_no_replay()):
            print_wrapped(note)
    left_out = [f"Left out: {listed(entries.left_out)}. The reason is given above."] if entries.left_out else []
    report("", *left_out, *winners(standings), f"Wrote {chart} and {chart.with_suffix('.json')}", sep="\n")
    return 0


@dataclass
class _Entries:
    """The models that are still in the comparison. One that fails is left out, and the rest go on."""

    paths: dict[str, Path]
    report: Callable[..., None]
    left_out: list[str] = field(default_factory=list)

    @contextmanager
    def trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except GhostlapError as error:
            if isinstance(error, BrokenInstall) or len(self.paths) == 1:
                raise
            del self.paths[name]
            self.left_out.append(name)
            self.report(f"Leaving out {name}. {error}")


def _is_network(name: str) -> bool:
    return name in ARCHITECTURES or name.endswith(".py")


def _has_backbone(name: str) -> bool:
    return name in ARCHITECTURES and bool(ARCHITECTURES[name].backbone)


def _options_for(name: str, given: dict[str, Any]) -> dict[str, Any]:
    return given | {"model": name} | ({} if _has_backbone(name) else {"backbone": None})


def _check_file(name: str, data_set: DataSet) -> None:
    if not Path(name).exists():
        raise GhostlapError(f"{name} is neither a file nor a network. See: {command('model', '--list')}")
    if not ((file := open_model(name)).info and file.info.window.target == "acceleration"):
        require_steering(file, data_set)
        require_raw_frame(file)


def _standings(entries: _Entries, course: ReplayCourse) -> tuple[list[Row], dict[str, str | None]]:
    from ghostlap.networks.model_file import count_parameters

    rows, headlines = [], {}
    for name, path in list(entries.paths.items()):
        entries.report(f"Scoring {name}.")
        with entries.trying(name):
            row, headlines[name] = score_for_comparison(
                name, load_model(path), count_parameters(open_model(path)), course
            )
            rows.append(row)
    return ranked(rows), headlines
