"""Everything that is decided before training.

`make_request` checks what the user asked for. With the laps, `plan_pipeline` then chooses the recipe, the settings and
the pictures. `make_network` builds the network for them, and fits the pipeline to what that network takes and gives.
"""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ghostlap.cache import Cache
from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.importing import open_model
from ghostlap.networks import adopting
from ghostlap.networks.catalogue import ARCHITECTURES, DEFAULT_ARCHITECTURE, DEFAULT_PRESET, Architecture
from ghostlap.networks.model_file import MODEL_SUFFIXES, ModelFile
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.papers import Preset
from ghostlap.networks.parts import remade
from ghostlap.networks.training_record import Code, Epoch
from ghostlap.own_code import OwnFunction, Source
from ghostlap.pilot import load_model
from ghostlap.recordings import Recording, load_recordings
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.road.route import CONTRADICTED
from ghostlap.road.survey import Survey, make_survey
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.windows import Window, interval_for
from ghostlap.settings import option_name
from ghostlap.training.classic import Classic
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.recipe import Recipe
from ghostlap.training.sequences import pipeline_for
from ghostlap.training.settings import (
    CLASSIC,
    VIEWPOINTS,
    AugmentSettings,
    BalanceSettings,
    Given,
    KerasObjects,
    PictureSettings,
    TrainSettings,
    check_given,
    inherited_from,
    names_in,
    preset_for,
    resolve,
    wanted_recipe,
)
from ghostlap.training.split import Split, split_by_stretches
from ghostlap.training.viewpoints import Viewpoints, why_no_viewpoints

if TYPE_CHECKING:
    import keras

AnyPath = str | os.PathLike[str]
Laps = AnyPath | Iterable[AnyPath] | Recording | Survey
# A `build_model` function or its file, a Keras model, a network's name, a model file to retrain, or None for model.py.
Network: TypeAlias = "Callable[..., object] | keras.Model | AnyPath | None"

# The architecture's name for a network that came from a program, and not from a file.
YOUR_OWN = "your own"
# Whoever gives one of these relies on the held-out rows, so they stay unlearned.
_OWN_VALIDATION = {"held_out", "folds", "patience", "stop_loss"}
# A finishing epoch has at most this share of the samples before it, and is not worth starting for fewer than these.
_MOST_FINISHING_SHARE = 0.25
_LEAST_FINISHING_SAMPLES = 3000
_PICTURES = Cache("pictures", most_entries=50)


@dataclass(frozen=True)
class Request:
    """What the user asked for. Making it reads no laps and starts no Keras, so that mistakes are found at once."""

    architecture: Architecture
    augment: OwnFunction
    balance: OwnFunction
    given: Given
    # The network comes from this file, or else from the architecture.
    parent: ModelFile | None = None
    # The user's Keras model, which `build_model` returns and which is trained in place.
    keras_model: "keras.Model | None" = None
    # Where ImageNet's weights are, if not online.
    weights: Path | None = None
    must_resume: bool = False
    # For as long as any other run, however little there is left to gain.
    in_full: bool = False
    # With no finishing epoch, so that the saved model can still be scored on the held-out rows.
    keeps_held_out: bool = False
    # When to stop, for the last run of a cross-validation.
    stopping: Preset = field(default_factory=dict)
    keras_objects: KerasObjects = field(default_factory=KerasObjects)

    @property
    def build_model(self) -> OwnFunction | None:
        """The user's own, which model.py is. None for a parent, and for a paper's network."""
        is_papers = self.architecture.source and self.architecture in ARCHITECTURES.values()
        return None if self.parent or is_papers else self.architecture.build_model

    @property
    def parent_info(self) -> ModelInfo | None:
        return self.parent.info if self.parent else None

    @property
    def inherited(self) -> Preset:
        """How the parent was trained, where nothing else is given."""
        return inherited_from(self.parent_info.training, self.given) if self.parent_info else {}


def make_request(
    model: Network = None,
    augment: Source = None,
    balance: Source = None,
    *,
    weights: AnyPath | None = None,
    must_resume: bool = False,
    in_full: bool = False,
    **settings: Any,
) -> Request:
    given = {name: _as_plain(value) for name, value in settings.items() if value is not None}
    network = given.get("arch", DEFAULT_ARCHITECTURE) if model is None else model
    if "arch" in given:
        given["arch"] = Path(given["arch"]).name
    check_given(given)
    request = Request(
        ARCHITECTURES[DEFAULT_ARCHITECTURE],
        OwnFunction("augment", augment),
        OwnFunction("balance", balance),
        given,
        weights=Path(weights) if weights else None,
        must_resume=must_resume,
        in_full=in_full,
    )
    request = _with_network(request, network, may_be_parent=model is not None)
    if model is not None and given.get("arch", request.architecture.name) != request.architecture.name:
        raise GhostlapError("model and arch each name a network to train. Drop one of them.")
    _refuse_unused_options(request)
    return request


