"""Training time, time a frame and interventions on the reference lake, against Donkeycar's default model.

Donkeycar 5.3 needs Python 3.11 and TensorFlow 2.15, so give it an environment of its own:

    uv venv --python 3.11 donkey-env
    uv pip install --compile-bytecode --python donkey-env/bin/python "donkeycar[pc]==5.3.0"

The reference tracks are not part of this project. Put their folder on PYTHONPATH, and install their requirements.
"""

import argparse
import importlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil

from benchmarks.harness import ROOT
from benchmarks.round_trip import median_ms
from ghostlap import Pilot, load_model
from ghostlap.arrays import Image
from ghostlap.files import CACHE_VARIABLE
from ghostlap.geometry.camera import FRAME_HEIGHT_PX, FRAME_WIDTH_PX
from ghostlap.pilot import PilotSettings
from ghostlap.recordings import Recording, load_recordings
from ghostlap.recordings.images import read_frame

_SPEEDS_MPH = (15, 30)
_TIMED_FRAMES = 200
_LOG_LINES_SHOWN = 20
_KERAS_MODEL = Path("models", "pilot.h5")
_TFLITE_MODEL = _KERAS_MODEL.with_suffix(".tflite")
# Keras's checkpoint says this after each epoch's validation.
_EPOCH_END = re.compile(r"Epoch (\d+): (val_loss [^,\n]+)")

Steer = Callable[[Image], float]


def shell_environment() -> dict[str, str]:
    """The variables that this process started with. Importing ghostlap has since limited some libraries' threads."""
    return psutil.Process().environ()


