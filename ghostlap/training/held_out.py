"""A trained network's answers to the held-out rows, as it would give them while driving."""

from dataclasses import replace

import numpy as np

from ghostlap.arrays import Flags, Floats
from ghostlap.networks.backend import keras
from ghostlap.networks.parts import encoder_of, head_of
from ghostlap.recordings import Recording
from ghostlap.samples.augment import AugmentSettings
from ghostlap.samples.balance import BalanceSettings
from ghostlap.samples.batches import batches, feed_of
from ghostlap.samples.epochs import RecordedSampler
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.windows import Window, rows_at
from ghostlap.training.devices import OneDevice

_BATCH_SIZE = 32


def predict_rows(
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
