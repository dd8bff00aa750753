"""Frames of a road with the steering that each calls for, and what a model's answers to them show."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import Camera
from ghostlap.recordings import Recording
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.recording import STANDING_BELOW_MPH
from ghostlap.samples.labels import smooth_steering
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse

BUILT_IN_TRACKS = ("lake", "jungle")
_FRAMES, _FEWEST_ROWS, _BUILT_IN_ROWS = 360, 30, 40
_ROAD_SMOOTHING_S = 0.3
# Which way each camera calls for, in `Camera`'s order, and by how much authors usually correct for it.
_SIDES, _USUAL_CORRECTION = np.array([0, 1, -1]), 0.15
# The least `fit` of a model that follows the road, with three cameras and with one.
_BELIEVABLE_FIT = {3: 0.6, 1: 0.45}
_FLAT_SPREAD, _FULL_LOCK, _HARD_TO_ONE_SIDE = 0.01, 0.99, 0.4


@dataclass(frozen=True)
class Exam:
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
        if len(rows) < _FEWEST_ROWS or road[rows].std() < 0.01:
            raise GhostlapError("The recording has too little driving to try a model on. Record a whole lap.")
        rows = np.unique(rows[np.linspace(0, len(rows) - 1, _FRAMES // len(cameras)).astype(int)])
        return cls(
            "the recording", [[recording.frame(row, each) for each in cameras] for row in rows.tolist()], road[rows]
        )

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
        answers, road = answers[rows], self.road[rows]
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


@cache
def built_in_exam(track: str) -> Exam:
    examples = TrackCourse(TrackSettings(track)).examples
    rows = np.linspace(0, len(examples.steering), _BUILT_IN_ROWS, endpoint=False).astype(int)
    frames = [[examples.lead_up(row, camera, np.zeros(1))[-1][0] for camera in Camera] for row in rows.tolist()]
    return Exam(f"the built-in {track} track", frames, examples.steering[rows], is_painted=True)
