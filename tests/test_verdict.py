"""The rules that decide whether a model will drive, and their headlines."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from ghostlap import evaluate, load_model
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.evaluation.drive import Certainty, Exit
from ghostlap.evaluation.verdict import Outcome, decide, weigh_exits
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


def with_exits(evaluation, count, certainty, **columns):
    """Judged again, as if its drive had had them."""
    exits = [Exit(100, "there", evaluation.course.start().position, certainty)] * count
    drive = replace(evaluation.drive, exits=exits, trace=replace(evaluation.drive.trace, **columns))
    return replace(evaluation, drive=drive, decision=decide(drive, evaluation.course))


def test_a_good_model_passes_a_whole_lap_and_is_sent_to_drive(clean_lap):
    verdict = clean_lap.verdict
    assert (verdict.will_drive, verdict.findings) == (True, []) and "all 1.1" in verdict.headline
    assert words_after("drive", verdict.next_command) == [str(LAKE_MODEL)]


def test_a_clean_part_of_a_lap_says_only_that(good, lake_survey):
    for course in (part_of(lake_survey, 480, 630), TrackCourse(TrackSettings(laps=0.13))):
        verdict = evaluate(good, course).verdict
        assert verdict.will_drive is None and "stayed on the road for 1" in verdict.headline
        assert "whole lap" in verdict.headline


@pytest.mark.parametrize(
    ("count", "certainty", "wander_m", "will_drive", "words"),
    [
        (1, Certainty.CLOSE_CALL, 0, None, "too near to call"),
        (1, Certainty.DISTORTED, 2, True, "in which the recording shows its line"),
        (5, Certainty.DISTORTED, 0, True, "in which the recording shows its line"),
        (5, Certainty.DISTORTED, 2, None, "Record a steady lap along the middle"),
    ],
)
def test_unsure_exits_are_not_held_against_a_model(clean_lap, count, certainty, wander_m, will_drive, words):
    offset_m = wander_m * np.sin(clean_lap.drive.trace.distance_m / 10)
    result = with_exits(clean_lap, count, certainty, offset_m=offset_m)
    assert (result.scores.interventions, result.scores.unsure_exits) == (0, count)
    assert result.decision.will_drive is will_drive and words in headline(result)


@pytest.mark.parametrize(("count", "outcome"), [(1, Outcome.ONE_EXIT), (2, Outcome.FAIL)])
def test_one_exit_in_a_replay_is_too_few_to_be_sure(clean_lap, count, outcome):
    assert with_exits(clean_lap, count, Certainty.SURE).decision.outcome is outcome


@pytest.mark.parametrize(
    ("certainty", "distortion", "weighed"),
    [
        (Certainty.SURE, 0.9, [Certainty.SURE]),
        (Certainty.SURE, 1.1, [Certainty.DISTORTED]),
        (Certainty.CLOSE_CALL, 0.9, [Certainty.CLOSE_CALL]),
        (Certainty.CLOSE_CALL, 1.1, []),
    ],
)
def test_the_views_that_led_to_an_exit_say_how_sure_it_is(clean_lap, certainty, distortion, weighed):
    column = np.zeros_like(clean_lap.drive.trace.distortion)
    column[80:100] = distortion
    drive = with_exits(clean_lap, 1, certainty, distortion=column).drive
    assert [each.certainty for each in weigh_exits(drive, clean_lap.course)] == weighed
    assert weigh_exits(drive, clean_lap.course.with_limit(1)) == drive.exits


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
    course.lap_count = 1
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
