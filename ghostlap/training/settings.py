"""Every setting of a training run. They are resolved once: defaults, the preset or the parent, then what was given."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ghostlap.errors import GhostlapError
from ghostlap.networks.catalogue import DEFAULT_ARCHITECTURE, DEFAULT_PRESET, Architecture
from ghostlap.networks.papers import AS_RECORDED, Preset
from ghostlap.networks.training_record import FULL_EPOCHS, TrainingRecord, is_keras_object
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.samples.preprocessing import COLOURS
from ghostlap.settings import Settings, option_name, setting

if TYPE_CHECKING:
    import keras

# The settings that the user gave, by their field names.
Given = dict[str, Any]

VIEWPOINTS, CLASSIC = RECIPES = ("viewpoints", "classic")
LOSSES = ("mse", "rmse", "mae")
OPTIMISERS = ("muon", "adam")
_INPUT_SIDES_PX = range(32, 513)
_LEARNING_RATES = {VIEWPOINTS: {"muon": 3e-3, "adam": 1e-3}, CLASSIC: {"muon": 2e-3, "adam": 1e-3}}
# Where the classic recipe differs from the defaults below, and from those in the user's three files.
_CLASSIC_DEFAULTS: Preset = {
    "epochs": 30,
    "patience": 6,
    "optimiser": "adam",
    "schedule": "constant",
    "activation": "relu",
    "dropout": 0.3,
    "shift_px": 25.0,
    "brightness": 0.4,
    "shadow_share": 0.5,
    "lighting": 0.0,
}


@dataclass(frozen=True)
class FitSettings(Settings):
    arch: str = setting(DEFAULT_ARCHITECTURE, "the network: a name from model.py --list, or your own .py file")
    preset: str = setting(DEFAULT_PRESET, "default suits a laptop; paper trains the network as its paper did")
    recipe: str | None = setting(None, "how samples are made (default: viewpoints, if the laps allow)", choices=RECIPES)
    epochs: int | None = setting(
        None,
        "the most epochs (default: until there is little to gain; 30 for classic; else 2 with --from)",
        (1, 10_000),
    )
    patience: int | None = setting(
        None, "stop after this many epochs with no better model, and keep the best; classic has 6", (1, 10_000)
    )
    stop_loss: float | None = setting(None, "stop once the validation loss is this low", (0, 4))
    seed: int = setting(0, "the same seed gives the same model", (0, 2**32 - 1))
    batch_size: int = setting(32, "samples in each step", (1, 2048))
    optimiser: str = setting("muon", "the classic recipe has adam", choices=OPTIMISERS)
    learning_rate: float | None = setting(
        None, "the step size (default: 0.003; 0.001 with --from or adam; 0.002 for muon in classic)", (1e-7, 1)
    )
    schedule: str = setting(
        "cosine", "of the learning rate; the classic recipe has constant", choices=("cosine", "constant", "steps")
    )
    loss: str = setting("mse", "what training makes small", choices=LOSSES)
    dropout: float | None = setting(None, "passed to build_model; the classic recipe has 0.3", (0, 0.9))
    activation: str | None = None
    held_out: float = setting(0.2, "share of the rows kept for validation", (0.01, 0.5))
    folds: int | None = setting(None, "cross-validate with this many folds, then train on all rows", (2, 10))
    backbone: str = setting("frozen", "whether ImageNet's layers learn too", choices=("frozen", "trained"))
    precision: str | None = setting(
        None, "mixed is 16-bit, for a GPU (default: full, or bfloat16 where it is quicker)", choices=("full", "mixed")
    )


@dataclass(frozen=True)
class PictureSettings(Settings):
    crop_top_px: int | None = setting(
        None, "rows of sky to cut off (default: by the laps)", (0, 460), flag="--crop-top"
    )
    crop_bottom_px: int | None = setting(
        None, "rows of bonnet to cut off (default: 25)", (0, 460), flag="--crop-bottom"
    )
    colour: str | None = setting(None, "the colour space that the network sees (default: yuv)", choices=tuple(COLOURS))
    input_size: str | None = setting(None, "the network's picture, as HEIGHTxWIDTH (default: the network's own)")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.input_size is not None and self.input_px is None:
            raise GhostlapError(
                f"--input-size is {self.input_size!r}. Write it like 66x200, with sides from "
                f"{_INPUT_SIDES_PX[0]} to {_INPUT_SIDES_PX[-1]}."
            )

    @property
    def input_px(self) -> tuple[int, int] | None:
        found = re.fullmatch(r"(\d{1,4})[xX](\d{1,4})", self.input_size or "")
        if found and all(int(side) in _INPUT_SIDES_PX for side in found.groups()):
            return int(found[1]), int(found[2])
        return None


@dataclass(frozen=True)
class BalanceSettings(Settings):
    """None leaves the value that is written in balance.py."""

    zero_drop: float | None = setting(None, "share of the samples with no steering to drop", (0, 1))
    outlier_limit: float | None = setting(None, "drop labels larger than this", (0.01, 1))
    trim: float | None = setting(None, "cap each bin at this many times the mean bin; 0 for no cap", (0, 100))


@dataclass(frozen=True)
class AugmentSettings(Settings):
    """None leaves the value that is written in augment.py."""

    flip_share: float | None = setting(None, "mirrored samples for each one that is not", (0, 1))
    shift_share: float | None = setting(None, "share of the pictures that are shifted sideways", (0, 1))
    shift_px: float | None = setting(None, "the largest sideways shift; the classic recipe has 25", (0, 100))
    shift_steering_per_px: float | None = setting(None, "steering added for each pixel of shift", (0, 0.05))
    rotation_deg: float | None = setting(None, "the largest rotation", (0, 30))
    vertical_shift_px: float | None = setting(None, "the largest shift up or down", (0, 50))
    brightness: float | None = setting(None, "the largest change of brightness, as a share", (0, 0.95))
    shadow_share: float | None = setting(None, "share of the pictures that get a shadow", (0, 1))
    blur_share: float | None = setting(None, "share of the pictures that are blurred", (0, 1))
    lighting: float | None = setting(None, "strength of the changes of light; the classic recipe has 0", (0, 2))


@dataclass(frozen=True)
class ViewpointSettings(Settings):
    samples_per_epoch: int | None = setting(
        None, "at most this many (default: 10,000 and 8 for each row)", (64, 10_000_000)
    )
    offset_m: float | None = setting(
        None, "the largest sideways move (default: 1.8, but some views cross the whole road)", (0, 4), flag="--offset"
    )
    heading_deg: float | None = setting(
        None,
        "the deviation of the turn away from the path (default: 5, or up to 10 in a tight bend)",
        (0, 20),
        flag="--heading",
    )
    look_ahead_m: float | None = setting(
        None, "how far ahead to aim (default: 12, or down to 6 in a tight bend)", (3, 25), flag="--look-ahead"
    )
    mirror: str = setting(
        "auto", "auto never teaches a driver who keeps to a lane the other one", choices=("auto", "on", "off")
    )


@dataclass(frozen=True)
class ClassicSettings(Settings):
    smooth_labels_s: float = setting(
        0.0, "spread keyboard pulses over about this many seconds; try 0.3", (0, 5), flag="--smooth-labels"
    )
    side_cameras: str = setting(
        "dynamic", "how side images' labels are corrected", choices=("dynamic", "constant", "off")
    )
    side_correction: float | None = setting(
        None, "the correction, or its least value if dynamic (default: 0.08 dynamic, 0.2 constant)", (0, 1)
    )


@dataclass(frozen=True)
class TrainSettings(ClassicSettings, ViewpointSettings, AugmentSettings, BalanceSettings, PictureSettings, FitSettings):
    def values_for(self, group: type[Settings]) -> dict[str, Any]:
        """Those of one group that are set."""
        return {name: getattr(self, name) for name in names_in(group) if getattr(self, name) is not None}

    @property
    def needs_a_length(self) -> bool:
        """Whoever sets one of these has a length in mind, or a rule of their own."""
        has_own_rule = self.patience or self.stop_loss is not None
        return bool(has_own_rule or self.samples_per_epoch or self.folds or self.schedule == "steps")

    def with_a_length(self) -> Self:
        return replace(self, epochs=self.epochs or FULL_EPOCHS)


@dataclass(frozen=True)
class KerasObjects:
    """What a program gave to `train`, and no option can give."""

    loss: "keras.Loss | None" = None
    optimiser: "keras.Optimizer | None" = None
    callbacks: "tuple[keras.callbacks.Callback, ...]" = ()


def names_in(group: type[Settings]) -> set[str]:
    return {spec.name for spec in fields(group)}


def check_given(given: Given) -> None:
    """Refuse a wrong name or value before any work starts."""
    for name in given.keys() - names_in(TrainSettings):
        near = difflib.get_close_matches(name, names_in(TrainSettings), 1)
        advice = f"Did you mean {near[0]!r}?" if near else "See docs/python.md for their names."
        raise GhostlapError(f"Training has no setting {name!r}. {advice}")
    TrainSettings(**given)
    wanted_recipe(given)


def wanted_recipe(given: Given) -> str | None:
    """An option that only one recipe has selects that recipe, so that none is ignored in silence."""
    groups = {VIEWPOINTS: ViewpointSettings, CLASSIC: ClassicSettings}
    wanted = {name for name, group in groups.items() if name == given.get("recipe") or names_in(group) & given.keys()}
    if len(wanted) > 1:
        raise GhostlapError(
            f"These options mix the {CLASSIC} and {VIEWPOINTS} recipes: {_selecting(ClassicSettings, given)} "
            f"for {CLASSIC}, and {_selecting(ViewpointSettings, given)} for {VIEWPOINTS}. Keep to one."
        )
    # Balancing is for the recorded steering, so it selects the classic recipe unless the other one is asked for.
    return wanted.pop() if wanted else CLASSIC if names_in(BalanceSettings) & given.keys() else None


def _selecting(group: type[Settings], given: Given) -> str:
    """The given options that select that group's recipe."""
    names = (names_in(group) & given.keys()) or {"recipe"}
    return " ".join(f"{name} {value}" for name, value in as_options({name: given[name] for name in names}).items())


