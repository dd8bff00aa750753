"""The one driver, for the simulator, the replay and the built-in tracks."""

from dataclasses import dataclass
from typing import NamedTuple

from ghostlap.arrays import Image
from ghostlap.geometry.car import GRIP_MPS2, MPS_PER_MPH, TOP_SPEED_MPH, made_share
from ghostlap.pilot.loading import AnyModel, load_model
from ghostlap.pilot.model import Model, require_steering
from ghostlap.pilot.runtimes import Prediction
from ghostlap.pilot.speed import USUAL_CORNERING_MPS2, LowPass, bend_speed_mph
from ghostlap.pilot.throttle import Pedals
from ghostlap.settings import Settings, setting

# For a model that neither foresees bends nor says how fast its laps were.
FALLBACK_SPEED_MPH = 15.0
# After a longer pause the car may be anywhere, so the controllers do not count the time.
_LONGEST_STEP_S = 0.5
_BEND_TIME_CONSTANT_S = 0.1


class Command(NamedTuple):
    steering: float
    throttle: float


@dataclass(frozen=True)
class PilotSettings(Settings):
    speed_mph: float | None = setting(
        None, "the highest speed (default: 30 if the model foresees bends, or else its pace)", (0, 100), flag="--speed"
    )
    smoothing_s: float = setting(0.0, "time constant of steering smoothing", (0, 5), flag="--smoothing")
    cornering_mps2: float = setting(
        USUAL_CORNERING_MPS2, "the sideways acceleration to plan bends for, in m/s^2", (1, 30), flag="--cornering"
    )

    def cruise_mph(self, model: Model) -> float:
        """The ceiling. The car goes slower wherever the cornering limit asks for it."""
        if self.speed_mph is not None:
            return self.speed_mph
        return min(model.ceiling_mph or FALLBACK_SPEED_MPH, TOP_SPEED_MPH)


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
        self._predict_pedals = self._throttle_model.follow() if self._throttle_model else None
        self._bend = LowPass()
        self._pedals = Pedals()
        self._last_time_s: float | None = None
        self._steering = LowPass()

    @property
    def target_mph(self) -> float:
        return self._pedals.target_mph

    def step(self, frame: Image, speed_mph: float, time_s: float, person: float | None = None) -> Command:
        """`person` is the steering of someone who has taken over. It replaces the model's, with no smoothing."""
        if person is None:
            asked = self._predict(frame, time_s, speed_mph)
            smoothing_s = self.settings.smoothing_s
        else:
            asked = Prediction(person)
            smoothing_s = 0.0
            # A sequence model starts afresh when it gets the wheel back.
            self._predict = self.model.follow()
        elapsed_s = self._advance(time_s)
        steering = self._steering.update(asked.steering, elapsed_s, smoothing_s)
        if person is None and self.settings.cornering_mps2 > GRIP_MPS2:
            # The model has learned the steering of a car that makes its whole turn.
            steering = min(max(steering / made_share(steering, speed_mph * MPS_PER_MPH), -1.0), 1.0)

        cruise_mph = 0.0 if self.halted else self.settings.cruise_mph(self.model)
        # The car also slows for the turn that it is making, foreseen or not.
        bend = self._bend.update(max(abs(asked.steering), asked.bend_ahead or 0.0), elapsed_s, _BEND_TIME_CONSTANT_S)
        limit_mph = min(cruise_mph, float(bend_speed_mph(bend, self.settings.cornering_mps2)))
        if self._predict_pedals:
            asked = self._predict_pedals(frame, time_s, speed_mph)
        return Command(steering, self._pedals.throttle(asked, limit_mph, speed_mph, elapsed_s))

    def coast(self) -> Command:
        """Hold the wheel and lift off, for a frame that cannot be used."""
        return Command(self._steering.value or 0.0, 0.0)

    def stop(self, speed_mph: float, time_s: float) -> Command:
        """Brake as far as the simulator safely allows, then roll to a halt."""
        return Command(0.0, self._pedals.throttle(Prediction(0.0), 0.0, speed_mph, self._advance(time_s)))

    def _advance(self, time_s: float) -> float:
        elapsed_s = 0.0 if self._last_time_s is None else time_s - self._last_time_s
        self._last_time_s = time_s
        return min(max(elapsed_s, 0.0), _LONGEST_STEP_S)
