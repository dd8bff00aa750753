"""The road that is found in the frames, against tracks on which the car's true place is known."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from ghostlap.geometry.camera import TRAINING_PITCH_DEG, Camera
from ghostlap.geometry.views import Viewpoint, ViewSynthesiser
from ghostlap.recordings import load_recordings
from ghostlap.recordings.images import encode_frame
from ghostlap.recordings.writer import append_row
from ghostlap.road.edges import find_band
from ghostlap.road.ground_map import ACROSS_M
from ghostlap.road.survey import Survey, make_survey
from ghostlap.sim import driver
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.renderer import Renderer, renderer_for
from ghostlap.sim.track import TrackSettings, load_track
from ghostlap.sim.vehicle import Vehicle
from ghostlap.training.look_ahead import look_ahead
from ghostlap.training.split import Split, split_by_stretches
from tests.helpers import SHARED, needs_shared, pipeline_for


def recorded(folder, track, wander_m):
    """A part of a lap, and the car's true offset from the road's middle at each row."""
    offsets_m, draw = [], Renderer.draw

    def draw_and_note(renderer, car, camera):
        offsets_m.extend([car.track.locate(car.pose.x_m, car.pose.z_m, car.along_m)[1]] * (camera == Camera.CENTRE))
        return draw(renderer, car, camera)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Renderer, "draw", draw_and_note)
        patch.setitem(driver.WANDER_M, "smooth", wander_m)
        record_laps(folder, TrackSettings(track, 0.3), DriverSettings("smooth"))
    return make_survey(load_recordings(folder)), np.array(offsets_m)


@pytest.fixture(scope="module")
def wandering(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("wandering") / "lap", "lake", 2.0)


def test_a_wandering_driver_gives_the_roads_middle(wandering):
    survey, true_m = wandering
    error_m = (true_m + survey.road.middle_m)[survey.driving][30:]
    assert true_m.std() > 0.7 and not survey.road.lane.any()
    assert abs(error_m.mean()) < 0.3 and error_m.std() < 0.4 * true_m.std()


def test_labels_follow_that_line_and_not_the_driver(wandering):
    survey, true_m = wandering
    rows = pipeline_for(survey).recipe.usable & (np.abs(true_m) > 0.8)
    unseen = replace(survey, road=replace(survey.road, has_seen_edges=np.zeros(len(true_m), bool)))
    more_right = pipeline_for(survey).recipe.labels(rows) - pipeline_for(unseen).recipe.labels(rows)
    assert np.corrcoef(more_right, true_m[rows])[0, 1] < -0.7


def steady_drive(folder, track, offset_m, start_s=0):
    """Adds 200 m at that distance from the road's middle to the folder's log."""
    car = Vehicle(load_track(track))
    renderer = renderer_for(car.track, "noon", TRAINING_PITCH_DEG)
    for row in range(150):
        car.place(300 + 1.34 * row, offset_m)
        jpegs = [encode_frame(renderer.draw(car, camera)) for camera in Camera]
        steering = float(car.track.lane_steering[car.track.index(car.along_m)])
        append_row(folder, 1_600_000_000_000 + 1000 * start_s + 100 * row, jpegs, steering, 0.5, 29.98)
    return folder


def test_a_road_with_no_centre_line_has_no_lanes_wherever_the_person_drives(tmp_path):
    survey = make_survey(load_recordings(steady_drive(tmp_path, "lake", 2.2)))
    assert np.median(survey.road.middle_m) == pytest.approx(-2.2, abs=0.4) and not survey.road.lane_m.any()
    assert "the road's middle, mirrored" in pipeline_for(survey).recipe.summary


@pytest.mark.slow
def test_a_driver_who_keeps_to_a_lane_is_left_in_it(tmp_path):
    survey, true_m = recorded(tmp_path / "lap", "jungle", 0.25)
    assert (survey.road.lane == 1).all() and survey.road.lane_m[0] == pytest.approx(true_m.mean(), abs=0.7)
    assert np.mean(true_m + pipeline_for(survey).recipe.line.right_m) == pytest.approx(true_m.mean(), abs=0.3)


@pytest.mark.slow
def test_two_drives_of_one_track_are_taught_one_line_and_it_is_said(tmp_path):
    for drive, offset_m in enumerate((2.5, 0, 2.5)):
        # In one log, the second of three drives would be spare.
        steady_drive(tmp_path / f"drive-{drive}", "jungle", offset_m, start_s=100 * drive)
    survey = make_survey(load_recordings(tmp_path))
    recipe = pipeline_for(survey).recipe
    assert survey.road.own_lane[[75, 225, 375]].tolist() == [1, 0, 1] and (survey.road.lane == 1).all()
    assert np.median(recipe.line.right_m.reshape(3, -1), axis=1) == pytest.approx([0, 2.5, 0], abs=0.5)
    assert (
        "the right-hand lane, mirrored only" in recipe.summary and "150 rows the driver keeps to no" in recipe.summary
    )


@needs_shared
@pytest.mark.slow
def test_both_tracks_in_one_log_are_taught_as_they_are_in_two(tmp_path):
    folders = [SHARED / "recordings" / name for name in ("jungle", "lake_keyboard")]
    for folder in folders:
        shutil.copytree(folder / "IMG", tmp_path / "IMG", dirs_exist_ok=True, copy_function=shutil.copyfile)
        (tmp_path / "IMG").chmod(0o755)
    (tmp_path / "driving_log.csv").write_bytes(b"".join((each / "driving_log.csv").read_bytes() for each in folders))
    one, two = (pipeline_for(load_recordings(laps)).recipe for laps in (tmp_path, folders))
    assert one.line.is_mirrored.tolist() == two.line.is_mirrored.tolist() == [False] * 600 + [True] * 1260
    assert np.abs(one.aim.distance_m - two.aim.distance_m).mean() < 0.1
    every_row = np.ones(1860, bool)
    assert np.nanmean(np.abs(one.labels(every_row) - two.labels(every_row))) < 0.02
    assert "track 1 (600 rows): following the right-hand lane" in one.summary


def test_a_short_clip_with_odd_colours_changes_neither_the_speed_nor_the_aim(lake_survey):
    sharpest_m = lake_survey.distance_m[np.abs(lake_survey.road.curvature_per_m).argmax()]
    in_the_clip = np.abs(lake_survey.distance_m - sharpest_m) < 40
    apart = replace(lake_survey, road=replace(lake_survey.road, track=in_the_clip.astype(int)))
    aim, usual = (pipeline_for(each).recipe.aim for each in (apart, lake_survey))
    assert aim.bend_ahead == pytest.approx(usual.bend_ahead) and aim.distance_m == pytest.approx(usual.distance_m)


def test_the_middle_is_found_where_the_usual_lines_are_missing_as_on_a_bridge():
    rng = np.random.default_rng(0)
    across_m = np.broadcast_to(np.abs(ACROSS_M)[:, None], (400, len(ACROSS_M), 3))
    colours = np.where(across_m < 4.9, 130, (60, 120, 90))
    colours = np.where(np.abs(across_m - 3.8) < 0.1, (220, 220, 90), colours)
    colours[200:300] = np.where(across_m < 4.9, (170, 150, 140), 10)[200:300]
    colours = (colours * rng.normal(1, 0.05, colours.shape[:2])[..., None]).astype(np.float32)
    band = find_band(colours, np.ones(colours.shape[:2], bool), np.ones(400, bool), [slice(None)])
    assert np.abs(band.middle_m).max() < 0.5 and not band.has_centre_line


def drawn_from_earlier(pipeline, row):
    survey, size = pipeline.survey, pipeline.preprocessing
    row, viewpoint = survey.from_earlier(row, Viewpoint(0.01))
    camera = survey.nearest_camera(row, viewpoint.offset_m)
    synthesiser = ViewSynthesiser(size.height_px, size.width_px, size.input_to_frame)
    return synthesiser.draw(survey.recording.frame(row, camera), camera, survey.plane(row), viewpoint)


def test_water_beyond_a_wall_is_not_taken_for_the_road():
    rng = np.random.default_rng(0)
    # The car is 2 m left of the middle, and cannot see the right-hand edge on the bridge.
    across_m = np.broadcast_to(ACROSS_M[:, None] - 2, (400, len(ACROSS_M), 3))
    colours = np.where(np.abs(across_m) < 4.9, 130, (60, 120, 90))
    colours = np.where(np.abs(np.abs(across_m) - 4) < 0.1, (220, 220, 90), colours)
    colours[150:300] = np.where(np.abs(across_m) < 4.9, 130, 10)[150:300]
    colours[200:300] = np.where(across_m < -6.9, 130, colours)[200:300]
    seen = np.ones(colours.shape[:2], bool)
    seen[200:300] = ACROSS_M < 1.5
    colours = (colours * rng.normal(1, 0.03, seen.shape)[..., None] * seen[..., None]).astype(np.float32)
    assert find_band(colours, seen, np.ones(400, bool), [slice(None)]).middle_m == pytest.approx(2, abs=0.5)


def test_what_a_turned_view_lacks_comes_from_an_earlier_frame(lake_survey, monkeypatch):
    pipeline, rows = pipeline_for(lake_survey), np.arange(320, 420, 10)
    zeros = np.zeros(len(rows))
    views = pipeline.recipe.views(rows, zeros + 1.8, zeros, zeros)
    filled = [pipeline.draw(views, index).astype(int) for index in range(len(rows))]
    earlier = [drawn_from_earlier(pipeline, row).astype(int) for row in rows]
    real = [pipeline.preprocessing.crop_and_resize(lake_survey.recording.frame(row)) for row in rows]
    unmoved = [pipeline.preprocessing.crop_and_resize(lake_survey.recording.frame(row - 4)) for row in rows]
    road = np.s_[:, 25:55]
    assert np.abs(np.subtract(earlier, real)[road]).mean() < np.abs(np.subtract(unmoved, real, dtype=int)[road]).mean()

    monkeypatch.setattr(Survey, "from_earlier", lambda *_: None)
    differs = np.subtract(filled, [pipeline.draw(views, index) for index in range(len(rows))]).any(axis=(0, 3))
    assert differs[40:55, -5:].all() and not differs[:55, 20:140].any()


def test_no_training_view_is_filled_from_a_held_out_frame(lake_survey, monkeypatch):
    pipeline = pipeline_for(lake_survey)
    training = np.arange(len(lake_survey.recording)) >= 500
    pipeline = replace(pipeline, split=Split(training, ~training))
    views = pipeline.recipe.views(np.array([501, 520]), np.full(2, 1.8), np.zeros(2), np.zeros(2))
    filled = [pipeline.draw(views, index) for index in range(2)]
    monkeypatch.setattr(Survey, "from_earlier", lambda *_: None)
    assert [(filled[index] != pipeline.draw(views, index)).any() for index in range(2)] == [False, True]


def test_standing_and_pauses_do_not_hide_the_line(wandering):
    lap, true_m = wandering[0].recording, wandering[1]
    third = len(lap) // 3
    paused = make_survey(replace(lap, time_s=lap.time_s + 2.0 * (np.arange(len(lap)) // (third + 1))))
    assert len(paused.recording.runs()) == 3 and paused.road.has_seen_edges[: 2 * third].all()
    assert (true_m + paused.road.middle_m)[30 : 2 * third].std() < 0.5 * true_m.std()
    waiting = lap.select(np.concatenate([np.zeros(600, int), np.arange(len(lap))]))
    waiting = replace(waiting, time_s=np.arange(len(waiting)) * np.median(np.diff(lap.time_s)))
    assert make_survey(waiting).road.has_seen_edges.all()


def test_labels_do_not_aim_into_a_stretch_that_was_reversed(lake_survey):
    rows = np.arange(len(lake_survey.recording))
    backing = (rows >= 500) & (rows < 515)
    bent = lake_survey.poses + np.outer(rows >= 500, [8, 8, 1, 0])
    survey = replace(lake_survey, poses=bent, left_out=lake_survey.left_out | {"reversed": backing})
    before, zeros = np.arange(488, 500), np.zeros(12)
    labels = [look_ahead(each, 0.0 * rows, 12).steering(before, zeros, zeros) for each in (survey, lake_survey)]
    assert labels[0] == pytest.approx(labels[1], abs=0.1)


def test_a_lane_is_judged_as_it_is_taught_and_a_flip_of_it_is_noticed(lake_survey):
    ones = np.ones(len(lake_survey.recording), int)
    road = replace(lake_survey.road, middle_m=-2.0 * ones, usual_m=2.0 * ones, own_lane=ones, lane=ones)
    survey = replace(lake_survey, road=road)
    for mirror, line_m in (("auto", 0), ("on", -2)):
        pipeline = pipeline_for(survey, mirror=mirror)
        assert (pipeline.recipe.line.right_m == line_m).all() and not pipeline.may_mirror_a_lane
    assert pipeline_for(survey, augment=lambda image, steering, rng: (image[:, ::-1], -steering)).may_mirror_a_lane


def test_retraining_holds_out_no_more_than_is_asked(lake_survey):
    laps = lake_survey.recording
    seen = laps.fingerprint[split_by_stretches(laps, 0.2).training]
    split = split_by_stretches(laps, 0.02, seen)
    assert split.validation.mean() == pytest.approx(0.02, abs=0.005)
    assert not np.isin(laps.fingerprint[split.validation], seen).any()
