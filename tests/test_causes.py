"""Each cause is drawn out by a model that really has that fault: the shipped one, spoilt in that one way."""

import hashlib
import inspect
import runpy
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest

from ghostlap import evaluate
from ghostlap.api.evaluating import Evaluation
from ghostlap.evaluation.causes import Trial, find_causes
from ghostlap.evaluation.drive import Exit
from ghostlap.evaluation.verdict import Decision, Outcome
from ghostlap.networks.training_record import Code, SourceFile, TrainingRecord
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse
from tests.helpers import LAKE_MODEL, ROOT
from tests.reports import part_of, words_after


@pytest.fixture(scope="module")
def good():
    return load_model(LAKE_MODEL)


STOPPED_EARLY = {"samples_seen": 6000, "options": {}, "epochs": 3, "stopped_early": True}


class AsALap(ReplayCourse):
    """A part of a lap that a model can pass, which is quicker than the whole."""

    lap_m = 0


@pytest.fixture(scope="module")
def bends(lake_survey):
    """The part of the lap that has its sharp bends."""
    return part_of(lake_survey, 480, 880)


@pytest.fixture(autouse=True)
def beside_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my model.h5").touch()


def spoilt(good, steer, trained_on=None, **run):
    """It is named, paced and described as a model file is."""
    frames = np.zeros(0, np.uint64) if trained_on is None else trained_on.survey.recording.fingerprint
    record = TrainingRecord("viewpoints", differing=tuple(run["options"]) if "options" in run else None)
    record = replace(record, **run)
    model = load_model(lambda frame: steer(frame, good(frame)))
    return replace(model, info=replace(good.info, training=record, trained_frames=frames), named_as=("my model.h5",))


def faults(model, course, **options):
    return [finding.fault for finding in evaluate(model, course, **options).verdict.findings]


@pytest.mark.parametrize("outcome", [Outcome.ONE_EXIT, Outcome.FAIL])
def test_an_exit_gets_its_advice_even_if_it_proves_nothing(good, bends, outcome):
    clean = evaluate(good, bends)
    drive = replace(clean.drive, exits=[Exit(100, "there", bends.start().position)])
    causes = find_causes(Trial(good, bends, clean.conditions, drive, clean.open_loop, shaded=None), outcome)
    verdict = Evaluation.of(replace(clean, drive=drive, decision=Decision(outcome), causes=causes)).verdict
    assert "(there)" in verdict.findings[0].cause and "train" in shlex.split(verdict.next_command)


def test_always_straight_fails_as_flat(bends):
    for course in (bends, TrackCourse(TrackSettings(laps=0.2))):
        evaluation = evaluate(lambda _: 0.0, course)
        assert evaluation.verdict.will_drive is False and "drive" not in shlex.split(evaluation.verdict.next_command)
        assert [finding.fault for finding in evaluation.verdict.findings] == ["flat"]
        scores = evaluation.scores
        assert scores.autonomy == pytest.approx(max(0, 1 - 6 * scores.interventions / scores.seconds))
        assert evaluation.open_loop.errors.mae == pytest.approx(np.abs(course.examples.steering).mean())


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
        (True, {"samples_seen": 900, "options": {"epochs": 1}}, "undertrained", ["--epochs", "6"]),
        (True, STOPPED_EARLY, "undertrained", ["--epochs", "6"]),
        (False, STOPPED_EARLY, "unlearned-road", ["-o"]),
        (True, {"samples_seen": 15_000, "options": {"epochs": 6}, "settings": {"epochs": 6}}, "places", ["--from"]),
        (False, {"samples_seen": 60_000, "options": {}}, "unlearned-road", ["-o"]),
        (True, {"samples_seen": 60_000, "options": {"crop_top_px": 50}}, "places", ["--from"]),
        (True, {"samples_seen": 60_000, "options": {}}, "places", ["--from", "my model.h5"]),
    ],
)
def test_the_cure_is_never_what_the_model_has_already_had(good, bends, lake_lap, has_learned, training, fault, options):
    # The errors are taken on the whole lap. On its right bends alone, failing to turn right would be a pull.
    bends = replace(bends, examples=bends.survey.recording.select(slice(None, None, 4)))
    cannot_turn_right = spoilt(
        good, lambda _, steering: min(steering, 0.04), bends if has_learned else None, **training
    )
    verdict = evaluate(cannot_turn_right, bends).verdict
    assert verdict.findings[0].fault == fault and "failure 1, a right bend" in verdict.findings[0].cause
    assert "In the replay it leaves the road at" in verdict.findings[0].cause
    assert words_after("train", verdict.next_command)[: 1 + len(options)] == [str(lake_lap), *options]
    assert ("--from" in verdict.next_command) == ("--from" in options)
    assert (shlex.split(verdict.next_command)[-2:] == ["-o", "my model.h5"]) == has_learned


