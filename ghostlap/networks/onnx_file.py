"""ONNX models: checking that a file holds nothing but standard operators and its own weights, and running it."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import BrokenInstall, GhostlapError, first_line
from ghostlap.networks import guards
from ghostlap.networks.model_file import Shape

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, ValueInfoProto

# In the file's metadata: a `ModelInfo`, and for an import the steps that ghostlap takes around the graph.
INFO_KEY = "ghostlap"
STEPS_KEY = "ghostlap_steps"
_INPUT_TYPES = {1: np.float32, 2: np.uint8, 10: np.float16, 11: np.float64}
_CHANNEL_COUNTS = (1, 3)
_OWN_DOMAINS = ("", "ai.onnx")
# Before this version of the operators, the library cannot tell the size of PyTorch's x.view(x.size(0), -1).
_FIRST_SIZED_OPSET = 14
_EXPORT_AGAIN = "Export it again"


def library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise BrokenInstall(
            f"ONNX needs the package {name}, which is missing or cannot start ({first_line(error)}). In ghostlap's "
            'folder, run `uv sync --extra onnx`. Without uv, run `python -m pip install -e ".[onnx]"` there.'
        ) from error


def is_channels_first(shape: tuple[int | None, ...]) -> bool:
    return shape[0] in _CHANNEL_COUNTS and shape[2] not in _CHANNEL_COUNTS


class CheckedGraph(NamedTuple):
    # It takes a batch of one picture, and the size of each of its tensors is known.
    content: bytes
    # With the channels last, whichever way the graph has them.
    input_shape: Shape
    shape_is_stored: bool
    info: str | None


def checked_graph(content: bytes, assumed_shape: Shape) -> CheckedGraph:
    model = _parsed(content)
    metadata = {entry.key: entry.value for entry in model.metadata_props if entry.key in (INFO_KEY, STEPS_KEY)}
    # ONNX Runtime can take settings from the other entries.
    library("onnx").helper.set_model_props(model, metadata)
    sides = _the_input(model).type.tensor_type.shape.dim
    stored = tuple(side.dim_value if side.dim_value > 0 else None for side in sides)
    if len(stored) != 4 or not {stored[1], stored[3]} & set(_CHANNEL_COUNTS):
        raise GhostlapError(f"its input of shape {stored} is not one picture. Use a model that takes a single frame.")
    if (stored[0] or 1) > 1:
        raise GhostlapError(f"it takes {stored[0]} pictures at once. {_EXPORT_AGAIN}, with a batch of 1.")
    order = (2, 3, 1) if is_channels_first(stored[1:]) else (1, 2, 3)
    shape = tuple(stored[axis] or assumed for axis, assumed in zip(order, assumed_shape, strict=True))
    for axis, size in zip((0, *order), (1, *shape), strict=True):
        sides[axis].dim_value = size
    shapes = _shapes(model)
    is_old = any(each.version < _FIRST_SIZED_OPSET for each in model.opset_import if each.domain in _OWN_DOMAINS)
    if is_old and not all(name in shapes for node in model.graph.node for name in node.output):
        with suppress(RuntimeError):
            model = library("onnx").version_converter.convert_version(model, _FIRST_SIZED_OPSET)
            shapes = _shapes(model)
    _refuse_vast_graph(model, shapes)
    return CheckedGraph(model.SerializeToString(), shape, None not in stored[1:], metadata.get(INFO_KEY))


def weights_of(content: bytes) -> list[np.ndarray]:
    onnx = library("onnx")
    tensors = (each for each in _messages_in(_parsed(content)) if isinstance(each, onnx.TensorProto))
    return [array for array in map(onnx.numpy_helper.to_array, tensors) if array.dtype.kind == "f"]


def count_weights(content: bytes) -> int:
    return sum(each.size for each in weights_of(content))


def with_metadata(content: bytes, entries: dict[str, str]) -> bytes:
    onnx = library("onnx")
    model = onnx.load_model_from_string(content)
    onnx.helper.set_model_props(model, entries)
    return bytes(model.SerializeToString())


def _parsed(content: bytes) -> ModelProto:
    """From bytes, so that the library has no folder in which to look for other files."""
    onnx = library("onnx")
    model = onnx.load_model_from_string(content)
    guards.refuse_many_calls(len(model.graph.node))
    for part in _messages_in(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise GhostlapError(
                f"its weights are in another file, which ghostlap never follows. {_EXPORT_AGAIN} as one file: in "
                "PyTorch, give torch.onnx.export the option external_data=False."
            )
        if isinstance(part, onnx.FunctionProto) or (
            isinstance(part, onnx.NodeProto) and part.domain not in _OWN_DOMAINS
        ):
            name = getattr(part, "op_type", part.name)
            raise GhostlapError(
                f"its operator {name[:60]!r} is not one of ONNX's own, and ghostlap never runs code from a model file. "
                f"{_EXPORT_AGAIN}, with standard operators only."
            )
        if isinstance(part, onnx.AttributeProto) and (part.HasField("g") or part.graphs):
            raise GhostlapError(
                f"it has a loop or a branch, so its work has no bound. {_EXPORT_AGAIN}, for one fixed size of input."
            )
        if isinstance(part, onnx.TensorProto):
            _refuse_text(part.data_type)
        if isinstance(part, onnx.SparseTensorProto):
            raise GhostlapError(f"its weights are sparse, so its size cannot be bounded. {_EXPORT_AGAIN} without that.")
    return model


def _refuse_text(element_type: int) -> None:
    """The limits count values, and one value of text can have any length."""
    if element_type == library("onnx").TensorProto.STRING:
        raise GhostlapError(f"it works on text, so its size cannot be bounded. {_EXPORT_AGAIN}, with numbers only.")


def _messages_in(message: Any) -> Iterator[Any]:
    """At any depth, so that no place where a tensor or a node can stand is missed."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type:
            value = getattr(message, field.name)
            if field.is_repeated:
                for part in value:
                    yield from _messages_in(part)
            elif message.HasField(field.name):
                yield from _messages_in(value)


