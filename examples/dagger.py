"""DAgger (Ross, Gordon and Bagnell, 2011): the model drives, and an expert labels the places where it ends up."""

import cv2
import gymnasium
import keras
import numpy as np
from keras import layers

import ghostlap  # noqa: F401  This import registers the environment.

env = gymnasium.make("ghostlap/Track-v0", track="jungle")
keras.utils.set_random_seed(0)
convolutions = [layers.Conv2D(filters, 3, strides=2, activation="relu") for filters in (16, 32)]
model = keras.Sequential([*convolutions, layers.Flatten(), layers.Dense(32, activation="relu"), layers.Dense(1)])
model.compile("adam", "mse", steps_per_execution=16)


def prepare(frame: np.ndarray) -> np.ndarray:
    return cv2.resize(frame[56:136], (64, 16), interpolation=cv2.INTER_AREA) / 127.5 - 1


def steer(frame: np.ndarray) -> float:
    return model.predict_on_batch(prepare(frame)[None]).item()


def drive(seed: int, steps: int, model_steers: bool) -> tuple[list[np.ndarray], list[float], int]:
    """Returns the pictures, the expert's steering for each, and how often the car left the road."""
    pictures, labels, exits = [], [], 0
    frame, info = env.reset(seed=seed)
    for _ in range(steps):
        label, throttle = info["expert_action"]
        pictures.append(prepare(frame))
        labels.append(label)
        frame, _reward, terminated, truncated, info = env.step([steer(frame) if model_steers else label, throttle])
        exits += terminated
        if terminated or truncated:
            frame, info = env.reset()
    return pictures, labels, exits


# The weak model has only watched the expert for ten seconds. It has never seen a mistake, or how to recover from one.
pictures, labels, _ = drive(seed=0, steps=150, model_steers=False)
model.fit(np.array(pictures), np.array(labels), epochs=10, verbose=0)
print("Times off the road in 80 s, before DAgger:", drive(seed=99, steps=1200, model_steers=True)[2])

for seed in (1, 2, 3, 4):
    new_pictures, new_labels, _ = drive(seed, steps=500, model_steers=True)
    pictures, labels = pictures + new_pictures, labels + new_labels
    model.fit(np.array(pictures), np.array(labels), epochs=10, verbose=0)
print("Times off the road in 80 s, after DAgger:", drive(seed=99, steps=1200, model_steers=True)[2])
