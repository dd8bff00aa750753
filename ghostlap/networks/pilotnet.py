"""NVIDIA's network from "End to End Learning for Self-Driving Cars" (Bojarski and others, 2016)."""

from ghostlap.networks.backend import keras

_CONVOLUTIONS = ((24, 5, 2), (36, 5, 2), (48, 5, 2), (64, 3, 1), (64, 3, 1))
_DENSE_UNITS = (100, 50, 10)


def build(input_shape: tuple[int, int, int], dropout: float) -> keras.Model:
    layers = keras.layers
    picture = features = keras.Input(input_shape, name="picture")
    for number, (filters, size, stride) in enumerate(_CONVOLUTIONS, start=1):
        features = layers.Conv2D(filters, size, stride, activation="relu", name=f"conv{number}")(features)
    features = layers.Flatten(name="flatten")(features)
    features = layers.Dropout(dropout, name="dropout")(features)
    for number, units in enumerate(_DENSE_UNITS, start=1):
        features = layers.Dense(units, activation="relu", name=f"dense{number}")(features)
    return keras.Model(picture, layers.Dense(1, name="steering")(features), name="network")
