"""The one test that every network in the catalogue must pass."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ghostlap import train
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.networks.architecture import as_input
from ghostlap.networks.catalogue import ARCHITECTURES
from ghostlap.networks.imagenet import REPOSITORIES
from ghostlap.networks.saving import with_preprocessing
from ghostlap.pilot import PilotSettings, load_model
from ghostlap.recordings import load_recordings
from ghostlap.samples.streams import Moment
from ghostlap.sim.wire import SimulatorWire
from tests.helpers import NO_AUGMENTATION, ask, built, imagenet_weights, serving

DRIVEN_ROWS = 10


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_it_learns_is_saved_and_drives_as_in_batch(name, settling, tmp_path, monkeypatch):
    architecture, recording, path = ARCHITECTURES[name], load_recordings(settling), tmp_path / "model.h5"
    saved = keep_what_is_saved(monkeypatch)
    for backbone in REPOSITORIES if architecture.backbone else ():
        imagenet_weights(backbone)
    result = train(recording, path, **small_task(architecture))
    assert result.answers.mse < result.answers.straight_mse / 3
    assert result.page and ("<h2>Attention" in result.page_content) == ("transformer" in name)

    info, in_batch = result.info, answers_in_batch(saved[-1], result.info, recording)

    model, steers = load_model(path), info.window.target == "steering"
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
            steering.append(
                ask(wire, Path(recording.image_paths[row, 0]).read_bytes(), recording.speed_mph[row]).steering
            )
            targets_mph.append(server.session.latest.sample.target_mph)
    if steers:
        assert steering == pytest.approx(in_batch.clip(-1, 1).tolist(), abs=1e-3)
    else:
        assert np.diff(targets_mph) * MPS_PER_MPH * 10 == pytest.approx(in_batch[1:], abs=1e-3)


def answers_in_batch(network, info, recording):
    if info.window.is_single_frame:
        frames = np.float32([recording.frame(row) for row in range(DRIVEN_ROWS)])
        return np.array(with_preprocessing(network, info.preprocessing)(frames))[:, 0]
    window, prepare = info.window, info.preprocessing

    def seen(last):
        rows = np.maximum(0, np.arange(last - window.span, last) + 1)
        moments = [
            Moment(row / 10, prepare.crop_and_resize(recording.frame(row)), recording.states(row)) for row in rows
        ]
        return window.inputs(moments, prepare)

    batch = list(map(np.float32, zip(*map(seen, range(DRIVEN_ROWS)), strict=True)))
    return np.reshape(network(as_input(batch)), (DRIVEN_ROWS, -1, len(window.outputs)))[:, -1, 0]


def small_task(architecture):
    _, window = built(architecture.name, (64, 64, 3))
    steps, steers = window.steps, window.steers
    as_recorded = (NO_AUGMENTATION if window.has_pictures else {}) | ({"trim": 0} if steers else {})
    return as_recorded | {
        "model": architecture.name,
        "side_cameras": "off",
        "batch_size": 8,
        "dropout": 0.0 if architecture.build_model.takes("dropout") else None,
        "schedule": "cosine",
        "learning_rate": 0.02 if architecture.name == "accel-mlp" else None if steers else 0.003,
        "input_size": "32x32" if architecture.backbone else "64x64",
        "epochs": 10 if steps > 1 else 3 if steers else 6,
        "patience": 10,
    }


def keep_what_is_saved(monkeypatch):
    from ghostlap.networks import saving

    saved, save = [], saving.save_model
    monkeypatch.setattr(saving, "save_model", lambda network, *rest: saved.append(network) or save(network, *rest))
    return saved
