"""Other people's models, from their file to the road."""

import argparse
import errno
from pathlib import Path

import cv2
import numpy as np
import pytest

from ghostlap.cli import run_command
from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.files import CACHE_VARIABLE
from ghostlap.foreign.steps import in_words
from ghostlap.foreign.their_files import open_model
from ghostlap.importing.importer import import_model
from ghostlap.importing.options import ready_to_use
from ghostlap.networks.backend import keras
from ghostlap.networks.model_file import load_model, load_network
from ghostlap.networks.runtime import Runtime
from ghostlap.pilot.compiled import load_compiled
from ghostlap.recordings import load_recordings
from ghostlap.recordings.images import decode_frame, encode_frame
from ghostlap.recordings.route import survey
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.wire import SimulatorWire
from ghostlap.training.run import train
from tests.by_hand import forward
from tests.helpers import LAKE_MODEL, SHARED, ask, drive_process, needs_shared, road_frame

MODELS, LAKE = SHARED / "models", SHARED / "recordings" / "lake_udacity"
NAOKI = MODELS / "naoki" / "model.h5"


def prepared(frame, rows, size=(200, 66), colours=None, blur=False, method=cv2.INTER_LINEAR):
    picture = frame[slice(*rows)].astype(np.float32) / 255
    if colours:
        picture = cv2.cvtColor(picture, colours) + np.float32([0, 0.5 / 255, 0.5 / 255])
    return 255 * cv2.resize(cv2.GaussianBlur(picture, (3, 3), 0) if blur else picture, size, interpolation=method)


OLD_YUV, YUV, AREA = cv2.COLOR_BGR2YUV, cv2.COLOR_RGB2YUV, cv2.INTER_AREA
COURSE_STEPS = (
    "crop 60:135, yuv, blur, x/255",
    lambda frame: prepared(frame, (60, 135), colours=YUV, blur=True) / 255,
    None,
)
# What to tell ghostlap, the same in OpenCV, and the model's own Lambda.
PUBLIC = {
    "naoki/model.h5": (
        "crop 60:135, old-yuv",
        lambda frame: prepared(frame, (60, 135), colours=OLD_YUV),
        lambda x: x / 127.5 - 1,
    ),
    "shannon/model.h5": (
        "crop 50:140, blur, area, old-yuv",
        lambda frame: prepared(frame, (50, 140), colours=OLD_YUV, blur=True, method=AREA),
        lambda x: x / 127.5 - 1,
    ),
    "navoshta/model.h5": ("crop 60:140, x/255", lambda frame: prepared(frame, (60, 140), (128, 32)) / 255, None),
    "anvay/model.h5": (None, np.float32, lambda x: x / 32 - 4),
    "jwasham/cnn_model.h5": (None, np.float32, lambda x: x / 195.5 - 0.5),
    "vdesmond/nvidia_model.h5": COURSE_STEPS,
    "thais/model-024.keras": (
        "crop 60:135, area, yuv",
        lambda frame: prepared(frame, (60, 135), colours=YUV, method=AREA),
        lambda x: x / 255 - 0.5,
    ),
    "sunchit/self_driving_model.keras": COURSE_STEPS,
}


@pytest.fixture(scope="module")
def lake():
    return load_recordings(LAKE)


@pytest.fixture
def theirs(tmp_path):
    """A small model whose preprocessing was left in its script. It steers toward the brighter side."""
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((8, 16, 3)), layers.Lambda(lambda x: x / 255), layers.Flatten(), layers.Dense(1)]
    )
    model.set_weights([np.broadcast_to(np.linspace(-0.05, 0.05, 16)[:, None], (8, 16, 3)).reshape(-1, 1), np.zeros(1)])
    model.save(tmp_path / "theirs.h5")
    return tmp_path / "theirs.h5"


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_model_agrees_with_a_forward_pass_by_hand(name, lake, tmp_path):
    steps, prepare, own_lambda = PUBLIC[name]
    import_model(MODELS / name, tmp_path / "ours.h5", preprocess=steps)
    model, frames = load_compiled(tmp_path / "ours.h5"), [lake.frame(row) for row in (0, 300, 600)]
    expected = [forward(MODELS / name, prepare(frame), own_lambda) for frame in frames]
    assert [model(frame) for frame in frames] == pytest.approx(expected, abs=2e-4) and np.ptp(expected) > 0.01


@pytest.mark.slow
@needs_shared
def test_naoki_is_found_to_need_old_yuv_and_laps_only_with_it(lake, tmp_path):
    lines, course = [], ReplayCourse(survey(lake), lake)
    found = import_model(NAOKI, tmp_path / "old.h5", recording=lake, report=lines.append).preprocessing
    assert in_words(found).startswith("crop 60:135, old-yuv") and "The winner is clear" in lines[-1]
    import_model(NAOKI, tmp_path / "new.h5", preprocess="crop 60:135, yuv")
    old, new = (run(load_compiled(tmp_path / name), course, Conditions()) for name in ("old.h5", "new.h5"))
    assert not old.interventions and len(new.interventions) > 30


