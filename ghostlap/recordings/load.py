"""From the paths that a user gives to a checked `Recording`."""

import glob
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import Camera
from ghostlap.parallel import map_in_threads
from ghostlap.recordings.driving_log import LOG_NAME, LogRow, read_driving_log
from ghostlap.recordings.frame_names import time_in_name
from ghostlap.recordings.image_finder import ImageFinder
from ghostlap.recordings.images import BadImage, decode_frame, read_jpeg
from ghostlap.recordings.log_lines import file_name
from ghostlap.recordings.recording import Problem, Recording

# Stands in for the clock when image names carry no time.
ASSUMED_FRAME_INTERVAL_S = 0.075


def load_recordings(paths: str | Path | Iterable[str | Path]) -> Recording:
    """Read recordings, each given as its folder or its CSV. Every image is checked; none is kept in memory."""
    given = [paths] if isinstance(paths, str | Path) else list(paths)
    logs = [_find_log(path) for pattern in given for path in _expand(Path(pattern))]
    logs = list({log.resolve(): log for log in logs}.values())
    if not logs:
        raise GhostlapError(f"No recording was given. Name a folder that holds {LOG_NAME}.")
    parts = [_load_log(log) for log in logs]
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
    )


def _expand(path: Path) -> list[Path]:
    # Windows shells leave ~ and * to the program.
    path = path if path.exists() else Path(os.path.expanduser(path))  # noqa: PTH111
    matches = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207
    return [Path(match) for match in matches] or [path]


def _find_log(path: Path) -> Path:
    if path.is_file():
        return path
    if not path.is_dir():
        raise GhostlapError(f"{path} does not exist. Name a recording's folder or its {LOG_NAME}.")
    if (path / LOG_NAME).is_file():
        return path / LOG_NAME
    own_logs = sorted(path.glob("*.csv"))
    if len(own_logs) == 1:
        return own_logs[0]
    nearby = [*own_logs, *sorted(path.glob(f"*/{LOG_NAME}")), *path.resolve().parent.glob(LOG_NAME)]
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
    return dict(zip(ordered, map_in_threads(_check_image, ordered), strict=True))


def _check_image(path: str) -> int | str:
    try:
        jpeg = read_jpeg(path)
        decode_frame(jpeg, 8, "gray")
    except BadImage as error:
        return str(error)
    return int.from_bytes(hashlib.sha256(jpeg).digest()[:8])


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
