import argparse
import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from ghostlap.cli import EXIT_INTERRUPTED
from ghostlap.cli.options import given_options
from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.cli.train_options import add_train_options
from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.comparison import plot, score_for_comparison, table
from ghostlap.files import check_output, writing
from ghostlap.foreign.their_files import open_model, require_raw_frame
from ghostlap.networks.catalogue import ARCHITECTURES
from ghostlap.pilot import load_compiled, require_steering
from ghostlap.recordings.load import data_set_of
from ghostlap.recordings.route import survey
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.planning import design
from ghostlap.training.run import train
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
        "--test", nargs="+", metavar="REC", help="score on all of these, not on REC's held-out stretches"
    )
    parser.add_argument(
        "-o", "--output", type=Path, default="comparison", help="a folder for what is made (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    add_train_options(parser, shown={"epochs", "recipe", "seed", "held_out"})


def run(arguments: argparse.Namespace) -> int:
    report = partial(print, file=sys.stderr if arguments.json else sys.stdout)
    data_set, models = data_set_of([*arguments.recordings, *(arguments.test or ())]), dict.fromkeys(arguments.models)
    given, chart = given_options(arguments, TrainSettings), arguments.output / "comparison.png"
    if arguments.arch or arguments.parent or arguments.folds:
        raise GhostlapError("Name the networks and the files after --models, and drop --arch, --from and --folds.")
    to_train: dict[str, dict[str, Any]] = {}
    paths = {}
    for model in models:
        if model in ARCHITECTURES or model.endswith(".py"):
            has_backbone = model in ARCHITECTURES and ARCHITECTURES[model].backbone
            own = given | {"model": model} | ({} if has_backbone else {"backbone": None})
            design(**own)
            to_train[model] = own | {"weights": arguments.weights if has_backbone else None}
            paths[model] = arguments.output / f"{Path(model).stem}.h5"
        elif not Path(model).exists():
            raise GhostlapError(f"{model} is neither a file nor a network. See: {command('model', '--list')}")
        else:
            paths[model] = Path(model)
            if not ((file := open_model(model)).info and file.info.window.target == "acceleration"):
                require_steering(file, data_set)
                require_raw_frame(file)
    check_output(chart, ".png")
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise GhostlapError("Two of these models would have the same file. Rename one, or choose another -o.")
    if not to_train and (arguments.weights or given.keys() - {"held_out"}):
        raise GhostlapError("Files are taken as they are, so the training options would do nothing. Drop them.")
    if to_train or not arguments.test:
        route = survey(read_recordings(arguments))
        held_out = split_by_stretches(route.recording, TrainSettings(**given).held_out).validation
        course = ReplayCourse(route.within(held_out), route.recording.select(held_out))
    if arguments.test:
        recording = read_recordings(arguments, arguments.test)
        course = ReplayCourse(survey(recording), recording)
    for name, options in to_train.items():
        report(f"\nTraining {name}.")
        if train(route, paths[name], report=report, **options).interrupted:
            return EXIT_INTERRUPTED

    from ghostlap.networks.model_file import count_parameters

    standings = []
    for name, path in paths.items():
        report(f"Scoring {name}.")
        standings.append(score_for_comparison(name, load_compiled(path), count_parameters(open_model(path)), course))
    plot(standings, chart)
    as_json = json.dumps([asdict(standing) for standing in standings], indent=2)
    with writing(chart.with_suffix(".json")) as scratch:
        scratch.write_text(as_json, encoding="utf-8")
    print(as_json if arguments.json else "\n" + "\n".join(table(standings)))
    report(f"Wrote {chart} and {chart.with_suffix('.json')}")
    return 0
