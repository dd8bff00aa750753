"""Each model's round trip, against the first one's, and what a sequence model's history adds to encoding a frame."""

import argparse
import itertools
from pathlib import Path

import numpy as np

from benchmarks.harness import round_trips_ms, running
from benchmarks.round_trip import median_ms
from ghostlap.arrays import Image
from ghostlap.pilot import Model, load_model
from ghostlap.pilot.runtimes import SequenceRuntime
from ghostlap.recordings import load_recordings
from ghostlap.recordings.images import decode_frame
from ghostlap.recordings.recording import state_at
from ghostlap.samples.streams import Moment, stream_input

_ROUNDS = 3


def step_over_encoding(model: Model, frames: list[Image]) -> float | None:
    """A whole step's time, over that of preparing one frame's inputs and encoding them."""
    runtime = model.runtime
    if not isinstance(runtime, SequenceRuntime) or model.info is None:
        return None
    history, window, clock = model.new_history(), model.window, itertools.count()
    preprocessing, state = model.info.preprocessing, state_at(20.0)
    moments = [Moment(0.0, preprocessing.crop_and_resize(frames[0]), state)] * (window.lags + 1)

    def encode(frame: Image) -> None:
        moments[:] = *moments[1:], Moment(next(clock) * window.interval_s, preprocessing.crop_and_resize(frame), state)
        for name in window.streams:
            runtime.run(name, stream_input(name, moments, preprocessing, window.interval_s))

    def step(frame: Image) -> None:
        history.step(frame, next(clock) * window.interval_s, state)

    return float(np.median([median_ms(step, frames) / median_ms(encode, frames) for _ in range(_ROUNDS)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording")
    parser.add_argument("models", nargs="+", type=Path)
    arguments = parser.parse_args()
    jpegs = [Path(path).read_bytes() for path in load_recordings(arguments.recording).image_paths[:8, 0]]
    first_ms = None
    for path in arguments.models:
        model, line = load_model(path), f"{path.stem:18}"
        if model.window.target == "steering":
            with running("ghostlap", path, jpegs[0]) as server:
                rough_ms = float(np.median(round_trips_ms(server.port, jpegs, 10)))
                trip_ms = float(np.median(round_trips_ms(server.port, jpegs, int(3000 / rough_ms) + 10)))
            first_ms = first_ms or trip_ms
            line += f"round trip {trip_ms:6.2f} ms, {trip_ms / first_ms:5.2f}x the first's; "
        ratio = step_over_encoding(model, [decode_frame(jpeg) for jpeg in jpegs])
        print(line + (f"a step is {ratio:.2f}x one encoding" if ratio else "single frame"), flush=True)


if __name__ == "__main__":
    main()
