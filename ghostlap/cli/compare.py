import argparse
import re
import shlex
import sys
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from ghostlap.api.comparing import Exam, Variant, compare
from ghostlap.cli import EXIT_INTERRUPTED
from ghostlap.cli.evaluate import add_conditions, read_conditions
from ghostlap.cli.options import add_settings, given_options, read_settings
from ghostlap.cli.train_options import add_train_options, read_request, report_unused_files
from ghostlap.errors import GhostlapError
from ghostlap.networks.catalogue import ARCHITECTURES
from ghostlap.reports.comparison import listed
from ghostlap.reports.terminal import print_wrapped
from ghostlap.sim.track import TrackSettings
from ghostlap.training.planning import Request
from ghostlap.training.settings import TrainSettings, check_given

_MOST_SEEDS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", nargs="*", metavar="REC", help="recorded laps; model files need only --track")
    parser.add_argument(
        "--models",
        nargs="+",
        required=True,
        metavar="MODEL",
        help="model files to take, or networks' names and .py files to train. "
        'In quotes, a network may have options of its own: "pilotnet --recipe classic"',
    )
    parser.add_argument(
        "--seeds", type=int, metavar="N", help="train each network with this many seeds, and give the spread"
    )
    parser.add_argument(
        "--test",
        nargs="+",
        default=[],
        metavar="REC",
        help="score on all of these (default: all of REC, or its held-out stretches if a network is trained)",
    )
    parser.add_argument(
        "-o", "--output", type=Path, default="comparison", help="a folder for what is made (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    add_settings(parser, "drive a built-in track, and not a replay", TrackSettings)
    add_conditions(parser)
    add_train_options(parser, shown={"epochs", "recipe", "seed", "held_out"})


def run(arguments: argparse.Namespace) -> int:
    report = partial(print, file=sys.stderr if arguments.json else sys.stdout)
    track = read_settings(arguments, TrackSettings) if given_options(arguments, TrackSettings) else None
    check_given(given_options(arguments, TrainSettings))
    exam = Exam(arguments.test, track, read_conditions(arguments), arguments.held_out)
    comparison = compare(_read_variants(arguments), arguments.recordings, exam, arguments.output, report)
    if comparison is None:
        report("Repeat the command to go on. The finished runs are kept.")
        return EXIT_INTERRUPTED
    if arguments.json:
        print(comparison.to_json())
    else:
        print()
        print_wrapped(comparison.heading)
        print("", *comparison.tables, sep="\n\n", end="\n\n")
        for note in comparison.notes:
            print_wrapped(note)
    report("", *comparison.winners, sep="\n")
    report(f"Wrote {listed(list(map(str, comparison.save(arguments.output / 'comparison.png'))))}")
    return 0


def _read_variants(arguments: argparse.Namespace) -> list[Variant]:
    """An option that no variant would use is refused."""
    if arguments.arch or arguments.parent:
        raise GhostlapError('Name the networks after --models, as in: --models pilotnet "--from model.h5".')
    if arguments.seeds is not None and not 1 <= arguments.seeds <= _MOST_SEEDS:
        raise GhostlapError(f"--seeds is {arguments.seeds}. Choose from 1 to {_MOST_SEEDS}.")
    variants = [_read_variant(text, arguments) for text in dict.fromkeys(arguments.models)]
    requests = [request for variant in variants for request in variant.requests]
    for_training = given_options(arguments, TrainSettings).keys() - {"held_out"} or arguments.weights or arguments.seeds
    trains = any(variant.requests or variant.problem for variant in variants)
    if for_training and not trains:
        raise GhostlapError("Files are taken as they are, so the training options would do nothing. Drop them.")
    if (arguments.weights or arguments.backbone) and not any(request.architecture.backbone for request in requests):
        raise GhostlapError("None of these networks has ImageNet layers. Drop --weights and --backbone.")
    if not arguments.recordings and (trains or arguments.held_out):
        raise GhostlapError("Name the recorded laps, before --models.")
    if not (arguments.recordings or arguments.test or given_options(arguments, TrackSettings)):
        raise GhostlapError("Name the recorded laps before --models, or a built-in track with --track.")
    if requests:
        report_unused_files("augment", "balance")
    return variants


def _read_variant(text: str, shared: argparse.Namespace) -> Variant:
    # The options begin at the first two hyphens, so a file's name may hold spaces.
    name, *options = re.split(r"(?:^|\s+)(?=--)", text.strip(), maxsplit=1)
    is_network = name in ARCHITECTURES or name.endswith(".py")
    if not is_network and (not options or Path(text).is_file()):
        return Variant(text)
    if name and not is_network:
        advice = f'To train a model\'s file further, write "--from {name} {options[0]}".'
        raise GhostlapError(f'{name} is not a network, so "{text}" cannot be trained. {advice}')
    # With no name it is the default network, or that of its own --arch or --from.
    own = _OwnOptions(text).read("".join(options), shared)
    if name and own.arch:
        raise GhostlapError(f'"{text}" names two networks. Drop --arch.')
    if own.folds:
        raise GhostlapError("compare scores one model for each seed. Drop --folds, or use it with train.py.")
    own.arch = name or own.arch
    first_seed = own.seed or 0
    seeds = range(first_seed, first_seed + shared.seeds) if (shared.seeds or 1) > 1 else [own.seed]
    try:
        return Variant(text, [_request(own, shared, seed) for seed in seeds])
    except GhostlapError as error:
        return Variant(text, problem=error)


def _request(own: argparse.Namespace, shared: argparse.Namespace, seed: int | None) -> Request:
    """A network that stopped early would not be compared fairly, so each trains in full."""
    arguments = copy(own)
    arguments.seed = seed
    if read_request(arguments, own.weights).architecture.backbone:
        arguments.weights = own.weights or shared.weights
        arguments.backbone = own.backbone or shared.backbone
    return replace(read_request(arguments, arguments.weights), in_full=True, keeps_held_out=True)


class _OwnOptions(argparse.ArgumentParser):
    """Those of train.py, within one variant's quotes. They win over the ones that all variants share."""

    def __init__(self, variant: str) -> None:
        super().__init__(variant, add_help=False)
        add_train_options(self, shown=())

    def read(self, options: str, shared: argparse.Namespace) -> argparse.Namespace:
        start = argparse.Namespace(**vars(shared) | {"weights": None, "backbone": None})
        try:
            # On Windows a backslash is part of a path.
            return self.parse_args(shlex.split(options.replace("\\", "/")), start)
        except ValueError as error:
            self.error(str(error))

    def error(self, message: str) -> NoReturn:
        raise GhostlapError(f'Cannot read "{self.prog}": {message}. A network takes the options of train.py.')
