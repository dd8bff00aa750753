"""Everything that is decided before training: the network, the recipe, the settings and the pictures."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.networks import adopting, imagenet
from ghostlap.networks.architecture import Architecture, Plan, Preset
from ghostlap.networks.catalogue import ARCHITECTURES, DEFAULT_ARCHITECTURE, build_network
from ghostlap.networks.inspection import MODEL_SUFFIXES, ModelFile, inspect_model
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.papers import ACCELERATION
from ghostlap.own_code import OwnFunction, Source
from ghostlap.pilot import load_model
from ghostlap.recordings import Recording, load_recordings
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.road.route import CONTRADICTED
from ghostlap.road.survey import Survey, make_survey
from ghostlap.samples.preprocessing import IMAGENET, Preprocessing
from ghostlap.samples.windows import Window, interval_for
from ghostlap.settings import option_name
from ghostlap.training import settings as options
from ghostlap.training.classic import Classic
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.recipe import FirstTry, Recipe
from ghostlap.training.retraining import retraining_preset, settings_of
from ghostlap.training.sequences import SequencePipeline
from ghostlap.training.settings import CLASSIC, VIEWPOINTS, TrainSettings
from ghostlap.training.split import Split, split_by_stretches
from ghostlap.training.viewpoints import Viewpoints, why_no_viewpoints

# What `load_recordings` takes or gives, or a recording that has been surveyed.
Laps = Any
# Whoever chooses one of these has said how long to train, or how that is to be measured.
_OWN_LENGTH = {"epochs", "samples_per_epoch", "patience", "stop_loss", "schedule", "loss", "folds", "held_out"}
# Epochs differ a little in size, and a first try that is nearly as long as the full run saves nothing.
_LEAST_SAVING = 1.2


@dataclass(frozen=True)
class Design:
    """What the user asked for. Making it reads no laps and starts no Keras, so that mistakes are found at once."""

    architecture: Architecture
    # The network comes from one of these, or else from the architecture.
    build_model: OwnFunction | None
    parent: ModelFile | None
    augment: OwnFunction
    balance: OwnFunction
    given: dict[str, Any]
    # How the parent was trained, where nothing else is given.
    of_parent: Preset = field(default_factory=dict)
    # With no short first try.
    in_full: bool = False

    @property
    def parent_info(self) -> ModelInfo | None:
        return self.parent.info if self.parent else None


def is_keras_model(model: Any) -> bool:
    return "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model)


def design(model: Any = None, augment: Source = None, balance: Source = None, **given: Any) -> Design:
    """`model` is a `build_model` function or its file, a Keras model, a network's name, or a model file to retrain."""
    given = {name: value for name, value in given.items() if value is not None}
    source = given.get("arch", DEFAULT_ARCHITECTURE) if model is None else model
    if "arch" in given:
        given["arch"] = Path(given["arch"]).name
    options.check(given)
    architecture, build_model, parent = ARCHITECTURES[DEFAULT_ARCHITECTURE], None, None
    if isinstance(source, str) and source in ARCHITECTURES:
        architecture = ARCHITECTURES[source]
        build_model = OwnFunction("build_model") if source == DEFAULT_ARCHITECTURE else None
    elif not isinstance(source, str | os.PathLike):
        build_model = OwnFunction("build_model", (lambda _: source) if is_keras_model(source) else source)
        architecture = replace(architecture, name="your own")
    elif (path := Path(source)).suffix == ".py":
        build_model = OwnFunction("build_model", path)
        architecture = architecture if path.name == "model.py" else replace(architecture, name=path.name)
    elif model is not None and (path.suffix in MODEL_SUFFIXES or path.is_file()):
        parent, architecture = _parent(path, given)
    else:
        raise GhostlapError(f"{source} is neither a network's name nor a .py file. See: {command('model', '--list')}")
    if not parent and not architecture.backbone and given.get("backbone") == "trained":
        raise GhostlapError(f"{architecture.name} has no ImageNet layers. Drop --backbone, or choose another --arch.")
    if architecture.backbone and given.get("colour", IMAGENET["colour"]) != IMAGENET["colour"]:
        raise GhostlapError(f"{architecture.name} has ImageNet weights, which need RGB. Drop --colour.")
    options.preset_for(architecture, given.get("preset", options.DEFAULT_PRESET), SIMULATOR)
    own = OwnFunction("augment", augment), OwnFunction("balance", balance)
    for function, group in zip(own, (options.AugmentSettings, options.BalanceSettings), strict=True):
        _require_keywords(function, options.names_in(group) & given.keys())
    return Design(architecture, build_model, parent, *own, given, settings_of(parent, given) if parent else {})


def survey_of(laps: Laps, report: Callable[[str], None] = print) -> Survey:
    if not isinstance(laps, Survey | Recording):
        laps = load_recordings(laps)
        report(laps.account())
    return laps if isinstance(laps, Survey) else make_survey(laps)


