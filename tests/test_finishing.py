"""A long run is scored on the held-out road, and then learns that road too."""

from dataclasses import replace

import numpy as np
import pytest

import ghostlap
from ghostlap.evaluation.run_before import Losses, compare_losses
from ghostlap.networks.training_record import Epoch
from ghostlap.reports.readings import held_out_remark
from ghostlap.training import planning
from tests.test_training import fail_at, tiny, trained_only, weights

BRIEF = {"model": tiny, "epochs": 3, "batch_size": 128, "augment": lambda image, steering, rng: (image, steering)}


def test_the_scores_are_from_before_the_held_out_road_was_learned(lake_survey, tmp_path):
    kept = ghostlap.train(lake_survey, tmp_path / "model.h5", held_out=0.2, **BRIEF)
    kept_weights = weights(kept.path)
    finished = ghostlap.train(lake_survey, tmp_path / "model.h5", **BRIEF)
    assert finished.history == kept.history and (weights(finished.path) != kept_weights).any()
    assert finished.evaluation.open_loop.predicted == pytest.approx(kept.evaluation.open_loop.predicted, abs=1e-4)
    assert finished.info.has_learned(lake_survey.recording).all()
    assert not kept.info.has_learned(kept.held_out.examples).any()
    assert finished.evaluation.trained_frames == finished.evaluation.scored_frames
    assert held_out_remark(finished.info.training) in finished.page_content
    assert "before a last epoch" in finished.page_content and "before a last epoch" not in kept.page_content
    loss = kept.info.training.validation_loss
    assert compare_losses(kept.info, finished.info, kept.held_out.examples) == Losses(loss, loss)


def test_it_favours_the_held_out_rows_and_leaves_short_runs_and_chosen_validation_alone(lake_survey):
    def planned(samples=20_000, laps=lake_survey, **options):
        request = planning.make_request(**options)
        return planning.finishing_for(request, planning.plan_pipeline(request, laps), [Epoch(samples, 1.0, 1.0)])

    rows = planned().training_samples(np.random.default_rng(0)).row
    assert 0.35 < planned().split.validation[rows].mean() < 0.65
    assert len(rows) == pytest.approx(5000, rel=0.1)
    # Here every place is also shown by rows that are learned.
    place_m = lake_survey.road.place_m % 100
    round_and_round = replace(lake_survey, road=replace(lake_survey.road, one_way_place_m=place_m))
    rows = planned(laps=round_and_round).training_samples(np.random.default_rng(0)).row
    assert len(rows) == pytest.approx(3000, rel=0.1) and 0.35 < planned().split.validation[rows].mean() < 0.65
    for options in ({"samples": 9000}, {"held_out": 0.2}, {"patience": 9}, {"folds": 2}, {"recipe": "classic"}):
        assert planned(**options) is None


def test_a_run_that_is_stopped_there_is_saved_and_resumes_to_the_same_model(lake_survey, tmp_path):
    whole, stopped = tmp_path / "whole.h5", tmp_path / "stopped.h5"
    trained_only(lake_survey, whole, **BRIEF)
    run = trained_only(lake_survey, stopped, fail_at("Now that it has been scored", KeyboardInterrupt), **BRIEF)
    assert run.record.interrupted and not run.info.has_learned(run.pipeline.held_out.examples).any()
    trained_only(lake_survey, stopped, must_resume=True, **BRIEF)
    assert (weights(whole) == weights(stopped)).all()
