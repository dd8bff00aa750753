"""Any model, ready to answer frames: a compiled network, or a plain function."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError, first_line
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.importing.steps import stated_recipe
from ghostlap.networks.inspection import WHICH_OUTPUT, ModelFile, blaming
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.onnx_file import OnnxRuntime
from ghostlap.networks.runtime import NETWORK, WHOLE, Parts, Runtimes
from ghostlap.pilot.history import History
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.samples.windows import SINGLE_FRAME

_FULL_LOCK = 0.999


class Prediction(NamedTuple):
    steering: float
    # The most steering that the road ahead will take. None from a model that does not foresee it.
    bend_ahead: float | None = None


class BadOutput(GhostlapError):
    """The model gave no usable output for this frame."""


# From one car's raw RGB frames, each with its time in seconds, to the answers.
Follower = Callable[[Image, float], Prediction]


class Model(ABC):
    """Call it with a raw RGB frame to get the steering. Several threads may."""

    def __init__(self, name: str, info: ModelInfo | None = None) -> None:
        self.name, self.info = name, info
        self.window = info.window if info else SINGLE_FRAME
        self.pace_mph = info.pace_mph if info else None
        # The words that name it in a command: its file, and any options for importing that. A function has none.
        self.named_as: tuple[object, ...] = ()

    def __call__(self, frame: Image) -> float:
        prediction = self.follow()(frame, 0.0)
        if (asked := _asked_by_a_function.get()) is not None:
            asked.append((self, prediction))
        return prediction.steering

    def __repr__(self) -> str:
        pace = f", {self.pace_mph:.0f} mph" if self.pace_mph else ""
        return f"<ghostlap model {self.name}" + (f": {self.info.architecture}{pace}>" if self.info else ">")

    @abstractmethod
    def follow(self) -> Follower:
        """Start a drive. A sequence model remembers the frames that this follower has been given."""


# The models that a user's function has called for this frame, with their answers.
_asked_by_a_function: ContextVar[list[tuple[Model, Prediction]] | None] = ContextVar("asked", default=None)


class FunctionModel(Model):
    """A function that calls ghostlap's models keeps their pace, and slows for the bends that they foresee."""

    def __init__(self, steer: Callable[[Image], Any], name: str) -> None:
        super().__init__(name)
        # The user's code may keep state, or use a library that is not safe in threads.
        self._steer, self._one_at_a_time = steer, threading.Lock()

    def follow(self) -> Follower:
        return self._predict

    def _predict(self, frame: Image, _: float) -> Prediction:
        # A copy, which the user's code may change.
        frame, asked = np.array(frame), list[tuple[Model, Prediction]]()
        with self._one_at_a_time:
            token = _asked_by_a_function.set(asked)
            try:
                answer = self._steer(frame)
            except Exception as error:
                # The user's own traceback stays attached, since it is their code to mend.
                raise GhostlapError(
                    f"{self.name} raised {type(error).__name__}: {first_line(error)}. "
                    f"It must take one RGB frame of shape {frame.shape}, and return the steering."
                ) from error
            finally:
                _asked_by_a_function.reset(token)
        try:
            steering = float(answer.item() if isinstance(answer, np.ndarray) else answer)
        except (TypeError, ValueError, RuntimeError) as error:
            raise GhostlapError(
                f"{self.name} returned {str(answer)[:60]!r}. It must return one number, the steering from -1 to 1."
            ) from error
        self.pace_mph = min((model.pace_mph for model, _ in asked if model.pace_mph), default=self.pace_mph)
        bends = [each.bend_ahead for _, each in asked if each.bend_ahead is not None]
        return _in_range(steering, max(bends, default=None))


class CompiledModel(Model):
    def __init__(self, file: ModelFile, parts: Parts) -> None:
        super().__init__(file.path.name, file.info)
        self.path, self.parts, self.named_as = file.path, parts, (file.path,)
        self._frame_shape = file.info.preprocessing.frame_shape if file.info else FRAME_SHAPE
        self._runtimes = Runtimes(parts)

    def follow(self) -> Follower:
        if self.window.is_single_frame:
            return self._predict
        history = self.new_history()

        def predict(frame: Image, time_s: float) -> Prediction:
            outputs = dict(zip(self.window.outputs, history.step(frame, time_s).tolist(), strict=False))
            return _in_range(outputs[self.window.target], outputs.get("bend_ahead"))

        return predict

    def new_history(self) -> History:
        """For a model that is compiled as encoders and a head."""
        assert self.info
        return History(self.run, self.window, self.info.preprocessing)

    def run(self, part: str, example: np.ndarray) -> Floats:
        return self._runtimes.of_part[part].run(example)

    def _predict(self, frame: Image, _: float) -> Prediction:
        if np.shape(frame) != self._frame_shape:
            raise GhostlapError(
                f"{self.name} takes one raw RGB frame of shape {self._frame_shape}, not {np.shape(frame)}."
            )
        if self.info and NETWORK in self.parts:
            return _in_range(*self.run(NETWORK, self.info.preprocessing.prepare_unrounded(np.asarray(frame))).tolist())
        return _in_range(*self.run(WHOLE, frame).tolist())


class OnnxModel(CompiledModel):
    """ONNX Runtime takes the place of LiteRT. An import also has steps to take around its graph."""

    def __init__(self, file: ModelFile) -> None:
        super().__init__(file, {})
        with blaming(file.path):
            self._runtime = OnnxRuntime(file.content)
            self._recipe = stated_recipe(self._runtime.steps, None) if self._runtime.steps else None
            if not self._recipe and self._runtime.output_count != 1:
                raise GhostlapError(WHICH_OUTPUT)
            # Steps that do not fit the graph fail here, and not on the road.
            answers = [self.run(WHOLE, np.full(self._frame_shape, grey, np.uint8)) for grey in (90, 130, 170)]
            if not file.info and np.abs(answers).min() > _FULL_LOCK:
                raise GhostlapError(
                    "it steers at full lock on plain frames, so its script probably scaled them first, as most do with "
                    "PyTorch. State the steps with --preprocess, or have them found with --recording YOUR_LAPS."
                )

    def run(self, part: str, example: np.ndarray) -> Floats:
        if self._recipe is None:
            return self._runtime.run(example)
        return self._recipe.steering(self._runtime.run(self._recipe.preprocessing.prepare(example)))[None]


def require_steering(model: Model | ModelFile, data_set: DataSet = SIMULATOR) -> None:
    """Refuse a model, or a model's file, that cannot steer that data set's car."""
    if model.info and model.info.window.target != "steering":
        raise GhostlapError(
            f"{model.name} predicts {model.info.window.target}, not steering. "
            "To drive with it, give it as --throttle-model, beside a steering model."
        )
    learned = model.info.data_set if model.info else SIMULATOR
    if learned != data_set and not isinstance(model, FunctionModel):
        raise GhostlapError(
            f"{model.name} learned {learned.steering_unit} from {learned.title}. These are other units, of another "
            f"car and camera, than those of {data_set.title}. Use a model that was trained on {data_set.title}."
        )


def _in_range(steering: float, bend_ahead: float | None = None) -> Prediction:
    if not math.isfinite(total := steering + (bend_ahead or 0)):
        raise BadOutput(f"the model's output is {total}")
    return Prediction(min(max(steering, -1.0), 1.0), bend_ahead and min(max(bend_ahead, 0.0), 1.0))