def _as_plain(value: Any) -> Any:
    """The record of a run stores Python's own numbers."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value


def _with_network(request: Request, network: Network, may_be_parent: bool) -> Request:
    if "keras" in sys.modules and isinstance(network, sys.modules["keras"].Model):
        return replace(request, architecture=Architecture(YOUR_OWN, lambda _: network), keras_model=network)
    if not isinstance(network, str | os.PathLike):
        return replace(request, architecture=Architecture(YOUR_OWN, network))
    if isinstance(network, str) and network in ARCHITECTURES:
        # A new one, since the file may have been edited since it was last read.
        return replace(request, architecture=replace(ARCHITECTURES[network]))
    path = Path(network)
    if path.suffix == ".py":
        name = DEFAULT_ARCHITECTURE if path.name == "model.py" else path.name
        return replace(request, architecture=Architecture(name, path))
    if may_be_parent and (path.suffix in MODEL_SUFFIXES or path.is_file()):
        return _with_parent(request, path)
    raise GhostlapError(f"{network} is neither a network's name nor a .py file. See: {command('model', '--list')}")


def _with_parent(request: Request, path: Path) -> Request:
    parent = open_model(path, for_training=True)
    info = parent.info
    assert info
    asked = TrainSettings(**request.given)
    if "arch" in request.given and asked.arch != info.architecture:
        raise GhostlapError(f"{path} is a {info.architecture}, not a {asked.arch}. Drop --arch, or drop --from.")
    if (asked.backbone, asked.preset) != (TrainSettings.backbone, TrainSettings.preset):
        raise GhostlapError(f"--from keeps the network of {path} as it is. Drop --backbone and --preset.")
    # An imported network is in no catalogue, and trains as the default one does.
    architecture = ARCHITECTURES.get(info.architecture, request.architecture)
    architecture = replace(architecture, name=info.architecture)
    if preprocessing_for(asked, info.preprocessing) != info.preprocessing:
        raise GhostlapError(f"{path} learned with another crop, size or colour space. Drop those options, or --from.")
    retraining = replace(request, architecture=architecture, parent=parent)
    try:
        TrainSettings(**retraining.inherited)
    except GhostlapError as error:
        raise GhostlapError(f"A setting in {path} cannot be kept, so give it yourself. {error}") from error
    return retraining


def _refuse_unused_options(request: Request) -> None:
    architecture, given = request.architecture, request.given
    if given.get("backbone") == "trained" and not architecture.backbone:
        raise GhostlapError(f"{architecture.name} has no ImageNet layers. Drop --backbone, or choose another --arch.")
    if request.weights and (request.parent or not architecture.backbone):
        raise GhostlapError("This run loads no ImageNet weights. Drop --weights, or choose another --arch.")
    if "folds" in given and (request.parent or request.must_resume or "held_out" in given or request.keras_model):
        raise GhostlapError("--folds builds each model afresh, on its own split. Drop --from, --resume and --held-out.")
    check_given(preset_for(architecture, given.get("preset", DEFAULT_PRESET), SIMULATOR))
    _require_keywords(request.augment, names_in(AugmentSettings) & given.keys())
    _require_keywords(request.balance, names_in(BalanceSettings) & given.keys())


def _require_keywords(function: OwnFunction, names: set[str]) -> None:
    for name in sorted(names):
        if not function.takes(keyword := "flip_chance" if name == "flip_share" else name):
            raise GhostlapError(
                f"{option_name(name, None)} would do nothing, because {function.title} has no parameter {keyword}. "
                "Add it to the function, or drop the option."
            )


def survey_of(laps: Laps, report: Callable[[str], None] = print) -> Survey:
    if not isinstance(laps, Survey | Recording):
        laps = load_recordings(laps)
        report(laps.account())
    return laps if isinstance(laps, Survey) else make_survey(laps)


def usual_split(request: Request, survey: Survey) -> Split:
    recording = survey.recording
    if recording.is_correction.all():
        raise GhostlapError(
            "These are only corrections, and a model that learns them alone forgets the rest of the road. "
            "Name the laps that it first learned from as well."
        )
    share = (request.inherited | request.given).get("held_out", TrainSettings.held_out)
    seen_frames = request.parent_info.trained_frames if request.parent_info else None
    return split_by_stretches(recording, share, seen_frames, survey.is_spare)


def preview(request: Request, recording: Recording) -> Pipeline:
    """The pipeline that training would use. Laps that are too few to train on can still be looked at."""
    survey = make_survey(recording)
    try:
        split = usual_split(request, survey)
    except GhostlapError:
        split = Split.of_all(len(recording))
    pipeline = plan_pipeline(request, survey, split)
    if request.architecture.name == DEFAULT_ARCHITECTURE:
        return pipeline_for(pipeline.window, pipeline, request.given)
    return make_network(request, pipeline, is_pretrained=False).pipeline


def with_own_pictures(request: Request, pipeline: Pipeline) -> Pipeline:
    """An edited model.py may have a size or a crop of its own. Keras is started only once for each edit."""
    build_model = request.build_model
    if not (build_model and build_model.file and Code.of_own(build_model).is_edited):
        return pipeline
    asked = (build_model.fingerprint, request.given, pipeline.preprocessing)
    key = hashlib.sha256(repr(asked).encode()).hexdigest()
    if not (stored := _PICTURES.read(key)):
        stored = json.dumps(asdict(make_network(request, pipeline).pipeline.preprocessing)).encode()
        _PICTURES.write(key, stored)
    return replace(pipeline, preprocessing=Preprocessing.from_saved(json.loads(stored)))


def plan_pipeline(request: Request, survey: Survey, split: Split | None = None) -> Pipeline:
    recording, parent, given = survey.recording, request.parent_info, request.given
    split = split or usual_split(request, survey)
    if parent and parent.data_set != recording.data_set:
        raise GhostlapError(
            f"That model learned from {parent.data_set.title}, not {recording.data_set.title}. Drop --from."
        )

    # The recipe comes first, because the other settings' defaults depend on it.
    preset = preset_for(request.architecture, given.get("preset", DEFAULT_PRESET), recording.data_set)
    wanted = wanted_recipe(given) or (None if request.inherited else preset.get("recipe"))
    why_classic = why_no_viewpoints(survey, split)
    if why_classic:
        _check_classic_will_do(why_classic, wanted, parent)
    resolved = resolve(
        recipe=CLASSIC if why_classic else wanted or request.inherited.get("recipe", VIEWPOINTS),
        usual_recipe=CLASSIC if why_classic else VIEWPOINTS,
        preset=preset,
        inherited=request.inherited if parent else None,
        given=given | request.stopping,
    )
    if request.in_full or resolved.settings.needs_a_length:
        resolved = resolved._replace(settings=resolved.settings.with_a_length())
    settings = resolved.settings

    recipe: Recipe
    if settings.recipe == VIEWPOINTS:
        recipe = Viewpoints(survey, settings)
    else:
        split = split if wanted else _without_contradicted_steering(split, survey)
        if recording.data_set != SIMULATOR:
            remark = ", on the recorded labels."
        else:
            remark = f", because {why_classic}" if why_classic and not wanted else "."
        recipe = Classic(recording, settings, f"Recipe: {CLASSIC}{remark}")
    if given.get("flip_share") and not recipe.mirrors_any:
        raise GhostlapError(
            f"--flip-share would do nothing, because the {VIEWPOINTS} recipe does not mirror these laps. "
            f"Add --recipe {CLASSIC}, or --mirror on."
        )

    if parent:
        # Training pictures are drawn by one warp, with no blur, and the model learns them so.
        preprocessing = replace(
            parent.preprocessing, blur_px=1, blur_last=False, resampling="linear", colour_first=False
        )
    else:
        usual = recipe.pictures(Preprocessing.for_data(recording.data_set))
        preprocessing = preprocessing_for(settings, usual)
    window = Window(interval_s=interval_for(recording))
    return Pipeline(survey, split, resolved, recipe, preprocessing, window, request.balance, request.augment)


def _check_classic_will_do(why_classic: str, wanted: str | None, parent: ModelInfo | None) -> None:
    if wanted == VIEWPOINTS:
        raise GhostlapError(f"The {VIEWPOINTS} recipe cannot be used: {why_classic} Or use --recipe {CLASSIC}.")
    if not wanted and parent and "bend_ahead" in parent.answers:
        raise GhostlapError(
            f"These laps alone would spoil the model, because {why_classic} Name the laps that it learned from as well."
        )


def _without_contradicted_steering(split: Split, survey: Survey) -> Split:
    """For a run that did not ask for the recorded steering, where the images say that some of it is wrong."""
    if not survey.doubts:
        return split
    split = Split(*(rows & ~survey.left_out[CONTRADICTED] for rows in split))
    if not (split.training.any() and split.validation.any()):
        raise GhostlapError(f"This steering cannot be learned: {survey.doubts[0]} To trust it, use --recipe classic.")
    return split


def preprocessing_for(settings: TrainSettings, usual: Preprocessing) -> Preprocessing:
    changes = settings.values_for(PictureSettings)
    if changes.pop("input_size", None) and settings.input_px:
        changes["height_px"], changes["width_px"] = settings.input_px
    return replace(usual, **changes)


def finishing_for(request: Request, pipeline: Pipeline, history: Sequence[Epoch]) -> Pipeline | None:
    """One gentle epoch on all rows. Half of its samples are held-out ones."""
    settings, split, parent = pipeline.settings, pipeline.split, request.parent_info
    if request.keeps_held_out or _OWN_VALIDATION & request.given.keys() or not split.is_unseen:
        return None
    usable = pipeline.recipe.usable
    learned = split.training | (parent.has_learned(pipeline.survey.recording) if parent else False)
    seen = sum(epoch.samples for epoch in history)
    # Road that only the held-out rows show gets as many samples for each metre as the rest has had.
    favoured = usable & ~pipeline.survey.shares_a_view_with(learned & usable)
    wanted = round(2 * favoured.sum() / usable.sum() * seen)
    if wanted < _LEAST_FINISHING_SAMPLES:
        # The other lap showed that road, but one pass of a hard place is too little.
        favoured, wanted = usable & ~learned, _LEAST_FINISHING_SAMPLES
    samples = min(wanted, round(_MOST_FINISHING_SHARE * seen))
    if samples < _LEAST_FINISHING_SAMPLES or not favoured.any():
        return None
    if not (recipe := pipeline.recipe.favouring(favoured, samples)):
        return None
    assert settings.learning_rate
    settings = replace(settings, epochs=1, learning_rate=settings.learning_rate / 3)
    every_row = Split(np.ones_like(split.training), split.validation)
    return replace(pipeline, split=every_row, recipe=recipe, resolved=pipeline.resolved._replace(settings=settings))


class Built(NamedTuple):
    network: "keras.Model"
    # With the pictures that the network takes.
    pipeline: Pipeline
    # The model as `build_model` returned it, which may be compiled.
    source: "keras.Model | None" = None


def make_network(request: Request, pipeline: Pipeline, is_pretrained: bool = True) -> Built:
    """This starts Keras. Unless it `is_pretrained`, no ImageNet weights are fetched."""
    from ghostlap.networks.backend import seed_everything
    from ghostlap.networks.saving import load_network

    settings, architecture = pipeline.settings, request.architecture
    shape = pipeline.preprocessing.input_shape
    seed_everything(settings.seed)
    if request.parent:
        pipeline = pipeline_for(request.parent.window, pipeline, request.given)
        # Compiling checks that the file asks for no vast memory.
        load_model(request.parent.path)
        return Built(remade(load_network(request.parent), request.given.get("dropout")), pipeline)
    choices = {name: value for name in ("activation", "dropout") if (value := getattr(settings, name)) is not None}
    _require_keywords(architecture.build_model, choices.keys() & request.given.keys())
    if architecture.backbone:
        choices["train_backbone"] = settings.backbone == "trained"
        choices |= {"weights": request.weights} if request.weights or not is_pretrained else {}
    source = adopting.build(architecture.build_model, shape, **choices)
    network, window = adopting.adopt(source, shape)
    preprocessing = adopting.suited_to(network, pipeline.preprocessing, frozenset(request.given))
    window = replace(window, interval_s=pipeline.window.interval_s)
    pipeline = pipeline_for(window, replace(pipeline, preprocessing=preprocessing), request.given)
    return Built(adopting.with_features_marked(network), pipeline, source)


def describe(request: Request, pipeline: Pipeline) -> ModelInfo:
    """What the model file will say, but for the record of its training."""
    recording, parent = pipeline.survey.recording, request.parent_info
    frames = recording.fingerprint[pipeline.split.training]
    # An output that these samples have no labels for learns nothing, and must not be believed.
    outputs = tuple(name if pipeline.has_labels_for(name) else "unused" for name in pipeline.window.outputs)
    return ModelInfo(
        request.architecture.name,
        pipeline.preprocessing,
        pipeline.recipe.pace_mph,
        trained_frames=np.union1d(parent.trained_frames if parent else frames, frames),
        trained_elsewhere=bool(parent and parent.trained_elsewhere),
        window=replace(pipeline.window, outputs=outputs),
        data_set=recording.data_set,
    )
