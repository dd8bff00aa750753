"""Taking a network apart, and making it again with other settings. The parts share its weights."""

from collections.abc import Iterator
from typing import Any

from ghostlap.networks.architecture import BACKBONE_ENDING, ENCODER_ENDING, HEAD_LAYER, as_input
from ghostlap.networks.backend import keras
from ghostlap.networks.guards import dicts_in
from ghostlap.samples.windows import Window


def encoder_of(network: keras.Model, stream: str) -> keras.Model:
    """From one step of a stream to its features."""
    names = (stream + BACKBONE_ENDING, stream + ENCODER_ENDING)
    stages = [layer.layer for name in names for layer in network.layers if layer.name == name]
    given = features = keras.Input(stages[0].inputs[0].shape[1:])
    for stage in stages:
        features = stage(features)
    return keras.Model(given, features)


def head_of(network: keras.Model, window: Window) -> keras.Model:
    """From every step's features, the streams side by side, to the last step's outputs and then any attention."""
    head = network.get_layer(HEAD_LAYER)
    attention = [layer for layer in head.layers if isinstance(layer, keras.layers.MultiHeadAttention)]
    scores = [layer.output[1] for layer in sorted(attention, key=lambda layer: layer.name)]
    widths = [tensor.shape[-1] for tensor in head.inputs]
    features = keras.Input((window.steps, sum(widths)))
    streams = [features[:, :, sum(widths[:n]) : sum(widths[: n + 1])] for n in range(len(widths))]
    answers, *scores = keras.tree.flatten(keras.Model(head.inputs, [head.outputs[0], *scores])(streams))
    flat_scores = [keras.ops.reshape(keras.ops.mean(each, axis=1), (-1, window.steps**2)) for each in scores]
    return keras.Model(features, keras.ops.concatenate([answers[:, -1], *flat_scores], axis=1))


def split_at_frozen(network: keras.Model) -> tuple[list[keras.Layer | None], keras.Model] | None:
    """The frozen backbone of each input, and the rest of the network. None if no input has one."""
    frozen = {layer.name: layer for layer in network.layers if not layer.trainable}
    backbones = [frozen.get(given.name + BACKBONE_ENDING) for given in network.inputs]
    if not any(backbones):
        return None

    def call(layer: keras.Layer, *arguments: Any, **options: Any) -> Any:
        return arguments[0] if layer in backbones else layer(*arguments, **options)

    features = [
        keras.Input((backbone.compute_output_shape(given.shape) if backbone else given.shape)[1:])
        for given, backbone in zip(network.inputs, backbones, strict=True)
    ]
    rest = keras.models.clone_model(network, as_input(features), clone_function=lambda layer: layer, call_function=call)
    return backbones, rest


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
    if not any(_adapted_in(layer)):
        return layer
    if isinstance(layer, keras.Model):
        return keras.models.clone_model(layer, clone_function=with_constant_statistics)
    if not isinstance(layer, keras.layers.Normalization):
        return layer
    statistics = {
        name: keras.ops.convert_to_numpy(getattr(layer, name)).astype(float).reshape(layer.adapt_mean.shape).tolist()
        for name in ("mean", "variance")
    }
    return keras.layers.Normalization.from_config(layer.get_config() | statistics)


def _adapted_in(layer: keras.Layer) -> Iterator[keras.layers.Normalization]:
    if isinstance(layer, keras.layers.Normalization) and layer.weights:
        yield layer
    for inner in [layer.layer] if isinstance(layer, keras.layers.Wrapper) else getattr(layer, "layers", ()):
        yield from _adapted_in(inner)
