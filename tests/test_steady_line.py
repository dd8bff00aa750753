"""The line that is found in the frames, against tracks on which the car's true place is known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostlap.geometry.camera import Camera
from ghostlap.geometry.views import Viewpoint
from ghostlap.recordings import load_recordings
from ghostlap.road import steady_line
from ghostlap.road.survey import make_survey
from ghostlap.sim import driver
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.renderer import Renderer
from ghostlap.sim.track import TrackSettings
from ghostlap.training.look_ahead import look_ahead
from ghostlap.training.split import Split, split_by_stretches
from tests.helpers import pipeline_for


def recorded(folder, track, wander_m):
    """A part of a lap, and the car's true offset from the road's middle at each row."""
    offsets_m, draw = [], Renderer.draw

    def draw_and_note(renderer, car, camera):
        offsets_m.extend([car.track.locate(car.pose.x_m, car.pose.z_m, car.along_m)[1]] * (camera == Camera.CENTRE))
        return draw(renderer, car, camera)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Renderer, "draw", draw_and_note)
        patch.setitem(driver._WANDER_M, "smooth", wander_m)
        record_laps(folder, TrackSettings(track, 0.3), DriverSettings("smooth"))
    return make_survey(load_recordings(folder)), np.array(offsets_m)


@pytest.fixture(scope="module")
def wandering(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("wandering") / "lap", "lake", 2.0)


def test_a_wandering_driver_gives_the_roads_middle(wandering):
    survey, true_m = wandering
    line_m = (true_m + survey.line.right_m + survey.line.middle_m)[survey.driving][30:]
    assert true_m.std() > 0.7 and not survey.line.keeps_a_lane.any()
    assert abs(line_m.mean()) < 0.3 and line_m.std() < 0.4 * true_m.std()


def test_labels_follow_that_line_and_not_the_driver(wandering):
    survey, true_m = wandering
    rows = np.flatnonzero(survey.driving & (np.abs(true_m) > 0.8))
    zeros, recipe = np.zeros(len(rows)), pipeline_for(survey).recipe
    as_driven = pipeline_for(replace(survey, line=steady_line.SteadyLine.unknown(len(true_m)))).recipe
    more_right = recipe.aim.steering(rows, zeros, zeros) - as_driven.aim.steering(rows, zeros, zeros)
    assert np.corrcoef(more_right, true_m[rows])[0, 1] < -0.7


@pytest.mark.slow
def test_a_driver_who_keeps_to_a_lane_is_left_in_it(tmp_path):
    survey, true_m = recorded(tmp_path / "lap", "jungle", 0.25)
    assert survey.line.keeps_a_lane.all() and survey.line.middle_m[0] == pytest.approx(-true_m.mean(), abs=0.7)
    assert np.mean(true_m + survey.line.right_m) == pytest.approx(true_m.mean(), abs=0.3)


def test_a_short_drive_keeps_its_own_path(wandering):
    assert not make_survey(wandering[0].recording.select(slice(120))).line.right_m.any()


@settings(max_examples=15)
@given(st.integers(0, 999), st.floats(0, 12), st.integers(15, 25))
def test_any_wander_is_recovered_from_a_noisy_map_with_gaps(seed, reach_cells, half_width_cells):
    rng = np.random.default_rng(seed)
    slides = np.rint(reach_cells * np.sin(np.arange(300) / rng.uniform(12, 30))).astype(int)
    off_road = np.abs(np.arange(-50, 51) - slides[:, None]) > half_width_cells
    features = np.dstack([off_road ^ (rng.random(off_road.shape) < 0.15), rng.random(off_road.shape)]).astype("f")
    found, _ = steady_line._aligned(features, (rng.random(off_road.shape) < 0.8).astype("f"))
    assert np.std(found - slides) < 1


def test_what_a_turned_view_lacks_comes_from_an_earlier_frame(lake_survey, monkeypatch):
    pipeline, rows = pipeline_for(lake_survey), np.arange(320, 420, 10)
    zeros = np.zeros(len(rows))
    views = pipeline.recipe.views(rows, zeros + 1.8, zeros, zeros)
    filled = [pipeline.draw(views, index).astype(int) for index in range(len(rows))]
    earlier = [pipeline._drawn_from_earlier(row, Viewpoint(0.01)).astype(int) for row in rows]
    real = [pipeline.preprocessing.crop_and_resize(lake_survey.recording.frame(row)) for row in rows]
    unmoved = [pipeline.preprocessing.crop_and_resize(lake_survey.recording.frame(row - 4)) for row in rows]
    road = np.s_[:, 25:55]
    assert np.abs(np.subtract(earlier, real)[road]).mean() < np.abs(np.subtract(unmoved, real, dtype=int)[road]).mean()

    monkeypatch.setattr(type(pipeline), "_drawn_from_earlier", lambda *_: None)
    differs = np.subtract(filled, [pipeline.draw(views, index) for index in range(len(rows))]).any(axis=(0, 3))
    assert differs[40:55, -5:].all() and not differs[:55, 20:140].any()


def test_no_training_view_is_filled_from_a_held_out_frame(lake_survey):
    pipeline = pipeline_for(lake_survey)
    training = np.arange(len(lake_survey.recording)) >= 500
    pipeline = replace(pipeline, split=Split(training, ~training))
    assert pipeline._drawn_from_earlier(501, Viewpoint(1.8)) is None
    assert pipeline._drawn_from_earlier(520, Viewpoint(1.8)) is not None


def test_standing_and_pauses_do_not_hide_the_line(wandering):
    lap, true_m = wandering[0].recording, wandering[1]
    third = len(lap) // 3
    paused = make_survey(replace(lap, time_s=lap.time_s + 2.0 * (np.arange(len(lap)) // (third + 1))))
    assert len(paused.recording.runs()) == 3 and paused.line.is_known[: 2 * third].all()
    assert (true_m + paused.line.right_m)[30 : 2 * third].std() < 0.5 * true_m.std()
    waiting = lap.select(np.concatenate([np.zeros(600, int), np.arange(len(lap))]))
    waiting = replace(waiting, time_s=np.arange(len(waiting)) * np.median(np.diff(lap.time_s)))
    assert make_survey(waiting).line.is_known.all()


def test_labels_do_not_aim_into_a_stretch_that_was_reversed(lake_survey):
    rows = np.arange(len(lake_survey.recording))
    backing = (rows >= 500) & (rows < 515)
    bent = lake_survey.poses + np.outer(rows >= 500, [8, 8, 1, 0])
    survey = replace(lake_survey, poses=bent, left_out=lake_survey.left_out | {"reversed": backing})
    before, zeros = np.arange(488, 500), np.zeros(12)
    labels = [look_ahead(each, 0.0 * rows, 12).steering(before, zeros, zeros) for each in (survey, lake_survey)]
    assert labels[0] == pytest.approx(labels[1], abs=0.1)


def test_a_lane_is_judged_as_it_is_taught_and_a_flip_of_it_is_noticed(lake_survey):
    count = len(lake_survey.recording)
    line = steady_line.SteadyLine(np.ones(count, bool), np.zeros(count), np.full(count, -2.0), np.ones(count, bool))
    survey = replace(lake_survey, line=line)
    for mirror, line_m in (("auto", 0), ("on", -2)):
        pipeline = pipeline_for(survey, mirror=mirror)
        assert (pipeline.recipe.line_m == line_m).all() and not pipeline.may_mirror_a_lane
    assert pipeline_for(survey, augment=lambda image, steering, rng: (image[:, ::-1], -steering)).may_mirror_a_lane


def test_retraining_holds_out_no_more_than_is_asked(lake_survey):
    laps = lake_survey.recording
    seen = laps.fingerprint[split_by_stretches(laps, 0.2).training]
    split = split_by_stretches(laps, 0.02, seen)
    assert split.validation.mean() == pytest.approx(0.02, abs=0.005)
    assert not np.isin(laps.fingerprint[split.validation], seen).any()
