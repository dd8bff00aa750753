"""ResNet50, then two LSTMs.

From "Self-Driving Car Steering Angle Prediction: Let Transformer Be a Car Again".
"""

from typing import Any

from ghostlap.networks import imagenet, papers

PRESETS = {
    # Small pictures and a frozen backbone, which is what two cores can train.
    "default": {"input_size": "64x128", "optimiser": "adam", "learning_rate": 1e-3},
    "paper": papers.TRANSFORMER,
}


def build_model(
    input_shape: tuple[int, int, int],
    dropout: float = 0.0,
    weights: imagenet.Weights = "imagenet",
    train_backbone: bool = False,
) -> Any:
    import keras
    from keras import layers

    usual = {"activation": "relu", "kernel_initializer": "he_normal"}
    pictures = keras.Input((5, *input_shape))
    x = layers.TimeDistributed(imagenet.resnet50(input_shape, weights, train_backbone))(pictures)
    x = layers.TimeDistributed(imagenet.flat_features(x.shape[2:], 512, dropout))(x)
    x = layers.LSTM(256, return_sequences=True, unroll=True)(x)
    x = layers.LSTM(256, return_sequences=True, unroll=True)(x)
    x = layers.Dense(128, **usual)(x)
    x = layers.Dense(64, **usual)(x)
    steering = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name="steering")(x)
    return keras.Model(pictures, steering)
