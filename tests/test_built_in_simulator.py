import os
import socket
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.pilot import Command
from ghostlap.recordings import load_recordings
from ghostlap.sim.driver import ScriptedDriver
from ghostlap.sim.live import LinkSettings, LiveSimulator
from ghostlap.sim.track import TrackSettings, load_track
from ghostlap.sim.track_world import TrackCourse
from ghostlap.sim.vehicle import Vehicle
from tests.helpers import LAKE_MODEL, ROOT, TINY_MODEL, run_script, serving

LAKE, JUNGLE = load_track("lake"), load_track("jungle")


def test_the_real_tracks_have_their_lengths_and_hills():
    assert LAKE.length_m == pytest.approx(1137, abs=1)
    assert JUNGLE.length_m == pytest.approx(1489, abs=1)
    assert np.ptp(JUNGLE.points[:, 1]) == pytest.approx(30, abs=0.3)
    assert LAKE.curvature_per_m.sum() * LAKE.step_m == pytest.approx(-2 * np.pi, abs=0.01)


@given(st.floats(0, 4000), st.floats(-4.5, 4.5))
def test_a_place_on_the_road_is_found_again(along_m, offset_m):
    x_m, _, z_m = JUNGLE.point(along_m, offset_m)
    assert JUNGLE.locate(x_m, z_m, along_m + 3) == pytest.approx((along_m, offset_m), abs=0.2)


@settings(max_examples=8)
@given(st.sampled_from(["random", "hilly"]), st.integers(0, 10**6))
def test_random_tracks_are_seeded_and_can_be_driven(kind, seed):
    track = load_track(f"{kind}:{seed}")
    assert np.array_equal(track.points, load_track(f"{kind}:{seed}").points)
    assert not np.array_equal(track.points[:9], load_track(f"{kind}:{seed + 1}").points[:9])
    car, driver = Vehicle(track), ScriptedDriver("keyboard", track.theme.pace_mph, np.random.default_rng(seed))
    for _ in range(1500):
        car.advance(driver.command(car, 0.025), 0.025)
        assert not car.has_wheel_off_road
    assert car.along_m > 200


def speed_after(*pedals, start_mps=0.0):
    car = Vehicle(LAKE)
    car.velocity_mps = start_mps
    for throttle, seconds in pedals:
        car.advance(Command(1, throttle), seconds)
    return car.velocity_mps / 0.44704


def test_the_pedals_behave_as_the_real_cars():
    assert speed_after((0.2, 60)) == pytest.approx(25, abs=1)
    assert speed_after((1, 10)) == pytest.approx(30.2, abs=0.05)
    assert speed_after((-1, 3)) < -5
    # Still braking on the last step above 5 mph: the brake sticks, until a touch of reverse.
    assert speed_after((-0.1, 0.02), (1, 5), start_mps=2.3) == 0
    assert speed_after((-0.1, 0.02), (1, 5), (-0.01, 0.02), (1, 5), start_mps=2.3) > 20


def test_light_changes_the_picture():
    noon, dusk = (TrackCourse(TrackSettings("lake", 1, light)).start().frame() for light in ("noon", "dusk"))
    assert noon.shape == (160, 320, 3)
    assert dusk.mean() < 0.8 * noon.mean()


def test_a_recording_reads_back_and_is_never_overwritten(lake_lap, capsys):
    recording = load_recordings(lake_lap)
    assert not recording.problems and len(recording.runs()) == 1
    assert np.diff(recording.time_s).mean() == pytest.approx(1 / 15, rel=0.01)
    assert np.mean(recording.steering == 0) > 0.3
    assert run_command("record", [str(lake_lap)]) == 1
    assert "already holds a recording" in capsys.readouterr().err


def test_the_live_simulator_names_a_missing_server_and_unreadable_numbers(monkeypatch):
    course = TrackCourse(TrackSettings())
    with socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        link = LinkSettings(unlistened.getsockname()[1], culture="fr-FR", patience_s=1.5)
        with pytest.raises(GhostlapError, match=r"Start the drive command first"):
            LiveSimulator(course.start(), link, print).run()
    with_points = {"steering_angle": "0.10", "throttle": "0.20"}
    monkeypatch.setattr("ghostlap.server.telemetry.ReplyWriter.steer", lambda *_, **__: with_points)
    with serving(lambda _: 0.1) as server, pytest.raises(GhostlapError, match="cannot be read in fr-FR"):
        LiveSimulator(course.start(), replace(link, port=server.port), print).run()


@pytest.mark.slow
def test_the_demo_fails_when_the_car_leaves_the_road():
    demo = run_script("drive", TINY_MODEL, "--demo", "--port", 0, "--laps", 0.05, "--speed", 25)
    assert demo.returncode == 1
    assert "left the road" in demo.stdout
    assert demo.stdout.rstrip().endswith("--track lake --speed 25 --laps 0.05")


@pytest.mark.slow
def test_the_demo_drives_from_a_wheel(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert (tmp_path / "site" / "ghostlap" / "models" / "lake.h5").read_bytes() == LAKE_MODEL.read_bytes()
    command = [sys.executable, "-m", "ghostlap", "drive", "--demo", "--port", "0", "--laps", "0.06"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    demo = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "stayed on the road" in demo.stdout
