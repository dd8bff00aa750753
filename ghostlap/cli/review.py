import argparse
from functools import partial
from pathlib import Path

from ghostlap.cli import accept_ctrl_c
from ghostlap.cli.import_options import add_import_options, read_import_options
from ghostlap.cli.options import add_settings, read_settings
from ghostlap.cli.reading import add_recordings
from ghostlap.errors import GhostlapError
from ghostlap.pilot import load_model, require_steering
from ghostlap.recordings.load import data_set_of
from ghostlap.server.page_server import PageAddress
from ghostlap.server.review import Review
from ghostlap.server.review_server import serve_review


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument("--model", type=Path, metavar="FILE", help="also show where this model steers differently")
    add_import_options(parser)
    add_settings(parser, "network", PageAddress)


def run(arguments: argparse.Namespace) -> None:
    accept_ctrl_c()
    address = read_settings(arguments, PageAddress)
    model = None
    if arguments.model:
        check = partial(require_steering, data_set=data_set_of(arguments.recordings))
        model = load_model(arguments.model, print, check, read_import_options(arguments))
    elif read_import_options(arguments):
        raise GhostlapError("--recording, --preprocess and --lambda describe a model. Add --model, or drop them.")
    serve_review(Review(arguments.recordings, model), address)
