"""Each verdict is drawn out by a model that really has that fault: the shipped one, spoilt in that one way."""

import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest

from ghostlap.evaluation import Conditions, evaluate
from ghostlap.evaluation.closed_loop import Intervention, run
from ghostlap.evaluation.findings import Trial
from ghostlap.evaluation.open_loop import measure
from ghostlap.evaluation.verdict import judge
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse
from tests.helpers import LAKE_MODEL, ROOT, SHARED, needs_shared


@pytest.fixture(scope="module")
def good():
    return load_model(LAKE_MODEL)


def part_of(survey, from_m, to_m):
    rows = (survey.distance_m > from_m) & (survey.distance_m < to_m)
    return ReplayCourse(survey.within(rows), survey.recording.select(rows))


@pytest.fixture(scope="module")
def bends(lake_survey):
    """The part of the lap that has its sharp bends."""
    return part_of(lake_survey, 480, 880)


@pytest.fixture(scope="module")
def clean_lap(good, lake_survey):
    course = ReplayCourse(lake_survey, lake_survey.recording.select(slice(None, None, 10)))
    return Trial(good, course, Conditions(), run(good, course, Conditions()), measure(good, course.examples))


@pytest.fixture
def short_tests_count(monkeypatch):
    monkeypatch.setattr("ghostlap.evaluation.verdict._MOST_OF_A_LAP_M", 200)


def spoilt(good, steer, trained_on=None, **training):
    """It is named, paced and described as a model file is."""
    model = load_model(lambda frame: steer(frame, good(frame)))
    frames = np.zeros(0, np.uint64) if trained_on is None else trained_on.survey.recording.fingerprint
    model.info, model.pace_mph = replace(good.info, training=training, trained_frames=frames), good.pace_mph
    model.named_as = ("my model.h5",)
    return model


def faults(model, course, **options):
    return [finding.fault for finding in evaluate(model, course, **options).verdict.findings]


def words_after(name, command):
    words = shlex.split(command)
    return words[words.index(name) + 1 :]


def test_a_good_model_passes_a_whole_lap_and_is_sent_to_drive(clean_lap):
    verdict = judge(clean_lap)
    assert (verdict.will_drive, verdict.findings) == (True, []) and "all 1.1" in verdict.headline
    assert words_after("drive", verdict.next_command) == [str(LAKE_MODEL)]


def test_a_clean_part_of_a_lap_says_only_that(good, lake_survey):
    for course in (part_of(lake_survey, 480, 630), TrackCourse(TrackSettings(laps=0.13))):
        verdict = evaluate(good, course).verdict
        assert verdict.will_drive is None and "stayed on the road for 1" in verdict.headline
        assert "whole lap" in verdict.headline


@pytest.mark.parametrize(
    ("count", "kind", "wander_m", "will_drive", "words"),
    [
        (1, "is_close_call", 0, None, "too near to call"),
        (1, "is_distorted", 2, True, "in which the recording shows its line"),
        (5, "is_distorted", 0, True, "in which the recording shows its line"),
        (5, "is_distorted", 2, None, "Record a steady lap along the middle"),
    ],
)
def test_unsure_exits_are_not_held_against_a_model(clean_lap, count, kind, wander_m, will_drive, words):
    trace = clean_lap.trace
    stops = [Intervention(100, "there", clean_lap.course.start().position, None, **{kind: True})] * count
    offset_m = wander_m * np.sin(trace.track["distance_m"] / 10)
    trial = replace(clean_lap, trace=replace(trace, interventions=stops, track=trace.track | {"offset_m": offset_m}))
    verdict = judge(trial)
    assert (trial.scores.interventions, trial.scores.unsure_exits) == (0, count)
    assert verdict.will_drive is will_drive and words in verdict.headline


@pytest.mark.parametrize(("count", "will_drive"), [(1, None), (2, False)])
def test_one_exit_in_a_replay_is_too_few_to_be_sure_but_gets_its_advice(clean_lap, monkeypatch, count, will_drive):
    monkeypatch.setattr("ghostlap.evaluation.findings._is_cured_by", lambda *_: False)
    stops = [Intervention(100, "there", clean_lap.course.start().position, None)] * count
    verdict = judge(replace(clean_lap, trace=replace(clean_lap.trace, interventions=stops)))
    assert verdict.will_drive is will_drive and "(there)" in verdict.findings[0].cause
    assert "train" in shlex.split(verdict.next_command)


@pytest.mark.parametrize(("trusted_m", "is_clear"), [(50, True), (0.01, False)])
def test_an_exit_after_distorted_views_is_unsure(bends, monkeypatch, trusted_m, is_clear):
    monkeypatch.setattr("ghostlap.sim.replay_views._TRUSTED_ASIDE_M", ((0, 1), (trusted_m, trusted_m)))
    stops = run(load_model(lambda _: 0.05), bends, Conditions(), 150).interventions
    assert stops and {stop.is_clear for stop in stops} == {is_clear}


