"""Team Rambo: three CNNs on frame differences.

After an entry to Udacity's Challenge 2. The layers' sizes are ghostlap's.
"""

from typing import Any

from ghostlap.networks import papers

PRESETS = {"paper": papers.TRANSFORMER}


def build_model(input_shape: tuple[int, int, int], activation: str = "elu") -> Any:
    import keras
    from keras import layers

    usual = {"activation": activation, "kernel_initializer": "he_normal"}
    differences = keras.Input((*input_shape[:2], 2), name="differences")
    streams = []
    # Filters, size and stride. Each stream sees the motion at another scale.
    for convolutions in (
        [(16, 8, 4), (32, 5, 2), (48, 5, 2)],
        [(16, 5, 2), (24, 3, 2), (32, 3, 2), (48, 3, 2)],
        [(16, 6, 3), (24, 3, 2), (32, 3, 2), (48, 3, 1)],
    ):
        x = differences
        for filters, size, stride in convolutions:
            x = layers.Conv2D(filters, size, stride, **usual)(x)
        streams.append(layers.Dense(64, **usual)(layers.Flatten()(x)))
    x = layers.Concatenate()(streams)
    steering = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name="steering")(x)
    return keras.Model(differences, steering)
