"""ONNX models: driving, importing and exporting them, and files that would read or run something."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

import ghostlap
from ghostlap.cli import run_command
from ghostlap.errors import BrokenInstall, GhostlapError
from ghostlap.importing import ImportOptions, open_model
from ghostlap.importing.projects import weights_digest
from ghostlap.networks.backend import keras
from ghostlap.networks.saving import count_parameters
from tests.helpers import LAKE_MODEL, SEQUENCE_MODEL, road_frame
from tests.scripts import drive_script, write_files

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
node = onnx.helper.make_node


def write(path, nodes, shape, weights, change=lambda _: None):
    value = onnx.helper.make_tensor_value_info
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = onnx.helper.make_graph(nodes, "theirs", [value("x", 1, shape)], [value("y", 1, [1, 1])], tensors)
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    change(model)
    path.write_bytes(model.SerializeToString())
    return path


def follower(path, height, width, channels_first, gain=1.0, **options):
    """It steers toward the side with more blue, which on the drawn frames is the road's."""
    kernel = np.zeros((height, width, 3), np.float32)
    kernel[-height * 5 // 8 :, :, 2] = np.linspace(-1, 1, width) * gain * 14 / (height * width)
    kernel = kernel.transpose(2, 0, 1) if channels_first else kernel
    nodes = [node("Flatten", ["x"], ["flat"]), node("MatMul", ["flat", "kernel"], ["y"])]
    return write(path, nodes, ["batch", *kernel.shape], {"kernel": kernel.reshape(-1, 1)}, **options)


@pytest.mark.parametrize("channels_first", [True, False])
def test_one_that_takes_the_raw_frame_drives_as_it_is(channels_first, tmp_path):
    model = ghostlap.load_model(follower(tmp_path / "any name.bin", 160, 320, channels_first, 1 / 255))
    frame = road_frame(0.4)
    expected = np.sum(frame[60:, :, 2] * np.linspace(-1, 1, 320)) * 14 / 255 / (160 * 320)
    assert model(frame) == pytest.approx(expected, abs=1e-4) and expected > 0.02


def test_an_older_export_that_reshapes_by_the_batchs_size_opens(tmp_path):
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "first"], ["batch"]),
        node("Concat", ["batch", "rest"], ["size"], axis=0),
        node("Reshape", ["x", "size"], ["y"]),
    ]
    weights = {"first": np.array([0]), "rest": np.array([-1])}
    path = write(
        tmp_path / "model.onnx", nodes, ["n", 3, 8, 9], weights, lambda it: setattr(it.opset_import[0], "version", 11)
    )
    assert open_model(path).input_shape == (8, 9, 3)


def test_one_that_needs_its_frames_scaled_does_not_drive_unscaled(tmp_path):
    nodes = [node("ReduceMean", ["x"], ["y"])]
    with pytest.raises(GhostlapError, match="full lock on plain frames"):
        ghostlap.load_model(write(tmp_path / "model.onnx", nodes, [1, 3, 160, 320], {}))


def test_a_pytorch_script_beside_it_gives_its_steps(tmp_path):
    theirs = follower(tmp_path / "model.onnx", 16, 32, True, 1)
    picture = "x = T.Compose([T.Resize((16, 32)), T.ToTensor()])(image).unsqueeze(0)"
    script = drive_script(
        picture, "s = torch.clamp(model(x), -0.2, 0.2).item()", "import torch, torchvision.transforms as T"
    )
    write_files(tmp_path, {"drive.py": script.replace("model.h5", "model.pth")})
    model = ghostlap.load_model(theirs)
    frame = road_frame(0.05)
    blue = np.asarray(Image.fromarray(frame).resize((32, 16), Image.Resampling.BILINEAR))[6:, :, 2] / 255
    assert model(frame) == pytest.approx(np.sum(blue * np.linspace(-1, 1, 32)) * 14 / (16 * 32), abs=1e-4)
    assert 0.01 < model(frame) < model(road_frame(0.6)) == pytest.approx(0.2)


