"""`python -m ghostlap.training.road_edge` rebuilds the network that sees a car leave the road.

It starts from the convolutions of anywhere.h5, which have learned a map of the road. Like them, it sees only generated
worlds, but also from beside the road.
"""

import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from ghostlap.arrays import Floats, Image
from ghostlap.files import replacing, shipped_models_folder
from ghostlap.importing import open_model
from ghostlap.networks.backend import keras, seed_everything
from ghostlap.networks.compiling import compile_all_outputs
from ghostlap.networks.road_edge import NETWORK_FILE
from ghostlap.networks.saving import load_network
from ghostlap.sim.vehicle import Vehicle
from ghostlap.training import anywhere
from ghostlap.training.anywhere import Example

STEPS = 2500
_NOSE_AHEAD_OF_CENTRE_M = 2.1
# Farther from the edge, the distance does not matter, and often cannot be seen.
_FARTHEST_M = 2.0


def examples(first_world: int, rng: Generator) -> Iterator[Example]:
    """A label is how far the car's nose is past the edge, and then the map of the road."""
    for land, scene in anywhere.scenes(first_world, rng):
        track = land.track
        car = Vehicle(track)
        half_width_m = track.theme.half_width_m
        near_an_edge_m = rng.choice([-1, 1]) * rng.normal(half_width_m - 0.5, 1.5)
        offset_m = near_an_edge_m if rng.random() < 0.6 else rng.uniform(-half_width_m, half_width_m)
        turned_rad = rng.normal(0, rng.choice([0.15, 0.5]))
        car.place(rng.uniform(0, track.length_m), offset_m, turned_rad)
        bend_m = track.curvature_per_m[track.index(car.along_m)] * _NOSE_AHEAD_OF_CENTRE_M**2 / 2
        nose_m = offset_m + _NOSE_AHEAD_OF_CENTRE_M * math.sin(turned_rad) - bend_m
        past_edge_m = np.clip(abs(nose_m) - half_width_m, -_FARTHEST_M, _FARTHEST_M)
        picture, road_map = anywhere.picture_and_road_map(land, scene, car, rng)
        yield picture, np.concatenate([[past_edge_m], road_map], dtype=np.float32)


def _mirrored(picture: Image, label: Floats) -> Example:
    picture, road_map = anywhere.mirrored_view(picture, label[1:])
    return picture, np.concatenate([label[:1], road_map])


def _with_road_map(network: keras.Model) -> keras.Model:
    answers = keras.layers.Concatenate()([network.outputs[0], anywhere.road_map_head(network)])
    return keras.Model(network.inputs[0], answers)


def _loss(labels: Any, answers: Any) -> Any:
    ops = keras.ops
    answers = ops.cast(answers, "float32")
    road_map = ops.binary_crossentropy(labels[:, 1:], answers[:, 1:], from_logits=True)
    return ops.mean(ops.abs(labels[:, 0] - answers[:, 0])) + ops.mean(road_map)


def train_road_edge(output: Path = NETWORK_FILE, steps: int = STEPS, report: Callable[[str], None] = print) -> None:
    seed_everything(0)
    layers = keras.layers
    driver = load_network(open_model(shipped_models_folder() / "anywhere.h5"))
    features = layers.Flatten(name="edge_features")(driver.get_layer(anywhere.ROAD_MAP_LAYER).output)
    hidden = layers.Dense(32, activation="relu", name="edge_hidden")(features)
    past_edge_m = layers.Dense(1, kernel_initializer="zeros", name="past_edge_m")(hidden)
    network = keras.Model(driver.inputs[0], past_edge_m)
    anywhere.teach(network, anywhere.Lessons(examples, _mirrored, _with_road_map, _loss), steps, 0, report)
    with tempfile.TemporaryDirectory() as folder, replacing(output) as scratch:
        saved = Path(folder, "road_edge.keras")
        network.save(saved)
        scratch.write_bytes(compile_all_outputs(open_model(saved)))
    report(f"Wrote {output}")


if __name__ == "__main__":
    train_road_edge()
