import argparse
import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from ghostlap.cli.options import add_settings, given_options, read_settings
from ghostlap.cli.reading import read_recordings
from ghostlap.cli.scoring import print_acceleration, print_tables, print_verdict
from ghostlap.errors import GhostlapError
from ghostlap.evaluation import Conditions, evaluate
from ghostlap.evaluation.acceleration import score_acceleration
from ghostlap.evaluation.open_loop import PAPER_SMOOTHING
from ghostlap.evaluation.sweep import sweep
from ghostlap.files import check_output
from ghostlap.importing.options import add_foreign_options, ready_to_use
from ghostlap.networks.inspection import ModelFile
from ghostlap.pilot import BadOutput, CompiledModel, load_compiled, require_steering
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.load import data_set_of
from ghostlap.recordings.route import survey
from ghostlap.settings import Settings, setting
from ghostlap.sim.replay import DEFAULT_LIMIT_M, ReplayCourse
from ghostlap.sim.track_world import TrackCourse, TrackSettings

_DEFAULT_REPORT = Path("report.html")


@dataclass(frozen=True)
class ReplaySettings(Settings):
    limit_m: float = setting(
        DEFAULT_LIMIT_M, "count an intervention this far from the recorded line", (0.1, 6), flag="--limit"
    )


def share(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most 1")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file, such as model.h5")
    parser.add_argument("recordings", nargs="*", metavar="REC", help="recordings to replay; or use --track")
    parser.add_argument(
        "-o", "--output", "--report", type=Path, help=f"the report (default: {_DEFAULT_REPORT}, or none with --json)"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--sweep", action="store_true", help="find how much of each condition it survives")
    parser.add_argument(
        "--video", type=Path, nargs="?", const="evaluation.mp4", help="film the run (default name: %(const)s)"
    )
    parser.add_argument(
        "--paper-smoothing",
        type=share,
        nargs="?",
        const=PAPER_SMOOTHING,
        metavar="FACTOR",
        help="smooth the predictions before their errors are taken, as the papers do (default factor: %(const)s)",
    )
    add_settings(parser, "replay", ReplaySettings)
    add_settings(parser, "built-in track", TrackSettings)
    add_settings(parser, "conditions", Conditions)
    add_foreign_options(parser)


def run(arguments: argparse.Namespace) -> None:
    conditions = read_settings(arguments, Conditions)
    report = arguments.output or (None if arguments.json else _DEFAULT_REPORT)
    if report:
        check_output(report, ".html")
    if arguments.video:
        check_output(arguments.video, ".mp4")
    if bool(arguments.recordings) == bool(given_options(arguments, TrackSettings)):
        raise GhostlapError("Name recordings to replay, or a built-in track (--track, --laps, --light), but not both.")
    if given_options(arguments, ReplaySettings) and not arguments.recordings:
        raise GhostlapError("--limit is for replays. A built-in track is judged by its road's edge, so drop it.")
    if arguments.paper_smoothing and not arguments.recordings:
        raise GhostlapError("--paper-smoothing is for recordings. On a built-in track, use --smoothing.")
    limit_m = read_settings(arguments, ReplaySettings).limit_m
    data_set = data_set_of(arguments.recordings) if arguments.recordings else SIMULATOR

    def check(file: ModelFile) -> None:
        if not (arguments.recordings and file.info and file.info.window.target == "acceleration"):
            require_steering(file, data_set)

    model = load_compiled(
        ready_to_use(arguments.model, arguments), (lambda _: None) if arguments.json else print, check
    )
    if model.window.target == "acceleration":
        _evaluate_acceleration(model, arguments)
        return
    course: ReplayCourse | TrackCourse
    if arguments.recordings:
        recording = read_recordings(arguments)
        course = ReplayCourse(survey(recording), recording, limit_m)
    else:
        course = TrackCourse(read_settings(arguments, TrackSettings))

    try:
        evaluation = evaluate(model, course, conditions)
    except BadOutput as error:
        raise GhostlapError(f"{arguments.model} cannot be scored: on some frame, {error}. Train it again.") from error
    if arguments.paper_smoothing:
        evaluation = replace(
            evaluation, open_loop=evaluation.open_loop.smoothed(arguments.paper_smoothing, recording.runs())
        )
    if evaluation.trace is None and (arguments.sweep or arguments.video):
        print("With no replay there is nothing to sweep or film.", file=sys.stderr)
    if arguments.sweep and evaluation.trace:
        evaluation = replace(evaluation, margins=sweep(model, course, conditions))
    if report:
        from ghostlap.evaluation.attention_maps import attention_maps
        from ghostlap.evaluation.report import write_report

        write_report(evaluation, arguments.model.name, report, attention_maps(model, course.examples))
    film = arguments.video if evaluation.trace else None
    if film:
        from ghostlap.film.films import film_closed_loop

        film_closed_loop(model, course, conditions, film)
    if arguments.json:
        print(json.dumps(evaluation.to_dict(), indent=2))
        return
    print(f"{arguments.model} on {course.name}")
    print_tables(evaluation)
    print_verdict(evaluation.verdict)
    print(f"Wrote {report} and {film}" if film else f"Wrote {report}")


def _evaluate_acceleration(model: CompiledModel, arguments: argparse.Namespace) -> None:
    if any(
        (arguments.output, arguments.sweep, arguments.video, arguments.paper_smoothing, arguments.limit_m)
    ) or given_options(arguments, Conditions):
        raise GhostlapError(f"{arguments.model} predicts acceleration, so it gets only its errors. Drop the options.")
    scores = score_acceleration(model, read_recordings(arguments))
    if arguments.json:
        print(json.dumps(scores.to_dict(), indent=2))
    else:
        print_acceleration(scores)
