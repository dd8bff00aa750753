"""Road that was driven twice counts once."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostlap import evaluate, load_recordings
from ghostlap.geometry.signals import smoothed
from ghostlap.recordings.recording import RowFlag
from ghostlap.road.places import first_visits, in_either_direction, spare_pieces
from ghostlap.road.route import SPARE
from ghostlap.road.survey import make_survey
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.track import TrackSettings
from tests.helpers import LAKE_MODEL, pipeline_for


@pytest.mark.slow
def test_three_takes_of_one_part_are_not_a_lap(tmp_path):
    for seed, driver in enumerate(("smooth", "keyboard", "keyboard")):
        record_laps(tmp_path / f"take-{seed}", TrackSettings(laps=0.31), DriverSettings(driver, seed=seed))
    result = evaluate(LAKE_MODEL, tmp_path)
    assert result.scores.km > 1 and result.drive.road_m() == pytest.approx(354, abs=50)
    assert result.verdict.will_drive is None and "twice counts once" in result.verdict.headline


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(120, 300), st.booleans())
def test_a_second_pass_is_matched_to_the_first_in_either_direction(seed, steps, turns_round):
    rng = np.random.default_rng(seed)
    views = rng.normal(size=(2, steps, 40))
    curvature_per_m = smoothed(rng.normal(0, 0.08, steps), 4)
    if turns_round:
        second, truth = (views[1], -curvature_per_m[::-1]), np.arange(steps)[::-1]
    else:
        second, truth = (views[0] + views[1] / 2, curvature_per_m), np.arange(steps)
    first = in_either_direction(first_visits(np.vstack([views[0], second[0]])), np.append(curvature_per_m, second[1]))
    assert np.mean(first[:steps] == np.arange(steps)) > 0.85
    assert np.mean(np.abs(first[steps:] - truth) <= 3) > 0.85


@given(st.integers(200, 500), st.floats(0.3, 30), st.integers(0, 999))
def test_all_road_is_kept_but_never_much_more_than_twice(lap_steps, laps, seed):
    steps = np.arange(round(laps * lap_steps))
    jitter = np.random.default_rng(seed).integers(-1, 2, len(steps)) * (steps >= lap_steps)
    pieces = np.array_split(steps, max(1, len(steps) // 50))
    spare = spare_pieces((steps + jitter) % lap_steps, pieces)
    kept = np.setdiff1d(steps, np.concatenate([[], *spare]))
    assert np.isin(steps[: lap_steps - 6], kept).all() and steps[-1] in kept
    assert len(kept) <= 2 * (lap_steps + 60)


@pytest.mark.slow
def test_only_the_first_and_the_last_of_many_laps_are_learned_and_replayed(tmp_path):
    record_laps(tmp_path, TrackSettings(laps=3.5), DriverSettings("keyboard"))
    survey = make_survey(load_recordings(tmp_path))
    first, last = survey.passable_stretches
    assert [survey.length_m(first), survey.length_m(last)] == pytest.approx([1200, 1200], abs=130)
    assert first.start < 20 and last.stop == len(survey.recording) and survey.has_seen_edges
    pipeline = pipeline_for(survey)
    assert not survey.left_out[SPARE][pipeline.training_samples(pipeline.rng_for(1)).row].any()
    assert f"{SPARE} ({survey.left_out[SPARE].sum():,} rows)" in pipeline.recipe.summary
    assert len(pipeline_for(survey, recipe="classic").recipe.labels(pipeline.split.training)) == len(survey.recording)


def test_a_replay_of_corrections_alone_still_has_nvidias_count(lake_survey):
    part = lake_survey.recording.select(lake_survey.distance_m < 100)
    result = evaluate(LAKE_MODEL, replace(part, flags=part.flags | RowFlag.CORRECTION))
    assert result.strays[1.0].km == pytest.approx(result.scores.km, abs=0.01)
