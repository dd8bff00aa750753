import json
import os
import random
import shutil
import subprocess
import sys
import zipfile
from contextlib import suppress
from dataclasses import FrozenInstanceError
from pathlib import Path

import h5py
import numpy as np
import pytest

from ghostlap import pilot
from ghostlap.cli import run_command
from ghostlap.errors import BrokenInstall, GhostlapError
from ghostlap.files import CACHE_VARIABLE
from ghostlap.importing import open_model
from ghostlap.networks import guards
from ghostlap.networks.backend import keras
from ghostlap.networks.compiling import compile_model
from ghostlap.networks.saving import load_keras, with_preprocessing
from ghostlap.pilot import load_model
from ghostlap.samples.preprocessing import IMAGENET, Preprocessing
from tests.helpers import ROOT, SEQUENCE_MODEL, SHARED, TINY_MODEL, needs_shared, road_frame, run_script, script

layers, ops = keras.layers, keras.ops
# The steering and the bend ahead on three roads, as the version that wrote each file gave them.
STEERED = {
    1: [[-0.60508, 0.09766], [-0.25936, 0.16539], [-0.42334, 0.27891]],
    2: [[-0.24018, 0.37812], [-0.69122, 0.39121], [0.74765, 0.64942]],
}
STEERED_IN_FORMAT_3 = [0.20658, 0.20017, -0.14978]


def saved(path, middle):
    """A model of the raw frame, with those layers between a shrunken picture and the steering."""
    frame = keras.Input((160, 320, 3))
    picture = layers.Rescaling(1 / 255)(layers.AveragePooling2D(20)(frame))
    model = keras.Model(frame, layers.Dense(1, "tanh")(layers.GlobalAveragePooling1D()(rows(middle(picture)))))
    model.save(path)
    return model


def rows(tensor):
    return layers.Reshape((-1, tensor.shape[-1]))(tensor)


def edit_layers(path, change):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change({each["name"]: each for each in guards.dicts_in(config) if "trainable" in each})
        file.attrs["model_config"] = json.dumps(config)


@pytest.fixture
def copy(tmp_path):
    return shutil.copy(TINY_MODEL, tmp_path / "model.h5")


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
    file = open_model(TINY_MODEL.with_suffix(suffix))
    assert (file.info.pace_mph, file.info.preprocessing.crop_top_px, list(file.info.trained_frames)) == (21, 50, [7, 9])
    assert file.info.bend_head == (1, 0, 0, 0.25)
    # Its weights add up the mean Y, U and V of the cropped frame.
    steering = load_keras(file).predict_on_batch(np.full((1, 160, 320, 3), 204))[0, 0]
    assert steering == pytest.approx((204 + 128 + 128) / 255 - 1.5, abs=1e-4)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_format_2_opens_whole(suffix):
    file = open_model(SEQUENCE_MODEL.with_suffix(suffix))
    assert (file.info.window.steps, file.info.window.interval_s, file.info.data_set.name) == (3, 0.1, "simulator")
    assert (file.info.pace_mph, list(file.info.trained_frames), file.info.preprocessing.colour) == (21, [7, 9], "grey")
    # It gives the newest picture's mean, less the oldest's.
    pictures = np.ones((1, 3, 32, 32, 1)) * np.reshape([0.1, 0.7, 0.4], (3, 1, 1, 1))
    assert load_keras(file).predict_on_batch(pictures)[0, -1, 0] == pytest.approx(0.3, abs=1e-5)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("version", STEERED)
def test_older_files_steer_as_they_did(version, suffix):
    follow = pilot.load_model(TINY_MODEL.with_name(f"format-{version}-steers{suffix}")).follow()
    answers = np.array([follow(road_frame(bend), 0.0)[:2] for bend in (-0.6, 0, 0.6)])
    assert answers == pytest.approx(np.array(STEERED[version]), abs=1e-4)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_format_3_opens_whole_and_steers_as_it_did_here_and_in_plain_keras(suffix):
    path, frames = TINY_MODEL.with_name(f"format-3-steers{suffix}"), [road_frame(bend) for bend in (-0.6, 0, 0.6)]
    model = pilot.load_model(path)
    it = model.info.preprocessing
    assert (it.colour, it.channel, it.colour_first, it.crop_left_px, it.crop_right_px) == ("hsv", 1, True, 10, 30)
    assert [model(frame) for frame in frames] == pytest.approx(STEERED_IN_FORMAT_3, abs=1e-4)
    in_keras = np.ravel(keras.models.load_model(path)(np.float32(frames)))
    assert in_keras == pytest.approx(STEERED_IN_FORMAT_3, abs=1e-4)


