"""The transformer, with a branch for optical flow.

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

    def encoded(frames: Any) -> Any:
        x = layers.TimeDistributed(imagenet.resnet18(input_shape, weights, train_backbone))(frames)
        x = layers.TimeDistributed(imagenet.flat_features(x.shape[2:], 512, dropout))(x)
        # The same projection at every step, and a learned bias for each.
        return layers.EinsumDense("btf,fw->btw", (5, 512), bias_axes="tw")(x)

    def attending(guide: Any, x: Any, name: str) -> Any:
        """Queries and keys come from `guide`, and values from `x`. No step sees a later one."""
        values = layers.LayerNormalization()(x)
        keys = values if guide is x else layers.LayerNormalization()(guide)
        attention = layers.MultiHeadAttention(4, 128, name=name)
        attended, _ = attention(keys, values, keys, use_causal_mask=True, return_attention_scores=True)
        x = layers.Add()([x, attended])
        hidden = layers.Dense(512, activation="relu")(layers.LayerNormalization()(x))
        return layers.Add()([x, layers.Dense(512, kernel_initializer="zeros")(hidden)])

    usual = {"activation": "relu", "kernel_initializer": "he_normal"}
    pictures = keras.Input((5, *input_shape))
    flows = keras.Input((5, *input_shape), name="flow")
    rgb = encoded(pictures)
    flow = encoded(flows)
    for number in (1, 2):
        flow = attending(rgb, flow, f"flow_attention_{number}")
        rgb = attending(rgb, rgb, f"picture_attention_{number}")
    x = layers.Concatenate()([layers.LayerNormalization()(rgb), layers.LayerNormalization()(flow)])
    x = layers.Dense(512, **usual)(x)
    x = layers.Dense(128, **usual)(x)
    steering = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name="steering")(x)
    speed = layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name="speed")(x)
    return keras.Model([pictures, flows], [steering, speed])
