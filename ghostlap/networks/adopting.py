"""Taking on a user's Keras model, so that it fits in a model file, which holds built-in layers and no code."""

from __future__ import annotations

import inspect
import itertools
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError
from ghostlap.networks import imagenet
from ghostlap.networks.architecture import FEATURES_LAYER, NETWORK_LAYER
from ghostlap.networks.lazy import keras
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.parts import calls_of, is_backbone, rewired, steps_in
from ghostlap.networks.probes import RoadTest, answers_of, check_steering
from ghostlap.networks.signature import PictureShape, picture_shape_of, signature_of
from ghostlap.own_code import OwnFunction
from ghostlap.recordings.recording import state_at
from ghostlap.samples.preprocessing import IMAGENET, Preprocessing
from ghostlap.samples.streams import STREAMS, Moment
from ghostlap.samples.windows import Window

_DEEPEST_NESTING = 10
# Bends are foreseen from a layer of the first width, or failing that of the second.
_FEATURE_WIDTHS = (32, 8)
_ONE_STEP = "one_step"
_CHECKED_MPH = 20.0
_ACTIVATIONS = ("relu", "tanh", "sigmoid", "hard_tanh", "elu", "silu", "gelu", "softsign", "exponential")
_MERGES = ("Add", "Subtract", "Multiply", "Maximum", "Minimum", "Concatenate")
# A network that shrinks the step from black to white below this expects the camera's own 0 to 255.
_SCALED_RANGE = 16
_AS_IT_IS: dict[str, Any] = {"colour": "rgb", "gain": (1.0,), "bias": (0.0,), "stretched": False}
# A layer with no more weights than this only mixes or normalises the colours.
_MOST_COLOUR_WEIGHTS = 16

_STATE_THE_PICTURE = (
    "If it learned from a data set of ghostlap's, say which: ghostlap.save_model(model, path, data). Otherwise give a "
    "function that prepares a frame and calls the model."
)

# What the Keras models of this process were trained on.
_trained: WeakKeyDictionary[keras.Model, ModelInfo] = WeakKeyDictionary()
# The picture and the pace of each data set whose batches have been read, perhaps by a loop of the user's own.
_served: dict[tuple[Preprocessing, Window], ModelInfo] = {}
_log = logging.getLogger(__name__)

# One number, or one for each channel.
_Factor = float | list[float]


def build(build_model: OwnFunction, picture_shape: PictureShape, **choices: object) -> keras.Model:
    # Keras is started here, quietly, so that a fault in the installation is not blamed on the user's file.
    model_class = keras.Model
    model = build_model(picture_shape, **choices)
    if not isinstance(model, model_class):
        raise GhostlapError(f"The result of {build_model.title} is not a Keras model. End it with: return model")
    return model


def adopt(model: keras.Model, picture_shape: PictureShape) -> tuple[keras.Model, Window]:
    """The same network, with the same weights, as one flat graph of built-in layers, and what it takes and gives.

    A model that does not state its input's size gets `picture_shape`.
    """
    signature = signature_of(model, picture_shape)
    network = _flattened(signature.network)
    network.name = NETWORK_LAYER
    return network, signature.window


def _flattened(network: keras.Model) -> keras.Model:
    for _ in range(_DEEPEST_NESTING):
        before = network
        network = _with_free_names(before, _built_in)
        if network.operations[len(network.inputs) :] == before.operations[len(network.inputs) :]:
            break
    return network


def _picture_shape(network: keras.Model, usual_shape: PictureShape) -> PictureShape:
    return picture_shape_of([(given.name, given.shape[1:]) for given in network.inputs], usual_shape)


def scales_by_itself(network: keras.Model) -> bool:
    """Whether it begins with a step such as x / 255 - 0.5."""
    if not (pictures := [given for given in network.inputs if given.name in ("picture", "clip")]):
        return False
    black = np.zeros((1, *pictures[0].shape[1:]), np.float32)
    seen = _first_seen(network, pictures[0].name, np.concatenate([black, black + 255]))
    return bool(0 < np.abs(seen[1] - seen[0]).max() < _SCALED_RANGE)


