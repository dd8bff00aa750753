"""The names by which the parts of a network are found, in a model file too."""

from typing import Any

# The trainable part, inside the model that also preprocesses.
NETWORK_LAYER = "network"
# A late, wide layer, from which bends are foreseen.
FEATURES_LAYER = "features"
# An inner model whose name ends so is kept whole. While it is frozen, its features are computed only once.
BACKBONE_ENDING = "_backbone"


def as_input(values: list[Any]) -> Any:
    """Keras wants a model's only input bare, and several in a list."""
    return values[0] if len(values) == 1 else values
