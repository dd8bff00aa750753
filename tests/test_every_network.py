"""The one test that every network in the catalogue must pass."""

from types import SimpleNamespace

import numpy as np
import pytest

from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.networks.architecture import as_input
from ghostlap.networks.catalogue import ARCHITECTURES
from ghostlap.networks.model_file import with_preprocessing
from ghostlap.pilot import PilotSettings, load_compiled
from ghostlap.recordings import load_recordings
from ghostlap.recordings.images import read_jpeg
from ghostlap.samples.augment import AugmentSettings
from ghostlap.samples.balance import BalanceSettings
from ghostlap.samples.batches import batches, feed_of
from ghostlap.samples.epochs import RecordedSampler
from ghostlap.sim.wire import SimulatorWire
from ghostlap.training import run
from ghostlap.training.settings import FitSettings, StopSettings, TrainSettings
from tests.helpers import ask, imagenet_weights, serving

DRIVEN_ROWS = 10


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_it_learns_is_saved_and_drives_as_in_batch(name, settling, tmp_path, monkeypatch):
    architecture, recording, path = ARCHITECTURES[name], load_recordings(settling), tmp_path / "model.h5"
    saved = keep_what_is_saved(monkeypatch)
    weights = architecture.backbone and imagenet_weights(architecture.backbone)
    result = run.train(recording, path, small_task(architecture), weights=weights)
    assert result.held_out_mse < result.straight_mse / 3

    info, in_batch = result.info, answers_in_batch(saved[0], result.info, recording)

    # A fresh process loads the file and compiles it.
    model, steers = load_compiled(path), info.window.target == "steering"
    clock = SimpleNamespace(perf_counter=None)
    monkeypatch.setattr("ghostlap.server.connection.time", clock)
    steering, targets_mph = [], []
    with (
        serving(
            model if steers else lambda _: 0.0, PilotSettings(30), throttle_model=None if steers else model
        ) as server,
        SimulatorWire(server.port) as wire,
    ):
        for row in range(DRIVEN_ROWS):
            clock.perf_counter = lambda row=row: row / 10
            steering.append(ask(wire, read_jpeg(recording.image_paths[row, 0]), recording.speed_mph[row]).steering)
            targets_mph.append(server.session.latest.sample.target_mph)
    if steers:
        assert steering == pytest.approx(in_batch.tolist(), abs=1e-3)
    else:
        assert np.diff(targets_mph) * MPS_PER_MPH * 10 == pytest.approx(in_batch[1:], abs=1e-3)


def answers_in_batch(network, info, recording):
    if info.window.is_single_frame:
        frames = np.float32([recording.frame(row) for row in range(DRIVEN_ROWS)])
        return np.array(with_preprocessing(network, info.preprocessing)(frames))[:, 0]
    sampler = RecordedSampler(recording, info.preprocessing, BalanceSettings(), AugmentSettings(), info.window)
    feed = feed_of(sampler.plain(np.arange(len(recording)) < DRIVEN_ROWS), info.preprocessing, info.window)
    whole_windows, _ = next(batches(feed, DRIVEN_ROWS, np.random.default_rng(0)))
    return np.array(network(as_input(whole_windows)))[:, -1, 0]


def small_task(architecture):
    steps, steers = architecture.window.steps, architecture.window.target == "steering"
    return TrainSettings(
        FitSettings(
            architecture.name,
            recipe="classic",
            batch_size=8,
            dropout=0.0,
            schedule="cosine",
            learning_rate=0.02 if architecture.name == "accel-mlp" else None if steers else 0.003,
            input_size="32x32" if architecture.backbone else "64x64",
        ),
        StopSettings(epochs=10 if steps > 1 else 3 if steers else 6, patience=10),
        balance=BalanceSettings(flip_share=0, shift_share=0, trim=0),
        augment=AugmentSettings(0, 0, 0, 0, 0),
    )


def keep_what_is_saved(monkeypatch):
    from ghostlap.networks import model_file

    saved, save = [], model_file.save_model
    monkeypatch.setattr(model_file, "save_model", lambda network, *rest: saved.append(network) or save(network, *rest))
    return saved
