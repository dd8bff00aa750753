"""Keras's callbacks and metrics, served as `fit` would serve them, and kept across a resumed run."""

import copy
import hashlib
import math
import numbers
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError, first_line
from ghostlap.networks.backend import keras
from ghostlap.training.checkpoint import CallbackState
from ghostlap.training.method import Method, Schedule

Logs = dict[str, Any]

# Keras sets the first for each run, and changes the sign of the second at the first epoch's end.
_NOT_STATE = ("params", "min_delta")


class Snapshots(NamedTuple):
    """Where a callback's `model.save` and `model.save_weights` go."""

    # Without the output that foresees bends.
    network: keras.Model
    # The same layers, as their author put them together.
    source: keras.Model
    write_model_file: Callable[[Path], None]


def model_for_callbacks(working: keras.Model, learner: keras.Model, snapshots: Snapshots) -> keras.Model:
    """It holds all the weights that are training, and answers and saves as the user's own model does.

    `working` is `learner`, or its copy in another precision.
    """
    width = snapshots.network.outputs[0].shape[-1]
    model = keras.Model(working.input, keras.ops.cast(working.outputs[0][..., :width], "float32"))

    def save(path: str | Path, overwrite: bool = True) -> None:
        learner.set_weights(working.get_weights())
        snapshots.write_model_file(Path(path))

    def save_weights(path: str | Path, **options: Any) -> None:
        learner.set_weights(working.get_weights())
        snapshots.source.save_weights(path, **options)

    def load_weights(path: str | Path, **options: Any) -> None:
        learner.set_weights(working.get_weights())
        snapshots.source.load_weights(path, **options)
        working.set_weights(learner.get_weights())

    vars(model).update(save=save, save_weights=save_weights, load_weights=load_weights)
    return model


class Callbacks(keras.callbacks.CallbackList):
    """The user's callbacks and compiled metrics, with the few callbacks that ghostlap needs beside them."""

    def __init__(
        self, model: keras.Model, method: Method, optimiser: keras.Optimizer, schedule: Schedule | None, **params: int
    ) -> None:
        """`schedule` is followed from here, if the optimiser has been given a rate that callbacks can set."""
        self._optimiser = optimiser
        self._has_metrics = bool(method.metrics)
        loss = method.own_loss.function if method.own_loss else {"rmse": _rmse}.get(method.settings.loss, method.loss)
        model.compile(optimiser, loss, metrics=list(method.metrics) or None, jit_compile=False, auto_scale_loss=False)
        self._scheduler = _Scheduler(schedule, optimiser, is_needed=bool(method.callbacks) and not method.rate_setters)
        self._witness = _Witness(watches_weights=bool(method.callbacks))
        super().__init__([*method.callbacks, self._scheduler, self._witness], model=model, verbose=0, **params)
        self._at_start: list[CallbackState] = []
        try:
            self.measure(np.zeros(2, np.float32), np.zeros(2, np.float32))
        except Exception as error:  # The user's metrics may raise anything.
            raise GhostlapError(f"A compiled metric failed ({first_line(error)}). Correct it, or drop it.") from error

    def measure(self, labels: Floats, answers: Floats) -> Logs:
        """Each metric, over the batches since the model's `reset_metrics`."""
        if not self._has_metrics:
            return {}
        tensors = (keras.ops.convert_to_tensor(each[:, None]) for each in (labels, answers))
        results = self.model.compute_metrics(None, *tensors)
        return {name: keras.ops.convert_to_numpy(each).tolist() for name, each in results.items() if name != "loss"}

    def begin(self, states: list[CallbackState]) -> None:
        """`states` are those of a checkpoint, or none."""
        with ExitStack() as afterwards:
            for logger in self.callbacks:
                if states and isinstance(logger, keras.callbacks.CSVLogger):
                    # Or it would erase the earlier epochs.
                    afterwards.callback(setattr, logger, "append", logger.append)
                    logger.append = True
            self.on_train_begin()
        self._at_start = [_plain_attributes(each) for each in self.callbacks]
        for callback, state in zip(self.callbacks, states, strict=False):
            vars(callback).update(copy.deepcopy(state))
        self.model.stop_training = self._witness.was_stopped

    def states(self) -> list[CallbackState]:
        """What each callback has come to know. What has not changed is its settings, and is left out."""
        return [
            {name: it for name, it in _plain_attributes(callback).items() if not _is_same(it, at_start.get(name))}
            for callback, at_start in zip(self.callbacks, self._at_start, strict=True)
        ]

    def end_epoch(self, index: int, logs: Logs) -> dict[str, float | None]:
        """The numbers in the logs, with those that callbacks have added. JSON has None for one that is not finite."""
        self.on_epoch_end(index, logs)
        if self.model.optimizer is not self._optimiser:
            raise GhostlapError(
                "A callback has compiled the model again, and a run cannot change its optimiser. "
                "Call train once for each stage, with the same Keras model."
            )
        scalars = {name: float(each) for name, each in self._witness.logs.items() if isinstance(each, numbers.Real)}
        return {name: value if math.isfinite(value) else None for name, value in scalars.items()}

    @property
    def have_set_the_rate(self) -> bool:
        return self._scheduler.has_given_way

    def epoch_of_the_weights(self) -> int | None:
        """Counted from 1. A callback may have put an earlier epoch's back."""
        epochs = {digest: number for number, digest in enumerate(self._witness.digests, start=1)}
        return epochs.get(_digest_of(self.model)) if epochs else None


