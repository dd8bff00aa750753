"""An adapted `Normalization` layer stores its mean and variance as weights, but computes with copies of them.

Keras does not renew the copies after `set_weights`, nor when it reads a nested layer from an .h5 file.
"""

from collections.abc import Iterator

from ghostlap.networks.backend import keras


def renew_statistics(model: keras.Model) -> None:
    """Call it after weights have been loaded."""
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
