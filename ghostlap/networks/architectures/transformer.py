"""ResNet18, then attention over time.

From "Self-Driving Car Steering Angle Prediction: Let Transformer Be a Car Again".
"""

from typing import Any

from ghostlap.networks import imagenet, papers

PRESETS = {
    # Small pictures and a frozen backbone, which is what two cores can train.
    "default": {"input_size": "64x128", "optimiser": "adam", "learning_rate": 3e-4},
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

    pictures = keras.Input((5, *input_shape))
    x = layers.TimeDistributed(imagenet.resnet18(input_shape, weights, train_backbone))(pictures)
    x = layers.TimeDistributed(imagenet.flat_features(x.shape[2:], 512, dropout))(x)
    # The same projection at every step, and a learned bias for each.
    x = layers.EinsumDense("btf,fw->btw", (5, 512), bias_axes="tw")(x)
    for number in (1, 2):
        values = layers.LayerNormalization()(x)
        attention = layers.MultiHeadAttention(4, 128, name=f"picture_attention_{number}")
        # No step sees a later one. The scores are drawn on the training page.
        attended, _ = attention(values, values, use_causal_mask=True, return_attention_scores=True)
        x = layers.Add()([x, attended])
        hidden = layers.Dense(512, activation="relu")(layers.LayerNormalization()(x))
        x = layers.Add()([x, layers.Dense(512, kernel_initializer="zeros")(hidden)])
    x = layers.Dense(128, activation="relu", kernel_initializer="he_normal")(layers.LayerNormalization()(x))
    steering = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name="steering")(x)
    return keras.Model(pictures, steering)
