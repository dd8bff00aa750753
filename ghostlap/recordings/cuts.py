"""The rows that a person has cut or kept in the review page. They are listed in a file beside the log."""

import json
import os
from collections import Counter
from dataclasses import replace
from enum import IntEnum
from pathlib import Path

import numpy as np

from ghostlap.arrays import Indices
from ghostlap.errors import GhostlapError
from ghostlap.files import cannot_write, replacing
from ghostlap.geometry.camera import Camera
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.frame_names import file_name
from ghostlap.recordings.leaving_out import REASONS, rows_to_leave_out
from ghostlap.recordings.recording import Recording

FORMAT_VERSION = 1
# Enough to name every row of the longest log.
MAX_CUTS_BYTES = 100_000_000
_ADVICE = "Put back a copy of it, or delete it and cut again."


class Mark(IntEnum):
    NONE = 0
    CUT = 1
    KEPT = 2


_LISTS = {"cut": Mark.CUT, "kept": Mark.KEPT}


def cuts_path(log: Path) -> Path:
    return log.with_name(f"{log.stem}.cuts.json")


def read_cuts(log: Path) -> dict[str, Mark]:
    """By the name of the centre image. A file that cannot be read is refused, or a crash would be learned."""
    path = cuts_path(log)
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


def change_cuts(log: Path, changes: dict[str, Mark]) -> dict[str, Mark]:
    """Returns all of the log's marks. Those of other images stay, whoever made them."""
    path, changed = cuts_path(log), set(map(_without_suffix, changes))
    marks = {name: mark for name, mark in read_cuts(log).items() if _without_suffix(name) not in changed}
    marks |= {name: mark for name, mark in changes.items() if mark != Mark.NONE}
    if not marks:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise cannot_write(path, error) from error
        return marks
    lists = {key: sorted(name for name in marks if marks[name] == mark) for key, mark in _LISTS.items()}
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"version": FORMAT_VERSION, **lists}, indent=1) + "\n", encoding="utf-8")
    return marks


def image_names(recording: Recording) -> list[str]:
    """What one log's rows are called in its cuts. Where images in several folders share a name, the folder is added."""
    paths = recording.image_paths[:, Camera.CENTRE].tolist()
    names = list(map(file_name, paths))
    count = Counter(names)
    return [
        name if count[name] == 1 else Path(os.path.relpath(path, recording.logs[0].parent)).as_posix()
        for name, path in zip(names, paths, strict=True)
    ]


def marks_of(names: list[str], cuts: dict[str, Mark]) -> Indices:
    """A `Mark` for each name."""
    by_stem = {_without_suffix(name): mark for name, mark in cuts.items()}
    stems = map(_without_suffix, names)
    return np.array([by_stem.get(stem) or by_stem.get(file_name(stem), Mark.NONE) for stem in stems], int)


def _without_suffix(name: str) -> str:
    """Images are often converted without a change to the log."""
    return name.rpartition(".")[0] or name


def obeying(recording: Recording, marks: Indices) -> Recording:
    """One log without its cut rows. The row after a cut starts a new run, however short the cut."""
    is_cut, is_kept = marks == Mark.CUT, marks == Mark.KEPT
    signals = recording.signals | {"after_cut": np.append(False, is_cut[:-1]).astype(float)}
    if recording.data_set == SIMULATOR:
        # Reasons are settled while the drive is whole. With its start cut off, reversing would pass for driving.
        left_out, is_kept = rows_to_leave_out(recording), is_kept & np.isfinite(recording.speed_mph)
        reason = np.sum([number * left_out[name] for number, name in enumerate(REASONS, start=1)], axis=0)
        signals["left_out"] = np.where(is_kept, 0.0, reason)
        signals["unconnected"] = np.where(is_kept, 0.0, signals["unconnected"])
        signals["correction"] = recording.is_correction.astype(float)
    log = recording.logs[0]
    note = f"{cuts_path(log)}: {is_cut.sum():,} rows are cut, and {is_kept.sum():,} are marked to keep."
    return replace(recording, signals=signals, notes=(*recording.notes, note)).select(~is_cut)
