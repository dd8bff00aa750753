import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from augment import shift
from ghostlap import dataset
from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.scores import score
from ghostlap.pilot import Pilot, PilotSettings, load_model
from ghostlap.pilot.speed import bend_speed_mph
from ghostlap.recordings import load_recordings
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse
from ghostlap.training.look_ahead import look_ahead
from tests.helpers import NO_AUGMENTATION, ROOT, SHARED, needs_shared, pipeline_for


@pytest.mark.slow
def test_with_no_options_a_model_trained_from_nothing_completes_a_lap(lake_lap, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_command("train", [str(lake_lap)], script=str(ROOT / "train.py")) == 0
    printed = capsys.readouterr().out
    assert "Recipe: viewpoints" in printed and "would gain little" in printed and "It should drive" in printed
    scores = score(run(load_model("model.h5"), TrackCourse(TrackSettings()), Conditions()))
    assert (scores.interventions, scores.km) == (0, pytest.approx(1.138, abs=0.01))
    assert scores.mean_speed_mph > 26


def test_labels_lead_back_to_the_path_and_even_out_key_presses(lake_survey):
    labels, rows = look_ahead(lake_survey, np.zeros(len(lake_survey.recording)), 12), np.arange(300, 500)

    def steering(offset_m, heading_rad):
        return labels.steering(rows, np.full(len(rows), offset_m), np.full(len(rows), heading_rad))

    assert steering(1, 0) - steering(0, 0) == pytest.approx(-0.085, abs=0.015)
    assert np.all(steering(0, 0.1) < steering(0, 0))
    assert np.abs(np.diff(steering(0, 0))).mean() < 0.3 * np.abs(np.diff(lake_survey.recording.steering[rows])).mean()


def test_some_views_cross_the_whole_road_unless_an_offset_is_given(lake_survey):
    def from_the_middle_m(**options):
        samples = pipeline_for(lake_survey, **options).training_samples(np.random.default_rng(0))
        return np.abs(samples.offset_m - lake_survey.road.middle_m[samples.row])

    assert 0.02 < np.mean(from_the_middle_m() > 3) < 0.15 and from_the_middle_m(offset_m=1).max() < 3


def test_no_row_is_learned_whose_aim_lies_past_the_end_of_the_lap(lake_survey):
    rows = pipeline_for(lake_survey).training_samples(np.random.default_rng(0)).row
    assert 6 <= lake_survey.distance_m[-1] - lake_survey.distance_m[rows].max() < 20


@needs_shared
def test_a_mirror_image_of_a_lane_teaches_the_way_back_to_that_lane():
    pipeline = pipeline_for(load_recordings(SHARED / "recordings" / "jungle"))
    samples = pipeline.training_samples(np.random.default_rng(0))
    assert 0.25 < samples.is_mirrored.mean() < 0.4
    right_of_middle_m = samples.offset_m - pipeline.survey.road.middle_m[samples.row]
    shown_m = np.where(samples.is_mirrored, -right_of_middle_m, right_of_middle_m)
    for which in (samples.is_mirrored, ~samples.is_mirrored):
        assert np.median(samples.steering[which & (shown_m < -1.5)]) > 0.4
        assert abs(samples.steering[which & (np.abs(shown_m - 2.3) < 0.7)].mean()) < 0.2
    first, unmirrored = samples.is_mirrored.argmax(), replace(samples, is_mirrored=np.zeros(len(samples), bool))
    assert (pipeline.draw(samples, first) == pipeline.draw(unmirrored, first)[:, ::-1]).all()
    for options in ({"mirror": "off"}, {"flip_share": 0}):
        assert not pipeline_for(pipeline.survey, **options).training_samples(pipeline.rng_for(1)).is_mirrored.any()


def test_the_shipped_jungle_model_slows_before_bends():
    model, world = load_model(ROOT / "models" / "jungle.h5"), TrackCourse(TrackSettings("jungle")).start()
    sharp = np.abs(world.track.curvature_per_m) > 0.09
    before_bends = [along_m - 8 for along_m in np.flatnonzero(sharp & ~np.roll(sharp, 1))]

    def mean_target_mph(driver):
        targets = []
        for along_m in before_bends:
            world.car.place(along_m, 2.5)
            pilot = Pilot(driver, PilotSettings(speed_mph=30))
            pilot.step(world.frame(), 25, 0)
            targets.append(pilot.target_mph)
        return np.mean(targets)

    steering_alone = model.follow()
    assert mean_target_mph(model) < mean_target_mph(lambda frame: steering_alone(frame, 0).steering) - 1


@needs_shared
def test_each_track_has_its_own_line_and_the_speed_and_the_aim_follow_its_bends():
    laps = load_recordings([SHARED / "recordings" / name for name in ("jungle", "lake_keyboard", "lake_udacity")])
    pipeline = pipeline_for(laps)
    line, on_the_lake = pipeline.recipe.line, laps.source > 0
    jungle, lake = (pipeline_for(pipeline.survey.within(rows)).recipe.line for rows in (~on_the_lake, on_the_lake))
    assert (line.is_mirrored == on_the_lake).all()
    aim = pipeline.recipe.aim
    assert aim.distance_m[~on_the_lake].min() < 7 and np.median(aim.distance_m[on_the_lake]) == 12
    assert pipeline.preprocessing.crop_top_px == jungle.crop_top_px < 45 < lake.crop_top_px
    planned_mph = bend_speed_mph(aim.bend_ahead)
    assert np.median(planned_mph[~on_the_lake]) < 25 < 30 < np.median(planned_mph[on_the_lake])
    assert pipeline.recipe.pace_mph is None
    picture, rng = np.zeros((66, 200, 3), np.uint8), np.random.default_rng(0)
    asked = pipeline_for(pipeline.survey, flip_share=1)
    for each, row, flipped_share in ((pipeline, 100, 0), (asked, 100, 0), (pipeline, len(laps) - 100, 0.5)):
        labels = [each.augmented(picture, 0.5, row, rng)[1] for _ in range(200)]
        assert np.mean(np.less(labels, 0)) == pytest.approx(flipped_share, abs=flipped_share / 4)


def test_a_shifted_picture_gets_the_label_of_a_car_that_is_turned_as_far(lake_survey):
    pipeline, rows, zeros = pipeline_for(lake_survey), np.array([400, 400]), np.zeros(2)
    # A whole 6 pixels of the network's picture, since `shift` rounds.
    right_px = 9.6
    views = pipeline.recipe.views(rows, zeros + 0.01, np.array([0, -right_px / 138.6]), zeros)
    straight, turned = (pipeline.draw(views, index)[:25, 60:140].astype(int) for index in range(2))
    shifted, label = shift(
        pipeline.draw(views, 0), views.steering[0], right_px, *pipeline.recipe.for_augment(400).values()
    )
    assert np.abs(shifted[:25, 60:140] - turned).mean() < 0.5 * np.abs(straight - turned).mean()
    assert label == pytest.approx(views.steering[1], abs=0.002)


def test_laps_that_cannot_be_surveyed_get_the_classic_recipe_and_the_reason(laps):
    recording = load_recordings(laps)
    for changed, reason in (
        (recording, "confirm"),
        (replace(recording, speed_mph=recording.brake * np.nan), "no speeds"),
    ):
        pipeline = pipeline_for(changed)
        assert pipeline.settings.recipe == "classic" and reason in pipeline.recipe.summary


def test_steering_that_the_images_contradict_is_not_learned_by_the_fallback_either(lake_survey):
    lap = lake_survey.recording.select(slice(450, 850))
    with pytest.raises(GhostlapError, match="This steering cannot be learned"):
        pipeline_for(replace(lap, steering=-lap.steering))


def test_no_option_is_ignored_in_silence(laps, capsys):
    assert run_command("train", [str(laps), "--side-cameras", "off", "--offset", "1"]) == 1
    said = capsys.readouterr().err
    assert "mix the classic and viewpoints recipes: --side-cameras off for classic, and --offset 1.0 for view" in said
    assert run_command("train", [str(laps), "--recipe", "classic", "--samples-per-epoch", "200"]) == 1
    assert "--recipe classic for classic, and --samples-per-epoch 200 for viewpoints" in capsys.readouterr().err


def first_examples(pipeline):
    feed = pipeline.training_feed(pipeline.rng_for(1))
    (pictures,), labels = feed.batch(np.arange(24), (0,))
    return feed.size, pictures.tobytes(), labels.tobytes()


@pytest.mark.parametrize(
    "option",
    [dict.fromkeys([name], 0) for name in NO_AUGMENTATION]
    + [{"shift_px": 0}, {"shift_steering_per_px": 0}]
    + [each | {"recipe": "viewpoints"} for each in ({"zero_drop": 0}, {"outlier_limit": 0.1}, {"trim": 1})],
    ids=str,
)
def test_an_option_of_augment_or_balance_keeps_the_recipe_and_acts_in_it(option, lake_survey):
    usual, changed = pipeline_for(lake_survey), pipeline_for(lake_survey, **option)
    assert (changed.settings.recipe, changed.settings.optimiser, changed.settings.epochs) == (
        "viewpoints",
        "muon",
        None,
    )
    assert first_examples(changed) != first_examples(usual)


@pytest.mark.parametrize("option", [{"zero_drop": 0.5}, {"outlier_limit": 0.5}, {"trim": 2}], ids=str)
def test_a_balancing_option_selects_the_classic_recipe(option, lake_survey):
    assert pipeline_for(lake_survey, **option).settings.recipe == "classic"


def test_an_option_that_would_not_act_is_refused_with_the_way_to_the_classic_recipe(lake_survey, settling):
    with pytest.raises(GhostlapError, match=r"would do nothing.*--recipe classic"):
        pipeline_for(lake_survey, flip_share=0.4, mirror="off")
    for option in ("trim", "brightness"):
        with pytest.raises(GhostlapError, match=f"--{option} would do nothing for this network"):
            dataset(settling, model="accel-mlp", **{option: 0})


@pytest.mark.parametrize("options", [[], ["--from", "model.h5"], ["--from", "model.h5", "--recipe", "classic"]])
def test_corrections_alone_are_refused_and_the_model_is_left_alone(options, lake_lap, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.h5").write_bytes(before := (ROOT / "models" / "lake.h5").read_bytes())
    # Two long takeovers, as 0.2.0 wrote them: centre images only, and no mark.
    shutil.copytree(lake_lap / "IMG", tmp_path / "corrections" / "IMG", copy_function=os.link)
    rows = [line.split(",") for line in (lake_lap / "driving_log.csv").read_text().splitlines()]
    lines = [",".join([row[0], "", "", *row[3:]]) for row in rows[200:400] + rows[700:900]]
    (tmp_path / "corrections" / "driving_log.csv").write_text("\n".join(lines))
    assert run_command("train", ["corrections", *options]) == 1
    assert "only corrections" in capsys.readouterr().err and (tmp_path / "model.h5").read_bytes() == before
