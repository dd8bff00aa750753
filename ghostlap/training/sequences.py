"""The pipelines for networks that see several moments or the car's speed, and for those that learn acceleration."""

from functools import cached_property

import numpy as np

from ghostlap.arrays import Flags, Floats, Image, Indices
from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.networks.architecture import Architecture
from ghostlap.networks.papers import ACCELERATION
from ghostlap.recordings import Recording
from ghostlap.samples.labels import following_acceleration
from ghostlap.samples.streams import Moment, stream_input
from ghostlap.samples.windows import Window, frame_time_s
from ghostlap.training.pipeline import Example, Feed, Pipeline
from ghostlap.training.recipe import Samples
from ghostlap.training.settings import AugmentSettings, BalanceSettings, Given, as_options, names_in

_FRESH_START_SHARE = 0.1
_NO_PICTURE = np.zeros((0, 0, 3), np.uint8)


def pipeline_class(window: Window) -> type[Pipeline]:
    if window.is_single_frame:
        return Pipeline
    return SequencePipeline if window.steers else AccelerationPipeline


class SequencePipeline(Pipeline):
    """A sample is the last moment of a window."""

    def has_labels_for(self, output: str) -> bool:
        recording = self.survey.recording
        optional = {"speed": bool(np.isfinite(recording.speed_mph).any()), "torque": "torque" in recording.signals}
        return optional.get(output, super().has_labels_for(output))

    def driving_output(self, batch: Floats) -> Floats:
        return batch[:, -1, 0]

    def training_feed(self, rng: np.random.Generator) -> Feed:
        samples = self.training_samples(rng)
        steps = self.window.steps
        # Every step of a window is learned from, so windows that lie end to end cover the data.
        rows_per_step = max(1, round(self.window.interval_s / frame_time_s(self.survey.recording)))
        samples = samples.select(samples.row // rows_per_step % steps == rng.integers(steps)) or samples
        rows = _with_fresh_starts(self._leading_up(samples, self.split.training), rng)
        return self._window_feed(self.recipe.leading_up_to(samples, rows, rng), augmented=True)

    def validation_feed(self) -> Feed:
        samples = self.validation_samples().select(slice(None, None, self.window.steps))
        rows = self._leading_up(samples, self.split.validation)
        return self._window_feed(self.recipe.leading_up_to(samples, rows, np.random.default_rng(0)), augmented=False)

    def _leading_up(self, samples: Samples, among: Flags) -> Indices:
        return self.window.rows(self.survey.recording, among & self.recipe.usable, samples.row)

    def _window_feed(self, table: Samples, augmented: bool) -> Feed:
        """`table` has every moment of every window, oldest first."""
        window, recording = self.window, self.survey.recording

        def example(index: int, rng: np.random.Generator) -> Example:
            own = table.select(slice(index * window.span, (index + 1) * window.span))
            seed = int(rng.integers(2**63))
            pictures = [self.draw(own, step) if window.has_pictures else _NO_PICTURE for step in range(window.span)]
            last_steering = changed_steering = float(np.nan_to_num(own.steering[-1]))
            sign = 1.0
            if augmented and window.has_pictures:
                # Each picture comes with the last moment's steering and the same seed, so that all change alike.
                sign = self._sign_kept(pictures[-1], last_steering, own.row[-1], seed)
                for step, picture in enumerate(pictures):
                    alike = np.random.default_rng(seed)
                    pictures[step], changed_steering = self.augmented(picture, last_steering, own.row[-1], alike)

            moments = list(map(Moment, recording.time_s[own.row], pictures, recording.states(own.row)))
            ends = range(window.lags + 1, window.span + 1)
            inputs = [
                np.array([stream_input(name, moments[:end], self.preprocessing, window.interval_s) for end in ends])
                for name in window.streams
            ]
            values = {name: of_row[own.row] for name, of_row in self._row_labels.items()}
            values["steering"] = changed_steering + sign * (own.steering - last_steering)
            values["torque"] = sign * values["torque"]
            labels = np.column_stack([values.get(name, np.full(window.span, np.nan)) for name in window.outputs])
            return inputs, labels[window.lags :]

        return Feed(len(table) // window.span, example)

    def _sign_kept(self, picture: Image, steering: float, row: int, seed: int) -> float:
        """-1 if `augment` mirrors this window. It shows in whether more steering comes back as less."""
        keywords = self._augment_keywords(row)
        less, more = (
            self.augment(picture.copy(), steering + change, np.random.default_rng(seed), **keywords)[1]
            for change in (0, 1e-6)
        )
        return -1.0 if more < less else 1.0

    @cached_property
    def _row_labels(self) -> dict[str, Floats]:
        """NaN where there is nothing to learn."""
        recording = self.survey.recording
        training, validation = (following_acceleration(recording, rows) for rows in self.split)
        return {
            "bend_ahead": self._bend_ahead,
            "speed": recording.speed_mph / TOP_SPEED_MPH,
            "torque": recording.signals.get("torque", np.full(len(recording), np.nan)),
            "acceleration": np.where(self.split.training, training, validation),
        }


class AccelerationPipeline(SequencePipeline):
    """`balance` chooses by the steering, so it is not used."""

    preset = ACCELERATION
    why_only_classic = "it makes labels for steering, not for acceleration. Drop its options."

    @classmethod
    def check(cls, recording: Recording, architecture: Architecture, given: Given) -> None:
        if np.isnan(recording.speed_mph).any():
            raise GhostlapError(
                f"{architecture.name} learns from the speed, which this data lacks. Use data with speeds."
            )
        unused = names_in(BalanceSettings) | (set() if architecture.window.has_pictures else names_in(AugmentSettings))
        for option in as_options({name: given[name] for name in unused & given.keys()}):
            raise GhostlapError(f"{option} would do nothing for {architecture.name}. Drop it.")

    def balanced(self, table: Samples, among: Flags, rng: np.random.Generator, **changes: float) -> Samples:
        known = np.isfinite(self._row_labels["acceleration"][table.row])
        if not known.any():
            raise GhostlapError("These rows hold no change of speed to learn. Use longer data that has speeds.")
        return table.select(known)


def _with_fresh_starts(windows: Indices, rng: np.random.Generator) -> Indices:
    """Cut some windows short and repeat their first row, as happens when a drive begins."""
    count, span = windows.shape
    starts = np.where(rng.random(count) < _FRESH_START_SHARE, rng.integers(1, max(span, 2), count), 0)
    return np.take_along_axis(windows, np.clip(np.arange(span), starts[:, None], span - 1), axis=1)
