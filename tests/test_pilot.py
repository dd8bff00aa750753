import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap.pilot import BadOutput, Pilot, PilotSettings
from ghostlap.pilot.speed import SpeedController


class Pedals:
    """The simulator's car in one dimension, with its reverse gear and its sticking brake."""

    def __init__(self, speed_mph=0.0):
        self.speed_mph, self.brake, self.reversed = speed_mph, 0.0, False

    def advance(self, throttle, seconds, slope=0.0):
        for _ in range(round(seconds / 0.01)):
            if self.speed_mph > 5:
                self.brake = max(0.0, -throttle)
            elif throttle < 0:
                self.brake, self.reversed = 0.0, True
            push = 12.75 * (max(throttle, 0) - self.brake / 0.025) - 0.1 * self.speed_mph - 21.9 * slope
            self.speed_mph = max(0.0, self.speed_mph + 0.01 * push)


def drive(controller, car, target_mph, seconds, step_s, slope=0.0):
    speeds, late = [], 0.0
    for _ in range(round(seconds / step_s)):
        throttle = controller.throttle(target_mph, car.speed_mph, step_s)
        car.advance(late, step_s, slope)
        late = throttle
        speeds.append(car.speed_mph)
    return np.array(speeds)


@pytest.mark.parametrize("step_s", [0.01, 0.1])
@pytest.mark.parametrize("slope", [-0.2, 0, 0.2])
def test_it_holds_the_speed_at_any_frame_rate(step_s, slope):
    assert drive(SpeedController(), Pedals(), 20, 20, step_s, slope)[-20:] == pytest.approx(20, abs=0.2)


def test_a_minute_against_a_wall_causes_no_overshoot():
    controller = SpeedController()
    for _ in range(600):
        controller.throttle(15, 0, 0.1)
    assert drive(controller, Pedals(), 15, 15, 0.02).max() < 17


@given(st.lists(st.floats(0, 30), min_size=2, max_size=4), st.sampled_from([0.01, 0.05, 0.2]))
def test_it_never_reverses_or_sticks_the_brake(targets, step_s):
    controller, car = SpeedController(), Pedals(30)
    for target_mph in targets:
        drive(controller, car, target_mph, 3, step_s)
        assert not car.reversed
        assert car.speed_mph > 5 or car.brake == 0


def test_a_brake_stuck_by_a_crash_is_freed():
    controller, car = SpeedController(), Pedals(30)
    drive(controller, car, 10, 0.5, 0.02)
    car.speed_mph, car.brake = 0.0, 0.03
    assert drive(controller, car, 10, 10, 0.02)[-1] == pytest.approx(10, abs=0.5)


def grey(level):
    return np.full((160, 320, 3), level)


def test_it_slows_for_bends():
    def throttle(steering):
        return Pilot(lambda _: steering, PilotSettings(speed_mph=25)).step(grey(0), 22, 0).throttle

    assert throttle(0.7) == throttle(-0.7) < 0 < throttle(0)


@pytest.mark.parametrize("steps", [3, 60])
def test_smoothing_follows_time_and_not_frames(steps):
    pilot = Pilot(np.mean, PilotSettings(smoothing_s=0.3))
    pilot.step(grey(0.0), 10, 0)
    commands = [pilot.step(grey(1.0), 10, 0.3 * (n + 1) / steps) for n in range(steps)]
    assert commands[-1].steering == pytest.approx(1 - math.exp(-1))


def test_output_is_clamped_and_nan_leaves_no_trace():
    pilot = Pilot(np.mean, PilotSettings(smoothing_s=0.3))
    with pytest.raises(BadOutput):
        pilot.step(grey(math.nan), 10, 0)
    assert pilot.step(grey(7.0), 10, 0.1).steering == 1
