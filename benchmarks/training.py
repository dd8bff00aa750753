"""Training samples a second against the stock way and the bare train step, and memory at 100,000 rows."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import ROOT
from ghostlap.files import CACHE_VARIABLE
from ghostlap.recordings import Recording, load_recordings
from ghostlap.recordings.frame_names import stamp_for
from ghostlap.recordings.route import Route, survey
from ghostlap.training import planning
from ghostlap.training.settings import RECIPES

_SAMPLES = 3200
_STOCK_TRAINING_SAMPLES = 200_000
_ROUNDS = 3


def stock_samples_per_s(path: str) -> float:
    command = [sys.executable, "-m", "benchmarks.stock_training", path, str(2 * _SAMPLES)]
    return float(subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL))


def own_samples_per_s(route: Route, recipe_name: str) -> tuple[float, float]:
    """The whole loop, and the train step alone on a batch that is already in memory."""
    from ghostlap.networks.backend import keras
    from ghostlap.training.devices import OneDevice
    from ghostlap.training.fit import loss_for, schedule_for
    from ghostlap.training.muon import Muon

    design, rng = planning.design(recipe=recipe_name), np.random.default_rng(0)
    pipeline = planning.plan_pipeline(route, planning.usual_split(route.recording, design), design)
    (network, pipeline), settings = planning.make_network(design, pipeline), pipeline.settings
    optimiser = (Muon if settings.optimiser == "muon" else keras.optimizers.Adam)(schedule_for(settings, 2000))
    step = OneDevice().stepper(network, optimiser, loss_for(settings.loss, pipeline.window.outputs))
    feed, size = pipeline.training_feed(rng), settings.batch_size
    order, batch = np.arange(min(_SAMPLES, feed.size)), feed.batch(np.arange(size), rng)
    step(*batch)
    rates = []
    for _ in range(_ROUNDS):
        started_s = time.perf_counter()
        for each in feed.batches(size, rng, order):
            step(*each)
        between_s = time.perf_counter()
        for _ in range(_SAMPLES // size):
            step(*batch)
        rates.append((len(order) / (between_s - started_s), _SAMPLES / (time.perf_counter() - between_s)))
    whole, bare = np.median(rates, axis=0)
    return whole, bare


def peak_memory_mb(recording: Recording, rows: int) -> float:
    """Train for an epoch on a recording of that length, made by repeating this one under new names."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "IMG").mkdir()
        with (folder / "driving_log.csv").open("w") as log:
            for number in range(rows):
                row, name = number % len(recording), f"center_{stamp_for(number * 70)}.jpg"
                shutil.copyfile(recording.image_paths[row, 0], folder / "IMG" / name)
                print(name, recording.steering[row], 1, 0, 30, sep=",", file=log)
        command = [sys.executable, str(ROOT / "train.py"), scratch, "-o", str(folder / "m.h5"), "--epochs", "1"]
        child, peak_bytes = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
        while child.poll() is None:
            peak_bytes = max(peak_bytes, child.memory_info().rss)
            time.sleep(0.1)
        if child.returncode:
            raise RuntimeError("Training failed.")
        return peak_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--memory", action="store_true", help="measure memory instead; needs 1.6 GB of disk")
    arguments = parser.parse_args()
    recording = load_recordings(arguments.recording)
    if arguments.memory:
        for rows in (10_000, 100_000):
            print(f"{rows:,} rows: at most {peak_memory_mb(recording, rows):.0f} MB")
        return
    stock = stock_samples_per_s(str(arguments.recording.resolve()))
    stock_s = _STOCK_TRAINING_SAMPLES / stock
    print(f"stock: {stock:.0f} samples/s, so {stock_s:.0f} s for {_STOCK_TRAINING_SAMPLES:,} samples")
    route = survey(recording)
    for name in RECIPES:
        whole, bare = own_samples_per_s(route, name)
        print(f"{name}: {whole:.0f} samples/s, {whole / stock:.2f}x stock, {whole / bare:.0%} of the bare {bare:.0f}")
    with tempfile.TemporaryDirectory() as scratch:
        started_s = time.perf_counter()
        command = [sys.executable, str(ROOT / "train.py"), str(arguments.recording.resolve())]
        subprocess.run(
            command, cwd=scratch, check=True, capture_output=True, env=os.environ | {CACHE_VARIABLE: scratch}
        )
        default_s = time.perf_counter() - started_s
    print(f"train.py with no options, start to verdict: {default_s:.0f} s, {default_s / stock_s:.2f} of stock's time")


if __name__ == "__main__":
    main()
