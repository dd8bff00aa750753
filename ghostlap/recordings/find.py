"""From the folders, logs and zips that a user names to the logs in them."""

import glob
import logging
import os
import shutil
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ghostlap.cache import ROOM_ADVICE, Cache
from ghostlap.errors import GhostlapError
from ghostlap.recordings.driving_log import LOG_NAME, MAX_ROWS, MODEL_STEERING_COLUMN
from ghostlap.recordings.formats import challenge2, donkeycar, sully_chen, waymo
from ghostlap.recordings.formats.rows import first_lines
from ghostlap.recordings.log_lines import names_an_image
from ghostlap.zips import OTHER_ARCHIVES, BadZip, Zip, ZipLimits, is_hidden

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

MAX_DEPTH = 4
MAX_FOLDERS = 5_000
MAX_ZIP_FILES = 4 * MAX_ROWS
_UNPACKED_ZIPS = Cache("zips", most_unused_days=7)
_UNPACKED_SUFFIXES = (".jpg", ".jpeg", ".png", ".csv", ".tsv", ".txt", ".json", ".catalog", ".parquet")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_FORMATS = (sully_chen, challenge2, donkeycar, waymo)
_log = logging.getLogger(__name__)


class Log(NamedTuple):
    path: Path
    # What the user calls it. For a log in a zip, this is a path through the zip.
    shown_as: Path
    # The module of its format. None for the simulator's.
    reader: ModuleType | None
    # Other logs and zips of laps that lie in the named folders, and are not read. The first log has them all.
    passed_over: tuple[Path, ...] = ()

    def as_shown(self, message: object) -> str:
        """Messages name the user's zip, and not the place where it was unpacked."""
        return str(message).replace(str(self.path.parent), str(self.shown_as.parent))

    @contextmanager
    def naming_the_zip(self) -> Iterator[None]:
        try:
            yield
        except GhostlapError as error:
            raise GhostlapError(self.as_shown(error)) from error


def find_logs(paths: Paths) -> list[Log]:
    """At least one log, each once, and all of one format."""
    given = [paths] if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable) else list(paths)
    if odd := [path for path in given if not isinstance(path, str | os.PathLike)]:
        raise GhostlapError(
            f"Name a recording by the path of its folder, log or zip, not by a {type(odd[0]).__name__}."
        )
    found = [log for pattern in given for path in expand(Path(pattern)) for log in _logs_at(path)]
    logs = list({log.path.resolve(): log for log in found}.values())
    if not logs:
        raise GhostlapError(f"No recording was given. Name a folder that holds {LOG_NAME}.")
    if len(kinds := {log.reader: log.shown_as for log in logs}) > 1:
        one, other, *_ = kinds.values()
        raise GhostlapError(f"{one} and {other} are different data sets, with other cameras and units. Name one kind.")
    # A log from a zip is shown by a path through that zip.
    read = {place for log in found for place in (log.shown_as.resolve(), *log.shown_as.resolve().parents)}
    passed_over = dict.fromkeys(path for log in found for path in log.passed_over if path.resolve() not in read)
    return [log._replace(passed_over=() if number else tuple(passed_over)) for number, log in enumerate(logs)]


def holds_a_log(folder: Path) -> bool:
    """Of any format, under its usual name."""
    return (folder / LOG_NAME).exists() or any(
        (folder / name).exists() and each.is_log(folder / name) for each in _FORMATS for name in each.LOG_NAMES
    )


def expand(path: Path) -> list[Path]:
    """The paths that one argument names. If it names none, it is returned as it is."""
    # Windows shells leave ~ and * to the program.
    path = path if path.exists() else Path(os.path.expanduser(path))  # noqa: PTH111
    matches = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207
    # Donkeycar's own commands take a list of tubs in this form.
    parts = [] if matches or path.exists() else [Path(part.strip()) for part in str(path).split(",") if part.strip()]
    listed = [each for part in parts for each in expand(part)] if parts and "," in str(path) else []
    if any(each.exists() for each in listed):
        return listed
    return [Path(match) for match in matches] or [path]


def _logs_at(path: Path) -> list[Log]:
    if not path.exists():
        raise GhostlapError(f"{path} does not exist. Name a recording's folder, its {LOG_NAME} or a zip of it.")
    try:
        if path.is_dir() and not waymo.is_log(path):
            return _logs_below(path, path)
        if path.is_file():
            if path.suffix.lower() in _WORKBOOKS:
                raise GhostlapError(f"{path} is a workbook. Save it as CSV, beside the IMG folder, and name that.")
            if path.suffix.lower() in OTHER_ARCHIVES:
                raise GhostlapError(f"{path} is an archive, but not a zip. Unpack it, and name its folder.")
            if path.suffix.lower() == ".zip" or zipfile.is_zipfile(path):
                return _logs_below(_unpacked(path), path)
        return [Log(path, path, _format_of(path))]
    except OSError as error:
        raise GhostlapError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error


