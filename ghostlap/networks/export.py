"""Compiling a model for LiteRT, and writing it for other programs. Each result is checked against Keras."""

import io
import logging
import math
import random
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError, explaining_broken_install, first_line
from ghostlap.files import cannot_write, writing
from ghostlap.networks import guards, onnx_file
from ghostlap.networks.architecture import HEAD_LAYER, NETWORK_LAYER, as_input
from ghostlap.networks.backend import keras
from ghostlap.networks.bend_head import with_bend_head
from ghostlap.networks.child import with_tensorflow
from ghostlap.networks.litert import NETWORK, WHOLE, LiteRtNetwork, Parts
from ghostlap.networks.model_file import ModelFile, blaming
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.parts import encoder_of, head_of, remade
from ghostlap.networks.probes import input_shapes, probes_for
from ghostlap.networks.quantise import quicker_versions
from ghostlap.networks.quiet import native_logs_hidden
from ghostlap.networks.saving import (
    check_output_is_steering,
    joined_outputs,
    load_keras,
    misfit,
    write_model,
)
from ghostlap.samples.preprocessing import HUE_SPACES
from ghostlap.samples.windows import Window

with explaining_broken_install(), native_logs_hidden():
    import tensorflow as tf
    from tensorflow import lite

# A twentieth of a degree at the wheels.
TOLERANCE = 2e-3
# The aim is 0.005 on any frame of a road, and the probes are few.
ROUNDING_TOLERANCE = 2.5e-3
_ONNX_OPSET = 17
# Keras adds a few variables that it does not save, and the layers that replace a Lambda may have fixed weights.
_UNSAVED_VALUES = 2_000_000


def compile_model(file: ModelFile, for_driving: bool = True) -> Parts:
    """Call it through `with_tensorflow`. Only what is `for_driving` needs ghostlap to run it."""
    with _leaving_no_trace():
        model, info = load_bounded(file), file.info
        with blaming(file.path):
            if info is None:
                check_output_is_steering(model)
            # LiteRT has no mixed precision.
            model = remade(model) if "float16" in model.to_json() else model
            traced = _trace(model, shapes := input_shapes(model, file.info))
            probes = probes_for(shapes, file.info)
            expected = np.concatenate([traced(*probe) for probe in probes])
            if not np.isfinite(expected).all():
                raise GhostlapError("its output is not a number. Its training diverged, or a layer divides by zero.")
            if info and not info.window.is_single_frame:
                parts, actual = _compile_in_parts(model, info.window, probes)
                _require_agreement(actual, expected[:, -1])
                return parts
            frames = [frame[0] for [frame] in probes]
            if for_driving:
                return _compile_for_driving(model, info, traced, frames, np.ravel(expected))
            compiled, runtime = _convert(traced)
            _require_agreement(_steering(runtime, frames), np.ravel(expected))
            return {WHOLE: compiled}


def _compile_for_driving(
    model: keras.Model, info: ModelInfo | None, traced: Any, frames: list[Floats], expected: Floats
) -> Parts:
    """The quickest form of a model of single frames that steers as Keras does."""
    part, examples = WHOLE, [*frames, *map(_harshened, frames)]
    if info and info.preprocessing.colour not in HUE_SPACES:
        # OpenCV crops and resizes several times as quickly as LiteRT does.
        part, examples = NETWORK, list(map(info.preprocessing.prepare_unrounded, examples))
        network = model.get_layer(NETWORK_LAYER)
        network = with_bend_head(network, info.bend_head) if info.bend_head else network
        traced = _trace(network, [info.preprocessing.input_shape])
    compiled, runtime = _convert(traced)
    exact = _steering(runtime, examples)
    _require_agreement(exact[: len(frames)], expected)
    for quicker in quicker_versions(compiled):
        if np.abs(_steering(LiteRtNetwork(quicker), examples) - exact).max() <= ROUNDING_TOLERANCE:
            return {part: quicker}
    return {part: compiled}


def _harshened(frame: Floats) -> Floats:
    """Mirrored, with more contrast and grain. Real frames have more of both than painted ones, and round worse."""
    grain = np.random.default_rng(0).normal(0, 8, (*frame.shape[:2], 1))
    return np.clip(100 + 1.6 * (frame[:, ::-1] - 100) + grain, 0, 255).astype(np.float32)


def _steering(runtime: LiteRtNetwork, examples: list[Floats]) -> Floats:
    return np.array([runtime.run(example)[0] for example in examples])


def _require_agreement(actual: Floats, expected: Floats) -> None:
    if not np.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE):
        raise GhostlapError("compiled, it steers differently than in Keras. Replace its least usual layer.")


