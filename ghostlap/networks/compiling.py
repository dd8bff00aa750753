"""Compiling a model for LiteRT, within limits on its size. The result is checked against Keras."""

import io
import logging
import math
import random
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError, explaining_broken_install, first_line
from ghostlap.files import cannot_write
from ghostlap.networks import guards
from ghostlap.networks.architecture import NETWORK_LAYER, as_input
from ghostlap.networks.backend import keras
from ghostlap.networks.bend_head import with_bend_head
from ghostlap.networks.litert import HEAD, NETWORK, WHOLE, LiteRtNetwork, Parts
from ghostlap.networks.model_file import WHICH_OUTPUT, ModelFile, Shape, blaming
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.parts import remade, split_in_time
from ghostlap.networks.probes import input_shapes, probes_for
from ghostlap.networks.quantise import quantised_versions
from ghostlap.networks.quiet import native_logs_hidden
from ghostlap.networks.saving import joined_outputs, load_keras, misfit
from ghostlap.samples.preprocessing import HUE_SPACES
from ghostlap.samples.windows import Window

with explaining_broken_install(), native_logs_hidden():
    import tensorflow as tf
    from tensorflow import lite

# A twentieth of a degree at the wheels.
TOLERANCE = 2e-3
# The aim is 0.005 on any frame of a road, and the probes are few. On real frames, lake.h5 erred 7 times as much.
QUANTISING_TOLERANCE = 7e-4
# Keras adds a few variables that it does not save, and the layers that replace a Lambda may have fixed weights.
_UNSAVED_VALUES = 2_000_000


class Traced(NamedTuple):
    """A model within the limits on size, and what any other form of it must answer."""

    model: keras.Model
    graph: tf.types.experimental.ConcreteFunction
    probes: list[list[Floats]]
    # The outputs that drive, with one row for each probe.
    expected: Floats

    @property
    def frames(self) -> list[Floats]:
        """The probes of a model of single frames."""
        return [batch[0] for [batch] in self.probes]


def trace_file(file: ModelFile) -> Traced:
    model = load_bounded(file)
    with blaming(file.path):
        if file.info is None and [tuple(tensor.shape[1:]) for tensor in model.outputs] not in ([(1,)], [()]):
            raise GhostlapError(WHICH_OUTPUT)
        # LiteRT has no mixed precision.
        if "float16" in model.to_json():
            model = remade(model)
        shapes = input_shapes(model, file.info)
        graph = _trace(model, shapes)
        probes = probes_for(shapes, file.info)
        # Of a network that answers at each step, only the last answer drives.
        expected = np.array([np.reshape(graph(*probe), (-1, len(file.window.outputs)))[-1] for probe in probes])
        if not np.isfinite(expected).all():
            raise GhostlapError("its output is not a number. Its training diverged, or a layer divides by zero.")
    return Traced(model, graph, probes, expected)


def compile_model(file: ModelFile, for_driving: bool = True) -> Parts:
    """Call it through `with_tensorflow`. What is `for_driving` is quicker, but may need ghostlap to prepare frames."""
    with leaving_no_trace():
        traced = trace_file(file)
        with blaming(file.path):
            if not file.window.is_single_frame:
                bend_head = file.info.bend_head if file.info and for_driving else None
                return _compile_in_parts(traced, file.window, bend_head)
            if for_driving:
                return _compile_for_driving(traced, file.info)
            compiled, network = _convert(traced.graph)
            _require_agreement(_answers(network, traced.frames, traced), traced.expected)
            return {WHOLE: compiled}


def _compile_for_driving(traced: Traced, info: ModelInfo | None) -> Parts:
    """The quickest form of a model of single frames that steers as Keras does."""
    part = WHOLE
    graph = traced.graph
    examples = [*traced.frames, *map(_harshened, traced.frames)]
    if info and info.preprocessing.colour not in HUE_SPACES:
        # OpenCV crops and resizes several times as quickly as LiteRT does.
        part = NETWORK
        examples = list(map(info.preprocessing.prepare_unrounded, examples))
        bare = traced.model.get_layer(NETWORK_LAYER)
        graph = _trace(
            with_bend_head(bare, info.bend_head) if info.bend_head else bare, [info.preprocessing.input_shape]
        )
    compiled, network = _convert(graph)
    exact = _answers(network, examples, traced)
    _require_agreement(exact[: len(traced.probes)], traced.expected)
    for quantised in quantised_versions(compiled):
        if np.abs(_answers(LiteRtNetwork(quantised), examples, traced) - exact).max() <= QUANTISING_TOLERANCE:
            return {part: quantised}
    return {part: compiled}


