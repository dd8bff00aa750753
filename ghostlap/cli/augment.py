import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ghostlap.cli.options import add_settings, read_settings, whole_number
from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.files import check_output
from ghostlap.samples.augment import AugmentSettings
from ghostlap.samples.balance import BalanceSettings
from ghostlap.samples.batches import classic_epoch
from ghostlap.samples.contact_sheet import draw_contact_sheet
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.settings import Settings, setting


@dataclass(frozen=True)
class SheetSettings(Settings):
    count: int = setting(24, "how many samples to draw", (1, 400))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument("-o", "--output", type=Path, default="augment.png", help="(default: %(default)s)")
    parser.add_argument("--seed", type=whole_number, default=0, help="another seed draws other samples")
    add_settings(parser, "the sheet", SheetSettings)
    add_settings(parser, "balancing", BalanceSettings)
    add_settings(parser, "pictures", Preprocessing, AugmentSettings)


def run(arguments: argparse.Namespace) -> None:
    count = read_settings(arguments, SheetSettings).count
    preprocessing = read_settings(arguments, Preprocessing)
    balancing, augmenting = (
        read_settings(arguments, BalanceSettings),
        read_settings(arguments, AugmentSettings),
    )
    check_output(arguments.output, ".png")
    rng = np.random.default_rng(arguments.seed)
    epoch = classic_epoch(read_recordings(arguments), preprocessing, balancing, augmenting, rng)
    draw_contact_sheet(epoch, count, rng, arguments.output)
    print(f"Wrote {arguments.output}")
