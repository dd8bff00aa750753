"""The loop over epochs. It calls `train_on_batch`, so it is the same on every Keras backend."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.scores import score
from ghostlap.networks.backend import keras
from ghostlap.samples.batches import Epoch, batches
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.checkpoint import Checkpoint, EpochResult
from ghostlap.training.muon import Muon
from ghostlap.training.recipes import Recipe
from ghostlap.training.settings import TrainSettings

_BEND_LOSS_WEIGHT = 0.3
_WARM_UP_SHARE = 0.03
_MOST_REPLAYED_M = 1000.0


def _loss(labels: Any, outputs: Any) -> Any:
    squared = keras.ops.square(outputs - labels)
    return squared[:, 0] + _BEND_LOSS_WEIGHT * keras.ops.sum(squared[:, 1:], axis=1)


class Fitter:
    """Trains a network. `checkpoint` is whole at every moment, so Ctrl-C may come at any."""

    def __init__(self, network: keras.Model, recipe: Recipe, settings: TrainSettings, checkpoint: Checkpoint) -> None:
        self.network = network
        self.checkpoint = checkpoint
        self._recipe = recipe
        self._settings = settings
        optimiser = Muon if recipe.optimiser == "muon" else keras.optimizers.Adam
        # XLA makes these convolutions three times slower on a CPU.
        network.compile(optimiser(recipe.learning_rate), _loss, jit_compile=False)
        network.optimizer.build(network.trainable_variables)
        self._variables = [*network.variables, *network.optimizer.variables]
        for variable, value in zip(self._variables, checkpoint.variables, strict=False):
            variable.assign(value)

    def run(
        self, judged_on: ReplayCourse | None, checkpoint_file: Path, report: Callable[[str], None], progress: bool
    ) -> str:
        """Train until there is a reason to stop, and return it. With no course, epochs are judged by their loss."""
        validation = self._recipe.validation
        while not (reason := self._reason_to_stop()):
            number = len(self.checkpoint.history) + 1
            rng = np.random.default_rng([self._settings.fit.seed, number])
            epoch = self._recipe.epoch(rng, self.steer if number > 1 else None)
            title = f"Epoch {number}/{self._recipe.epochs}"
            training_loss = self.train_epoch(epoch, rng, title if progress else None)
            validation_loss = float(np.mean((self.predict(validation) - validation.steering) ** 2))
            if not math.isfinite(training_loss + validation_loss):
                if number == 1:
                    raise GhostlapError("Training diverged: the loss is not a number. Lower --learning-rate.")
                return "the loss is no longer a number; lower --learning-rate"
            line, demerit = f"training loss {training_loss:.4f}, validation loss {validation_loss:.4f}", validation_loss
            if judged_on:
                scores = score(run(self.steer, judged_on, Conditions(), _MOST_REPLAYED_M))
                demerit = scores.interventions + scores.mean_offset_m
                line += f", interventions {scores.interventions}, mean offset {scores.mean_offset_m:.2f} m"
            is_best = self._record(EpochResult(len(epoch), training_loss, validation_loss, demerit))
            self.checkpoint.save(checkpoint_file)
            report(f"{title}: {line}{', best so far' if is_best else ''}")
        return reason

    def train_epoch(self, epoch: Epoch, rng: np.random.Generator, title: str | None = None) -> float:
        total_loss, done = 0.0, 0
        with tqdm(total=len(epoch), desc=title, unit=" samples", leave=False, disable=not title) as bar:
            for inputs, labels in batches(epoch, self._recipe.preprocessing, self._settings.fit.batch_size, rng):
                if self._recipe.anneals:
                    self._anneal((len(self.checkpoint.history) + (done + 1) / len(epoch)) / self._recipe.epochs)
                self.network.reset_metrics()
                total_loss += float(self.network.train_on_batch(inputs, labels)) * len(labels)
                done += len(labels)
                bar.update(len(labels))
        return total_loss / len(epoch)

    def predict(self, epoch: Epoch) -> Floats:
        stream = batches(epoch, self._recipe.preprocessing, self._settings.fit.batch_size, np.random.default_rng(0))
        return np.concatenate([self.network.predict_on_batch(inputs)[:, 0] for inputs, _ in stream])

    def steer(self, frame: Image) -> float:
        preprocessing = self._recipe.preprocessing
        picture = preprocessing.to_channels(preprocessing.crop_and_resize(frame))
        # With oneDNN, a batch of one takes a hundred times as long as a batch of two.
        return float(self.network.predict_on_batch(np.stack([picture, picture]))[0, 0])

    def _anneal(self, share_done: float) -> None:
        factor = min(1.0, share_done / _WARM_UP_SHARE) * (1 + math.cos(math.pi * share_done)) / 2
        self.network.optimizer.learning_rate.assign(self._recipe.learning_rate * factor)

    def _record(self, result: EpochResult) -> bool:
        before = self.checkpoint
        is_best = all(result.demerit < earlier.demerit for earlier in before.history)
        self.checkpoint = Checkpoint(
            before.run_id,
            [*before.history, result],
            self.network.get_weights() if is_best else before.best_weights,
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
