"""Batches, decoded from disk a few at a time so that memory does not grow with the recording."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from ghostlap.arrays import Floats, Image
from ghostlap.errors import GhostlapError
from ghostlap.recordings import Recording
from ghostlap.samples.augment import AugmentSettings, augment
from ghostlap.samples.balance import BalanceSettings, balance
from ghostlap.samples.preprocessing import Preprocessing

_BATCHES_AHEAD = 3


@dataclass(frozen=True)
class Epoch:
    """Labelled pictures that are drawn on demand, in the order of training."""

    steering: Floats
    draw: Callable[[int, np.random.Generator], Image]
    # A few words on how a picture was made, for the contact sheet.
    describe: Callable[[int], str]
    # A second label, where the recipe has it.
    bend_ahead: Floats | None = None

    def __len__(self) -> int:
        return len(self.steering)


def classic_epoch(
    recording: Recording,
    preprocessing: Preprocessing,
    balancing: BalanceSettings,
    augmenting: AugmentSettings,
    rng: np.random.Generator,
) -> Epoch:
    balanced = balance(recording, balancing, rng)
    if not len(balanced):
        raise GhostlapError(
            "Balancing left no samples. Record some bends, or lower --zero-drop or raise --outlier-limit."
        )
    samples = balanced.select(rng.permutation(len(balanced)))

    def draw(index: int, rng: np.random.Generator) -> Image:
        frame = recording.frame(samples.row[index], samples.camera[index])
        return augment(frame, samples.mirrored[index], samples.shift_px[index], preprocessing, augmenting, rng)

    def describe(index: int) -> str:
        camera = ("centre", "left", "right")[samples.camera[index]]
        shift = f", {samples.shift_px[index]:+.0f} px" if samples.shift_px[index] else ""
        return camera + (", mirrored" if samples.mirrored[index] else "") + shift

    return Epoch(samples.steering, draw, describe)


def classic_validation(recording: Recording, preprocessing: Preprocessing, balancing: BalanceSettings) -> Epoch:
    """Held-out rows, balanced as the training rows are but not augmented.

    On the rows as recorded, most of them zeros, the lowest loss would go to a model that hardly steers.
    """
    unmoved = replace(balancing, flip_share=0.0, shift_share=0.0, trim=0.0)
    samples = balance(recording, unmoved, np.random.default_rng(0))
    if not len(samples):
        return plain_epoch(recording, preprocessing)
    return Epoch(
        samples.steering,
        draw=lambda index, _: preprocessing.crop_and_resize(recording.frame(samples.row[index], samples.camera[index])),
        describe=lambda _: "held out",
    )


def plain_epoch(recording: Recording, preprocessing: Preprocessing) -> Epoch:
    """The centre camera in recorded order, as the model will see it when it drives."""
    return Epoch(
        recording.steering,
        draw=lambda row, _: preprocessing.crop_and_resize(recording.frame(row)),
        describe=lambda _: "centre",
    )


def batches(
    epoch: Epoch, preprocessing: Preprocessing, batch_size: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    """Inputs and labels. One thread prepares them in order, so the same `rng` gives the same batches."""
    labels = np.column_stack([epoch.steering] if epoch.bend_ahead is None else [epoch.steering, epoch.bend_ahead])

    def prepare(start: int) -> tuple[Floats, Floats]:
        steering = epoch.steering[start : start + batch_size]
        inputs = np.empty((len(steering), *preprocessing.input_shape), np.float32)
        for offset in range(len(steering)):
            inputs[offset] = preprocessing.to_channels(epoch.draw(start + offset, rng))
        return inputs, labels[start : start + batch_size].astype(np.float32)

    with ThreadPoolExecutor(1) as pool:
        ahead: deque[Future[tuple[Floats, Floats]]] = deque()
        for start in range(0, len(epoch), batch_size):
            ahead.append(pool.submit(prepare, start))
            if len(ahead) > _BATCHES_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
