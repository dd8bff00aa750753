"""A short run before the full one. Most laps need no more, and then training stops there."""

from typing import NamedTuple

from ghostlap.geometry.car import pursuit_curvature, steering_for
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.planning import Design
from ghostlap.training.settings import DEFAULT_PRESET
from ghostlap.training.viewpoints import Viewpoints

# Epochs, and the samples of each.
_ON_A_GENTLE_ROAD, _ON_A_WINDING_ROAD = (3, 2000), (6, 5500)
# Several laps of a winding road take longer to learn. One of the jungle is 1,520 m.
_MOST_WINDING_M = 2500.0
# Within the limits above, models that missed the point to aim for by less drove the reference tracks cleanly.
_GOOD_MISS_M = 0.8
# Whoever chooses one of these has said how long to train, or how that is to be measured.
_OWN_CHOICES = {"epochs", "samples_per_epoch", "patience", "stop_loss", "schedule", "loss", "folds", "held_out"}
# Epochs differ a little in size, and a try that is nearly as long as the full run saves nothing.
_LEAST_SAVING = 1.2


class FirstTry(NamedTuple):
    epochs: int
    samples_per_epoch: int
    # With a validation loss above this, the full run follows.
    good_loss: float


def first_try_for(design: Design, pipeline: Pipeline) -> FirstTry | None:
    """Only model.py's network, or the user's own, has one. The papers' networks, and model files, train in full."""
    recipe, given = pipeline.recipe, design.given
    is_usual = not _OWN_CHOICES & given.keys() and given.get("preset", DEFAULT_PRESET) == DEFAULT_PRESET
    if design.in_full or not (is_usual and design.build_model and isinstance(recipe, Viewpoints)):
        return None
    driven_m = sum(map(pipeline.survey.length_m, pipeline.survey.stretches))
    if recipe.is_winding and (driven_m > _MOST_WINDING_M or recipe.wanders(pipeline.split.training)):
        return None
    epochs, samples = _ON_A_WINDING_ROAD if recipe.is_winding else _ON_A_GENTLE_ROAD
    if len(pipeline.training_samples(pipeline.rng_for(1))) < _LEAST_SAVING * samples:
        return None
    # The farther it aims, the less steering a miss is.
    look_ahead_m = max(each.look_ahead_m for each in recipe.habits)
    return FirstTry(epochs, samples, float(steering_for(pursuit_curvature(_GOOD_MISS_M, look_ahead_m))) ** 2)
