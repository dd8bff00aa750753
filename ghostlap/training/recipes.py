"""The two ways to turn a recording into epochs, and the choice between them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, drive
from ghostlap.evaluation.evaluate import why_no_replay
from ghostlap.pilot import SteeringModel
from ghostlap.recordings.route import Route
from ghostlap.samples.batches import Epoch, classic_epoch, classic_validation
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.split import Split
from ghostlap.samples.viewpoints import ViewpointSampler, crop_for
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.settings import CLASSIC, VIEWPOINTS, TrainSettings

_OWN_STATES_M = 1500.0


@dataclass(frozen=True)
class Recipe:
    name: str
    preprocessing: Preprocessing
    # Takes the model so far, or None before the first epoch.
    epoch: Callable[[np.random.Generator, SteeringModel | None], Epoch]
    validation: Epoch
    epochs: int
    dropout: float
    activation: str
    optimiser: str
    learning_rate: float
    # Whether the learning rate falls to nothing by the last epoch.
    anneals: bool
    summary: str


def choose_recipe(
    route: Route, split: Split, settings: TrainSettings, inherited: Preprocessing | None = None
) -> Recipe:
    """`inherited` is the parent's preprocessing, when retraining."""
    obstacle = _why_no_viewpoints(route, split)
    if obstacle and settings.fit.recipe == VIEWPOINTS:
        raise GhostlapError(f"The {VIEWPOINTS} recipe cannot be used: {obstacle} Or use --recipe {CLASSIC}.")
    if settings.fit.recipe == CLASSIC or obstacle:
        reason = f", because {obstacle}" if settings.fit.recipe is None else "."
        return _classic(
            route, split, settings, inherited or settings.preprocessing or Preprocessing(), f"Recipe: {CLASSIC}{reason}"
        )
    return _viewpoints(
        route, split, settings, inherited or replace(settings.preprocessing or crop_for(route), stretched=True)
    )


def _why_no_viewpoints(route: Route, split: Split) -> str | None:
    if reason := why_no_replay(route.within(split.training)):
        return reason
    if not any(route.yaw_scales):
        return "the images do not confirm the turns in the log. Record a whole lap."
    if not (route.driving & split.validation).any():
        return "the car is not driving in the held-out rows. Record a lap without stopping."
    return None


def _classic(route: Route, split: Split, settings: TrainSettings, preprocessing: Preprocessing, summary: str) -> Recipe:
    training, held_out = (route.recording.select(rows) for rows in split)
    return Recipe(
        CLASSIC,
        preprocessing,
        lambda rng, _: classic_epoch(training, preprocessing, settings.balance, settings.augment, rng),
        classic_validation(held_out, preprocessing, settings.balance),
        epochs=settings.stop.epochs or 30,
        dropout=0.3 if settings.fit.dropout is None else settings.fit.dropout,
        activation="relu",
        optimiser=settings.fit.optimiser or "adam",
        learning_rate=settings.fit.learning_rate or 1e-3,
        anneals=False,
        summary=summary,
    )


def _viewpoints(route: Route, split: Split, settings: TrainSettings, preprocessing: Preprocessing) -> Recipe:
    sampler = ViewpointSampler(route, preprocessing, settings.viewpoints, settings.augment)

    def epoch(rng: np.random.Generator, model: SteeringModel | None) -> Epoch:
        if model is None or not settings.viewpoints.own_states:
            return sampler.epoch(split.training, rng)
        return sampler.epoch(split.training, rng, _states_reached(model, route.within(split.training), rng))

    left_out = f"\nNot learned from: where the person {route.left_out_text}." if route.left_out_text else ""
    mirroring = "mirrored" if sampler.mirrors else "not mirrored, to keep to the lane"
    return Recipe(
        VIEWPOINTS,
        preprocessing,
        epoch,
        sampler.validation(split.validation),
        epochs=settings.stop.epochs or 6,
        dropout=settings.fit.dropout or 0.0,
        activation="elu",
        optimiser=settings.fit.optimiser or "muon",
        learning_rate=settings.fit.learning_rate or (1e-3 if settings.fit.optimiser == "adam" else 2e-3),
        anneals=True,
        summary=(
            f"Recipe: {VIEWPOINTS}, aiming {sampler.labels.distance_m:.0f} m ahead, "
            f"cropped from row {preprocessing.crop_top_px}, {mirroring}.{left_out}"
        ),
    )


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
