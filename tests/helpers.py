import io
import re
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
import requests

from ghostlap.commands import child_command, child_environment
from ghostlap.errors import GhostlapError
from ghostlap.networks import adopting
from ghostlap.networks.catalogue import ARCHITECTURES
from ghostlap.networks.imagenet import find_weights
from ghostlap.recordings.frame_names import stamp_for
from ghostlap.recordings.images import encode_frame
from ghostlap.server.drive_server import Address, DriveServer
from ghostlap.server.session import Session
from ghostlap.sim.wire import FRAMES_IN_FLIGHT
from ghostlap.training import planning
from ghostlap.training.split import Split

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
LAKE_MODEL = ROOT / "models" / "lake.h5"
TINY_MODEL = ROOT / "tests" / "data" / "format-1.h5"
SEQUENCE_MODEL = ROOT / "tests" / "data" / "format-2.h5"
# What the simulator sends while a person drives in its own window.
MANUAL_TELEMETRY = '42["telemetry",null]'
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public sample data is not in ../shared/data")
NO_AUGMENTATION = dict.fromkeys(
    (
        "flip_share",
        "shift_share",
        "rotation_deg",
        "vertical_shift_px",
        "brightness",
        "shadow_share",
        "blur_share",
        "lighting",
    ),
    0,
)


def built(name, shape=(66, 200, 3), **options):
    """A network of the catalogue with no ImageNet weights, and its window."""
    return adopting.adopt(ARCHITECTURES[name].build_model(shape, weights=None, **options), shape)


def pipeline_for(laps, **options):
    """It trains and validates on every row."""
    survey = planning.survey_of(laps)
    return planning.plan_pipeline(planning.make_request(**options), survey, Split.of_all(len(survey.recording)))


def road_frame(steering, seed=0):
    """A road whose far end lies where the car should steer."""
    frame = np.full((160, 320, 3), (70, 120, 60), np.uint8)
    frame[:60] = (140, 180, 230)
    frame[:20] = np.random.default_rng(seed).integers(0, 255, (20, 320, 3))
    far = int(160 + 200 * steering)
    return cv2.fillConvexPoly(frame, np.array([(far - 10, 60), (far + 10, 60), (300, 160), (20, 160)]), (150,) * 3)


def grey_jpeg(level=128):
    return encode_frame(np.full((160, 320, 3), level, np.uint8))


def write_recording(folder, steering, cameras=("center", "left", "right"), start_ms=1_600_000_000_000, speeds_mph=None):
    (folder / "IMG").mkdir(parents=True, exist_ok=True)
    with (folder / "driving_log.csv").open("a") as log:
        for row, value in enumerate(steering):
            names = [f"{camera}_{stamp_for(start_ms + 100 * row)}.jpg" for camera in cameras]
            for name, correction in zip(names, (0, 0.1, -0.1), strict=False):
                (folder / "IMG" / name).write_bytes(encode_frame(road_frame(value + correction, start_ms + row)))
            controls = f"{value:.4f}", 1, 0, 24.5 if speeds_mph is None else f"{speeds_mph[row]:.4f}"
            print(*(rf"C:\Users\user\laps\IMG\{name}" for name in names), *controls, sep=",", file=log)
    return folder


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def write_grey_recording(folder, speeds_mph):
    """Straight ahead, in plain frames that show no turn."""
    write_recording(folder, [0] * len(speeds_mph), speeds_mph=speeds_mph)
    for row, path in enumerate(sorted(folder.glob("IMG/center*"))):
        path.write_bytes(grey_jpeg(50 + row))
    return folder


def imagenet_weights(backbone):
    try:
        return find_weights(backbone, None)
    except GhostlapError as error:
        pytest.skip(str(error))


def script(name, *arguments):
    return [sys.executable, str(ROOT / f"{name}.py"), *map(str, arguments)]


def run_script(name, *arguments, **options):
    return subprocess.run(script(name, *arguments), capture_output=True, text=True, timeout=600, **options)


def eventually(condition, timeout_s=20):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s, "the condition never held"
        time.sleep(0.01)


@contextmanager
def running(server):
    """Any page's server, on a thread."""
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.stop()
        thread.join(10)


def serving(model, settings=None, host="127.0.0.1", **options):
    """The drive server. Its messages gather in `server.lines`."""
    lines = []
    server = DriveServer(Session(model, settings, lines.append, **options), Address(host, 0))
    server.lines = lines
    return running(server)


def post(server, route, **fields):
    """As the server's own page does."""
    origin = f"http://127.0.0.1:{server.port}"
    return requests.post(f"{origin}/api/{route}", json=fields, headers={"Origin": origin}, timeout=30)


def get(server, route, **query):
    return requests.get(f"http://127.0.0.1:{server.port}/api/{route}", query, timeout=30).json()


def drive_process(*arguments, cwd=None):
    return _server_process(script("drive", *arguments), cwd)


def command_process(*arguments, cwd=None):
    return _server_process(child_command("ghostlap", *arguments), cwd)


@contextmanager
def _server_process(words, cwd):
    """Yields the process and its port."""
    words = [*words, "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, cwd=cwd, env=child_environment()) as process:
        try:
            port = next(int(found[1]) for line in process.stdout if (found := re.search(r"127.0.0.1:(\d+)", line)))
            yield process, port
        finally:
            for child in psutil.Process(process.pid).children() if process.poll() is None else ():
                child.kill()
            process.kill()


def ask(wire, jpeg, speed_mph=10, **fields):
    wire.send(wire.telemetry(jpeg, speed_mph, **fields))
    return wire.receive(20)


def stream(wire, jpegs, speed_mph=10):
    """Send frames as the simulator does: two at first, then one for each valid answer. A lost one ends it."""
    waiting, answers = [wire.telemetry(jpeg, speed_mph, steering_deg=-3.5) for jpeg in jpegs], []
    for _ in range(FRAMES_IN_FLIGHT):
        wire.send(waiting.pop(0))
    while len(answers) < len(jpegs) and (answer := wire.receive(5)):
        answers.append(answer)
        if answer.is_valid and waiting:
            wire.send(waiting.pop(0))
    return answers
