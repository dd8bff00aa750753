"""The varied worlds, and the model that learns from them alone."""

import itertools
import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.geometry.camera import RAY_TO_PIXEL, Camera
from ghostlap.importing import open_model
from ghostlap.networks.litert import LiteRtNetwork
from ghostlap.networks.road_edge import PREPROCESSING as EDGE_PREPROCESSING
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.sim.driver import ScriptedDriver
from ghostlap.sim.renderer import Viewport, camera_pose, draw_scene, renderer_for
from ghostlap.sim.scenery import scene_for
from ghostlap.sim.track import TrackSettings, load_track
from ghostlap.sim.track_world import TrackCourse
from ghostlap.sim.varied.ground import varied_scene
from ghostlap.sim.varied.land import varied_land
from ghostlap.sim.varied.look import Look
from ghostlap.sim.varied.loop import STEEPEST_GRADE
from ghostlap.sim.vehicle import Vehicle
from ghostlap.training import anywhere
from ghostlap.training.road_edge import examples as edge_examples
from ghostlap.training.road_edge import train_road_edge
from tests.helpers import ROOT

SHIPPED = ROOT / "models" / "anywhere.h5"


def first_frame(name, light="noon"):
    return TrackCourse(TrackSettings(name, 1, light)).start().frame()


@pytest.mark.parametrize(
    ("name", "length_m", "brightness"),
    [
        ("random:1", 927.36881, [128.1, 124.0, 125.7, 136.7]),
        ("hilly:7", 913.48646, [154.6, 154.6, 148.9, 106.5]),
        ("varied:1", 609.61229, [60.0, 92.3, 90.2, 81.0]),
    ],
)
def test_a_seed_keeps_its_road_and_its_look(name, length_m, brightness):
    """Users' models have learned these worlds, so a change to one needs a line in the changelog."""
    track = load_track(name)
    quarters = renderer_for(track, "noon").draw(Vehicle(track, 100))[60:130].reshape(70, 4, 80, 3)
    assert track.length_m == pytest.approx(length_m, abs=1e-4)
    assert quarters.mean(axis=(0, 2, 3)) == pytest.approx(brightness, abs=0.5)


@pytest.mark.parametrize("name", ["jungle", "varied:3"])
def test_a_small_viewport_shows_its_rows_of_the_frame(name):
    scene = scene_for(name, "noon")
    pose = camera_pose(Vehicle(load_track(name), 100), Camera.CENTRE, math.radians(9))
    whole, _ = draw_scene(scene, *pose)
    small, _ = draw_scene(scene, *pose, Viewport(36, 96, 0.5))

    def difference(first_row):
        expected = cv2.resize(whole[first_row : first_row + 96], (160, 48), interpolation=cv2.INTER_AREA)
        return np.abs(small.astype(int) - expected).mean()

    assert min(range(64), key=difference) == 36


def test_the_seed_decides_the_world_and_the_light_colours_it():
    frame = first_frame("varied:1")
    assert np.array_equal(frame, first_frame("varied:1"))
    assert np.abs(frame.astype(int) - first_frame("varied:2")).mean() > 20
    assert first_frame("varied:1", "dusk").mean() < 0.85 * frame.mean()


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 10**9 - 1))
def test_every_varied_road_can_be_driven(seed):
    track = load_track(f"varied:{seed}")
    assert np.abs(np.diff(track.points[:, 1])).max() < 1.05 * STEEPEST_GRADE
    car, driver = Vehicle(track), ScriptedDriver("smooth", track.theme.pace_mph, np.random.default_rng(seed))
    for _ in range(1000):
        car.advance(driver.command(car, 0.05), 0.05)
        assert not car.has_wheel_off_road
    assert car.along_m > 200


