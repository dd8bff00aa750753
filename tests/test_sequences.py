import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap.api.training import train
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.pilot import Model, Pilot, PilotSettings, load_model
from ghostlap.pilot.history import History
from ghostlap.pilot.runtimes import SequenceRuntime
from ghostlap.recordings import load_recordings
from ghostlap.samples.labels import CRAWL_MPH, following_acceleration
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.streams import flow_picture
from ghostlap.samples.windows import Window, interval_for
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse
from ghostlap.sim.wire import SimulatorWire
from ghostlap.training import sequences
from tests.helpers import NO_AUGMENTATION, SEQUENCE_MODEL, ask, grey_jpeg, pipeline_for, serving


def each_step(streams=("picture",), steps=5, **others):
    return Window(streams, steps, timed_streams=streams, answers_each_step=True, **others)


WINDOW = each_step(("picture", "flow"), steps=4)


@pytest.fixture(scope="module")
def recording(laps):
    return load_recordings(laps)


def windows_of(laps, window, **options):
    return sequences.pipeline_for(window, pipeline_for(laps, **options), options)


def grey(level):
    return np.full((160, 320, 3), level, np.uint8)


@given(
    st.lists(st.sampled_from([0.0, 0.03, 0.1, 0.1, 0.1, 0.4, 0.6, 9.0]), min_size=2, max_size=120), st.integers(0, 99)
)
def test_a_window_crosses_neither_a_pause_nor_the_split(recording, steps_s, seed):
    part = replace(recording.select(slice(len(steps_s))), time_s=1.6e9 + np.cumsum(steps_s))
    among = np.random.default_rng(seed).random(len(part)) < 0.85
    for last, rows in zip(np.flatnonzero(among), WINDOW.rows(part, among, np.flatnonzero(among)), strict=True):
        assert rows[-1] == last and np.all(np.diff(rows) >= 0)
        assert among[rows[0] : last].all() and np.all(np.diff(part.time_s[rows[0] : last + 1]) <= 0.5)


@pytest.mark.parametrize(("step_s", "interval_s", "rows_apart"), [(0.05, 0.1, 2), (0.069, 0.069, 1), (0.118, 0.118, 1)])
def test_windows_are_spaced_in_whole_frames_near_a_tenth_of_a_second(recording, step_s, interval_s, rows_apart):
    timed = replace(recording, time_s=np.arange(len(recording)) * step_s)
    window = replace(WINDOW, interval_s=interval_for(timed))
    assert window.interval_s == interval_s
    assert set(np.diff(window.rows(timed, np.ones(len(timed), bool), np.array([50]))[0])) == {rows_apart}


def test_one_augmentation_serves_all_frames_of_a_window(recording):
    still = replace(recording, image_paths=np.repeat(recording.image_paths[:1], len(recording), axis=0))
    rng = np.random.default_rng(0)
    feed = windows_of(still, WINDOW, side_cameras="off").training_feed(rng)
    windows = [feed.example(0, rng)[0][0] for _ in range(4)]
    assert all(np.array_equal(pictures[0], picture) for pictures in windows for picture in pictures)
    assert not np.array_equal(windows[0], windows[1])


def test_flow_shows_direction_as_hue_and_a_mirrored_window_flows_the_other_way(recording, monkeypatch):
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (160, 1200), np.uint8), (0, 0), 3)
    texture = cv2.equalizeHist(texture)
    assert flow_picture(texture[:, 10:210], texture[:, 6:206])[80, 100] == pytest.approx([85, 0, 0], abs=15)

    def drifting_right(_, row, camera=0):
        return np.dstack([texture[:, 800 - 6 * row :][:, :320]] * 3)

    monkeypatch.setattr(type(recording), "frame", drifting_right)
    rising = replace(recording, steering=np.linspace(0.1, 0.7, 120), signals={"torque": np.ones(120)})
    options = NO_AUGMENTATION | {"flip_share": 1, "side_cameras": "off", "colour": "rgb"}
    rng, seen = np.random.default_rng(0), set()
    feed = windows_of(rising, replace(WINDOW, outputs=("steering", "torque")), **options).training_feed(rng)
    for index in range(20):
        (_, flows), labels = feed.example(index, rng)
        if labels[-1, 0] != labels[-2, 0]:
            red, green, _ = flows[-1].mean(axis=(0, 1))
            seen.add(sign := 1 if red > green else -1)
            assert np.all(sign * labels > 0.099) and sign * (labels[-1, 0] - labels[-2, 0]) == pytest.approx(0.6 / 119)
    assert seen == {1, -1}


def test_moved_views_of_a_window_lie_on_one_path(lake_survey):
    pipeline, rng = windows_of(lake_survey, each_step(interval_s=1 / 15)), np.random.default_rng(0)
    last = pipeline.training_samples(rng).select(slice(10))
    rows = pipeline.window.rows(lake_survey.recording, lake_survey.driving, last.row)
    moments = pipeline.recipe.leading_up_to(last, rows, rng)
    offset_m, heading_rad = moments.offset_m.reshape(10, 5), moments.heading_rad.reshape(10, 5)
    step_m = np.diff(lake_survey.distance_m[rows])
    assert np.abs(np.diff(offset_m)).max() > 0.05 and moments.steering[4::5] == pytest.approx(last.steering)
    assert np.diff(offset_m) == pytest.approx(step_m * (heading_rad[:, 1:] + heading_rad[:, :-1]) / 2, abs=1e-6)


