"""A light sequence model for laptops."""

from typing import Any

PRESETS: dict[str, Any] = {"default": {}}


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
    x = layers.Dropout(dropout)(layers.Flatten()(x))
    encoder = keras.Model(picture, layers.Dense(100, **usual)(x))

    pictures = keras.Input((3, *input_shape))
    features = layers.TimeDistributed(encoder)(pictures)
    memory = layers.LSTM(32, return_sequences=True, unroll=True)(features)
    # The newest frame also goes past the LSTM, so that it steers well before the LSTM has learned anything.
    x = layers.Dense(50, **usual)(layers.Concatenate()([features, memory]))
    steering = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name="steering")(x)
    return keras.Model(pictures, steering)
