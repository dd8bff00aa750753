"""Built-in layers in the place of a Lambda.

They depend on the size of their input, and some have fixed weights, which the file lacks. So a `StandIn` with no
weights holds the place while the file loads, and is then replaced. Its program is a list of the steps in `tensors`.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.importing.tensors import WHOLE_AXIS, spelled_out
from ghostlap.networks.backend import keras
from ghostlap.networks.fixed_layers import arctangent, filtered, in_hue_space, mixed
from ghostlap.networks.parts import renew_statistics

layers = keras.layers
_LONGEST_AXIS = 2048
# Each of TensorFlow's resamplings, as its method and its grid.
_RESAMPLINGS = {
    "linear": ("linear", "centres"),
    "tf-nearest": ("nearest", "centres"),
    **{f"tf-{method}": (method, "centres") for method in ("cubic", "area")},
    **{f"tf1-{method}": (method, "corners") for method in ("linear", "nearest", "cubic", "area")},
    **{f"tf1-{method}-aligned": (method, "ends") for method in ("linear", "nearest", "cubic", "area")},
}
_MERGES = {"+": layers.Add, "-": layers.Subtract, "*": layers.Multiply}


class StandIn(keras.Layer):
    def __init__(self, program: str, **options: Any) -> None:
        super().__init__(**options)
        self.program = program
        self._output_shapes: dict[str, Any] = {}

    def call(self, given: keras.KerasTensor) -> Any:
        raise NotImplementedError("it is inside another layer, where it cannot be replaced")

    def compute_output_shape(self, input_shape: Any) -> Any:
        if (key := str(input_shape)) not in self._output_shapes:
            self._output_shapes[key] = self.built_in(keras.Input(input_shape[1:])).shape
        return tuple(self._output_shapes[key])

    def built_in(self, given: keras.KerasTensor) -> keras.KerasTensor:
        tensors = [given]
        for name, sources, settings in json.loads(self.program):
            tensors.append(_OPERATIONS[name](*(tensors[source] for source in sources), **settings))
        return layers.Identity()(tensors[-1])


def read_with_stand_ins(path: Path) -> keras.Model:
    model = keras.models.load_model(path, {"StandIn": StandIn}, compile=False, safe_mode=True)
    renew_statistics(model)
    return _without_stand_ins(model)


def _without_stand_ins(model: keras.Model) -> keras.Model:
    """The model itself if it has none, and otherwise one that shares its other layers."""

    def has_any(layer: keras.Layer) -> bool:
        return isinstance(layer, StandIn) or any(map(has_any, getattr(layer, "layers", ())))

    def call(layer: keras.Layer, *given: Any, **options: Any) -> Any:
        if not isinstance(layer, StandIn):
            return layer(*given, **options)
        # In a model of their own, the new layers' names cannot clash with those in the file.
        start = keras.Input(given[0].shape[1:])
        return keras.Model(start, layer.built_in(start), name=layer.name)(given[0])

    if not has_any(model):
        return model
    graph = keras.Model(model.inputs[0], model.outputs[0]) if isinstance(model, keras.Sequential) else model
    copy = keras.models.clone_model(
        graph,
        clone_function=lambda layer: layer if isinstance(layer, StandIn) else _without_stand_ins(layer),
        call_function=call,
    )
    copy.name = model.name
    return copy


def _index(tensor: keras.KerasTensor, subscripts: list[Any]) -> keras.KerasTensor:
    batch, *subscripts = spelled_out(subscripts, len(tensor.shape))
    if batch != WHOLE_AXIS:
        raise ValueError("a subscript does not fit the picture")
    shape = []
    axis = 0
    for subscript in subscripts:
        if subscript is None:
            shape.append(1)
            continue
        axis += 1
        places = range(tensor.shape[axis])
        if isinstance(subscript, int):
            tensor = _kept(tensor, axis, range(places[subscript], places[subscript] + 1))
        else:
            tensor = _kept(tensor, axis, places[slice(*subscript)])
            shape.append(tensor.shape[axis])
    return _reshaped(tensor, shape)


def _kept(tensor: keras.KerasTensor, axis: int, places: range) -> keras.KerasTensor:
    length = tensor.shape[axis]
    if places == range(length):
        return tensor
    if len(tensor.shape) == 4 and axis < 3 and places.step == 1:
        margins = (places.start, length - places.stop)
        return layers.Cropping2D((margins, (0, 0)) if axis == 1 else ((0, 0), margins))(tensor)
    return _along(tensor, axis, np.eye(_bounded(length))[list(places)])


def _along(tensor: keras.KerasTensor, axis: int, matrix: Floats) -> keras.KerasTensor:
    order = list(range(1, len(tensor.shape)))
    if axis == order[-1]:
        return mixed(tensor, matrix)
    order[axis - 1], order[-1] = order[-1], order[axis - 1]
    return layers.Permute(order)(mixed(layers.Permute(order)(tensor), matrix))


def _bounded(length: int) -> int:
    if length > _LONGEST_AXIS:
        raise ValueError(f"a Lambda works along {length:,} values, and the limit is {_LONGEST_AXIS:,}")
    return length


def _axis(number: int, rank: int) -> int:
    """Any but the batch's."""
    if not 0 < abs(number) < rank:
        raise ValueError(f"a Lambda works along the axis {number}, which is none of a picture's")
    return number % rank


