"""A Donkeycar tub, version 2: a manifest of five JSON lines, and catalogs with one JSON record a line."""

import json
from collections.abc import Iterator
from pathlib import Path

from ghostlap.errors import GhostlapError, first_line
from ghostlap.recordings.data_sets import DONKEYCAR
from ghostlap.recordings.driving_log import read_text
from ghostlap.recordings.formats.rows import Row, number, read_rows
from ghostlap.recordings.log_lines import file_name
from ghostlap.recordings.log_numbers import BadRow
from ghostlap.recordings.recording import Recording

DATA_SET = DONKEYCAR
LOG_NAMES = ("manifest.json",)


def is_log(path: Path) -> bool:
    return path.name in LOG_NAMES


def read(path: Path) -> Recording:
    try:
        catalogs = json.loads(read_text(path).strip().splitlines()[4])
        names, deleted = dict.fromkeys(map(file_name, catalogs["paths"])), set(catalogs["deleted_indexes"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise GhostlapError(
            f"{path} is not the manifest of a version 2 Donkeycar tub ({first_line(error)}). Copy the tub again."
        ) from error

    def lines() -> Iterator[tuple[Path, int, str]]:
        for catalog in map(path.parent.joinpath, names):
            if not catalog.is_file():
                raise GhostlapError(f"{catalog} is missing, though the manifest lists it. Copy the tub again.")
            for line, text in enumerate(read_text(catalog).splitlines(), start=1):
                if text.strip():
                    yield catalog, line, text

    return read_rows(path, lines(), lambda text: read_record(text, deleted), DATA_SET)


def read_record(text: str, deleted: set[int]) -> Row | None:
    try:
        record = json.loads(text)
        if record["_index"] in deleted:
            return None
        image, time_ms, angle = record["cam/image_array"], record["_timestamp_ms"], record["user/angle"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise BadRow("it is not a whole record") from error
    if record.get("user/mode", "user") != "user":
        raise BadRow("a model was steering, not a person")
    throttle = number(record.get("user/throttle", 0), "throttle")
    return Row(f"images/{image}", number(time_ms, "time") / 1000, number(angle, "angle"), throttle=throttle)
