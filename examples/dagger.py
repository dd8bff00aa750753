"""DAgger (Ross, Gordon and Bagnell, 2011): the model drives, and an expert labels the places where it ends up.

A model that has only watched the expert has never seen a mistake, so it cannot recover from one.
"""

import gymnasium
import keras
import numpy as np
from keras import layers

import ghostlap

TRACK, ROUNDS, STEPS = "jungle", 3, 500

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((160, 320, 3)),
        layers.Cropping2D(((56, 24), (0, 0))),
        layers.AveragePooling2D(5),
        layers.Rescaling(1 / 127.5, -1),
        layers.Conv2D(16, 3, strides=2, activation="relu"),
        layers.Conv2D(32, 3, strides=2, activation="relu"),
        layers.Flatten(),
        layers.Dense(32, activation="relu"),
        layers.Dense(1),
    ]
)
model.compile("adam", "mse")
env = gymnasium.make("ghostlap/Track-v0", track=TRACK)
frames, labels = [], []


def drive_and_learn(seed: int, model_steers: bool) -> None:
    frame, info = env.reset(seed=seed)
    for _ in range(STEPS):
        steering, throttle = info["expert_action"]
        frames.append(frame)
        labels.append(steering)  # The label is always the expert's, whoever steers.
        if model_steers:
            steering = model.predict_on_batch(frame[None]).item()
        frame, _reward, terminated, truncated, info = env.step(np.array([steering, throttle]))
        if terminated or truncated:
            frame, info = env.reset()
    model.fit(np.array(frames), np.array(labels), epochs=4, verbose=0)


def report(when: str) -> None:
    scores = ghostlap.evaluate(model, track=TRACK, speed_mph=20).scores
    assert scores
    print(f"{when}: {scores.interventions} interventions in a lap, {scores.mean_offset_m:.2f} m from the line")


drive_and_learn(0, model_steers=False)
report("Before DAgger")
for number in range(1, ROUNDS + 1):
    drive_and_learn(number, model_steers=True)
report("After DAgger")
ghostlap.save_model(model, "dagger.h5")
