"""The part of `benchmarks.peer` that runs in Donkeycar's environment, from a car's folder. It cannot use ghostlap.

Raw RGB frames come in on standard input, and numbers go out on standard output, one a line.
"""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

_FRAME_SHAPE = (160, 320, 3)
# As many as `round_trip.median_ms` gives ghostlap.
_TIMING_PASSES = 5


def incoming_frames() -> Iterator[np.ndarray]:
    while content := sys.stdin.buffer.read(int(np.prod(_FRAME_SHAPE))):
        yield np.frombuffer(content, np.uint8).reshape(_FRAME_SHAPE)


def camera_image(frame: np.ndarray, config: Any) -> np.ndarray:
    """A Donkeycar camera delivers the configured size, both to the tub and to the pilot."""
    return cv2.resize(frame, (config.IMAGE_W, config.IMAGE_H))


def write_tub(config: Any, controls_path: Path) -> None:
    keys = ["cam/image_array", "user/angle", "user/throttle", "user/mode"]
    tub_class = importlib.import_module("donkeycar.parts.tub_v2").Tub
    tub = tub_class(config.DATA_PATH, inputs=keys, types=["image_array", "float", "float", "str"])
    for frame, (steering, throttle) in zip(incoming_frames(), json.loads(controls_path.read_text()), strict=True):
        tub.write_record(dict(zip(keys, (camera_image(frame, config), steering, throttle, "user"), strict=True)))
    tub.close()


def load_steering(config: Any, model_path: Path) -> Callable[[np.ndarray], float]:
    pilot = importlib.import_module("donkeycar.utils").get_model_by_type("tflite_linear", config)
    pilot.load(str(model_path))
    return lambda frame: float(pilot.run(camera_image(frame, config))[0])


def median_ms(steer: Callable[[np.ndarray], float], frames: Iterable[np.ndarray]) -> float:
    times_ms = []
    for frame in list(frames) * _TIMING_PASSES:
        started_s = time.perf_counter()
        steer(frame)
        times_ms.append((time.perf_counter() - started_s) * 1000)
    return statistics.median(times_ms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("tub", "time", "steer"))
    parser.add_argument("path", type=Path, help="each frame's steering and throttle for a tub, or else the model")
    arguments = parser.parse_args()
    # Donkeycar prints a banner, which must not get among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    config = importlib.import_module("donkeycar").load_config()
    if arguments.job == "tub":
        write_tub(config, arguments.path)
        return
    steer = load_steering(config, arguments.path)
    if arguments.job == "time":
        print(median_ms(steer, incoming_frames()), file=answers, flush=True)
        return
    for frame in incoming_frames():
        print(steer(frame), file=answers, flush=True)


if __name__ == "__main__":
    main()
