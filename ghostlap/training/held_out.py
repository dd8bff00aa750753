"""A trained network's answers to the held-out rows, as it would give them while driving."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Flags, Floats
from ghostlap.networks.backend import keras
from ghostlap.networks.parts import encoder_of, head_of
from ghostlap.recordings import Recording
from ghostlap.samples.augment import AugmentSettings
from ghostlap.samples.balance import BalanceSettings
from ghostlap.samples.batches import batches, feed_of
from ghostlap.samples.epochs import RecordedSampler
from ghostlap.samples.labels import following_acceleration
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.windows import Window, rows_at
from ghostlap.training.devices import OneDevice

_BATCH_SIZE = 32


class Answers(NamedTuple):
    """In the data set's units."""

    recorded: Floats
    predicted: Floats
    quantity: str

    def errors(self) -> dict[str, float]:
        return {
            "held_out_mse": float(np.nanmean((self.predicted - self.recorded) ** 2)),
            "straight_mse": float(np.nanmean(self.recorded**2)),
        }


def answers_to(
    network: keras.Model, recording: Recording, among: Flags, preprocessing: Preprocessing, window: Window
) -> Answers:
    predicted, data_set = _predict_rows(network, recording, among, preprocessing, window), recording.data_set
    if window.target == "acceleration":
        return Answers(following_acceleration(recording, among)[among], predicted, "acceleration (m/s²)")
    recorded, predicted = recording.steering[among], np.clip(predicted, -1, 1)
    return Answers(recorded * data_set.full_lock, predicted * data_set.full_lock, data_set.axis_label)


def _predict_rows(
    network: keras.Model, recording: Recording, among: Flags, preprocessing: Preprocessing, window: Window
) -> Floats:
    one_step, predict = replace(window, steps=1), OneDevice().predict
    epoch = RecordedSampler(recording, preprocessing, BalanceSettings(), AugmentSettings(), one_step).plain(among)
    stream = batches(feed_of(epoch, preprocessing, one_step), _BATCH_SIZE, np.random.default_rng(0))
    if window.is_single_frame:
        return np.concatenate([predict(network, inputs)[:, 0] for inputs, _ in stream])

    # Each row is encoded once, and not once for every window that it is in.
    encoders, head = [encoder_of(network, name) for name in window.streams], head_of(network, window)

    def encode(inputs: list[Floats]) -> Floats:
        pairs = zip(encoders, inputs, strict=True)
        return np.hstack(
            [predict(encoder, [values.reshape(-1, *encoder.inputs[0].shape[1:])]) for encoder, values in pairs]
        )

    features, rows = np.concatenate([encode(inputs) for inputs, _ in stream]), np.flatnonzero(among)
    windows = np.searchsorted(rows, rows_at(recording, among, rows, window.offsets_s[window.lags :]))
    chunks = np.array_split(windows, -(-len(rows) // _BATCH_SIZE))
    return np.concatenate([predict(head, [features[chunk]])[:, 0] for chunk in chunks])
