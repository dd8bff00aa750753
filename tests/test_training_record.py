"""What a model file says of the run that made it."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import augment
from ghostlap import GhostlapError
from ghostlap.cli import run_command
from ghostlap.importing import open_model
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.training_record import Code, Epoch, RecordingSize, SourceFile, TrainingRecord
from ghostlap.own_code import FILES
from ghostlap.reports.training_commands import repeating_options
from tests.helpers import ROOT
from tests.test_training import tiny, trained_only, weights

DATA = ROOT / "tests" / "data"
TINY_NETWORK = """
def build_model(shape):
    import keras
    return keras.Sequential([keras.layers.AveragePooling2D(8), keras.layers.Flatten(), keras.layers.Dense(1)])
"""
# As version 0.4.0 wrote them.
RELEASED_CODE = {
    "build_model": "1d13e92036b1e2bab8783f0354d62bc3d4f6d9b5bd7cafec74bbccac2b21e89b",
    "augment": "ccc9a8dbe2bd15f1b88cb09ab2e53719bf70a846beffefebe5d5293c5cc4600f",
    "balance": "69437ed836875877b4f4285db9781420bf6dd9d99f2868299168a09827e0d139",
}


def read(training, version=4, architecture="pilotnet"):
    saved = json.loads(open_model(DATA / "format-2-steers.h5").info.to_json())
    changes = {"format_version": version, "training": training, "architecture": architecture}
    return ModelInfo.from_json(json.dumps(saved | changes))


def words_of(options):
    return [str(word) for pair in options.items() for word in pair]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize(("function", "name"), FILES.items())
def test_the_files_that_ship_do_not_count_as_edited(function, name, line_end):
    """After a change to one of them, add its two hashes to those in training_record.py."""
    content = line_end.join([*(ROOT / name).read_bytes().splitlines(), b""])
    assert not Code.of(function, SourceFile(name, hashlib.sha256(content).hexdigest())).is_edited
    assert Code.of(function, SourceFile(name, hashlib.sha256(content + b"#").hexdigest())).is_edited


def test_the_words_of_a_run_repeat_it_and_the_file_names_no_folder(laps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (network := tmp_path / "networks" / "mine.py").parent.mkdir()
    network.write_text(TINY_NETWORK)
    options = {"epochs": np.int64(1), "seed": False, "crop_top_px": 50}
    run = trained_only(laps, Path("first.h5"), model=network, augment=augment.augment, **options)
    words = {"--arch": network, "--epochs": "1", "--seed": "0", "--crop-top": "50"}
    assert repeating_options(run.record) == words
    assert (run.record.edited, set(run.record.differing)) == (("build_model",), {"arch", "epochs", "crop_top_px"})

    stored = open_model("first.h5").info
    assert stored.training == run.record and "networks" not in stored.to_json()
    assert repeating_options(stored.training) == words | {"--arch": Path("mine.py")}
    assert run_command("train", [str(laps), *words_of(words), "-o", "again.h5"]) == 0
    assert (weights("again.h5") == weights("first.h5")).all()

    child = trained_only(laps, Path("child.h5"), model=tmp_path / "first.h5", seed=2).record
    assert repeating_options(child) == {"--from": tmp_path / "first.h5", "--seed": "2"}
    assert set(child.differing) == {"epochs", "seed"} and child.edited == ()


def test_an_emptied_augment_is_edited_and_no_command_repeats_a_function(laps, tmp_path):
    (file := tmp_path / "augment.py").write_text("def augment(image, steering, rng):\n    return image, steering\n")
    record = trained_only(laps, tmp_path / "model.h5", model=tiny, augment=file, epochs=1).record
    assert record.edited == ("build_model", "augment") and repeating_options(record) is None


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_format_4_opens_whole(suffix):
    record = open_model(DATA / f"format-4{suffix}").info.training
    assert (record.recipe, record.recordings) == ("classic", (RecordingSize("laps", 40),))
    assert (record.edited, record.code["build_model"].file.name) == (("build_model",), "mine.py")
    assert words_of(repeating_options(record)) == ["--arch", "mine.py", "--epochs", "2", "--trim", "0"]
    assert (record.differing, record.settings["optimiser"]) == (("arch", "epochs", "trim"), "adam")
    assert record.epochs == len(record.history) == 2 and isinstance(record.history[0], Epoch)
    assert record.validation_loss == record.history[record.best_epoch - 1].validation_loss


def test_the_shipped_models_of_formats_1_and_2_open_whole():
    stored = json.loads((ROOT / "tests" / "data" / "shipped-descriptions.json").read_text())
    lake, jungle, anywhere = (ModelInfo.from_json(json.dumps(stored[name])) for name in ("lake", "jungle", "anywhere"))
    assert (round(lake.pace_mph), round(jungle.pace_mph), anywhere.pace_mph) == (30, 17, 16)
    assert (lake.training.epochs, lake.training.best_epoch, lake.training.settings["held_out"]) == (8, 7, 0.1)
    assert lake.training.former["grouped_settings"]["augment"]["brightness"] == 0.4
    assert lake.training.former["held_out_mse"] == pytest.approx(0.0221, abs=1e-4)
    assert jungle.training.recordings[0] == RecordingSize("track2", 7111)
    assert (jungle.training.edited, jungle.training.seconds, jungle.training.differing) == ((), 331.3, None)
    assert (anywhere.training.settings, anywhere.training.samples_seen) == ({"seed": 0, "steps": 20_000}, 1_280_000)
    for info in (lake, jungle, anywhere):
        assert ModelInfo.from_json(info.to_json()).training == info.training
        assert repeating_options(info.training) is None


def test_a_run_of_format_3_is_repeated_with_the_recipe_that_its_options_selected():
    stored = {
        "recipe": "classic",
        "parent": None,
        "code": RELEASED_CODE | {"build_model": "ab" * 32},
        "settings": {"arch": "mine.py", "epochs": 30, "rotation_deg": 5.0, "trim": None},
        "chosen": ["arch", "rotation_deg"],
        "epochs": 3,
        "first_try_epochs": 3,
        "is_first_try": True,
    }
    record = read(stored, 3, "mine.py").training
    assert words_of(repeating_options(record)) == ["--arch", "mine.py", "--recipe", "classic", "--rotation-deg", "5.0"]
    assert (record.edited, record.stopped_early, record.former) == (("build_model",), True, {})
    assert read(stored | {"code": RELEASED_CODE | {"augment": None}}, 3).training.edited == ("augment",)


def test_an_import_of_each_release_has_its_origin():
    info = open_model(DATA / "format-3-steers.h5").info
    assert (info.training, info.imported_from.name, info.imported_from.decided_by) == (None, "theirs.h5", "stated")
    assert ModelInfo.from_json(info.to_json()).imported_from == info.imported_from
    origin = read(
        {"imported_from": {"name": "a.h5", "sha256": "0", "preprocess": "none", "score": 0.5}}, 2
    ).imported_from
    assert (origin.decided_by, origin.former) == ("searched", {"score": 0.5})


@pytest.mark.parametrize(
    "damage",
    [{"epochs": "3"}, {"epochs": True}, {"seconds": 10**400}, {"history": [[1, 2]]}, {"code": {"augment": {}}}],
)
def test_a_damaged_record_is_refused(damage):
    with pytest.raises(GhostlapError, match="`training` in its description is damaged"):
        read({"recipe": "classic"} | damage)


def test_a_strangers_record_gives_no_path_no_terminal_code_and_no_other_option():
    file = {"name": "..\\up/\x1b[2Jmine.py", "sha256": "0", "path": "/up/mine.py"}
    code = {"build_model": {"file": file, "is_edited": True}}
    record = read({"recipe": "classic", "options": {"arch": "x.py"}, "code": code}).training
    assert repeating_options(record) == {"--arch": Path("?[2Jmine.py")}
    for options in ({"output": "x"}, {"epochs": "--from"}, {"arch": "../x.py"}):
        assert repeating_options(replace(record, options=options, code={})) is None


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
JSON = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner))


@given(st.dictionaries(st.sampled_from(sorted(vars(TrainingRecord("")))), JSON, max_size=2))
def test_any_record_is_refused_or_can_be_used_and_stored_again(values):
    try:
        info = read({"recipe": "classic"} | values)
    except GhostlapError:
        return
    repeating_options(info.training)
    assert ModelInfo.from_json(info.to_json()).to_json() == info.to_json()