@pytest.mark.parametrize("channels_first", [True, False])
def test_one_that_needs_steps_is_imported_scored_and_prepared(channels_first, laps, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    theirs = follower(tmp_path / "model.onnx", 16, 32, channels_first, 1)
    with pytest.raises(GhostlapError, match=r"--preprocess.*imported\.onnx"):
        ghostlap.load_model(theirs)
    assert run_command("model", ["model.onnx", "--import", "--preprocess", "x/255, y*2", "--recording", str(laps)]) == 0
    prepared = ghostlap.load_model(theirs, options=ImportOptions(laps, "x/255"))
    assert prepared.named_as == (theirs, "--recording", str(laps), "--preprocess", "x/255")
    frame = road_frame(0.3)
    assert ghostlap.load_model("model.imported.onnx")(frame) == pytest.approx(2 * prepared(frame))
    assert prepared(frame) > 0.1
    assert weights_digest(open_model(theirs, ImportOptions(laps, "x/255")).path) == weights_digest(theirs)
    assert count_parameters(open_model(theirs)) == 16 * 32 * 3
    capsys.readouterr()
    assert run_command("evaluate", ["model.imported.onnx", "--track", "lake", "--laps", "0.01", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)
    with pytest.raises(GhostlapError, match="cannot be trained"):
        open_model("model.imported.onnx", for_training=True)


@pytest.mark.slow
def test_an_export_steers_as_keras_does_and_keeps_its_description(tmp_path):
    pytest.importorskip("tf2onnx")
    path = tmp_path / "lake.onnx"
    assert run_command("model", [str(LAKE_MODEL), "--export", "onnx", "-o", str(path)]) == 0
    model, frames = ghostlap.load_model(path), [road_frame(bend) for bend in (-0.4, 0.1, 0.4)]
    expected = np.ravel(keras.models.load_model(LAKE_MODEL)(np.float32(frames)))
    assert [model(frame) for frame in frames] == pytest.approx(expected, abs=1e-3) and np.ptp(expected) > 0.02
    assert model.pace_mph == open_model(LAKE_MODEL).info.pace_mph
    assert run_command("model", [str(SEQUENCE_MODEL), "--export", "-o", str(tmp_path / "other.onnx")]) == 0
    with pytest.raises(GhostlapError):
        ghostlap.load_model(tmp_path / "other.onnx")


def outside(tensor):
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="secret")
    return tensor


def adding(*nodes):
    return lambda model: model.graph.node.extend(nodes)


def numbers(name, values):
    return node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.array(values)))


def lying_about_a_vast_tensor(model):
    model.graph.node.extend([numbers("size", [10**5, 10**5]), node("ConstantOfShape", ["size"], ["vast"])])
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("vast", 1, [1, 1]))


HOSTILE = {
    "outside weights": (lambda model: outside(model.graph.initializer[0]), "another file"),
    "an outside constant": (
        adding(node("Constant", [], ["c"], value=outside(onnx.numpy_helper.from_array(np.zeros(1))))),
        "another file",
    ),
    "a custom operator": (adding(node("PyOp", ["x"], ["z"], domain="ai.onnx.contrib")), "never runs code"),
    "a compiled context": (adding(node("EPContext", ["x"], ["z"], domain="com.microsoft")), "never runs code"),
    "an operator that only claims to be standard": (adding(node("ATen", ["x"], ["z"])), "size may vary|damaged"),
    "a function": (lambda model: model.functions.add(name="mine"), "never runs code"),
    "a loop": (adding(node("Loop", ["", ""], ["z"], body=onnx.GraphProto(name="body"))), "a loop"),
    "a vast tensor": (lying_about_a_vast_tensor, "past the limits"),
    "a long text, many times": (
        adding(numbers("text", ["a" * 1000]), numbers("times", [10**7]), node("Tile", ["text", "times"], ["z"])),
        "works on text",
    ),
    "text from an attribute": (adding(node("Constant", [], ["z"], value_string="a")), "works on text"),
    "text from the picture": (adding(node("Cast", ["x"], ["z"], to=onnx.TensorProto.STRING)), "works on text"),
    "text among the weights": (
        lambda model: model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(["a"]), "text")),
        "works on text",
    ),
    "a size from the picture": (adding(node("NonZero", ["x"], ["z"])), "size may vary"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_file_that_would_read_run_or_hoard_is_refused_before_the_runtime_sees_it(name, tmp_path, monkeypatch):
    monkeypatch.delattr("onnxruntime.InferenceSession")
    with pytest.raises(GhostlapError, match=HOSTILE[name][1]):
        open_model(follower(tmp_path / "model.onnx", 8, 8, True, change=HOSTILE[name][0]))


def test_settings_in_a_file_do_not_reach_the_runtime(tmp_path):
    path = follower(
        tmp_path / "model.onnx", 8, 8, True, change=lambda model: model.metadata_props.add(key="ort_config")
    )
    assert b"ort_config" in path.read_bytes() and b"ort_config" not in open_model(path).content


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_extra_is_named_and_not_blamed_on_the_file(package, tmp_path, monkeypatch):
    path = follower(tmp_path / "model.onnx", 160, 320, True)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(BrokenInstall, match=f"package {package},.*--extra onnx"):
        ghostlap.load_model(path)
