import argparse
import sys
from functools import partial
from pathlib import Path

from ghostlap.api.comparing import compare
from ghostlap.cli import EXIT_INTERRUPTED
from ghostlap.cli.options import given_options
from ghostlap.cli.reading import add_recordings
from ghostlap.cli.train_options import add_train_options
from ghostlap.errors import GhostlapError
from ghostlap.reports.comparison import listed, notes, tables, winners
from ghostlap.reports.terminal import print_wrapped
from ghostlap.training.settings import TrainSettings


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
    if arguments.arch or arguments.parent or arguments.folds:
        raise GhostlapError("Name the networks and the files after --models, and drop --arch, --from and --folds.")
    report = partial(print, file=sys.stderr if arguments.json else sys.stdout)
    given = given_options(arguments, TrainSettings)
    result = compare(
        arguments.models, arguments.recordings, arguments.test, arguments.output, given, arguments.weights, report
    )
    if result is None:
        return EXIT_INTERRUPTED
    if arguments.json:
        print(result.to_json())
    else:
        print(f"\nScored on {result.scored_on}.")
        print(*tables(result.rows), sep="\n\n", end="\n\n")
        for note in notes(result.rows, result.course.why_not_drivable()):
            print_wrapped(note)
    report()
    if result.left_out:
        report(f"Left out: {listed(result.left_out)}. The reason is given above.")
    report(*winners(result.rows), sep="\n")
    report(f"Wrote {result.chart} and {result.chart.with_suffix('.json')}")
    return 0
