"""NVIDIA's network from "End to End Learning for Self-Driving Cars" (Bojarski and others, 2016)."""

from ghostlap.networks.backend import keras
from ghostlap.networks.bend_head import FEATURES_LAYER

_CONVOLUTIONS = ((24, 5, 2), (36, 5, 2), (48, 5, 2), (64, 3, 1), (64, 3, 1))
_DENSE_UNITS = {"dense1": 100, FEATURES_LAYER: 50, "dense3": 10}


def build(input_shape: tuple[int, int, int], dropout: float, activation: str) -> keras.Model:
    layers = keras.layers
    picture = features = keras.Input(input_shape, name="picture")
    for number, (filters, size, stride) in enumerate(_CONVOLUTIONS, start=1):
        features = layers.Conv2D(
            filters, size, stride, activation=activation, kernel_initializer="he_normal", name=f"conv{number}"
        )(features)
    features = layers.Flatten(name="flatten")(features)
    features = layers.Dropout(dropout, name="dropout")(features)
    for name, units in _DENSE_UNITS.items():
        features = layers.Dense(units, activation=activation, kernel_initializer="he_normal", name=name)(features)
    return keras.Model(
        picture,
        layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02), name="steering")(features),
        name="network",
    )
