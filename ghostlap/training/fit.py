"""The training loop, with its loss and its learning rate."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ghostlap.errors import GhostlapError
from ghostlap.networks.backend import keras
from ghostlap.networks.parts import remade, split_at_frozen
from ghostlap.networks.training_record import Epoch
from ghostlap.training.checkpoint import Checkpoint
from ghostlap.training.devices import FULL, MIXED, Loss, OneDevice, policy_for
from ghostlap.training.feature_cache import FeatureCache
from ghostlap.training.muon import Muon
from ghostlap.training.pipeline import Pipeline
from ghostlap.training.recipe import FirstTry
from ghostlap.training.settings import TrainSettings

# In the loss, against 1 for the output that drives.
_AUXILIARY_WEIGHTS = {"bend_ahead": 0.3, "speed": 0.1, "torque": 0.01}
_WARM_UP_SHARE = 0.03
# The paper's epochs 30, 90 and 150 of 160.
_STEP_SHARES = (30 / 160, 90 / 160, 150 / 160)


def fit(
    network: keras.Model,
    pipeline: Pipeline,
    checkpoint: Checkpoint,
    checkpoint_file: Path | None,
    devices: OneDevice,
    report: Callable[[str], None],
) -> tuple[Checkpoint, bool]:
    """Train on from the checkpoint. With patience the network is left with its best weights, and else with its last.

    Returns the last checkpoint, and whether Ctrl-C ended the run.
    """
    settings = pipeline.settings
    first_try, short_epochs = checkpoint.first_try, checkpoint.first_try_epochs
    policy = policy_for(settings.precision, network, devices)
    with devices.scope():
        # The network that is saved stays in full precision, and outside any distribution.
        working = remade(network, policy=policy) if policy != FULL or devices.replicas > 1 else network
        # A frozen backbone's features are computed once, and only what follows it is trained.
        backbones, trained_part = split_at_frozen(working) or ([], working)

    with FeatureCache(backbones, trained_part, devices) as cache:
        validation = pipeline.validation_feed()
        first_feed = pipeline.training_feed(pipeline.rng_for(1))
        if backbones:
            report("Running the frozen backbone once over the samples. Every epoch will use these same ones.")
            first_feed = cache.fill(first_feed, pipeline.rng_for(0), report)
            validation = cache.fill(validation, pipeline.rng_for(0), report)

        with devices.scope():
            schedule = whole_schedule(settings, first_try, first_feed.size, settings.batch_size * devices.replicas)
            optimiser = (Muon if settings.optimiser == "muon" else keras.optimizers.Adam)(schedule)
            optimiser = keras.optimizers.LossScaleOptimizer(optimiser) if policy == MIXED else optimiser
            step = devices.stepper(trained_part, optimiser, loss_for(settings.loss, pipeline.window.outputs))
            optimiser.build(trained_part.trainable_variables)
        variables = [*trained_part.variables, *optimiser.variables]
        _restore(variables, checkpoint)

        def run_epoch(number: int, title: str) -> Epoch:
            rng = pipeline.rng_for(number)
            feed = first_feed if backbones else pipeline.training_feed(rng)
            if first_try and number <= short_epochs:
                feed = feed._replace(size=min(feed.size, first_try.samples_per_epoch))
            order = devices.share(rng.permutation(feed.size) if backbones else np.arange(feed.size))
            batch_size = settings.batch_size * devices.replicas // devices.workers
            total_loss = 0.0
            with tqdm(total=len(order), desc=title, unit=" samples", leave=False, disable=None) as bar:
                for inputs, labels in feed.batches(batch_size, devices.own_rng(rng), order):
                    total_loss += step(inputs, labels) * len(labels)
                    bar.update(len(labels))
            labels, answers = pipeline.labels_and_answers(validation, partial(devices.predict, trained_part))
            validation_loss = devices.mean(float(_main_loss(settings.loss, answers - labels, np)))
            return Epoch(feed.size, total_loss / len(order), validation_loss)

        interrupted = False
        try:
            while not (reason := _reason_to_stop(checkpoint, settings)):
                number = len(checkpoint.history) + 1
                if first_try and number == short_epochs + 1:
                    report("That short first try does not steer well enough on the held-out road, so training goes on.")
                title = f"Epoch {number}/{short_epochs if number <= short_epochs else short_epochs + settings.epochs}"
                epoch = run_epoch(number, title)
                if not math.isfinite(epoch.training_loss + epoch.validation_loss):
                    if number == 1:
                        raise GhostlapError("Training diverged: the loss is not a number. Lower --learning-rate.")
                    reason = "the loss is no longer a number; lower --learning-rate"
                    break

                checkpoint = checkpoint.after(epoch, trained_part.get_weights(), [each.numpy() for each in variables])
                if checkpoint_file:
                    checkpoint.save(checkpoint_file)
                losses = f"training loss {epoch.training_loss:.4g}, validation loss {epoch.validation_loss:.4g}"
                is_best = settings.patience and checkpoint.best_epoch == number
                report(f"{title}: {losses}{', best so far' if is_best else ''}")
            report(f"Stopped: {reason}.")
            _report_missed_stop_loss(checkpoint, settings, report)
        except KeyboardInterrupt:
            if not checkpoint.history:
                report("No epoch had finished, so no model was written.")
                raise
            interrupted = True
            report("Interrupted. Saving the model as it has trained so far.")

    if settings.patience:
        trained_part.set_weights(checkpoint.best_weights)
    else:
        _restore(variables, checkpoint)
    network.set_weights(working.get_weights())
    return checkpoint, interrupted


def _report_missed_stop_loss(checkpoint: Checkpoint, settings: TrainSettings, report: Callable[[str], None]) -> None:
    lowest = min(epoch.validation_loss for epoch in checkpoint.history)
    if settings.stop_loss is not None and lowest > settings.stop_loss:
        report(
            f"The validation loss never reached the stop loss of {settings.stop_loss:g}. Its lowest was "
            f"{lowest:.4g}. Train for longer, add laps, or raise --stop-loss."
        )


def _restore(variables: list[keras.Variable], checkpoint: Checkpoint) -> None:
    for variable, value in zip(variables, checkpoint.variables, strict=False):
        variable.assign(value)


def _reason_to_stop(checkpoint: Checkpoint, settings: TrainSettings) -> str | None:
    history, first_try = checkpoint.history, checkpoint.first_try
    if not history:
        return None
    if settings.stop_loss is not None and history[-1].validation_loss <= settings.stop_loss:
        return f"the validation loss reached {settings.stop_loss:g}"
    if first_try and len(history) == first_try.epochs and history[-1].validation_loss <= first_try.good_loss:
        return f"it steers well on the held-out road. For a smoother driver, add --epochs {settings.epochs}"
    if len(history) >= settings.epochs + checkpoint.first_try_epochs:
        return "that was the last epoch"
    if settings.patience and len(history) - checkpoint.best_epoch >= settings.patience:
        return f"{settings.patience} epochs brought no better model"
    return None


def whole_schedule(settings: TrainSettings, first_try: FirstTry | None, epoch_size: int, batch_size: int) -> Any:
    full = schedule_for(settings, settings.epochs * math.ceil(epoch_size / batch_size))
    if first_try is None:
        return full
    steps = first_try.epochs * math.ceil(first_try.samples_per_epoch / batch_size)
    return _Restarting(schedule_for(settings, steps), steps, full)


class _Restarting(keras.optimizers.schedules.LearningRateSchedule):
    """One schedule for so many steps, and then another from its start."""

    def __init__(self, first: Any, steps: int, second: Any) -> None:
        self._first, self._steps, self._second = first, steps, second

    def __call__(self, step: Any) -> Any:
        step = keras.ops.cast(step, "float32")
        return keras.ops.where(step < self._steps, self._first(step), self._second(step - self._steps))


def schedule_for(settings: TrainSettings, steps: int) -> Any:
    rate = settings.learning_rate
    schedules = keras.optimizers.schedules
    assert rate
    if settings.schedule == "cosine":
        warm_up_steps = math.ceil(_WARM_UP_SHARE * steps)
        # Epochs differ a little in size, so the rate ends near zero and not at it.
        return schedules.CosineDecay(rate / warm_up_steps, steps, 1e-3, warmup_target=rate, warmup_steps=warm_up_steps)
    if settings.schedule == "steps":
        boundaries = [int(share * steps) for share in _STEP_SHARES]
        return schedules.PiecewiseConstantDecay(boundaries, [rate, rate / 10, rate / 100, rate / 1000])
    return rate


def loss_for(kind: str, outputs: tuple[str, ...]) -> Loss:
    """`kind` applies to the first output. Labels that are NaN teach nothing."""
    ops = keras.ops

    def loss(labels: Any, predicted: Any) -> Any:
        known = ops.cast(ops.logical_not(ops.isnan(labels)), "float32")
        errors = (ops.cast(predicted, "float32") - ops.nan_to_num(labels)) * known
        total = _main_loss(kind, errors[..., 0], ops)
        for number, name in enumerate(outputs[1:], start=1):
            size = ops.abs(errors[..., number])
            smooth_l1 = ops.where(size < 1, size * size / 2, size - 0.5)
            total += _AUXILIARY_WEIGHTS.get(name, 0) * ops.mean(size * size if name == "bend_ahead" else smooth_l1)
        return total

    return loss


def _main_loss(kind: str, errors: Any, ops: Any) -> Any:
    """`ops` is NumPy or `keras.ops`."""
    if kind == "mae":
        return ops.mean(ops.abs(errors))
    squared = ops.mean(ops.square(errors))
    return ops.sqrt(squared + 1e-12) if kind == "rmse" else squared
