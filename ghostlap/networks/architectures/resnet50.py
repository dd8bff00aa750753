"""ImageNet ResNet50 and a dense head.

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
    picture = keras.Input(input_shape)
    x = imagenet.resnet50(input_shape, weights, train_backbone)(picture)
    x = imagenet.flat_features(x.shape[1:], 512, dropout)(x)
    x = layers.Dense(256, **usual)(x)
    x = layers.Dense(64, **usual)(x)
    steering = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name="steering")(x)
    return keras.Model(picture, steering)
