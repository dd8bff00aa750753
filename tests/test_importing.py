"""Other people's models, from their file to the road."""

import errno
import re
import shutil
import zlib
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.public_models import HARD, agreement
from ghostlap.api.training import train
from ghostlap.cli import run_command
from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.evaluation.closed_loop import Conditions, run
from ghostlap.files import CACHE_VARIABLE
from ghostlap.importing import ImportOptions, open_model
from ghostlap.importing.importer import import_model
from ghostlap.importing.projects import model_candidates, the_model_in, weights_digest
from ghostlap.importing.search import Trial, candidates
from ghostlap.importing.steps import ScriptRecipe, stated_recipe, states_the_picture
from ghostlap.importing.their_networks import TheirKeras
from ghostlap.networks.backend import keras
from ghostlap.networks.litert import LiteRtNetwork
from ghostlap.networks.saving import load_keras, load_network, with_preprocessing
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.recordings.images import decode_frame, encode_frame
from ghostlap.road.survey import make_survey
from ghostlap.sim.replay import ReplayCourse
from ghostlap.sim.wire import SimulatorWire
from tests.by_hand import forward
from tests.helpers import LAKE_MODEL, SHARED, ask, drive_process, needs_shared, road_frame
from tests.scripts import drive_script, write_files

MODELS, LAKE = SHARED / "models", SHARED / "recordings" / "lake_udacity"
NAOKI = MODELS / "naoki" / "model.h5"


