"""The table of samples, and the classic recipe, which fills it with the real cameras and the recorded steering."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.camera import CAMERA_OFFSETS_M, Camera
from ghostlap.recordings import Recording
from ghostlap.samples.labels import smooth_steering
from ghostlap.training.settings import TrainSettings


@dataclass(frozen=True)
class Samples:
    """Each entry is a frame, the pose to show it from, and the steering that is right there. No image is read."""

    row: Indices
    camera: Indices
    # Against the recorded centre camera. Right and down are positive.
    offset_m: Floats
    heading_rad: Floats
    pitch_rad: Floats
    steering: Floats

    def __len__(self) -> int:
        return len(self.row)

    @classmethod
    def as_recorded(cls, rows: Indices, steering: Floats, camera: Camera = Camera.CENTRE) -> Self:
        zeros = np.zeros(len(rows))
        return cls(rows, np.full(len(rows), camera), zeros + CAMERA_OFFSETS_M[camera], zeros, zeros, steering)

    def is_moved(self, index: int) -> bool:
        """Whether no camera stood there, so that the view must be made."""
        own_pose = (CAMERA_OFFSETS_M[self.camera[index]], 0, 0)
        return (self.offset_m[index], self.heading_rad[index], self.pitch_rad[index]) != own_pose

    def select(self, which: Indices | Flags | slice) -> Self:
        return replace(self, **{name: values[which] for name, values in vars(self).items()})

    def plus(self, other: Self) -> Self:
        joined = {name: np.concatenate([values, getattr(other, name)]) for name, values in vars(self).items()}
        return replace(self, **joined)


class Classic:
    """The recipe of the article "Self-driving Cars: Deep neural networks and convolutional neural networks applied to
    clone driving behavior".
    """

    def __init__(self, recording: Recording, settings: TrainSettings, summary: str) -> None:
        self._recording, self._settings, self.summary = recording, settings, summary
        self.usable = np.ones(len(recording), bool)
        self.bend_ahead = np.full(len(recording), np.nan)

    @property
    def pace_mph(self) -> float | None:
        """The person's, in the slowest recording. Corrections were driven at some model's pace, and do not count."""
        laps = self._recording.select(~self._recording.is_correction) or self._recording
        paces_mph = [laps.select(laps.source == number).pace_mph for number in np.unique(laps.source)]
        return min(filter(None, paces_mph), default=None)

    def table(self, among: Flags, rng: np.random.Generator | None) -> Samples:
        """With no `rng`, the table for validation."""
        samples = self._three_cameras(among)
        if rng is None:
            return samples
        # The article adds mirrored copies. Here the copies are added, and `augment` mirrors as many samples.
        share = 1.0 if self._settings.flip_share is None else self._settings.flip_share
        return samples.plus(samples.select(rng.permutation(len(samples))[: round(share * len(samples))]))

    def for_balance(self, samples: Samples, among: Flags) -> dict[str, Any]:
        return {"recorded": self.driven(among)[samples.row]}

    def for_augment(self, row: int) -> dict[str, Any]:
        return {}

    def driven(self, among: Flags) -> Floats:
        """The steering of each row. Smoothing reaches no row that is not `among` those."""
        steering = self._recording.steering.astype(float)
        if self._settings.smooth_labels_s:
            steering[among] = smooth_steering(self._recording.select(among), self._settings.smooth_labels_s)
        return steering

    def _three_cameras(self, among: Flags) -> Samples:
        rows, steering, settings = np.flatnonzero(among), self.driven(among)[among], self._settings
        samples = Samples.as_recorded(rows, steering)
        if settings.side_cameras == "off":
            return samples
        dynamic = settings.side_cameras == "dynamic"
        least = (0.08 if dynamic else 0.2) if settings.side_correction is None else settings.side_correction
        correction = least + (steering**2 / np.abs(steering).max(initial=1e-3) if dynamic else 0)
        for camera, toward_centre in ((Camera.LEFT, 1), (Camera.RIGHT, -1)):
            side = Samples.as_recorded(rows, steering + toward_centre * correction, camera)
            samples = samples.plus(side.select(self._recording.has_camera(camera)[rows]))
        return samples