def _reshaped(tensor: keras.KerasTensor, shape: list[int]) -> keras.KerasTensor:
    return tensor if list(tensor.shape[1:]) == shape else layers.Reshape(shape)(tensor)


def _new_axis(tensor: keras.KerasTensor, axis: int) -> keras.KerasTensor:
    axis = _axis(axis, len(tensor.shape) + 1)
    return _reshaped(tensor, [*tensor.shape[1:axis], 1, *tensor.shape[axis:]])


def _sum(tensor: keras.KerasTensor, axes: list[int], keep: bool, mean: bool) -> keras.KerasTensor:
    axes = [_axis(axis, len(tensor.shape)) for axis in axes]
    for axis in axes:
        length = _bounded(tensor.shape[axis])
        tensor = _along(tensor, axis, np.full((1, length), 1 / length if mean else 1.0))
    return _reshaped(tensor, [size for axis, size in enumerate(tensor.shape) if axis and (keep or axis not in axes)])


def _resize(picture: keras.KerasTensor, size: list[int], method: str) -> keras.KerasTensor:
    if method == "linear":
        return layers.Resizing(*size)(picture)
    sides = zip(picture.shape[1:3], size, strict=True)
    rows, columns = (_resizing(_bounded(old), _bounded(new), *_RESAMPLINGS[method]) for old, new in sides)
    return filtered(picture, rows, columns)


def _resizing(before: int, after: int, method: str, grid: str) -> Floats:
    """TensorFlow's resize along one axis.

    The grid says what lines up: the pixels' "centres" as in TensorFlow 2, their "corners" as in TensorFlow 1, or the
    "ends" of the axis as with `align_corners`.
    """
    scale = np.float32((before - 1) / max(after - 1, 1) if grid == "ends" else before / after)
    half = 0.5 if grid == "centres" and method != "area" else 0.0
    places = (np.arange(after, dtype=np.float32)[:, None] + half) * scale
    sources = np.arange(-2, before + 2)
    distances = np.abs(places - half - sources)
    if method == "area":
        weights = np.clip(np.minimum(places + scale, sources + 1) - np.maximum(places, sources), 0, None)
    elif method == "nearest":
        weights = sources == np.floor(places + (0.5 if grid == "ends" else 0))
    elif method == "linear":
        weights = np.clip(1 - distances, 0, None)
    else:
        a = -0.5 if half else -0.75
        d = np.minimum(distances, 2)
        weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
        if half:
            weights[:, (sources < 0) | (sources >= before)] = 0
    # Beyond the edge, the last pixel repeats.
    matrix = weights @ np.eye(before)[np.clip(sources, 0, before - 1)]
    return np.asarray(matrix / matrix.sum(axis=1, keepdims=True))


def _mix(tensor: keras.KerasTensor, matrix: list[list[float]], offset: list[float] | None = None) -> keras.KerasTensor:
    return layers.Rescaling(1.0, offset)(mixed(tensor, matrix)) if any(offset or ()) else mixed(tensor, matrix)


def clipped(tensor: keras.KerasTensor, least: float, most: float) -> keras.KerasTensor:
    above_least = layers.ReLU(max_value=most - least)(layers.Rescaling(1.0, -least)(tensor))
    return layers.Rescaling(1.0, least)(above_least)


def _standardise(picture: keras.KerasTensor) -> keras.KerasTensor:
    flat = layers.LayerNormalization(epsilon=1e-6, center=False, scale=False)(layers.Flatten()(picture))
    return layers.Reshape(picture.shape[1:])(flat)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "activate": lambda tensor, function: layers.Activation(str(function))(tensor),
    "arctangent": arctangent,
    "clip": clipped,
    "hue space": in_hue_space,
    "index": _index,
    "join": lambda *tensors, axis: layers.Concatenate(_axis(axis, len(tensors[0].shape)))(list(tensors)),
    "merge": lambda *tensors, symbol: _MERGES[symbol]()(list(tensors)),
    "mix": _mix,
    "new axis": _new_axis,
    "reshape": lambda tensor, shape: _reshaped(tensor, shape[1:]),
    "resize": _resize,
    "scale": lambda tensor, scale, offset: layers.Rescaling(scale, offset)(tensor),
    "standardise": _standardise,
    "sum": _sum,
}
