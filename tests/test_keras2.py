"""An .h5 file opens in a real Keras 2.15, and steers as in Keras 3 or is refused."""

import json
import os
import shutil
import subprocess

import cv2
import h5py
import numpy as np
import pytest

import ghostlap
from ghostlap.networks.backend import keras
from ghostlap.networks.keras2 import COMMON_ACTIVATIONS, COMMON_LAYERS
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.saving import save_model
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.sim.wire import SimulatorWire
from tests.helpers import ROOT, ask, road_frame

pytestmark = pytest.mark.filterwarnings("ignore:Argument `alpha` is deprecated")
layers = keras.layers
FRAMES = np.array([road_frame(steering) for steering in (-0.5, 0.0, 0.5)])
# The course's script needs these old releases of the socket libraries.
PACKAGES = ["tensorflow==2.15.*", "python-socketio==4.6.1", "python-engineio==3.13.2", "eventlet", "pillow"]
STEER_EACH = """
import json, pathlib, keras, numpy
answers = {}
for path in pathlib.Path().glob("*.h5"):
    try:
        answers[path.stem] = keras.models.load_model(path)(numpy.load("frames.npy")).numpy().ravel().tolist()
    except (TypeError, ValueError) as error:
        answers[path.stem] = str(error)
print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def keras_2(tmp_path_factory):
    """The Python of an environment with TensorFlow 2.15, and no ghostlap."""
    if not shutil.which("uv"):
        pytest.skip("uv is not on PATH")
    environment = tmp_path_factory.mktemp("keras2")
    subprocess.run(["uv", "venv", "--quiet", "--no-project", "--python", "3.11", environment], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--no-config", "--python", environment, *PACKAGES], check=True)
    yield [shutil.which("python", path=environment / ("Scripts" if os.name == "nt" else "bin")), "-I"]
    shutil.rmtree(environment)


def through(tensor, *steps):
    for step in steps:
        tensor = step(tensor)
    return tensor


def every_layer(picture):
    maps = through(
        picture,
        layers.Cropping2D(1),
        layers.ZeroPadding2D(1),
        layers.Resizing(16, 32),
        layers.Normalization(mean=[0.1, 0.0, -0.1], variance=[0.5, 0.2, 0.1]),
        layers.GaussianNoise(0.1),
        layers.Conv2D(4, 3, kernel_regularizer="l2"),
        layers.BatchNormalization(),
        layers.LeakyReLU(0.1),
        layers.DepthwiseConv2D(3, padding="same"),
        layers.PReLU(),
        layers.SeparableConv2D(4, 3, strides=2, padding="same"),
        layers.ELU(0.5),
        layers.SpatialDropout2D(0.2),
    )
    pooled = [layers.MaxPooling2D()(maps), layers.AveragePooling2D(2)(maps)]
    merges = (layers.Add, layers.Subtract, layers.Multiply, layers.Average, layers.Maximum, layers.Minimum)
    maps = layers.Concatenate()([merge()(pooled) for merge in merges])
    flat = through(maps, layers.Permute((2, 1, 3)), layers.Reshape((-1, 2)), layers.Flatten(), layers.Dropout(0.5))
    features = layers.Concatenate()([flat, layers.GlobalMaxPooling2D()(maps), layers.GlobalAveragePooling2D()(maps)])
    return through(
        features, layers.LayerNormalization(), layers.ReLU(2.0, 0.1), layers.Rescaling(0.3), layers.Identity()
    )


def every_activation(picture):
    flat = through(picture, layers.AveragePooling2D(16), layers.Flatten())
    return layers.Concatenate()([layers.Activation(name)(layers.Dense(3)(flat)) for name in COMMON_ACTIVATIONS])


def inner_models(picture):
    given = keras.Input(picture.shape[1:])
    backbone = keras.Model(given, through(given, layers.Conv2D(3, 5, strides=8), layers.BatchNormalization()))
    backbone.trainable = False
    head = keras.Sequential([layers.BatchNormalization(), layers.Flatten(), layers.Dense(4, "tanh")])
    return head(backbone(picture))


def saved(path, features_of):
    """Returns its steering. No weight keeps its first value, so any that are mixed up change the answer."""
    keras.utils.set_random_seed(0)
    picture = keras.Input(Preprocessing().input_shape)
    network = keras.Model(picture, layers.Dense(1)(features_of(picture)))
    rng = np.random.default_rng(0)
    network.set_weights([each + rng.uniform(0, 0.1, each.shape) for each in network.get_weights()])
    save_model(network, path, ModelInfo("mine", Preprocessing()))
    return np.ravel(keras.models.load_model(path)(np.float32(FRAMES)))


def test_the_networks_here_have_every_common_layer_in_the_older_form(tmp_path):
    text = ""
    for features_of in (every_layer, every_activation):
        saved(tmp_path / "model.h5", features_of)
        with h5py.File(tmp_path / "model.h5") as file:
            text += file.attrs["model_config"]
    assert {name for name in COMMON_LAYERS if f'"class_name": "{name}"' not in text} == set()
    assert "keras_history" not in text


def test_a_file_with_inner_models_drives(tmp_path):
    steering = saved(tmp_path / "model.h5", inner_models)
    model = ghostlap.load_model(tmp_path / "model.h5")
    assert [model(frame) for frame in FRAMES] == pytest.approx(steering, abs=0.01)


@pytest.mark.slow
def test_keras_2_steers_alike_or_refuses(keras_2, tmp_path):
    alike = {"layers": every_layer, "activations": every_activation, "inner": inner_models}
    refused = {
        "hard_sigmoid": lambda picture: layers.Dense(2, "hard_sigmoid")(layers.Flatten()(picture)),
        "antialias": lambda picture: layers.Flatten()(layers.Resizing(4, 4, antialias=True)(picture)),
    }
    expected = {name: saved(tmp_path / f"{name}.h5", each) for name, each in (alike | refused).items()}
    np.save(tmp_path / "frames.npy", FRAMES)
    answers = json.loads(subprocess.check_output([*keras_2, "-c", STEER_EACH], cwd=tmp_path))
    for name in alike:
        assert np.ptp(expected[name]) > 1e-3
        assert answers[name] == pytest.approx(expected[name], rel=1e-4, abs=1e-4), name
    assert "batch_shape" in answers["hard_sigmoid"] and "antialias" in answers["antialias"]


@pytest.mark.slow
def test_the_courses_script_drives_a_default_model_in_keras_2(keras_2, laps, tmp_path):
    path = ghostlap.train(laps, tmp_path / "model.h5", epochs=1).path
    jpegs = [cv2.imencode(".jpg", frame[..., ::-1])[1] for frame in FRAMES]
    seen = np.float32([cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB) for jpeg in jpegs])
    expected = np.ravel(keras.models.load_model(path)(seen))
    command = [*keras_2, ROOT / "tests" / "course_drive.py", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            version, port = process.stdout.readline().split()
            with SimulatorWire(int(port)) as wire:
                steering = [ask(wire, jpeg.tobytes()).steering for jpeg in jpegs]
        finally:
            process.kill()
    assert version == "2.15.0" and np.ptp(expected) > 0.01
    assert steering == pytest.approx(expected, abs=1e-3)
