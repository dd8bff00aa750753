"""A frozen backbone always gives the same features for a picture, so they are computed once, and kept on disk."""

import math
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import IO

import numpy as np
from tqdm import tqdm

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.networks.backend import keras
from ghostlap.training.devices import OneDevice
from ghostlap.training.pipeline import Feed, Seed

MAX_CACHE_BYTES = 4_000_000_000
_PICTURES_AT_ONCE = 40


class FeatureCache(ExitStack):
    """Its files have no names, so that even a killed run leaves none behind."""

    def __init__(self, backbones: Sequence[keras.Layer | None], rest: keras.Model, devices: OneDevice) -> None:
        super().__init__()
        self._devices = devices
        self._shapes = [tuple(given.shape[1:]) for given in rest.inputs]
        # One call on all steps of a batch is quicker than one for each step.
        self._backbones = [getattr(backbone, "layer", backbone) for backbone in backbones]
        self._reading = threading.Lock()
        self._sample_bytes = 2 * sum(map(math.prod, self._shapes))

    def fill(self, feed: Feed, seed: Seed, report: Callable[[str], None]) -> Feed:
        """The same samples for the rest of the network, as many as the limit allows."""
        count = min(feed.size, MAX_CACHE_BYTES // self._sample_bytes)
        order = np.arange(count) * feed.size // count
        all_labels: list[Floats] = []
        if count < feed.size:
            report(f"The cache holds {count:,} of {feed.size:,} samples. Lower --input-size for more.")
        if shutil.disk_usage(tempfile.gettempdir()).free < len(order) * self._sample_bytes:
            raise GhostlapError(
                f"The backbone's features need {len(order) * self._sample_bytes / 1e9:.1f} GB in "
                f"{tempfile.gettempdir()}. Free some space, or set TMPDIR to another folder."
            )
        file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        batch_size = max(1, _PICTURES_AT_ONCE // len(np.atleast_2d(feed.example(0, np.random.default_rng(seed))[1])))
        with tqdm(total=len(order), desc="Backbone", unit=" samples", leave=False, disable=None) as bar:
            for inputs, labels in feed.batches(batch_size, seed, order):
                features = [
                    self._through(*pair).reshape(len(labels), -1) for pair in zip(self._backbones, inputs, strict=True)
                ]
                file.write(np.concatenate(features, axis=1).astype(np.float16).tobytes())
                all_labels.extend(labels)
                bar.update(len(labels))
        return Feed(count, lambda index, _: (self._read(file, index), all_labels[index]))

    def _through(self, backbone: keras.Model | None, values: Floats) -> Floats:
        if backbone is None:
            return values
        return self._devices.predict(backbone, [values.reshape(-1, *backbone.inputs[0].shape[1:])])

    def _read(self, file: IO[bytes], index: int) -> list[Floats]:
        with self._reading:
            file.seek(index * self._sample_bytes)
            flat = np.frombuffer(file.read(self._sample_bytes), np.float16)
        pieces = np.split(flat, np.cumsum([math.prod(shape) for shape in self._shapes])[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]
