"""The options that say how samples are made and learned, which several commands share."""

import argparse
from dataclasses import replace
from pathlib import Path

from ghostlap.cli.options import add_settings, given_options, read_settings
from ghostlap.errors import GhostlapError
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.samples.augment import AugmentSettings
from ghostlap.samples.balance import BalanceSettings
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.viewpoints import ViewpointSettings
from ghostlap.training.settings import CLASSIC, VIEWPOINTS, FitSettings, StopSettings, TrainSettings

_CLASSIC_MOVES = {"rotation_deg", "vertical_shift_px"}


def add_recipe_options(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "pictures", Preprocessing, AugmentSettings)
    add_settings(parser, f"the {VIEWPOINTS} recipe", ViewpointSettings)
    add_settings(parser, f"the {CLASSIC} recipe (any of these selects it)", BalanceSettings)


def read_recipe_options(
    arguments: argparse.Namespace, fit: FitSettings, data_set: DataSet = SIMULATOR
) -> TrainSettings:
    """An option of one recipe selects that recipe, so that none is ignored in silence."""
    wanted = {fit.recipe} - {None}
    if given_options(arguments, BalanceSettings) or _CLASSIC_MOVES & given_options(arguments, AugmentSettings).keys():
        wanted.add(CLASSIC)
    if given_options(arguments, ViewpointSettings):
        wanted.add(VIEWPOINTS)
    if len(wanted) > 1:
        raise GhostlapError(f"These options mix the {CLASSIC} and {VIEWPOINTS} recipes. Keep to one; see --help.")
    pictures = given_options(arguments, Preprocessing)
    groups = (Preprocessing, AugmentSettings, ViewpointSettings, BalanceSettings)
    return TrainSettings(
        fit=replace(fit, recipe=next(iter(wanted), None)),
        viewpoints=read_settings(arguments, ViewpointSettings),
        balance=read_settings(arguments, BalanceSettings),
        augment=read_settings(arguments, AugmentSettings),
        preprocessing=Preprocessing.for_data(data_set, **pictures) if pictures else None,
        typed=tuple(name for group in groups for name in given_options(arguments, group)),
    )


def add_train_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, metavar="FOLDER", help="read ImageNet weights here, and not online")
    add_settings(parser, "training", FitSettings, StopSettings)
    add_recipe_options(parser)


def read_train_settings(arguments: argparse.Namespace, data_set: DataSet = SIMULATOR) -> TrainSettings:
    settings = read_recipe_options(arguments, read_settings(arguments, FitSettings), data_set)
    typed = (*settings.typed, *given_options(arguments, FitSettings), *given_options(arguments, StopSettings))
    return replace(settings, stop=read_settings(arguments, StopSettings), typed=typed)