def load_bounded(file: ModelFile) -> keras.Model:
    """Keras sets memory aside for each weight before it looks at the stored one, so this counts them as they come."""
    values_left = guards.stored_values(file.hdf5_weights()) + _UNSAVED_VALUES

    def count(layer: keras.Layer, *arguments: Any, shape: Any = None, **_: Any) -> None:
        nonlocal values_left
        shape = next((each for each in (shape, *arguments) if isinstance(each, tuple | list)), ())
        values_left -= math.prod(shape)
        if values_left < 0:
            raise misfit(file, f"its layer {layer.name[:60]!r} asks for more weights than the file holds")

    try:
        with explaining_broken_install(), _before_each("add_weight", count):
            return load_keras(file)
    except OSError as error:
        raise cannot_write(Path(tempfile.gettempdir()), error) from error


def check_as_it_is(file: ModelFile, and_compile: bool = False) -> bytes:
    """Refuse a model that makes vast tensors from its own input. Call it through `with_tensorflow`."""
    with _leaving_no_trace():
        model = load_bounded(file)
        with blaming(file.path):
            shapes = [given.shape[1:] for given in model.inputs]
            if and_compile:
                model = keras.Model(picture := keras.Input(shapes[0]), joined_outputs(model, picture))
            traced = _trace(model, shapes)
            if not and_compile:
                return b""
            # This is for comparing recipes, where a little rounding changes nothing.
            compiled, _ = _convert(traced)
            return next(quicker_versions(compiled), compiled)


def export_litert(file: ModelFile, path: Path) -> list[Path]:
    """One file from the raw frame to the steering. A sequence model has one for each encoder, and one for its head."""
    parts = with_tensorflow(f"{__name__}:compile_model", file, False)
    paths = {name: path if name == WHOLE else path.with_suffix(f".{name}{path.suffix}") for name in parts}
    for name, target in paths.items():
        with writing(target) as scratch:
            scratch.write_bytes(parts[name])
    return list(paths.values())


def export_onnx(file: ModelFile, path: Path) -> list[Path]:
    """From the raw frame to the steering, with the model's description."""
    if file.info and not file.info.window.is_single_frame:
        raise GhostlapError(f"{file.path} is not a model of single frames, as ONNX needs. Export it to LiteRT.")
    onnx_file.library("onnxruntime")
    content, frames, expected = with_tensorflow(f"{__name__}:as_onnx", file)
    if file.info:
        content = onnx_file.with_metadata(content, {onnx_file.INFO_KEY: replace(file.info, bend_head=None).to_json()})
    try:
        runtime = onnx_file.OnnxNetwork(onnx_file.checked_graph(content, frames.shape[1:]).content)
    except GhostlapError as error:
        raise GhostlapError(f"ONNX cannot hold every layer of {file.path}. Export it to LiteRT instead.") from error
    if not np.allclose(np.ravel([runtime.run(frame) for frame in frames]), expected, TOLERANCE, TOLERANCE):
        raise GhostlapError(f"As ONNX, {file.path} gives other outputs. Export it to LiteRT instead.")
    with writing(path) as scratch:
        scratch.write_bytes(content)
    return [path]


def as_onnx(file: ModelFile) -> tuple[bytes, Floats, Floats]:
    """The graph, and frames of a road with Keras's steering for them. Call it through `with_tensorflow`."""
    tf2onnx = onnx_file.library("tf2onnx")
    with _leaving_no_trace():
        model = load_bounded(file)
        with blaming(file.path):
            check_output_is_steering(model)
            model = remade(model) if "float16" in model.to_json() else model
            traced = _trace(model, shapes := input_shapes(model, file.info))
            frames = np.concatenate([frame for [frame] in probes_for(shapes, file.info)])
            signature = [tf.TensorSpec((1, *shapes[0]), name="frame")]
            logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
            try:
                function = tf.function(lambda frame: {"steering": traced(frame)}, signature, autograph=False)
                graph, _ = tf2onnx.convert.from_function(function, signature, opset=_ONNX_OPSET)
            except Exception as error:  # The converter has no common error type.
                raise GhostlapError(f"ONNX cannot hold it ({first_line(error)}). Export it to LiteRT.") from error
            return graph.SerializeToString(), frames, np.ravel([traced(frame[None]) for frame in frames])


def export_keras(file: ModelFile, path: Path) -> list[Path]:
    with_tensorflow(f"{__name__}:check_as_it_is", file)
    model = load_bounded(file)
    with writing(path) as scratch:
        write_model(model, file.info, scratch)
    return [path]


def _compile_in_parts(network: keras.Model, window: Window, probes: list[list[Floats]]) -> tuple[Parts, Floats]:
    """The parts, and their outputs for the last step of those windows."""
    parts, features = {}, []
    for stream, windows in zip(window.streams, zip(*probes, strict=True), strict=True):
        parts[stream], encoder = _convert(_trace(encoder_of(network, stream), [windows[0].shape[2:]]))
        features.append([[encoder.run(step) for step in steps] for [steps] in windows])
    side_by_side = np.concatenate(features, axis=2)
    parts[HEAD_LAYER], head = _convert(_trace(head_of(network, window), [side_by_side.shape[1:]]))
    return parts, np.array([head.run(steps)[: len(window.outputs)] for steps in side_by_side])