def test_always_straight_fails_as_flat(bends):
    for course in (bends, TrackCourse(TrackSettings(laps=0.2))):
        evaluation = evaluate(lambda _: 0.0, course)
        assert evaluation.verdict.will_drive is False and "drive" not in shlex.split(evaluation.verdict.next_command)
        assert [finding.fault for finding in evaluation.verdict.findings] == ["flat"]
        scores = evaluation.scores
        assert scores.autonomy == pytest.approx(max(0, 1 - 6 * scores.interventions / scores.seconds))
        assert evaluation.open_loop.errors.mae == pytest.approx(np.abs(course.examples.steering).mean())


@needs_shared
@pytest.mark.parametrize("name", ["lake_keyboard", "jungle"])
@pytest.mark.slow
def test_on_real_laps_steering_straight_fails(name):
    assert evaluate(lambda _: 0.0, SHARED / "recordings" / name).scores.interventions_per_km > 8


@pytest.mark.slow
def test_the_limit_is_counted_and_never_changes_the_verdict(good, bends):
    model = spoilt(good, lambda _, steering: steering + 0.1)
    usual, tight, wide = (evaluate(model, bends, **limit) for limit in ({}, {"limit_m": 0.5}, {"limit_m": 6}))
    assert usual.verdict == tight.verdict == wide.verdict and usual.scores.interventions == 0
    assert tight.to_dict()["interventions"] > 3 and wide.to_dict()["interventions"] == 0


def test_a_start_beyond_the_edge_is_not_charged_to_the_model(good, lake_survey):
    for course in (part_of(lake_survey, 20, 250), TrackCourse(TrackSettings(laps=0.2))):
        trace = run(good, course, Conditions(speed_mph=10, start_offset_m=5), 30)
        assert trace.track["offset_m"][0] - trace.track["left_edge_m"][0] == pytest.approx(1, abs=0.2)
        assert not trace.clear_interventions


@pytest.mark.parametrize(("bias", "side"), [(0.4, "right"), (-0.4, "left")])
@pytest.mark.slow
def test_a_pull_is_named_with_its_side(good, bends, bias, side):
    [finding] = evaluate(lambda frame: good(frame) + bias, bends).verdict.findings
    assert finding.fault == "pulls" and side in finding.cause


@pytest.mark.slow
def test_a_model_that_sees_only_the_far_scenery_does_not_recover(bends):
    def skyline(frame):
        sky = frame[4:40].reshape(6, 6, 16, 20, 3).mean(axis=(1, 3)).ravel()
        return sky / np.linalg.norm(sky)

    laps = bends.examples
    remembered = np.array([skyline(laps.frame(row)) for row in range(len(laps))])
    steering = np.convolve(laps.steering, np.ones(15) / 15, "same")
    assert "no-recovery" in faults(lambda frame: steering[np.argmax(remembered @ skyline(frame))], bends)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("has_learned", "training", "fault", "options"),
    [
        (True, {"samples_seen": 900, "chosen": ["epochs"]}, "undertrained", ["--epochs", "6"]),
        (True, {"samples_seen": 6000, "chosen": [], "is_first_try": True}, "undertrained", ["--epochs", "6"]),
        (False, {"samples_seen": 6000, "chosen": [], "is_first_try": True}, "unlearned-road", ["-o"]),
        (True, {"samples_seen": 15_000, "chosen": ["epochs"], "settings": {"epochs": 6}}, "places", ["--from"]),
        (False, {"samples_seen": 60_000, "chosen": []}, "unlearned-road", ["-o"]),
        (True, {"samples_seen": 60_000, "chosen": ["crop_top_px"]}, "places", ["--epochs", "6"]),
        (True, {"samples_seen": 60_000, "chosen": []}, "places", ["--from", "my model.h5"]),
    ],
)
def test_the_cure_is_never_what_the_model_has_already_had(
    good, bends, lake_lap, has_learned, training, fault, options, monkeypatch
):
    # On this part of the lap, failing to turn right also looks like a pull.
    monkeypatch.setattr("ghostlap.evaluation.findings._PULL_STEERING", 1)
    cannot_turn_right = spoilt(
        good, lambda _, steering: min(steering, 0.04), bends if has_learned else None, **training
    )
    verdict = evaluate(cannot_turn_right, bends).verdict
    assert verdict.findings[0].fault == fault and "failure 1, a right bend" in verdict.findings[0].cause
    assert words_after("train", verdict.next_command)[: 1 + len(options)] == [str(lake_lap), *options]
    assert ("--from" in verdict.next_command) == ("--from" in options)
    assert (shlex.split(verdict.next_command)[-2:] == ["-o", "my model.h5"]) == has_learned


@pytest.mark.slow
def test_a_model_of_another_road_is_told_so_and_a_straight_is_not_called_a_bend(good, lake_survey):
    [finding] = evaluate(
        spoilt(good, lambda _, steering: 0.1 - steering), part_of(lake_survey, 420, 520)
    ).verdict.findings
    assert finding.fault == "unlearned-road" and "failure 1, a straight" in finding.cause


