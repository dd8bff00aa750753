"""The short cuts that save time give the same results as the long way. The benchmarks measure the time."""

import os
import shutil
import socket
import subprocess
import sys
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import websocket
from hypothesis import given
from hypothesis import strategies as st

from ghostlap import GhostlapError, evaluate, load_model, load_recordings, second_process
from ghostlap.evaluation.closed_loop import Conditions, play_back, run
from ghostlap.files import CACHE_VARIABLE
from ghostlap.importing import open_model
from ghostlap.networks import compiling
from ghostlap.networks.backend import keras
from ghostlap.networks.litert import NETWORK, LiteRtNetwork
from ghostlap.networks.quantise import quantised_versions
from ghostlap.recordings.images import encode_frame
from ghostlap.road import survey
from ghostlap.server import transport
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse
from ghostlap.sim.wire import FRAGMENT_BYTES, SimulatorWire, fragment
from ghostlap.training import devices
from ghostlap.training.devices import OneDevice
from ghostlap.training.losses import loss_for
from model import build_model
from tests.helpers import LAKE_MODEL, ROOT, SHARED, ask, get, needs_shared, road_frame, script, serving
from tests.test_training import trained_only, weights

SHIPPED = sorted((ROOT / "models").glob("*.h5"))
layers = keras.layers


