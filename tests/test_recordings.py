import json
import os
import shutil
import threading
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.files import CACHE_VARIABLE
from ghostlap.parallel import map_in_threads
from ghostlap.pilot import Command
from ghostlap.recordings import load_recordings
from ghostlap.recordings.writer import append_row
from ghostlap.server.recorders import CorrectionRecorder
from ghostlap.sim.record import DriverSettings, record_laps
from ghostlap.sim.track import TrackSettings
from tests.helpers import ROOT, grey_jpeg, write_recording

SAVED = ROOT / "tests" / "data" / "corrections"


def test_folder_csv_and_several_at_once(laps, tmp_path):
    other = write_recording(tmp_path, [0.1] * 5, cameras=["center"])
    recording = load_recordings([laps, other / "driving_log.csv", laps / "driving_log.csv"])
    assert len(recording) == 125
    assert [run.stop for run in recording.runs()] == [120, 125]
    assert recording.has_camera(1).sum() == 120
    assert recording.pace_mph == 24.5


def test_a_pause_ends_a_run_and_rows_are_put_in_time_order(tmp_path):
    write_recording(tmp_path, [0.2] * 3, start_ms=1_700_000_000_000)
    recording = load_recordings(write_recording(tmp_path, [0.1] * 2))
    assert list(recording.steering) == [0.1, 0.1, 0.2, 0.2, 0.2]
    assert recording.runs() == [slice(0, 2), slice(2, 5)]


def test_bad_images_are_counted_and_the_recording_is_untouched(tmp_path, capsys):
    write_recording(tmp_path, [0.1] * 4 + [0.3] * 2)
    centre = sorted((tmp_path / "IMG").glob("center*"))
    centre[0].unlink()
    centre[1].write_bytes(b"")
    centre[2].write_bytes(centre[2].read_bytes()[:2000])
    centre[3].write_bytes(simplejpeg.encode_jpeg(np.zeros((480, 640, 3), np.uint8)))
    max((tmp_path / "IMG").glob("left*")).write_text("not a picture")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}

    assert run_command("balance", [str(tmp_path), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["rows"], summary["skipped"], summary["steering_mean"]) == (2, 4, 0.3)
    causes = ["missing", "empty", "cut off", "640x480", "not a JPEG"]
    assert all(cause in problem["cause"] for cause, problem in zip(causes, summary["problems"], strict=True))
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_images_of_one_name_in_two_folders_stay_apart(laps, tmp_path):
    for lap, image in zip(("one", "two"), (laps / "IMG").glob("center*"), strict=False):
        (tmp_path / lap / "img").mkdir(parents=True)
        shutil.copy(image, tmp_path / lap / "img" / "0.jpg")
    (tmp_path / "driving_log.csv").write_text("D:\\one\\IMG\\0.jpg,0.1,1,0,9\nD:\\two\\IMG\\0.jpg,0.2,1,0,9\n")
    assert len(set(load_recordings(tmp_path).fingerprint)) == 2


def test_nothing_usable_is_one_clear_error(laps, tmp_path):
    with pytest.raises(GhostlapError, match="does not exist"):
        load_recordings(tmp_path / "typo")
    with pytest.raises(GhostlapError, match=r"Did you mean .*driving_log"):
        load_recordings(laps / "IMG")
    shutil.copy(laps / "driving_log.csv", tmp_path)
    with pytest.raises(GhostlapError, match=r"120 were skipped.*IMG folder beside the log"):
        load_recordings(tmp_path)
    (tmp_path / "driving_log.csv").write_bytes(b"")
    with pytest.raises(GhostlapError, match="no line names an image"):
        load_recordings(tmp_path)


def test_a_folder_of_recordings_is_read_whole_and_each_is_named(tmp_path):
    # Windows allows no angle brackets in a name.
    odd, escaped = ("&lt & co", "&amp;lt &amp; co") if os.name == "nt" else ("<b>lake & co", "&lt;b&gt;lake &amp; co")
    for number, name in enumerate(["anna/laps", "ben/laps", odd]):
        write_recording(tmp_path / name, [0.1 * number] * (number + 2))
    (tmp_path / "stopped at once").mkdir()
    (tmp_path / "stopped at once" / "driving_log.csv").touch()
    for stranger in ("marks.csv", "anna/manifest.json", "ben/data.txt", "anna/laps/._driving_log.csv"):
        (tmp_path / stranger).write_text("not a log")
    recording = load_recordings(str(tmp_path))
    assert recording.names == (odd, "anna/laps", "ben/laps")
    assert list(recording.source) == [0] * 4 + [1] * 2 + [2] * 3
    assert repr(recording) == f"<Recording of 9 rows: {odd}, anna/laps, ben/laps>"
    assert "  ben/laps: 3 rows" in recording.account()
    assert escaped in recording._repr_html_() and "<b>" not in recording._repr_html_()


def test_a_renamed_log_is_found_beside_its_macos_shadow(tmp_path):
    (write_recording(tmp_path, [0.1] * 2) / "driving_log.csv").rename(tmp_path / "lap.csv")
    (tmp_path / "._lap.csv").write_bytes(b"\0\5\26\7")
    assert len(load_recordings(tmp_path)) == 2


def zipped(path, files, **options):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, **options) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(("inside", "name"), [("", "laps.zip"), ("my laps/", "my laps"), ("a\\b\\", "b")])
def test_a_zip_reads_like_its_folder(laps, tmp_path, inside, name):
    files = {inside + path.relative_to(laps).as_posix(): path.read_bytes() for path in laps.rglob("*.*")}
    files[inside + "driving_log.csv"] += b"gone.jpg,0,1,0,9\n"
    archive = zipped(tmp_path / "laps.zip", files | {f"__MACOSX/{inside}._driving_log.csv": b"\0\5\26\7"})
    folder, recording = load_recordings(laps), load_recordings(archive)
    assert recording.names == (name,) and recording.problems[0].log.is_relative_to(archive)
    assert list(recording.steering) == list(folder.steering) and list(recording.time_s) == list(folder.time_s)
    rows = np.random.default_rng(0).integers(120, size=200).tolist()
    assert all(map_in_threads(lambda row: np.array_equal(recording.frame(row, 1), folder.frame(row, 1)), rows, 5))
    assert list(tmp_path.iterdir()) == [archive]


