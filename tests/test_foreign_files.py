"""Reading other people's files."""

import base64
import gzip
import json
import marshal
import pickle
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from ghostlap.errors import GhostlapError
from ghostlap.importing import ImportOptions, open_model
from ghostlap.importing.importer import USUAL_SHAPES
from ghostlap.importing.reading import checked_file, read_stored
from ghostlap.importing.their_networks import open_networks
from ghostlap.importing.upgrading import upgrade_layer
from ghostlap.networks.backend import keras
from ghostlap.networks.saving import load_keras

OLD = Path(__file__).parent / "data" / "old_keras"
OUTPUTS = json.loads((OLD / "outputs.json").read_text())


def outputs_of(path, lambdas=None):
    [network] = open_networks(read_stored(path), lambdas or {}, USUAL_SHAPES)
    pictures = np.random.RandomState(0).randint(0, 256, (2, *network.shape)).astype(np.float32)
    return np.ravel([network.outputs(picture) for picture in pictures])


def edit_config(path, change):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config["config"])
        file.attrs["model_config"] = json.dumps(config)


@pytest.mark.parametrize("name", OUTPUTS)
def test_old_files_give_what_their_own_keras_gave(name):
    assert outputs_of(OLD / name) == pytest.approx(OUTPUTS[name], abs=2e-4)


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
        open_model(path, ImportOptions(lambdas={"prepare": "none"}))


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
    [network] = open_networks(read_stored(tmp_path / "m.h5"), {}, USUAL_SHAPES)
    assert network.shape == shape and not open_model(tmp_path / "m.h5").shape_is_stored


