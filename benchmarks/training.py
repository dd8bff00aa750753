"""Training samples a second against the stock way and the bare train step, and memory at 100,000 rows."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import ROOT
from ghostlap.recordings import Recording, load_recordings
from ghostlap.recordings.frame_names import stamp_for
from ghostlap.samples.batches import classic_epoch
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.training.checkpoint import Checkpoint
from ghostlap.training.settings import TrainSettings

_SAMPLES = 6400
_ROUNDS = 3


def stock_samples_per_s(path: str) -> float:
    command = [sys.executable, "-m", "benchmarks.stock_training", path, str(_SAMPLES)]
    return float(subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL))


def own_samples_per_s(recording: Recording) -> tuple[float, float]:
    """The whole loop, and the train step alone on a batch that is already in memory."""
    from ghostlap.networks.backend import seed_everything
    from ghostlap.networks.catalogue import build_network
    from ghostlap.training.fit import Fitter

    settings, preprocessing, rng = TrainSettings(), Preprocessing(), np.random.default_rng(0)
    seed_everything(0)
    network = build_network("pilotnet", preprocessing, settings.fit.dropout)
    fitter = Fitter(network, preprocessing, settings, Checkpoint(""))
    size = settings.fit.batch_size
    batch = rng.random((size, *preprocessing.input_shape), np.float32), np.zeros((size, 1), np.float32)
    epoch = classic_epoch(recording, preprocessing, settings.balance, settings.augment, rng)
    epoch = replace(epoch, steering=epoch.steering[:_SAMPLES])
    network.train_on_batch(*batch)
    rates = []
    for _ in range(_ROUNDS):
        started_s = time.perf_counter()
        fitter.train_epoch(epoch, rng)
        between_s = time.perf_counter()
        for _ in range(_SAMPLES // size):
            network.train_on_batch(*batch)
        rates.append((len(epoch) / (between_s - started_s), _SAMPLES / (time.perf_counter() - between_s)))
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
    whole, bare = own_samples_per_s(recording)
    print(f"samples/s: stock {stock:.0f}, ghostlap {whole:.0f}, bare train step {bare:.0f}")
    print(f"{whole / stock:.2f}x stock, {whole / bare:.0%} of the bare step")


if __name__ == "__main__":
    main()
