"""The inputs on which a model is tried, to compare two forms of it or to see whether its steering makes sense."""

from contextlib import nullcontext
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from ghostlap.arrays import Floats
from ghostlap.geometry.camera import FRAME_SHAPE
from ghostlap.networks.architecture import as_input
from ghostlap.networks.lazy import keras
from ghostlap.networks.model_info import ModelInfo

_WINDOW_PROBES = 4
# Eight views of each built-in track, one above the other.
_ROAD_FRAMES = Path(__file__).with_name("road_frames.jpg")


def input_shapes(model: "keras.Model", info: ModelInfo | None) -> list[tuple[int, ...]]:
    if info and not info.window.is_single_frame:
        return [given.shape[1:] for given in model.inputs]
    return [info.preprocessing.frame_shape if info else FRAME_SHAPE]


def probes_for(shapes: list[tuple[int, ...]], info: ModelInfo | None) -> list[list[Floats]]:
    """Frames of a road, or made-up windows. Each is a batch of one for each of the model's inputs."""
    if info and not info.window.is_single_frame:
        rng = np.random.default_rng(0)
        return [[rng.standard_normal((1, *shape), np.float32) for shape in shapes] for _ in range(_WINDOW_PROBES)]
    [(height, width, _)] = shapes
    return [[cv2.resize(frame, (width, height))[None].astype(np.float32)] for frame in road_frames()]


def road_frames() -> np.ndarray:
    return np.asarray(simplejpeg.decode_jpeg(_ROAD_FRAMES.read_bytes())).reshape(-1, *FRAME_SHAPE)


def answers_of(model: "keras.Model", inputs: list[Floats]) -> Floats:
    """For one batch, with nothing compiled."""
    # A GPU that is full, or lacks a library, must not keep a model from being saved.
    with keras.device("cpu") if keras.backend.backend() == "tensorflow" else nullcontext():
        outputs = model(as_input(list(map(keras.ops.convert_to_tensor, inputs))), training=False)
    return np.asarray(keras.ops.convert_to_numpy(keras.tree.flatten(outputs)[0]), np.float32)
