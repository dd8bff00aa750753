"""What computes a model's answers: LiteRT, ONNX Runtime, or the user's own function."""

import inspect
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError, first_line
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.importing.steps import stated_recipe
from ghostlap.networks.litert import NETWORK, WHOLE, LiteRtNetwork, Parts
from ghostlap.networks.model_file import WHICH_OUTPUT, ModelFile, blaming
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.onnx_file import OnnxNetwork
from ghostlap.pilot.history import History
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.recordings.recording import state_at
from ghostlap.samples.labels import CRAWL_MPH
from ghostlap.samples.windows import SINGLE_FRAME, Window

# A tanh that is given values 255 times too large answers beyond this.
_SATURATED = 0.999
_NEEDS_SPEED = "takes the car's speed, and got none. Use laps that have speeds, or call it as model(frame, speed_mph)."


class Prediction(NamedTuple):
    steering: float
    # The rest are None from a model that does not give them. First, the most steering that the road ahead will take.
    bend_ahead: float | None = None
    # From -1, which brakes as hard as full throttle drives, to 1.
    throttle: float | None = None
    acceleration_mps2: float | None = None


class BadOutput(GhostlapError):
    """The model gave no usable output for this frame."""


class Follower(Protocol):
    """From one car's raw RGB frames, in order, to the answers. A speed that is not known is NaN."""

    def __call__(self, frame: Image, time_s: float, speed_mph: float = math.nan, /) -> Prediction: ...


class Runtime(ABC):
    """Several threads may use one."""

    # For messages, as in "it is a function".
    kind = "a network"
    # Empty unless LiteRT runs it.
    parts: Mapping[str, bytes] = {}
    # Whether it can follow only one car at a time.
    has_one_memory = False
    # Whether a copy of it in another process gives the same answers.
    is_portable = False
    # These three count only for a model with no description. A data set of None suits any.
    window = SINGLE_FRAME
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
        self._names = file.info.answers if file.info else SINGLE_FRAME.outputs

    def follow(self) -> Follower:
        return self._predict

    @abstractmethod
    def _outputs(self, frame: Image) -> Floats:
        """The steering comes first."""

    def _predict(self, frame: Image, _: float, speed_mph: float = math.nan) -> Prediction:
        if np.shape(frame) != self._frame_shape:
            raise GhostlapError(
                f"{self._name} takes one raw RGB frame of shape {self._frame_shape}, not {np.shape(frame)}."
            )
        return _prediction_of(self._names, self._outputs(np.asarray(frame)), speed_mph)


class LiteRtRuntime(_SingleFrameRuntime):
    is_portable = True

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

    is_portable = True

    def __init__(self, info: ModelInfo, parts: Parts) -> None:
        self._info = info
        self.parts = parts
        self._networks = {name: LiteRtNetwork(compiled) for name, compiled in parts.items()}

    def follow(self) -> Follower:
        needs_speed, names = self._info.window.needs_speed, self._info.answers
        history = self.new_history()

        def predict(frame: Image, time_s: float, speed_mph: float = math.nan) -> Prediction:
            if needs_speed and math.isnan(speed_mph):
                raise GhostlapError(f"This network {_NEEDS_SPEED}")
            return _prediction_of(names, history.step(frame, time_s, state_at(speed_mph)), speed_mph)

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
    # It may remember frames. So where frames are scored singly, it is shown a few earlier ones first.
    has_one_memory = True
    window = Window(steps=5, timed_streams=("picture",))

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._takes_speed = False
        # A function that is written in C may have no signature.
        with suppress(ValueError):
            self._takes_speed = "speed_mph" in inspect.signature(function).parameters
        # The user's code may use a library that is not safe in threads.
        self._one_at_a_time = threading.Lock()

    def follow(self) -> Follower:
        is_new_drive = True

        def predict(frame: Image, _: float, speed_mph: float = math.nan) -> Prediction:
            nonlocal is_new_drive
            if is_new_drive and callable(reset := getattr(self._function, "reset", None)):
                self._run(reset, "Its reset must take no arguments.")
            is_new_drive = False
            return self._predict(frame, speed_mph)

        return predict

    def _predict(self, frame: Image, speed_mph: float) -> Prediction:
        if self._takes_speed and math.isnan(speed_mph):
            raise GhostlapError(f"{self.name} {_NEEDS_SPEED}")
        speed = {"speed_mph": float(speed_mph)} if self._takes_speed else {}
        # A copy, which the user's code may change.
        answer, calls = self._run(
            partial(self._function, np.array(frame), **speed),
            f"It must take one RGB frame of shape {np.shape(frame)}, and may take a parameter named speed_mph.",
        )
        try:
            steering, throttle = _one_or_two_numbers(answer)
        except (TypeError, ValueError, RuntimeError) as error:
            raise GhostlapError(
                f"{self.name} returned {str(answer)[:60]!r}. It must return one number, the steering from -1 to 1, "
                "or the pair (steering, throttle)."
            ) from error
        own_pace_mph = self.pace_mph if throttle is None else TOP_SPEED_MPH
        self.pace_mph = min((call.pace_mph for call in calls if call.pace_mph), default=own_pace_mph)
        bends = [call.prediction.bend_ahead for call in calls if call.prediction.bend_ahead is not None]
        return _in_range(Prediction(steering, max(bends, default=None), throttle))

    def _run(self, function: Callable[[], Any], advice: str) -> tuple[Any, list[_Call]]:
        calls: list[_Call] = []
        with self._one_at_a_time:
            token = _calls.set(calls)
            try:
                return function(), calls
            except Exception as error:
                # The user's own traceback stays attached, since it is their code to mend.
                raise GhostlapError(
                    f"{self.name} raised {type(error).__name__}: {first_line(error)}. {advice}"
                ) from error
            finally:
                _calls.reset(token)


def _one_or_two_numbers(answer: Any) -> tuple[float, float | None]:
    """They may be tensors of any library, alone or in a pair."""
    if not isinstance(answer, tuple | list):
        answer = answer.reshape(-1) if hasattr(answer, "reshape") else np.ravel(answer)
    first, *others = (float(each.item() if hasattr(each, "item") else each) for each in answer)
    if len(others) > 1:
        raise ValueError("too many values")
    return first, others[0] if others else None


def _prediction_of(names: tuple[str, ...], values: Floats, speed_mph: float) -> Prediction:
    """From a network's outputs."""
    named = dict(zip(names, values.tolist(), strict=False))
    throttle = named.get("throttle")
    if throttle is not None and speed_mph < CRAWL_MPH:
        # On a hill, or where it cannot tell its speed, a network might otherwise stand for ever.
        throttle = max(throttle, 1 - speed_mph / CRAWL_MPH)
    return _in_range(
        Prediction(named.get("steering", 0.0), named.get("bend_ahead"), throttle, named.get("acceleration"))
    )


def _in_range(prediction: Prediction) -> Prediction:
    steering, bend_ahead, throttle, acceleration_mps2 = prediction
    if not math.isfinite(total := sum(filter(None, prediction))):
        raise BadOutput(f"the model's output is {total}")
    return Prediction(
        min(max(steering, -1.0), 1.0),
        bend_ahead and min(max(bend_ahead, 0.0), 1.0),
        throttle and min(max(throttle, -1.0), 1.0),
        acceleration_mps2,
    )
