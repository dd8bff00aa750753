"""Lap times, from the frames and the speed alone."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from ghostlap.geometry.car import MPS_PER_MPH, steering_for
from ghostlap.reports.driving import DriveTotals, drive_figures, status_line
from ghostlap.server.lap_timer import LapTimer
from ghostlap.server.telemetry import Telemetry
from ghostlap.sim.track import TrackSettings, load_track
from ghostlap.sim.track_world import TrackCourse
from ghostlap.sim.wire import SimulatorWire, TrackPlace
from tests.helpers import ask, eventually, grey_jpeg, serving

pytestmark = pytest.mark.slow
TRACK = "varied:2"
LAP_M = load_track(TRACK).length_m


@cache
def world():
    return TrackCourse(TrackSettings(TRACK)).start()


@cache
def frame_at(metre, offset_m, turned_rad):
    world().car.place(metre, offset_m, turned_rad)
    return world().frame()


@pytest.fixture(scope="module", autouse=True)
def forgetting_frames():
    yield
    frame_at.cache_clear()


class Car:
    """It slides along the road as it is told, and its clock is the truth."""

    def __init__(self, fps=10, tells_place=False):
        self.lines, self.totals = [], DriveTotals(driven_s=1)
        self.timer = LapTimer(self.totals, self.lines.append)
        self.fps, self.tells_place = fps, tells_place
        self.along_m = self.time_s = 0.0

    def send(self, speed_mps, offset_m=0, turned_rad=0, steering=None):
        track = world().track
        if steering is None:
            steering = steering_for(track.curvature_per_m[track.index(self.along_m)]) * np.cos(turned_rad)
        place = TrackPlace(TRACK, 0, 0, 0, self.along_m / LAP_M, 0) if self.tells_place else None
        # Rounding lets laps share their frames.
        metre = round(self.along_m % LAP_M, 0 if speed_mps > 5 else 1)
        frame = None if place else frame_at(metre, offset_m, turned_rad)
        self.timer.observe(Telemetry(0, 0, speed_mps / MPS_PER_MPH, b"", place), frame, steering, self.time_s)
        self.time_s += 1 / self.fps

    def stand(self, seconds):
        for _ in range(seconds * self.fps):
            self.send(0)
        return self

    def drive(self, to_laps, speed_mps=12.5, is_seen=True, **pose):
        steps = round(abs(to_laps * LAP_M - self.along_m) / speed_mps * self.fps)
        for self.along_m in np.linspace(self.along_m, to_laps * LAP_M, steps + 1)[1:].tolist():  # noqa: B020
            if is_seen:
                self.send(speed_mps, **pose)
            else:
                self.time_s += 1 / self.fps
        return self

    @property
    def laps_s(self):
        return list(self.timer.times.latest_s)


@pytest.mark.parametrize(("fps", "tells_place"), [(10, False), (60, False), (30, True)])
def test_laps_on_other_lines_and_at_other_speeds_from_a_standing_start(fps, tells_place):
    car = Car(fps, tells_place).stand(5).drive(1, 10).drive(1.5, 12.5, offset_m=1.5, turned_rad=0.05)
    lap = car.timer.running_lap(car.time_s)
    assert (lap.number, lap.time_s) == (2, pytest.approx(LAP_M / 25, abs=0.5))
    assert lap.behind_s == pytest.approx(LAP_M / 25 - LAP_M / 20, abs=0.8)
    assert status_line(10, 20, {}, lap).endswith(f"{-lap.behind_s:.1f} s ahead of the best")
    car.drive(2, 12.5, offset_m=1.5, turned_rad=0.05).drive(2.2).stand(4).drive(2.999).timer.finish()
    assert car.laps_s == pytest.approx([LAP_M / 10, LAP_M / 12.5, LAP_M / 12.5 + 4], abs=0.5)
    first, second, third = car.lines
    assert first.startswith("Finished lap 1 in") and "new best" in second and "behind the best" in third
    assert drive_figures(car.totals, 0, {})["Best lap"] == f"{car.laps_s[1]:.1f} s"


@pytest.mark.parametrize("tells_place", [False, True])
def test_reversing_over_the_line_is_no_lap_and_costs_its_time(tells_place):
    car = Car(tells_place=tells_place).stand(1)
    crossings_s = [car.time_s]
    for lap in (0, 1):
        car.drive(lap + 0.03).stand(1).drive(lap - 0.02, 2).stand(1).drive(lap, 2).drive(lap + 1)
        crossings_s.append(car.time_s)
    assert car.drive(2.1).laps_s == pytest.approx(np.diff(crossings_s), abs=1)


def test_coming_back_to_the_start_is_not_always_a_lap():
    there_and_back = Car().stand(1).drive(0.7).drive(0, turned_rad=np.pi).drive(0.5)
    backed_out_unseen = Car().stand(1).drive(0.3).drive(0, is_seen=False).drive(0.9)
    circling = Car().stand(1)
    for step in range(1500):
        circling.send(12.5, turned_rad=2 * np.pi * (step % 32) / 32, steering=1)
    assert there_and_back.laps_s == backed_out_unseen.laps_s == circling.laps_s == []
    assert there_and_back.drive(1.2).laps_s == pytest.approx([2.4 * LAP_M / 12.5], abs=1)


@pytest.mark.parametrize("tells_place", [False, True])
def test_a_lap_is_timed_through_frames_that_never_came_unless_they_hide_the_line(tells_place):
    car = Car(tells_place=tells_place).stand(1).drive(0.4).drive(0.45, is_seen=False).drive(1.6)
    car.drive(1.7, is_seen=False).drive(2.95).drive(3.05, is_seen=False).drive(3.5)
    assert car.timer.running_lap(car.time_s) is None
    assert car.drive(5.1).laps_s == pytest.approx([LAP_M / 12.5] * 3, abs=0.5)


@pytest.mark.parametrize("unseen_laps", [0.3, 0.8])
def test_a_first_lap_that_was_largely_unseen_does_not_make_two_laps_into_one(unseen_laps):
    car = Car().stand(1).drive(0.15).drive(0.15 + unseen_laps, is_seen=False).drive(2.4)
    assert car.laps_s == pytest.approx([LAP_M / 12.5], abs=0.5)


def test_a_car_that_turns_round_for_good_gets_a_new_line():
    car = Car().stand(1).drive(1.2).drive(-0.6, turned_rad=np.pi)
    assert "starts again" in car.lines[1]
    assert [list(each.latest_s) for each in car.totals.laps] == [pytest.approx([LAP_M / 12.5], abs=0.5)] * 2


def test_a_road_that_never_comes_back_is_forgotten():
    lines, rng = [], np.random.default_rng(0)
    timer, noise = LapTimer(DriveTotals(), lines.append), rng.integers(0, 255, (4000, 4000, 3), np.uint8)
    for step, (row, column) in enumerate(rng.integers(0, 3600, (5100, 2))):
        timer.observe(
            Telemetry(0, 0, 15 / MPS_PER_MPH, b""), noise[row : row + 160, column : column + 320], 0, step / 10
        )
    assert lines == ["The lap timer has lost the car's place, and starts again from here."]


def test_the_server_prints_a_lap_whose_last_frame_came_just_before_the_line(monkeypatch):
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr("ghostlap.server.connection.time", SimpleNamespace(perf_counter=lambda: clock.now_s))
    with serving(lambda _: 0.1) as server:
        with SimulatorWire(server.port) as wire:
            for number in range(100):
                clock.now_s = 0.4 * number
                ask(wire, grey_jpeg(), 20, track=TrackPlace("lake", 0, 0, 0, number / 100, 0))
        eventually(lambda: "Finished lap 1 in 40.0 s." in server.lines)
    assert (server.ending().figures["Laps"], server.ending().figures["Best lap"]) == ("40.0 s", "40.0 s")
