"""From a teacher's folder to each student's files and stated preprocessing."""

import os
import stat
import sys
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap.errors import GhostlapError
from ghostlap.grading import contents
from ghostlap.grading.contents import copy_out, look_through, stated_steps
from ghostlap.grading.roster import Submission, printable, read_roster
from tests.helpers import write_files, zipped

posix_only = pytest.mark.skipif(os.name == "nt", reason="Windows has no such files")
STEPS = "crop 60:135, yuv\nresize 66x200, x/255 - 0.5"
TEXTEDIT = (
    r"{\rtf1\ansi\ansicpg1252\cocoartf2761" "\n"
    r"\cocoatextscaling0\cocoaplatform0{\fonttbl\f0\fswiss\fcharset0 Helvetica;}" "\n"
    r"{\colortbl;\red255\green255\blue255;}{\*\expandedcolortbl;;}\paperw11900\margl1440\viewkind0" "\n"
    r"\pard\tx566\pardirnatural\partightenfactor0" "\n\n"
    "\\f0\\fs24 \\cf0 crop 60:135, yuv\\\nresize 66\\'d7200, x/255 \\'96 0.5}"
)  # fmt: skip


def roster_of(folder, *names):
    roster = read_roster(write_files(folder, dict.fromkeys(names, b"")))
    files = {each.name: [*each.entries, *(path.name for path in each.statements)] for each in roster.submissions}
    return files, roster.left_out


@pytest.fixture
def copied(tmp_path):
    """The copy of the one submission that those files make, as names and bytes, and what was skipped."""

    def copy(files):
        [submission] = read_roster(write_files(tmp_path / "class", files)).submissions
        skipped = copy_out(look_through(submission), folder := tmp_path / "copy")
        found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        return found, " ".join(skipped)

    return copy


def test_each_folder_zip_and_file_is_a_student_and_clutter_is_not(tmp_path):
    students = "J. R. Lee/model.h5", "Zoe\u0308.zip", "李雷.keras", "bo.tar.gz", "cy.ipynb", "dr.no.weights.h5"
    clutter = ".DS_Store", "._bo.zip", "__MACOSX/._Zoe.zip", "Thumbs.db", "~$list.xlsx", "list.xlsx", "notes.txt"
    files, left_out = roster_of(tmp_path, *students, *clutter)
    assert list(files) == ["bo", "cy", "dr.no", "J. R. Lee", "Zo\u00eb", "李雷"]
    assert left_out == ["list.xlsx", "notes.txt"]


def test_loose_files_go_with_their_namesake(tmp_path):
    files, left_out = roster_of(tmp_path, "a.h5", "a.json", "a.txt", "a.pdf", "b.zip", "b_preprocessing.txt.txt")
    assert files == {"a": ["a.h5", "a.json", "a.txt"], "b": ["b.zip", "b_preprocessing.txt.txt"]}
    assert left_out == []


def test_the_files_that_a_platform_names_for_one_student_are_one_submission(tmp_path):
    files, _ = roster_of(
        tmp_path,
        "Ada King_4711_assignsubmission_file_/model.h5",
        "Ada King_4711_assignsubmission_onlinetext_/onlinetext.html",
        "leebo_LATE_340934_208490284_model-1.h5",
        "leebo_LATE_340934_208490285_preprocessing-1.txt",
        "leebo_555123_208490299_model.h5",
        "Lab 3_cy12_attempt_2026-01-31-02-51-33_model.h5",
        "Lab 3_cy12_attempt_2026-01-31-02-51-33_drive.py",
        "team_1_2_model.h5",
        "team_1_3_model.h5",
    )
    assert {name: len(entries) for name, entries in files.items()} == {
        "Ada King_4711": 2,
        "leebo_LATE_340934": 2,
        "leebo_555123": 1,
        "Lab 3_cy12_attempt_2026-01-31-02-51-33": 2,
        "team_1_2_model": 1,
        "team_1_3_model": 1,
    }


@pytest.mark.parametrize(
    "form", ["CS101_2026_{}/model.h5", "cs_2026_{}/model.h5", "CS101_2026_{}.zip", "lab_101_{}.zip", "lab_101_{}.h5"]
)
def test_a_course_and_a_year_in_front_do_not_make_two_students_one(tmp_path, form):
    files, _ = roster_of(tmp_path, form.format("1234567_Ada"), form.format("7654321_Bob"))
    assert [name[-11:] for name in files] == ["1234567_Ada", "7654321_Bob"]


def test_a_model_and_a_zip_from_canvas_are_one_submission(tmp_path):
    files, _ = roster_of(tmp_path, "leebo_340934_208490284_model.h5", "leebo_340934_208490285_laps.zip")
    assert files == {"leebo_340934": ["model.h5", "laps.zip"]}