def usual_split(recording: Recording, design: Design) -> Split:
    parent = design.parent_info
    if recording.is_correction.all():
        raise GhostlapError(
            "These are only corrections, and a model that learns them alone forgets the rest of the road. "
            "Name the laps that it first learned from as well."
        )
    share = (design.of_parent | design.given).get("held_out", TrainSettings.held_out)
    return split_by_stretches(recording, share, parent.trained_frames if parent else None)


def preview(recording: Recording, design: Design) -> Pipeline:
    """The pipeline that training would use. Laps that are too few to train on can still be looked at."""
    try:
        split = usual_split(recording, design)
    except GhostlapError:
        split = Split.of_all(len(recording))
    return plan_pipeline(make_survey(recording), split, design)


def plan_pipeline(survey: Survey, split: Split, design: Design) -> Pipeline:
    recording, architecture, parent, given = survey.recording, design.architecture, design.parent_info, design.given
    window = parent.window if parent else replace(architecture.window, interval_s=interval_for(recording))
    _check_data(recording, design, window)
    preset, parents_recipe = _preset(design, recording, window), design.of_parent.get("recipe")
    wanted = options.wanted_recipe(given, {} if parents_recipe else preset)
    obstacle = _why_no_viewpoints(survey, split, window)
    if obstacle and wanted == VIEWPOINTS:
        raise GhostlapError(f"The {VIEWPOINTS} recipe cannot be used: {obstacle} Or use --recipe {CLASSIC}.")
    if obstacle and not wanted and parent and (parent.bend_head or "bend_ahead" in parent.window.outputs):
        raise GhostlapError(
            f"These laps alone would spoil the model, because {obstacle} Name the laps that it learned from as well."
        )
    name = CLASSIC if obstacle else wanted or parents_recipe or VIEWPOINTS
    settings = options.resolve(name, retraining_preset(name, preset, design.of_parent) if parent else preset, given)

    if not wanted and settings.recipe == CLASSIC and survey.doubts:
        # Nobody asked for the recorded steering, and the images say that some of it is wrong.
        split = Split(*(rows & ~survey.left_out[CONTRADICTED] for rows in split))
        if not (split.training.any() and split.validation.any()):
            raise GhostlapError(
                f"This steering cannot be learned: {survey.doubts[0]} To trust it, use --recipe classic."
            )

    recipe: Recipe
    if settings.recipe == VIEWPOINTS:
        recipe = Viewpoints(survey, settings)
    elif recording.data_set != SIMULATOR or window.target != "steering":
        recipe = Classic(recording, settings, f"Recipe: {CLASSIC}, on the recorded {window.target}.")
    else:
        ending = f", because {obstacle}" if obstacle and not wanted else "."
        recipe = Classic(recording, settings, f"Recipe: {CLASSIC}{ending}")

    if parent:
        # Training pictures are drawn by one warp, with no blur, and the model learns them so.
        preprocessing = replace(parent.preprocessing, blur_px=1, by_area=False, colour_first=False)
    else:
        usual = recipe.pictures(Preprocessing.for_data(recording.data_set))
        preprocessing = preprocessing_for(architecture, settings, usual)
        window = replace(window, outputs=tuple(each for each in window.outputs if is_labelled(each, recording, recipe)))
    kind = Pipeline if window.is_single_frame else SequencePipeline
    return kind(survey, split, settings, recipe, preprocessing, window, design.balance, design.augment)


def first_try_for(design: Design, pipeline: Pipeline) -> FirstTry | None:
    """Only model.py's network, or the user's own, has one. The papers' networks, and model files, train in full."""
    is_usual = not _OWN_LENGTH & design.given.keys() and pipeline.settings.preset == options.DEFAULT_PRESET
    if design.in_full or not (is_usual and design.build_model):
        return None
    first_try = pipeline.recipe.first_try(pipeline.split.training)
    if first_try and len(pipeline.training_samples(pipeline.rng_for(1))) < _LEAST_SAVING * first_try.samples_per_epoch:
        return None
    return first_try


def kept_options(design: Design, pipeline: Pipeline) -> dict[str, str]:
    """The settings that this run has only because its parent had them. Each is written as an option."""
    if not design.of_parent:
        return {}
    settings, preset = pipeline.settings, _preset(design, pipeline.survey.recording, pipeline.window)
    assert settings.recipe
    usual = options.resolve(settings.recipe, retraining_preset(settings.recipe, preset, {}), design.given)
    if design.of_parent["recipe"] == CLASSIC and not options.wanted_recipe(design.given, {}):
        usual = replace(usual, recipe=None)
    return {
        spec.name: f"{option_name(spec.name, spec.metadata['flag'])} {getattr(settings, spec.name)}"
        for spec in fields(settings)
        if getattr(settings, spec.name) != getattr(usual, spec.name)
    }


def _preset(design: Design, recording: Recording, window: Window) -> Preset:
    name = design.given.get("preset", options.DEFAULT_PRESET)
    preset = options.preset_for(design.architecture, name, recording.data_set)
    return preset if window.target == "steering" else preset | ACCELERATION


def preprocessing_for(architecture: Architecture, settings: TrainSettings, usual: Preprocessing) -> Preprocessing:
    changes = settings.values_for(options.PictureSettings)
    changes |= IMAGENET if architecture.backbone else {}
    if changes.pop("input_size", None) and settings.input_px:
        changes["height_px"], changes["width_px"] = settings.input_px
    return replace(usual, **changes)


