"""The usual training: a Python generator that augments whole frames, into `model.fit`.

It prints the samples a second, and then those of the bare train step on a batch that is already in memory.
"""

import sys
import time
from collections.abc import Iterator

import cv2
import keras
import numpy as np
from PIL import Image

from ghostlap.recordings import Recording, load_recordings

BATCH_SIZE = 64


def one_sample(recording: Recording, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    row, camera = rng.integers(len(recording)), rng.integers(3)
    image = np.asarray(Image.open(recording.image_paths[row, camera]))
    steering = recording.steering[row] + (0, 0.2, -0.2)[camera]
    if rng.random() < 0.5:
        image, steering = cv2.flip(image, 1), -steering
    shift_px = rng.uniform(-25, 25)
    image = cv2.warpAffine(image, np.array([[1, 0, shift_px], [0, 1, 0]]), (320, 160))
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    light = np.full(hsv.shape[:2], rng.uniform(0.6, 1.4))
    light[:, : rng.integers(320)] *= 0.6
    hsv[..., 2] = np.clip(hsv[..., 2] * light, 0, 255)
    road = cv2.resize(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[60:135], (200, 66))
    return cv2.cvtColor(road, cv2.COLOR_RGB2YUV) / 255 - 0.5, steering + 0.004 * shift_px


def generator(recording: Recording) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    while True:
        images, labels = zip(*(one_sample(recording, rng) for _ in range(BATCH_SIZE)), strict=True)
        yield np.array(images, np.float32), np.array(labels, np.float32)


def main(path: str, samples: int) -> None:
    # TensorFlow was imported above with its own defaults, so ghostlap's settings for it come too late to act.
    keras.ops.conv(np.zeros((1, 3, 3, 1), "f"), np.zeros((1, 1, 1, 1), "f"))
    from model import build_model

    recording, model = (
        load_recordings(path),
        build_model((66, 200, 3), dropout=0.3, activation="relu"),
    )
    model.compile("adam", "mse")
    step_ends_s: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: step_ends_s.append(time.perf_counter()))
    model.fit(generator(recording), steps_per_epoch=samples // BATCH_SIZE, verbose=0, callbacks=[clock])
    # The median step leaves out start-up, and the first steps, which share the cores with prefetching.
    print(BATCH_SIZE / np.median(np.diff(step_ends_s)))
    batch, step_ends_s = next(generator(recording)), []
    for _ in range(samples // BATCH_SIZE):
        model.train_on_batch(*batch)
        step_ends_s.append(time.perf_counter())
    print(BATCH_SIZE / np.median(np.diff(step_ends_s)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
