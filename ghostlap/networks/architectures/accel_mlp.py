"""Acceleration from own and the lead's motion.

From "Waymo Driverless Car Data Analysis and Driving Modeling using CNN and LSTM".
"""

from typing import Any

from ghostlap.networks import papers

PRESETS = {"default": papers.ACCELERATION, "paper": papers.WAYMO}


def build_model(input_shape: tuple[int, int, int]) -> Any:
    import keras
    from keras import layers

    state = keras.Input((11,), name="state")
    # This brings each of the eleven features to a mean near 0 and a spread near 1.
    scales = [1 / size for size in (5, 1, 1, 20, 1, 5, 1, 1, 1, 1, 1)]
    motion = layers.Rescaling(scales, offset=[-1.5] + [0.0] * 10)(state)
    motion = layers.Dense(8, activation="elu", kernel_initializer="he_normal")(motion)
    motion = layers.Dense(4, activation="elu", kernel_initializer="he_normal")(motion)
    small = keras.initializers.RandomNormal(stddev=0.02)
    acceleration = layers.Dense(1, kernel_initializer=small, name="acceleration")(motion)
    return keras.Model(state, acceleration)