def difference_from_keras(path, frames):
    model, in_keras = load_model(path), compiling.load_bounded(open_model(path))
    expected = np.clip(in_keras.predict_on_batch(np.array(frames, np.float32))[:, 0], -1, 1)
    assert expected.std() > 0.03
    return np.abs([model(frame) for frame in frames] - expected).max()


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_shipped_models_come_compiled_and_steer_as_in_keras(path, lake_survey, tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    assert difference_from_keras(path, [lake_survey.recording.frame(row) for row in range(0, 900, 30)]) < 0.005
    assert not list(tmp_path.iterdir()), "compile the shipped models again, as models/README.md says"
    assert len(list((ROOT / "models" / "compiled").iterdir())) == len(SHIPPED)


@needs_shared
@pytest.mark.parametrize("name", ["lake_udacity", "jungle"])
def test_the_quantised_lake_model_steers_as_in_keras_on_real_frames(name):
    laps = load_recordings(SHARED / "recordings" / name)
    assert 1e-5 < difference_from_keras(LAKE_MODEL, [laps.frame(row) for row in range(0, 600, 4)]) < 0.005


@needs_shared
def test_a_saved_model_can_be_named_by_its_own_file():
    with pytest.raises(GhostlapError, match="no drive script beside it says how they were made"):
        load_model(SHARED / "hard_models" / "slevin" / "saved_model.pb")


def test_floats_are_kept_where_quantising_would_change_the_steering(monkeypatch):
    quantised = compiling.compile_model(open_model(LAKE_MODEL))[NETWORK]
    monkeypatch.setattr(compiling, "QUANTISING_TOLERANCE", 1e-5)
    exact = compiling.compile_model(open_model(LAKE_MODEL))[NETWORK]
    picture = open_model(LAKE_MODEL).info.preprocessing.prepare_unrounded(road_frame(0.2))
    versions = (quantised, exact, *quantised_versions(exact))
    by_quantised, by_exact, by_quickest, by_next = (LiteRtNetwork(each).run(picture)[0] for each in versions)
    assert by_quickest != by_next == by_quantised != by_exact
    in_keras = keras.models.load_model(LAKE_MODEL)(np.float32([road_frame(0.2)]))
    assert by_exact == pytest.approx(float(in_keras[0, 0]), abs=1e-5)


def test_quantising_spares_shared_kernels_and_survives_dead_filters():
    picture, shared = keras.Input((8, 8, 4)), layers.Conv2D(4, 3, padding="same")
    last = layers.Conv2D(5, 3)
    model = keras.Model(picture, last(shared(shared(picture))))
    last.set_weights([last.get_weights()[0] * [0, 1, 1, 1, 1], np.zeros(5)])
    graph = compiling.tf.function(model).get_concrete_function(compiling.tf.TensorSpec((1, 8, 8, 4)))
    exact = compiling.tf.lite.TFLiteConverter.from_concrete_functions([graph]).convert()
    [quantised], example = quantised_versions(exact), np.random.default_rng(0).normal(size=(8, 8, 4))
    assert 0 < np.abs(LiteRtNetwork(quantised).run(example) - LiteRtNetwork(exact).run(example)).max() < 0.05


def test_the_demo_drives_with_no_tensorflow_and_an_empty_cache(tmp_path):
    for library in ("tensorflow", "keras"):
        (tmp_path / f"{library}.py").write_text("raise SystemExit('imported')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), CACHE_VARIABLE: str(tmp_path)}
    command = script("drive", "--demo", "--laps", 0.01, "--port", 0)
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=120)
    assert "Stopped after" in printed and "Compiling" not in printed


def test_the_server_starts_without_the_libraries_that_it_does_not_use():
    unused = {"PIL", "charset_normalizer", "dns", "h5py", "matplotlib", "psutil", "requests", "tqdm"}
    code = "import sys, ghostlap.cli.drive; ghostlap.load_model(sys.argv[1]); print(*sys.modules); import requests"
    loaded = subprocess.check_output([sys.executable, "-c", code, LAKE_MODEL], cwd=ROOT, text=True).split()
    assert "socketio" in loaded and not unused.intersection(loaded)


class Delivering:
    """A socket whose bytes have all come."""

    def __init__(self, content):
        self.recv, self.setsockopt = (lambda _: content), (lambda *_: None)


@given(st.integers(3, 9), st.integers(1, FRAGMENT_BYTES), st.integers(0, 3000), st.integers(0, 99))
def test_whole_middle_fragments_are_unmasked_together_and_no_others(count, last_bytes, missing_bytes, seed):
    text = np.random.default_rng(seed).bytes(count * FRAGMENT_BYTES).hex()[: (count - 1) * FRAGMENT_BYTES + last_bytes]
    first, *middle, last = fragment(text)
    rest = b"".join([*middle, last])[: -missing_bytes or None]
    quick = transport.QuickSocket(Delivering(first + rest))
    quick.recv(len(first))
    whole = min(len(middle), len(rest) // len(middle[0]))
    assert quick.middle_fragments().decode() == text[FRAGMENT_BYTES : (whole + 1) * FRAGMENT_BYTES]


def test_a_frame_arrives_whole_however_it_is_cut_and_with_a_ping_inside():
    seen, jpeg = [], encode_frame(road_frame(0.3))
    with serving(lambda frame: seen.append(frame) or 0.0) as server, SimulatorWire(server.port) as wire:
        wire.tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        pieces = fragment(wire.telemetry(jpeg, 10))
        pieces.insert(3, websocket.ABNF.create_frame(b"", websocket.ABNF.OPCODE_PING).format())
        assert len(pieces) > 6
        for size in (7, 1500, 10**6):
            content = b"".join(pieces)
            wire.send_fragments([content[start : start + size] for start in range(0, len(content), size)])
            assert wire.receive(20).is_valid
        assert server.session.latest.telemetry.jpeg == jpeg
    assert len(seen) == 3 and (np.array(seen) == seen[0]).all()


def test_a_page_is_answered_when_the_frames_stop_coming():
    with serving(lambda _: 0.0) as server, SimulatorWire(server.port) as wire:
        ask(wire, encode_frame(road_frame(0)))
        assert "frame" in get(server, "state")


def test_the_quick_step_learns_what_keras_does():
    def learned(by_keras):
        keras.utils.set_random_seed(0)
        convolution = layers.Conv2D(4, 3, activation="elu", kernel_regularizer="l2")
        recurrent = (layers.Reshape((6, 24)), layers.GRU(2, activation="elu"))
        model = keras.Sequential([keras.Input((8, 8, 3)), convolution, *recurrent, layers.Dense(1)])
        optimiser, loss, rng = keras.optimizers.SGD(0.01), loss_for("mse", ("steering",)), np.random.default_rng(0)
        optimiser.build(model.trainable_variables)
        model.compile(optimiser, loss)
        for size in (8, 8, 3):
            pictures, labels = rng.normal(size=(size, 8, 8, 3)).astype("f"), rng.normal(size=(size, 1)).astype("f")
            if by_keras:
                model.train_on_batch(pictures, labels)
            else:
                OneDevice().stepper(model, optimiser, loss)([pictures], labels)
        assert convolution.activation is keras.activations.elu
        return np.concatenate([each.ravel() for each in model.get_weights()])

    assert learned(by_keras=False) == pytest.approx(learned(by_keras=True), abs=1e-5)


@pytest.mark.parametrize("has_instructions", [True, False])
def test_bfloat16_is_used_only_where_it_was_measured_to_gain(has_instructions, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16_instructions", lambda: has_instructions)
    plain, recurrent = build_model((66, 200, 3)), keras.Sequential([keras.Input((4, 3)), layers.LSTM(2)])
    assert devices.policy_for(None, plain, OneDevice()) == ("mixed_bfloat16" if has_instructions else "float32")
    assert devices.policy_for(None, recurrent, OneDevice()) == "float32"
    assert devices.policy_for("full", plain, OneDevice()) == "float32"


@pytest.fixture
def measurements(tmp_path, monkeypatch):
    """Counts the times that the road is measured, with an empty cache."""
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    counted, measure = [], survey.find_road
    monkeypatch.setattr(survey, "find_road", lambda route: counted.append(1) or measure(route))
    return counted


def test_a_survey_from_the_cache_is_the_same(lake_survey, measurements):
    part = lake_survey.recording.select(slice(300))
    first, second = survey.make_survey(part), survey.make_survey(part)
    assert len(measurements) == 1 and first.has_seen_edges and first.yaw_scales[0]
    np.testing.assert_equal(*({**asdict(each), "recording": None} for each in (first, second)))


def test_a_changed_row_a_changed_side_image_or_a_damaged_entry_is_measured_again(laps, measurements, tmp_path):
    recording = load_recordings(shutil.copytree(laps, tmp_path / "laps")).select(slice(20))
    survey.make_survey(recording)
    recording.speed_mph[5] += 1
    survey.make_survey(recording)
    shutil.copyfile(recording.image_paths[9, 2], recording.image_paths[3, 1])
    survey.make_survey(recording)
    for entry in (tmp_path / "cache" / "surveys").iterdir():
        entry.write_bytes(entry.read_bytes()[:200])
    survey.make_survey(recording)
    survey.make_survey(recording)
    assert len(measurements) == 4


def test_checked_images_are_remembered_until_one_changes(laps, tmp_path):
    folder = shutil.copytree(laps, tmp_path / "laps")
    first, second = load_recordings(folder), load_recordings(folder)
    np.testing.assert_equal(first.arrays, second.arrays)
    Path(first.image_paths[5, 0]).write_bytes(b"damaged")
    Path(first.image_paths[7, 2]).unlink()
    shutil.copyfile(first.image_paths[9, 0], first.image_paths[0, 0])
    for _ in range(2):
        changed = load_recordings(folder)
        assert [problem.row_skipped for problem in changed.problems] == [True, False]
        assert changed.fingerprint[0] == first.fingerprint[9] and not changed.has_camera(2)[6]


def test_any_number_of_drawing_threads_gives_the_same_model(lake_survey, tmp_path, monkeypatch):
    for cores in (1, 2, 8):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        trained_only(lake_survey, tmp_path / f"{cores}.h5", epochs=1, samples_per_epoch=320)
    assert all((weights(tmp_path / "1.h5") == weights(tmp_path / name)).all() for name in ("2.h5", "8.h5"))


def test_the_first_convolutions_rest_in_most_later_steps():
    network, optimiser = build_model((66, 200, 3)), keras.optimizers.Adam()
    step = OneDevice().stepper(network, optimiser, loss_for("mse", ("steering",)), rests=True)
    batch = [np.random.default_rng(0).normal(size=(2, 66, 200, 3)).astype(np.float32)], np.ones((2, 1), np.float32)
    changed = {}
    for number in (0, 191, 193, 200):
        optimiser.iterations.assign(number)
        before = network.get_weights()
        step(*batch)
        changed[number] = [bool((old != new).any()) for old, new in zip(before, network.get_weights(), strict=True)]
    assert all(changed[0] + changed[191] + changed[200]) and changed[193] == [False] * 4 + [True] * 14


def test_previews_start_keras_only_once_for_each_edit_of_the_network(laps, tmp_path):
    for name in ("model.py", "augment.py", "balance.py"):
        shutil.copy(ROOT / name, tmp_path)

    def starts_keras(name):
        command = [sys.executable, "-X", "importtime", name, laps]
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}, "capture_output": True}
        return b"ghostlap.networks.backend" in subprocess.run(command, check=True, **options).stderr

    assert not starts_keras("augment.py") and not starts_keras("balance.py")
    usual = (tmp_path / "augment.png").read_bytes()
    model = tmp_path / "model.py"
    model.write_text(model.read_text().replace("keras.Input(input_shape)", "keras.Input((100, 100, 3))"))
    assert starts_keras("augment.py")
    square = (tmp_path / "augment.png").read_bytes()
    with (tmp_path / "augment.py").open("a") as file:
        file.write("# An edit.\n")
    assert not starts_keras("augment.py") and (tmp_path / "augment.png").read_bytes() == square != usual


def test_a_film_from_kept_frames_shows_the_drive_that_one_drawn_again_does():
    course, conditions = TrackCourse(TrackSettings(laps=0.03)), Conditions(darkness=0.3)
    drive = run(load_model(LAKE_MODEL), course, conditions, for_film=True)
    partly_kept, not_kept = (replace(drive, jpegs=drive.jpegs[:count]) for count in (20, 0))
    pairs = list(zip(*(play_back(each, course, conditions) for each in (partly_kept, not_kept)), strict=True))
    assert len(pairs) == len(drive.jpegs) > 40
    assert all(a.position == b.position and np.abs(a.frame.astype(int) - b.frame).mean() < 2 for a, b in pairs)


def test_a_second_process_does_the_jobs_and_this_one_does_what_it_could_not(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    with second_process.ahead([os.getpid, os.getpid], is_worth_it=True) as [first, second]:
        assert first() == second() != os.getpid()
    with second_process.ahead([os.getpid, partial(int, "x")], is_worth_it=True) as [here, failing]:
        assert here() == os.getpid()
        with pytest.raises(ValueError, match="invalid literal"):
            failing()


def test_each_spare_core_takes_a_share_of_the_jobs(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    with second_process.ahead([os.getpid, os.getpid, os.getpid, partial(int, "7")], is_worth_it=True) as finished:
        first, second, third, fourth = (result() for result in finished)
    assert first == third != second != os.getpid() and fourth == 7


def test_the_scores_are_the_same_from_one_core_and_from_two(lake_survey, monkeypatch):
    results = []
    for cores in (1, 2):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        results.append(evaluate(LAKE_MODEL, lake_survey.recording, limit_m=0.5).to_dict())
    assert results[0] == results[1] and results[0]["interventions"] > 0 == results[0]["road_exits"]
