"""Road that was driven twice counts once."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ghostlap import evaluate, load_recordings
from ghostlap.geometry.signals import smoothed
from ghostlap.recordings.cuts import Mark, apply_cuts
from ghostlap.recordings.recording import RowFlag
from ghostlap.road.places import first_visits, in_either_direction, spare_pieces
from ghostlap.road.route import SPARE
from ghostlap.road.survey import make_survey
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.track import TrackSettings
from ghostlap.training.split import folds_by_stretches, split_by_stretches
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


@pytest.fixture(scope="module")
def many_laps(tmp_path_factory):
    record_laps(folder := tmp_path_factory.mktemp("many"), TrackSettings(laps=3.5), DriverSettings("keyboard"))
    return make_survey(load_recordings(folder))


@pytest.mark.slow
def test_only_the_first_and_the_last_of_many_laps_are_learned_and_replayed(many_laps):
    survey = many_laps
    first, last = survey.passable_stretches
    assert [survey.length_m(first), survey.length_m(last)] == pytest.approx([1200, 1200], abs=130)
    assert first.start < 20 and last.stop == len(survey.recording) and survey.has_seen_edges
    pipeline = pipeline_for(survey)
    assert not survey.left_out[SPARE][pipeline.training_samples(pipeline.rng_for(1)).row].any()
    assert f"{SPARE} ({survey.left_out[SPARE].sum():,} rows)" in pipeline.recipe.summary
    assert len(pipeline_for(survey, recipe="classic").recipe.labels(pipeline.split.training)) == len(survey.recording)


@pytest.mark.slow
def test_a_row_that_is_marked_to_keep_is_never_spare(many_laps):
    row = int(np.median(np.flatnonzero(many_laps.is_spare)))
    marks = np.where(np.arange(len(many_laps.recording)) == row, Mark.KEPT, Mark.NONE)
    survey = make_survey(apply_cuts(many_laps.recording, marks))
    assert pipeline_for(survey).recipe.usable[row] and survey.is_spare.any()


@pytest.mark.slow
def test_spare_laps_have_no_say_in_how_it_follows_the_road(many_laps):
    open_loop = evaluate(LAKE_MODEL, many_laps.recording).open_loop
    misled = replace(open_loop, recorded=np.where(many_laps.is_spare, 1.0, open_loop.recorded))
    assert misled.agreement == open_loop.agreement > 0.8


@settings(max_examples=20)
@given(st.integers(60, 300), st.integers(60, 300), st.integers(2, 10))
def test_the_laps_that_are_learned_give_their_own_share_of_held_out_rows(lake_survey, first, last, folds):
    recording = lake_survey.recording
    spare = (np.arange(len(recording)) >= first) & (np.arange(len(recording)) < len(recording) - last)
    held_out = split_by_stretches(recording, 0.2, spare=spare).validation
    assert [held_out[spare].mean(), held_out[~spare].mean()] == pytest.approx([0.2, 0.2], abs=0.02)
    for fold in folds_by_stretches(recording, folds, spare):
        assert fold.validation[~spare].mean() == pytest.approx(1 / folds, abs=0.02)


def test_the_way_back_does_not_show_the_views_of_the_way_there(lake_survey):
    half = len(lake_survey.recording) // 2
    is_way_there = np.arange(len(lake_survey.recording)) < half
    place_m = np.minimum(lake_survey.distance_m, 2 * lake_survey.distance_m[half] - lake_survey.distance_m)
    survey = replace(lake_survey, road=replace(lake_survey.road, place_m=place_m))
    assert survey.shares_a_view_with(is_way_there)[~is_way_there].mean() < 0.1


def test_a_replay_of_corrections_alone_still_has_nvidias_count(lake_survey):
    part = lake_survey.recording.select(lake_survey.distance_m < 100)
    result = evaluate(LAKE_MODEL, replace(part, flags=part.flags | RowFlag.CORRECTION))
    assert result.strays[1.0].km == pytest.approx(result.scores.km, abs=0.01)