@pytest.mark.parametrize("student", ["ada_12345", "kingada_LATE_87", "king_ada_12345", "anon_xY3z9", "LATE_anon_xY3z9"])
@pytest.mark.parametrize(
    "names",
    [
        ["nvidia.h5", "preprocessing.txt", "run1.mov"],
        ["nvidia.h5", "laps.zip", "preprocessing-1.txt"],
        ["project.zip", "slides.pptx", "README"],
    ],
)
def test_one_students_canvas_files_are_one_row(tmp_path, student, names):
    on_canvas = [f"{student}_{6789012 + number}_{name}" for number, name in enumerate(names)]
    assert roster_of(tmp_path, *on_canvas) == ({student: names}, [])


def test_a_class_from_canvas_has_a_row_for_each_student_whatever_they_hand_in(tmp_path):
    names = "ada_101_9001_best.h5", "ada_101_9002_last.h5", "bo_102_9003_a.zip", "bo_102_9004_b.zip", "cy_103_link.html"
    expected = {"ada_101": ["best.h5", "last.h5"], "bo_102": ["a.zip", "b.zip"], "cy_103": ["link.html"]}
    assert roster_of(tmp_path, *names) == (expected, [])


def test_a_date_in_a_name_does_not_part_a_model_from_its_preprocessing(tmp_path):
    names = ["ada_2026_1130_net.h5", "ada_2026_1130_net.txt"]
    assert roster_of(tmp_path, *names) == ({"ada_2026_1130_net": names}, [])


def test_blackboards_receipt_states_no_preprocessing_and_alone_it_still_gets_a_row(tmp_path):
    bo, cy = "Project 3_blee_attempt_2026-11-30-14-02-11", "Project 3_cy_attempt_2026-11-30-15-00-00"
    assert roster_of(tmp_path, f"{bo}.txt", f"{bo}_model.h5", f"{cy}.txt") == ({bo: ["model.h5"], cy: []}, [])


@pytest.mark.parametrize("student", ["Ada King_4711", "Team 2_17", "Default group"])
def test_moodles_loose_files_are_one_row(tmp_path, student):
    names = ["net.h5", "preprocessing.txt"]
    assert roster_of(tmp_path, *(f"{student}_assignsubmission_file_{name}" for name in names)) == ({student: names}, [])


def test_a_pytorch_checkpoint_that_ends_in_tar_is_named_after_its_student(tmp_path):
    assert roster_of(tmp_path, "ada.pth.tar", "ada.txt") == ({"ada": ["ada.pth.tar", "ada.txt"]}, [])


def test_students_who_would_share_a_name_or_a_folder_do_not(tmp_path):
    write_files(tmp_path, dict.fromkeys(["ada.h5", "ada.zip", "Ada.onnx", "a b.h5", "a_b.h5", "a+b.h5", "+.h5"], b""))
    submissions = read_roster(tmp_path).submissions
    assert [each.name for each in submissions] == ["+", "a b", "a+b", "a_b", "Ada", "ada.h5", "ada.zip"]
    assert len({each.folder_name.lower() for each in submissions}) == 7


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows these names side by side")
def test_names_that_print_alike_are_numbered(tmp_path):
    files, _ = roster_of(tmp_path, "a\n.h5", "a\x1b.h5", os.fsdecode(b"a\xff.h5"))
    assert list(files) == ["a\ufffd.h5", "a\ufffd.h5 (2)", "a\ufffd.h5 (3)"]


@given(st.text(st.characters(), max_size=255))
def test_any_name_makes_a_folder_name_that_every_system_allows(name):
    folder = Submission(printable(name), {}, []).folder_name
    assert len(folder.encode()) < 200
    assert not set(folder) & set('<>:"/\\|?*. \0\n')


@pytest.mark.parametrize(("name", "cause"), [("none", "does not exist"), ("all.zip", "unpack it"), ("x", "holds no")])
def test_a_wrong_folder_is_named(tmp_path, name, cause):
    write_files(tmp_path, {"all.zip": b"", "x/.DS_Store": b""})
    with pytest.raises(GhostlapError, match=cause):
        read_roster(tmp_path / name)


def test_only_models_scripts_and_statements_are_copied_from_folders_and_nested_zips(copied):
    inner = zipped({"p\\model.h5": b"m", "__MACOSX/p/._model.h5": b"", "p/model.pyc": b"", "p/IMG/a.json": b""})
    files = {"a/drive.py": b"", "a/.venv/x.h5": b"", "a/Preprocessing.TXT": b"t", "a/w.ZIP": zipped({"in.zip": inner})}
    assert copied(files) == ({"a/drive.py": b"", "a/Preprocessing.TXT": b"t", "a/w.ZIP/in.zip/p/model.h5": b"m"}, "")


def test_the_entry_for_the_top_folder_that_dropbox_writes_is_ignored(copied):
    assert copied({"a.zip": zipped({"/": b"", "model.h5": b"m"})}) == ({"a.zip/model.h5": b"m"}, "")


def test_a_keras_file_that_was_renamed_as_a_zip_stays_whole(copied):
    model = zipped({"config.json": b"", "model.weights.h5": b""})
    assert copied({"a.keras.zip": model}) == ({"a.keras.zip/model.keras": model}, "")