@pytest.mark.slow
def test_a_model_of_another_road_is_told_so_and_a_straight_is_not_called_a_bend(good, lake_survey):
    # The lake is truly straight from 440 m. Just before that it has a slight kink.
    [finding] = evaluate(
        spoilt(good, lambda _, steering: 0.1 - steering), part_of(lake_survey, 440, 540)
    ).verdict.findings
    assert finding.fault == "unlearned-road" and "failure 1, a straight" in finding.cause


@pytest.mark.slow
def test_a_condition_that_causes_the_failure_is_named_and_dropped(good, bends, lake_lap):
    verdict = evaluate(good, bends, smoothing_s=3).verdict
    assert verdict.findings[0].fault == "conditions" and "--smoothing 3" in verdict.findings[0].cause
    assert words_after("evaluate", verdict.next_command) == [str(LAKE_MODEL), str(lake_lap)]


@pytest.mark.slow
def test_a_twitchy_model_is_given_a_speed_at_which_it_is_calm(good, lake_survey):
    straights = part_of(lake_survey, 20, 320, AsALap)
    usual = np.mean([good(straights.examples.frame(row)) for row in range(len(straights.examples))])
    twitchy = spoilt(good, lambda _, steering: usual + 5 * (steering - usual), straights)
    verdict = evaluate(twitchy, straights).verdict
    assert {finding.fault for finding in verdict.findings} & {"weaves", "too-fast"}
    option, value = shlex.split(verdict.next_command)[-2:]
    keyword = {"--speed": "speed_mph", "--cornering": "cornering_mps2"}[option]
    slower = evaluate(twitchy, straights, **{keyword: float(value)}).verdict
    assert slower.will_drive and "weaves" not in [each.fault for each in slower.findings]


def blind_in_shadow(frame, steering):
    return steering if (frame[90:130, :, 0] < 45).mean() < 0.05 else 1.0


@pytest.mark.slow
def test_a_model_that_is_blind_in_shadow_passes_only_with_the_recorded_graphics(good, lake_survey):
    bends = part_of(lake_survey, 480, 880, AsALap)
    blind = spoilt(good, blind_in_shadow)
    assert faults(blind, bends, darkness=0.7) == ["shadow"]
    verdict = evaluate(blind, bends).verdict
    assert verdict.will_drive and verdict.headline.startswith("It should drive, but perhaps only with the recorded")
    assert [finding.fault for finding in verdict.findings] == ["shadow"] and words_after("drive", verdict.next_command)
    assert "--perturb shadows:0.15" in verdict.findings[0].cause


@pytest.mark.slow
def test_where_cliffs_hide_the_sky_more_of_the_road_is_shaded():
    jungle, model = TrackCourse(TrackSettings("jungle", laps=0.1)), load_model(ROOT / "models" / "jungle.h5")
    jungle.lap_m = 0
    shown = []
    evaluate(model, jungle, perturb=lambda frame: shown.append(frame) or frame)
    red, _, blue = np.array(shown)[:, 125, 160].T.astype(int)
    # The shadows are in the last of its three drives.
    assert ((red < 50) & (blue > red + 5))[-len(shown) // 4 :].mean() > 0.25


@pytest.mark.slow
def test_a_speed_beyond_the_grip_is_named_with_an_option_that_cures_it():
    model, jungle = ROOT / "models" / "jungle.h5", TrackCourse(TrackSettings("jungle", laps=0.2))
    jungle.lap_m = 0
    racing = evaluate(model, jungle, speed_mph=30, cornering_mps2=10)
    [finding] = (each for each in racing.verdict.findings if each.fault == "grip")
    assert f"more grip than the car has: {racing.scores.sideways_mps2:.1f}" in finding.cause
    unwarned = Evaluation.of(replace(racing, causes=[cause for cause in racing.causes if cause.fault == "grip"]))
    assert shlex.split(unwarned.verdict.next_command)[-4:] == ["--speed", "30", "--cornering", "10"]
    *_, speed_mph, option, cornering_mps2 = shlex.split(finding.command)
    assert (speed_mph, option) == ("30", "--cornering")
    assert "grip" not in faults(model, jungle, speed_mph=30, cornering_mps2=float(cornering_mps2))


def shadow_cure(good, lake_survey, **run):
    """The command for a model that was retrained with --from, and is blind in shadow."""
    bends = part_of(lake_survey, 480, 880, AsALap)
    run |= {"parent": SourceFile("my model.h5", ""), "differing": tuple(run["settings"])}
    blind = spoilt(good, blind_in_shadow, bends, **run)
    [finding] = evaluate(blind, bends).verdict.findings
    assert finding.fault == "shadow"
    return finding.command


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"recipe": "classic"}, {"zero_drop": 0.5, "lighting": 0.0}])
def test_a_classic_recipe_that_came_from_the_parent_is_left_by_naming_the_other(good, lake_survey, options):
    line = shadow_cure(good, lake_survey, recipe="classic", options=options, settings={"recipe": "classic"})
    assert words_after("train", line)[1:-2] == ["--from", "my model.h5", "--recipe", "viewpoints", "--epochs", "6"]


