import json
import shutil

import numpy as np
import pytest
import simplejpeg

from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.recordings import load_recordings
from tests.helpers import write_recording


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
