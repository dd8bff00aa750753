"""Team Komanda: 3-D convolutions, then an LSTM.

After an entry to Udacity's Challenge 2. The layers' sizes are ghostlap's.
"""

from typing import Any

from ghostlap.networks import papers

PRESETS = {"paper": papers.TRANSFORMER}


def build_model(input_shape: tuple[int, int, int], activation: str = "elu", dropout: float = 0.0) -> Any:
    import keras
    from keras import layers

    usual = {"activation": activation, "kernel_initializer": "he_normal"}
    clip = keras.Input((3, *input_shape))
    x = layers.Conv3D(16, (2, 5, 5), strides=(1, 3, 3), **usual)(clip)
    x = layers.Conv3D(32, (2, 5, 5), strides=(1, 2, 2), **usual)(x)
    x = layers.Conv3D(48, (1, 3, 3), strides=(1, 2, 2), **usual)(x)
    x = layers.Conv3D(64, (1, 3, 3), **usual)(x)
    x = layers.Dropout(dropout)(layers.Flatten()(x))
    encoder = keras.Model(clip, layers.Dense(128, **usual)(x))

    clips = keras.Input((5, 3, *input_shape), name="clip")
    x = layers.TimeDistributed(encoder)(clips)
    x = layers.LSTM(64, return_sequences=True, unroll=True)(x)
    # The speed and the torque only help it to learn, where the data has them.
    outputs = [
        layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name=name)(x)
        for name in ("steering", "speed", "torque")
    ]
    return keras.Model(clips, outputs)
