"""The rows that a person has cut or kept in the review page. They are listed in a file beside the log."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from enum import IntEnum
from pathlib import Path

import numpy as np

from ghostlap.arrays import Indices
from ghostlap.errors import GhostlapError
from ghostlap.files import cache_folder, cannot_write, replacing
from ghostlap.geometry.camera import Camera
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.frame_names import file_name, name_pattern, time_in_name
from ghostlap.recordings.leaving_out import REASONS, rows_to_leave_out
from ghostlap.recordings.recording import Recording, RowFlag

FORMAT_VERSION = 1
# Enough to name every row of the longest log.
MAX_CUTS_BYTES = 100_000_000
_LONGEST_WAIT_S = 30
_SUFFIX = ".cuts.json"
_ADVICE = "Put back a copy of it, or delete it and cut again."


class Mark(IntEnum):
    NONE = 0
    CUT = 1
    KEPT = 2


_LISTS = {"cut": Mark.CUT, "kept": Mark.KEPT}


def cuts_path(log: Path) -> Path:
    return log.with_name(log.stem + _SUFFIX)


def cuts_files(log: Path) -> list[Path]:
    """The files whose marks count for this log, its own first. Logs get renamed and copied, so it is all beside it."""
    return sorted(log.parent.glob(f"[!.]*{_SUFFIX}"), key=lambda path: (not _is_own(path, log), path))


def _is_own(path: Path, log: Path) -> bool:
    return path.name.lower() == cuts_path(log).name.lower()


def _has_its_log(path: Path) -> bool:
    return any(_is_own(path, other) for other in path.parent.iterdir())


def _marks_by_file(log: Path) -> dict[Path, dict[str, Mark]]:
    """The marks that count for this log. In another log's file, a name with no time may mean another image."""
    found = {}
    for path in cuts_files(log):
        marks = _read_file(path)
        if not _is_own(path, log) and _has_its_log(path):
            marks = {name: mark for name, mark in marks.items() if time_in_name(name) is not None}
        found[path] = marks
    return found


def read_cuts(log: Path) -> dict[str, Mark]:
    """By the name of the centre image."""
    return {name: mark for marks in reversed(_marks_by_file(log).values()) for name, mark in marks.items()}


def _read_file(path: Path) -> dict[str, Mark]:
    """A file that cannot be read is refused, or a crash would be learned."""
    try:
        if path.stat().st_size > MAX_CUTS_BYTES:
            raise GhostlapError(f"{path} is over {MAX_CUTS_BYTES // 10**6} MB, so it is no list of cuts. {_ADVICE}")
        stored = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise GhostlapError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except (ValueError, RecursionError):
        stored = None
    version = stored.get("version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise GhostlapError(f"{path} holds cuts that a newer ghostlap saved. Upgrade ghostlap to read them.")
    if version != FORMAT_VERSION or not all(_is_list_of_names(stored.get(key)) for key in _LISTS):
        raise GhostlapError(f"{path} is damaged, so ghostlap cannot tell which rows were cut. {_ADVICE}")
    # A name that is in both lists is cut.
    return {name: mark for key, mark in reversed(_LISTS.items()) for name in stored[key]}


def _is_list_of_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


@contextmanager
def changing_cuts() -> Iterator[None]:
    """Hold this from reading cuts to writing them, so that two servers take turns."""
    import filelock

    with ExitStack() as held:
        # The lock lies in the cache, to leave no file beside the laps. Cutting must not depend on the cache, though.
        with suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(cache_folder() / "cuts.lock", timeout=_LONGEST_WAIT_S))
        yield


def change_cuts(log: Path, changes: dict[str, Mark]) -> dict[str, Mark]:
    """Returns all of the log's marks. Those of other images stay, whoever made them."""
    changed, counting = set(map(_identity, changes)), _marks_by_file(log)
    own = next((path for path in counting if _is_own(path, log)), cuts_path(log))
    marks = {name: mark for name, mark in counting.pop(own, {}).items() if _identity(name) not in changed}
    _write_file(own, marks | {name: mark for name, mark in changes.items() if mark != Mark.NONE})
    for path, marks in counting.items():
        if outdated := {name for name in marks if _identity(name) in changed}:
            _write_file(path, {name: mark for name, mark in _read_file(path).items() if name not in outdated})
    return read_cuts(log)