def test_the_acceleration_label_follows_the_frame(recording):
    speeding_up = replace(recording, speed_mph=np.where(np.arange(120) > 60, 11.0, 10.0))
    labels = following_acceleration(speeding_up, np.arange(120) < 100)
    assert labels[59:62] == pytest.approx([0, 10 * MPS_PER_MPH, 0], abs=1e-3)
    assert np.isnan(labels[99:]).all()


@pytest.mark.parametrize("rate_hz", [10, 30, 120, 5000])
def test_live_windows_span_the_same_time_at_any_rate_and_each_frame_is_encoded_once(rate_hz):
    encoded, frame = [], grey(0)

    def run(part, given):
        if part == "head":
            return given[:, 0]
        features = given[:1]
        encoded.append(weakref.ref(features))
        return features

    history = History(run, Window(("state",), 3, ("acceleration",)), Preprocessing(height_px=2, width_px=2))
    times_s = np.arange(rate_hz) / rate_hz
    windows = [history.step(frame, time_s, np.full(11, time_s)) for time_s in times_s]
    assert list(windows[0]) == [0, 0, 0]
    assert windows[-1] - times_s[-1] == pytest.approx([-0.2, -0.1, 0], abs=0.002)
    assert len(encoded) == rate_hz and 0 < sum(features() is not None for features in encoded) < 140
    assert list(history.step(frame, 9.0, np.full(11, 9))) == [9, 9, 9]


@pytest.mark.parametrize("rate_hz", [5, 8, 10, 15, 60])
def test_motion_is_scaled_to_the_training_interval_at_any_rate(rate_hz):
    window = Window(("differences",), interval_s=0.068)
    history = History(lambda _, given: given.reshape(-1, 2)[0], window, Preprocessing(height_px=2, width_px=2))
    differences = [history.step(grey(step * 240 // rate_hz), step / rate_hz, None) for step in range(rate_hz)]
    assert differences[-1] * 32 == pytest.approx([240 * 0.068] * 2, abs=0.01)


@pytest.mark.parametrize("step_s", [0.05, 0.1])
def test_one_epochs_windows_cover_the_rows(recording, step_s):
    timed = replace(recording, time_s=np.arange(120) * step_s, steering=np.linspace(0.1, 0.9, 120))
    rng = np.random.default_rng(0)
    feed = windows_of(timed, each_step(), side_cameras="off", trim=0, **NO_AUGMENTATION).training_feed(rng)
    assert feed.size == 24 and len(np.unique(feed.batch(np.arange(24), (0,))[1].round(4))) > 100


def test_each_connection_has_its_own_past_and_loses_it_after_manual_driving(monkeypatch):
    # The model gives the newest frame's brightness less that of 0.2 s before. A pause must not be what resets it.
    monkeypatch.setattr("ghostlap.pilot.history.MAX_FRAME_GAP_S", 1000)
    dark, light = grey_jpeg(51), grey_jpeg(153)
    with serving(load_model(SEQUENCE_MODEL)) as server:
        with SimulatorWire(server.port) as wire:
            assert [ask(wire, jpeg).steering for jpeg in (dark, light)] == pytest.approx([0, 0.4], abs=0.01)
        with SimulatorWire(server.port) as wire:
            assert ask(wire, light).steering == 0
            wire.send('42["telemetry",{}]')
            assert wire.receive(20).event == "manual"
            assert ask(wire, dark).steering == 0


def test_a_takeover_clears_the_past():
    pilot = Pilot(load_model(SEQUENCE_MODEL))
    pilot.step(grey(50), 10, 0.0)
    pilot.step(grey(50), 10, 0.1, person=0.3)
    assert pilot.step(grey(200), 10, 0.2).steering == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("acceleration_mps2", "expected_mph"), [(3.0, 18), (-3.0, CRAWL_MPH)])
def test_a_throttle_model_sets_the_speed_between_a_crawl_and_the_limit(acceleration_mps2, expected_mph):
    class Steady(SequenceRuntime):
        def run(self, part, example):
            return np.array([acceleration_mps2])

    info = load_model(SEQUENCE_MODEL).info
    info = replace(info, window=replace(info.window, outputs=("acceleration",)))
    pedals = Model("pedals", Steady(info, {}), info)
    world, pilot = TrackCourse(TrackSettings()).start(), Pilot(lambda _: 0.0, PilotSettings(18), pedals)
    speeds_mph = []
    for step in range(200):
        world.advance(
            [
                (
                    pilot.step(grey(0), world.car.speed_mph, step / 15)._replace(steering=world.position.road_steering),
                    1 / 15,
                )
            ]
        )
        speeds_mph.append(world.car.speed_mph)
    assert speeds_mph[-1] == pytest.approx(expected_mph, abs=0.7) and max(speeds_mph) < 18.3


@pytest.mark.slow
def test_by_default_a_tapped_throttle_is_learned_as_its_mean(recording, tmp_path):
    # A tap in every fourth frame makes up for the coasting between. The picture and the speed do not tell when.
    taps = np.where(np.random.default_rng(0).random(120) < 0.25, 0.3, -0.1)
    still = np.repeat(recording.image_paths[:1], 120, axis=0)
    tapped = replace(recording, speed_mph=20 + np.cumsum(taps - taps.mean()), image_paths=still)
    train(tapped, tmp_path / "m.h5", arch="accel-cnn", batch_size=16, dropout=0)
    acceleration_mps2 = load_model(tmp_path / "m.h5").new_history().step(tapped.frame(0), 0.0, None)[0]
    assert abs(acceleration_mps2) < 0.2 < abs(np.median(taps - taps.mean())) * 10 * MPS_PER_MPH