def _harshened(frame: Floats) -> Floats:
    """Mirrored, with more contrast and grain. Real frames have more of both than painted ones, and quantise worse."""
    grain = np.random.default_rng(0).normal(0, 8, (*frame.shape[:2], 1))
    return np.clip(100 + 1.6 * (frame[:, ::-1] - 100) + grain, 0, 255).astype(np.float32)


def _answers(network: LiteRtNetwork, examples: Iterable[Floats], traced: Traced) -> Floats:
    """Without the bend ahead or the attention, which the model in the file does not give."""
    return np.array([network.run(example)[: traced.expected.shape[1]] for example in examples])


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


def check_size(file: ModelFile) -> None:
    """Refuse a model that makes vast tensors from its own input. Call it through `with_tensorflow`."""
    with leaving_no_trace():
        model = load_bounded(file)
        with blaming(file.path):
            _trace(model, [given.shape[1:] for given in model.inputs])


def compile_all_outputs(file: ModelFile) -> bytes:
    """From the model's own picture to its outputs, side by side. Call it through `with_tensorflow`."""
    with leaving_no_trace():
        model = load_bounded(file)
        with blaming(file.path):
            picture = keras.Input(model.inputs[0].shape[1:])
            compiled, _ = _convert(_trace(keras.Model(picture, joined_outputs(model, picture)), [picture.shape[1:]]))
            # This is for comparing recipes, where quantising changes nothing.
            return next(quantised_versions(compiled), compiled)


def _compile_in_parts(traced: Traced, window: Window, bend_head: tuple[float, ...] | None) -> Parts:
    """An encoder for each stream, and the head, which answers for the last step."""
    encoders, head = split_in_time(with_bend_head(traced.model, bend_head) if bend_head else traced.model, window)
    parts = {}
    features = []
    for stream, encoder, batches in zip(window.streams, encoders, zip(*traced.probes, strict=True), strict=True):
        shape = encoder.input_shape[1:]
        parts[stream], compiled = _convert(_trace(encoder, [shape]))
        windows = (np.broadcast_to(example, (window.steps, *shape)) for [example] in batches)
        features.append([list(map(compiled.run, steps)) for steps in windows])
    parts[HEAD], compiled = _convert(_trace(head, [head.input_shape[1:]]))
    _require_agreement(_answers(compiled, np.concatenate(features, axis=2), traced), traced.expected)
    return parts


def _trace(model: keras.Model, shapes: list[Shape]) -> tf.types.experimental.ConcreteFunction:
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


def _multiplications(operation: tf.Operation) -> int:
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


def _refuse_vast_graph(graph: tf.compat.v1.GraphDef) -> None:
    in_loops = [node for function in graph.library.function for node in function.node_def]
    total = 0
    for number, node in enumerate([*graph.node, *in_loops]):
        for shape in node.attr["_output_shapes"].list.shape if node.op != "ReadVariableOp" else ():
            sides = [side.size for side in shape.dim]
            values = math.prod(map(abs, sides))
            total += values
            if -1 in sides and number < len(graph.node):
                problem = "makes a tensor whose size depends on the picture"
            elif values > guards.MAX_TENSOR_VALUES:
                problem = f"makes {values:,} values at once, and the limit is {guards.MAX_TENSOR_VALUES:,}"
            elif total > guards.MAX_TOTAL_VALUES:
                problem = f"takes it past the limit of {guards.MAX_TOTAL_VALUES:,} values for one frame"
            else:
                continue
            raise GhostlapError(f"its step {node.name[-100:]!r} {problem}. Use a smaller or simpler network.")


def _convert(traced: tf.types.experimental.ConcreteFunction) -> tuple[bytes, LiteRtNetwork]:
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
    original = getattr(keras.Layer, method)
    thread = threading.current_thread()
    refusals = []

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
def leaving_no_trace() -> Iterator[None]:
    """New layers draw their seeds from `random`, which would change a seeded training in this process."""
    state = random.getstate()
    try:
        with native_logs_hidden(), redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        random.setstate(state)
        # The converter turns its library's warnings back on.
        logging.getLogger("absl").setLevel(logging.ERROR)
