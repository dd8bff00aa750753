import errno
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from ghostlap import files
from ghostlap.commands import command, quoted_for_windows
from ghostlap.errors import GhostlapError
from ghostlap.files import check_output, writing
from tests.helpers import ROOT

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs modes, links or a POSIX shell")


def write(path, text):
    with writing(path) as scratch:
        scratch.write_text(text)


def test_every_earlier_output_is_kept_in_one_folder_and_the_user_is_told(tmp_path, caplog):
    for text in ("first", "second", "third", "third"):
        write(tmp_path / "report.html", text)
    kept = list((tmp_path / "previous").iterdir())
    assert sorted(path.read_text() for path in kept) == ["first", "second"]
    assert all(str(path) in caplog.text for path in kept)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["previous", "report.html"]


def test_the_kept_files_of_one_run_share_a_time_and_the_next_run_has_its_own(tmp_path, monkeypatch):
    seconds = iter(range(100))
    monkeypatch.setattr(files.time, "strftime", lambda *_: f"{next(seconds):02}")
    names = ("model.h5", "model.loss.png", "model.report.html")
    for run in ("first", "second", "third", "fourth"):
        for name in names:
            write(tmp_path / name, run)
    kept = {(path.name.partition("_")[0], path.read_text()) for path in (tmp_path / "previous").iterdir()}
    assert len(kept) == len(dict(kept)) == 3


@posix_only
def test_replacing_keeps_the_mode_and_writes_through_a_link(tmp_path):
    real, link = tmp_path / "store" / "model.h5", tmp_path / "model.h5"
    write(real, "old")
    real.chmod(0o600)
    link.symlink_to(real)
    write(link, "new")
    assert link.is_symlink() and real.read_text() == "new"
    assert [path.stat().st_mode & 0o777 for path in (real, *(tmp_path / "previous").iterdir())] == [0o600, 0o600]


@pytest.mark.parametrize("refusals, holder", [(2, "film.mp4"), (99, "film.new.mp4")])
def test_the_new_output_survives_a_program_that_holds_the_old_one(tmp_path, monkeypatch, refusals, holder):
    write(path := tmp_path / "film.mp4", "old")
    replace, tries = Path.replace, []

    def held(source, target):
        if target == path and len(tries) < refusals:
            tries.append(target)
            raise PermissionError(errno.EACCES, "in use")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    if holder == path.name:
        write(path, "new")
    else:
        with pytest.raises(GhostlapError, match=r"saved as .*film\.new\.mp4.*another program"):
            write(path, "new")
        assert path.read_text() == "old"
    assert (tmp_path / holder).read_text() == "new"


def test_both_files_survive_when_the_earlier_one_cannot_be_kept(tmp_path):
    write(path := tmp_path / "model.h5", "old")
    (tmp_path / "previous").write_text("a file, not a folder")
    with pytest.raises(GhostlapError, match="cannot be copied"):
        write(path, "new")
    assert (path.read_text(), (tmp_path / "model.new.h5").read_text()) == ("old", "new")


@pytest.mark.parametrize(
    "code, advice", [(errno.ENOSPC, "Free some"), (errno.EROFS, "allowed"), (errno.EACCES, "allowed")]
)
def test_the_advice_fits_the_cause_and_the_old_file_stays(tmp_path, code, advice):
    write(path := tmp_path / "model.h5", "old")
    with pytest.raises(GhostlapError, match=advice), writing(path) as scratch:
        scratch.write_text("half")
        raise OSError(code, "")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("model.h5", "old")]


def test_what_a_killed_run_left_is_removed_by_the_next_but_a_live_runs_file_is_not(tmp_path):
    program = (
        "import os, pathlib, sys; from ghostlap.files import writing\n"
        "with writing(pathlib.Path(sys.argv[1])) as scratch: scratch.write_text('half'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "film.mp4"], cwd=ROOT)
    [left] = tmp_path.iterdir()
    assert not left.name.startswith(".")
    with writing(tmp_path / "other.mp4") as live:
        live.write_text("half")
        check_output(tmp_path / "model.h5", ".h5")
        assert list(tmp_path.iterdir()) == [live]


@posix_only
@pytest.mark.parametrize(
    "started, under_uv, expected",
    [
        (ROOT / "train.py", False, [str(ROOT / "drive.py")]),
        (ROOT / "train.py", True, ["uv", "run", "python", str(ROOT / "drive.py")]),
        ("/nowhere/train.py", False, ["-m", "ghostlap", "drive"]),
        ("/nowhere/bin/ghostlap", False, ["/nowhere/bin/ghostlap", "drive"]),
        ("ipykernel_launcher.py", False, ["-m", "ghostlap", "drive"]),
    ],
)
def test_a_printed_command_fits_how_ghostlap_was_started(monkeypatch, started, under_uv, expected):
    monkeypatch.setattr(sys, "argv", [str(started)])
    monkeypatch.setenv("UV_RUN_RECURSION_DEPTH", "1")
    if not under_uv:
        monkeypatch.delenv("UV_RUN_RECURSION_DEPTH")
    words = shlex.split(command("drive", "it's my $(model).h5", Path("-x")))
    assert words[-len(expected) - 2 :] == [*expected, "it's my $(model).h5", "./-x"]


def test_windows_gets_double_quotes_only_where_it_needs_them():
    quoted = map(quoted_for_windows, [r"C:\laps\lake", "my laps\\", "a&b", "it's"])
    assert list(quoted) == [r"C:\laps\lake", '"my laps"', '"a&b"', '"it\'s"']