@dataclass(frozen=True)
class Donkeycar:
    """A car's folder, and the environment whose programs run in it."""

    python: Path
    folder: Path

    def create(self, overrides: dict[str, int]) -> None:
        self.folder.mkdir()
        with self._running(self.python.with_name("donkey"), "createcar", "--path", self.folder) as (_, output):
            output.read()
        (self.folder / "myconfig.py").write_text("".join(f"{name} = {value}\n" for name, value in overrides.items()))

    def write_tub(self, recording: Recording) -> None:
        controls_path = self.folder / "controls.json"
        controls = np.column_stack([recording.steering, np.nan_to_num(recording.throttle)])
        controls_path.write_text(json.dumps(controls.tolist()))
        with self._worker("tub", controls_path) as (requests, _):
            requests.writelines(read_frame(path).tobytes() for path in recording.image_paths[:, 0])

    def train(self) -> tuple[float, int]:
        """The seconds from the command to the TFLite file, and the epochs that it ran."""
        command = (self.python.with_name("donkey"), "train", "--tub", "data", "--model", _KERAS_MODEL)
        started_s, epochs = time.perf_counter(), 0
        with self._running(*command) as (_, output):
            for line in output:
                elapsed_s = time.perf_counter() - started_s
                if line.startswith(b"Epoch 1/"):
                    print(f"  epoch 1 began at {elapsed_s:.0f} s", flush=True)
                elif found := _EPOCH_END.search(line.decode(errors="replace")):
                    epochs = int(found[1])
                    print(f"  epoch {epochs} ended at {elapsed_s:.0f} s: {found[2]}", flush=True)
        return time.perf_counter() - started_s, epochs

    def frame_ms(self, frames: Iterable[Image]) -> float:
        """Timed inside Donkeycar's process, so that the pipe costs it nothing."""
        with self._worker("time", _TFLITE_MODEL) as (requests, answers):
            requests.writelines(frame.tobytes() for frame in frames)
            requests.close()
            answer = answers.read()
        return float(answer)

    @contextmanager
    def steering(self) -> Iterator[Steer]:
        with self._worker("steer", _TFLITE_MODEL) as (requests, answers):

            def steer(frame: Image) -> float:
                requests.write(frame.tobytes())
                requests.flush()
                return float(answers.readline())

            yield steer

    @contextmanager
    def _worker(self, job: str, path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        # With -I, the other benchmarks in the script's folder cannot hide Donkeycar's imports.
        with self._running(self.python, "-I", Path(__file__).with_name("peer_worker.py"), job, path) as pipes:
            yield pipes

    @contextmanager
    def _running(self, *command: str | Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """A program's input and output. Its other messages are shown only if it fails."""
        environment = shell_environment() | {"PYTHONPATH": "", "PYTHONUNBUFFERED": "1"}
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            child = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
            assert child.stdin and child.stdout
            try:
                yield child.stdin, child.stdout
            finally:
                child.stdout.close()
                with suppress(BrokenPipeError):
                    child.stdin.close()
                if child.wait():
                    log.seek(0)
                    raise RuntimeError("Donkeycar failed:\n" + "".join(log.readlines()[-_LOG_LINES_SHOWN:]))


def own_training_s(recording_path: Path, folder: Path) -> float:
    """Leaves model.h5 in that folder."""
    (cache := folder / "cache").mkdir()
    command = [sys.executable, str(ROOT / "train.py"), str(recording_path.resolve())]
    started_s = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, env=shell_environment() | {CACHE_VARIABLE: str(cache)})
    return time.perf_counter() - started_s


def print_laps(drive_lap: Callable[..., dict[str, Any]], steerers: dict[str, Steer]) -> None:
    for speed_mph in _SPEEDS_MPH:
        for name, steer in steerers.items():
            lap = drive_lap("lake", Pilot(steer, PilotSettings(speed_mph=speed_mph)).step)
            places = [each["at_m"] for each in lap["intervention_places"]]
            print(
                f"lake at {speed_mph} mph, {name}: {'finished' if lap['finished'] else 'NOT FINISHED'}, "
                f"{lap['interventions']} interventions {places}, {lap['mean_mph']} mph on average",
                flush=True,
            )


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--python", type=Path, required=True, help="the Python of Donkeycar's environment")
    parser.add_argument("--epochs", type=int, metavar="N", help="cap Donkeycar's epochs, for a quick trial")
    parser.add_argument("--full-size", action="store_true", help="give Donkeycar 160x320, not its default of 120x160")
    arguments = parser.parse_args()
    # Resolving the link would lead out of the environment.
    arguments.python = arguments.python.absolute()
    if not shutil.which(arguments.python.with_name("donkey")):
        parser.error(f"There is no donkey command beside {arguments.python}. See --help to install it.")
    if arguments.epochs is not None and arguments.epochs < 1:
        parser.error("--epochs must be at least 1.")
    return arguments


def main() -> None:
    arguments = read_arguments()
    try:
        drive_lap = importlib.import_module("reference_tracks").drive_lap
    except ImportError as error:
        sys.exit(f"Skipped: the reference tracks are not installed ({error}).")
    recording = load_recordings(arguments.recording)
    overrides = {"MAX_EPOCHS": arguments.epochs} if arguments.epochs else {}
    if arguments.full_size:
        overrides |= {"IMAGE_H": FRAME_HEIGHT_PX, "IMAGE_W": FRAME_WIDTH_PX}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        peer = Donkeycar(arguments.python, folder / "car")
        print(f"Writing a tub of {len(recording):,} records", flush=True)
        peer.create(overrides)
        peer.write_tub(recording)
        print(f"Training Donkeycar, with {overrides or 'its defaults'}", flush=True)
        peer_s, epochs = peer.train()
        print("Training ghostlap", flush=True)
        own_s = own_training_s(arguments.recording, folder)
        capped = " (CAPPED)" if epochs == arguments.epochs else ""
        print(
            f"\ntraining: Donkeycar {peer_s:.0f} s for {epochs} epochs{capped}, ghostlap {own_s:.0f} s, "
            f"{own_s / peer_s:.2f} of Donkeycar's time",
            flush=True,
        )
        model = load_model(folder / "model.h5")
        frames = [read_frame(path) for path in recording.image_paths[:_TIMED_FRAMES, 0]]
        peer_ms, own_ms = peer.frame_ms(frames), median_ms(model, frames)
        print(
            f"a frame: Donkeycar {peer_ms:.2f} ms, ghostlap {own_ms:.2f} ms, "
            f"{own_ms / peer_ms:.2f} of Donkeycar's time",
            flush=True,
        )
        # The steering alone, or ghostlap's pilot would also slow for the bends that its model foresees.
        predict = model.follow()
        with peer.steering() as peer_steer:
            print_laps(drive_lap, {"Donkeycar": peer_steer, "ghostlap": lambda frame: predict(frame, 0.0).steering})


if __name__ == "__main__":
    main()
