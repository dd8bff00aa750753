import shutil

import av
import numpy as np
import pytest

from ghostlap.cli import run_command
from ghostlap.pilot import Command
from ghostlap.server.recorders import RunRecorder
from ghostlap.server.telemetry import Telemetry
from tests.helpers import LAKE_MODEL, SHARED, grey_jpeg, needs_shared


def watch(path):
    with av.open(str(path)) as film:
        stream = film.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        return [frame.to_ndarray(format="rgb24").astype(int) for frame in film.decode(stream)], stream.average_rate


def has_colour(picture, colour):
    return (np.abs(picture - colour).max(axis=2) < 40).sum() > 200


@pytest.fixture
def run(tmp_path):
    times_s = iter(1_600_000_000 + np.arange(11) / 10)
    recorder = RunRecorder(tmp_path / "run.1", print, lambda: next(times_s))
    for number in range(10):
        recorder.add(Telemetry(0, 0, 12, grey_jpeg(20 * number)), Command(0.3, 0.5))
    recorder.close()
    return recorder.folder


def test_a_run_becomes_a_film_in_order_and_bad_frames_are_left_out(run, capsys):
    (run / "2021_01_01_00_00_00_000.jpg").write_text("broken")
    assert run_command("video", [f"{run}/", "--fps", "60"]) == 0
    frames, fps = watch(run.parent / "run.1.mp4")
    assert (fps, frames[0].shape) == (60, (160, 320, 3))
    assert [frame.mean() for frame in frames] == pytest.approx(range(0, 200, 20), abs=3)
    printed = capsys.readouterr().out
    assert "Left out 1 frames" in printed and "6.0 times the true pace. Add --real-time" in printed


def test_a_run_plays_at_its_true_speed(run, capsys):
    assert run_command("video", [str(run)]) == 0
    frames, fps = watch(run.parent / "run.1.mp4")
    assert (fps, len(frames) / fps) == (60, pytest.approx(0.9))
    assert "true pace" not in capsys.readouterr().out


def test_a_recording_plays_at_its_own_rate_unless_told_otherwise(laps, tmp_path, capsys):
    for options, fps in (([], 10), (["--fps", "70"], 70)):
        assert run_command("video", [str(laps), "-o", str(tmp_path / "a.mp4"), *options]) == 0
        assert watch(tmp_path / "a.mp4")[1] == fps
        assert ("7.0 times the true pace. Add --real-time" in capsys.readouterr().out) == bool(options)


def test_real_time_pacing_and_the_steering_overlay(run):
    assert run_command("video", [str(run), "--real-time", "--fps", "30", "--steering"]) == 0
    frames, _ = watch(run.parent / "run.1.mp4")
    assert len(frames) == 27
    assert has_colour(frames[0][200:, 560:], (61, 220, 132))


@pytest.mark.slow
def test_a_recording_shows_the_person_beside_the_model(laps, tmp_path):
    assert (
        run_command("video", [str(laps), "--model", str(LAKE_MODEL), "--attention", "-o", str(tmp_path / "a.mp4")]) == 0
    )
    frames, _ = watch(tmp_path / "a.mp4")
    assert len(frames) == 120
    assert has_colour(frames[8], (61, 220, 132)) and has_colour(frames[8], (255, 190, 60))


@pytest.mark.slow
def test_evaluate_films_the_closed_loop(tmp_path):
    arguments = [str(LAKE_MODEL), "--track", "lake", "--laps", "0.03", "--json", "--video", str(tmp_path / "a.mp4")]
    assert run_command("evaluate", arguments) == 0
    assert len(watch(tmp_path / "a.mp4")[0]) > 40


def test_an_empty_folder_gets_one_line(tmp_path, capsys):
    assert run_command("video", [str(tmp_path)]) == 1
    assert "holds no frames" in capsys.readouterr().err


def test_a_zip_and_a_folder_of_recordings_are_filmed(laps, tmp_path):
    shutil.copytree(laps, tmp_path / "all" / "first")
    for source in (shutil.make_archive(tmp_path / "zipped", "zip", laps), tmp_path / "all"):
        assert run_command("video", [str(source)]) == 0
    assert [len(watch(tmp_path / name)[0]) for name in ("zipped.mp4", "all.mp4")] == [120, 120]


@needs_shared
@pytest.mark.parametrize(
    ("name", "shape"), [("faults/donkey_other_key", (60, 120, 160)), ("faults/donkey_tub_v1", (40, 120, 160))]
)
def test_a_tub_is_filmed(name, shape, tmp_path, capsys):
    arguments = [str(SHARED / name), "-o", str(tmp_path / "a.mp4")]
    assert run_command("video", arguments) == 0
    assert np.shape(watch(tmp_path / "a.mp4")[0]) == (*shape, 3)
    assert run_command("video", [*arguments, "--steering"]) == 1
    assert "Donkeycar tub. Leave out --steering" in capsys.readouterr().err


@pytest.mark.parametrize("named_as", ["lap_1,lap_2", "lap_*"])
def test_recordings_are_named_as_for_training(named_as, laps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("lap_1", "lap_2"):
        shutil.copytree(laps, name)
    assert run_command("video", [named_as]) == run_command("video", ["lap_1"]) == 0
    one, both = (av.open(name).streams.video[0].frames for name in ("lap_1.mp4", "lap_1-to-lap_2.mp4"))
    assert both == 2 * one > 0


def test_a_list_names_the_entry_that_cannot_be_filmed(laps, run, capsys):
    assert run_command("video", [f"{laps},gone"]) == run_command("video", [f"{laps},{run}"]) == 1
    said = capsys.readouterr().err
    assert "Error: gone does not exist" in said
    assert f"{run} is not a recording" in said


def test_frames_of_an_odd_width_are_filmed(tmp_path):
    (folder := tmp_path / "sully").mkdir()
    (folder / "0.jpg").write_bytes(grey_jpeg())
    (folder / "data.txt").write_text("0.jpg 1.5\n")
    assert run_command("video", [str(folder)]) == 0
    assert watch(tmp_path / "sully.mp4")[0][0].shape == (256, 454, 3)
