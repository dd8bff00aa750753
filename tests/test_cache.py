"""The cache and the unzipper, which recordings, models and grading share."""

import os
import shutil
import stat
import zipfile
from pathlib import Path, PurePosixPath

import pytest

from ghostlap.cache import Cache
from ghostlap.files import CACHE_VARIABLE
from ghostlap.zips import BadZip, Zip, ZipLimits

KEY = "0123456789abcdef"
FILES = {"log.csv": b"rows", "IMG/0.jpg": b"image"}


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


def fill(folder):
    (folder / "IMG").mkdir()
    for name, content in FILES.items():
        (folder / name).write_bytes(content)


def files_in(folder):
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: (entry / "log.csv").unlink(),
        lambda entry: shutil.rmtree(entry / "IMG"),
        lambda entry: (entry / "log.csv").write_bytes(bytes(4)),
        lambda entry: (entry / "more.csv").touch(),
        lambda entry: (shutil.rmtree(entry), entry.mkdir()),
        lambda entry: (shutil.rmtree(entry), entry.touch()),
    ],
)
def test_a_damaged_folder_is_made_again_and_a_whole_one_is_not(damage):
    damage(Cache("test").folder(KEY, fill))
    entry = Cache("test").folder(KEY, fill)
    (entry / ".DS_Store").touch()
    assert files_in(Cache("test").folder(KEY, pytest.fail)) == FILES


def test_an_interrupted_entry_leaves_nothing(root):
    with pytest.raises(ZeroDivisionError):
        Cache("test").folder(KEY, lambda folder: (fill(folder), 1 / 0))
    assert not list((root / "test").iterdir())


def test_an_entry_that_another_run_made_meanwhile_is_used(root):
    entry = Cache("test").folder(KEY, lambda folder: (fill(folder), Cache("test").folder(KEY, fill)))
    assert files_in(entry) == FILES and list((root / "test").iterdir()) == [entry]


def test_a_folder_that_a_virus_scanner_holds_is_renamed_a_moment_later(monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def held(source, target):
        if source.exists() and refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    assert files_in(Cache("test").folder(KEY, fill)) == FILES and not refusals


def test_a_cache_that_cannot_be_written_costs_only_time(root):
    root.touch()
    Cache("test").write(KEY, b"lost")
    assert Cache("test").read(KEY) is None and files_in(Cache("test").folder(KEY, fill)) == FILES


def test_no_damaged_byte_is_ever_read(root):
    Cache("test").write(KEY, b"weights")
    assert Cache("test").read(KEY) == b"weights"
    whole = (root / "test" / KEY).read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            (root / "test" / KEY).write_bytes(damaged)
            assert Cache("test").read(KEY) is None


def test_the_entries_used_longest_ago_go_and_the_users_own_files_stay(root):
    cache = Cache("test", most_entries=2)
    cache.write(KEY + "1", b"1")
    cache.write(KEY + "2", b"2")
    (root / "test" / "mine.txt").touch()
    for path in (root / "test").iterdir():
        os.utime(path, (0, path.stat().st_mtime - 60))
    cache.read(KEY + "1")
    cache.write(KEY + "3", b"3")
    assert {path.name for path in (root / "test").iterdir()} == {KEY + "1", KEY + "3", "mine.txt"}


def packed(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def everything(_):
    return True


def test_only_wanted_plain_files_are_unpacked_under_safe_names(tmp_path):
    link = zipfile.ZipInfo("link.h5")
    link.external_attr = stat.S_IFLNK << 16
    names = ["/", "a\\b:c?.h5", "__MACOSX/x.h5", "._x.h5", "code.py", link]
    path = packed(tmp_path / "a.zip", dict.fromkeys(names, b"x") | {"big.h5": b"xxx"})
    archive = Zip(path, lambda inner: inner.suffix == ".h5", ZipLimits(10), lambda _: 2)
    archive.unpack(tmp_path / "out")
    assert files_in(tmp_path / "out") == {"a/b_c_.h5": b"x"}
    assert (archive.links, archive.too_large) == ([PurePosixPath("link.h5")], [PurePosixPath("big.h5")])


@pytest.mark.parametrize(("limits", "cause"), [((3, 100), "over the limit"), ((100, 17), "too much")])
def test_zips_share_an_allowance(tmp_path, limits, cause):
    path, allowance = packed(tmp_path / "a.zip", FILES), ZipLimits(*limits)
    Zip(path, everything, allowance)
    with pytest.raises(BadZip, match=cause):
        Zip(path, everything, allowance)


@pytest.mark.parametrize(
    ("files", "method", "cause"),
    [({"a": b"", "a/b": b""}, zipfile.ZIP_STORED, "another file has"), (FILES, zipfile.ZIP_BZIP2, "unusual way")],
)
def test_a_zip_that_cannot_be_unpacked_safely_is_refused(tmp_path, files, method, cause):
    with pytest.raises(BadZip, match=cause):
        Zip(packed(tmp_path / "a.zip", files, method), everything, ZipLimits(10)).unpack(tmp_path / "out")


def test_a_zip_with_any_byte_damaged_gives_its_own_contents_or_a_message(tmp_path):
    whole = packed(tmp_path / "a.zip", FILES).read_bytes()
    for at in range(len(whole)):
        (tmp_path / "a.zip").write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            Zip(tmp_path / "a.zip", everything, ZipLimits(10)).unpack(tmp_path / str(at))
        except BadZip:
            continue
        assert set(files_in(tmp_path / str(at)).values()) <= set(FILES.values())
