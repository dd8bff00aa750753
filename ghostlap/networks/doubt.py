"""How unlike its training pictures a picture looks to the network. Above 1, its steering should not be trusted.

The measure is the Mahalanobis distance of the first dense layer's values from those of the training pictures, as in
Lee and others, "A Simple Unified Framework for Detecting Out-of-Distribution Samples" (2018). Like the bend head, it is
kept in the model's description and not in its Keras graph.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.networks.backend import keras
from ghostlap.networks.model_info import DoubtHead

_WIDTHS = range(16, 257)
# Directions in which the training pictures hardly vary would otherwise turn small changes into alarms.
_LEAST_VARIANCE_SHARE = 0.01
# A doubt of 1 is this share of the distance that one training picture in a hundred exceeds.
_ALARM_SHARE = 0.85


def fit_doubt_head(network: keras.Model, batches: Iterable[Floats]) -> DoubtHead | None:
    """From batches of augmented training pictures. None for a network with no dense layer of a useful width."""
    dense = [layer for layer in network.layers if isinstance(layer, keras.layers.Dense) and layer.output.ndim == 2]
    layer = next((layer for layer in dense if layer.units in _WIDTHS), None)
    if layer is None:
        return None
    to_layer = keras.Model(network.inputs[0], layer.output)
    values = np.concatenate([keras.ops.convert_to_numpy(to_layer(batch)) for batch in batches]).astype(float)
    mean, covariance = values.mean(axis=0), np.cov(values.T, bias=True)
    variance = np.trace(covariance) / layer.units
    if not 1e-12 < variance < np.inf:
        return None
    covariance += _LEAST_VARIANCE_SHARE * variance * np.eye(layer.units)
    kernel = np.linalg.inv(np.linalg.cholesky(covariance)).T
    kernel /= _ALARM_SHARE * np.percentile(np.linalg.norm((values - mean) @ kernel, axis=1), 99)
    return DoubtHead(layer.name, np.vstack([kernel, -mean @ kernel]).astype(np.float32))


def with_doubt_head(network: keras.Model, head: DoubtHead) -> keras.Model:
    """A model that shares the network's layers, and gives the doubt after its other outputs."""
    whitening = keras.layers.Dense(head.weights.shape[1], name="doubt")
    whitened: Any = whitening(network.get_layer(head.layer).output)
    whitening.set_weights([head.weights[:-1], head.weights[-1]])
    doubt = keras.ops.sqrt(keras.ops.sum(keras.ops.square(whitened), axis=1, keepdims=True))
    return keras.Model(network.inputs[0], keras.layers.Concatenate()([network.outputs[0], doubt]))
