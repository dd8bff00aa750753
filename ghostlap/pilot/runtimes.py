"""What computes a model's answers: LiteRT, ONNX Runtime, or the user's own function."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import NamedTuple, SupportsFloat

import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError, first_line
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.importing.steps import stated_recipe
from ghostlap.networks.litert import NETWORK, WHOLE, LiteRtNetwork, Parts
from ghostlap.networks.model_file import WHICH_OUTPUT, ModelFile, blaming
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.onnx_file import OnnxNetwork
from ghostlap.pilot.history import History
from ghostlap.recordings.data_sets import SIMULATOR, DataSet

# A tanh that is given values 255 times too large answers beyond this.
_SATURATED = 0.999


class Prediction(NamedTuple):
    steering: float
    # The most steering that the road ahead will take. None from a model that does not foresee it.
    bend_ahead: float | None = None


class BadOutput(GhostlapError):
    """The model gave no usable output for this frame."""


# From one car's raw RGB frames, each with its time in seconds, to the answers.
Follower = Callable[[Image, float], Prediction]


class Runtime(ABC):
    """Several threads may use one."""

    # For messages, as in "it is a function".
    kind = "a network"
    # Empty unless LiteRT runs it.
    parts: Mapping[str, bytes] = {}
    # These two count only for a model with no description. A data set of None suits any.
    data_set: DataSet | None = SIMULATOR
    pace_mph: float | None = None

    @abstractmethod
    def follow(self) -> Follower:
        """Start a drive. A sequence model remembers the frames that this follower has been given."""

    def new_history(self) -> History:
        raise NotImplementedError("only a sequence model has a history")


class _SingleFrameRuntime(Runtime):
    def __init__(self, file: ModelFile) -> None:
        self._name = file.path.name
        self._frame_shape = file.info.preprocessing.frame_shape if file.info else FRAME_SHAPE

    def follow(self) -> Follower:
        return self._predict

    @abstractmethod
    def _outputs(self, frame: Image) -> Floats:
        """The steering, and then the bend ahead if it is foreseen."""

    def _predict(self, frame: Image, _: float) -> Prediction:
        if np.shape(frame) != self._frame_shape:
            raise GhostlapError(
                f"{self._name} takes one raw RGB frame of shape {self._frame_shape}, not {np.shape(frame)}."
            )
        return _in_range(*self._outputs(np.asarray(frame)).tolist())


class LiteRtRuntime(_SingleFrameRuntime):
    def __init__(self, file: ModelFile, parts: Parts) -> None:
        super().__init__(file)
        self.parts = parts
        # None if the compiled network takes the raw frame.
        self._preprocessing = file.info.preprocessing if file.info and NETWORK in parts else None
        self._network = LiteRtNetwork(parts[NETWORK if self._preprocessing else WHOLE])

    def _outputs(self, frame: Image) -> Floats:
        return self._network.run(self._preprocessing.prepare_unrounded(frame) if self._preprocessing else frame)


class SequenceRuntime(Runtime):
    """LiteRT, for a model that is compiled as encoders and a head."""

    def __init__(self, info: ModelInfo, parts: Parts) -> None:
        self._info = info
        self.parts = parts
        self._networks = {name: LiteRtNetwork(compiled) for name, compiled in parts.items()}

    def follow(self) -> Follower:
        window = self._info.window
        history = self.new_history()

        def predict(frame: Image, time_s: float) -> Prediction:
            outputs = dict(zip(window.outputs, history.step(frame, time_s).tolist(), strict=False))
            return _in_range(outputs[window.target], outputs.get("bend_ahead"))

        return predict

    def new_history(self) -> History:
        return History(self.run, self._info.window, self._info.preprocessing)

    def run(self, part: str, example: np.ndarray) -> Floats:
        return self._networks[part].run(example)


class OnnxRuntime(_SingleFrameRuntime):
    """An imported graph is unchanged, so the steps of its author's script are taken here, around it."""

    kind = "an ONNX model"

    def __init__(self, file: ModelFile) -> None:
        super().__init__(file)
        with blaming(file.path):
            self._network = OnnxNetwork(file.content)
            self._steps = stated_recipe(self._network.steps) if self._network.steps else None
            if not self._steps and self._network.output_count != 1:
                raise GhostlapError(WHICH_OUTPUT)
            # Steps that do not fit the graph fail here, and not on the road.
            answers = [self._outputs(np.full(self._frame_shape, grey, np.uint8)) for grey in (90, 130, 170)]
            if not file.info and np.abs(answers).min() > _SATURATED:
                raise GhostlapError(
                    "it steers at full lock on plain frames, so its script probably scaled them first, as most do with "
                    "PyTorch. State the steps with --preprocess, or have them found with --recording YOUR_LAPS."
                )

    def _outputs(self, frame: Image) -> Floats:
        if self._steps is None:
            return self._network.run(frame)
        return self._steps.steering(self._network.run(self._steps.preprocessing.prepare(frame)))[None]


class _Call(NamedTuple):
    pace_mph: float | None
    prediction: Prediction


# While a user's function answers a frame: its calls to ghostlap's models.
_calls: ContextVar[list[_Call] | None] = ContextVar("calls", default=None)


def note_call(pace_mph: float | None, prediction: Prediction) -> None:
    """Tell the user's function that is calling a model, if there is one."""
    if (calls := _calls.get()) is not None:
        calls.append(_Call(pace_mph, prediction))


class FunctionRuntime(Runtime):
    """A function that calls ghostlap's models keeps their pace, and slows for the bends that they foresee.

    Nothing but running it shows which models those are, so it has no pace until it has answered a frame.
    """

    kind = "a function"
    data_set = None
    name = "your function"

    def __init__(self, steer: Callable[[Image], SupportsFloat]) -> None:
        self._steer = steer
        # The user's code may keep state, or use a library that is not safe in threads.
        self._one_at_a_time = threading.Lock()

    def follow(self) -> Follower:
        return self._predict

    def _predict(self, frame: Image, _: float) -> Prediction:
        # A copy, which the user's code may change.
        frame = np.array(frame)
        calls: list[_Call] = []
        with self._one_at_a_time:
            token = _calls.set(calls)
            try:
                answer = self._steer(frame)
            except Exception as error:
                # The user's own traceback stays attached, since it is their code to mend.
                raise GhostlapError(
                    f"{self.name} raised {type(error).__name__}: {first_line(error)}. "
                    f"It must take one RGB frame of shape {frame.shape}, and return the steering."
                ) from error
            finally:
                _calls.reset(token)
        try:
            steering = float(answer.item() if isinstance(answer, np.ndarray) else answer)
        except (TypeError, ValueError, RuntimeError) as error:
            raise GhostlapError(
                f"{self.name} returned {str(answer)[:60]!r}. It must return one number, the steering from -1 to 1."
            ) from error
        self.pace_mph = min((call.pace_mph for call in calls if call.pace_mph), default=self.pace_mph)
        bends = [call.prediction.bend_ahead for call in calls if call.prediction.bend_ahead is not None]
        return _in_range(steering, max(bends, default=None))


def _in_range(steering: float, bend_ahead: float | None = None) -> Prediction:
    if not math.isfinite(total := steering + (bend_ahead or 0)):
        raise BadOutput(f"the model's output is {total}")
    if bend_ahead is not None:
        bend_ahead = min(max(bend_ahead, 0.0), 1.0)
    return Prediction(min(max(steering, -1.0), 1.0), bend_ahead)
