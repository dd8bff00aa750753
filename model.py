"""The network. Change it, and the next `python train.py` trains your version.

`python model.py` prints its layers.
"""

from typing import Any


def build_model(input_shape: tuple[int, int, int], activation: str = "elu", dropout: float = 0.0) -> Any:
    """PilotNet, from NVIDIA's "End to End Learning for Self-Driving Cars" (Bojarski and others, 2016).

    The input is a picture of the road, 66 x 200 x 3. It is already cropped, and its values are near 0.
    The output is the steering, from -1 (full left) to 1 (full right).
    The classic recipe passes activation="relu" and dropout=0.3. Your own function may leave both out.
    """
    # Keras takes seconds to start, so it is imported only when it is needed.
    import keras
    from keras import layers

    # He's starting weights keep the signal the same size from layer to layer.
    usual = {"activation": activation, "kernel_initializer": "he_normal"}

    picture = keras.Input(input_shape)

    # Convolutions find things in the picture. With strides=2, each one halves the height and the width.
    x = layers.Conv2D(24, 5, strides=2, **usual)(picture)  # 31 x 98: edges
    x = layers.Conv2D(36, 5, strides=2, **usual)(x)  # 14 x 47
    x = layers.Conv2D(48, 5, strides=2, **usual)(x)  # 5 x 22
    x = layers.Conv2D(64, 3, **usual)(x)  # 3 x 20
    x = layers.Conv2D(64, 3, **usual)(x)  # 1 x 18: the shape of the road

    # Dense layers turn what was found into a decision.
    x = layers.Flatten()(x)
    x = layers.Dropout(dropout)(x)
    x = layers.Dense(100, **usual)(x)
    x = layers.Dense(50, **usual)(x)
    x = layers.Dense(10, **usual)(x)

    # Small starting weights make the untrained network steer almost straight.
    steering = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02))(x)
    return keras.Model(picture, steering)


if __name__ == "__main__":
    from ghostlap.cli import run_script

    run_script("model", __file__)
