import argparse
from dataclasses import replace
from pathlib import Path

from ghostlap.cli import EXIT_INTERRUPTED
from ghostlap.cli.options import add_settings, read_settings
from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.cli.recipe_options import add_recipe_options, read_recipe_options
from ghostlap.cli.scoring import print_tables, print_verdict
from ghostlap.evaluation import evaluate
from ghostlap.files import check_output
from ghostlap.pilot import load_compiled
from ghostlap.training.run import MODEL_SUFFIXES, train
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
    add_recipe_options(parser)


def read_train_settings(arguments: argparse.Namespace) -> TrainSettings:
    settings = read_recipe_options(arguments, read_settings(arguments, FitSettings))
    return replace(settings, stop=read_settings(arguments, StopSettings))


def run(arguments: argparse.Namespace) -> int:
    settings = read_train_settings(arguments)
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
    print(f"Wrote {arguments.output}, {result.plots[0]} and {result.plots[1]}")
    if result.previous_model:
        print(f"The model that was there is now {result.previous_model}")
    if result.interrupted:
        print(f"Held-out MSE {result.held_out_mse:.4f}; always steering straight {result.straight_mse:.4f}.")
        print("Repeat the command to go on training.")
        return EXIT_INTERRUPTED
    print("\nTrying it on the held-out road.")
    evaluation = evaluate(load_compiled(arguments.output), result.held_out)
    print_tables(evaluation)
    print_verdict(evaluation.verdict)
    print(f"Next: python drive.py {arguments.output}")
    return 0
