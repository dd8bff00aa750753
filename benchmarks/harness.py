"""Starting servers and commands, and timing them from outside."""

import argparse
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from ghostlap.arrays import Floats
from ghostlap.files import CACHE_VARIABLE
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.sim.wire import SimulatorWire, fragment

ROOT = Path(__file__).parent.parent
# The simulator sends its next frame after it has drawn one.
FRAME_PAUSE_S = 1 / 60
_START_TIMEOUT_S = 120


@dataclass(frozen=True)
class RunningServer:
    port: int
    process: psutil.Process
    # From the command to the first steering.
    ready_s: float

    @property
    def memory_mb(self) -> float:
        return self.process.memory_info().rss / 1e6


class Cost(NamedTuple):
    seconds: float
    peak_memory_mb: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_memory_mb:.0f} MB"


def cost_of(arguments: Sequence[object], folder: Path, root: Path = ROOT) -> Cost:
    """Of running Python with those arguments in that folder, which is also its cache. `root` holds ghostlap."""
    environment, started_s = os.environ | {CACHE_VARIABLE: str(folder), "PYTHONPATH": str(root)}, time.perf_counter()
    with (folder / "output.txt").open("w") as output:
        command = [sys.executable, *map(str, arguments)]
        child, peak_bytes = psutil.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output), 0
        while child.poll() is None:
            peak_bytes = max(peak_bytes, child.memory_info().rss)
            time.sleep(0.02)
    if child.returncode:
        raise RuntimeError((folder / "output.txt").read_text()[-1000:])
    return Cost(time.perf_counter() - started_s, peak_bytes / 1e6)


def model_and_frames(description: str | None) -> tuple[Path, list[bytes]]:
    """Read the arguments of a serving benchmark, and warm the model's cache."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("recording")
    parser.add_argument("--model", type=Path, default=ROOT / "models" / "lake.h5")
    arguments = parser.parse_args()
    load_model(arguments.model)
    paths = load_recordings(arguments.recording).image_paths[:200, 0]
    return arguments.model, [Path(path).read_bytes() for path in paths]


@contextmanager
def running(kind: str, model: Path, first_jpeg: bytes) -> Iterator[RunningServer]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = {
        "stock": [ROOT / "benchmarks" / "stock_server.py", model, port],
        "ghostlap": [ROOT / "drive.py", model, "--port", port],
    }[kind]
    started_s = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        while not _answers(port, first_jpeg):
            if child.poll() is not None or time.perf_counter() - started_s > _START_TIMEOUT_S:
                raise RuntimeError(f"The {kind} server did not start.")
            time.sleep(0.005)
        yield RunningServer(port, psutil.Process(child.pid), time.perf_counter() - started_s)
    finally:
        child.kill()
        child.wait()


def round_trips_ms(port: int, jpegs: list[bytes], count: int, nagle: bool = True, pause_s: float = 0.0) -> Floats:
    """One frame at a time, from its first fragment to its answer. The first tenth warms up and is left out."""
    times_ms = []
    with SimulatorWire(port) as wire:
        wire.tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, int(not nagle))
        messages = [fragment(wire.telemetry(jpeg, 20)) for jpeg in jpegs]
        for number in range(count + count // 10):
            if pause_s:
                time.sleep(pause_s)
            started_s = time.perf_counter()
            wire.send_fragments(messages[number % len(messages)])
            answer = wire.receive(30)
            times_ms.append((time.perf_counter() - started_s) * 1000)
            if not (answer and answer.event == "steer" and answer.is_valid):
                raise RuntimeError(f"Frame {number} was answered with {answer}.")
    return np.array(times_ms[-count:])


def _answers(port: int, jpeg: bytes) -> bool:
    try:
        with SimulatorWire(port) as wire:
            wire.send(wire.telemetry(jpeg, 20))
            return wire.receive(30) is not None
    except ConnectionError:
        return False