@pytest.mark.slow
def test_drive_prints_the_command_and_takes_the_steps(theirs, capsys):
    assert run_command("drive", [str(theirs)]) == 1
    assert command("model", theirs, "--import", "--recording") in capsys.readouterr().err
    jpeg, before = encode_frame(road_frame(0.4)), theirs.read_bytes()
    with drive_process(theirs, "--preprocess", "crop 60:135") as (_, port), SimulatorWire(port) as wire:
        steering = ask(wire, jpeg).steering
    expected = forward(theirs, prepared(decode_frame(jpeg), (60, 135), (16, 8)), lambda x: x / 255)
    assert steering == pytest.approx(expected, abs=2e-4) and abs(expected) > 0.05 and theirs.read_bytes() == before


def test_an_import_for_driving_is_kept_and_bears_a_bad_cache(theirs, tmp_path, monkeypatch, capsys):
    arguments = argparse.Namespace(recording=None, preprocess="crop 60:135", lambdas=[])
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    written_ns = (entry := ready_to_use(theirs, arguments)).stat().st_mtime_ns
    assert ready_to_use(theirs, arguments).stat().st_mtime_ns == written_ns
    entry.write_bytes(b"bit rot")
    for cache in (tmp_path / "cache", theirs / "not a folder"):
        monkeypatch.setenv(CACHE_VARIABLE, str(cache))
        assert open_model(ready_to_use(theirs, arguments)).info.preprocessing.kept_rows == 75
    assert capsys.readouterr().out.count('--preprocess "crop 60:135, rgb, resize 8x16"') == 4


@pytest.mark.parametrize("limit_bytes", [5000, 30_000])
@pytest.mark.parametrize(("action", "name"), [("--import", "out.h5"), ("--export", "out.keras")])
def test_a_full_disk_gets_one_line_and_loses_nothing(action, name, limit_bytes, tmp_path, capsys, monkeypatch):
    """With the smaller limit, the temporary folder is full too."""
    resource, layers = pytest.importorskip("resource"), keras.layers
    stages = [keras.Input((160, 320, 3)), layers.GlobalAveragePooling2D(), layers.Dense(1)]
    keras.Sequential(stages).save(source := tmp_path / "theirs.h5")
    (output := tmp_path / name).write_text("earlier")
    # Under the limit, Python would leave cut-off bytecode files behind.
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limits[1]))
    try:
        status = run_command("model", [str(source), action, "-o", str(output)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    [line] = capsys.readouterr().err.splitlines()
    assert status == 1 and "Free some space" in line
    assert output.read_text() == "earlier" and {*tmp_path.iterdir()} == {source, output}


def test_a_read_only_folder_is_not_called_full(theirs, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    with pytest.raises(GhostlapError, match=r"Read-only.*allowed to write"):
        import_model(theirs, tmp_path / "out.h5", preprocess="rgb")


def test_the_original_is_never_written_over(theirs):
    with pytest.raises(GhostlapError, match="never changed"):
        import_model(theirs, theirs, preprocess="rgb")


def test_a_search_that_finds_nothing_writes_nothing(theirs, laps, tmp_path):
    model = load_model(open_model(theirs))
    model.set_weights([-each for each in model.get_weights()])
    model.save(tmp_path / "backward.h5")
    with pytest.raises(GhostlapError, match="No known recipe"):
        import_model(tmp_path / "backward.h5", tmp_path / "out.h5", recording=load_recordings(laps))
    assert not (tmp_path / "out.h5").exists()


@pytest.mark.slow
def test_an_import_can_be_retrained(theirs, lake_route, tmp_path):
    import_model(theirs, tmp_path / "ours.h5", preprocess="crop 60:135, blur")
    settings = {"learning_rate": 1e-6, "epochs": 1, "samples_per_epoch": 200}
    info = train(lake_route, tmp_path / "next.h5", model=tmp_path / "ours.h5", **settings).info
    before, after = (load_network(open_model(tmp_path / name)).get_weights()[0] for name in ("ours.h5", "next.h5"))
    assert 0 < np.abs(after - before).max() < 1e-4
    assert (info.architecture, info.training["recipe"], info.trained_elsewhere) == ("imported", "viewpoints", True)


def test_exports_steer_as_their_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = road_frame(0.3)
    for options in ([], ["keras"]):
        assert run_command("model", [str(LAKE_MODEL), "--export", *options]) == 0
    expected, same = (
        keras.models.load_model(path)(np.float32([frame, frame]))[0] for path in (LAKE_MODEL, "lake.keras")
    )
    assert np.array_equal(same, expected) and open_model("lake.keras").info.bend_head
    assert Runtime((tmp_path / "lake.tflite").read_bytes()).run(frame) == pytest.approx(np.array(expected), abs=1e-4)
