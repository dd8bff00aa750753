"""With no stated length, training goes on while there is enough left to gain."""

import numpy as np
import pytest

from ghostlap.networks.backend import keras
from ghostlap.networks.training_record import Epoch
from ghostlap.training import planning
from ghostlap.training.method import choose_method, keras_objects
from ghostlap.training.settings import TrainSettings
from ghostlap.training.stopping import epoch_sizes, has_stopped_early, reason_to_stop, worst_miss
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
    assert epochs(schedule="steps") == 6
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


def test_short_epochs_never_count_toward_a_stated_length(lake_survey, tmp_path):
    path, lines = tmp_path / "model.h5", []
    with pytest.raises(SystemExit):
        trained_only(lake_survey, path, fail_at("Epoch 2", SystemExit), **BRIEF)
    record = trained_only(lake_survey, path, lines.append, epochs=3, **BRIEF).record
    assert any(line.endswith("so this run starts afresh.") for line in lines)
    assert record.history == trained_only(lake_survey, tmp_path / "whole.h5", epochs=3, **BRIEF).record.history


@pytest.mark.parametrize(("epochs", "is_early"), [(3, True), (5, True), (7, False), (9, False)])
def test_a_run_of_the_jungles_usual_length_has_not_stopped_early(epochs, is_early):
    history = [Epoch(size, 1.0, 1.0) for size in epoch_sizes(TrainSettings())[:epochs]]
    assert has_stopped_early(history, TrainSettings()) == is_early


def test_keras_objects_that_count_epochs_or_steps_get_whole_epochs():
    def epochs(optimiser=None, callbacks=None):
        objects = keras_objects(None, optimiser, callbacks)
        return choose_method(TrainSettings(), {}, objects, None, ("steering",), print).settings.epochs

    assert (
        epochs(callbacks=[keras.callbacks.EarlyStopping()]) == epochs(None, [keras.callbacks.ReduceLROnPlateau()]) == 6
    )
    assert epochs(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-3, 1000))) == 6
    assert epochs("adam", [keras.callbacks.TerminateOnNaN()]) is None
