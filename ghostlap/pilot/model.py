"""Any model, ready to answer frames."""

import math
from dataclasses import dataclass
from pathlib import Path

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.networks.model_file import ModelFile
from ghostlap.networks.model_info import ModelInfo
from ghostlap.pilot.history import History
from ghostlap.pilot.runtimes import Follower, Prediction, Runtime, note_call
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.samples.windows import Window


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Call it with a raw RGB frame, and the speed if it takes that, to get the steering. Several threads may."""

    name: str
    runtime: Runtime
    # None for a function, and for someone else's model that drives as it is.
    info: ModelInfo | None = None
    # The next three are empty for a function and for a Keras model, which have no file.
    # The words that name it in a command: its file, and any options for importing that.
    named_as: tuple[Path | str, ...] = ()
    # What --from can go on from: a Keras file that ghostlap wrote. With options for importing, it is in the cache.
    trainable_file: Path | None = None
    # The user's own files that it came from.
    sources: tuple[Path, ...] = ()
    # With this, any bend that it foresees and any pedal that it asks for are ignored.
    steering_only: bool = False

    def __call__(self, frame: Image, speed_mph: float = math.nan) -> float:
        if not self.window.steers:
            require_steering(self)
        prediction = self.follow()(frame, 0.0, speed_mph)
        note_call(self.ceiling_mph, prediction)
        return prediction.steering

    def __repr__(self) -> str:
        if not self.info:
            return f"<ghostlap model {self.name}>"
        pace = f", {self.pace_mph:.0f} mph" if self.pace_mph else ""
        return f"<ghostlap model {self.name}: {self.info.architecture}{pace}>"

    @property
    def window(self) -> Window:
        return self.info.window if self.info else self.runtime.window

    @property
    def pace_mph(self) -> float | None:
        return self.info.pace_mph if self.info else self.runtime.pace_mph

    @property
    def ceiling_mph(self) -> float | None:
        """Its pace. A model that works the pedals needs none, nor does one that foresees bends and states none."""
        answers = self.info.answers if self.info and not self.steering_only else ()
        if "throttle" in answers or ("bend_ahead" in answers and not self.pace_mph):
            return TOP_SPEED_MPH
        return self.pace_mph

    @property
    def data_set(self) -> DataSet | None:
        """The one whose car it steers. None for a function, which may steer any."""
        return self.info.data_set if self.info else self.runtime.data_set

    def follow(self) -> Follower:
        """Start a drive. A sequence model remembers the frames that this follower has been given."""
        predict = self.runtime.follow()
        if self.steering_only:
            return lambda *shown: Prediction(predict(*shown).steering)
        return predict

    def new_history(self) -> History:
        """For a sequence or acceleration model: it gives all of the outputs, and any attention."""
        return self.runtime.new_history()


def require_steering(model: Model | ModelFile, data_set: DataSet = SIMULATOR) -> None:
    """Refuse a model, or a model's file, that cannot steer that data set's car."""
    if model.window.target != "steering":
        raise GhostlapError(
            f"{model.name} predicts {model.window.target}, not steering. "
            "To drive with it, give it as --throttle-model, beside a steering model."
        )
    if (learned := model.data_set) and learned != data_set:
        raise GhostlapError(
            f"{model.name} learned {learned.steering_unit} from {learned.title}. These are other units, of another "
            f"car and camera, than those of {data_set.title}. Use a model that was trained on {data_set.title}."
        )
