"""What a run keeps of the way in which its parent model was trained."""

from typing import Any

from ghostlap.errors import GhostlapError
from ghostlap.networks.architecture import Preset
from ghostlap.networks.inspection import ModelFile
from ghostlap.training.settings import CLASSIC, RECIPES, VIEWPOINTS, PictureSettings, TrainSettings, names_in

# These come with the network, or belong to one run on one computer.
_NOT_KEPT = names_in(PictureSettings) | {"arch", "preset", "backbone", "activation", "dropout"}
_NOT_KEPT |= {"stop_loss", "folds", "precision"}
_FOR_ANY_RECIPE = {"seed", "batch_size", "loss", "held_out"}
# A model that can already drive needs less time, and large steps would undo what it knows.
_FINE_TUNING: Preset = {"epochs": 2, "learning_rate": 1e-3}
# Releases before 0.3.0 stored their settings in groups, with these defaults filled in. Nobody chose them.
_FORMER_DEFAULTS: Preset = {
    "patience": 6,
    "samples_per_epoch": 10_000,
    "lighting": 1.0,
    "zero_drop": 0.95,
    "outlier_limit": 1.0,
    "trim": 3.0,
    "flip_share": 1.0,
    "shift_share": 0.5,
    "shift_px": 25.0,
    "shift_steering_per_px": 0.004,
    "brightness": 0.4,
    "shadow_share": 0.5,
    "rotation_deg": 1.5,
    "vertical_shift_px": 4.0,
    "blur_share": 0.1,
}


def settings_of(parent: ModelFile, given: dict[str, Any]) -> Preset:
    """Its recipe, and those of its settings that are not `given`. An import and anywhere.h5 have none."""
    training = parent.info.training if parent.info else {}
    # The first release had only the classic recipe, and did not name it.
    stored, recipe = training.get("settings"), training.get("recipe", CLASSIC)
    if not isinstance(stored, dict) or recipe not in RECIPES:
        return {}
    if groups := [group for group in stored.values() if isinstance(group, dict)]:
        stored = {name: it for group in groups for name, it in group.items() if it != _FORMER_DEFAULTS.get(name)}
    names = names_in(TrainSettings) - _NOT_KEPT - given.keys()
    if given.get("optimiser", stored.get("optimiser")) != stored.get("optimiser"):
        names.discard("learning_rate")
    kept = {name: value for name, value in stored.items() if name in names and value is not None} | {"recipe": recipe}
    try:
        TrainSettings(**kept)
    except GhostlapError as error:
        raise GhostlapError(f"A setting in {parent.path} cannot be kept, so give it yourself. {error}") from error
    return kept


def retraining_preset(recipe: str, preset: Preset, of_parent: Preset) -> Preset:
    """The network's preset, with the parent's settings over it where they suit this recipe."""
    if of_parent.get("recipe") != recipe:
        of_parent = {name: value for name, value in of_parent.items() if name in _FOR_ANY_RECIPE}
    if recipe != VIEWPOINTS:
        return preset | of_parent
    values = _FINE_TUNING | preset | of_parent
    return values | {name: min(values[name], most) for name, most in _FINE_TUNING.items()}