NETWORKS = {
    "nested": lambda x: keras.Sequential([layers.Conv2D(4, 3), layers.BatchNormalization(), layers.Dropout(0.5)])(x),
    "lstm": lambda x: layers.Bidirectional(layers.LSTM(4, dropout=0.2, return_sequences=True))(rows(x)),
    "attention": lambda x: rows(x) + layers.MultiHeadAttention(2, 4)(rows(x), layers.LayerNormalization()(rows(x))),
    "operations": lambda x: ops.mean(keras.activations.relu(x * 2.0 - 0.5)[:, 2:] / 3, axis=1),
    "random": lambda x: layers.RandomFlip()(layers.GaussianNoise(0.3)(x)),
    "mixed precision": lambda x: layers.Conv2D(4, 3, dtype="mixed_float16")(x),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_built_in_layers_compile_here_and_steer_as_in_keras(name, tmp_path, monkeypatch):
    keras.utils.set_random_seed(0)
    model, frames = saved(tmp_path / "model.keras", NETWORKS[name]), [road_frame(-0.5), road_frame(0.5) // 2]
    monkeypatch.delattr(subprocess, "run")
    state, compiled = random.getstate(), pilot.load_model(tmp_path / "model.keras")
    assert random.getstate() == state
    expected = np.ravel(model(np.float32(frames), training=False))
    assert [compiled(frame) for frame in frames] == pytest.approx(expected, abs=1e-3) and np.ptp(expected) > 4e-3


def test_a_function_keeps_the_pace_of_the_model_that_it_calls_and_no_model_can_be_changed():
    inner = load_model(TINY_MODEL)
    wrapped = load_model(lambda frame: inner(frame) / 2)
    assert wrapped(road_frame(0.2)) == inner(road_frame(0.2)) / 2
    assert (wrapped.pace_mph, wrapped.named_as, inner.named_as) == (21, (), (TINY_MODEL,))
    with pytest.raises(FrozenInstanceError):
        inner.named_as = ()


def test_what_cannot_be_compiled_is_named():
    shrink = layers.Resizing(4, 4, interpolation="bicubic", name="shrink")
    model = keras.Sequential([keras.Input((66, 200, 3)), shrink, layers.Flatten(), layers.Dense(1)])
    with pytest.raises(GhostlapError, match=r"Cannot use your Keras model: .*ResizeBicubic at .*shrink"):
        pilot.load_model(model)


def test_compiling_writes_no_saved_model_and_bears_any_folder_name(tmp_path, monkeypatch):
    (folder := tmp_path / "Zoë 车").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setenv(CACHE_VARIABLE, str(folder / "cache"))
    made = []
    monkeypatch.setattr(sys.modules["tensorflow.python.lib.io.file_io"], "recursive_create_dir_v2", made.append)
    path, lines = TINY_MODEL.with_name("format-2-steers.h5"), []
    steering = [load_model(path, lines.append)(road_frame(0.6)) for _ in range(2)]
    assert steering == pytest.approx([STEERED[2][2][0]] * 2, abs=1e-4) and len(lines) == 1 and not made


def test_a_cache_that_cannot_be_written_costs_only_time(copy, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(copy / "cache"))
    assert load_model(copy)(np.full((160, 320, 3), 204)) == pytest.approx(460 / 255 - 1.5, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("package", "model"), [("tensorflow", "format-1.h5"), ("xdis", "old_keras/keras2_code.h5")])
def test_a_broken_library_is_not_blamed_on_the_file(package, model, tmp_path):
    (tmp_path / f"{package}.py").write_text("raise AttributeError('half installed')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), CACHE_VARIABLE: str(tmp_path)}
    [line] = run_script("drive", TINY_MODEL.parent / model, "--port", 0, env=environment).stderr.splitlines()
    assert "half installed" in line and Path(model).name not in line


def test_a_broken_install_passes_through_compiling(monkeypatch):
    def fail(*_):
        raise BrokenInstall("no runtime")

    monkeypatch.setattr("ghostlap.networks.litert.LiteRtNetwork.load", fail)
    with pytest.raises(BrokenInstall, match=r"^no runtime$"):
        compile_model(open_model(TINY_MODEL))


def test_a_warm_start_leaves_tensorflow_unimported():
    expected = load_model(TINY_MODEL)(np.zeros((160, 320, 3)))
    code = (
        "import sys, numpy, ghostlap.cli.drive; from ghostlap.pilot import load_model\n"
        "print(load_model(sys.argv[1], print)(numpy.zeros((160, 320, 3))), {'tensorflow', 'keras'} & {*sys.modules})"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, TINY_MODEL], cwd=ROOT, text=True) == f"{expected} set()\n"
    )


def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    expected, cache = load_model(TINY_MODEL)(road_frame(0.2)), Path(os.environ[CACHE_VARIABLE])
    (tmp_path / "compiled").mkdir()
    for entry in cache.glob("compiled/*"):
        (tmp_path / "compiled" / entry.name).write_bytes(entry.read_bytes()[:-9] + b"bit rot!!")
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    lines = []
    assert load_model(TINY_MODEL, lines.append)(road_frame(0.2)) == expected
    assert "Compiling" in lines[0]


def test_an_export_that_differs_from_keras_is_refused(monkeypatch):
    monkeypatch.setattr("ghostlap.networks.litert.LiteRtNetwork.run", lambda *_: [0.9])
    with pytest.raises(GhostlapError, match="steers differently"):
        compile_model(open_model(TINY_MODEL))


def test_a_newer_format_asks_for_an_upgrade(copy):
    with h5py.File(copy, "r+") as file:
        file.attrs["ghostlap"] = json.dumps({"format_version": 99})
    with pytest.raises(GhostlapError, match="Upgrade ghostlap"):
        open_model(copy)


def test_links_to_other_files_are_not_followed(copy):
    with h5py.File(copy, "r+") as file:
        file["model_weights/extra"] = h5py.ExternalLink(str(TINY_MODEL), "/")
    with pytest.raises(GhostlapError, match="points to data elsewhere"):
        open_model(copy)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_code_in_a_model_is_refused(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    keras.Sequential([keras.Input((160, 320, 3)), keras.layers.Lambda(lambda x: abs(x), name="mine")]).save(path)
    with pytest.raises(GhostlapError, match="never runs code"):
        load_model(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "does not exist"), (b"", "is empty"), (TINY_MODEL.read_bytes()[:3000], "cut off")],
    ids=["missing", "empty", "cut"],
)
def test_a_bad_model_gets_one_line(tmp_path, capsys, content, cause):
    if content is not None:
        (tmp_path / "model.h5").write_bytes(content)
    assert run_command("drive", [str(tmp_path / "model.h5"), "--port", "0"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("module", "kind", "config"),
    [
        ("keras.src.ops.numpy", "KerasTensor", {}),
        ("keras.src.ops.numpy", "backend", {}),
        ("keras.src.ops.numpy", "function", "mean"),
        ("keras.src.ops.numpy.backend", "Mean", {}),
        ("keras.src.ops.core", "WhileLoop", {}),
        ("keras.src.ops.function", "Function", {}),
        ("keras.utils", "function", "get_file"),
        ("keras", "utils.get_file", {}),
        ("keras_hub", "Dense", {}),
        ("keras.layers", "Lambda", {}),
        (None, "MyLayer", {}),
    ],
)
def test_only_layers_and_operations_of_keras_pass_the_guard(module, kind, config):
    guards.refuse_code({"layers": [{"module": "keras.src.ops.numpy", "class_name": "Mean", "config": {}}]})
    with pytest.raises(GhostlapError, match="never runs code"):
        guards.refuse_code({"layers": [{"module": module, "class_name": kind, "config": config}]})


@pytest.mark.parametrize("family", ["numpy", "nn", "math", "image", "linalg", "einops", "core"])
def test_every_name_that_passes_as_an_operation_is_one(family):
    module, passed = f"keras.src.ops.{family}", []
    for name, value in vars(sys.modules[module]).items():
        with suppress(GhostlapError):
            guards.refuse_code({"layers": [{"module": module, "class_name": name, "config": {}}]})
            passed.append(value)
    assert passed and all(issubclass(each, keras.Operation) for each in passed)


def twice_over(depth):
    given = keras.Input((8, 16, 3))
    inner = twice_over(depth - 1) if depth else layers.ReLU()
    return keras.Model(given, layers.Add()([inner(given), inner(given)]))


VAST = {
    "padding": (lambda x: layers.ZeroPadding2D(40_000)(x), "values at once"),
    "nested": (lambda x: keras.Sequential([layers.UpSampling2D(100), layers.UpSampling2D(100)])(x), "values at once"),
    "scores": (lambda x: layers.Attention()([steps := rows(layers.Resizing(400, 400)(x)), steps]), "values at once"),
    "operation": (lambda x: ops.tile(x, (1, 9000, 9000, 1)), "values at once"),
    "work": (lambda x: layers.MaxPooling2D(1000, strides=1)(layers.Resizing(2000, 2000)(x)), "multiplications"),
    "total": (
        lambda x: keras.Sequential([layers.Resizing(4000, 4000), *(layers.ReLU() for _ in range(12))])(x),
        "values for one frame",
    ),
}


@pytest.mark.parametrize("name", VAST)
def test_vast_tensors_are_refused_before_any_is_made(name, tmp_path, monkeypatch):
    saved(tmp_path / "model.keras", VAST[name][0])
    monkeypatch.delattr("ghostlap.networks.compiling.probes_for")
    with pytest.raises(GhostlapError, match=VAST[name][1]):
        load_model(tmp_path / "model.keras")


def test_endless_networks_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(guards, "MAX_LAYER_CALLS", 40)
    saved(tmp_path / "shared.keras", twice_over(4))
    saved(tmp_path / "unrolled.keras", lambda x: layers.SimpleRNN(2, unroll=True)(rows(x)))
    for refuse, name in ((open_model, "shared.keras"), (load_model, "unrolled.keras")):
        with pytest.raises(GhostlapError, match="runs over 40 layers"):
            refuse(tmp_path / name)


def test_small_files_that_unpack_to_much_are_refused(copy, tmp_path):
    with h5py.File(copy, "r+") as file:
        file.create_dataset("sparse", (200, 10**6), "f", chunks=True)
    with h5py.File(chunked := shutil.copy(TINY_MODEL, tmp_path / "chunked.h5"), "r+") as file:
        file.create_dataset("one", (1,), "f", maxshape=(None,), chunks=(10**8,))
    with zipfile.ZipFile(packed := shutil.copy(TINY_MODEL.with_suffix(".keras"), tmp_path), "a") as archive:
        archive.writestr("assets/zeros", bytes(60_000_000), zipfile.ZIP_DEFLATED)
    for path in (copy, chunked, packed):
        with pytest.raises(GhostlapError, match="unpacks to over"):
            open_model(path)


def refusal_under_a_memory_cap(*arguments):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the cap")
    capped = ["sh", "-c", 'ulimit -d 2000000 && exec "$@"', "sh", *script(*arguments)]
    [line] = subprocess.run(capped, capture_output=True, text=True, timeout=120).stderr.splitlines()
    return line


@needs_shared
@pytest.mark.parametrize("name", ["vast_kernel.h5", "vast_upsampling.h5"])
def test_sizes_that_are_stated_outright_are_refused_at_once(name):
    assert "far more than it can be" in refusal_under_a_memory_cap("drive", SHARED / "faults" / name, "--port", 0)


@pytest.mark.slow
def test_vast_weights_and_tensors_are_refused_under_a_memory_cap(tmp_path):
    saved(
        weights := tmp_path / "weights.h5",
        lambda x: layers.Dense(9)(layers.Flatten()(layers.Resizing(2, 2, name="r")(x))),
    )
    saved(tensors := tmp_path / "tensors.h5", VAST["padding"][0])
    edit_layers(weights, lambda configs: configs["r"].update(height=20_000, width=20_000))
    assert "more weights than the file holds" in refusal_under_a_memory_cap("drive", weights, "--port", 0)
    assert "more weights than the file holds" in refusal_under_a_memory_cap("model", weights)
    assert "values at once" in refusal_under_a_memory_cap("model", tensors, "--import", "-o", tmp_path / "out.h5")


def test_model_summarises_a_network_and_a_file(capsys):
    assert run_command("model", []) == run_command("model", [str(TINY_MODEL)]) == 0
    printed = capsys.readouterr().out
    assert "252,219" in printed and '"crop_top_px": 50' in printed
