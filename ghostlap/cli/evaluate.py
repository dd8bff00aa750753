import argparse
import json
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from ghostlap.api.evaluating import Evaluation, evaluate_on, replay_of
from ghostlap.cli.import_options import add_import_options, read_import_options
from ghostlap.cli.options import add_settings, given_options, read_settings
from ghostlap.cli.reading import read_recordings
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.acceleration import score_acceleration
from ghostlap.evaluation.assessment import ReplaySettings
from ghostlap.evaluation.closed_loop import Conditions
from ghostlap.evaluation.open_loop import PAPER_SMOOTHING
from ghostlap.files import check_output
from ghostlap.networks.model_file import MODEL_SUFFIXES, ModelFile
from ghostlap.parallel import progress
from ghostlap.pilot import Model, load_model, require_steering
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.driving_log import LOG_NAME
from ghostlap.recordings.load import data_set_of
from ghostlap.reports.series import Series
from ghostlap.reports.terminal import print_acceleration, print_evaluation, print_next_step, print_series
from ghostlap.sim.perturbations import KINDS, Perturbation
from ghostlap.sim.track import TRACK_NAMES, TrackSettings, expand_track_names
from ghostlap.sim.track_world import TrackCourse

_DEFAULT_REPORT = Path("report.html")
_DEFAULT_FILM = "evaluation.mp4"
_DEFAULT_TABLE = "frames.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file, such as model.h5")
    parser.add_argument("recordings", nargs="*", metavar="REC", help="recordings to replay; or use --track")
    parser.add_argument(
        "-o", "--output", "--report", type=Path, help=f"the report (default: {_DEFAULT_REPORT}, or none with --json)"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--sweep", action="store_true", help="find how much of each condition it survives")
    parser.add_argument(
        "--video", nargs="?", const=_DEFAULT_FILM, metavar="FILE.mp4", help="film the run (default name: %(const)s)"
    )
    parser.add_argument(
        "--paper-smoothing",
        nargs="?",
        const=str(PAPER_SMOOTHING),
        metavar="FACTOR",
        help="smooth the predictions before their errors are taken, as the papers do (default factor: %(const)s)",
    )
    parser.add_argument(
        "--csv", nargs="?", const=_DEFAULT_TABLE, metavar="FILE.csv", help="list every frame (default name: %(const)s)"
    )
    parser.add_argument(
        "--track", action="append", help=f"{TRACK_NAMES}. It may be repeated, and take seeds such as random:1-20"
    )
    add_settings(parser, "replay", ReplaySettings)
    add_settings(parser, "built-in track", TrackSettings, leave_out="track")
    add_conditions(parser)
    add_import_options(parser)


def add_conditions(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "conditions", Conditions)
    parser.add_argument(
        "--perturb",
        action="append",
        metavar="KIND:STRENGTH",
        help=f"spoil the frames with {', '.join(KINDS)}, at a strength from 0 to 1. It may be repeated",
    )


def read_conditions(arguments: argparse.Namespace) -> Conditions:
    perturb = Perturbation.of(",".join(arguments.perturb)) if arguments.perturb else None
    return replace(read_settings(arguments, Conditions), perturb=perturb)


def run(arguments: argparse.Namespace) -> None:
    _sort_out_optional_values(arguments)
    tracks = expand_track_names(arguments.track or ())
    arguments.track = tracks[0] if tracks else None
    conditions, replay, track = _read_settings(arguments)
    report = arguments.output or (None if arguments.json else _DEFAULT_REPORT)
    for path, suffix in ((report, ".html"), (arguments.video, ".mp4"), (arguments.csv, ".csv")):
        if path:
            check_output(path, suffix)
    model = _load(arguments)
    for_film = bool(arguments.video) and len(tracks) <= 1
    evaluate = partial(
        evaluate_on, model, conditions=conditions, replay=replay, sweep=arguments.sweep, for_film=for_film
    )
    if not model.window.steers:
        _evaluate_acceleration(model, arguments)
    elif arguments.recordings:
        _show(evaluate(replay_of(read_recordings(arguments))), report, arguments)
    elif len(tracks) > 1:
        names = progress(tracks, None if arguments.json else "Driving", "tracks")
        _show_series({name: evaluate(TrackCourse(replace(track, track=name))) for name in names}, report, arguments)
    else:
        _show(evaluate(TrackCourse(track)), report, arguments)


def _read_settings(arguments: argparse.Namespace) -> tuple[Conditions, ReplaySettings, TrackSettings]:
    """They are checked before the model is opened."""
    conditions = read_conditions(arguments)
    if bool(arguments.recordings) == bool(given_options(arguments, TrackSettings)):
        raise GhostlapError("Name recordings to replay, or a built-in track (--track, --laps, --light), but not both.")
    if not arguments.recordings and arguments.limit_m is not None:
        raise GhostlapError("--limit is for replays. A built-in track is judged by its road's edge, so drop it.")
    if not arguments.recordings and arguments.paper_smoothing is not None:
        raise GhostlapError("--paper-smoothing is for recordings. On a built-in track, use --smoothing.")
    replay = ReplaySettings(arguments.limit_m, arguments.paper_smoothing)
    return conditions, replay, read_settings(arguments, TrackSettings)


def _load(arguments: argparse.Namespace) -> Model:
    data_set = data_set_of(arguments.recordings) if arguments.recordings else SIMULATOR

    def check(model: Model | ModelFile) -> None:
        if model.window.steers or not arguments.recordings:
            require_steering(model, data_set)

    report = (lambda _: None) if arguments.json else print
    return load_model(arguments.model, report, check, read_import_options(arguments))


def _show(evaluation: Evaluation, report: Path | None, arguments: argparse.Namespace) -> None:
    if evaluation.drive is None and (arguments.sweep or arguments.video):
        print("With no replay there is nothing to sweep or film.", file=sys.stderr)
    written = _save(evaluation, report, arguments.video if evaluation.drive else None, arguments.csv)
    if arguments.json:
        print(json.dumps(evaluation.to_dict(), indent=2))
        return
    print(f"{arguments.model} on {evaluation.course.name}")
    print_evaluation(evaluation)
    print(f"Wrote {written}. Open the report in a browser: it explains every figure.")
    print_next_step(evaluation)


def _show_series(by_track: dict[str, Evaluation], report: Path | None, arguments: argparse.Namespace) -> None:
    series = Series(by_track)
    written = _save(series, report, arguments.video, arguments.csv)
    if arguments.json:
        print(json.dumps([{"track": track, **each.to_dict()} for track, each in by_track.items()], indent=2))
        return
    print_series(series)
    print(f"Wrote {written}. Open the report in a browser: it shows each drive, with its advice.")


def _save(result: Evaluation | Series, report: Path | None, film: Path | None, table: Path | None) -> str:
    """Returns the names of the files."""
    savers = ((report, result.save_report), (film, result.film), (table, result.save_csv))
    return " and ".join(os.fspath(save(path)) for path, save in savers if path)


def _sort_out_optional_values(arguments: argparse.Namespace) -> None:
    """--video, --csv and --paper-smoothing need no value, so the word after one may be a recording or the model."""
    strays = []
    has_road = arguments.recordings or given_options(arguments, TrackSettings)
    if arguments.video is not None:
        film = Path(arguments.video)
        is_input = film.is_dir() or film.suffix.lower() in (".zip", ".csv", *MODEL_SUFFIXES) or not has_road
        if is_input and film.suffix != ".mp4":
            strays.append(arguments.video)
            film = Path(_DEFAULT_FILM)
        arguments.video = film
    if arguments.csv is not None:
        table = Path(arguments.csv)
        # A log must never be written over.
        is_log = table.name == LOG_NAME or (table.is_file() and not has_road and arguments.csv != _DEFAULT_TABLE)
        if is_log or table.is_dir() or table.suffix.lower() in (".zip", *MODEL_SUFFIXES):
            strays.append(arguments.csv)
            table = Path(_DEFAULT_TABLE)
        arguments.csv = table
    if arguments.paper_smoothing is not None:
        try:
            arguments.paper_smoothing = float(arguments.paper_smoothing)
        except ValueError:
            if not Path(arguments.paper_smoothing).exists():
                problem = f"{arguments.paper_smoothing} is neither a number for --paper-smoothing nor a recording"
                raise GhostlapError(f"{problem}. Give a factor such as {PAPER_SMOOTHING}, or check the name.") from None
            strays.append(arguments.paper_smoothing)
            arguments.paper_smoothing = PAPER_SMOOTHING
    for word in strays:
        if Path(word).suffix in MODEL_SUFFIXES:
            word, arguments.model = str(arguments.model), Path(word)
        arguments.recordings = [word, *arguments.recordings]


def _evaluate_acceleration(model: Model, arguments: argparse.Namespace) -> None:
    names = ("output", "sweep", "video", "csv", "perturb", "paper_smoothing", "limit_m")
    if any(getattr(arguments, name) for name in names) or given_options(arguments, Conditions):
        raise GhostlapError(f"{arguments.model} predicts acceleration, so it gets only its errors. Drop the options.")
    scores = score_acceleration(model, read_recordings(arguments))
    if arguments.json:
        print(json.dumps(scores.to_dict(), indent=2))
    else:
        print_acceleration(scores)
