"""The one driver, for the simulator, the replay and the built-in tracks."""

from dataclasses import dataclass
from typing import NamedTuple

from ghostlap.arrays import Image
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.pilot.loading import AnyModel, load_model
from ghostlap.pilot.model import Model, require_steering
from ghostlap.pilot.speed import BendSpeed, LowPass, Situation, SpeedController, SpeedPlanner
from ghostlap.pilot.throttle import LearnedSpeed
from ghostlap.settings import Settings, setting

# For a model that does not say how fast its laps were.
FALLBACK_SPEED_MPH = 15.0
# After a longer pause the car may be anywhere, so the controllers do not count the time.
_LONGEST_STEP_S = 0.5


class Command(NamedTuple):
    steering: float
    throttle: float


@dataclass(frozen=True)
class PilotSettings(Settings):
    speed_mph: float | None = setting(
        None, "speed on the straight (default: the pace of the model's laps)", (0, 100), flag="--speed"
    )
    smoothing_s: float = setting(0.0, "time constant of steering smoothing", (0, 5), flag="--smoothing")

    def cruise_mph(self, model: Model) -> float:
        if self.speed_mph is not None:
            return self.speed_mph
        return min(model.pace_mph or FALLBACK_SPEED_MPH, TOP_SPEED_MPH)


class Pilot:
    """Drives one car. Pilots may share a model."""

    def __init__(
        self, model: AnyModel, settings: PilotSettings | None = None, throttle_model: Model | None = None
    ) -> None:
        self.model = load_model(model)
        require_steering(self.model)
        self.settings = settings or PilotSettings()
        # While set, the model still steers but the car is brought to a halt.
        self.halted = False
        self._throttle_model = throttle_model
        self.reset()

    def use(self, model: Model) -> None:
        """Drive on with that model, which may be the same one."""
        if model is not self.model:
            self.model = model
            self._predict = model.follow()

    def reset(self) -> None:
        self._predict = self.model.follow()
        self._planner: SpeedPlanner = LearnedSpeed(self._throttle_model) if self._throttle_model else BendSpeed()
        self._pedals = SpeedController()
        self._last_time_s: float | None = None
        self._steering = LowPass()
        self.target_mph = 0.0

    def step(self, frame: Image, speed_mph: float, time_s: float, person: float | None = None) -> Command:
        """`person` is the steering of someone who has taken over. It replaces the model's, with no smoothing."""
        if person is None:
            wanted, bend_ahead = self._predict(frame, time_s)
            smoothing_s = self.settings.smoothing_s
        else:
            wanted, bend_ahead = person, None
            smoothing_s = 0.0
            # A sequence model starts afresh when it gets the wheel back.
            self._predict = self.model.follow()
        elapsed_s = self._advance(time_s)
        steering = self._steering.update(wanted, elapsed_s, smoothing_s)

        cruise_mph = 0.0 if self.halted else self.settings.cruise_mph(self.model)
        # With no bend foreseen, the car slows for the one that it is in.
        bend = wanted if bend_ahead is None else bend_ahead
        now = Situation(frame, speed_mph, time_s, elapsed_s, cruise_mph, bend)
        self.target_mph = self._planner.target_mph(now, self._pedals)
        return Command(steering, self._pedals.throttle(self.target_mph, speed_mph, elapsed_s))

    def coast(self) -> Command:
        """Hold the wheel and lift off, for a frame that cannot be used."""
        return Command(self._steering.value or 0.0, 0.0)

    def stop(self, speed_mph: float, time_s: float) -> Command:
        """Brake as far as the simulator safely allows, then roll to a halt."""
        self.target_mph = 0.0
        return Command(0.0, self._pedals.throttle(0.0, speed_mph, self._advance(time_s)))

    def _advance(self, time_s: float) -> float:
        elapsed_s = 0.0 if self._last_time_s is None else time_s - self._last_time_s
        self._last_time_s = time_s
        return min(max(elapsed_s, 0.0), _LONGEST_STEP_S)
