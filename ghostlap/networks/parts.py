"""Taking a network apart, and making it again with other settings. The parts share its weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ghostlap.networks.architecture import BACKBONE_ENDING, as_input
from ghostlap.networks.guards import dicts_in
from ghostlap.networks.lazy import keras
from ghostlap.samples.windows import Window

# With time as their second axis, these treat each step by itself, unless they are told to work along another axis.
_STEPWISE = {"TimeDistributed", "Dense", "Rescaling", "Cropping3D", "Identity", "Dropout", "GaussianNoise"}
_STEPWISE |= {"Activation", "ReLU", "ELU", "LeakyReLU", "Normalization", "BatchNormalization", "LayerNormalization"}
_STEPWISE |= {"Add", "Subtract", "Multiply", "Concatenate"}


class Call(NamedTuple):
    """One use of a layer, or of an operation such as `x * 2.0`."""

    step: keras.Operation
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    outputs: list[keras.KerasTensor]
    # The names of the network's inputs that lead to it.
    streams: frozenset[str]

    @property
    def inputs(self) -> list[keras.KerasTensor]:
        return [each for each in keras.tree.flatten(self.arguments) if isinstance(each, keras.KerasTensor)]

    def repeat(self, stand_ins: dict[int, keras.KerasTensor]) -> None:
        """Call the step on the tensors that stand in for its inputs, by their ids, and add those for its outputs."""
        given, options = keras.tree.map_structure(lambda each: stand_ins.get(id(each), each), self.arguments)
        stand_ins.update(zip(map(id, self.outputs), keras.tree.flatten(self.step(*given, **options)), strict=True))


def rewired(network: keras.Model, call: Callable[..., Any]) -> keras.Model:
    """The network with each step replaced by `call(step, *inputs)`. It shares the layers that `call` keeps."""
    return keras.models.clone_model(network, clone_function=lambda step: step, call_function=call)


def calls_of(network: keras.Model) -> tuple[keras.Model, list[Call]]:
    """A copy of the network, and its calls in the order in which they run."""
    calls: list[Call] = []
    streams: dict[int, frozenset[str]] = {}

    def note(step: keras.Operation, *given: Any, **options: Any) -> Any:
        result = step(*given, **options)
        call = Call(step, (given, options), keras.tree.flatten(result), frozenset())
        leading = frozenset().union(*(streams.get(id(tensor), {tensor.name}) for tensor in call.inputs))
        streams.update(dict.fromkeys(map(id, call.outputs), leading))
        calls.append(call._replace(streams=leading))
        return result

    return rewired(network, note), calls


def steps_in(step: keras.Operation) -> Iterator[keras.Operation]:
    """The step, and every step inside it at any depth."""
    yield step
    layers = [step.layer] if isinstance(step, keras.layers.Wrapper) else getattr(step, "layers", ())
    for inner in getattr(step, "operations", layers):
        yield from steps_in(inner)


def is_backbone(step: keras.Operation) -> bool:
    inner = getattr(step, "layer", step)
    return isinstance(inner, keras.Model) and inner.name.endswith(BACKBONE_ENDING)


def split_in_time(network: keras.Model, window: Window) -> tuple[list[keras.Model], keras.Model]:
    """An encoder for each stream, and the head.

    An encoder does all that needs only one step of its own stream, and gives flat features. The head takes those of
    every step, with the streams side by side. It gives the last step's outputs, and then any attention over the steps.
    """
    network, calls = calls_of(rewired(network, _opened_for_litert))
    # By the ids of the tensors that an encoder can compute: their stream, and what stands in for them there.
    stream_of, encoded, encoder_inputs = {}, {}, []
    for given, stream in zip(network.inputs, window.streams, strict=True):
        is_timed = stream in window.timed_streams
        encoder_inputs.append(one_step := keras.Input(given.shape[2:] if is_timed else given.shape[1:]))
        stream_of[id(given)] = stream
        encoded[id(given)] = keras.ops.expand_dims(one_step, 1) if is_timed else one_step
    head_calls = []
    for call in calls:
        own, *others = {stream_of.get(id(tensor)) for tensor in call.inputs}
        if own and not others and (own not in window.timed_streams or _is_stepwise(call)):
            call.repeat(encoded)
            stream_of |= dict.fromkeys(map(id, call.outputs), own)
        else:
            head_calls.append(call)

    needed = {id(each): each for each in [*(each for call in head_calls for each in call.inputs), *network.outputs]}
    handed_over = [[key for key in needed if stream_of.get(key) == stream] for stream in window.streams]
    encoders = [
        keras.Model(one_step, _side_by_side([encoded[key] for key in keys]))
        for one_step, keys in zip(encoder_inputs, handed_over, strict=True)
    ]
    features = keras.Input((window.steps, sum(encoder.output_shape[1] for encoder in encoders)))
    in_head = {}
    start = 0
    for key in itertools.chain(*handed_over):
        stop = start + math.prod(encoded[key].shape[1:])
        steps = slice(None) if stream_of[key] in window.timed_streams else -1
        in_head[key] = keras.ops.reshape(features[:, steps, start:stop], (-1, *needed[key].shape[1:]))
        start = stop
    for call in head_calls:
        call.repeat(in_head)
    answers = in_head[id(network.outputs[0])]
    scores = [keras.ops.mean(in_head[id(each)], axis=1) for each in _attention_scores(head_calls, window.steps)]
    return encoders, keras.Model(features, _side_by_side([answers[:, -1] if answers.ndim > 2 else answers, *scores]))


def _is_stepwise(call: Call) -> bool:
    is_along_last_axis = keras.tree.flatten(getattr(call.step, "axis", -1)) == [-1]
    keeps_the_steps = call.outputs[0].shape[1] == call.inputs[0].shape[1]
    return type(call.step).__name__ in _STEPWISE and is_along_last_axis and keeps_the_steps


def _attention_scores(calls: list[Call], steps: int) -> list[keras.KerasTensor]:
    attending = [call for call in calls if isinstance(call.step, keras.layers.MultiHeadAttention)]
    scores = [each for call in sorted(attending, key=lambda call: call.step.name) for each in call.outputs[1:]]
    return [each for each in scores if each.shape[2:] == (steps, steps)]


def _side_by_side(tensors: list[keras.KerasTensor]) -> keras.KerasTensor:
    return keras.ops.concatenate([keras.ops.reshape(each, (-1, math.prod(each.shape[1:]))) for each in tensors], axis=1)


def _opened_for_litert(step: keras.Operation, *given: Any, **options: Any) -> Any:
    # Up to format 3, the head was an inner model.
    if isinstance(step, keras.Model) and step.name == "head":
        return step.call(*given)
    if not isinstance(step, keras.layers.MaxPooling3D | keras.layers.AveragePooling3D):
        return step(*given, **options)
    # LiteRT pools only in two dimensions, so it pools within each frame, and then across the frames.
    pool = keras.ops.max_pool if isinstance(step, keras.layers.MaxPooling3D) else keras.ops.average_pool
    [clip] = given
    frames = pool(keras.ops.reshape(clip, (-1, *clip.shape[2:])), step.pool_size[1:], step.strides[1:], step.padding)
    rows = keras.ops.reshape(frames, (-1, clip.shape[1], math.prod(frames.shape[1:3]), clip.shape[4]))
    pooled = pool(rows, (step.pool_size[0], 1), (step.strides[0], 1), step.padding)
    return keras.ops.reshape(pooled, (-1, pooled.shape[1], *frames.shape[1:]))


def split_at_frozen(network: keras.Model) -> tuple[list[keras.Layer | None], keras.Model] | None:
    """The frozen backbone of each input, and the rest of the network. None if no input has one."""
    if not any(map(is_backbone, network.layers)):
        return None
    network, calls = calls_of(network)
    backbones: list[keras.Layer | None] = []
    features = {}
    for given in network.inputs:
        first, *others = (call for call in calls if any(tensor is given for tensor in call.inputs))
        is_frozen = is_backbone(first.step) and not (first.step.trainable_weights or others or first.outputs[1:])
        backbones.append(first.step if is_frozen else None)
        tensor = first.outputs[0] if is_frozen else given
        features[id(tensor)] = keras.Input(tensor.shape[1:])
    inputs = list(features.values())
    for call in calls:
        if id(call.outputs[0]) not in features:
            call.repeat(features)
    return (backbones, keras.Model(as_input(inputs), features[id(network.outputs[0])])) if any(backbones) else None


def remade(network: keras.Model, dropout: float | None = None, policy: str = "float32") -> keras.Model:
    """A copy with the same weights, made in the current distribution scope."""
    config = network.get_config()
    for entry in dicts_in(config):
        if entry.get("class_name") == "DTypePolicy":
            entry["config"] = {"name": policy}
        if entry.get("class_name") == "Dropout" and dropout is not None:
            entry["config"]["rate"] = dropout
    copy = keras.Model.from_config(config)
    copy.set_weights(network.get_weights())
    renew_statistics(copy)
    return copy


def renew_statistics(model: keras.Model) -> None:
    """Call it after weights have been loaded.

    An adapted `Normalization` layer stores its mean and variance as weights, but computes with copies of them. Keras
    does not renew the copies after `set_weights`, nor when it reads a nested layer from an .h5 file.
    """
    for layer in _adapted_in(model):
        layer.finalize_state()


def with_constant_statistics(layer: keras.Layer) -> keras.Layer:
    """The same, with the statistics among the layers' settings, which any Keras reads. Other layers are shared."""
    if not _adapted_in(layer):
        return layer
    if isinstance(layer, keras.Model):
        return keras.models.clone_model(layer, clone_function=with_constant_statistics)
    if isinstance(layer, keras.layers.TimeDistributed):
        return keras.layers.TimeDistributed(with_constant_statistics(layer.layer), name=layer.name)
    if not isinstance(layer, keras.layers.Normalization):
        return layer
    statistics = {
        name: keras.ops.convert_to_numpy(getattr(layer, name)).astype(float).reshape(layer.adapt_mean.shape).tolist()
        for name in ("mean", "variance")
    }
    return keras.layers.Normalization.from_config(layer.get_config() | statistics)


def _adapted_in(layer: keras.Layer) -> list[keras.layers.Normalization]:
    return [step for step in steps_in(layer) if isinstance(step, keras.layers.Normalization) and step.weights]
