import json
import re

import numpy as np
import pytest

from ghostlap.cli import run_command
from ghostlap.evaluation.open_loop import OpenLoop
from ghostlap.importing import open_model
from ghostlap.networks.lazy import keras
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.saving import save_model
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.reports.attention_maps import attention_maps
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.training.split import folds_by_stretches
from tests.helpers import LAKE_MODEL, SEQUENCE_MODEL, built


def test_four_folds_hold_out_every_row_once_and_keep_their_distance(lake_survey):
    recording = lake_survey.recording
    folds = folds_by_stretches(recording, 4)
    assert np.sum([fold.validation for fold in folds], axis=0).max() == 1
    assert set(recording.fingerprint[np.any([fold.validation for fold in folds], axis=0)]) == set(recording.fingerprint)
    for training, validation in folds:
        assert np.abs(recording.time_s[training, None] - recording.time_s[validation]).min() > 1


@pytest.mark.slow
def test_cross_validation_trains_a_model_for_each_fold_and_the_last_on_all_rows(settling, tmp_path, capsys):
    options = ["--arch", "accel-mlp", "--folds", "4", "--epochs", "1", "-o", str(tmp_path / "m.h5")]
    assert run_command("train", [str(settling), *options]) == 0
    infos = [open_model(tmp_path / f"m.fold-{number}.h5").info for number in range(1, 5)]
    *folds, mean = map(float, re.findall(r"(\d\.\d{4})[;,] (?:always|deviation)", capsys.readouterr().out))
    assert len(folds) == 4 and mean == pytest.approx(np.mean(folds), abs=1e-4)
    assert not set.intersection(*(set(info.trained_frames) for info in infos))
    assert set(open_model(tmp_path / "m.h5").info.trained_frames) == set(load_recordings(settling).fingerprint)


def test_the_papers_smoothing_starts_afresh_after_a_pause():
    open_loop = OpenLoop(np.zeros(4), np.array([1.0, 0, 0, -1]), None).smoothed(0.35, [slice(0, 3), slice(3, 4)])
    assert open_loop.predicted == pytest.approx([1, 0.65, 0.4225, -1])


@pytest.mark.slow
def test_compare_trains_one_model_takes_another_and_drives_both(lake_lap, tmp_path, capsys):
    budget = ["--epochs", "2", "--samples-per-epoch", "4000", "--input-size", "64x96", "--batch-size", "16"]
    options = ["--models", "pilotnet-lstm", str(LAKE_MODEL), "-o", str(tmp_path), *budget]
    assert run_command("compare", [str(lake_lap), *options]) == 0
    rows = {row["name"]: row for row in json.loads((tmp_path / "comparison.json").read_text())}
    trained, taken = rows["pilotnet-lstm"], rows[str(LAKE_MODEL)]
    assert (trained["interventions"], trained["trained_share"], taken["parameters"]) == (0, 0, 252_219)
    assert trained["km"] > 0.15 and trained["training_s"] > 0
    assert taken["training_s"] == load_model(LAKE_MODEL).info.training.seconds
    assert "252,219" in capsys.readouterr().out and (tmp_path / "comparison.png").stat().st_size > 5000


def test_attention_is_drawn_for_transformers_only(laps, tmp_path, monkeypatch):
    monkeypatch.setattr("ghostlap.networks.imagenet.resnet18", lambda *_: keras.layers.Conv2D(8, 4, 4))
    preprocessing = Preprocessing(height_px=32, width_px=32)
    network, window = built("transformer", preprocessing.input_shape)
    save_model(network, tmp_path / "model.keras", ModelInfo("transformer", preprocessing, window=window))
    recording = load_recordings(laps)
    pictures = [
        panel.images[0].get_array() for panel in attention_maps(load_model(tmp_path / "model.keras"), recording).axes
    ]
    matrices = [picture for picture in pictures if picture.shape == (5, 5)]
    assert (len(pictures), len(matrices)) == (21, 6) and np.allclose(np.sum(matrices, axis=2), 1, atol=1e-4)
    assert attention_maps(load_model(SEQUENCE_MODEL), recording) is None
