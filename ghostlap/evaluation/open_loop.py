"""The model's answers to frames that it had no hand in: the usual errors, and recovery on the side cameras."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ghostlap.arrays import Flags, Floats
from ghostlap.geometry.camera import Camera
from ghostlap.geometry.signals import smoothed
from ghostlap.parallel import map_in_threads
from ghostlap.pilot import Model
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.sim.course import Examples

PAPER_SMOOTHING = 0.35
STEERING_SIZES = {"straight": (0.0, 0.05), "gentle": (0.05, 0.25), "sharp": (0.25, np.inf)}
# Five seconds of driving. Fewer frames show one place, and not how the model steers.
LEAST_FRAMES_TO_JUDGE = 50
_MOST_SIDE_PAIRS = 200
_ROAD_SMOOTHING_ROWS = 4


class Errors(NamedTuple):
    frames: int
    mae: float
    rmse: float
    mse: float


class Recovery(NamedTuple):
    # The mean steering back toward the centre that a side camera's frame adds.
    steering: float
    # How often the left camera's frame gets more right steering than the right camera's.
    right_way_share: float


@dataclass(frozen=True)
class OpenLoop:
    """The steering is ghostlap's. The errors are in the data set's unit."""

    recorded: Floats
    predicted: Floats
    recovery: Recovery | None
    data_set: DataSet = SIMULATOR
    # The rows of each part of a test set that is split.
    parts: dict[str, Flags] = field(default_factory=dict)
    # The weight of each new prediction in a running mean. None for no smoothing.
    smoothing: float | None = None
    # The steering that leads from each frame's place to the line to drive. NaN where the road is not known.
    needed: Floats | None = None

    def smoothed(self, factor: float, runs: Iterable[slice]) -> Self:
        """As in the papers: from one row to the next, whatever the time between them."""
        predicted = self.predicted.copy()
        for run in runs:
            for row in range(run.start + 1, run.stop):
                predicted[row] = factor * predicted[row] + (1 - factor) * predicted[row - 1]
        return replace(self, predicted=predicted, smoothing=factor)

    @property
    def road(self) -> Floats:
        """What the road asks for, or NaN. If too little is known, the recorded steering with key presses evened out."""
        if self.needed is not None and np.isfinite(self.needed).sum() >= LEAST_FRAMES_TO_JUDGE:
            return self.needed
        return smoothed(self.recorded, _ROAD_SMOOTHING_ROWS)

    def against_the_road(self, steering: Floats) -> tuple[Floats, Floats]:
        """The road's steering and that one, in the frames where the road is known."""
        road = self.road
        is_known = np.isfinite(road)
        return road[is_known], steering[is_known]

    @property
    def agreement(self) -> float | None:
        """The correlation of the model's steering with the road's. None on a road with no bend, or in few frames."""
        road, model = self.against_the_road(smoothed(self.predicted, _ROAD_SMOOTHING_ROWS))
        if len(road) < LEAST_FRAMES_TO_JUDGE or road.std() < 1e-6:
            return None
        return float(np.corrcoef(road, model)[0, 1]) if model.std() > 1e-6 else 0.0

    @property
    def errors(self) -> Errors:
        return errors_of(self._error)

    @property
    def straight_errors(self) -> Errors:
        return errors_of(self.recorded * self.data_set.full_lock)

    @property
    def errors_by_size(self) -> dict[str, Errors]:
        size = np.abs(self.recorded)
        groups = {name: (low <= size) & (size < high) for name, (low, high) in STEERING_SIZES.items()}
        return self._errors_within(groups)

    @property
    def errors_by_part(self) -> dict[str, Errors]:
        return self._errors_within(self.parts)

    def _errors_within(self, groups: dict[str, Flags]) -> dict[str, Errors]:
        return {name: errors_of(self._error[rows]) for name, rows in groups.items() if rows.any()}

    @property
    def _error(self) -> Floats:
        return (self.predicted - self.recorded) * self.data_set.full_lock


def measure(model: Model, examples: Examples) -> OpenLoop:
    public = examples.signals.get("public")
    parts = {} if public is None else {"public": public == 1, "private": public == 0}
    recovery = _recovery(model, examples)
    if model.window.span > 1 and isinstance(examples, Recording):
        predicted = _steering_in_order(model, examples)
    else:
        predicted = _steering(model, examples, list(range(len(examples.steering))), Camera.CENTRE)
    return OpenLoop(examples.steering, predicted, recovery, examples.data_set, parts)


def _recovery(model: Model, examples: Examples) -> Recovery | None:
    paired = np.flatnonzero(examples.has_camera(Camera.LEFT) & examples.has_camera(Camera.RIGHT)).tolist()
    if not paired:
        return None
    rows = paired[:: len(paired) // (_MOST_SIDE_PAIRS // model.window.span + 1) + 1]
    back = (_steering(model, examples, rows, Camera.LEFT) - _steering(model, examples, rows, Camera.RIGHT)) / 2
    return Recovery(float(back.mean()), float(np.mean(back > 0)))


def _steering(model: Model, examples: Examples, rows: list[int], camera: Camera) -> Floats:
    """Each row is answered by itself, so the rows can be shared among threads."""

    def answer(row: int) -> float:
        predict = model.follow()
        return [predict(*shown).steering for shown in examples.lead_up(row, camera, model.window.offsets_s)][-1]

    return np.array(map_in_threads(answer, rows, label="Steering" if camera == Camera.CENTRE else None))


def _steering_in_order(model: Model, recording: Recording) -> Floats:
    """A model that remembers frames then sees each only once."""

    def answers(run: slice) -> list[float]:
        predict = model.follow()
        rows, time_s, speed_mph = range(run.start, run.stop), recording.time_s, recording.speed_mph
        return [predict(recording.frame(row), time_s[row], speed_mph[row]).steering for row in rows]

    return np.concatenate(map_in_threads(answers, recording.runs(), chunk=1))


def frames_trained_on(model: Model, recording: Recording) -> int | None:
    """None if the model's file cannot tell."""
    if model.info is None:
        return None
    count = int(model.info.has_learned(recording).sum())
    return None if not count and model.info.trained_elsewhere else count


def errors_of(error: Floats) -> Errors:
    mse = float(np.mean(error**2))
    return Errors(len(error), float(np.abs(error).mean()), mse**0.5, mse)
