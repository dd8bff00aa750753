"""The loop over epochs. It calls `train_on_batch`, so it is the same on every Keras backend."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.networks.backend import keras
from ghostlap.samples.batches import Epoch, batches, classic_epoch, classic_validation
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.split import Split
from ghostlap.training.checkpoint import Checkpoint, EpochResult
from ghostlap.training.settings import TrainSettings


class Fitter:
    """Trains a network. `checkpoint` is whole at every moment, so Ctrl-C may come at any."""

    def __init__(
        self,
        network: keras.Model,
        preprocessing: Preprocessing,
        settings: TrainSettings,
        checkpoint: Checkpoint,
    ) -> None:
        self.network = network
        self.checkpoint = checkpoint
        self._preprocessing = preprocessing
        self._settings = settings
        # XLA makes these convolutions three times slower on a CPU.
        network.compile(keras.optimizers.Adam(settings.fit.learning_rate), "mse", jit_compile=False)
        network.optimizer.build(network.trainable_variables)
        self._variables = [*network.variables, *network.optimizer.variables]
        for variable, value in zip(self._variables, checkpoint.variables, strict=False):
            variable.assign(value)

    def run(self, split: Split, checkpoint_file: Path, report: Callable[[str], None], progress: bool) -> str:
        """Train until there is a reason to stop, and return that reason."""
        settings = self._settings
        validation = classic_validation(split.validation, self._preprocessing, settings.balance)
        while not (reason := self._reason_to_stop()):
            number = len(self.checkpoint.history) + 1
            rng = np.random.default_rng([settings.fit.seed, number])
            epoch = classic_epoch(split.training, self._preprocessing, settings.balance, settings.augment, rng)
            title = f"Epoch {number}/{settings.stop.epochs}"
            training_loss = self.train_epoch(epoch, rng, title if progress else None)
            validation_loss = float(np.mean((self.predict(validation) - validation.steering) ** 2))
            if not math.isfinite(training_loss + validation_loss):
                if number == 1:
                    raise GhostlapError("Training diverged: the loss is not a number. Lower --learning-rate.")
                return "the loss is no longer a number; lower --learning-rate"
            is_best = self._record(EpochResult(len(epoch), training_loss, validation_loss))
            self.checkpoint.save(checkpoint_file)
            losses = f"training loss {training_loss:.4f}, validation loss {validation_loss:.4f}"
            report(f"{title}: {losses}{', best so far' if is_best else ''}")
        return reason

    def train_epoch(self, epoch: Epoch, rng: np.random.Generator, title: str | None = None) -> float:
        total_loss = 0.0
        with tqdm(total=len(epoch), desc=title, unit=" samples", leave=False, disable=not title) as bar:
            for inputs, labels in batches(epoch, self._preprocessing, self._settings.fit.batch_size, rng):
                self.network.reset_metrics()
                total_loss += float(self.network.train_on_batch(inputs, labels)) * len(labels)
                bar.update(len(labels))
        return total_loss / len(epoch)

    def predict(self, epoch: Epoch) -> Floats:
        stream = batches(epoch, self._preprocessing, self._settings.fit.batch_size, np.random.default_rng(0))
        return np.concatenate([self.network.predict_on_batch(inputs)[:, 0] for inputs, _ in stream])

    def _record(self, result: EpochResult) -> bool:
        before = self.checkpoint
        is_best = all(result.validation_loss < earlier.validation_loss for earlier in before.history)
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
        if len(history) >= stop.epochs:
            return "that was the last epoch"
        if len(history) - self.checkpoint.best_epoch >= stop.patience:
            return f"{stop.patience} epochs brought no better model"
        return None