def preset_for(architecture: Architecture, name: str, data_set: DataSet) -> Preset:
    presets = architecture.presets
    if name not in presets:
        raise GhostlapError(f"{architecture.name} has no preset {name!r}. Choose one of: {', '.join(presets)}.")
    # A real car's wheel is not tapped like a key, so its zeros and its small angles need no balancing.
    return ({} if data_set == SIMULATOR else AS_RECORDED) | presets[name]


# These come with a parent's network, or belong to one run on one computer.
_NOT_INHERITED = names_in(PictureSettings) | {"arch", "preset", "backbone", "activation", "dropout"}
_NOT_INHERITED |= {"stop_loss", "folds", "precision"}
_FOR_ANY_RECIPE = {"seed", "batch_size", "loss", "held_out"}
# A model that can already drive needs less time, and large steps would undo what it knows.
_FINE_TUNING: Preset = {"epochs": 2, "learning_rate": 1e-3}


def inherited_from(parent: TrainingRecord | None, given: Given) -> Preset:
    """Its recipe, and those of its settings that are not `given`. An import and anywhere.h5 have none."""
    if parent is None or parent.recipe not in RECIPES:
        return {}
    names = names_in(TrainSettings) - _NOT_INHERITED - given.keys()
    names -= objects_of(parent).keys()
    optimiser = parent.settings.get("optimiser")
    if given.get("optimiser", optimiser) != optimiser or is_keras_object(optimiser):
        names.discard("learning_rate")
    return {name: value for name, value in parent.settings.items() if name in names} | {"recipe": parent.recipe}


