"""model.py, augment.py and balance.py: what they do, and that they are what training uses."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import augment
import balance
from ghostlap import load_model
from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.importing import open_model
from ghostlap.networks.saving import load_network
from ghostlap.samples.preprocessing import Preprocessing
from tests.helpers import NO_AUGMENTATION, ROOT, pipeline_for, road_frame

PICTURE = Preprocessing().crop_and_resize(road_frame(0.2))
UNCHANGED = {name: 0 for name in NO_AUGMENTATION if name != "flip_share"} | {"flip_chance": 0}


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.fixture
def project(tmp_path):
    assert run_command("new", [str(tmp_path / "mine")]) == 0
    return tmp_path / "mine"


def run_in(project, name, *arguments):
    return run_command(name, list(map(str, arguments)), script=str(project / f"{name}.py"))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_with_every_step_off_the_picture_is_unchanged():
    for seed in range(8):
        picture, steering = augment.augment(PICTURE.copy(), 0.2, rng(seed), **UNCHANGED)
        assert np.array_equal(picture, PICTURE) and steering == 0.2


@pytest.mark.parametrize("step", UNCHANGED)
def test_each_step_changes_the_picture_and_only_flip_and_shift_the_steering(step):
    results = [augment.augment(PICTURE.copy(), 0.2, rng(seed), **UNCHANGED | {step: 0.95}) for seed in range(8)]
    assert max(np.abs(PICTURE.astype(int) - picture).max() for picture, _ in results) > 5
    assert any(steering != 0.2 for _, steering in results) == (step in ("flip_chance", "shift_share"))


def test_deep_shade_is_dark_and_bluer_and_covers_patches_or_all():
    shaded = np.array([augment.deep_shade(np.full_like(PICTURE, 200), rng(seed)) for seed in range(40)])
    in_shade = shaded[..., 1] < 200
    red, green, blue = shaded[in_shade].T
    assert green.min() >= 0.15 * 200 and green.max() <= 0.6 * 200 and (red <= blue).all()
    dark = np.full_like(PICTURE, 10)
    assert np.mean([(augment.deep_shade(dark, rng(seed)) == dark).all() for seed in range(40)]) > 0.7
    assert in_shade.mean(axis=(1, 2)).min() < 0.5 and in_shade.all(axis=(1, 2)).any()


@given(st.floats(-0.5, 0.5), st.sampled_from([-24, -8, 8, 16]))
def test_a_shift_counts_the_cameras_pixels_and_steers_after_the_road(steering, right_px):
    frame, prepare = road_frame(steering), Preprocessing().crop_and_resize
    picture, label = augment.shift(prepare(frame), steering, right_px, 0.004)
    assert np.abs(picture.astype(int) - prepare(np.roll(frame, right_px, axis=1)))[:, 20:-20].max() <= 1
    assert label == pytest.approx(steering + 0.004 * right_px)


def test_balance_drops_zeros_afresh_then_outliers_then_trims():
    steering = np.array([0] * 200 + [0.5] * 10)
    first, second = (balance.balance(steering, rng(seed)) for seed in (1, 2))
    assert (np.sum(steering[first] == 0), np.sum(steering[first] == 0.5)) == (10, 10) and set(first) != set(second)
    steering = np.array([0.1] * 500 + list(np.linspace(-1, 1, 90)) + [1.2] * 10)
    kept = steering[balance.balance(steering, rng(), trim=2)]
    assert np.abs(kept).max() == 1 and np.sum(kept == 0.1) < 15 and len(kept) > 100


@given(st.lists(st.sampled_from([0, 0, 0, -1.3, -1, -0.2, 0.011, 1]), max_size=300), st.integers(0, 9))
def test_balance_returns_distinct_indices_for_any_labels(labels, seed):
    kept = balance.balance(np.array(labels, float), rng(seed))
    assert len(set(kept)) == len(kept) and set(kept) <= set(range(len(labels)))


@pytest.mark.parametrize("recipe", ["viewpoints", "classic"])
def test_plain_functions_decide_what_both_recipes_learn(recipe, lake_survey):
    pipeline = pipeline_for(
        lake_survey,
        recipe=recipe,
        balance=lambda steering, rng: np.flatnonzero(steering > 0.05),
        augment=lambda image, steering, rng: (image * 0, -steering),
    )
    (pictures,), labels = pipeline.training_feed(rng()).batch(np.arange(20), (0,))
    assert labels.max() < -0.05 and np.ptp(pictures, axis=(0, 1, 2)).max() == 0
    assert np.ptp(pipeline.validation_feed().example(0, rng())[0][0]) > 0.2


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"augment": lambda image, steering, rng: image}, "return image, steering"),
        ({"augment": lambda image, steering, rng: None}, "return image, steering"),
        ({"augment": lambda image, steering, rng: (image[5:], steering)}, r"shape \(61, 200, 3\)"),
        ({"augment": lambda image, steering, rng: (image / 255, steering)}, "0 to 255"),
        ({"augment": lambda image, steering, rng: (image, np.nan)}, "steering nan"),
        ({"augment": lambda image, steering: (image, steering)}, "Cannot run your augment function"),
        ({"augment": lambda image, steering, rng: 1 / 0}, r"line \d+: ZeroDivisionError"),
        ({"augment": lambda image, steering, rng: (image, steering), "brightness": 0.1}, "no parameter brightness"),
        ({"augment": 3}, "Give a function"),
        ({"balance": lambda steering, rng: steering}, "not a list of indices"),
        ({"balance": lambda steering, rng: [10**6]}, "not a list of indices"),
        ({"balance": lambda steering, rng: None}, "not a list of indices"),
        ({"balance": lambda steering, rng: []}, "No samples are left"),
    ],
)
def test_a_faulty_function_gets_a_message(functions, message, lake_survey):
    with pytest.raises(GhostlapError, match=message):
        pipeline_for(lake_survey, recipe="classic", **functions).training_feed(rng()).example(0, rng())


def test_new_copies_the_files_and_never_overwrites(project, capsys):
    for name in ("model.py", "augment.py", "balance.py", "train.py", "drive.py"):
        assert (project / name).read_bytes() == (ROOT / name).read_bytes()
    (project / "model.py").write_text("mine")
    assert run_command("new", [str(project)]) == 1
    assert "already has" in capsys.readouterr().err and (project / "model.py").read_text() == "mine"


def test_edits_show_in_the_pictures_of_the_same_command(project, laps, capsys):
    def counts_and_sheet():
        capsys.readouterr()
        assert run_in(project, "balance", laps, "--json", "-o", project / "balance.png") == 0
        counts = json.loads(capsys.readouterr().out)["stages"]
        assert run_in(project, "augment", laps, "--count", 3, "-o", project / "augment.png") == 0
        return counts, np.array(Image.open(project / "augment.png").convert("RGB"), int)

    counts, sheet = counts_and_sheet()
    edit(project / "balance.py", "    return kept\n", "    return kept[:7]\n")
    edit(
        project / "augment.py", "return change_light(image, lighting, rng)", "return image * 0 + np.uint8([255, 0, 0])"
    )
    edited_counts, edited_sheet = counts_and_sheet()
    red_share = [np.mean(np.all(each == [255, 0, 0], axis=2)) for each in (sheet, edited_sheet)]
    assert counts["augmented"] > 100 and edited_counts["augmented"] == 7
    assert red_share[0] == 0 and red_share[1] > 0.05


def test_a_mistake_in_a_file_is_one_message_with_its_line(project, laps, capsys):
    edit(project / "balance.py", "    return kept\n", "    return kept(\n")
    assert run_in(project, "train", laps, "-o", project / "model.h5") == 1
    assert "balance.py, line" in (error := capsys.readouterr().err) and "SyntaxError" in error
    edit(project / "model.py", "Conv2D(64, 3, **usual)(x)  # 1 x 18", "Conv2D(64, 9, **usual)(x)  # 1 x 18")
    assert run_in(project, "model") == 1
    assert "layers.Conv2D(64, 9" in (error := capsys.readouterr().err) and "negative" in error


def test_ghostlap_never_runs_the_working_folders_files_unasked(laps, tmp_path, monkeypatch, capsys):
    for name in ("model", "augment", "balance"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    assert run_command("augment", [str(laps), "--count", "1"]) == 0
    assert not (tmp_path / "ran").exists()
    assert run_command("augment", [str(laps), "--arch", "model.py"]) == 1
    assert "has no function build_model" in capsys.readouterr().err and (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("command", "options", "unused"),
    [
        ("train", [], ["model.py", "augment.py"]),
        ("train", ["--arch", "pilotnet-16"], ["augment.py"]),
        ("compare", ["--models", "pilotnet"], ["augment.py"]),
        ("compare", ["--models", "model.h5"], []),
    ],
)
def test_ghostlap_names_the_edited_files_that_it_does_not_use(command, options, unused, project, monkeypatch, capsys):
    for name in ("model.py", "augment.py"):
        with (project / name).open("a") as file:
            file.write("# Edited.\n")
    monkeypatch.chdir(project)
    assert run_command(command, ["missing_laps", *options]) == 1
    lines = capsys.readouterr().err.splitlines()
    assert [line.split()[1] for line in lines if "is not used" in line] == unused


def test_help_shows_ten_options_and_help_all_the_rest(capsys):
    counts = []
    for option in ("--help", "--help-all"):
        with pytest.raises(SystemExit):
            run_command("train", [option])
        lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  -")]
        counts.append(sum("--help" not in line for line in lines))
    assert counts[0] == 10 and counts[1] > 40


@pytest.mark.slow
def test_a_newcomer_adds_a_layer_and_an_augmentation(project, laps):
    edit(
        project / "model.py",
        "    x = layers.Flatten()(x)\n",
        "    x = layers.Flatten()(x)\n    x = layers.Dense(77)(x)\n",
    )
    edit(project / "augment.py", "    if rng.random() < flip_chance:", "    steering = -steering\n    if False:")
    command = [sys.executable, "train.py", str(laps), "--epochs", "3", "--shift-share", "0"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    network = load_network(open_model(project / "model.h5"))
    assert 77 in [getattr(layer, "units", None) for layer in network.layers]
    assert load_model(project / "model.h5")(road_frame(0.4)) < -0.2
