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
from ghostlap.samples.windows import Window

_ONNX_OPSET = 17
# For an export that only other programs can drive.
_DESCRIPTION_KEY = "ghostlap_description"


def export_litert(file: ModelFile, path: Path) -> list[Path]:
    """One file from the raw frame to the outputs. Any other model has one for each encoder, and one for its head."""
    parts = with_tensorflow("ghostlap.networks.compiling:compile_model", file, False)
    paths = {name: path if name == WHOLE else path.with_suffix(f".{name}{path.suffix}") for name in parts}
    for name, target in paths.items():
        with writing(target) as scratch:
            scratch.write_bytes(parts[name])
    return list(paths.values())


def export_onnx(file: ModelFile, path: Path) -> list[Path]:
    """It takes what the Keras file takes, and has an output for each value. The model's description goes with it."""
    onnxruntime = onnx_file.library("onnxruntime")
    content, probes, expected = with_tensorflow(f"{__name__}:_as_onnx", file)
    window = file.window
    is_drivable = window.is_single_frame and len(window.outputs) == 1
    if file.info:
        key = onnx_file.INFO_KEY if is_drivable else _DESCRIPTION_KEY
        content = onnx_file.with_metadata(content, {key: replace(file.info, bend_head=None).to_json()})
    try:
        if is_drivable:
            onnx_file.checked_graph(content, probes[0]["frame"].shape[1:])
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        actual = [np.ravel(session.run(list(_columns_of(window)), probe)) for probe in probes]
    except Exception as error:  # ONNX Runtime has no common error type.
        raise GhostlapError(f"ONNX cannot hold every layer of {file.path}. Export it to LiteRT instead.") from error
    if not np.allclose(actual, expected, TOLERANCE, TOLERANCE):
        raise GhostlapError(f"As ONNX, {file.path} gives other outputs. Export it to LiteRT instead.")
    with writing(path) as scratch:
        scratch.write_bytes(content)
    return [path]


def _as_onnx(file: ModelFile) -> tuple[bytes, list[dict[str, Floats]], Floats]:
    """The graph, and inputs by name with Keras's outputs for them. Call it through `with_tensorflow`."""
    tf2onnx = onnx_file.library("tf2onnx")
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    window = file.window
    names = ("frame",) if window.is_single_frame else window.streams

    def by_name(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        newest = tf.reshape(traced.graph(*inputs), (-1, len(window.outputs)))[-1:]
        return {name: newest[:, number : number + 1] for name, number in _columns_of(window).items()}

    with leaving_no_trace():
        traced = trace_file(file)
        signature = [tf.TensorSpec(batch.shape, name=name) for name, batch in zip(names, traced.probes[0], strict=True)]
        with blaming(file.path):
            try:
                function = tf.function(by_name, signature, autograph=False)
                graph, _ = tf2onnx.convert.from_function(function, signature, opset=_ONNX_OPSET)
            except Exception as error:  # The converter has no common error type.
                raise GhostlapError(f"ONNX cannot hold it ({first_line(error)}). Export it to LiteRT.") from error
    probes = [dict(zip(names, probe, strict=True)) for probe in traced.probes]
    return graph.SerializeToString(), probes, traced.expected[:, list(_columns_of(window).values())]


def _columns_of(window: Window) -> dict[str, int]:
    """Without any output that had nothing to learn from."""
    return {name: number for number, name in enumerate(window.outputs) if name != "unused"}


def export_keras(file: ModelFile, path: Path) -> list[Path]:
    with_tensorflow("ghostlap.networks.compiling:check_size", file)
    model = load_bounded(file)
    with writing(path) as scratch:
        write_model(model, file.info, scratch)
    return [path]
