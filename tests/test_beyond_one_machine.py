import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from ghostlap.api.training import train
from ghostlap.importing import open_model
from ghostlap.networks.saving import load_keras
from ghostlap.recordings import load_recordings
from ghostlap.recordings.images import encode_frame
from ghostlap.sim.wire import SimulatorWire
from tests.helpers import ROOT, ask, drive_process, road_frame

# Trains, and prints what it saw in the first epoch and where it ended.
WORKER = """
import hashlib, json, sys
from ghostlap.training import fit, pipeline
from ghostlap import train

seen, ended, batches, real_fit = [], [], pipeline.Feed.batches, fit.fit

def watched(feed, size, rng, order=None):
    seen.extend([] if order is None or seen else order.tolist())
    return batches(feed, size, rng, order)

def hashed(network, *rest):
    result = real_fit(network, *rest)
    ended.append(hashlib.sha256(b"".join(each.tobytes() for each in network.get_weights())).hexdigest())
    return result

pipeline.Feed.batches, fit.fit = watched, hashed
choices = dict(optimiser="muon", batch_size=8, input_size="64x64", schedule="cosine", epochs=3)
result = train(sys.argv[1], "model.h5", report=lambda _: None, **choices)
error = result.evaluation and result.answers.mse / result.answers.straight_mse
print(json.dumps({"seen": seen, "weights": ended[0], "error": error}))
"""


def start_worker(laps, folder, **variables):
    folder.mkdir(exist_ok=True)
    environment = os.environ | variables | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", WORKER, str(laps)]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE)


def report_of(worker):
    return json.loads(worker.communicate(timeout=300)[0])


@pytest.mark.slow
def test_two_workers_see_different_data_end_alike_and_only_the_chief_writes(laps, tmp_path, capfd):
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
    assert capfd.readouterr().err.count("on every network interface") == 2
    assert len(chief["seen"]) == len(other["seen"]) > 100
    # One sample comes twice if their number is odd.
    assert len(set(chief["seen"]) & set(other["seen"])) <= 1
    assert chief["weights"] == other["weights"] and chief["error"] < 0.3
    assert open_model(tmp_path / "0" / "model.h5").info and not list((tmp_path / "1").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_another_backend_trains_a_model_that_drives(backend, laps, tmp_path):
    if not find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    assert report_of(start_worker(laps, tmp_path, KERAS_BACKEND=backend))["error"] < 0.3
    with drive_process(tmp_path / "model.h5") as (_, port), SimulatorWire(port) as wire:
        left, right = (ask(wire, encode_frame(road_frame(steering))).steering for steering in (-0.4, 0.4))
    assert left < -0.2 and right > 0.2


@pytest.mark.parametrize(("options", "numbers"), [({}, "float32"), ({"precision": "mixed"}, "float16")])
def test_mixed_precision_is_only_by_choice_and_is_never_saved(options, numbers, settling, tmp_path, monkeypatch):
    from ghostlap.training.devices import OneDevice

    used, lines, stepper = [], [], OneDevice.stepper
    monkeypatch.setattr("ghostlap.training.devices.gpu_count", lambda: 1)
    monkeypatch.setattr(
        OneDevice, "stepper", lambda it, net, *rest: used.append(net.outputs[0].dtype) or stepper(it, net, *rest)
    )
    quick = {"arch": "accel-mlp", "learning_rate": 0.03, "batch_size": 8, "epochs": 6}
    result = train(load_recordings(settling), tmp_path / "model.h5", report=lines.append, **quick, **options)
    assert used == [numbers] and result.answers.mse < result.answers.straight_mse / 3
    assert any(line.startswith("Device: one GPU") for line in lines)
    saved = load_keras(open_model(tmp_path / "model.h5"))
    assert "float16" not in saved.to_json() and np.isfinite(saved.get_weights()[0]).all()
