"""The inputs on which a model is tried: to compare two forms of it, and to see whether its steering makes sense."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
import simplejpeg

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import FRAME_SHAPE, Camera
from ghostlap.networks.architecture import as_input
from ghostlap.networks.lazy import keras
from ghostlap.networks.model_file import Shape
from ghostlap.networks.model_info import ModelInfo
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.images import decode_frame
from ghostlap.recordings.recording import STANDING_BELOW_MPH
from ghostlap.samples.labels import smooth_steering
from ghostlap.samples.preprocessing import Preprocessing

_WINDOW_PROBES = 4
# Eight views of each built-in track, one above the other. They decide what is quantised, so they never change.
_ROAD_FRAMES = Path(__file__).with_name("road_frames.jpg")
# Written by benchmarks.road_tests.
ROAD_TESTS_FILE = Path(__file__).with_name("road_tests.zip")
BUILT_IN_TRACKS = ("lake", "jungle")

_FRAMES = 360
_FEWEST_ROWS = 30
_ROAD_SMOOTHING_S = 0.3
# Which way each camera calls for, in `Camera`'s order, and by how much authors usually correct for it.
_SIDES = np.array([0, 1, -1])
_USUAL_CORRECTION = 0.15
# The least `fit` of a model that follows the road, with three cameras and with one.
_BELIEVABLE_FIT = {3: 0.6, 1: 0.45}
# In shares of full lock. No model that drives has a smaller spread, a larger median size, or a larger mean.
_FLAT_SPREAD = 0.01
_FULL_LOCK = 0.99
_HARD_TO_ONE_SIDE = 0.4


def input_shapes(model: keras.Model, info: ModelInfo | None) -> list[Shape]:
    if info and not info.window.is_single_frame:
        return [given.shape[1:] for given in model.inputs]
    return [info.preprocessing.frame_shape if info else FRAME_SHAPE]


def probes_for(shapes: list[Shape], info: ModelInfo | None) -> list[list[Floats]]:
    """Frames of a road, or made-up windows. Each is a batch of one for each of the model's inputs."""
    if info and not info.window.is_single_frame:
        rng = np.random.default_rng(0)
        return [[rng.standard_normal((1, *shape), np.float32) for shape in shapes] for _ in range(_WINDOW_PROBES)]
    [(height, width, _)] = shapes
    frames = np.reshape(simplejpeg.decode_jpeg(_ROAD_FRAMES.read_bytes()), (-1, *FRAME_SHAPE))
    return [[cv2.resize(frame, (width, height))[None].astype(np.float32)] for frame in frames]


def answers_of(model: keras.Model, inputs: list[Floats]) -> Floats:
    """For one batch, with nothing compiled."""
    # A GPU that is full, or lacks a library, must not keep a model from being saved.
    with keras.device("cpu") if keras.backend.backend() == "tensorflow" else nullcontext():
        outputs = model(as_input(list(map(keras.ops.convert_to_tensor, inputs))), training=False)
    return np.asarray(keras.ops.convert_to_numpy(keras.tree.flatten(outputs)[0]), np.float32)


