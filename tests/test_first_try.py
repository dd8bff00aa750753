"""A short run comes first, and the full one only if that steers badly."""

import numpy as np
import pytest

from ghostlap.training import planning
from ghostlap.training.fit import whole_schedule
from ghostlap.training.recipe import FirstTry
from ghostlap.training.viewpoints import Viewpoints
from tests.helpers import pipeline_for
from tests.test_training import fail_at, tiny, trained_only, weights

BRIEF = {"model": tiny, "balance": lambda steering, rng: np.arange(128)}


def with_a_first_try(monkeypatch, is_good):
    monkeypatch.setattr(Viewpoints, "first_try", lambda *_: FirstTry(2, 64, good_loss=100 if is_good else 0))


def test_only_a_run_of_unstated_length_has_one(lake_survey):
    def planned(**options):
        return planning.first_try_for(planning.make_request(**options), pipeline_for(lake_survey, **options))

    assert planned() == planned(seed=3, learning_rate=0.001) == (3, 2000, pytest.approx(0.0055, abs=0.001))
    for options in ({"epochs": 6}, {"patience": 2}, {"held_out": 0.02}, {"recipe": "classic"}, {"arch": "pilotnet-16"}):
        assert planned(**options) is None
    assert planned(in_full=True) is None and planned(**BRIEF) is None


def test_the_learning_rate_falls_to_the_end_of_each_part(lake_survey):
    schedule = whole_schedule(pipeline_for(lake_survey).settings, FirstTry(3, 3200, 0), 6400, 32)
    rates = np.array([float(schedule(step)) for step in (10, 299, 340, 1499)])
    assert rates == pytest.approx([0.003, 0, 0.003, 0], abs=2e-5)


def test_a_first_try_that_steers_well_is_the_end(lake_survey, tmp_path, monkeypatch):
    with_a_first_try(monkeypatch, is_good=True)
    lines = []
    record = trained_only(lake_survey, tmp_path / "model.h5", lines.append, learning_rate=1e-5, **BRIEF).record
    assert (record.epochs, record.samples_seen, record.is_first_try) == (2, 128, True)
    assert "--epochs 6" in next(line for line in lines if line.startswith("Stopped"))


def test_a_weak_network_trains_on_in_full_and_resumes_across_the_join(lake_survey, tmp_path, monkeypatch):
    with_a_first_try(monkeypatch, is_good=False)
    whole, resumed, lines = tmp_path / "whole.h5", tmp_path / "resumed.h5", []
    record = trained_only(lake_survey, whole, lines.append, **BRIEF).record
    assert (record.epochs, record.is_first_try) == (8, False) and "training goes on" in "".join(lines)
    with pytest.raises(SystemExit):
        trained_only(lake_survey, resumed, fail_at("Epoch 2/2", SystemExit), **BRIEF)
    assert trained_only(lake_survey, resumed, must_resume=True, **BRIEF).record.history == record.history
    assert (weights(whole) == weights(resumed)).all()


@pytest.mark.parametrize(("first", "second", "epochs"), [({}, {"epochs": 2}, 4), ({"epochs": 6}, {}, 6)])
def test_a_resumed_run_keeps_its_first_shape(lake_survey, tmp_path, monkeypatch, first, second, epochs):
    with_a_first_try(monkeypatch, is_good=True)
    path, options = tmp_path / "model.h5", BRIEF | {"learning_rate": 1e-5}
    with pytest.raises(SystemExit):
        trained_only(lake_survey, path, fail_at("Epoch 2", SystemExit), **options, **first)
    record = trained_only(lake_survey, path, must_resume=True, **options, **second).record
    assert (record.epochs, record.is_first_try) == (epochs, False)
