"""Any Keras model, and the Python API around it."""

import subprocess
import sys

import numpy as np
import pytest

import ghostlap
from ghostlap.importing import open_model
from ghostlap.networks import adopting
from ghostlap.networks.backend import keras
from ghostlap.samples.preprocessing import Preprocessing
from tests.helpers import ROOT, road_frame

layers, ops, SHAPE = keras.layers, keras.ops, (66, 200, 3)


@pytest.fixture(autouse=True)
def no_earlier_data_sets(monkeypatch):
    monkeypatch.setattr(adopting, "_served", {})
    keras.utils.set_random_seed(0)


def body():
    return [layers.Conv2D(8, 5, 4, activation="elu"), layers.Flatten(), layers.Dense(40, "elu"), layers.Dense(1)]


def between(first=lambda x: x, last=lambda x: x):
    picture = keras.Input(SHAPE)
    return keras.Model(picture, last(keras.Sequential(body())(first(picture))))


def tutorial(_=None):
    scale = layers.Lambda(lambda x: x / 255 - 0.5)
    crop, shrink = layers.Cropping2D(((60, 25), (0, 0))), layers.AveragePooling2D(4)
    return keras.Sequential([keras.Input((160, 320, 3)), scale, crop, shrink, *body()])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = keras.Sequential(body())

    def call(self, x, training=False):
        return self.inner(x / 127.5 - 1, training=training)


class OwnWeights(keras.Layer):
    def build(self, shape):
        self.gains = self.add_weight(shape=(3,))

    def call(self, x):
        return x * self.gains


class NoiseInTraining(keras.Layer):
    def call(self, x, training=False):
        return x + np.random.default_rng().normal(size=SHAPE).astype("f") if training else x