@dataclass(frozen=True)
class RoadTest:
    """Frames of a road, with the steering that each calls for."""

    name: str
    # Rows x cameras. The centre camera may be the only one.
    frames: list[list[Image]]
    # The steering of each row.
    road: Floats
    # The built-in tracks look unlike the real ones, so a good model may steer badly on them.
    is_painted: bool = False

    @classmethod
    def of_recording(cls, recording: Recording) -> Self:
        if recording.data_set != SIMULATOR:
            raise GhostlapError(
                f"An import needs the simulator's frames, not {recording.data_set.title}. Record a lap."
            )
        road = smooth_steering(recording, _ROAD_SMOOTHING_S)
        usable = ~(recording.speed_mph < STANDING_BELOW_MPH)
        with_sides = usable & recording.has_camera(Camera.LEFT) & recording.has_camera(Camera.RIGHT)
        cameras = list(Camera) if with_sides.sum() >= _FEWEST_ROWS else [Camera.CENTRE]
        rows = np.flatnonzero(with_sides if len(cameras) > 1 else usable)
        if len(rows) < _FEWEST_ROWS or road[rows].std() < _FLAT_SPREAD:
            raise GhostlapError("The recording has too little driving to try a model on. Record a whole lap.")
        rows = np.unique(rows[np.linspace(0, len(rows) - 1, _FRAMES // len(cameras)).astype(int)])
        frames = [[recording.frame(row, each) for each in cameras] for row in rows.tolist()]
        return cls("the recording", frames, road[rows])

    def thinned(self, step: int) -> Self:
        return replace(self, frames=self.frames[::step], road=self.road[::step])

    @property
    def wanted(self) -> Floats:
        """Rows x cameras."""
        return np.asarray(self.road[:, None] + _USUAL_CORRECTION * _SIDES[: len(self.frames[0])])

    def outputs(self, network: Callable[[Floats], Floats], preprocessing: Preprocessing) -> Floats:
        """Rows x cameras x outputs."""
        return np.array([[network(preprocessing.prepare(frame)) for frame in row] for row in self.frames], float)

    def fit(self, answers: Floats, rows: slice | np.ndarray = slice(None)) -> float:
        """Their correlation with the road's steering plus the correction for the side cameras that suits them best.

        So it does not depend on their scale or offset, nor on whether the model learned from the side cameras.
        """
        answers = answers[rows]
        road = self.road[rows]
        if not (np.isfinite(answers).all() and answers.std() > 0 and road.std() > 0):
            return 0.0
        causes = [(road - road.mean())[:, None], _SIDES[: answers.shape[1]]]
        # The two causes are independent, so their shares of the variance add up.
        shares = [max(0.0, np.mean(answers * cause)) ** 2 / np.mean(cause**2) for cause in causes if cause.any()]
        return float(np.sqrt(sum(shares) / answers.var()))

    @property
    def believable_fit(self) -> float:
        return _BELIEVABLE_FIT[len(self.frames[0])]

    def follows_the_road(self, answers: Floats) -> bool:
        return self.fit(answers) >= self.believable_fit

    def objection(self, answers: Floats, is_raw_frame: bool) -> str | None:
        """Why no model that drives could answer so."""
        if not np.isfinite(answers).all():
            return "its output is not a number. Its training diverged, or a layer divides by zero"
        spread = f"on {answers.size} frames of {self.name}, it steers from {answers.min():.3g} to {answers.max():.3g}"
        if answers.std() < _FLAT_SPREAD:
            return (
                f"its output is flat: {spread}. The picture may be scaled twice, or the model may have learned nothing"
            )
        if np.median(np.abs(answers)) > _FULL_LOCK:
            return f"its output is senseless: {spread}, and full lock is 1. Its picture or its output needs scaling"
        if answers.min() * answers.max() > 0 and abs(answers.mean()) > _HARD_TO_ONE_SIDE:
            if self.follows_the_road(answers):
                return (
                    f"its output has an offset: {spread}. State what its script does to the output, as arithmetic on y"
                )
            # With the raw frame nothing was changed, and on painted frames the looks may be to blame.
            if not (is_raw_frame or self.is_painted):
                return f"its output is senseless: {spread}, always to one side. Its picture is prepared wrongly"
        return None


def built_in_test(track: str) -> RoadTest:
    with zipfile.ZipFile(ROAD_TESTS_FILE) as archive:
        road = np.array(json.loads(archive.read(f"{track}/steering.json")))
        frames = [
            [decode_frame(archive.read(f"{track}/{row}-{camera.name.lower()}.jpg")) for camera in Camera]
            for row in range(len(road))
        ]
    return RoadTest(f"the built-in {track} track", frames, road, is_painted=True)


class SteeringCheck(NamedTuple):
    follows_the_road: bool
    # Why the model cannot drive, if it cannot.
    objection: str | None


def check_steering(answer: Callable[[RoadTest], Floats], is_raw_frame: bool, given: RoadTest | None) -> SteeringCheck:
    """`answer` gives the steering by row and camera. With no test given, one built-in track is enough to pass on."""
    objections = []
    for test in [given] if given else map(built_in_test, BUILT_IN_TRACKS):
        answers = answer(test)
        objection = test.objection(answers, is_raw_frame)
        if test.follows_the_road(answers):
            return SteeringCheck(True, objection)
        objections.append(objection)
    return SteeringCheck(False, objections[0] if all(objections) else None)
