"""The loop over epochs."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ghostlap.arrays import Image, Indices
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.scores import score
from ghostlap.networks.backend import keras
from ghostlap.samples.batches import Feed, batches, feed_of
from ghostlap.samples.epochs import Epoch
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.checkpoint import Checkpoint, EpochResult
from ghostlap.training.devices import OneDevice
from ghostlap.training.feature_cache import FeatureCache
from ghostlap.training.losses import loss_for, main_loss, rate_factor
from ghostlap.training.muon import Muon
from ghostlap.training.recipes import Recipe
from ghostlap.training.trainee import Trainee

_MOST_REPLAYED_M = 1000.0


class Fitter:
    """Trains a network. `checkpoint` is whole at every moment, so Ctrl-C may come at any."""

    def __init__(self, trainee: Trainee, recipe: Recipe, checkpoint: Checkpoint, devices: OneDevice) -> None:
        self.checkpoint = checkpoint
        self._trainee, self._network, self._recipe, self._devices = trainee, trainee.stepped, recipe, devices
        self._settings = recipe.settings
        with devices.scope():
            optimiser = (Muon if recipe.optimiser == "muon" else keras.optimizers.Adam)(recipe.learning_rate)
            self._rate = optimiser.learning_rate
            if trainee.is_mixed:
                optimiser = keras.optimizers.LossScaleOptimizer(optimiser)
            self.step = devices.stepper(
                self._network, optimiser, loss_for(self._settings.fit.loss, trainee.window.outputs)
            )
            optimiser.build(self._network.trainable_variables)
        self._variables = [*self._network.variables, *optimiser.variables]
        for variable, value in zip(self._variables, checkpoint.variables, strict=False):
            variable.assign(value)

    def run(
        self,
        judged_on: ReplayCourse | None,
        checkpoint_file: Path | None,
        report: Callable[[str], None],
        progress: bool,
    ) -> str:
        """Train until there is a reason to stop, and return it. With no course, epochs are judged by their loss."""
        with FeatureCache(self._trainee.backbones, self._network, self._devices) as cache:
            validation, pool = self.feed(self._recipe.validation), None
            if self._trainee.backbones and not self._reason_to_stop():
                rng = np.random.default_rng([self._settings.fit.seed, 0])
                report("Running the frozen backbone once over the samples. Every epoch will use these same ones.")
                drawn = self.feed(self._recipe.epoch(rng, None))
                pool = cache.fill(drawn, rng, progress)
                if len(pool.labels) < len(drawn.labels):
                    report(
                        f"The cache holds {len(pool.labels):,} of {len(drawn.labels):,}. Lower --input-size for more."
                    )
                validation = cache.fill(validation, rng, progress)
            while not (reason := self._reason_to_stop()):
                number = len(self.checkpoint.history) + 1
                rng, title = (
                    np.random.default_rng([self._settings.fit.seed, number]),
                    f"Epoch {number}/{self._recipe.epochs}",
                )
                feed = pool or self.feed(self._recipe.epoch(rng, self.steer if number > 1 else None))
                order = rng.permutation(len(feed.labels)) if pool else np.arange(len(feed.labels))
                training_loss = self.train_epoch(feed, order, rng, title if progress else None)
                validation_loss = self._validation_loss(validation)
                if not math.isfinite(training_loss + validation_loss):
                    if number == 1:
                        raise GhostlapError("Training diverged: the loss is not a number. Lower --learning-rate.")
                    return "the loss is no longer a number; lower --learning-rate"
                line, demerit = (
                    f"training loss {training_loss:.4g}, validation loss {validation_loss:.4g}",
                    validation_loss,
                )
                if judged_on:
                    scores = score(run(self.steer, judged_on, Conditions(), _MOST_REPLAYED_M))
                    demerit = self._devices.mean(scores.interventions + scores.mean_offset_m)
                    line += f", interventions {scores.interventions}, mean offset {scores.mean_offset_m:.2f} m"
                is_best = self._record(EpochResult(len(order), training_loss, validation_loss, demerit))
                if checkpoint_file:
                    self.checkpoint.save(checkpoint_file)
                report(f"{title}: {line}{', best so far' if is_best else ''}")
        return reason

    def feed(self, epoch: Epoch) -> Feed:
        return feed_of(epoch, self._recipe.preprocessing, self._trainee.window)

    def train_epoch(self, feed: Feed, order: Indices, rng: np.random.Generator, title: str | None = None) -> float:
        devices, total_loss, done = self._devices, 0.0, 0
        order, batch_size = devices.share(order), self._settings.fit.batch_size * devices.replicas // devices.workers
        if devices.workers > 1:
            rng = rng.spawn(devices.workers)[devices.worker]
        with tqdm(total=len(order), desc=title, unit=" samples", leave=False, disable=not title) as bar:
            for inputs, labels in batches(feed, batch_size, rng, order):
                share_done = (len(self.checkpoint.history) + (done + 1) / len(order)) / self._recipe.epochs
                self._rate.assign(self._recipe.learning_rate * rate_factor(self._recipe.schedule, share_done))
                total_loss += self.step(inputs, labels) * len(labels)
                done += len(labels)
                bar.update(len(labels))
        return total_loss / done

    def steer(self, frame: Image) -> float:
        preprocessing = self._recipe.preprocessing
        picture = preprocessing.to_channels(preprocessing.crop_and_resize(frame))
        return float(self._devices.predict(self._trainee.whole, [picture[None]])[0, 0])

    def _validation_loss(self, feed: Feed) -> float:
        stream = batches(feed, self._settings.fit.batch_size, np.random.default_rng(0))
        errors = np.concatenate([self._devices.predict(self._network, inputs) - labels for inputs, labels in stream])
        # Of a window's answers, the last is the one that drives.
        errors = errors[:, -1, 0] if errors.ndim == 3 else errors[:, 0]
        return self._devices.mean(float(main_loss(self._settings.fit.loss, errors, np)))

    def _record(self, result: EpochResult) -> bool:
        before = self.checkpoint
        is_best = all(result.demerit < earlier.demerit for earlier in before.history)
        self.checkpoint = Checkpoint(
            before.run_id,
            [*before.history, result],
            self._network.get_weights() if is_best else before.best_weights,
            [np.array(variable.numpy()) for variable in self._variables],
        )
        return is_best

    def _reason_to_stop(self) -> str | None:
        history, stop = self.checkpoint.history, self._settings.stop
        if not history:
            return None
        if stop.stop_loss is not None and history[-1].validation_loss <= stop.stop_loss:
            return f"the validation loss reached {stop.stop_loss:g}"
        if len(history) >= self._recipe.epochs:
            return "that was the last epoch"
        if len(history) - self.checkpoint.best_epoch >= stop.patience:
            return f"{stop.patience} epochs brought no better model"
        return None
