"""Every model file that is written steers as its source did, in ghostlap and in plain Keras."""

import numpy as np
import pytest

import ghostlap
from ghostlap.cli import run_command
from ghostlap.networks.backend import keras
from tests.helpers import SHARED, road_frame

layers = keras.layers
FRAMES = np.float32([road_frame(-0.5), road_frame(0.5) // 2])


def adapted(shape, axis=-1, mean=90.0):
    layer = layers.Normalization(axis=axis)
    layer.adapt(np.random.default_rng(0).normal(mean, mean / 2, (8, *shape)).astype("f"))
    return layer


def network(normalise, shape=(160, 320, 3)):
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [keras.Input(shape), layers.AveragePooling2D(16), normalise, layers.Flatten(), layers.Dense(1, "tanh")]
    )


def assert_steers(path, frames, expected, within=2e-3):
    model = ghostlap.load_model(path)
    assert [model(frame) for frame in frames] == pytest.approx(expected, abs=within)
    assert np.ravel(keras.models.load_model(path)(np.float32(frames))) == pytest.approx(expected, abs=within)


@pytest.mark.parametrize(("axis", "suffix"), [(-1, ".h5"), (None, ".h5"), ((1, 2, 3), ".keras"), (-1, ".keras")])
def test_a_saved_model_keeps_its_normalisation(axis, suffix, tmp_path):
    model = network(adapted((10, 20, 3), axis))
    assert_steers(ghostlap.save_model(model, tmp_path / f"model{suffix}"), FRAMES, np.ravel(model(FRAMES)))


def test_a_nested_normalisation_that_keras_forgets_is_driven_and_exported(tmp_path):
    model = network(keras.Sequential([adapted((10, 20, 3))]))
    model.save(theirs := tmp_path / "theirs.h5")
    assert run_command("model", [str(theirs), "--export", "keras", "-o", str(tmp_path / "ours.keras")]) == 0
    assert_steers(tmp_path / "ours.keras", FRAMES, expected := np.ravel(model(FRAMES)))
    assert ghostlap.load_model(theirs)(FRAMES[0]) == pytest.approx(expected[0], abs=2e-3)


def test_a_normalisation_of_each_step_is_kept(tmp_path):
    model = network(layers.TimeDistributed(adapted((20, 3))))
    assert_steers(ghostlap.save_model(model, tmp_path / "model.h5"), FRAMES, np.ravel(model(FRAMES)))


@pytest.mark.parametrize(
    ("normalise", "message"),
    [
        (lambda: keras.Sequential([adapted((10, 20, 3))]), "steers differently"),
        (lambda: adapted((10, 20, 3), (1, 2, 3)), "cannot read the saved network back"),
    ],
)
def test_a_file_that_keras_would_misread_is_not_written(normalise, message, tmp_path, monkeypatch):
    if message == "steers differently":
        # Without this repair, Keras forgets the statistics of a nested layer.
        monkeypatch.setattr("ghostlap.networks.saving.with_constant_statistics", lambda model: model)
    model, path = network(normalise()), tmp_path / "model.h5"
    path.write_bytes(b"the model before")
    with pytest.raises(ghostlap.GhostlapError, match=rf"{message}.*\.keras file"):
        ghostlap.save_model(model, path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"the model before"
    saved = keras.models.load_model(ghostlap.save_model(model, tmp_path / "model.keras"))
    assert np.ravel(saved(FRAMES)) == pytest.approx(np.ravel(model(FRAMES)), abs=1e-4)


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared/data")
def test_an_import_keeps_its_normalisation(tmp_path):
    path, laps = tmp_path / "ours.h5", ghostlap.load_recordings(SHARED / "recordings" / "lake_udacity")
    assert run_command("model", [str(SHARED / "faults" / "normalization.h5"), "--import", "-o", str(path)]) == 0
    assert_steers(path, [laps.frame(row) for row in (0, 21, 42, 63)], [0.095, 0.287, -0.152, -0.077])


@pytest.mark.parametrize("precision", ["full", "mixed"])
def test_a_trained_model_keeps_its_normalisation(precision, laps, tmp_path):
    model = network(adapted((4, 12, 3), mean=0.5), (66, 200, 3))
    result = ghostlap.train(laps, tmp_path / "model.h5", model=model, epochs=1, precision=precision)
    pictures = np.float32([result.info.preprocessing.prepare_unrounded(frame) for frame in FRAMES])
    assert_steers(result.path, FRAMES, np.ravel(model(pictures)), within=5e-3)
    held_out = ghostlap.dataset(laps, model=model).validation
    errors = np.concatenate([np.ravel(model(given)) - np.ravel(wanted) for given, wanted in held_out])
    assert np.mean(errors**2) == pytest.approx(result.info.training.validation_loss, rel=0.05)
