"""Writing a model for other programs. Each result is checked against Keras."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError, first_line
from ghostlap.files import writing
from ghostlap.networks import onnx_file
from ghostlap.networks.child import with_tensorflow
from ghostlap.networks.compiling import TOLERANCE, leaving_no_trace, load_bounded, tf, trace_file
from ghostlap.networks.litert import WHOLE
from ghostlap.networks.model_file import ModelFile, blaming
from ghostlap.networks.saving import write_model

_ONNX_OPSET = 17


def export_litert(file: ModelFile, path: Path) -> list[Path]:
    """One file from the raw frame to the steering. A sequence model has one for each encoder, and one for its head."""
    parts = with_tensorflow("ghostlap.networks.compiling:compile_model", file, False)
    paths = {name: path if name == WHOLE else path.with_suffix(f".{name}{path.suffix}") for name in parts}
    for name, target in paths.items():
        with writing(target) as scratch:
            scratch.write_bytes(parts[name])
    return list(paths.values())


def export_onnx(file: ModelFile, path: Path) -> list[Path]:
    """From the raw frame to the steering, with the model's description."""
    if not file.window.is_single_frame:
        raise GhostlapError(f"{file.path} is not a model of single frames, as ONNX needs. Export it to LiteRT.")
    onnx_file.library("onnxruntime")
    content, frames, expected = with_tensorflow(f"{__name__}:_as_onnx", file)
    if file.info:
        content = onnx_file.with_metadata(content, {onnx_file.INFO_KEY: replace(file.info, bend_head=None).to_json()})
    try:
        network = onnx_file.OnnxNetwork(onnx_file.checked_graph(content, frames.shape[1:]).content)
    except GhostlapError as error:
        raise GhostlapError(f"ONNX cannot hold every layer of {file.path}. Export it to LiteRT instead.") from error
    if not np.allclose(np.ravel([network.run(frame) for frame in frames]), expected, TOLERANCE, TOLERANCE):
        raise GhostlapError(f"As ONNX, {file.path} gives other outputs. Export it to LiteRT instead.")
    with writing(path) as scratch:
        scratch.write_bytes(content)
    return [path]


def _as_onnx(file: ModelFile) -> tuple[bytes, Floats, Floats]:
    """The graph, and frames of a road with Keras's steering for them. Call it through `with_tensorflow`."""
    tf2onnx = onnx_file.library("tf2onnx")
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    with leaving_no_trace():
        traced = trace_file(file)
        frames = np.array(traced.frames)
        signature = [tf.TensorSpec((1, *frames.shape[1:]), name="frame")]
        with blaming(file.path):
            try:
                function = tf.function(lambda frame: {"steering": traced.graph(frame)}, signature, autograph=False)
                graph, _ = tf2onnx.convert.from_function(function, signature, opset=_ONNX_OPSET)
            except Exception as error:  # The converter has no common error type.
                raise GhostlapError(f"ONNX cannot hold it ({first_line(error)}). Export it to LiteRT.") from error
    return graph.SerializeToString(), frames, np.ravel(traced.expected)


def export_keras(file: ModelFile, path: Path) -> list[Path]:
    with_tensorflow("ghostlap.networks.compiling:check_size", file)
    model = load_bounded(file)
    with writing(path) as scratch:
        write_model(model, file.info, scratch)
    return [path]
