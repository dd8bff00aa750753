"""From a table of samples to batches: balance, draw, augment, batch."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from ghostlap.arrays import Flags, Floats, Image, Indices
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import BONNET_ROW, CAMERA_OFFSETS_M
from ghostlap.geometry.views import Viewpoint, ViewSynthesiser
from ghostlap.own_code import OwnFunction
from ghostlap.parallel import map_ahead
from ghostlap.road.survey import Survey
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.windows import Window
from ghostlap.sim.replay import ReplayCourse
from ghostlap.training.recipe import Recipe, Samples
from ghostlap.training.settings import AugmentSettings, BalanceSettings, Resolved, TrainSettings
from ghostlap.training.split import Split

# Decoding is half the work of a sample. This holds a jungle lap's frames, and bounds the memory for longer drives.
_DECODED_BYTES = 560_000_000
# The first so many validation pictures are drawn only once.
_KEPT_PICTURES = 640
# Beyond these, so much of a view lies outside its frame that an earlier frame must fill it.
_FILL_FROM_OFFSET_M, _FILL_FROM_HEADING_RAD = 0.7, 0.06

# The value of each of the network's inputs, and the labels. A batch has the same form, with one more axis.
Example = tuple[list[Floats], Floats]
# A network's answers to a batch.
Predict = Callable[[list[Floats]], Floats]
Seed = tuple[int, ...]


class Feed(NamedTuple):
    """Examples that are made on demand, so that memory does not grow with the recording."""

    size: int
    example: Callable[[int, np.random.Generator], Example]

    def batch(self, indices: Indices, seed: Seed) -> Example:
        """Each example has a generator of its own, so it is the same whichever thread makes it, and whenever."""
        examples = (self.example(index, np.random.default_rng([*seed, index])) for index in indices.tolist())
        inputs, labels = zip(*examples, strict=True)
        return [np.array(values, np.float32) for values in zip(*inputs, strict=True)], np.array(labels, np.float32)

    def batches(self, batch_size: int, seed: Seed, order: Indices | None = None) -> Iterator[Example]:
        order = np.arange(self.size) if order is None else order
        parts = (order[start : start + batch_size] for start in range(0, len(order), batch_size))
        return map_ahead(lambda indices: self.batch(indices, seed), parts)


@dataclass(frozen=True)
class Pipeline:
    """For a network that steers by one picture. `sequences.py` has the other kind."""

    survey: Survey
    split: Split
    resolved: Resolved
    recipe: Recipe
    preprocessing: Preprocessing
    window: Window
    balance: OwnFunction
    augment: OwnFunction

    @property
    def settings(self) -> TrainSettings:
        return self.resolved.settings

    @property
    def used_split(self) -> Split:
        """Without the rows that the recipe makes no samples of."""
        return Split(*(rows & self.recipe.usable for rows in self.split))

    def has_labels_for(self, output: str) -> bool:
        return output != "bend_ahead" or self.recipe.bend_ahead is not None

    def with_outputs(self, outputs: Iterable[str]) -> Self:
        return replace(self, window=replace(self.window, outputs=tuple(outputs)))

    def driving_output(self, batch: Floats) -> Floats:
        """Of each example's labels or answers, the one that drives."""
        return batch[:, 0]

    @property
    def held_out(self) -> ReplayCourse:
        return ReplayCourse(
            self.survey.within(self.split.validation), self.survey.recording.select(self.split.validation)
        )

    @property
    def test_drive(self) -> ReplayCourse:
        """About a lap of each recording. The steering errors are still taken on the held-out rows."""
        return ReplayCourse(self.survey.about_a_lap(), self.survey.recording.select(self.split.validation))

    @property
    def may_mirror_a_lane(self) -> bool:
        """Whether `augment` turns a right bend into a left one in laps that the recipe leaves unmirrored."""
        rows = np.flatnonzero(self.recipe.one_sided)
        if not len(rows):
            return False
        picture = self.preprocessing.crop_and_resize(self.survey.recording.frame(rows[0]))
        rng = self.rng_for(0)
        return any(self.augmented(picture.copy(), 1.0, rows[0], rng)[1] < -0.5 for _ in range(20))

    def labels_and_answers(self, feed: Feed, predict: Predict, which: Indices | None = None) -> tuple[Floats, Floats]:
        """Those that drive, for each example of an unaugmented feed, or for some."""
        pairs = [
            (self.driving_output(labels), self.driving_output(predict(inputs)))
            for inputs, labels in feed.batches(self.settings.batch_size, self.seed_for(0), which)
        ]
        labels, answers = np.concatenate(pairs, axis=1)
        return labels, answers

    def seed_for(self, epoch: int) -> Seed:
        """For that epoch's examples. The last number sets their generators apart from `rng_for`'s."""
        return self.settings.seed, epoch, 1

    def rng_for(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, epoch])

    def training_samples(self, rng: np.random.Generator) -> Samples:
        """One epoch's, in the order of training."""
        table = self.recipe.table(self.split.training, rng)
        balanced = self.balanced(table, self.split.training, rng)
        if not len(balanced):
            raise GhostlapError(
                f"No samples are left after {self.balance.title}. Record some bends, or let it keep more samples."
            )
        return balanced.select(rng.permutation(len(balanced)))

    def validation_samples(self) -> Samples:
        table = self.recipe.validation_table(self.split.validation)
        if not self.recipe.balances_validation:
            return table
        return self.balanced(table, self.split.validation, np.random.default_rng(0), trim=0) or table

    def validation_tracks(self, count: int) -> Indices:
        """The track of each of so many examples, which are spread evenly over the validation samples."""
        rows = self.validation_samples().row
        return self.survey.road.track[rows[np.arange(count) * len(rows) // count]]

    @property
    def validation_id(self) -> str:
        """The validation losses of two runs can be compared if this is the same: frames, poses, labels and loss."""
        samples = self.validation_samples()
        values = np.round([samples.camera, samples.offset_m, samples.heading_rad, samples.steering], 4)
        frames = self.survey.recording.fingerprint[samples.row]
        kind = (self.settings.loss, self.window.target, self.window.steps)
        return hashlib.sha256(frames.tobytes() + values.tobytes() + repr(kind).encode()).hexdigest()[:16]

    def training_feed(self, rng: np.random.Generator) -> Feed:
        samples = self.training_samples(rng)

        def example(index: int, rng: np.random.Generator) -> Example:
            row = samples.row[index]
            return self._example(*self.augmented(self.draw(samples, index), samples.steering[index], row, rng), row)

        return Feed(len(samples), example)

    def validation_feed(self) -> Feed:
        samples, kept = self.validation_samples(), self._validation_pictures

        def example(index: int, _: np.random.Generator) -> Example:
            picture = kept[index] if index in kept else self.draw(samples, index)
            if index < _KEPT_PICTURES:
                kept[index] = picture
            return self._example(picture, samples.steering[index], samples.row[index])

        return Feed(len(samples), example)

    def balanced(self, table: Samples, among: Flags, rng: np.random.Generator, **changes: float) -> Samples:
        options = self.settings.values_for(BalanceSettings) | self.recipe.for_balance(table, among) | changes
        chosen = self.balance(table.steering.copy(), rng, **options)
        try:
            samples = table.select(np.asarray(chosen) if len(chosen) else slice(0))
            if samples.row.ndim == 1:
                return samples
        except (IndexError, TypeError, ValueError):
            pass
        raise GhostlapError(
            f"The result of {self.balance.title} is not a list of indices from 0 to {len(table) - 1}. "
            "Return the places of the samples to use, and not their steering."
        )

    def draw(self, samples: Samples, index: int) -> Image:
        """The sample's RGB picture, at the network's size."""
        view = self._view(samples, index)
        return np.ascontiguousarray(view[:, ::-1]) if samples.is_mirrored[index] else view

    def _view(self, samples: Samples, index: int) -> Image:
        row, camera = int(samples.row[index]), int(samples.camera[index])
        frame = self._frame(row, camera)
        if not samples.is_moved(index):
            return self.preprocessing.crop_and_resize(frame)
        viewpoint = Viewpoint(samples.offset_m[index], samples.heading_rad[index], samples.pitch_rad[index])
        aside_m = viewpoint.offset_m - CAMERA_OFFSETS_M[camera]
        under = None
        if abs(aside_m) > _FILL_FROM_OFFSET_M or abs(viewpoint.heading_rad) > _FILL_FROM_HEADING_RAD:
            under = self._drawn_from_earlier(row, viewpoint)
        view = self._synthesiser.draw(frame, camera, self.survey.plane(row), viewpoint, under)
        if self._bonnet_row < len(view):
            # The bonnet moves with the camera, so it looks the same from every pose.
            view[self._bonnet_row :] = self.preprocessing.crop_and_resize(self._frame(row, 0))[self._bonnet_row :]
        return view

    def _drawn_from_earlier(self, row: int, viewpoint: Viewpoint) -> Image | None:
        """A smeared edge would tell the network how the view was moved, and real frames give no such hint."""
        found = self.survey.from_earlier(row, viewpoint)
        # No frame may serve both training and validation.
        if found is None or self.split.training[found[0]] != self.split.training[row]:
            return None
        row, viewpoint = found
        camera = int(self.survey.nearest_camera(row, viewpoint.offset_m))
        return self._synthesiser.draw(self._frame(row, camera), camera, self.survey.plane(row), viewpoint)

    def augmented(
        self, picture: Image, steering: float, row: int, rng: np.random.Generator, **changes: float
    ) -> tuple[Image, float]:
        result = self.augment(picture, float(steering), rng, **self._augment_keywords(row) | changes)
        try:
            changed, steering = np.asarray(result[0]), float(result[1])
        except (TypeError, ValueError, LookupError):
            problem: str | None = "is not an image and a number. End it with: return image, steering"
        else:
            problem = _fault_of(changed, steering, picture)
        if problem:
            raise GhostlapError(f"The result of {self.augment.title} {problem}.")
        if changed.dtype != np.uint8:
            changed = np.clip(np.rint(changed), 0, 255).astype(np.uint8)
        return changed, min(max(steering, -1.0), 1.0)

    def _example(self, picture: Image, steering: float, row: int) -> Example:
        labels = (steering, self._bend_ahead[row])[: len(self.window.outputs)]
        return [self.preprocessing.to_channels(picture)], np.array(labels)

    def _augment_keywords(self, row: int) -> dict[str, float]:
        """The user's options win over the recipe's values, but a row that it leaves unmirrored stays so."""
        from_recipe = self.recipe.for_augment(row)
        unmirrored = {"flip_chance": 0.0} if from_recipe.get("flip_chance") == 0 else {}
        return from_recipe | self._augment_options | unmirrored

    @cached_property
    def _bend_ahead(self) -> Floats:
        known = self.recipe.bend_ahead
        return np.full(len(self.survey.recording), np.nan) if known is None else known

    @cached_property
    def _augment_options(self) -> dict[str, float]:
        options = self.settings.values_for(AugmentSettings)
        if (share := options.pop("flip_share", None)) is not None:
            options["flip_chance"] = share / (1 + share)
        return options

    @cached_property
    def _frame(self) -> Callable[[int, int], Image]:
        """By row and camera. The frames are shared, so they must not be changed."""
        recording = self.survey.recording
        return lru_cache(_DECODED_BYTES // (3 * math.prod(recording.data_set.frame_px)))(recording.frame)

    @cached_property
    def _validation_pictures(self) -> dict[int, Image]:
        return {}

    @cached_property
    def _synthesiser(self) -> ViewSynthesiser:
        preprocessing = self.preprocessing
        return ViewSynthesiser(preprocessing.height_px, preprocessing.width_px, preprocessing.input_to_frame)

    @cached_property
    def _bonnet_row(self) -> int:
        preprocessing = self.preprocessing
        return max(0, (BONNET_ROW - preprocessing.crop_top_px) * preprocessing.height_px // preprocessing.kept_rows)


def _fault_of(changed: np.ndarray, steering: float, picture: Image) -> str | None:
    """What is wrong with the result of `augment`."""
    if changed.shape != picture.shape:
        return f"has the shape {changed.shape}. Keep the image's own, {picture.shape}"
    if not math.isfinite(steering):
        return f"has the steering {steering}. Return a number from -1 to 1"
    if changed.dtype == np.uint8:
        return None
    is_scaled_down = changed.any() and changed.max() <= 1 < picture.max()
    if is_scaled_down or not np.isfinite(changed).all():
        return "is not an image with values from 0 to 255. Leave the scaling to ghostlap or to the network"
    return None
