"""Letting an acceleration model choose the speed."""

import math

from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.networks.model_file import ModelFile
from ghostlap.pilot.model import Model
from ghostlap.pilot.runtimes import BadOutput
from ghostlap.pilot.speed import Situation, SpeedController
from ghostlap.recordings.recording import state_at

# A standing car looks like one that should go on standing, and on the track there is nothing to wait for.
CRAWL_MPH = 7.0
# The target stays this near the true speed, so that it cannot run away while the car is held back.
_LEASH_MPH = 5.0


def require_acceleration(model: Model | ModelFile) -> None:
    if model.window.target != "acceleration":
        raise GhostlapError(
            f"{model.name} does not predict acceleration, so it cannot work the pedals. "
            "To train one, give the train command --arch accel-fusion."
        )


class LearnedSpeed:
    """Adds up the model's accelerations into a speed, which the usual controller then holds."""

    def __init__(self, model: Model) -> None:
        require_acceleration(model)
        self._history = model.new_history()
        self._target_mph: float | None = None

    def target_mph(self, now: Situation, pedals: SpeedController) -> float:
        acceleration_mps2 = float(self._history.step(now.frame, now.time_s, state_at(now.speed_mph))[0])
        if not math.isfinite(acceleration_mps2):
            raise BadOutput(f"the throttle model's output is {acceleration_mps2}")
        target_mph = now.speed_mph if self._target_mph is None else self._target_mph
        target_mph += acceleration_mps2 * now.elapsed_s / MPS_PER_MPH
        target_mph = min(max(target_mph, now.speed_mph - _LEASH_MPH), now.speed_mph + _LEASH_MPH)
        self._target_mph = min(max(target_mph, CRAWL_MPH), now.cruise_mph)
        if now.speed_mph > now.cruise_mph:
            pedals.ease_off()
        return self._target_mph
