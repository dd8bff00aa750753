"""A small network that knows the car's speed, and works the pedals as well as the wheel.

python train.py my_laps --arch examples/speed_and_throttle.py
"""

from typing import Any


def build_model(input_shape: tuple[int, int, int]) -> Any:
    import keras
    from keras import layers

    usual = {"activation": "elu", "kernel_initializer": "he_normal"}
    picture = keras.Input(input_shape)
    # 0 is standing, and 1 is 30 mph.
    speed = keras.Input((1,), name="speed")

    x = layers.Conv2D(16, 5, strides=3, **usual)(picture)
    x = layers.Conv2D(24, 3, strides=2, **usual)(x)
    x = layers.Conv2D(32, 3, strides=2, **usual)(x)
    road = layers.Dense(64, **usual)(layers.Flatten()(x))
    steering = layers.Dense(1, kernel_initializer="zeros", name="steering")(road)

    # A layer of its own keeps the one number from being drowned out by the road's 64.
    pace = layers.Dense(16, **usual)(speed)
    x = layers.Dense(32, **usual)(layers.Concatenate()([road, pace]))
    # From -1 (braking) to 1 (full throttle).
    throttle = layers.Dense(1, kernel_initializer="zeros", name="throttle")(x)
    return keras.Model([picture, speed], [steering, throttle])