def _write_file(path: Path, marks: dict[str, Mark]) -> None:
    if not marks:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise cannot_write(path, error) from error
        return
    lists = {key: sorted(name for name in marks if marks[name] == mark) for key, mark in _LISTS.items()}
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"version": FORMAT_VERSION, **lists}, indent=1) + "\n", encoding="utf-8")


def image_names(recording: Recording) -> list[str]:
    """What one log's rows are called in its cuts. Where images in several folders share a name, the folder is added."""
    paths = recording.image_paths[:, Camera.CENTRE].tolist()
    names = list(map(file_name, paths))
    count = Counter(names)
    return [
        name if count[name] == 1 else Path(os.path.relpath(path, recording.logs[0].parent)).as_posix()
        for name, path in zip(names, paths, strict=True)
    ]


def marks_in_log(log: Path, names: list[str]) -> Indices:
    """A `Mark` for each of the log's names. Refuses marks whose rows may be there under other names."""
    by_file = _marks_by_file(log)
    if not by_file:
        return np.zeros(len(names), int)
    present = {_identity(each) for name in names for each in {name, file_name(name)}}
    forms = set(map(_form, names))
    for path, marks in by_file.items():
        # A row that is gone from a log whose names all have its form was deleted, and that does no harm.
        renamed = [name for name in marks if _identity(name) not in present and forms != {_form(name)}]
        if renamed and (_is_own(path, log) or not _has_its_log(path)):
            raise GhostlapError(
                f"{path} marks {renamed[0][:80]!r}, which {log.name} does not name, so the images seem to have been "
                "renamed after cutting. Give them their names back, or delete that file and cut again."
            )
    return marks_of(names, read_cuts(log))


def marks_of(names: list[str], cuts: dict[str, Mark]) -> Indices:
    """A `Mark` for each name."""
    marks = {_identity(name): mark for name, mark in cuts.items()}
    found = (marks.get(_identity(name)) or marks.get(_identity(file_name(name)), Mark.NONE) for name in names)
    return np.fromiter(found, int)


def _identity(name: str) -> float | str:
    """An image is known by the time in its name. Without one, it may still be converted to another format."""
    return time_in_name(name) or name.rpartition(".")[0] or name


def _form(name: str) -> str:
    """What the names of one recording's images have in common."""
    return "timed" if time_in_name(name) else name_pattern(file_name(name).rpartition(".")[0])


def apply_cuts(recording: Recording, marks: Indices) -> Recording:
    """One log without its cut rows. The row after a cut starts a new run, however short the cut."""
    is_cut, is_kept = marks == Mark.CUT, marks == Mark.KEPT
    flags = recording.flags | RowFlag.AFTER_CUT * np.append(False, is_cut[:-1])
    if recording.data_set == SIMULATOR:
        is_kept &= np.isfinite(recording.speed_mph)
        # Reasons are settled while the drive is whole. With its start cut off, reversing would pass for driving.
        left_out = rows_to_leave_out(recording)
        for reason, flag in REASONS.items():
            flags[left_out[reason] & ~is_kept] |= flag
        flags[~recording.is_correction] &= ~RowFlag.CORRECTION
        flags[is_kept] &= ~RowFlag.UNCONNECTED
        flags[is_kept] |= RowFlag.KEPT
        flags |= RowFlag.REVIEWED
    files = " and ".join(map(str, cuts_files(recording.logs[0])))
    note = f"{files}: {is_cut.sum():,} rows are cut, and {is_kept.sum():,} are marked to keep."
    return replace(recording, flags=flags, notes=(*recording.notes, note)).select(~is_cut)
