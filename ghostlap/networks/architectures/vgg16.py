"""ImageNet's VGG16, with only its last block trained."""

from __future__ import annotations

from ghostlap.networks import imagenet, papers
from ghostlap.networks.architecture import FEATURES_LAYER, Architecture, Plan, dense_stack, single_frame
from ghostlap.networks.lazy import keras


def _build(plan: Plan) -> keras.Model:
    def features_of(maps: keras.KerasTensor) -> keras.KerasTensor:
        flat = keras.layers.Dropout(plan.dropout)(keras.layers.Flatten()(imagenet.vgg16_blocks(maps, slice(4, 5))))
        # ImageNet's activations are large, and would start the steering far outside its range.
        features = dense_stack(keras.layers.LayerNormalization()(flat), [256], "relu")
        return keras.layers.Dense(64, activation="relu", name=FEATURES_LAYER)(features)

    return single_frame(plan, features_of, backbone=lambda picture: imagenet.vgg16_blocks(picture, slice(4)))


ARCHITECTURES = [
    Architecture(
        "vgg16",
        "ImageNet VGG16, its last block trained",
        _build,
        backbone="vgg16",
        default=imagenet.FROZEN | {"input_size": "32x128", "learning_rate": 1e-4},
        papers={"paper": papers.TRANSFER_LEARNING | {"epochs": 40}},
    )
]