def _first_seen(network: keras.Model, stream: str, values: Floats) -> Floats:
    """Those values of one input, as they reach the first layer that learns from them."""
    copy, calls = calls_of(network)
    first = next(
        (call for call in calls if call.streams == {stream} and _size_of(call.step) > _MOST_COLOUR_WEIGHTS), None
    )
    if first is None:
        return values
    [given] = (each for each in copy.inputs if each.name == stream)
    if first.inputs[0] is not given:
        values = _as_array(keras.Model(given, first.inputs[0])(values))
    if isinstance(first.step, keras.layers.TimeDistributed) and not is_backbone(first.step):
        return _first_seen(_one_step_of(first.step, values.shape[2:]), _ONE_STEP, values[:, 0])
    return values


def _size_of(step: keras.Operation) -> int:
    return sum(math.prod(weight.shape) for weight in getattr(step, "weights", ()))


def _one_step_of(layer: keras.layers.TimeDistributed, shape: tuple[int, ...]) -> keras.Model:
    given = keras.Input(shape, name=_ONE_STEP)
    return _flattened(keras.Model(given, layer.layer(given)))


def suited_to(network: keras.Model, preprocessing: Preprocessing, given: frozenset[str] = frozenset()) -> Preprocessing:
    """The preparation less what the network does by itself. The settings in `given` stay as the user chose them."""
    height_px, width_px, channels = _picture_shape(network, preprocessing.input_shape)
    changes: dict[str, Any] = {}
    if (height_px, width_px) == preprocessing.frame_shape[:2] and "input_size" not in given:
        changes |= {"crop_top_px": 0, "crop_bottom_px": 0}
    if imagenet.is_in(network):
        if "colour" in given and preprocessing.colour != IMAGENET["colour"]:
            raise GhostlapError("The network has ImageNet weights, which need RGB. Drop --colour.")
        changes |= IMAGENET
    elif scales_by_itself(network):
        changes |= _AS_IT_IS
    if channels == 1:
        changes["colour"] = "grey"
    changes = {name: value for name, value in changes.items() if name not in given}
    suited = replace(preprocessing, height_px=height_px, width_px=width_px, **changes)
    if suited.input_shape[2] != channels or ("input_size" in given and suited.input_shape != preprocessing.input_shape):
        raise GhostlapError(
            f"The network takes pictures of shape {(height_px, width_px, channels)}, and the options ask for "
            f"{preprocessing.input_shape}. Begin it with keras.Input(input_shape), or drop --input-size and --colour."
        )
    return suited


def with_features_marked(network: keras.Model) -> keras.Model:
    """Name the place from which bends are foreseen: the last layer that is still wide enough to know of them."""
    _, calls = calls_of(network)
    # A network that answers at each step foresees at each step too.
    time_axis = network.outputs[0].shape[1:-1]
    widths = {
        number: call.outputs[0].shape[-1]
        for number, call in enumerate(calls)
        if call.outputs[0].shape[1:-1][: len(time_axis)] == time_axis
        and any(STREAMS[stream].is_picture for stream in call.streams)
    }
    wide = (number for least in _FEATURE_WIDTHS for number in reversed(widths) if (widths[number] or 0) >= least)
    chosen, numbers = next(wide, None), itertools.count()

    def mark(step: keras.Operation, *given: Any, **options: Any) -> Any:
        result = step(*given, **options)
        if next(numbers) != chosen:
            return result
        features, *others = keras.tree.flatten(result)
        return keras.tree.pack_sequence_as(result, [keras.layers.Identity(name=FEATURES_LAYER)(features), *others])

    return rewired(network, mark)


