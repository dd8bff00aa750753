"""The classic recipe: the real cameras, and the recorded steering.

It follows the article "Self-driving Cars: Deep neural networks and convolutional neural networks applied to clone
driving behavior".
"""

from dataclasses import replace

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.geometry.camera import Camera
from ghostlap.recordings import Recording
from ghostlap.samples.labels import smooth_steering
from ghostlap.training.recipe import Recipe, Samples
from ghostlap.training.settings import TrainSettings

# The article's least correction for a side camera, and a constant one that is usual in tutorials.
_SIDE_CORRECTIONS = {"dynamic": 0.08, "constant": 0.2}


class Classic(Recipe):
    table_name = "copies to flip"
    bend_ahead = None
    mirrors_any = True
    # On the recorded steering, most of it zeros, the lowest loss would go to a model that hardly steers.
    balances_validation = True

    def __init__(self, recording: Recording, settings: TrainSettings, summary: str) -> None:
        self._recording = recording
        self._settings = settings
        self.summary = summary
        self.usable = np.ones(len(recording), bool)
        self.one_sided = np.zeros(len(recording), bool)
        self.pace_mph = _slowest_pace_mph(recording)

    def table(self, among: Flags, rng: np.random.Generator) -> Samples:
        samples = self._three_cameras(among)
        # The article adds mirrored copies. Here the copies are added, and `augment` mirrors as many samples.
        share = 1.0 if self._settings.flip_share is None else self._settings.flip_share
        return samples.plus(samples.select(rng.permutation(len(samples))[: round(share * len(samples))]))

    def validation_table(self, among: Flags) -> Samples:
        return self._three_cameras(among)

    def leading_up_to(self, last: Samples, rows: Indices, rng: np.random.Generator) -> Samples:
        recording = self._recording
        each = last.select(np.arange(len(last)).repeat(rows.shape[1]))
        # Where a side image was lost, the window's last one stands in.
        has_image = np.column_stack([recording.has_camera(camera) for camera in Camera])[rows.ravel(), each.camera]
        rows = np.where(has_image, rows.ravel(), each.row)
        # Earlier pictures get the correction that the last one got.
        return replace(each, row=rows, steering=each.steering + recording.steering[rows] - recording.steering[each.row])

    def labels(self, among: Flags) -> Floats:
        """Smoothing reaches no row that is not `among` those."""
        if self._settings.smooth_labels_s:
            return smooth_steering(self._recording.select(among), self._settings.smooth_labels_s)
        return self._recording.steering[among].astype(float)

    def stages(self, among: Flags) -> dict[str, Floats]:
        smoothed = {"smoothed": self.labels(among)} if self._settings.smooth_labels_s else {}
        return smoothed | {"side cameras": self._three_cameras(among).steering}

    def for_balance(self, samples: Samples, among: Flags) -> dict[str, Floats]:
        return {"recorded": self.labels(among)[np.searchsorted(np.flatnonzero(among), samples.row)]}

    def _three_cameras(self, among: Flags) -> Samples:
        settings = self._settings
        rows = np.flatnonzero(among)
        steering = self.labels(among)
        samples = Samples.as_recorded(rows, steering)
        if settings.side_cameras == "off":
            return samples
        least = settings.side_correction
        correction = np.full(len(rows), _SIDE_CORRECTIONS[settings.side_cameras] if least is None else least, float)
        if settings.side_cameras == "dynamic":
            correction += steering**2 / np.abs(steering).max(initial=1e-3)
        for camera, toward_centre in ((Camera.LEFT, 1), (Camera.RIGHT, -1)):
            side = Samples.as_recorded(rows, steering + toward_centre * correction, camera)
            samples = samples.plus(side.select(self._recording.has_camera(camera)[rows]))
        return samples


def _slowest_pace_mph(recording: Recording) -> float | None:
    """The person's, in the slowest recording. Corrections were driven at some model's pace, and do not count."""
    laps = recording.select(~recording.is_correction) or recording
    paces_mph = [laps.select(laps.source == number).pace_mph for number in np.unique(laps.source)]
    return min(filter(None, paces_mph), default=None)
