"""Reading other people's files."""

import base64
import contextlib
import json
import marshal
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap.errors import GhostlapError
from ghostlap.foreign.bytecode import read_function
from ghostlap.foreign.steps import NotPlain, in_words, read_arithmetic, stated_preprocessing
from ghostlap.foreign.their_files import open_model
from ghostlap.foreign.upgrading import upgrade_layer
from ghostlap.importing.importer import USUAL_SHAPES, open_networks
from ghostlap.networks.backend import keras
from ghostlap.networks.model_file import load_model

OLD = Path(__file__).parent / "data" / "old_keras"
FUNCTIONS = json.loads((OLD / "functions.json").read_text())
OUTPUTS = json.loads((OLD / "outputs.json").read_text())
PLAIN = {
    "x/127.5 - 1": (1 / 127.5, -1),
    "(x - 128)/128": (1 / 128, -1),
    "-x * (1.0/255) + 1": (-1 / 255, 1),
    "several statements": (2 / 255, -1),
    "a closure": (1 / 255, 0),
    "a default": (1 / 200, 0),
}


def outputs_of(path, lambdas=None):
    [network] = open_networks(path, lambdas or {}, USUAL_SHAPES)
    pictures = np.random.RandomState(0).randint(0, 256, (2, *network.shape)).astype(np.float32)
    outputs = np.ravel(network.model(pictures))
    assert np.ravel([network.steer(picture) for picture in pictures]) == pytest.approx(outputs, abs=1e-3)
    return outputs


def edit_config(path, change):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config["config"])
        file.attrs["model_config"] = json.dumps(config)


@pytest.mark.parametrize("python", FUNCTIONS)
def test_arithmetic_is_read_from_every_pythons_bytecode_and_nothing_else_is(python):
    for name, saved in FUNCTIONS[python].items():
        if name in PLAIN:
            assert read_function(saved, {}) == pytest.approx(PLAIN[name])
        else:
            with pytest.raises(NotPlain):
                read_function(saved, {})


@given(st.sampled_from(sorted(FUNCTIONS)), st.integers(0, 60), st.binary(min_size=1, max_size=4))
def test_damaged_bytecode_is_read_or_refused(python, place, damage):
    code = bytearray(base64.b64decode(FUNCTIONS[python]["x/127.5 - 1"][0]))
    code[place : place + len(damage)] = damage
    with contextlib.suppress(NotPlain):
        assert np.isfinite(read_function(base64.b64encode(code).decode(), {})).all()


@given(
    st.recursive(
        st.sampled_from(["x", "2", "0.5", "255"]),
        lambda part: st.builds("({}{}{})".format, part, st.sampled_from("+-*/"), part),
        max_leaves=6,
    )
)
def test_what_is_read_from_text_or_bytecode_is_what_the_function_does(expression):
    function = eval(f"lambda x: {expression}")
    saved = base64.b64encode(marshal.dumps(function.__code__)).decode()
    for read in (lambda: read_arithmetic(expression), lambda: read_function(saved, {})):
        with contextlib.suppress(NotPlain):
            scale, offset = read()
            assert [scale * x + offset for x in (3.0, 170.0)] == pytest.approx([function(3.0), function(170.0)])


@pytest.mark.parametrize("name", OUTPUTS)
def test_old_files_give_what_their_own_keras_gave(name):
    lambdas = {"prepare": "crop 60:-25, grey, x/255"} if name == "keras2_code.h5" else None
    assert outputs_of(OLD / name, lambdas) == pytest.approx(OUTPUTS[name], abs=2e-4)


def test_an_upgraded_file_is_not_upgraded_again(tmp_path):
    (tmp_path / "again.h5").write_bytes(open_model(OLD / "keras1_theano.h5").content)
    assert outputs_of(tmp_path / "again.h5") == pytest.approx(OUTPUTS["keras1_theano.h5"], abs=2e-4)


@pytest.mark.parametrize(
    ("kind", "config", "expected"),
    [
        ("ReLU", {"max_value": {"type": "ndarray", "value": 6.0}, "dtype": {"class_name": "Policy"}}, [0, 1, 6]),
        ("ThresholdedReLU", {"theta": 2.0}, [0, 0, 9]),
    ],
)
def test_rarer_layers_of_keras_2(kind, config, expected):
    entry = {"class_name": kind, "config": config | {"name": "layer"}}
    upgrade_layer(entry)
    assert list(getattr(keras.layers, entry["class_name"])(**entry["config"])(np.float32([-1, 1, 9]))) == expected


def test_a_small_file_cannot_ask_for_a_vast_layer(tmp_path):
    path = Path(shutil.copy(OLD / "keras2_code.h5", tmp_path))
    edit_config(path, lambda config: config["layers"][-1]["config"].update(units=10**8))
    with pytest.raises(GhostlapError, match="far more than it can be"):
        open_model(path, {"prepare": "none"})


