"""The Keras models of one run: the one that is trained, and the one that is saved."""

from dataclasses import replace
from pathlib import Path

from ghostlap.networks import imagenet
from ghostlap.networks.architecture import FEATURES_LAYER, Plan
from ghostlap.networks.backend import keras, seed_everything
from ghostlap.networks.bend_head import bend_head_weights, with_bend_head
from ghostlap.networks.catalogue import build_network
from ghostlap.networks.model_file import load_network
from ghostlap.networks.parts import remade, split_at_frozen
from ghostlap.training.devices import OneDevice, gpu_count
from ghostlap.training.lineage import Parent
from ghostlap.training.recipes import Recipe


class Trainee:
    def __init__(self, recipe: Recipe, parent: Parent | None, weights: Path | None, devices: OneDevice) -> None:
        fit, self.window = recipe.settings.fit, recipe.window
        seed_everything(fit.seed)
        # Built and saved in full precision, and outside any distribution.
        self._plain = load_network(parent.file) if parent else _fresh(recipe, weights)
        self.is_mixed = fit.precision == "mixed" or (fit.precision == "auto" and gpu_count() > 0)
        labels_bends = "bend_ahead" in recipe.validation.labels
        has_features = any(layer.name == FEATURES_LAYER for layer in self._plain.layers)
        self._has_bend_head = self.window.is_single_frame and labels_bends and has_features
        with devices.scope():
            self._network = self.whole = self._plain
            if parent or self.is_mixed or devices.replicas > 1:
                policy = "mixed_float16" if self.is_mixed else "float32"
                self._network = self.whole = remade(self._plain, recipe.dropout if parent else None, policy)
            if self._has_bend_head:
                self.whole = with_bend_head(self._network, parent.info.bend_head if parent else None)
                self.window = replace(self.window, outputs=("steering", "bend_ahead"))
            # With frozen backbones, only what follows them is stepped.
            self.backbones, self.stepped = split_at_frozen(self.whole) or ([], self.whole)

    def finished(self) -> tuple[keras.Model, tuple[float, ...] | None]:
        """The network to save, and its bend head."""
        self._plain.set_weights(self._network.get_weights())
        return self._plain, bend_head_weights(self.whole) if self._has_bend_head else None


def _fresh(recipe: Recipe, weights: Path | None) -> keras.Model:
    architecture, train_backbone = recipe.architecture, recipe.settings.fit.backbone == "trained"
    plan = Plan(recipe.preprocessing.input_shape, recipe.window, recipe.dropout, recipe.activation, train_backbone)
    network = build_network(architecture.name, plan)
    if architecture.backbone:
        assert weights
        imagenet.load_weights(network, architecture.backbone, weights)
    return network
