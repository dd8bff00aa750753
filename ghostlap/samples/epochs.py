"""An epoch of labelled pictures, and those that are made from the recorded labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ghostlap.arrays import Flags, Floats, Image, Indices
from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.recordings import Recording
from ghostlap.samples.augment import AugmentSettings, augment
from ghostlap.samples.balance import BalanceSettings, Samples, balance
from ghostlap.samples.labels import following_acceleration
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.windows import Window, frame_time_s, with_fresh_starts


@dataclass(frozen=True)
class Epoch:
    """Pictures that are drawn on demand, in the order of training. Arrays have one entry a picture."""

    recording: Recording
    rows: Indices
    # By the name of the output that learns them. NaN where there is nothing to learn.
    labels: dict[str, Floats]
    draw: Callable[[int, np.random.Generator], Image]
    # A few words on how a picture was made, for the contact sheet.
    describe: Callable[[int], str]
    # Each sample is this many pictures in a row, oldest first.
    span: int = 1

    def __len__(self) -> int:
        return len(self.rows) // self.span

    def label(self, name: str) -> Floats:
        if name == "speed":
            return self.recording.speed_mph[self.rows] / TOP_SPEED_MPH
        return self.labels.get(name, np.full(len(self.rows), np.nan))


@dataclass(frozen=True)
class RecordedSampler:
    """Samples with the labels that were recorded: the classic recipe, and all that learn acceleration."""

    recording: Recording
    preprocessing: Preprocessing
    balancing: BalanceSettings
    augmenting: AugmentSettings
    window: Window

    def epoch(self, among: Flags, rng: np.random.Generator) -> Epoch:
        balanced = self._balanced(among, self.balancing, rng)
        if not len(balanced):
            raise GhostlapError(
                "Balancing left no samples. Record some bends, or lower --zero-drop or raise --outlier-limit."
            )
        samples = self._tiling(balanced.select(rng.permutation(len(balanced))), rng)
        rows = with_fresh_starts(self.window.rows(self.recording, among, samples.row), rng)
        return self._epoch(among, samples, rows, augmented=True)

    def validation(self, among: Flags) -> Epoch:
        """Held-out rows, balanced as the training rows are but not augmented.

        On the rows as recorded, most of them zeros, the lowest loss would go to a model that hardly steers.
        """
        unmoved = replace(self.balancing, flip_share=0.0, shift_share=0.0, trim=0.0)
        samples = self._balanced(among, unmoved, np.random.default_rng(0))
        samples = (samples or self._as_recorded(among)).select(slice(None, None, self.window.steps))
        return self._epoch(among, samples, self.window.rows(self.recording, among, samples.row), augmented=False)

    def plain(self, among: Flags) -> Epoch:
        """The centre camera in recorded order, as the model will see it when it drives."""
        samples = Samples.as_recorded(self.recording).select(among)
        return self._epoch(among, samples, self.window.rows(self.recording, among, samples.row), augmented=False)

    def _tiling(self, samples: Samples, rng: np.random.Generator) -> Samples:
        """Every step of a window is learned from, so windows that lie end to end cover the data."""
        steps = self.window.steps
        if steps == 1:
            return samples
        rows_per_step = max(1, round(self.window.interval_s / frame_time_s(self.recording)))
        return samples.select(samples.row // rows_per_step % steps == rng.integers(steps)) or samples

    def _as_recorded(self, among: Flags) -> Samples:
        if self.window.target == "acceleration":
            among = np.isfinite(following_acceleration(self.recording, among))
            if not among.any():
                raise GhostlapError("These rows hold no change of speed to learn. Use longer data that has speeds.")
        return Samples.as_recorded(self.recording).select(among)

    def _balanced(self, among: Flags, balancing: BalanceSettings, rng: np.random.Generator) -> Samples:
        if self.window.target == "acceleration":
            return self._as_recorded(among)
        samples = balance(self.recording.select(among), balancing, rng)
        return replace(samples, row=np.flatnonzero(among)[samples.row])

    def _epoch(self, among: Flags, samples: Samples, windows: Indices, augmented: bool) -> Epoch:
        recording, span = self.recording, windows.shape[1]
        each = samples.select(np.arange(len(samples)).repeat(span))
        # Where a side image was lost, the window's last one stands in.
        rows = np.where(recording.image_paths[windows.ravel(), each.camera] != "", windows.ravel(), each.row)

        def draw(index: int, rng: np.random.Generator) -> Image:
            frame = recording.frame(rows[index], each.camera[index])
            if not augmented:
                return self.preprocessing.crop_and_resize(frame)
            return augment(frame, each.mirrored[index], each.shift_px[index], self.preprocessing, self.augmenting, rng)

        def describe(index: int) -> str:
            camera = ("centre", "left", "right")[each.camera[index]]
            shift = f", {each.shift_px[index]:+.0f} px" if each.shift_px[index] else ""
            return camera + (", mirrored" if each.mirrored[index] else "") + shift

        sign = np.where(each.mirrored, -1, 1)
        # Earlier pictures get the correction that balancing gave the last one.
        labels: dict[str, Floats] = {
            "steering": each.steering + sign * (recording.steering[rows] - recording.steering[each.row])
        }
        if self.window.target == "acceleration":
            labels["acceleration"] = following_acceleration(recording, among)[rows]
        if "torque" in recording.signals:
            labels["torque"] = sign * recording.signals["torque"][rows]
        return Epoch(recording, rows, labels, draw, describe, span)
