"""Team Autumn: a CNN on recent optical flow.

After an entry to Udacity's Challenge 2. The layers' sizes are ghostlap's.
"""

from typing import Any

from ghostlap.networks import papers

PRESETS = {
    "default": {"input_size": "64x128", "colour": "rgb", "samples_per_epoch": 4000},
    "paper": papers.TRANSFORMER | {"colour": "rgb"},
}


def build_model(input_shape: tuple[int, int, int], activation: str = "elu", dropout: float = 0.0) -> Any:
    import keras
    from keras import layers

    usual = {"activation": activation, "kernel_initializer": "he_normal"}
    flow = keras.Input(input_shape, name="mean_flow")
    x = layers.Conv2D(24, 5, strides=2, **usual)(flow)
    x = layers.Conv2D(36, 5, strides=2, **usual)(x)
    x = layers.Conv2D(48, 5, strides=2, **usual)(x)
    x = layers.Conv2D(64, 3, **usual)(x)
    x = layers.Conv2D(64, 3, **usual)(x)
    x = layers.Dropout(dropout)(layers.Flatten()(x))
    x = layers.Dense(100, **usual)(x)
    x = layers.Dense(50, **usual)(x)
    steering = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name="steering")(x)
    return keras.Model(flow, steering)
