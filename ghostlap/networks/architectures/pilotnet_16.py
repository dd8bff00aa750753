"""PilotNet, its last maps cut to 16.

From "Enhanced Behavioral Cloning Based self-driving Car Using Transfer Learning".
"""

from typing import Any

from ghostlap.networks import papers

PRESETS = {"paper": papers.TRANSFER_LEARNING}


def build_model(input_shape: tuple[int, int, int], activation: str = "elu", dropout: float = 0.0) -> Any:
    import keras
    from keras import layers

    usual = {"activation": activation, "kernel_initializer": "he_normal"}
    picture = keras.Input(input_shape)
    x = layers.Conv2D(24, 5, strides=2, **usual)(picture)
    x = layers.Conv2D(36, 5, strides=2, **usual)(x)
    x = layers.Conv2D(48, 5, strides=2, **usual)(x)
    x = layers.Conv2D(64, 3, **usual)(x)
    x = layers.Conv2D(64, 3, **usual)(x)
    x = layers.Conv2D(16, 1, **usual)(x)
    x = layers.Dropout(dropout)(layers.Flatten()(x))
    x = layers.Dense(100, **usual)(x)
    x = layers.Dense(50, **usual)(x)
    x = layers.Dense(10, **usual)(x)
    steering = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name="steering")(x)
    return keras.Model(picture, steering)
