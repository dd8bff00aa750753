"""A short run comes first, and the full one only if that steers badly."""

import numpy as np
import pytest

from ghostlap import train
from ghostlap.training import planning, viewpoints
from ghostlap.training.fit import _whole_schedule
from ghostlap.training.recipe import FirstTry
from tests.helpers import pipeline_for
from tests.test_training import fail_at, tiny, weights


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(viewpoints, "_ON_A_GENTLE_ROAD", (2, 64))
    monkeypatch.setattr("ghostlap.training.viewpoints._SAMPLES_PER_EPOCH", 128)
    monkeypatch.setattr("ghostlap.training.viewpoints._VALIDATION_SAMPLES", 64)
    monkeypatch.setattr("ghostlap.training.run._scores", lambda *_: None)


def test_only_a_run_of_unstated_length_has_one(lake_survey):
    def planned(**options):
        return planning.first_try_for(planning.design(**options), pipeline_for(lake_survey, **options))

    assert planned() == planned(seed=3, learning_rate=0.001) == (3, 2000, pytest.approx(0.0055, abs=0.001))
    for options in ({"epochs": 6}, {"patience": 2}, {"held_out": 0.02}, {"recipe": "classic"}, {"arch": "pilotnet-16"}):
        assert planned(**options) is None


def test_a_winding_road_has_a_longer_one_and_several_laps_of_it_have_none(lake_survey, monkeypatch):
    monkeypatch.setattr("ghostlap.training.viewpoints._WINDING_BELOW_MPH", 40)
    design, pipeline = planning.design(), pipeline_for(lake_survey)
    assert planning.first_try_for(design, pipeline)[:2] == (6, 5500)
    monkeypatch.setattr(viewpoints, "_MOST_WINDING_M", 500)
    assert planning.first_try_for(design, pipeline) is None


def test_the_learning_rate_falls_to_the_end_of_each_part(lake_survey):
    schedule = _whole_schedule(pipeline_for(lake_survey).settings, FirstTry(3, 3200, 0), 6400, 32)
    rates = np.array([float(schedule(step)) for step in (10, 299, 340, 1499)])
    assert rates == pytest.approx([0.003, 0, 0.003, 0], abs=2e-5)


def test_a_first_try_that_steers_well_is_the_end(lake_survey, brief, tmp_path, monkeypatch):
    monkeypatch.setattr(viewpoints, "_GOOD_MISS_M", 12)
    lines = []
    training = train(
        lake_survey, tmp_path / "model.h5", model=tiny, learning_rate=1e-5, report=lines.append
    ).info.training
    assert (training["epochs"], training["samples_seen"], training["is_first_try"]) == (2, 128, True)
    assert "--epochs 6" in next(line for line in lines if line.startswith("Stopped"))


def test_a_weak_network_trains_on_in_full_and_resumes_across_the_join(lake_survey, brief, tmp_path):
    whole, resumed, lines = tmp_path / "whole.h5", tmp_path / "resumed.h5", []
    training = train(lake_survey, whole, model=tiny, report=lines.append).info.training
    assert (training["epochs"], training["is_first_try"]) == (8, False) and "training goes on" in "".join(lines)
    with pytest.raises(SystemExit):
        train(lake_survey, resumed, model=tiny, report=fail_at("Epoch 2/2", SystemExit))
    train(lake_survey, resumed, model=tiny, must_resume=True, report=lines.append)
    assert (weights(whole) == weights(resumed)).all()


@pytest.mark.parametrize(("first", "second", "epochs"), [({}, {"epochs": 2}, 4), ({"epochs": 6}, {}, 6)])
def test_a_resumed_run_keeps_its_first_shape(lake_survey, brief, tmp_path, monkeypatch, first, second, epochs):
    monkeypatch.setattr(viewpoints, "_GOOD_MISS_M", 12)
    options = {"output": tmp_path / "model.h5", "model": tiny, "learning_rate": 1e-5}
    with pytest.raises(SystemExit):
        train(lake_survey, report=fail_at("Epoch 2", SystemExit), **options, **first)
    training = train(lake_survey, must_resume=True, **options, **second).info.training
    assert (training["epochs"], training["is_first_try"]) == (epochs, False)
