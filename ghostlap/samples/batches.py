"""Batches, decoded from disk a few at a time so that memory does not grow with the recording."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ghostlap.arrays import Floats, Indices
from ghostlap.samples.epochs import Epoch
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.samples.streams import Moment, stream_input
from ghostlap.samples.windows import Window

_BATCHES_AHEAD = 3
_NO_PICTURE = np.zeros((0, 0, 3), np.uint8)


class Feed(NamedTuple):
    """An epoch in the shapes of one network."""

    # Samples x outputs, or samples x steps x outputs.
    labels: Floats
    # One sample's value of each of the network's inputs.
    inputs: Callable[[int, np.random.Generator], list[Floats]]


def feed_of(epoch: Epoch, preprocessing: Preprocessing, window: Window) -> Feed:
    labels = np.column_stack([epoch.label(name) for name in window.outputs]).astype(np.float32)
    if window.is_single_frame:
        return Feed(labels, lambda index, rng: [preprocessing.to_channels(epoch.draw(index, rng))])

    def inputs(index: int, rng: np.random.Generator) -> list[Floats]:
        # The same seed for every picture gives the whole window one augmentation.
        seed, moments = rng.integers(2**63), []
        for place in range(index * epoch.span, (index + 1) * epoch.span):
            row = epoch.rows[place]
            picture = _NO_PICTURE if window.streams == ("state",) else epoch.draw(place, np.random.default_rng(seed))
            moments.append(Moment(epoch.recording.time_s[row], picture, epoch.recording.states(row)))
        ends = range(window.lags + 1, window.span + 1)
        return [
            np.array([stream_input(name, moments[:end], preprocessing, window.interval_s) for end in ends])
            for name in window.streams
        ]

    return Feed(labels.reshape(len(epoch), epoch.span, -1)[:, window.lags :], inputs)


def batches(
    feed: Feed, batch_size: int, rng: np.random.Generator, order: Indices | None = None
) -> Iterator[tuple[list[Floats], Floats]]:
    """Inputs and labels. One thread prepares them in order, so the same `rng` gives the same batches."""
    order = np.arange(len(feed.labels)) if order is None else order

    def prepare(indices: Indices) -> tuple[list[Floats], Floats]:
        samples = [feed.inputs(index, rng) for index in indices.tolist()]
        return [np.array(values, np.float32) for values in zip(*samples, strict=True)], feed.labels[indices]

    with ThreadPoolExecutor(1) as pool:
        ahead: deque[Future[tuple[list[Floats], Floats]]] = deque()
        for start in range(0, len(order), batch_size):
            ahead.append(pool.submit(prepare, order[start : start + batch_size]))
            if len(ahead) > _BATCHES_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
