import argparse
import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from ghostlap.cli.options import add_settings, given_options, read_settings
from ghostlap.cli.reading import read_recordings
from ghostlap.cli.scoring import print_tables, print_verdict
from ghostlap.errors import GhostlapError
from ghostlap.evaluation import Conditions, evaluate
from ghostlap.evaluation.sweep import sweep
from ghostlap.files import check_output
from ghostlap.pilot import BadOutput, load_compiled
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
    add_settings(parser, "replay", ReplaySettings)
    add_settings(parser, "built-in track", TrackSettings)
    add_settings(parser, "conditions", Conditions)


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
    limit_m = read_settings(arguments, ReplaySettings).limit_m
    model = load_compiled(arguments.model, (lambda _: None) if arguments.json else print)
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
    if evaluation.trace is None and (arguments.sweep or arguments.video):
        print("With no replay there is nothing to sweep or film.", file=sys.stderr)
    if arguments.sweep and evaluation.trace:
        evaluation = replace(evaluation, margins=sweep(model, course, conditions))
    if report:
        from ghostlap.evaluation.report import write_report

        write_report(evaluation, arguments.model.name, report)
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
