"""Steps for which Keras has no layer, put together from layers that it has. Their weights never train."""

import numpy as np
from numpy.typing import ArrayLike

from ghostlap.arrays import Floats
from ghostlap.networks.backend import keras

layers = keras.layers
_ARCTANGENT_PIECES = 256


def mixed(tensor: keras.KerasTensor, matrix: ArrayLike, name: str | None = None) -> keras.KerasTensor:
    """Each row of the matrix makes one value along the last axis."""
    rows = np.asarray(matrix, np.float32)
    # The name keeps its output from being drawn as attention.
    name = name or f"fixed_{keras.backend.get_uid('fixed')}"
    layer = layers.Dense(len(rows), use_bias=False, trainable=False, kernel_initializer="zeros", name=name)
    result = layer(tensor)
    layer.set_weights([rows.T])
    return result


def filtered(
    picture: keras.KerasTensor, rows: Floats, columns: Floats, names: tuple[str | None, ...] = (None, None)
) -> keras.KerasTensor:
    """Any blur or resize, as a matrix for the rows and one for the columns."""
    for name, matrix, order in zip(names, (rows, columns), ((2, 3, 1), (3, 2, 1)), strict=True):
        picture = mixed(layers.Permute(order)(picture), matrix, name)
    return layers.Permute((1, 3, 2))(picture)


def in_hue_space(picture: keras.KerasTensor, space: str) -> keras.KerasTensor:
    """From RGB to one of `HUE_SPACES`, as OpenCV converts bytes."""
    channels = [mixed(picture, [row]) for row in np.eye(3)]
    red, green, blue = channels[::-1] if space.startswith("bgr") else channels
    most, least = layers.Maximum()(channels), layers.Minimum()(channels)
    chroma = layers.Subtract()([most, least])
    # From red to cyan by either way round the wheel of colours, in sixths of it.
    sixths = _divided(layers.Subtract()([layers.Add()([chroma, green, blue]), layers.Add()([red, least])]), chroma)
    is_by_blue = layers.ReLU(max_value=1.0)(layers.Rescaling(1000.0, -500.0)(layers.Subtract()([blue, green])))
    from_cyan = layers.Multiply()([layers.Rescaling(30.0, -90.0)(sixths), layers.Rescaling(-2.0, 1.0)(is_by_blue)])
    hue = layers.Rescaling(1.0, 90.0)(from_cyan)
    if space.endswith("hsv"):
        return layers.Concatenate()([hue, layers.Rescaling(255.0)(_divided(chroma, most)), most])
    total = layers.Add()([most, least])
    saturation = _divided(chroma, layers.Minimum()([total, layers.Rescaling(-1.0, 510.0)(total)]))
    return layers.Concatenate()([hue, layers.Rescaling(0.5)(total), layers.Rescaling(255.0)(saturation)])


def _divided(dividend: keras.KerasTensor, divisor: keras.KerasTensor) -> keras.KerasTensor:
    """No layer divides, but 1 - softsign(x - 1) is 1 / x from 1 upward, and stays under 1.5 down to 0."""
    softsign = layers.Activation("softsign")(layers.Rescaling(1.0, -1.0)(divisor))
    return layers.Multiply()([dividend, layers.Rescaling(-1.0, 1.0)(softsign)])


def arctangent(values: keras.KerasTensor) -> keras.KerasTensor:
    """Softsign brings every number between -1 and 1. From there, straight pieces come within 0.0001 of it."""
    knots = np.linspace(-1, 1, _ARCTANGENT_PIECES + 1)
    angles = np.arctan2(knots, 1 - np.abs(knots))
    bends = np.diff(np.diff(angles) / np.diff(knots), prepend=0)
    column = layers.Reshape((-1, 1))(layers.Activation("softsign")(values))
    past_knots = layers.Rescaling(1.0, (-knots[:-1]).tolist())(mixed(column, np.ones((_ARCTANGENT_PIECES, 1))))
    rise = mixed(layers.ReLU()(past_knots), [bends])
    return layers.Reshape(values.shape[1:])(layers.Rescaling(1.0, float(angles[0]))(rise))
