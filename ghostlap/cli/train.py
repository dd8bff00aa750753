import argparse
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.cli import EXIT_INTERRUPTED
from ghostlap.cli.options import add_settings, read_settings
from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.cli.recipe_options import add_train_options, read_train_settings
from ghostlap.cli.scoring import print_acceleration, print_tables, print_verdict
from ghostlap.errors import GhostlapError
from ghostlap.evaluation import evaluate
from ghostlap.evaluation.acceleration import score_acceleration
from ghostlap.files import check_output, writing
from ghostlap.networks.inspection import MODEL_SUFFIXES
from ghostlap.pilot import load_compiled
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.load import data_set_of
from ghostlap.recordings.route import survey
from ghostlap.settings import Settings, setting
from ghostlap.training.folds import cross_validate
from ghostlap.training.run import TrainResult, train
from ghostlap.training.settings import TrainSettings


@dataclass(frozen=True)
class FoldSettings(Settings):
    folds: int | None = setting(None, "train this many times, holding out other stretches each time", (2, 10))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument("-o", "--output", type=Path, default="model.h5", help="(default: %(default)s)")
    parser.add_argument("--from", dest="parent", type=Path, metavar="MODEL", help="retrain this model")
    parser.add_argument(
        "--resume",
        action="store_true",
        help="fail unless a stopped run can go on; repeating its command resumes it anyway",
    )
    add_train_options(parser)
    add_settings(parser, "cross-validation", FoldSettings)


def run(arguments: argparse.Namespace) -> int:
    folds = read_settings(arguments, FoldSettings).folds
    settings = read_train_settings(arguments, data_set_of(arguments.recordings))
    check_output(arguments.output, *MODEL_SUFFIXES)
    options = {"weights": arguments.weights, "report": print, "progress": True}
    if folds:
        return _cross_validate(arguments, folds, settings, options)
    recording = read_recordings(arguments)
    result = train(
        recording, arguments.output, settings, parent=arguments.parent, must_resume=arguments.resume, **options
    )
    if not result.plots:
        print("This worker is done. The chief writes the model.")
        return EXIT_INTERRUPTED if result.interrupted else 0
    print(f"Wrote {arguments.output}, {result.plots[0]} and {result.plots[1]}")
    if result.interrupted:
        print(f"Held-out MSE {result.held_out_mse:.4f}; always answering 0, {result.straight_mse:.4f}.")
        print("Repeat the command to go on training.")
        return EXIT_INTERRUPTED
    _try_it(arguments.output, result)
    return 0


def _try_it(path: Path, result: TrainResult) -> None:
    print("\nTrying it on the held-out road.")
    model = load_compiled(path)
    if model.window.target == "acceleration":
        print_acceleration(score_acceleration(model, result.held_out.examples))
        print(f"Next: python drive.py STEERING_MODEL --throttle-model {path}")
        return
    evaluation = evaluate(model, result.held_out)
    print_tables(evaluation)
    if result.info.data_set == SIMULATOR:
        print_verdict(evaluation.verdict)
        print(f"Next: python drive.py {path}")
    else:
        print(f"Next: python evaluate.py {path} OTHER_DATA")


def _cross_validate(arguments: argparse.Namespace, folds: int, settings: TrainSettings, options: dict[str, Any]) -> int:
    if arguments.parent or arguments.resume or arguments.held_out:
        raise GhostlapError("--folds trains each model afresh, on its own split. Drop --from, --resume and --held-out.")
    results = dict(cross_validate(survey(read_recordings(arguments)), arguments.output, folds, settings, **options))
    last = list(results.values())[-1]
    if last.interrupted or not last.plots:
        return EXIT_INTERRUPTED if last.interrupted else 0
    rmse = np.sqrt([(result.held_out_mse, result.straight_mse) for result in results.values()])
    unit = last.info.data_set.steering_unit if last.info.window.target == "steering" else "m/s^2"
    print(f"\nHeld-out RMSE, in {unit}")
    for path, (own, of_zero) in zip(results, rmse, strict=True):
        print(f"  {path.name:34}{own:.4f}; always answering 0, {of_zero:.4f}")
    print(f"  {f'Mean of the {folds} folds':34}{rmse[:, 0].mean():.4f}, deviation {rmse[:, 0].std(ddof=1):.4f}")
    best = list(results)[int(np.argmin(rmse[:, 0] / (rmse[:, 1] + 1e-12)))]
    with writing(arguments.output) as scratch:
        shutil.copyfile(best, scratch)
    print(f"Wrote {arguments.output}, a copy of {best.name}. Expect the mean error of it, not that fold's own.")
    return 0