def _trace(model: keras.Model, shapes: list[tuple[int, ...]]) -> Any:
    """The model as a TensorFlow graph for one example. Nothing is computed, so this is where its size is checked."""
    called: list[str] = []

    def count(layer: keras.Layer, *_: Any, **__: Any) -> None:
        called.append(layer.name)
        guards.refuse_many_calls(len(called))

    def answer(*inputs: Any) -> Any:
        # The scope drops writes to variables, such as an LSTM's dropout seed, which LiteRT cannot hold.
        with keras.StatelessScope(), _before_each("__call__", count):
            return keras.tree.flatten(model(as_input(list(inputs)), training=False))[0]

    try:
        traced = tf.function(answer, autograph=False).get_concrete_function(*(tf.TensorSpec((1, *s)) for s in shapes))
    except (ValueError, TypeError, NotImplementedError) as error:
        where = f"its layer {called[-1][:60]!r}" if called else "it"
        raise GhostlapError(f"{where} cannot run on one frame ({first_line(error)}). Replace that layer.") from error
    _refuse_vast_graph(traced.graph.as_graph_def(add_shapes=True))
    work = {operation.name: _multiplications(operation) for operation in traced.graph.get_operations()}
    if sum(work.values()) > guards.MAX_MULTIPLICATIONS:
        raise GhostlapError(
            f"it takes over {guards.MAX_MULTIPLICATIONS:,} multiplications for one frame, most of all in its step "
            f"{max(work, key=work.__getitem__)[-100:]!r}. Use a smaller network."
        )
    return traced


def _multiplications(operation: Any) -> int:
    """Only these kinds do much work for each value that they make. A pool's comparisons count too."""
    if "Pool" in operation.type:
        each = math.prod(operation.node_def.attr["ksize"].list.i)
    elif operation.type.startswith(("Conv2D", "Conv3D")):
        each = math.prod(operation.inputs[1].shape[:-1])
    elif operation.type.startswith("DepthwiseConv"):
        each = math.prod(operation.inputs[1].shape[:2])
    elif "MatMul" in operation.type or operation.type == "Einsum":
        each = math.prod(operation.inputs[0].shape[-1:])
    else:
        return 0
    return int(each * (operation.outputs[0].shape.num_elements() or 0))


def _refuse_vast_graph(graph: Any) -> None:
    in_loops, total = [node for function in graph.library.function for node in function.node_def], 0
    for number, node in enumerate([*graph.node, *in_loops]):
        for shape in node.attr["_output_shapes"].list.shape if node.op != "ReadVariableOp" else ():
            sides = [side.size for side in shape.dim]
            total += (values := math.prod(map(abs, sides)))
            if -1 in sides and number < len(graph.node):
                problem = "makes a tensor whose size depends on the picture"
            elif values > guards.MAX_TENSOR_VALUES:
                problem = f"makes {values:,} values at once, and the limit is {guards.MAX_TENSOR_VALUES:,}"
            elif total > guards.MAX_TOTAL_VALUES:
                problem = f"takes it past the limit of {guards.MAX_TOTAL_VALUES:,} values for one frame"
            else:
                continue
            raise GhostlapError(f"its step {node.name[-100:]!r} {problem}. Use a smaller or simpler network.")


def _convert(traced: Any) -> tuple[bytes, LiteRtNetwork]:
    converter = lite.TFLiteConverter.from_concrete_functions([traced])
    # Straight from memory. On Windows, a SavedModel cannot be written where the path has letters outside ASCII.
    converter.experimental_lower_to_saved_model = False
    try:
        compiled = converter.convert()
        network = LiteRtNetwork(compiled)
        network.load()
        return compiled, network
    except (ImportError, MemoryError, GhostlapError):
        raise
    except Exception as error:  # The converter has no common error type.
        what = f"it ({first_line(error)})"
        for detail in getattr(error, "errors", ())[:1]:
            place = next((call.name for call in detail.location.call), "")
            what = f"the operation {detail.operator.name.removeprefix('tf.')} at {place[-100:]!r}"
        raise GhostlapError(f"LiteRT, which drives the model, cannot run {what}. Replace that layer.") from error


@contextmanager
def _before_each(method: str, check: Callable[..., None]) -> Iterator[None]:
    """Keras has no hook for this, so that method of its layers is wrapped for as long as the block runs."""
    original, thread, refusals = getattr(keras.Layer, method), threading.current_thread(), []

    def checked(*arguments: Any, **options: Any) -> Any:
        if threading.current_thread() is thread:
            try:
                check(*arguments, **options)
            except GhostlapError as error:
                refusals.append(str(error))
                raise
        return original(*arguments, **options)

    setattr(keras.Layer, method, checked)
    try:
        yield
    finally:
        setattr(keras.Layer, method, original)
        # Keras rewords the errors that pass through it, or swallows them.
        if refusals:
            raise GhostlapError(refusals[0])


@contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """New layers draw their seeds from `random`, which would change a seeded training in this process."""
    state = random.getstate()
    try:
        with native_logs_hidden(), redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        random.setstate(state)
        # The converter turns its library's warnings back on.
        logging.getLogger("absl").setLevel(logging.ERROR)