def _the_input(model: ModelProto) -> ValueInfoProto:
    """Old exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [given for given in model.graph.input if given.name not in weights]
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type not in _INPUT_TYPES:
        raise GhostlapError(
            "it does not take just one picture, which is all that the simulator gives. Use another model."
        )
    return inputs[0]


def _refuse_vast_graph(model: ModelProto, shapes: dict[str, Shape]) -> None:
    total_values = multiplications = 0
    for node in model.graph.node:
        for name in filter(None, node.output):
            if name not in shapes:
                raise GhostlapError(
                    f"its step {node.op_type[:60]!r} makes a tensor whose size may vary. {_EXPORT_AGAIN}, "
                    "for one fixed size of input."
                )
            values = math.prod(shapes[name])
            total_values += values
            multiplications += values * _work_for_each_value(node, shapes)
            if (
                values > guards.MAX_TENSOR_VALUES
                or total_values > guards.MAX_TOTAL_VALUES
                or multiplications > guards.MAX_MULTIPLICATIONS
            ):
                raise GhostlapError(
                    f"its step {node.op_type[:60]!r} takes it past the limits on memory and work for one frame. "
                    "Use a smaller or simpler network."
                )


def _shapes(model: ModelProto) -> dict[str, Shape]:
    """Worked out from the input's. Those that the file states could be false, so they are dropped."""
    graph = model.graph
    given = _the_input(model)
    graph.ClearField("value_info")
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    for other in [each for each in graph.input if each.name != given.name]:
        graph.input.remove(other)
    # Only from this version may weights be missing from the inputs.
    model.ir_version = max(model.ir_version, 4)
    inferred = library("onnx").shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    for value in (*inferred.input, *inferred.value_info, *inferred.output):
        tensor = value.type.tensor_type
        _refuse_text(tensor.elem_type)
        if tensor.HasField("shape") and all(
            side.HasField("dim_value") and side.dim_value >= 0 for side in tensor.shape.dim
        ):
            shapes[value.name] = tuple(side.dim_value for side in tensor.shape.dim)
    return shapes


def _work_for_each_value(node: NodeProto, shapes: dict[str, Shape]) -> int:
    """At most. Only these kinds do much work for each value that they make."""
    given = [shapes.get(name, ()) for name in node.input]
    if "Conv" in node.op_type:
        weights = given[3 if node.op_type == "QLinearConv" else 1]
        return math.prod(weights if node.op_type == "ConvTranspose" else weights[1:])
    if "MatMul" in node.op_type or node.op_type in ("Gemm", "Attention", "LRN"):
        return max(given[0], default=1)
    if node.op_type in ("Einsum", "LSTM", "GRU", "RNN"):
        return max(map(math.prod, given))
    return math.prod(size for each in node.attribute if each.name == "kernel_shape" for size in each.ints)


class OnnxNetwork:
    """A checked graph, run on one picture at a time. Several threads may use it."""

    def __init__(self, content: bytes) -> None:
        onnxruntime = library("onnxruntime")
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # A second thread would spin between frames on a core that the simulator needs.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=0)
            [given] = self._session.get_inputs()
            self._input = given.name
            self._channels_first = is_channels_first(given.shape[1:])
            self._type = _INPUT_TYPES[library("onnx").TensorProto.DataType.Value(given.type[7:-1].upper())]
            self.output_count = len(self._outputs(np.zeros(given.shape, self._type)))
        except Exception as error:  # The library has no common error type.
            raise GhostlapError(f"ONNX Runtime cannot run it ({first_line(error)}). {_EXPORT_AGAIN}.") from error
        self.steps: str | None = self._session.get_modelmeta().custom_metadata_map.get(STEPS_KEY)

    def run(self, picture: np.ndarray) -> Floats:
        """From a picture with its channels last to all the outputs, side by side."""
        picture = picture.transpose(2, 0, 1) if self._channels_first else picture
        return self._outputs(np.ascontiguousarray(picture[None], self._type))

    def _outputs(self, batch: np.ndarray) -> Floats:
        return np.concatenate(self._session.run(None, {self._input: batch}), axis=None, dtype=np.float32)