def in_words(preprocessing):
    return str(ScriptRecipe(preprocessing))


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
def test_a_public_model_agrees_with_a_forward_pass_by_hand(name, lake, tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    steps, prepare, own_lambda = PUBLIC[name]
    import_model(MODELS / name, tmp_path / "ours.h5", preprocess=steps)
    model, frames = load_model(tmp_path / "ours.h5"), [lake.frame(row) for row in (0, 300, 600)]
    expected = [forward(MODELS / name, prepare(frame), own_lambda) for frame in frames]
    assert run_command("model", [str(tmp_path / "ours.h5"), "--export", "-o", str(tmp_path / "ours.tflite")]) == 0
    exported = LiteRtNetwork((tmp_path / "ours.tflite").read_bytes())
    assert [exported.run(frame)[0] for frame in frames] == pytest.approx(expected, abs=2e-4) and np.ptp(expected) > 0.01
    # For driving, the largest convolutions are quantised, and docs/model-file.md promises 0.005.
    assert [model(frame) for frame in frames] == pytest.approx(expected, abs=0.005)


@pytest.mark.slow
@needs_shared
def test_naoki_is_found_to_need_old_yuv_and_laps_only_with_it(lake, tmp_path):
    lines, course = [], ReplayCourse(make_survey(lake), lake)
    found = import_model(NAOKI, tmp_path / "old.h5", recording=lake, report=lines.append).preprocessing
    assert in_words(found).startswith("crop 60:135, old-yuv") and "The winner is clear" in lines[-1]
    import_model(NAOKI, tmp_path / "new.h5", preprocess="crop 60:135, yuv")
    old, new = (run(load_model(tmp_path / name), course, Conditions()) for name in ("old.h5", "new.h5"))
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
    def imported():
        return open_model(theirs, ImportOptions(preprocess="crop 60:135"), print)

    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    written_ns = (entry := imported().path).stat().st_mtime_ns
    assert imported().path.stat().st_mtime_ns == written_ns
    whole = entry.read_bytes()
    with h5py.File(entry, "r+") as file:
        kernels = []
        file.visititems(lambda name, item: kernels.append(item) if "kernel" in name else None)
        kernels[-1][...] = 0
    assert entry.read_bytes() != whole
    assert weights_digest(imported().path) == weights_digest(theirs)
    entry.write_bytes(b"bit rot")
    for cache in (tmp_path / "cache", theirs / "not a folder"):
        monkeypatch.setenv(CACHE_VARIABLE, str(cache))
        assert imported().info.preprocessing.kept_rows == 75
    assert capsys.readouterr().out.count('--preprocess "crop 60:135, rgb, resize 8x16"') == 5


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
        status = run_command(
            "model", [str(source), action, "-o", str(output), *(["--preprocess", "unchecked"] * (action == "--import"))]
        )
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


def test_a_search_that_finds_nothing_writes_nothing(laps, tmp_path):
    blind = linear_model(tmp_path / "blind.h5", np.full((8, 16, 3, 1), 1e-4))
    with pytest.raises(GhostlapError, match="no known recipe"):
        import_model(blind, tmp_path / "out.h5", recording=load_recordings(laps))
    assert not (tmp_path / "out.h5").exists()


@pytest.mark.slow
def test_an_import_can_be_retrained(theirs, lake_survey, tmp_path):
    import_model(theirs, tmp_path / "ours.h5", preprocess="crop 60:135, blur")
    settings = {"learning_rate": 1e-6, "epochs": 1, "samples_per_epoch": 200}
    info = train(lake_survey, tmp_path / "next.h5", model=tmp_path / "ours.h5", **settings).info
    before, after = (load_network(open_model(tmp_path / name)).get_weights()[0] for name in ("ours.h5", "next.h5"))
    assert 0 < np.abs(after - before).max() < 1e-4
    assert (info.architecture, info.training.recipe, info.trained_elsewhere) == ("imported", "viewpoints", True)


def linear_model(path, kernel, bias=0.0, first=()):
    """`kernel` is height x width x channels x outputs."""
    layers, outputs = keras.layers, kernel.shape[-1]
    model = keras.Sequential([keras.Input(kernel.shape[:3]), *first, layers.Flatten(), layers.Dense(outputs)])
    model.set_weights([kernel.reshape(-1, outputs), np.zeros(outputs) + bias])
    model.save(path)
    return path


def road_kernel(height, width, weights):
    """With weights that favour the road's colour, a model with it follows the drawn road."""
    kernel = np.linspace(-1, 1, width)[:, None, None] * np.reshape(weights, (-1, 1)) / (height * width)
    return kernel * (np.arange(height) >= height * 3 // 8)[:, None, None, None]


@pytest.mark.parametrize(
    ("bias", "steps", "cause"),
    [
        (0, "x/255, x/255", "flat"),
        (0, "rgb", "senseless.*full lock"),
        (0.5, "x/255", "offset"),
        (np.nan, "x/255", "not a number"),
        (0, "x/255, output 1", "numbered from 0 to 0"),
    ],
)
def test_flat_or_senseless_output_is_refused(bias, steps, cause, laps, tmp_path):
    path = linear_model(tmp_path / "theirs.h5", road_kernel(16, 32, [0, 0, 15]), bias)
    with pytest.raises(GhostlapError, match=cause):
        import_model(path, tmp_path / "out.h5", preprocess=steps, recording=load_recordings(laps))
    assert not (tmp_path / "out.h5").exists()


def test_with_no_recording_the_built_in_tracks_check_it(theirs, tmp_path):
    with pytest.raises(GhostlapError, match=r"flat: on .* frames of the built-in lake"):
        import_model(theirs, tmp_path / "out.h5", preprocess="x/25500")
    assert import_model(theirs, tmp_path / "out.h5", preprocess="x/25500, unchecked")


@pytest.mark.parametrize(
    ("gain", "bias", "cause"), [(1e-6, 0, "flat"), (1, 0, "senseless"), (1, np.nan, "not a number")]
)
def test_a_keras_model_whose_picture_is_not_stated_gets_the_check_of_an_import(gain, bias, cause, tmp_path):
    kernel = gain * road_kernel(160, 320, [0, 0, 15])
    path = linear_model(tmp_path / "theirs.h5", kernel, bias)
    objections = []
    for refuse in (lambda: import_model(path, tmp_path / "out.h5"), lambda: load_model(keras.models.load_model(path))):
        with pytest.raises(GhostlapError, match=cause) as refusal:
            refuse()
        objections.append(re.search("its output (is not a number|.* it steers from)", str(refusal.value))[0])
    assert objections[0] == objections[1]


def test_one_of_several_outputs_steers_with_its_scale_and_offset(laps, tmp_path):
    kernel = road_kernel(16, 32, [0, 0, 15]) * [0, 1, -1]
    path, recording = linear_model(tmp_path / "theirs.h5", kernel, [0.9, 0.5, 0]), load_recordings(laps)
    with pytest.raises(GhostlapError, match="output N"):
        import_model(path, tmp_path / "out.h5", preprocess="x/255")
    import_model(path, tmp_path / "out.h5", preprocess="x/255, output 1, (y - 0.5) * 2", recording=recording)
    frame = road_frame(0.2)
    expected = 2 * np.sum(prepared(frame, (0, 160), (32, 16)) / 255 * kernel[..., 1])
    assert load_model(tmp_path / "out.h5")(frame) == pytest.approx(expected, abs=2e-3) and 0.1 < expected < 1


def test_a_guess_that_is_not_clear_is_not_written(laps, tmp_path, monkeypatch):
    """With the noise, many recipes follow the road equally well, and no two steer alike."""
    path = linear_model(tmp_path / "theirs.h5", road_kernel(16, 32, [6, 6, 6]))
    outputs = TheirKeras.outputs

    def noisy(network, picture):
        return outputs(network, picture) + np.random.default_rng(zlib.crc32(picture.tobytes())).normal(0, 0.2)

    monkeypatch.setattr(TheirKeras, "outputs", noisy)
    with pytest.raises(GhostlapError, match="no recipe clearly wins") as refusal:
        import_model(path, tmp_path / "out.h5", recording=load_recordings(laps))
    assert str(refusal.value).count(command("drive", path, "--preprocess")) > 1 and not (tmp_path / "out.h5").exists()


def test_a_common_recipe_never_beats_one_that_fits_clearly_better():
    answers = np.random.default_rng(0).normal(0, 0.2, (3, 500))
    common, rare = Trial("common", answers[0], 0.74, 0, 1), Trial("rare", answers[1], 0.81, -6, 1)
    assert [each.recipe for each in candidates([common, rare])] == ["rare", "common"]
    assert [each.recipe for each in candidates([common._replace(fit=0.5), rare])] == ["rare"]


@pytest.mark.parametrize(("correlation", "count"), [(0.82, 2), (0.92, 2), (0.98, 1)])
def test_recipes_steer_alike_only_if_they_correlate_closely(correlation, count):
    first, noise = np.random.default_rng(0).normal(0, 0.2, (2, 5000))
    second = correlation * first + np.sqrt(1 - correlation**2) * noise
    assert len(candidates([Trial("a", first, 0.8, 0, 1), Trial("b", second, 0.8, -1, 1)])) == count


SCRIPT = drive_script(
    "x = cv2.resize(np.asarray(image)[60:135], (16, 8))[None]", "s = np.clip(model.predict(x)[0][0] * 0.5, -0.1, 0.1)"
)


@pytest.mark.slow
def test_a_project_drives_as_it_lies(theirs, tmp_path):
    write_files(tmp_path / "project", {"Test Simulation.py": SCRIPT.replace("model.h5", "saved/best.h5")})
    (tmp_path / "project" / "saved").mkdir()
    shutil.copy(theirs, tmp_path / "project" / "saved" / "best.h5")
    shutil.copy(LAKE_MODEL, tmp_path / "project" / "model.h5")
    jpegs = [encode_frame(road_frame(offset)) for offset in (0.03, 0.6)]
    with drive_process(tmp_path / "project") as (_, port), SimulatorWire(port) as wire:
        steering = [ask(wire, jpeg).steering for jpeg in jpegs]
    answers = [forward(theirs, prepared(decode_frame(each), (60, 135), (16, 8)), lambda x: x / 255) for each in jpegs]
    assert steering == pytest.approx(np.clip(np.multiply(answers, 0.5), -0.1, 0.1), abs=2e-4)
    assert abs(answers[0]) < 0.2 < abs(answers[1])


def test_the_script_is_read_again_when_it_changes_and_stated_steps_win(theirs, capsys):
    def steps(stated=None):
        return open_model(theirs, ImportOptions(preprocess=stated), print).info.imported_from.preprocess

    write_files(theirs.parent, {"drive.py": SCRIPT})
    assert steps() == "crop 60:135, rgb, resize 8x16, y/2, clip -0.1:0.1"
    assert re.search(r"crop 60:135 +drive.py, line 17", capsys.readouterr().out)
    write_files(theirs.parent, {"drive.py": SCRIPT.replace("60:135", "70:140").replace("* 0.5", "* speed")})
    with pytest.raises(GhostlapError, match=r"cannot follow .* speed` in drive.py, line 18"):
        steps()
    assert steps("y*2") == "crop 70:140, rgb, resize 8x16, y*2"
    assert steps("crop 50:140") == "crop 50:140, rgb, resize 8x16"


def test_a_raw_frame_model_is_checked_against_its_script(tmp_path, capsys):
    path = linear_model(tmp_path / "model.h5", road_kernel(160, 320, [0, 0, 15]))
    write_files(tmp_path, {"drive.py": drive_script("x = np.asarray(image)[None]")})
    assert not open_model(path, report=print).info and "gives the model the raw frame" in capsys.readouterr().out
    write_files(tmp_path, {"drive.py": drive_script("x = np.asarray(image)[None] / 255")})
    assert open_model(path).info.preprocessing.gain == (1 / 255,)


@pytest.mark.slow
@needs_shared
def test_an_old_model_gets_the_yuv_of_its_time(tmp_path):
    shutil.copy(NAOKI, tmp_path)
    lines = "x = cv2.cvtColor(cv2.resize(np.asarray(image)[60:-25], (200, 66)), cv2.COLOR_RGB2YUV)[None]"
    write_files(tmp_path, {"drive.py": drive_script(lines)})
    assert import_model(tmp_path, tmp_path / "out.h5").preprocessing.colour == "old-yuv"


@pytest.mark.slow
def test_a_model_of_the_frames_size_keeps_the_raw_frame_unless_another_recipe_clearly_wins(laps, tmp_path):
    recording, output = load_recordings(laps), tmp_path / "out.h5"
    raw = linear_model(tmp_path / "raw.h5", road_kernel(160, 320, [0.1, 0.1, 0.1]))
    assert in_words(import_model(raw, output, recording=recording).preprocessing) == "rgb"
    # The drawn road is far less saturated than the grass, and differs from it in no other way that this model sees.
    weights = np.array([0, -0.05, 0])
    by_saturation = linear_model(tmp_path / "hsv.h5", road_kernel(160, 320, weights))
    assert import_model(by_saturation, output, recording=recording).preprocessing.colour != "rgb"


RECIPES = [
    "rgb",
    "crop 50:140, old-yuv, blur 3, resize 66x200, area, x/127.5-1",
    "crop 70:135, columns 10:310, grey",
    "crop 70:130, ycrcb, resize 64x64, area",
    "hsv, channel 1, resize 16x32",
    "crop 60:140, bgr-hls, resize 40x80, x/255",
    "crop 70:140, resize 64x64, hsv, channel 2",
    "crop 60:135, rgb, resize 66x200, imagenet",
    "crop 60:135, rgb, resize 40x100, pil-cubic, mean 1 2 3, std 50 60 70",
    "ycbcr, resize 64x64, nearest, blur 5",
]


@pytest.mark.parametrize("steps", RECIPES)
def test_a_recipe_can_be_typed_back_and_its_layers_do_what_opencv_does(steps):
    recipe = stated_recipe(text := f"{steps}, output 1, y*2.5-1.25, clip -0.5:0.6", None)
    assert str(recipe) == text
    frame, preprocessing = np.random.default_rng(0).integers(0, 256, (160, 320, 3), np.uint8), recipe.preprocessing
    in_file = with_preprocessing(keras.layers.Identity(), preprocessing)(np.float32([frame]))[0]
    # OpenCV rounds after each step, and a hue just under 180 rounds to 0.
    errors = np.abs(in_file - preprocessing.prepare(frame)) / np.max(preprocessing.gain)
    assert np.quantile(errors, 0.99) < 1.5 and errors.mean() < 0.6


@given(st.integers(0, 100), st.integers(16, 60), st.integers(8, 90), st.integers(8, 340), st.booleans())
def test_the_matrices_blur_and_resize_as_opencv_does(top, rows, height, width, by_area):
    steps = f"crop {top}:{top + rows}, columns 200:, blur 5, resize {height}x{width}" + ", area" * by_area
    preprocessing = stated_recipe(steps, None).preprocessing
    frame = np.random.default_rng(0).uniform(0, 255, (160, 320, 3)).astype(np.float32)
    along_rows, along_columns = preprocessing.axis_filters
    expected = preprocessing.crop_and_resize(frame)[..., 0]
    assert np.abs(along_rows @ frame[preprocessing.kept][..., 0] @ along_columns.T - expected).max() < 0.5


def test_a_crop_may_follow_the_resize():
    assert str(stated_recipe("resize 80x160, crop 30:70", None)) == "crop 60:140, rgb, resize 40x160"


@pytest.mark.parametrize(
    "text",
    ["lab", "x*x", "x*y", "crop 135:60", "yuv, rgb", "x/255, yuv", "x/0", "", "grey, channel 1", "x/2, imagenet"],
)
def test_a_recipe_that_cannot_be_followed_is_refused(text):
    with pytest.raises(GhostlapError):
        stated_recipe(text, None)


@pytest.mark.parametrize("rest", ["output 0", "y*2", "unchecked"])
def test_none_states_the_raw_frame_even_beside_steps_for_the_output(rest):
    assert states_the_picture(f"none, {rest}") and states_the_picture(f"{rest}, None")
    assert not states_the_picture(rest)


def test_a_submission_is_found_and_known_again(theirs, tmp_path):
    (folder := tmp_path / "student" / "project").mkdir(parents=True)
    for name in ("notes.py", "old.pth", "._model.h5"):
        (folder / name).write_text("")
    shutil.copy(LAKE_MODEL, folder / "checkpoint-1.h5")
    assert the_model_in(folder.parent).name == "checkpoint-1.h5"
    load_keras(open_model(theirs)).save(folder / "checkpoint-2.keras")
    with pytest.raises(GhostlapError, match="several models"):
        the_model_in(folder.parent)
    shutil.copy(theirs, folder / "model.h5")
    assert [path.name for path in model_candidates(folder)] == ["model.h5", "checkpoint-1.h5", "checkpoint-2.keras"]
    assert the_model_in(folder.parent).name == "model.h5"
    import_model(folder / "model.h5", tmp_path / "ours.h5", preprocess="crop 60:135, blur")
    copies = {weights_digest(path) for path in (theirs, folder / "checkpoint-2.keras", tmp_path / "ours.h5")}
    assert len(copies) == 1 and weights_digest(LAKE_MODEL) not in copies


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("name", ["mez/model.h5", "dventi/model.h5", "tmssmith/model.h5"])
def test_the_search_finds_what_steers_as_the_author_does(name, lake, tmp_path):
    path = SHARED / "hard_models" / name
    import_model(path, tmp_path / "found.h5", recording=lake)
    import_model(path, tmp_path / "stated.h5", preprocess=HARD[name])
    assert agreement(*(load_model(tmp_path / each) for each in ("found.h5", "stated.h5")), lake).is_close


@pytest.mark.slow
@needs_shared
def test_the_known_traps(lake, tmp_path):
    hard, output = SHARED / "hard_models", tmp_path / "out.h5"
    with pytest.raises(GhostlapError, match="flat"):
        import_model(hard / "tmssmith" / "model.h5", output, lambdas={"lambda_3": "resize 66x200, x/255"})
    with pytest.raises(GhostlapError, match="offset"):
        import_model(hard / "yuiry" / "model.0.0109.17.h5", output, preprocess="crop 69:138")
    assert import_model(SHARED / "faults" / "slash.h5", output)
    found = import_model(MODELS / "sunchit" / "self_driving_model.keras", output, recording=lake).preprocessing
    assert in_words(found) == "crop 60:135, yuv, blur 3, resize 66x200, x/255"


def test_exports_steer_as_their_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = road_frame(0.3)
    for options in ([], ["keras"]):
        assert run_command("model", [str(LAKE_MODEL), "--export", *options]) == 0
    expected, same = (
        keras.models.load_model(path)(np.float32([frame, frame]))[0] for path in (LAKE_MODEL, "lake.keras")
    )
    assert np.array_equal(same, expected) and open_model("lake.keras").info.bend_head
    assert LiteRtNetwork((tmp_path / "lake.tflite").read_bytes()).run(frame) == pytest.approx(
        np.array(expected), abs=1e-4
    )