class _Scheduler(keras.callbacks.Callback):
    """Follows the schedule until another callback sets the rate. Keras forbids that if the optimiser holds it."""

    def __init__(self, schedule: Schedule | None, optimiser: keras.Optimizer, is_needed: bool) -> None:
        super().__init__()
        self._schedule = schedule
        self._optimiser = optimiser
        self._is_needed = is_needed
        self.steps = 0
        self.rate = rate_of(optimiser)
        self.has_given_way = False

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if not self._is_needed:
            return
        self.has_given_way |= rate_of(self._optimiser) != self.rate
        if self._schedule and not self.has_given_way:
            self._optimiser.learning_rate = self._schedule(self.steps)
            self.rate = rate_of(self._optimiser)
        self.steps += 1


class _Witness(keras.callbacks.Callback):
    """Comes last, and notes what the others have done."""

    def __init__(self, watches_weights: bool) -> None:
        super().__init__()
        self._watches_weights = watches_weights
        self.logs: Logs = {}
        self.digests: list[str] = []
        self.was_stopped = False

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.logs = dict(logs or {})
        self.was_stopped = bool(self.model.stop_training)
        if self._watches_weights:
            self.digests.append(_digest_of(self.model))


def rate_of(optimiser: keras.Optimizer) -> float:
    return float(keras.ops.convert_to_numpy(optimiser.learning_rate))


def _rmse(labels: Any, answers: Any) -> Any:
    return keras.ops.sqrt(keras.ops.mean(keras.ops.square(answers - labels)))


def _digest_of(model: keras.Model) -> str:
    return hashlib.sha256(b"".join(each.tobytes() for each in model.get_weights())).hexdigest()


def _plain_attributes(callback: keras.callbacks.Callback) -> CallbackState:
    public = {name: it for name, it in vars(callback).items() if not name.startswith("_") and name not in _NOT_STATE}
    return {name: copy.deepcopy(value) for name, value in public.items() if _is_plain(value)}


def _is_same(value: object, earlier: object) -> bool:
    return isinstance(value, int | float | str | None) and type(value) is type(earlier) and value == earlier


def _is_plain(value: object) -> bool:
    """Whether a checkpoint can hold it."""
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(isinstance(name, str) and _is_plain(each) for name, each in value.items())
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, int | float | str | None)
