import argparse
import json
import sys
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from ghostlap.cli import EXIT_INTERRUPTED
from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.cli.recipe_options import add_train_options, read_train_settings
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.comparison import plot, stand, table
from ghostlap.files import check_output, writing
from ghostlap.importing.their_files import open_model as inspect_model
from ghostlap.importing.their_files import require_raw_frame
from ghostlap.networks.catalogue import ARCHITECTURES
from ghostlap.pilot import load_compiled, require_steering
from ghostlap.recordings.load import data_set_of
from ghostlap.recordings.route import survey
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.split import split_by_stretches
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.presets import fitted_to, with_preset
from ghostlap.training.run import train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument(
        "--models", nargs="+", required=True, metavar="MODEL", help="networks' names to train, or model files to take"
    )
    parser.add_argument(
        "--test", nargs="+", metavar="REC", help="score on all of these, not on REC's held-out stretches"
    )
    parser.add_argument(
        "-o", "--output", type=Path, default="comparison", help="a folder for what is made (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    add_train_options(parser)


def run(arguments: argparse.Namespace) -> int:
    report = partial(print, file=sys.stderr if arguments.json else sys.stdout)
    data_set, models = data_set_of([*arguments.recordings, *(arguments.test or ())]), dict.fromkeys(arguments.models)
    settings, chart = read_train_settings(arguments, data_set), arguments.output / "comparison.png"
    if arguments.arch:
        raise GhostlapError("Name the networks after --models, and drop --arch.")
    for model in models:
        if model in ARCHITECTURES:
            fitted_to(
                settings.preprocessing or Preprocessing(),
                ARCHITECTURES[model],
                with_preset(settings, ARCHITECTURES[model], data_set),
            )
        elif not Path(model).exists():
            raise GhostlapError(f"{model} is neither a file nor a network. See: python model.py --list")
        elif not ((file := inspect_model(model)).info and file.info.window.target == "acceleration"):
            require_steering(file, data_set)
            require_raw_frame(file)
    check_output(chart, ".png")
    to_train = [model for model in models if model in ARCHITECTURES]
    paths = {model: arguments.output / f"{model}.h5" if model in to_train else Path(model) for model in models}
    if not to_train and (arguments.weights or set(settings.typed) - {"held_out"}):
        raise GhostlapError("Files are taken as they are, so the training options would do nothing. Drop them.")
    if to_train or not arguments.test:
        route = survey(read_recordings(arguments))
        held_out = split_by_stretches(route.recording, settings.fit.held_out).validation
        course = ReplayCourse(route.within(held_out), route.recording.select(held_out))
    if arguments.test:
        recording = read_recordings(arguments, arguments.test)
        course = ReplayCourse(survey(recording), recording)
    for name in to_train:
        report(f"\nTraining {name}.")
        weights, own = arguments.weights, replace(settings, fit=replace(settings.fit, arch=name))
        if not ARCHITECTURES[name].backbone:
            weights, own = None, replace(own, fit=replace(own.fit, backbone="frozen"))
        if train(route, paths[name], own, weights=weights, report=report, progress=True).interrupted:
            return EXIT_INTERRUPTED

    from ghostlap.networks.model_file import count_parameters

    standings = []
    for name, path in paths.items():
        report(f"Scoring {name}.")
        standings.append(stand(name, load_compiled(path), count_parameters(inspect_model(path)), course))
    plot(standings, chart)
    as_json = json.dumps([asdict(standing) for standing in standings], indent=2)
    with writing(chart.with_suffix(".json")) as scratch:
        scratch.write_text(as_json, encoding="utf-8")
    print(as_json if arguments.json else "\n" + "\n".join(table(standings)))
    report(f"Wrote {chart} and {chart.with_suffix('.json')}")
    return 0
