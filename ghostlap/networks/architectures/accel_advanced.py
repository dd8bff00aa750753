"""Acceleration from ResNet18, motion and an LSTM.

From "Waymo Driverless Car Data Analysis and Driving Modeling using CNN and LSTM".
"""

from typing import Any

from ghostlap.networks import imagenet, papers

PRESETS = {"default": papers.ACCELERATION | {"input_size": "64x128"}, "paper": papers.WAYMO}


def build_model(
    input_shape: tuple[int, int, int],
    dropout: float = 0.0,
    weights: imagenet.Weights = "imagenet",
    train_backbone: bool = False,
) -> Any:
    import keras
    from keras import layers

    pictures = keras.Input((5, *input_shape))
    x = layers.TimeDistributed(imagenet.resnet18(input_shape, weights, train_backbone))(pictures)
    x = layers.TimeDistributed(imagenet.flat_features(x.shape[2:], 64, dropout))(x)

    state = keras.Input((5, 11), name="state")
    # This brings each of the eleven features to a mean near 0 and a spread near 1.
    scales = [1 / size for size in (5, 1, 1, 20, 1, 5, 1, 1, 1, 1, 1)]
    motion = layers.Rescaling(scales, offset=[-1.5] + [0.0] * 10)(state)
    motion = layers.Dense(8, activation="elu", kernel_initializer="he_normal")(motion)
    motion = layers.Dense(4, activation="elu", kernel_initializer="he_normal")(motion)

    x = layers.LSTM(64, return_sequences=True, unroll=True)(layers.Concatenate()([x, motion]))
    small = keras.initializers.RandomNormal(stddev=0.02)
    acceleration = layers.Dense(1, kernel_initializer=small, name="acceleration")(x)
    return keras.Model([pictures, state], acceleration)
