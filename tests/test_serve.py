"""`serve`, as a script or a notebook calls it."""

import _thread
import gc
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import requests

from ghostlap import serve
from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.pilot import load_model
from ghostlap.sim.wire import SimulatorWire, TrackPlace
from tests.helpers import LAKE_MODEL, ROOT, TINY_MODEL, ask, eventually, grey_jpeg, post

ON_THE_LAKE = TrackPlace("lake", 0, 0, 0, 0, 0)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def serve_while(client, *arguments, port=0, **options):
    """Serve until `client(port, lines)` is done, then interrupt. Returns its result, the lines and the drive."""
    lines, started = [], []

    def report(line):
        lines.append(line)
        if found := re.match(r"Cockpit: http://127.0.0.1:(\d+)", line):
            started.append(pool.submit(act, int(found[1])))

    def act(port):
        try:
            return client(port, lines)
        finally:
            _thread.interrupt_main()

    with ThreadPoolExecutor(1) as pool:
        drive = serve(*arguments, port=port, report=report, **options)
    return started[0].result(), lines, drive


def one_frame(port, _):
    with SimulatorWire(port) as wire:
        return port, ask(wire, grey_jpeg(), 10)


def take_over(port, _, track=None):
    origin = f"http://127.0.0.1:{port}"
    with SimulatorWire(port) as wire:
        for order in range(5):
            wheel = {"page": "a", "order": order, "steering": 0.3}
            requests.post(f"{origin}/api/wheel", json=wheel, headers={"Origin": origin}, timeout=10)
            ask(wire, grey_jpeg(100 + 10 * order), track=track)
            time.sleep(0.07)


def test_an_interrupt_closes_every_socket_and_the_port_can_be_served_again():
    lingering = []

    def stay(port, lines):
        lingering.extend([socket.create_connection(("127.0.0.1", port), timeout=10), SimulatorWire(port)])
        return one_frame(port, lines)

    (port, answer), _, drive = serve_while(stay, lambda _: 0.25, speed_mph=5)
    assert (answer.steering, answer.throttle < 0, drive.frames, drive.interrupted) == (0.25, True, 1, True)
    assert [each for each in psutil.Process().net_connections() if each.laddr.port == port] == []
    (_, answer), _, _ = serve_while(one_frame, lambda _: -0.5, port=port)
    assert answer.steering == -0.5
    for each in lingering:
        each.close()


def test_nothing_keeps_the_model_once_the_drive_is_over():
    model = load_model(lambda _: 0.1)
    left = weakref.ref(model)
    serve_while(one_frame, model)
    del model
    gc.collect()
    assert left() is None


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((), {}, "Name a model"),
        ((5,), {}, "not a model"),
        (("absent.h5",), {}, "absent.h5"),
        ((np.mean,), {"speed": 9}, "speed_mph"),
        ((np.mean,), {"speed_mph": "fast"}, "Give a number"),
        ((np.mean,), {"port": 1.5}, "whole number"),
        ((np.mean,), {"track": "jungle"}, "--demo"),
        ((np.mean,), {"demo": True, "track": "moon"}, "no track"),
        ((np.mean, 7), {}, "must be a path"),
        ((np.mean,), {"throttle_model": np.mean}, "does not predict acceleration"),
        ((np.mean,), {"preprocess": "x/255"}, "must be a path"),
    ],
)
def test_wrong_arguments_are_named(arguments, options, words):
    with pytest.raises(GhostlapError, match=words):
        serve(*arguments, **{"port": 0} | options)


def test_serving_imports_no_keras_and_no_charts():
    code = "import sys, ghostlap.server.serving; print({'keras', 'tensorflow', 'matplotlib', 'av'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "set()"


def test_a_second_run_puts_the_first_aside_and_leaves_other_files_alone():
    serve_while(one_frame, lambda _: 0.1, "run")
    first = {path.name for path in Path("run").iterdir()}
    Path("run/mine.jpg").write_text("mine")
    _, lines, _ = serve_while(one_frame, lambda _: 0.1, "run")
    [kept] = Path("run/previous").iterdir()
    assert f"The earlier run is kept in {kept}" in lines
    assert {path.name for path in kept.iterdir()} == first and len(first) == 2
    assert len(list(Path("run").glob("*.jpg"))) == 2 and Path("run/mine.jpg").exists()


@pytest.mark.slow
def test_a_changed_model_is_loaded_and_a_broken_one_is_not():
    path, white = Path(shutil.copy(TINY_MODEL, "model.h5")), np.full((160, 320, 3), 255)
    expected = [load_model(each)(white) for each in (TINY_MODEL, LAKE_MODEL)]

    def change(port, lines):
        with SimulatorWire(port) as wire:
            path.write_bytes(LAKE_MODEL.read_bytes()[:5000])
            eventually(lambda: any("old model drives on" in line for line in lines))
            before = ask(wire, grey_jpeg(255)).steering
            shutil.copy(LAKE_MODEL, path)
            eventually(lambda: "The new model.h5 is driving." in lines)
            return [before, ask(wire, grey_jpeg(255)).steering]

    assert serve_while(change, path)[0] == pytest.approx(expected, abs=1e-3)


