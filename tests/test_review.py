"""Reviewing a recording, below the page."""

import base64
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.geometry.signals import smoothed
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.recordings.cuts import Mark
from ghostlap.recordings.frame_names import stamp_for
from ghostlap.recordings.images import encode_frame
from ghostlap.road.survey import make_survey
from ghostlap.server.page_server import PageAddress
from ghostlap.server.review import FATES, Review
from ghostlap.server.review_server import ReviewServer
from tests.helpers import (
    SHARED,
    command_process,
    eventually,
    get,
    needs_shared,
    post,
    running,
    write_grey_recording,
    write_recording,
)


def reviewing(*paths, model=None):
    return running(ReviewServer(Review(paths, model), PageAddress(), print))


def fates_of(review):
    return [FATES[fate] for fate in review.fates]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def faulty(tmp_path):
    """It stands for 5 rows, lacks the image of row 10, and is on sand from row 60 to row 69."""
    folder = write_grey_recording(tmp_path / "laps", [0] * 5 + [3] * 95)
    centres = sorted(folder.glob("IMG/center*"))
    centres[10].unlink()
    for path in centres[60:70]:
        path.write_bytes(encode_frame(np.full((160, 320, 3), (170, 140, 90), np.uint8)))
    return folder


def test_what_the_page_marks_is_what_training_leaves_out(faulty):
    review = Review([faulty])
    assert fates_of(review) == ["stood"] * 5 + ["learned"] * 95
    review.examine()
    assert fates_of(review)[10] == "has a missing or damaged image" and fates_of(review)[65] == "left the road"
    review.mark(slice(58, 72), Mark.CUT)
    review.mark(slice(8, 45), Mark.KEPT)
    survey = make_survey(load_recordings(faulty))
    learned = np.isin(fates_of(review), ["learned", "kept"])
    assert list(review.recording.time_s[learned]) == list(survey.recording.time_s[survey.driving])
    assert fates_of(review).count("left the road") == survey.left_out["left the road"].sum() > 0


def test_cuts_across_two_logs_are_saved_and_undone_and_nothing_else_changes(tmp_path):
    first, second = (write_recording(tmp_path / name, np.arange(6) / 10) for name in "ab")
    before = contents(tmp_path)
    with reviewing(tmp_path) as server:
        post(server, "mark", first=7, last=4, action="cut")
        assert [len(load_recordings(each)) for each in (first, second)] == [4, 4]
        assert contents(tmp_path).items() > before.items()
        post(server, "mark", first=0, last=5, action="reset")
        assert fates_of(Review([tmp_path])).count("cut") == 2
        assert [post(server, "undo").json().get("can_undo") for _ in range(3)] == [True, False, None]
        assert post(server, "mark", first=0, last=12, action="cut").status_code == 400
    assert contents(tmp_path) == before


def test_two_reviews_keep_each_others_cuts(faulty):
    one, other = Review([faulty]), Review([faulty])
    one.mark(slice(20, 22), Mark.CUT)
    other.mark(slice(30, 33), Mark.CUT)
    assert fates_of(other).count("cut") == 5


def test_a_zip_and_a_read_only_folder_can_be_played_but_not_cut(faulty, tmp_path, monkeypatch):
    packed = shutil.make_archive(tmp_path / "packed", "zip", faulty)
    monkeypatch.setattr("ghostlap.server.review.os", SimpleNamespace(access=lambda *_: False, W_OK=2))
    for path, words in ((packed, "Unpack it"), (faulty, "Copy the recording")):
        with reviewing(path) as server:
            assert all(get(server, "frame", row=3)["jpegs"]) and get(server, "frame", row=10)["jpegs"][0] is None
            assert not get(server, "state")["can_cut"]
            assert words in post(server, "mark", first=0, last=1, action="cut").json()["problem"]


def test_the_largest_differences_come_first_and_leave_out_cut_rows(tmp_path):
    steering = np.zeros(150)
    steering[28:33], steering[98:103] = 0.1, -0.2
    answers = iter(-steering)
    review = Review([write_grey_recording(tmp_path, [20] * 150)], load_model(lambda _: next(answers)))
    review.examine()
    found = review.largest_differences()
    assert [(each.row, each.model - each.person) for each in found] == [(98, approx(0.1)), (28, approx(-0.05))]
    review.mark(slice(90, 110), Mark.CUT)
    assert [each.row for each in review.largest_differences()] == [28]


@needs_shared
def test_each_difference_is_the_mean_of_its_second_and_its_row_differs_to_that_side():
    """This lap was driven with keys, so single rows differ to either side."""
    review = Review([SHARED / "recordings" / "lake_keyboard"])
    steering = review.recording.steering
    review.predicted = smoothed(steering, 15)
    difference = review.predicted - steering
    found = review.largest_differences()
    assert len(found) == 10
    for each in found:
        assert each.model - each.person == approx(difference[each.first : each.last + 1].mean())
        assert each.first <= each.row <= each.last and difference[each.row] * (each.model - each.person) > 0


def test_a_crash_on_the_road_is_called_a_crash(tmp_path):
    review = Review([write_grey_recording(tmp_path, [25] * 40 + [10] * 40)])
    review.examine()
    assert fates_of(review) == ["learned"] * 20 + ["crashed"] * 41 + ["learned"] * 19


