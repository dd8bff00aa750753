"""The command that learns from a drive's takeovers."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ghostlap.networks.training_record import Code, RecordingSize, SourceFile, TrainingRecord
from ghostlap.pilot import load_model
from ghostlap.reports.driving import advise_retraining
from tests.helpers import LAKE_MODEL


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("laps/IMG").mkdir(parents=True)
    shutil.copy(LAKE_MODEL, "model.h5")


def advice_after(laps="laps", **code):
    model = load_model("model.h5")
    record = TrainingRecord("viewpoints", (RecordingSize(laps, 1),), code=code, options={})
    return advise_retraining(replace(model, info=replace(model.info, training=record)), Path("corrections"), None)


@pytest.mark.parametrize("name", ["{here}/laps", "laps/IMG", "laps/../laps", "..", ".", "", "a\0b"])
def test_a_name_in_a_model_file_is_never_followed_as_a_path(tmp_path, name):
    assert "train laps corrections" in advice_after("laps").commands[0]
    assert "train YOUR_LAPS corrections" in advice_after(name.format(here=tmp_path)).commands[0]


def test_the_network_comes_from_the_model_and_not_from_its_file_of_code():
    [training] = advice_after(build_model=Code(SourceFile("mine.py", "0" * 64), is_edited=True)).commands
    assert training.endswith("ghostlap train laps corrections --from model.h5 -o model-corrected.h5")


def test_an_edited_augment_is_used_again_or_named():
    edited = Code(SourceFile("augment.py", "0" * 64), is_edited=True)
    advice = advice_after(augment=edited)
    assert not advice.commands and "Start from model.h5, and use your own augment again" in advice.words
    Path("augment.py").write_text("def augment(image, steering, rng): return image, steering")
    Path("train.py").touch()
    [training] = advice_after(augment=edited).commands
    assert training.endswith(" train.py laps corrections --from model.h5 -o model-corrected.h5")
