import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ghostlap.arrays import Image
from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.pilot.speed import SpeedController, bend_speed_mph
from ghostlap.settings import Settings, setting

# From a raw RGB frame to the steering. It may also have a `predict` method that gives a `Prediction`, and a `pace_mph`.
SteeringModel = Callable[[Image], float]

# For a model that does not say how fast its laps were.
FALLBACK_SPEED_MPH = 15.0
# After a longer pause the car may be anywhere, so the controllers do not count the time.
_LONGEST_STEP_S = 0.5
_BEND_TIME_CONSTANT_S = 0.25


class Command(NamedTuple):
    steering: float
    throttle: float


class Prediction(NamedTuple):
    steering: float
    # The most steering that the road ahead will take. None from a model that does not foresee it.
    bend_ahead: float | None = None


class BadOutput(GhostlapError):
    """The model gave no usable steering for this frame."""


def predict(model: SteeringModel, frame: Image) -> Prediction:
    """Ask any model, and bring its answer into range."""
    steering, bend_ahead = model.predict(frame) if hasattr(model, "predict") else (model(frame), None)
    if not math.isfinite(total := steering + (bend_ahead or 0)):
        raise BadOutput(f"the model's output is {total}")
    return Prediction(min(max(steering, -1.0), 1.0), bend_ahead and min(max(bend_ahead, 0.0), 1.0))


@dataclass(frozen=True)
class PilotSettings(Settings):
    speed_mph: float | None = setting(
        None, "speed on the straight (default: the pace of the model's laps)", (0, 100), flag="--speed"
    )
    smoothing_s: float = setting(0.0, "time constant of steering smoothing", (0, 5), flag="--smoothing")

    def cruise_mph(self, model: SteeringModel) -> float:
        if self.speed_mph is not None:
            return self.speed_mph
        return min(getattr(model, "pace_mph", None) or FALLBACK_SPEED_MPH, TOP_SPEED_MPH)


class Pilot:
    """Drives one car. Pilots may share a model."""

    def __init__(self, model: SteeringModel, settings: PilotSettings | None = None) -> None:
        self.model = model
        self.settings = settings or PilotSettings()
        # While set, the model still steers but the car is brought to a halt.
        self.halted = False
        self.reset()

    def reset(self) -> None:
        self._pedals = SpeedController()
        self._last_time_s: float | None = None
        self._steering: float | None = None
        self._bend = 0.0
        self.target_mph = 0.0

    def step(self, frame: Image, speed_mph: float, time_s: float, person: float | None = None) -> Command:
        """A person's steering replaces the model's whole, with no smoothing to blend the two."""
        wanted, bend_ahead = predict(self.model, frame) if person is None else (person, None)
        bend = wanted if bend_ahead is None else bend_ahead
        elapsed_s = self._advance(time_s)
        if self._steering is None:
            self._steering, self._bend = wanted, bend
        self._steering = _follow(self._steering, wanted, elapsed_s, self.settings.smoothing_s if person is None else 0)
        self._bend = _follow(self._bend, bend, elapsed_s, _BEND_TIME_CONSTANT_S)
        self.target_mph = 0.0 if self.halted else bend_speed_mph(self.settings.cruise_mph(self.model), self._bend)
        return Command(self._steering, self._pedals.throttle(self.target_mph, speed_mph, elapsed_s))

    def coast(self) -> Command:
        """Hold the wheel and lift off, for a frame that cannot be used."""
        return Command(self._steering or 0.0, 0.0)

    def stop(self, speed_mph: float, time_s: float) -> Command:
        """Brake as far as the simulator safely allows, then roll to a halt."""
        self.target_mph = 0.0
        return Command(0.0, self._pedals.throttle(0.0, speed_mph, self._advance(time_s)))

    def _advance(self, time_s: float) -> float:
        elapsed_s = 0.0 if self._last_time_s is None else time_s - self._last_time_s
        self._last_time_s = time_s
        return min(max(elapsed_s, 0.0), _LONGEST_STEP_S)


def _follow(value: float, target: float, elapsed_s: float, time_constant_s: float) -> float:
    if time_constant_s == 0:
        return target
    return target + (value - target) * math.exp(-elapsed_s / time_constant_s)