def test_the_road_is_drawn_where_it_is():
    agrees = []
    for seed, along_m in itertools.product(range(6), (50, 150, 250)):
        track = load_track(f"varied:{seed}")
        land, rng = varied_land(track)
        eye, axes = camera_pose(Vehicle(track, along_m), Camera.CENTRE, math.radians(9))
        _, sight = draw_scene(varied_scene(land, Look(land, rng)), eye, axes)
        seen_m, _ = land.road_in(sight)
        for share in (-1.15, -0.85, 0, 0.85, 1.15):
            pixel = RAY_TO_PIXEL @ axes @ (track.point(along_m + 8, share * track.theme.half_width_m) - eye)
            column, row = np.rint(pixel[:2] / pixel[2]).astype(int)
            if pixel[2] > 0 and 0 <= column < 320:
                agrees.append((abs(seen_m[row, column] - along_m - 8) < 1.5) == (abs(share) < 1))
    # A crest can hide a place.
    assert len(agrees) > 70 and np.mean(agrees) > 0.93


def test_a_varied_world_can_be_recorded(tmp_path):
    assert run_command("record", ["--track", "varied:3", "--laps", "0.02", str(tmp_path / "lap")]) == 0
    assert len(load_recordings(tmp_path / "lap")) > 20


def test_the_labels_steer_toward_the_road_in_a_mirror_too():
    examples = list(itertools.islice(anywhere.examples(0, np.random.default_rng(0)), 120))
    for group in (examples, [anywhere.mirrored(*each) for each in examples]):
        labels = np.array([label for _, label in group])
        road_on_the_right = (labels[:, 5:].reshape(-1, 12, 40, 2).sum(axis=3) @ np.linspace(-1, 1, 40)).sum(axis=1)
        assert np.corrcoef(labels[:, 0], road_on_the_right)[0, 1] > 0.7
        left_half, right_half = labels[:, 5:].reshape(len(labels), -1, 2).sum(axis=1).T
        assert np.corrcoef(labels[:, 0], left_half - right_half)[0, 1] > 0.5
        assert (labels[:, 1] >= 0).all()


def test_the_rebuild_runs_for_a_moment(tmp_path):
    anywhere.main(["--steps", "2", "-o", str(tmp_path / "model.h5")])
    info = open_model(tmp_path / "model.h5").info
    assert info.training.samples_seen == 128 and any(info.bend_head)
    with pytest.raises(GhostlapError, match="--steps must be 1 or more"):
        anywhere.train_anywhere(tmp_path / "model.h5", steps=0)


@pytest.mark.slow
def test_the_rebuild_is_seeded_and_writes_a_model_that_drives(tmp_path):
    frame, answers = first_frame("varied:1"), []
    for name in ("first.h5", "second.h5"):
        anywhere.main(["--steps", "3", "-o", str(tmp_path / name)])
        answers.append(load_model(tmp_path / name).follow()(frame, 0.0))
    assert answers[0] == answers[1] and answers[0].steering and answers[0].bend_ahead


def test_the_shipped_model_is_small_and_came_from_the_default_rebuild():
    info = open_model(SHIPPED).info
    assert SHIPPED.stat().st_size < 5e6 and not len(info.trained_frames)
    assert info.training.settings == {"steps": anywhere.STEPS, "seed": 0}
    assert (info.preprocessing, info.pace_mph) == (anywhere.PREPROCESSING, None)


@pytest.mark.slow
def test_the_shipped_model_laps_a_world_that_it_never_learned():
    course = TrackCourse(TrackSettings("varied:2"))
    trace = run(load_model(SHIPPED), course, Conditions(delay_s=0.1))
    assert trace.distance_m >= course.track.length_m and not trace.interventions


@pytest.mark.slow
def test_the_road_edge_network_can_be_made_again_from_the_shipped_model(tmp_path):
    train_road_edge(tmp_path / "edge.tflite", steps=2)
    picture, label = next(edge_examples(0, np.random.default_rng(0)))
    [past_edge_m] = LiteRtNetwork((tmp_path / "edge.tflite").read_bytes()).run(EDGE_PREPROCESSING.to_channels(picture))
    assert EDGE_PREPROCESSING == anywhere.PREPROCESSING and abs(past_edge_m) < 2 and abs(label[0]) <= 2
