"""Learning to drive from generated worlds alone. `python -m ghostlap.training.anywhere` rebuilds anywhere.h5.

Every few pictures the world gets a new look, so only the shape of the road can predict the steering.
"""

import argparse
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError
from ghostlap.files import check_output
from ghostlap.geometry.camera import (
    AUTONOMOUS_PITCH_DEG,
    FRAME_WIDTH_PX,
    PIXEL_TO_RAY,
    RAY_TO_PIXEL,
    TRAINING_PITCH_DEG,
    Camera,
)
from ghostlap.geometry.car import CENTRE_AHEAD_OF_REAR_AXLE_M, TURN_SHARE
from ghostlap.networks.architecture import FEATURES_LAYER, NETWORK_LAYER
from ghostlap.networks.backend import keras, seed_everything
from ghostlap.networks.bend_head import bend_head_weights, careful, with_bend_head
from ghostlap.networks.model_file import MODEL_SUFFIXES
from ghostlap.networks.model_info import ModelInfo
from ghostlap.networks.parts import remade
from ghostlap.networks.saving import save_model
from ghostlap.networks.training_record import TrainingRecord
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.sim.driver import ideal_steering
from ghostlap.sim.renderer import Viewport, camera_pose, draw_scene
from ghostlap.sim.scene import Scene
from ghostlap.sim.track import Track, load_track
from ghostlap.sim.varied.ground import varied_scene
from ghostlap.sim.varied.land import Land, varied_land
from ghostlap.sim.varied.look import Look
from ghostlap.sim.vehicle import Vehicle
from ghostlap.training.devices import Loss, OneDevice, policy_for
from ghostlap.training.look_ahead import look_ahead_for
from ghostlap.training.muon import Muon

# Worlds with smaller seeds are never learned, so they can test the model.
FIRST_LEARNED_WORLD = 1_000_000
PREPROCESSING = Preprocessing(crop_top_px=36, crop_bottom_px=28, height_px=48, width_px=160, stretched=True)
STEPS = 20_000
_BATCH = 64
_LEARNING_RATE = 2e-3
# Drawing costs more than learning, so each picture is learned about six times, among the most recent ones.
_NEW_PICTURES_PER_STEP = 10
_KEPT_PICTURES = 20_000
_LOOKS_PER_WORLD, _PICTURES_PER_LOOK = 12, 10
# A picture is shrunk for the network, so it need not be drawn at full size.
_DRAWN_SCALES = (0.5, 0.75)
_REPORTS = 20

