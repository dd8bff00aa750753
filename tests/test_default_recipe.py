from dataclasses import replace

import numpy as np
import pytest

from ghostlap.cli import run_command
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.scores import score
from ghostlap.pilot import Pilot, PilotSettings, load_compiled
from ghostlap.recordings import load_recordings
from ghostlap.recordings.route import survey
from ghostlap.samples.lanes import keeps_to_a_lane
from ghostlap.samples.look_ahead import look_ahead
from ghostlap.samples.split import split_by_stretches
from ghostlap.samples.viewpoints import crop_for
from ghostlap.sim.track_world import TrackCourse, TrackSettings
from ghostlap.training.recipes import choose_recipe
from ghostlap.training.settings import TrainSettings
from tests.helpers import ROOT, SHARED, needs_shared


def test_a_model_trained_from_nothing_completes_a_lap(lake_lap, tmp_path, capsys):
    path = tmp_path / "model.h5"
    options = ["--epochs", "2", "--samples-per-epoch", "5000", "--own-states", "0.1", "--choose-by", "driving"]
    assert run_command("train", [str(lake_lap), "-o", str(path), *options]) == 0
    printed = capsys.readouterr().out
    assert "Recipe: viewpoints" in printed and "It should drive" in printed
    scores = score(run(load_compiled(path), TrackCourse(TrackSettings()), Conditions()))
    assert (scores.interventions, scores.km) == (0, pytest.approx(1.138, abs=0.01))
    assert scores.mean_speed_mph > 26


def test_labels_lead_back_to_the_path_and_even_out_key_presses(lake_route):
    labels, rows = look_ahead(lake_route), np.arange(300, 500)

    def steering(offset_m, heading_rad):
        return labels.steering(rows, np.full(len(rows), offset_m), np.full(len(rows), heading_rad))

    assert steering(1, 0) - steering(0, 0) == pytest.approx(-0.085, abs=0.015)
    assert np.all(steering(0, 0.1) < steering(0, 0))
    assert np.abs(np.diff(steering(0, 0))).mean() < 0.3 * np.abs(np.diff(lake_route.recording.steering[rows])).mean()


def test_the_shipped_jungle_model_slows_before_bends():
    model, world = load_compiled(ROOT / "models" / "jungle.h5"), TrackCourse(TrackSettings("jungle")).start()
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

    assert mean_target_mph(model) < mean_target_mph(lambda frame: model(frame)) - 1


@needs_shared
@pytest.mark.parametrize(("name", "is_jungle"), [("jungle", True), ("lake_keyboard", False), ("lake_udacity", False)])
def test_the_lane_the_crop_and_the_look_ahead_come_from_the_data(name, is_jungle):
    route = survey(load_recordings(SHARED / "recordings" / name))
    assert keeps_to_a_lane(route) == is_jungle
    assert (crop_for(route).crop_top_px < 45) == is_jungle
    assert (look_ahead(route).distance_m < 8) == is_jungle


def test_laps_that_cannot_be_surveyed_get_the_classic_recipe_and_the_reason(laps):
    recording = load_recordings(laps)
    for changed, reason in (
        (recording, "do not confirm"),
        (replace(recording, speed_mph=recording.brake * np.nan), "no speeds"),
    ):
        recipe = choose_recipe(survey(changed), split_by_stretches(changed, 0.2), TrainSettings(), None)
        assert recipe.name == "classic" and reason in recipe.summary


def test_no_option_is_ignored_in_silence(laps, capsys):
    assert run_command("train", [str(laps), "--zero-drop", "0.5", "--offset", "1"]) == 1
    assert "mix the classic and viewpoints" in capsys.readouterr().err


def test_corrections_alone_are_refused_and_the_model_is_left_alone(laps, tmp_path, capsys):
    assert (
        run_command("train", [str(laps), "--from", str(ROOT / "models" / "lake.h5"), "-o", str(tmp_path / "a.h5")]) == 1
    )
    assert "Name the laps that it learned from" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
