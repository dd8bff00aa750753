"""Acceleration from a CNN and an LSTM.

From "Waymo Driverless Car Data Analysis and Driving Modeling using CNN and LSTM".
"""

from typing import Any

from ghostlap.networks import papers

PRESETS = {"default": papers.ACCELERATION | {"input_size": "32x96"}, "paper": papers.WAYMO}


def build_model(input_shape: tuple[int, int, int], dropout: float = 0.0) -> Any:
    import keras
    from keras import layers

    x = picture = keras.Input(input_shape)
    for filters in (8, 16, 32, 32):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = layers.BatchNormalization(momentum=0.9)(x)
        x = layers.ReLU()(layers.MaxPooling2D()(x))
    x = layers.Dropout(dropout)(layers.Flatten()(x))
    x = layers.Dense(64, activation="relu", kernel_initializer="he_normal")(x)
    encoder = keras.Model(picture, x)

    pictures = keras.Input((5, *input_shape))
    x = layers.TimeDistributed(encoder)(pictures)
    x = layers.LSTM(64, return_sequences=True, unroll=True)(x)
    small = keras.initializers.RandomNormal(stddev=0.02)
    acceleration = layers.Dense(1, kernel_initializer=small, name="acceleration")(x)
    return keras.Model(pictures, acceleration)
