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
from ghostlap.training.method import Method
from ghostlap.training.pipeline import Feed, Pipeline
from ghostlap.training.settings import TrainSettings
from ghostlap.training.stopping import USUAL_EPOCHS, epoch_sizes, reason_to_stop, worst_miss

_WARM_UP_SHARE = 0.03
# Enough for Muon. More would slow a run that ends early.
_MOST_WARM_UP_STEPS = 20
_WEIGHTS_IN_A_MEAN = 16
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
            first_feed = cache.fill(first_feed, pipeline.seed_for(0), report)
            validation = cache.fill(validation, pipeline.seed_for(0), report)

        metrics: Logs = {}

        def measure(labels: Floats, answers: Floats) -> None:
            metrics.update(callbacks.measure(pipeline.driving_output(labels), pipeline.driving_output(answers)))

        whole_batch = settings.batch_size * devices.replicas
        sizes = epoch_sizes(settings)
        steps = [math.ceil(min(size, first_feed.size) / whole_batch) for size in sizes]
        rate = method.own_schedule or schedule_for(settings, sum(steps[: settings.epochs or USUAL_EPOCHS]))
        # A callback can set the rate only if the optimiser holds it as a number.
        followed = rate if method.callbacks and callable(rate) else None
        with devices.scope():
            optimiser = method.new_optimiser(settings.learning_rate if followed else rate)
            optimiser = keras.optimizers.LossScaleOptimizer(optimiser) if policy == MIXED else optimiser
            loss = loss_for(method.loss, pipeline.window.outputs, method.other_losses, method.loss_weights)
            # Any other optimiser takes the steps that it would in Keras.
            rests = settings.optimiser == "muon" and not method.own_optimiser
            trained_part.run_eagerly = method.run_eagerly
            step = devices.stepper(trained_part, optimiser, loss, measure if method.metrics else None, rests)
            optimiser.build(trained_part.trainable_variables)
        variables = [*trained_part.variables, *optimiser.variables]
        shown = model_for_callbacks(working, network, snapshots)
        callbacks = Callbacks(shown, method, optimiser, followed, epochs=len(steps), steps=max(steps))
        callbacks.begin(checkpoint.callbacks)
        _restore(variables, checkpoint)

        def train_epoch(number: int, title: str) -> tuple[int, Logs]:
            """The number of samples, and the logs."""
            rng = pipeline.rng_for(number)
            feed = first_feed if backbones else pipeline.training_feed(rng)
            size = int(min(feed.size, sizes[number - 1]))
            order = devices.share((rng.permutation(feed.size) if backbones else np.arange(feed.size))[:size])
            batch_size = whole_batch // devices.workers
            # Where any epoch may be the last, the learning rate is still high at its end.
            mean = _MeanWeights(trained_part, steps=0 if settings.epochs else len(order) // batch_size)
            total_loss, done = 0.0, 0
            shown.reset_metrics()
            callbacks.on_epoch_begin(number - 1)
            with tqdm(total=len(order), desc=title, unit=" samples", leave=False, disable=None) as bar:
                for index, (inputs, labels) in enumerate(feed.batches(batch_size, pipeline.seed_for(number), order)):
                    callbacks.on_train_batch_begin(index)
                    total_loss += step(inputs, labels) * len(labels)
                    done += len(labels)
                    callbacks.on_train_batch_end(index, {"loss": total_loss / done} | metrics)
                    mean.note(index)
                    bar.update(len(labels))
                    if shown.stop_training:
                        break
            mean.assign()
            return size * done // len(order), {"loss": total_loss / done} | metrics

        interrupted = False
        try:
            while not (reason := reason_to_stop(checkpoint.history, settings, shown.stop_training)):
                number = len(checkpoint.history) + 1
                title = f"Epoch {number}/{settings.epochs}" if settings.epochs else f"Epoch {number}"
                samples, logs = train_epoch(number, title)
                validation_logs, miss = _validate(trained_part, validation, pipeline, method, callbacks, devices)
                logs |= validation_logs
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
                epoch = Epoch(samples, logs["loss"], logs["val_loss"], others, miss)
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


class _MeanWeights:
    """The mean over the second half of an epoch. It takes out the steps' noise, as a falling learning rate would."""

    def __init__(self, network: keras.Model, steps: int) -> None:
        self._weights = network.trainable_weights
        self._steps = range(steps - 1, steps // 2, -max(1, steps // 2 // _WEIGHTS_IN_A_MEAN))
        self._totals: list[Floats | float] = [0.0] * len(self._weights)
        self._count = 0

    def note(self, step: int) -> None:
        if step in self._steps:
            self._totals = [total + each.numpy() for total, each in zip(self._totals, self._weights, strict=True)]
            self._count += 1

    def assign(self) -> None:
        for weight, total in zip(self._weights, self._totals, strict=True) if self._count else ():
            weight.assign(total / self._count)


def _validate(
    network: keras.Model, feed: Feed, pipeline: Pipeline, method: Method, callbacks: Callbacks, devices: OneDevice
) -> tuple[Logs, float]:
    """The loss and the metrics of the output that drives, and its `worst_miss`."""
    pairs, total_loss, done = [], 0.0, 0
    callbacks.model.reset_metrics()
    callbacks.on_test_begin()
    for index, (inputs, all_labels) in enumerate(feed.batches(pipeline.settings.batch_size, pipeline.seed_for(0))):
        callbacks.on_test_batch_begin(index)
        labels, answers = map(pipeline.driving_output, (all_labels, devices.predict(network, inputs)))
        pairs.append((labels, answers))
        total_loss += measured_loss(method.loss, labels, answers) * len(labels)
        done += len(labels)
        logs = {"loss": total_loss / done} | callbacks.measure(labels, answers)
        callbacks.on_test_batch_end(index, logs)
    # Keras takes the mean over the batches, which would make an RMSE too small.
    labels, answers = np.concatenate(pairs, axis=1)
    loss = logs["loss"] if method.own_loss else measured_loss(method.loss, labels, answers)
    logs["loss"] = devices.mean(loss)
    callbacks.on_test_end(logs)
    miss = devices.mean(worst_miss(answers - labels, pipeline.validation_tracks(len(labels))))
    return {f"val_{name}": value for name, value in logs.items()}, miss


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


def schedule_for(settings: TrainSettings, steps: int) -> Any:
    rate = settings.learning_rate
    schedules = keras.optimizers.schedules
    assert rate
    if settings.schedule == "cosine":
        warm_up_steps = min(math.ceil(_WARM_UP_SHARE * steps), _MOST_WARM_UP_STEPS)
        # Epochs differ a little in size, so the rate ends near zero and not at it. With no stated end, it stays useful.
        last_share = 1e-3 if settings.epochs else 0.15
        return schedules.CosineDecay(
            rate / warm_up_steps, steps, last_share, warmup_target=rate, warmup_steps=warm_up_steps
        )
    if settings.schedule == "steps":
        boundaries = [int(share * steps) for share in _STEP_SHARES]
        return schedules.PiecewiseConstantDecay(boundaries, [rate, rate / 10, rate / 100, rate / 1000])
    return rate
