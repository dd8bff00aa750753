import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.files import CACHE_VARIABLE
from ghostlap.networks.architecture import Plan
from ghostlap.networks.backend import keras
from ghostlap.networks.catalogue import build_network
from ghostlap.networks.export import compile_model
from ghostlap.networks.inspection import inspect_model
from ghostlap.networks.model_file import load_model, with_preprocessing
from ghostlap.pilot import load_compiled
from ghostlap.samples.preprocessing import IMAGENET, Preprocessing
from tests.helpers import ROOT, SEQUENCE_MODEL, TINY_MODEL, road_frame


@pytest.fixture
def copy(tmp_path):
    return shutil.copy(TINY_MODEL, tmp_path / "model.h5")


def test_pilotnet_has_its_published_size():
    assert build_network("pilotnet", Plan((66, 200, 3))).count_params() == 252_219


@pytest.mark.parametrize(
    "preprocessing", [Preprocessing(), Preprocessing(20, 30, "rgb"), Preprocessing(stretched=True)]
)
def test_the_saved_layers_preprocess_as_training_does(preprocessing):
    frame = np.random.default_rng(0).integers(0, 256, (160, 320, 3), np.uint8)
    in_file = with_preprocessing(keras.layers.Identity(), preprocessing).predict_on_batch(frame[None])[0]
    assert (
        np.abs(in_file - preprocessing.to_channels(preprocessing.crop_and_resize(frame))).max()
        < (12 if preprocessing.stretched else 1) * 1.5 / 255
    )


def test_the_saved_layers_differ_from_training_by_at_most_a_grey_level_for_a_backbone():
    preprocessing = Preprocessing(height_px=32, width_px=128, **IMAGENET)
    frame = np.random.default_rng(0).integers(0, 256, (160, 320, 3), np.uint8)
    in_file = with_preprocessing(keras.layers.Identity(), preprocessing).predict_on_batch(frame[None])[0]
    in_training = preprocessing.to_channels(preprocessing.crop_and_resize(frame))
    assert (np.abs(in_file - in_training) / preprocessing.gain).max() < 1


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_format_1_opens_whole(suffix):
    file = inspect_model(TINY_MODEL.with_suffix(suffix))
    assert (file.info.pace_mph, file.info.preprocessing.crop_top_px, list(file.info.trained_frames)) == (21, 50, [7, 9])
    assert file.info.bend_head == (1, 0, 0, 0.25)
    # Its weights add up the mean Y, U and V of the cropped frame.
    steering = load_model(file).predict_on_batch(np.full((1, 160, 320, 3), 204))[0, 0]
    assert steering == pytest.approx((204 + 128 + 128) / 255 - 1.5, abs=1e-4)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_format_2_opens_whole(suffix):
    file = inspect_model(SEQUENCE_MODEL.with_suffix(suffix))
    assert (file.info.window.steps, file.info.window.interval_s, file.info.data_set.name) == (3, 0.1, "simulator")
    assert (file.info.pace_mph, list(file.info.trained_frames), file.info.preprocessing.colour) == (21, [7, 9], "grey")
    # It gives the newest picture's mean, less the oldest's.
    pictures = np.ones((1, 3, 32, 32, 1)) * np.reshape([0.1, 0.7, 0.4], (3, 1, 1, 1))
    assert load_model(file).predict_on_batch(pictures)[0, -1, 0] == pytest.approx(0.3, abs=1e-5)


def test_a_warm_start_leaves_tensorflow_unimported():
    expected = load_compiled(TINY_MODEL)(np.zeros((160, 320, 3)))
    code = (
        "import sys, numpy, ghostlap.cli.drive; from ghostlap.pilot import load_compiled\n"
        "print(load_compiled(sys.argv[1], print)(numpy.zeros((160, 320, 3))), {'tensorflow', 'keras'} & {*sys.modules})"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, TINY_MODEL], cwd=ROOT, text=True) == f"{expected} set()\n"
    )


def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    expected, cache = load_compiled(TINY_MODEL)(road_frame(0.2)), Path(os.environ[CACHE_VARIABLE])
    for entry in cache.glob("*.compiled"):
        (tmp_path / entry.name).write_bytes(entry.read_bytes()[:-9] + b"bit rot!!")
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    lines = []
    assert load_compiled(TINY_MODEL, lines.append)(road_frame(0.2)) == expected
    assert "Compiling" in lines[0]


def test_an_export_that_differs_from_keras_is_refused(monkeypatch):
    monkeypatch.setattr("ghostlap.networks.runtime.Runtime.run", lambda *_: [0.9])
    with pytest.raises(GhostlapError, match="steers differently"):
        compile_model(inspect_model(TINY_MODEL))


def test_a_newer_format_asks_for_an_upgrade(copy):
    with h5py.File(copy, "r+") as file:
        file.attrs["ghostlap"] = json.dumps({"format_version": 99})
    with pytest.raises(GhostlapError, match="Upgrade ghostlap"):
        inspect_model(copy)


def test_links_to_other_files_are_not_followed(copy):
    with h5py.File(copy, "r+") as file:
        file["model_weights/extra"] = h5py.ExternalLink(str(TINY_MODEL), "/")
    with pytest.raises(GhostlapError, match="points to data elsewhere"):
        inspect_model(copy)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_code_in_a_model_is_refused(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    keras.Sequential([keras.Input((160, 320, 3)), keras.layers.Lambda(lambda x: abs(x), name="mine")]).save(path)
    with pytest.raises(GhostlapError, match="never runs code"):
        load_compiled(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "does not exist"), (b"", "not a Keras model"), (TINY_MODEL.read_bytes()[:3000], "cut off")],
    ids=["missing", "empty", "cut"],
)
def test_a_bad_model_gets_one_line(tmp_path, capsys, content, cause):
    if content is not None:
        (tmp_path / "model.h5").write_bytes(content)
    assert run_command("drive", [str(tmp_path / "model.h5"), "--port", "0"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


def test_model_summarises_a_network_and_a_file(capsys):
    assert run_command("model", []) == run_command("model", [str(TINY_MODEL)]) == 0
    printed = capsys.readouterr().out
    assert "252,219" in printed and '"crop_top_px": 50' in printed
