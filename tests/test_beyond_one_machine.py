import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from ghostlap.networks.inspection import inspect_model
from ghostlap.networks.model_file import load_model
from ghostlap.recordings import load_recordings
from ghostlap.recordings.images import encode_frame
from ghostlap.sim.wire import SimulatorWire
from ghostlap.training.run import train
from ghostlap.training.settings import FitSettings, StopSettings, TrainSettings
from tests.helpers import ROOT, ask, drive_process, road_frame

# Trains, and prints what it saw in the first epoch and where it ended.
WORKER = """
import hashlib, json, sys
from ghostlap.recordings import load_recordings
from ghostlap.training import fit, run, trainee
from ghostlap.training.settings import FitSettings, StopSettings, TrainSettings

seen, ended, batches, finished = [], [], fit.batches, trainee.Trainee.finished

def watched(feed, size, rng, order=None):
    seen.extend([] if order is None or seen else order.tolist())
    return batches(feed, size, rng, order)

def hashed(self):
    ended.append(hashlib.sha256(b"".join(each.tobytes() for each in self.whole.get_weights())).hexdigest())
    return finished(self)

fit.batches, trainee.Trainee.finished = watched, hashed
choices = FitSettings(optimiser="muon", batch_size=8, input_size="64x64", schedule="cosine")
result = run.train(load_recordings(sys.argv[1]), "model.h5", TrainSettings(choices, StopSettings(epochs=3)))
print(json.dumps({"seen": seen, "weights": ended[0], "error": result.held_out_mse / result.straight_mse}))
"""


def start_worker(laps, folder, **variables):
    folder.mkdir(exist_ok=True)
    environment = os.environ | variables | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", WORKER, str(laps)]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE)


def report_of(worker):
    return json.loads(worker.communicate(timeout=300)[0])


def test_two_workers_see_different_data_end_alike_and_only_the_chief_writes(laps, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (one, two)]}
    workers = [
        start_worker(
            laps,
            tmp_path / str(index),
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
        )
        for index in range(2)
    ]
    try:
        chief, other = map(report_of, workers)
    finally:
        for worker in workers:
            worker.kill()
    assert len(chief["seen"]) == len(other["seen"]) > 100
    # One sample comes twice if their number is odd.
    assert len(set(chief["seen"]) & set(other["seen"])) <= 1
    assert chief["weights"] == other["weights"] and chief["error"] < 0.3
    assert inspect_model(tmp_path / "0" / "model.h5").info and not list((tmp_path / "1").iterdir())


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_another_backend_trains_a_model_that_drives(backend, laps, tmp_path):
    if not find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    assert report_of(start_worker(laps, tmp_path, KERAS_BACKEND=backend))["error"] < 0.3
    with drive_process(tmp_path / "model.h5") as (_, port), SimulatorWire(port) as wire:
        left, right = (ask(wire, encode_frame(road_frame(steering))).steering for steering in (-0.4, 0.4))
    assert left < -0.2 and right > 0.2


def test_mixed_precision_learns_and_saves_a_full_precision_model(settling, tmp_path, monkeypatch):
    from ghostlap.training.trainee import Trainee

    policies, finished = [], Trainee.finished
    monkeypatch.setattr("ghostlap.training.trainee.gpu_count", lambda: 1)
    monkeypatch.setattr(Trainee, "finished", lambda it: policies.append(it.whole.outputs[0].dtype) or finished(it))
    settings = TrainSettings(FitSettings("accel-mlp", learning_rate=0.03, batch_size=8), StopSettings(6))
    result = train(load_recordings(settling), tmp_path / "model.h5", settings)
    assert policies == ["float16"] and result.held_out_mse < result.straight_mse / 3
    saved = load_model(inspect_model(tmp_path / "model.h5"))
    assert "float16" not in saved.to_json() and np.isfinite(saved.get_weights()[0]).all()