@pytest.mark.slow
def test_a_condition_that_causes_the_failure_is_named_and_dropped(good, bends, lake_lap):
    verdict = evaluate(good, bends, smoothing_s=3).verdict
    assert verdict.findings[0].fault == "conditions" and "--smoothing 3" in verdict.findings[0].cause
    assert words_after("evaluate", verdict.next_command) == [str(LAKE_MODEL), str(lake_lap)]


@pytest.mark.slow
def test_a_twitchy_model_is_given_a_speed_at_which_it_is_calm(good, lake_survey, short_tests_count):
    straights = part_of(lake_survey, 20, 320)
    usual = np.mean([good(straights.examples.frame(row)) for row in range(len(straights.examples))])
    twitchy = spoilt(good, lambda _, steering: usual + 5 * (steering - usual), straights)
    verdict = evaluate(twitchy, straights).verdict
    assert {finding.fault for finding in verdict.findings} & {"weaves", "too-fast"}
    option, speed_mph = shlex.split(verdict.next_command)[-2:]
    slower = evaluate(twitchy, straights, speed_mph=int(speed_mph)).verdict
    assert option == "--speed" and slower.will_drive and "weaves" not in [each.fault for each in slower.findings]


@pytest.mark.slow
def test_a_model_that_is_blind_in_dim_light_fails_in_shadow(good, bends, short_tests_count):
    blind = spoilt(good, lambda frame, steering: steering if frame.mean() > 75 else 0.0)
    assert faults(blind, bends) == faults(blind, bends, darkness=0.7) == ["shadow"]


@pytest.mark.slow
def test_a_model_that_ignores_the_lanes_does_not_get_a_bare_pass():
    verdict = evaluate(ROOT / "models" / "anywhere.h5", "jungle").verdict
    assert verdict.will_drive and "not in its lane" in verdict.headline
    record, train = verdict.findings[0].command.splitlines()
    assert words_after("record", record)[0] == words_after("train", train)[0] == "jungle-laps"


def test_a_recording_in_a_zip_is_named_by_the_zip(laps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    archive = shutil.make_archive(tmp_path / "my laps", "zip", laps)
    [finding] = evaluate(lambda _: 0.0, load_recordings(archive)).verdict.findings
    assert words_after("train", finding.command) == [archive, "-o", "model.h5"]


def test_a_model_that_was_trained_further_is_not_sent_back_to_the_start(good, bends):
    again = spoilt(good, lambda *_: 0.0, bends, chosen=["epochs", "held_out"], parent={"name": "model.h5"})
    assert "review" in shlex.split(evaluate(again, bends).verdict.next_command)


def test_advice_on_a_track_keeps_its_light_and_replaces_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lake-laps").mkdir()
    (tmp_path / "lake-laps" / "driving_log.csv").touch()
    record, train = evaluate(lambda _: 0.5, "lake", laps=0.03, light="dusk").verdict.next_command.splitlines()
    assert words_after("record", record) == ["lake-laps-2", "--track", "lake", "--light", "dusk", "--seed", "1"]
    assert words_after("train", train) == ["lake-laps", "lake-laps-2", "--epochs", "6", "-o", "lake-model.h5"]


def test_being_set_straight_by_the_start_offset_earns_no_pass(clean_lap, monkeypatch):
    stops = [Intervention(100, "there", clean_lap.course.start().position, None)] * 2
    monkeypatch.setattr("ghostlap.evaluation.verdict.run", lambda *_: replace(clean_lap.trace, interventions=stops))
    verdict = judge(replace(clean_lap, conditions=Conditions(start_offset_m=0.1)))
    assert verdict.will_drive is None and "--start-offset" in verdict.headline


def test_a_replay_ends_even_if_every_step_is_a_failure(lake_survey, monkeypatch):
    monkeypatch.setattr("ghostlap.sim.replay.Replay.needs_intervention", True)
    trace = run(load_model(lambda _: 0.0), part_of(lake_survey, 100, 140), Conditions(speed_mph=1))
    assert trace.distance_m > 35 and len(trace.steering) < 150


@pytest.mark.parametrize("frames", [2, 49])
def test_a_few_frames_give_no_finding(laps, frames):
    result = evaluate(lambda frame: 0.9 + frame[100].mean() / 2550, load_recordings(laps).select(slice(frames)))
    assert result.verdict.findings == [] and result.open_loop.agreement is None


def test_the_film_shows_the_reports_drive_whatever_the_limit_and_the_model_do(lake_survey, tmp_path, monkeypatch):
    captions, rng = [], np.random.default_rng(0)
    monkeypatch.setattr(
        "ghostlap.reports.films.annotated", lambda frame, *_, caption: captions.append(caption) or frame
    )
    result = evaluate(lambda _: rng.normal(0.1, 0.3), part_of(lake_survey, 20, 110), limit_m=0.5)
    result.film(tmp_path / "drive.mp4")
    failures = len(result.trace.interventions)
    assert 0 < failures < result.at_limit.interventions
    assert len(captions) == len(result.trace.steering) and captions[-1].endswith(f"failures so far: {failures}")
