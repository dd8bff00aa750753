import signal
import subprocess
import sys

import numpy as np
import pytest

from ghostlap import GhostlapError, load_recordings, train
from ghostlap.importing import open_model
from ghostlap.networks.saving import load_keras
from ghostlap.training import planning
from ghostlap.training.checkpoint import Checkpoint, checkpoint_path
from ghostlap.training.devices import OneDevice
from ghostlap.training.run import train_one_model
from tests.helpers import ROOT, script, write_recording

# The default recipe, network and optimiser, for a moment.
QUICK = {"epochs": 3, "samples_per_epoch": 192}


@pytest.fixture(scope="module")
def trained(lake_survey, tmp_path_factory):
    return train(lake_survey, tmp_path_factory.mktemp("trained") / "model.h5", **QUICK)


def trained_only(laps, path, report=print, **options):
    """With no verdict and no page."""
    return train_one_model(planning.make_request(**options), planning.survey_of(laps), path, report)


def weights(path):
    return np.concatenate([array.ravel() for array in load_keras(open_model(path)).get_weights()])


def fail_at(text, error):
    def report(line):
        if line.startswith(text):
            raise error

    return report


def tiny(shape):
    import keras

    return keras.Sequential([keras.layers.AveragePooling2D(8), keras.layers.Flatten(), keras.layers.Dense(1)])


def test_it_leaves_only_the_model_and_plots_and_names_no_path(trained, lake_lap):
    names = {file.name for file in trained.path.parent.iterdir()}
    endings = ("h5", "history.csv", "loss.png", "predictions.png", "report.html", "figures.zip")
    assert names == {f"model.{ending}" for ending in endings}
    info = open_model(trained.path).info
    assert (info.training.recipe, info.training.settings["optimiser"]) == ("viewpoints", "muon")
    assert len(info.bend_head) == 51 and any(info.bend_head)
    assert str(lake_lap.parent) not in info.to_json() and str(ROOT) not in info.to_json()


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_very_same_model(lake_survey, trained, tmp_path):
    path, lines = tmp_path / "model.h5", []
    with pytest.raises(SystemExit):
        train(lake_survey, path, report=fail_at("Epoch 1", SystemExit), **QUICK)
    assert not path.exists()
    with pytest.raises(GhostlapError, match="other data or settings"):
        train(lake_survey, path, seed=1, must_resume=True, **QUICK)
    train(lake_survey, path, report=lines.append, **QUICK)
    assert not any(line.startswith("Epoch 1") for line in lines) and any("Device: " in line for line in lines)
    assert np.array_equal(weights(path), weights(trained.path))


@pytest.mark.slow
def test_a_checkpoint_made_with_other_code_is_not_resumed(laps, tmp_path):
    def with_dropout(shape):
        import keras

        return keras.Sequential([keras.layers.Dropout(0.1), tiny(shape)])

    path, file = tmp_path / "model.h5", tmp_path / "augment.py"
    file.write_text("def augment(image, steering, rng):\n    return image, steering\n")
    code = {"model": tiny, "augment": file, "balance": lambda steering, rng: np.arange(50)}
    with pytest.raises(SystemExit):
        train(laps, path, report=fail_at("Epoch 1", SystemExit), **code)
    with pytest.raises(SystemExit):
        train(laps, path, report=fail_at("Resuming", SystemExit), must_resume=True, **code)
    for change in ({"model": with_dropout}, {"balance": lambda steering, rng: np.arange(1, 51)}):
        with pytest.raises(GhostlapError, match="other code"):
            train(laps, path, must_resume=True, **code | change)
    file.write_text("def augment(image, steering, rng):\n    return image, min(steering, 0.99)\n")
    with pytest.raises(GhostlapError, match="other code"):
        train(laps, path, must_resume=True, **code)


def test_two_networks_at_once_are_refused(laps, tmp_path):
    with pytest.raises(GhostlapError, match="Drop one of them"):
        train(laps, tmp_path / "model.h5", model=tiny, arch="pilotnet-16")


def test_a_checkpoint_of_version_1_opens():
    found = Checkpoint.load(ROOT / "tests" / "data" / "checkpoint-1.npz")
    assert (found.best_epoch, found.history[1].validation_loss) == (1, 0.4)
    assert (found.best_weights[0].tolist(), found.variables[0].tolist()) == ([1, 2], [3, 4])