def refuse_code(network: keras.Model, suffix: str) -> None:
    """Refuse a step that a model file with this suffix cannot hold."""
    for step in steps_in(network):
        if _is_built_in(step):
            continue
        if isinstance(step, keras.Layer) or not _is_from_keras(step):
            raise GhostlapError(
                f"The network's layer {step.name!r} needs your Python code, and a model file never holds code. "
                "Write it with Keras's own layers, or with keras.ops in a Lambda."
            )
        if suffix != ".keras":
            raise GhostlapError(
                f"The network's operation {step.name!r} cannot be stored in an {suffix} file. "
                "Write a .keras file instead, as in: -o model.keras"
            )


def remember(info: ModelInfo, model: keras.Model) -> None:
    """A Keras model does not know what it learned from, so this is noted for `described`."""
    if earlier := _trained.get(model):
        info = replace(info, trained_frames=np.union1d(earlier.trained_frames, info.trained_frames))
    _trained[model] = info


def note_served(info: ModelInfo) -> None:
    """Nothing says which model learns from these batches, so none is credited with their frames."""
    key = (info.preprocessing, info.window)
    paces_mph = [each.pace_mph for each in (info, _served.get(key)) if each and each.pace_mph]
    _served[key] = replace(info, trained_frames=info.trained_frames[:0], pace_mph=min(paces_mph, default=None))


def can_learn_from(model: keras.Model, info: ModelInfo) -> bool:
    """Whether it takes and gives what the samples that are so described hold."""
    shape = info.preprocessing.input_shape
    network, window, *_ = signature_of(model, shape)
    # An output that had no labels is stored under another name.
    stored = replace(info.window, interval_s=window.interval_s, outputs=window.outputs)
    return (_picture_shape(network, shape), window, len(window.outputs)) == (shape, stored, len(info.window.outputs))


def described(model: keras.Model) -> tuple[keras.Model, ModelInfo]:
    """A Keras model as a network for a model file, with what is known of it."""
    info = _trained.get(model)
    if info and not can_learn_from(model, info):
        raise GhostlapError(
            "This model's inputs or outputs are not those of the data set that it was fitted on. Fit it on "
            "ghostlap.dataset(laps, model=model)."
        )
    network, window = adopt(model, (info.preprocessing if info else Preprocessing()).input_shape)
    if info is None:
        info = _likeliest(model, network, window)
        _check_unstated(network, info)
    if info.preprocessing.gain != (1.0,) and scales_by_itself(network):
        _log.warning("This network scales pictures that were already scaled. Use dataset(laps, model=model).")
    return with_features_marked(network) if info.bend_head else network, info


def _likeliest(model: keras.Model, network: keras.Model, window: Window) -> ModelInfo:
    served = {info.preprocessing: info for info in _served.values() if can_learn_from(model, info)}
    if len(served) > 1:
        raise GhostlapError(
            f"You have used several data sets that prepare their pictures differently. {_STATE_THE_PICTURE}"
        )
    if served:
        return served.popitem()[1]
    preprocessing = suited_to(network, Preprocessing(stretched=True))
    if preprocessing.input_shape == preprocessing.frame_shape:
        preprocessing = replace(preprocessing, **_AS_IT_IS)
    return ModelInfo("your own", preprocessing, trained_elsewhere=True, window=window)


def _check_unstated(network: keras.Model, info: ModelInfo) -> None:
    """Name the picture, and refuse it if the steering with it fails the check that an import's must pass."""
    preprocessing, window = info.preprocessing, info.window

    def steering(frames: list[Image]) -> Floats:
        # A window is filled with the one frame, as it is when a drive begins.
        moments = (Moment(0.0, preprocessing.crop_and_resize(frame), state_at(_CHECKED_MPH)) for frame in frames)
        examples = (window.inputs([moment] * window.span, preprocessing) for moment in moments)
        answers = answers_of(network, [np.array(values, np.float32) for values in zip(*examples, strict=True)])
        return answers.reshape(len(frames), -1, len(window.outputs))[:, -1, 0]

    def answer(test: RoadTest) -> Floats:
        return np.array(list(map(steering, test.frames)))

    is_raw_frame = preprocessing.input_shape == preprocessing.frame_shape and preprocessing.gain == (1.0,)
    objection = check_steering(answer, is_raw_frame, None).objection
    unstated = "ghostlap did not see this Keras model train, and nothing states its picture."
    if objection:
        raise GhostlapError(
            f"{unstated} With {preprocessing.in_words}, it cannot drive: {objection}. {_STATE_THE_PICTURE}"
        )
    _log.warning(
        "%s It gets %s. If that is wrong, it will steer badly. %s", unstated, preprocessing.in_words, _STATE_THE_PICTURE
    )


