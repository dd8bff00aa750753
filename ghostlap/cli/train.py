import argparse
import math
from pathlib import Path

from ghostlap.cli import EXIT_INTERRUPTED
from ghostlap.cli.options import add_settings, given_options, read_settings
from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.files import check_output
from ghostlap.pilot import load_compiled
from ghostlap.samples.augment import AugmentSettings
from ghostlap.samples.balance import BalanceSettings
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.training.run import MODEL_SUFFIXES, TrainResult, train
from ghostlap.training.settings import FitSettings, StopSettings, TrainSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument("-o", "--output", type=Path, default="model.h5", help="(default: %(default)s)")
    parser.add_argument("--from", dest="parent", type=Path, metavar="MODEL", help="retrain this model")
    parser.add_argument(
        "--resume",
        action="store_true",
        help="fail unless a stopped run can go on; repeating its command resumes it anyway",
    )
    add_settings(parser, "training", FitSettings, StopSettings)
    add_settings(parser, "balancing", BalanceSettings)
    add_settings(parser, "pictures", Preprocessing, AugmentSettings)


def run(arguments: argparse.Namespace) -> int:
    settings = TrainSettings(
        read_settings(arguments, FitSettings),
        read_settings(arguments, StopSettings),
        read_settings(arguments, BalanceSettings),
        read_settings(arguments, AugmentSettings),
        read_settings(arguments, Preprocessing) if given_options(arguments, Preprocessing) else None,
    )
    check_output(arguments.output, *MODEL_SUFFIXES)
    result = train(
        read_recordings(arguments),
        arguments.output,
        settings,
        parent=arguments.parent,
        must_resume=arguments.resume,
        report=print,
        progress=True,
    )
    _print_result(result, arguments.output)
    if result.interrupted:
        print("Repeat the command to go on training.")
        return EXIT_INTERRUPTED
    load_compiled(arguments.output, print)
    print(f"Next: python drive.py {arguments.output}")
    return 0


def _print_result(result: TrainResult, output: Path) -> None:
    print(f"\nError on {len(result.split.validation):,} held-out rows:      MSE    RMSE")
    for name, loss in (
        ("this model", result.held_out_mse),
        ("always steering straight", result.straight_mse),
    ):
        print(f"  {name:26}{loss:8.4f}{math.sqrt(loss):8.4f}")
    if result.validation_rows_seen:
        print(f"The parent model was trained on {result.validation_rows_seen:,} of those rows, which flatters it.")
    print(f"Wrote {output}, {result.plots[0]} and {result.plots[1]}")
    if result.previous_model:
        print(f"The model that was there is now {result.previous_model}")
