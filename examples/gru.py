"""A small network with a memory: it steers by the last four frames.

python train.py my_laps --arch examples/gru.py
"""

from typing import Any


def build_model(input_shape: tuple[int, int, int]) -> Any:
    import keras
    from keras import layers

    usual = {"activation": "elu", "kernel_initializer": "he_normal"}
    # From one picture to 64 numbers.
    encoder = keras.Sequential(
        [
            keras.Input(input_shape),
            layers.Conv2D(16, 5, strides=3, **usual),
            layers.Conv2D(24, 3, strides=2, **usual),
            layers.Conv2D(32, 3, strides=2, **usual),
            layers.Flatten(),
            layers.Dense(64, **usual),
        ]
    )

    # The last four pictures, oldest first and about 0.1 s apart.
    pictures = keras.Input((4, *input_shape))
    # While the car drives, the encoder runs only on the newest one. Its answers for the others are remembered.
    x = layers.TimeDistributed(encoder)(pictures)
    x = layers.GRU(32)(x)
    steering = layers.Dense(1, kernel_initializer="zeros")(x)
    return keras.Model(pictures, steering)
