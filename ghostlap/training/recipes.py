"""The ways to turn a recording into epochs, and the choice between them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, drive
from ghostlap.evaluation.evaluate import why_no_replay
from ghostlap.networks.architecture import Architecture
from ghostlap.networks.catalogue import ARCHITECTURES, DEFAULT_ARCHITECTURE
from ghostlap.networks.model_info import ModelInfo
from ghostlap.pilot import SteeringModel
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.route import Route
from ghostlap.samples.epochs import Epoch, RecordedSampler
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.split import Split
from ghostlap.samples.viewpoints import ViewpointSampler, crop_for
from ghostlap.samples.windows import Window, interval_for
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.presets import fitted_to, with_preset
from ghostlap.training.settings import CLASSIC, VIEWPOINTS, TrainSettings

_OWN_STATES_M = 1500.0
_DEFAULT_RATES = {"muon": 2e-3, "adam": 1e-3}

# Takes the model so far, or None before the first epoch.
EpochMaker = Callable[[np.random.Generator, SteeringModel | None], Epoch]


@dataclass(frozen=True)
class Recipe:
    name: str
    architecture: Architecture
    # With the preset filled in.
    settings: TrainSettings
    preprocessing: Preprocessing
    window: Window
    epoch: EpochMaker
    validation: Epoch
    summary: str

    @property
    def epochs(self) -> int:
        return self.settings.stop.epochs or (30 if self.name == CLASSIC else 6)

    @property
    def dropout(self) -> float:
        given = self.settings.fit.dropout
        return (0.3 if self.name == CLASSIC else 0.0) if given is None else given

    @property
    def activation(self) -> str:
        return "relu" if self.name == CLASSIC else "elu"

    @property
    def optimiser(self) -> str:
        return self.settings.fit.optimiser or ("adam" if self.name == CLASSIC else "muon")

    @property
    def learning_rate(self) -> float:
        return self.settings.fit.learning_rate or _DEFAULT_RATES[self.optimiser]

    @property
    def schedule(self) -> str:
        return self.settings.fit.schedule or ("constant" if self.name == CLASSIC else "cosine")


def choose_recipe(route: Route, split: Split, settings: TrainSettings, parent: ModelInfo | None = None) -> Recipe:
    recording = route.recording
    # An imported network is in no catalogue, and trains as the default one does.
    architecture = ARCHITECTURES.get(
        parent.architecture if parent else settings.fit.arch, ARCHITECTURES[DEFAULT_ARCHITECTURE]
    )
    settings = with_preset(settings, architecture, recording.data_set)
    window = parent.window if parent else replace(architecture.window, interval_s=interval_for(recording))
    _check_labels(recording, architecture.name, window)
    obstacle = _why_no_viewpoints(route, split, window)
    if obstacle and settings.fit.recipe == VIEWPOINTS:
        raise GhostlapError(f"The {VIEWPOINTS} recipe cannot be used: {obstacle} Or use --recipe {CLASSIC}.")
    name = CLASSIC if obstacle else settings.fit.recipe or VIEWPOINTS
    if parent:
        # Training pictures are drawn by one warp, with no blur, and the model learns them so.
        preprocessing = replace(parent.preprocessing, blur_px=1, by_area=False)
    else:
        usual = Preprocessing.for_data(recording.data_set) if name == CLASSIC else crop_for(route)
        chosen = replace(settings.preprocessing or usual, stretched=name == VIEWPOINTS)
        preprocessing = fitted_to(chosen, architecture, settings)
        window = replace(window, outputs=tuple(each for each in window.outputs if _is_labelled(each, recording, name)))
    if preprocessing.frame_shape[:2] != recording.data_set.frame_px:
        raise GhostlapError(f"That crop is for other frames than those of {recording.data_set.title}. Leave it out.")
    if name == VIEWPOINTS:
        epoch, validation, summary = _viewpoints(route, split, settings, preprocessing, window)
    else:
        epoch, validation, summary = _classic(recording, split, settings, preprocessing, window, obstacle)
    return Recipe(name, architecture, settings, preprocessing, window, epoch, validation, summary)


def _check_labels(recording: Recording, network: str, window: Window) -> None:
    if window.target == "steering" and np.isnan(recording.steering).any():
        raise GhostlapError(
            f"There is no steering in {recording.data_set.title}. Choose --arch accel-fusion or its kin."
        )
    if window.target == "acceleration" and np.isnan(recording.speed_mph).any():
        raise GhostlapError(
            f"{network} learns from the speed, which this data lacks. Use data that has it in every row."
        )


def _is_labelled(output: str, recording: Recording, recipe: str) -> bool:
    optional = {
        "bend_ahead": recipe == VIEWPOINTS,
        "speed": bool(np.isfinite(recording.speed_mph).any()),
        "torque": "torque" in recording.signals,
    }
    return optional.get(output, True)


def _why_no_viewpoints(route: Route, split: Split, window: Window) -> str | None:
    if window.target != "steering":
        return f"it makes labels for steering, not for {window.target}. Drop its options."
    if reason := why_no_replay(route.within(split.training)):
        return reason
    if not any(route.yaw_scales):
        return "the images do not confirm the turns in the log. Record a whole lap."
    if not (route.driving & split.validation).any():
        return "the car is not driving in the held-out rows. Record a lap without stopping."
    return None


def _classic(
    recording: Recording,
    split: Split,
    settings: TrainSettings,
    preprocessing: Preprocessing,
    window: Window,
    obstacle: str | None,
) -> tuple[EpochMaker, Epoch, str]:
    sampler = RecordedSampler(recording, preprocessing, settings.balance, settings.augment, window)
    if recording.data_set != SIMULATOR or window.target != "steering":
        summary = f"Recipe: {CLASSIC}, on the recorded {window.target}."
    else:
        summary = f"Recipe: {CLASSIC}" + (f", because {obstacle}" if settings.fit.recipe is None else ".")
    return lambda rng, _: sampler.epoch(split.training, rng), sampler.validation(split.validation), summary


def _viewpoints(
    route: Route, split: Split, settings: TrainSettings, preprocessing: Preprocessing, window: Window
) -> tuple[EpochMaker, Epoch, str]:
    sampler = ViewpointSampler(route, preprocessing, settings.viewpoints, settings.augment, window)

    def epoch(rng: np.random.Generator, model: SteeringModel | None) -> Epoch:
        if model is None or not settings.viewpoints.own_states:
            return sampler.epoch(split.training, rng)
        return sampler.epoch(split.training, rng, _states_reached(model, route.within(split.training), rng))

    left_out = f"\nNot learned from: where the person {route.left_out_text}." if route.left_out_text else ""
    mirroring = "mirrored" if sampler.mirrors else "not mirrored, to keep to the lane"
    summary = (
        f"Recipe: {VIEWPOINTS}, aiming {sampler.labels.distance_m:.0f} m ahead, "
        f"cropped from row {preprocessing.crop_top_px}, {mirroring}.{left_out}"
    )
    return epoch, sampler.validation(split.validation), summary


def _states_reached(model: SteeringModel, route: Route, rng: np.random.Generator) -> Floats:
    """Where the model takes the car, in a replay of some of the training road."""
    stretches = route.stretches
    chosen, length_m = np.zeros(len(route.recording), bool), 0.0
    for number in rng.permutation(len(stretches)):
        chosen[stretches[number]] = length_m < _OWN_STATES_M
        length_m += route.length_m(stretches[number])
    replay, states = ReplayCourse(route.within(chosen), route.recording).start(most_m=_OWN_STATES_M), []

    drive(model, replay, Conditions(), lambda *_: states.append((replay.row, *replay.viewpoint[:2])))
    return np.array(states)
