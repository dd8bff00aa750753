"""From the paths that a user gives to a checked `Recording`."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import Camera
from ghostlap.parallel import map_in_threads
from ghostlap.recordings.data_sets import SIMULATOR, DataSet
from ghostlap.recordings.driving_log import LOG_NAME, LogRow, read_driving_log
from ghostlap.recordings.formats import challenge2, donkeycar, sully_chen, waymo
from ghostlap.recordings.frame_names import time_in_name
from ghostlap.recordings.image_finder import ImageFinder
from ghostlap.recordings.images import check_image
from ghostlap.recordings.log_lines import file_name
from ghostlap.recordings.recording import Problem, Recording

# Stands in for the clock when image names carry no time.
ASSUMED_FRAME_INTERVAL_S = 0.075
_FORMATS = (sully_chen, challenge2, donkeycar, waymo)


def load_recordings(paths: str | Path | Iterable[str | Path]) -> Recording:
    """Read recordings, each given as its folder or its log. Every image is checked; none is kept in memory."""
    logs, reader = _find_logs(paths)
    parts = [reader.read(log) if reader else _load_log(log) for log in logs]
    return Recording(
        image_paths=np.concatenate([part.image_paths for part in parts]),
        steering=np.concatenate([part.steering for part in parts]),
        throttle=np.concatenate([part.throttle for part in parts]),
        brake=np.concatenate([part.brake for part in parts]),
        speed_mph=np.concatenate([part.speed_mph for part in parts]),
        time_s=np.concatenate([part.time_s for part in parts]),
        source=np.concatenate([part.source + number for number, part in enumerate(parts)]),
        fingerprint=np.concatenate([part.fingerprint for part in parts]),
        logs=tuple(logs),
        problems=tuple(problem for part in parts for problem in part.problems),
        data_set=parts[0].data_set,
        signals={
            name: np.concatenate([part.signals.get(name, np.full(len(part), np.nan)) for part in parts])
            for name in sorted({name for part in parts for name in part.signals})
        },
    )


def data_set_of(paths: str | Path | Iterable[str | Path]) -> DataSet:
    """Quick, since it reads no rows."""
    reader = _find_logs(paths)[1]
    return reader.DATA_SET if reader else SIMULATOR


def _find_logs(paths: str | Path | Iterable[str | Path]) -> tuple[list[Path], ModuleType | None]:
    """The logs, and their format's module unless they are the simulator's."""
    given = [paths] if isinstance(paths, str | Path) else list(paths)
    logs = [_find_log(path) for pattern in given for path in _expand(Path(pattern))]
    logs = list({log.resolve(): log for log in logs}.values())
    if not logs:
        raise GhostlapError(f"No recording was given. Name a folder that holds {LOG_NAME}.")
    readers = {_format_of(log): log for log in logs}
    if len(readers) > 1:
        one, other, *_ = readers.values()
        raise GhostlapError(f"{one} and {other} are different data sets, with other cameras and units. Name one kind.")
    return logs, next(iter(readers))


def _format_of(log: Path) -> ModuleType | None:
    if log.is_dir():
        return waymo
    try:
        return next((reader for reader in _FORMATS if log.name != LOG_NAME and reader.is_log(log)), None)
    except OSError:
        return None  # Reading it will say why.


def _expand(path: Path) -> list[Path]:
    # Windows shells leave ~ and * to the program.
    path = path if path.exists() else Path(os.path.expanduser(path))  # noqa: PTH111
    matches = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207
    return [Path(match) for match in matches] or [path]


def _find_log(path: Path) -> Path:
    if path.is_file() or waymo.is_log(path):
        return path
    if not path.is_dir():
        raise GhostlapError(f"{path} does not exist. Name a recording's folder or its {LOG_NAME}.")
    if (path / LOG_NAME).is_file():
        return path / LOG_NAME
    known = [path / name for reader in _FORMATS for name in reader.LOG_NAMES if (path / name).exists()]
    if len(known) > 1:
        raise GhostlapError(f"{path} holds both {known[0].name} and {known[1].name}. Name the one to read.")
    own_logs = known or sorted(path.glob("*.csv"))
    if len(own_logs) == 1:
        return own_logs[0]
    nearby = [*own_logs, *sorted(path.glob(f"*/{LOG_NAME}")), *path.resolve().parent.glob(LOG_NAME)]
    nearby += [log.parent for reader in _FORMATS for name in reader.LOG_NAMES for log in sorted(path.glob(f"*/{name}"))]
    advice = f"Did you mean {nearby[0]}?" if nearby else "Name the folder that the simulator recorded into."
    raise GhostlapError(f"{path} holds no {LOG_NAME}. {advice}")


def _load_log(path: Path) -> Recording:
    log = read_driving_log(path)
    finder = ImageFinder(path.parent)
    found = [[written and finder.find(written) for written in row.images] for row in log.rows]
    verdicts = _check_images({image for images in found for image in images if image})

    problems = list(log.problems)
    rows: list[LogRow] = []
    image_paths: list[list[str]] = []
    for row, images in zip(log.rows, found, strict=True):
        usable = [image if image and isinstance(verdicts[image], int) else "" for image in images]
        for camera in Camera:
            if row.images[camera] and not usable[camera]:
                fault = verdicts.get(images[camera] or "", "is missing")
                cause = f"{file_name(row.images[camera])} {fault}"
                problems.append(Problem(path, row.line, cause, row_skipped=camera == Camera.CENTRE))
            if not usable[Camera.CENTRE]:
                break
        else:
            rows.append(row)
            image_paths.append(usable)
    problems.sort(key=lambda problem: problem.line)
    if not rows:
        raise GhostlapError(_why_nothing_is_usable(path, len(log.rows), problems))

    steering, throttle, brake, speed_mph = np.array([row.controls for row in rows]).T
    recording = Recording(
        image_paths=np.array(image_paths, dtype=object),
        steering=steering,
        throttle=throttle,
        brake=brake,
        speed_mph=speed_mph,
        time_s=_times_s(rows),
        source=np.zeros(len(rows), dtype=int),
        fingerprint=np.array([verdicts[images[Camera.CENTRE]] for images in image_paths], dtype=np.uint64),
        logs=(path,),
        problems=tuple(problems),
    )
    return recording.select(np.argsort(recording.time_s, kind="stable"))


def _check_images(paths: set[str]) -> dict[str, int | str]:
    """Each image's fingerprint, or what is wrong with it."""
    ordered = sorted(paths)
    return dict(zip(ordered, map_in_threads(check_image, ordered), strict=True))


def _times_s(rows: list[LogRow]) -> Floats:
    times = np.array([time_in_name(row.images[Camera.CENTRE]) for row in rows], dtype=float)
    if np.isnan(times).any():
        return np.array([row.line for row in rows]) * ASSUMED_FRAME_INTERVAL_S
    return times


def _why_nothing_is_usable(path: Path, readable_rows: int, problems: list[Problem]) -> str:
    if not problems:
        return (
            f"{path} has no usable rows: no line names an image. "
            f"Give the simulator's {LOG_NAME}, saved as UTF-8 CSV, or record again."
        )
    advice = "Put the recording's IMG folder beside the log." if readable_rows else "Mend it or record again."
    return (
        f"{path} has no usable rows: {len(problems):,} were skipped. "
        f"The first is line {problems[0].line}: {problems[0].cause}. {advice}"
    )
