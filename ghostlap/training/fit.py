"""The training loop, with its learning rate."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.networks.backend import keras
from ghostlap.networks.parts import remade, split_at_frozen
from ghostlap.networks.training_record import Epoch
from ghostlap.training.callbacks import Callbacks, Logs, Snapshots, model_for_callbacks, rate_of
from ghostlap.training.checkpoint import Checkpoint
from ghostlap.training.devices import FULL, MIXED, OneDevice, policy_for
from ghostlap.training.feature_cache import FeatureCache
from ghostlap.training.losses import loss_for, measured_loss
from ghostlap.training.method import Method, Schedule
from ghostlap.training.pipeline import Feed, Pipeline
from ghostlap.training.recipe import FirstTry
from ghostlap.training.settings import TrainSettings

_WARM_UP_SHARE = 0.03
# The paper's epochs 30, 90 and 150 of 160.
_STEP_SHARES = (30 / 160, 90 / 160, 150 / 160)


class Fitted(NamedTuple):
    # The last one.
    checkpoint: Checkpoint
    # The epoch whose weights the network is left with, counted from 1.
    kept_epoch: int
    # By Ctrl-C.
    interrupted: bool
    # Whether a callback took the learning rate out of the schedule's hands.
    left_the_schedule: bool


def fit(
    network: keras.Model,
    pipeline: Pipeline,
    method: Method,
    checkpoint: Checkpoint,
    checkpoint_file: Path | None,
    snapshots: Snapshots,
    devices: OneDevice,
    report: Callable[[str], None],
) -> Fitted:
    """Train on from the checkpoint. With patience the network is left with its best weights, and else with its last."""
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

        metrics: Logs = {}

        def measure(labels: Floats, answers: Floats) -> None:
            metrics.update(callbacks.measure(pipeline.driving_output(labels), pipeline.driving_output(answers)))

        whole_batch = settings.batch_size * devices.replicas
        rate = method.own_schedule or whole_schedule(settings, first_try, first_feed.size, whole_batch)
        # A callback can set the rate only if the optimiser holds it as a number.
        followed = rate if method.callbacks and callable(rate) else None
        with devices.scope():
            optimiser = method.new_optimiser(settings.learning_rate if followed else rate)
            optimiser = keras.optimizers.LossScaleOptimizer(optimiser) if policy == MIXED else optimiser
            loss = loss_for(method.loss, pipeline.window.outputs, method.other_losses, method.loss_weights)
            trained_part.run_eagerly = method.run_eagerly
            step = devices.stepper(trained_part, optimiser, loss, measure if method.metrics else None)
            optimiser.build(trained_part.trainable_variables)
        variables = [*trained_part.variables, *optimiser.variables]
        shown = model_for_callbacks(working, network, snapshots)
        length = {"epochs": short_epochs + settings.epochs, "steps": math.ceil(first_feed.size / whole_batch)}
        callbacks = Callbacks(shown, method, optimiser, followed, **length)
        callbacks.begin(checkpoint.callbacks)
        _restore(variables, checkpoint)

        def train_epoch(number: int, title: str) -> tuple[int, Logs]:
            """The number of samples, and the logs."""
            rng = pipeline.rng_for(number)
            feed = first_feed if backbones else pipeline.training_feed(rng)
            if first_try and number <= short_epochs:
                feed = feed._replace(size=min(feed.size, first_try.samples_per_epoch))
            order = devices.share(rng.permutation(feed.size) if backbones else np.arange(feed.size))
            batches = feed.batches(whole_batch // devices.workers, devices.own_rng(rng), order)
            total_loss, done = 0.0, 0
            shown.reset_metrics()
            callbacks.on_epoch_begin(number - 1)
            with tqdm(total=len(order), desc=title, unit=" samples", leave=False, disable=None) as bar:
                for index, (inputs, labels) in enumerate(batches):
                    callbacks.on_train_batch_begin(index)
                    total_loss += step(inputs, labels) * len(labels)
                    done += len(labels)
                    callbacks.on_train_batch_end(index, {"loss": total_loss / done} | metrics)
                    bar.update(len(labels))
                    if shown.stop_training:
                        break
            return feed.size * done // len(order), {"loss": total_loss / done} | metrics

        interrupted = False
        try:
            while not (reason := _reason_to_stop(checkpoint, settings, shown.stop_training)):
                number = len(checkpoint.history) + 1
                if first_try and number == short_epochs + 1:
                    report("That short first try does not steer well enough on the held-out road, so training goes on.")
                title = f"Epoch {number}/{short_epochs if number <= short_epochs else short_epochs + settings.epochs}"
                samples, logs = train_epoch(number, title)
                logs |= _validate(trained_part, validation, pipeline, method, callbacks, devices)
                if not math.isfinite(logs["loss"] + logs["val_loss"]):
                    if number == 1:
                        raise GhostlapError("Training diverged: the loss is not a number. Lower --learning-rate.")
                    reason = "the loss is no longer a number; lower --learning-rate"
                    break

                if method.callbacks:
                    # A callback may look at the user's own model, and not at `self.model`.
                    network.set_weights(working.get_weights())
                others = {"learning_rate": rate_of(optimiser)} | callbacks.end_epoch(number - 1, logs)
                others = {name: value for name, value in others.items() if name not in ("loss", "val_loss")}
                epoch = Epoch(samples, logs["loss"], logs["val_loss"], others)
                values = [each.numpy() for each in variables]
                checkpoint = checkpoint.after(epoch, trained_part.get_weights(), values, callbacks.states())
                if checkpoint_file:
                    checkpoint.save(checkpoint_file)
                losses = f"training loss {epoch.training_loss:.4g}, validation loss {epoch.validation_loss:.4g}"
                for name in filter(lambda name: others.get(f"val_{name}") is not None, metrics):
                    losses += f", validation {name} {others[f'val_{name}']:.4g}"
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

    _restore(variables, checkpoint)
    optimiser.finalize_variable_values(trained_part.trainable_variables)
    # Without early stopping, the last. A few held-out bends can give a half-trained network the lowest loss.
    kept_epoch = len(checkpoint.history)
    if settings.patience:
        kept_epoch = checkpoint.best_epoch
        trained_part.set_weights(checkpoint.best_weights)
    callbacks.on_train_end(checkpoint.history[-1].logs)
    if (restored := callbacks.epoch_of_the_weights()) not in (None, kept_epoch):
        report(f"A callback has put back the weights of epoch {restored}.")
    network.set_weights(working.get_weights())
    return Fitted(checkpoint, restored or kept_epoch, interrupted, callbacks.have_set_the_rate)


def _validate(
    network: keras.Model, feed: Feed, pipeline: Pipeline, method: Method, callbacks: Callbacks, devices: OneDevice
) -> Logs:
    """The loss and the metrics of the output that drives."""
    pairs, total_loss, done = [], 0.0, 0
    callbacks.model.reset_metrics()
    callbacks.on_test_begin()
    for index, (inputs, all_labels) in enumerate(feed.batches(pipeline.settings.batch_size, pipeline.rng_for(0))):
        callbacks.on_test_batch_begin(index)
        labels, answers = map(pipeline.driving_output, (all_labels, devices.predict(network, inputs)))
        pairs.append((labels, answers))
        total_loss += measured_loss(method.loss, labels, answers) * len(labels)
        done += len(labels)
        logs = {"loss": total_loss / done} | callbacks.measure(labels, answers)
        callbacks.on_test_batch_end(index, logs)
    # Keras takes the mean over the batches, which would make an RMSE too small.
    loss = logs["loss"] if method.own_loss else measured_loss(method.loss, *np.concatenate(pairs, axis=1))
    logs["loss"] = devices.mean(loss)
    callbacks.on_test_end(logs)
    return {f"val_{name}": value for name, value in logs.items()}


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


def _reason_to_stop(checkpoint: Checkpoint, settings: TrainSettings, by_callback: bool) -> str | None:
    history, first_try = checkpoint.history, checkpoint.first_try
    if not history:
        return None
    if by_callback:
        return "a callback ended the training"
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
    if first_try is None or settings.schedule == "constant":
        return full
    steps = first_try.epochs * math.ceil(first_try.samples_per_epoch / batch_size)
    return _Restarting(schedule_for(settings, steps), steps, full)


class _Restarting(Schedule):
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