def _with_free_names(network: keras.Model, call: Callable[..., Any]) -> keras.Model:
    """As `rewired` does it. Two nested models may have used the same name."""
    names = {FEATURES_LAYER, *(given.name for given in network.inputs)}
    named: set[keras.Operation] = set()

    def renaming(step: keras.Operation, *given: Any, **options: Any) -> Any:
        while step.name in names and step not in named:
            step.name += "_"
        names.add(step.name)
        named.add(step)
        return call(step, *given, **options)

    return rewired(network, renaming)


def _built_in(step: keras.Operation, *given: Any, **options: Any) -> Any:
    """The step's output, from built-in layers if any do the same, or else from the steps inside it."""
    if all(map(_is_built_in, steps_in(step))) and (is_backbone(step) or not isinstance(step, keras.Model)):
        return step(*given, **options)
    if isinstance(step, keras.layers.TimeDistributed):
        return keras.layers.TimeDistributed(_one_step_of(step, given[0].shape[2:]))(*given, **options)
    if not getattr(step, "weights", None) and (twin := _from_a_twin(step, given, options)) is not None:
        return twin
    # A layer's own weights would be lost if it were opened up, and so would a nested model's `training=False`.
    has_own_weights = getattr(step, "weights", None) and not isinstance(step, keras.Model)
    if isinstance(step, keras.Layer) and not has_own_weights and options.get("training") is not False:
        with suppress(Exception):  # It needs real tensors, and `refuse_code` will name it.
            if "training" not in inspect.signature(step.call).parameters:
                return step.call(*given)
            if not _branches_on_training(step, given):
                return step.call(*given, training=None)
    return step(*given, **options)


def _branches_on_training(layer: keras.Layer, given: tuple[Any, ...]) -> bool:
    """One graph could hold only one of the branches."""
    graphs = [keras.Function(keras.tree.flatten(given), layer.call(*given, training=each)) for each in (False, True)]
    return [type(step) for step in graphs[0].operations] != [type(step) for step in graphs[1].operations]


def _from_a_twin(step: keras.Operation, given: tuple[Any, ...], options: dict[str, Any]) -> keras.KerasTensor | None:
    """Try built-in layers on random values, until one answers as the step does, but for a scale and an offset."""
    tensors = [each for each in keras.tree.flatten(given) if isinstance(each, keras.KerasTensor)]
    if not tensors or any(None in tensor.shape[1:] for tensor in tensors):
        return None
    rng = np.random.default_rng(0)
    # Small and large values, so that a step which clips is not taken for one which only scales.
    sizes = np.repeat([0.3, 3, 30, 300], 2)
    probes = [(rng.normal(size=(*each.shape[:0:-1], len(sizes))) * sizes).T.astype(np.float32) for each in tensors]
    supply = map(keras.ops.convert_to_tensor, probes)
    real = keras.tree.map_structure(lambda each: next(supply) if isinstance(each, keras.KerasTensor) else each, given)
    try:
        # As in training, so that a step which adds noise then is not taken for one which does nothing.
        wanted = _as_array(step(*real, **options | ({"training": True} if isinstance(step, keras.Layer) else {})))
    except Exception:  # The user's code may raise anything.
        return None
    if len(probes) == 1 and (line := _line_through(probes[0], wanted)):
        return _rescaled(tensors[0], *line)
    for layer in _candidates(probes, wanted):
        try:
            answer = _as_array(layer(probes if len(probes) > 1 else probes[0]))
        except ValueError:
            continue
        if line := _line_through(answer, wanted):
            return _rescaled(layer(tensors if len(tensors) > 1 else tensors[0]), *line)
    return None