def locked(data):
    flags = data.index(b"PK\x01\x02") + 8
    return data[:flags] + b"\x01" + data[flags + 1 :]


def nested(depth):
    return zipped({"a.zip": nested(depth - 1)} if depth else {"model.h5": b"m"})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (zipped({"ok.h5": b"", "../../out.h5": b""}), "points outside it"),
        (zipped({"..\\..\\out.h5": b""}), "points outside it"),
        (zipped({"/out.h5": b""}), "points outside it"),
        (zipped({"C:out.h5": b""}), "points outside it"),
        (zipped({"model.h5": b"m"})[:-30], "is not a whole zip"),
        (b"", "is not a whole zip"),
        (zipped({"x" * 300 + ".h5": b""}), "cannot be unpacked"),
        (locked(zipped({"model.h5": b"m"})), "has a password"),
        (nested(3), "inside 3 other zips"),
        (zipped({"model.h5": bytes(2_000_000)}), "would unpack to 2 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_zip_is_skipped_whole_and_a_model_beside_it_is_kept(copied, tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(contents, "ZIP_SLACK_BYTES", 1_000_000)
    found, skipped = copied({"a/laps.zip": data, "a/model.h5": b"m"})
    assert found == {"a/model.h5": b"m"}
    assert cause in skipped
    assert not list(tmp_path.rglob("out.h5"))


def test_many_zips_share_one_limit(copied, monkeypatch):
    monkeypatch.setattr(contents, "MAX_BYTES", 25_000)
    found, skipped = copied({f"a/{number}.zip": zipped({"m.h5": bytes(10_000)}) for number in range(3)})
    assert (len(found), skipped.count("too much")) == (2, 1)


def test_a_huge_model_is_not_even_read(copied, monkeypatch):
    monkeypatch.setattr(contents, "MAX_MODEL_BYTES", 10)
    found, skipped = copied({"a/model.h5": bytes(11), "a/b.zip": zipped({"m.h5": bytes(11)})})
    assert (found, skipped.count("is over the limit")) == ({}, 2)


@pytest.mark.parametrize(("limit", "cause"), [("MAX_FILES", "over 2 files"), ("MAX_BYTES", "models and zips take")])
def test_a_huge_submission_is_refused(copied, monkeypatch, limit, cause):
    monkeypatch.setattr(contents, limit, 2)
    with pytest.raises(GhostlapError, match=cause):
        copied({f"a/{number}.h5": b"m" for number in range(3)})


@posix_only
def test_a_students_links_and_pipes_are_never_opened(copied, tmp_path):
    secret = write_files(tmp_path / "teacher", {"model.h5": b"secret"})
    (folder := tmp_path / "class" / "a").mkdir(parents=True)
    (folder / "model.h5").symlink_to(secret / "model.h5")
    (folder / "more").symlink_to(secret)
    os.mkfifo(folder / "pipe.h5")
    link = zipfile.ZipInfo("model.h5")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    found, skipped = copied({"a/b.zip": zipped({link: str(secret / "model.h5")})})
    assert (found, skipped.count("is a link"), skipped.count("not an ordinary file")) == ({}, 3, 1)


def test_the_digest_follows_the_bytes_that_matter(tmp_path):
    def digest(files):
        return look_through(read_roster(write_files(tmp_path, files)).submissions[0]).sha256

    first = digest({"a/model.h5": b"1"})
    assert digest({"a/model.h5": b"1", "a/essay.pdf": b""}) == first
    assert len({first, digest({"a/model.h5": b"2"}), digest({"a.txt": b"yuv"}), digest({"a.txt": b"bgr"})}) == 4


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("preprocessing.txt", STEPS.encode()),
        ("preprocessing.txt.txt", STEPS.replace("\n", "\r\n").encode("utf-8-sig")),
        ("Preprocess.txt", STEPS.replace("\n", "\r\n").encode("utf-16")),
        ("preprocessing (1).txt", STEPS.replace("-", "\u2013").encode("cp1252")),
        ("preprocessing", STEPS.replace("x200", "\u00d7200").replace(" ", "\u00a0").encode()),
        ("preprocessing.rtf", TEXTEDIT.encode()),
        ("preprocessing.txt", TEXTEDIT.encode()),
    ],
    ids=range(7),
)
def test_a_statement_reads_the_same_from_any_editor(tmp_path, name, data):
    assert stated_steps(write_files(tmp_path, {name: data}), tmp_path / "model.h5") == STEPS


def test_the_statement_beside_the_model_counts_and_two_that_differ_are_refused(tmp_path):
    write_files(
        tmp_path, {"old/preprocessing.txt": b"bgr", "new/preprocessing.txt": b"yuv", "none/preprocess.txt": b""}
    )
    assert stated_steps(tmp_path, tmp_path / "new" / "model.h5") == "yuv"
    assert stated_steps(tmp_path, tmp_path / "none" / "model.h5") is None
    with pytest.raises(GhostlapError, match="state different preprocessing"):
        stated_steps(tmp_path, tmp_path / "model.h5")