NETWORKS = {
    "tutorial": (tutorial, True),
    "no input layer": (lambda: keras.Sequential([layers.Lambda(lambda x: x / 255 - 0.5), *body()]), True),
    "subclassed": (Subclassed, True),
    "times two": (lambda: between(lambda x: x * 2.0, lambda x: ops.tanh(x) * 0.5), False),
    "sliced": (lambda: between(lambda x: x[:, 10:-5, 3:] / 255), True),
    "resized": (lambda: between(layers.Lambda(lambda x: ops.image.resize(x, (32, 64)) / 255)), True),
    "grey": (lambda: between(layers.Lambda(lambda x: ops.mean(x, axis=3, keepdims=True) / 255)), True),
    "by channel": (lambda: between(lambda x: (x - np.float32([1, 2, 3])) / np.float32([50, 60, 70])), True),
    "residual": (lambda: between(lambda x: x + layers.Conv2D(3, 3, padding="same")(x), lambda x: x[:, 0]), False),
    "clipped": (lambda: between(last=lambda x: ops.clip(x, -1, 1)), False),
    "batch norm": (lambda: between(layers.BatchNormalization()), False),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_it_is_saved_as_built_in_layers_that_answer_alike(name, tmp_path):
    make, scales = NETWORKS[name]
    network, _ = adopting.adopt(model := make(), SHAPE)
    assert adopting.scales_by_itself(network) == scales
    marked = adopting.with_features_marked(network)
    adopting.refuse_code(marked, ".h5")
    marked.save(tmp_path / "model.h5")
    loaded = keras.models.load_model(tmp_path / "model.h5", safe_mode=True)
    pictures = np.random.default_rng(0).uniform(0, 255 if scales else 1, (3, *loaded.input_shape[1:])).astype("f")
    assert np.ravel(loaded(pictures)) == pytest.approx(np.ravel(model(pictures)), abs=1e-4)
    assert loaded.get_layer("features").output.shape[1:] == (40,)


@pytest.mark.parametrize(
    ("build_model", "message"),
    [
        (lambda _: between(OwnWeights()), "needs your Python code"),
        (lambda _: between(NoiseInTraining()), "needs your Python code"),
        (lambda _: between(last=layers.Lambda(lambda x: ops.sin(x) * 2)), "-o model.keras"),
        (lambda _: between(last=layers.Dense(3)), r"End it with Dense\(1\)"),
        (lambda _: keras.Sequential([keras.Input((5,)), layers.Dense(1)]), "can take one picture"),
        (lambda _: keras.Sequential([keras.Input(SHAPE), layers.Activation(lambda x: x), *body()]), "not trained"),
        (lambda _: None, "not a Keras model"),
    ],
)
def test_what_could_not_drive_is_refused_before_the_first_epoch(build_model, message, laps, tmp_path):
    lines = []
    with pytest.raises(ghostlap.GhostlapError, match=message):
        ghostlap.train(laps, tmp_path / "model.h5", model=build_model, report=lines.append)
    assert not any("Epoch" in line for line in lines) and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_tutorials_network_gets_the_raw_frame_and_learns_in_place(laps, tmp_path):
    model = tutorial()
    result = ghostlap.train(laps, tmp_path / "model.h5", model=model, epochs=4)
    assert result.answers.mse < result.answers.straight_mse / 3
    frames = np.float32([road_frame(-0.3), road_frame(0.3)])
    assert [ghostlap.load_model(result)(frame) for frame in frames] == pytest.approx(np.ravel(model(frames)), abs=1e-4)
    assert "data:image/png" in result._repr_html_() and "What it learned" in result._repr_html_()


@pytest.mark.slow
def test_an_operation_with_no_layer_trains_into_a_keras_file_and_foresees_bends(lake_survey, tmp_path):
    model = between(last=lambda x: ops.sin(x) * 2)
    result = ghostlap.train(lake_survey, tmp_path / "m.keras", model=model, epochs=1, samples_per_epoch=500)
    frame, from_file, in_memory = (
        lake_survey.recording.frame(9),
        ghostlap.load_model(result),
        ghostlap.load_model(model),
    )
    assert from_file.follow()(frame, 0).bend_ahead > 0
    assert in_memory.follow()(frame, 0) == pytest.approx(from_file.follow()(frame, 0))


@pytest.mark.slow
def test_ones_own_fit_gives_a_model_that_drives_as_it_learned(laps, tmp_path):
    data = ghostlap.dataset(laps, crop_top_px=50, colour="rgb", batch_size=16)
    assert isinstance(data, keras.utils.PyDataset) and data[0][0].shape == (16, *data.input_shape)
    first_labels = data[0][1]
    model = keras.Sequential([keras.Input(data.input_shape), layers.AveragePooling2D(4), *body()])
    model.compile("adam", "mse")
    losses = model.fit(data, validation_data=data.validation, epochs=3, verbose=0).history["val_loss"]
    assert losses[-1] < 0.03 and not np.array_equal(first_labels, data[0][1])

    frame, prepare = road_frame(0.3), Preprocessing(crop_top_px=50, colour="rgb")
    expected = float(model(prepare.to_channels(prepare.crop_and_resize(frame))[None])[0, 0])
    assert ghostlap.Pilot(model).step(frame, 10, 0).steering == pytest.approx(expected, abs=2e-3)

    assert ghostlap.dataset(laps, colour="bgr")[0]
    info = open_model(ghostlap.save_model(model, tmp_path / "model.h5")).info
    assert (info.preprocessing, info.pace_mph) == (prepare, 24.5)


def responsive(shape=SHAPE, gain=0.01):
    """It steers by which side of the picture is brighter."""
    model = keras.Sequential(
        [keras.Input(shape), layers.AveragePooling2D((shape[0], shape[1] // 2)), layers.Flatten(), layers.Dense(1)]
    )
    model.set_weights([gain * np.repeat([[-1.0], [1.0]], 3, axis=0), np.zeros(1)])
    return model


def test_only_the_model_that_was_fitted_gets_a_data_sets_picture_and_frames(laps, tmp_path, caplog):
    data, fitted, stranger = ghostlap.dataset(laps, colour="rgb", crop_top_px=30), responsive(), responsive(gain=1)

    def saved(model, *stated):
        caplog.clear()
        info = open_model(ghostlap.save_model(model, tmp_path / "model.h5", *stated)).info
        return info.preprocessing.colour, len(info.trained_frames), info.preprocessing.in_words in caplog.text

    assert saved(stranger) == ("yuv", 0, True)
    fitted.compile("adam", "mse")
    fitted.fit(data, verbose=0)
    assert saved(fitted) == ("rgb", frames := len(data.info.trained_frames), False) and frames
    # It may have learned from those batches in a loop of the user's own.
    assert saved(stranger) == ("rgb", 0, True)
    assert ghostlap.dataset(laps, colour="bgr")[0]
    with pytest.raises(ghostlap.GhostlapError, match="several data sets"):
        saved(stranger)
    assert saved(stranger, data) == ("rgb", frames, False)


@pytest.mark.parametrize(("shape", "gain"), [(SHAPE, 1e-4), ((160, 320, 3), 1)])
def test_a_picture_that_was_not_stated_is_refused_if_the_steering_is_flat_or_senseless(shape, gain):
    with pytest.raises(ghostlap.GhostlapError, match=r"nothing states its picture\. With rows .* cannot drive"):
        ghostlap.load_model(responsive(shape, gain))


def test_a_strange_keras_model_on_raw_frames_gets_them_unchanged(caplog):
    model, frame = tutorial(), road_frame(0.1)
    assert ghostlap.load_model(model)(frame) == pytest.approx(float(model(np.float32([frame]))[0, 0]), abs=1e-4)
    assert "rows 0 to 160 of the frame at 160x320, in RGB, from 0 to 255" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda laps: ghostlap.train(laps, epoch=1), "Did you mean 'epochs'"),
        (lambda laps: ghostlap.train(laps, epochs=1.5), "whole number"),
        (lambda laps: ghostlap.train(laps, epochs="3"), "whole number"),
        (lambda laps: ghostlap.train(laps, model="pilotnut"), "neither a network's name"),
        (lambda laps: ghostlap.dataset(laps, epochs=3), "does not train"),
        (lambda laps: ghostlap.save_model(lambda frame: 0, "m.h5"), "needs a Keras model"),
    ],
)
def test_a_wrong_call_gets_a_message(call, message, laps):
    with pytest.raises(ghostlap.GhostlapError, match=message):
        call(laps)


def test_importing_ghostlap_loads_no_library_and_every_name_is_there():
    code = "import sys, ghostlap; assert 'numpy' not in sys.modules; ghostlap.train; assert 'keras' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
    assert all(getattr(ghostlap, name).__name__ == name for name in ghostlap.__all__)