def test_a_row_that_cannot_be_learned_is_not_kept(faulty):
    review = Review([faulty])
    review.examine()
    assert review.mark(slice(10, 11), Mark.KEPT) == "Row 11 cannot be kept, because its image is missing or damaged."
    assert not (review.can_undo or list(faulty.glob("*.json")))
    assert "The rest are kept" in review.mark(slice(8, 12), Mark.KEPT)
    assert list(np.flatnonzero(Review([faulty]).marks)) == [8, 9, 11]


def test_a_damaged_cuts_file_is_not_written_over_and_is_said_at_the_end(faulty):
    with reviewing(faulty) as server:
        (faulty / "driving_log.cuts.json").write_text("{")
        assert "is damaged" in post(server, "mark", first=1, last=2, action="cut").json()["problem"]
    assert "is damaged" in server.ending().advice[0].words and (faulty / "driving_log.cuts.json").read_text() == "{"


@pytest.mark.parametrize(
    ("runs_m", "starts_m"),
    [([500, 100, 600], [0]), ([1200, 100], [0]), ([1200, 1200], [0, 1200]), ([3500], [0, 1600])],
    ids=["put back", "a little more", "turned round", "many laps"],
)
def test_a_map_shows_a_whole_lap_whatever_its_breaks(tmp_path, runs_m, starts_m):
    """Each row is a metre."""
    pauses_ms = 1000 * np.repeat(np.arange(len(runs_m)), runs_m)
    stamps = (stamp_for(1_600_000_000_000 + 100 * row + int(pause)) for row, pause in enumerate(pauses_ms))
    (tmp_path / "driving_log.csv").write_text("".join(f"IMG/center_{each}.jpg,,,0,1,0,22.37\n" for each in stamps))
    assert Review([tmp_path]).map_starts() == starts_m


def test_a_model_that_fails_is_named_on_the_page(faulty):
    with reviewing(faulty, model=load_model(lambda _: 1 / 0)) as server:
        eventually(lambda: get(server, "state")["work"] is None)
        assert "ZeroDivisionError" in get(server, "state")["problems"][0]


def test_options_for_a_model_are_refused_without_one(faulty, capsys):
    assert run_command("review", [str(faulty), "--preprocess", "x/255"]) == 1
    assert "Add --model" in capsys.readouterr().err


@needs_shared
def test_other_data_sets_open_too():
    with reviewing(SHARED / "formats" / "donkey_tub") as server:
        eventually(lambda: get(server, "state")["work"] is None)
        assert not (get(server, "rows")["has_path"] or get(server, "state")["problems"])
        assert get(server, "frame", row=1)["jpegs"][0] and get(server, "findings")["differences"] == []


@pytest.mark.slow
def test_100_000_rows_open_and_can_be_cut_before_any_image_is_read(tmp_path, monkeypatch):
    names = (f"IMG/center_{stamp_for(1_600_000_000_000 + 70 * row)}.jpg" for row in range(100_000))
    (tmp_path / "driving_log.csv").write_text("".join(f"{name},,,0.01,1,0,20.5\n" for name in names))
    opened, released = [], threading.Event()

    def slow_disk(path):
        opened.append(path)
        released.wait()
        raise FileNotFoundError

    monkeypatch.setattr("ghostlap.recordings.images.os", SimpleNamespace(**vars(os) | {"stat": slow_disk}))
    review = Review([tmp_path])
    assert opened == []
    with running(ReviewServer(review, PageAddress(), print)) as server:
        try:
            assert len(base64.b64decode(get(server, "rows")["steering"])) == 4 * 100_000
            assert post(server, "mark", first=99_990, last=99_999, action="cut").json()["work"]["share"] == 0
            assert get(server, "findings")["revision"] == 1
        finally:
            server.stop()
            released.set()
    assert len(opened) < 100_000 and fates_of(review)[-11:] == ["learned"] + ["cut"] * 10


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_the_command_ends_by_saying_what_was_cut(faulty):
    with command_process("review", "laps", cwd=faulty.parent) as (process, port):
        post(SimpleNamespace(port=port), "mark", first=1, last=3, action="cut")
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[0]
    assert process.returncode == 0 and "3 rows are cut" in said and "train laps" in said


@pytest.mark.parametrize("others", [slice(20, 25), slice(22, 30), slice(40, 45)])
@pytest.mark.parametrize("undoer", [0, 1])
def test_an_undo_never_erases_another_reviews_cuts(faulty, others, undoer):
    reviews, rows = (Review([faulty]), Review([faulty])), (slice(20, 25), others)
    for review, cut in zip(reviews, rows, strict=True):
        review.mark(cut, Mark.CUT)
    if undoer == 0:
        with pytest.raises(GhostlapError, match="another program has changed"):
            reviews[0].undo()
    else:
        # To cut what is cut already is no step.
        assert reviews[1].can_undo == (others != rows[0])
        if reviews[1].can_undo:
            reviews[1].undo()
        assert fates_of(Review([faulty])).count("cut") == 5
    assert set(fates_of(Review([faulty]))[rows[1 - undoer]]) == {"cut"}


def test_two_reviews_that_cut_at_once_lose_nothing(faulty):
    def cut_every_other(first):
        review = Review([faulty])
        for row in range(first, 40, 2):
            review.mark(slice(row, row + 1), Mark.CUT)

    with ThreadPoolExecutor() as pool:
        list(pool.map(cut_every_other, (0, 1)))
    assert fates_of(Review([faulty])).count("cut") == 40