def test_it_stops_at_a_chosen_loss_and_keeps_the_earlier_outputs(tmp_path):
    laps = load_recordings(write_recording(tmp_path / "laps", np.linspace(-0.5, 0.5, 40)))
    path = tmp_path / "model.keras"
    for earlier in (path, path.with_suffix(".loss.png")):
        earlier.write_text("the old one")
    assert train(laps, path, model=tiny, held_out=0.3, stop_loss=4).info.training.epochs == 1
    assert [kept.read_text() for kept in (tmp_path / "previous").iterdir()] == ["the old one"] * 2


def test_patience_ends_a_run_that_does_not_improve(laps, tmp_path, monkeypatch):
    monkeypatch.setattr("ghostlap.training.devices.OneDevice.stepper", lambda *_: lambda *_: 0.1)
    record = train(laps, tmp_path / "model.h5", model=tiny, patience=2).info.training
    assert (record.best_epoch, record.epochs) == (1, 3)


def test_retraining_starts_from_the_parent_and_validates_on_road_that_it_never_saw(lake_survey, trained, tmp_path):
    with pytest.raises(GhostlapError, match="another crop"):
        train(lake_survey, tmp_path / "x.h5", model=trained, crop_top_px=10)
    result = train(lake_survey, tmp_path / "next.h5", model=trained, learning_rate=1e-7, held_out=0.4, **QUICK)
    assert np.allclose(weights(result.path), weights(trained.path), atol=1e-4)
    assert result.info.training.parent.name == "model.h5"
    held_out = result.held_out.examples
    assert len(held_out) > 200 and not np.isin(held_out.fingerprint, result.info.trained_frames).any()


@pytest.mark.slow
def test_retraining_in_place_resumes_after_ctrl_c(lake_survey, trained, tmp_path):
    path = tmp_path / "model.h5"
    path.write_bytes(trained.path.read_bytes())
    assert train(lake_survey, path, model=path, report=fail_at("Epoch 1", KeyboardInterrupt), **QUICK).interrupted
    result = train(lake_survey, path, model=path, must_resume=True, **QUICK)
    assert result.info.training.epochs == 3
    assert not np.isin(result.held_out.examples.fingerprint, result.info.trained_frames).any()


def test_a_failed_save_leaves_the_old_model_and_the_checkpoint(laps, tmp_path, monkeypatch):
    def half_save(_, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    def fill_the_disk(line):
        if line.startswith("Stopped"):
            monkeypatch.setattr("keras.Model.save", half_save)

    (tmp_path / "model.h5").write_text("old")
    with pytest.raises(GhostlapError, match="No space left"):
        train(laps, tmp_path / "model.h5", model=tiny, epochs=1, report=fill_the_disk)
    assert (tmp_path / "model.h5").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"model.h5", "model.h5.checkpoint.npz"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one child process")
def test_ctrl_c_keeps_the_best_model(lake_lap, tmp_path):
    path = tmp_path / "model.h5"
    with subprocess.Popen(
        script("train", lake_lap, "-o", path, "--samples-per-epoch", 1000),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        next(line for line in process.stdout if line.startswith("Epoch 1/"))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == 130 and checkpoint_path(path).exists()
    record = open_model(path).info.training
    assert record.best_epoch >= 1 and record.recipe == "viewpoints"


def test_without_patience_the_last_epoch_is_kept_whatever_its_validation_loss(lake_survey, tmp_path, monkeypatch):
    monkeypatch.setattr(OneDevice, "check_agreement", lambda *_: None)
    runs = []
    for patience in (None, 6):
        # Each epoch asks for its loss and for its miss.
        rising = iter([0.1, 0.1, 0.2, 0.2])
        monkeypatch.setattr(OneDevice, "mean", lambda _, value, rising=rising: next(rising))
        options = QUICK | {"model": tiny, "epochs": 2, "patience": patience}
        runs.append(trained_only(lake_survey, tmp_path / f"{patience}.h5", **options))
    assert [run.record.best_epoch for run in runs] == [2, 1]
    assert not np.allclose(*(weights(run.path) for run in runs))
