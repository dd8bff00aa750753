"""What the readers share: from rows that name an image each, to a `Listing`."""

import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ghostlap.arrays import Floats
from ghostlap.errors import GhostlapError
from ghostlap.parallel import progress
from ghostlap.recordings.data_sets import DataSet
from ghostlap.recordings.frame_names import file_name
from ghostlap.recordings.images import ImageFinder
from ghostlap.recordings.log_lines import BadRow
from ghostlap.recordings.recording import Listing, Problem, Recording


class Row(NamedTuple):
    image: str
    time_s: float
    # In the data set's own unit and sign.
    steering: float
    speed_mph: float = math.nan
    throttle: float = math.nan
    # See `Recording.signals`.
    signals: Mapping[str, float | Floats] = {}


def number(text: object, what: str) -> float:
    try:
        value = float(str(text).replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BadRow(f"its {what} is not a number")
    return value


def read_rows(
    log: Path, lines: Iterable[tuple[Path, int, Any]], read: Callable[[Any], Row | None], data_set: DataSet
) -> Listing:
    """`lines` gives a file, a line number and its content. `read` returns None for a line that is not wanted."""
    finder, found, problems = ImageFinder(log.parent), [], []
    for file, line, content in progress(lines, "Reading the log", "lines"):
        try:
            if row := read(content):
                path = finder.find(row.image)
                if path is None:
                    raise BadRow(f"{file_name(row.image)} is missing")
                found.append((file, line, row._replace(image=path)))
        except BadRow as error:
            problems.append(Problem(file, line, str(error)))
    return listing(log, sorted(found, key=lambda place: place[2].time_s), problems, data_set)


def listing(log: Path, found: list[tuple[Path, int, Row]], problems: list[Problem], data_set: DataSet) -> Listing:
    rows = [row for _, _, row in found]
    if not rows:
        raise nothing_usable(log, problems, data_set)
    time_s, steering, speed_mph, throttle = np.array([row[1:5] for row in rows]).T
    recording = Recording(
        image_paths=np.array([(row.image, "", "") for row in rows], dtype=object),
        steering=steering / data_set.full_lock,
        throttle=np.maximum(throttle, 0),
        brake=np.maximum(-throttle, 0),
        speed_mph=speed_mph,
        time_s=time_s,
        source=np.zeros(len(rows), dtype=int),
        fingerprint=np.zeros(len(rows), dtype=np.uint64),
        flags=np.zeros(len(rows), dtype=int),
        logs=(log,),
        problems=tuple(problems),
        data_set=data_set,
        signals={name: np.array([row.signals[name] for row in rows], float) for name in rows[0].signals},
    )
    return Listing(recording, [(file, line) for file, line, _ in found])


def nothing_usable(log: Path, problems: list[Problem], data_set: DataSet) -> GhostlapError:
    first = f" The first of {len(problems):,} problems is {problems[0]}." if problems else ""
    return GhostlapError(f"{log} has no usable rows.{first} Put the whole of {data_set.title} beside it.")


def first_lines(path: Path) -> list[str]:
    """Enough of it to tell the format by."""
    with path.open("rb") as file:
        # Without its zero bytes and its mark, UTF-16 reads as well.
        return file.read(1000).replace(b"\0", b"").decode("ascii", "ignore").splitlines()