def _format_of(log: Path) -> ModuleType | None:
    return next((reader for reader in _FORMATS if log.name != LOG_NAME and reader.is_log(log)), None)


def _logs_below(root: Path, shown_as: Path) -> list[Log]:
    logs: list[Log] = []
    waiting, seen, unread = deque([(root, 0)]), {root.resolve()}, []
    while waiting:
        folder, depth = waiting.popleft()
        try:
            files, folders = _listing(folder)
        except PermissionError:
            if depth == 0:
                raise
            _log.warning("%s is left out, since you are not allowed to read it.", folder)
            continue
        names = _log_names(folder, files, folders, is_named=depth == 0)
        place = shown_as / folder.relative_to(root)
        if len(names) > 1:
            raise GhostlapError(f"{place} holds both {names[0]} and {names[1]}. Name the one to read.")
        logs += [Log(folder / name, place / name, _format_of(folder / name)) for name in names]
        unread += [folder / name for name in files if name.lower().endswith((".csv", ".zip")) and name not in names]
        for name in folders if depth < MAX_DEPTH else ():
            if name.lower() != "img" and name not in names and (real := (folder / name).resolve()) not in seen:
                seen.add(real)
                # A recording may hold others, but it may also be a project's folder, with thousands below it.
                waiting.append((folder / name, MAX_DEPTH if names else depth + 1))
        if len(seen) > MAX_FOLDERS:
            raise GhostlapError(f"{shown_as} holds over {MAX_FOLDERS:,} folders. Name the recordings' own folders.")
    if not logs:
        if broken := [name for reader in _FORMATS for name in reader.LOG_NAMES if (root / name).is_file()]:
            raise GhostlapError(f"{shown_as} holds {broken[0]}, but no records that go with it. Copy the data again.")
        nearby = [*(shown_as / path.relative_to(root) for path in unread), *root.resolve().parent.glob(LOG_NAME)]
        advice = f"Did you mean {nearby[0]}?" if nearby else "Name the folder that the simulator recorded into."
        raise GhostlapError(f"{shown_as} holds no {LOG_NAME}. {advice}")
    # The simulator leaves an empty log where a recording was stopped at once.
    filled = [log for log in logs if log.path.is_dir() or log.path.stat().st_size]
    first, *others = sorted(filled or logs, key=lambda log: log.path.parent)
    passed_over = tuple(shown_as / path.relative_to(root) for path in unread if _holds_laps(path))
    return [first._replace(passed_over=passed_over), *others]


def _holds_laps(path: Path) -> bool:
    """Whether a table or a zip, which may be anything, looks like a recording."""
    with suppress(OSError, BadZip):
        if path.suffix.lower() == ".zip" and path.is_file():
            return bool(Zip(path, lambda inner: inner.name.lower() == LOG_NAME, ZipLimits(MAX_ZIP_FILES)).members)
        lines = first_lines(path) if path.is_file() else []
        return any(map(names_an_image, lines)) and MODEL_STEERING_COLUMN not in lines[0]
    return False


def _listing(folder: Path) -> tuple[list[str], list[str]]:
    """The names of its files, less the images, and of its folders."""
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not (is_hidden(entry.name) or entry.name.endswith((".jpg", ".png"))):
                (folders if entry.is_dir() else files).append(entry.name)
    return sorted(files), sorted(folders)


def _log_names(folder: Path, files: list[str], folders: list[str], is_named: bool) -> list[str]:
    """The logs that could be this folder's own. Only a folder that looks like a recording may call its log anything."""
    if usual := [name for name in files if name.lower() == LOG_NAME]:
        return usual[-1:]
    known = [
        name for each in _FORMATS for name in each.LOG_NAMES if name in files + folders and each.is_log(folder / name)
    ]
    tables = [name for name in files if name.lower().endswith(".csv")]
    if known or "img" in map(str.lower, folders):
        return known or tables
    renamed = [name for name in tables if name.lower().startswith(Path(LOG_NAME).stem)]
    is_alone = is_named and len(tables) == 1 and not any((folder / name / LOG_NAME).exists() for name in folders)
    return tables if is_alone else renamed


def _unpacked(path: Path) -> Path:
    """Training reads each frame many times, so a zip is unpacked once, into the cache."""

    def unpack(folder: Path) -> None:
        if archive.size_bytes > shutil.disk_usage(folder).free:
            raise GhostlapError(f"{path} needs {archive.size_bytes // 10**6:,} MB to be unpacked. {ROOM_ADVICE}")
        archive.unpack(folder)

    try:
        archive = Zip(path, lambda inner: inner.suffix.lower() in _UNPACKED_SUFFIXES, ZipLimits(MAX_ZIP_FILES))
        return _UNPACKED_ZIPS.folder(archive.fingerprint()[:16], unpack)
    except BadZip as error:
        raise GhostlapError(f"{path} {error}") from error
