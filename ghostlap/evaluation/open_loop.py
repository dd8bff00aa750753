"""The model's answers to frames that it had no hand in: the usual errors, and recovery on the side cameras."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.geometry.camera import Camera
from ghostlap.parallel import map_in_threads
from ghostlap.pilot import SteeringModel, predict
from ghostlap.sim.world import Examples

STEERING_SIZES = {"straight": (0.0, 0.05), "gentle": (0.05, 0.25), "sharp": (0.25, np.inf)}
_MOST_SIDE_PAIRS = 200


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
    recorded: Floats
    predicted: Floats
    recovery: Recovery | None

    @property
    def errors(self) -> Errors:
        return _errors(self.predicted - self.recorded)

    @property
    def straight_errors(self) -> Errors:
        return _errors(self.recorded)

    @property
    def errors_by_size(self) -> dict[str, Errors]:
        size = np.abs(self.recorded)
        groups = {name: (low <= size) & (size < high) for name, (low, high) in STEERING_SIZES.items()}
        return {name: _errors((self.predicted - self.recorded)[rows]) for name, rows in groups.items() if rows.any()}


def measure(model: SteeringModel, examples: Examples) -> OpenLoop:
    def steer(rows: list[int], camera: Camera) -> Floats:
        return np.array(map_in_threads(lambda row: predict(model, examples.frame(row, camera)).steering, rows))

    paired = np.flatnonzero(examples.has_camera(Camera.LEFT) & examples.has_camera(Camera.RIGHT)).tolist()
    paired = paired[:: len(paired) // (_MOST_SIDE_PAIRS + 1) + 1]
    back = (steer(paired, Camera.LEFT) - steer(paired, Camera.RIGHT)) / 2
    recovery = Recovery(float(back.mean()), float(np.mean(back > 0))) if paired else None
    return OpenLoop(examples.steering, steer(list(range(len(examples.steering))), Camera.CENTRE), recovery)


def _errors(error: Floats) -> Errors:
    mse = float(np.mean(error**2))
    return Errors(len(error), float(np.abs(error).mean()), mse**0.5, mse)
