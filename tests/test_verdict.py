"""The rules that decide whether a model will drive, and their headlines."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from ghostlap import evaluate, load_model
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.drive import Exit
from ghostlap.evaluation.verdict import decide
from ghostlap.reports.verdicts import headline
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse
from tests.helpers import LAKE_MODEL, SHARED, needs_shared
from tests.reports import part_of, words_after


@pytest.fixture(scope="module")
def good():
    return load_model(LAKE_MODEL)


@pytest.fixture(scope="module")
def bends(lake_survey):
    return part_of(lake_survey, 480, 880)


@pytest.fixture(scope="module")
def clean_lap(good, lake_survey):
    return evaluate(good, ReplayCourse(lake_survey, lake_survey.recording.select(slice(None, None, 10))))


def with_exits(evaluation, sure, unsure, **columns):
    """Judged again, as if its drive had had them."""
    position = evaluation.course.start().position
    exits = [Exit(100, "there", position, is_sure) for is_sure in [True] * sure + [False] * unsure]
    drive = replace(evaluation.drive, exits=exits, trace=replace(evaluation.drive.trace, **columns))
    return replace(evaluation, drive=drive, decision=decide(drive, evaluation.course))


def test_a_good_model_passes_a_whole_lap_and_is_sent_to_drive(clean_lap):
    verdict = clean_lap.verdict
    assert (verdict.will_drive, verdict.findings) == (True, []) and "all 1.1" in verdict.headline
    assert words_after("drive", verdict.next_command) == [str(LAKE_MODEL)]


@pytest.mark.parametrize("track", ["lake", "jungle", "jungle-reverse", "hilly:3"])
def test_the_start_of_a_track_is_not_taken_for_its_end(track):
    assert TrackCourse(TrackSettings(track)).start().position.place_m == pytest.approx(0)


def test_a_clean_part_of_a_lap_says_only_that(good, lake_survey):
    for course in (part_of(lake_survey, 480, 630), TrackCourse(TrackSettings(laps=0.13))):
        verdict = evaluate(good, course).verdict
        assert verdict.will_drive is None and "stayed on the road for 1" in verdict.headline
        assert "whole lap" in verdict.headline


@pytest.mark.parametrize(
    ("sure", "unsure", "distorted_m", "will_drive", "words"),
    [
        (0, 1, 0, True, "in which the recording shows its line"),
        (0, 5, 100, True, "the 1.0"),
        (0, 5, 400, None, "Record a steady lap along the middle"),
        (0, 0, 400, None, "Record a steady lap along the middle"),
        (0, 40, 0, None, "Record a steady lap along the middle"),
        (1, 0, 0, None, "left the road once"),
        (1, 2, 0, None, "left the road once"),
        (1, 3, 0, False, "at least once"),
        (2, 0, 0, False, "help 2 times"),
    ],
)
def test_the_verdict_follows_from_the_exits_and_the_road_that_was_truly_shown(
    clean_lap, sure, unsure, distorted_m, will_drive, words
):
    result = with_exits(clean_lap, sure, unsure, distortion=2.0 * (clean_lap.drive.trace.distance_m < distorted_m))
    assert (result.scores.interventions, result.scores.unsure_exits) == (sure, unsure)
    assert result.decision.will_drive is will_drive and words in headline(result)


@pytest.mark.parametrize(("other_m", "will_drive"), [(100, True), (220, None)])
def test_each_track_of_a_recording_needs_its_own_lap(clean_lap, other_m, will_drive):
    survey = clean_lap.course.survey
    road = replace(survey.road, track=(survey.distance_m < other_m).astype(int))
    course = replace(clean_lap.course, survey=replace(survey, road=road))
    result = with_exits(replace(clean_lap, course=course), 0, 0)
    assert result.decision.will_drive is will_drive and ("one of its tracks" in headline(result)) == (not will_drive)


@pytest.mark.parametrize(("hilliness_rows", "is_sure"), [(0, True), (20, False)])
def test_among_hills_an_exit_follows_distorted_views_and_is_unsure(lake_survey, hilliness_rows, is_sure):
    course = part_of(lake_survey, 20, 200)
    planes = course.survey.planes + np.eye(4)[0] * hilliness_rows
    exits = run(
        load_model(lambda _: 0.0), replace(course, survey=replace(course.survey, planes=planes)), Conditions()
    ).exits
    assert exits and {each.is_sure for each in exits} == {is_sure}


@needs_shared
@pytest.mark.parametrize("name", ["lake_keyboard", "jungle"])
@pytest.mark.slow
def test_on_real_laps_steering_straight_fails(name):
    assert evaluate(lambda _: 0.0, SHARED / "recordings" / name).scores.interventions_per_km > 8


@pytest.mark.slow
def test_the_limit_is_counted_and_never_changes_the_verdict(good, bends):
    def pulling(frame):
        return good(frame) + 0.1

    usual, tight, wide = (evaluate(pulling, bends, **limit) for limit in ({}, {"limit_m": 0.5}, {"limit_m": 6}))
    assert usual.verdict == tight.verdict == wide.verdict and usual.scores.interventions == 0
    assert tight.to_dict()["interventions"] > 3 and wide.to_dict()["interventions"] == 0


def test_a_start_beyond_the_edge_is_not_charged_to_the_model(good, lake_survey):
    for course in (part_of(lake_survey, 20, 250), TrackCourse(TrackSettings(laps=0.2))):
        drive = run(good, course, Conditions(speed_mph=10, start_offset_m=5), 30)
        assert drive.trace.offset_m[0] - drive.trace.left_edge_m[0] == pytest.approx(1, abs=0.2)
        assert not drive.interventions


def test_being_set_straight_by_the_start_offset_earns_no_pass(good):
    course = TrackCourse(TrackSettings(laps=0.04))
    course.lap_m = 0
    first_drive_frames = len(run(good, course, Conditions(start_offset_m=0.1)).trace.steering)
    shown = itertools.count()

    def black_in_the_second_drive(frame):
        return frame if next(shown) < first_drive_frames else 0 * frame

    def steer(frame):
        return good(frame) if frame.any() else 1.0

    verdict = evaluate(steer, course, start_offset_m=0.1, perturb=black_in_the_second_drive).verdict
    assert verdict.will_drive is None and "--start-offset" in verdict.headline


def test_a_replay_ends_even_if_every_step_is_a_failure(lake_survey, monkeypatch):
    monkeypatch.setattr("ghostlap.sim.replay.Replay.needs_intervention", True)
    drive = run(load_model(lambda _: 0.0), part_of(lake_survey, 100, 140), Conditions(speed_mph=1))
    assert drive.distance_m > 35 and len(drive.trace.steering) < 150