# From the rear axle. They only teach the network the road's shape.
_OTHER_LOOK_AHEADS_M = (5.0, 10.0, 17.0)
# A label is the steering, the bend ahead, the other look-aheads, and then a coarse map of the road's two halves.
_NUMBERS = 2 + len(_OTHER_LOOK_AHEADS_M)
_NUMBER_WEIGHTS = (1.0, 0.4, 0.2, 0.3, 0.2)
_ROAD_MAP_SHAPE = (PREPROCESSING.height_px // 4, PREPROCESSING.width_px // 4, 2)
_ROAD_MAP_WEIGHT = 0.5
ROAD_MAP_LAYER = "road_shape"
# The camera is mounted a little askew, and must stay so in a mirror image.
_TO_RAY = PIXEL_TO_RAY @ PREPROCESSING.input_to_frame
_MIRROR = np.linalg.inv(PREPROCESSING.input_to_frame) @ RAY_TO_PIXEL @ np.diag([-1, 1, 1]) @ _TO_RAY

# A picture and its label.
Example = tuple[Image, Floats]


def build_network() -> keras.Model:
    """Deeper than PilotNet and on a smaller picture, which makes it quicker to train."""
    layers = keras.layers
    usual = {"activation": "relu", "kernel_initializer": "he_normal"}
    picture = keras.Input(PREPROCESSING.input_shape)
    x = layers.Conv2D(16, 4, strides=2, padding="same", **usual)(picture)  # 24 x 80
    x = layers.Conv2D(32, 3, strides=2, padding="same", **usual)(x)  # 12 x 40
    x = layers.Conv2D(32, 3, padding="same", **usual)(x)
    x = layers.Conv2D(48, 3, strides=2, padding="same", **usual)(x)  # 6 x 20
    x = layers.Conv2D(48, 3, padding="same", **usual)(x)
    x = layers.Conv2D(64, 3, strides=2, padding="same", **usual)(x)  # 3 x 10
    x = layers.Conv2D(64, 3, padding="same", name=ROAD_MAP_LAYER, **usual)(x)
    x = layers.Dense(96, **usual)(layers.Flatten()(x))
    x = layers.Dense(64, name=FEATURES_LAYER, **usual)(x)
    return keras.Model(picture, layers.Dense(1, kernel_initializer="zeros")(x), name=NETWORK_LAYER)


def _with_lessons(network: keras.Model) -> keras.Model:
    """The network with an output for every part of the label. Only the steering and the bend are saved."""
    layers = keras.layers
    driver = with_bend_head(network)
    path = layers.Dense(_NUMBERS - 2, kernel_initializer="zeros")(network.get_layer(FEATURES_LAYER).output)
    return keras.Model(network.inputs[0], layers.Concatenate()([driver.outputs[0], path, road_map_head(network)]))


def road_map_head(network: keras.Model) -> keras.KerasTensor:
    road_map = keras.layers.Conv2DTranspose(2, 4, strides=4)(network.get_layer(ROAD_MAP_LAYER).output)
    return keras.layers.Flatten()(road_map)


def _loss(labels: Any, answers: Any) -> Any:
    ops = keras.ops
    answers = ops.cast(answers, "float32")
    misses = answers[:, :_NUMBERS] - labels[:, :_NUMBERS]
    misses = ops.concatenate([misses[:, :1], careful(misses[:, 1:2]), misses[:, 2:]], axis=1)
    # Like the absolute error, but smooth near 0. Some views do not show the road, and must not outweigh the rest.
    errors = ops.sqrt(ops.square(misses) + 0.01) - 0.1
    road_map = ops.binary_crossentropy(labels[:, _NUMBERS:], answers[:, _NUMBERS:], from_logits=True)
    of_numbers = ops.sum(ops.mean(errors, axis=0) * np.array(_NUMBER_WEIGHTS, np.float32))
    return of_numbers + _ROAD_MAP_WEIGHT * ops.mean(road_map)


def scenes(first_world: int, rng: Generator) -> Iterator[tuple[Land, Scene]]:
    """One for each picture, from one world after another."""
    for seed in itertools.count(first_world):
        land, _ = varied_land(load_track(f"varied:{seed}"))
        for _ in range(_LOOKS_PER_WORLD):
            yield from itertools.repeat((land, varied_scene(land, Look(land, rng))), _PICTURES_PER_LOOK)


def examples(first_world: int, rng: Generator) -> Iterator[Example]:
    for land, scene in scenes(first_world, rng):
        car = _scattered_car(land.track, rng)
        picture, road_map = picture_and_road_map(land, scene, car, rng)
        yield picture, np.concatenate([_numbers_of(car), road_map], dtype=np.float32)


def _scattered_car(track: Track, rng: Generator) -> Vehicle:
    """Anywhere on the road, but most often near the middle and pointing along it."""
    car = Vehicle(track)
    spread = rng.choice([0.5, 1.0])
    offset_m = np.clip(rng.normal(0, 0.55 * spread), -1, 1) * track.theme.half_width_m
    along_m = rng.uniform(0, track.length_m)
    # In a bend the rear axle follows the road, so the car points a little outward.
    outward_rad = -CENTRE_AHEAD_OF_REAR_AXLE_M * track.curvature_per_m[track.index(along_m)]
    car.place(along_m, offset_m, outward_rad + rng.normal(0, 0.25 * spread))
    return car


def _numbers_of(car: Vehicle) -> list[float]:
    track = car.track
    bend_ahead = track.bend_ahead[track.index(car.along_m - CENTRE_AHEAD_OF_REAR_AXLE_M)]
    look_aheads_m = (float(look_ahead_for(bend_ahead)), *_OTHER_LOOK_AHEADS_M)
    steering, *path = (ideal_steering(car, 0, each - CENTRE_AHEAD_OF_REAR_AXLE_M) for each in look_aheads_m)
    return [float(np.clip(steering / TURN_SHARE, -1, 1)), bend_ahead, *path]


def picture_and_road_map(land: Land, scene: Scene, car: Vehicle, rng: Generator) -> Example:
    track = land.track
    top = PREPROCESSING.crop_top_px
    # A real car pitches, rolls and bounces on its springs.
    pitch_deg = rng.uniform(TRAINING_PITCH_DEG, AUTONOMOUS_PITCH_DEG) + rng.normal(0, 1.2)
    eye, axes = camera_pose(car, Camera.CENTRE, math.radians(pitch_deg))
    eye[1] += rng.normal(0, 0.06)
    axes = cv2.Rodrigues(np.array([0, 0, rng.normal(0, 0.035)]))[0] @ axes
    picture, sight = draw_scene(scene, eye, axes, Viewport(top, PREPROCESSING.kept_rows, rng.uniform(*_DRAWN_SCALES)))
    picture = cv2.resize(picture, (FRAME_WIDTH_PX, PREPROCESSING.kept_rows))
    _, jpeg = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 95))])
    picture = cv2.resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)), PREPROCESSING.input_shape[1::-1])

    road_along_m, is_right = land.road_in(sight)
    ahead_m = (road_along_m - car.along_m + 10) % track.length_m - 10
    is_own_road = (road_along_m >= 0) & (ahead_m < 40)
    halves = np.dstack([is_own_road & (is_right == side) for side in (0, 1)])
    road_map = cv2.resize(halves.astype(np.float32), _ROAD_MAP_SHAPE[1::-1], interpolation=cv2.INTER_AREA)
    return picture, np.ravel(road_map)