@pytest.mark.slow
def test_light_that_the_parent_took_away_is_given_back_once(good, lake_survey):
    defaults = inspect.signature(runpy.run_path(str(ROOT / "augment.py"))["augment"]).parameters
    usual = {name: defaults[name].default for name in ("brightness", "shadow_share", "lighting")}
    line = shadow_cure(good, lake_survey, options={}, settings=dict.fromkeys(usual, 0.0))
    for name, value in usual.items():
        assert float(words_after("--" + name.replace("_", "-"), line)[0]) == value
    assert shadow_cure(good, lake_survey, options=usual, settings=usual) is None


@pytest.mark.slow
def test_default_training_is_tried_among_shadows_too_and_the_advice_depends_on_its_augment(good, lake_survey, tmp_path):
    bends = part_of(lake_survey, 480, 880, AsALap)
    (tmp_path / "train.py").touch()
    (tmp_path / "augment.py").write_text("def augment(image, steering, rng):\n    return image, steering\n")

    def findings(file):
        code = {"augment": Code.of("augment", SourceFile(file.name, hashlib.sha256(file.read_bytes()).hexdigest()))}
        blind = spoilt(good, blind_in_shadow, bends, options={}, code=code)
        return evaluate(blind, bends).verdict.findings

    [finding] = findings(ROOT / "augment.py")
    assert finding.fault == "shadow" and "graphics that you recorded with" in finding.next_step
    [finding] = findings(tmp_path / "augment.py")
    assert finding.fault == "shadow" and "your own augment vary the light" in finding.next_step
    assert "train.py" in shlex.split(finding.command)


@pytest.mark.slow
def test_a_model_that_ignores_the_lanes_does_not_get_a_bare_pass():
    verdict = evaluate(ROOT / "models" / "anywhere.h5", "jungle").verdict
    assert verdict.will_drive and "not in its lane" in verdict.headline
    record, train = verdict.findings[0].command.splitlines()
    assert words_after("record", record)[0] == words_after("train", train)[0] == "jungle-laps"


def test_a_recording_in_a_zip_is_named_by_the_zip(laps, tmp_path):
    archive = shutil.make_archive(tmp_path / "my laps", "zip", laps)
    [finding] = evaluate(lambda _: 0.0, load_recordings(archive)).verdict.findings
    assert words_after("train", finding.command) == [archive, "-o", "model.h5"]


def test_a_model_that_was_trained_further_is_not_sent_back_to_the_start(good, bends):
    again = spoilt(good, lambda *_: 0.0, bends, options={"epochs": 4}, parent=SourceFile("model.h5", ""))
    assert "review" in shlex.split(evaluate(again, bends).verdict.next_command)


def test_advice_on_a_track_keeps_its_light_and_replaces_nothing(tmp_path):
    (tmp_path / "lake-laps").mkdir()
    (tmp_path / "lake-laps" / "driving_log.csv").touch()
    record, train = evaluate(lambda _: 0.5, "lake", laps=0.03, light="dusk").verdict.next_command.splitlines()
    assert words_after("record", record) == ["lake-laps-2", "--track", "lake", "--light", "dusk", "--seed", "1"]
    assert words_after("train", train) == ["lake-laps", "lake-laps-2", "--epochs", "6", "-o", "lake-model.h5"]


@pytest.mark.parametrize("frames", [2, 49])
def test_a_few_frames_give_no_finding(laps, frames):
    result = evaluate(lambda frame: 0.9 + frame[100].mean() / 2550, load_recordings(laps).select(slice(frames)))
    assert result.verdict.findings == [] and result.open_loop.agreement is None
