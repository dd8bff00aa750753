"""The file of cuts, and how reading obeys it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap.cli import run_command
from ghostlap.errors import GhostlapError
from ghostlap.recordings import load_recordings
from ghostlap.recordings.cuts import Mark, change_cuts, cuts_path, image_names, read_cuts
from ghostlap.recordings.leaving_out import rows_to_leave_out
from ghostlap.road.survey import make_survey
from ghostlap.server.review import Review
from ghostlap.training.checkpoint import data_id
from tests.helpers import ROOT, SHARED, needs_shared, pipeline_for, write_recording

LOG = "driving_log.csv"


def mark(folder, rows, how=Mark.CUT):
    """`rows` counts among those that are not cut yet."""
    recording = load_recordings(folder, warn=False)
    change_cuts(recording.logs[0], dict.fromkeys(image_names(recording)[rows], how))


@pytest.fixture
def ten_rows(tmp_path):
    return write_recording(tmp_path / "laps", np.arange(10) / 100, speeds_mph=[1.5] + [3] * 9)


def test_version_1_opens_and_even_a_short_cut_breaks_the_drive(ten_rows):
    shutil.copy(ROOT / "tests" / "data" / "cuts-1.json", cuts_path(ten_rows / LOG))
    recording = load_recordings(ten_rows)
    assert list(recording.steering) == [0, 0.01, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09]
    assert recording.runs() == [slice(0, 2), slice(2, 8)]
    assert len(recording.lead_up(3, 0, np.array([-1.0, 0]))) == 2
    assert not rows_to_leave_out(recording)["stood"].any()
    assert "2 rows are cut, and 1 are marked to keep" in recording.account()


def test_cuts_follow_their_images_through_edits_and_zips(ten_rows, tmp_path):
    mark(ten_rows, slice(2, 5))
    lines = (ten_rows / LOG).read_text().splitlines()
    (ten_rows / LOG).write_text("\n".join(lines[:2:-1]) + "\n")
    image = min(ten_rows.glob("IMG/center*_400.jpg"))
    image.rename(image.with_suffix(".png"))
    packed = shutil.make_archive(tmp_path / "packed", "zip", ten_rows)
    for place in (ten_rows, packed):
        assert list(load_recordings(place).steering) == [0.05, 0.06, 0.07, 0.08, 0.09]
    assert str(Path(packed, "driving_log.cuts.json")) in load_recordings(packed).account()


def test_images_of_one_name_in_two_folders_are_told_apart(ten_rows):
    for number, image in enumerate(sorted(ten_rows.glob("IMG/center*"))[:4]):
        (ten_rows / "ab"[number // 2]).mkdir(exist_ok=True)
        image.rename(ten_rows / "ab"[number // 2] / f"{number % 2}.jpg")
    (ten_rows / LOG).write_text("".join(f"{'ab'[n // 2]}/{n % 2}.jpg,,,0.{n},1,0,20\n" for n in range(4)))
    mark(ten_rows, slice(0, 1))
    assert list(read_cuts(ten_rows / LOG)) == ["a/0.jpg"]
    assert list(load_recordings(ten_rows).steering) == [0.1, 0.2, 0.3]


def test_a_cut_does_not_bring_back_the_rest_of_a_crash(tmp_path):
    write_recording(tmp_path, [0.1] * 80, speeds_mph=[25] * 40 + [10] * 40)
    assert rows_to_leave_out(load_recordings(tmp_path))["crashed"].sum() == 41
    mark(tmp_path, slice(38, 43))
    assert rows_to_leave_out(load_recordings(tmp_path))["crashed"].sum() == 36


def test_kept_rows_are_learned_and_outdate_a_checkpoint(lake_lap, tmp_path):
    lines = (lake_lap / LOG).read_text().splitlines()[:200]
    (tmp_path / LOG).write_text("\n".join(lines) + "\n")
    shutil.copytree(lake_lap / "IMG", tmp_path / "IMG")
    before = pipeline_for(tmp_path)
    mark(tmp_path, slice(0, 30), Mark.KEPT)
    after = pipeline_for(tmp_path)
    assert not before.survey.driving[0] and after.survey.driving.all()
    assert data_id(before, None) != data_id(after, None)
    feed = after.training_feed(after.rng_for(0))
    assert np.isfinite(feed.batch(np.arange(32), (0,))[1]).all()


def test_a_log_that_is_wholly_cut_is_named(ten_rows, laps, capsys):
    mark(ten_rows, slice(None))
    both = load_recordings([ten_rows, laps])
    assert len(make_survey(both).driving) == 120 and "10 rows are cut" in both.account()
    assert run_command("balance", [str(ten_rows), "--json"]) == 1
    assert "Every row is cut" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "damaged"),
        ('{"version": 1, "cut": ["a.jpg"', "damaged"),
        ('{"version": 1, "cut": "a.jpg", "kept": []}', "damaged"),
        ("[" * 100_000, "damaged"),
        ('{"version": 2}', "newer ghostlap"),
    ],
    ids=range(5),
)
def test_cuts_that_cannot_be_read_are_neither_ignored_nor_replaced(ten_rows, content, words):
    cuts_path(ten_rows / LOG).write_text(content)
    for action in (lambda: load_recordings(ten_rows), lambda: change_cuts(ten_rows / LOG, {"b.jpg": Mark.CUT})):
        with pytest.raises(GhostlapError, match=f"driving_log.cuts.json .*{words}"):
            action()
    assert cuts_path(ten_rows / LOG).read_text() == content


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_editors_encoding_is_read(tmp_path, encoding):
    cuts_path(tmp_path / LOG).write_text(json.dumps({"version": 1, "cut": ["a.jpg"], "kept": []}), encoding)
    assert read_cuts(tmp_path / LOG) == {"a.jpg": Mark.CUT}


@given(st.lists(st.dictionaries(st.sampled_from(["a.jpg", "é.jpg", "x/1.png"]), st.sampled_from(Mark)), max_size=3))
def test_the_file_holds_the_last_mark_of_each_image_and_goes_when_there_is_none(tmp_path_factory, edits):
    log, expected = tmp_path_factory.mktemp("cuts") / LOG, {}
    for edit in edits:
        change_cuts(log, edit)
        expected = {name: how for name, how in (expected | edit).items() if how}
    assert read_cuts(log) == expected and cuts_path(log).exists() == bool(expected)


@needs_shared
def test_other_data_sets_obey_cuts_too(tmp_path):
    tub = shutil.copytree(SHARED / "formats" / "donkey_tub", tmp_path / "tub", copy_function=shutil.copyfile)
    whole = load_recordings(tub)
    whole.logs[0].parent.chmod(0o755)
    mark(tub, slice(3, 5))
    assert list(load_recordings(tub).time_s) == list(np.delete(whole.time_s, [3, 4]))


UNCUT = [0, 0.01, 0.05, 0.06, 0.07, 0.08, 0.09]


def rename_images(folder, new_name):
    text = (folder / LOG).read_text()
    for row, image in enumerate(sorted(folder.glob("IMG/center*"))):
        text = text.replace(image.name, image.rename(image.with_name(new_name(row, image.name))).name)
    (folder / LOG).write_text(text)


@pytest.mark.parametrize("move", [shutil.move, shutil.copy])
def test_cuts_follow_a_renamed_or_copied_log_and_can_be_taken_back_there(ten_rows, move):
    mark(ten_rows, slice(2, 5))
    log = move(ten_rows / LOG, ten_rows / "lake.csv")
    recording = load_recordings(log)
    assert list(recording.steering) == UNCUT and "driving_log.cuts.json: 3 rows are cut" in recording.account()
    Review([log]).mark(slice(2, 4), Mark.NONE)
    assert len(load_recordings(log)) == 9


def test_cuts_follow_images_that_keep_their_time(ten_rows):
    mark(ten_rows, slice(2, 5))
    rename_images(ten_rows, lambda _, name: name.replace("center_", "center_lake_"))
    assert list(load_recordings(ten_rows).steering) == UNCUT


@pytest.mark.parametrize("log_name", [LOG, "lake.csv"])
@pytest.mark.parametrize("renamed", [range(10), [3]])
def test_images_that_cannot_be_followed_stop_the_command(ten_rows, renamed, log_name):
    mark(ten_rows, slice(2, 5))
    rename_images(ten_rows, lambda row, name: f"{row}.jpg" if row in renamed else name)
    (ten_rows / LOG).rename(ten_rows / log_name)
    for action in (load_recordings, Review):
        with pytest.raises(GhostlapError, match=r"driving_log\.cuts\.json marks .* renamed after cutting"):
            action([ten_rows])


@pytest.mark.parametrize("name", ["{name}", "{row}.jpg"])
def test_deleting_the_cut_rows_and_their_images_does_no_harm(ten_rows, name):
    rename_images(ten_rows, lambda row, old: name.format(row=row, name=old))
    gone = load_recordings(ten_rows).image_paths[2:5, 0]
    mark(ten_rows, slice(2, 5))
    lines = (ten_rows / LOG).read_text().splitlines(keepends=True)
    (ten_rows / LOG).write_text("".join(lines[:2] + lines[5:]))
    for image in gone:
        Path(image).unlink()
    assert list(load_recordings(ten_rows).steering) == UNCUT


def test_another_logs_cuts_leave_images_of_the_same_number_alone(ten_rows):
    rename_images(ten_rows, lambda row, _: f"{row}.jpg")
    mark(ten_rows, slice(2, 5))
    shutil.copytree(ten_rows / "IMG", ten_rows / "second")
    (ten_rows / "second.csv").write_text((ten_rows / LOG).read_text().replace("IMG", "second"))
    assert len(load_recordings(ten_rows / "second.csv")) == 10


def test_a_zips_cuts_and_rows_outlive_a_cleaner(ten_rows, tmp_path):
    mark(ten_rows, slice(2, 5))
    packed = shutil.make_archive(tmp_path / "packed", "zip", ten_rows)
    image = Path(load_recordings(packed).image_paths[0, 0])
    for lost in (image, cuts_path(image.parent.parent / LOG)):
        lost.unlink()
        assert list(load_recordings(packed).steering) == UNCUT
