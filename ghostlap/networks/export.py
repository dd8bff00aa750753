"""Compiling a model for LiteRT. And writing a model for other programs."""

import contextlib
import io
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError, first_line
from ghostlap.files import writing
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.networks.architecture import HEAD_LAYER, NETWORK_LAYER, as_input
from ghostlap.networks.backend import keras
from ghostlap.networks.bend_head import with_bend_head
from ghostlap.networks.inspection import ModelFile, blaming
from ghostlap.networks.model_file import check_output_is_steering, load_model, with_preprocessing, write_model
from ghostlap.networks.parts import encoder_of, head_of
from ghostlap.networks.quiet import native_logs_hidden
from ghostlap.networks.runtime import WHOLE, Parts, Runtime
from ghostlap.samples.windows import Window

# A twentieth of a degree at the wheels.
TOLERANCE = 2e-3
_PROBES = 4


def compile_model(file: ModelFile, with_bends: bool = True) -> Parts:
    """Compile it, and check that it steers as Keras does."""
    model = load_model(file)
    with blaming(file.path):
        return _compile(model, file, with_bends)


def _compile(model: keras.Model, file: ModelFile, with_bends: bool) -> Parts:
    info = file.info
    if info is None:
        check_output_is_steering(model)
    window = info.window if info and not info.window.is_single_frame else None
    inputs = probe_inputs(model, file)
    expected = np.asarray(model.predict_on_batch(as_input(inputs)))
    if not np.isfinite(expected).all():
        raise GhostlapError("its output is not a number, so its training diverged. Train it again.")
    try:
        if window:
            parts, actual = _compile_in_parts(model, window, inputs)
            expected = expected[:, -1]
        else:
            if info and info.bend_head and with_bends:
                model = with_preprocessing(
                    with_bend_head(model.get_layer(NETWORK_LAYER), info.bend_head), info.preprocessing
                )
            parts = {WHOLE: _litert(model, inputs[0].shape[1:])}
            runtime = Runtime(parts[WHOLE])
            actual, expected = np.array([runtime.run(frame)[0] for frame in inputs[0]]), np.ravel(expected)
    except Exception as error:  # The converter has no common error type.
        raise GhostlapError(f"LiteRT cannot compile it ({first_line(error)}). Use standard layers.") from error
    if not np.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE):
        raise GhostlapError("compiled, it steers differently than in Keras. Use standard layers.")
    return parts


def _compile_in_parts(network: keras.Model, window: Window, inputs: list[Floats]) -> tuple[Parts, Floats]:
    """The parts, and their outputs for the last step of those windows."""
    parts, features = {}, []
    for stream, windows in zip(window.streams, inputs, strict=True):
        parts[stream] = _litert(encoder_of(network, stream), windows.shape[2:])
        encoder = Runtime(parts[stream])
        features.append([[encoder.run(step) for step in steps] for steps in windows])
    side_by_side = np.concatenate(features, axis=2)
    parts[HEAD_LAYER] = _litert(head_of(network, window), side_by_side.shape[1:])
    head = Runtime(parts[HEAD_LAYER])
    return parts, np.array([head.run(steps)[: len(window.outputs)] for steps in side_by_side])


def _litert(model: keras.Model, shape: tuple[int, ...]) -> bytes:
    with tempfile.TemporaryDirectory() as folder, native_logs_hidden(), contextlib.redirect_stdout(io.StringIO()):
        path, signature = Path(folder, "part.tflite"), [keras.InputSpec(shape=(1, *shape), dtype="float32")]
        model.export(path, format="litert", input_signature=signature, verbose=False)
        # The converter turns its library's warnings back on.
        logging.getLogger("absl").setLevel(logging.ERROR)
        return path.read_bytes()


def probe_inputs(model: keras.Model, file: ModelFile) -> list[Floats]:
    rng = np.random.default_rng(0)
    if file.info and not file.info.window.is_single_frame:
        return [rng.normal(size=(_PROBES, *given.shape[1:])).astype(np.float32) for given in model.inputs]
    height, width, _ = file.info.preprocessing.frame_shape if file.info else FRAME_SHAPE
    blocks = rng.uniform(0, 255, (_PROBES, -(-height // 16), -(-width // 16), 3))
    return [blocks.repeat(16, axis=1).repeat(16, axis=2)[:, :height, :width].astype(np.float32)]


def export_litert(file: ModelFile, path: Path) -> list[Path]:
    """One file from the raw frame to the steering. A sequence model has one for each encoder, and one for its head."""
    parts = compile_model(file, with_bends=False)
    paths = {name: path if name == WHOLE else path.with_suffix(f".{name}{path.suffix}") for name in parts}
    for name, target in paths.items():
        with writing(target) as scratch:
            scratch.write_bytes(parts[name])
    return list(paths.values())


def export_keras(file: ModelFile, path: Path) -> list[Path]:
    model = load_model(file)
    inputs = as_input(probe_inputs(model, file))
    with writing(path) as scratch:
        write_model(model, file.info, scratch)
        saved, source = [
            each.predict_on_batch(inputs)
            for each in (load_model(replace(file, content=scratch.read_bytes(), suffix=".keras")), model)
        ]
        if not np.allclose(saved, source, rtol=TOLERANCE, atol=TOLERANCE):
            raise GhostlapError(f"Saved as .keras, {file.path} gives other outputs. Export it to LiteRT instead.")
    return [path]