def test_a_changed_zip_is_read_anew_and_unused_ones_leave_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    for steering in (0.1, 0.2):
        archive = zipped(tmp_path / "a.zip", {"0.jpg": grey_jpeg(), "driving_log.csv": f"0.jpg,{steering},1,0,9\n"})
        assert list(load_recordings(archive).steering) == [steering]
        [unpacked] = (tmp_path / "cache" / "zips").iterdir()
        os.utime(unpacked, (0, 0))


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("../driving_log.csv", 1, "points outside"),
        ("..\\driving_log.csv", 1, "points outside"),
        ("C:/driving_log.csv", 1, "points outside"),
        ("IMG/0.jpg", 60_000_000, "60 MB, which is too much"),
        ("notes.txt", 1, "a.zip holds no driving_log.csv"),
    ],
)
def test_a_bad_zip_is_refused(tmp_path, monkeypatch, name, size, cause):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    with pytest.raises(GhostlapError, match=cause):
        load_recordings(zipped(tmp_path / "a.zip", {name: bytes(size)}))
    assert {path.name for path in tmp_path.rglob("?*.*")} <= {"a.zip", "notes.txt"}


@pytest.mark.parametrize(
    ("name", "cause"), [("half.zip", "not a whole zip"), ("log.xlsx", "Save it as CSV"), ("laps.rar", "Unpack it")]
)
def test_other_files_are_named_for_what_they_are(tmp_path, name, cause):
    (tmp_path / name).write_bytes(zipped(tmp_path / "whole", {"0.jpg": grey_jpeg()}).read_bytes()[:200])
    with pytest.raises(GhostlapError, match=cause):
        load_recordings(tmp_path / name)


@pytest.mark.parametrize("log_says", [".png", ".jpg"])
def test_png_frames_are_read(tmp_path, log_says):
    clean = load_recordings(write_recording(tmp_path, [0.1, 0.2]))
    frame, log = clean.frame(1, 2), tmp_path / "driving_log.csv"
    for row, camera in np.ndindex(2, 3):
        Image.fromarray(clean.frame(row, camera)).save(clean.image_paths[row, camera][:-4] + ".png")
        os.remove(clean.image_paths[row, camera])  # noqa: PTH107
    log.write_text(log.read_text().replace(".jpg", log_says))
    recording = load_recordings(tmp_path)
    assert np.array_equal(recording.frame(1, 2), frame) and not recording.problems


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_resized_frames_get_advice_that_fits(tmp_path, kind):
    for path in write_recording(tmp_path, [0.1, 0.2]).glob("IMG/*"):
        Image.new("RGB", (200, 66)).save(path, kind)
    with pytest.raises(GhostlapError, match=r"200x66.*crops and resizes them itself"):
        load_recordings(tmp_path)


def test_what_was_left_out_is_said_from_python_too(tmp_path, caplog):
    min(write_recording(tmp_path, [0.1] * 3).glob("IMG/center*")).unlink()
    load_recordings(tmp_path)
    assert "skipped 1" in caplog.text and "is missing" in caplog.text


def test_takeovers_are_marked_however_long_and_wherever_they_are_saved(tmp_path):
    write_recording(tmp_path, [0.1] * 4, cameras=["center"])
    times_s = iter(1_700_000_000 + np.arange(104) * 0.4)
    recorder = CorrectionRecorder(tmp_path, print, lambda: next(times_s))
    for frames in (100, 4):
        recorder.interrupt()
        for _ in range(frames):
            recorder.add(SimpleNamespace(jpeg=grey_jpeg(), speed_mph=20), Command(-0.3, 0.2))
    recorder.close()
    recording = load_recordings(tmp_path)
    assert [run.stop for run in recording.runs()] == [4, 104, 108]
    assert list(recording.is_correction) == [False] * 4 + [True] * 104 and not recording.notes


