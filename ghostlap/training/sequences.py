"""The pipeline for every network that does more than steer by one picture."""

from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from ghostlap.arrays import Flags, Floats, Image, Indices
from ghostlap.errors import GhostlapError
from ghostlap.geometry.car import TOP_SPEED_MPH
from ghostlap.recordings.recording import state_at
from ghostlap.samples.labels import coming_speed_mph, following_acceleration, throttle_toward
from ghostlap.samples.streams import Moment
from ghostlap.samples.windows import SINGLE_FRAME, Window, frame_time_s
from ghostlap.training.pipeline import Example, Feed, Pipeline
from ghostlap.training.recipe import Samples
from ghostlap.training.settings import AugmentSettings, BalanceSettings, Given, as_options, names_in

_FRESH_START_SHARE = 0.1
_NO_PICTURE = np.zeros((0, 0, 3), np.uint8)
# Chosen: half of the speeds that a throttle is taught at lie about this near the person's. The others are anywhere.
_NEAR_SPEED_DEVIATION_MPH = 3.0


def pipeline_for(window: Window, pipeline: Pipeline, given: Given) -> Pipeline:
    """The same samples, for a network with that window. It refuses data and options that the network cannot use."""
    recording = pipeline.survey.recording
    if window.steers and np.isnan(recording.steering).any():
        raise GhostlapError(f"There is no steering in {recording.data_set.title}. Choose an accel network with --arch.")
    if (window.needs_speed or window.works_the_pedals) and np.isnan(recording.speed_mph).any():
        raise GhostlapError("This network learns from the speed, which this data lacks. Use data with speeds.")
    unused = set() if window.steers else names_in(BalanceSettings)
    unused |= set() if window.has_pictures else names_in(AugmentSettings)
    for option in as_options({name: given[name] for name in unused & given.keys()}):
        raise GhostlapError(f"{option} would do nothing for this network. Drop it.")
    kind = Pipeline if window.is_single_frame and window.outputs == SINGLE_FRAME.outputs else WindowPipeline
    return replace(kind(*(getattr(pipeline, spec.name) for spec in fields(Pipeline))), window=window)


class WindowPipeline(Pipeline):
    """A sample is the last moment of a window."""

    def has_labels_for(self, output: str) -> bool:
        return output == "steering" or bool(np.isfinite(self._row_labels.get(output, np.nan)).any())

    def driving_output(self, batch: Floats) -> Floats:
        return batch[:, -1, 0] if self.window.answers_each_step else batch[:, 0]

    def balanced(self, table: Samples, among: Flags, rng: np.random.Generator, **changes: float) -> Samples:
        """`balance` chooses by the steering, so it is not used for a network that does not steer."""
        if self.window.steers:
            return super().balanced(table, among, rng, **changes)
        known = np.isfinite(self._row_labels["acceleration"][table.row])
        if not known.any():
            raise GhostlapError("These rows hold no change of speed to learn. Use longer data that has speeds.")
        return table.select(known)

    def training_feed(self, rng: np.random.Generator) -> Feed:
        samples = self.training_samples(rng)
        # If every step of a window is learned from, windows that lie end to end cover the data.
        rows_per_step = max(1, round(self.window.interval_s / frame_time_s(self.survey.recording)))
        samples = samples.select(samples.row // rows_per_step % self._answers == rng.integers(self._answers)) or samples
        rows = _with_fresh_starts(self._leading_up(samples, self.split.training), rng)
        return self._window_feed(self.recipe.leading_up_to(samples, rows, rng), augmented=True)

    def validation_feed(self) -> Feed:
        samples = self.validation_samples().select(slice(None, None, self._answers))
        rows = self._leading_up(samples, self.split.validation)
        return self._window_feed(self.recipe.leading_up_to(samples, rows, np.random.default_rng(0)), augmented=False)

    @property
    def _answers(self) -> int:
        """For each window."""
        return self.window.steps if self.window.answers_each_step else 1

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
                if window.answers_each_step or "torque" in window.outputs:
                    sign = self._sign_kept(pictures[-1], last_steering, own.row[-1], seed)
                for step, picture in enumerate(pictures):
                    alike = np.random.default_rng(seed)
                    pictures[step], changed_steering = self.augmented(picture, last_steering, own.row[-1], alike)

            speed_mph, states = recording.speed_mph[own.row], recording.states(own.row)
            if augmented and window.needs_speed and "throttle" in window.outputs:
                speed_mph = _other_speeds_mph(speed_mph, rng)
                states = np.column_stack([state_at(speed_mph)[:, 0], states[:, 1:]])
            moments = list(map(Moment, recording.time_s[own.row], pictures, states))
            values = {name: of_row[own.row] for name, of_row in self._row_labels.items()}
            values["steering"] = changed_steering + sign * (own.steering - last_steering)
            values["torque"] = sign * values["torque"]
            values["throttle"] = throttle_toward(values["throttle"], speed_mph)
            labels = np.column_stack([values.get(name, np.full(window.span, np.nan)) for name in window.outputs])
            labels = labels[window.lags :] if window.answers_each_step else labels[-1]
            return window.inputs(moments, self.preprocessing), labels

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
        """NaN where there is nothing to learn. For the throttle, it is the speed that the pedal is to lead to."""
        recording, split = self.survey.recording, self.split
        return {
            "bend_ahead": self._bend_ahead,
            "speed": recording.speed_mph / TOP_SPEED_MPH,
            "torque": recording.signals.get("torque", np.full(len(recording), np.nan)),
            "acceleration": np.where(split.training, *(following_acceleration(recording, rows) for rows in split)),
            "throttle": np.where(split.training, *(coming_speed_mph(recording, rows) for rows in split)),
        }


def _other_speeds_mph(recorded_mph: Floats, rng: np.random.Generator) -> Floats:
    """A window's speeds, all moved alike. Laps show only the right speed, and the car must get there from any."""
    is_near = rng.random() < 0.5
    change_mph = (
        rng.normal(0, _NEAR_SPEED_DEVIATION_MPH) if is_near else rng.uniform(0, TOP_SPEED_MPH) - recorded_mph[-1]
    )
    return np.maximum(recorded_mph + change_mph, 0)


def _with_fresh_starts(windows: Indices, rng: np.random.Generator) -> Indices:
    """Cut some windows short and repeat their first row, as happens when a drive begins."""
    count, span = windows.shape
    starts = np.where(rng.random(count) < _FRESH_START_SHARE, rng.integers(1, max(span, 2), count), 0)
    return np.take_along_axis(windows, np.clip(np.arange(span), starts[:, None], span - 1), axis=1)
