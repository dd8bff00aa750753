"""A second, small output that foresees bends.

Its weights are kept in the model's description and not in its Keras graph, so that to plain Keras the model has
only the outputs that its author gave it.
"""

from typing import Any

import numpy as np

from ghostlap.networks.architecture import FEATURES_LAYER, as_input
from ghostlap.networks.backend import keras

_HEAD_LAYER = "bend_ahead"
_TOO_GENTLE_COUNTS = 1.7


def with_bend_head(network: keras.Model, weights: tuple[float, ...] | None = None) -> keras.Model:
    """A model that shares the network's layers and gives its outputs, followed by the bend ahead."""
    head = keras.layers.Dense(1, kernel_initializer="zeros", name=_HEAD_LAYER)
    features = network.get_layer(FEATURES_LAYER).output
    [answers] = network.outputs
    if features.ndim > answers.ndim:
        # The mean over the places in the picture, and over the steps if it answers only once.
        features = keras.ops.mean(keras.layers.Reshape((*answers.shape[1:-1], -1, features.shape[-1]))(features), -2)
    both = keras.layers.Concatenate()([answers, head(features)])
    if weights is not None:
        head.set_weights([np.array(weights[:-1])[:, None], np.array(weights[-1:])])
    return keras.Model(as_input(network.inputs), both)


def careful(misses: Any) -> Any:
    """For a loss: the foreseen bends less the true ones, with more weight on those that were foreseen too gentle.

    Where a picture cannot tell, as before a crest, the network then learns to expect a tight bend.
    """
    return keras.ops.where(misses < 0, _TOO_GENTLE_COUNTS * misses, misses)


def bend_head_weights(model: keras.Model) -> tuple[float, ...]:
    """The kernel, then the bias."""
    return tuple(np.concatenate([part.ravel() for part in model.get_layer(_HEAD_LAYER).get_weights()]).tolist())
