import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from ghostlap.api.evaluating import Evaluation
from ghostlap.api.training import TrainResult, train_as_requested
from ghostlap.cli import EXIT_INTERRUPTED
from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.cli.train_options import add_train_options, read_request, report_unused_files
from ghostlap.commands import command
from ghostlap.files import check_output
from ghostlap.networks.model_file import MODEL_SUFFIXES
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.reports.readings import held_out_remark
from ghostlap.reports.terminal import print_acceleration, print_evaluation, print_next_step, print_wrapped


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument("-o", "--output", type=Path, default="model.h5", help="the model file (default: %(default)s)")
    parser.add_argument(
        "--resume",
        action="store_true",
        help="fail unless a stopped run can go on; repeating its command resumes it anyway",
    )
    as_json = parser.add_argument(
        "--json", action="store_true", help="print the result as JSON, and all else on standard error"
    )
    add_train_options(
        parser,
        shown={"parent", "arch", "recipe", "epochs", "learning_rate", "batch_size", "seed", "held_out"},
        own=[as_json],
    )


def run(arguments: argparse.Namespace) -> int:
    with redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        result = _train(arguments)
    if arguments.json:
        print(json.dumps(result.to_dict(), indent=2))
    return EXIT_INTERRUPTED if result.interrupted else 0


def _train(arguments: argparse.Namespace) -> TrainResult:
    # Reading laps takes a while, so the options are checked first.
    request = read_request(arguments, arguments.weights, arguments.resume)
    check_output(arguments.output, *MODEL_SUFFIXES)
    if arguments.script is None:
        network = () if arguments.arch or arguments.parent else ("build_model",)
        report_unused_files(*network, "augment", "balance")
    result = train_as_requested(request, read_recordings(arguments), arguments.output)
    if not result.is_saved:
        print("This worker is done. The chief writes the model.")
    elif result.interrupted:
        folds = " Finished folds will train again." if arguments.folds else ""
        print(f"Repeat the command to go on training.{folds}")
    else:
        _print_result(result)
    return result


def _print_result(result: TrainResult) -> None:
    evaluation = result.evaluation
    steers = result.info.window.steers
    if result.folds:
        _print_folds(result, result.info.data_set.steering_unit if steers else "m/s^2")
    elif isinstance(evaluation, Evaluation):
        print_evaluation(evaluation, held_out_remark(result.info.training))
    elif evaluation:
        print_acceleration(evaluation)
    if result.progress:
        print_wrapped(result.progress.sentence)

    if not steers:
        print(f"Next: {command('drive', 'STEERING_MODEL', '--throttle-model', result.path)}")
    elif result.info.data_set != SIMULATOR or not isinstance(evaluation, Evaluation):
        print(f"Next: {command('evaluate', result.path, 'OTHER_LAPS')}")
    else:
        print_next_step(evaluation)


def _print_folds(result: TrainResult, unit: str) -> None:
    rmse = np.sqrt([(fold.answers.mse, fold.answers.straight_mse) for fold in result.folds if fold.answers])
    print(f"\nHeld-out RMSE, in {unit}")
    for fold, (own, of_zero) in zip(result.folds, rmse, strict=True):
        print(f"  {fold.path.name:34}{own:.4f}; always answering 0, {of_zero:.4f}")
    print(f"  {f'Mean of the {len(rmse)} folds':34}{rmse[:, 0].mean():.4f}, deviation {rmse[:, 0].std(ddof=1):.4f}")
    print(f"{result.path} learned from all rows. The mean over the folds is the fair estimate of its error.")
