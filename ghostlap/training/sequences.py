"""The pipeline for networks that see several moments or the car's speed, and for those that learn acceleration."""

from functools import cached_property
from typing import Any

import numpy as np

from ghostlap.arrays import Flags, Floats, Indices
from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.samples.labels import following_acceleration
from ghostlap.samples.streams import Moment, stream_input
from ghostlap.samples.windows import frame_time_s
from ghostlap.training.pipeline import Example, Feed, Pipeline
from ghostlap.training.recipe import Samples

_FRESH_START_SHARE = 0.1
_NO_PICTURE = np.zeros((0, 0, 3), np.uint8)


class SequencePipeline(Pipeline):
    """A sample is the last moment of a window."""

    def training_feed(self, rng: np.random.Generator) -> Feed:
        samples, steps = self.training_samples(rng), self.window.steps
        # Every step of a window is learned from, so windows that lie end to end cover the data.
        rows_per_step = max(1, round(self.window.interval_s / frame_time_s(self.survey.recording)))
        samples = samples.select(samples.row // rows_per_step % steps == rng.integers(steps)) or samples
        rows = _with_fresh_starts(self._leading_up(samples, self.split.training), rng)
        return self._window_feed(self.recipe.leading_up_to(samples, rows, rng), augmented=True)

    def validation_feed(self) -> Feed:
        samples = self.validation_samples().select(slice(None, None, self.window.steps))
        rows = self._leading_up(samples, self.split.validation)
        return self._window_feed(self.recipe.leading_up_to(samples, rows, np.random.default_rng(0)), augmented=False)

    def balanced(self, table: Samples, among: Flags, rng: np.random.Generator, **changes: Any) -> Samples:
        if self.window.target == "steering":
            return super().balanced(table, among, rng, **changes)
        known = np.isfinite(self._row_labels["acceleration"][table.row])
        if not known.any():
            raise GhostlapError("These rows hold no change of speed to learn. Use longer data that has speeds.")
        return table.select(known)

    def _leading_up(self, samples: Samples, among: Flags) -> Indices:
        return self.window.rows(self.survey.recording, among & self.recipe.usable, samples.row)

    def _window_feed(self, table: Samples, augmented: bool) -> Feed:
        window, recording = self.window, self.survey.recording

        def example(index: int, rng: np.random.Generator) -> Example:
            # The same seed for every picture gives the whole window one augmentation.
            seed = int(rng.integers(2**63))
            moments: list[Moment] = []
            labels: list[list[float]] = []
            places = range(index * window.span, (index + 1) * window.span)
            last_steering = float(np.nan_to_num(table.steering[places[-1]]))
            sign, changed_steering = 1.0, last_steering
            for place in reversed(places):
                row = table.row[place]
                picture = _NO_PICTURE if window.streams == ("state",) else self.draw(table, place)
                if augmented and picture.size:
                    # `augment` is always told of the last moment, so that it decides alike for all.
                    given = (last_steering, table.row[places[-1]])
                    if place == places[-1]:
                        sign = self._sign_kept(picture, *given, seed)
                    picture, changed_steering = self.augmented(picture, *given, np.random.default_rng(seed))
                moments.insert(0, Moment(recording.time_s[row], picture, recording.states(row)))
                values = {name: of_row[row] for name, of_row in self._row_labels.items()}
                values["steering"] = changed_steering + sign * (table.steering[place] - last_steering)
                values["torque"] *= sign
                labels.insert(0, [values.get(name, np.nan) for name in window.outputs])
            ends = range(window.lags + 1, window.span + 1)
            inputs = [
                np.array([stream_input(name, moments[:end], self.preprocessing, window.interval_s) for end in ends])
                for name in window.streams
            ]
            return inputs, np.array(labels[window.lags :])

        return Feed(len(table) // window.span, example)

    def _sign_kept(self, picture: Any, steering: float, row: int, seed: int) -> float:
        """-1 if `augment` mirrors this window. It shows in whether more steering comes back as less."""
        options = self.recipe.for_augment(row) | self._augment_options
        less, more = (
            self.augment(picture.copy(), steering + change, np.random.default_rng(seed), **options)[1]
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


def _with_fresh_starts(windows: Indices, rng: np.random.Generator) -> Indices:
    """Cut some windows short and repeat their first row, as happens when a drive begins."""
    count, span = windows.shape
    starts = np.where(rng.random(count) < _FRESH_START_SHARE, rng.integers(1, max(span, 2), count), 0)
    return np.take_along_axis(windows, np.clip(np.arange(span), starts[:, None], span - 1), axis=1)
