"""With no stated length, training goes on while there is enough left to gain."""

import numpy as np
import pytest

from ghostlap.networks.training_record import Epoch
from ghostlap.training import planning
from ghostlap.training.settings import TrainSettings
from ghostlap.training.stopping import epoch_sizes, reason_to_stop, worst_miss
from tests.test_training import fail_at, tiny, trained_only, weights

BRIEF = {"model": tiny, "balance": lambda steering, rng: np.arange(160)}


def samples_until_it_stops(miss):
    history = []
    for size in epoch_sizes(TrainSettings()):
        history.append(Epoch(size, 1.0, 1.0, miss=miss))
        if reason_to_stop(history, TrainSettings(), by_callback=False):
            return sum(epoch.samples for epoch in history)
    return None


def test_the_larger_the_miss_the_longer_it_trains_but_it_always_ends():
    lengths = list(map(samples_until_it_stops, (0.0, 0.07, 0.11, 0.16, 1.0)))
    assert lengths == [6000, 6000, 30_250, 110_250, 120_250]


def test_an_easy_track_does_not_hide_a_hard_one_and_a_scrap_decides_nothing():
    errors, tracks = np.repeat([0.05, -0.2, 0.9], [70, 25, 5]), np.repeat([0, 3, 1], [70, 25, 5])
    assert worst_miss(errors, tracks) == pytest.approx(0.2)
    assert worst_miss(np.arange(20) / 10, np.arange(20)) == pytest.approx(1.9)


def test_only_a_stated_length_replaces_the_rule(lake_survey):
    def epochs(**options):
        return planning.plan_pipeline(planning.make_request(**options), lake_survey).settings.epochs

    for options in ({}, {"held_out": 0.02}, {"loss": "mae"}, {"schedule": "constant"}, {"arch": "pilotnet-16"}):
        assert epochs(**options) is None
    for options in ({"patience": 2}, {"stop_loss": 0}, {"samples_per_epoch": 99}, {"folds": 2}, {"in_full": True}):
        assert epochs(**options) == 6
    assert (epochs(epochs=3), epochs(recipe="classic")) == (3, 30)


def test_the_lake_ends_within_a_few_short_epochs(lake_survey, tmp_path):
    lines = []
    record = trained_only(lake_survey, tmp_path / "model.h5", lines.append).record
    assert record.stopped_early and 6000 <= record.samples_seen <= 9000 and not record.finishing_samples
    assert "Stopped: more training would gain little." in lines


def test_a_weak_network_trains_to_the_end_and_resumes_to_the_same_model(lake_survey, tmp_path):
    whole, resumed, weak = tmp_path / "whole.h5", tmp_path / "resumed.h5", BRIEF | {"learning_rate": 1e-5}
    record = trained_only(lake_survey, whole, **weak).record
    assert (record.epochs, record.stopped_early) == (16, False)
    with pytest.raises(SystemExit):
        trained_only(lake_survey, resumed, fail_at("Epoch 13", SystemExit), **weak)
    assert trained_only(lake_survey, resumed, must_resume=True, **weak).record.history == record.history
    assert (weights(whole) == weights(resumed)).all()


def test_a_stopped_run_can_be_given_a_length(lake_survey, tmp_path):
    path = tmp_path / "model.h5"
    with pytest.raises(SystemExit):
        trained_only(lake_survey, path, fail_at("Epoch 2", SystemExit), **BRIEF)
    record = trained_only(lake_survey, path, must_resume=True, epochs=3, **BRIEF).record
    assert (record.epochs, record.stopped_early) == (3, False)