def objects_of(run: TrainingRecord) -> dict[str, str]:
    """The settings for which it had Keras objects. Retraining cannot keep them."""
    values = {name: run.settings.get(name) for name in ("loss", "optimiser", "schedule")}
    return {name: str(value) for name, value in values.items() if is_keras_object(value)}


class Resolved(NamedTuple):
    settings: TrainSettings
    # The names of those that would be otherwise without the parent's, which the run prints.
    kept: tuple[str, ...]
    # The names of those that would be otherwise with neither the parent's nor the given ones, for the record.
    differing: tuple[str, ...]


def resolve(recipe: str, usual_recipe: str, preset: Preset, inherited: Preset | None, given: Given) -> Resolved:
    """`usual_recipe` is the one that these laps get with no options. `inherited` is None unless there is a parent."""
    nothing_inherited: Preset | None = None if inherited is None else {}
    values = _layered(recipe, preset, inherited, given)
    without_parents = _layered(recipe, preset, nothing_inherited, given) | {
        "recipe": wanted_recipe(given) or usual_recipe
    }
    usual = _layered(recipe, preset, nothing_inherited, {}) | {"recipe": usual_recipe}
    return Resolved(
        TrainSettings(**values),
        kept=tuple(name for name in values if inherited and values[name] != without_parents[name]),
        differing=tuple(name for name in values if values[name] != usual[name]),
    )


def _layered(recipe: str, preset: Preset, inherited: Preset | None, given: Given) -> Preset:
    """Each wins over the one before: the defaults, the recipe's, the preset, the parent's, and what was given."""
    if inherited is not None:
        if inherited.get("recipe") != recipe:
            inherited = {name: value for name, value in inherited.items() if name in _FOR_ANY_RECIPE}
        preset = preset | inherited
        if recipe == VIEWPOINTS:
            preset |= {name: min(preset.get(name) or most, most) for name, most in _FINE_TUNING.items()}
    defaults: Preset = {spec.name: spec.default for spec in fields(TrainSettings)}
    values = defaults | (_CLASSIC_DEFAULTS if recipe == CLASSIC else {}) | preset | given | {"recipe": recipe}
    values["learning_rate"] = values["learning_rate"] or _LEARNING_RATES[recipe][values["optimiser"]]
    return values


def as_options(values: Mapping[str, object]) -> dict[str, str]:
    """Those that train.py has an option for, in the order of its help, as in {"--crop-top": "50"}."""
    specs = [spec for spec in fields(TrainSettings) if spec.name in values and spec.metadata]
    return {option_name(spec.name, spec.metadata["flag"]): str(values[spec.name]) for spec in specs}
