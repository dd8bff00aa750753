"""Acceleration from the camera and the motion.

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

    state = keras.Input((11,), name="state")
    # This brings each of the eleven features to a mean near 0 and a spread near 1.
    scales = [1 / size for size in (5, 1, 1, 20, 1, 5, 1, 1, 1, 1, 1)]
    motion = layers.Rescaling(scales, offset=[-1.5] + [0.0] * 10)(state)
    motion = layers.Dense(8, activation="elu", kernel_initializer="he_normal")(motion)
    motion = layers.Dense(4, activation="elu", kernel_initializer="he_normal")(motion)

    x = layers.Dense(32, activation="relu", kernel_initializer="he_normal")(layers.Concatenate()([x, motion]))
    small = keras.initializers.RandomNormal(stddev=0.02)
    acceleration = layers.Dense(1, kernel_initializer=small, name="acceleration")(x)
    return keras.Model([picture, state], acceleration)
