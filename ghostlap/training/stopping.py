"""How long each epoch is, and when training ends.

With no stated length, one rule serves every road: training goes on while it can still make the model steer better.
What is left to gain is the miss on the held-out road. The longer a model has trained, the less of that will go.
"""

import math
from collections.abc import Sequence

import numpy as np

from ghostlap.arrays import Floats, Indices
from ghostlap.networks.training_record import FEW_SAMPLES, Epoch
from ghostlap.training.settings import TrainSettings

# These have about as many samples as a run in full, and then twice as many.
USUAL_EPOCHS = 10
_MOST_EPOCHS = 16
# With fewer, a model that steered well on the lake left it among shadows.
_LEAST_EPOCHS = 3
_EPOCH_SAMPLES = (2000, 10_000)
# It ends when the miss is under the first, plus the second times the root of the samples seen. Both were fitted to
# laps of the reference tracks: the lake needed 6,000 samples, a tidy jungle lap 30,000, and a sloppy one 100,000.
_HARMLESS_MISS = 0.055
_MISS_PER_ROOT_SAMPLE = 0.00033
# A track with a smaller share of the held-out samples gives too noisy a miss.
_LEAST_TRACK_SHARE = 0.1


def epoch_sizes(settings: TrainSettings) -> list[float]:
    """The most samples of each epoch. With no stated length they start short, so that an easy road ends soon."""
    if settings.epochs:
        return [math.inf] * settings.epochs
    sizes: list[float] = []
    for _ in range(_MOST_EPOCHS):
        sizes.append(int(np.clip(sum(sizes) / 2, *_EPOCH_SAMPLES)))
    return sizes


def worst_miss(errors: Floats, tracks: Indices) -> float:
    """The RMSE on the hardest track, which an easy one beside it must not hide."""
    counts = np.bincount(tracks)
    is_judged = counts >= min(_LEAST_TRACK_SHARE * len(tracks), counts.max())
    return math.sqrt((np.bincount(tracks, errors**2)[is_judged] / counts[is_judged]).max())


def reason_to_stop(history: Sequence[Epoch], settings: TrainSettings, by_callback: bool) -> str | None:
    if not history:
        return None
    if by_callback:
        return "a callback ended the training"
    if settings.stop_loss is not None and history[-1].validation_loss <= settings.stop_loss:
        return f"the validation loss reached {settings.stop_loss:g}"
    if not (settings.epochs or _has_more_to_gain(history)):
        return "more training would gain little"
    if len(history) >= (settings.epochs or _MOST_EPOCHS):
        return "that was the last epoch"
    if settings.patience and len(history) - best_epoch(history) >= settings.patience:
        return f"{settings.patience} epochs brought no better model"
    return None


def best_epoch(history: Sequence[Epoch]) -> int:
    """Counted from 1."""
    return int(np.argmin([epoch.validation_loss for epoch in history])) + 1


def has_stopped_early(history: Sequence[Epoch], settings: TrainSettings) -> bool:
    """Whether `FULL_EPOCHS` would have been much more training than this finished run had."""
    return not settings.epochs and len(history) < USUAL_EPOCHS and sum(each.samples for each in history) < FEW_SAMPLES


def _has_more_to_gain(history: Sequence[Epoch]) -> bool:
    samples = sum(epoch.samples for epoch in history)
    miss = history[-1].miss or 0.0
    return len(history) < _LEAST_EPOCHS or miss > _HARMLESS_MISS + _MISS_PER_ROOT_SAMPLE * math.sqrt(samples)
