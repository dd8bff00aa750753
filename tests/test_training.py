import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from ghostlap.errors import GhostlapError
from ghostlap.networks.inspection import inspect_model
from ghostlap.networks.model_file import load_model
from ghostlap.recordings import load_recordings
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.training.checkpoint import checkpoint_path
from ghostlap.training.run import train
from ghostlap.training.settings import FitSettings, StopSettings, TrainSettings
from tests.helpers import script, write_recording

QUICK = TrainSettings(stop=StopSettings(epochs=3))


@pytest.fixture(scope="module")
def recording(laps):
    return load_recordings(laps)


@pytest.fixture(scope="module")
def trained(recording, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "model.h5"
    return path, train(recording, path, QUICK)


def weights(path):
    return np.concatenate([array.ravel() for array in load_model(inspect_model(path)).get_weights()])


def fail_at(text, error):
    def report(line):
        if line.startswith(text):
            raise error

    return report


def test_it_learns_and_leaves_only_the_model_and_plots(trained, laps):
    path, result = trained
    assert result.held_out_mse < result.straight_mse / 5
    assert {file.name for file in path.parent.iterdir()} == {"model.h5", "model.loss.png", "model.predictions.png"}
    assert str(laps.parent) not in inspect_model(path).info.to_json()


def test_a_killed_run_resumes_to_the_very_same_model(recording, trained, tmp_path):
    path, lines = tmp_path / "model.h5", []
    with pytest.raises(SystemExit):
        train(recording, path, QUICK, report=fail_at("Epoch 1", SystemExit))
    assert not path.exists()
    with pytest.raises(GhostlapError, match="other data or settings"):
        train(recording, path, replace(QUICK, fit=FitSettings(seed=1)), must_resume=True)
    train(recording, path, QUICK, report=lines.append)
    assert not any(line.startswith("Epoch 1") for line in lines)
    assert np.array_equal(weights(path), weights(trained[0]))


def test_it_stops_at_a_chosen_loss_and_keeps_the_previous_models(tmp_path):
    centre_only = load_recordings(write_recording(tmp_path / "laps", np.linspace(-0.5, 0.5, 40), ["center"]))
    path = tmp_path / "model.keras"
    path.write_text("the old model")
    for seed in (0, 1):
        result = train(
            centre_only, path, TrainSettings(FitSettings(seed=seed, held_out=0.3), StopSettings(stop_loss=4))
        )
        assert result.info.training["epochs"] == 1
    assert (tmp_path / "model.previous-1.keras").read_text() == "the old model"
    assert not np.array_equal(weights(path), weights(result.previous_model))


def test_patience_ends_a_run_that_does_not_improve(recording, tmp_path, monkeypatch):
    monkeypatch.setattr("ghostlap.training.fit.Fitter.train_epoch", lambda *_: 0.1)
    result = train(recording, tmp_path / "model.h5", TrainSettings(stop=StopSettings(patience=2)))
    assert (result.info.training["best_epoch"], result.info.training["epochs"]) == (1, 3)


def test_retraining_starts_from_the_parent(recording, trained, tmp_path):
    settings = TrainSettings(FitSettings(learning_rate=1e-7), StopSettings(epochs=1))
    result = train(recording, tmp_path / "next.h5", settings, parent=trained[0])
    assert np.allclose(weights(tmp_path / "next.h5"), weights(trained[0]), atol=1e-4)
    assert result.info.training["parent"]["name"] == "model.h5"
    with pytest.raises(GhostlapError, match="another crop"):
        train(recording, tmp_path / "x.h5", replace(settings, preprocessing=Preprocessing(10)), parent=trained[0])


def test_retraining_in_place_resumes_after_ctrl_c(recording, trained, tmp_path):
    path, settings = tmp_path / "model.h5", replace(QUICK, stop=StopSettings(epochs=2))
    path.write_bytes(trained[0].read_bytes())
    assert train(recording, path, settings, parent=path, report=fail_at("Epoch 1", KeyboardInterrupt)).interrupted
    assert train(recording, path, settings, parent=path, must_resume=True).info.training["epochs"] == 2


def test_a_failed_save_leaves_the_old_model(recording, tmp_path, monkeypatch):
    def half_save(_, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "model.h5").write_text("old")
    monkeypatch.setattr("keras.Model.save", half_save)
    with pytest.raises(GhostlapError, match="No space left"):
        train(recording, tmp_path / "model.h5", TrainSettings(stop=StopSettings(epochs=1)))
    assert (tmp_path / "model.h5").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"model.h5", "model.h5.checkpoint.npz"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one child process")
def test_ctrl_c_keeps_the_best_model(laps, tmp_path):
    path = tmp_path / "model.h5"
    with subprocess.Popen(
        script("train", laps, "-o", path, "--epochs", 1000, "--patience", 1000),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        next(line for line in process.stdout if line.startswith("Epoch 1/"))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == 130
    assert inspect_model(path).info.training["best_epoch"] >= 1
    assert checkpoint_path(path).exists()
