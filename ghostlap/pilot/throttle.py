"""The one way to the pedals. A model may ask for a throttle or an acceleration, and is held under the limit."""

from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.networks.model_file import ModelFile
from ghostlap.pilot.model import Model
from ghostlap.pilot.runtimes import Prediction
from ghostlap.pilot.speed import SpeedController
from ghostlap.samples.labels import CRAWL_MPH

# The sum of the accelerations stays this near the true speed, so that it cannot run away while the car is held back.
_LEASH_MPH = 5.0


def require_pedals(model: Model | ModelFile) -> None:
    if not model.window.works_the_pedals:
        raise GhostlapError(
            f"{model.name} does not predict acceleration or throttle, so it cannot work the pedals. "
            "To train one, give the train command --arch accel-fusion."
        )


class Pedals:
    """For one drive."""

    def __init__(self) -> None:
        self._controller = SpeedController()
        self.target_mph = 0.0
        self._summed_mph: float | None = None

    def throttle(self, asked: Prediction, limit_mph: float, speed_mph: float, elapsed_s: float) -> float:
        """A model that asks for nothing drives at the limit."""
        self.target_mph = limit_mph
        if asked.acceleration_mps2 is not None:
            summed_mph = speed_mph if self._summed_mph is None else self._summed_mph
            summed_mph += asked.acceleration_mps2 * elapsed_s / MPS_PER_MPH
            summed_mph = min(max(summed_mph, speed_mph - _LEASH_MPH), speed_mph + _LEASH_MPH)
            self.target_mph = self._summed_mph = min(max(summed_mph, CRAWL_MPH), limit_mph)
            if speed_mph > limit_mph:
                self._controller.ease_off()
        most_effort = 1.0 if asked.throttle is None else asked.throttle
        return self._controller.throttle(self.target_mph, speed_mph, elapsed_s, most_effort)
