"""The options for someone else's model, which `model`, `drive`, `evaluate` and `review` share."""

import argparse

from ghostlap.errors import GhostlapError
from ghostlap.importing import ImportOptions
from ghostlap.importing.steps import FORM


def add_import_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("someone else's model")
    group.add_argument(
        "--recording", metavar="REC", help="laps on which to find its preprocessing, or to check what you state"
    )
    group.add_argument("--preprocess", metavar="STEPS", help=f'state what its script did, as in "{FORM}"')
    group.add_argument(
        "--lambda",
        dest="lambdas",
        action="append",
        default=[],
        metavar="LAYER=STEPS",
        help="state what a layer of code does, where ghostlap cannot read that",
    )


def read_import_options(arguments: argparse.Namespace) -> ImportOptions:
    if any("=" not in each for each in arguments.lambdas):
        raise GhostlapError('--lambda takes a layer\'s name and its steps, as in "LAYER=resize HEIGHTxWIDTH".')
    lambdas = dict(each.split("=", 1) for each in arguments.lambdas)
    return ImportOptions(arguments.recording, arguments.preprocess, lambdas)
