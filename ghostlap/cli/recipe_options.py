"""The options that say how samples are made, which `train` and `augment` share."""

import argparse
from dataclasses import replace

from ghostlap.cli.options import add_settings, given_options, read_settings
from ghostlap.errors import GhostlapError
from ghostlap.samples.augment import AugmentSettings
from ghostlap.samples.balance import BalanceSettings
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.viewpoints import ViewpointSettings
from ghostlap.training.settings import CLASSIC, VIEWPOINTS, FitSettings, TrainSettings

_CLASSIC_MOVES = {"rotation_deg", "vertical_shift_px"}


def add_recipe_options(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "pictures", Preprocessing, AugmentSettings)
    add_settings(parser, f"the {VIEWPOINTS} recipe", ViewpointSettings)
    add_settings(parser, f"the {CLASSIC} recipe (any of these selects it)", BalanceSettings)


def read_recipe_options(arguments: argparse.Namespace, fit: FitSettings) -> TrainSettings:
    """An option of one recipe selects that recipe, so that none is ignored in silence."""
    wanted = {fit.recipe} - {None}
    if given_options(arguments, BalanceSettings) or _CLASSIC_MOVES & given_options(arguments, AugmentSettings).keys():
        wanted.add(CLASSIC)
    if given_options(arguments, ViewpointSettings):
        wanted.add(VIEWPOINTS)
    if len(wanted) > 1:
        raise GhostlapError(f"These options mix the {CLASSIC} and {VIEWPOINTS} recipes. Keep to one; see --help.")
    return TrainSettings(
        fit=replace(fit, recipe=next(iter(wanted), None)),
        viewpoints=read_settings(arguments, ViewpointSettings),
        balance=read_settings(arguments, BalanceSettings),
        augment=read_settings(arguments, AugmentSettings),
        preprocessing=read_settings(arguments, Preprocessing) if given_options(arguments, Preprocessing) else None,
    )