@pytest.mark.parametrize("version", ["unmarked", "version-1"])
def test_saved_corrections_of_every_version_count(laps, tmp_path, version):
    recording = load_recordings([laps, shutil.copytree(SAVED / version, tmp_path / "takeovers")])
    assert list(recording.is_correction) == [False] * 120 + [True] * 3
    assert list(recording.steering[120:]) == [-0.3, -0.25, 0.4] and len(recording.runs()) == 3


def test_corrections_of_a_newer_version_are_refused(tmp_path):
    (tmp_path / "driving_log.csv").write_text((SAVED / "version-1" / "driving_log.csv").read_text().replace("v1", "v2"))
    with pytest.raises(GhostlapError, match="newer ghostlap"):
        load_recordings(tmp_path)


@pytest.mark.parametrize("end", ["", "\r", "\r\n"])
def test_a_row_is_appended_whole_however_the_log_ends(tmp_path, end):
    append_row(tmp_path, 0, [grey_jpeg()], 0.1, 1, 20)
    log = tmp_path / "driving_log.csv"
    log.write_bytes(log.read_bytes().rstrip() + end.encode())
    append_row(tmp_path, 70, [grey_jpeg()], 0.2, 1, 21)
    recording = load_recordings(tmp_path)
    assert (list(recording.steering), list(recording.speed_mph), recording.problems) == ([0.1, 0.2], [20, 21], ())


def test_of_two_runs_that_record_into_one_folder_one_is_refused(tmp_path):
    together = threading.Barrier(2)

    def record(seed):
        together.wait(60)
        try:
            outcomes.append(record_laps(tmp_path, TrackSettings(laps=0.05), DriverSettings(seed=seed)))
        except GhostlapError as error:
            outcomes.append(str(error))

    outcomes, threads = [], [threading.Thread(target=record, args=(seed,)) for seed in (0, 1)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    refusal, rows = outcomes
    assert "already holds a recording" in refusal and len(load_recordings(tmp_path)) == rows


@pytest.mark.parametrize("written_as", ["IMG", "IMG2"])
def test_a_second_log_is_named_as_not_read_until_it_is_named(tmp_path, written_as):
    write_recording(tmp_path, [0.2] * 3, start_ms=1_700_000_000_000)
    (tmp_path / "IMG").rename(tmp_path / "IMG2")
    second = (tmp_path / "driving_log.csv").rename(tmp_path / "driving_log2.csv")
    second.write_text(second.read_text().replace("IMG", written_as))
    (write_recording(tmp_path, [0.1] * 2) / "marks.csv").write_text("name,mark\n")
    [note] = load_recordings(tmp_path).notes
    assert note.startswith(f"{second} is not read")
    both = load_recordings([tmp_path, second])
    assert list(both.steering) == [0.1] * 2 + [0.2] * 3 and not (both.notes or both.problems)


def test_a_zip_of_laps_in_a_folder_is_named_as_not_read(laps, tmp_path):
    archive = shutil.make_archive(tmp_path / "more", "zip", laps)
    zipped(write_recording(tmp_path, [0.1] * 2, start_ms=0) / "code.zip", {"model.py": ""})
    [note] = load_recordings(tmp_path).notes
    assert note.startswith(f"{archive} is not read") and not load_recordings([tmp_path, archive]).notes


def test_folders_may_be_listed_with_commas(tmp_path):
    one, other, with_comma = (write_recording(tmp_path / name, [0.1] * 2) for name in ("tub_1", "tub_2", "a,b"))
    assert load_recordings([f"{one},{other}", with_comma]).names == ("tub_1", "tub_2", "a,b")
    with pytest.raises(GhostlapError, match=r"^tub_3 does not exist"):
        load_recordings(f"{one},tub_3")


def test_another_camera_is_told_of_the_layouts_that_take_it(tmp_path):
    for path in write_recording(tmp_path, [0.1, 0.2]).glob("IMG/*"):
        Image.new("RGB", (640, 480)).save(path)
    with pytest.raises(GhostlapError, match=r"640x480.*Challenge 2.*Sully Chen.*Donkeycar"):
        load_recordings(tmp_path)


@pytest.mark.parametrize(
    ("folder", "written", "speed"),
    [("laps", "IMG/", "30.18564"), ("laps", "C:\\laps\\IMG\\", "30.2"), ("no correction", "C:\\laps\\IMG\\", "30.2")],
)
def test_short_takes_with_blank_side_cameras_are_laps(tmp_path, folder, written, speed):
    images = sorted(write_recording(tmp_path / folder, [0.1] * 5, cameras=["center"]).glob("IMG/*"))
    rows = (f"{written}{image.name},,,0.1,1,0,{speed}\n" for image in images)
    (tmp_path / folder / "driving_log.csv").write_text("".join(rows))
    assert list(load_recordings(tmp_path).is_correction) == [False] * 5
