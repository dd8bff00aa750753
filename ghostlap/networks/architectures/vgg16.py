"""ImageNet VGG16, its last block trained.

From "Enhanced Behavioral Cloning Based self-driving Car Using Transfer Learning".
"""

from typing import Any

from ghostlap.networks import imagenet, papers

PRESETS = {
    # Small pictures and a frozen backbone, which is what two cores can train.
    "default": {"input_size": "32x128", "optimiser": "adam", "learning_rate": 1e-4},
    "paper": papers.TRANSFER_LEARNING | {"epochs": 40},
}


def build_model(
    input_shape: tuple[int, int, int],
    dropout: float = 0.0,
    weights: imagenet.Weights = "imagenet",
    train_backbone: bool = False,
) -> Any:
    import keras
    from keras import layers

    picture = keras.Input(input_shape)
    x = imagenet.vgg16(input_shape, weights, train_backbone, blocks=range(4))(picture)
    x = imagenet.vgg16(x.shape[1:], weights, trainable=True, blocks=range(4, 5))(x)
    x = layers.Dropout(dropout)(layers.Flatten()(x))
    # ImageNet's activations are large, and would start the steering far outside its range.
    x = layers.LayerNormalization()(x)
    x = layers.Dense(256, activation="relu", kernel_initializer="he_normal")(x)
    x = layers.Dense(64, activation="relu")(x)
    steering = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name="steering")(x)
    return keras.Model(picture, steering)