def mirrored(picture: Image, label: Floats) -> Example:
    numbers = -label[:_NUMBERS]
    # The bend ahead has no side.
    numbers[1] = label[1]
    picture, road_map = mirrored_view(picture, label[_NUMBERS:])
    return picture, np.concatenate([numbers, road_map])


def mirrored_view(picture: Image, road_map: Floats) -> Example:
    picture = cv2.warpPerspective(picture, _MIRROR, picture.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    return picture, road_map.reshape(_ROAD_MAP_SHAPE)[:, ::-1, ::-1].ravel()


def _through_another_camera(picture: Image, rng: Generator) -> Image:
    """Other colours, exposure and sharpness, and perhaps a shadow that nothing in the world casts."""
    height, width = picture.shape[:2]
    if rng.random() < 0.25:
        corners = (rng.uniform(-0.4, 1.4, (5, 2)) * (width, height)).astype(np.int32)
        shadow = cv2.fillPoly(np.zeros((height, width), np.uint8), [corners], 1)
        picture = cv2.copyTo(cv2.convertScaleAbs(picture, alpha=rng.uniform(0.25, 0.8)), shadow, picture.copy())
    if rng.random() < 0.4:
        sharper = rng.uniform(-0.8, 1)
        picture = cv2.addWeighted(picture, 1 + sharper, cv2.blur(picture, (3, 3)), -sharper, 0)
    saturation = rng.uniform(0.3, 1.3)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3 + rng.normal(0, 0.04, (3, 3))
    levels = 255 * np.linspace(0, 1, 256) ** rng.lognormal(0, 0.2) * rng.lognormal(-0.05, 0.25)
    return cv2.LUT(cv2.transform(picture, mixing), np.minimum(levels, 255).astype(np.uint8))


@dataclass(frozen=True)
class Lessons:
    """What a network is to learn from the generated worlds."""

    examples: Callable[[int, Generator], Iterator[Example]]
    mirrored: Callable[[Image, Floats], Example]
    with_outputs: Callable[[keras.Model], keras.Model]
    loss: Loss


def _batches(lessons: Lessons, steps: int, rng: Generator) -> Iterator[tuple[Floats, Floats]]:
    source = lessons.examples(FIRST_LEARNED_WORLD + int(rng.integers(10**8)), rng)
    kept: list[Example] = []
    # Some of the drawing is done first, so that even the first batches mix many worlds.
    kept += itertools.islice(source, min(steps, _KEPT_PICTURES // 4))
    for _ in range(steps):
        kept += itertools.islice(source, _NEW_PICTURES_PER_STEP)
        del kept[:-_KEPT_PICTURES]
        chosen = [kept[index] for index in rng.integers(len(kept), size=_BATCH)]
        chosen = [lessons.mirrored(*each) if rng.random() < 0.5 else each for each in chosen]
        pictures, labels = zip(*chosen, strict=True)
        inputs = [PREPROCESSING.to_channels(_through_another_camera(picture, rng)) for picture in pictures]
        yield np.array(inputs), np.array(labels)


def teach(network: keras.Model, lessons: Lessons, steps: int, seed: int, report: Callable[[str], None]) -> keras.Model:
    """Returns the network with the lessons' outputs."""
    started_s = time.perf_counter()
    learner = lessons.with_outputs(network)
    device = OneDevice()
    working = remade(learner, policy=policy_for(None, network, device))
    warm_up_steps = math.ceil(steps / 100)
    rate = keras.optimizers.schedules.CosineDecay(0.0, steps, warmup_target=_LEARNING_RATE, warmup_steps=warm_up_steps)
    step = device.stepper(working, Muon(rate, weight_decay=0.05), lessons.loss)
    losses = []
    for number, (inputs, labels) in enumerate(_batches(lessons, steps, np.random.default_rng(seed)), start=1):
        losses.append(step([inputs], labels))
        if number % math.ceil(steps / _REPORTS) == 0:
            minutes = (time.perf_counter() - started_s) / 60
            report(f"Step {number:,} of {steps:,}: loss {np.mean(losses):.4f}, after {minutes:.1f} minutes.")
            losses.clear()
    learner.set_weights(working.get_weights())
    return learner


def train_anywhere(output: Path, steps: int = STEPS, seed: int = 0, report: Callable[[str], None] = print) -> None:
    check_output(output, *MODEL_SUFFIXES)
    if steps < 1 or not 0 <= seed < 2**32:
        raise GhostlapError("--steps must be 1 or more, and --seed from 0 to 4294967295. Choose other values.")
    seed_everything(seed)
    network = build_network()
    learner = teach(network, Lessons(examples, mirrored, _with_lessons, _loss), steps, seed, report)
    training = TrainingRecord("generated worlds", settings={"seed": seed, "steps": steps}, samples_seen=steps * _BATCH)
    save_model(network, output, ModelInfo("anywhere", PREPROCESSING, None, bend_head_weights(learner), training))
    report(f"Wrote {output}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train a model on generated worlds alone.")
    parser.add_argument("-o", "--output", type=Path, default=Path("anywhere.h5"), help="the model file to write")
    parser.add_argument("--steps", type=int, default=STEPS, help=f"batches of {_BATCH} pictures (default: {STEPS})")
    parser.add_argument("--seed", type=int, default=0, help="another seed learns other worlds")
    options = parser.parse_args(arguments)
    try:
        train_anywhere(options.output, options.steps, options.seed, lambda line: print(line, flush=True))
    except GhostlapError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
