"""How well a model foresees the change of speed that follows each frame."""

from typing import Any, NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.open_loop import Errors, errors_of, frames_trained_on
from ghostlap.parallel import map_in_threads
from ghostlap.pilot import Model
from ghostlap.recordings import Recording
from ghostlap.samples.labels import following_acceleration

ACCELERATION_UNIT = "m/s^2"


class AccelerationScores(NamedTuple):
    # In m/s²: the model's, and those of always answering 0.
    errors: Errors
    steady_errors: Errors
    trained_frames: int | None
    recorded: Floats
    predicted: Floats

    def to_dict(self) -> dict[str, Any]:
        return self.errors._asdict() | {
            "error_unit": ACCELERATION_UNIT,
            "always_steady": self.steady_errors._asdict(),
            "trained_frames": self.trained_frames,
        }


def score_acceleration(model: Model, recording: Recording) -> AccelerationScores:
    recorded = following_acceleration(recording, np.ones(len(recording), bool))
    known = np.isfinite(recorded)
    if not known.any() or np.isnan(recording.speed_mph).any():
        raise GhostlapError(f"{model.name} is scored on the speed, which this data lacks. Use data that has it.")

    def in_order(run: slice) -> list[float]:
        history = model.new_history()
        rows = range(run.start, run.stop)
        return [history.step(recording.frame(row), recording.time_s[row], recording.states(row))[0] for row in rows]

    predicted = np.concatenate(map_in_threads(in_order, recording.runs(), chunk=1))
    return AccelerationScores(
        errors=errors_of((predicted - recorded)[known]),
        steady_errors=errors_of(recorded[known]),
        trained_frames=frames_trained_on(model, recording),
        recorded=recorded,
        predicted=predicted,
    )