def test_a_lambda_that_would_act_is_named_and_never_run(tmp_path):
    path, witness = Path(shutil.copy(OLD / "keras2_code.h5", tmp_path)), tmp_path / "ran"
    code = compile(f"lambda x: open({str(witness)!r}, 'w') and x", "", "eval").co_consts[0]
    saved = [base64.b64encode(marshal.dumps(code)).decode(), None, None]
    edit_config(path, lambda config: config["layers"][0]["config"].update(function=saved))
    with pytest.raises(GhostlapError, match='--lambda "prepare='):
        open_model(path)
    with pytest.raises(GhostlapError, match="no layer 'other'"):
        open_model(path, ImportOptions(lambdas={"other": "none"}))
    load_keras(checked_file(read_stored(path), {"prepare": "crop 60:-25, grey"}))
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
    ("name", "content", "words"),
    [
        (
            "model.h5",
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
            "Git LFS pointer.*git lfs pull",
        ),
        ("model.h5", b"\n\n<!DOCTYPE html>\n<html>class_name", "saved web page.*Download raw file"),
        ("model.json", b'{"payload":{"rawLines":["class_name"]}}', "saved web page"),
        ("model.json", b'{"format": "layers-model", "modelTopology": {"class_name": "Sequential"}}', "TensorFlow.js"),
        ("model.bin", b"\x1c\0\0\0TFL3", "LiteRT.*tf2onnx"),
        ("model.ckpt.data-00000-of-00001", b"\x01\x02", "TensorFlow checkpoint"),
        ("model.ckpt.meta", b"\n\x02", "TensorFlow checkpoint"),
        ("checkpoint", b'model_checkpoint_path: "model.ckpt"', "TensorFlow checkpoint"),
        ("frozen.pb", b"\n\x02", "frozen TensorFlow graph"),
        ("model.p", pickle.dumps([1]), "pickle"),
        ("model.safetensors", b'\x10\0\0\0\0\0\0\0{"a"', "safetensors"),
        ("model.h5", gzip.compress(b"x"), "archive"),
        ("model.h5", b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_other_file_is_named_for_what_it_is(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(GhostlapError, match=words):
        open_model(tmp_path / name)


def test_a_checkpoint_is_known_by_its_folder_or_the_start_of_its_files_names(tmp_path):
    (tmp_path / "model.ckpt.index").write_bytes(b"\0\0")
    for path in (tmp_path / "model.ckpt", tmp_path):
        with pytest.raises(GhostlapError, match="TensorFlow checkpoint"):
            open_model(path)


def test_a_pointer_is_named_when_it_is_only_part_of_a_model(tmp_path):
    folder = Path(shutil.copytree(OLD / "keras2_saved_model", tmp_path / "mine"))
    network = shutil.copy(OLD / "keras1_functional.json", tmp_path / "model.json")
    for named, part in ((folder, folder / "variables" / "variables.index"), (network, tmp_path / "model.h5")):
        part.write_text("version https://git-lfs.github.com/spec/v1\n")
        with pytest.raises(GhostlapError, match="Git LFS pointer"):
            open_model(named)


class Acts:
    def __init__(self, witness):
        self.witness = witness

    def __reduce__(self):
        return open, (str(self.witness), "w")


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    ("keys", "line"),
    [
        (["conv.weight"], 'map_location="cpu", weights_only=True))'),
        (
            ["optimizer_state_dict", "state", "model_state_dict", "conv.weight", "net_loss"],
            'weights_only=True)["model_state_dict"])',
        ),
        (["training", "_parameters", "model"], "weights_only=False)  #"),
    ],
)
def test_a_pytorch_file_is_never_unpickled_and_gets_the_lines_that_suit_it(keys, line, is_zip, tmp_path):
    path, pickled = tmp_path / "net.pth", pickle.dumps(dict.fromkeys(keys, Acts(tmp_path / "ran")), 2)
    if is_zip:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("net/data.pkl", pickled)
    else:
        path.write_bytes(b"".join(pickle.dumps(each, 2) for each in (0x1950A86A20F9469CFC6C, 1001, {})) + pickled)
    with pytest.raises(GhostlapError, match="PyTorch") as refusal:
        open_model(path)
    assert line in str(refusal.value) and "torch.onnx.export" in str(refusal.value) and not (tmp_path / "ran").exists()


def test_a_saved_model_opens_by_any_of_its_names_and_its_graph_is_not_read(tmp_path):
    folder = Path(shutil.copytree(OLD / "keras2_saved_model", tmp_path / "mine"))
    (folder / "saved_model.pb").write_bytes(b"no graph")
    assert len({open_model(path).sha256 for path in (folder, folder / "saved_model.pb", tmp_path)}) == 1
    (folder / "variables" / "variables.data-00000-of-00001").write_bytes(b"cut")
    with pytest.raises(GhostlapError, match="variables are damaged"):
        open_model(folder)
    (folder / "keras_metadata.pb").write_bytes(b"")
    with pytest.raises(GhostlapError, match="no list of Keras layers"):
        open_model(folder)


def test_names_with_a_slash_stay_apart(tmp_path):
    layers, picture = keras.layers, keras.Input((4, 4, 3))
    sides = [layers.Dense(2, name=name)(layers.Flatten()(picture)) for name in ("aSLASHb", "a_b")]
    (model := keras.Model(picture, layers.Dense(1)(layers.Subtract()(sides)))).save(path := tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace("SLASH", "/")
    expected = np.ravel(model(np.random.RandomState(0).randint(0, 256, (2, 4, 4, 3)).astype(np.float32)))
    assert outputs_of(path) == pytest.approx(expected, abs=1e-2)


def dense_network(*units):
    layers = keras.layers
    return keras.Sequential([keras.Input((16, 16, 3)), layers.Flatten(), *map(layers.Dense, units)])


@pytest.mark.parametrize("weights", ["model.h5", "model.weights.h5"])
@pytest.mark.parametrize("units", [(4, 4, 1), (5, 1), (2000, 2000, 1)], ids=["more layers", "wider", "far wider"])
def test_a_network_and_weights_load_together_only_if_they_belong_together(tmp_path, weights, units):
    saved = dense_network(4, 1)
    (saved.save if weights == "model.h5" else saved.save_weights)(tmp_path / weights)
    (network := tmp_path / "model.json").write_text(saved.to_json())
    pictures = np.random.RandomState(0).randint(0, 256, (2, 16, 16, 3)).astype(np.float32)
    assert outputs_of(network) == pytest.approx(np.ravel(saved(pictures)), rel=1e-3)
    network.write_text(dense_network(*units).to_json())
    with pytest.raises(GhostlapError, match=f"it and {weights} are of different networks") as refusal:
        outputs_of(network)
    assert "--lambda" not in str(refusal.value)