def test_either_half_of_a_pair_opens_it_whatever_its_suffix(tmp_path):
    network = Path(shutil.copy(OLD / "keras1_functional.json", tmp_path / "model.json"))
    with pytest.raises(GhostlapError, match="no HDF5 file beside it"):
        open_model(network)
    shutil.copy(OLD / "keras1_functional.h5", tmp_path / "weights.keras")
    shutil.copy(OLD / "keras2_nested.h5", tmp_path / "model.imported.h5")
    network.write_text(network.read_text(), encoding="utf-8-sig")
    assert outputs_of(network) == pytest.approx(OUTPUTS["keras1_functional.h5"], abs=2e-4)


@pytest.mark.parametrize("name", ["model.h5", "model.keras", "model.weights.h5"])
def test_keras_3_files_with_a_lambda(tmp_path, name):
    top, layers = 255.0, keras.layers
    picture = keras.Input((20, 30, 3))
    scaled = layers.Lambda(lambda x, middle=0.5: x / top - middle, name="mine")(picture)
    model = keras.Model(picture, layers.Dense(1)(layers.Flatten()(layers.Conv2D(2, 3)(scaled))))
    (tmp_path / "model.json").write_text(model.to_json())
    (model.save_weights if "weights" in name else model.save)(tmp_path / name)
    expected = np.ravel(model(np.random.RandomState(0).randint(0, 256, (2, 20, 30, 3)).astype(np.float32)))
    assert outputs_of(tmp_path / name) == pytest.approx(expected, abs=1e-4)
    assert outputs_of(tmp_path / name, {"mine": "x/255, x - 0.5"}) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", [(160, 320, 3), (66, 200, 3)])
def test_a_file_with_no_input_shape_gets_the_one_that_its_weights_fit(tmp_path, shape):
    layers = keras.layers
    keras.Sequential([keras.Input(shape), layers.AveragePooling2D(9), layers.Flatten(), layers.Dense(1)]).save(
        tmp_path / "m.h5"
    )
    edit_config(tmp_path / "m.h5", lambda config: (config["layers"].pop(0), config.pop("build_input_shape")))
    [network] = open_networks(tmp_path / "m.h5", {}, USUAL_SHAPES)
    assert network.shape == shape and not open_model(tmp_path / "m.h5").shape_is_stored


def test_a_lambda_that_would_act_is_named_and_never_run(tmp_path):
    path, witness = Path(shutil.copy(OLD / "keras2_code.h5", tmp_path)), tmp_path / "ran"
    code = compile(f"lambda x: open({str(witness)!r}, 'w') and x", "", "eval").co_consts[0]
    saved = [base64.b64encode(marshal.dumps(code)).decode(), None, None]
    edit_config(path, lambda config: config["layers"][0]["config"].update(function=saved))
    with pytest.raises(GhostlapError, match='--lambda "prepare='):
        open_model(path)
    with pytest.raises(GhostlapError, match="no layer 'other'"):
        open_model(path, {"other": "none"})
    load_model(open_model(path, {"prepare": "crop 60:-25, grey"}))
    assert not witness.exists()


def test_links_are_not_followed_from_a_file_of_weights_either(tmp_path):
    for suffix in (".h5", ".json"):
        shutil.copy(OLD / f"keras1_functional{suffix}", tmp_path / f"model{suffix}")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file["extra"] = h5py.ExternalLink(str(OLD / "keras2_code.h5"), "/")
    with pytest.raises(GhostlapError, match="points to data elsewhere"):
        open_model(tmp_path / "model.json")


def test_files_that_are_no_model(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["pictures"] = np.zeros(3)
    with h5py.File(tmp_path / "bomb.h5", "w") as file:
        file.create_dataset("model_weights", (10**6, 10**4), "f", chunks=True)
    with (tmp_path / "huge.h5").open("wb") as file:
        file.truncate(2 * 10**9)
    (tmp_path / "settings.json").write_text('{"epochs": 3}')
    causes = {
        "data.h5": "no Keras model",
        "bomb.h5": "unpacks to over",
        "huge.h5": "limit",
        "settings.json": "not a Keras",
    }
    for name, cause in causes.items():
        with pytest.raises(GhostlapError, match=cause):
            open_model(tmp_path / name)


@pytest.mark.parametrize(
    "text", ["rgb", "crop 50:140, old-yuv, blur 3, resize 66x200, area, x/127.5-1", "crop 70:135, grey"]
)
def test_a_printed_recipe_can_be_typed_back(text):
    assert in_words(stated_preprocessing(text, None)) == text


@pytest.mark.parametrize(
    "text", ["hsv", "x*x", "crop 135:60", "yuv, rgb", "resize 66x200, crop 10:60", "x/255, yuv", "x/0", ""]
)
def test_a_recipe_that_cannot_be_followed_is_refused(text):
    with pytest.raises(GhostlapError):
        stated_preprocessing(text, None)