def test_after_a_refusal_the_printed_commands_name_a_copy_of_the_model_that_drives():
    path = Path(shutil.copy(LAKE_MODEL, "model.h5"))

    def break_it_twice_and_take_over(port, lines):
        with SimulatorWire(port) as wire:
            ask(wire, grey_jpeg())
            for size in (1, 2):
                path.write_bytes(LAKE_MODEL.read_bytes()[: 5000 * size])
                eventually(lambda size=size: sum("It is saved as model-old.h5." in line for line in lines) == size)
            for order in range(5):
                post(SimpleNamespace(port=port), "wheel", page="a", order=order, steering=0.2)
                ask(wire, grey_jpeg())

    _, lines, _ = serve_while(break_it_twice_and_take_over, path)
    assert "--from model-old.h5" in lines[-1]
    assert [each.read_bytes() for each in Path().glob("model-*")] == [LAKE_MODEL.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "preprocess"), [("theirs.h5", "rgb, x/255, unchecked"), ("theirs.json", None)])
def test_someone_elses_model_is_loaded_again_when_its_weights_change(name, preprocess):
    from ghostlap.networks.backend import keras

    def save(steering):
        bias = keras.initializers.Constant(steering)
        dense = keras.layers.Dense(1, kernel_initializer="zeros", bias_initializer=bias)
        network = keras.Sequential([keras.Input((160, 320, 3)), keras.layers.GlobalAveragePooling2D(), dense])
        if name.endswith(".json") and not Path(name).exists():
            Path(name).write_text(network.to_json())
        network.save("theirs.h5")

    def change(port, lines):
        with SimulatorWire(port) as wire:
            before = ask(wire, grey_jpeg()).steering
            save(-0.5)
            eventually(lambda: f"The new {name} is driving." in lines, timeout_s=300)
            return [before, ask(wire, grey_jpeg()).steering]

    save(0.25)
    assert serve_while(change, name, preprocess=preprocess)[0] == [0.25, -0.5]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the command is split as a POSIX shell would")
def test_the_retraining_command_runs_as_printed_and_spares_the_model(laps):
    shutil.copytree(laps, "my laps")
    quick = ["--epochs", "1", "--recipe", "classic"]
    assert run_command("train", ["my laps", "-o", "my model.h5", *quick]) == 0
    driving = Path("my model.h5").read_bytes()
    words = shlex.split(serve_while(take_over, "my model.h5")[1][-1])
    arguments = words[words.index("train") + 1 :]
    assert arguments == ["my laps", "corrections", "--from", "my model.h5", "-o", "my model-corrected.h5"]
    assert run_command("train", arguments + quick) == 0
    assert Path("my model-corrected.h5").exists() and Path("my model.h5").read_bytes() == driving


@pytest.mark.parametrize(
    ("track", "chosen", "folder"),
    [(None, None, "corrections"), (ON_THE_LAKE, None, "demo-corrections"), (ON_THE_LAKE, "mine", "mine")],
)
def test_the_built_in_simulators_corrections_are_kept_apart(track, chosen, folder):
    _, lines, _ = serve_while(partial(take_over, track=track), lambda _: 0.1, corrections=chosen)
    assert [log.parent.name for log in Path().glob("*/driving_log.csv")] == [folder]
    assert f"train on {folder} together" in lines[-1]


@pytest.mark.slow
def test_the_demo_says_how_to_get_laps_to_retrain_on():
    Path("lake-corrected.h5").touch()
    _, lines, _ = serve_while(partial(take_over, track=ON_THE_LAKE), demo=True)
    assert lines[-2].endswith("record demo-laps --track lake")
    assert "train demo-laps demo-corrections --from" in lines[-1] and lines[-1].endswith("-o lake-corrected-2.h5")


@pytest.mark.slow
def test_a_keras_model_is_served():
    from ghostlap.networks.backend import keras

    answer = keras.layers.Dense(1)
    network = keras.Sequential([keras.Input((160, 320, 3)), keras.layers.GlobalAveragePooling2D(), answer])
    # Flat steering is refused, so it steers by red less blue, which is 0 in a grey frame.
    answer.set_weights([np.array([[1], [0], [-1]]) / 128, np.array([0.25])])
    assert serve_while(one_frame, network)[0][1].steering == 0.25


@pytest.mark.slow
def test_a_notebooks_stop_button_ends_the_cell_and_the_cell_runs_again():
    manager, kernel = pytest.importorskip("jupyter_client.manager").start_new_kernel(cwd=str(ROOT))
    port, printed = 0, []

    def watch(message):
        nonlocal port
        printed.append(text := message["content"].get("text", ""))
        if found := re.search(r"Cockpit: http://127.0.0.1:(\d+)", text):
            port, answer = one_frame(int(found[1]), [])
            assert answer.steering == 0.25
            manager.interrupt_kernel()

    try:
        for _ in range(2):
            cell = f"from ghostlap import serve; serve(lambda frame: 0.25, port={port})"
            assert kernel.execute_interactive(cell, output_hook=watch, timeout=120)["content"]["status"] == "ok"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "".join(printed).count("Stopped after 1 frames") == 2


def test_the_command_passes_on_its_options_and_no_others(capsys):
    assert run_command("drive", ["absent.h5", "--speed", "9", "--port", "0"]) == 1
    assert "absent.h5" in capsys.readouterr().err
