"""Each command that the advice prints repeats the user's own run, and puts no other network in their file."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ghostlap import evaluate, load_model, load_recordings
from ghostlap.cli import run_command
from ghostlap.networks.training_record import Code, RecordingSize, SourceFile, TrainingRecord
from ghostlap.reports.training_commands import OwnRun
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.track import TrackSettings
from tests.helpers import LAKE_MODEL, ROOT, write_recording
from tests.reports import words_after

MINE = """import keras

def build_model(input_shape):
    layers = keras.layers
    return keras.Sequential([layers.AveragePooling2D(8), layers.Flatten(), layers.Dense(1, kernel_initializer="zeros")])
"""
STOPPED_EARLY = {"epochs": 3, "stopped_early": True}


@pytest.fixture(autouse=True)
def project(laps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(laps, "laps")
    Path("model.h5").touch()


def model_of(laps, steer=lambda _: 0.0, **run):
    """A model.h5 that learned these laps in that run."""
    record = TrainingRecord(**{"recipe": "viewpoints", "options": {}, "samples_seen": 60_000} | run)
    record = replace(record, differing=tuple(record.options or ()))
    info = replace(load_model(LAKE_MODEL).info, training=record, trained_frames=load_recordings(laps).fingerprint)
    return replace(load_model(steer), info=info, named_as=(Path("model.h5"),))


def advice(**run):
    [finding] = evaluate(model_of("laps", **run), "laps").verdict.findings
    return finding


@pytest.mark.slow
def test_after_training_with_arch_the_command_keeps_the_network_and_the_options(capsys):
    Path("mine.py").write_text(MINE)
    own = ["--arch", "mine.py", "--seed", "3", "--learning-rate", "1e-07", "-o", "mine.h5"]
    assert run_command("train", ["laps", *own, "--epochs", "1"]) == 0
    printed = capsys.readouterr().out.rpartition("Next: ")[2]
    for line in (printed, evaluate("mine.h5", "laps").verdict.next_command):
        laps, *options = words_after("train", line)
        assert Path(laps).samefile("laps")
        assert dict(zip(options[::2], options[1::2], strict=True)) == dict(
            zip(own[::2], own[1::2], strict=True), **{"--epochs": "6"}
        )
    [_, line] = evaluate("mine.h5", "lake", laps=0.2).verdict.next_command.splitlines()
    assert "--arch mine.py" in line and line.endswith("-o lake-model.h5")

    Path("mine.py").unlink()
    verdict = evaluate("mine.h5", "laps").verdict
    assert verdict.next_command is None and "run it yourself" in verdict.findings[0].next_step


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"options": {"crop_top_px": 50}, **STOPPED_EARLY}, "--crop-top 50 --epochs 6"),
        ({"options": {"epochs": 20}, "interrupted": True}, "--epochs 20"),
        # With --epochs it would start afresh, and might be shorter.
        ({"options": {"seed": 1}, "settings": {"seed": 1}, "interrupted": True}, "--seed 1"),
        ({"options": {"samples_per_epoch": 100}, "samples_seen": 600}, "--epochs 6"),
        ({"options": {"recipe": "classic", "epochs": 2}, "recipe": "classic"}, "--recipe classic"),
        # A balancing option selects the classic recipe too, whose full length is not 6 epochs.
        ({"options": {"zero_drop": 0.5, "epochs": 2}, "recipe": "classic"}, "--zero-drop 0.5"),
        ({"options": {"arch": "pilotnet-lstm", "epochs": 1}}, "--arch pilotnet-lstm --epochs 6"),
        ({"options": {"crop_top_px": 50}}, "--from model.h5 --held-out 0.02 --epochs 4"),
        # A file of an early release does not say what its options were, so the default must not replace it.
        ({"options": None}, "--epochs 6 -o model-2.h5"),
    ],
)
def test_only_what_the_advice_names_is_changed(run, words):
    assert words_after("train", advice(**run).command)[1:] == words.split()


@pytest.mark.parametrize("options", [{"epochs": "many"}, {"seed": "1; rm -rf ."}, {"no_such_option": 1}])
def test_options_that_no_run_could_have_had_are_not_printed(options):
    assert advice(options=options, **STOPPED_EARLY).command is None


def test_a_network_that_was_given_as_a_function_is_never_replaced_by_the_default():
    finding = advice(code={"build_model": Code(None, is_edited=True)}, **STOPPED_EARLY)
    assert finding.command is None and "run it yourself, with --epochs 6" in finding.next_step


@pytest.mark.parametrize("where", [{"laps_or_track_name": "laps"}, {"track": "lake", "laps": 0.2}])
def test_on_a_new_road_it_also_says_when_no_command_can_repeat_the_run(where):
    model = model_of("laps", options={"seed": 3}, code={"build_model": Code(None, is_edited=True)})
    model = replace(model, info=replace(model.info, trained_frames=model.info.trained_frames[:0]))
    [finding] = evaluate(model, **where).verdict.findings
    assert finding.next_step.endswith("run it yourself, with --seed 3.")


@pytest.mark.parametrize("where", [{"laps_or_track_name": "laps"}, {"track": "lake", "laps": 0.2}])
def test_on_a_new_road_an_undertrained_model_is_not_cut_short_again(where):
    options = {"epochs": 1, "seed": 3, "samples_per_epoch": 200}
    model = model_of("laps", lambda frame: frame.mean() % 1, options=options, samples_seen=200)
    model = replace(model, info=replace(model.info, trained_frames=model.info.trained_frames[:0]))
    [finding] = evaluate(model, **where).verdict.findings
    assert finding.fault == "undertrained"
    assert words_after("train", finding.command.splitlines()[-1])[1:-2] == ["--seed", "3", "--epochs", "6"]


@pytest.mark.parametrize("recipe", ["classic", "viewpoints"])
def test_training_without_mirroring_drops_the_option_that_would_then_be_refused(recipe):
    run = OwnRun.of(model_of("laps", recipe=recipe, options={"recipe": recipe, "flip_share": 0.5, "seed": 3}))
    kept = {"--recipe": recipe} if recipe == "viewpoints" else {}
    assert run.unmirrored().options == kept | {"--seed": "3", "--mirror": "off"}


def test_an_edited_model_py_is_trained_by_the_script_beside_it():
    edited = {"code": {"build_model": Code(SourceFile("model.py", "0" * 64), is_edited=True)}, **STOPPED_EARLY}
    for name in ("train.py", "model.py"):
        shutil.copy(ROOT / name, name)
    assert advice(**edited).command is None
    Path("model.py").write_text(MINE)
    assert words_after("train.py", advice(**edited).command)[1:] == ["--epochs", "6"]


def test_the_other_laps_that_it_learned_are_kept():
    both = {"recordings": (RecordingSize("laps", 120), RecordingSize("jungle", 9)), **STOPPED_EARLY}
    missing = advice(**both)
    assert missing.command.endswith("-o model-2.h5") and "other laps too" in missing.next_step
    write_recording(Path("jungle"), [0.0] * 9)
    assert words_after("train", advice(**both).command)[1:] == ["jungle", "--epochs", "6"]


@pytest.mark.slow
def test_review_is_advised_for_the_recording_in_which_it_failed():
    for track in ("lake", "jungle"):
        record_laps(Path(track), TrackSettings(track, 0.15), DriverSettings("keyboard"))
    good = load_model(LAKE_MODEL)

    def gently(frame):
        """Enough for the lake's bends, and not for the jungle's."""
        return min(max(good(frame), -0.3), 0.3)

    for laps in (["./lake", "./jungle"], ["./jungle", "./lake"]):
        result = evaluate(model_of(laps, gently, parent=SourceFile("a.h5", "")), laps)
        names = result.course.survey.recording.names
        assert {names[each.source] for each in result.drive.interventions} == {"jungle"}
        assert "review" in shlex.split(result.verdict.next_command)
        assert Path(words_after("review", result.verdict.next_command)[0]).name == "jungle"