def make_network(design: Design, pipeline: Pipeline, weights: Path | None = None) -> tuple[Any, Pipeline]:
    """The Keras network, and the pipeline with the pictures that it takes. This starts Keras."""
    from ghostlap.networks.backend import seed_everything
    from ghostlap.networks.model_file import load_network
    from ghostlap.networks.parts import remade

    settings, shape = pipeline.settings, pipeline.preprocessing.input_shape
    seed_everything(settings.seed)
    if design.parent:
        # Compiling checks that the file asks for no vast memory.
        load_model(design.parent.path)
        return remade(load_network(design.parent), design.given.get("dropout")), pipeline
    choices = {
        name: getattr(settings, name) for name in ("activation", "dropout") if getattr(settings, name) is not None
    }
    if design.build_model:
        _require_keywords(design.build_model, choices.keys() & design.given.keys())
        network = adopting.adopt(adopting.build(design.build_model, shape, **choices), shape)
        preprocessing = adopting.suited_to(network, pipeline.preprocessing, frozenset(design.given))
        return adopting.with_features_marked(network), replace(pipeline, preprocessing=preprocessing)
    plan = Plan(shape, pipeline.window, train_backbone=settings.backbone == "trained", **choices)
    network = build_network(design.architecture.name, plan)
    if design.architecture.backbone and weights:
        imagenet.load_weights(network, design.architecture.backbone, weights)
    return network, pipeline


def describe(design: Design, pipeline: Pipeline) -> ModelInfo:
    """What the model file will say, but for the results."""
    recording, parent, window = pipeline.survey.recording, design.parent_info, pipeline.window
    frames = recording.fingerprint[pipeline.split.training]
    # An inherited output that these samples have no labels for will drift, and must not be believed.
    outputs = tuple(name if is_labelled(name, recording, pipeline.recipe) else "unused" for name in window.outputs)
    return ModelInfo(
        design.architecture.name,
        pipeline.preprocessing,
        pipeline.recipe.pace_mph,
        trained_frames=np.union1d(parent.trained_frames if parent else frames, frames),
        trained_elsewhere=bool(parent and parent.trained_elsewhere),
        window=replace(window, outputs=outputs),
        data_set=recording.data_set,
    )


def is_labelled(output: str, recording: Recording, recipe: Recipe) -> bool:
    optional = {
        "bend_ahead": recipe.bend_ahead is not None,
        "speed": bool(np.isfinite(recording.speed_mph).any()),
        "torque": "torque" in recording.signals,
    }
    return optional.get(output, True)


def _parent(path: Path, given: dict[str, Any]) -> tuple[ModelFile, Architecture]:
    file = inspect_model(path)
    if (info := file.info) is None:
        raise GhostlapError(f"{path} was not made by ghostlap. Import it first: {command('model', path, '--import')}")
    if given.get("arch", info.architecture) != info.architecture:
        raise GhostlapError(f"{path} is a {info.architecture}, not a {given['arch']}. Drop --arch, or drop --from.")
    # An imported network is in no catalogue, and trains as the default one does.
    architecture = ARCHITECTURES.get(info.architecture, ARCHITECTURES[DEFAULT_ARCHITECTURE])
    settings = TrainSettings(**given)
    if (settings.backbone, settings.preset) != (TrainSettings.backbone, TrainSettings.preset):
        raise GhostlapError(f"--from keeps the network of {path} as it is. Drop --backbone and --preset.")
    if preprocessing_for(replace(architecture, backbone=None), settings, info.preprocessing) != info.preprocessing:
        raise GhostlapError(f"{path} learned with another crop, size or colour space. Drop those options, or --from.")
    return file, replace(architecture, name=info.architecture, backbone=None, window=info.window)


def _require_keywords(function: OwnFunction, names: set[str]) -> None:
    for name in sorted(names):
        if not function.takes(keyword := "flip_chance" if name == "flip_share" else name):
            raise GhostlapError(
                f"{option_name(name, None)} would do nothing, because {function.title} has no parameter {keyword}. "
                "Add it to the function, or drop the option."
            )


def _check_data(recording: Recording, design: Design, window: Window) -> None:
    data_set, parent = recording.data_set, design.parent_info
    if parent and parent.data_set != data_set:
        raise GhostlapError(f"That model learned from {parent.data_set.title}, not {data_set.title}. Drop --from.")
    if window.target == "steering" and np.isnan(recording.steering).any():
        raise GhostlapError(f"There is no steering in {data_set.title}. Choose an accel network with --arch.")
    if window.target == "acceleration" and np.isnan(recording.speed_mph).any():
        raise GhostlapError(
            f"{design.architecture.name} learns from the speed, which this data lacks. Use data with speeds."
        )


def _why_no_viewpoints(survey: Survey, split: Split, window: Window) -> str | None:
    if window.target != "steering":
        return f"it makes labels for steering, not for {window.target}. Drop its options."
    return why_no_viewpoints(survey, split)
