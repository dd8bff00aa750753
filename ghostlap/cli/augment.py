import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ghostlap.cli.options import add_settings, read_settings, whole_number
from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.cli.recipe_options import add_recipe_options, read_recipe_options
from ghostlap.files import check_output
from ghostlap.recordings.load import data_set_of
from ghostlap.recordings.route import survey
from ghostlap.samples.contact_sheet import draw_contact_sheet
from ghostlap.samples.split import Split
from ghostlap.settings import Settings, setting
from ghostlap.training.recipes import choose_recipe
from ghostlap.training.settings import RECIPES, FitSettings


@dataclass(frozen=True)
class SheetSettings(Settings):
    count: int = setting(24, "how many samples to draw", (1, 400))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument("-o", "--output", type=Path, default="augment.png", help="(default: %(default)s)")
    parser.add_argument("--seed", type=whole_number, default=0, help="another seed draws other samples")
    add_settings(parser, "the sheet", SheetSettings)
    parser.add_argument("--recipe", choices=RECIPES, help="(default: the one that train.py would use)")
    add_recipe_options(parser)


def run(arguments: argparse.Namespace) -> None:
    count = read_settings(arguments, SheetSettings).count
    settings = read_recipe_options(arguments, FitSettings(recipe=arguments.recipe), data_set_of(arguments.recordings))
    check_output(arguments.output, ".png")
    route, rng = survey(read_recordings(arguments)), np.random.default_rng(arguments.seed)
    every_row = np.ones(len(route.recording), bool)
    recipe = choose_recipe(route, Split(every_row, every_row), settings)
    print(recipe.summary)
    draw_contact_sheet(recipe.epoch(rng, None), count, rng, arguments.output)
    print(f"Wrote {arguments.output}")