def _rescaled(tensor: keras.KerasTensor, scale: _Factor, offset: _Factor) -> keras.KerasTensor:
    return tensor if (scale, offset) == (1, 0) else keras.layers.Rescaling(scale, offset)(tensor)


def _candidates(probes: list[Floats], wanted: Floats) -> Iterator[keras.Layer]:
    layers = keras.layers
    given = probes[0]
    if len(probes) > 1:
        yield from (getattr(layers, name)() for name in _MERGES)
        return
    if given.ndim == 4 and wanted.shape[:3] == given.shape[:3] and given.shape[3] == 3 and wanted.ndim == 4:
        # Another colour space, such as grey.
        pixels = np.column_stack([given.reshape(-1, 3), np.ones(given.size // 3)])
        mixing = np.linalg.lstsq(pixels, np.nan_to_num(wanted.reshape(len(pixels), -1)))[0]
        colour = layers.Conv2D(wanted.shape[3], 1, use_bias=False, trainable=False)
        colour.build(given.shape)
        colour.set_weights([mixing[None, None, :3]])
        yield colour
    if wanted.shape == given.shape:
        yield from map(layers.Activation, _ACTIVATIONS)
    elif wanted.size == given.size:
        yield layers.Reshape(wanted.shape[1:])
    elif wanted.shape == given[:, 0].shape:
        # The newest step of a window, or all of its steps pooled.
        steps = given.shape[1]
        newest = [layers.Reshape((steps, -1)), layers.Cropping1D((steps - 1, 0)), layers.Reshape(wanted.shape[1:])]
        yield keras.Sequential(newest)
        yield from (layers.GlobalAveragePooling1D(), layers.GlobalMaxPooling1D())
    elif given.ndim == 4 and wanted.ndim == 2:
        yield from (layers.GlobalAveragePooling2D(), layers.GlobalMaxPooling2D())
    elif given.ndim == wanted.ndim == 4:
        yield from (layers.Resizing(*wanted.shape[1:3], interpolation=kind) for kind in ("bilinear", "nearest"))
        # A crop begins where the values rise and fall as they do in the answer's corner.
        corner = wanted[:, 0, 0, 0]
        rows, columns = np.subtract(given.shape, wanted.shape)[1:3]
        if rows >= 0 and columns >= 0:
            starts = given[:, : rows + 1, : columns + 1, 0]
            for top, left in np.argwhere((np.argsort(corner) == np.argsort(starts, axis=0).T).T.all(axis=0)).tolist():
                yield layers.Cropping2D(((top, int(rows) - top), (left, int(columns) - left)))


def _line_through(given: Floats, wanted: Floats) -> tuple[_Factor, _Factor] | None:
    """The scale and the offset that turn one into the other: two numbers, or two lists with one for each channel."""
    if given.shape != wanted.shape or not (np.isfinite(given).all() and np.isfinite(wanted).all()):
        return None
    for channels in (1, given.shape[-1]):
        x, y = (values.reshape(-1, channels).astype(np.float64) for values in (given, wanted))
        scale = ((x - x.mean(0)) * y).mean(0) / (x.var(0) + 1e-30)
        offset = np.median(y - scale * x, axis=0)
        if np.allclose(x * scale + offset, y, rtol=1e-4, atol=1e-4 * (np.abs(scale) + np.abs(offset))):
            scales = [float(f"{each:.7g}") for each in scale]
            offsets = np.round(offset, 6).tolist()
            return (scales[0], offsets[0]) if channels == 1 else (scales, offsets)
    return None


def _is_from_keras(step: keras.Operation) -> bool:
    return type(step).__module__.startswith("keras.")


def _is_built_in(step: keras.Operation) -> bool:
    return isinstance(step, keras.Layer) and _is_from_keras(step) and not isinstance(step, keras.layers.Lambda)


def _as_array(tensor: keras.KerasTensor) -> Floats:
    return np.asarray(keras.ops.convert_to_numpy(tensor), np.float32)
