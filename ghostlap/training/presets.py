"""The settings that a network and a data set bring with them."""

from dataclasses import fields, replace
from typing import Any

from ghostlap.errors import GhostlapError
from ghostlap.networks.architecture import Architecture, Preset
from ghostlap.networks.papers import AS_RECORDED
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.samples.preprocessing import IMAGENET, Preprocessing
from ghostlap.training.settings import DEFAULT_PRESET, TrainSettings

_GROUPS = ("fit", "stop", "viewpoints", "balance", "augment")


def preset_of(architecture: Architecture, name: str) -> Preset:
    if name == DEFAULT_PRESET:
        return architecture.default
    if name not in architecture.papers:
        choices = ", ".join([DEFAULT_PRESET, *architecture.papers])
        raise GhostlapError(f"{architecture.name} has no preset {name!r}. Choose one of: {choices}.")
    return architecture.papers[name]


def with_preset(settings: TrainSettings, architecture: Architecture, data_set: DataSet) -> TrainSettings:
    """Fill in whatever the caller left at its default."""
    # A real car's wheel is not tapped like a key, so its zeros and its small angles need no balancing.
    preset = ({} if data_set == SIMULATOR else AS_RECORDED) | preset_of(architecture, settings.fit.preset)

    def filled(group: Any) -> Any:
        left_alone = (spec.name for spec in fields(group) if getattr(group, spec.name) == spec.default)
        return replace(group, **{name: preset[name] for name in left_alone if name in preset.keys() - settings.typed})

    return replace(settings, **{name: filled(getattr(settings, name)) for name in _GROUPS})


def fitted_to(preprocessing: Preprocessing, architecture: Architecture, settings: TrainSettings) -> Preprocessing:
    """With the size and the colours that the network needs."""
    changes: dict[str, Any] = {}
    if settings.fit.input_px:
        changes["height_px"], changes["width_px"] = settings.fit.input_px
    colour_was_chosen = "colour" in settings.typed or preprocessing.colour != Preprocessing.colour
    if architecture.backbone:
        if colour_was_chosen and preprocessing.colour != IMAGENET["colour"]:
            raise GhostlapError(f"{architecture.name} has ImageNet weights, which need RGB. Drop --colour.")
        changes |= IMAGENET
    elif not colour_was_chosen:
        changes["colour"] = preset_of(architecture, settings.fit.preset).get("colour", preprocessing.colour)
    return replace(preprocessing, **changes)
